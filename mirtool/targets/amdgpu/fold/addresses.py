"""Addresses of stack objects and of globals: constants whose value only a later pass or the linker knows.

One goes only where any value would fit, and a frame index only where llc's frame lowering can finish the instruction.
"""

import re

from mirtool.ir import ExternalSymbol, Global, Imm, Instruction, Operand, Reg, StackRef, TargetFlagged
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import VECTOR, OperandType, encoding_of, register_files, sharing_problem
from mirtool.transform.dead_code import is_removable
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .folder import WORD, Address, Draft, Folder, Use, become_address, is_plain, lies_in
from .immediates import constant_slot

ADDRESS_TYPE = OperandType("int", WORD)
ABSOLUTE_RELOCATIONS = frozenset({"amdgpu-abs32-lo", "amdgpu-abs32-hi"})  # the others depend on where they stand
# Frame lowering takes these apart, to merge the object's offset with the other source.
FRAME_ADDS = frozenset(
    {"S_ADD_I32", "S_ADD_U32", "V_ADD_U32_e32", "V_ADD_U32_e64", "V_ADD_CO_U32_e32", "V_ADD_CO_U32_e64"}
)
LOOK_AHEAD = 32  # instructions; the bound keeps the pass linear


def moved_address(at: Folder, inst: Instruction) -> Address | None:
    source = inst.operands[1]
    if type(source) is TargetFlagged:
        is_address = type(source.operand) is Global and ABSOLUTE_RELOCATIONS.issuperset(source.flags)
    else:
        is_address = type(source) in (StackRef, Global)
    return Address(source) if is_address and is_plain(inst) and at.size(inst.reg(0)) == WORD else None


def frame_index(at: Folder, use: Use) -> Operand | None:
    """A stack object's address goes where a literal could, and into additions."""
    address = at.address(use.register)
    if type(address) is not StackRef or not _is_integer_source(at, use):
        return None
    if not (_takes_literal(at, use) or use.draft.info.name in FRAME_ADDS):
        return None
    return address if is_safe_for_frame_lowering(at, use.inst, use.draft) else None


def global_address(at: Folder, use: Use) -> Operand | None:
    """The linker fills in a literal."""
    address = at.address(use.register)
    if type(address) is StackRef or not _is_integer_source(at, use):
        return None
    return address if _takes_literal(at, use) else None


@rule("COPY")
def copy_of_address(at: Folder) -> Replacement:
    """A copy of an address is a move of that address."""
    address = at.address(at.inst.operands[1])
    return become_address(at, address) if address is not None and is_plain(at.inst) else None


@rule("COPY")
def vector_frame_add(at: Folder) -> Replacement:
    """A place in a stack object that is only wanted in a VGPR is computed there."""
    source = at.inst.operands[1]
    if type(source) is not Reg or source.sub or source.name[0] != "%":
        return None
    add = at.registers.definition(source.name)
    if add is None or add.opcode != "S_ADD_I32" or len(at.registers.uses(add.reg(0).name)) != 1:
        return None
    offset, frame = add.operands[1:3] if type(add.operands[1]) is Imm else add.operands[2:0:-1]
    if type(offset) is not Imm or type(frame) is not StackRef or not (is_plain(at.inst) and is_removable(add)):
        return None
    if not (at.machine.supports("V_ADD_U32_e32") and lies_in(at, at.inst.reg(0), "vgpr_32")):
        return None
    return at.rewrite("V_ADD_U32_e32", at.inst.reg(0), offset, frame)


@rule(re.compile("MUBUF|FlatScratch"))
def stack_access(at: Folder) -> Replacement:
    """A load or store names its stack object, whose offset can then join the instruction's own."""
    inst = at.inst
    info = inst.info
    position = info.index.get("saddr", info.index.get("vaddr"))
    address = None if position is None else at.address(inst.operands[position])
    if position is None or type(address) is not StackRef:
        return None
    opcode = _stack_opcode(at, inst)
    if opcode is None:
        return None
    at.released[inst.reg(position).name] = None
    inst.rewrite(opcode, (*inst.operands[:position], address, *inst.operands[position + 1 :]))
    return IN_PLACE


def _stack_opcode(at: Folder, inst: Instruction) -> str | None:
    """The form of an access that takes a frame index for its address."""
    if "MUBUF" in inst.info.traits:
        # Frame lowering adds the frame's base through `soffset`, and takes the buffer to be the stack.
        descriptor = inst.named("srsrc")
        is_stack = type(descriptor) is Reg and descriptor.name == at.stack_descriptor
        return inst.opcode if is_stack and inst.named("soffset") == Imm(0) and "_OFFEN" in inst.opcode else None
    if "saddr" in inst.info.index:
        return inst.opcode
    offset = inst.named("offset")  # some GPUs misread a negative one beside a scalar address
    return inst.info.related.get("scratch_ss") if type(offset) is Imm and offset.value >= 0 else None


def _is_integer_source(at: Folder, use: Use) -> bool:
    info = use.draft.info
    if info.has_side_effects or info.is_terminator or "VOP3P" in info.traits or reads_other_lanes(use.inst):
        return False
    encoding = encoding_of(at.machine, info)
    slot = constant_slot(at.machine, info, use.position)
    if slot is None or use.position not in encoding.sources:
        return False
    if slot.modifiers is not None and use.draft.operands[slot.modifiers] != Imm(0):
        return False
    return slot.type == ADDRESS_TYPE or info.name in FRAME_ADDS


def _takes_literal(at: Folder, use: Use) -> bool:
    return encoding_of(at.machine, use.draft.info).slots[use.position].takes_literal


def has_room_beside_frame_index(at: Folder, draft: Draft) -> bool:
    """A frame index may become a literal or an SGPR, so it counts as a literal, except in a plain addition."""
    encoding = encoding_of(at.machine, draft.info)
    frames = [position for position in encoding.sources if type(draft.operands[position]) is StackRef]
    if draft.info.name in FRAME_ADDS and len(frames) == 1:
        (other,) = (draft.operands[position] for position in encoding.sources if position not in frames)
        if type(other) is Imm:
            return True
        if type(other) is Reg and "VOP3" in draft.info.traits and register_files(at.function, other.name) == VECTOR:
            return True
    if not all(encoding.slots[position].takes_literal for position in frames):
        return False
    operands = [ExternalSymbol(str(operand)) if type(operand) is StackRef else operand for operand in draft.operands]
    return sharing_problem(at.function, draft.info, operands) is None


def is_safe_for_frame_lowering(at: Folder, inst: Instruction, draft: Draft) -> bool:
    """Regrouping an addition keeps the sum, but not the carry or the clamping."""
    if draft.info.name not in FRAME_ADDS:
        return True
    if "clamp" in draft.info.index and draft.operands[draft.info.index["clamp"]] != Imm(0):
        return False
    carries = (operand for operand in draft.operands[1:] if type(operand) is Reg and operand.is_def)
    return not any(_may_be_read(at, inst, carry) for carry in carries)


def _may_be_read(at: Folder, inst: Instruction, result: Reg) -> bool:
    if result.dead:
        return False
    if result.is_virtual:
        return bool(at.registers.uses(result.name))
    overlap = at.machine.registers.overlap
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
