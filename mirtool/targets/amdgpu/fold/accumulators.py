"""AGPRs, the accumulators of matrix instructions: constants go straight in, and values stay there.

The rules that keep a value in AGPRs change only classes, and add copies beside the ones that they bypass. So each
lane is written where it was before, which matters because a matrix instruction also writes inactive lanes.
"""

from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mirtool.ir import Block, Builder, Function, Imm, Instruction, Operand, Reg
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

from .registry import ACCUMULATORS, KNOWN_SOURCE, fact, rule
from .state import Folder, is_plain
from .values import Constant

ACCUMULATOR = frozenset({"agpr"})
EITHER = ACCUMULATOR | VECTOR
WRITE, READ = "V_ACCVGPR_WRITE_B32_e64", "V_ACCVGPR_READ_B32_e64"
MOVES = {ACCUMULATOR: WRITE, EITHER: "AV_MOV_B32_IMM_PSEUDO"}
WORD = OperandType("int", 32)
LOADS = r"(GLOBAL|FLAT|SCRATCH|T?BUFFER|IMAGE)_(LOAD|SAMPLE)\w*|DS_READ\w*"


class Survey(NamedTuple):
    """Of a function in which values may be moved to AGPRs."""

    from_accumulators: set[str]  # the VGPRs that copies and PHIs fill from AGPRs
    last_phis: dict[Block, Instruction]


_SURVEYS: WeakKeyDictionary[Folder, Survey | None] = WeakKeyDictionary()


@fact(f"{WRITE}|AV_MOV_B32_IMM_PSEUDO|AV_MOV_B64_IMM_PSEUDO")
def written_constant(folder: Folder, inst: Instruction) -> Constant | None:
    bits = folder.bits(inst.reg(0))
    value = folder.number(inst.operands[1], inst, bits) if bits and is_plain(inst) else None
    return None if value is None else Constant.of(value, bits)


@rule("COPY", KNOWN_SOURCE)
def accumulator_constant(folder: Folder, inst: Instruction) -> bool:
    """An inline constant needs no VGPR on its way to an AGPR."""
    value = _inline_word(folder, inst.operands[1], inst)
    if value is None or not is_plain(inst) or folder.bits(inst.reg(0)) != WORD.bits:
        return False
    opcode = MOVES.get(_files(folder, inst.reg(0)))
    if opcode is None or not folder.machine.has("mai-insts"):
        return False
    folder.replace(inst, opcode, inst.reg(0), value)
    return True


@rule(r"V_MFMA_\w+", KNOWN_SOURCE)
def accumulator_splat(folder: Folder, inst: Instruction) -> bool:
    """An inline constant stands for an accumulator that holds it in every element."""
    machine = folder.machine
    info = machine.opcode(inst.info.related.get("early_clobber", inst.opcode))
    if info is None or "src2" not in info.index or machine.has("mfma-inline-literal-bug") or not is_plain(inst):
        return False
    position = info.index["src2"]
    addend, element = inst.operands[position], encoding_of(machine, info).slots[position].type
    if type(addend) is not Reg or element is None or info.operands[position].tied_to is not None:
        return False
    # Each lane reads only its own accumulator, so the constant holds under any exec.
    definition = folder.registers.definition(addend.name)
    constant = folder.constant(addend, definition) if definition else None
    value = _repeated(constant, element.bits) if constant else None
    if value is None or not is_inline(machine, value, element):
        return False
    operands = list(inst.operands)
    operands[0] = inst.reg(0)._replace(early_clobber=info.operands[0].early_clobber)
    operands[position] = Imm(value)
    folder.released[addend.name] = None
    inst.rewrite(info.name, operands)
    return True


@rule("PHI", ACCUMULATORS)
def accumulator_phi(folder: Folder, inst: Instruction) -> bool:
    """A PHI of values that come from AGPRs merges them there, and the copy to a VGPR follows it."""
    survey, result = _survey(folder), inst.reg(0)
    if survey is None or result.name not in survey.from_accumulators:
        return False
    wanted = _accumulator_class(folder, result)
    if wanted is None or any(value.undef or not value.is_virtual for value, _ in inst.incoming):
        return False
    merged = folder.registers.new(wanted)
    operands: list[Operand] = [Reg(merged, is_def=True)]
    for value, block in inst.incoming:
        operands += [_in_accumulator(folder, value, wanted, block, block.first_terminator), block.ref]
    inst.rewrite(operands=operands)
    Builder.after(survey.last_phis[inst.block]).emit("COPY", result, Reg(merged))
    return True


