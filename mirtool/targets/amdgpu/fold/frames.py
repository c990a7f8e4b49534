"""Which instructions with a frame index llc's frame lowering can finish."""

from mirtool.ir import ExternalSymbol, Imm, Instruction, Reg, StackRef
from mirtool.targets.amdgpu.legality import VECTOR, encoding_of, register_files, sharing_problem

from .registry import Draft
from .state import Folder

# Frame lowering takes these apart, to merge the object's offset with the other source.
FRAME_ADDS = frozenset(
    {"S_ADD_I32", "S_ADD_U32", "V_ADD_U32_e32", "V_ADD_U32_e64", "V_ADD_CO_U32_e32", "V_ADD_CO_U32_e64"}
)
LOOK_AHEAD = 32  # instructions; the bound keeps the pass linear


def has_room_beside_frame_index(folder: Folder, draft: Draft) -> bool:
    """A frame index may become a literal or an SGPR, so it counts as a literal, except in a plain addition."""
    encoding = encoding_of(folder.machine, draft.info)
    frames = [position for position in encoding.sources if type(draft.operands[position]) is StackRef]
    if draft.info.name in FRAME_ADDS and len(frames) == 1:
        (other,) = (draft.operands[position] for position in encoding.sources if position not in frames)
        if type(other) is Imm:
            return True
        if type(other) is Reg and "VOP3" in draft.info.traits and register_files(folder.function, other.name) == VECTOR:
            return True
    if not all(encoding.slots[position].takes_literal for position in frames):
        return False
    operands = [ExternalSymbol(str(operand)) if type(operand) is StackRef else operand for operand in draft.operands]
    return sharing_problem(folder.function, draft.info, operands) is None


def is_safe_for_frame_lowering(folder: Folder, inst: Instruction, draft: Draft) -> bool:
    """Regrouping an addition keeps the sum, but not the carry or the clamping."""
    if draft.info.name not in FRAME_ADDS:
        return True
    if "clamp" in draft.info.index and draft.operands[draft.info.index["clamp"]] != Imm(0):
        return False
    carries = (operand for operand in draft.operands[1:] if type(operand) is Reg and operand.is_def)
    return not any(_may_be_read(folder, inst, carry) for carry in carries)


def _may_be_read(folder: Folder, inst: Instruction, result: Reg) -> bool:
    if result.dead:
        return False
    if result.is_virtual:
        return bool(folder.registers.uses(result.name))
    overlap = folder.machine.registers.overlap
    later = inst.next
    remaining = LOOK_AHEAD
    while later is not None:
        if not later.is_debug:
            remaining -= 1
            if not remaining or later.info.is_opaque:
                return True
            if any(not use.is_virtual and overlap(use.name, result.name) for use in later.uses):
                return True
            if any(written.name == result.name for written in later.defs):
                return False
        later = later.next
    return bool(inst.block.successors)
