"""Waves for each SIMD.

A SIMD has slots for some waves, and register files that it hands out in granules. The SIMDs of a compute unit share
its LDS and its barriers, and take workgroups whole. Each of these allows a number of waves, and the least holds.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from mirtool.analysis.occupancy import Occupancy, Spill
from mirtool.ir import Function, Reg
from mirtool.machine import Machine

_NUMBERED = re.compile(r"([sva]gpr)(\d+)")
_FILES = ("vgpr", "agpr", "sgpr")
_ONE_WAVE_SHADERS = ("amdgpu_vs", "amdgpu_ls", "amdgpu_hs", "amdgpu_es", "amdgpu_gs", "amdgpu_ps")
_MAX_WORKGROUP_SIZE = 1024
_AGPR_ALIGNMENT = 4  # where one file holds both, the AGPRs start at a multiple of this
_TRAP_SGPRS = 16
_SGPRS_WITH_INIT_BUG = 96
# The most SGPRs that leave room for so many waves. From GFX10 on, each wave has all of its own.
_SGPR_STEPS_GFX6 = {10: 48, 9: 56, 8: 64, 7: 72, 6: 80, 5: 104}
_SGPR_STEPS_GFX8 = {10: 80, 9: 88, 8: 100, 7: 112}


def _round_up(count: int, granule: int) -> int:
    return count + -count % granule


@dataclass(frozen=True)
class _Gpu:
    slots: int  # waves on a SIMD
    simds: int  # that share LDS
    barriers: int
    lds: int
    vector_file: int
    granule: int
    nameable: int  # VGPRs that an instruction can name
    is_unified: bool  # AGPRs come out of the same file as VGPRs
    sgpr_steps: Mapping[int, int]

    def vector_registers(self, vgprs: int, agprs: int) -> int:
        return _round_up(vgprs, _AGPR_ALIGNMENT) + agprs if self.is_unified and agprs else max(vgprs, agprs)

    def waves_with_vectors(self, count: int) -> int:
        return max(1, min(self.slots, self.vector_file // _round_up(max(count, 1), self.granule)))

    def vectors_for(self, waves: int) -> int:
        share = self.vector_file // waves // self.granule * self.granule
        return min(share, self.nameable * (2 if self.is_unified else 1))

    def waves_with_sgprs(self, count: int) -> int:
        fitting = (waves for waves, most in self.sgpr_steps.items() if count <= most)
        return min(self.slots, max(fitting, default=min(self.sgpr_steps)))

    def sgprs_for(self, waves: int) -> int:
        return max(most for allowed, most in self.sgpr_steps.items() if allowed >= waves)


@cache
def _gpu(machine: Machine) -> _Gpu:
    has, generation = machine.has, machine.generation
    is_unified = has("gfx90a-insts") and generation < 10
    slots, vector_file, granule = (8, 512, 8) if is_unified else (10, 256, 4)
    steps = _SGPR_STEPS_GFX8 if generation >= 8 else _SGPR_STEPS_GFX6
    if generation >= 10:
        slots, vector_file, granule = (16, 512, 8) if has("gfx10-3-insts") else (20, 512, 4)
        if has("allocate1_5xvgprs"):
            vector_file, granule = 768, 12
        if machine.wave_size == 32:
            vector_file, granule = 2 * vector_file, 2 * granule
        steps = {slots: 108}
    sizes = (name.removeprefix("addressablelocalmemorysize") for name in machine.features)
    lds = max((int(size) for size in sizes if size.isdigit()), default=32768)
    units = 2 if generation >= 10 and not has("cumode") else 1  # a workgroup processor is two compute units
    simds = 2 * units if generation >= 10 and not has("gfx1250-insts") else 4
    nameable = 1024 if has("1024-addressable-vgprs") else 256
    return _Gpu(slots, simds, 16 * units, lds * units, vector_file, granule, nameable, is_unified, steps)


def _numbers(text: object) -> list[int]:
    """Of an attribute or a header field; none if it is malformed."""
    parts = [part.strip() for part in str(text).split(",")]
    return [int(part) for part in parts] if all(re.fullmatch(r"[0-9]{1,10}", part) for part in parts) else []


def _physical_names(function: Function) -> set[str]:
    code = (inst for inst in function.instructions() if not inst.is_debug)
    return {operand.name for inst in code for operand in inst.operands if type(operand) is Reg and operand.is_physical}


class _Demands:
    """What a function asks of its GPU besides numbered registers."""

    def __init__(self, function: Function, launch_lds: int = 0) -> None:
        self.function, self.machine, self.gpu = function, function.machine, _gpu(function.machine)
        self.lds = max(_numbers(function.info.get("ldsSize")), default=0) + launch_lds
        one_wave = function.ir.calling_convention in _ONE_WAVE_SHADERS
        sizes = self._attribute("amdgpu-flat-work-group-size")
        if not (len(sizes) == 2 and 0 < sizes[0] <= sizes[1] <= _MAX_WORKGROUP_SIZE):
            sizes = [1, self.machine.wave_size if one_wave else _MAX_WORKGROUP_SIZE]
        self._group_waves = [-(-size // self.machine.wave_size) for size in sizes]
        self.least_waves, self._most_waves = self._wanted_waves()

    def _attribute(self, name: str) -> list[int]:
        return _numbers(self.function.ir.attributes.get(name))

    def _wanted_waves(self) -> tuple[int, int]:
        """The largest workgroup must fit. llc ignores an `amdgpu-waves-per-eu` that asks for less than that."""
        most = self.waves_with_lds(min(self._attribute("amdgpu-lds-size"), default=0))
        least = min(most, -(-self._group_waves[1] // self.gpu.simds))
        low, high, *_ = *(self._attribute("amdgpu-waves-per-eu") or [least]), most
        return (low, min(high, most)) if least <= low <= high <= self.gpu.slots else (least, most)

    def waves_with_lds(self, lds: int) -> int:
        """Of a range of workgroup sizes, llc reports the better end, and lets the small end grow into free slots."""
        gpu, (small, large) = self.gpu, self._group_waves
        slots = gpu.slots * gpu.simds

        def groups(waves: int) -> int:
            return min(slots // waves, gpu.barriers if waves > 1 else slots, gpu.lds // max(lds, 1))

        waves = groups(large) * large
        if groups(small) * small > waves:
            waves = groups(small) * min(large, slots // groups(small))
        return max(1, -(-waves // gpu.simds))

    def hidden_sgprs(self, with_vcc: bool) -> int:
        """VCC, the XNACK mask and the flat scratch base lie above the numbered SGPRs, in this order."""
        machine, inputs = self.machine, self.function.info.get("argumentInfo")
        if machine.generation < 10:
            is_named = any(name.startswith("$flat_scr") for name in self.function.analysis(_physical_names))
            if machine.has("architected-flat-scratch") or (is_named and "flatScratchInit" in str(inputs)):
                return 6 if machine.generation >= 8 else 4
            _, cpu, features = machine.arguments
            is_off = not machine.has("xnack") and ("-xnack" in features or "xnack-" in cpu)
            if machine.has("xnack-support") and not is_off:
                return 4
        return 2 * with_vcc

    def limits(self, vectors: int, sgprs: int) -> dict[str, int]:
        gpu = self.gpu
        limits = {
            "vgpr": gpu.waves_with_vectors(vectors),
            "sgpr": gpu.waves_with_sgprs(_SGPRS_WITH_INIT_BUG if self.machine.has("sgpr-init-bug") else sgprs),
        }
        by_size, by_lds = self.waves_with_lds(0), self.waves_with_lds(self.lds)
        limits["lds" if by_lds < by_size else "workgroup"] = by_lds
        # llc enforces a maximum by claiming VGPRs, which is only as exact as their granule.
        if "amdgpu-waves-per-eu" in self.function.ir.attributes and self._most_waves < by_lds:
            limits["waves-per-eu"] = gpu.waves_with_vectors(gpu.vectors_for(self._most_waves))
        return limits

    def allowed_vectors(self) -> int:
        """What the allocator may hand out."""
        share = self.gpu.vectors_for(self.least_waves)
        asked = max(self._attribute("amdgpu-num-vgpr"), default=0) * (2 if self.gpu.is_unified else 1)
        return asked if 0 < asked < share else share

    def allowed_sgprs(self) -> int:
        """The numbered ones that the allocator may hand out."""
        machine, hidden = self.machine, self.hidden_sgprs(True)
        if machine.generation >= 10:
            share, nameable = 108, 106
        else:
            file, granule, nameable = (800, 16, 102) if machine.generation >= 8 else (512, 8, 104)
            share = (file // self.least_waves - _TRAP_SGPRS * machine.has("trap-handler")) // granule * granule
        asked = max(self._attribute("amdgpu-num-sgpr"), default=0)
        share = _SGPRS_WITH_INIT_BUG if machine.has("sgpr-init-bug") else asked if hidden < asked < share else share
        return min(share - hidden, nameable)

    def room(self, registers: Mapping[str, int], waves: int) -> dict[str, int]:
        """The most of each file with which so many waves fit, if the other files stay as they are."""
        gpu = self.gpu
        vgprs = agprs = min(gpu.vectors_for(waves), self.allowed_vectors())
        if gpu.is_unified:
            agprs -= _round_up(registers["vgpr"], _AGPR_ALIGNMENT)
            if registers["agpr"]:
                vgprs = (vgprs - registers["agpr"]) // _AGPR_ALIGNMENT * _AGPR_ALIGNMENT
        room = {
            "vgpr": min(vgprs, gpu.nameable),
            "agpr": min(agprs, gpu.nameable) if self.machine.has("mai-insts") else 0,
            "sgpr": min(gpu.sgprs_for(waves) - self.hidden_sgprs(True), self.allowed_sgprs()),
        }
        return {file: max(room[file], registers[file]) for file in _FILES}

    def lds_for(self, waves: int) -> int:
        shares = (self.gpu.lds // groups for groups in range(1, self.gpu.slots * self.gpu.simds + 1))
        return next((share for share in shares if self.waves_with_lds(share) >= waves), 0)


class _Rules:
    def is_kernel(self, function: Function) -> bool:
        return function.info.get("isEntryFunction") in (True, "true")

    def named_registers(self, function: Function) -> dict[str, int]:
        counts = dict.fromkeys(_FILES, 0)
        names = " ".join(function.analysis(_physical_names))
        if self.is_kernel(function):  # the hardware fills these, read or not
            names += str(function.info.get("argumentInfo"))
            for file in "sgpr", "vgpr":
                counts[file] = max(_numbers(function.info.get(f"numWaveDispatch{file.upper()}s")), default=0)
        for file, number in _NUMBERED.findall(names):
            counts[file] = max(counts[file], int(number[:4]) + 1)
        return counts

    def measure(
        self,
        function: Function,
        registers: Mapping[str, int],
        estimated: bool,
        launch_lds: int,
        callees: Sequence[Function] = (),
    ) -> Occupancy:
        demands = _Demands(function, launch_lds)
        gpu = demands.gpu
        names = (name for code in (function, *callees) for name in code.analysis(_physical_names))
        uses_vcc = estimated or any(name.startswith("$vcc") for name in names)
        hidden = demands.hidden_sgprs(uses_vcc)
        vectors, sgprs = gpu.vector_registers(registers["vgpr"], registers["agpr"]), registers["sgpr"] + hidden
        spills: list[Spill] = []
        if estimated:
            allowed = {
                "vgpr": (vectors, demands.allowed_vectors()),
                "sgpr": (registers["sgpr"], demands.allowed_sgprs()),
            }
            spills = [Spill(file, needed, most) for file, (needed, most) in allowed.items() if needed > most]
            limits = demands.limits(min(allowed["vgpr"]), min(allowed["sgpr"]) + hidden)
        else:
            limits = demands.limits(vectors, sgprs)
        waves = min(limits.values())
        next_wave = None
        if waves < min(gpu.slots, demands.waves_with_lds(0), limits.get("waves-per-eu", gpu.slots)):
            excess = {
                "vgpr": vectors - gpu.vectors_for(waves + 1),
                "sgpr": sgprs - gpu.sgprs_for(waves + 1),
                "lds": demands.lds - demands.lds_for(waves + 1),
            }
            next_wave = {name: count for name, count in excess.items() if count > 0}
        return Occupancy(
            waves=waves,
            max_waves=gpu.slots,
            estimated=estimated,
            has_calls=any(inst.info.is_call for inst in function.instructions()),
            registers={**registers, "sgpr": sgprs},
            lds=demands.lds,
            limits=limits,
            next_wave=next_wave or None,
            spare={file: most - registers[file] for file, most in demands.room(registers, waves).items()},
            spills=tuple(spills),
        )

    def budget(self, function: Function) -> dict[str, int]:
        registers = self.named_registers(function)
        spare = self.measure(function, registers, False, 0).spare
        if _gpu(function.machine).is_unified:  # the two would compete for the same room
            spare = {**spare, "agpr": 0}
        return {file: registers[file] + spare[file] for file in _FILES}


OCCUPANCY = _Rules()
