"""Control and values in a function: its edges and PHIs, and that each register that is read holds a value.

Liveness is judged only where the header says that it is tracked. Nothing is taken from the pass that wrote the flags:
they are held against the definitions and the uses themselves.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.analysis.registers import register_rules
from mirtool.checks.rules import check_rules
from mirtool.errors import MirError
from mirtool.ir import Block, BlockRef, Function, Instruction, Property, Reg, RegisterMask
from mirtool.machine import Machine

from .common import Problems, bundles, error_at, has_certain_edges, heading_error, tables_apply, tolerated

_RESERVING_FEATURE = re.compile(r"reserved?-(\w+)")

Edge = tuple[Block, Block]

# Blocks: the order of their instructions, their successors, and their PHIs against their predecessors.


def check_control_flow(function: Function) -> Problems:
    order = function.analysis(BlockOrder)
    is_certain = has_certain_edges(function)
    for block in function.blocks:
        yield from _check_order(block)
        yield from _check_successors(block)
        for inst in block:
            if inst.is_phi:
                yield from _check_phi(inst, is_certain and order.is_reachable(block))


def is_well_formed_phi(inst: Instruction) -> bool:
    operands = inst.operands
    values, sources = (*operands[:1], *operands[1::2]), operands[2::2]
    return (
        len(operands) % 2 == 1
        and all(isinstance(value, Reg) for value in values)
        and all(isinstance(source, BlockRef) for source in sources)
    )


def _check_order(block: Block) -> Problems:
    terminator: Instruction | None = None
    phis_ended = False
    for inst in block:
        if inst.is_phi and phis_ended:
            yield inst.error("a PHI must come before the block's other instructions")
        phis_ended = phis_ended or not inst.is_phi
        if inst.info.is_terminator:
            if inst.opcode != "G_INVOKE_REGION_START":  # the call that it announces follows
                terminator = terminator or inst
        elif terminator and not inst.in_bundle and block.function.machine.opcode(inst.opcode):
            yield inst.error(f"{inst.opcode} is no terminator, but follows the terminator {terminator.opcode}")


def _check_successors(block: Block) -> Problems:
    listed = Counter(block.successors)
    for successor, count in listed.items():
        if count > 1:
            yield heading_error(block, "successors", f"{successor} is listed as a successor twice")
    terminators = block.terminators
    branches = [inst for inst in block if inst.opcode == "INLINEASM_BR"]
    is_plain = all(map(_is_plain_branch, terminators))
    for inst in branches + (terminators if is_plain else []):
        for target in inst.targets:
            if target not in listed:
                yield error_at(inst, target.ref, f"{target} is not among the successors of {block}")
    if not is_plain or not block.function.machine.has_tables or any(inst.info.is_opaque for inst in block):
        return
    following = block.function.block_after(block) if block.can_fall_through else None
    reached = {following, *(target for inst in terminators for target in inst.targets)}
    if terminators and block.can_fall_through and following not in listed:
        where = f"into {following}, which is not among its successors" if following else "off the function's end"
        yield terminators[-1].error(f"{block} may fall {where}")
    for successor in listed:
        if successor not in reached and not successor.is_landing_pad and not successor.is_address_taken:
            yield heading_error(block, "successors", f"{block} neither branches nor falls to its successor {successor}")


def _is_plain_branch(inst: Instruction) -> bool:
    """Whether the instruction can go nowhere but to the block that it names, or on."""
    info = inst.info
    is_direct = info.is_branch and not (info.is_indirect_branch or info.is_generic or inst.in_bundle)
    return is_direct and len(inst.targets) == 1


def _check_phi(phi: Instruction, needs_every_value: bool) -> Problems:
    if not is_well_formed_phi(phi):
        yield phi.error("a PHI takes pairs of a register and a block")
        return
    if not phi.reg(0).is_virtual:
        yield phi.error("a PHI must define a virtual register")
    sources, predecessors = dict.fromkeys(phi.targets), dict.fromkeys(phi.block.predecessors)
    for source in sources:
        if source not in predecessors:
            yield error_at(phi, source.ref, f"{source} is not a predecessor of {phi.block}")
    for predecessor in predecessors if needs_every_value else ():
        if predecessor not in sources:
            yield phi.error(f"this PHI has no value for the predecessor {predecessor}")


# Virtual registers: each is written before it is read, and its kill and dead flags tell the truth.


def check_virtual_registers(function: Function) -> Problems:
    if not function.has(Property.TRACKS_LIVENESS) or not has_certain_edges(function):
        return
    if not all(is_well_formed_phi(inst) for inst in function.instructions() if inst.is_phi):
        return
    definitions = Definitions(function)
    ended = {block: _Ended() for block in function.blocks}
    for block in function.blocks:
        yield from _check_block(block, definitions, ended[block])
    yield from _check_phis(function, definitions, ended)
    yield from _check_kills_across_blocks(function, ended)


class _Ended(dict[str, Instruction]):
    """The registers of a block that are killed, or written dead, and not written since; each with its instruction."""


class Definitions:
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


def _check_block(block: Block, definitions: Definitions, ended: _Ended) -> Problems:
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


def _check_phis(function: Function, definitions: Definitions, ended: dict[Block, _Ended]) -> Problems:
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


# Physical registers: each that is read must hold a value, by the block's `liveins` and the flags before it.


def check_physical_liveness(function: Function) -> Problems:
    for reader, name in reads_without_value(function, may_be_reserved=True):
        if isinstance(reader, Instruction):
            yield error_at(reader, name, f"{name} is read, but holds no value here")
        else:
            source, block = reader
            yield heading_error(block, "liveins", f"{name} is live into {block}, but not out of {source}")


def reads_without_value(function: Function, may_be_reserved: bool = False) -> Iterator[tuple[Instruction | Edge, str]]:
    """Each physical register that holds no value, with the instruction that reads it or the edge that carries it.

    With `may_be_reserved`, those that the function might reserve need none.
    """
    if not tables_apply(function) or not function.has(Property.TRACKS_LIVENESS):
        return
    exempt = _exempt_registers(function) if may_be_reserved else set()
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
    """A made-up part, such as the upper half of AArch64's `$x0`, is always reserved and excuses nothing."""
    table = machine.registers
    parts = (part for part in _with_parts(machine, name) if part == name or _is_allocatable(machine, part))
    return not table.has(name) or any(map(table.is_reserved, parts))


