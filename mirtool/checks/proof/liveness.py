"""Which registers a proof must keep track of. The answer errs towards "live", and believes no `killed` or `dead`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from mirtool.analysis.allocation import reserved_units
from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.checks.rules import Flags, check_rules
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.phi_inputs import inputs_from
from mirtool.semantics import abi
from mirtool.semantics.physical import Cell, cells_of, is_zero

Register = str | Cell  # a virtual one, or a part of a physical one


def named_cells(before: Function, after: Function) -> list[Cell]:
    linkage = abi.abi_of(before)
    code = [inst for side in (before, after) for inst in side.instructions() if not inst.is_debug]
    names = {reg.name for inst in code for reg in (*inst.uses, *inst.defs) if reg.is_physical}
    names.update(filter(None, (linkage.link, linkage.stack_pointer(before), *linkage.lasting)))
    return sorted({cell for name in names for cell in _cells(before, name)})


def always_live(before: Function, after: Function, cells: Sequence[Cell]) -> list[Cell]:
    """The hardware and callees may read these at any time."""
    machine, linkage = before.machine, abi.abi_of(before)
    reserved = reserved_units(before) | reserved_units(after)
    lasting = {
        cell for name in (linkage.stack_pointer(before) or "", *linkage.lasting) for cell in _cells(before, name)
    }
    return [
        cell
        for cell in cells
        if cell in lasting or is_zero(machine, cell) or not reserved.isdisjoint(machine.registers.units(cell.owner))
    ]


def live_at_return(function: Function, kept: Collection[Cell]) -> list[Cell]:
    """Besides the results."""
    return [*kept, *_cells(function, abi.abi_of(function).link or "")]


def live_registers(function: Function, at_return: Collection[Cell]) -> LiveSets[Register]:
    """A PHI's inputs count as read at the end of their blocks, and its result as set before its own."""
    exposed: dict[Block, list[Register]] = {}
    ended: dict[Block | Edge, set[Register]] = {}
    rules, flags = check_rules(function), instruction_rules(function.machine).flags_register
    for block in function.blocks:
        fresh = Flags.NONE  # those that the block has set so far: an instruction may keep some
        read, written = exposed.setdefault(block, []), ended.setdefault(block, set())
        may_unwind = any(target.is_landing_pad for target in block.successors)
        for inst in block:
            if inst.is_phi or inst.is_debug:
                continue
            names = [reg.name for reg in inst.uses if not reg.undef]
            names += [*inst.info.implicit_uses, *(reg.name for reg in inst.defs if reg.sub and not reg.undef)]
            if flags in names and rules.flags_read(inst) in fresh:
                names = [name for name in names if name != flags]
            parts = [part for name in names for part in _parts(function, name)]
            read += [part for part in (*parts, *(at_return if inst.info.is_return else ())) if part not in written]
            for reg in () if may_unwind or inst.info.is_terminator else _overwritten(inst):
                if reg.name == flags:
                    fresh |= rules.flags_written(inst)
                is_kept = fresh != Flags.ALL if reg.name == flags else reg.is_physical and rules.may_keep_result(inst)
                if not is_kept:
                    written.update(_parts(function, reg.name))
        set_on_edges = [phi for successor in block.successors for phi in successor.phis]
        passed = (reg.name for phi in set_on_edges for reg in inputs_from(phi, block))
        read += [name for name in passed if name not in written]
        if len(block.successors) == 1:
            written.update(phi.reg(0).name for phi in set_on_edges)
    return LiveSets(function, exposed, ended)


def _overwritten(inst: Instruction) -> list[Reg]:
    """A KILL, or the implicit definition of a wider register, only names bits that stay as they were."""
    if inst.opcode in ("KILL", "BUNDLE"):
        return [reg for reg in inst.defs if reg.is_virtual and not reg.sub]
    defs = (reg for reg in inst.defs if not reg.implicit or inst.info.is_call or reg.name in inst.info.implicit_defs)
    return [reg for reg in defs if reg.undef or not reg.sub]


def _cells(function: Function, name: str) -> tuple[Cell, ...]:
    bits = function.machine.registers.size(name) if name.startswith("$") else 0
    return cells_of(function.machine, name, bits) if bits else ()


def _parts(function: Function, name: str) -> Sequence[Register]:
    return _cells(function, name) or (name,)
