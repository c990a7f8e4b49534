"""What the checkers must know of AMDGPU: what it cannot encode, what its header means, and what a wave starts with.

The verifier reads this file too, so what only a comparison needs is imported where it is used.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from mirtool.checks.immediates import Fields, either_sign
from mirtool.checks.rules import CanonicalForm, CheckRules, Objection, Timing
from mirtool.checks.verifier.common import Problems, error_at, header_error, tables_apply
from mirtool.checks.verifier.header import BOOLEANS, check_physical_register, check_stack_object, is_alignment
from mirtool.ir import Function, Imm, Instruction, Reg, TargetFlagged
from mirtool.semantics.value import ones

from .legality import FREE_SCALARS, IMPLICIT_BUS_READS, is_scalar, operands_problem

if TYPE_CHECKING:
    from mirtool.checks.equivalence.promises import Promise
    from mirtool.checks.equivalence.surroundings import HeaderChange

_FIRST_WITHOUT_GDS = 12
_DUAL_BUS_LIMIT = 2
_SCALAR_STORE_WITH_OFFSET = re.compile(r"S_(BUFFER_|SCRATCH_)?STORE_\w+_SGPR")
_WITH_SCALAR_BASE = re.compile(r"(GLOBAL_(LOAD|STORE)_(DWORD(X\d)?|[SU]?BYTE|[SU]?SHORT))_SADDR")
# These attributes shrink a function's share of the registers, and the rest are reserved.
_BUDGET_ATTRIBUTES = ("amdgpu-waves-per-eu", "amdgpu-num-vgpr")
_BEYOND_SMALLEST_BUDGET = tuple(f"$vgpr{number}" for number in range(24, 256))
_FLOAT_ARITHMETIC = re.compile(r"[VS]_(?!CMP|CVT_\w*[IU]\d+_F|FREXP_EXP)\w*?_F(16|32|64)")
_TIMING = ("S_WAITCNT", "S_WAIT_", "S_NOP", "V_NOP", "S_DELAY_ALU", "S_CLAUSE", "SCHED_", "IGLP_OPT")
# Registers that an index chooses, and modes that llc has yet to spread over the instructions before
_BEYOND_ONE_LANE = re.compile("GPR_IDX|MOVREL|INDIRECT|_indirect|WQM|WWM|WHOLE_WAVE|SET_INACTIVE|SI_KILL|DEMOTE|_LIVE")
# A sample with no level or gradients of its own takes them from the neighbours in its quad.
_ACROSS_LANES = re.compile(
    r"dpp|PERMLANE|MFMA|WMMA|_TR\d*_B|V_CVT_SCALE_|V_INTERP\w+_inreg|DS_(PARAM|DIRECT)_LOAD"
    r"|IMAGE_(SAMPLE|GATHER4|GET_LOD)(?!\w*_(LZ?|C?D)_)"
)
_LDS = "3"
_MAX_WORKGROUP_SIZE = 1024
_USUAL_REGISTERS = {
    "scratchRSrcReg": "$sgpr0_sgpr1_sgpr2_sgpr3",
    "stackPtrOffsetReg": "$sgpr32",
    "frameOffsetReg": "$sgpr33",
}
# Where a callable function finds its special inputs, unless its header says otherwise.
_CALLABLE_INPUTS = {
    "privateSegmentBuffer": {"reg": "$sgpr0_sgpr1_sgpr2_sgpr3"},
    "dispatchPtr": {"reg": "$sgpr4_sgpr5"},
    "queuePtr": {"reg": "$sgpr6_sgpr7"},
    "implicitArgPtr": {"reg": "$sgpr8_sgpr9"},
    "dispatchID": {"reg": "$sgpr10_sgpr11"},
    "LDSKernelId": {"reg": "$sgpr15"},
    **{f"workGroupID{axis}": {"reg": f"$sgpr{12 + index}"} for index, axis in enumerate("XYZ")},
    **{f"workItemID{axis}": {"reg": "$vgpr31", "mask": str(1023 << 10 * index)} for index, axis in enumerate("XYZ")},
}


class AmdgpuChecks(CheckRules):
    narrowed_registers: ClassVar = {"$vcc": "$vcc_lo"}  # in a wave of 32 lanes
    input_fields = ("argumentInfo",)
    hints = (
        *("occupancy", "memoryBound", "waveLimiter", "maxMemoryClusterDWords"),
        *("amdgpu-memory-bound", "amdgpu-wave-limiter"),
    )
    records = (
        *("hasSpilledSGPRs", "hasSpilledVGPRs", "scavengeFI", "sgprForEXECCopy", "vgprForAGPRCopy", "spillPhysVGPRs"),
        *("longBranchReservedReg", "scratchReservedForDynamicVGPRs"),
    )
    mask_registers = ("$exec", "$exec_lo", "$exec_hi")
    mode_register = "$mode"
    derived_registers = frozenset({"$src_scc", "$src_vccz", "$src_execz", "$lds_direct", "$src_pops_exiting_wave_id"})
    constant_spaces = (4, 6)
    barriers = ("S_BARRIER",)
    group_opcodes = ("S_BARRIER", "DS_", "V_MFMA", "V_SMFMA", "V_WMMA", "V_SWMMA")
    exact_estimates = ("V_RCP_IFLAG_F32",)  # integer division corrects it
    lane_calls = ("G_SI_CALL",)
    has_modelled_bundles = True
    plain_registers = r"\$[sva]gpr\d"
    boolean_class = "vreg_1"
    half_registers: ClassVar = {"_lo16": 0, "_hi16": 16}

    def defies_lane_proof(self, inst: Instruction) -> bool:
        """The semantics give every S_GETPC one address, which is right only for the additions that follow it."""
        if inst.opcode.startswith("S_GETPC"):
            following = inst.next.next if inst.next and inst.next.opcode == "S_SEXT_I32_I16" else inst.next
            return not (following and _is_relative(following))
        if _is_relative(inst):
            return not _adds_to_program_counter(inst)
        return _is_beyond_one_lane(inst.opcode)

    def without_scalar_base(self, inst: Instruction) -> str | None:
        found = _WITH_SCALAR_BASE.fullmatch(inst.opcode)
        return found[1] if found and not inst.block.function.machine.has("gfx1250-insts") else None

    def depends_on_place(self, inst: Instruction) -> bool:
        return inst.info.is_terminator or _is_relative(inst)

    def settled_placeholder(self, before: Function, after: Function) -> Instruction | None:
        """A run reads the first lane, but si-fix-sgpr-copies may as well move the copy's users to the vector unit."""
        old, new = _copies_to_scalars(before), _copies_to_scalars(after)
        return next((copy for name, copy in old.items() if name not in new), None) if len(new) < len(old) else None

    def is_timing(self, inst: Instruction) -> bool:
        return inst.opcode.startswith(_TIMING) and not (inst.opcode == "S_NOP" and inst.uses)

    def problems(self, function: Function) -> Problems:
        return _check_encodings(function)

    def immediate_fields(self, inst: Instruction) -> Fields:
        specs = enumerate(inst.info.operands)
        return {at: either_sign(int(spec.kind.removeprefix("kimm"))) for at, spec in specs if "kimm" in spec.kind}

    def info_problems(self, function: Function, key: str) -> Problems:
        """The fields say by their names what they hold."""
        for field, value in function.info.items():
            if not value or value in BOOLEANS:
                continue
            if field.endswith("FI"):
                yield from check_stack_object(function, key, field, value)
            elif field.endswith("Align") and not is_alignment(value):
                yield header_error(function, key, f"'{field}' must be a power of two", field)
            elif field.endswith(("Reg", "Regs", "Copy", "VGPRs")):
                for name in value if isinstance(value, list) else [value]:
                    if not re.fullmatch(r"%\w+|\d+", str(name)):
                        yield from check_physical_register(function, key, name)

    def beyond_budget(self, function: Function) -> tuple[str, ...]:
        return _BEYOND_SMALLEST_BUDGET if any(name in function.ir.attributes for name in _BUDGET_ATTRIBUTES) else ()

    def function_info(self, function: Function) -> dict[str, Any]:
        return function.info | ({"argumentInfo": places} if (places := _argument_info(function)) else {})

    def allows(self, change: HeaderChange) -> bool | None:
        before, after, name, old, new = change
        if name == "stackSize" and change.growth < 0:  # the driver allocates scratch memory by it
            return change.changes_stack_objects()
        if name in _USUAL_REGISTERS:
            # An entry function's scratch descriptor is put high up at first, and moved down with the frame's layout.
            is_placed = old is None or (change.is_laid_out(after) and not change.is_laid_out(before))
            is_free = name == "scratchRSrcReg" and after.info.get("isEntryFunction") == "true" and is_placed
            return is_free or (old is None and new == _USUAL_REGISTERS[name])
        if name in ("ldsSize", "dynLDSAlign"):
            return change.growth > 0 and change.places_variable(_LDS)
        if name == "wwmReservedRegs":  # the prologue saves their inactive lanes
            dropped = [register for register in old or () if register not in (new or ())]
            operands = (operand for inst in after.instructions() for operand in inst.operands)
            return change.is_laid_out(after) or not any(type(each) is Reg and each.name in dropped for each in operands)
        return None

    def entry_promises(self, function: Function) -> list[Promise]:
        """One for each workitem id that arrives in a register. Several may share one."""
        from mirtool.checks.equivalence.promises import Promise

        promises, places = [], _argument_info(function)
        for axis, limit in zip("XYZ", _workitem_limits(function), strict=True):
            place = places.get(f"workItemID{axis}")
            if not isinstance(place, dict) or "reg" not in place or not str(place.get("mask", 1)).isdecimal():
                continue
            mask = int(place.get("mask", ones(32)))
            low, bits = (mask & -mask).bit_length() - 1, mask.bit_count()
            if 0 < mask <= ones(32) and mask == ones(bits) << low and limit < 1 << bits:
                promises.append(Promise((str(place["reg"]),), bits, low, ranges=((0, limit),)))
        return promises

    def float_result_bits(self, inst: Instruction) -> int | None:
        found = _FLOAT_ARITHMETIC.match(inst.opcode)
        return int(found[1]) if found else None

    def crosses_lanes(self, inst: Instruction) -> bool:
        return bool(_ACROSS_LANES.search(inst.opcode))

    def canonical_form(self, inst: Instruction) -> CanonicalForm:
        if inst.opcode.startswith("S_SETREG_IMM32"):  # S_SETREG with its source in the instruction
            return CanonicalForm(inst.opcode.replace("_IMM32", ""), word_operand=0)
        return super().canonical_form(inst)

    def order_objection(self, before: Function, after: Function) -> Objection | None:
        from .order import objection

        return objection(before, after)

    def timing(self, function: Function) -> Timing:
        from .order.timing import WaveTiming

        return WaveTiming(function)

    def legalized_fences(self, before: Function, after: Function) -> Mapping[Instruction, Instruction | None]:
        from .order import legalized_fences

        return legalized_fences(before, after, before.ir.module.text)


