"""Proves two CPU functions alike from their changed code alone, whatever the code around it.

The blocks whose numbers both sides have are the cuts. The invariant is the same at each: memory is equal, the stack
included, and so is each register that the new function may still read. A block with the same text on both sides keeps
that, and needs no semantics. From any other cut, both sides run on terms up to the next cuts, through all the blocks
that only one side has. So branches may come and go, as in if-conversion.

Nothing else is known at a cut. A rewrite that rests on what earlier blocks computed needs the proof in lockstep.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from mirtool import ir
from mirtool.analysis.control_flow import BlockOrder, DepthFirst
from mirtool.checks.duties import Duties, left_defined
from mirtool.checks.equivalence.changes import falls_into, has_same_text
from mirtool.checks.memory_operands import cannot_fault
from mirtool.ir import Block, Function, Instruction
from mirtool.ir.phi_inputs import inputs_from
from mirtool.semantics import abi
from mirtool.semantics.physical import Cell
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value

from .liveness import always_live, live_at_return, live_registers, named_cells
from .segment import HISTORY, MEMORY, POISON, Event, Place, Places, Segment, Slot, Way
from .storage import WORD, Storage, WordTerms, has_frame, split
from .terms import Symbolic, Term, Wave, guarded, reachable, symbolic

if TYPE_CHECKING:
    from .solver import Solver, Sweep

_WORLD = HISTORY, MEMORY, POISON
Byte = tuple[Term | None, int]


class _DisagreementError(UnsupportedError):
    """It shows no difference: no run may bring the state in which the two sides disagree."""


def prove_by_regions(before: Function, after: Function, deadline: float, seconds: float) -> None:
    """Raises `UnsupportedError` or `LimitError` unless there is a proof."""
    cuts = {block.number for block in before.blocks} & {block.number for block in after.blocks}
    if obstacle := next(_obstacles(before, after, cuts), None):
        raise UnsupportedError(obstacle)
    reached = (block for block in after.analysis(BlockOrder).blocks if block.number in cuts)
    pairs = [(before.block(block.number), block) for block in reached]
    changed = [pair for pair in pairs if not _is_unchanged(*pair, cuts)]
    if changed:
        prover = _Prover(before, after, cuts, deadline, seconds)
        for old, new in changed:
            prover.prove(old, new)


def _obstacles(before: Function, after: Function, cuts: set[int]) -> Iterator[str]:
    if before.blocks[0].number != after.blocks[0].number:
        yield "the functions start at different blocks"
    stages = {(has_frame(side), abi.saves_own_registers(side)) for side in (before, after)}
    if len(stages) > 1 or list(before.frame.objects) != list(after.frame.objects):
        yield "the frames differ"
    if before.jump_tables() != after.jump_tables():
        yield "the jump tables differ"
    for side in (before, after):
        if side.registers.types or any(inst.info.is_generic or inst.info.is_opaque for inst in side.instructions()):
            yield "a value may be poison, or an opcode is unknown"
        if side.header.flag("exposesReturnsTwice") or left_defined(side) or side.blocks[0].phis:
            yield "it is entered or left in an unusual way"
        if any(block.number not in cuts and (block.is_address_taken or block.is_landing_pad) for block in side.blocks):
            yield "only one side has a block that no branch leads to"
    old, new = before.registers, after.registers
    for name in old.classes.keys() & new.classes.keys():
        if old.classes[name] != new.classes[name]:
            was, now = old.register_class(name), new.register_class(name)
            if not (was and now and was.bits == now.bits):
                yield f"{name} has another width"


def _passed_on(source: Block) -> set[Hashable]:
    """Each successor, and what its PHIs take from this block."""
    found: set[Hashable] = {(target.number, target.is_landing_pad) for target in source.successors}
    for phi in (phi for target in source.successors for phi in target.phis):
        values = ((reg.name, reg.sub, reg.undef) for reg in inputs_from(phi, source))
        found.add((phi.block.number, phi.reg(0).name, *values))
    return found


def _is_unchanged(old: Block, new: Block, cuts: set[int]) -> bool:
    leads_on_alike = falls_into(old) == falls_into(new) and _passed_on(old) == _passed_on(new)
    return leads_on_alike and all(each.number in cuts for each in new.successors) and has_same_text(old, new)


class _OpenStorage(Storage):
    """Nothing is private, since the code around a region may read any byte of the stack."""

    def is_private(self, base: Term | None, offset: int) -> bool:
        return False

    def is_inside(self, base: Term | None, offset: int) -> bool:
        return super().is_inside(base, offset) or (base is not None and 0 <= offset < self.private_sizes.get(base, 0))


class _Region(Segment):
    """One side, on all its ways from a cut to the next ones. The stack pointer is a register like any other.

    What it records carries a guard, which says whether a run gets there. Blocks come in an order that runs keep.
    """

    def run_from(self, start: Block, cuts: set[int]) -> None:
        self._mark, self.events = 0, []
        self._counts.clear()
        self.event_guards: list[Term] = []
        self.hazards: list[tuple[int, Byte | None, Term]] = []  # a byte that is touched, or undefined behaviour
        entry: Places = {cell: self.entry_value(cell) for cell in self._cells}
        entry.update({name: self.value(self.terms.unknown(name, WORD)) for name in _WORLD})
        arrivals: defaultdict[int, list[Way]] = defaultdict(list)
        order = DepthFirst([start], lambda block: [each for each in block.successors if each.number not in cuts])
        done = set()
        for block in reversed(list(order.postorder)):
            if block is not start and block.number not in arrivals:
                continue
            if any(target.is_landing_pad for target in block.successors):
                raise UnsupportedError("a call may come back elsewhere")
            way = Way(self.terms.true, start, entry) if block is start else self._met(arrivals.pop(block.number))
            self._guard, self.places, self.ways = way.guard, dict(way.places), []
            done.add(block.number)
            self._run_block(block)
            for out in self.ways:
                if out.target and out.target.number not in cuts and (out.entry or out.target.number in done):
                    raise UnsupportedError("only one side has a loop, or an entry of a jump table")
                if out.target:
                    arrivals[out.target.number].append(out._replace(guard=self.terms.both(way.guard, out.guard)))
        self.exits = {number: self._met(ways) for number, ways in arrivals.items()}

    def _met(self, ways: list[Way]) -> Way:
        met = ways[-1]
        for way in reversed(ways[:-1]):
            places, condition = {}, self._deciding(way.guard, met.guard)
            for place, some in (way.places | met.places).items():
                one, other = (self.held_in(each.places, place, some.bits) for each in (way, met))
                places[place] = one if one is other else self._merged(guarded(condition, one, other))
            met = Way(self.terms.either(way.guard, met.guard), met.target, places)
        return met

    @staticmethod
    def _deciding(guard: Term, other: Term) -> Term:
        """Given that one of the two holds, so does what they share."""
        if guard.op == other.op == "and":
            for shared, rest in (guard.operands, guard.operands[::-1]):
                if shared in other.operands:
                    return rest
        return guard

    def held_in(self, places: Places, place: Place, bits: int) -> Symbolic:
        return places[place] if place in places else self.value(self.terms.unknown(place, bits))

    def _held(self, place: Place, bits: int) -> Symbolic:
        return self.held_in(self.places, place, bits)

    def _here(self) -> Term:
        return self.terms.both(self._guard, self._onwards)

    def undefined_if(self, condition: Value, reason: str) -> None:
        holds = self.terms.both(self._here(), symbolic(condition).set_or_poison())
        self.hazards.append((len(self.events), None, holds))

    def _touch(self, base: Term | None, offset: int) -> None:
        assert self._inst is not None
        if not (self.is_rewritten and (self.storage.is_inside(base, offset) or cannot_fault(self._inst))):
            self.hazards.append((len(self.events), (base, offset), self._here()))

    def _locate(self, address: Value, size: int, space: int, active: Value | None) -> tuple[Term | None, range]:
        if space or address.bits != WORD or self._definite(active) is not self.terms.true:
            raise UnsupportedError("the access is not a plain one")
        base, offset = split(self._merged(symbolic(address)).term)
        return base, range(offset, offset + size)

    def let_out(self, pointer: Term) -> None:
        pass

    def _depth(self) -> int:
        return 0

    def _check_stack(self) -> None:
        """A signal handler may overwrite what lies below the stack pointer, so no access may cross a change of it."""
        assert self._inst is not None
        if self._stack_cells[0] in self._written and not self._inst.info.is_call:
            self.effect("the stack pointer moves", [])

    def _reserve(self, inst: Instruction) -> None:
        self.effect(inst.opcode, [self.constant(each.value, WORD) for each in inst.operands if type(each) is ir.Imm])

    def _add_event(
        self, name: Hashable, values: Sequence[Value], reader: Instruction | None = None, stack: Term | None = None
    ) -> None:
        super()._add_event(name, values, reader, stack)
        self.event_guards.append(self._guard)

    def stop(self, condition: Value | None = None) -> None:
        assert self._inst is not None
        target = abi.jump_register(self._inst)
        if condition is not None or (target and target.name != self.linkage.link):
            raise UnsupportedError("it does not return in the usual way")
        self._add_event((abi.RETURNS, abi.way_out(self._inst)), [], self._inst)
        self._leaving.append((None, self.terms.true, None))

    def call(self, address: Value) -> None:
        assert self._inst is not None
        if self._inst.info.is_return:
            return super().call(address)
        mask = self._mask()
        self._add_event(("a call", mask), [address], self._inst)
        self._pass_time()
        names = [*(reg.name for reg in self._inst.defs), *filter(None, [self.linkage.link]), *self.lasting]
        defined = [cell for name in names if self.width(name, -1) > 0 for cell in self.cells(name)]
        for cell in (*self._clobbers(mask), *defined):
            self.places[cell] = self.value(self.terms.unknown(("left", cell), cell.bits, [self.places[HISTORY].term]))
            self._written.add(cell)
        return None


class _Prover:
    def __init__(self, before: Function, after: Function, cuts: set[int], deadline: float, seconds: float) -> None:
        self._terms, self._seconds, self._cuts = WordTerms(deadline), seconds, cuts
        cells, storage = named_cells(before, after), _OpenStorage(self._terms, before, after)
        self._old, self._new = _Region(before, storage, cells, False), _Region(after, storage, cells, True)
        self._old.pair_with(after)
        self._always: list[Place] = [*_WORLD, *always_live(before, after, cells)]
        self._at_return = live_at_return(after, Duties(before, after).kept)
        self._live = live_registers(after, self._at_return)
        self._asks_solver = False

    @cached_property
    def _solver(self) -> Solver:
        from .solver import Solver  # z3 is slow to load, and identical terms do not need it

        return Solver(self._terms, self._seconds)

    @cached_property
    def _sweep(self) -> Sweep:
        from .solver import Sweep

        return Sweep(self._terms, Wave(self._terms, 0), self._solver)

    def prove(self, old: Block, new: Block) -> None:
        """By equal terms; then with the solver; then with the original's other choice, if it had one."""
        for self._asks_solver, self._old.choice in ((False, 1), (True, 1), (True, 0)):
            self._old.has_chosen = False
            for side, block in ((self._old, old), (self._new, new)):
                side.merge = self._sweep.merge if self._asks_solver else None
                side.run_from(block, self._cuts)
            try:
                self._compare()
                return
            except _DisagreementError as error:
                if self._asks_solver and not (self._old.has_chosen and self._old.choice):
                    raise UnsupportedError(f"after {new}, {error} could not be shown to agree") from None

    def _compare(self) -> None:
        old, new = self._old, self._new
        shapes = [[(event.name, len(event.values)) for event in side.events] for side in (old, new)]
        if shapes[0] != shapes[1] or old.exits.keys() != new.exits.keys():
            raise UnsupportedError("the changed code has other effects, or leads to other blocks")
        for was, now, *guards in zip(old.events, new.events, old.event_guards, new.event_guards, strict=True):
            self._require(self._terms.true, guards[0], guards[1], "the way to an effect")
            self._compare_event(guards[0], was, now)
        for number, way in old.exits.items():
            other = new.exits[number]
            assert other.target is not None
            self._require(self._terms.true, way.guard, other.guard, "the branches")
            registers = (place for place in way.places | other.places if not isinstance(place, Slot))
            read = [place for place in registers if self._live.is_live_in(place, other.target)]
            self._compare_places(way.guard, way.places, other.places, [*self._always, *read])
        self._compare_hazards()

    def _compare_event(self, guard: Term, old: Event, new: Event) -> None:
        for expected, found in zip(old.values, new.values, strict=True):
            self._require(guard, expected.term, found.term, "an effect or a callee")
        passed = [cell for name in old.registers for cell in self._old.cells(name)]
        if not {cell for name in new.registers for cell in self._new.cells(name)}.issuperset(passed):
            raise UnsupportedError("a register is no longer passed on")
        owed = self._at_return if isinstance(old.name, tuple) and old.name[0] == abi.RETURNS else []
        self._compare_places(guard, old.places, new.places, [*self._always, *passed, *owed])

    def _compare_places(self, guard: Term, old: Places, new: Places, places: Sequence[Place]) -> None:
        for place in places:
            bits = (old[place] if place in old else new[place]).bits
            expected, found = (self._old.held_in(side, place, bits) for side in (old, new))
            if found.poison:
                raise UnsupportedError("a value may be poison")
            self._require(guard, expected.term, found.term, place.owner if isinstance(place, Cell) else str(place))

    def _compare_hazards(self) -> None:
        """The new side may fault only where the original may, between the same two events."""
        terms = self._terms
        excused: dict[tuple[int, Byte | None], Term] = {}
        for period, byte, guard in self._old.hazards:
            excused[period, byte] = terms.either(excused.get((period, byte), terms.false), guard)
        needed: defaultdict[Term, dict[Term, None]] = defaultdict(dict)
        for period, byte, guard in self._new.hazards:
            needed[guard][excused.get((period, byte), terms.false)] = None
        for guard, excuses in needed.items():
            self._require(guard, reduce(terms.both, excuses), terms.true, "what may fault")

    def _require(self, guard: Term, expected: Term, found: Term, what: str) -> None:
        if expected is found:
            return
        terms = self._terms
        if expected.bits != found.bits:
            raise UnsupportedError(f"{what} has another width")
        claim = terms.both(guard, terms.differ(expected, found))
        if claim is terms.false:
            return
        if not (self._asks_solver and self._sweep.seems_zero(claim)):
            raise _DisagreementError(what)
        if not (self._sweep.are_equal(expected, found) or self._solver.refutes_quickly(claim, set(reachable([claim])))):
            raise _DisagreementError(what)
