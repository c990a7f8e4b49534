"""Cuts a block into steps, and works out what each step demands of the allocator.

Sets of physical registers are integers, their footprints, so that a conflict is one `&`.

Nearly all steps are *plain*: they read and write whole registers, and tie none. Those take a short way at each stage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from operator import or_

from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.analysis.registers import preserved_by
from mirtool.ir import NO_REGISTER, Block, Function, Instruction, Reg, RegisterMask
from mirtool.machine import Machine, Opcode
from mirtool.transform.edges import is_side_entry

_SSA_ONLY = ("REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG")
_NEVER_PLAIN = (*_SSA_ONLY, "SUBREG_TO_REG", "STATEPOINT", "INLINEASM", "INLINEASM_BR")
_SOURCE_POSITION = {"COPY": 1, "SUBREG_TO_REG": -2}
_SHORT_STRETCH = 24  # points; up to here, going through them is quicker than a table

EVERY_REGISTER = -1

Order = Callable[[Function, str], tuple[str, ...]]
"""The registers that a function may give to a class."""


class Footprints:
    """A register's footprint has a bit for each of its units, and a bit of its own.

    Calls clobber through the latter, because a mask may preserve a register and not a wider one with the same units.
    """

    def __init__(self, machine: Machine, orders: frozenset[tuple[str, tuple[str, ...]]]) -> None:
        self._machine = machine
        self._bits: dict[int | str, int] = {}
        self.of, self.units_of = cache(self._of), cache(self._units_of)
        self.preserved, self.clobbered_by = cache(self._preserved), cache(self._clobbered_by)
        self.spare = lru_cache(maxsize=4096)(self._spare)
        self.orders = {class_name: {found: self.of(found) for found in order} for class_name, order in orders}
        """For each class in use, the registers to try, in order, with their footprints."""

    def _of(self, register: str) -> int:
        return self._bit(register) | self.units_of(register)

    def _units_of(self, register: str) -> int:
        """The footprint without the register's own bit, which writing an alias would not clear."""
        return sum(map(self._bit, self._machine.registers.units(register)))

    def _preserved(self, mask: RegisterMask) -> frozenset[str]:
        return frozenset(preserved_by(self._machine, mask) or ())

    def _clobbered_by(self, mask: RegisterMask) -> int:
        lost = {register for order in self.orders.values() for register in order}.difference(self.preserved(mask))
        return sum(map(self._bit, lost))

    def _spare(self, preserved: frozenset[str], taken: int, *class_names: str) -> int:
        """A register of each class, outside `taken` and if possible `preserved`. All of them if there are too few."""
        found = 0
        for class_name in sorted(class_names, key=lambda name: len(self.orders[name])):
            free = [pair for pair in self.orders[class_name].items() if not pair[1] & (taken | found)]
            if not free:
                return EVERY_REGISTER
            found |= min(reversed(free), key=lambda pair: pair[0] in preserved)[1]
        return found

    def _bit(self, key: int | str) -> int:
        return self._bits.setdefault(key, 1 << len(self._bits))


_shared_footprints = lru_cache(maxsize=64)(Footprints)


def footprints_for(function: Function, allocation_order: Order) -> Footprints:
    """Functions that may use the same registers share them."""
    registers, orders = function.registers, {}
    for name in registers.names():
        class_name = registers.classes[name]
        if class_name in orders or not (registers.defs(name) or registers.uses(name)):
            continue
        if registers.register_class(name) is None:
            raise registers.error(name, f"{name} has no register class; select instructions before allocating")
        orders[class_name] = allocation_order(function, class_name)
    return _shared_footprints(function.machine, frozenset(orders.items()))


class Timeline:
    """What a block's own physical operands and calls occupy, over any stretch of it.

    Step `n` reads at point `2n` and writes at point `2n + 1`.
    """

    def __init__(self, points: list[int]) -> None:
        self.end = len(points) - 1
        self._levels = [points]  # level k holds the union of each 2**k points in a row

    def occupied(self, first: int, last: int) -> int:
        if last - first < _SHORT_STRETCH:
            return reduce(or_, self._levels[0][first : last + 1], 0)
        level = (last - first + 1).bit_length() - 1
        while len(self._levels) <= level:
            below, width = self._levels[-1], 1 << (len(self._levels) - 1)
            self._levels.append(list(map(or_, below, below[width:])))
        unions = self._levels[level]
        return unions[first] | unions[last + 1 - (1 << level)]


@dataclass(slots=True, eq=False)
class Demand:
    """One register that a step needs, for a value that it reads, writes or updates in place."""

    name: str
    reads: bool = False
    writes: bool = False
    early: bool = False  # written before the step has read everything
    next_use: int | None = None  # the next step of the block that reads the value
    until: int = 0  # the last step that needs the value in this register
    reach: int = 0  # the same, for the copies that could take the register over
    hint: int = 0  # the footprint of the physical register that the value is bound for
    is_final: bool = False  # no later step of the block writes the virtual register
    lingers: bool = False  # worth keeping in its register for the blocks that follow
    outlives_step: bool = False  # it has a next use, or lingers
    register: str = ""

    @property
    def on_entry(self) -> bool:
        return self.reads or self.early