CHECKS = AmdgpuChecks()


def _copies_to_scalars(function: Function) -> dict[str, Instruction]:
    def is_vector(reg: Reg) -> bool | None:
        found = function.registers.register_class(reg.name) if reg.is_virtual else None
        return "sgpr" not in found.files if found and reg.name not in function.registers.types else None

    copies = (inst for inst in function.instructions() if inst.opcode in ("COPY", "PHI") and inst.defs)
    return {
        inst.defs[0].name: inst
        for inst in copies
        if is_vector(inst.defs[0]) is False and any(map(is_vector, inst.uses))
    }


@cache
def _is_beyond_one_lane(opcode: str) -> bool:
    return bool(_BEYOND_ONE_LANE.search(opcode))


def _is_relative(inst: Instruction) -> bool:
    last = inst.operands[1:3]
    is_flagged = TargetFlagged in map(type, last) and not inst.opcode.startswith("SI_PC_ADD_REL")
    return is_flagged and any("rel" in flag for each in last if isinstance(each, TargetFlagged) for flag in each.flags)


def _adds_to_program_counter(inst: Instruction) -> bool:
    earlier = inst.prev
    while earlier and (earlier.opcode == "S_SEXT_I32_I16" or _is_relative(earlier)):
        earlier = earlier.prev
    if earlier is None or not earlier.opcode.startswith("S_GETPC"):
        return False
    overlap, address = inst.block.function.machine.registers.overlap, earlier.reg(0)
    return address.is_physical and any(reg.is_physical and overlap(reg.name, address.name) for reg in inst.uses)


