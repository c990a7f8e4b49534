"""What passes need to know about a back end beyond its tables."""

from functools import cache

from mirtool.machine import Machine

from .hooks import Hooks

__all__ = ["Hooks", "hooks_for"]

_JUMPS = {"x86": "JMP_1", "aarch64": "B", "riscv": "PseudoBR", "hexagon": "J2_jump"}


@cache
def hooks_for(machine: Machine) -> Hooks:
    if machine.arch == "amdgpu":
        from .amdgpu.hooks import AmdgpuHooks

        return AmdgpuHooks(jump="S_BRANCH", has_lanes=True)
    return Hooks(jump=_JUMPS.get(machine.arch))
