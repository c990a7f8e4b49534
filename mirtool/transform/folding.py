"""The rules for generic code that `fold` and `combine` share: copies, constants, and neutral operands.

None of them makes code longer or asks what is cheap. Constants are computed by the shared semantics.
"""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import BlockRef, Function, Pointer, Scalar, Type, TypedFloat, TypedInt, Vector, element_of
from mirtool.semantics import floats
from mirtool.semantics.floats import float_literal
from mirtool.semantics.folding import evaluate
from mirtool.semantics.generic import floating, integers
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones

from .base import Log
from .combiner import Combiner, simplify
from .opcodes import COMMUTATIVE, CONSTANTS, LITERALS, SHIFTS
from .rewrite import Replacement, Rules, rule

FORMATS = {format.bits: format for format in (floats.HALF, floats.SINGLE, floats.DOUBLE)}
_NOT_FOLDED = ("G_CONSTANT_FOLD_BARRIER", "G_SELECT", "G_FMAD", "G_FFREXP")
_INTEGER = [opcode for opcode in integers.OPERATIONS if opcode not in _NOT_FOLDED]
_FLOAT = [opcode for opcode in floating.OPERATIONS if opcode not in _NOT_FOLDED]
_FLOAT_TO_INTEGER = ("G_FPTOSI", "G_FPTOUI", "G_FCMP", "G_IS_FPCLASS", "G_LROUND", "G_LLROUND", "G_INTRINSIC_L")


def fold_generic(function: Function, log: Log, disabled: frozenset[str]) -> None:
    simplify(function, log, RULES.without(disabled))


@rule("COPY")
def copy(at: Combiner, source: str) -> str | None:
    """A copy within one type and bank is its source."""
    return source if at.is_interchangeable(at.results[0], source) else None


@rule("G_PHI")
def trivial_phi(at: Combiner, *incoming: str | BlockRef) -> str | None:
    """phi(x, x, itself) = x"""
    values = {value for value in incoming if isinstance(value, str)} - {at.results[0]}
    if len(values) != 1:
        return None
    value = values.pop()
    if at.machine.wave_size and not _is_same_in_every_iteration(at, value):
        return None
    return value if at.is_interchangeable(at.results[0], value) else None


def _is_same_in_every_iteration(at: Combiner, value: str) -> bool:
    """Lanes leave a loop at different times, so the PHI that carries a value or a lane mask out of it must stay."""
    inst = at.definition(value)
    return inst is not None and inst.opcode in ("G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF")


@rule("G_CONSTANT")
def duplicate_constant(at: Combiner, value: object) -> str | None:
    """Until legalization, one register serves for each constant."""
    return at.shared_constant(value) if isinstance(value, TypedInt) else None


@rule(*_INTEGER, *_FLOAT, first=LITERALS)
def constant_operands(at: Combiner, *sources: object) -> Replacement:
    """An operation on constants is a constant, unless it is poison or undefined."""
    known = {}
    for source in sources:
        if isinstance(source, str):
            elements = patterns(at, source)
            if elements is None or (at.opcode in _FLOAT and _has_signalling_nan(elements, at.width_of(source))):
                return None
            known[source] = sum(value << index * at.width_of(source) for index, value in enumerate(elements))
    if any(isinstance(element_of(at.type_of(name)), Pointer) for name in at.results):
        return None
    values = evaluate(at.inst, known.get)
    if values is None:
        return None
    made = [_constant_like(at, name, values[name]) for name in at.results]
    return None if None in made else list(filter(None, made))


def _has_signalling_nan(elements: list[int], width: int) -> bool:
    """Targets differ in what they make of one."""
    return width in FORMATS and any(
        FORMATS[width].is_nan(bits) and not bits & FORMATS[width].quiet_bit for bits in elements
    )


def _constant_like(at: Combiner, register: str, value: int) -> str | None:
    type, width = at.type_of(register), at.width_of(register)
    elements = [value >> low & ones(width) for low in range(0, at.function.bits(type), width)]
    is_float = at.opcode in _FLOAT and not at.opcode.startswith(_FLOAT_TO_INTEGER)
    return make_floats(at, elements, type) if is_float else make_integers(at, elements, type)


@rule("G_UNMERGE_VALUES")
def unmerge_of_constant(at: Combiner, whole: str) -> Sequence[int] | None:
    """The parts of a constant are constants."""
    if not (isinstance(at.type_of(whole), Scalar) and isinstance(at.type, Scalar)):
        return None
    value = at.constant(whole)
    return None if value is None else [value >> (n * at.width) & at.all_ones for n in range(len(at.results))]


