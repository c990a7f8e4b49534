"""Library calls: the names and C signatures that libgcc, compiler-rt and the C library give each operation."""

from __future__ import annotations

from mirtool.ir import MemoryOperand, Pointer, Predicate, Scalar, Type
from mirtool.transform.accesses import size_of
from mirtool.transform.policy import S32, Action
from mirtool.transform.rewrite import Replacement

from .site import Argument, Call, Kind, Returned, StepSite, expands

# The runtime library names a type by its GCC machine mode.
_INTEGER_MODES = {32: "si", 64: "di", 128: "ti"}
_FLOAT_MODES = {16: "hf", 32: "sf", 64: "df", 128: "tf"}
_LIBM_SUFFIXES = {32: "f", 64: "", 128: "l"}

_INTEGER_ROUTINES = {"G_MUL": "mul", "G_SDIV": "div", "G_UDIV": "udiv", "G_SREM": "mod", "G_UREM": "umod"}
_FLOAT_ROUTINES = {"G_FADD": "add", "G_FSUB": "sub", "G_FMUL": "mul", "G_FDIV": "div"}
_NAMED_AS_IN_LIBM = "sqrt sin cos tan asin acos atan atan2 sinh cosh tanh exp exp2 exp10 log log2 log10 pow"
LIBM = {
    **{f"G_F{name.upper()}": name for name in [*_NAMED_AS_IN_LIBM.split(), "ceil", "floor", "rint", "nearbyint"]},
    **{f"G_INTRINSIC_{name.upper()}": name for name in ("trunc", "round", "roundeven")},
    "G_FMA": "fma",
    "G_FREM": "fmod",
    "G_FMINNUM": "fmin",
    "G_FMAXNUM": "fmax",
    "G_FMINIMUMNUM": "fminimum_num",
    "G_FMAXIMUMNUM": "fmaximum_num",
}
ROUNDING_TO_INTEGERS = {
    "G_LROUND": "lround",
    "G_LLROUND": "llround",
    "G_INTRINSIC_LRINT": "lrint",
    "G_INTRINSIC_LLRINT": "llrint",
}

# A routine, and how its result compares with zero. For a NaN, each gives a result that fails its own relation,
# so an unordered predicate asks the opposite routine.
_COMPARISONS = {
    "oeq": ("eq", "eq"),
    "une": ("ne", "ne"),
    "olt": ("lt", "slt"),
    "ole": ("le", "sle"),
    "ogt": ("gt", "sgt"),
    "oge": ("ge", "sge"),
    "uge": ("lt", "sge"),
    "ugt": ("le", "sgt"),
    "ule": ("gt", "sle"),
    "ult": ("ge", "slt"),
    "uno": ("unord", "ne"),
    "ord": ("unord", "eq"),
}
_DOUBLE_COMPARISONS = {"ueq": ("G_OR", "uno", "oeq"), "one": ("G_AND", "ord", "une")}


def _floats(*registers: str) -> list[Argument]:
    return [Argument(register, Kind.FLOAT) for register in registers]


def _call(at: StepSite, name: str, arguments: list[Argument], kind: Kind = Kind.FLOAT) -> Replacement:
    """A call that gives the instruction's result."""
    return at.call(Call(name, arguments, Returned(at.type, kind)))


def _libm(at: StepSite, name: str, first: str, *others: Argument, kind: Kind = Kind.FLOAT) -> Replacement:
    suffix = _LIBM_SUFFIXES.get(at.width_of(first))
    return None if suffix is None else _call(at, name + suffix, [*_floats(first), *others], kind)


@expands(Action.LIBCALL, *_INTEGER_ROUTINES)
def integer_arithmetic(at: StepSite, *sources: str) -> Replacement:
    if at.width not in _INTEGER_MODES:
        return None
    kind = Kind.UNSIGNED if at.opcode in ("G_UDIV", "G_UREM") else Kind.SIGNED
    name = f"__{_INTEGER_ROUTINES[at.opcode]}{_INTEGER_MODES[at.width]}3"
    return _call(at, name, [Argument(source, kind) for source in sources], kind)


@expands(Action.LIBCALL, *_FLOAT_ROUTINES)
def float_arithmetic(at: StepSite, *sources: str) -> Replacement:
    if at.width not in _LIBM_SUFFIXES:
        return None
    return _call(at, f"__{_FLOAT_ROUTINES[at.opcode]}{_FLOAT_MODES[at.width]}3", _floats(*sources))


@expands(Action.LIBCALL, *LIBM)
def mathematics(at: StepSite, first: str, *others: str) -> Replacement:
    return _libm(at, LIBM[at.opcode], first, *_floats(*others))


