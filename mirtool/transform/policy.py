"""How a target says what is legal, and which step takes anything else towards it.

    policy.on("G_ADD", "G_SUB")(legal(S32, S64), scalarize(), fit(32, 64))

The first clause that answers decides. `index` is an opcode's type index: 0 for a shift's value, 1 for its amount.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from enum import Enum
from functools import cache
from typing import NamedTuple

from mirtool.ir import Function, Instruction, Intrinsic, Pointer, Reg, Scalar, Type, Vector, element_of
from mirtool.machine import Machine
from mirtool.target import target_of

from .accesses import alignment_of
from .rewrite import Rewrite

S1, S8, S16, S32, S64, S128 = map(Scalar, (1, 8, 16, 32, 64, 128))


class Action(Enum):
    LEGAL = "legal"
    WIDEN = "widen"  # compute in a wider scalar, or in wider elements
    NARROW = "narrow"  # compute in scalar parts
    SPLIT = "split"  # compute in shorter vectors, or element by element
    PAD = "pad"  # compute in a longer vector
    BITCAST = "bitcast"  # compute in another type of the same width
    LOWER = "lower"  # say it with other generic opcodes
    LIBCALL = "libcall"
    CUSTOM = "custom"


class Step(NamedTuple):
    action: Action
    type_index: int = 0
    type: Type | None = None
    expansion: Rewrite | None = None


class Access(NamedTuple):
    bits: int
    alignment: int  # in bytes
    is_atomic: bool = False


class Query(NamedTuple):
    """All that a decision may depend on, so that it can be cached."""

    machine: Machine
    opcode: str
    types: tuple[Type, ...]  # by type index
    accesses: tuple[Access, ...] = ()
    intrinsic: str = ""

    def width(self, index: int = 0) -> int:
        """Of a scalar or a pointer, or of a vector's element."""
        element = element_of(self.types[index])
        return self.machine.pointer_bits(element.address_space) if isinstance(element, Pointer) else element.bits

    def bits(self, index: int = 0) -> int:
        type = self.types[index]
        return self.width(index) * (type.count if isinstance(type, Vector) else 1)


def query_of(function: Function, inst: Instruction) -> Query:
    known, types = function.registers.types, dict[int, Type]()
    for position, spec in enumerate(inst.info.operands):
        # An unmerge's source comes after all of its results, however many they are.
        operand = inst.operands[-1 if inst.opcode == "G_UNMERGE_VALUES" and position else position]
        if spec.type_index is not None and isinstance(operand, Reg) and operand.name in known:
            types.setdefault(spec.type_index, known[operand.name])
    accesses = tuple(
        Access(function.bits(access.type), alignment_of(function, access), bool(access.orderings))
        for access in inst.memory
        if access.type is not None
    )
    return Query(
        function.machine, inst.opcode, tuple(types[index] for index in sorted(types)), accesses, inst.intrinsic
    )


def form_of(function: Function, inst: Instruction) -> Hashable:
    """Quicker to make than a query, and instructions of one form have one query."""
    types = function.registers.types
    form: list[object] = [inst.info]
    for operand in inst.operands:
        if type(operand) is Reg:
            form.append(types.get(operand.name))
        else:
            form.append(operand if type(operand) is Intrinsic else type(operand))
    for access in inst.memory:
        form += access.type, alignment_of(function, access), access.orderings
    return tuple(form)


def is_well_formed(function: Function, inst: Instruction) -> bool:
    """Whether the tables describe it, and it has a type wherever they name one."""
    types = function.registers.types
    return not inst.info.is_opaque and all(
        spec.type_index is None or (isinstance(operand, Reg) and operand.name in types)
        for spec, operand in zip(inst.info.operands, inst.operands, strict=False)
    )


Clause = Callable[[Query], Step | None]


class Policy:
    def __init__(self) -> None:
        self.clauses: defaultdict[str, list[Clause]] = defaultdict(list)
        self.emit_call: Rewrite | None = None  # `emit_call(at, call)`: the calling convention, for library calls
        self.finally_run: list[Callable[[Function], None]] = []  # once every instruction is legal
        self._decisions: dict[Query, Step | None] = {}
        self._by_form: dict[Hashable, Step | None] = {}

    def on(self, *opcodes: str) -> Callable[..., None]:
        def add(*clauses: Clause) -> None:
            for opcode in opcodes:
                self.clauses[opcode] += clauses

        return add

    def decide(self, query: Query) -> Step | None:
        """None if the target has no way to handle it."""
        if query not in self._decisions:
            answers = (clause(query) for clause in self.clauses.get(query.opcode, ()))
            self._decisions[query] = next(filter(None, answers), None)
        return self._decisions[query]

    def step_for(self, function: Function, inst: Instruction) -> Step | None:
        """The decision for an instruction; None too if it is not well formed."""
        form = form_of(function, inst)
        try:
            return self._by_form[form]
        except KeyError:
            step = self.decide(query_of(function, inst)) if is_well_formed(function, inst) else None
            return self._by_form.setdefault(form, step)

    def is_legal(self, query: Query) -> bool:
        step = self.decide(query)
        return step is not None and step.action is Action.LEGAL


@cache
def policy_for(machine: Machine) -> Policy | None:
    """From the target's part `legalize`, a function from a machine to its policy."""
    make = target_of(machine).legalize
    return make(machine) if make else None


def always(action: Action) -> Clause:
    return lambda query: Step(action)


accept, lower, libcall = map(always, (Action.LEGAL, Action.LOWER, Action.LIBCALL))


def when(condition: Callable[[Query], bool], clause: Clause) -> Clause:
    return lambda query: clause(query) if condition(query) else None


def only(clause: Clause, *forms: Type | tuple[Type, ...]) -> Clause:
    """A form gives the first type, or the first few."""
    starts = [form if isinstance(form, tuple) else (form,) for form in forms]
    return when(lambda query: any(query.types[: len(start)] == start for start in starts), clause)


def up_to(bits: int, clause: Clause, index: int = 0) -> Clause:
    """For a scalar, or elements, of at most this width."""
    return when(lambda query: query.width(index) <= bits, clause)


def widen_half(type: Scalar, index: int = 0) -> Clause:
    """For floats, of which no other width can be widened."""
    return lambda query: Step(Action.WIDEN, index, type) if query.types[index] == S16 else None


def legal(*forms: Type | tuple[Type, ...]) -> Clause:
    return only(accept, *forms)


def custom(expansion: Rewrite) -> Clause:
    """The target's own `expansion(at, *sources)`."""
    return lambda query: Step(Action.CUSTOM, expansion=expansion)


def fit(*widths: int, index: int = 0) -> Clause:
    """Widens a scalar to the next of the ascending widths. Above the last: to a multiple of it, then into parts."""

    def clause(query: Query) -> Step | None:
        type, widest = query.types[index], widths[-1]
        if not isinstance(type, Scalar) or type.bits in widths:
            return None
        if type.bits > widest and type.bits % widest == 0:
            return Step(Action.NARROW, index, Scalar(widest))
        wider = next((width for width in widths if width > type.bits), type.bits + -type.bits % widest)
        return Step(Action.WIDEN, index, Scalar(wider))

    return clause


def split(count: int, index: int = 0) -> Clause:
    """Cuts a vector of more than `count` elements into such vectors and what is left over."""

    def clause(query: Query) -> Step | None:
        type = query.types[index]
        if not isinstance(type, Vector) or type.scalable or type.count <= count:
            return None
        return Step(Action.SPLIT, index, Vector(count, type.element) if count > 1 else type.element)

    return clause


def scalarize(index: int = 0) -> Clause:
    return split(1, index)
