"""Reads and writes the typed operands of generic instructions. A vector is one wide value, element 0 lowest."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool import ir
from mirtool.ir import Instruction, Operand, Reg
from mirtool.ir.byte_order import is_big_endian
from mirtool.semantics.registry import semantics_named
from mirtool.semantics.state import State, UnsupportedError, modelled_width
from mirtool.semantics.value import Value, join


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
