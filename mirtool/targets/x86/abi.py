"""The System V and Windows conventions of x86-64."""

import re

from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, Convention, has_usual_saves, numbered, uses_soft_float

_SYSTEM_V = Convention(
    64,
    ("$rdi", "$rsi", "$rdx", "$rcx", "$r8", "$r9"),
    ("$rax", "$rdx"),
    argument_extension=32,
    result_extension=8,
    stack_alignment=16,
)
_WINDOWS = _SYSTEM_V._replace(arguments=("$rcx", "$rdx", "$r8", "$r9"), argument_extension=8, shares_positions=True)
_EXPLICIT = ("win64cc", "x86_64_sysvcc")
_XMM = numbered("$xmm{}", 0, 8)


class X86Abi(Abi):
    conditional_calls = ("TCRETURNdi64cc", "TAILJMPd64_CC")
    pushed_bytes = 8
    lasting = ("$mxcsr", "$fpcw")
    plain_returns = r"RET|RETI?64"

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        if function.machine.pointer_bits() != 64 or name not in (*C_CONVENTIONS, *_EXPLICIT):
            return None
        if not function.machine.has("sse2") or uses_soft_float(function):
            return _WINDOWS if _is_windows(function, name) else _SYSTEM_V
        if _is_windows(function, name):
            return _WINDOWS._replace(float_arguments=_XMM[:4], float_results=_XMM[:1])
        return _SYSTEM_V._replace(float_arguments=_XMM, float_results=_XMM[:2], has_vectors=True)

    def red_zone(self, function: Function) -> int:
        is_denied = _is_windows(function, function.ir.calling_convention) or "noredzone" in function.ir.attributes
        return 0 if is_denied else 128

    def preserved_mask(self, function: Function) -> str | None:
        name = function.ir.calling_convention
        if name not in _EXPLICIT and not has_usual_saves(function):
            return None
        return "csr_win64" if _is_windows(function, name) else "csr_64"


def _is_windows(function: Function, convention: str) -> bool:
    if convention in _EXPLICIT:
        return convention == "win64cc"
    return bool(re.search(r"-(win|mingw|cygwin|msys|uefi)", function.machine.triple))


ABI = X86Abi()
