"""What LLVM assumes for a header key that is left out. A key that is not listed here always counts."""

from __future__ import annotations

from typing import Any

from mirtool.ir import Header

# A field maps to the spellings of its default, or to the table for its own fields or those of its list's entries.
Defaults = dict[str, "tuple[str, ...] | Defaults"]


def _all(fields: str, *spellings: str) -> Defaults:
    return dict.fromkeys(fields.split(), spellings)


_STACK_OBJECT: Defaults = {
    **_all("name callee-saved-register debug-info-variable debug-info-expression debug-info-location", ""),
    **_all("type stack-id", "default"),
    **_all("isImmutable isAliased", "false"),
    "offset": ("0",),
    "alignment": ("1",),
    "callee-saved-restored": ("true",),
}
_FRAME: Defaults = {
    **_all("isFrameAddressTaken isReturnAddressTaken hasStackMap hasPatchPoint adjustsStack hasCalls", "false"),
    **_all("hasOpaqueSPAdjustment hasVAStart hasMustTailInVarArgFunc hasTailCall isCalleeSavedInfoValid", "false"),
    **_all("stackSize offsetAdjustment cvBytesOfCalleeSavedRegisters localFrameSize", "0"),
    **_all("stackProtector functionContext savePoint restorePoint", ""),
    "maxAlignment": ("0", "1"),
    "maxCallFrameSize": ("4294967295",),
}
# No other back end has fields of these names.
_AMDGPU_INFO: Defaults = {
    **_all("explicitKernArgSize ldsSize gdsSize numWaveDispatchSGPRs numWaveDispatchVGPRs bytesInStackArgArea", "0"),
    **_all("psInputAddr psInputEnable highBitsOf32BitAddress occupancy dynamicVGPRBlockSize", "0"),
    **_all("scratchReservedForDynamicVGPRs numKernargPreloadSGPRs", "0"),
    **_all("maxKernArgAlign dynLDSAlign", "1"),
    **_all("isEntryFunction isChainFunction noSignedZerosFPMath memoryBound waveLimiter", "false"),
    **_all("hasSpilledSGPRs hasSpilledVGPRs hasInitWholeWave isWholeWaveFunction", "false"),
    **_all("vgprForAGPRCopy sgprForEXECCopy longBranchReservedReg wwmReservedRegs", ""),
    "scratchRSrcReg": ("$private_rsrc_reg",),
    "frameOffsetReg": ("$fp_reg",),
    "stackPtrOffsetReg": ("$sp_reg",),
    "returnsVoid": ("true",),
    "maxMemoryClusterDWords": ("8",),
    "mode": {
        **_all("ieee dx10-clamp fp32-input-denormals fp32-output-denormals", "true"),
        **_all("fp64-fp16-input-denormals fp64-fp16-output-denormals", "true"),
    },
}
# The whole of `machineFunctionInfo`, where x86, RISC-V and ARM have nothing to say.
_BLANK_INFO = (
    {"amxProgModel": "None"},
    {"varArgsFrameIndex": "0", "varArgsSaveSize": "0"},
    {"isLRSpilled": "false"},
)
HEADER_DEFAULTS: Defaults = {
    **_all("exposesReturnsTwice legalized regBankSelected selected failedISel tracksRegLiveness hasWinCFI", "false"),
    **_all("callsEHReturn callsUnwindInit hasEHCatchret hasEHContTarget hasEHScopes hasEHFunclets", "false"),
    **_all("isOutlined debugInstrRef failsVerification tracksDebugUserValues", "false"),
    **_all("entry_values debugValueSubstitutions machineMetadataNodes calledGlobals", ""),
    "alignment": ("1",),
    "registers": _all("preferred-register flags", ""),
    "liveins": _all("virtual-reg", ""),
    "frameInfo": _FRAME,
    "fixedStack": {**_STACK_OBJECT, "size": ("0",)},
    "stack": _STACK_OBJECT,
    "callSites": _all("fwdArgRegs calleeTypeIds", ""),
    "constants": _all("isTargetSpecific", "false"),
    "machineFunctionInfo": _AMDGPU_INFO,
}


def significant_header(header: Header) -> dict[str, Any]:
    """The header's data, but for `body` and whatever has its default value.

    Keys that LLVM infers from the body, such as `isSSA`, stay: see `simplify.inferred_keys`.
    """
    data = {key: header.get(key, "") for key in header.keys() if key != "body"}  # noqa: SIM118
    significant: dict[str, Any] = without_defaults(data, HEADER_DEFAULTS)
    return significant


def without_defaults(value: Any, defaults: Defaults) -> Any:
    """A copy of a mapping, or of a list of mappings, that lacks the fields with default values."""
    if isinstance(value, list):
        return [without_defaults(entry, defaults) for entry in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for field, item in value.items():
        default = defaults.get(field, ())
        if isinstance(default, tuple):
            if (item or "") not in default:
                kept[field] = item
        elif field == "machineFunctionInfo":
            # Even an empty one counts: without it, AMDGPU derives the fields from the IR function.
            if (rest := without_defaults(item, default)) not in _BLANK_INFO:
                kept[field] = rest or {}
        elif rest := without_defaults(item, default):
            kept[field] = rest
    return kept
