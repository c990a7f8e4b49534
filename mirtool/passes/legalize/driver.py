"""Takes the target's steps until every instruction is legal.

A step replaces one instruction with others, which need not be legal and take their own steps in turn. Operations come
first, in one sweep from the top down. So an operation's sources are mostly legal by then, and it can read the wide
value behind a truncation, or a constant that the sweep has passed, and build nothing. Then the artifacts that remain
are combined, and only one that stays is legalized itself. The function means the same after each step.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache

from mirtool.analysis.control_flow import BlockOrder
from mirtool.errors import MirError
from mirtool.ir import NO_BANK, Block, Function, Instruction, Reg, Type, TypedInt, Vector
from mirtool.machine import Opcode
from mirtool.transform.base import Log
from mirtool.transform.opcodes import JOINS
from mirtool.transform.policy import Action, Policy, Step, is_well_formed, query_of
from mirtool.transform.rewrite import Replacement, Rule, Rules, rule
from mirtool.transform.values import results

from . import artifacts, bit_ranges, library, lower_floats, lower_integers, memory, narrow, shifts, vectors, widen
from .site import ARTIFACTS, CASTS, Expansion, StepSite
from .tidy import erase_dead, erase_if_unread, tidy

EXPANSIONS = Rules(widen, narrow, shifts, bit_ranges, vectors, memory, lower_integers, lower_floats, library)
_COMBINES = Rules(artifacts)

# Both are far above what real code needs. They stop rules that undo each other.
_MAX_GENERATIONS = 200
_STEPS_PER_INSTRUCTION = 20_000

_LEAVES = ("G_CONSTANT", "G_IMPLICIT_DEF")
_COMBINING = Step(Action.CUSTOM)


class _Turn(IntEnum):
    """The work lists, most urgent first. Legalizing an artifact often lets one of a later turn vanish."""

    OPERATION = 0
    COMBINE = 1
    RESHAPE = 2
    SCALAR_CAST = 3
    UNMERGE = 4
    JOIN = 5
    LEAF = 6


@rule()
def _of_target(at: StepSite, *sources: object) -> Replacement:
    """The expansion that a `custom` clause names."""
    return at.step.expansion(at, *sources) if at.step.expansion else None


@cache
def _expansions(info: Opcode, action: Action) -> list[Rule]:
    return [found for found in EXPANSIONS[info] if isinstance(found, Expansion) and action in found.actions]


class Driver(StepSite):
    def __init__(self, function: Function, policy: Policy, log: Log) -> None:
        super().__init__(function, policy)
        self._stats = log  # by kind of step, where the engine counts by rule
        self._readers: list[Instruction] = []  # the artifacts that read what was just replaced
        self._lists: list[deque[Instruction]] = [deque() for _ in _Turn]
        self._to_combine: set[Instruction] = set()
        self._seen: set[Instruction] = set()
        self._stuck: dict[Instruction, None] = {}  # no error yet: they may still be combined, or die
        self._generation: dict[Instruction, int] = {}  # of each new instruction
        self._budget = 0
        self._swept: Block | None = None  # the block that the sweep is in
        self._passed: dict[tuple[object, Type], Instruction] = {}  # its constants so far

    def run(self) -> None:
        erase_dead(self.function)
        reachable = self.function.analysis(BlockOrder).blocks
        blocks = dict.fromkeys([*reachable, *self.function.blocks])
        given = [inst for block in blocks for inst in block]
        self._shorten_copies(given)
        self._budget = _STEPS_PER_INSTRUCTION * len(given)
        for block in blocks:
            self._sweep(block)
        self._drain()
        # An expansion may also build in other blocks, and by other means than the site.
        while pending := [inst for block in self.function.blocks for inst in block if inst not in self._seen]:
            self._schedule(pending)
            self._drain()
        tidy(self.function, self._generation)
        if stuck := [inst for inst in self._stuck if inst.placed]:
            raise self._failure(min(stuck, key=lambda inst: (inst.opcode in ARTIFACTS, inst.line)))

    def _shorten_copies(self, instructions: list[Instruction]) -> None:
        """An artifact must see its partner behind any number of copies."""
        for inst in instructions:
            if inst.opcode == "COPY" and self.is_plain(inst) and self.registers.classes[inst.reg(1).name] == NO_BANK:
                origin = self.origin(inst.reg(1).name)
                if origin != inst.reg(1).name:
                    inst.set_operand(1, Reg(origin))

    def _sweep(self, block: Block) -> None:
        """Legalizes the operations, and each one's expansion before the next. The rest is left in the work lists."""
        self._swept, self._passed = block, {}
        function, step_for, seen, inst = self.function, self.policy.step_for, self._seen, block.first
        while inst is not None:
            previous: Instruction | None = inst
            if inst.placed and inst not in seen:
                seen.add(inst)
                if inst.opcode in ARTIFACTS:
                    self._to_combine.add(inst)
                    self._lists[_Turn.COMBINE].append(inst)
                elif inst.opcode in _LEAVES:
                    self._pass_leaf(inst)
                elif _is_generic(inst.info) and not _is_legal(step := step_for(function, inst)):
                    previous = inst.prev  # even if it is erased, its link leads to the new code
                    if not erase_if_unread(self.registers, inst):
                        self._take_step(inst, step)
            inst = block.first if previous is None else previous.next
        self._swept, self._passed = None, {}

    def _pass_leaf(self, inst: Instruction) -> None:
        if not _is_legal(self.policy.step_for(self.function, inst)):
            self._lists[_Turn.LEAF].append(inst)
        elif inst.opcode == "G_CONSTANT" and self.is_plain(inst):
            name = inst.reg(0).name
            if self.registers.classes[name] == NO_BANK:
                self._passed[inst.operands[1], self.type_of(name)] = inst

    def scalar_constant(self, value: TypedInt, type: Type) -> str:
        passed = self._passed.get((value, type))
        if passed is not None and passed.placed and passed.block is self.builder.block:
            return passed.reg(0).name
        return super().scalar_constant(value, type)

    def resize(self, register: str, bits: int, extension: str = "G_ANYEXT") -> str:
        """An artifact's own step must leave its casts, or it might come back to where it started."""
        if self.opcode not in ARTIFACTS and bits > self.width_of(register):
            if same := artifacts.untruncated(self, register, bits, extension):
                return same
            if same := artifacts.extended_constant(self, register, bits, extension):
                return same
        return super().resize(register, bits, extension)

    def _schedule(self, instructions: list[Instruction]) -> None:
        """They come before all else of their turn, and in the given order."""
        self._seen.update(instructions)
        for inst in reversed(instructions):
            if inst.opcode in ARTIFACTS:
                if inst not in self._to_combine:
                    self._to_combine.add(inst)
                    self._lists[_Turn.COMBINE].appendleft(inst)
            elif _is_generic(inst.info):
                self._lists[_Turn.LEAF if inst.opcode in _LEAVES else _Turn.OPERATION].appendleft(inst)

    def _drain(self) -> None:
        to_combine = self._lists[_Turn.COMBINE]
        while (waiting := next(filter(None, self._lists), None)) is not None:
            inst = waiting.popleft()
            self._to_combine.discard(inst)
            if not inst.placed or erase_if_unread(self.registers, inst):
                continue
            if waiting is not to_combine:
                self._take_step(inst, self.policy.step_for(self.function, inst))
            elif not self._combine(inst):
                self._lists[self._turn_of(inst)].append(inst)

    def _turn_of(self, artifact: Instruction) -> _Turn:
        if artifact.info.is_opaque:
            return _Turn.RESHAPE
        if artifact.opcode in CASTS and not isinstance(self.registers.types.get(artifact.reg(0).name), Vector):
            return _Turn.SCALAR_CAST
        if artifact.opcode == "G_UNMERGE_VALUES":
            return _Turn.UNMERGE
        return _Turn.JOIN if artifact.opcode in JOINS else _Turn.RESHAPE

    def _combine(self, inst: Instruction) -> bool:
        is_typed = self.policy.step_for(self.function, inst) is not None or is_well_formed(self.function, inst)
        return is_typed and self.is_plain(inst) and self._rewrite(inst, _COMBINING, _COMBINES[inst.info])

    def _take_step(self, inst: Instruction, step: Step | None) -> None:
        self._stuck.pop(inst, None)
        if _is_legal(step):
            return
        if step is not None and not inst.in_bundle:
            rules = [_of_target] if step.expansion else _expansions(inst.info, step.action)
            if self._rewrite(inst, step, rules):
                return
        self._stuck[inst] = None

    def _rewrite(self, inst: Instruction, step: Step, rules: Iterable[Rule]) -> bool:
        """If a rule fires, schedules all that this may affect."""
        generation = self._generation.get(inst, 0) + 1
        if generation > _MAX_GENERATIONS or self._budget <= 0:
            raise self._failure(inst, ": the target's rules never come to an end")
        self.move_to(inst)
        self.step, self._readers = step, []
        if not self.apply(rules):
            return False
        self._budget -= 1
        self._stats.count("artifact" if step is _COMBINING else step.action.value)
        affected = []
        for new in self.emitted:
            self._generation[new] = generation
            if new.block is not self._swept:  # else the sweep comes to it
                affected.append(new)
        if affected or self._readers:
            self._schedule(affected + self._readers)
        return True

    def accepts(self, values: Sequence[str]) -> bool:
        """A combine may not lead back to the artifact whose step made the instruction."""
        if self.step is not _COMBINING or self.inst not in self.maker:
            return True
        undone = query_of(self.function, self.maker[self.inst])
        return all(query_of(self.function, new) != undone for new in self.emitted)

    def replace(self, inst: Instruction, values: Sequence[str]) -> None:
        maker = self.maker.get(inst) if self.step is _COMBINING else inst
        if maker is not None and maker.opcode in ARTIFACTS:
            self.maker.update(dict.fromkeys(self.emitted, maker))
        if self._swept is None:  # else they are all still waiting
            self._readers = self._artifact_readers(self.results)
        super().replace(inst, values)
        registers = self.registers
        for use in inst.uses:
            if len(registers.uses(use.name)) <= 1:  # a PHI may read itself
                for source in list(registers.defs(use.name)):
                    erase_if_unread(registers, source)

    def _artifact_readers(self, registers: Iterable[str]) -> list[Instruction]:
        found, pending = [], list(registers)
        while pending:
            for reader in self.registers.uses(pending.pop()):
                if reader.opcode in ARTIFACTS:
                    found.append(reader)
                elif reader.opcode == "COPY":
                    pending += results(reader)
        return found

    def _failure(self, inst: Instruction, reason: str = "") -> MirError:
        if not is_well_formed(self.function, inst):
            return inst.error(f"cannot legalize {inst.opcode}: its opcode is unknown, or its operands do not fit it")
        query = query_of(self.function, inst)
        name = f"{inst.opcode} {query.intrinsic}".rstrip()
        types = f" with the type{'s' * (len(query.types) > 1)} {', '.join(map(str, query.types))}" * bool(query.types)
        return inst.error(f"cannot legalize {name}{types} in '{self.function.name}'{reason}")


def _is_legal(step: Step | None) -> bool:
    return step is not None and step.action is Action.LEGAL


@cache
def _is_generic(info: Opcode) -> bool:
    return info.is_generic or info.name.startswith("G_")
