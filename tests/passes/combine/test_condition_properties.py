"""Random comparisons, joins and selects at three bits, where limits and wrap-around are common."""

import random

import pytest
from combine_support import assert_refines, combined, program

from mirtool.semantics.generic.integers import PREDICATES

JOINS = ("G_AND %a, %b", "G_OR %a, %b", "G_SELECT %a, %b, #0:s1", "G_SELECT %a, #1:s1, %b", "G_SELECT %a, #0:s1, %b")


def case(rng):
    def constant():
        return f"#{rng.randrange(-4, 4)}"

    def test(name):
        left, right = rng.choice(["%x", "%x", "%x", "%s", "%y"]), rng.choice([constant(), constant(), "%y"])
        return f"%{name}:_(s1) = {rng.choice(['', '', 'samesign '])}G_ICMP intpred({rng.choice(PREDICATES)}), {left}, {right}"

    step = rng.choice(["G_ADD", "nsw G_ADD", "nuw G_ADD", "G_AND", "G_OR", "G_XOR"])
    lines = [f"%s = {step} %x, {constant()}", "%n = G_SUB #0, %x", test("a"), test("b")]
    if rng.random() < 0.6:
        return "; ".join([*lines, f"%r:_(s1) = {rng.choice(JOINS)}"])
    arms = rng.sample(["%x", rng.choice([constant(), constant(), "%y", "%n"])], 2)
    return "; ".join([*lines, f"%r = G_SELECT %a, {', '.join(arms)}"])


@pytest.mark.parametrize("seed", range(3))
def test_random_conditions_keep_their_meaning(seed):
    rng = random.Random(seed)
    for _ in range(20):
        before = program(case(rng), "s3")
        assert_refines(before, combined(before)[0])


@pytest.mark.parametrize(
    ("first", "join", "second", "result"),
    [("oeq", "G_OR", "uno", "ueq"), ("ole", "G_AND", "une", "olt"), ("ult", "G_OR", "ogt", "une")],
)
def test_float_predicates_join(first, join, second, result):
    tests = f"%a:_(s1) = G_FCMP floatpred({first}), %x, %y; %b:_(s1) = G_FCMP floatpred({second}), %x, %y"
    after, _ = combined(program(f"{tests}; %r:_(s1) = {join} %a, %b", "s32"))
    assert after.count("G_FCMP") == 1
    assert f"floatpred({result})" in after
