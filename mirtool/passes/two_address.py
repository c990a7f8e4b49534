"""`two-address`: gives each tied use the register of its definition, and lowers REG_SEQUENCE and INSERT_SUBREG.

A copy satisfies any tie: `a = OP b, c` becomes `a = COPY b` and `a = OP a, c`. It goes ahead of the instruction, so
whatever else the instruction reads from `a` is saved first. The two pseudos become copies to parts of their result.

Before that, each tied instruction gets the form, commuted or three-address, that is likely to need no copy once
registers are allocated. That choice rests on estimates, which pick among correct forms and no more.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mirtool.analysis.instructions import TIED, instruction_rules
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.ir import NO_REGISTER, Builder, Function, Imm, Instruction, Property, Reg, SubRegisterIndex, describe
from mirtool.transform.base import ALL_TABLES, Log, Pass
from mirtool.transform.leave_ssa import leave_ssa

_REACH = 12  # how many instructions of a chain are followed, which keeps the work linear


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


class ValueFlow:
    """Where values come from, go to and end. Later changes may only move sources around in an instruction."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._registers = function.registers
        self.commutes = instruction_rules(function.machine).commutes
        self._liveness = VirtualLiveness(function)
        self._position: dict[Instruction, int] = {}
        self._last_reader: dict[tuple[int, str], Instruction] = {}  # by block number and register
        for position, inst in enumerate(function.instructions()):
            if not inst.is_debug:
                self._position[inst] = position
                for use in inst.operands:
                    if type(use) is Reg and use.reads and use.is_virtual:
                        self._last_reader[inst.block.number, use.name] = inst

    def ends_at(self, value: Reg, inst: Instruction) -> bool:
        """Whether `inst` may overwrite the value for free. A copy shares its source's register in the end."""
        name = value.name
        for _ in range(_REACH):
            if name[0] != "%":
                return name != value.name
            maker = self._registers.definition(name)
            if maker is None and name != value.name:
                return True
            if not self._is_last_reader(name, inst):
                return False
            source = _copied(maker) if maker else None
            if maker is None or source is None:
                break
            name, inst = source.name, maker
        return True

    def origin(self, value: Reg) -> str | None:
        """The physical register, or the carrier of a PHI, that the value could have stayed in up to here."""
        name = value.name
        for _ in range(_REACH):
            maker = self._registers.definition(name)
            if maker is None:
                return name
            source = _copied(maker)
            if source is None:
                source = next((maker.reg(use) for use, result in maker.open_ties() if result == 0), None)
                if source is None or not self._is_last_reader(source.name, maker):
                    return None
            name = source.name
        return None

    def destination(self, inst: Instruction) -> str | None:
        """The physical register, or the carrier of a PHI, that the result could go on to without moving."""
        name = inst.reg(0).name
        for _ in range(_REACH):
            if self._registers.definition(name) is None:
                return name
            heir = self._heir(name, inst)
            if heir is None:
                return None
            name, inst = heir.reg(0).name, heir
        return None

    def is_same_place(self, first: str | None, second: str | None) -> bool:
        if first is None or second is None:
            return False
        return first == second or self._function.machine.registers.overlap(first, second)

    def age(self, value: Reg, inst: Instruction) -> int:
        """Lower for a value that was made later."""
        maker = self._registers.definition(value.name)
        if maker is None or maker.block is not inst.block or maker not in self._position:
            return len(self._position) * 2
        return self._position[inst] - self._position[maker]

    def _is_last_reader(self, name: str, inst: Instruction) -> bool:
        if self._last_reader.get((inst.block.number, name)) is not inst:
            return False
        return not self._liveness.is_live_out(name, inst.block)

    def _heir(self, name: str, maker: Instruction) -> Instruction | None:
        """The reader whose result can take over the register."""
        readers = self._registers.uses(name)
        reader = self._last_reader.get((maker.block.number, name))
        if reader is None and len(readers) == 1:
            reader = next(iter(readers))
        if reader is None or reader.info.is_opaque:
            return None
        if source := _copied(reader):
            return reader if source.name == name else None
        places = [use for use, result in reader.open_ties() if result == 0]
        if places:
            places += [commute.position for commute in self.commutes(reader)]
        return reader if any(reader.reg(place).name == name for place in places) else None


def _copied(inst: Instruction) -> Reg | None:
    """The source of an instruction that only moves a value, perhaps into a wider register."""
    position = {"COPY": 1, "SUBREG_TO_REG": 2, "INSERT_SUBREG": 2}.get(inst.opcode)
    source = None if position is None or inst.info.is_opaque else inst.operands[position]
    return source if type(source) is Reg else None