class CodeStep:
    """Instructions that no spill code may separate: a single one, a bundle, or a block's terminators."""

    __slots__ = (
        *("members", "debug", "inputs", "outputs", "is_plain", "has_pins", "copied", "target"),
        *("fixed_in", "fixed_out", "fixed_early", "clobbered"),
    )

    def __init__(self, members: list[Instruction]) -> None:
        self.members = members
        self.debug: list[Instruction] = []  # those that follow it
        self.inputs: dict[str, Demand] = {}
        self.outputs: dict[str, Demand] = {}  # an update in place is in both
        self.is_plain = True
        self.has_pins = False  # a plain step gets its pinned registers together with its others
        self.copied: Reg | None = None  # the source, if the step is a copy
        self.target = ""  # and then its result
        # Footprints of the physical registers that the code names itself.
        self.fixed_in = self.fixed_out = self.fixed_early = self.clobbered = 0

    @property
    def demands(self) -> list[Demand]:
        return [*self.inputs.values(), *(demand for demand in self.outputs.values() if not demand.reads)]


class Schedule:
    """A block's steps. The first is empty, and holds the debug instructions that open the block."""

    def __init__(self, block: Block, footprints: Footprints) -> None:
        self.steps = _cut(block)
        self.first_uses: dict[str, int] = {}  # the step that first reads each value from another block
        self.written: set[str] = set()
        for number, step in enumerate(self.steps):
            _scan(step, footprints)
            if not step.is_plain:
                _find_demands(step)
            for name in step.inputs:
                if name not in self.written:
                    self.first_uses.setdefault(name, number)
            if step.outputs:
                self.written.update(step.outputs)
        _extend_fixed_registers(block, self.steps, footprints)

    def plan(self, footprints: Footprints, lingers: Callable[[str], bool]) -> Timeline:
        """Call this once no more registers will be fixed. `lingers` tells what the block should leave in registers."""
        _look_ahead(self.steps, footprints, lingers)
        return Timeline([at for step in self.steps for at in (step.fixed_in, step.fixed_out | step.clobbered)])


def _cut(block: Block) -> list[CodeStep]:
    steps = [CodeStep([])]
    among_terminators = False
    for inst in block:
        if inst.is_debug:
            steps[-1].debug.append(inst)
        elif (inst.bundled and steps[-1].members) or among_terminators:
            steps[-1].members.append(inst)
        else:
            steps.append(CodeStep([inst]))
        if inst.bundled and steps[-1].members:
            steps[-1].is_plain = False
        among_terminators = among_terminators or inst.info.is_terminator
    return steps


@cache
def _may_be_plain(info: Opcode) -> bool:
    return not (info.is_opaque or info.name in _NEVER_PLAIN or any(spec.tied_to is not None for spec in info.operands))


def _scan(step: CodeStep, footprints: Footprints) -> None:
    """Finds the physical registers that the step reads and writes, whether it is plain, and if so its demands."""
    for inst in step.members:
        read = written = 0
        for operand in inst.operands:
            if type(operand) is not Reg:
                if type(operand) is RegisterMask:
                    step.clobbered |= footprints.clobbered_by(operand)
                continue
            name = operand.name
            if operand.tied_def is not None:
                step.is_plain = False
            if name[0] == "%":
                if operand.sub or operand.undef or operand.early_clobber or operand.internal or operand.debug:
                    step.is_plain = False
                elif operand.is_def:
                    step.outputs[name] = Demand(name, False, True)
                else:
                    step.inputs[name] = Demand(name, True)
            elif name != NO_REGISTER:
                if operand.is_def:
                    written |= footprints.units_of(name)
                    step.fixed_early |= footprints.units_of(name) if operand.early_clobber else 0
                elif not operand.undef:
                    read |= footprints.units_of(name)
        if read or written:
            step.fixed_in |= read & ~step.fixed_out
            step.fixed_out |= written
        if not _may_be_plain(inst.info) or (step.outputs and (inst.info.is_terminator or len(step.members) > 1)):
            step.is_plain = False
        elif inst.opcode == "COPY" and len(step.members) == 1 and type(source := inst.operands[1]) is Reg:
            step.copied, step.target = source, inst.reg(0).name


