"""Proves that two functions do the same without the solver, and mostly without knowing their opcodes.

This is translation validation in Necula's manner. Both functions run together, leg by leg (`paths`), on terms
(`terms`). Each leg must give both sides the same effects and the same branch condition. Where legs meet, cells that are
equal to each other on every way in share a new term, and a cell that is the same on every way keeps its own.

A loop's head first assumes that its back edges change nothing. Each round gives up the assumptions that a back edge
broke, so the rounds end, and those of the last hold by induction. A term that names a join is only found after that
join, and means the last visit to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from mirtool.analysis.allocation import reserved_units
from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.registers import register_rules
from mirtool.checks.duties import Duties, left_defined
from mirtool.errors import MirError
from mirtool.ir import Function, Instruction

from .cells import UNDEFINED, ZERO, NoProofError
from .paths import Graph, Leg, pair_paths
from .terms import Method, MismatchError, Terms, Trace, Values, World

__all__ = ["NoProofError", "check_congruence"]

_ROUNDS = 40
_LIFETIMES = ("LIFETIME_START", "LIFETIME_END")
_OLD, _NEW, _WORLD = range(3)


def check_congruence(before: Function, after: Function) -> None:
    """Returns only if the body of `after` refines that of `before`. The headers are the caller's to compare."""
    machine = before.machine
    if not register_rules(machine).can_allocate or instruction_rules(machine).has_lanes or not before.blocks:
        raise NoProofError("the target's registers are not modelled")
    if before.header.get("exposesReturnsTwice") == "true":
        raise NoProofError("a call may return twice")
    try:
        reserved, duties = reserved_units(before) | reserved_units(after), Duties(before, after)
        if duties.gains_frame or left_defined(before) or left_defined(after):
            raise NoProofError("the two sides do not owe their caller the same")
        owed = (*duties.lasting, *dict.fromkeys(cell.owner for cell in duties.kept))
        # With no marker left, each object lives as long as the function.
        ignored = () if any(inst.opcode in _LIFETIMES for inst in after.instructions()) else _LIFETIMES
        folds_forks = _test_count(before) != _test_count(after)
        if folds_forks:  # but a merged or duplicated tail also changes the count
            with suppress(NoProofError):
                old, new = (Graph(side, reserved, owed, ignored, False) for side in (before, after))
                return _check(old, new, _methods(before, after))
        old, new = (Graph(side, reserved, owed, ignored, folds_forks) for side in (before, after))
        return _check(old, new, [Method.MEANINGS] if folds_forks else _methods(before, after))
    except RecursionError as error:
        raise NoProofError("a term is too deep") from error
    except MirError as error:
        raise NoProofError(error.message) from error


def _check(old: Graph, new: Graph, methods: list[Method]) -> None:
    legs = pair_paths(old, new)
    for method in methods[:-1]:
        with suppress(MismatchError):
            return _Walk(old, new, legs, Terms(old, new, method)).check()
    return _Walk(old, new, legs, Terms(old, new, methods[-1])).check()


def _test_count(function: Function) -> int:
    return sum(not inst.info.is_barrier for block in function.blocks for inst in block.terminators)


def _methods(before: Function, after: Function) -> list[Method]:
    """The cheapest first."""
    return [Method.EXACT, *[Method.FEWER_CLAIMS] * (_claims(after) != _claims(before)), Method.MEANINGS]


def _claims(function: Function) -> set[Hashable]:
    return {(inst.opcode, inst.flags, inst.memory) for inst in function.instructions() if inst.flags or inst.memory}


class _State(NamedTuple):
    values: tuple[Values, Values, Values]  # of the original, the new side, and the fields of their `World`
    loaded: frozenset[int]  # the original has made these loads, so they do not fault
    early: frozenset[int]  # the new side has made these, and the original must before it branches


