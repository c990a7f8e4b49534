"""Takes the target's steps until every instruction is legal.

A step replaces one instruction with others, which need not be legal and take their own steps in turn. Operations come
first. Then the artifacts between them are combined, and only one that stays is legalized itself. The function means
the same after each step.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Hashable, Iterable
from enum import IntEnum

from mirtool.analysis.control_flow import BlockOrder
from mirtool.errors import MirError
from mirtool.ir import NO_BANK, Function, Instruction, Reg, Vector
from mirtool.ir.phi_inputs import replace_uses
from mirtool.semantics.value import ones
from mirtool.transform.base import Log
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.opcodes import JOINS, SHIFTS
from mirtool.transform.policy import Action, Policy, Step, query_of
from mirtool.transform.rewrite import NewResults
from mirtool.transform.values import Values, results, sources

from .artifacts import COMBINES
from .registry import EXPANSIONS
from .site import CASTS, KEEP, Site

# Both are far above what real code needs. They stop rules that undo each other.
_MAX_GENERATIONS = 200
_STEPS_PER_INSTRUCTION = 20_000

_LEAVES = ("G_CONSTANT", "G_IMPLICIT_DEF")
_COMBINING = Step(Action.CUSTOM)
_ZERO_IS_NEUTRAL = ("G_ADD", "G_OR", "G_XOR")
_ARITHMETIC = (*SHIFTS, *_ZERO_IS_NEUTRAL, "G_SUB", "G_AND", "G_MUL", "G_UMULH", "G_PTR_ADD")
# Their results depend on no floating-point mode, and on no other lane.
_SHAREABLE = frozenset(
    {*COMBINES, *_ARITHMETIC, "G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF", "G_SEXT_INREG", "G_ICMP", "G_SELECT"}
)


class _Turn(IntEnum):
    """The work lists, most urgent first. Legalizing an artifact often lets one of a later turn vanish."""

    OPERATION = 0
    COMBINE = 1
    RESHAPE = 2
    SCALAR_CAST = 3
    UNMERGE = 4
    JOIN = 5
    LEAF = 6


class Driver:
    def __init__(self, function: Function, policy: Policy, log: Log) -> None:
        self._function = function
        self._registers = function.registers
        self._at = Site(function, policy)
        self._log = log
        self._lists: list[deque[Instruction]] = [deque() for _ in _Turn]
        self._to_combine: set[Instruction] = set()
        self._seen: set[Instruction] = set()
        self._stuck: dict[Instruction, None] = {}  # no error yet: they may still be combined, or die
        self._generation: dict[Instruction, int] = {}  # of each new instruction
        self._budget = 0

    def run(self) -> None:
        erase_dead(self._function)
        reachable = self._function.analysis(BlockOrder).blocks
        pending = [inst for block in dict.fromkeys([*reachable, *self._function.blocks]) for inst in block]
        self._shorten_copies(pending)
        self._budget = _STEPS_PER_INSTRUCTION * len(pending)
        while pending:
            self._schedule(pending)
            self._drain()
            # An expansion may also build in other blocks, and by other means than the site.
            pending = [inst for inst in self._function.instructions() if inst not in self._seen]
        tidy(self._function, self._generation)
        if stuck := [inst for inst in self._stuck if inst.placed]:
            raise self._failure(min(stuck, key=lambda inst: (inst.opcode in COMBINES, inst.line)))

    def _shorten_copies(self, instructions: list[Instruction]) -> None:
        """An artifact must see its partner behind any number of copies."""
        at = self._at
        for inst in instructions:
            if inst.opcode == "COPY" and at.is_plain(inst) and self._registers.classes[inst.reg(1).name] == NO_BANK:
                origin = at.origin(inst.reg(1).name)
                if origin != inst.reg(1).name:
                    inst.set_operand(1, Reg(origin))

    def _schedule(self, instructions: list[Instruction]) -> None:
        """They come before all else of their turn, and in the given order."""
        self._seen.update(instructions)
        for inst in reversed(instructions):
            if inst.opcode in COMBINES:
                if inst not in self._to_combine:
                    self._to_combine.add(inst)
                    self._lists[_Turn.COMBINE].appendleft(inst)
            elif inst.info.is_generic or inst.opcode.startswith("G_"):
                self._lists[_Turn.LEAF if inst.opcode in _LEAVES else _Turn.OPERATION].appendleft(inst)

    def _drain(self) -> None:
        while (waiting := next(filter(None, self._lists), None)) is not None:
            inst = waiting.popleft()
            self._to_combine.discard(inst)
            if not inst.placed or erase_if_dead(inst):
                continue
            if not self._is_well_formed(inst):
                self._stuck[inst] = None
            elif waiting is not self._lists[_Turn.COMBINE]:
                self._take_step(inst)
            elif not self._combine(inst):
                self._lists[self._turn_of(inst)].append(inst)

    def _is_well_formed(self, inst: Instruction) -> bool:
        types = self._registers.types
        return not inst.info.is_opaque and all(
            spec.type_index is None or (isinstance(operand, Reg) and operand.name in types)
            for spec, operand in zip(inst.info.operands, inst.operands, strict=False)
        )

    def _turn_of(self, artifact: Instruction) -> _Turn:
        if artifact.opcode in CASTS and not isinstance(self._at.type_of(artifact.reg(0).name), Vector):
            return _Turn.SCALAR_CAST
        if artifact.opcode == "G_UNMERGE_VALUES":
            return _Turn.UNMERGE
        return _Turn.JOIN if artifact.opcode in JOINS else _Turn.RESHAPE

    def _combine(self, inst: Instruction) -> bool:
        at = self._at
        if inst.opcode not in COMBINES or not at.is_plain(inst):
            return False
        at.move_to(inst, _COMBINING)
        found = COMBINES[inst.opcode](at, *sources(inst))
        if found is None:
            return False
        if (maker := at.maker.get(inst)) is not None:
            if query_of(at.function, maker) in (query_of(at.function, new) for new in at.emitted):
                # This is back where its legalization began.
                at.take_back()
                return False
            at.maker.update(dict.fromkeys(at.emitted, maker))
        self._log.count("artifact")
        self._finish(inst, found)
        return True

    def _take_step(self, inst: Instruction) -> None:
        at = self._at
        self._stuck.pop(inst, None)
        step = at.policy.decide(query_of(at.function, inst))
        if step is not None and step.action is Action.LEGAL:
            return
        expansion = step and (step.expansion or EXPANSIONS.get((step.action, inst.opcode)))
        if step is None or expansion is None or inst.in_bundle:
            self._stuck[inst] = None
            return
        at.move_to(inst, step)
        found = expansion(at, *sources(inst))
        if found is None:
            at.take_back()
            self._stuck[inst] = None
            return
        self._log.count(step.action.value)
        if inst.opcode in COMBINES:
            at.maker.update(dict.fromkeys(at.emitted, inst))
        self._finish(inst, found)

    def _finish(self, inst: Instruction, found: NewResults) -> None:
        """Puts what the site has built in the place of `inst`, and schedules all that this may affect."""
        at, generation = self._at, self._generation.get(inst, 0) + 1
        self._budget -= 1
        if generation > _MAX_GENERATIONS or self._budget < 0:
            raise self._failure(inst, ": the target's rules never come to an end")
        readers = []
        if found != KEEP:
            readers = self._artifact_readers(at.results)
            inputs = [source for use in inst.uses for source in self._registers.defs(use.name)]
            at.replace(inst, at.registers_for(found, inst))
            for source in dict.fromkeys(inputs):
                erase_if_dead(source)
        self._generation.update(dict.fromkeys(at.emitted, generation))
        self._schedule([*at.emitted, *readers])

    def _artifact_readers(self, registers: Iterable[str]) -> list[Instruction]:
        found, pending = [], list(registers)
        while pending:
            for reader in self._registers.uses(pending.pop()):
                if reader.opcode in COMBINES:
                    found.append(reader)
                elif reader.opcode == "COPY":
                    pending += results(reader)
        return found

    def _failure(self, inst: Instruction, reason: str = "") -> MirError:
        if not self._is_well_formed(inst):
            return inst.error(f"cannot legalize {inst.opcode}: its opcode is unknown, or its operands do not fit it")
        query = query_of(self._function, inst)
        name = f"{inst.opcode} {query.intrinsic}".rstrip()
        types = f" with the type{'s' * (len(query.types) > 1)} {', '.join(map(str, query.types))}" * bool(query.types)
        return inst.error(f"cannot legalize {name}{types} in '{self._function.name}'{reason}")


# Removing what the expansions, each made without regard to the others, left in excess


def erase_dead(function: Function) -> None:
    for block in reversed(function.blocks):
        for inst in reversed(block):
            # An unread copy would keep a value of an illegal type alive.
            if inst.info.is_generic or (inst.opcode == "COPY" and Values(function).is_plain(inst)):
                erase_if_dead(inst)


def tidy(function: Function, new: Container[Instruction]) -> None:
    """A new instruction goes if it changes nothing, or if its block has computed the same before."""
    values = Values(function)
    for block in function.blocks:
        computed: dict[Hashable, list[str]] = {}
        for inst in block:
            if inst.opcode not in _SHAREABLE or not values.is_plain(inst):
                continue
            written = results(inst)
            key = (inst.opcode, inst.flags, values.type_of(written[0]), *sources(inst))
            same = (_unchanged_source(values, inst) or computed.get(key)) if inst in new else None
            if same and all(map(values.is_interchangeable, written, same)):
                inst.erase()
                for old, earlier in zip(written, same, strict=True):
                    replace_uses(function, old, earlier)
            else:
                computed.setdefault(key, written)
    erase_dead(function)


def _unchanged_source(values: Values, inst: Instruction) -> list[str] | None:
    if inst.opcode not in _ARITHMETIC:
        return None
    left, right = sources(inst)
    commutes = inst.opcode not in (*SHIFTS, "G_SUB", "G_PTR_ADD")
    neutral = {"G_AND": ones(values.width_of(left)), "G_MUL": 1, "G_UMULH": -1}.get(inst.opcode, 0)
    for value, other in ((left, right), (right, left)):
        constant = values.constant(other)
        if constant == neutral and (commutes or other == right):
            return [value]
        if constant == 0 and (inst.opcode in ("G_AND", "G_MUL", "G_UMULH") or inst.opcode in SHIFTS):
            return [other]
    return None
