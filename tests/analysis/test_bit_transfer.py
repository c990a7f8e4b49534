"""Each transfer function against plain integers, exhaustively at four bits."""

from functools import cache
from itertools import product
from random import Random

import pytest
from support import parse_function

from mirtool.analysis.bits import BitQueries, Ref
from mirtool.analysis.bits.domain import Bits
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.folding import evaluate
from mirtool.semantics.value import join

WIDTH = 4
ALL = (1 << WIDTH) - 1
BINARY = {
    **{name: lambda a, b, name=name: a.binary(name, b) for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{name: lambda a, b, name=name: a.binary(name, b) for name in ("shl", "lshr", "ashr", "udiv", "urem")},
    **{name: lambda a, b, name=name: a.compare(name, b) for name in ("eq", "ult", "slt")},
    "umin": lambda a, b: a.umin(b),
    "rotl": lambda a, b: a.rotl(b),
    "concat": lambda a, b: a.concat(b),
    "insert": lambda a, b: a.insert(1, b.extract(1, 2)),
    "select": lambda a, b: a.bit(0).select(a, b),
    "signed high product": lambda a, b: a.mul_high(b, True),
    "unsigned high product": lambda a, b: a.mul_high(b, False),
}
UNARY = {
    **{name: lambda a, name=name: getattr(a, name)() for name in ("clz", "ctz", "popcount", "abs", "reverse")},
    "zext": lambda a: a.zext(7),
    "sext": lambda a: a.sext(7),
    "extract": lambda a: a.extract(1, 2),
}
EVERY_A = Concrete(WIDTH, [number & ALL for number in range(256)])
EVERY_B = Concrete(WIDTH, [number >> WIDTH for number in range(256)])
EVERY_CASE = (1 << 256) - 1


def columns(value):
    """For each bit, the set of the 256 cases in which it is 1."""
    return [sum((value.lane(case) >> place & 1) << case for case in range(256)) for place in range(value.bits)]


INPUTS = {"a": columns(EVERY_A), "b": columns(EVERY_B)}


@cache
def patterns(name):
    """All 81 partly known values, each with the cases that it allows."""
    found = []
    for zeros, ones in product(range(ALL + 1), repeat=2):
        if not zeros & ones:
            cases = EVERY_CASE
            for place, column in enumerate(INPUTS[name]):
                cases &= column if ones >> place & 1 else ~column if zeros >> place & 1 else EVERY_CASE
            found.append((Bits(WIDTH, zeros, ones).held_in(name), cases))
    return found


def assert_sound(result, truth, cases=EVERY_CASE):
    assert not result.zeros & result.ones
    sources = {**INPUTS, "result": truth}
    for bit, column in zip(result.held_in("result").cell(), truth, strict=True):
        claimed = sources[bit.register][bit.position] if isinstance(bit, Ref) else -bit
        assert not (claimed ^ column) & cases


@pytest.mark.parametrize("name", BINARY)
def test_binary_operations(name):
    truth = columns(BINARY[name](EVERY_A, EVERY_B))
    for (a, a_cases), (b, b_cases) in product(patterns("a"), patterns("b")):
        result = BINARY[name](a, b)
        assert_sound(result, truth, a_cases & b_cases)
        assert result.value is not None or a.value is None or b.value is None


@pytest.mark.parametrize("name", UNARY)
def test_unary_operations(name):
    truth = columns(UNARY[name](EVERY_A))
    for a, cases in patterns("a"):
        result = UNARY[name](a)
        assert_sound(result, truth, cases)
        assert result.value is not None or a.value is None


def test_operands_that_share_and_repeat_bits():
    random = Random(1)
    abstract = Bits(WIDTH).held_in("a"), Bits(WIDTH).held_in("b")

    def operand(choices, a, b):
        pool = [a.constant(0, 1), a.constant(1, 1), *a.split(1), *b.split(1)]
        return join([pool[choice] for choice in choices]).sext(WIDTH)

    for _ in range(60):
        shapes = [[random.randrange(random.choice((4, 10))) for _ in range(random.randint(1, WIDTH))] for _ in "ab"]
        known = [operand(shape, *abstract) for shape in shapes]
        real = [operand(shape, EVERY_A, EVERY_B) for shape in shapes]
        for operation in BINARY.values():
            assert_sound(operation(*known), columns(operation(*real)))


TWO_OPERANDS = [
    "ADD",
    "SUB",
    "MUL",
    "AND",
    "OR",
    "XOR",
    "SHL",
    "LSHR",
    "ASHR",
    "UDIV",
    "UREM",
    "SMIN",
    "UMAX",
    "ROTL",
    "SMULH",
]


@pytest.mark.parametrize(
    "operation",
    [f"G_{name} %0, %1" for name in TWO_OPERANDS]
    + ["G_SHL %1, %0", "G_SUB %1, %0", "nuw G_SHL %0, %1", "nsw G_ADD %0, %1", "exact G_LSHR %0, %1"]
    + ["G_SEXT_INREG %0, 2", "G_CTPOP %0", "G_BITREVERSE %0", "G_ASSERT_ZEXT %0, 2"],
)
def test_bits_that_are_not_demanded_change_nothing(operation):
    for other in [None, *range(ALL + 1)]:
        function = parse_function(
            "---\nname: f\nbody: |\n  bb.0:\n    %0:_(s4) = G_FREEZE undef %9:_(s4)\n"
            f"    %1:_(s4) = {'G_IMPLICIT_DEF' if other is None else f'G_CONSTANT i4 {other}'}\n"
            f"    %2:_(s4) = {operation}\n    %3:_(s4) = G_CONSTANT i4 0\n"
            "    %4:_(s4) = G_AND %2, %3\n    RET_ReallyLR implicit %4\n...\n",
            triple="aarch64",
        )
        inst, mask_maker = function.registers.definition("%2"), function.registers.definition("%3")
        results = {
            (a, b): evaluate(inst, {"%0": a, "%1": b}.get)
            for a, b in product(range(ALL + 1), range(ALL + 1) if other is None else [other])
        }
        for wanted in (0, 1, 2, 4, 8):  # the demand for several bits is the union
            mask_maker.set_operand(1, type(mask_maker.operands[1])(WIDTH, wanted))
            demanded, seen = BitQueries(function).demanded("%0"), {}
            for (a, b), result in results.items():
                outcome = result and result["%2"] & wanted  # None is poison
                assert seen.setdefault((a & demanded, b), outcome) == outcome
