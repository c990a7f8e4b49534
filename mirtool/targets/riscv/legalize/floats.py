"""Floats: instructions for the formats that the CPU has, and the library for the others."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Imm, Scalar
from mirtool.machine import Machine
from mirtool.passes.legalize.actions.library import LIBM, ROUNDING_TO_INTEGERS
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import (
    S16,
    S32,
    S64,
    Action,
    Clause,
    Policy,
    Query,
    Step,
    custom,
    fit,
    legal,
    libcall,
    lower,
    only,
    when,
)

from .clauses import for_scalars, up_to

_FEATURES = {S16: "zfh", S32: "f", S64: "d"}
_ARITHMETIC = ("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV")
_INSTRUCTIONS = (*_ARITHMETIC, "G_FMA", "G_FSQRT", "G_FMINNUM", "G_FMAXNUM", "G_FMINIMUMNUM", "G_FMAXIMUMNUM")
_TOWARDS_ZERO = Imm(1)


def _half_as(type: Scalar, index: int = 0) -> Clause:
    return when(lambda query: query.types[index] == S16, lambda query: Step(Action.WIDEN, index, type))


def add_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    native = [type for type, feature in _FEATURES.items() if machine.has(feature)]
    convertible = {*native, S16} if machine.has("zfhmin") else set(native)

    def reads_native(query: Query) -> bool:
        return query.types[1] in native

    on(*_INSTRUCTIONS)(legal(*native))
    on("G_FMA")(_half_as(S64))  # in single precision the sum would be rounded twice
    on(*_ARITHMETIC, *LIBM, "G_FPOWI", "G_FLDEXP")(_half_as(S32), libcall)
    on("G_FFREXP", "G_FMODF")(_half_as(S32), libcall)
    on(*ROUNDING_TO_INTEGERS)(only(custom(_round_to_long), S32), _half_as(S32, 1), only(libcall, S64))
    on("G_FSINCOS")(lower)
    on("G_FNEG", "G_FABS", "G_FCONSTANT")(legal(*native), lower)
    on("G_FCOPYSIGN")(legal(*((value, sign) for value in native for sign in native)), lower)
    on("G_FCANONICALIZE")(legal(*native))
    on("G_FMINIMUM", "G_FMAXIMUM", "G_FMAD", "G_FPTOSI_SAT", "G_FPTOUI_SAT")(lower)

    on("G_FCMP")(legal(*((S64, type) for type in native)), when(reads_native, fit(64)), _half_as(S32, 1), libcall)
    on("G_FCLASS")(legal(*((S64, type) for type in native)))
    on("G_IS_FPCLASS")(when(reads_native, custom(_classify)), lower)

    on("G_FPEXT", "G_FPTRUNC")(legal(*((new, old) for new in convertible for old in convertible)))
    on("G_FPEXT")(when(lambda query: query.types[1] == S16 and query.types[0] != S32, custom(_through_single)), libcall)
    on("G_FPTRUNC")(libcall)
    on("G_FCVT_W_RV64", "G_FCVT_WU_RV64")(legal(*((S64, type) for type in native)))
    on("G_FPTOSI", "G_FPTOUI")(
        legal(*((S64, type) for type in native)),
        when(reads_native, up_to(32, custom(_convert_to_word))),
        _half_as(S32, 1),
        up_to(128, fit(32, 64, 128)),
        libcall,
    )
    on("G_SITOFP", "G_UITOFP")(
        legal(*((type, S64) for type in native)),
        only(up_to(64, fit(64, index=1), index=1), *native),
        _half_as(S32),  # exact for every integer that does not overflow a half
        up_to(128, fit(32, 64, 128, index=1), index=1),
        libcall,
    )


def _convert_to_word(at: Site, value: str) -> str:
    opcode = "G_FCVT_W_RV64" if at.opcode == "G_FPTOSI" else "G_FCVT_WU_RV64"
    return at.resize(at.emit(opcode, value, _TOWARDS_ZERO, type=S64), at.width)


def _round_to_long(at: Site, value: str) -> str:
    return at.resize(at.emit(at.opcode, value, type=S64), at.width)


def _through_single(at: Site, half: str) -> str:
    return at.emit("G_FPEXT", at.emit("G_FPEXT", half, type=S32), type=at.type)


def _classify(at: Site, value: str, classes: Imm) -> str:
    """`fclass` numbers the classes in LLVM's order, but with the two kinds of NaN last instead of first."""
    mask = (classes.value >> 2 & 0xFF) | (classes.value & 3) << 8
    return at.compare("ne", at.emit("G_AND", at.emit("G_FCLASS", value, type=S64), mask), 0, at.type)
