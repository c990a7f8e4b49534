"""Copies: a use of the copy reads the original."""

from functools import cache

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Machine
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import LANE_MASK_CLASS, SCALAR, VECTOR, class_for_slot, encoding_of, register_files

from .registry import Use, fact, offer
from .state import Folder, is_plain
from .substitution import FREE
from .values import Copy

TAKE_ANY_CLASS = frozenset({"COPY", "REG_SEQUENCE"})
VECTOR_ENCODINGS = frozenset({"VOP1", "VOP2", "VOPC", "VOP3", "VOP3P"})
RESTRICTED_ENCODINGS = frozenset({"SDWA", "DPP", "VINTERP", "IsMAI", "IsWMMA", "IsSWMMAC"})
REGISTER_BITS = 32
BUS_COST = 1
LAST_WITH_PACKED_SCALAR_PAIRS = 9  # later GPUs read one SGPR for both halves of a packed 64-bit source


@fact("COPY|S_MOV_B32|S_MOV_B64|V_MOV_B32_e32|V_MOV_B64_PSEUDO")
def copied_register(folder: Folder, inst: Instruction) -> Copy | None:
    source = inst.operands[1]
    if type(source) is not Reg or source.name[0] != "%" or source.undef or not is_plain(inst):
        return None
    result, classes = inst.reg(0), folder.registers.classes
    if LANE_MASK_CLASS in (classes[source.name], classes[result.name]):
        return None
    if folder.machine.registers.register_class(classes[source.name]) is None:
        return None
    if not 0 < folder.bits(source) == folder.bits(result):
        return None
    return Copy(source, inst)


@offer(Copy, FREE)
def copy(folder: Folder, use: Use) -> Operand | None:
    """A copy within one register file is its source."""
    known = folder.known[use.register.name]
    assert type(known) is Copy
    source = part_of_source(folder, known, use.register)
    return source if source is not None and can_stand_in(folder, use, source, known.inst) else None


@offer(Copy, BUS_COST)
def scalar_copy(folder: Folder, use: Use) -> Operand | None:
    """A vector instruction can read an SGPR in place of its copy in a VGPR.

    Only under the same exec: a lane that has left a loop keeps its copy, while the SGPR moves on.
    """
    known = folder.known[use.register.name]
    assert type(known) is Copy
    if register_files(folder.function, known.source.name) != SCALAR:
        return None
    source = part_of_source(folder, known, use.register)
    if source is None or (_slot_class(use) is None and use.inst.opcode not in TAKE_ANY_CLASS):
        return None
    if register_files(folder.function, use.register.name) != VECTOR or folder.bits(source) < REGISTER_BITS:
        return None
    return source if _takes_sgpr(folder, use) and folder.lanes.same(known.inst, use.inst) else None


def can_stand_in(folder: Folder, use: Use, source: Reg, copier: Instruction) -> bool:
    """Whether the use can read `source`, which `copier` put in the register that it reads now."""
    wanted, classes = _slot_class(use), folder.registers.classes
    if wanted is None and use.inst.opcode not in TAKE_ANY_CLASS:
        return False
    files = _shared_files(folder.machine, classes[use.register.name], classes[source.name], source.sub, wanted)
    if files is None:
        return False
    return files == SCALAR or _has_same_value_in_lanes(folder, source, copier, use.inst)


def part_of_source(folder: Folder, known: Copy, register: Reg) -> Reg | None:
    """The part of a copy's source that a use of the copy reads."""
    outer, inner = known.source.sub, register.sub
    if not (outer and inner):
        return Reg(known.source.name, outer or inner)
    part = folder.machine.registers.compose(outer, inner)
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


def _has_same_value_in_lanes(folder: Folder, source: Reg, copier: Instruction, user: Instruction) -> bool:
    """A lane's own VGPRs change only while it is active, unless code writes or reads across lanes."""
    if folder.lanes.same(copier, user):
        return True
    definition = folder.registers.definition(source.name)
    if definition is None or reads_other_lanes(definition) or reads_other_lanes(user):
        return False
    return folder.lanes.are_threads


def _takes_sgpr(folder: Folder, use: Use) -> bool:
    info = use.draft.info
    if info.name == "COPY":
        result = use.inst.reg(0)
        files = register_files(folder.function, result.name)
        return files == VECTOR or (files == SCALAR and folder.bits(result) == folder.bits(use.register))
    if "IsMAI" in info.traits and not folder.machine.has("gfx90a-insts"):  # gfx908 fills AGPRs from VGPRs only
        return False
    if info.traits.isdisjoint(VECTOR_ENCODINGS) or not info.traits.isdisjoint(RESTRICTED_ENCODINGS):
        return False
    is_packed_pair = "VOP3P" in info.traits and folder.bits(use.register) > REGISTER_BITS
    if is_packed_pair and folder.machine.generation > LAST_WITH_PACKED_SCALAR_PAIRS:
        return False
    is_source = use.position in encoding_of(folder.machine, info).sources
    return is_source and info.operands[use.position].tied_to is None and not reads_other_lanes(use.inst)
