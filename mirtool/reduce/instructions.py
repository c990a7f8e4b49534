"""Cuts within blocks: instructions, the values that they pass on, their operands and their notes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from mirtool.analysis.control_flow import Dominators
from mirtool.ir import Block, Function, Instruction, Property, Reg
from mirtool.ir.block import LiveIn

from .header import CALL_BRACKET
from .repair import PLACEHOLDERS, define

Edit = Callable[[], None]


def apply_edits(function: Function, chosen: Sequence[Edit]) -> None:
    """From the last, so that an edit does not move the operand that an earlier one means."""
    for edit in reversed(chosen):
        edit()


def plain_instructions(function: Function) -> list[Instruction]:
    """All but the branches, and the placeholders that `repair` would only put back."""
    return [inst for inst in function.instructions() if not _is_branch(inst) and not _is_needed_placeholder(inst)]


def _is_branch(inst: Instruction) -> bool:
    return inst.info.is_branch or (inst.info.is_opaque and not inst.is_phi and bool(inst.targets))


def _is_needed_placeholder(inst: Instruction) -> bool:
    name = _result(inst)
    return inst.opcode in PLACEHOLDERS and name is not None and bool(inst.block.function.registers.uses(name))


def _result(inst: Instruction) -> str | None:
    """The one virtual register that the instruction writes, if nothing else writes it."""
    results = [result for result in inst.defs if result.is_virtual]
    is_sole = len(results) == 1 and inst.block.function.registers.definition(results[0].name) is inst
    return results[0].name if is_sole and not results[0].sub else None


def erase(function: Function, chosen: Sequence[Instruction]) -> None:
    gone = set(chosen)
    for block in dict.fromkeys(inst.block for inst in chosen):
        brackets = [inst for inst in block if inst.opcode.startswith(CALL_BRACKET)]
        for pair in zip(brackets[::2], brackets[1::2], strict=False):
            if not gone.isdisjoint(pair):
                gone.update(pair)
    # Without tables nothing tells which registers overlap, so any physical result may have a reader.
    is_blind = not function.machine.has_tables and function.has(Property.TRACKS_LIVENESS)
    for inst in reversed([inst for inst in function.instructions() if inst in gone]):
        for result in inst.defs if is_blind and inst.opcode not in PLACEHOLDERS else ():
            if result.is_physical and not result.dead:
                define(result.name, inst.block, inst)
        while inst.opcode == "BUNDLE" and inst.next is not None and inst.next.bundled:
            _unbundle(inst)
        inst.erase()


def _unbundle(head: Instruction) -> None:
    """Move a bundle's first member above it."""
    member = head.next
    assert member is not None
    member.erase()
    member.bundled = False
    head.block.insert(member, head, reads_live=True)
    member.rewrite(operands=[each._replace(internal=False) if type(each) is Reg else each for each in member.operands])


def unused_instructions(function: Function) -> list[Instruction]:
    """Those whose virtual results no effect depends on. They go at once, where halving would find each alone."""
    needed = [inst for inst in function.instructions() if not inst.is_debug and _has_effect(inst)]
    seen = set(needed)
    for inst in needed:
        for operand in inst.operands:
            if type(operand) is Reg and operand.reads:
                fresh = [source for source in function.registers.defs(operand.name) if source not in seen]
                seen.update(fresh)
                needed += fresh
    return [inst for inst in function.instructions() if inst not in seen]


def _has_effect(inst: Instruction) -> bool:
    info = inst.info
    if info.is_terminator or info.is_call or info.may_store or info.has_side_effects:
        return True
    if not inst.defs or any(access.is_ordered for access in inst.memory):
        return True
    table = inst.block.function.machine.registers
    return any(result.is_physical and (not result.dead or table.is_reserved(result.name)) for result in inst.defs)


def forwardings(function: Function, which: int) -> list[Edit]:
    """An instruction gives way to its first or last source of the same kind, so that its readers keep a real value."""
    edits: list[Edit] = []
    for inst in function.instructions():
        if not inst.info.is_terminator and (name := _result(inst)) and _sources(inst, name):
            edits.append(partial(_forward, inst, name, which))
    return edits


def _kind(function: Function, name: str) -> object:
    return function.registers.classes.get(name), function.registers.types.get(name)


def _sources(inst: Instruction, name: str) -> list[str]:
    function = inst.block.function
    whole = (use.name for use in inst.uses if use.is_virtual and use.reads and not use.sub and use.name != name)
    return [source for source in whole if _kind(function, source) == _kind(function, name) or _is_copy(inst, source)]


def _is_copy(inst: Instruction, source: str) -> bool:
    """A copy between classes that share registers."""
    registers = inst.block.function.registers
    if inst.opcode != "COPY" or not (registers.register_class(source) and registers.register_class(inst.reg(0).name)):
        return False
    classes = registers.classes[source], registers.classes[inst.reg(0).name]
    return inst.block.function.machine.registers.common_subclass(*classes) is not None


def _forward(inst: Instruction, name: str, which: int) -> None:
    if sources := _sources(inst, name):
        registers = inst.block.function.registers
        if _is_copy(inst, sources[which]):
            registers.constrain(sources[which], registers.classes[name])
        _replace(inst, name, sources[which])


