"""Cuts a block into steps, and works out what each step demands of the allocator.

Sets of physical registers are integers, their footprints, so that a conflict is one `&`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.analysis.registers import preserved_by
from mirtool.ir import Block, Function, Instruction, Reg, RegisterMask
from mirtool.transform.edges import is_side_entry

_SSA_ONLY = ("REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG")
_SOURCE_POSITION = {"COPY": 1, "SUBREG_TO_REG": -2}

Order = Callable[[Function, str], tuple[str, ...]]
"""The registers that a function may give to a class."""


class Footprints:
    """A register's footprint has a bit for each of its units, and a bit of its own.

    Calls clobber through the latter, because a mask may preserve a register and not a wider one with the same units.
    """

    def __init__(self, function: Function, allocation_order: Order) -> None:
        self._machine = function.machine
        self._table = function.machine.registers
        self._bits: dict[int | str, int] = {}
        self._known: dict[str, int] = {}
        self._masks: dict[RegisterMask, int] = {}
        self.orders: dict[str, dict[str, int]] = {}
        """For each class in use, the registers to try, in order, with their footprints."""
        registers = function.registers
        for name in registers.names():
            class_name = registers.classes[name]
            if class_name in self.orders or not (registers.defs(name) or registers.uses(name)):
                continue
            if registers.register_class(name) is None:
                raise registers.error(name, f"{name} has no register class; select instructions before allocating")
            self.orders[class_name] = {found: self.of(found) for found in allocation_order(function, class_name)}

    def of(self, register: str) -> int:
        if register not in self._known:
            self._known[register] = self._bit(register) | sum(map(self._bit, self._table.units(register)))
        return self._known[register]

    def units_of(self, register: str) -> int:
        """The footprint without the register's own bit, which writing an alias would not clear."""
        return self.of(register) & ~self._bit(register)

    def clobbered_by(self, mask: RegisterMask) -> int:
        if mask not in self._masks:
            preserved = preserved_by(self._machine, mask) or ()
            lost = {register for order in self.orders.values() for register in order}.difference(preserved)
            self._masks[mask] = sum(map(self._bit, lost))
        return self._masks[mask]

    def _bit(self, key: int | str) -> int:
        return self._bits.setdefault(key, 1 << len(self._bits))


class Timeline:
    """What a block's own physical operands and calls occupy, over any stretch of it.

    Step `n` reads at point `2n` and writes at point `2n + 1`.
    """

    def __init__(self, points: list[int]) -> None:
        self.end = len(points) - 1
        self._levels = [points]  # level k holds the union of each 2**k points in a row

    def occupied(self, first: int, last: int) -> int:
        if last < first:
            return 0
        level = (last - first + 1).bit_length() - 1
        while len(self._levels) <= level:
            below, width = self._levels[-1], 1 << (len(self._levels) - 1)
            self._levels.append([left | right for left, right in zip(below, below[width:], strict=False)])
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
    register: str = ""

    @property
    def outlives_step(self) -> bool:
        return self.next_use is not None or self.lingers

    @property
    def on_entry(self) -> bool:
        return self.reads or self.early


@dataclass(slots=True, eq=False)
class CodeStep:
    """Instructions that no spill code may separate: a single one, a bundle, or a block's terminators."""

    members: list[Instruction]
    debug: list[Instruction] = field(default_factory=list)  # those that follow it
    inputs: dict[str, Demand] = field(default_factory=dict)
    outputs: dict[str, Demand] = field(default_factory=dict)  # an update in place is in both
    copied: Reg | None = None  # the source, if the step is a copy
    # Footprints of the physical registers that the code names itself.
    fixed_in: int = 0
    fixed_out: int = 0
    fixed_early: int = 0
    clobbered: int = 0

    @property
    def demands(self) -> list[Demand]:
        return [*self.inputs.values(), *(demand for demand in self.outputs.values() if not demand.reads)]


