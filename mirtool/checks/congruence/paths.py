"""Pairs the paths of two functions, whatever their jumps, their empty blocks and the order of their blocks.

Each function becomes a graph of *stretches*: actions with at most one branch, at the end. A *leg* runs both functions
from a pair of stretches to their next branches, or to a pair of joins. Any pairing is sound, because each leg is
checked; a poor one only gives no proof.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from mirtool.analysis.control_flow import DepthFirst
from mirtool.analysis.instructions import is_direct_branch
from mirtool.checks.allocation.sides import preserved_bits
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.phi_inputs import inputs_from

from .actions import Action, Fork, Kind, Move, Operation, Translator
from .cells import UNDEFINED, ZERO, Cells, NoProofError

_LEGS_PER_STRETCH = 4


@dataclass(eq=False)
class Stretch:
    actions: list[Action] = field(default_factory=list)
    exit: Operation | None = None  # a test, an indirect branch or a return
    successors: list[Stretch] = field(default_factory=list)  # after a test: if it holds, then if it does not
    by_block: dict[int, Stretch] = field(default_factory=dict)  # after an indirect branch
    entrances: int = 0
    live: int = 0  # a bit for each cell that may be read before it is written

    @property
    def runs_on(self) -> bool:
        return self.exit is None and bool(self.successors)

    @cached_property
    def live_cells(self) -> Cells:
        cells, rest = [], self.live
        while rest:
            cells.append(rest.bit_length() - 1)
            rest ^= 1 << cells[-1]
        return tuple(reversed(cells))

    @cached_property
    def effect_count(self) -> int:
        return sum(type(each) is Operation and each.kind in (Kind.STORE, Kind.EFFECT) for each in self.actions)


class Graph:
    """`owed` are the registers that the caller reads after a return, besides the results."""

    def __init__(
        self,
        function: Function,
        reserved: frozenset[int],
        owed: tuple[str, ...],
        ignored: tuple[str, ...],
        folds_forks: bool,
    ) -> None:
        self.function, self._ignored = function, ignored
        self.translator = Translator(function, reserved)
        self.layout = self.translator.layout
        self.owed = tuple(cell for name in owed for cell in self.layout.place(Reg(name)).cells)
        blocks = DepthFirst(function.blocks[:1], lambda block: block.successors).postorder
        self._starts = {block: Stretch() for block in blocks}
        self._edges = {(block, successor) for block in blocks for successor in block.successors}
        for block in blocks:
            self._fill(block)
        self.entry = Stretch(successors=[self._starts[function.blocks[0]]])
        for stretch in self._walk():
            _drop_idle_test(stretch)
        if folds_forks:
            _fold_forks(self._walk())
        self.stretches = self._walk()
        for stretch in self.stretches:
            for successor in stretch.successors:
                successor.entrances += 1
        self._add_clobbers()
        self._find_live_cells()

    def _walk(self) -> list[Stretch]:
        return list(DepthFirst([self.entry], lambda stretch: stretch.successors).postorder)

    def _fill(self, block: Block) -> None:
        if block.is_landing_pad or (block.phis and block is self.function.blocks[0]):
            raise NoProofError(f"bb.{block.number} is entered in a way that is not modelled")
        here = self._starts[block]
        code = [inst for inst in block if not (inst.is_debug or inst.is_phi or inst.opcode in self._ignored)]
        for inst in code:
            info = inst.info
            if not (info.is_terminator and (info.is_branch or info.is_return)):
                here.actions.append(self.translator.action(inst))
                continue
            if inst.in_bundle or info.is_opaque or (info.is_barrier and inst is not code[-1]):
                raise NoProofError(f"{inst.opcode} on line {inst.line} is not modelled")
            if not is_direct_branch(inst):
                self._leave(here, inst)
                return
            target = self._edge(block, inst.targets[0])
            if info.is_barrier:
                here.successors = [target]
                return
            here.exit, rest = self.translator.test(inst), Stretch()
            here.successors = [rest, target] if here.exit.is_negated else [target, rest]
            here = rest
        following = self.function.block_after(block)
        if following is not None and following in block.successors:
            here.successors = [self._edge(block, following)]
        elif block.successors:
            raise NoProofError(f"bb.{block.number} does not say how it reaches its successors")

    def _leave(self, here: Stretch, inst: Instruction) -> None:
        action, block = self.translator.action(inst), inst.block
        if not (isinstance(action, Operation) and inst.info.is_barrier):
            raise NoProofError(f"{inst.opcode} on line {inst.line} is not modelled")
        here.exit = action
        if not inst.info.is_return:
            here.by_block = {each.number: self._edge(block, each) for each in block.successors}
            here.successors = list(here.by_block.values())
            if action.results or not here.successors or any(each.is_address_taken for each in block.successors):
                raise NoProofError(f"{inst.opcode} on line {inst.line} does not go through a jump table")

    def _edge(self, source: Block, target: Block) -> Stretch:
        if (source, target) not in self._edges:
            raise NoProofError(f"bb.{target.number} is no successor of bb.{source.number}")
        if not target.phis:
            return self._starts[target]
        move = Move()
        for phi in target.phis:
            values = {(reg.name, reg.sub): reg for reg in inputs_from(phi, source)}
            if len(values) != 1:
                raise NoProofError(f"the PHI on line {phi.line} needs one value from bb.{source.number}")
            move += self.translator.phi_copy(phi.reg(0), *values.values())
        return Stretch([move], successors=[self._starts[target]])

    def _add_clobbers(self) -> None:
        """Only now are all the cells known. A callee may set a reserved register, and leaves the others undefined."""
        known: dict[object, tuple[Cells, Cells]] = {}
        for action in (action for stretch in self.stretches for action in stretch.actions):
            if type(action) is not Operation:
                continue
            if action.mask is None:
                if action.inst.info.is_call:
                    raise NoProofError(f"the call on line {action.inst.line} has no register mask")
                continue
            if action.mask not in known:
                if action.mask.name and self.function.machine.registers.mask(action.mask.name) is None:
                    raise NoProofError(f"the tables lack {action.mask}")
                kept = preserved_bits(self.function.machine, action.mask)
                spans = self.layout.physical
                lost = [cell for cell, span in spans.items() if span.low + span.bits > kept.get(span.store, 0)]
                reserved = tuple(cell for cell in lost if not self.translator.reserved.isdisjoint(spans[cell].store))  # type: ignore[arg-type]
                known[action.mask] = tuple(cell for cell in lost if cell not in reserved), reserved
            undefined, changed = known[action.mask]
            action.fixed = Move(undefined, (UNDEFINED,) * len(undefined)) + action.fixed
            action.mixed += tuple((cell, self.layout.physical[cell]) for cell in changed)

    def _find_live_cells(self) -> None:
        kept = {}
        for stretch in self.stretches:
            read, written = _cells_of_all(stretch.actions)
            if stretch.exit:
                last = _cells_of(stretch.exit)[0] + (self.owed if stretch.exit.inst.info.is_return else ())
                read.update(cell for cell in last if cell not in written)
            stretch.live = sum(1 << cell for cell in read | {ZERO, UNDEFINED})
            kept[stretch] = ~sum(1 << cell for cell in written)
        is_growing = True
        while is_growing:
            is_growing = False
            for stretch in self.stretches:
                live = stretch.live
                for successor in stretch.successors:
                    live |= successor.live & kept[stretch]
                is_growing |= live != stretch.live
                stretch.live = live


def _cells_of_all(actions: list[Action]) -> tuple[set[int], set[int]]:
    read: set[int] = set()
    written: set[int] = set()
    for reads, writes in map(_cells_of, reversed(actions)):
        read.difference_update(writes)
        read.update(reads)
        written.update(writes)
    return read, written


def _cells_of(action: Action) -> tuple[Cells, Cells]:
    """Those that it reads, and those that it writes."""
    if isinstance(action, Fork):  # a cell that one arm does not write keeps its value
        (one, written), (other, also) = _cells_of_all(action.taken), _cells_of_all(action.passed)
        return (*_cells_of(action.test)[0], *one, *other, *(written ^ also)), tuple(written & also)
    if isinstance(action, Move):
        reads, writes = action.sources, action.targets
        for cell, upper, inputs in action.above:
            reads, writes = (*reads, upper, *(inputs or ())), (*writes, cell)
        return reads, writes
    reads = action.forms[0][1] + tuple(cell for cell, _ in action.mixed) + (action.address[1] if action.address else ())
    return reads, action.fixed.targets + tuple(cell for _, cells in action.results for cell in cells)


def _fold_forks(stretches: list[Stretch]) -> None:
    """As if-conversion does. The stretches are in post-order, so inner forks come first."""
    entrances = Counter(successor for stretch in stretches for successor in stretch.successors)
    for stretch in stretches:
        if stretch.exit is None or stretch.exit.kind is not Kind.TEST:
            continue
        (taken, end), (passed, other_end) = (_arm(each, entrances) for each in stretch.successors)
        if end is other_end:
            stretch.actions.append(Fork(stretch.exit, taken, passed))
            stretch.exit, stretch.successors = None, [end]
            entrances[end] -= 1


def _arm(stretch: Stretch, entrances: Counter[Stretch]) -> tuple[list[Action], Stretch]:
    actions: list[Action] = []
    while stretch.runs_on and entrances[stretch] == 1 and all(map(_only_computes, stretch.actions)):
        actions += stretch.actions
        stretch = stretch.successors[0]
    return actions, stretch


def _only_computes(action: Action) -> bool:
    return not isinstance(action, Operation) or (action.kind is Kind.PURE and action.mask is None)


def _drop_idle_test(stretch: Stretch) -> None:
    if stretch.exit and not stretch.by_block and len({_past_jumps(each) for each in stretch.successors}) == 1:
        stretch.exit, stretch.successors = None, stretch.successors[:1]


def _past_jumps(stretch: Stretch) -> Stretch:
    seen = set()
    while stretch.runs_on and not stretch.actions and stretch not in seen:
        seen.add(stretch)
        stretch = stretch.successors[0]
    return stretch


@dataclass(eq=False)
class Leg:
    old: list[Stretch]
    new: list[Stretch]
    successors: list[Leg] = field(default_factory=list)
    ends_at_join: bool = False

    @cached_property
    def may_span_iterations(self) -> bool:
        return any(stretch.entrances > 1 for stretch in self.old[1:])


def pair_paths(old: Graph, new: Graph) -> list[Leg]:
    """In reverse post-order."""
    first = Leg([old.entry], [new.entry])
    legs = {(old.entry, new.entry): first}
    waiting = [first]
    while waiting:
        leg = waiting.pop()
        for pair in _extend(leg, old, new):
            if pair not in legs:
                legs[pair] = Leg([pair[0]], [pair[1]])
                waiting.append(legs[pair])
            leg.successors.append(legs[pair])
        if len(legs) > _LEGS_PER_STRETCH * (len(old.stretches) + len(new.stretches)):
            raise NoProofError("the paths do not pair up")
    return list(DepthFirst([first], lambda leg: leg.successors).postorder)[::-1]


def _extend(leg: Leg, old: Graph, new: Graph) -> list[tuple[Stretch, Stretch]]:
    """Runs the leg to its end, and gives the pairs at which the next ones start."""
    paths = _straight_path(leg.old[0]), _straight_path(leg.new[0])
    joins = [[at for at, stretch in enumerate(path) if at and stretch.entrances > 1] for path in paths]
    # A merged or duplicated tail adds or removes an early join, so they are paired from the last.
    for one, other in reversed(list(zip(joins[0][::-1], joins[1][::-1], strict=False))):
        leg.old, leg.new = paths[0][:one], paths[1][:other]
        if sum(each.effect_count for each in leg.old) == sum(each.effect_count for each in leg.new):
            leg.ends_at_join = True
            return [(paths[0][one], paths[1][other])]
    leg.old, leg.new = paths
    was, now = leg.old[-1], leg.new[-1]
    if was.by_block and now.by_block:
        return _table_pairs(was, now, old.function.jump_tables(), new.function.jump_tables())
    if was.runs_on or now.runs_on or was.by_block or now.by_block or len(was.successors) != len(now.successors):
        raise NoProofError("the two sides do not branch alike")
    return list(zip(was.successors, now.successors, strict=True))


def _straight_path(stretch: Stretch) -> list[Stretch]:
    """An endless loop ends with the stretch that comes again."""
    path, seen = [stretch], set()
    while stretch.runs_on and stretch not in seen:
        seen.add(stretch)
        stretch = stretch.successors[0]
        path.append(stretch)
    return path


def _table_pairs(
    was: Stretch, now: Stretch, old: dict[int, list[int]], new: dict[int, list[int]]
) -> list[tuple[Stretch, Stretch]]:
    """Equal terms name the same entry of the same table, which is one whose entries are all successors."""
    numbers: dict[tuple[int, int], None] = {}
    for index, entries in old.items():
        if all(map(was.by_block.__contains__, entries)):
            if len(entries) != len(new.get(index, ())):
                raise NoProofError(f"%jump-table.{index} has changed")
            numbers |= dict.fromkeys(zip(entries, new[index], strict=True))
    if {one for one, _ in numbers} != was.by_block.keys() or {other for _, other in numbers} != now.by_block.keys():
        raise NoProofError("an indirect branch has successors that its table lacks")
    return [(was.by_block[one], now.by_block[other]) for one, other in numbers]
