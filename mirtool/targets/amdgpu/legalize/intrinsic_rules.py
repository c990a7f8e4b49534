"""The intrinsics that instruction selection takes as they are. Any other needs an expansion, or is refused."""

from __future__ import annotations

import re

from mirtool.ir import Intrinsic, Operand, Pointer, Scalar, Type, Vector
from mirtool.machine import Machine
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.semantics.registry import INTRINSIC_OPCODES
from mirtool.transform.policy import S32, Policy, Query, Step, accept, custom
from mirtool.transform.rewrite import Replacement

_SELECTED = re.compile(
    r"""
    end\.cf | if\.break | unreachable | kill | endpgm | wqm(\.vote|\.demote)? | softwqm | (strict\.)?wwm | strict\.wqm
    | ps\.live | live\.mask | init\.(exec.*|whole\.wave) | ballot | inverse\.ballot | icmp | fcmp | mbcnt\.(lo|hi)
    | rcp(\.legacy)? | rsq(\.legacy)? | sqrt | sin | cos | log(\.clamp)? | exp2 | fract | class | trig\.preop
    | frexp\.(mant|exp) | div\.(scale|fmas|fixup) | fm(ul|a)\.legacy | fmad\.ftz | cube(id|ma|sc|tc) | cvt\..*
    | mul(hi)?\.[iu]24 | [su]bfe | sffbh | alignbyte | perm | lerp | bitop3 | (m|q|mq)?sad\..* | (s|u|su|f)dot.*
    | mfma\..* | smfmac\..* | wmma\..* | interp\..* | exp(\.compr|\.row)? | lds\.(param|direct)\.load
    | ds\.(swizzle|b?permute|append|consume|ordered\..*|gws\..*) | (global\.)?load\.(lds|to\.lds|tr\..*)
    | s\.(barrier.*|wait.*|sleep.*|nop|setprio|sendmsg.*|sethalt|[gs]etreg|getpc|mem(real)?time|dcache\..*)
    | s\.((inc|dec)perflevel|ttracedata.*|bitreplicate|quadmask|wqm) | buffer\.wbinvl1.*
    | wave\.(barrier|reduce\..*) | sched\.(group\.)?barrier | iglp\.opt | groupstaticsize | reloc\.constant
    """,
    re.VERBOSE,
)
# By name, the positions among the arguments of the values that move between lanes
_LANE_MOVES = {
    "readfirstlane": (0,),
    "readlane": (0,),
    "writelane": (0, 2),
    "permlane16": (0, 1),
    "permlanex16": (0, 1),
    "permlane64": (0,),
    "update.dpp": (0, 1),
    "mov.dpp": (0,),
    "mov.dpp8": (0,),
    "set.inactive": (0, 1),
}
_PREFIX = "llvm.amdgcn."


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*INTRINSIC_OPCODES)(_decide)


def _decide(query: Query) -> Step | None:
    if not query.intrinsic.startswith(_PREFIX):
        return None
    name = query.intrinsic.removeprefix(_PREFIX)
    if name in _LANE_MOVES:
        return custom(_move_words)(query)
    if name == "fmed3":
        return custom(_median)(query)
    return accept(query) if _SELECTED.fullmatch(name) else None


def _median(at: Site, _: Intrinsic, *values: str) -> Replacement:
    return at.emit("G_AMDGPU_FMED3", *values, flags=at.flags)


def _move_words(at: Site, intrinsic: Intrinsic, *arguments: str | Operand) -> Replacement:
    """The lanes exchange one register at a time."""
    type, bits = at.type, at.function.bits(at.type)
    if bits == 32 and (not isinstance(type, Vector) or at.width == 16):
        return KEEP
    if not at.is_plain(at.inst) or (isinstance(type, Vector) and isinstance(type.element, Pointer)):
        return None
    padded = bits + -bits % 32
    words = {
        position: at.unmerge(
            at.resize(_cast(at, at.as_one_word(argument, 32 if bits == padded else bits), Scalar(bits)), padded), S32
        )
        for position, argument in enumerate(arguments)
        if position in _LANE_MOVES[intrinsic.name.removeprefix(_PREFIX)] and isinstance(argument, str)
    }
    moved = []
    for number in range(padded // 32):
        parts = [words[place][number] if place in words else argument for place, argument in enumerate(arguments)]
        moved.append(at.emit(at.opcode, intrinsic, *parts, type=S32))
    return _cast(at, at.resize(at.merge(moved, Scalar(padded)), bits), type)


def _cast(at: Site, value: str, type: Type) -> str:
    given = at.type_of(value)
    if given == type:
        return value
    opcode = "G_PTRTOINT" if isinstance(given, Pointer) else "G_INTTOPTR" if isinstance(type, Pointer) else "G_BITCAST"
    return at.emit(opcode, value, type=type)
