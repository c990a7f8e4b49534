"""What an expansion sees: the instruction, the step that the target asks for, and what else is legal.

Earlier steps put artifacts around values, so a constant or a range of bits is followed back through them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from mirtool.ir import Function, Imm, Instruction, Scalar, Type, TypedInt, Vector
from mirtool.semantics.value import ones, signed
from mirtool.transform.opcodes import EXTENSIONS, JOINS
from mirtool.transform.policy import Action, Policy, Query, Step, query_of
from mirtool.transform.rewrite import Replacement, Rewrite, Rule, Site
from mirtool.transform.values import Values, results, sources

RESIZE = (Action.WIDEN, Action.NARROW)
CASTS = ("G_TRUNC", *EXTENSIONS)
ARTIFACTS = frozenset({*CASTS, *JOINS, "G_BITCAST", "G_EXTRACT", "G_UNMERGE_VALUES"})
_HIDES_CONSTANTS = ARTIFACTS | {"COPY", "G_INSERT"}
_MAX_STEPS = 32
_MAX_CONSTANT_DEPTH = 4


# What a library call looks like to a target's calling convention


class Kind(Enum):
    """What C would call a value. A generic register's type does not tell."""

    SIGNED = "signed"
    UNSIGNED = "unsigned"  # or a pointer
    FLOAT = "float"


class Argument(NamedTuple):
    register: str
    kind: Kind


class Returned(NamedTuple):
    type: Type
    kind: Kind


class Call(NamedTuple):
    name: str
    arguments: Sequence[Argument]
    result: Returned | None = None


class Expansion(Rule):
    """A rule that carries out a step, and is tried only when the policy asks for that."""

    def __init__(self, rewrite: Rewrite, actions: Sequence[Action], opcodes: Sequence[str]) -> None:
        super().__init__(rewrite, opcodes)
        self.actions = actions


def expands(action: Action | tuple[Action, ...], *opcodes: str) -> Callable[[Rewrite], Expansion]:
    """`@rule` for a step. What it builds need not be legal. `IN_PLACE` says that the instruction is, as it stands."""
    return lambda rewrite: Expansion(rewrite, action if isinstance(action, tuple) else [action], opcodes)


class StepSite(Site):
    step: Step

    def __init__(self, function: Function, policy: Policy) -> None:
        super().__init__(function)
        self.policy = policy
        self.maker: dict[Instruction, Instruction] = {}  # the artifact whose legalization made an instruction

    @property
    def wanted(self) -> Type:
        """The type that the step asks for, in the place of the one at `step.type_index`."""
        assert self.step.type is not None
        return self.step.type

    def call(self, call: Call) -> Replacement:
        """The result's register, or `()`. None if the target cannot make the call."""
        return self.policy.emit_call(self, call) if self.policy.emit_call else None

    def is_legal(self, opcode: str, *types: Type) -> bool:
        """Lets an expansion choose among several ways."""
        return self.policy.is_legal(Query(self.machine, opcode, types))

    def is_supported(self, opcode: str, *types: Type) -> bool:
        """Whether it is legal, or the target has a step for it."""
        return self.policy.decide(Query(self.machine, opcode, types)) is not None

    def is_legal_definition(self, register: str) -> bool:
        inst = self.definition(register)
        return inst is not None and self.policy.is_legal(query_of(self.function, inst))

    def made_with(self, register: str) -> bool:
        """Whether one artifact's step made both `inst` and this register, so that combining them may undo it."""
        inst = self.definition(register)
        return inst in self.maker and self.maker[inst] is self.maker.get(self.inst)

    def constants(self, register: str) -> list[int] | None:
        """Also sees a constant through the artifacts that earlier steps have put around it."""
        inst = self.registers.definition(register)
        if inst is None or inst.opcode not in _HIDES_CONSTANTS:
            return super().constants(register)
        found = [scalar_value(self, part) for part in self.match(register, "G_BUILD_VECTOR") or [register]]
        return super().constants(register) if None in found else [value or 0 for value in found]


# Following bits back through the instructions that only move them


def size(values: Values, register: str) -> int:
    return values.function.bits(values.type_of(register))


def is_scalable(values: Values, register: str) -> bool:
    type = values.type_of(register)
    return isinstance(type, Vector) and type.scalable


def holders(values: Values, register: str, start: int, count: int) -> Iterator[tuple[str, int]]:
    """Ever earlier registers that hold all `count` bits from `start`, each with their place. Little-endian only."""
    for _ in range(_MAX_STEPS):
        register = values.origin(register)
        yield register, start
        inst = values.definition(register)
        found = inst and _step_back(values, inst, register, start, count)
        if not found or is_scalable(values, register) or is_scalable(values, found[0]):
            return
        register, start = found
        if start < 0 or start + count > size(values, register):
            return


def _step_back(values: Values, inst: Instruction, register: str, start: int, count: int) -> tuple[str, int] | None:
    if inst.opcode in JOINS:
        index, place = divmod(start, size(values, inst.reg(1).name))
        return inst.reg(1 + index).name, place
    if inst.opcode == "G_BITCAST" or (inst.opcode in CASTS and isinstance(values.type_of(register), Scalar)):
        return inst.reg(1).name, start
    if inst.opcode == "G_UNMERGE_VALUES":
        return inst.reg(-1).name, start + results(inst).index(register) * size(values, register)
    if inst.opcode in ("G_EXTRACT", "G_INSERT") and isinstance(offset := inst.operands[-1], Imm):
        whole, part = inst.reg(1).name, inst.reg(-2).name
        if inst.opcode == "G_EXTRACT":
            return whole, start + offset.value
        if start + count <= offset.value or start >= offset.value + size(values, part):
            return whole, start
        return part, start - offset.value
    return None


def scalar_value(values: Values, register: str, depth: int = _MAX_CONSTANT_DEPTH) -> int | None:
    """The value of a constant that may have been cast, cut up or joined. Arbitrary bits are no constant."""
    if isinstance(values.type_of(register), Vector):
        return None
    count = size(values, register)
    *_, (holder, start) = holders(values, register, 0, count)
    inst = values.definition(holder, "G_CONSTANT", "G_ZEXT", "G_SEXT", "G_MERGE_VALUES")
    if inst is None or not depth:
        return None
    whole = 0
    for part in reversed(sources(inst)):
        if isinstance(part, TypedInt):
            whole = part.value
        elif isinstance(part, str) and (value := scalar_value(values, part, depth - 1)) is not None:
            width = size(values, part)
            whole = signed(value, width) if inst.opcode == "G_SEXT" else whole << width | value
        else:
            return None
    return whole >> start & ones(count)