def _is_allocatable(machine: Machine, name: str) -> bool:
    found = machine.registers.register_class(machine.registers.minimal_class(name) or "")
    return found is None or found.allocatable


@cache
def _is_preserved(machine: Machine, mask: RegisterMask, name: str) -> bool:
    return machine.registers.mask_preserves(mask.name, name) if mask.name else name in mask.preserved


@cache
def is_status_register(machine: Machine, name: str) -> bool:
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
    rules = check_rules(function)
    names += rules.beyond_budget(function)
    for field, value in function.info.items():
        if field not in rules.input_fields:
            names += re.findall(r"\$\w+", str(value))
    frame = "".join(header.raw(key) or "" for key in ("stack", "fixedStack", "frameInfo"))
    if re.search(r"callee-saved-register:\s*['\"]?\$|isCalleeSavedInfoValid:\s*true", frame):
        names += table.callee_saved
    return set().union(*(_with_parts(machine, name) for name in names if name))


def _step(
    machine: Machine, bundle: list[Instruction], live: set[str], exempt: set[str]
) -> Iterator[tuple[Instruction, str]]:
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
                    yield inst, operand.name
    live -= killed | dead
    live |= written


def _is_excused(machine: Machine, inst: Instruction, name: str, exempt: set[str]) -> bool:
    if _needs_no_definition(machine, name) or not exempt.isdisjoint(_with_parts(machine, name)):
        return True
    # An implicit use of a larger register answers for its parts.
    wider = (use.name for use in inst.uses if use.implicit and use.is_physical and use.name != name)
    return any(machine.registers.units(name) <= machine.registers.units(whole) for whole in wider)


def _check_liveins(block: Block, live_out: dict[Block, set[str]], exempt: set[str]) -> Iterator[tuple[Edge, str]]:
    machine = block.function.machine
    for name, _ in () if block.is_landing_pad else block.liveins:
        if is_status_register(machine, name) and not _needs_no_definition(machine, name) and name not in exempt:
            for predecessor in block.predecessors:
                if name not in live_out[predecessor]:
                    yield (predecessor, block), name
