"""The properties that the header states, against the body."""

from __future__ import annotations

from mirtool.ir import NO_BANK, Function, Property

from .common import Problems


def check_properties(function: Function) -> Problems:
    header, registers = function.header, function.registers
    if header.flag(Property.SSA.value) and (inst := function.ssa_violation()):
        yield inst.error("'isSSA' is true, but this writes a register again, or only a part of one")
    if header.flag(Property.NO_PHIS.value):
        yield from (
            inst.error("'noPhis' is true, but this is a PHI") for inst in function.instructions() if inst.is_phi
        )
    if header.flag(Property.NO_VIRTUAL_REGISTERS.value):
        yield from (registers.error(name, f"'noVRegs' is true, but {name} is virtual") for name in registers.names())
    is_selected = function.has(Property.SELECTED)
    if is_selected:
        for inst in function.instructions():
            if inst.info.is_generic and not inst.opcode.startswith("G_ASSERT_"):
                yield inst.error(f"'selected' is true, but {inst.opcode} is a generic instruction")
    if is_selected or function.has(Property.BANKS_SELECTED):
        yield from _check_banks(function, is_selected)


def _check_banks(function: Function, is_selected: bool) -> Problems:
    registers, table = function.registers, function.machine.registers
    tracks_debug_values = function.header.flag("tracksDebugUserValues")
    for name in registers.names():
        kind = registers.classes[name]
        if not (registers.defs(name) or registers.uses(name) or (is_selected and tracks_debug_values)):
            continue
        if is_selected and (kind == NO_BANK or (kind in table.banks and table.register_class(kind) is None)):
            yield registers.error(name, f"'selected' is true, but {name} has no register class")
        elif kind == NO_BANK:
            yield registers.error(name, f"'regBankSelected' is true, but {name} has no bank")
