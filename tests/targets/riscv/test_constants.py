"""The instructions that build a number, run by their own semantics."""

from random import Random

import pytest

from mirtool.targets.riscv.legalize import build_cost
from mirtool.targets.riscv.select.constants import steps_for
from tests.support import function_text, interpret, parse_function

BITS = "+zba,+zbb,+zbs"
ALL = (1 << 64) - 1


def machine(features):
    return parse_function(function_text("PseudoRET"), triple="riscv64", features=features).machine


def numbers(count):
    random = Random(1)
    for _ in range(count):
        bits, turn = random.choice([8, 12, 20, 32, 33, 44, 64]), random.randrange(64)
        value = (random.getrandbits(bits) - (1 << bits - 1)) & ALL
        shapes = value, value << turn, value >> turn, value ^ 1 << turn, value << turn | value >> 64 - turn, value * 9
        yield random.choice(shapes) & ALL


@pytest.mark.parametrize("features", ["", BITS])
def test_the_steps_give_the_number(features):
    cpu = machine(features)
    for value in (0, ALL, 1 << 63, 0x7FFF_FFFF, 0x7FFF_F800, 0x8765_4321, ALL >> 1, *numbers(150)):
        lines, source = [], "$x0"
        for opcode, immediate in steps_for(value, cpu):
            assert features or opcode in ("LUI", "ADDI", "ADDIW", "XORI", "SLLI", "SRLI")
            second = source if immediate is None else immediate
            lines.append(f"$x10 = {opcode} {second}" if opcode == "LUI" else f"$x10 = {opcode} {source}, {second}")
            source = "$x10"
        run = interpret(function_text([*lines, "PseudoRET implicit $x10"]), triple="riscv64", features=features)
        assert run.results["$x10"].lanes[0] == value, lines
        assert len(lines) <= 8


def test_what_the_legalizer_leaves_inline_is_as_short_as_it_reckons():
    cpu = machine("")
    for value in numbers(300):
        cost = build_cost(value - (value >> 63 << 64))
        assert cost > 4 or len(steps_for(value, cpu)) <= cost, hex(value)


@pytest.mark.parametrize(
    ("value", "plain", "with_bits"),
    [
        (-2048, 1, 1),
        (0x1234_5000, 1, 1),
        (2048, 2, 1),
        (0xFFFF_FFFF, 2, 2),
        (1 << 63, 2, 1),
        (0xF0FF_FFFF_FFFF_FFFF, 3, 2),
        (0x8765_4321, 3, 3),
    ],
)
def test_lengths(value, plain, with_bits):
    assert [len(steps_for(value, machine(features))) for features in ("", BITS)] == [plain, with_bits]