@rule("REG_SEQUENCE", ACCUMULATORS)
def accumulator_sequence(folder: Folder, inst: Instruction) -> bool:
    """A tuple is put together in AGPRs if its parts come from there or it is going there."""
    if _survey(folder) is None or (wanted := _class_for_users(folder, inst)) is None:
        return False
    parts = [inst.reg(position) for position in range(1, len(inst.operands), 2)]
    part_classes = [_accumulator_class(folder, part) for part in parts]
    if None in part_classes or any(part.undef for part in parts):
        return False
    found = [_is_accumulator(folder, part) or _reading(folder, part) is not None for part in parts]
    constants = [_inline_word(folder, part, inst) is not None for part in parts]
    if not (all(found) or (any(found + constants) and _is_only_copied_in(folder, inst))):
        return False
    operands = list(inst.operands)
    for number, (part, part_class) in enumerate(zip(parts, part_classes, strict=True)):
        assert part_class is not None
        operands[1 + 2 * number] = _in_accumulator(folder, part, part_class, inst.block, inst)
    folder.registers.set_class(inst.reg(0).name, wanted)
    inst.rewrite(operands=operands)
    return True


@rule("COPY", ACCUMULATORS)
def accumulator_copy(folder: Folder, inst: Instruction) -> bool:
    """A copy of an AGPR stays in AGPRs if all its readers take one, as stores do from gfx90a on."""
    if _survey(folder) is None or not _is_accumulator(folder, inst.reg(1)):
        return False
    wanted = _class_for_users(folder, inst)
    if wanted is not None:
        folder.registers.set_class(inst.reg(0).name, wanted)
    return wanted is not None


@rule("COPY", ACCUMULATORS)
def accumulator_round_trip(folder: Folder, inst: Instruction) -> bool:
    """A copy back to AGPRs bypasses a VGPR that others still need."""
    if _survey(folder) is None or not _is_accumulator(folder, inst.reg(0)) or not is_plain(inst):
        return False
    source = inst.reg(1)
    wanted = _accumulator_class(folder, source) if _reading(folder, source) else None
    if wanted is None:
        return False
    inst.set_operand(1, _in_accumulator(folder, source, wanted, inst.block, inst))
    return True


@rule(LOADS, ACCUMULATORS)
def accumulator_load(folder: Folder, inst: Instruction) -> bool:
    """From gfx90a on, a load whose result is only copied to AGPRs can write them itself."""
    if _survey(folder) is None or inst.info.def_count != 1 or _free_slot(folder.machine, inst.info) != 0:
        return False
    wanted = _class_for_users(folder, inst)
    if wanted is None or not _is_only_copied_in(folder, inst):
        return False
    folder.registers.set_class(inst.reg(0).name, wanted)
    return True


def _repeated(constant: Constant, bits: int) -> int | None:
    elements = {signed(constant.value >> low, bits) for low in range(0, constant.bits, bits)}
    return elements.pop() if len(elements) == 1 else None


def _inline_word(folder: Folder, operand: Operand, user: Instruction) -> int | None:
    constant = folder.constant(operand, user)
    if constant is None or constant.bits != WORD.bits:
        return None
    value = signed(constant.value, WORD.bits)
    return value if is_inline(folder.machine, value, WORD) else None


def _files(folder: Folder, register: Reg) -> frozenset[str]:
    return register_files(folder.function, register.name)


def _is_accumulator(folder: Folder, register: Reg) -> bool:
    return _files(folder, register) == ACCUMULATOR


def _accumulator_class(folder: Folder, register: Reg) -> str | None:
    """The class of AGPRs that is as wide as a virtual VGPR or AGPR, or its part."""
    if not register.is_virtual or _files(folder, register) not in (VECTOR, ACCUMULATOR, EITHER):
        return None
    bits = folder.bits(register)
    alignment = "_align2" if folder.machine.has("gfx90a-insts") else ""
    name = "agpr_32" if bits == WORD.bits else f"areg_{bits}{alignment}"
    return name if folder.machine.registers.register_class(name) else None


def has_accumulators(function: Function) -> bool:
    return function.machine.has("mai-insts") and bool(_accumulator_classes(function))


def _accumulator_classes(function: Function) -> set[str]:
    table, names = function.machine.registers, set(function.registers.classes.values())
    return {name for name in names if (found := table.register_class(name)) and found.files == ACCUMULATOR}


def _survey(folder: Folder) -> Survey | None:
    """None in whole-wave code and the like, where only VGPRs keep their inactive lanes."""
    if folder not in _SURVEYS:
        _SURVEYS[folder] = _follow_accumulators(folder) if folder.lanes.are_threads else None
    return _SURVEYS[folder]


def _follow_accumulators(folder: Folder) -> Survey:
    classes, wanted = folder.registers.classes, _accumulator_classes(folder.function)
    accumulators = [name for name in classes if classes[name] in wanted]
    return Survey(
        _filled_from(folder, accumulators),
        {block: phis[-1] for block in folder.function.blocks if (phis := block.phis)},
    )


