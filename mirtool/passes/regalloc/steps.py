"""Cuts a block into steps, and works out what each step demands of the allocator."""

from __future__ import annotations

from dataclasses import dataclass, field

from mirtool.ir import Block, Instruction, Reg, RegisterMask

from .footprints import Footprints, Timeline

_SSA_ONLY = ("REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG")
_SOURCE_POSITION = {"COPY": 1, "SUBREG_TO_REG": -2}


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
class Step:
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
        self.first_uses = _look_ahead(self.steps, footprints)
        self.timeline = Timeline([at for step in self.steps for at in (step.fixed_in, step.fixed_out | step.clobbered)])


def _cut(block: Block) -> list[Step]:
    steps = [Step([])]
    among_terminators = False
    for inst in block:
        if inst.is_debug:
            steps[-1].debug.append(inst)
        elif (inst.bundled and steps[-1].members) or among_terminators:
            steps[-1].members.append(inst)
        else:
            steps.append(Step([inst]))
        among_terminators = among_terminators or inst.info.is_terminator
    return steps


def _find_demands(step: Step) -> None:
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


def _find_fixed_registers(block: Block, steps: list[Step], footprints: Footprints) -> None:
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


def _look_ahead(steps: list[Step], footprints: Footprints) -> dict[str, int]:
    """Tell each demand how long its value is needed, and where copies will take it.

    Return the step that first reads each value from another block.
    """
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
    return {name: number for name, (number, _) in upcoming.items()}
