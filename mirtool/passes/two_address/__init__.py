"""`two-address`: gives each tied use the register of its definition, and lowers REG_SEQUENCE and INSERT_SUBREG."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Property
from mirtool.passes.base import ALL_TABLES, Log, Pass
from mirtool.passes.leave_ssa import leave_ssa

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
        unknown: dict[str, int] = {}
        for inst in function.instructions():
            if inst.info.is_opaque:
                if inst.open_ties():
                    raise inst.error(f"cannot tie the operands of {inst.opcode}: they do not fit the target's tables")
                if function.machine.opcode(inst.opcode) is None and any(result.is_virtual for result in inst.defs):
                    unknown.setdefault(inst.opcode, inst.line)
            elif inst.opcode == "REG_SEQUENCE":
                lower_sequence(inst, log)
            elif inst.opcode == "INSERT_SUBREG":
                lower_insert(inst, log)
            elif not inst.in_bundle:
                tie_instruction(inst, log)
            elif not inst.bundled:
                tie_bundle(inst, log)
        for opcode, line in unknown.items():
            log.note(line, f"the tables lack {opcode}, so any tied operands of it are left as they are")
        leave_ssa(function)
