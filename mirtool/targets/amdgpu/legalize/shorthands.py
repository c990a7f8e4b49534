"""What all of AMDGPU's rules share: the types that its registers hold, and short ways to build float code."""

from __future__ import annotations

from mirtool.ir import Intrinsic, Pointer, Predicate, Scalar, Type, TypedFloat, Vector, element_of
from mirtool.machine import Machine
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.floats import DOUBLE, format_of
from mirtool.transform.emitter import Source
from mirtool.transform.policy import (
    S1,
    S16,
    S32,
    Action,
    Clause,
    Query,
    Step,
    custom,
    fit,
    legal,
    scalarize,
    split,
    when,
)
from mirtool.transform.rewrite import Rewrite

V2S16, V4S16, V2S32 = Vector(2, S16), Vector(4, S16), Vector(2, S32)
REGISTER_BITS = (*range(32, 385, 32), 512, 1024)
PREFIX = "llvm.amdgcn."


# Types, and the clauses that lead other types to them


def is_register(query: Query, index: int = 0) -> bool:
    """Whether the type fills a register or a tuple, with no element that is smaller than half a register."""
    type, width = query.types[index], query.width(index)
    if isinstance(type, Vector) and (type.scalable or width not in (16, 32, 64, 128, 256)):
        return False
    return query.bits(index) in REGISTER_BITS


def is_plain_pointer(query: Query, index: int = 0) -> bool:
    """Not a buffer's, which is wider."""
    return isinstance(query.types[index], Pointer) and query.width(index) <= 64


def words(bits: int) -> Type:
    """The type in which whole registers are moved."""
    return Scalar(bits) if bits <= 32 else Vector(bits // 32, S32)


def has_halves(machine: Machine) -> bool:
    return machine.has("16-bit-insts")


def in_pairs(index: int = 0) -> Clause:
    """Cuts a vector of 16-bit elements into packed pairs."""
    return lambda query: split(2, index)(query) if element_of(query.types[index]) == S16 else None


def packed(machine: Machine, *forms: Type | tuple[Type, ...]) -> list[Clause]:
    """For an operation that has a packed 16-bit form from gfx9 on. Any other vector goes element by element."""
    return [legal(*forms or [V2S16]), in_pairs(), scalarize()] if machine.has("vop3p") else [scalarize()]


def arithmetic(machine: Machine, *wider: int) -> list[Clause]:
    """For an operation on 32 bits, on 16 bits where the GPU has that, and on the `wider` widths."""
    widths = (*[16] * has_halves(machine), 32, *wider)
    return [legal(*map(Scalar, widths)), *packed(machine), fit(*widths)]


def resize(bits: int, index: int) -> Clause:
    """Takes a scalar that is only an amount or a count to `bits` in one step."""

    def clause(query: Query) -> Step | None:
        type = query.types[index]
        if not isinstance(type, Scalar) or type.bits == bits:
            return None
        return Step(Action.WIDEN if type.bits < bits else Action.NARROW, index, Scalar(bits))

    return clause


# The floating-point instructions and the intrinsics that expansions are made of


def call(at: StepSite, name: str, *sources: Source, type: Type | None = None) -> str:
    """A pure intrinsic, by default of its first source's type."""
    return at.emit("G_INTRINSIC", Intrinsic(PREFIX + name), *sources, type=type)


def for_intrinsic(name: str, expansion: Rewrite) -> Clause:
    return when(lambda query: query.intrinsic == PREFIX + name, custom(expansion))


def number(at: StepSite, value: float, bits: int) -> str:
    """The nearest floating-point constant."""
    format = format_of(bits)
    pattern = format.encode(value)
    literal = f"0xH{pattern:04X}" if bits == 16 else f"0x{DOUBLE.encode(format.decode(pattern)):016X}"
    return at.emit("G_FCONSTANT", TypedFloat(format.name, literal), type=Scalar(bits))


def compute(at: StepSite, opcode: str, first: str, *others: str | float) -> str:
    """A number among the sources becomes a floating-point constant."""
    return at.emit(opcode, first, *(_register(at, other, first) for other in others))


def holds(at: StepSite, predicate: str, left: str, right: str | float) -> str:
    return at.emit("G_FCMP", Predicate(predicate, is_float=True), left, _register(at, right, left), type=S1)


def choose(at: StepSite, condition: str, if_set: float, if_clear: float) -> str:
    """One of two single-precision constants."""
    return at.select(condition, number(at, if_set, 32), number(at, if_clear, 32))


def scale_if(at: StepSite, condition: str, value: str, exponent: int) -> str:
    return at.emit("G_FLDEXP", value, at.select(condition, exponent, 0, type=S32))


def residual(at: StepSite, target: str | float, first: str, second: str) -> str:
    """`target - first * second`, rounded once."""
    return compute(at, "G_FMA", at.emit("G_FNEG", first), second, target)


def in_single_precision(at: StepSite, *sources: str) -> str:
    """The expansion of an operation on halves."""
    wide = [at.emit("G_FPEXT", source, type=S32) for source in sources]
    return at.emit("G_FPTRUNC", at.emit(at.opcode, *wide, flags=at.flags), type=at.type)


def sign_of(at: StepSite, value: str) -> str:
    """All ones or zero, in 32 or 64 bits."""
    words = at.unmerge(value, S32)
    return at.merge([at.emit("G_ASHR", words[-1], 31)] * len(words), at.type_of(value))


def _register(at: StepSite, value: str | float, like: str) -> str:
    return value if isinstance(value, str) else number(at, value, at.width_of(like))