def _find_demands(step: CodeStep) -> None:
    """Of a step that is not plain."""
    step.inputs, step.outputs = {}, {}
    is_group = len(step.members) > 1
    in_place = set()
    for inst in step.members:
        if inst.opcode in _SSA_ONLY:
            raise inst.error(f"cannot allocate registers for {inst.opcode}; run two-address first")
        written = []
        for position, operand in enumerate(inst.operands):
            if type(operand) is not Reg:
                continue
            is_tied = not operand.is_def and _check_tie(inst, position, operand)
            if not operand.is_virtual:
                continue
            name = operand.name
            if operand.reads and name not in step.outputs:
                step.inputs[name] = Demand(name, reads=True)
            # An opcode that the tables lack may tie any use to a result of the same name.
            if is_tied or is_group or inst.info.is_opaque or (operand.is_def and operand.reads):
                in_place.add(name)
            if operand.is_def:
                written.append(operand)
        for operand in written:
            name = operand.name
            shared = step.inputs.get(name) if name in in_place else None
            demand = step.outputs.setdefault(name, shared or Demand(name))
            demand.writes = True
            demand.early = demand.early or operand.early_clobber or is_group
    first = step.members[0]
    if not is_group and first.opcode in _SOURCE_POSITION and not first.info.is_opaque:
        source = first.explicit_operands[_SOURCE_POSITION[first.opcode]]
        if isinstance(source, Reg):
            step.copied, step.target = source, first.reg(0).name


def _check_tie(inst: Instruction, position: int, use: Reg) -> bool:
    """Whether a use is tied to a definition of the same register. An undefined one may name any."""
    tied = inst.tied_def(position)
    if tied is None or not (use.is_virtual or use.is_physical):
        return False
    if tied >= len(inst.operands):
        raise inst.error(f"operand {position} is tied to an operand that does not exist")
    result = inst.reg(tied)
    if (result.name, result.sub) == (use.name, use.sub):
        return True
    if use.undef and use.is_virtual:
        return False
    raise inst.error(f"{use.name} is tied to {result.name}, so they must be one register; run two-address first")


def _extend_fixed_registers(block: Block, steps: list[CodeStep], footprints: Footprints) -> None:
    """Adds to what each step reads and writes the physical registers that are live across it."""
    live = 0
    for successor in block.successors:
        if not successor.is_landing_pad:  # whose registers the unwinder sets
            for livein in successor.liveins:
                live |= footprints.units_of(livein.register)
    for step in reversed(steps):
        written = step.fixed_out
        step.fixed_out |= live
        live = live & ~written | step.fixed_in
        step.fixed_in = live | step.fixed_early
        if len(step.members) > 1:
            for inst in step.members:
                for operand in inst.operands:
                    if type(operand) is Reg and operand.is_physical:
                        step.fixed_in |= footprints.units_of(operand.name)
            if any(inst.info.is_call for inst in step.members[:-1] if inst.opcode != "BUNDLE"):
                step.fixed_in |= step.clobbered
                step.fixed_out |= step.clobbered
        elif not step.is_plain and step.members[0].opcode == "STATEPOINT" and step.outputs:
            step.fixed_in |= step.clobbered  # what it relocates has to survive the call


def _look_ahead(steps: list[CodeStep], footprints: Footprints, lingers: Callable[[str], bool]) -> None:
    """Tell each demand how long its value is needed, and where copies will take it."""
    upcoming: dict[str, tuple[int, Demand]] = {}
    written = set()

    def inherit(demand: Demand, number: int, later: tuple[int, Demand] | None) -> None:
        if demand.name not in written:
            demand.is_final = True
            demand.outlives_step = demand.lingers = lingers(demand.name)
        if later is None:
            demand.until = demand.reach = number
        else:
            demand.next_use, use = later
            demand.until, demand.reach, demand.hint, demand.outlives_step = use.until, use.reach, use.hint, True

    for number in range(len(steps) - 1, 0, -1):
        step = steps[number]
        if step.outputs:
            for name, demand in step.outputs.items():
                inherit(demand, number, upcoming.pop(name, None))
                written.add(name)
        if not step.inputs:
            continue
        for name, demand in step.inputs.items():
            if not demand.writes:
                inherit(demand, number, upcoming.get(name))
            upcoming[name] = number, demand
        source = step.inputs.get(step.copied.name) if step.copied else None
        if source is not None and source.next_use is None:
            if target := step.outputs.get(step.target):
                source.hint, source.reach = target.hint, target.reach
            else:
                source.hint = footprints.of(step.target)


class SlotLiveness(LiveSets[str]):
    """Which virtual registers carry a value from one block to another, and so need it in their stack slot.

    What a side exit needs counts as live throughout the block that it leaves.
    """

    def __init__(self, function: Function, schedules: Mapping[Block, Schedule]) -> None:
        self._side_exits: dict[Block, list[Block]] = {}
        ended: dict[Block | Edge, Iterable[str]] = {}
        for block, schedule in schedules.items():
            ended[block] = schedule.written
            for source in block.predecessors if is_side_entry(block) else ():
                self._side_exits.setdefault(source, []).append(block)
                ended[source, block] = []
        super().__init__(function, {block: schedule.first_uses for block, schedule in schedules.items()}, ended)

    def is_live_at_side_exit(self, name: str, block: Block) -> bool:
        return block in self._side_exits and any(self.is_live_in(name, target) for target in self._side_exits[block])
