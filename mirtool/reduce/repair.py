"""Makes a function valid again after a cut: every register that is read gets a value, and every PHI its inputs.

A cut only removes things. What that broke is found afterwards, as the verifier would find it, so no cut needs to know
whether the code is generic, in SSA form or allocated.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from mirtool.checks.verifier.flow import Definitions, Edge, is_status_register, reads_without_value
from mirtool.ir import Block, Builder, Function, Instruction, Operand, Property, Reg
from mirtool.ir.block import LiveIn
from mirtool.ir.phi_inputs import prune_phis

from .header import drop_lost_registers

PLACEHOLDERS = ("IMPLICIT_DEF", "G_IMPLICIT_DEF")

Read = tuple[Instruction | Edge, str]


def faulty_reads(function: Function, is_verified: bool) -> set[Read]:
    """In code that the verifier accepts, these are only the reads of registers that the function reserves."""
    return {*reads_without_value(function), *(() if is_verified else _undefined_reads(function))}


def repair(function: Function, spared: Collection[Read], edges_changed: bool) -> None:
    """The `spared` reads had no value before the cut, which may be the very fault that the test looks for."""
    for block in function.blocks:
        if edges_changed:
            _complete_phis(block)
        _close_bundles(block)
    _sweep_placeholders(function)
    _define_virtual(function, spared)
    _define_physical(function, spared)
    function.registers.release_debug_uses()
    drop_lost_registers(function)


def define(name: str, block: Block, before: Instruction | None) -> None:
    """Give a register some value, as close above `before` as an ordinary instruction may stand."""
    if before is None or before in block.terminators:
        before = block.first_terminator
    while before is not None and before.bundled:
        before = before.prev
    while before is not None and before.is_phi:
        before = before.next
    registers = block.function.registers
    is_generic = name in registers.types and registers.register_class(name) is None
    Builder(block, before).emit(PLACEHOLDERS[is_generic], Reg(name, is_def=True))


def _complete_phis(block: Block) -> None:
    prune_phis(block)
    for phi in block.phis:
        sources = phi.targets
        for source in block.predecessors:
            if source not in sources:
                value = block.function.registers.new_like(phi.reg(0).name)
                phi.rewrite(operands=[*phi.operands, Reg(value), source.ref])
        if not block.predecessors:
            phi.erase()


def _close_bundles(block: Block) -> None:
    """A bundle that lost members may be empty, or read from one that has gone."""
    table = block.function.machine.registers
    written: list[str] = []
    for inst in block:
        if not inst.bundled:
            written = []
        if inst.opcode == "BUNDLE" and not inst.in_bundle:
            inst.erase()
        elif inst.opcode != "BUNDLE" and (inst.in_bundle or inst.bundle_end or inst.text is None):
            for use in (use for use in inst.uses if use.internal):
                if not any(name == use.name or table.overlap(name, use.name) for name in written):
                    inst.set_operand(inst.operands.index(use), use._replace(internal=False))
            written += [result.name for result in inst.defs]


def _sweep_placeholders(function: Function) -> None:
    registers = function.registers
    for name in list(registers.lost_mention):
        if not registers.uses(name) and all(inst.opcode in PLACEHOLDERS for inst in registers.defs(name)):
            for inst in list(registers.defs(name)):
                inst.erase()


def _undefined_reads(function: Function) -> Iterator[tuple[Instruction, str]]:
    if not function.blocks:
        return
    definitions = Definitions(function)
    for block in function.blocks:
        written: set[str] = set()
        for inst in block:
            if inst.is_phi:
                for value, source in inst.incoming:
                    if value.is_virtual and value.reads and not definitions.reach(value.name, source, at_end=True):
                        yield inst, value.name
            elif not inst.is_debug:
                for name in (each.name for each in inst.operands if type(each) is Reg and each.reads):
                    if name[0] == "%" and name not in written and not definitions.reach(name, block):
                        yield inst, name
            written.update(result.name for result in inst.defs)


def _define_virtual(function: Function, spared: Collection[Read]) -> None:
    registers = function.registers
    readers: dict[str, list[Instruction]] = {}
    for inst, name in dict.fromkeys(_undefined_reads(function)):
        if (inst, name) not in spared:
            readers.setdefault(name, []).append(inst)
    is_ssa = function.has(Property.SSA)
    for name, found in readers.items():
        if is_ssa and registers.defs(name):  # the definition no longer comes first, and there can be no second
            old, name = name, registers.new_like(name)
            for inst in found:
                inst.rewrite(operands=[_renamed(operand, old, name) for operand in inst.operands])
        registers.clear_flags(name)
        is_local = all(inst.block is found[0].block and not inst.is_phi for inst in found)
        block = found[0].block if is_local else function.blocks[0]
        define(name, block, found[0] if is_local else block.first)


def _renamed(operand: Operand, old: str, new: str) -> Operand:
    return (
        operand._replace(name=new) if type(operand) is Reg and operand.name == old and not operand.is_def else operand
    )


def _define_physical(function: Function, spared: Collection[Read]) -> None:
    """A live-in costs no instruction, and in the entry block it is an input that a test can vary."""
    is_allocated = not function.registers.names()
    for _ in range(2):  # a new live-in may be killed before its last reader
        given: set[tuple[Block, str]] = set()
        faults = [fault for fault in reads_without_value(function) if fault not in spared]
        for reader, name in faults:
            block, before = (reader.block, reader) if isinstance(reader, Instruction) else (reader[0], None)
            if (block, name) in given:
                continue
            given.add((block, name))
            may_enter = block is function.blocks[0] or (is_allocated and not is_status_register(function.machine, name))
            if may_enter and _is_untouched(name, block, before):
                block.set_liveins([*block.liveins, LiveIn(name)])
            else:
                define(name, block, before)
        if not faults:
            break


def _is_untouched(name: str, block: Block, before: Instruction | None) -> bool:
    """Whether a value that entered the block in this register would still be there."""
    units = block.function.machine.registers.units
    for inst in block:
        if inst is before:
            break
        ended = (
            each for each in inst.operands if type(each) is Reg and each.is_physical and (each.is_def or each.kill)
        )
        if inst.info.is_call or any(not units(name).isdisjoint(units(each.name)) for each in ended):
            return False
    return True