@rule("G_MERGE_VALUES")
def merge_of_constants(at: Combiner, *parts: str) -> int | None:
    """Constants side by side are one constant."""
    whole = 0
    for part in reversed(parts):
        if (value := at.constant(part)) is None:
            return None
        whole = whole << at.width_of(part) | value
    return whole if isinstance(at.type, Scalar) else None


@rule("G_ADD", "G_SUB", "G_OR", "G_XOR", "G_UADDSAT", "G_SADDSAT", "G_USUBSAT", "G_SSUBSAT", either=CONSTANTS)
def neutral_zero(at: Combiner, left: str, right: str) -> str | None:
    """x + 0 = x - 0 = x | 0 = x ^ 0 = x"""
    if at.constant(right) == 0:
        return left
    return right if at.opcode in COMMUTATIVE and at.constant(left) == 0 else None


@rule("G_MUL", "G_AND", commutative=True, second=CONSTANTS)
def neutral_one(at: Combiner, value: str, one: str) -> str | None:
    """x * 1 = x & -1 = x"""
    return value if at.constant(one) == (1 if at.opcode == "G_MUL" else at.all_ones) else None


@rule("G_MUL", "G_AND", "G_UMULH", "G_SMULH", "G_OR", commutative=True, second=CONSTANTS)
def absorbing_constant(at: Combiner, _: str, constant: str) -> str | None:
    """x * 0 = x & 0 = 0, and x | -1 = -1"""
    return constant if at.constant(constant) == (at.all_ones if at.opcode == "G_OR" else 0) else None


@rule(*SHIFTS)
def idle_shift(at: Combiner, value: str, amount: str) -> str | None:
    """x << 0 = x, and 0 << n = 0"""
    return value if 0 in (at.constant(amount), at.constant(value)) else None


@rule("G_PTR_ADD", second=CONSTANTS)
def zero_offset(at: Combiner, pointer: str, offset: str) -> str | None:
    """p + 0 = p"""
    return pointer if at.constant(offset) == 0 else None


# Constants as bit patterns, whether they are spelt as integers or as floating-point numbers.


def patterns(at: Combiner, register: str) -> list[int] | None:
    """The bits of each element of a constant."""
    if (integers := at.constants(register)) is not None:
        return integers
    found = []
    for part in at.match(register, "G_BUILD_VECTOR") or [register]:
        literal = (at.match(part, "G_FCONSTANT") or [None])[0]
        format = FORMATS.get(at.width_of(part))
        if not isinstance(literal, TypedFloat) or format is None or literal.type != format.name:
            return None
        try:
            found.append(float_literal(literal)[0])
        except UnsupportedError:
            return None
    return found


def make_floats(at: Combiner, elements: list[int], type: Type) -> str | None:
    """None for a NaN, whose bits are the target's choice."""
    element = element_of(type)
    format = FORMATS.get(at.function.bits(element))
    if format is None or any(map(format.is_nan, elements)):
        return None
    made = {bits: at.emit("G_FCONSTANT", _literal(bits, format), type=element) for bits in dict.fromkeys(elements)}
    return _assembled(at, [made[bits] for bits in elements], type)


def make_integers(at: Combiner, elements: list[int], type: Type) -> str:
    return _assembled(at, [at.make_constant(value, element_of(type)) for value in elements], type)


def _assembled(at: Combiner, parts: list[str], type: Type) -> str:
    return at.emit("G_BUILD_VECTOR", *parts, type=type) if isinstance(type, Vector) else parts[0]


def _literal(pattern: int, format: floats.Format) -> TypedFloat:
    if format is floats.HALF:
        return TypedFloat(format.name, f"0xH{pattern:04X}")
    value = format.decode(pattern)
    decimal = f"{value:e}"
    is_exact = decimal[-1].isdigit() and float(decimal) == value
    return TypedFloat(format.name, decimal if is_exact else f"0x{floats.DOUBLE.encode(value):016X}")


RULES = Rules(
    copy,
    trivial_phi,
    duplicate_constant,
    constant_operands,
    unmerge_of_constant,
    merge_of_constants,
    neutral_zero,
    neutral_one,
    absorbing_constant,
    idle_shift,
    zero_offset,
)
