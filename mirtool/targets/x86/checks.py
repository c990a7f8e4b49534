"""What the checkers must know of x86. Above all, the domain forms of one operation compute the same."""

import re
from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import Above, BranchTest, CanonicalForm, CheckRules, Flags
from mirtool.ir import Imm, Instruction, Operand

from .domains import operation
from .immediates import fields_of
from .instructions import commutes

_CONDITIONAL = re.compile(r"JCC_1|SETCC[rm]|CMOV\d+r[rm]")
_CARRY_CONDITIONS = {2: Flags.CARRY, 3: Flags.CARRY, 6: Flags.ALL, 7: Flags.ALL}
# With the position of the number of bytes that each pops.
_RETURNS = {"RET": ("RET64", 0), "TCRETURNdi64": ("TAILJMPd64", 1), "TCRETURNri64": ("TAILJMPr64", 1)}
_SHIFT = re.compile(r"(SHL|SHR|SAR|SHLD|SHRD)\d")
_KEEPS_FLAGS = ("ROL", "ROR", "RCL", "RCR", "SAHF", "CLC", "STC", "LAR", "LSL", "VERR", "VERW", "ARPL")


class X86Checks(CheckRules):
    blank_info: ClassVar = {"amxProgModel": "None"}
    ambient_registers = ("$ssp",)
    program_counter = "$rip"

    def canonical_form(self, inst: Instruction) -> CanonicalForm:
        if shared := operation(inst):
            name, immediate = shared.form.opcode, shared.form.immediate
            if immediate is None:
                return CanonicalForm(name, is_symmetric=shared.symmetric)
            last = len(inst.info.operands) - 1
            return CanonicalForm(f"{name} {immediate}", is_symmetric=shared.symmetric, named_operand=last)
        form = super().canonical_form(inst)
        # Commuting may take another opcode.
        return form._replace(
            is_symmetric=form.is_symmetric and any(each.opcode == inst.opcode for each in commutes(inst))
        )

    def branch_test(self, branch: Instruction) -> BranchTest:
        """The lowest bit of a condition negates it."""
        test = super().branch_test(branch)
        match test.operands:
            case [Imm(condition)] if branch.opcode == "JCC_1" and 0 <= condition < 16:
                return BranchTest(test.name, [Imm(condition & ~1)], bool(condition & 1))
        return test

    def expanded_return(self, inst: Instruction) -> tuple[str, list[Operand]] | None:
        """Only where it leaves the stack pointer alone."""
        opcode, at = _RETURNS.get(inst.opcode, ("", 0))
        operands = inst.explicit_operands
        is_plain = opcode and operands[at : at + 1] == [Imm(0)] and inst.block.function.machine.pointer_bits() == 64
        return (opcode, operands[:at] + operands[at + 1 :]) if is_plain else None

    def stands_for(self, inst: Instruction) -> tuple[str, ...]:
        """A sum of disjoint bits. Its flags are those of the OR."""
        if not inst.opcode.endswith("_DB"):
            return ()
        addition = inst.opcode.removesuffix("_DB")
        is_free = any(reg.dead and reg.name == "$eflags" for reg in inst.defs)
        return (addition,) * is_free + (addition.replace("ADD", "OR"),)

    def above_write(self, bits: int) -> Above:
        return {8: Above.KEPT, 16: Above.KEPT, 32: Above.CLEARED}.get(bits, Above.UNKNOWN)

    def admits_indirect_branch(self, inst: Instruction) -> bool:
        return inst.opcode.startswith("ENDBR")

    def flags_read(self, inst: Instruction) -> Flags:
        match inst.explicit_operands:
            case [*_, Imm(condition)] if _CONDITIONAL.fullmatch(inst.opcode) and 0 <= condition < 16:
                return _CARRY_CONDITIONS.get(condition, Flags.OTHERS)
        return Flags.ALL

    def flags_written(self, inst: Instruction) -> Flags:
        opcode = inst.opcode.removeprefix("LOCK_")
        if _SHIFT.match(opcode) and not opcode.endswith(("r1", "m1")):  # a count of 0 changes nothing
            count, modulus = inst.explicit_operands[-1], 64 if "64" in opcode else 32
            return Flags.ALL if "CL" not in opcode and isinstance(count, Imm) and count.value % modulus else Flags.NONE
        if opcode.startswith((*_KEEPS_FLAGS, "CMPXCHG8B", "CMPXCHG16B", "LCMPXCHG8B", "LCMPXCHG16B")):
            return Flags.NONE
        if opcode.startswith("BT"):
            return Flags.CARRY
        return Flags.OTHERS if opcode.startswith(("INC", "DEC")) else Flags.ALL

    def may_keep_result(self, inst: Instruction) -> bool:
        return inst.opcode.startswith(("VZEROUPPER", "BSF", "BSR", "CMOV_"))

    def copied_operand(self, inst: Instruction) -> int | None:
        return 1 if inst.opcode in ("MOV8rr", "MOV8rr_NOREX", "MOV16rr", "MOV32rr", "MOV64rr", "MOVAPSrr") else None

    def bits_read(self, inst: Instruction) -> int | None:
        return 32 if inst.opcode == "LEA64_32r" else None

    def immediate_fields(self, inst: Instruction) -> Fields:
        return fields_of(inst)


CHECKS = X86Checks()
