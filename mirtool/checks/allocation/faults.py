"""The two ways in which a check of an allocation ends without a proof."""

from mirtool.ir import Instruction


class NotComparableError(Exception):
    """The second function is more than an allocation of the first, or holds what the checker cannot follow."""


class WrongAllocationError(Exception):
    """The instructions line up, but the registers are wrong."""


def place(inst: Instruction) -> str:
    """Block and position, because the text that was checked may be in no file."""
    position = next(count for count, other in enumerate(inst.block, 1) if other is inst)
    return f"{inst.opcode} (instruction {position} of bb.{inst.block.number})"
