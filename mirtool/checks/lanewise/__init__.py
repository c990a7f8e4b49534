"""Proves two GPU functions alike by following one arbitrary lane through both, in step.

To one lane, a vector instruction is an assignment or nothing, as the lane is active or not, and a mask is one bit. So
the proof splits into cases wherever the lane may be switched off, and needs no term for the choice. What concerns the
whole wave (a branch, an effect, a read of another lane) must happen at the same point on both sides, and each case
must find its own share of the inputs equal. Since the cases cover every lane, the whole is then equal too.

A cut is a pair of places, with where the lane was switched off, if it is. Where ways meet in a cut, cells that are
equal on every way share a new value. A loop's head first assumes that its back edges change nothing. Each round gives
up the assumptions that an edge broke, and those of the last round hold by induction. A value that is named after a cut
is found only behind that cut, and means the latest visit to it.

Nothing is taken from `killed`, `dead` or live-in lists, nor from the shape of the control flow.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from heapq import heappop, heappush
from typing import NamedTuple

from mirtool.checks.duties import Duties, left_defined
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.semantics import abi
from mirtool.semantics.state import UnsupportedError

from .formulas import UNDEFINED_CELL, NoProofError
from .program import MEMORY, Program, Stretch
from .run import Case, Cells, Run, UndecidedError
from .values import ANY, FALSE, TRUE, UNDEFINED, Values, bit_and_half, mask

__all__ = ["NoProofError", "prove_lane_by_lane"]

_ROUNDS = 24
_RUNS_PER_STRETCH = 600
_MOST_CASES = 256  # between two cuts
_MOST_JUMPS = 8
_CONTEXT = 4  # instructions before a branch, by which it is recognized
_OLD, _NEW = 0, 1

State = tuple[Cells, Cells]
Incoming = tuple[int | None, tuple[int | None, ...]]  # the half of a mask, and a value or a bit for each way in
Place = tuple[int, str]  # a side and a cell


def prove_lane_by_lane(before: Function, after: Function, seconds: float) -> None:
    """Returns only if the body of `after` refines that of `before`. Headers and timing are the caller's to compare."""
    if not (before.machine.wave_size and before.machine.has_tables and before.blocks):
        raise NoProofError("it is no function of a GPU")
    if _has_generic_registers(before) or _has_generic_registers(after):
        raise NoProofError("it is generic")
    if "strictfp" in before.ir.attributes:
        raise NoProofError("its floating-point exceptions count")
    if before.header.raw("fixedStack") != after.header.raw("fixedStack"):
        raise NoProofError("its stack arguments may have other numbers")
    try:
        duties = Duties(before, after)
        if duties.gains_frame or left_defined(before) or left_defined(after):
            raise NoProofError("the two sides do not owe their caller the same")
        old, new = before.analysis(Program), after.analysis(Program)
        *first, last = _strategies(old, new)
        for strategy in first:
            with suppress(NoProofError):
                return _Proof(old, new, duties, Values(seconds), strategy).check()
        return _Proof(old, new, duties, Values(seconds), last).check()
    except (MirError, UnsupportedError, RecursionError) as error:
        raise NoProofError(str(error)) from error


def _has_generic_registers(function: Function) -> bool:
    """Selection leaves their types on some registers that have a class."""
    registers = function.registers
    return any(registers.register_class(name) is None for name in registers.types)


class _Strategy(NamedTuple):
    """Each is sound, and proves some changes that the others do not."""

    stops_at_joins: bool  # as well as at branches
    settles_old_masks: bool  # whether a case decides the bits of earlier masks too, which the other side may recompute


def _strategies(old: Program, new: Program) -> list[_Strategy]:
    joins = {sum(each.is_join for each in side.stretches) for side in (old, new)}
    found = [_Strategy(len(joins) == 1, True), _Strategy(len(joins) == 1, False)]
    return found + [_Strategy(False, True)] * (len(joins) == 1 and _graph(old.function) != _graph(new.function))


class _Lane(NamedTuple):
    was_idle_at_entry: bool
    switched_off_in: Stretch | None  # it only keeps apart the lanes that wait for different things


