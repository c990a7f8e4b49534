"""Per-target behaviour. The defaults suit a CPU."""

from functools import cache

from mirtool.ir import Block, Function, Instruction
from mirtool.machine import Machine


class Hooks:
    def __init__(self, jump: str | None = None, has_lanes: bool = False) -> None:
        self.jump = jump  # the unconditional branch, whose only explicit operand is its target
        self.has_lanes = has_lanes  # a vector register is written only in the lanes that are active

    def prologue_end(self, block: Block) -> Instruction | None:
        """The last instruction that must run before `block` can see all of a value that it was handed."""
        return None

    def is_per_lane(self, function: Function, register: str) -> bool:
        """Whether a copy to this virtual register writes only the active lanes."""
        return False

    def terminator_copy(self, function: Function, register: str) -> str | None:
        """The opcode that copies to this virtual register and may stand among a block's terminators."""
        return None


_JUMPS = {"x86": "JMP_1", "aarch64": "B", "riscv": "PseudoBR", "hexagon": "J2_jump"}


@cache
def hooks_for(machine: Machine) -> Hooks:
    if machine.arch == "amdgpu":
        from mirtool.targets.amdgpu.hooks import AmdgpuHooks

        return AmdgpuHooks(jump="S_BRANCH", has_lanes=True)
    return Hooks(jump=_JUMPS.get(machine.arch))
