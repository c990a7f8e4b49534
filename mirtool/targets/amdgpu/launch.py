"""How AMD's runtime and hardware start a kernel: its argument segment, its dispatch packet and a wave's registers.

The header's `argumentInfo` says which registers the kernel asked for. The layouts are those of LLVM's AMDGPU guide.
"""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod

from mirtool import ir
from mirtool.execution.kernel import Barrier, Dispatch, Launching, Triple
from mirtool.execution.layout import round_up
from mirtool.ir import Function, Instruction, Operand
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones

_ARGUMENTS, _PACKET, _QUEUE = "the kernel's arguments", "the dispatch packet", "the queue"
_LOCAL_APERTURE, _PRIVATE_APERTURE = 0x1_0000, 0x2_0000
_MAX_BLOCK = 1024
_IMPLICIT_BYTES = 256
_WAVE_ID_SHIFT = 25  # in ttmp8
_WHOLE_GROUP = ones(32)  # the barrier's number, -1


def _number(value: object) -> int:
    return int(text) if (text := str(value)).isdecimal() else 0


def _dimensions(dispatch: Dispatch) -> int:
    return max((axis + 1 for axis in range(3) if dispatch.grid[axis] * dispatch.block[axis] > 1), default=1)


def _work_items(dispatch: Dispatch) -> list[int]:
    return [groups * items for groups, items in zip(dispatch.grid, dispatch.block, strict=True)]


def _explicit_arguments(function: Function, dispatch: Dispatch) -> bytes:
    """With no operating system, the launch's sizes come first."""
    has_runtime = re.search("amdhsa|amdpal|mesa3d", function.ir.module.triple) or not function.ir.module.triple
    sizes = b"" if has_runtime else struct.pack("<9I", *dispatch.grid, *_work_items(dispatch), *dispatch.block)
    content = sizes + dispatch.arguments
    return content.ljust(round_up(len(content), 8), b"\0")


def _implicit_arguments(function: Function, dispatch: Dispatch) -> bytes:
    """Before version 5 of the code object, they are only offsets and pointers that a launch leaves zero."""
    content = bytearray(_IMPLICIT_BYTES)
    if not 0 < function.ir.module.numeric_flag("amdhsa_code_object_version") < 500:
        struct.pack_into("<3I3H", content, 0, *dispatch.grid, *dispatch.block)
        struct.pack_into("<H", content, 64, _dimensions(dispatch))
        struct.pack_into("<I", content, 120, dispatch.dynamic_lds)
        struct.pack_into("<2I", content, 192, _PRIVATE_APERTURE, _LOCAL_APERTURE)
    return bytes(content)


def _block_range(function: Function) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9}), ?(\d{1,9})", function.ir.attributes.get("amdgpu-flat-work-group-size", ""))
    return (int(found[1]), min(int(found[2]), _MAX_BLOCK)) if found else (1, _MAX_BLOCK)


@cache
def _is_update(opcode: str) -> bool:
    return "ATOMIC" in opcode or bool(re.match(r"DS_(?!READ|WRITE|LOAD|STORE)", opcode))


