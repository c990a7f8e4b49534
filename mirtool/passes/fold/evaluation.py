"""The results of 32-bit integer instructions."""

from collections.abc import Callable, Sequence

from mirtool.targets.amdgpu.constants import signed

BITS = 32
ALL_ONES = (1 << BITS) - 1

_OPERATIONS: dict[str, Callable[..., int]] = {
    "NOT_B32": lambda value: ~value,
    "AND_B32": lambda left, right: left & right,
    "OR_B32": lambda left, right: left | right,
    "XOR_B32": lambda left, right: left ^ right,
    "NAND_B32": lambda left, right: ~(left & right),
    "NOR_B32": lambda left, right: ~(left | right),
    "XNOR_B32": lambda left, right: ~(left ^ right),
    "ANDN2_B32": lambda left, right: left & ~right,
    "ORN2_B32": lambda left, right: left | ~right,
    "ADD_I32": lambda left, right: left + right,
    "ADD_U32": lambda left, right: left + right,
    "SUB_I32": lambda left, right: left - right,
    "SUB_U32": lambda left, right: left - right,
    "SUBREV_U32": lambda left, right: right - left,
    "MUL_I32": lambda left, right: left * right,
    "MUL_LO_U32": lambda left, right: left * right,
    "LSHL_B32": lambda value, count: value << count % BITS,
    "LSHR_B32": lambda value, count: value >> count % BITS,
    "ASHR_I32": lambda value, count: signed(value, BITS) >> count % BITS,
    "LSHLREV_B32": lambda count, value: value << count % BITS,
    "LSHRREV_B32": lambda count, value: value >> count % BITS,
    "ASHRREV_I32": lambda count, value: signed(value, BITS) >> count % BITS,
}
EVALUATED = rf"[SV]_({'|'.join(_OPERATIONS)})(_e32|_e64)?"


def evaluate(opcode: str, inputs: Sequence[int]) -> int:
    """The unsigned result of an opcode that matches `EVALUATED`, with no clamp, for unsigned inputs."""
    return _OPERATIONS[opcode[2:].removesuffix("_e32").removesuffix("_e64")](*inputs) & ALL_ONES
