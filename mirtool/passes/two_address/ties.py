"""Satisfies a tie by a copy: `a = OP b, c` becomes `a = COPY b` and `a = OP a, c`."""

from __future__ import annotations

from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import NO_REGISTER, Builder, Instruction, Reg
from mirtool.transform.base import Log

from .copies import emit_copy, overlap, save_reads


def tie_instruction(inst: Instruction, log: Log) -> None:
    ties = inst.open_ties()
    if not ties:
        return
    _keep_undefined_reads_together(inst, _place(inst, []))
    ties = inst.open_ties()
    copied = [(use, definition) for use, definition in ties if _has_value(inst.reg(use))]
    place = _place(inst, copied)
    for _, definition in copied:
        save_reads(inst, inst.reg(definition), place)
    for use, definition in ties:
        source = inst.reg(use)
        _retie(inst, use, definition)
        if _has_value(source):
            result = inst.reg(definition)
            if len(ties) == 1:
                _read_copy_instead(inst, source, result)
            is_last = source.kill and place is inst and not _is_read([inst], source)
            _copy_in(inst, definition, source.as_use()._replace(kill=is_last), place, log)


def tie_bundle(head: Instruction, log: Log) -> None:
    """The copies go before the bundle, whose first instruction sums up what the others read and write."""
    members = [head]
    while members[-1].next is not None and members[-1].next.bundled:
        members.append(members[-1].next)
    is_summary = head.opcode == "BUNDLE"
    inner = members[1:] if is_summary else members
    copied: dict[str, None] = {}
    for inst in inner:
        if not inst.info.is_opaque:
            _keep_undefined_reads_together(inst, _place(head, []))
    for number, inst in enumerate(inner):
        for use, definition in () if inst.info.is_opaque else inst.open_ties():
            source, result = inst.reg(use), inst.reg(definition)
            if _has_value(source):
                if source.internal or _is_crossed(inner[:number], source, result) or _is_read(inner, result):
                    raise inst.error(f"cannot tie {source.name} to {result.name}: the copy would be inside a bundle")
                _copy_in(inst, definition, source.as_use(), _place(head, []), log)
                copied[result.name] = None
            _retie(inst, use, definition)
    if is_summary:
        _update_summary(head, inner, copied, log)


def _update_summary(head: Instruction, inner: list[Instruction], copied: dict[str, None], log: Log) -> None:
    sources = []
    for use, definition in head.open_ties():
        source, result = head.reg(use), head.reg(definition)
        if _has_value(source):
            sources.append(source)
            if result.name not in copied:
                if _is_read(inner, result):
                    raise head.error(f"cannot tie {source.name} to {result.name}, which the bundle reads too")
                _copy_in(head, definition, source.as_use(), _place(head, []), log)
        _retie(head, use, definition)
    listed = {use.name for use in head.uses}
    needed = {**copied, **{source.name: None for source in sources if _is_read(inner, source)}}
    if missing := [Reg(name, implicit=True) for name in needed if name not in listed]:
        head.rewrite(operands=(*head.operands, *missing))


def _keep_undefined_reads_together(inst: Instruction, place: Instruction) -> None:
    """An instruction's `undef` reads of one register see one value, so the others follow a tied one that is renamed.

    Where they cannot read the result's register, they all get a value of their own, which is copied like any other.
    """
    function = inst.block.function
    for position, definition in inst.open_ties():
        tied, result = inst.reg(position), inst.reg(definition)
        others = {
            at: use
            for at, use in enumerate(inst.operands)
            if type(use) is Reg and use.undef and not use.is_def and at != position and overlap(function, use, tied)
        }
        if not (tied.undef and others) or tied.name == NO_REGISTER:
            continue
        if all(_can_follow(inst, at, tied, result) for at in others):
            for at, use in others.items():
                inst.set_operand(at, use._replace(name=result.name, sub=result.sub, kill=False))
            continue
        if not tied.is_virtual:
            raise inst.error(f"cannot tie {tied.name} to {result.name}: another undef operand reads it too")
        value = function.registers.new_like(tied.name)
        Builder.before(place).emit("IMPLICIT_DEF", value)
        for at, use in {**others, position: tied}.items():
            inst.set_operand(at, use._replace(name=value, undef=False, kill=False))


