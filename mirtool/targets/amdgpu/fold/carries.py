"""Before gfx10 an addition with a carry takes a literal only in its short encoding, which writes the carry to vcc."""

from weakref import WeakKeyDictionary

from mirtool.analysis.liveness import LiveRegisters
from mirtool.ir import Block, Builder, Imm, Instruction, Operand, Property, Reg, complete_operands
from mirtool.targets.amdgpu.legality import draft_fits, signed

from .registry import KNOWN_SOURCE, rule
from .state import Folder, is_plain

VCC = "$vcc"
WORD = 32

# For each block asked about, the instructions after which vcc is free. No rule makes a value in vcc live longer.
_FREE_AFTER: WeakKeyDictionary[Folder, dict[Block, set[Instruction]]] = WeakKeyDictionary()


@rule("V_ADD_CO_U32_e64|V_SUB_CO_U32_e64|V_SUBREV_CO_U32_e64", KNOWN_SOURCE)
def shrink_carry(folder: Folder, inst: Instruction) -> bool:
    if "e32" not in inst.info.related:
        return False
    first, second = (inst.operands[inst.info.index[name]] for name in ("src0", "src1"))
    reverse = folder.machine.opcode(inst.info.related["commuted"])
    assert reverse is not None
    return _shrink(folder, inst, inst.info.related["e32"], first, second) or _shrink(
        folder, inst, reverse.related["e32"], second, first
    )


def _shrink(folder: Folder, inst: Instruction, opcode: str, source: Operand, other: Operand) -> bool:
    literal = _literal(folder, inst, source)
    if literal is None or type(source) is not Reg or inst.named("clamp") != Imm(0) or not is_plain(inst):
        return False
    carry, registers = inst.reg(1), folder.registers
    if not carry.is_virtual:
        return False
    is_read = bool(registers.uses(carry.name))
    if is_read and len(registers.uses(source.name)) > 1:  # the copy out of vcc would come, and no move would go
        return False
    info = folder.machine.opcode(opcode)
    operands = complete_operands(folder.machine, opcode, (inst.reg(0), literal, other), () if is_read else (VCC,))
    if info is None or not draft_fits(folder.function, info, operands) or not _is_vcc_free_after(folder, inst):
        return False
    folder.released[source.name] = None
    inst.operand_comments = ()
    inst.rewrite(opcode, operands)
    if is_read:
        Builder.after(inst).emit("COPY", carry.name, Reg(VCC, kill=True))
    return True


def _literal(folder: Folder, inst: Instruction, source: Operand) -> Operand | None:
    constant = folder.constant(source, inst)
    return Imm(signed(constant.value, WORD)) if constant and constant.bits == WORD else None


def _is_vcc_free_after(folder: Folder, inst: Instruction) -> bool:
    blocks = _FREE_AFTER.setdefault(folder, {})
    if inst.block not in blocks:
        blocks[inst.block] = _vcc_free_after(inst.block)
    return inst in blocks[inst.block]


def _vcc_free_after(block: Block) -> set[Instruction]:
    function, live = block.function, LiveRegisters(block)
    vcc = function.machine.registers.units(VCC)
    if block.successors and not function.has(Property.TRACKS_LIVENESS):
        live.units |= vcc
    free = set()
    for inst in reversed(block):
        if not live.is_live(VCC):
            free.add(inst)
        live.step_back(inst)
        if inst.info.is_opaque:
            live.units |= vcc
    return free