# Encodings


def _check_encodings(function: Function) -> Problems:
    machine = function.machine
    if not tables_apply(function) or not machine.cpu or machine.unknown_cpu:
        return
    for inst in function.instructions():
        if inst.info.is_opaque or inst.info.is_generic:
            continue
        if problem := operands_problem(function, inst.info, inst.operands):
            yield inst.error(problem)
        if inst.opcode.startswith("V_DUAL_"):
            yield from _check_dual_issue(function, inst)
        if machine.generation >= _FIRST_WITHOUT_GDS and inst.named("gds") not in (None, Imm(0)):
            yield inst.error(f"{machine.cpu} has no GDS")
        if _SCALAR_STORE_WITH_OFFSET.fullmatch(inst.opcode):
            offset = inst.named("soffset")
            if isinstance(offset, Reg) and offset.name != "$m0":
                yield error_at(inst, offset.name, "a scalar store takes its offset from $m0")


def _check_dual_issue(function: Function, inst: Instruction) -> Problems:
    """The two halves share one constant bus. The tables do not name their sources."""
    scalars = {
        ("$vcc" if use.name == "$vcc_lo" else use.name, use.sub)
        for use in inst.uses
        if (
            use.name in IMPLICIT_BUS_READS
            if use.implicit
            else use.name not in FREE_SCALARS and is_scalar(function, use)
        )
    }
    if len(scalars) > _DUAL_BUS_LIMIT:
        yield inst.error(
            f"{inst.opcode} reads {len(scalars)} scalar values, and the constant bus carries {_DUAL_BUS_LIMIT}"
        )