def _filled_from(folder: Folder, sources: list[str]) -> set[str]:
    pending = list(sources)
    reached: set[str] = set()
    while pending:
        for user in folder.registers.uses(pending.pop()):
            if user.opcode in ("COPY", READ, "PHI") and not user.info.is_opaque:
                result = user.reg(0)
                if result.is_virtual and result.name not in reached and _files(folder, result) == VECTOR:
                    reached.add(result.name)
                    pending.append(result.name)
    return reached


def _reading(folder: Folder, register: Reg) -> Instruction | None:
    """The copy that fills a VGPR from a virtual AGPR."""
    if not register.is_virtual or register.undef or _files(folder, register) != VECTOR:
        return None
    copy = folder.registers.definition(register.name)
    if copy is None or copy.opcode not in ("COPY", READ) or copy.info.is_opaque or copy.in_bundle:
        return None
    source = copy.operands[1]
    if type(source) is not Reg or not source.is_virtual or source.undef or not is_plain(copy):
        return None
    return copy if _is_accumulator(folder, source) and folder.bits(source) == folder.bits(copy.reg(0)) else None


def _in_accumulator(folder: Folder, value: Reg, wanted: str, block: Block, before: Instruction | None) -> Reg:
    """An AGPR that has the same value before an instruction, or at the block's end."""
    if _is_accumulator(folder, value):
        return value.as_use()
    folder.released[value.name] = None
    reading = _reading(folder, value)
    if reading is not None and (whole := _accumulator_class(folder, reading.reg(0))):
        place = before or block.last
        if place is not None and folder.lanes.same(reading, place) and not (value.sub and reading.reg(1).sub):
            return Reg(reading.reg(1).name, value.sub or reading.reg(1).sub)
        return Reg(_twin(folder, reading, whole), value.sub)
    name, here = folder.registers.new(wanted), Builder(block, before)
    definition = folder.registers.definition(value.name)
    constant = _inline_word(folder, value, definition) if definition else None
    if constant is None:
        # Beside the definition, the copies for several PHIs can later be merged into one.
        if definition and not (definition.is_phi or definition.in_bundle or reads_other_lanes(definition)):
            here = here if definition.info.is_terminator else Builder.after(definition)
        here.emit("COPY", Reg(name, is_def=True), value.as_use())
    else:
        here.emit(WRITE, Reg(name, is_def=True), constant)
    return Reg(name)


def _twin(folder: Folder, reading: Instruction, wanted: str) -> str:
    """An AGPR that is written together with the VGPR of `reading`, and with the same value."""
    source, beside = reading.reg(1).as_use(), reading.next
    definition = folder.registers.definition(source.name)
    if definition is not None and definition.is_phi and definition.block is reading.block and not source.sub:
        return source.name
    is_same_copy = beside is not None and beside.opcode == "COPY" and beside.operands[1:] == (source,)
    if beside is not None and is_same_copy and folder.registers.classes.get(beside.reg(0).name) == wanted:
        return beside.reg(0).name
    name = folder.registers.new(wanted)
    Builder.after(reading).emit("COPY", Reg(name, is_def=True), source)
    return name


def _is_only_copied_in(folder: Folder, inst: Instruction) -> bool:
    users = folder.registers.uses(inst.reg(0).name)
    return all(user.opcode == "COPY" and _is_accumulator(folder, user.reg(0)) for user in users)


def _class_for_users(folder: Folder, inst: Instruction) -> str | None:
    """The class of AGPRs that the VGPR which `inst` writes could have, if every reader takes it."""
    result = inst.reg(0)
    if _files(folder, result) != VECTOR or not (inst.opcode == "REG_SEQUENCE" or is_plain(inst)):
        return None
    wanted, users = _accumulator_class(folder, result), folder.registers.uses(result.name)
    if wanted is None or not users:
        return None
    return wanted if all(_takes_accumulator(folder, user, result.name, wanted) for user in users) else None


def _takes_accumulator(folder: Folder, user: Instruction, name: str, wanted: str) -> bool:
    if user.info.is_opaque or user.in_bundle or not is_plain(user):
        return False
    if user.opcode == "COPY":
        return _is_accumulator(folder, user.reg(0))
    free = _free_slot(folder.machine, user.info)
    for position, operand in enumerate(user.operands):
        if type(operand) is Reg and operand.name == name:
            if position != free:
                return False
            if class_for_slot(folder.machine, wanted, operand.sub, user.info.operands[free].register_class) != wanted:
                return False
    return True


@cache
def _free_slot(machine: Machine, info: Opcode) -> int | None:
    """The position of a memory instruction's data, if it may be in either file. Several would have to agree."""
    classes = (machine.registers.register_class(spec.register_class or "") for spec in info.operands)
    free = [position for position, found in enumerate(classes) if found and found.files == EITHER]
    is_tied = any(spec.tied_to is not None for spec in info.operands)
    return free[0] if len(free) == 1 and (info.may_load or info.may_store) and not is_tied else None
