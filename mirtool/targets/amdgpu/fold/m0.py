"""Writes of `m0` that leave it as it is."""

from weakref import WeakKeyDictionary

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.targets.amdgpu.legality import is_scalar

from .registry import rule
from .results import WORD
from .state import Folder, is_plain

M0 = "$m0"
WRITERS = ("COPY", "S_MOV_B32", "SI_INIT_M0")

# What m0 holds after the instruction before an erased write, so that no stretch is searched twice.
_HELD_AFTER: WeakKeyDictionary[Folder, dict[Instruction, Operand]] = WeakKeyDictionary()


@rule("|".join(WRITERS))
def redundant_m0(folder: Folder, inst: Instruction) -> bool:
    """A write of the value that an earlier one in the block has left in m0 does nothing."""
    first = inst.operands[0]
    if inst.info.def_count and (type(first) is not Reg or first.name != M0):
        return False
    value = _written_value(folder, inst)
    if value is None or inst.prev is None or any(key != "debug-location" for key, _ in inst.attributes):
        return False
    held_after = _HELD_AFTER.setdefault(folder, {})
    earlier: Instruction | None = inst.prev
    while earlier is not None and earlier not in held_after and not _ends_value(earlier):
        earlier = earlier.prev
    if earlier is None or value != (held_after.get(earlier) or _written_value(folder, earlier)):
        return False
    held_after[inst.prev] = value
    folder.release_sources(inst)
    inst.erase()
    return True


def _written_value(folder: Folder, inst: Instruction) -> Operand | None:
    """The constant or the virtual SGPR that the instruction puts in m0 for later ones to read."""
    if inst.opcode not in WRITERS or inst.info.is_opaque or inst.in_bundle or not is_plain(inst):
        return None
    if [(written.name, written.dead) for written in inst.defs] != [(M0, False)]:
        return None
    source = inst.operands[inst.info.def_count]
    if (number := folder.number(source, inst, WORD)) is not None:
        return Imm(number)
    if type(source) is Reg and source.is_virtual and not source.undef and is_scalar(folder.function, source):
        return Reg(source.name, source.sub)
    return None


def _ends_value(inst: Instruction) -> bool:
    """Whether the instruction may write m0, or says that it is the last to read it."""
    info = inst.info
    if inst.is_debug:
        return False
    if info.is_opaque or info.is_call or M0 in info.implicit_defs or inst.opcode.startswith("INLINEASM"):
        return True
    return any(reg.name.startswith(M0) and (reg.is_def or reg.kill) for reg in inst.operands if type(reg) is Reg)
