"""The procedure call standard of AArch64."""

import re

from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, CallForm, Convention, numbered, uses_soft_float

_X, _Q = numbered("$x{}", 0, 8), numbered("$q{}", 0, 8)
_AAPCS = Convention(
    64, _X, _X[:2], argument_extension=32, result_extension=32, stack_alignment=16, result_pointer="$x8"
)
_FLOAT_VIEWS = {16: "$h", 32: "$s", 64: "$d", 128: "$q"}
_OTHER_STANDARDS = {
    "Darwin": r"apple|darwin|macos|-ios|macho",
    "Windows": r"windows|win32|mingw|cygwin|uefi|arm64ec",
    "big-endian AArch64": r"^aarch64_be",
    "ILP32": r"ilp32|^\w+_32",
}


def _guards_branches(function: Function) -> bool:
    return function.ir.attributes.get("branch-target-enforcement", "false") != "false"


class Aarch64Abi(Abi):
    link = "$lr"
    lasting = ("$fpcr",)
    usual_mask = "csr_aarch64_aapcs"
    plain_returns = r"RET|RET_ReallyLR"
    jumping_returns = r"RET"
    return_opcode = "RET_ReallyLR"

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        machine = function.machine
        if machine.pointer_bits() != 64 or name not in C_CONVENTIONS:
            return None
        if is_variadic and re.search("windows|win32|mingw", machine.triple):
            return None
        if not machine.has("fp-armv8") or uses_soft_float(function):
            return _AAPCS
        return _AAPCS._replace(float_arguments=_Q, float_results=_Q, has_vectors=machine.has("neon"))

    def full_convention(self, function: Function, name: str) -> Convention:
        for standard, pattern in _OTHER_STANDARDS.items():
            if re.search(pattern, function.machine.triple):
                raise MirError(f"the calling convention of {standard} is not supported: only AAPCS is")
        known = self.convention(function, name, False)
        if known is None:
            raise MirError(f"the calling convention '{name}' is not supported")
        return known._replace(
            results=_X,
            float_arguments=known.float_arguments or (),
            splits=True,
            aligns_pairs=True,
            preserved="csr_aarch64_aapcs" + "_scs" * ("shadowcallstack" in function.ir.attributes),
            native_floats=("half", "bfloat", "float", "double", "fp128") if known.float_arguments else (),
            has_other_vectors=not known.has_vectors,
            keeps_arrays_whole=True,
            stacks_byval=True,
            extends_booleans=True,
        )

    def register_view(self, register: str, bits: int) -> str:
        return (_FLOAT_VIEWS[bits] if register in _Q else "$w" if bits <= 32 else "$x") + register[2:]

    def call_form(self, function: Function, is_direct: bool, returns_twice: bool) -> CallForm:
        if returns_twice and _guards_branches(function):  # the second return is an indirect jump
            return CallForm("BLR_BTI", "gpr64")
        return CallForm("BL" if is_direct else "BLR", "gpr64")

    def tail_call_form(self, function: Function, is_direct: bool) -> CallForm | None:
        if is_direct:
            return CallForm("TCRETURNdi", numbers=(0,))
        if "branch-protection-pauth-lr" in function.ir.attributes:
            return None
        if _guards_branches(function):
            return CallForm("TCRETURNrix16x17", "tcgprx16x17", numbers=(0,))
        return CallForm("TCRETURNri", "tcgpr64", numbers=(0,))

    def red_zone(self, function: Function) -> int:
        return 128 if str(function.info.get("hasRedZone")).lower() == "true" else 0


ABI = Aarch64Abi()
