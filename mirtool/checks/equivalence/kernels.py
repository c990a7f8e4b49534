"""Checks a GPU kernel as a whole: launches both sides, and compares their buffers.

A launch on which the original faults says nothing. On any other, a fault of the new side is a difference, and so is a
buffer with other contents, unless the original leaves them open. Launches that agree add to the evidence that each
changed instruction was tried. If none is given, they are made up from `guesses`, one workgroup at a time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirtool.checks.launch import checked_launch
from mirtool.checks.rules import check_rules
from mirtool.errors import MirError
from mirtool.execution.interpreter import DEFAULT_STEP_LIMIT, StepLimitError, UndefinedBehaviourError
from mirtool.execution.kernel import Launch, LaunchFault, LaunchUsageError, Parameter, Triple, launching, parameters
from mirtool.execution.launch import Outcome
from mirtool.ir import Function, Instruction

from . import guesses
from .changes import overtaken_store
from .evidence import landing, used_results
from .footprint import Footprint, extent, first_beyond
from .inputs import DEFAULT_CHOICE
from .judge import Judge
from .liberties import fast_math_flags, inexact_instructions
from .luck import Estimates, StoreOrder, is_near
from .search import Verdict

_LEAST_LAUNCHES = 3
_WAVE_STEPS = 20_000  # of a launch that is made up
_ALL_STEPS = 120_000
_LAUNCH_COST = 2_000  # in steps, so that launches which fault at once come to an end too
_SLOWDOWN_LIMIT = 20
_BUFFER_BYTES = (1 << 18, 1 << 24)
_LOCAL_BYTES = 1 << 13
_FIRST_GROUP: Triple = (0, 0, 0)
_FAR_GROUP: Triple = (2, 1, 1)
_FLOAT_TYPES = ("<f2", "<f4", "<f8")


class _Side(NamedTuple):
    footprint: Footprint
    order: StoreOrder
    estimates: Estimates
    outcome: Outcome | None
    failure: LaunchFault | MirError | None = None


class KernelCheck:
    def __init__(self, judge: Judge, seed: int) -> None:
        self._judge, self._seed = judge, seed
        self._changed = [*judge.added, *judge.removed]
        self._marks = {inst: _needs_mark(inst) << number for number, inst in enumerate(self._changed)}
        self._agreed: list[Footprint] = []  # of both sides
        self._passed = self._steps = 0
        self._failure = "no launch of the original stored anything"
        self._first: Launch | None = None  # that agreed
        self._lacks_far_group = False
        self.doubt = ""  # about a mismatch
        self.luck = ""  # why launches that agree confirm nothing; later ones may still refute
        self.is_only_untried = False  # whether launches ran well, and nothing is amiss but that they missed a change

    def on(self, launch: Launch) -> Verdict:
        old = self._run(self._judge.before, launch)
        return self._compare(launch, old) or self._conclusion(1, "the launch")

    def search(self) -> Verdict:
        try:
            wanted = self._judge.before.analysis(parameters)
        except MirError as error:
            return Verdict("unchecked", error.message)
        blocks = guesses.blocks(self._judge.before)
        if blocks and (found := self._try_sizes(wanted, blocks)):
            return found
        verdict = self._conclusion(_LEAST_LAUNCHES, f"{self._passed} launch{'es' * (self._passed != 1)}")
        if verdict.kind == "tested":
            return self._on_edge_values(wanted) or verdict
        if self.luck:
            return verdict
        return replace(verdict, detail=f"{verdict.detail}; to choose a launch, give {_flags(wanted, blocks)}")

    def _try_sizes(self, wanted: Sequence[Parameter], blocks: Sequence[Sequence[int]]) -> Verdict | None:
        """The second launch is of a far workgroup, since in the first one all that depends on its id is zero."""
        before, full = self._judge.before, guesses.full_size(prod(blocks[0]))
        setups = deque(product((guesses.tame_bytes, guesses.index_bytes), blocks))
        sizes = deque(guesses.sizes(before, self._changed, prod(blocks[0])))
        self._lacks_far_group, far_turns = True, 0
        for turn in range(len(sizes) + 1):
            is_far = self._lacks_far_group and self._passed > 0 and far_turns < 2
            if not (sizes or is_far):
                break
            size = 2 * full if is_far and (far_turns or not sizes) else sizes.popleft()
            far_turns += is_far
            group, (fill, block) = _FAR_GROUP if is_far else _FIRST_GROUP, setups[0]
            for length in _BUFFER_BYTES:
                launch = Launch(
                    [id + 1 for id in group], block, None, self._arguments(wanted, size, turn, fill, length)
                )
                old = self._run(before, launch, [group], _WAVE_STEPS)
                if not (isinstance(old.failure, LaunchFault) and old.failure.kind == "out-of-bounds"):
                    break
            found = self._compare(_trimmed(launch, old.footprint), old, [group])
            if found := self._on_whole_grid(launch, found) if found and is_far else found:
                return found
            if is_far and old.outcome and (size >= full or old.footprint.accesses >= self._agreed[0].accesses):
                self._lacks_far_group = False
            if isinstance(old.failure, LaunchFault) and not self._passed:
                setups.rotate(-1)
            is_stuck = isinstance(old.failure, MirError) and not isinstance(old.failure, StepLimitError)
            is_done = self._passed >= _LEAST_LAUNCHES and not self._gap()
            if is_done or self.doubt or self._steps > _ALL_STEPS or (is_stuck and not self._passed):
                break
        return None

    def _on_edge_values(self, wanted: Sequence[Parameter]) -> Verdict | None:
        """The first launch that agreed, with other contents. Only a difference counts."""
        if self._judge.before.analysis(fast_math_flags) & {"nnan", "ninf"}:
            return None
        assert self._first is not None
        arguments = [
            np.frombuffer(guesses.edge_bytes(_BUFFER_BYTES[0], (self._seed, number)), np.uint8)
            if parameter.kind == "pointer" and parameter.is_used
            else given
            for number, (parameter, given) in enumerate(zip(wanted, self._first.arguments, strict=True))
        ]
        launch = replace(self._first, arguments=arguments)
        old = self._run(self._judge.before, launch, None, _WAVE_STEPS)
        return self._compare(_trimmed(launch, old.footprint), old)

    def _arguments(
        self, wanted: Sequence[Parameter], size: int, turn: int, fill: guesses.Fill, length: int
    ) -> list[Any]:
        numbers = iter(guesses.spread(size, sum(each.kind == "integer" for each in wanted), turn))
        arguments: list[Any] = []
        for number, each in enumerate(wanted):
            key = self._seed, turn, number
            if each.kind == "integer":
                arguments.append(next(numbers) % (1 << each.bits) if each.bits > 1 else turn % 2)
            elif each.kind == "float":
                arguments.append((2 + (number + turn) % 7) / 16)
            elif each.kind == "local":
                arguments.append(_LOCAL_BYTES)
            elif each.kind == "aggregate":
                arguments.append(np.frombuffer(fill(each.size, key), np.uint8))
            else:
                arguments.append(np.frombuffer(fill(length, key), np.uint8) if each.is_used else 0)
        return arguments

    def _on_whole_grid(self, launch: Launch, found: Verdict) -> Verdict | None:
        """`run` cannot start one workgroup alone, so the difference must show on some grid that it can."""
        for axes in range(len(_FAR_GROUP) + 1):
            whole = replace(launch, grid=launch.grid[:axes] or [1])
            old = self._run(self._judge.before, whole, None, _WAVE_STEPS)
            if verdict := self._compare(_trimmed(whole, old.footprint), old):
                return verdict
        self.doubt = self.doubt or f"no whole grid shows what workgroup {_spelt(_FAR_GROUP)} does alone: {found.detail}"
        return None

    def _run(
        self,
        function: Function,
        launch: Launch,
        groups: list[Triple] | None = None,
        steps: int = DEFAULT_STEP_LIMIT,
        choice: int = DEFAULT_CHOICE,
        error: int = 0,
    ) -> _Side:
        footprint = Footprint(self._marks, function is self._judge.before)
        observers = footprint, StoreOrder(function), Estimates(function, error)
        seed = self._seed + (choice != DEFAULT_CHOICE) * (choice + 1)
        try:
            outcome = checked_launch(function, launch, observers, steps=steps, seed=seed, choice=choice, groups=groups)
            return _Side(*observers, outcome)
        except (LaunchFault, MirError) as failure:
            if isinstance(failure, LaunchUsageError) and function is self._judge.before and steps == DEFAULT_STEP_LIMIT:
                raise
            return _Side(*observers, None, failure)
        finally:
            self._steps += footprint.steps + _LAUNCH_COST

    def _compare(self, launch: Launch, old: _Side, groups: list[Triple] | None = None) -> Verdict | None:
        """A verdict only for a difference."""
        if old.outcome is None:
            self._failure = f"the original does not finish a launch: {_told(old.failure)}"
            return None
        limit = _WAVE_STEPS + _SLOWDOWN_LIMIT * old.outcome.steps
        new = self._run(self._judge.after, launch, groups, limit)
        if isinstance(new.failure, LaunchFault | StepLimitError | UndefinedBehaviourError):
            return self._difference(launch, f"only the new kernel faults: {_told(new.failure)}")
        if new.outcome is None:
            self.doubt = f"the new kernel cannot be launched: {_told(new.failure)}"
        elif old.footprint.stores_poison or new.footprint.stores_poison:
            self.doubt = "a kernel stores poison, which a launch does not follow"
        elif lost := old.outcome.variables.keys() ^ new.outcome.variables.keys():
            self.doubt = f"only one of the kernels uses {min(lost)}"
        elif mismatches := _mismatches(old.outcome, new.outcome):
            if estimate := new.estimates.unlike(old.estimates):
                mismatches = self._beyond_estimates(launch, groups, old.outcome, new.outcome, mismatches)
            if estimate and not mismatches:
                self.doubt = self.luck = f"the buffers differ only in last places, and {_approximates(estimate)}"
            elif detail := self._beyond_liberties(launch, groups, old.outcome, new.outcome, mismatches):
                return self._difference(launch, detail)
        elif stray := _stray_access(old.footprint, new.footprint):
            self.doubt = stray
        elif old.footprint.has_stored:
            self._passed += 1
            self.luck = self.luck or self._luck(old, new)
            self._first = self._first or launch
            self._agreed += [old.footprint, new.footprint]
        return None

    def _luck(self, old: _Side, new: _Side) -> str:
        if estimate := new.estimates.unlike(old.estimates):
            return _approximates(estimate)
        moved = new.order.moved(old.order) or old.order.moved(new.order)
        for number, accesses in old.footprint.by_argument.items():
            both = accesses | new.footprint.by_argument[number]
            moved = moved or overtaken_store(self._judge.before, self._judge.after, both)
        return f"{self._named(moved)} no longer keeps its place among accesses that may overlap" if moved else ""

    def _named(self, inst: Instruction) -> str:
        side = "new" if inst.block.function is self._judge.after else "original"
        return f"{inst.opcode} on line {inst.line} of the {side} kernel"

    def _beyond_estimates(
        self, launch: Launch, groups: list[Triple] | None, old: Outcome, new: Outcome, found: dict[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        """Without those in last places, and those that an estimate's last place explains, as after a comparison."""
        was, now = _contents(old), _contents(new)
        found = {name: at for name, at in found.items() if not is_near(was[name], now[name], at)}
        for error in (1, -1):
            if found and (
                other := self._run(self._judge.before, launch, groups, _WAVE_STEPS + old.steps, error=error).outcome
            ):
                still = _mismatches(other, new)
                found = {name: at[np.isin(at // 4, still.get(name, at[:0]) // 4)] for name, at in found.items()}
                found = {name: at for name, at in found.items() if at.size and not is_near(was[name], now[name], at)}
        return found

    def _difference(self, launch: Launch, detail: str) -> Verdict:
        words = ("--function", self._judge.before.name, *(("--seed", str(self._seed)) if self._seed else ()))
        return Verdict("differs", detail, run_arguments=words, launch=launch)

    def _beyond_liberties(
        self, launch: Launch, groups: list[Triple] | None, old: Outcome, new: Outcome, found: dict[str, NDArray[Any]]
    ) -> str | None:
        """Describes the first mismatch that the original does not leave open."""
        judge, was, now = self._judge, _contents(old), _contents(new)
        if inexact_instructions(judge.removed, judge.added):
            self.doubt = "the buffers differ, but fast-math flags may allow it"
            return None
        has_free_zeros = any("nsz" in inst.flags for inst in judge.removed)
        found = {name: at[~_is_open(was[name], now[name], at, has_free_zeros)] for name, at in found.items()}
        if not any(at.size for at in found.values()):
            self.doubt = "the buffers differ only in NaNs, or in the signs of zeros that a flag leaves open"
            return None
        other = self._run(judge.before, launch, groups, _WAVE_STEPS + old.steps, choice=DEFAULT_CHOICE + 1).outcome
        varying = _mismatches(old, other) if other else found
        for name, offsets in found.items():
            # A byte of an undefined word may come out the same by chance.
            fixed = offsets[~np.isin(offsets // 8, varying.get(name, offsets[:0]) // 8)]
            if fixed.size:
                at = int(fixed[0]) & -4
                words = (int.from_bytes(side[name][at : at + 4].tobytes(), "little") for side in (was, now))
                first, second = (f"{word:#010x}" for word in words)
                return f"{fixed.size:,} bytes of {name} differ: the word at {at:,} was {first} and is now {second}"
        self.doubt = "the buffers differ only where the original's depend on an undefined value"
        return None

    def _gap(self) -> str | None:
        """What the launches that agreed have left untried."""
        ran = set[Instruction]().union(*(each.ran for each in self._agreed))
        edges = {edge for each in self._agreed for edge in each.edges}
        arrived = 0
        for each in self._agreed:
            arrived |= each.arrived
        for inst in self._changed:
            side = "new" if inst.block.function is self._judge.after else "original"
            place = f"the change at {inst.opcode} in bb.{inst.block.number} of the {side} kernel"
            if inst not in ran:
                return f"{place} never ran"
            if self._marks[inst] & ~arrived:
                return f"{place} never reached a buffer"
            ways = [(block, inst.block) for _, block in inst.incoming if block.last] if inst.is_phi else []
            ways += [(inst.block, landing(block)) for block in inst.targets if inst.info.is_branch]
            if not edges.issuperset(ways):
                return f"{place} was not tried on each of its edges"
        return "only the first workgroup had work to do" if self._lacks_far_group else None

    def _conclusion(self, least: int, launches: str) -> Verdict:
        agreed = f"no difference on {launches}"
        if self.doubt or not self._passed:
            return Verdict("unchecked", self.doubt or self._failure)
        if self.luck:
            self.doubt = self.luck
            return Verdict("unchecked", f"{agreed}, but {self.luck}")
        if effect := next(filter(_is_effect, self._changed), None):
            return Verdict(
                "unchecked", f"{agreed}, but none can confirm a change to {effect.opcode} on line {effect.line}"
            )
        gap = self._gap() or ("that is too few" if self._passed < least else None)
        self.is_only_untried = bool(gap)
        return Verdict("unchecked", f"{agreed}, but {gap}") if gap else Verdict("tested", agreed)


def _approximates(inst: Instruction) -> str:
    return f"hardware only approximates {inst.opcode}, which does not get the same inputs on both sides"


def _needs_mark(inst: Instruction) -> bool:
    is_plain_store = inst.info.may_store and not inst.defs
    return is_plain_store or inst in inst.block.function.analysis(used_results)


def _is_effect(inst: Instruction) -> bool:
    """Its meaning is more than one schedule of the waves shows."""
    info, function = inst.info, inst.block.function
    is_ordered = any(access.is_ordered for access in inst.memory) or "FENCE" in inst.opcode
    is_update = info.may_store and bool(inst.memory) and launching(function).is_atomic(inst)
    is_barrier = inst.opcode.startswith(check_rules(function).barriers)
    sets_mode = any(reg.name == check_rules(function).mode_register for reg in inst.defs)
    return (
        is_ordered or is_update or is_barrier or sets_mode or info.is_call or (info.has_side_effects and not inst.defs)
    )


def _trimmed(launch: Launch, footprint: Footprint) -> Launch:
    """With each buffer as long as the original needs, so that the new kernel faults if it goes further."""
    arguments = list(launch.arguments)
    for number, each in enumerate(arguments):
        if isinstance(each, np.ndarray) and each.size in _BUFFER_BYTES:
            needed = extent(footprint.read[number], footprint.written[number])
            arguments[number] = each[: -(-max(needed, 1) // 16) * 16]
    return replace(launch, arguments=arguments)


def _contents(outcome: Outcome) -> dict[str, NDArray[np.uint8]]:
    contents = {f"argument {number}": array.tobytes() for number, array in outcome.buffers.items()}
    return {name: np.frombuffer(content, np.uint8) for name, content in (contents | outcome.variables).items()}


def _mismatches(old: Outcome, new: Outcome) -> dict[str, NDArray[Any]]:
    """The offsets of the bytes that differ. One side's buffers may have been trimmed."""
    was, now = _contents(old), _contents(new)
    lengths = {name: min(was[name].size, now[name].size) for name in was if name in now}
    found = {name: np.flatnonzero(was[name][:end] != now[name][:end]) for name, end in lengths.items()}
    return {name: offsets for name, offsets in found.items() if offsets.size}


def _is_open(was: NDArray[Any], now: NDArray[Any], offsets: NDArray[Any], has_free_zeros: bool) -> NDArray[np.bool_]:
    """For each offset, whether it lies in a NaN of both sides, or in a zero whose sign is free."""
    is_open = np.zeros(offsets.size, bool)
    for type in map(np.dtype, _FLOAT_TYPES):
        old, new = (np.append(side, np.zeros(-side.size % 8, np.uint8)).view(type) for side in (was, now))
        old, new = old[offsets // type.itemsize], new[offsets // type.itemsize]
        with np.errstate(invalid="ignore"):
            is_open |= np.isnan(old) & np.isnan(new) | (old == new) & has_free_zeros
    return is_open


def _stray_access(old: Footprint, new: Footprint) -> str | None:
    """It changed nothing here, but another thread may own the byte."""
    for number, spans in new.written.items():
        if (offset := first_beyond(spans, old.written[number])) is not None:
            return f"the new kernel stores at offset {offset:,} of argument {number}, and the original does not"
    for number, spans in old.written.items():
        if (offset := first_beyond(spans, new.written[number], old.read[number])) is not None:
            return f"the original stores at offset {offset:,} of argument {number}, and the new kernel does not"
    return None


def _told(failure: LaunchFault | MirError | None) -> str:
    assert failure is not None
    place = f" ({failure.place})" if isinstance(failure, LaunchFault) else ""
    return f"{f'line {failure.line}: ' if failure.line else ''}{failure.message}{place}"


def _spelt(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes))


def _flags(wanted: Sequence[Parameter], blocks: Sequence[Sequence[int]]) -> str:
    words = {"pointer": "FILE.npy", "aggregate": "FILE.npy", "local": "BYTES", "integer": "INTEGER", "float": "FLOAT"}
    given = list(wanted)
    while given and not given[-1].is_used:
        given.pop()
    arguments = (f"--arg {words[each.kind]}" for each in given)
    return " ".join(["--grid 1", f"--block {_spelt(blocks[0]) if blocks else 'X'}", *arguments])
