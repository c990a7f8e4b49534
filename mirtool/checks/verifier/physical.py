"""Physical registers: each that is read must hold a value, by the block's `liveins` and the flags before it."""

from __future__ import annotations

import re
from functools import cache

from mirtool.analysis.registers import register_rules
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, Property, Reg, RegisterMask
from mirtool.machine import Machine

from .common import Problems, bundles, error_at, heading_error, tables_apply

_RESERVING_FEATURE = re.compile(r"reserved?-(\w+)")


def check_physical_liveness(function: Function) -> Problems:
    if not tables_apply(function) or not function.has(Property.TRACKS_LIVENESS):
        return
    exempt = _exempt_registers(function)
    live_out: dict[Block, set[str]] = {}
    for block in function.blocks:
        live = live_out[block] = set()
        for livein in block.liveins:
            live |= _with_parts(function.machine, livein.register)
        for bundle in bundles(block):
            yield from _step(function.machine, bundle, live, exempt)
    for block in function.blocks:
        yield from _check_liveins(block, live_out, exempt)


@cache
def _with_parts(machine: Machine, name: str) -> frozenset[str]:
    return frozenset({name, *machine.registers.sub_registers(name).values()})


@cache
def _needs_no_definition(machine: Machine, name: str) -> bool:
    table = machine.registers
    return not table.has(name) or any(map(table.is_reserved, _with_parts(machine, name)))


@cache
def _is_preserved(machine: Machine, mask: RegisterMask, name: str) -> bool:
    return machine.registers.mask_preserves(mask.name, name) if mask.name else name in mask.preserved


@cache
def _is_status_register(machine: Machine, name: str) -> bool:
    """One such as the flags: no allocator hands it out, and it has no parts that could be live on their own."""
    table = machine.registers
    found = table.register_class(table.minimal_class(name) or "")
    return found is not None and not found.allocatable and not table.sub_registers(name)


def _exempt_registers(function: Function) -> set[str]:
    """What this function may reserve, and what it holds for its caller once the prologue is in place."""
    machine, header = function.machine, function.header
    table = machine.registers
    names = [table.stack_pointer, table.frame_pointer, *register_rules(machine).sometimes_reserved]
    names += ["$" + found[1] for found in map(_RESERVING_FEATURE.fullmatch, machine.features) if found]
    names += check_rules(function).beyond_budget(function)
    for field, value in function.info.items():
        if field != "argumentInfo":
            names += re.findall(r"\$\w+", str(value))
    frame = "".join(header.raw(key) or "" for key in ("stack", "fixedStack", "frameInfo"))
    if re.search(r"callee-saved-register:\s*['\"]?\$|isCalleeSavedInfoValid:\s*true", frame):
        names += table.callee_saved
    return set().union(*(_with_parts(machine, name) for name in names if name))


def _step(machine: Machine, bundle: list[Instruction], live: set[str], exempt: set[str]) -> Problems:
    """Checks what a bundle reads, and moves `live` past it."""
    killed: set[str] = set()
    written: set[str] = set()
    dead: set[str] = set()
    for inst in bundle:
        for operand in inst.operands:
            if isinstance(operand, RegisterMask):
                killed.update(name for name in live if not _is_preserved(machine, operand, name))
            if type(operand) is not Reg or operand.name[0] != "$":
                continue
            parts = _with_parts(machine, operand.name)
            if operand.is_def:
                (dead if operand.dead else written).update(parts)
            elif operand.reads:
                if operand.kill:
                    killed |= parts
                if live.isdisjoint(parts) and not _is_excused(machine, inst, operand.name, exempt):
                    yield error_at(inst, operand.name, f"{operand.name} is read, but holds no value here")
    live -= killed | dead
    live |= written


def _is_excused(machine: Machine, inst: Instruction, name: str, exempt: set[str]) -> bool:
    if _needs_no_definition(machine, name) or not exempt.isdisjoint(_with_parts(machine, name)):
        return True
    # An implicit use of a larger register answers for its parts.
    wider = (use.name for use in inst.uses if use.implicit and use.is_physical and use.name != name)
    return any(machine.registers.units(name) <= machine.registers.units(whole) for whole in wider)


def _check_liveins(block: Block, live_out: dict[Block, set[str]], exempt: set[str]) -> Problems:
    machine = block.function.machine
    for name, _ in () if block.is_landing_pad else block.liveins:
        if _is_status_register(machine, name) and not _needs_no_definition(machine, name) and name not in exempt:
            for predecessor in block.predecessors:
                if name not in live_out[predecessor]:
                    yield heading_error(block, "liveins", f"{name} is live into {block}, but not out of {predecessor}")
