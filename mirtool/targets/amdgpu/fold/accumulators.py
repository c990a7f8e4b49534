"""AGPRs, the accumulators of matrix instructions: constants go straight in, and values stay there.

The rules that keep a value in AGPRs change only classes, and add copies beside the ones that they bypass. So each
lane is written where it was before, which matters because a matrix instruction also writes inactive lanes.
"""

import re
from functools import cache

from mirtool.ir import Block, Builder, Imm, Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import (
    VECTOR,
    OperandType,
    class_for_slot,
    encoding_of,
    is_inline,
    register_files,
    signed,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .folder import Constant, Folder, is_plain

ACCUMULATOR = frozenset({"agpr"})
EITHER = ACCUMULATOR | VECTOR
WRITE, READ = "V_ACCVGPR_WRITE_B32_e64", "V_ACCVGPR_READ_B32_e64"
MOVES = {ACCUMULATOR: WRITE, EITHER: "AV_MOV_B32_IMM_PSEUDO"}
WORD = OperandType("int", 32)
LOADS = r"(GLOBAL|FLAT|SCRATCH|T?BUFFER|IMAGE)_(LOAD|SAMPLE)\w*|DS_READ\w*"


def written_constant(at: Folder, inst: Instruction) -> Constant | None:
    bits = at.size(inst.reg(0))
    value = at.number(inst.operands[1], inst, bits) if bits and is_plain(inst) else None
    return None if value is None else Constant.of(value, bits)


@rule("COPY")
def accumulator_constant(at: Folder) -> Replacement:
    """An inline constant needs no VGPR on its way to an AGPR."""
    inst = at.inst
    value = _inline_word(at, inst.operands[1], inst)
    if value is None or not is_plain(inst) or at.size(inst.reg(0)) != WORD.bits:
        return None
    opcode = MOVES.get(_files(at, inst.reg(0)))
    if opcode is None or not at.machine.has("mai-insts"):
        return None
    return at.rewrite(opcode, inst.reg(0), value)


@rule(re.compile(r"V_MFMA_\w+"))
def accumulator_splat(at: Folder) -> Replacement:
    """An inline constant stands for an accumulator that holds it in every element."""
    inst = at.inst
    machine = at.machine
    info = machine.opcode(inst.info.related.get("early_clobber", inst.opcode))
    if info is None or "src2" not in info.index or machine.has("mfma-inline-literal-bug") or not is_plain(inst):
        return None
    position = info.index["src2"]
    addend, element = inst.operands[position], encoding_of(machine, info).slots[position].type
    if type(addend) is not Reg or element is None or info.operands[position].tied_to is not None:
        return None
    # Each lane reads only its own accumulator, so the constant holds under any exec.
    definition = at.registers.definition(addend.name)
    constant = at.constant_in(addend, definition) if definition else None
    value = _repeated(constant, element.bits) if constant else None
    if value is None or not is_inline(machine, value, element):
        return None
    operands = list(inst.operands)
    operands[0] = inst.reg(0)._replace(early_clobber=info.operands[0].early_clobber)
    operands[position] = Imm(value)
    at.released[addend.name] = None
    inst.rewrite(info.name, operands)
    return IN_PLACE


@rule("PHI")
def accumulator_phi(at: Folder) -> Replacement:
    """A PHI of values that come from AGPRs merges them there, and the copy to a VGPR follows it."""
    inst = at.inst
    result = inst.reg(0)
    if result.name not in at.from_accumulators:
        return None
    wanted = _accumulator_class(at, result)
    if wanted is None or any(value.undef or not value.is_virtual for value, _ in inst.incoming):
        return None
    merged = at.registers.new(wanted)
    operands: list[Operand] = [Reg(merged, is_def=True)]
    for value, block in inst.incoming:
        operands += [_in_accumulator(at, value, wanted, block, block.first_terminator), block.ref]
    inst.rewrite(operands=operands)
    Builder.after(at.last_phis[inst.block]).emit("COPY", result, Reg(merged))
    return IN_PLACE


@rule("REG_SEQUENCE")
def accumulator_sequence(at: Folder) -> Replacement:
    """A tuple is put together in AGPRs if its parts come from there or it is going there."""
    inst = at.inst
    if (wanted := _class_for_users(at, inst)) is None:
        return None
    parts = [inst.reg(position) for position in range(1, len(inst.operands), 2)]
    part_classes = [_accumulator_class(at, part) for part in parts]
    if None in part_classes or any(part.undef for part in parts):
        return None
    found = [_is_accumulator(at, part) or _reading(at, part) is not None for part in parts]
    constants = [_inline_word(at, part, inst) is not None for part in parts]
    if not (all(found) or (any(found + constants) and _is_only_copied_in(at, inst))):
        return None
    operands = list(inst.operands)
    for number, (part, part_class) in enumerate(zip(parts, part_classes, strict=True)):
        assert part_class is not None
        operands[1 + 2 * number] = _in_accumulator(at, part, part_class, inst.block, inst)
    at.registers.set_class(inst.reg(0).name, wanted)
    inst.rewrite(operands=operands)
    return IN_PLACE


@rule("COPY")
def accumulator_copy(at: Folder) -> Replacement:
    """A copy of an AGPR stays in AGPRs if all its readers take one, as stores do from gfx90a on."""
    if not _is_accumulator(at, at.inst.reg(1)):
        return None
    wanted = _class_for_users(at, at.inst)
    if wanted is None:
        return None
    at.registers.set_class(at.inst.reg(0).name, wanted)
    return IN_PLACE


@rule("COPY")
def accumulator_round_trip(at: Folder) -> Replacement:
    """A copy back to AGPRs bypasses a VGPR that others still need."""
    inst = at.inst
    if not _is_accumulator(at, inst.reg(0)) or not is_plain(inst):
        return None
    source = inst.reg(1)
    wanted = _accumulator_class(at, source) if _reading(at, source) else None
    if wanted is None:
        return None
    inst.set_operand(1, _in_accumulator(at, source, wanted, inst.block, inst))
    return IN_PLACE


@rule(re.compile(LOADS))
def accumulator_load(at: Folder) -> Replacement:
    """From gfx90a on, a load whose result is only copied to AGPRs can write them itself."""
    inst = at.inst
    if inst.info.def_count != 1 or _free_slot(at.machine, inst.info) != 0:
        return None
    wanted = _class_for_users(at, inst)
    if wanted is None or not _is_only_copied_in(at, inst):
        return None
    at.registers.set_class(inst.reg(0).name, wanted)
    return IN_PLACE


def _repeated(constant: Constant, bits: int) -> int | None:
    elements = {signed(constant.value >> low, bits) for low in range(0, constant.bits, bits)}
    return elements.pop() if len(elements) == 1 else None


def _inline_word(at: Folder, operand: Operand, user: Instruction) -> int | None:
    constant = at.constant_in(operand, user)
    if constant is None or constant.bits != WORD.bits:
        return None
    value = signed(constant.value, WORD.bits)
    return value if is_inline(at.machine, value, WORD) else None


def _files(at: Folder, register: Reg) -> frozenset[str]:
    return register_files(at.function, register.name)


def _is_accumulator(at: Folder, register: Reg) -> bool:
    return _files(at, register) == ACCUMULATOR


def _accumulator_class(at: Folder, register: Reg) -> str | None:
    """The class of AGPRs that is as wide as a virtual VGPR or AGPR, or its part."""
    if not register.is_virtual or _files(at, register) not in (VECTOR, ACCUMULATOR, EITHER):
        return None
    bits = at.size(register)
    alignment = "_align2" if at.machine.has("gfx90a-insts") else ""
    name = "agpr_32" if bits == WORD.bits else f"areg_{bits}{alignment}"
    return name if at.machine.registers.register_class(name) else None


def survey_accumulators(at: Folder) -> bool:
    """Prepare for the rules that move values to AGPRs, and answer whether they apply.

    They do not in whole-wave code and the like, where only VGPRs keep their inactive lanes.
    """
    if not at.machine.has("mai-insts"):
        return False
    table, classes = at.machine.registers, at.registers.classes
    wanted = {
        name for name in set(classes.values()) if (found := table.register_class(name)) and found.files == ACCUMULATOR
    }
    if not wanted or not at.lanes.are_threads:
        return False
    at.from_accumulators = _filled_from(at, [name for name in classes if classes[name] in wanted])
    at.last_phis = {block: phis[-1] for block in at.function.blocks if (phis := block.phis)}
    return True


def _filled_from(at: Folder, sources: list[str]) -> set[str]:
    pending = list(sources)
    reached: set[str] = set()
    while pending:
        for user in at.registers.uses(pending.pop()):
            if user.opcode in ("COPY", READ, "PHI") and not user.info.is_opaque:
                result = user.reg(0)
                if result.is_virtual and result.name not in reached and _files(at, result) == VECTOR:
                    reached.add(result.name)
                    pending.append(result.name)
    return reached


def _reading(at: Folder, register: Reg) -> Instruction | None:
    """The copy that fills a VGPR from a virtual AGPR."""
    if not register.is_virtual or register.undef or _files(at, register) != VECTOR:
        return None
    copy = at.registers.definition(register.name)
    if copy is None or copy.opcode not in ("COPY", READ) or copy.info.is_opaque or copy.in_bundle:
        return None
    source = copy.operands[1]
    if type(source) is not Reg or not source.is_virtual or source.undef or not is_plain(copy):
        return None
    return copy if _is_accumulator(at, source) and at.size(source) == at.size(copy.reg(0)) else None


def _in_accumulator(at: Folder, value: Reg, wanted: str, block: Block, before: Instruction | None) -> Reg:
    """An AGPR that has the same value before an instruction, or at the block's end."""
    if _is_accumulator(at, value):
        return value.as_use()
    at.released[value.name] = None
    reading = _reading(at, value)
    if reading is not None and (whole := _accumulator_class(at, reading.reg(0))):
        place = before or block.last
        if place is not None and at.lanes.same(reading, place) and not (value.sub and reading.reg(1).sub):
            return Reg(reading.reg(1).name, value.sub or reading.reg(1).sub)
        return Reg(_twin(at, reading, whole), value.sub)
    name, here = at.registers.new(wanted), Builder(block, before)
    definition = at.registers.definition(value.name)
    constant = _inline_word(at, value, definition) if definition else None
    if constant is None:
        # Beside the definition, the copies for several PHIs can later be merged into one.
        if definition and not (definition.is_phi or definition.in_bundle or reads_other_lanes(definition)):
            here = here if definition.info.is_terminator else Builder.after(definition)
        here.emit("COPY", Reg(name, is_def=True), value.as_use())
    else:
        here.emit(WRITE, Reg(name, is_def=True), constant)
    return Reg(name)


def _twin(at: Folder, reading: Instruction, wanted: str) -> str:
    """An AGPR that is written together with the VGPR of `reading`, and with the same value."""
    source, beside = reading.reg(1).as_use(), reading.next
    definition = at.registers.definition(source.name)
    if definition is not None and definition.is_phi and definition.block is reading.block and not source.sub:
        return source.name
    is_same_copy = beside is not None and beside.opcode == "COPY" and beside.operands[1:] == (source,)
    if beside is not None and is_same_copy and at.registers.classes.get(beside.reg(0).name) == wanted:
        return beside.reg(0).name
    name = at.registers.new(wanted)
    Builder.after(reading).emit("COPY", Reg(name, is_def=True), source)
    return name


def _is_only_copied_in(at: Folder, inst: Instruction) -> bool:
    users = at.registers.uses(inst.reg(0).name)
    return all(user.opcode == "COPY" and _is_accumulator(at, user.reg(0)) for user in users)


def _class_for_users(at: Folder, inst: Instruction) -> str | None:
    """The class of AGPRs that the VGPR which `inst` writes could have, if every reader takes it."""
    result = inst.reg(0)
    if _files(at, result) != VECTOR or not (inst.opcode == "REG_SEQUENCE" or is_plain(inst)):
        return None
    wanted, users = _accumulator_class(at, result), at.registers.uses(result.name)
    if wanted is None or not users:
        return None
    return wanted if all(_takes_accumulator(at, user, result.name, wanted) for user in users) else None


def _takes_accumulator(at: Folder, user: Instruction, name: str, wanted: str) -> bool:
    if user.info.is_opaque or user.in_bundle or not is_plain(user):
        return False
    if user.opcode == "COPY":
        return _is_accumulator(at, user.reg(0))
    free = _free_slot(at.machine, user.info)
    for position, operand in enumerate(user.operands):
        if type(operand) is Reg and operand.name == name:
            if position != free:
                return False
            if class_for_slot(at.machine, wanted, operand.sub, user.info.operands[free].register_class) != wanted:
                return False
    return True


@cache
def _free_slot(machine: Machine, info: Opcode) -> int | None:
    """The position of a memory instruction's data, if it may be in either file. Several would have to agree."""
    classes = (machine.registers.register_class(spec.register_class or "") for spec in info.operands)
    free = [position for position, found in enumerate(classes) if found and found.files == EITHER]
    is_tied = any(spec.tied_to is not None for spec in info.operands)
    return free[0] if len(free) == 1 and (info.may_load or info.may_store) and not is_tied else None
