"""Hexagon's calling convention."""

from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, Convention, numbered

_R = numbered("$r{}", 0, 6)
_C = Convention(32, _R, _R[:2], 32, 32, stack_alignment=8, float_arguments=(), splits=True, aligns_pairs=True)


class HexagonAbi(Abi):
    link = "$r31"
    lasting = ("$gp", "$ugp")
    usual_mask = "hexagoncsr"
    plain_returns = r"PS_jmpret\w*|L4_return\w*"
    jumping_returns = r"PS_jmpret\w*"

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        return _C if name in C_CONVENTIONS else None


ABI = HexagonAbi()
