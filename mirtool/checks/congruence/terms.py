"""Runs one leg of each function on terms. Two cells that hold the same term hold the same bits.

A term is a number that stands for an opcode and its inputs. Memory is the term of the last effect, with the plain
stores since. A load or a store takes as inputs only those of them that may touch its bytes, so every order that keeps
the dependences gives the same terms.

Where the original reads an undefined cell, the new side may read anything. Such an instruction is no function of its
terms, so it is paired with one instruction of the same leg, and the two get a term of their own.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from mirtool.analysis.aliasing import Access, Aliasing
from mirtool.analysis.dependences import WINDOW, dependence_rules
from mirtool.ir import Instruction

from .actions import Action, Fork, Kind, Move, Operation
from .cells import UNDEFINED, ZERO, NoProofError
from .meanings import Context, Meanings, Outcome
from .paths import Graph, Leg

Values = dict[int, int]  # the term in each cell

_STRIDE = 128  # the cells of a result take the numbers after its term


class MismatchError(NoProofError):
    """The terms of something observable differ."""


class World(NamedTuple):
    """What the two sides share between legs."""

    memory: int
    mode: int  # of floating-point arithmetic, and whatever else an effect may set


class Trace(NamedTuple):
    world: World
    exit: int
    loads: set[int]
    effects: list[Operation]


class _Vague(NamedTuple):
    inputs: tuple[int, ...]
    repeats: tuple[tuple[int, int], ...]
    term: int


class Method(Enum):
    EXACT = auto()  # flags and memory operands are part of a term, so the original's promises hold for both sides
    FEWER_CLAIMS = auto()  # they may be dropped, and every access keeps its place
    MEANINGS = auto()  # as EXACT, but what has semantics gets the terms of those


class Terms:
    def __init__(self, old: Graph, new: Graph, method: Method) -> None:
        before, self._sides = old.function, (old.translator, new.translator)
        self.is_exact = method is not Method.FEWER_CLAIMS
        self._meanings = None
        if method is Method.MEANINGS:
            actions = (action for stretch in new.stretches for action in stretch.actions)
            has_choices = any(type(action) is Operation and action.stands_for for action in actions)
            self._meanings = Meanings(self.of, not (has_choices or new.function.registers.names()))
        self._agreed: set[int] = set()  # the terms of the pseudos with a choice that the original has in this leg
        self._numbers: dict[Hashable, int] = {}
        self._names: dict[int, list[int]] = {}  # by the identity of an operation
        self._aliasing = Aliasing(before, dependence_rules(before.machine))
        self._conflicts: dict[tuple[Instruction, Instruction], bool] = {}
        self._vague: dict[Hashable, list[_Vague]] = {}
        # For the terms that each side made in this round: the flags that all the original's have, and any new one has.
        self.flags: tuple[dict[int, frozenset[str]], dict[int, frozenset[str]]] = {}, {}
        self.constant_loads: tuple[set[int], set[int]] = set(), set()
        # Under MEANINGS, the sets of flags with which each side made a value from the same inputs.
        self.promises: tuple[dict[Hashable, set[frozenset[str]]], ...] = {}, {}

    def of(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, (len(self._numbers) + 1) * _STRIDE)

    def start_round(self) -> None:
        self.flags, self.constant_loads, self.promises = ({}, {}), (set(), set()), ({}, {})

    def run(self, leg: Leg, values: Values, world: World, is_new: bool) -> Trace:
        """Changes `values`. The original's side of a leg must run first."""
        if not is_new:
            self._vague.clear()
            self._agreed.clear()
        path = leg.new if is_new else leg.old
        memory, mode = world
        stores: list[tuple[int, Access]] = []
        loads: set[int] = set()
        effects: list[Operation] = []
        for action in (action for stretch in path for action in stretch.actions):
            if not isinstance(action, Operation) or action.kind is Kind.PURE:
                self._compute(action, values, mode, is_new)
                continue
            kind, context = action.kind, mode if action.reads_mode else None
            outcome = None
            if kind is Kind.EFFECT or not self.is_exact or len(stores) > WINDOW:
                memory = term = self._term(action, values, self._settled(memory, stores), is_new)
                mode, stores = term if action.sets_mode else mode, []
                effects.append(action)
            elif kind is Kind.CONSTANT_LOAD:
                term = self._term(action, values, context, is_new)
                outcome = self._outcome(action, term, values, Context(context), is_new)
                self.constant_loads[is_new].update(outcome.loads if outcome else [term])
            else:
                access = self._access(action, values)
                earlier = frozenset(store for store, other in stores if self._may_conflict(other, access, leg))
                term = self._term(action, values, (context, memory, earlier), is_new)
                outcome = self._outcome(action, term, values, Context(context, (memory, earlier)), is_new)
                if kind is Kind.STORE:
                    stored = (outcome and outcome.effect) or term
                    if any(stored == store for store, _ in stores):
                        raise NoProofError(f"line {action.inst.line} is said not to conflict with itself")
                    stores.append((stored, access))
                loads.update(outcome.loads if outcome else [term] * (kind is Kind.LOAD))
            self._write(action, term, values, outcome)
        last = path[-1].exit
        if last is None:
            return Trace(World(self._settled(memory, stores), mode), ZERO, loads, effects)
        memory = self._settled(memory, stores)
        term = self._term(last, values, None, is_new)
        outcome = self._outcome(last, term, values, Context(), is_new)
        return Trace(World(memory, mode), (outcome and outcome.effect) or term, loads, [*effects, last])

    def _compute(self, action: Action, values: Values, mode: int, is_new: bool) -> None:
        if isinstance(action, Move):
            self._move(action, values)
        elif isinstance(action, Operation):
            context = mode if action.reads_mode else None
            term = self._term(action, values, context, is_new)
            self._write(action, term, values, self._outcome(action, term, values, Context(context), is_new))
        else:
            self._fork(action, values, mode, is_new)

    def _fork(self, fork: Fork, values: Values, mode: int, is_new: bool) -> None:
        outcome = self._outcome(fork.test, self._term(fork.test, values, None, is_new), values, Context(), is_new)
        if self._meanings is None or outcome is None or outcome.condition is None:
            raise MismatchError(f"the condition on line {fork.test.inst.line} is not known")
        passed = dict(values)
        for actions, arm in ((fork.taken, values), (fork.passed, passed)):
            for action in actions:
                self._compute(action, arm, mode, is_new)
        side = self._sides[is_new]
        for cell in {cell for cell, _ in values.items() ^ passed.items()}:
            one, other = values.get(cell, UNDEFINED), passed.get(cell, UNDEFINED)
            if UNDEFINED in (one, other):  # the original may choose, and the new side must not be relied on
                values[cell] = UNDEFINED if is_new else max(one, other, key=lambda term: term != UNDEFINED)
            else:
                values[cell] = self._meanings.chosen(outcome.condition, one, other, side.width(cell))

    def _outcome(self, action: Operation, term: int, values: Values, context: Context, is_new: bool) -> Outcome | None:
        if self._meanings is None:
            return None
        if action.stands_for:
            if is_new and term not in self._agreed:
                return None
            self._agreed.add(term)
        found = self._meanings.outcome(self._sides[is_new], action, term, values, context)
        if found and found.results:
            flags = action.flags - {"nofpexcept"}  # where it matters, an operation without it is an effect
            inputs = frozenset([values[cell] for cell in action.forms[0][1]])
            self.promises[is_new].setdefault((found.results[0], inputs), set()).add(flags)
        return found

    def _settled(self, memory: int, stores: list[tuple[int, Access]]) -> int:
        return self.of((memory, frozenset(term for term, _ in stores))) if stores else memory

    def _move(self, move: Move, values: Values) -> None:
        moved = [values[cell] for cell in move.sources]
        above = [
            (cell, self._above(at, values[upper], inputs and [values[each] for each in inputs]))
            for at, (cell, upper, inputs) in enumerate(move.above)
        ]
        values.update(zip(move.targets, moved, strict=True))
        values.update(above)

    def _above(self, position: int, upper: int, inputs: list[int] | tuple[int, ...] | None) -> int:
        if upper == ZERO:
            return ZERO
        return self.of(("above", position, *inputs)) if inputs and inputs[0] != UNDEFINED else UNDEFINED

    def _write(self, action: Operation, term: int, values: Values, outcome: Outcome | None) -> None:
        mixed = [(cell, self.of(("mixed", term, part, values[cell]))) for cell, part in action.mixed]
        self._move(action.fixed, values)
        values.update(mixed)
        for key, cells in action.results:
            if len(cells) > _STRIDE:
                raise NoProofError("a register is too wide")
            first = self.of((term, key))
            values.update(zip(cells, range(first, first + len(cells)), strict=True))
        for (_, cells), terms in zip(action.results, outcome.results, strict=True) if outcome else ():
            values.update((cell, known) for cell, known in zip(cells, terms, strict=True) if known is not None)

    def _term(self, action: Operation, values: Values, context: Hashable, is_new: bool) -> int:
        if (names := self._names.get(id(action))) is None:
            claims = (action.flags, _accesses(action)) if self.is_exact else None
            names = self._names[id(action)] = [self.of((name, claims)) for name, _ in action.forms]
        keys = [
            (name, context, tuple([values[cell] for cell in cells]))
            for name, (_, cells) in zip(names, action.forms, strict=True)
        ]
        term = self._partner(action, keys) if is_new and self._vague else None
        if term is None and UNDEFINED in keys[0][2]:
            waiting = self._vague.setdefault(keys[0][:2], [])
            term = self.of(("vague", len(self._numbers)))
            if not is_new:
                waiting.append(_Vague(keys[0][2], action.repeats, term))
        elif term is None:
            term = self.of(keys[0] if len(keys) == 1 else min(keys, key=lambda key: (key[0], key[2])))
        if not self.is_exact:
            known = self.flags[is_new].get(term, action.flags)
            self.flags[is_new][term] = known | action.flags if is_new else known & action.flags
        return term

    def _partner(self, action: Operation, keys: list[tuple[int, Hashable, tuple[int, ...]]]) -> int | None:
        """Two reads of one undefined register see one value, so that `x ^ x` is 0. They must stay one register."""
        for (name, context, inputs), (_, cells) in zip(keys, action.forms, strict=True):
            waiting = self._vague.get((name, context), [])
            for at, old in enumerate(waiting):
                if len(old.inputs) != len(inputs):
                    continue
                is_alike = all(was in (now, UNDEFINED) for was, now in zip(old.inputs, inputs, strict=True))
                shared = ((one, other) for one, other in old.repeats if old.inputs[one] == UNDEFINED)
                if is_alike and all(
                    (one, other) in action.repeats and cells is action.forms[0][1] for one, other in shared
                ):
                    return waiting.pop(at).term
        return None

    def _access(self, action: Operation, values: Values) -> Access:
        if action.address is None:
            return Access(action.inst)
        shape, cells, spans = action.address
        base = [values[cell] for cell in cells]
        return Access(action.inst) if UNDEFINED in base else Access(action.inst, (shape, *base), spans)

    def _may_conflict(self, store: Access, later: Access, leg: Leg) -> bool:
        if store.base and store.base == later.base:
            return self._aliasing.may_conflict(store, later)
        if leg.may_span_iterations:  # an IR pointer stands for another address in each
            return True
        pair = store.inst, later.inst
        if pair not in self._conflicts:
            self._conflicts[pair] = self._aliasing.may_conflict(store, later)
        return self._conflicts[pair]


def _accesses(action: Operation) -> Hashable:
    """A pure operation's memory is a spill slot, whose number does not matter."""
    return () if action.kind is Kind.PURE else action.inst.memory
