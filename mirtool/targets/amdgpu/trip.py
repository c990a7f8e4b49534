"""What MIR text loses of AMDGPU functions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from mirtool.syntax.stopped import Stopped, TripRules

from .trip_fences import with_readable_fences
from .trip_spills import with_spill_counts

_SPILL_COUNTS = "the spill counts of its metadata"
_SYSTEM_SGPR = re.compile(
    r"\n    (?:workGroupID[XYZ]|workGroupInfo|privateSegmentWaveByteOffset): +\{ reg: '\$sgpr(\d+)"
)
_USER_SGPRS = re.compile(
    r"\n    (?:privateSegmentBuffer|dispatchPtr|queuePtr|kernargSegmentPtr|dispatchID|flatScratchInit): +\{ reg: '(.*)'"
)
_PRELOADED = re.compile(r"(\n  numKernargPreloadSGPRs: +)(\d+)")
_DYNAMIC_LDS = re.compile(r'(?m)^  (@(?:"[^"]*"|[\w.$-]+)) = external .*addrspace\(3\) global \[0 x ')


def _repaired(function: Stopped) -> str:
    return _without_passed_sgprs(function, _with_user_sgprs(function, _with_emergency_slot(function.text)))


def _without_passed_sgprs(function: Stopped, text: str) -> str:
    """llc would count what a callee is passed as user SGPRs, which PAL and Mesa have the hardware load."""
    is_callee = "\n  isEntryFunction: false" in text
    if "amdhsa" in function.module.triple or not is_callee or "legalizer" in function.remaining:
        return text
    return re.sub(r"\n  argumentInfo:(?:\n    .*)+", "", text, count=1)


def _with_emergency_slot(text: str) -> str:
    """llc prints the emergency slot's id, and reads it as a position among the objects that are left."""
    found = re.search(r"\n  scavengeFI: +'%stack\.(\d+)'", text)
    if not found:
        return text
    objects = re.search(r"\nstack:\n((?:  .*\n)+)", text)
    ids = re.findall(r"- \{ id: (\d+),", objects[1]) if objects else []
    return text.replace(found[0], f"\n  scavengeFI:      '%stack.{ids.index(found[1])}'" if found[1] in ids else "")


def _with_user_sgprs(function: Stopped, text: str) -> str:
    """Some GPUs need a kernel's user SGPRs padded, and the hardware puts the workgroup's id after the last of them.

    llc counts only those that the text names. These GPUs preload no arguments, so that count can carry the padding.
    """
    if not _is_kernel(function) or "firstKernArgPreloadReg" in text:
        return text
    used = sum(registers.count("sgpr") for registers in _USER_SGPRS.findall(text))
    padding = min(map(int, _SYSTEM_SGPR.findall(text)), default=used) - used
    if padding <= 0:
        return text
    first = f"\n    firstKernArgPreloadReg: {{ reg: '$sgpr{used}' }}"
    text = _SYSTEM_SGPR.sub(lambda system: first + system[0], text, count=1)
    return _PRELOADED.sub(rf"\g<1>{padding}", text, count=1)


def _repaired_module(head: str, functions: Sequence[Stopped]) -> tuple[str, list[Stopped]]:
    return with_readable_fences(_with_dynamic_lds(head, functions), functions)


def _with_dynamic_lds(head: str, functions: Sequence[Stopped]) -> str:
    """A kernel's metadata lists the size of its dynamic LDS if selection met some, or if this variable exists."""
    variables = list(_DYNAMIC_LDS.finditer(head)) if "addrspace(3) global [0 x" in head else []
    if not variables:
        return head
    use = re.compile("|".join(rf"{re.escape(variable[1])}(?![\w.$-])" for variable in variables))
    markers = []
    for function in functions:
        marker = f"llvm.amdgcn.{function.name}.dynlds"
        is_lowered = not function.has(r"G_GLOBAL_VALUE")  # otherwise llc is yet to meet it
        if (
            _is_kernel(function)
            and is_lowered
            and use.search(function.source)
            and not function.module.source("@", marker)
        ):
            escaped = "".join(f"\\{byte:02X}" for byte in marker.encode(errors="surrogateescape"))
            markers.append(f'  @"{escaped}" = external addrspace(3) global [0 x i8]\n')
    return "".join([head[: variables[0].start()], *markers, head[variables[0].start() :]])


def _is_kernel(function: Stopped) -> bool:
    return function.module.convention_and_attributes(function.name)[0] in ("amdgpu_kernel", "spir_kernel")


def _losses(function: Stopped) -> Iterator[str]:
    # Lanes are handed out when the spills are lowered, and only the frame's layout saves the registers that hold them.
    has_lanes = "si-lower-sgpr-spills" not in function.remaining
    if function.lacks_frame and has_lanes and "SI_SPILL_S" in function.text:
        yield "the lanes that hold its spilled scalar registers"
    # A resumed llc has no alias analysis, and would wait for every load into the LDS before each read of it.
    if "si-insert-waitcnts" in function.remaining and function.has(r"_LOAD_\w*LDS.*!alias\.scope"):
        yield "which of its loads into the LDS a read must wait for"
    # Spills are counted as they are lowered. This comes last, as it can be mended and must hide no other loss.
    counted = "hasSpilledSGPRs: true" in function.text and has_lanes
    counted |= "hasSpilledVGPRs: true" in function.text and not function.lacks_frame
    triple = function.module.triple
    if counted and (_is_kernel(function) if "amdhsa" in triple else "amdpal" not in triple):
        yield _SPILL_COUNTS


TRIP = TripRules(
    _losses,
    _repaired,
    _repaired_module,
    implied_registers=re.compile(r"\$(?:[avs]gpr\d+_[avs]gpr|ttmp\w+_ttmp|vgpr(?:25[6-9]|2[6-9]\d|[3-9]\d\d|\d{4}))"),
    is_position_free=True,
    mended={_SPILL_COUNTS: with_spill_counts},
)
