"""A function as the proof runs it: stretches of steps over cells, which are the words of its registers."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

from mirtool import ir
from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.instructions import instruction_rules
from mirtool.checks.proof.terms import symbolic
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.phi_inputs import inputs_from
from mirtool.semantics import abi
from mirtool.semantics.registry import execute
from mirtool.semantics.value import Value

from .formulas import (
    FORMULAS,
    UNDEFINED_CELL,
    WORD,
    Kind,
    NoProofError,
    Result,
    Source,
    Summarizer,
    Summary,
    inputs_of,
    placeholder,
)

MEMORY = "memory"  # the cell that names the latest effect
_ADDRESS = Reg("%address.sum")  # of the next access
_DEBUG_ATTRIBUTES = ("debug-location", "debug-instr-number")

# By shape: the cells of the first instruction that had it, and what that one computes.
_SUMMARIES: dict[Hashable, tuple[tuple[str, ...], Summary | None]] = {}


class Computation(NamedTuple):
    """All its results are computed before any is written."""

    when_active: tuple[Result, ...]
    when_idle: tuple[Result, ...]
    needs_lane: bool  # whether it matters if the lane is active
    sets_lanes: bool


class Role(Enum):
    FUNCTION = auto()  # of its operands
    LOAD = auto()  # and of memory
    CONSTANT_LOAD = auto()
    EFFECT = auto()


class Opaque(NamedTuple):
    """An instruction that is known by its text alone."""

    inst: Instruction
    name: Hashable
    role: Role
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    changes: tuple[str, ...]  # it may write these, or leave them
    crosses_lanes: bool
    clobber_mask: str | None


Step = Computation | Opaque


@dataclass(eq=False)
class Stretch:
    """Straight code. It ends the function if it has no `following`."""

    block: Block
    rank: tuple[int, int]
    steps: list[Step] = field(default_factory=list)
    following: Stretch | None = None  # if the condition is clear, or there is none
    condition: Result | None = None  # is read before the last step, which is the branch itself
    if_set: Stretch | None = None
    last: Instruction | None = None  # the conditional branch, or the return
    is_join: bool = False
    live_in: set[str] = field(default_factory=set)
    live_out: set[str] = field(default_factory=set)

    @cached_property
    def approach(self) -> Stretch:
        """An empty stretch before it, in which this side waits while the other runs to the same join."""
        return Stretch(self.block, (self.rank[0], -1), following=self, live_in=self.live_in, live_out=self.live_in)

    @property
    def successors(self) -> list[Stretch]:
        return [each for each in (self.following, self.if_set) if each]


class Program:
    """Use it through `Function.analysis`."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._state = state = Summarizer(function)
        self._rules, self._table = check_rules(function), function.machine.registers
        self._plain = re.compile(self._rules.plain_registers)
        self._kinds: dict[str, Hashable] = {}
        self._has_booleans = self._rules.boolean_class in function.registers.classes.values()
        self.cells = state.cells
        self.vector_cells = state.vector_cells
        self.lane_mask = state.cells(state.exec_name)
        self.registers: dict[str, str] = dict.fromkeys(self.lane_mask, state.exec_name)  # of the physical cells
        self.pinned = {MEMORY, UNDEFINED_CELL, *self.lane_mask}  # never forgotten
        self._setting = function.machine, self._mode()
        blocks = function.analysis(BlockOrder).postorder[::-1]
        self._starts = {block: Stretch(block, (at, 0)) for at, block in enumerate(blocks)}
        self.stretches = list(self._starts.values())
        for block in blocks:
            self._add_block(block)
        self.entry = self.stretches[0]
        lasting = abi.abi_of(function).stack_pointer(function), self._rules.mode_register, state.exec_name
        self.kept_by_calls = {cell for name in lasting if name for cell in self.cells(name)}  # whatever their masks say
        self.ambient = self._ambient()
        self._find_live_cells()

    def _mode(self) -> Hashable:
        state, found = self._state, list[Value]()
        if (mode_of := state.semantics.mode_of) is not None:
            state.summary(lambda: found.append(mode_of(state)))
        return symbolic(found[0]).term if found else None

    def _add_block(self, block: Block) -> None:
        if block.is_landing_pad or block.is_address_taken:
            raise NoProofError(f"no branch need lead to {block}")
        stretch, state = self._starts[block], self._state
        stretch.is_join = len(block.predecessors) > 1
        if hook := state.semantics.enter_block:
            summary = state.summary(partial(hook, state, block))
            if summary is None:
                raise NoProofError(f"it is not known which lanes enter {block}")
            self._add(stretch, summary.results)
        for phi in filter(self._is_per_lane, block.phis):
            self._add(stretch, self._moves(self.cells(phi.reg(0).name), self._collector(phi), True, phi))
        first_terminator = block.first_terminator
        for inst in block:
            if inst is first_terminator:
                self._collect(stretch)
            if inst.is_debug or inst.is_phi:
                continue
            if inst.info.is_return:
                if not inst.info.is_barrier:
                    raise NoProofError(f"{inst.opcode} may not return")
                stretch.steps.append(self._opaque(inst))
                stretch.last = inst
                return
            if self._has_booleans and any(state.is_boolean(reg.name) for reg in (*inst.defs, *inst.uses)):
                stretch.steps.append(self._boolean_copy(inst))
                continue
            summary = self._summary(inst)
            if summary is None:
                if self._rules.without_scalar_base(inst):
                    self._add(stretch, self._address(inst))
                stretch.steps.append(self._opaque(inst))
                self._add(stretch, self._abandoned(inst))
                continue
            self._add(stretch, summary.results, is_kept=bool(summary.condition))
            if summary.target and summary.condition is None:
                stretch.following = self._edge(stretch, summary.target)
                return
            if summary.target and summary.condition:
                ways = self._edge(stretch, summary.target), self._after(stretch)
                stretch.if_set, stretch.following = ways[::-1] if summary.condition.is_inverted else ways
                stretch.condition, stretch.last, stretch = summary.condition, inst, ways[1]
        if first_terminator is None:
            self._collect(stretch)
        if (following := self.function.block_after(block)) in block.successors and following:
            stretch.following = self._edge(stretch, following)

    def _after(self, stretch: Stretch) -> Stretch:
        self.stretches.append(Stretch(stretch.block, (stretch.rank[0], len(self.stretches))))
        return self.stretches[-1]

    def _add(self, stretch: Stretch, results: Iterable[Result], is_kept: bool = False) -> None:
        if (results := tuple(results)) or is_kept:
            idle = tuple(each for each in results if not each.is_masked)
            needs_lane = len(idle) < len(results) or any(each.kind is Kind.BALLOT for each in results)
            sets_lanes = any(each.cell in self.lane_mask for each in results)
            stretch.steps.append(Computation(results, idle, needs_lane, sets_lanes))

    # PHIs, as `semantics.phis` defines them

    def _is_per_lane(self, phi: Instruction) -> bool:
        if phi.opcode != "PHI":
            raise NoProofError("it is generic")
        return not self.vector_cells.isdisjoint(self.cells(phi.reg(0).name))

    def _collector(self, phi: Instruction) -> list[str]:
        cells = [f"{cell}.incoming" for cell in self.cells(phi.reg(0).name)]
        self.vector_cells.update(cells)
        return cells

    def _collect(self, stretch: Stretch) -> None:
        for successor in stretch.block.successors:
            for phi in filter(self._is_per_lane, successor.phis):
                self._add(stretch, self._moves(self._collector(phi), self._incoming(phi, stretch.block), True, phi))

    def _edge(self, source: Stretch, target: Block) -> Stretch:
        if target not in source.block.successors:
            raise NoProofError(f"{target} is no successor of {source.block}")
        moves: list[Result] = []
        for phi in target.phis:
            if not self._is_per_lane(phi):
                if self.vector_cells.intersection(incoming := self._incoming(phi, source.block)):
                    raise NoProofError("a scalar PHI has a value for each lane")
                moves += self._moves(self.cells(phi.reg(0).name), incoming, False, phi)
        if not moves:
            return self._starts[target]
        edge = self._after(source)
        self._add(edge, moves)
        edge.following = self._starts[target]
        return edge

    def _incoming(self, phi: Instruction, source: Block) -> tuple[str, ...]:
        value = next(iter(inputs_from(phi, source)), None)
        if (
            value is None
            or len(self._named(value)) != len(self._named(phi.reg(0)))
            or (value.sub and self._is_part(value))
        ):
            raise NoProofError(f"a PHI has no whole value for {source}")
        return self._read(value)

    def _moves(
        self, targets: Iterable[str], sources: Iterable[str], is_masked: bool, inst: Instruction
    ) -> list[Result]:
        booleans = [self._state.is_boolean(reg.name) for reg in (*inst.defs, *inst.uses)] if self._has_booleans else []
        kind = Kind.OWN_BIT if any(booleans) else Kind.MOVE
        return [
            Result(target, (source,), kind, placeholder(0, WORD), is_masked, half=half)
            for half, (target, source) in enumerate(zip(targets, sources, strict=True))
        ]

    def _boolean_copy(self, inst: Instruction) -> Computation:
        """A mask that is made from a boolean is undefined in the inactive lanes."""
        target, undefined = self._named(inst.reg(0)), [UNDEFINED_CELL] * len(self.lane_mask)
        source = self._read(inst.reg(1)) if inst.opcode == "COPY" else undefined
        are_masks = all(
            self._state.is_boolean(reg.name) or self.vector_cells.isdisjoint(self._named(reg))
            for reg in (*inst.defs, *inst.uses)
        )
        is_plain = inst.opcode in ("COPY", "IMPLICIT_DEF") and inst.reg(0).is_virtual
        if not (is_plain and are_masks and len(target) == len(source) == len(undefined)):
            raise NoProofError(f"{inst.opcode} of a boolean is not modelled")
        idle = [] if target[0] in self.vector_cells else self._moves(target, undefined, False, inst)
        return Computation(tuple(self._moves(target, source, False, inst)), tuple(idle), True, False)

    # Operands

    def _is_part(self, reg: Reg) -> bool:
        """Whether it names less than whole words."""
        return any(bits % WORD for bits in self._state.part(reg.sub)) if reg.sub else self._state.is_half(reg.name)

    def _named(self, reg: Reg) -> tuple[str, ...]:
        cells = self.cells(reg.name)
        if reg.is_physical:
            self.registers.update(dict.fromkeys(cells, reg.name))
        if reg.sub is None:
            return cells
        low, bits = self._state.part(reg.sub)
        return cells[low // WORD : -(-(low + bits) // WORD)]

    def _read(self, reg: Reg) -> tuple[str, ...]:
        return (UNDEFINED_CELL,) * len(self._named(reg)) if reg.undef else self._named(reg)

    def _kind(self, name: str) -> Hashable:
        """All that a meaning may know of a register, besides which others it overlaps."""
        if name[0] == "%":
            return self.function.registers.classes.get(name), self._state.is_per_lane(name)
        self._named(Reg(name))
        if self._plain.match(name) and not self._state.is_half(name):
            return self._table.size(name), self._state.is_per_lane(name)
        return name

    # Instructions

    def _summary(self, inst: Instruction) -> Summary | None:
        info, state = inst.info, self._state
        if info.is_opaque or info.is_generic or self._rules.defies_lane_proof(inst):
            raise NoProofError(f"{inst.opcode} is not modelled for a single lane")
        if self._rules.is_timing(inst) or inst.opcode == "BUNDLE":
            return Summary(())
        places: dict[str, int] = {}
        shape: list[Hashable] = [self._setting, inst.opcode, inst.flags, inst.memory]
        for operand in inst.operands:
            if type(operand) is not Reg:
                shape.append(operand)
                continue
            name = operand.name
            if name not in self._kinds:
                self._kinds[name] = self._kind(name)
            overlaps = [places.setdefault(cell, len(places)) for cell in self.cells(name)]
            shape += (self._kinds[name], *operand[1:4], operand.undef, operand.tied_def, *overlaps)
        own, key = tuple(places), tuple(shape)
        if key in _SUMMARIES and not self._rules.depends_on_place(inst):
            cells, summary = _SUMMARIES[key]
            if summary and cells != own:
                names = dict(zip(cells, own, strict=True))
                summary = Summary(tuple(_renamed(each, names) for each in summary.results))
        else:
            summary = state.summary(partial(execute, state, inst), inst)
            if summary and not (summary.results or info.is_terminator) and _may_have_effect(inst):
                summary = None
            named = summary is None or {*places, UNDEFINED_CELL}.issuperset(_mentioned(summary.results))
            if named and not self._rules.depends_on_place(inst):
                _SUMMARIES[key] = own, summary
        if summary is None and not info.is_call:
            changes_lanes = instruction_rules(self.function.machine).may_change_lanes(inst)
            if info.is_terminator or changes_lanes:
                raise NoProofError(f"it is not known where {inst.opcode} leaves the lanes")
        return summary

    def _address(self, inst: Instruction) -> Iterable[Result]:
        """An access with a scalar base is run as one that takes the whole address."""
        base, offset = (self._read(inst.reg(inst.info.index[name])) for name in ("saddr", "vaddr"))
        if (len(base), len(offset)) != (2, 1):
            raise NoProofError(f"the address of {inst.opcode} is malformed")
        cells, places = self.cells(_ADDRESS.name, 2 * WORD), [placeholder(at, WORD) for at in range(3)]
        self.vector_cells.update(cells)
        sources = dict(zip(places, (*base, *offset), strict=True))
        total = FORMULAS.apply("add", FORMULAS.concat(places[:2]), FORMULAS.resize(places[2], 2 * WORD))
        for at, cell in enumerate(cells):
            word = FORMULAS.extract(total, at * WORD, WORD)
            yield Result(cell, tuple(sources[each] for each in inputs_of(word)), Kind.DATA, word, is_masked=True)

    def _abandoned(self, inst: Instruction) -> Iterable[Result]:
        """An `undef` write of a part leaves the other words undefined."""
        for reg in inst.defs:
            if reg.undef and reg.sub:
                written = {cell for each in inst.defs for cell in self._named(each)}
                rest = [cell for cell in self.cells(reg.name) if cell not in written]
                yield from self._moves(rest, [UNDEFINED_CELL] * len(rest), self._state.is_per_lane(reg.name), inst)

    def _opaque(self, inst: Instruction) -> Opaque:
        info, vectors = inst.info, self.vector_cells
        operands = [*inst.operands, *self._unwritten_operands(inst)]
        if opcode := self._rules.without_scalar_base(inst):
            operands[info.index["vaddr"]] = _ADDRESS
            del operands[info.index["saddr"]]
        address = abi.jump_register(inst)
        if info.is_return and not info.is_call:
            link = abi.abi_of(self.function).link
            operands = [*abi.result_registers(inst), *([address] if address and address.name != link else ())]
        is_exit = info.is_return and not info.is_call
        name: list[Hashable] = [abi.way_out(inst) if is_exit else opcode or inst.opcode, inst.memory]
        name += (each for each in inst.attributes if each[0] not in _DEBUG_ATTRIBUTES)
        reads: list[str] = []
        writes: list[str] = []
        changes: list[str] = []
        for position, each in enumerate(operands):
            if type(each) is not Reg:
                if isinstance(ir.without_target_flags(each), ir.BlockRef | ir.JumpTableRef):
                    raise NoProofError(f"{inst.opcode} names a block")
                name.append(each)
                continue
            cells, is_part = self._named(each), self._is_part(each)
            is_fixed = each.is_physical and (each.implicit or is_part or not self._plain.match(each.name))
            is_fixed &= info.is_call or info.is_return or is_part or not each.is_def
            part = is_part and (each.sub, each.is_def and each.undef)
            name.append((each.is_def, len(cells), vectors.isdisjoint(cells), part, is_fixed and each.name))
            if not each.is_def:
                is_tied = position < len(inst.operands) and not info.is_return and inst.tied_def(position) is not None
                is_kept = each.is_physical and is_tied
                reads += cells if is_kept or each is address else self._read(each)
            elif is_part or (each.implicit and not info.is_call and each.name not in info.implicit_defs):
                changes += cells
            elif not (each.is_physical and self._table.is_constant(each.name)):
                writes += cells
        changes = [cell for cell in changes if cell not in writes]
        has_vectors = not vectors.isdisjoint((*reads, *writes, *changes))
        is_masked = any(reg.name in self._rules.mask_registers for reg in operands if type(reg) is Reg)
        has_scalar_result = not vectors.issuperset((*writes, *changes))
        crosses = has_vectors and not (info.is_call or info.is_return)
        crosses &= info.is_convergent or has_scalar_result or not is_masked or self._rules.crosses_lanes(inst)
        if crosses:
            self.pinned.update(reads, writes, changes)
        masks = [each for each in operands if isinstance(each, ir.RegisterMask)]
        role = self._role(inst, crosses)
        if role is not Role.EFFECT:  # it runs for active lanes only, or does not look at them
            reads = [cell for cell in reads if not (has_vectors and cell in self.lane_mask)]
        mask = str(masks[0]) if masks else None
        return Opaque(inst, tuple(name), role, tuple(reads), tuple(writes), tuple(changes), crosses, mask)

    def _unwritten_operands(self, inst: Instruction) -> Iterable[Reg]:
        """The implicit ones that the tables give and the text leaves out."""
        for is_def, names in ((False, inst.info.implicit_uses), (True, inst.info.implicit_defs)):
            given = {reg.name for reg in (inst.defs if is_def else inst.uses) if reg.implicit}
            for name in names:
                if given.isdisjoint((name, self._rules.narrowed_registers.get(name))):
                    yield Reg(name, is_def=is_def, implicit=True)

    def _role(self, inst: Instruction, crosses_lanes: bool) -> Role:
        info = inst.info
        is_effect = info.may_store or info.has_side_effects or info.is_call or info.is_return or not inst.defs
        if is_effect or crosses_lanes or info.is_convergent or any(access.is_ordered for access in inst.memory):
            return Role.EFFECT
        if not info.may_load:
            return Role.FUNCTION
        if not inst.memory:
            return Role.EFFECT
        return Role.CONSTANT_LOAD if all("invariant" in access.flags for access in inst.memory) else Role.LOAD

    # What is live

    def _ambient(self) -> tuple[str, ...]:
        """The cells that it writes and that any effect may read without saying so."""
        written = {cell for stretch in self.stretches for step in stretch.steps for cell in _written(step)}
        names = {name for name in self.registers.values() if self._table.is_reserved(name)}
        cells = self.kept_by_calls.union(cell for name in names for cell in self.cells(name))
        return tuple(sorted(written & cells | {*self.lane_mask}))

    def _find_live_cells(self) -> None:
        """It only keeps the states small: a cell that was dropped too early is unknown, and fails the proof."""
        self.pinned.update(self.ambient, self.vector_cells.intersection(self.registers))
        mask, link = abi.preserved_mask(self.function), abi.abi_of(self.function).link
        at_return = {cell for cell in self.registers if not mask or self.is_preserved(cell, mask)}
        at_return.update(self.cells(link) if link else ())
        ended = {}
        for stretch in self.stretches:
            live, written = stretch.live_in, set[str]()
            for step in stretch.steps:
                if stretch.condition and step is stretch.steps[-1]:
                    live.update(cell for cell in _sources([stretch.condition]) if cell not in written)
                read = (*step.reads, *step.changes) if isinstance(step, Opaque) else _sources(step.when_active)
                live.update(cell for cell in read if cell not in written)
                written.update(_written(step))
            if stretch.following is None:
                live |= at_return - written
            ended[stretch] = written
        order, has_grown = sorted(self.stretches, key=lambda each: each.rank, reverse=True), True
        while has_grown:
            has_grown = False
            for stretch in order:
                for successor in stretch.successors:
                    if added := successor.live_in - stretch.live_out:
                        stretch.live_out |= added
                        stretch.live_in |= added - ended[stretch]
                        has_grown = True
        for stretch in order:
            stretch.live_in |= self.pinned

    def is_preserved(self, cell: str, mask: str) -> bool:
        return self._table.mask_preserves(mask, cell.partition(":")[0])


def _may_have_effect(inst: Instruction) -> bool:
    info = inst.info
    return info.has_side_effects or info.may_load or info.may_store or inst.opcode == "FAKE_USE"


def _written(step: Step) -> Iterable[str]:
    return (*step.writes, *step.changes) if isinstance(step, Opaque) else [each.cell for each in step.when_active]


def _sources(results: Iterable[Result]) -> list[str]:
    return [cell for each in results for one in each.sources for cell in ((one,) if isinstance(one, str) else one)]


def _mentioned(results: tuple[Result, ...]) -> list[str]:
    return [*_sources(results), *(each.cell for each in results)]


def _renamed(result: Result, names: dict[str, str]) -> Result:
    def rename(source: Source) -> Source:
        return names.get(source, source) if isinstance(source, str) else tuple(names.get(each, each) for each in source)

    return Result(names[result.cell], tuple(map(rename, result.sources)), *result[2:])
