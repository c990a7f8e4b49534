"""The domain of terms agrees with the domain of integers on every four-bit input, poison included."""

import itertools
import math
from random import Random

import pytest

from mirtool.checks.proof.solver import Solver
from mirtool.checks.proof.terms import Symbolic, Terms, evaluate
from mirtool.semantics.concrete import Concrete

BITS = 4
BINARY = ["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "urem"]
OPERATIONS = {
    **{name: lambda x, y, name=name: x.binary(name, y) for name in BINARY},
    **{name: lambda x, y, name=name: x.compare(name, y).zext(BITS) for name in ("eq", "ult", "slt")},
    **{name: lambda x, y, name=name: getattr(x, name)() for name in ("ctz", "clz", "popcount", "reverse", "abs")},
    **{name: lambda x, y, name=name: getattr(x, name)(y) for name in ("sdiv", "srem", "rotl", "smin")},
    "select": lambda x, y: x.bit(1).select(y, x),
    "select constants": lambda x, y: x.bit(0).select(x.constant(5), 12),
    "select a bit": lambda x, y: x.bit(0).select(y.bit(2), 1).sext(BITS),
    "parts": lambda x, y: x.concat(y).extract(3, BITS),
    "swap": lambda x, y: x.reverse(2),
    "insert": lambda x, y: x.insert(1, y.trunc(2)),
    "sext": lambda x, y: x.trunc(3).sext(BITS),
    "poison_if": lambda x, y: x.poison_if(y.bit(3)),
    "is_poison": lambda x, y: x.is_poison().zext(BITS),
    "freeze": lambda x, y: x.freeze(y.freeze(y.constant(9))),
    "invert": lambda x, y: ~x,
    "constant": lambda x, y: x.constant(1),
    "same": lambda x, y: x,
}


def variables(terms):
    return [Symbolic(terms, terms.unknown(name, BITS), terms.unknown((name, "poison"), BITS)) for name in "xy"]


def assert_agree(operation, poisons):
    columns = list(zip(*itertools.product(range(16), range(16), *poisons), strict=True))
    x, y = variables(Terms(math.inf))
    given = dict(zip((x.term, y.term, x.poison, y.poison), (Concrete(BITS, lanes) for lanes in columns), strict=True))
    expected = operation(Concrete(BITS, columns[0], columns[2]), Concrete(BITS, columns[1], columns[3]))
    found = operation(x, y)
    value, poison = evaluate(found.term, given), evaluate(found.poison_mask, given)
    for case in range(len(columns[0])):
        assert poison.lane(case) == expected.poison_bits(case)
        assert (value.lane(case) ^ expected.lane(case)) & ~poison.lane(case) == 0


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation(name):
    assert_agree(OPERATIONS[name], ([0, 1, 2, 4, 8, 15], [0, 1, 6, 8]))


@pytest.mark.parametrize("seed", range(10))
def test_simplification_keeps_the_meaning_of_random_expressions(seed):
    random = Random(seed)
    names = [*OPERATIONS, *["and", "or", "xor", "invert", "add", "select constants"] * 6]
    for _ in range(15):
        steps = [(random.choice(names), random.randrange(count), random.randrange(count)) for count in range(4, 11)]

        def expression(x, y, steps=steps):
            values = [x, y, x.constant(0), x.constant(-1)]
            for name, left, right in steps:
                values.append(OPERATIONS[name](values[left], values[right]))
            return values[-1].concat(values[-2]).concat(values[-3])

        assert_agree(expression, ([0, 2], [0]))


@pytest.mark.parametrize("name", [*BINARY, "eq", "ult", "slt", "select", "select a bit", "parts"])
def test_the_solver_reads_each_operation_as_the_interpreter_does(name):
    terms = Terms(math.inf)
    x, y = (Symbolic(terms, terms.unknown(name, BITS)) for name in "xy")
    table = x.constant(0)
    for left, right in itertools.product(range(16), repeat=2):
        expected = OPERATIONS[name](Concrete.of(left, BITS), Concrete.of(right, BITS)).lane(0)
        table = (x.eq(left) & y.eq(right)).select(expected, table)
    assert Solver(terms, 60).satisfy(OPERATIONS[name](x, y).ne(table).term) is None