@dataclass(eq=False)
class _Cut:
    number: int
    stretches: tuple[Stretch, Stretch]
    lane: _Lane
    labels: dict[Place, int] = field(default_factory=dict)  # of what a loop changes; equal ones changed alike so far
    halves: dict[Place, int] = field(default_factory=dict)  # of the cells in which a mask comes round the loop
    start: State | None = None
    ways_out: list[tuple[_Cut, State]] = field(default_factory=list)
    reveals: list[tuple[Hashable, list[int]]] = field(default_factory=list)


class _Proof:
    def __init__(self, old: Program, new: Program, duties: Duties, values: Values, strategy: _Strategy) -> None:
        if old.ambient != new.ambient:
            raise NoProofError("only one side writes a reserved register")
        self._programs, self._values, self._bits = (old, new), values, values.bits
        self._cuts: dict[tuple[Stretch, Stretch, _Lane], _Cut] = {}
        self._lone = _lone_branches(old, new)
        self._stops_at_joins, self._settles_old_masks = strategy
        self._runs_left = _RUNS_PER_STRETCH * len(old.stretches)
        self._has_compared = False
        self._kept = self._kept_cells(duties)
        self._kept_when_idle = {cell for each in duties.kept_when_idle for cell in new.cells(each.owner)}

    def _kept_cells(self, duties: Duties) -> set[str]:
        old, new = self._programs
        kept = {cell for each in duties.kept for cell in new.cells(each.owner)}
        preserved, linkage = abi.preserved_mask(new.function), abi.abi_of(new.function)
        if old.function.registers.names() or (preserved and preserved == linkage.entry_mask):
            return kept
        # Scalar registers are saved before the frame exists, and so before `Duties` asks for them.
        link = new.cells(linkage.link) if linkage.link else ()
        exempt = old.vector_cells | new.vector_cells if abi.saves_own_registers(new.function) is False else set()
        cells = (old.registers.keys() | new.registers.keys()) - exempt
        return kept | {cell for cell in cells if cell in link or not preserved or new.is_preserved(cell, preserved)}

    def check(self) -> None:
        if not any(self._round() for _ in range(_ROUNDS)):
            raise NoProofError("the loops do not settle")
        if not self._has_compared:
            raise NoProofError("it has no result or effect to compare")

    def _round(self) -> bool:
        """Whether every assumption held."""
        arrivals: dict[_Cut, list[State]] = {}
        waiting: list[tuple[tuple[int, int], int, _Cut]] = []
        starts: dict[_Cut, State] = {}
        holds, ways = True, list(self._entries())
        while True:
            for cut, state in ways:
                if cut in starts:
                    holds &= self._closes_loop(cut, starts[cut], state)
                elif cut in arrivals:
                    arrivals[cut].append(state)
                else:
                    arrivals[cut] = [state]
                    heappush(waiting, (cut.stretches[_OLD].rank, cut.number, cut))
            if not waiting:
                break
            cut = heappop(waiting)[-1]
            starts[cut] = self._join(cut, arrivals.pop(cut))
            if starts[cut] != cut.start:
                cut.start, cut.reveals = starts[cut], []
                cut.ways_out = list(self._leave(cut, starts[cut]))
            ways = cut.ways_out
        sites: dict[Hashable, list[int]] = {}
        if holds and any(sites.setdefault(path, found) != found for cut in starts for path, found in cut.reveals):
            raise NoProofError("not every lane compares its bit of a mask that is read whole")
        return holds

    def _cut(self, old: Stretch, new: Stretch, lane: _Lane) -> _Cut:
        old, new = self._past_jumps(old), self._past_jumps(new)
        if self._stops_at_joins and old.is_join != new.is_join:
            old, new = (each.approach if each.is_join else each for each in (old, new))
        key = old, new, lane
        if key not in self._cuts:
            self._cuts[key] = _Cut(self._values.named(("cut", len(self._cuts))), (old, new), lane)
        return self._cuts[key]

    def _past_jumps(self, stretch: Stretch) -> Stretch:
        for _ in range(_MOST_JUMPS):
            if stretch.steps or stretch.following is None or (self._stops_at_joins and stretch.is_join):
                break
            stretch = stretch.following
        return stretch

    def _entries(self) -> Iterator[tuple[_Cut, State]]:
        old, new = self._programs
        for bit in (TRUE, FALSE):
            sides = []
            for program in self._programs:
                cells = {cell: self._at_entry(cell) for cell in (*program.entry.live_in, *program.registers)}
                sides.append(cells | {cell: mask(bit, half) for half, cell in enumerate(program.lane_mask)})
            yield self._cut(old.entry, new.entry, _Lane(not bit, None if bit else old.entry)), (sides[0], sides[1])

    def _at_entry(self, cell: str) -> int:
        return UNDEFINED if cell[0] == "%" or cell == UNDEFINED_CELL else self._values.named(("entry", cell))

    # From one cut to the next

    def _leave(self, cut: _Cut, start: State) -> Iterator[tuple[_Cut, State]]:
        cases, bits = [Case(TRUE)], self._bits
        for count, case in enumerate(cases):
            self._runs_left -= 1
            if count > _MOST_CASES or self._runs_left < 0:
                raise NoProofError("a lane has too many ways through it")
            old, new = (
                Run(program, self._values, cells, cut.number, case, cut.lane.was_idle_at_entry)
                for program, cells in zip(self._programs, start, strict=True)
            )
            try:
                old.run(cut.stretches[_OLD], self._stops_at_joins, self._lone)
                new.follow(old)
                new.run(cut.stretches[_NEW], self._stops_at_joins, ())
            except UndecidedError as undecided:
                if undecided.bit is None:
                    cases += [case._replace(ways=(*case.ways, way)) for way in (False, True)]
                elif undecided.bit != FALSE:
                    sides = undecided.bit, bits.invert(undecided.bit)
                    cases += [case._replace(assumed=bits.both(case.assumed, side)) for side in sides]
                continue
            self._compare(cut, case, old, new)
            yield from self._ways_out(cut, case, old, new)

    def _compare(self, cut: _Cut, case: Case, old: Run, new: Run) -> None:
        where = f"after {cut.stretches[_NEW].block}"
        if [event.name for event in old.events] != [event.name for event in new.events]:
            raise NoProofError(f"the effects {where} are not the same")
        for was, now in zip(old.events, new.events, strict=True):
            is_return = was is old.events[-1] and old.last.following is None
            self._has_compared |= len(was.values) > len(old.program.ambient) or not is_return
            if was.values != now.values and not self._refine(was.values, now.values, case):
                raise NoProofError(f"line {now.line} may read other values")
        if not new.loads <= old.loads:
            raise NoProofError(f"a load {where} is new")
        revealed = [[value for value, _ in run.revealed] for run in (old, new)]
        if revealed[_OLD] != revealed[_NEW] and not self._refine(revealed[_OLD], revealed[_NEW], case):
            raise NoProofError(f"a mask that is read whole {where} may differ")
        cut.reveals.append(((cut.stretches, case.ways), [site for run in (old, new) for _, site in run.revealed]))
        ends = [(bool(run.join), bool(run.last.following)) for run in (old, new)]
        if ends[_OLD] != ends[_NEW]:
            raise NoProofError(f"the two sides do not branch alike {where}")
        if old.last.following is None:
            self._check_return(cut.lane, old, new)
        elif not old.join and not self._refine([old.condition], [new.condition], case):
            raise NoProofError(f"the branch {where} may go another way")

    def _refine(self, old: Sequence[int], new: Sequence[int], case: Case) -> bool:
        values = self._values
        if len(old) != len(new):
            return False
        for was, now in zip(old, new, strict=True):
            if was in (now, UNDEFINED) or values.are_equal(was, now):
                continue
            half = bit_and_half(min(was, now))[1]
            if min(was, now) >= 0 or (half == ANY and max(was, now) >= 0):
                return False
            first, second = values.bit_of(was, half), values.bit_of(now, half)
            if first is None or second is None:
                return False
            known = (self._bits.both(case.assumed, bit) for bit in (first, second))
            if first != values.loose and not values.are_equal_bits(*known):
                return False
        return True

    def _check_return(self, lane: _Lane, old: Run, new: Run) -> None:
        for cell in self._kept | self._kept_when_idle if lane.was_idle_at_entry else self._kept:
            was, now = (run.read(cell) if cell in run.program.registers else self._at_entry(cell) for run in (old, new))
            is_same = was == now > UNDEFINED
            if not (is_same or now == self._at_entry(cell) or cell in new.program.ambient):
                raise NoProofError(f"the caller's {cell.partition(':')[0]} may change")

    def _ways_out(self, cut: _Cut, case: Case, old: Run, new: Run) -> Iterator[tuple[_Cut, State]]:
        bits = self._bits
        if old.join and new.join:
            ways = [(case.assumed, old.join, new.join)]
        elif old.last.following and new.last.following and old.last.if_set and new.last.if_set:
            ways = [
                (new.assuming(case.assumed, False), old.last.following, new.last.following),
                (new.assuming(case.assumed, True), old.last.if_set, new.last.if_set),
            ]
        else:
            return
        self._share_names(old, new)
        active = old.lane_bit(old.program.lane_mask)
        off = old.switched_off_in or cut.lane.switched_off_in or old.last
        for assumed, first, second in ways:
            for bit, place in ((active, None), (bits.invert(active), off)):
                if (known := bits.both(assumed, bit)) != FALSE:
                    has_run = bool(old.switched_off_in) or not cut.lane.switched_off_in
                    kept = [
                        self._kept_on(run, target, known, has_run if place else None)
                        for run, target in ((old, first), (new, second))
                    ]
                    yield self._cut(first, second, _Lane(cut.lane.was_idle_at_entry, place)), (kept[0], kept[1])

    def _share_names(self, old: Run, new: Run) -> None:
        """Where the new side has simply left out a computation, nothing has compared its result yet."""
        live = old.last.live_out & new.last.live_out
        for cell, was in sorted(old.cells.items() - new.cells.items()):
            now = new.cells.get(cell, UNDEFINED)
            is_written = cell in live and (was, now) != (old.start.get(cell), new.start.get(cell))
            if is_written and self._values.are_equal(was, now):
                old.cells[cell] = now

    def _kept_on(self, run: Run, target: Stretch, assumed: int, has_run: bool | None) -> Cells:
        """A lane that is off keeps the vectors that were live when it last ran. `has_run` is None for an active one."""
        live = target.live_in
        if has_run is None:
            kept = {cell: value for cell, value in run.cells.items() if cell in live}
        else:
            vectors = run.program.vector_cells & run.last.live_out if has_run else run.program.vector_cells
            kept = {cell: value for cell, value in run.cells.items() if cell in live or cell in vectors}
        if assumed != TRUE:
            bits, upper = self._bits, self._values.in_upper_half
            for cell, value in kept.items():
                if (
                    value < 0
                    and bit_and_half(value)[0] > TRUE
                    and (self._settles_old_masks or cell in run.program.lane_mask or run.start.get(cell) != value)
                ):
                    bit, half = bit_and_half(value)
                    has_halves = half != ANY and len(run.program.lane_mask) > 1
                    known = bits.both(assumed, upper if half else bits.invert(upper)) if has_halves else assumed
                    kept[cell] = mask(bits.given(known or assumed, bit), half)
        return kept

    # Where ways meet

    def _as_bits(self, values: Sequence[int], half: int | None) -> Incoming:
        """The half of the wave, if one of the values is a mask, and then their bits in their place."""
        if half is None and min(values) < 0:
            half = bit_and_half(min(values))[1]
        if half is None:
            return None, tuple(values)
        return half, tuple(None if half == ANY else self._values.bit_of(value, half) for value in values)

    def _join(self, cut: _Cut, arrivals: list[State]) -> State:
        if len(arrivals) == 1 and not (cut.labels or cut.halves):
            return arrivals[0]
        values, joined = self._values, (dict(arrivals[0][_OLD]), dict(arrivals[0][_NEW]))
        unsettled = {*cut.labels, *cut.halves}
        for side, cells in enumerate(joined):
            for other in arrivals[1:]:
                unsettled.update((side, cell) for cell, _ in cells.items() - other[side].items())
        ways: dict[Place, Incoming] = {}
        for side, cell in sorted(unsettled):
            incoming = [state[side][cell] for state in arrivals if cell in state[side]]
            way = self._as_bits(incoming, cut.halves.get((side, cell))) if len(incoming) == len(arrivals) else None
            if way is None or None in way[1]:
                joined[side].pop(cell, None)
            else:
                ways[side, cell] = way
        for place, (half, found) in ways.items():
            label, undefined = cut.labels.get(place), UNDEFINED if half is None else values.loose
            if place[0] == _OLD and undefined in found and (label or any(each != undefined for each in found)):
                half, found = self._defined_like(cut, place, ways, arrivals) or (half, found)
            first = found[0] or 0
            if label is None and found.count(first) == len(found):
                joined[place[0]][place[1]] = first if half is None else mask(first, half)
            else:
                name = values.named((cut.number, label, half is None, found))
                joined[place[0]][place[1]] = name if half is None else mask(self._bits.variable(name), half)
        return joined

    def _defined_like(
        self,
        cut: _Cut,
        place: Place,
        ways: dict[Place, Incoming],
        arrivals: list[State],
    ) -> Incoming | None:
        """Where a cell of the original comes in undefined, it may as well hold what some cell of the new side does."""
        half, found = ways[place]
        undefined, label = UNDEFINED if half is None else self._values.loose, cut.labels.get(place)
        fitting = []
        for cell in (place[1], *arrivals[0][_NEW]):
            if cut.labels.get((_NEW, cell)) == label and all(cell in state[_NEW] for state in arrivals):
                way = ways.get((_NEW, cell)) or self._as_bits([state[_NEW][cell] for state in arrivals], None)
                fits = way[0] == half and None not in way[1]
                if fits and all(was in (now, undefined) for was, now in zip(found, way[1], strict=True)):
                    if cell == place[1] or way[1] == found:
                        return way
                    fitting.append((cell, way))
        if len(fitting) > 1:  # one that has no equal in the original needs a partner most
            taken = {tuple(state[_OLD].get(cell) for state in arrivals) for cell in arrivals[0][_OLD]}
            fitting.sort(key=lambda each: tuple(state[_NEW][each[0]] for state in arrivals) in taken)
        return fitting[0][1] if fitting else None

    def _closes_loop(self, head: _Cut, start: State, end: State) -> bool:
        values, holds = self._values, True
        returning: dict[Hashable, int | None] = {}  # for each value of the head, what came back in its first cell
        for side in (_NEW, _OLD):
            for cell, assumed in start[side].items():
                place, found = (side, cell), end[side].get(cell)
                label = head.labels.get(place)
                if found == assumed and label is None:
                    continue
                if side == _OLD and found is not None and values.is_undefined(found):
                    found = _partner_value(cell, assumed, start[_NEW], end[_NEW], found)
                half, (was, now) = self._as_bits([assumed, assumed if found is None else found], None)
                if half is not None and assumed >= 0:
                    head.halves[place], holds = half, False
                if found is None or was is None or now is None:
                    if label != (lost := values.named(("lost", place))):
                        head.labels[place], holds = lost, False
                elif label != values.named(("lost", place)):
                    expected = was if label is None else returning.setdefault((half is None, was), now)
                    if now != expected:
                        head.labels[place], holds = values.named(("label", label, half is None, now)), False
        return holds