def choose_forms(function: Function, log: Log, disabled: frozenset[str]) -> None:
    rules = instruction_rules(function.machine)
    if not rules.has_untied_forms:
        return
    candidates = [inst for inst in function.instructions() if _has_choice(inst)]
    if not candidates:
        return
    flow = ValueFlow(function)
    needing_copies = []
    for inst in candidates:
        goal = flow.destination(inst)
        if "commute" not in disabled and _commute(inst, goal, flow):
            log.count("commute")
        if inst.info.is_convertible_to_three_address and _needs_copy(inst, goal, flow):
            needing_copies.append(inst)
    if "three-address" not in disabled:
        for inst in needing_copies:
            if rules.untie(inst):
                log.count("three-address")


def _has_choice(inst: Instruction) -> bool:
    info = inst.info
    if not (info.is_commutable or info.is_convertible_to_three_address) or info.is_opaque or inst.in_bundle:
        return False
    ties = inst.open_ties()
    if len(ties) != 1 or ties[0][1] != 0:
        return False
    source = inst.reg(ties[0][0])
    return inst.reg(0).is_virtual and source.is_virtual and not source.undef and source.tied_def is None


def _commute(inst: Instruction, goal: str | None, flow: ValueFlow) -> bool:
    choices = [choice for choice in flow.commutes(inst) if _is_virtual(inst.operands[choice.position])]
    if not choices:
        return False
    best = min(choices, key=lambda choice: _cost(inst, inst.reg(choice.position), goal, flow))
    if _cost(inst, inst.reg(best.position), goal, flow) >= _cost(inst, inst.reg(TIED), goal, flow):
        return False
    inst.rewrite(best.opcode, best.operands)
    return True


def _is_virtual(operand: object) -> bool:
    return type(operand) is Reg and operand.is_virtual


def _cost(inst: Instruction, source: Reg, goal: str | None, flow: ValueFlow) -> tuple[int, ...]:
    """Of having `source` in the tied place; lower is better."""
    if source.undef or source.name == inst.reg(0).name:
        return (0,)
    if not flow.ends_at(source, inst):
        return (2,)
    origin = flow.origin(source)
    # All else being equal, overwriting the younger value leaves the older one free to be anywhere.
    return 1, not flow.is_same_place(origin, goal), _must_move(origin, goal, flow), flow.age(source, inst)


def _needs_copy(inst: Instruction, goal: str | None, flow: ValueFlow) -> bool:
    """Whether the source lives on, or comes in one physical register while the result leaves in another."""
    ties = inst.open_ties()
    if not ties:
        return False
    source = inst.reg(ties[0][0])
    if not flow.ends_at(source, inst):
        return True
    origin = flow.origin(source)
    return _must_move(origin, goal, flow) and all(place and place[0] == "$" for place in (origin, goal))


def _must_move(origin: str | None, goal: str | None, flow: ValueFlow) -> bool:
    return origin is not None and goal is not None and not flow.is_same_place(origin, goal)


# Ties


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


# REG_SEQUENCE and INSERT_SUBREG


def lower_sequence(inst: Instruction, log: Log) -> None:
    result = _result(inst)
    count = len(inst.explicit_operands)
    if count % 2 == 0:
        raise inst.error("REG_SEQUENCE must list pairs of a register and a sub-register index")
    save_reads(inst, result, inst)
    parts = [(inst.reg(position), _index(inst, position + 1)) for position in range(1, count, 2)]
    defined = [(source, index) for source, index in parts if not source.undef]
    if len(defined) < len(parts):
        _mark_undefined_reads(inst, [index for _, index in defined])
    _replace(inst, defined)
    log.count("reg-sequence")


def lower_insert(inst: Instruction, log: Log) -> None:
    result, index = _result(inst), _index(inst, 3)
    whole = inst.reg(1)
    if (whole.name, whole.sub) == (result.name, None) and not whole.undef:
        inst.rewrite("COPY", (_part(inst, index, is_first=False), _source(inst.reg(2))))
    else:
        save_reads(inst, result, inst)
        if whole.undef:
            _mark_undefined_reads(inst, [index])
            _replace(inst, [(inst.reg(2), index)])
        else:
            _replace(inst, [(inst.reg(1), None), (inst.reg(2), index)])
    log.count("insert-subreg")


