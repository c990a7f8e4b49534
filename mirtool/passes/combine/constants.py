"""Constant folding by the shared semantics, undefined operands, and constants on the right."""

from __future__ import annotations

from mirtool.ir import Pointer, TypedInt, element_of
from mirtool.semantics.folding import evaluate
from mirtool.semantics.generic import floating, integers
from mirtool.semantics.value import ones
from mirtool.transform.rewrite import Replacement

from .float_constants import FORMATS, make_floats, make_integers, patterns
from .registry import rule
from .site import Site

_NOT_FOLDED = ("G_CONSTANT_FOLD_BARRIER", "G_SELECT", "G_FMAD", "G_FFREXP")
_INTEGER = [opcode for opcode in integers.OPERATIONS if opcode not in _NOT_FOLDED]
_FLOAT = [opcode for opcode in floating.OPERATIONS if opcode not in _NOT_FOLDED]
_FLOAT_TO_INTEGER = ("G_FPTOSI", "G_FPTOUI", "G_FCMP", "G_IS_FPCLASS", "G_LROUND", "G_LLROUND", "G_INTRINSIC_L")
_COMMUTATIVE = (
    *("G_ADD", "G_MUL", "G_AND", "G_OR", "G_XOR", "G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX", "G_UMULH", "G_SMULH"),
    *("G_UADDO", "G_SADDO", "G_UMULO", "G_SMULO", "G_UADDSAT", "G_SADDSAT", "G_FADD", "G_FMUL"),
)


@rule("G_CONSTANT", folds=True)
def duplicate_constant(at: Site, value: object) -> str | None:
    """Until legalization, one register serves for each constant."""
    return at.shared_constant(value) if isinstance(value, TypedInt) else None


@rule(*_INTEGER, *_FLOAT, folds=True)
def constant_operands(at: Site, *sources: object) -> Replacement:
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


def _constant_like(at: Site, register: str, value: int) -> str | None:
    type, width = at.type_of(register), at.width_of(register)
    elements = [value >> low & ones(width) for low in range(0, at.function.bits(type), width)]
    is_float = at.opcode in _FLOAT and not at.opcode.startswith(_FLOAT_TO_INTEGER)
    return make_floats(at, elements, type) if is_float else make_integers(at, elements, type)


@rule("G_ADD", "G_SUB", "G_XOR", commutative=True)
def undefined_result(at: Site, value: str, other: str) -> str | None:
    """x + undef = x - undef = undef - x = x ^ undef = undef, but undef ^ undef and undef - undef are 0."""
    if not at.is_undefined(other):
        return None
    return at.make_constant(0, at.type) if at.opcode != "G_ADD" and at.is_undefined(value) else other


@rule("G_AND", "G_MUL", "G_UMULH", "G_SMULH", "G_UMIN", "G_OR", "G_UMAX", commutative=True)
def undefined_absorbs(at: Site, _: str, other: str) -> int | None:
    """x & undef = x * undef = 0, and x | undef = -1"""
    if not at.is_undefined(other):
        return None
    return -1 if at.opcode in ("G_OR", "G_UMAX") else 0


@rule(*_COMMUTATIVE)
def constant_on_right(at: Site, left: str, right: str) -> Replacement:
    """C op x = x op C"""
    if patterns(at, left) is None or patterns(at, right) is not None:
        return None
    return at.emit_many(at.opcode, [at.type_of(name) for name in at.results], right, left, flags=at.flags)
