"""How a generic instruction reads and writes its typed operands, and the table in which its meaning registers.

A vector is one wide value, element 0 lowest. Most operations treat each element alike, so they are written once, for
scalars, and `elementwise` makes a meaning of them. Whatever does not fit together is refused by `require`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mirtool import ir
from mirtool.ir import Instruction, Operand, Reg
from mirtool.ir.byte_order import is_big_endian
from mirtool.semantics.registry import Meaning, Semantics, semantics_named
from mirtool.semantics.state import State, UnsupportedError, modelled_width
from mirtool.semantics.value import Value, join

SEMANTICS = Semantics()


def require(holds: bool, problem: str = "its operands do not fit together") -> None:
    if not holds:
        raise UnsupportedError(problem)


def require_little_endian(state: State) -> None:
    require(not is_big_endian(state.function), "big-endian targets are not modelled")


def type_of(state: State, operand: Operand) -> ir.Type:
    if not isinstance(operand, Reg):
        raise UnsupportedError(f"{operand} is no register")
    found = state.function.registers.types.get(operand.name)
    if found is None or operand.sub is not None:
        return ir.Scalar(state.width(operand))
    require(not (isinstance(found, ir.Vector) and found.scalable), "scalable vectors are not modelled")
    modelled_width(state.function.bits(found))
    if isinstance(ir.element_of(found), ir.Pointer) and not state.machine.has_tables:
        triple = state.machine.triple
        is_wide = not triple or ("64" in triple.partition("-")[0] and "32" not in triple)
        require(is_wide, "the width of this target's pointers is not known")
    return found


def shape(state: State, operand: Operand) -> tuple[int, int]:
    """The number of elements and the width of each. A scalar is one element."""
    type = type_of(state, operand)
    return type.count if isinstance(type, ir.Vector) else 1, state.function.bits(ir.element_of(type))


def width(state: State, operand: Operand) -> int:
    return state.function.bits(type_of(state, operand))


def read(state: State, operand: Operand) -> Value:
    return state.read(operand, width(state, operand))


def read_elements(state: State, operand: Operand) -> list[Value]:
    count, bits = shape(state, operand)
    return state.read(operand, count * bits).split(bits)


def write(state: State, target: Operand, value: Value) -> None:
    require(value.bits == width(state, target))
    state.write(target, value)


def write_elements(state: State, target: Operand, elements: Sequence[Value]) -> None:
    require(len(elements) > 0)
    write(state, target, join(elements))


def undefined_if(state: State, condition: Value, reason: str) -> None:
    """Lanes that are switched off may hold anything, poison too."""
    state.undefined_if(state.active().select(condition, 0) if state.wave_size else condition, reason)


def poison(state: State, bits: int) -> Value:
    return state.constant(0, bits).poison_if(state.constant(1, 1))


def any_extend(value: Value, padding: Value) -> Value:
    return value.concat(padding).poison_if(value.is_poison())


def true_value(arch: str, in_vector: bool) -> int | None:
    """What the target holds in a true boolean that is wider than one bit; None if that is not known."""
    semantics = semantics_named(arch)
    return semantics.true_in_vectors if in_vector else semantics.true_in_scalars


def definition(state: State, operand: Operand) -> Instruction | None:
    """The one instruction that makes a virtual register's value, looking through copies."""
    seen = set()
    while isinstance(operand, Reg) and operand.is_virtual and operand.sub is None and operand.name not in seen:
        seen.add(operand.name)
        found = state.function.registers.definition(operand.name)
        if found is None or found.opcode != "COPY":
            return found
        operand = found.operands[1]
    return None


# Operations that treat each element alike. They are written for scalars, and need no instruction to run.

Argument = Value | int | str
"""A register's element, an immediate, or the name of a predicate."""


def _refuse(*_: object) -> Value:
    raise UnsupportedError("its result is not always defined")


@dataclass(slots=True)
class Context:
    """What a scalar operation may know beside its arguments."""

    widths: Sequence[int]  # of each result
    flags: Sequence[str] = ()
    true: int | None = 1  # see `true_value`
    undefined_if: Callable[[Value, str], object] = _refuse
    arbitrary: Callable[[int], Value] = _refuse

    @property
    def bits(self) -> int:
        return self.widths[0]

    def promise(self, flag: str, result: Value, broken: Callable[[], Value]) -> Value:
        """The result, which is poison if the instruction has the flag and its promise is broken."""
        return result.poison_if(broken()) if flag in self.flags else result

    def boolean(self, condition: Value) -> Value:
        """One bit as the last result, which may be wider."""
        bits = self.widths[-1]
        return condition if bits == 1 else condition.extend(bits, self._known_true() < 0)

    def condition(self, boolean: Value) -> Value:
        """The truth of a boolean. A wide one that is neither the target's true nor zero is poison."""
        if boolean.bits == 1:
            return boolean
        return boolean.bit(0).poison_if(boolean.ne(0) & boolean.ne(self._known_true()))

    def _known_true(self) -> int:
        if self.true is None:
            raise UnsupportedError("this target's wide booleans are not known")
        return self.true


Operation = Callable[..., Value | tuple[Value, ...]]
"""Takes a `Context` and the arguments, and gives the results."""


def context_of(state: State, inst: Instruction, widths: Sequence[int], in_vector: bool = False) -> Context:
    true = true_value(state.machine.arch, in_vector)
    return Context(widths, inst.flags, true, partial(undefined_if, state), state.arbitrary)


def elementwise(operation: Operation) -> Meaning:
    return lambda state, inst: apply_elementwise(state, inst, operation)


def apply_elementwise(state: State, inst: Instruction, operation: Operation) -> None:
    _require_matching_types(state, inst)
    targets = inst.operands[: inst.info.def_count]
    sources = inst.operands[inst.info.def_count : len(inst.info.operands)]
    shapes = [shape(state, target) for target in targets]
    count = shapes[0][0]
    # A select's booleans are its condition; elsewhere they have the shape of the result.
    in_vector = (shape(state, sources[0])[0] if inst.opcode == "G_SELECT" else count) > 1
    context = context_of(state, inst, [bits for _, bits in shapes], in_vector)
    columns = [_arguments(state, source, count) for source in sources]
    rows = [operation(context, *arguments) for arguments in zip(*columns, strict=True)]
    results = zip(*(row if isinstance(row, tuple) else (row,) for row in rows), strict=True)
    for target, elements in zip(targets, results, strict=True):
        write_elements(state, target, elements)


def _arguments(state: State, source: Operand, count: int) -> Sequence[Argument]:
    """One for each element. A scalar serves them all."""
    if isinstance(source, ir.Imm):
        return [source.value] * count
    if isinstance(source, ir.Predicate):
        return [source.name] * count
    elements = read_elements(state, source)
    require(len(elements) in (1, count))
    return elements * (count // len(elements))


def _require_matching_types(state: State, inst: Instruction) -> None:
    shapes: dict[int, tuple[int, int]] = {}
    for spec, operand in zip(inst.info.operands, inst.operands, strict=False):
        if spec.type_index is None:
            require(isinstance(operand, ir.Imm | ir.Predicate))
        else:
            found = shape(state, operand)
            require(shapes.setdefault(spec.type_index, found) == found, "its operands' types differ")