def _replace(inst: Instruction, parts: Sequence[tuple[Reg, str | None]]) -> None:
    """Write each source to its part of the result. `inst` becomes the last copy, and so keeps its comments."""
    if not parts:
        inst.rewrite("IMPLICIT_DEF", inst.operands[:1])
        return
    killed = {source.name for source, _ in parts if source.kill and source.is_virtual}
    last_read = {source.name: number for number, (source, _) in enumerate(parts) if not source.undef}
    for number, (source, index) in enumerate(parts):
        written = _part(inst, index, is_first=number == 0)
        read = _source(source)._replace(kill=source.name in killed and last_read.get(source.name) == number)
        if number < len(parts) - 1:
            emit_copy(written, read, inst)
        else:
            inst.rewrite("COPY", (written, read))


def _source(use: Reg) -> Reg:
    return use._replace(tied_def=None)


def _result(inst: Instruction) -> Reg:
    result = inst.reg(0)
    if inst.in_bundle:
        raise inst.error(f"cannot lower {inst.opcode} inside a bundle")
    if result.sub or (result.is_virtual and inst.block.function.registers.register_class(result.name) is None):
        raise inst.error(f"{inst.opcode} must define a whole register that has a class")
    return result


def _part(inst: Instruction, index: str | None, is_first: bool) -> Reg:
    """The definition of a part of the result. The first one keeps nothing of the rest."""
    function, result = inst.block.function, inst.reg(0)
    if index is None:
        return Reg(result.name, is_def=True)
    table = function.machine.registers
    if result.is_virtual:
        if narrowed := table.subclass_with_sub_register(function.registers.classes[result.name], index):
            function.registers.set_class(result.name, narrowed)
            return Reg(result.name, index, is_def=True, undef=is_first)
    elif part := table.sub_register(result.name, index):
        return Reg(part, is_def=True)
    raise inst.error(f"{result.name} has no sub-register {index}")


def _index(inst: Instruction, position: int) -> str:
    operand = inst.operands[position]
    names = inst.block.function.machine.registers.sub_index_names
    if isinstance(operand, SubRegisterIndex):
        return operand.name
    if isinstance(operand, Imm) and 0 < operand.value < len(names):
        return names[operand.value]
    raise inst.error(f"operand {position} of {inst.opcode} must be a sub-register index")


def _mark_undefined_reads(inst: Instruction, written: list[str]) -> None:
    """LLVM wants `undef` on a use that reads only parts which no copy writes."""
    function, name = inst.block.function, inst.reg(0).name
    table = function.machine.registers
    if function.registers.definition(name) is not inst or not written:
        return
    lanes = 0
    for index in written:
        found = table.sub_index(index)
        lanes |= found.lane_mask if found else -1
    for user in list(function.registers.uses(name)):
        for position, use in enumerate(user.operands):
            if type(use) is Reg and use.name == name and use.sub and use.reads and not user.info.is_opaque:
                found = table.sub_index(use.sub)
                if found and not found.lane_mask & lanes:
                    user.set_operand(position, use._replace(undef=True, kill=False))


# The copies that go before an instruction


def emit_copy(result: Reg, source: Reg, before: Instruction) -> None:
    """`source` is one that `before` reads, so kill flags elsewhere stay true."""
    operands = (result, source)
    copy = Instruction("COPY", operands, describe(before.block.function.machine, "COPY", operands))
    copy.attributes = tuple(pair for pair in before.attributes if pair[0] == "debug-location")
    before.block.insert(copy, before, reads_live=True)


def overlap(function: Function, first: Reg, second: Reg) -> bool:
    """Whether two operands name the same virtual register, or physical ones with a common part."""
    if first.is_virtual or second.is_virtual:
        return first.name == second.name
    return function.machine.registers.overlap(first.name, second.name)


def save_reads(inst: Instruction, result: Reg, place: Instruction) -> None:
    """Let `inst` read a copy of `result`, which is about to be overwritten ahead of it. The copy goes at `place`."""
    function = inst.block.function
    unsaved = {position for position, _ in inst.open_ties()}
    positions = [
        position
        for position, use in enumerate(inst.operands)
        if type(use) is Reg and not use.is_def and use.reads and overlap(function, use, result)
        if position in unsaved or inst.tied_def(position) is None
    ]
    if not positions:
        return
    if not result.is_virtual:
        raise inst.error(f"cannot copy a value to {result.name} for {inst.opcode}, which reads that register too")
    saved = function.registers.new_like(result.name)
    emit_copy(Reg(saved, is_def=True), Reg(result.name), place)
    for position in positions:
        inst.set_operand(position, inst.reg(position)._replace(name=saved, kill=False))