def _can_follow(inst: Instruction, position: int, tied: Reg, result: Reg) -> bool:
    use, function = inst.reg(position), inst.block.function
    if (use.name, use.sub) != (tied.name, tied.sub) or inst.tied_def(position) is not None or result.early_clobber:
        return False
    wanted = inst.info.operands[position].register_class if position < len(inst.info.operands) else None
    if not wanted or not result.is_virtual:
        return True
    return not result.sub and function.machine.registers.is_subclass(function.registers.classes[result.name], wanted)


def _has_value(use: Reg) -> bool:
    return not use.undef and use.name != NO_REGISTER


def _retie(inst: Instruction, position: int, definition: int) -> None:
    """Name the definition's register in the use."""
    function, use, result = inst.block.function, inst.reg(position), inst.reg(definition)
    wanted = inst.info.operands[position].register_class if position < len(inst.info.operands) else None
    if wanted and not result.sub and function.registers.register_class(result.name):
        function.registers.constrain(result.name, wanted)
    tied = Reg(result.name, result.sub, implicit=use.implicit, undef=not _has_value(use), tied_def=use.tied_def)
    inst.set_operand(position, tied._replace(renamable=result.renamable))


def _copy_in(inst: Instruction, definition: int, source: Reg, place: Instruction, log: Log) -> None:
    result = inst.reg(definition)
    emit_copy(Reg(result.name, result.sub, is_def=True, undef=result.undef and bool(result.sub)), source, place)
    if result.undef:
        inst.set_operand(definition, result._replace(undef=False))
    log.count("copy")


def _read_copy_instead(inst: Instruction, source: Reg, result: Reg) -> None:
    """In `a = OP a, b` after `a = COPY b`, read `a` twice, so that the life of `b` may end at the copy."""
    function = inst.block.function
    # A GPU's copy misses the inactive lanes, and a call may still read an operand after writing its results.
    has_lanes = instruction_rules(function.machine).has_lanes
    if has_lanes or inst.info.is_call or result.early_clobber or source.sub or result.sub:
        return
    classes = function.registers.classes
    if not function.machine.registers.is_subclass(classes.get(result.name, ""), classes.get(source.name, "")):
        return
    for position, use in enumerate(inst.operands):
        if type(use) is Reg and use.name == source.name and not use.is_def and inst.tied_def(position) is None:
            inst.set_operand(position, use._replace(name=result.name, kill=False))


def _place(inst: Instruction, ties: list[tuple[int, int]]) -> Instruction:
    """The instruction that the copies go before. No copy may follow a terminator."""
    place, crossed = inst, []
    first = inst.block.first_terminator if inst.info.is_terminator else None
    while first is not None and place is not first and place.prev is not None:
        place = place.prev
        crossed.append(place)
    for use, definition in ties:
        result = inst.reg(definition)
        # An earlier branch may lead to code that needs another definition's value.
        has_other_value = inst.block.function.registers.definition(result.name) is not inst
        if crossed and (has_other_value or _is_crossed(crossed, inst.reg(use), result)):
            raise inst.error(f"cannot tie {inst.reg(use).name}: the copy would follow a terminator")
    return place


def _is_crossed(earlier: list[Instruction], source: Reg, result: Reg) -> bool:
    """Whether a copy from `source` to `result` cannot move up past these instructions."""
    return _is_read(earlier, result) or any(
        overlap(inst.block.function, written, source) or overlap(inst.block.function, written, result)
        for inst in earlier
        for written in inst.defs
    )


def _is_read(instructions: list[Instruction], register: Reg) -> bool:
    return any(use.reads and overlap(inst.block.function, use, register) for inst in instructions for use in inst.uses)