class Schedule:
    """A block's steps. The first is empty, and holds the debug instructions that open the block."""

    def __init__(self, block: Block, footprints: Footprints) -> None:
        self.steps = _cut(block)
        for step in self.steps[1:]:
            _find_demands(step)
        _find_fixed_registers(block, self.steps, footprints)
        self.first_uses: dict[str, int] = {}  # the step that first reads each value from another block
        for number in range(len(self.steps) - 1, 0, -1):
            step = self.steps[number]
            for name in step.outputs:
                self.first_uses.pop(name, None)
            for name in step.inputs:
                self.first_uses[name] = number

    def plan(self, footprints: Footprints) -> Timeline:
        """Call this once no more registers will be fixed."""
        _look_ahead(self.steps, footprints)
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
        among_terminators = among_terminators or inst.info.is_terminator
    return steps


def _find_demands(step: CodeStep) -> None:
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
        step.copied = source if isinstance(source, Reg) else None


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


def _find_fixed_registers(block: Block, steps: list[CodeStep], footprints: Footprints) -> None:
    live = 0
    for successor in block.successors:
        if not successor.is_landing_pad:  # whose registers the unwinder sets
            for livein in successor.liveins:
                live |= footprints.units_of(livein.register)
    for step in reversed(steps):
        step.fixed_out = live
        named = 0
        for inst in reversed(step.members):
            read = written = 0
            for operand in inst.operands:
                if type(operand) is RegisterMask:
                    step.clobbered |= footprints.clobbered_by(operand)
                elif type(operand) is Reg and operand.is_physical:
                    footprint = footprints.units_of(operand.name)
                    named |= footprint
                    if operand.is_def:
                        written |= footprint
                        step.fixed_early |= footprint if operand.early_clobber else 0
                    elif not operand.undef:
                        read |= footprint
            step.fixed_out |= written
            live = live & ~written | read
        step.fixed_in = live | step.fixed_early
        if len(step.members) > 1:
            step.fixed_in |= named
            if any(inst.info.is_call for inst in step.members[:-1] if inst.opcode != "BUNDLE"):
                step.fixed_in |= step.clobbered
                step.fixed_out |= step.clobbered
        elif step.members and step.members[0].opcode == "STATEPOINT" and step.outputs:
            step.fixed_in |= step.clobbered  # what it relocates has to survive the call


def _look_ahead(steps: list[CodeStep], footprints: Footprints) -> None:
    """Tell each demand how long its value is needed, and where copies will take it."""
    upcoming: dict[str, tuple[int, Demand]] = {}
    written = set()

    def inherit(demand: Demand, number: int, later: tuple[int, Demand] | None) -> None:
        demand.until = demand.reach = number
        if later is not None:
            demand.next_use, use = later
            demand.until, demand.reach, demand.hint = use.until, use.reach, use.hint

    for number in range(len(steps) - 1, 0, -1):
        step = steps[number]
        for name, demand in step.outputs.items():
            inherit(demand, number, upcoming.pop(name, None))
            demand.is_final = name not in written
            written.add(name)
        for name, demand in step.inputs.items():
            if not demand.writes:
                inherit(demand, number, upcoming.get(name))
                demand.is_final = name not in written
            upcoming[name] = number, demand
        source = step.inputs.get(step.copied.name) if step.copied else None
        if source is not None and source.next_use is None:
            target = step.members[0].reg(0)
            if target.is_virtual:
                source.hint, source.reach = step.outputs[target.name].hint, step.outputs[target.name].reach
            else:
                source.hint = footprints.of(target.name)


class SlotLiveness(LiveSets[str]):
    """Which virtual registers carry a value from one block to another, and so need it in their stack slot.

    What a side exit needs counts as live throughout the block that it leaves.
    """

    def __init__(self, function: Function, schedules: Mapping[Block, Schedule]) -> None:
        self._side_exits: dict[Block, list[Block]] = {}
        ended: dict[Block | Edge, list[str]] = {}
        for block, schedule in schedules.items():
            ended[block] = [name for step in schedule.steps for name in step.outputs]
            for source in block.predecessors if is_side_entry(block) else ():
                self._side_exits.setdefault(source, []).append(block)
                ended[source, block] = []
        super().__init__(function, {block: schedule.first_uses for block, schedule in schedules.items()}, ended)

    def is_live_at_side_exit(self, name: str, block: Block) -> bool:
        return block in self._side_exits and any(self.is_live_in(name, target) for target in self._side_exits[block])
