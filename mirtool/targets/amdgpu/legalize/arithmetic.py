"""Short ways to build the floating-point instructions and the intrinsics that AMDGPU's expansions are made of."""

from __future__ import annotations

from mirtool.ir import Intrinsic, Predicate, Scalar, Type, TypedFloat
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import DOUBLE, format_of
from mirtool.transform.emitter import Source
from mirtool.transform.policy import S1, S32, Clause, Expansion, custom, when

PREFIX = "llvm.amdgcn."


def call(at: Site, name: str, *sources: Source, type: Type | None = None) -> str:
    """A pure intrinsic, by default of its first source's type."""
    return at.emit("G_INTRINSIC", Intrinsic(PREFIX + name), *sources, type=type)


def for_intrinsic(name: str, expansion: Expansion) -> Clause:
    return when(lambda query: query.intrinsic == PREFIX + name, custom(expansion))


def number(at: Site, value: float, bits: int) -> str:
    """The nearest floating-point constant."""
    format = format_of(bits)
    pattern = format.encode(value)
    literal = f"0xH{pattern:04X}" if bits == 16 else f"0x{DOUBLE.encode(format.decode(pattern)):016X}"
    return at.emit("G_FCONSTANT", TypedFloat(format.name, literal), type=Scalar(bits))


def compute(at: Site, opcode: str, first: str, *others: str | float) -> str:
    """A number among the sources becomes a floating-point constant."""
    return at.emit(opcode, first, *(_register(at, other, first) for other in others))


def holds(at: Site, predicate: str, left: str, right: str | float) -> str:
    return at.emit("G_FCMP", Predicate(predicate, is_float=True), left, _register(at, right, left), type=S1)


def choose(at: Site, condition: str, if_set: float, if_clear: float) -> str:
    """One of two single-precision constants."""
    return at.select(condition, number(at, if_set, 32), number(at, if_clear, 32))


def scale_if(at: Site, condition: str, value: str, exponent: int) -> str:
    return at.emit("G_FLDEXP", value, at.select(condition, exponent, 0, type=S32))


def residual(at: Site, target: str | float, first: str, second: str) -> str:
    """`target - first * second`, rounded once."""
    return compute(at, "G_FMA", at.emit("G_FNEG", first), second, target)


def in_single_precision(at: Site, *sources: str) -> str:
    """The expansion of an operation on halves."""
    wide = [at.emit("G_FPEXT", source, type=S32) for source in sources]
    return at.emit("G_FPTRUNC", at.emit(at.opcode, *wide, flags=at.flags), type=at.type)


def sign_of(at: Site, value: str) -> str:
    """All ones or zero, in 32 or 64 bits."""
    words = at.unmerge(value, S32)
    return at.merge([at.emit("G_ASHR", words[-1], 31)] * len(words), at.type_of(value))


def _register(at: Site, value: str | float, like: str) -> str:
    return value if isinstance(value, str) else number(at, value, at.width_of(like))
