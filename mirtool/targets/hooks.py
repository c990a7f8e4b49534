"""Per-target behaviour. The defaults suit a CPU."""

from dataclasses import dataclass

from mirtool.ir import Block, Function, Instruction


@dataclass(frozen=True)
class Hooks:
    jump: str | None = None  # the unconditional branch, whose only explicit operand is its target
    has_lanes: bool = False  # a vector register is written only in the lanes that are active

    def prologue_end(self, block: Block) -> Instruction | None:
        """The last instruction that must run before `block` can see all of a value that it was handed."""
        return None

    def is_per_lane(self, function: Function, register: str) -> bool:
        """Whether a copy to this virtual register writes only the active lanes."""
        return False

    def terminator_copy(self, function: Function, register: str) -> str | None:
        """The opcode that copies to this virtual register and may stand among a block's terminators."""
        return None
