"""Proves two CPU functions alike by induction, where they make the same choices in the same order.

Both sides run from a pair of blocks to their next conditional branch. Their events must agree, and so must their
conditions; the targets then make new pairs, which are the cuts. Jumps are followed, so layout does not matter.

What is known at a cut is a term for each register and private byte of both sides. Where all ways to the cut bring the
same term, it stays: that covers constants and hoisted invariants. Otherwise each byte becomes a variable of the cut,
and bytes that are equal on every way in share one. The first round knows only the way into a loop, so it guesses
much; later rounds drop what the back edges refute. Once nothing changes, the terms are an inductive invariant.

A cut's variables get new values each time that a run passes it. So no term that depends on them is kept there.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.liveness import LiveSets
from mirtool.checks.duties import Duties, left_defined
from mirtool.checks.equivalence.promises import argument_promises
from mirtool.execution.interpreter import Inputs
from mirtool.ir import Block, Function
from mirtool.semantics import abi
from mirtool.semantics.state import UnsupportedError

from .liveness import Register, always_live, live_at_return, live_registers, named_cells
from .segment import END, HISTORY, MEMORY, POISON, Event, Place, Places, Segment, Slot, Way
from .storage import BYTE, WORD, Storage, WordTerms
from .terms import FRAME, LimitError, Symbolic, Term, Wave, reachable, worse

if TYPE_CHECKING:
    from .solver import Solver

_MOST_VISITS = 60
_MOST_FACTS = 12
_FIRST_MARK = FRAME << 1


class MismatchError(UnsupportedError):
    """A step of the induction failed. That shows no difference, since the invariant may be too weak."""

    def __init__(self, reason: str, candidate: Callable[[], Inputs | None]) -> None:
        super().__init__(reason)
        self.candidate = candidate  # registers on which the step may fail; only a run shows whether it does


class Knowledge(NamedTuple):
    sides: tuple[Places, Places]
    facts: frozenset[Term]  # conditions that hold
    readable: frozenset[tuple[Term | None, int]]  # bytes that the original touched since its last event


@dataclass(eq=False)
class Cut:
    blocks: tuple[Block, Block]
    rank: tuple[int, int]
    mark: int
    dead: list[Places]  # for each side
    ways_in: dict[tuple[Cut | None, int], Knowledge] = field(default_factory=dict)
    ways_out: list[Cut] = field(default_factory=list)
    known: object = None  # what it was last run with
    visits: int = 0


def suits(function: Function) -> bool:
    machine = function.machine
    is_known = not machine.wave_size and abi.abi_of(function).convention(function, "", False) is not None
    return is_known and machine.pointer_bits() == WORD and not machine.is_big_endian and bool(function.blocks)


def prove_in_lockstep(before: Function, after: Function, deadline: float, seconds: float, merges: bool) -> None:
    """Raises `UnsupportedError` or `LimitError` unless there is a proof."""
    for function in (before, after):
        if function.header.flag("exposesReturnsTwice") or any(block.is_landing_pad for block in function.blocks):
            raise UnsupportedError("a call may come back elsewhere")
        if left_defined(function):
            raise UnsupportedError("it has no return")
    _Induction(before, after, deadline, seconds, merges).run()


class _Induction:
    def __init__(self, before: Function, after: Function, deadline: float, seconds: float, merges: bool) -> None:
        self._terms = terms = WordTerms(deadline)
        self._seconds = seconds
        self._duties = Duties(before, after)
        cells, storage = named_cells(before, after), Storage(terms, before, after)
        self._sides = Segment(before, storage, cells, False), Segment(after, storage, cells, True)
        self._sides[0].pair_with(after)
        self._cells, self._always = cells, set(always_live(before, after, cells))
        self._live = [live_registers(side, live_at_return(side, self._duties.kept)) for side in (before, after)]
        keeps_poison = any(inst.info.is_generic for inst in after.instructions())
        merge = self._merger() if merges else None
        for side in self._sides:
            side.keeps_poison, side.merge = keeps_poison, merge
        self._cuts: dict[tuple[Block, Block], Cut] = {}
        self._waiting: set[Cut] = set()
        self._parked: dict[tuple[Cut, tuple[Cut | None, int]], Knowledge] = {}
        self._has_compared = False
        self._doubt = terms.false  # the latest claim that was put to the solver

    @cached_property
    def _solver(self) -> Solver:
        from .solver import Solver  # z3 is slow to load, and identical terms do not need it

        return Solver(self._terms, self._seconds)

    def _merger(self) -> Callable[[Term], Term]:
        from .solver import Sweep

        return Sweep(self._terms, Wave(self._terms, 0), self._solver).merge

    # The fixed point

    def run(self) -> None:
        first, second = self._sides
        promises = argument_promises(first.function)
        start = Knowledge((first.at_entry(promises), second.at_entry(promises)), frozenset(), frozenset())
        self._arrive(None, 0, (first.function.blocks[0], second.function.blocks[0]), start)
        while self._waiting or self._parked:
            if not self._waiting:
                for (cut, way), knowledge in self._parked.items():
                    cut.ways_in[way] = knowledge
                    self._waiting.add(cut)
                self._parked.clear()
            cut = min(self._waiting, key=lambda cut: cut.rank)
            self._waiting.remove(cut)
            if cut.ways_in:
                self._visit(cut)
        if not self._has_compared:
            raise UnsupportedError("it has no result, store or effect to compare")

    def _arrive(self, source: Cut | None, number: int, blocks: tuple[Block, Block], knowledge: Knowledge) -> None:
        if blocks not in self._cuts:
            first, second = (block.function.analysis(BlockOrder).position[block] for block in blocks)
            mark = _FIRST_MARK << len(self._cuts)
            self._cuts[blocks] = Cut(blocks, (first, second), mark, self._dead_cells(blocks, mark))
        cut = self._cuts[blocks]
        if source and source.rank < cut.rank:  # what came round the loop is out of date, and would spoil the guesses
            for way in [way for way in cut.ways_in if way[0] and way[0].rank >= cut.rank]:
                self._parked[cut, way] = cut.ways_in.pop(way)
        cut.ways_in[source, number] = knowledge
        self._waiting.add(cut)
        if source:
            source.ways_out.append(cut)

    def _dead_cells(self, blocks: tuple[Block, Block], mark: int) -> list[Places]:
        """Nothing is kept of them, so they cost no rounds. To know less is always sound."""
        return [
            {
                cell: Symbolic(self._terms, self._terms.unknown(("dead", index, cell), cell.bits, depends=mark))
                for cell in self._cells
                if not (cell in self._always or self._live[index].is_live_in(cell, block))
            }
            for index, block in enumerate(blocks)
        ]

    def _visit(self, cut: Cut) -> None:
        knowledge = _Join(cut, self._sides, self._live).knowledge()
        terms = [{place: (value.term, value.poison) for place, value in side.items()} for side in knowledge.sides]
        known = terms, knowledge.facts, knowledge.readable
        if known == cut.known:
            return
        cut.known, cut.visits = known, cut.visits + 1
        if cut.visits > _MOST_VISITS:
            raise LimitError("no invariant was found for a loop")
        for number, target in enumerate(cut.ways_out):
            target.ways_in.pop((cut, number), None)
            self._parked.pop((target, (cut, number)), None)
            if target.rank > cut.rank:  # a loop's head would forget its back edge, and start all over
                self._waiting.add(target)
        cut.ways_out.clear()
        for side, block, places, dead in zip(self._sides, cut.blocks, knowledge.sides, cut.dead, strict=True):
            side.run(block, places | dead, cut.mark)
        self._cut, self._facts = cut, set(knowledge.facts)
        readable = self._compare_events(set(knowledge.readable))
        seen = set()
        for old, new in self._paired_ways():
            if old.target and new.target and not (old.entry and (old.target, new.target) in seen):
                seen.add((old.target, new.target))
                facts = sorted({*self._facts, old.guard}, key=lambda term: term.number)[-_MOST_FACTS:]
                onwards = Knowledge((old.places, new.places), frozenset(facts), frozenset(readable))
                self._arrive(cut, len(cut.ways_out), (old.target, new.target), onwards)

    # One step

    def _fail(self, what: str) -> MismatchError:
        first, second = self._cut.blocks
        return MismatchError(f"after {first} and {second}, {what} could not be shown to agree", self._candidate)

    def _candidate(self) -> Inputs | None:
        """Where the step that failed is in a loop's first round, its terms are still those of the inputs."""
        first, terms = self._sides[0], self._terms
        goal = reduce(terms.both, sorted(self._facts, key=lambda term: term.number), self._doubt)
        convention = first.linkage.convention(first.function, "", False)
        names = convention.arguments if convention else ()
        wanted = [first.joined([first.entry_value(cell) for cell in first.cells(name)]).term for name in names]
        try:
            numbers = self._solver.satisfy(goal, wanted, is_quick=True)
        except LimitError:
            return None
        return {name: [number] for name, number in zip(names, numbers, strict=True)} if numbers else None

    def _never(self, claim: Term) -> bool:
        terms = self._terms
        if claim is terms.false or terms.invert(claim) in self._facts:
            return True
        self._doubt = claim
        parts = {term for term in reachable([claim]) if term.op != "constant"}
        related = (fact for fact in self._facts if not parts.isdisjoint(reachable([fact])))
        goal = reduce(terms.both, sorted(related, key=lambda term: term.number), claim)
        return self._solver.refutes_quickly(goal, set(reachable([goal])))

    def _require(self, expected: Symbolic, found: Symbolic, what: str) -> None:
        if expected.term is found.term and found.poison in (None, expected.poison):
            return
        if expected.bits != found.bits or not self._never(worse(expected, found)):
            raise self._fail(what)

    def _compare_events(self, readable: set[tuple[Term | None, int]]) -> set[tuple[Term | None, int]]:
        """Nothing says that an event comes back, so what the original does after one excuses nothing before it."""
        first, second = self._sides
        if [(event.name, len(event.values)) for event in first.events] != [
            (event.name, len(event.values)) for event in second.events
        ]:
            raise UnsupportedError("the functions do not have the same calls and effects between the same branches")
        for period in range(len(first.events) + 1):
            self._facts.update(self._terms.invert(holds) for at, holds in first.undefined if at == period)
            if not all(self._never(holds) for at, holds in second.undefined if at == period):
                raise self._fail("undefined behaviour")
            readable.update(byte for at, byte in first.touched if at == period)
            for at, byte in second.touched:
                if at == period and byte not in readable and not self._is_among(byte, readable):
                    raise self._fail("the addresses")
            if period < len(first.events):
                self._compare(first.events[period], second.events[period])
                readable = set()
        return readable

    def _is_among(self, byte: tuple[Term | None, int], readable: set[tuple[Term | None, int]]) -> bool:
        at, terms = self._sides[0].storage.at, self._terms
        others = sorted((at(*other) for other in readable), key=lambda term: term.number)
        return self._never(reduce(terms.both, (terms.differ(at(*byte), other) for other in others), terms.true))

    def _compare(self, old: Event, new: Event) -> None:
        first, second = self._sides
        stores = old.places[MEMORY].term is not self._terms.unknown(MEMORY, WORD)
        self._has_compared |= stores or bool(old.registers) or old.name not in (abi.RETURNS, END)
        for name in (HISTORY, MEMORY, POISON):
            self._require(old.places[name], new.places[name], name)
        for expected, found in zip(old.values, new.values, strict=True):
            self._require(expected, found, "an effect or a callee")
        passed = {cell for name in new.registers for cell in second.cells(name)}
        for name in old.registers:
            if not passed.issuperset(first.cells(name)):
                raise UnsupportedError(f"{name} is no longer passed on")
            self._require(first.register(old.places, name), second.register(new.places, name), name)
        if old.stack and new.stack:
            offered = second.arguments(new)
            for distance, place in first.arguments(old).items():
                first.let_out(old.places[place].term)
                given = offered.get(distance)
                if given is None:
                    raise UnsupportedError("an argument on the stack is missing")
                self._require(old.places[place], new.places[given], "an argument on the stack")
        if old.name == abi.RETURNS:
            for side, event in ((first, old), (second, new)):
                found = side.register(event.places, side.stack_pointer)
                self._require(side.value(side.first_stack), found, "the stack pointer")
            results = {cell for name in old.registers for cell in first.cells(name)}
            for cell in self._duties.kept:
                if cell not in results:
                    self._require(second.entry_value(cell), new.places[cell], f"the caller's {cell.owner}")

    def _paired_ways(self) -> Iterator[tuple[Way, Way]]:
        """Each side's guards exclude each other and cover all cases, so it is enough that equal ones pair off."""
        first, second = self._sides
        left = list(second.ways)
        if len(left) != len(first.ways):
            raise UnsupportedError("the functions do not branch alike")
        for old in first.ways:
            alike = [new for new in left if new.entry == old.entry and (new.target is None) == (old.target is None)]
            new = next((new for new in alike if new.guard is old.guard), None)
            new = new or next((new for new in alike if self._never(self._terms.differ(old.guard, new.guard))), None)
            if new is None:
                raise self._fail("the branches")
            left = [way for way in left if way is not new]
            yield old, new