class AmdgpuLaunching(Launching):
    hidden_attribute = "amdgpu-hidden-argument"
    local_aperture, private_aperture = _LOCAL_APERTURE, _PRIVATE_APERTURE

    def is_kernel(self, function: Function) -> bool:
        return function.ir.calling_convention in ("amdgpu_kernel", "spir_kernel")

    def largest_block(self, function: Function) -> int:
        return _block_range(function)[1]

    def block_refusal(self, function: Function, block: Triple) -> str | None:
        least, most = _block_range(function)
        if not least <= prod(block) <= most:
            allowed = f"{least} to {most}" if least < most else most
            return f"the kernel was compiled for blocks of {allowed} work-items, not {prod(block)}"
        declared = function.ir.module.signature(function.name)
        attached = declared.attributes.get("!reqd_work_group_size") if declared else None
        required = function.ir.module.numbers(attached[0]) if isinstance(attached, tuple) and attached else ()
        if required and required != block:
            return f"the kernel was compiled for a block of {','.join(map(str, required))}"
        return None

    def lds_limit(self, function: Function) -> int:
        machine = function.machine
        if machine.has("gfx1250-insts"):
            return 320 << 10
        return (160 if machine.has("gfx950-insts") else 64 if machine.generation > 6 else 32) << 10

    def static_lds(self, function: Function) -> int:
        return round_up(_number(function.info.get("ldsSize")), _number(function.info.get("dynLDSAlign")) or 1)

    def segments(self, function: Function, dispatch: Dispatch) -> Mapping[str, bytes]:
        packet = struct.pack(
            "<6H5I", 0, _dimensions(dispatch), *dispatch.block, 0, *_work_items(dispatch), 0, dispatch.lds
        )
        return {
            _ARGUMENTS: _explicit_arguments(function, dispatch) + _implicit_arguments(function, dispatch),
            _PACKET: packet.ljust(64, b"\0"),
            _QUEUE: bytes(64) + struct.pack("<2I", _LOCAL_APERTURE, _PRIVATE_APERTURE).ljust(192, b"\0"),
        }

    def registers(
        self, function: Function, dispatch: Dispatch, segments: Mapping[str, int], group: Triple, wave: int
    ) -> Mapping[str, Sequence[int]]:
        machine, (width, height, _) = function.machine, dispatch.block
        items = range(wave * machine.wave_size, min((wave + 1) * machine.wave_size, dispatch.items))
        idle = [0] * (machine.wave_size - len(items))
        known: dict[str, Sequence[int]] = {
            "kernargSegmentPtr": [segments[_ARGUMENTS]],
            "implicitArgPtr": [segments[_ARGUMENTS] + len(_explicit_arguments(function, dispatch))],
            "dispatchPtr": [segments[_PACKET]],
            "queuePtr": [segments[_QUEUE]],
            "workItemIDX": [item % width for item in items] + idle,
            "workItemIDY": [item // width % height for item in items] + idle,
            "workItemIDZ": [item // (width * height) for item in items] + idle,
            **{f"workGroupID{axis}": [id] for axis, id in zip("XYZ", group, strict=True)},
        }
        places = function.info.get("argumentInfo")
        if not isinstance(places, dict):
            raise function.error(f"the header of '{function.name}' has no argumentInfo, which a launch needs")
        found: dict[str, Sequence[int]] = defaultdict(lambda: [0] * machine.wave_size)
        for key, place in places.items():
            name = str(place.get("reg", "")) if isinstance(place, dict) else ""
            if not machine.registers.has(name):
                raise function.error(f"argumentInfo gives no register for {key}")
            numbers = known.get(key, [0])
            if mask := _number(place.get("mask")):  # the ids of a work-item share a register
                shift = (mask & -mask).bit_length() - 1
                numbers = [old | new << shift & mask for old, new in zip(found[name], numbers, strict=False)]
            found[name] = numbers
        found.update(self._preloaded(function, dispatch))
        if machine.has("architected-sgprs"):
            x, y, z = group
            found.update({"$ttmp9": [x], "$ttmp7": [y | z << 16], "$ttmp8": [wave << _WAVE_ID_SHIFT], "$ttmp6": [0]})
        for name, aperture in (("$src_shared_base", _LOCAL_APERTURE), ("$src_private_base", _PRIVATE_APERTURE)):
            found[name] = [aperture << 32]
        return {**found, "$exec": [ones(len(items))]}

    def _preloaded(self, function: Function, dispatch: Dispatch) -> dict[str, Sequence[int]]:
        """The hardware copies the first words of the segment into the registers after the other user SGPRs."""
        count = _number(function.info.get("numKernargPreloadSGPRs"))
        if not count:
            return {}
        first = re.search(r"sgpr(\d+)", str(function.info["argumentInfo"].get("firstKernArgPreloadReg")))
        if first is None or count > 32:
            raise function.error("the header does not say which registers hold the preloaded arguments")
        words = struct.unpack_from(f"<{count}I", self.segments(function, dispatch)[_ARGUMENTS])
        return {f"$sgpr{number}": [word] for number, word in enumerate(words, int(first[1]))}

    def barrier(self, effect: str, values: Sequence[int]) -> Barrier | None:
        name = effect.upper().replace(".", "_").removeprefix("LLVM_").removeprefix("AMDGCN_")
        if not name.startswith("S_BARRIER"):
            return None
        if values and values[0] not in (_WHOLE_GROUP, ones(16)):
            raise UnsupportedError("only the barrier of the whole workgroup is modelled")
        return Barrier(signals="WAIT" not in name, waits="SIGNAL" not in name)

    def is_trap(self, effect: str) -> bool:
        return effect == "S_TRAP"

    def is_atomic(self, inst: Instruction) -> bool:
        return _is_update(inst.opcode) or any(each.orderings for each in inst.memory)

    def stack_unit(self, function: Function) -> int:
        machine = function.machine
        return 1 if machine.has("architected-flat-scratch") or machine.has("enable-flat-scratch") else machine.wave_size

    def is_slot(self, symbol: Operand) -> bool:
        return isinstance(symbol, ir.TargetFlagged) and symbol.flags[0].startswith("amdgpu-gotprel")


LAUNCH = AmdgpuLaunching()
