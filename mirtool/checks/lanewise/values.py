"""What a cell holds, as a number: equal numbers are equal values.

Data is known whole, as a formula of other values. Of a mask, only the lane's own bit is known, as a decision diagram,
so that any logic which gives the lane the same bit gives the same number. Masks have the negative numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from mirtool.checks.proof.terms import LimitError, Term, reachable

from .formulas import FORMULAS, NoProofError, inputs_of, placeholder, substitute

if TYPE_CHECKING:
    from mirtool.checks.proof.solver import Solver

UNDEFINED = 0
FALSE, TRUE = 0, 1
ANY = 2  # in place of a mask's half: the scalar that says whether any lane has its bit set
_MOST_NODES = 100_000
_DEPTH = 3  # of the instructions that one may replace


def mask(bit: int, half: int) -> int:
    """The word with the lanes of that half of the wave. It says nothing to a lane of the other half."""
    return ~(bit << 2 | half)


def bit_and_half(value: int) -> tuple[int, int]:
    return ~value >> 2, ~value & 3


class Diagrams:
    """Reduced ordered binary decision diagrams, whose variables are numbers."""

    def __init__(self) -> None:
        self._nodes = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._chosen: dict[tuple[int, int, int], int] = {}

    def _node(self, variable: int, if_set: int, if_clear: int) -> int:
        key = variable, if_set, if_clear
        if if_set == if_clear:
            return if_set
        if key not in self._numbers:
            if len(self._nodes) > _MOST_NODES:
                raise NoProofError("its masks are too intricate")
            self._numbers[key] = len(self._nodes)
            self._nodes.append(key)
        return self._numbers[key]

    def variable(self, number: int) -> int:
        return self._node(number, TRUE, FALSE)

    def top_variable(self, bit: int) -> int:
        return self._nodes[bit][0]

    def choose(self, condition: int, if_set: int, if_clear: int) -> int:
        if condition <= TRUE or if_set == if_clear:
            return if_set if condition else if_clear
        key = condition, if_set, if_clear
        if key not in self._chosen:
            nodes = [self._nodes[each] for each in key]
            top = max(node[0] for node in nodes)
            sides = [node[1:] if node[0] == top else (each, each) for each, node in zip(key, nodes, strict=True)]
            self._chosen[key] = self._node(top, *(self.choose(*side) for side in zip(*sides, strict=True)))
        return self._chosen[key]

    def invert(self, bit: int) -> int:
        return self.choose(bit, FALSE, TRUE)

    def both(self, first: int, second: int) -> int:
        return self.choose(first, second, FALSE)

    def given(self, assumed: int, bit: int) -> int:
        """A constant, if the assumption decides the bit."""
        if assumed == TRUE or bit <= TRUE:
            return bit
        together = self.both(assumed, bit)
        return FALSE if together == FALSE else TRUE if together == assumed else bit

    def depends_only_on(self, bit: int, variables: Sequence[int]) -> bool:
        variable, *sides = self._nodes[bit]
        return bit <= TRUE or (variable in variables and all(self.depends_only_on(each, variables) for each in sides))

    def evaluate(self, logic: Term, inputs: dict[Term, int]) -> int:
        if not logic.operands:
            return inputs.get(logic, logic.detail & 1)
        first, second = (self.evaluate(each, inputs) for each in logic.operands)
        if logic.op == "xor":
            return self.choose(first, self.invert(second), second)
        return self.both(first, second) if logic.op == "and" else self.choose(first, TRUE, second)


class _Definition(NamedTuple):
    formula: Term
    inputs: tuple[int, ...]


class Values:
    def __init__(self, seconds: float) -> None:
        self.bits = Diagrams()
        self._seconds = seconds
        self._numbers: dict[Hashable, int] = {"undefined": UNDEFINED}
        self._count = 1
        self.constants: dict[int, Term] = {}
        self._definitions: dict[int, _Definition] = {}
        self._chosen: set[int] = set()  # what undefined inputs came to be
        self._cones: dict[int, frozenset[int]] = {}
        self.known: dict[tuple[Term, tuple[int, ...]], int] = {}  # the answers of `compute`
        self.in_upper_half = self.bits.variable(self.named("in the upper half"))
        self.loose = self.bits.variable(self.named("an undefined bit"))

    def named(self, name: Hashable) -> int:
        number = self._numbers.get(name)
        if number is None:
            number = self._numbers[name] = self._count
            self._count += 1
        return number

    def constant(self, term: Term) -> int:
        number = self.named(term)
        self.constants[number] = term
        return number

    def bit_of(self, value: int, half: int) -> int | None:
        """Of a word that stands for that half of the wave. None if it is known only for another."""
        if value < 0:
            return ~value >> 2 if ~value & 3 == half else None
        if value == UNDEFINED:
            return self.loose
        constant = self.constants.get(value)
        if constant is not None and (constant.bits == 1 or constant.equals(0) or constant.equals(-1)):
            return constant.detail & 1
        return self.bits.variable(value)

    def as_data(self, bit: int) -> int:
        if bit <= TRUE:
            return self.constant(FORMULAS.constant(bit, 1))
        definition = self._definitions.get(variable := self.bits.top_variable(bit))
        if definition and definition.formula.bits == 1 and bit == self.bits.variable(variable):
            return variable
        if definition and definition.formula.bits == 1 and bit == self.bits.invert(self.bits.variable(variable)):
            return self.compute(FORMULAS.invert(placeholder(0, 1)), (variable,), lambda key: key, ())
        return UNDEFINED if bit == self.loose else self.named(("bit", bit))

    def is_undefined(self, value: int) -> bool:
        return value == UNDEFINED or (value < 0 and ~value >> 2 == self.loose)

    def compute(
        self, formula: Term, inputs: tuple[int, ...], occasion: Callable[[Hashable], Hashable], peers: Iterable[int]
    ) -> int:
        """`occasion` tells apart the results of undefined inputs. A new value may turn out to be one of the `peers`."""
        order = sorted({each for each in inputs if each != UNDEFINED and each not in self.constants})
        pattern = tuple(None if each == UNDEFINED else self.constants.get(each) or order.index(each) for each in inputs)
        plain, used = _specialized(formula, pattern)
        given = tuple(order[at] if at < len(order) else UNDEFINED for at in used)
        is_fixed = UNDEFINED not in given or inputs_of(plain) == (plain,)
        if not is_fixed:
            name = occasion((plain, given))
            chosen = {at: self.named((name, at)) for at, each in enumerate(given) if each == UNDEFINED}
            self._chosen.update(chosen.values())
            given = tuple(chosen.get(at, each) for at, each in enumerate(given))
        if plain.op == "constant":
            value = self.constant(plain)
        elif inputs_of(plain) == (plain,):
            value = given[0]
        elif (plain, given) in self._numbers:
            value = self._numbers[plain, given]
        else:
            value = self.named((plain, given))
            self._definitions[value] = _Definition(plain, given)
            value = self._numbers[plain, given] = next((peer for peer in peers if self._are_equal(peer, value)), value)
        if is_fixed:
            self.known[formula, inputs] = value
        return value

    # Where one instruction does the work of several, the solver compares the two from the values that they share.

    def _cone(self, value: int) -> frozenset[int]:
        if value not in self._cones:
            found = level = {value}
            for _ in range(_DEPTH):
                level = {each for one in level if one in self._definitions for each in self._definitions[one].inputs}
                found = found | level
            self._cones[value] = frozenset(found)
        return self._cones[value]

    def _are_equal(self, peer: int, value: int) -> bool:
        definition = self._definitions.get(peer)
        if definition is None or definition.formula.bits != self._definitions[value].formula.bits:
            return False
        shared, leaves = self._cone(peer) & self._cone(value), dict[int, Term]()
        first = self._expanded(peer, 0, shared, leaves, _DEPTH)
        second = first and self._expanded(value, 0, shared, leaves, _DEPTH)
        if first is None or second is None:
            return False
        if (first, second) not in _EQUAL:
            goal = FORMULAS.differ(first, second)
            try:
                _EQUAL[first, second] = first is second or self._solver.refutes_quickly(goal, set(reachable([goal])))
            except LimitError:
                return False
        return _EQUAL[first, second]

    def _expanded(
        self, value: int, bits: int, shared: frozenset[int], leaves: dict[int, Term], depth: int
    ) -> Term | None:
        if bits and (value in shared or value in self._chosen):
            leaf = leaves.setdefault(value, placeholder(len(leaves), bits))
            return leaf if leaf.bits == bits else None
        if value not in self._definitions or depth < 0:
            return None
        formula, inputs = self._definitions[value]
        given = {}
        for place, each in zip(inputs_of(formula), inputs, strict=True):
            term = self._expanded(each, place.bits, shared, leaves, depth - 1)
            if term is None or term.bits != place.bits:
                return None
            given[place] = term
        return substitute(formula, given)

    @cached_property
    def _solver(self) -> Solver:
        from mirtool.checks.proof.solver import Solver  # z3 is slow to load, and identical values do not need it

        return Solver(FORMULAS, self._seconds)


_EQUAL: dict[tuple[Term, Term], bool] = {}


@cache
def _specialized(formula: Term, pattern: tuple[Term | int | None, ...]) -> tuple[Term, tuple[int, ...]]:
    """With its constants put in and its other inputs by rank, the undefined last; and those ranks."""
    rank = max((each for each in pattern if isinstance(each, int)), default=-1)
    given, ranks = {}, {}
    for place, each in zip(inputs_of(formula), pattern, strict=True):
        if isinstance(each, Term):
            given[place] = FORMULAS.resize(each, place.bits)
            continue
        if each is None:
            each = rank = rank + 1
        given[place] = placeholder(each, place.bits)
        ranks[given[place]] = each
    plain = substitute(formula, given)
    used = inputs_of(plain)
    if len(used) < len(ranks):
        plain = substitute(plain, {place: placeholder(at, place.bits) for at, place in enumerate(used)})
    return plain, tuple(ranks[place] for place in used)
