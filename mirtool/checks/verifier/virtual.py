"""Virtual registers: each is written before it is read, and its kill and dead flags tell the truth."""

from __future__ import annotations

from collections.abc import Iterable

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.errors import MirError
from mirtool.ir import Block, Function, Instruction, Property, Reg

from .common import Problems, bundles, error_at, has_certain_edges, tolerated
from .control_flow import is_well_formed_phi


def check_virtual_registers(function: Function) -> Problems:
    if not function.has(Property.TRACKS_LIVENESS) or not has_certain_edges(function):
        return
    if not all(is_well_formed_phi(inst) for inst in function.instructions() if inst.is_phi):
        return
    definitions = _Definitions(function)
    ended = {block: _Ended() for block in function.blocks}
    for block in function.blocks:
        yield from _check_block(block, definitions, ended[block])
    yield from _check_phis(function, definitions, ended)
    yield from _check_kills_across_blocks(function, ended)


class _Ended(dict[str, Instruction]):
    """The registers of a block that are killed, or written dead, and not written since; each with its instruction."""


class _Definitions:
    """Whether every path to a block writes a register: by dominance if it has one definition, else by data flow."""

    def __init__(self, function: Function) -> None:
        self._registers = registers = function.registers
        self._order = function.analysis(BlockOrder)
        self._dominators = function.analysis(Dominators)
        rewritten = [name for name in registers.names() if len(registers.defs(name)) > 1]
        self._bit = {name: position for position, name in enumerate(rewritten)}
        self._written = dict.fromkeys(function.blocks, 0)
        for name in rewritten:
            for inst in registers.defs(name):
                self._written[inst.block] |= 1 << self._bit[name]
        self._unwritten = dict.fromkeys(function.blocks, 0)  # on some path to the block's start
        if rewritten:
            self._unwritten[function.blocks[0]] = (1 << len(rewritten)) - 1
            self._propagate()

    def _propagate(self) -> None:
        changed = True
        while changed:
            changed = False
            for block in self._order.blocks:
                leaving = self._unwritten[block] & ~self._written[block]
                for successor in block.successors:
                    if leaving & ~self._unwritten[successor]:
                        self._unwritten[successor] |= leaving
                        changed = True

    def reach(self, name: str, block: Block, at_end: bool = False) -> bool:
        if name in self._bit:
            unwritten = self._unwritten[block] & ~self._written[block] if at_end else self._unwritten[block]
            return not unwritten >> self._bit[name] & 1
        definition = self._registers.definition(name)
        if definition is None:
            return False
        if not self._order.is_reachable(block):
            return True
        return at_end if definition.block is block else self._dominators.dominates(definition.block, block)


def _virtual_operands(bundle: Iterable[Instruction]) -> list[tuple[Instruction, Reg]]:
    return [(inst, item) for inst in bundle for item in inst.operands if type(item) is Reg and item.name[0] == "%"]


def _unwritten_message(function: Function, name: str, place: str) -> str:
    if not function.registers.defs(name):
        return f"{name} is read, but never defined"
    return f"{name} is not defined on every path to {place}"


def _check_block(block: Block, definitions: _Definitions, ended: _Ended) -> Problems:
    written: set[str] = set()
    for bundle in bundles(block):
        operands = _virtual_operands(bundle)
        reads = [(inst, operand) for inst, operand in operands if operand.reads and not inst.is_phi]
        for inst, operand in reads:
            name = operand.name
            if name in ended and not ended[name].bundled and not operand.is_def:
                yield _ended_error(inst, name, ended[name], f"is read after line {ended[name].line} ends its life")
            elif name not in written and not definitions.reach(name, block):
                yield _unwritten_error(inst, name)
        ended.update((operand.name, inst) for inst, operand in reads if operand.kill)
        for inst, operand in operands:
            if operand.is_def:
                written.add(operand.name)
                ended.pop(operand.name, None)
                if operand.dead and not operand.sub and not inst.in_bundle:
                    ended[operand.name] = inst
                if operand.undef and not operand.sub:
                    yield error_at(inst, operand.name, "only the definition of a sub-register can be 'undef'")


def _unwritten_error(inst: Instruction, name: str) -> MirError:
    """llc asks a block's predecessors for what it reads, and so misses this in the entry block."""
    function = inst.block.function
    error = error_at(inst, name, _unwritten_message(function, name, "this use"))
    return tolerated(error) if function.registers.defs(name) and not inst.block.predecessors else error


def _ended_error(inst: Instruction, name: str, ender: Instruction, complaint: str) -> MirError:
    """llc holds the code to its kill flags, but not always to its dead flags."""
    error = error_at(inst, name, f"{name} {complaint}")
    return error if any(use.kill and use.name == name for use in ender.uses) else tolerated(error)


def _check_phis(function: Function, definitions: _Definitions, ended: dict[Block, _Ended]) -> Problems:
    order = function.analysis(BlockOrder)
    for block in function.blocks:
        for phi in block.phis:
            for value, source in phi.incoming:
                if value.undef or not value.is_virtual or not order.is_reachable(source):
                    continue
                if not definitions.reach(value.name, source, at_end=True):
                    yield error_at(phi, value.name, _unwritten_message(function, value.name, f"the end of {source}"))
                elif killer := ended[source].get(value.name):
                    yield error_at(phi, value.name, f"{value.name} is read after line {killer.line} ends its life")


def _check_kills_across_blocks(function: Function, ended: dict[Block, _Ended]) -> Problems:
    registers = function.registers
    flagged = dict.fromkeys(name for names in ended.values() for name in names)
    # The analysis is exact only with one definition, and counts an `undef` use as a read.
    readers = {inst for name in flagged for inst in registers.uses(name)}
    read_as_undef = {use.name for inst in readers for use in inst.uses if use.undef}
    exact = [name for name in flagged if registers.definition(name) and name not in read_as_undef]
    liveness = VirtualLiveness(function, exact)
    for block, names in ended.items():
        for name, inst in names.items():
            if liveness.is_live_out(name, block):
                yield _ended_error(inst, name, inst, f"is marked killed or dead, but is needed after {block}")