def _replace(inst: Instruction, name: str, other: str) -> None:
    inst.erase()
    inst.block.function.registers.replace_uses(name, other)


def reuses(function: Function) -> list[Edit]:
    """An instruction gives way to the first value of its kind that is at hand, which is often an argument."""
    dominators = function.analysis(Dominators)
    first: dict[object, list[tuple[Block, str]]] = {}
    edits: list[Edit] = []
    for inst in function.instructions():
        if not inst.info.is_terminator and (name := _result(inst)):
            earlier = first.setdefault(_kind(function, name), [])
            at_hand = (
                each for block, each in earlier if block is inst.block or dominators.dominates(block, inst.block)
            )
            if other := next(at_hand, None):
                edits.append(partial(_replace, inst, name, other))
            else:
                earlier.append((inst.block, name))
    return edits


def undefined_values(function: Function) -> list[Instruction]:
    """Generic code has no `undef` operands."""
    found = (inst for inst in function.instructions() if inst.opcode == "IMPLICIT_DEF")
    return [inst for inst in found if not any(result.name in function.registers.types for result in inst.defs)]


def mark_undefined(function: Function, chosen: Sequence[Instruction]) -> None:
    """The readers of an `IMPLICIT_DEF` say `undef` instead."""
    for inst in chosen:
        name = inst.reg(0).name
        for reader in list(function.registers.uses(name)) if _result(inst) else _next_readers(inst, name):
            for position, operand in enumerate(reader.operands):
                if type(operand) is Reg and operand.name == name and operand.reads:
                    reader.set_operand(position, operand._replace(undef=True, kill=False))
        inst.erase()


def _next_readers(inst: Instruction, name: str) -> Iterator[Instruction]:
    following = inst.next
    while following is not None:
        yield following
        if any(result.name == name for result in following.defs):
            return
        following = following.next


def extra_operands(function: Function) -> list[Edit]:
    """The implicit operands that the opcode does not ask for, and the pairs of a `REG_SEQUENCE`."""
    edits: list[Edit] = []
    for inst in function.instructions():
        if inst.opcode == "REG_SEQUENCE":
            edits += [partial(_drop_operands, inst, position, 2) for position in range(3, len(inst.operands), 2)]
            continue
        own = [
            *((name, True) for name in inst.info.implicit_defs),
            *((name, False) for name in inst.info.implicit_uses),
        ]
        for position, operand in enumerate(inst.operands):
            if type(operand) is Reg and operand.implicit:
                if (operand.name, operand.is_def) in own:
                    own.remove((operand.name, operand.is_def))
                else:
                    edits.append(partial(_drop_operands, inst, position, 1))
    return edits


def _drop_operands(inst: Instruction, position: int, count: int) -> None:
    inst.rewrite(operands=inst.operands[:position] + inst.operands[position + count :])


def descriptions(function: Function) -> list[Edit]:
    """What describes the code: flags, memory operands, debug locations, probabilities and blocks' attributes."""
    edits: list[Edit] = []
    for block in function.blocks:
        if block.attributes or block.name:
            edits.append(partial(_plain_label, block))
        if any(share is not None for share in block.probabilities):
            edits.append(partial(block.set_successors, block.successors))
        for inst in block:
            if inst.flags:
                edits.append(partial(inst.rewrite, flags=()))
            if any(access.metadata for access in inst.memory):
                edits.append(partial(_plain_accesses, inst))
            if inst.memory and not inst.info.is_generic:
                edits.append(partial(inst.rewrite, memory=()))
            if inst.attributes and not inst.is_debug:
                edits.append(partial(inst.rewrite, attributes=()))
            if any(type(each) is Reg and (each.kill or each.renamable) for each in inst.operands):
                edits.append(partial(_plain_registers, inst))
    return edits


def _plain_label(block: Block) -> None:
    block.name, block.attributes = "", ()
    block.stale.add("label")
    block.function.version += 1


def _plain_accesses(inst: Instruction) -> None:
    inst.rewrite(memory=[replace(access, metadata=()) for access in inst.memory])


def _plain_registers(inst: Instruction) -> None:
    plain = (each._replace(kill=False, renamable=False) if type(each) is Reg else each for each in inst.operands)
    inst.rewrite(operands=plain)


def liveins(function: Function) -> list[Edit]:
    """Those that their block does not read."""
    edits: list[Edit] = []
    for block in function.blocks:
        edits += [partial(_drop_livein, block, each) for each in block.liveins if not _reads(block, each.register)]
    return edits


def _reads(block: Block, name: str) -> bool:
    machine = block.function.machine
    for inst in block:
        read = (use.name for use in inst.uses if use.is_physical and use.reads and not inst.is_debug)
        if any(each == name or (machine.has_tables and machine.registers.overlap(each, name)) for each in read):
            return True
        if any(result.name == name for result in inst.defs):
            break
    return False


def _drop_livein(block: Block, gone: LiveIn) -> None:
    block.set_liveins(livein for livein in block.liveins if livein != gone)
    if not block.liveins:
        block.heading = [line for line in block.heading if line.kind != "liveins"]
