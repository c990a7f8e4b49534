"""What a cell holds, as a number: equal numbers are equal values.

Data is known whole, as a formula of other values. Of a mask, only the lane's own bit is known, as a decision diagram,
so that any logic which gives the lane the same bit gives the same number. Masks have the negative numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache

from mirtool.checks.proof.terms import Term

from .equality import Definition, Equalities
from .formulas import FORMULAS, NoProofError, inputs_of, placeholder, substitute

UNDEFINED = 0
FALSE, TRUE = 0, 1
ANY = 2  # in place of a mask's half: the scalar that says whether any lane has its bit set
_MOST_NODES = 100_000
_CHOICE = FORMULAS.select(*(placeholder(at, 1) for at in range(3)))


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

    def parts(self, bit: int) -> tuple[int, int, int]:
        """Its top variable, and what it is if that is set and if it is clear."""
        return self._nodes[bit]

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


class Values:
    def __init__(self, seconds: float) -> None:
        self.bits = Diagrams()
        self._numbers: dict[Hashable, int] = {"undefined": UNDEFINED}
        self._count = 1
        self.constants: dict[int, Term] = {}
        self._definitions: dict[int, Definition] = {}
        self._equalities = Equalities(self._definitions, self.constants, seconds)
        self._merged_bits: dict[int, int] = {}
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
        variable, if_set, if_clear = self.bits.parts(bit)
        definition = self._definitions.get(variable)
        if definition and definition.formula.bits == 1 and (if_set, if_clear) == (TRUE, FALSE):
            return variable
        if definition and definition.formula.bits == 1 and (if_set, if_clear) == (FALSE, TRUE):
            return self.compute(FORMULAS.invert(placeholder(0, 1)), (variable,), lambda key: key, ())
        if bit == self.loose:
            return UNDEFINED
        value = self.named(("bit", bit))
        if value not in self._definitions and (if_set, if_clear) != (TRUE, FALSE):
            inputs = tuple(map(self.as_data, (self.bits.variable(variable), if_set, if_clear)))
            if UNDEFINED not in inputs:
                self._definitions[value] = Definition(_CHOICE, inputs)
        return value

    def is_undefined(self, value: int) -> bool:
        return value == UNDEFINED or (value < 0 and ~value >> 2 == self.loose)

    def compute(
        self, formula: Term, inputs: tuple[int, ...], occasion: Callable[[Hashable], Hashable], peers: Collection[int]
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
            given = tuple(chosen.get(at, each) for at, each in enumerate(given))
        if plain.op == "constant":
            value = self.constant(plain)
        elif inputs_of(plain) == (plain,):
            value = given[0]
        elif (plain, given) in self._numbers:
            value = self._numbers[plain, given]
        else:
            value = self.named((plain, given))
            self._definitions[value] = Definition(plain, given)
            if peers:
                value = self._numbers[plain, given] = self._equalities.find(value, peers) or value
        if is_fixed:
            self.known[formula, inputs] = value
        return value

    def merged_bit(self, bit: int, peers: Collection[int]) -> int:
        """The bit, or one of the `peers` that is equal to it, as a class test may be to logic on compares."""
        if bit <= TRUE or bit == self.loose or not peers or bit in peers:
            return bit
        if bit not in self._merged_bits:
            bits = {self.as_data(each): each for peer in peers for each in (peer, self.bits.invert(peer))}
            self._merged_bits[bit] = bits.get(self._equalities.find(self.as_data(bit), bits) or -1, bit)
        return self._merged_bits[bit]

    def are_equal(self, first: int, second: int) -> bool:
        """Two masks need only give the lane the same bit."""
        if max(first, second) >= 0:
            return first == second or (min(first, second) > UNDEFINED and self._equalities.holds(first, second))
        (one, half), (other, other_half) = bit_and_half(first), bit_and_half(second)
        return half == other_half and self.are_equal_bits(one, other)

    def are_equal_bits(self, first: int, second: int) -> bool:
        return first == second or self.are_equal(self.as_data(first), self.as_data(second))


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
