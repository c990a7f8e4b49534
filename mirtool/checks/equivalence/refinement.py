"""Compares what two finished runs showed to the outside: effects, the way back to the caller, results and memory."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, cast

from mirtool.checks.duties import Duties, left_defined
from mirtool.errors import MirError
from mirtool.execution.interpreter import Effect, Interpreter
from mirtool.execution.memory import SHARED, Place
from mirtool.ir import Function, Property, Reg, StackRef
from mirtool.semantics import abi
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.physical import cells_of
from mirtool.semantics.value import join, ones

from .model import ModelledRun
from .promises import result_promise
from .recording import MADE_UP

Spot = tuple[str, int]  # what is observed, in words, and the lane
ENDING: Spot = ("the ending", SHARED)
TRACE: Spot = ("the effects", SHARED)
ACCESSES: Spot = ("the accesses", SHARED)
WHOLE_RUN = (ENDING, TRACE, ACCESSES)
EVERYTHING = -1

LOOSE_POINTER = "a pointer into the frame escapes, and the header has no object there"

_FALLS_OFF = "ends without a return"
_ALL_LANES = Concrete.of(1, 1)


@dataclass
class Outcome:
    run: ModelledRun
    failure: MirError | None = None


class Mismatch(NamedTuple):
    bits: int  # those that the second run had no right to change
    old: str
    new: str
    is_poison: bool = False
    is_made_up: bool = False  # a stand-in had a part in it
    doubt: str = ""  # another reason why it may be no difference


Mismatches = dict[Spot, Mismatch]


def describe(spot: Spot, mismatch: Mismatch) -> str:
    what, lane = spot
    if spot in WHOLE_RUN:
        return f"before, {mismatch.old}; after, {mismatch.new}"
    return f"{what}{'' if lane == SHARED else f' in lane {lane}'} was {mismatch.old} and is now {mismatch.new}"


def in_lanes(run: Interpreter, active: Concrete) -> str:
    return "" if all(active.lanes) else f" in lanes {cast(Concrete, run.ballot(active)).lanes[0]:#x}"


class Comparison:
    """Where `outcome` does not refine `old`, a run that ended well. With no `duties`, both are runs of one function."""

    def __init__(self, old: ModelledRun, outcome: Outcome, duties: Duties | None) -> None:
        self._old, self._new, self._duties = old, outcome.run, duties
        self.found: Mismatches = {}
        self.compared = 0  # the marks of the values that were compared
        self.saw_something = False
        self._control = old.control | outcome.run.control
        if outcome.failure is not None:
            self._differ(ENDING, f"it ends after {old.steps:,} steps", outcome.failure.message)
            return
        if self._effects():
            self._control = old.control | outcome.run.control
            self._ending()
            self._memory()
            self._accesses()
            self._stack()

    def _differ(self, spot: Spot, old: str, new: str, marks: int = 0, doubt: str = "") -> None:
        is_made_up = bool((self._control | marks) & MADE_UP)
        self.found.setdefault(spot, Mismatch(EVERYTHING, old, new, is_made_up=is_made_up, doubt=doubt))

    def _values(self, what: str, old: Concrete, new: Concrete, lanes: Concrete, doubt: str = "") -> None:
        count = max(len(old.numbers()), len(new.numbers()))
        counted = [lane for lane in range(count) if count == 1 or lanes.lane(lane)]
        if any(old.poison_bits(lane) != ones(old.bits) for lane in counted):
            self.compared |= old.marks | new.marks
        if list(old.lanes) == list(new.lanes) and not new.poison:
            return
        is_made_up = bool((self._control | old.marks | new.marks) & MADE_UP)
        for lane in counted:
            wrong = (old.lane(lane) ^ new.lane(lane) | new.poison_bits(lane)) & ~old.poison_bits(lane)
            if wrong := wrong & ones(min(old.bits, new.bits)):
                is_poison = bool(new.poison_bits(lane))
                # One spot for a lane, whether or not the lanes happen to agree.
                spot = what, lane if len(lanes.lanes) > 1 else SHARED
                self.found[spot] = Mismatch(wrong, _spell(old, lane), _spell(new, lane), is_poison, is_made_up, doubt)

    # Effects

    def _effects(self) -> bool:
        """Whether the two runs have the same kinds of effect, so that the rest can be compared."""
        old, new = self._old, self._new
        for index, (first, second) in enumerate(zip_longest(old.effects, new.effects)):
            self._control = 0
            for run in (old, new):
                self._control |= run.control_at_effects[index] if index < len(run.effects) else run.control
            if first and second and _is_widened_update(first, second):
                return self._other_effect(index, first, second, "an atomic update has become one of a whole word")
            if not (first and second and self._shape(first, first.name) == self._shape(second, second.name)):
                is_split = all(each and each.name.startswith("volatile") and not each.order for each in (first, second))
                is_split = is_split and first.name.split()[1] == second.name.split()[1] and first.name != second.name
                return self._other_effect(index, first, second, "a volatile access has another size" * is_split)
            if first.order and not (second.order and second.order.covers(first.order)):
                is_unknown = second.order is not None and second.order.may_cover(first.order)
                return self._other_effect(index, first, second, "a fence has another scope" if is_unknown else "")
            self.saw_something = True
            for number, pair in enumerate(zip(first.values, second.values, strict=True), 1):
                self._values(f"input {number} of effect {index + 1} ({first.name})", pair[0], pair[1], first.active)
        return True

    def _shape(self, effect: Effect | None, name: str) -> str:
        return f"'{name}' with {len(effect.values)} inputs{in_lanes(self._old, effect.active)}" if effect else "missing"

    def _other_effect(self, index: int, first: Effect | None, second: Effect | None, doubt: str) -> bool:
        shapes = [self._shape(effect, str(effect)) for effect in (first, second)]
        self._differ(TRACE, f"effect {index + 1} is {shapes[0]}", f"it is {shapes[1]}", doubt=doubt)
        return False

    # The way back

    def _ending(self) -> None:
        old, new = self._old, self._new
        ways = [abi.way_out(run.left_by) if run.left_by else _FALLS_OFF for run in (old, new)]
        if old.left_by is None:
            for reg in old.function.analysis(left_defined) if old.inst.block.successors == [] else ():
                self._result(reg, old.whole(reg), new.whole(reg), old.entry_lanes)
            return
        if ways == [abi.ENTERS_EPILOG, _FALLS_OFF] and _falls_into_epilog(new):
            ways[1] = ways[0]
        if ways[0] != ways[1]:
            # llc expands some returns into others, and ends a shader that hands nothing on.
            is_known = (
                all(way.startswith((abi.RETURNS, abi.ENDS_WAVE, _FALLS_OFF)) for way in ways) or _FALLS_OFF in ways
            )
            doubt = "" if is_known else f"it is not known whether one that {ways[1]} does as one that {ways[0]}"
            self._differ(ENDING, f"it {ways[0]}", f"it {ways[1]}", doubt=doubt)
            return
        self.saw_something |= not (old.function.analysis(_has_output) and new.function.analysis(_has_output))
        self._results(old.active() if ways[0] == abi.ENTERS_EPILOG else old.entry_lanes)  # killed lanes hand nothing on
        if old.wave_size and ways[0] != abi.ENDS_WAVE:
            self._values(old.exec_name, old.whole(old.exec_name), new.whole(old.exec_name), _ALL_LANES)
            self._values("the floating-point mode", old.float_mode(), new.float_mode(), _ALL_LANES)
        if self._duties and ways[0].startswith(abi.RETURNS):
            self._kept_registers(self._duties)
            self._return_address()

    def _results(self, lanes: Concrete) -> None:
        old, new = self._old, self._new
        assert old.left_by is not None
        by_tail_call = [bool(run.left_by and run.left_by.info.is_call) for run in (old, new)]
        read = abi.result_registers(new.left_by) if new.left_by and not by_tail_call[1] else []
        if by_tail_call[1] and not by_tail_call[0] and new.stack.escaped:
            self._differ(ENDING, "it calls", "it jumps", doubt="a tail call frees stack objects that have escaped")
        if by_tail_call[0]:
            if not by_tail_call[1]:
                self._differ(ENDING, "it jumps", "it calls", doubt="the results of a tail call are not known")
            return
        for position, reg in enumerate(abi.result_registers(old.left_by)):
            value = old.whole(reg, old.results[reg.name].bits)
            if reg.is_virtual and position >= len(read):
                self._differ(ENDING, f"it returns {reg.name}", "it does not")
            elif reg.is_virtual:
                self._result(reg, value, new.whole(read[position], value.bits), lanes)
            elif by_tail_call[1]:
                self._result(reg, value, new.answer(reg), lanes)
            else:
                self._result(reg, value, self._handed_back(reg, value.bits, read), lanes)

    def _handed_back(self, reg: Reg, bits: int, read: list[Reg]) -> Concrete:
        """llc deletes what computes a register that the return does not read, so that register may hold anything."""
        new = self._new
        if new.left_by is None or any(each.name == reg.name for each in read):
            return cast(Concrete, new.get(reg.name, bits))
        live = {
            cell
            for each in read
            if each.is_physical
            for cell in cells_of(new.machine, each.name, new.width(each, bits))
        }
        parts = [
            new.physical.cell(cell) if cell in live else ~self._old.physical.cell(cell)
            for cell in cells_of(new.machine, reg.name, bits)
        ]
        return cast(Concrete, join(parts))

    def _result(self, reg: Reg, old: Concrete, new: Concrete, lanes: Concrete) -> None:
        run = self._old
        promise = None if run.wave_size else run.function.analysis(result_promise)
        if promise and len(promise.registers) == 1 and run.machine.registers.overlap(reg.name, *promise.registers):
            bits = min(promise.meaningful_bits, old.bits, new.bits)
            old, new = old.extract(0, bits), new.extract(0, bits)
        self.saw_something |= set(old.numbers()) != {None}
        self._values(str(reg.as_use()), old, new, lanes)

    def _kept_registers(self, duties: Duties) -> None:
        old, new = self._old, self._new
        assert old.left_by is not None
        for name in duties.lasting:
            was = old.whole(name)
            if name == old.stack_pointer:  # it starts lower where the frame is not laid out
                was = cast(Concrete, was - old.initial(name, was.bits) + new.initial(name, was.bits))
            self._values(name, was, new.whole(name), _ALL_LANES)
        results = [reg.name for reg in abi.result_registers(old.left_by)] if not old.left_by.info.is_call else []
        doubt = "" if duties.is_convention_known else "it is not known which registers the calling convention keeps"
        overlap = new.machine.registers.overlap
        for cell in duties.kept:
            entry = cast(Concrete, new.at_entry.cell(cell))
            is_owed = duties.gains_frame or all(cast(Concrete, old.physical.cell(cell).eq(entry)).lanes)
            if is_owed and not any(overlap(cell.owner, name) for name in results):
                what = f"{duties.whole_register(cell)}, which the caller needs,"
                self._values(what, entry, cast(Concrete, new.physical.cell(cell)), old.entry_lanes, doubt)
        for cell in duties.kept_when_idle if not all(old.entry_lanes.lanes) else ():
            entry = cast(Concrete, new.at_entry.cell(cell))
            owed = ~old.entry_lanes if duties.gains_frame else ~old.entry_lanes & old.physical.cell(cell).eq(entry)
            what = f"{cell.owner}, where the caller was not active,"
            self._values(what, entry, cast(Concrete, new.physical.cell(cell)), cast(Concrete, owed))

    def _return_address(self) -> None:
        """The link register is one of those kept, so only a return through another register is left to see."""
        link = abi.abi_of(self._old.function).link
        named = [abi.jump_register(run.left_by) if run.left_by else None for run in (self._old, self._new)]
        names = [reg.name if reg else link for reg in named]
        if names[0] and names[1] and set(names) != {link}:
            self._values("the return address", self._old.whole(names[0]), self._new.whole(names[1]), _ALL_LANES)

    # Memory

    def _memory(self) -> None:
        old_stores, new_stores = self._old.stores(), self._new.stores()
        for number, (first, second) in enumerate(zip(old_stores, new_stores, strict=False), 1):
            when = "" if number == len(old_stores) else f" at call or barrier {number}"
            self.saw_something |= any(first.memory.byte(place) is not None for place in first.places)
            places = first.places | second.places
            for place in sorted(place for place in places if first.memory.byte(place) != second.memory.byte(place)):
                marks = first.control | second.control | first.memory.marks_at(place) | second.memory.marks_at(place)
                self._byte(place, when, first.memory.byte(place), second.memory.byte(place), marks)
        sizes = {span.start: len(span) for span in self._new.stack.escaped}
        for span in self._old.stack.escaped:
            if sizes.get(span.start, len(span)) < len(span):
                self._differ(ACCESSES, f"it hands out {len(span)} bytes of its stack", f"only {sizes[span.start]}")

    def _stack(self) -> None:
        old, new = self._old, self._new
        if self._duties is None:
            return
        doubt = ""
        if new.unprotected and not old.unprotected:
            doubt = f"line {new.unprotected.line} uses the stack below the stack pointer, where a signal may change it"
        elif new.misplaced_call and not old.misplaced_call:
            doubt = f"at the call on line {new.misplaced_call.line}, the stack pointer is not aligned or is too high"
        elif old.stack.has_loose_pointer or new.stack.has_loose_pointer:
            doubt = LOOSE_POINTER
        if doubt:
            self._differ(ACCESSES, "it uses its stack", "it may use it otherwise", doubt=doubt)

    def _byte(self, place: Place, when: str, was: int | None, now: int | None, marks: int) -> None:
        if was is not None and was != now:
            bits, spelt = (ones(8), "poison") if now is None else (was ^ now, str(now))
            mismatch = Mismatch(bits, str(was), spelt, now is None, bool(marks & MADE_UP))
            self.found[f"{_spell_place(place)}{when}", place[1]] = mismatch

    def _accesses(self) -> None:
        old, new = self._old.journal, self._new.journal
        if self._duties is None:
            return
        for number, released in old.released.items():
            for place, was in released.items():
                now = new.released[number][place]
                if was != now and not (old.is_stored_again(place, number) and new.has_stored(place, range(number))):
                    marks = self._control | (MADE_UP if self._old.unknown_names or self._new.unknown_names else 0)
                    self._byte(place, f" at effect {number} ({self._old.effects[number - 1]})", was, now, marks)
        for access, place, has_moved in new.strays(old):
            marks = access.marks
            for each in old.accesses:
                marks |= each.marks
            verb = "write" if access.is_store else "read"
            old_way = f"it {verb}s {_spell_place(place)} only on the other side of a fence, an atomic access or a call"
            old_way = old_way if has_moved else f"it does not {verb} {_spell_place(place)}"
            self._differ(ACCESSES, old_way, f"line {access.inst.line} {verb}s it", marks)
            break
        if not self._new.unknown_loads <= self._old.unknown_loads:
            self._differ(ACCESSES, "it does not do a load", "it does", MADE_UP)


def _is_widened_update(first: Effect, second: Effect) -> bool:
    is_update = all("atomic" in each.name and len(each.values) > 1 for each in (first, second))
    return is_update and first.values[1].bits < 32 <= second.values[1].bits


def _spell(value: Concrete, lane: int) -> str:
    if not value.poison_bits(lane):
        return str(value.lane(lane))
    return "poison" if value.poison_bits(lane) == ones(value.bits) else "partly poison"


def _spell_place(place: Place) -> str:
    space, _, address = place
    return f"the byte at {address:#x}{f' of address space {space}' if space else ''}"


def _falls_into_epilog(run: ModelledRun) -> bool:
    """A shader's epilog follows its last block. Once registers are allocated, no return is needed to keep them live."""
    return run.ran_off_the_end and run.function.has(Property.NO_VIRTUAL_REGISTERS)


def _has_output(function: Function) -> bool:
    """If a function has none, its coming back is all that there is to see."""
    for inst in function.instructions():
        if inst.info.is_return and abi.result_registers(inst):
            return True
        if any(access.stores and not isinstance(access.source, StackRef) for access in inst.memory):
            return True
    return False