def _partner_value(cell: str, assumed: int, start: Cells, end: Cells, otherwise: int) -> int:
    """What came back in a cell of the new side that began the loop with the same value."""
    partners = (each for each in (cell, *start) if start.get(each) == assumed and each in end and each != MEMORY)
    return next((end[each] for each in partners if min(otherwise, end[each]) >= 0 or assumed < 0), otherwise)


def _graph(function: Function) -> list[tuple[int, set[int]]]:
    return sorted((block.number, {each.number for each in block.successors}) for block in function.blocks)


def _lone_branches(old: Program, new: Program) -> set[Stretch]:
    """A guess at the branches that the new side has dropped. The proof follows both ways of each."""
    was, now = ([each for each in side.stretches if each.condition] for side in (old, new))
    if len(was) <= len(now):
        return set()
    was, now = (sorted(side, key=lambda each: each.last.line if each.last else 0) for side in (was, now))
    matcher = SequenceMatcher(None, list(map(_context, was)), list(map(_context, now)), autojunk=False)
    return {each for tag, start, end, _, _ in matcher.get_opcodes() if tag == "delete" for each in was[start:end]}


def _context(stretch: Stretch) -> Hashable:
    branch, earlier = stretch.last, list[Hashable]()
    while branch and (branch := branch.prev) and len(earlier) < _CONTEXT:
        earlier.append((branch.opcode, *(getattr(each, "name", each) for each in branch.operands)))
    return tuple(earlier)
