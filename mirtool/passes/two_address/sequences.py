"""REG_SEQUENCE and INSERT_SUBREG become copies to parts of their result."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Imm, Instruction, Reg, SubRegisterIndex
from mirtool.transform.base import Log

from .copies import emit_copy, save_reads


def lower_sequence(inst: Instruction, log: Log) -> None:
    result = _result(inst)
    count = len(inst.explicit_operands)
    if count % 2 == 0:
        raise inst.error("REG_SEQUENCE must list pairs of a register and a sub-register index")
    save_reads(inst, result, inst)
    parts = [(inst.reg(position), _index(inst, position + 1)) for position in range(1, count, 2)]
    defined = [(source, index) for source, index in parts if not source.undef]
    if len(defined) < len(parts):
        _mark_undefined_reads(inst, [index for _, index in defined])
    _replace(inst, defined)
    log.count("reg-sequence")


def lower_insert(inst: Instruction, log: Log) -> None:
    result, index = _result(inst), _index(inst, 3)
    whole = inst.reg(1)
    if (whole.name, whole.sub) == (result.name, None) and not whole.undef:
        inst.rewrite("COPY", (_part(inst, index, is_first=False), _source(inst.reg(2))))
    else:
        save_reads(inst, result, inst)
        if whole.undef:
            _mark_undefined_reads(inst, [index])
            _replace(inst, [(inst.reg(2), index)])
        else:
            _replace(inst, [(inst.reg(1), None), (inst.reg(2), index)])
    log.count("insert-subreg")


def _replace(inst: Instruction, parts: Sequence[tuple[Reg, str | None]]) -> None:
    """Write each source to its part of the result. `inst` becomes the last copy, and so keeps its comments."""
    if not parts:
        inst.rewrite("IMPLICIT_DEF", inst.operands[:1])
        return
    killed = {source.name for source, _ in parts if source.kill and source.is_virtual}
    last_read = {source.name: number for number, (source, _) in enumerate(parts) if not source.undef}
    for number, (source, index) in enumerate(parts):
        written = _part(inst, index, is_first=number == 0)
        read = _source(source)._replace(kill=source.name in killed and last_read.get(source.name) == number)
        if number < len(parts) - 1:
            emit_copy(written, read, inst)
        else:
            inst.rewrite("COPY", (written, read))


def _source(use: Reg) -> Reg:
    return use._replace(tied_def=None)


def _result(inst: Instruction) -> Reg:
    result = inst.reg(0)
    if inst.in_bundle:
        raise inst.error(f"cannot lower {inst.opcode} inside a bundle")
    if result.sub or (result.is_virtual and inst.block.function.registers.register_class(result.name) is None):
        raise inst.error(f"{inst.opcode} must define a whole register that has a class")
    return result


def _part(inst: Instruction, index: str | None, is_first: bool) -> Reg:
    """The definition of a part of the result. The first one keeps nothing of the rest."""
    function, result = inst.block.function, inst.reg(0)
    if index is None:
        return Reg(result.name, is_def=True)
    table = function.machine.registers
    if result.is_virtual:
        if narrowed := table.subclass_with_sub_register(function.registers.classes[result.name], index):
            function.registers.set_class(result.name, narrowed)
            return Reg(result.name, index, is_def=True, undef=is_first)
    elif part := table.sub_register(result.name, index):
        return Reg(part, is_def=True)
    raise inst.error(f"{result.name} has no sub-register {index}")


def _index(inst: Instruction, position: int) -> str:
    operand = inst.operands[position]
    names = inst.block.function.machine.registers.sub_index_names
    if isinstance(operand, SubRegisterIndex):
        return operand.name
    if isinstance(operand, Imm) and 0 < operand.value < len(names):
        return names[operand.value]
    raise inst.error(f"operand {position} of {inst.opcode} must be a sub-register index")


def _mark_undefined_reads(inst: Instruction, written: list[str]) -> None:
    """LLVM wants `undef` on a use that reads only parts which no copy writes."""
    function, name = inst.block.function, inst.reg(0).name
    table = function.machine.registers
    if function.registers.definition(name) is not inst or not written:
        return
    lanes = 0
    for index in written:
        found = table.sub_index(index)
        lanes |= found.lane_mask if found else -1
    for user in list(function.registers.uses(name)):
        for position, use in enumerate(user.operands):
            if type(use) is Reg and use.name == name and use.sub and use.reads and not user.info.is_opaque:
                found = table.sub_index(use.sub)
                if found and not found.lane_mask & lanes:
                    user.set_operand(position, use._replace(undef=True, kill=False))
