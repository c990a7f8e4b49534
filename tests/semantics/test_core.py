"""The algebra, floating point, physical registers and the walk over blocks."""

import itertools
import random
import struct
from fractions import Fraction

import pytest
from support import function_text, interpret, parse_function

from mirtool.execution.interpreter import Interpreter, NoSemanticsError, StepLimitError
from mirtool.semantics import floats
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.folding import evaluate
from mirtool.semantics.value import Value, signed

PAIRS = list(itertools.product(range(16), repeat=2))
LEFT, RIGHT = (Concrete(4, lanes) for lanes in zip(*PAIRS, strict=True))


def s(value):
    return signed(value, 4)


BINARY = {
    "__add__": lambda a, b: a + b,
    "__sub__": lambda a, b: a - b,
    "__mul__": lambda a, b: a * b,
    "__xor__": lambda a, b: a ^ b,
    "shl": lambda a, b: a << b,
    "lshr": lambda a, b: a >> b,
    "ashr": lambda a, b: s(a) >> b,
    "udiv": lambda a, b: a // b if b else 15,
    "urem": lambda a, b: a % b if b else a,
    "sdiv": lambda a, b: int(s(a) / s(b)) if b else 1 if s(a) < 0 else -1,
    "srem": lambda a, b: s(a) - int(s(a) / s(b)) * s(b) if b else a,
    "ule": lambda a, b: a <= b,
    "sgt": lambda a, b: s(a) > s(b),
    "smin": lambda a, b: min(s(a), s(b)),
    "umax": max,
    "rotl": lambda a, b: (a * 17) << b % 4 >> 4,
}


@pytest.mark.parametrize("name", BINARY)
def test_every_pair_of_four_bit_values(name):
    assert getattr(LEFT, name)(RIGHT).numbers() == [int(BINARY[name](a, b)) % 16 for a, b in PAIRS]


@pytest.mark.parametrize(
    ("name", "arguments"), [("popcount", ()), ("clz", ()), ("ctz", ()), ("reverse", ()), ("zext", (7,)), ("sext", (7,))]
)
def test_shortcuts_agree_with_the_expansions(name, arguments):
    value = LEFT.poison_if(RIGHT.eq(3))
    assert getattr(value, name)(*arguments).numbers() == getattr(Value, name)(value, *arguments).numbers()


def test_poison_stays_in_its_bits_until_it_is_computed_with():
    mixed = Concrete.of(1, 4).poison_if(Concrete.of(1, 1)).concat(Concrete.of(9, 4))
    assert mixed.extract(4, 4).numbers() == [9]
    assert (mixed + 0).extract(4, 4).numbers() == [None]
    assert mixed.freeze(Concrete.of(0x33, 8)).numbers() == [0x93]
    assert Concrete(1, [0, 1]).select(mixed, 5).numbers() == [5, None]


def test_a_value_has_no_truth():
    with pytest.raises(TypeError):
        bool(LEFT.eq(0))


@pytest.mark.parametrize(("format", "code"), [(floats.HALF, "<e"), (floats.SINGLE, "<f")])
def test_exact_rounding_agrees_with_the_host(format, code):
    rng = random.Random(3)
    for _ in range(3000):
        pattern = rng.randrange(1, format.infinity - 1)
        low, high = format.decode(pattern), format.decode(pattern + 1)
        value = rng.choice([1, -1]) * (low + (high - low) * rng.choice([0, 0.5, rng.random()]))
        assert format.round(*value.as_integer_ratio()) == int.from_bytes(struct.pack(code, value), "little")
    assert format.round(10**400) == format.encode(1e300) == format.infinity


def test_fused_multiply_add_rounds_once():
    rng, double = random.Random(4), floats.DOUBLE
    for _ in range(500):
        a, b = rng.uniform(-9, 9), rng.uniform(-9, 9)
        result = floats.fused_multiply_add(double)(*map(double.encode, (a, b, -a * b)))
        assert double.decode(result) == float(Fraction(a) * Fraction(b) - Fraction(a * b))


def test_physical_registers_overlap():
    code = ["$ah = COPY $sil", "$bx = COPY $ax", "RET 0, $rax, $bx"]
    run = interpret(function_text(code), {"$rax": 0x1122334455667788, "$esi": 0xAB}, triple="x86_64")
    assert {name: value.numbers() for name, value in run.results.items()} == {
        "$rax": [0x112233445566AB88],
        "$bx": [0xAB88],
    }


def test_a_vector_write_changes_active_lanes_only():
    code = ["$exec_lo = COPY $sgpr0", "$vgpr0 = COPY $sgpr1", "SI_RETURN implicit $vgpr0"]
    run = interpret(function_text(code), {"$sgpr0": 0b0101, "$sgpr1": 7, "$vgpr0": 1}, cpu="gfx1100")
    assert run.results["$vgpr0"].numbers()[:5] == [7, 1, 7, 1, 1]


def test_an_unknown_opcode_is_named():
    with pytest.raises(NoSemanticsError, match="cannot run V_FUTURE") as raised:
        interpret(function_text(["$vgpr0 = COPY $vgpr1", "$vgpr0 = V_FUTURE 1"]), cpu="gfx90a")
    assert raised.value.line == 7


def test_an_endless_loop_ends():
    function = parse_function(function_text("bb.0:\nbb.1:\n  S_BRANCH %bb.1"), cpu="gfx90a")
    with pytest.raises(StepLimitError, match="after 50 steps"):
        Interpreter(function, {}).run(50)


def test_a_function_may_just_end():
    assert interpret(function_text("bb.0:\n  successors: %bb.0"), cpu="gfx90a").steps == 0


def test_folding_needs_every_input():
    code = "%2:sreg_64 = REG_SEQUENCE $sgpr0, %subreg.sub1, $sgpr1, %subreg.sub0"
    inst = next(parse_function(function_text(code), cpu="gfx90a").instructions())
    assert evaluate(inst, {"$sgpr0": 1, "$sgpr1": 2}.get) == {"%2": 1 << 32 | 2}
    assert evaluate(inst, {"$sgpr0": 1}.get) is None