class _Walk:
    def __init__(self, old: Graph, new: Graph, legs: list[Leg], terms: Terms) -> None:
        self._graphs, self._legs, self._terms = (old, new), legs, terms
        self._position = {leg: at for at, leg in enumerate(legs)}
        # For each loop's head, the cells that it changes. Those with the same label have changed alike so far.
        self._labels: defaultdict[Leg, dict[tuple[int, int], int]] = defaultdict(dict)
        self._forgetful: set[Leg] = set()  # heads of loops with a second way in, on which some load was not made

    def check(self) -> None:
        terms = self._terms
        if not any(self._round() for _ in range(_ROUNDS)):
            raise NoProofError("the loops do not settle")
        if not terms.constant_loads[_NEW] <= terms.constant_loads[_OLD]:
            raise MismatchError("a load is new")
        if any(not flags <= terms.flags[_OLD].get(term, flags) for term, flags in terms.flags[_NEW].items()):
            raise MismatchError("a flag is new")
        for value, now in terms.promises[_NEW].items():
            was = terms.promises[_OLD].get(value, {frozenset()})
            if not now <= was | {frozenset()} or (frozenset() in was and frozenset() not in now):
                raise MismatchError("a flag is new")

    def _round(self) -> bool:
        """Whether every assumption held."""
        self._terms.start_round()
        arrivals: defaultdict[Leg, list[_State]] = defaultdict(list, {self._legs[0]: [self._entry()]})
        starts: dict[Leg, _State] = {}
        holds = True
        for leg in self._legs:
            starts[leg] = self._join(leg, arrivals.pop(leg))
            end = self._run(leg, starts[leg])
            for successor in leg.successors:
                if self._position[successor] > self._position[leg]:
                    arrivals[successor].append(end)
                else:
                    holds &= self._closes_loop(successor, starts[successor], end)
        return holds

    def _entry(self) -> _State:
        sides = []
        for graph in self._graphs:
            values = dict.fromkeys(graph.entry.live_cells, UNDEFINED) | {ZERO: ZERO}
            named = graph.layout.physical | graph.layout.constants
            sides.append(values | {cell: self._terms.of(("entry", name)) for cell, name in named.items()})
        world = dict(enumerate(map(self._terms.of, World._fields)))
        return _State((sides[0], sides[1], world), frozenset(), frozenset())

    def _join(self, leg: Leg, arrivals: list[_State]) -> _State:
        wanted = leg.old[0].live_cells, leg.new[0].live_cells, range(len(World._fields))
        labels, first = self._labels.get(leg, {}), arrivals[0]
        values: list[Values] = [{cell: first.values[side][cell] for cell in cells} for side, cells in enumerate(wanted)]
        if leg in self._forgetful:
            first = first._replace(loaded=frozenset())
        if len(arrivals) == 1 and not labels:
            return _State((values[0], values[1], values[2]), first.loaded, first.early)
        ways: dict[tuple[int, int], tuple[int, ...]] = {}
        for side, cells in enumerate(wanted):
            columns = [[state.values[side][cell] for cell in cells] for state in arrivals]
            for cell, incoming in zip(cells, zip(*columns, strict=True), strict=True):
                if (side, cell) in labels or incoming.count(incoming[0]) < len(incoming):
                    ways[side, cell] = incoming
        for (side, cell), incoming in ways.items():
            label = labels.get((side, cell))
            if side == _OLD and UNDEFINED in incoming:
                incoming = _defined_like(incoming, label, ways, labels)
            values[side][cell] = self._terms.of((leg, label, incoming))
        loaded = first.loaded.intersection(*(state.loaded for state in arrivals[1:]))
        early = first.early.union(*(state.early for state in arrivals[1:]))
        return _State((values[0], values[1], values[2]), loaded, early)

    def _closes_loop(self, head: Leg, start: _State, end: _State) -> bool:
        if end.early:
            raise NoProofError("a load has moved across a loop's back edge")
        labels, holds = self._labels[head], start.loaded <= end.loaded
        if not holds:
            self._forgetful.add(head)
        returning: dict[int, int] = {}  # for each term of the head, what came back in the first cell that holds it
        for side, values in enumerate(start.values):
            for cell, assumed in values.items():
                found, label = end.values[side][cell], labels.get((side, cell))
                if found != (assumed if label is None else returning.setdefault(assumed, found)):
                    labels[side, cell] = self._terms.of(("label", label, found))
                    holds = False
        return holds

    def _run(self, leg: Leg, start: _State) -> _State:
        was, now = dict(start.values[_OLD]), dict(start.values[_NEW])
        world = World(*start.values[_WORLD].values())
        old, new = self._terms.run(leg, was, world, False), self._terms.run(leg, now, world, True)
        last = leg.old[-1].exit
        if (old.world, old.exit) != (new.world, new.exit):
            where = f" before line {last.inst.line}" if last else ""
            raise MismatchError(f"the {'effects' if old.world != new.world else 'branches or results'} differ{where}")
        if not self._terms.is_exact:
            _check_accesses(old, new)
        if last and last.inst.info.is_return:
            owed = zip(self._graphs[_OLD].owed, self._graphs[_NEW].owed, strict=True)
            if any(was[one] != now[other] or was[one] == UNDEFINED for one, other in owed):
                raise MismatchError(f"a register that the caller keeps differs on line {last.inst.line}")
        loaded = start.loaded | old.loads if old.loads else start.loaded
        early = (start.early - old.loads) | (new.loads - loaded)
        if early and not leg.ends_at_join:
            raise MismatchError("a load that may fault is new on some path")
        return _State((was, now, dict(enumerate(old.world))), loaded, early)


def _defined_like(
    incoming: tuple[int, ...],
    label: int | None,
    ways: dict[tuple[int, int], tuple[int, ...]],
    labels: dict[tuple[int, int], int],
) -> tuple[int, ...]:
    """Where a cell of the original comes in undefined, it may as well hold what some cell of the new side does."""
    fitting = [
        other
        for key, other in ways.items()
        if key[0] == _NEW
        and labels.get(key) == label
        and all(was in (now, UNDEFINED) for was, now in zip(incoming, other, strict=True))
    ]
    return incoming if incoming in fitting or not fitting else fitting[0]


def _check_accesses(old: Trace, new: Trace) -> None:
    for was, now in zip(old.effects, new.effects, strict=True):
        if not _promises_less(was.inst, now.inst):
            raise MismatchError(f"line {now.inst.line} promises more about its memory")


def _promises_less(old: Instruction, new: Instruction) -> bool:
    """A merged tail lists the memory operands of all that it stands for."""
    if any(access.is_ordered for access in old.memory):
        return set(old.memory) <= set(new.memory)
    return not new.memory or (bool(old.memory) and set(old.memory) <= set(new.memory))