# What the hardware hands a function


def _argument_info(function: Function) -> dict[str, Any]:
    """The header's `argumentInfo`, with what llc fills in for a callable function."""
    stated = function.info.get("argumentInfo")
    is_callable = not function.ir.calling_convention.startswith(("amdgpu_", "spir_kernel"))
    assumed = _CALLABLE_INPUTS if is_callable else {}
    return assumed | (stated if isinstance(stated, dict) else {})


def _workitem_limits(function: Function) -> tuple[int, ...]:
    """The id on each of the three axes is less than its number."""
    stated = function.ir.attributes.get("amdgpu-flat-work-group-size", "")
    flat = re.fullmatch(r"\s*(\d{1,4})\s*,\s*(\d{1,4})\s*", stated)
    is_valid = flat and 0 < int(flat[1]) <= int(flat[2]) <= _MAX_WORKGROUP_SIZE
    limit = int(flat[2]) if flat and is_valid else _MAX_WORKGROUP_SIZE
    module = function.ir.module
    signature = module.signature(function.name) if "!reqd_work_group_size" in module.text else None
    attached = signature and signature.attributes.get("!reqd_work_group_size")
    required = module.numbers(attached[0]) if isinstance(attached, tuple) else ()
    return required if len(required) == 3 and all(required) else (limit,) * 3
