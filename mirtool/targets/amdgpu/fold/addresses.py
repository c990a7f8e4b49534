"""Addresses of stack objects and of globals: constants whose value only a later pass or the linker knows."""

from mirtool.ir import Global, Imm, Instruction, Operand, Reg, StackRef, TargetFlagged
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import OperandType, encoding_of
from mirtool.transform.dead_code import is_removable

from .frames import FRAME_ADDS, is_safe_for_frame_lowering
from .immediates import LITERAL_COST, MOVES, constant_slot, lies_in
from .registry import KNOWN_SOURCE, Use, fact, offer, rule
from .state import Folder, is_plain
from .values import Address

ADDRESS_BITS = 32
ADDRESS_TYPE = OperandType("int", ADDRESS_BITS)
ADDRESS_COST = LITERAL_COST + 1  # after literals, as an addition can take a frame index beside one
ABSOLUTE_RELOCATIONS = frozenset({"amdgpu-abs32-lo", "amdgpu-abs32-hi"})  # the others depend on where they stand


@fact("S_MOV_B32|V_MOV_B32_e32")
def moved_address(folder: Folder, inst: Instruction) -> Address | None:
    source = inst.operands[1]
    if type(source) is TargetFlagged:
        is_address = type(source.operand) is Global and ABSOLUTE_RELOCATIONS.issuperset(source.flags)
    else:
        is_address = type(source) in (StackRef, Global)
    return Address(source) if is_address and is_plain(inst) and folder.bits(inst.reg(0)) == ADDRESS_BITS else None


@offer(Address, ADDRESS_COST)
def frame_index(folder: Folder, use: Use) -> Operand | None:
    """A stack object's address goes where a literal could, and into additions."""
    address = folder.address(use.register)
    if type(address) is not StackRef or not _is_integer_source(folder, use):
        return None
    if not (_takes_literal(folder, use) or use.draft.info.name in FRAME_ADDS):
        return None
    return address if is_safe_for_frame_lowering(folder, use.inst, use.draft) else None


@offer(Address, ADDRESS_COST)
def global_address(folder: Folder, use: Use) -> Operand | None:
    """The linker fills in a literal."""
    address = folder.address(use.register)
    if type(address) is StackRef or not _is_integer_source(folder, use):
        return None
    return address if _takes_literal(folder, use) else None


@rule("COPY", KNOWN_SOURCE)
def copy_of_address(folder: Folder, inst: Instruction) -> bool:
    """A copy of an address is a move of that address."""
    address = folder.address(inst.operands[1])
    return address is not None and is_plain(inst) and become_address(folder, inst, address)


@rule("COPY")
def vector_frame_add(folder: Folder, inst: Instruction) -> bool:
    """A place in a stack object that is only wanted in a VGPR is computed there."""
    source = inst.operands[1]
    if type(source) is not Reg or source.sub or source.name[0] != "%":
        return False
    add = folder.registers.definition(source.name)
    if add is None or add.opcode != "S_ADD_I32" or len(folder.registers.uses(add.reg(0).name)) != 1:
        return False
    offset, frame = add.operands[1:3] if type(add.operands[1]) is Imm else add.operands[2:0:-1]
    if type(offset) is not Imm or type(frame) is not StackRef or not (is_plain(inst) and is_removable(add)):
        return False
    if not (folder.machine.supports("V_ADD_U32_e32") and lies_in(folder, inst.reg(0), "vgpr_32")):
        return False
    folder.replace(inst, "V_ADD_U32_e32", inst.reg(0), offset, frame)
    return True


@rule("MUBUF|FlatScratch", KNOWN_SOURCE)
def stack_access(folder: Folder, inst: Instruction) -> bool:
    """A load or store names its stack object, whose offset can then join the instruction's own."""
    info = inst.info
    position = info.index.get("saddr", info.index.get("vaddr"))
    address = None if position is None else folder.address(inst.operands[position])
    if position is None or type(address) is not StackRef:
        return False
    opcode = _stack_opcode(folder, inst)
    if opcode is None:
        return False
    folder.released[inst.reg(position).name] = None
    inst.rewrite(opcode, (*inst.operands[:position], address, *inst.operands[position + 1 :]))
    return True


def become_address(folder: Folder, inst: Instruction, address: Operand) -> bool:
    """Make `inst` a move of `address` to its result, if there is one for that kind of register."""
    for opcode, register_class in MOVES[ADDRESS_BITS]:
        if lies_in(folder, inst.reg(0), register_class):
            folder.replace(inst, opcode, inst.reg(0), address)
            return True
    return False


def _stack_opcode(folder: Folder, inst: Instruction) -> str | None:
    """The form of an access that takes a frame index for its address."""
    if "MUBUF" in inst.info.traits:
        # Frame lowering adds the frame's base through `soffset`, and takes the buffer to be the stack.
        descriptor = inst.named("srsrc")
        is_stack = type(descriptor) is Reg and descriptor.name == folder.stack_descriptor
        return inst.opcode if is_stack and inst.named("soffset") == Imm(0) and "_OFFEN" in inst.opcode else None
    if "saddr" in inst.info.index:
        return inst.opcode
    offset = inst.named("offset")  # some GPUs misread a negative one beside a scalar address
    return inst.info.related.get("scratch_ss") if type(offset) is Imm and offset.value >= 0 else None


def _is_integer_source(folder: Folder, use: Use) -> bool:
    info = use.draft.info
    if info.has_side_effects or info.is_terminator or "VOP3P" in info.traits or reads_other_lanes(use.inst):
        return False
    encoding = encoding_of(folder.machine, info)
    slot = constant_slot(folder.machine, info, use.position)
    if slot is None or use.position not in encoding.sources:
        return False
    if slot.modifiers is not None and use.draft.operands[slot.modifiers] != Imm(0):
        return False
    return slot.type == ADDRESS_TYPE or info.name in FRAME_ADDS


def _takes_literal(folder: Folder, use: Use) -> bool:
    return encoding_of(folder.machine, use.draft.info).slots[use.position].takes_literal