class _Join:
    """The most that can be said of all the ways into a cut."""

    def __init__(self, cut: Cut, sides: tuple[Segment, Segment], live: Sequence[LiveSets[Register]]) -> None:
        self._live = live
        self._cut, self._sides, self._terms = cut, sides, sides[0].terms
        self._ways = list(cut.ways_in.values())
        self._made: dict[tuple[Term, ...], Term] = {}

    def knowledge(self) -> Knowledge:
        mark, terms = self._cut.mark, self._terms
        joined: tuple[Places, Places] = {}, {}
        differing: list[tuple[int, Place, list[Symbolic]]] = []
        for index, block in enumerate(self._cut.blocks):
            live, dead, ways = self._live[index], self._cut.dead[index], [way.sides[index] for way in self._ways]
            for place in {place: None for places in ways for place in places if place not in dead}:
                if type(place) is str and place[0] == "%" and not live.is_live_in(place, block):
                    continue
                values = [places.get(place) for places in ways]
                some = next(value for value in values if value is not None)
                if not (some.term.depends | (some.poison or some.term).depends) & mark and all(
                    value is some or (value is not None and value.term is some.term and value.poison is some.poison)
                    for value in values
                ):
                    joined[index][place] = some
                    continue
                missing = Symbolic(terms, terms.unknown(("unset", index, place), some.bits, depends=mark))
                differing.append((index, place, [missing if value is None else value for value in values]))
        differing.sort(key=lambda each: (-each[2][0].bits, each[0], _order(each[1])))
        for index, place, found in differing:
            term = self._general((index, place), [value.term for value in found], place in (HISTORY, MEMORY, POISON))
            poison = None
            if any(value.poison for value in found):
                poison = self._general((index, place, POISON), [value.poison_mask for value in found], False)
            if index == 0 and term.depends & mark:
                for value in found:
                    self._sides[0].let_out(value.term)
            joined[index][place] = Symbolic(terms, term, poison)
        facts = frozenset.intersection(*(way.facts for way in self._ways))
        readable = frozenset.intersection(*(way.readable for way in self._ways))
        return Knowledge(
            joined,
            frozenset(fact for fact in facts if not fact.depends & mark),
            frozenset(byte for byte in readable if not (byte[0] and byte[0].depends & mark)),
        )

    def _general(self, name: Hashable, values: Sequence[Term], is_whole: bool) -> Term:
        terms, bits, made = self._terms, values[0].bits, self._made
        if known := self._known(tuple(values)):
            return known
        variable = terms.unknown(name, bits, depends=self._cut.mark)
        parts: list[Term] = []
        step = bits if is_whole or bits % BYTE else BYTE
        for low in range(0, bits, step):
            pieces = tuple(terms.extract(value, low, step) for value in values)
            part = self._known(pieces) or (self._sign(values, low, parts) if low else None)
            if part is None:
                part = terms.extract(variable, low, step)
            parts.append(made.setdefault(pieces, part))
        whole = made[tuple(values)] = terms.concat(parts)
        made.setdefault(tuple(terms.extract(value, 0, 1) for value in values), terms.extract(whole, 0, 1))
        return whole

    def _known(self, values: tuple[Term, ...]) -> Term | None:
        if not values[0].depends & self._cut.mark and all(value is values[0] for value in values):
            return values[0]
        return self._made.get(values)

    def _sign(self, values: Sequence[Term], low: int, parts: Sequence[Term]) -> Term | None:
        """The byte as copies of the bit below it, if it is that on every way."""
        terms = self._terms

        def filled(byte: Term, bit: int) -> Term:
            return terms.select(terms.extract(byte, bit, 1), terms.constant(-1, BYTE), terms.constant(0, BYTE))

        is_sign = low == WORD // 2 and all(
            terms.extract(value, low, BYTE) is filled(value, low - 1) for value in values
        )
        return filled(parts[-1], BYTE - 1) if is_sign else None


def _order(place: Place) -> tuple[str, int, int]:
    """The same in every round, so that variables keep their names."""
    return ("", place.base.number, place.offset) if isinstance(place, Slot) else (str(place), 0, 0)
