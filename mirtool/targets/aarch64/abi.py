"""The procedure call standard of AArch64."""

import re

from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, Convention, numbered, uses_soft_float

_X, _Q = numbered("$x{}", 0, 8), numbered("$q{}", 0, 8)
_AAPCS = Convention(
    64, _X, _X[:2], argument_extension=32, result_extension=32, stack_alignment=16, result_pointer="$x8"
)


class Aarch64Abi(Abi):
    link = "$lr"
    lasting = ("$fpcr",)
    usual_mask = "csr_aarch64_aapcs"
    plain_returns = r"RET|RET_ReallyLR"
    jumping_returns = r"RET"

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        machine = function.machine
        if machine.pointer_bits() != 64 or name not in C_CONVENTIONS:
            return None
        if is_variadic and re.search("windows|win32|mingw", machine.triple):
            return None
        if not machine.has("fp-armv8") or uses_soft_float(function):
            return _AAPCS
        return _AAPCS._replace(float_arguments=_Q, float_results=_Q, has_vectors=machine.has("neon"))

    def red_zone(self, function: Function) -> int:
        return 128 if str(function.info.get("hasRedZone")).lower() == "true" else 0


ABI = Aarch64Abi()
