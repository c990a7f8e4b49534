"""The other forms of x86's tied instructions.

The tables list which sources may be exchanged. LEA adds and scales into any register, but sets no flags.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mirtool.analysis.instructions import TIED, Commute, InstructionRules
from mirtool.ir import NO_REGISTER, Builder, Function, Imm, Instruction, Operand, Reg

# A `_DB` addition is an OR of disjoint bits.
_ARITHMETIC = re.compile(r"(?P<operation>ADD|SUB|INC|DEC|SHL)(?P<bits>32|64)(rr|ri|ri8|ri32|r)(_DB)?")
_LEA = {"32": "LEA64_32r", "64": "LEA64r"}
_BASE_CLASS, _INDEX_CLASS = "gr64", "gr64_nosp"


def commutes(inst: Instruction) -> list[Commute]:
    """The two sources have the same register class, so an exchange is as legal as the instruction was."""
    machine = inst.block.function.machine
    if not inst.info.is_commutable or any(use.tied_def is not None for use in inst.uses):
        return []
    found = []
    for position, opcode, immediate in machine.record(f"commutes/{inst.opcode}") or ():
        # The tables are those of the first x86-64 CPUs, which all have SSE2 unless it is switched off.
        if opcode != inst.opcode and not machine.has("sse2"):
            continue
        operands = list(inst.operands)
        operands[TIED], operands[position] = operands[position], operands[TIED]
        if immediate is not None:
            place, number = immediate
            value = _translated(operands[place], machine.record(f"commuted-immediates/{number}"))
            if value is None:
                continue
            operands[place] = Imm(value)
        found.append(Commute(position, opcode, operands))
    return found


def _translated(operand: Operand, table: list[int | None]) -> int | None:
    """MIR may spell a byte signed or unsigned."""
    if not isinstance(operand, Imm) or not -128 <= operand.value < 256 or operand.value % 256 >= len(table):
        return None
    return table[operand.value % 256]


class _Address(NamedTuple):
    base: Reg | None
    scale: int = 1
    scaled: Reg | None = None
    displacement: int = 0


def _to_lea(inst: Instruction) -> bool:
    """Turn an addition or a small shift whose flags are dead into LEA. False, with no change, if it cannot be."""
    function, form = inst.block.function, _ARITHMETIC.fullmatch(inst.opcode)
    implicit = inst.operands[len(inst.info.operands) :]
    if form is None or implicit != (Reg("$eflags", is_def=True, implicit=True, dead=True),):
        return False
    address = _address(form["operation"], inst)
    if address is None or not all(use.is_virtual and not use.undef for use in inst.uses):
        return False
    is_narrow = form["bits"] == "32"
    if not is_narrow and not _fits_as_it_is(function, address):
        return False
    base, scale, index, displacement = address
    if is_narrow:
        wide = {value: _widened(inst, value) for value in dict.fromkeys((base, index)) if value}
        base, index = base and wide[base], index and wide[index]
    elif index:
        function.registers.constrain(index.name, _INDEX_CLASS)
    absent = Reg(NO_REGISTER)
    operands = (inst.operands[0], base or absent, Imm(scale), index or absent, Imm(displacement), absent)
    inst.rewrite(_LEA[form["bits"]], operands, flags=[flag for flag in inst.flags if flag.startswith("frame-")])
    return True


def _address(operation: str, inst: Instruction) -> _Address | None:
    source = inst.reg(1).as_use()
    if operation in ("INC", "DEC"):
        return _Address(source, displacement=1 if operation == "INC" else -1)
    second = inst.operands[2]
    if isinstance(second, Reg):
        return _Address(source, scaled=second.as_use()) if operation == "ADD" else None
    if not isinstance(second, Imm):
        return None
    if operation == "SHL":
        return _Address(None, 1 << second.value, source) if 1 <= second.value <= 3 else None
    displacement = second.value if operation == "ADD" else -second.value
    limit = 1 << (7 if inst.opcode.endswith("ri8") else 31)
    return _Address(source, displacement=displacement) if abs(displacement) < limit else None


def _fits_as_it_is(function: Function, address: _Address) -> bool:
    table, classes = function.machine.registers, function.registers.classes
    return all(
        value is None or (not value.sub and table.common_subclass(classes[value.name], wanted))
        for value, wanted in ((address.base, _BASE_CLASS), (address.scaled, _INDEX_CLASS))
    )


def _widened(inst: Instruction, value: Reg) -> Reg:
    """Addresses are made of 64-bit registers. Their upper halves do not reach a 32-bit result."""
    wide = inst.block.function.registers.new(_INDEX_CLASS)
    Builder.before(inst).emit("COPY", Reg(wide, "sub_32bit", is_def=True, undef=True), value)
    return Reg(wide)


class _Rules(InstructionRules):
    def is_symbol_base(self, inst: Instruction, position: int) -> bool:
        """As in `symbol(%rip)`, but not in `8(%rip)`."""
        displacement = inst.operands[position + 3 : position + 4]
        return inst.reg(position).name == "$rip" and bool(displacement) and not isinstance(displacement[0], Imm)

    def commutes(self, inst: Instruction) -> list[Commute]:
        return commutes(inst)

    def untie(self, inst: Instruction) -> bool:
        return _to_lea(inst)


INSTRUCTIONS = _Rules(jump="JMP_1", flags_register="$eflags", has_untied_forms=True)