@expands(Action.LIBCALL, *ROUNDING_TO_INTEGERS)
def round_to_integer(at: StepSite, source: str) -> Replacement:
    return _libm(at, ROUNDING_TO_INTEGERS[at.opcode], source, kind=Kind.SIGNED)


@expands(Action.LIBCALL, "G_FPOWI", "G_FLDEXP")
def with_exponent(at: StepSite, base: str, exponent: str) -> Replacement:
    if at.width not in _LIBM_SUFFIXES or at.width_of(exponent) > 32:
        return None
    as_int = Argument(at.resize(exponent, 32, "G_SEXT"), Kind.SIGNED)
    if at.opcode == "G_FLDEXP":
        return _libm(at, "ldexp", base, as_int)
    return _call(at, f"__powi{_FLOAT_MODES[at.width]}2", [*_floats(base), as_int])


@expands(Action.LIBCALL, "G_FFREXP", "G_FMODF")
def with_second_result(at: StepSite, source: str) -> Replacement:
    """The routine stores the exponent, an `int`, or the integral part through a pointer."""
    type: Type = S32 if at.opcode == "G_FFREXP" else at.type
    size = size_of(at.function, type)
    slot = at.function.frame.new_object(size, size)
    address = at.emit("G_FRAME_INDEX", slot, type=Pointer(0))
    first = _libm(at, at.opcode.removeprefix("G_F").lower(), source, Argument(address, Kind.UNSIGNED))
    if not isinstance(first, str):
        return None
    second = at.emit("G_LOAD", address, type=type, memory=[MemoryOperand(True, False, type, slot)])
    return first, at.resize(second, at.width_of(at.results[1]), "G_SEXT")


@expands(Action.LIBCALL, "G_FPEXT", "G_FPTRUNC")
def change_precision(at: StepSite, source: str) -> Replacement:
    old, new = _FLOAT_MODES.get(at.width_of(source)), _FLOAT_MODES.get(at.width)
    if old is None or new is None:
        return None
    return _call(at, f"__{'extend' if at.opcode == 'G_FPEXT' else 'trunc'}{old}{new}2", _floats(source))


@expands(Action.LIBCALL, "G_FPTOSI", "G_FPTOUI")
def float_to_integer(at: StepSite, source: str) -> Replacement:
    if at.width_of(source) not in _LIBM_SUFFIXES or at.width not in _INTEGER_MODES:
        return None
    stem, kind = ("fix", Kind.SIGNED) if at.opcode == "G_FPTOSI" else ("fixuns", Kind.UNSIGNED)
    return _call(at, f"__{stem}{_FLOAT_MODES[at.width_of(source)]}{_INTEGER_MODES[at.width]}", _floats(source), kind)


@expands(Action.LIBCALL, "G_SITOFP", "G_UITOFP")
def integer_to_float(at: StepSite, source: str) -> Replacement:
    if at.width_of(source) not in _INTEGER_MODES or at.width not in _LIBM_SUFFIXES:
        return None
    stem, kind = ("float", Kind.SIGNED) if at.opcode == "G_SITOFP" else ("floatun", Kind.UNSIGNED)
    name = f"__{stem}{_INTEGER_MODES[at.width_of(source)]}{_FLOAT_MODES[at.width]}"
    return _call(at, name, [Argument(source, kind)])


@expands(Action.LIBCALL, "G_FCMP")
def compare_floats(at: StepSite, predicate: Predicate, left: str, right: str) -> Replacement:
    if predicate.name in ("true", "false"):
        return int(predicate.name == "true")
    if at.width_of(left) not in _LIBM_SUFFIXES:
        return None
    if predicate.name in _DOUBLE_COMPARISONS:
        join, *names = _DOUBLE_COMPARISONS[predicate.name]
        return at.emit(join, *(at.emit("G_FCMP", Predicate(name, True), left, right, type=at.type) for name in names))
    routine, relation = _COMPARISONS[predicate.name]
    name = f"__{routine}{_FLOAT_MODES[at.width_of(left)]}2"
    order = at.call(Call(name, _floats(left, right), Returned(S32, Kind.SIGNED)))
    return at.compare(relation, order, 0, at.type) if isinstance(order, str) else None


@expands(Action.LIBCALL, "G_MEMCPY", "G_MEMMOVE", "G_MEMSET")
def block_operation(at: StepSite, target: str, source: str, length: str, _tail_call: object) -> Replacement:
    if isinstance(at.type_of(source), Scalar):
        source = at.resize(source, 32)  # `memset` takes an `int`, and reads its low byte
    length = at.resize(length, at.width_of(target), "G_ZEXT")
    arguments = [Argument(register, Kind.UNSIGNED) for register in (target, source, length)]
    return at.call(Call(at.opcode.removeprefix("G_").lower(), arguments))
