"""`two-address`: gives each tied use the register of its definition, and lowers REG_SEQUENCE and INSERT_SUBREG."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import NO_REGISTER, Function, Instruction, Property
from mirtool.transform.base import ALL_TABLES, Log, Pass
from mirtool.transform.leave_ssa import leave_ssa

from .forms import choose_forms
from .sequences import lower_insert, lower_sequence
from .ties import tie_bundle, tie_instruction


@dataclass(frozen=True)
class TwoAddress(Pass):
    """Satisfy tied operands with few copies, and lower REG_SEQUENCE and INSERT_SUBREG."""

    name = "two-address"
    targets = ALL_TABLES
    needs = (Property.NO_PHIS,)
    rules = ("commute", "three-address")

    def run(self, function: Function, log: Log) -> None:
        choose_forms(function, log, self.disabled)
        for inst in function.instructions():
            if inst.info.is_opaque:
                if inst.open_ties():
                    raise inst.error(f"cannot tie the operands of {inst.opcode}: they do not fit the target's tables")
                if function.machine.opcode(inst.opcode) is None and _may_hide_a_tie(inst):
                    raise inst.error(f"cannot tie the operands of {inst.opcode}: the target's tables lack it")
            elif inst.opcode == "REG_SEQUENCE":
                lower_sequence(inst, log)
            elif inst.opcode == "INSERT_SUBREG":
                lower_insert(inst, log)
            elif not inst.in_bundle:
                tie_instruction(inst, log)
            elif not inst.bundled:
                tie_bundle(inst, log)
        leave_ssa(function)


def _may_hide_a_tie(inst: Instruction) -> bool:
    """MIR does not print an opcode's own ties."""
    read = {use.name for use in inst.uses if not use.implicit and use.name != NO_REGISTER}
    return bool(read) and any(result.is_virtual and result.name not in read for result in inst.defs)
