"""Values that another register already has: copies, parts of a REG_SEQUENCE, reads of a lane, and `m0`.

A use of a copy reads the original, provided that every lane which it reads has the same value in both. That is so
under the same exec, and for a lane's own VGPRs wherever lanes run as threads would.
"""

from functools import cache

from mirtool.ir import NO_REGISTER, Imm, Instruction, Operand, Reg, SubRegisterIndex
from mirtool.machine import Machine
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import (
    LANE_MASK_CLASS,
    SCALAR,
    VECTOR,
    class_for_slot,
    encoding_of,
    is_scalar,
    register_files,
    signed,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .folder import WORD, Copy, Folder, Use, become_address, become_move, is_plain

TAKE_ANY_CLASS = frozenset({"COPY", "REG_SEQUENCE"})
VECTOR_ENCODINGS = frozenset({"VOP1", "VOP2", "VOPC", "VOP3", "VOP3P"})
RESTRICTED_ENCODINGS = frozenset({"SDWA", "DPP", "VINTERP", "IsMAI", "IsWMMA", "IsSWMMAC"})
REGISTER_BITS = 32
LAST_WITH_PACKED_SCALAR_PAIRS = 9  # later GPUs read one SGPR for both halves of a packed 64-bit source
M0 = "$m0"
M0_WRITERS = ("COPY", "S_MOV_B32", "SI_INIT_M0")
IMMEDIATE_BITS = 64


def copied_register(at: Folder, inst: Instruction) -> Copy | None:
    source = inst.operands[1]
    if type(source) is not Reg or source.name[0] != "%" or source.undef or not is_plain(inst):
        return None
    result, classes = inst.reg(0), at.registers.classes
    if LANE_MASK_CLASS in (classes[source.name], classes[result.name]):
        return None
    if at.machine.registers.register_class(classes[source.name]) is None:
        return None
    if not 0 < at.size(source) == at.size(result):
        return None
    return Copy(source, inst)


def copy(at: Folder, use: Use) -> Operand | None:
    """A copy within one register file is its source."""
    known = at.known[use.register.name]
    assert type(known) is Copy
    source = part_of_source(at, known, use.register)
    return source if source is not None and can_stand_in(at, use, source, known.inst) else None


def scalar_copy(at: Folder, use: Use) -> Operand | None:
    """A vector instruction can read an SGPR in place of its copy in a VGPR.

    Only under the same exec: a lane that has left a loop keeps its copy, while the SGPR moves on.
    """
    known = at.known[use.register.name]
    assert type(known) is Copy
    if register_files(at.function, known.source.name) != SCALAR:
        return None
    source = part_of_source(at, known, use.register)
    if source is None or (_slot_class(use) is None and use.inst.opcode not in TAKE_ANY_CLASS):
        return None
    if register_files(at.function, use.register.name) != VECTOR or at.size(source) < REGISTER_BITS:
        return None
    return source if _takes_sgpr(at, use) and at.lanes.same(known.inst, use.inst) else None


def can_stand_in(at: Folder, use: Use, source: Reg, copier: Instruction) -> bool:
    """Whether the use can read `source`, which `copier` put in the register that it reads now."""
    wanted, classes = _slot_class(use), at.registers.classes
    if wanted is None and use.inst.opcode not in TAKE_ANY_CLASS:
        return False
    files = _shared_files(at.machine, classes[use.register.name], classes[source.name], source.sub, wanted)
    if files is None:
        return False
    return files == SCALAR or _has_same_value_in_lanes(at, source, copier, use.inst)


def part_of_source(at: Folder, known: Copy, register: Reg) -> Reg | None:
    """The part of a copy's source that a use of the copy reads."""
    outer, inner = known.source.sub, register.sub
    if not (outer and inner):
        return Reg(known.source.name, outer or inner)
    part = at.machine.registers.compose(outer, inner)
    return Reg(known.source.name, part) if part else None


def _slot_class(use: Use) -> str | None:
    specs = use.draft.info.operands
    return specs[use.position].register_class if use.position < len(specs) else None


@cache
def _shared_files(machine: Machine, old: str, new: str, sub: str | None, wanted: str | None) -> frozenset[str] | None:
    """The files of class `old`, if class `new` lies in just those once it is narrowed to suit the slot."""
    table, needed = machine.registers, class_for_slot(machine, new, sub, wanted)
    before, after = table.register_class(old), table.register_class(needed) if needed else None
    files = before.files if before else frozenset()
    return files if after and after.files == files else None


def _has_same_value_in_lanes(at: Folder, source: Reg, copier: Instruction, user: Instruction) -> bool:
    """A lane's own VGPRs change only while it is active, unless code writes or reads across lanes."""
    if at.lanes.same(copier, user):
        return True
    definition = at.registers.definition(source.name)
    if definition is None or reads_other_lanes(definition) or reads_other_lanes(user):
        return False
    return at.lanes.are_threads


def _takes_sgpr(at: Folder, use: Use) -> bool:
    info = use.draft.info
    if info.name == "COPY":
        result = use.inst.reg(0)
        files = register_files(at.function, result.name)
        return files == VECTOR or (files == SCALAR and at.size(result) == at.size(use.register))
    if "IsMAI" in info.traits and not at.machine.has("gfx90a-insts"):  # gfx908 fills AGPRs from VGPRs only
        return False
    if info.traits.isdisjoint(VECTOR_ENCODINGS) or not info.traits.isdisjoint(RESTRICTED_ENCODINGS):
        return False
    is_packed_pair = "VOP3P" in info.traits and at.size(use.register) > REGISTER_BITS
    if is_packed_pair and at.machine.generation > LAST_WITH_PACKED_SCALAR_PAIRS:
        return False
    is_source = use.position in encoding_of(at.machine, info).sources
    return is_source and info.operands[use.position].tied_to is None and not reads_other_lanes(use.inst)


def sequence_part(at: Folder, use: Use) -> Operand | None:
    """A part of a REG_SEQUENCE is the register that it was made from."""
    if use.register.sub is None or at.constant_in(use.register, use.inst):
        return None
    sequence = at.registers.definition(use.register.name)
    if sequence is None or sequence.opcode != "REG_SEQUENCE":
        return None
    source = _input_at(at, sequence, use.register.sub)
    return source if source is not None and can_stand_in(at, use, source, sequence) else None


def _input_at(at: Folder, sequence: Instruction, sub: str) -> Reg | None:
    """The input, or the part of one, that alone makes up the sub-register `sub`."""
    table = at.machine.registers
    wanted = table.sub_index(sub)
    if wanted is None or wanted.offset < 0 or wanted.size < REGISTER_BITS:
        return None
    touched = []
    for operand, place in zip(sequence.operands[1::2], sequence.operands[2::2], strict=False):
        index = table.sub_index(place.name) if type(place) is SubRegisterIndex else None
        if index is None or index.offset < 0:
            return None
        if index.offset < wanted.offset + wanted.size and wanted.offset < index.offset + index.size:
            touched.append((operand, index))
    if len(touched) != 1:
        return None
    source, index = touched[0]
    if type(source) is not Reg or not source.is_virtual or source.undef or at.size(source) != index.size:
        return None
    offset = wanted.offset - index.offset
    if offset < 0 or offset + wanted.size > index.size:
        return None
    if wanted.size == index.size:
        return Reg(source.name, source.sub)
    inner = _index_of(at.machine, offset, wanted.size)
    return part_of_source(at, Copy(source, sequence), Reg(source.name, inner)) if inner else None


@cache
def _index_of(machine: Machine, offset: int, size: int) -> str | None:
    table = machine.registers
    for name in table.sub_index_names:
        index = table.sub_index(name)
        if index is not None and (index.offset, index.size) == (offset, size):
            return name
    return None


@rule("V_READLANE_B32", "V_READFIRSTLANE_B32")
def uniform_lane_read(at: Folder) -> Replacement:
    """Under the exec that wrote the VGPR, a lane holds the scalar or was never written."""
    inst = at.inst
    vector = inst.operands[1]
    if type(vector) is not Reg or vector.undef or vector.name not in at.known or not is_plain(inst):
        return None
    definition = at.registers.definition(vector.name)
    if definition is None or not at.lanes.same(definition, inst):
        return None
    if constant := at.constant_in(vector, inst):
        return become_move(at, constant)
    if address := at.address(vector):
        return become_address(at, address)
    known = at.known[vector.name]
    source = part_of_source(at, known, vector) if type(known) is Copy else None
    if source is None or not is_scalar(at.function, source):
        return None
    return at.rewrite("COPY", inst.reg(0), source)


@rule(*M0_WRITERS)
def redundant_m0(at: Folder) -> Replacement:
    """A write of the value that an earlier one in the block has left in m0 does nothing."""
    inst = at.inst
    first = inst.operands[0]
    if inst.info.def_count and (type(first) is not Reg or first.name != M0):
        return None
    value = _put_in_m0(at, inst)
    if value is None or inst.prev is None or any(key != "debug-location" for key, _ in inst.attributes):
        return None
    held_after = at.m0_after
    earlier: Instruction | None = inst.prev
    while earlier is not None and earlier not in held_after and not _ends_m0(earlier):
        earlier = earlier.prev
    if earlier is None or value != (held_after.get(earlier) or _put_in_m0(at, earlier)):
        return None
    held_after[inst.prev] = value
    at.release_sources(inst)
    inst.erase()
    return IN_PLACE


def _put_in_m0(at: Folder, inst: Instruction) -> Operand | None:
    """The constant or the virtual SGPR that the instruction puts in m0 for later ones to read."""
    if inst.opcode not in M0_WRITERS or inst.info.is_opaque or inst.in_bundle or not is_plain(inst):
        return None
    if [(written.name, written.dead) for written in inst.defs] != [(M0, False)]:
        return None
    source = inst.operands[inst.info.def_count]
    if (number := at.number(source, inst, WORD)) is not None:
        return Imm(number)
    if type(source) is Reg and source.is_virtual and not source.undef and is_scalar(at.function, source):
        return Reg(source.name, source.sub)
    return None


def _ends_m0(inst: Instruction) -> bool:
    """Whether the instruction may write m0, or says that it is the last to read it."""
    info = inst.info
    if inst.is_debug:
        return False
    if info.is_opaque or info.is_call or M0 in info.implicit_defs or inst.opcode.startswith("INLINEASM"):
        return True
    return any(reg.name.startswith(M0) and (reg.is_def or reg.kill) for reg in inst.operands if type(reg) is Reg)


def keep_debug_values(at: Folder) -> None:
    """What this cannot describe becomes `$noreg` when the function is printed."""
    registers = at.registers
    for name in filter(registers.debug_uses, at.known):
        if not registers.defs(name):
            for inst in list(registers.debug_uses(name)):
                if inst.opcode == "DBG_VALUE" and (location := _other_location(at, inst)) is not None:
                    inst.set_operand(0, location)


def _other_location(at: Folder, inst: Instruction) -> Operand | None:
    if len(inst.operands) < 2:
        return None
    register, indirection = inst.operands[:2]
    if type(register) is not Reg or type(indirection) is not Reg or indirection.name != NO_REGISTER:
        return None
    if constant := at.constant_in(register, inst):
        return Imm(signed(constant.value, constant.bits)) if constant.bits <= IMMEDIATE_BITS else None
    known = at.known.get(register.name)
    source = part_of_source(at, known, register) if type(known) is Copy else None
    if source is None or not at.registers.defs(source.name):
        return None
    current = at.registers.classes[source.name]
    if class_for_slot(at.machine, current, source.sub, None) != current:
        return None
    # An SGPR may have moved on since a lane took its copy.
    is_same_file = register_files(at.function, source.name) == register_files(at.function, register.name)
    return register._replace(name=source.name, sub=source.sub) if is_same_file else None
