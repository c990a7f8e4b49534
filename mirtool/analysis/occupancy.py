"""How many waves of a function a GPU runs at once, which is set by the scarcest thing that they share.

`OccupancyRules` is the type of a target's part `occupancy`. Allocated code is measured by the highest register of each
file that it names. Other code is estimated by its peak pressure.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from mirtool.ir import Function, Global
from mirtool.llvm_ir import unquoted
from mirtool.target import target_of


class Spill(NamedTuple):
    file: str
    needed: int
    available: int


@dataclass(frozen=True)
class Occupancy:
    waves: int  # on each SIMD
    max_waves: int  # of the GPU
    estimated: bool
    has_calls: bool  # to functions whose registers are not counted, and may lower `waves`
    registers: Mapping[str, int]  # of each file
    lds: int  # in bytes
    limits: Mapping[str, int]  # the waves that each resource alone would allow
    next_wave: Mapping[str, int] | None  # how much of each to free for more waves; None if that cannot help
    spare: Mapping[str, int]  # how many more of one file cost no wave
    spills: tuple[Spill, ...]

    @property
    def limited_by(self) -> list[str]:
        return [name for name, waves in self.limits.items() if waves == self.waves < self.max_waves]


class OccupancyRules(Protocol):
    def named_registers(self, function: Function) -> dict[str, int]:
        """For each file, one more than the highest number in use."""

    def is_kernel(self, function: Function) -> bool: ...

    def measure(
        self,
        function: Function,
        registers: Mapping[str, int],
        estimated: bool,
        launch_lds: int,
        callees: Sequence[Function] = (),
    ) -> Occupancy:
        """`registers` has what the code needs of each file, without those that the hardware adds."""

    def budget(self, function: Function) -> dict[str, int]: ...


def occupancy(function: Function, launch_lds: int = 0, peaks: Mapping[str, int] | None = None) -> Occupancy | None:
    """None if the target has no waves, the GPU is not known, or some values have no register file yet."""
    rules = _rules(function)
    if rules is None or not function.blocks:
        return None
    registers = rules.named_registers(function)
    estimated = bool(function.registers.names())
    if estimated:
        if peaks is None:
            from .pressure import peak_pressure

            peaks = {peak.file: peak.registers for peak in peak_pressure(function)}
        if "unassigned" in peaks:
            return None
        registers = {file: max(count, peaks.get(file, 0)) for file, count in registers.items()}
    return rules.measure(function, registers, estimated, launch_lds)


def with_callees(kernel: Function, launch_lds: int, read: Callable[[str], Function | None]) -> Occupancy | None:
    """An allocated kernel is launched with the registers of all that it may call. `read` finds a function by name."""
    rules = _rules(kernel)
    if rules is None or not rules.is_kernel(kernel) or kernel.registers.names():
        return None
    reached, seen, is_complete = [kernel], {kernel.name}, True
    for caller in reached:
        for name in caller.analysis(_called_names):
            if name not in seen:
                seen.add(name)
                callee = read(name)
                if callee and callee.blocks and not callee.registers.names():
                    reached.append(callee)
                else:
                    is_complete = False
    named = [rules.named_registers(function) for function in reached]
    registers = {file: max(counts[file] for counts in named) for file in named[0]}
    return replace(rules.measure(kernel, registers, False, launch_lds, reached[1:]), has_calls=not is_complete)


def _called_names(function: Function) -> set[str]:
    """An indirect call has the empty name."""
    calls = (inst for inst in function.instructions() if inst.info.is_call)
    return {next((unquoted(found.name) for found in call.operands if type(found) is Global), "") for call in calls}


def register_budget(function: Function) -> dict[str, int] | None:
    """How many registers of each file an allocated function may use without losing a wave; None if unknown.

    With `{"vgpr": 64, ...}`, those are `$vgpr0` to `$vgpr63`. All files may be filled at once, and none has less than
    is in use. Reserved and callee-saved registers among them are the caller's concern.
    """
    rules = _rules(function)
    return rules.budget(function) if rules and not function.registers.names() else None


def _rules(function: Function) -> OccupancyRules | None:
    machine = function.machine
    return target_of(machine).occupancy if machine.cpu and not machine.unknown_cpu else None
