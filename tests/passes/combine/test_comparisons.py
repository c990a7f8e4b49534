"""Comparisons, alone and joined."""

import pytest
from combine_support import assert_fires, assert_stays


def icmp(predicate, operands, name="r"):
    return f"%{name}:_(s1) = G_ICMP intpred({predicate}), {operands}"


def joined(first, second, join="G_AND %a, %b"):
    return f"{icmp(*first, 'a')}; {icmp(*second, 'b')}; %r:_(s1) = {join}"


ZEXT = "%a:_(s16) = G_ZEXT %x; "
SEXT = "%a:_(s16) = G_SEXT %x; "
CASES = [
    ("known-comparison", "%r = G_ICMP intpred(ule), %x, %x", "%r = G_ICMP intpred(ule), %x, %y"),
    (
        "compare-low-bit",
        "%a = G_AND %x, #1; %r = G_ICMP intpred(eq), %a, #1",
        "%a = G_AND %x, #1; %r = G_ICMP intpred(ne), %a, #1",
    ),
    ("compare-constant-last", icmp("sle", "#3, %x"), icmp("sle", "%x, #3")),
    (
        "known-comparison",
        "%a = G_OR %x, #16; " + icmp("ugt", "%a, #15"),
        "%a = G_OR %x, #16; " + icmp("sgt", "%a, #15"),
    ),
    ("known-comparison", SEXT + icmp("slt", "%a, #128:s16"), SEXT + icmp("slt", "%a, #127:s16")),
    ("compare-with-zero", icmp("ult", "%x, #1"), icmp("slt", "%x, #1")),
    ("compare-extensions", ZEXT + icmp("slt", "%a, #200:s16"), SEXT + icmp("ult", "%a, #200:s16")),
    (
        "compare-extensions",
        SEXT + "%b:_(s16) = G_SEXT %y; " + icmp("ult", "%a, %b"),
        SEXT + "%b:_(s16) = G_ZEXT %y; " + icmp("ult", "%a, %b"),
    ),
    (
        "compare-condition",
        "%a = G_SELECT %c, #5, #-3; " + icmp("slt", "%a, #2"),
        "%a = G_SELECT %c, #5, %x; " + icmp("slt", "%a, #2"),
    ),
    ("compare-condition", "%a = G_ZEXT %c; " + icmp("eq", "%a, #0"), icmp("eq", "%x, #0")),
    ("compare-low-bit", "%a = G_LSHR %x, #7; " + icmp("ne", "%a, #0"), "%a = G_LSHR %x, #6; " + icmp("ne", "%a, #0")),
    ("equality-cancels", "%a = G_SUB %x, %y; " + icmp("eq", "%x, %a"), "%a = G_SUB %x, %y; " + icmp("eq", "%y, %a")),
    ("equality-solved", "%a = G_ADD %x, #3; " + icmp("ne", "%a, #1"), "%a = G_ADD %x, #3; " + icmp("slt", "%a, #1")),
    ("inverted-comparison", icmp("slt", "%x, %y", "a") + "; %r:_(s1) = G_XOR %a, #1:s1", "%r:_(s1) = G_XOR %c, #1:s1"),
    ("joined-predicates", joined(("sle", "%x, %y"), ("ne", "%y, %x")), joined(("sle", "%x, %y"), ("ult", "%y, %x"))),
    (
        "joined-ranges",
        joined(("sgt", "%x, #3"), ("slt", "%x, #9"), "G_SELECT %a, %b, #0:s1"),
        joined(("ne", "%x, #3"), ("ne", "%x, #9")),
    ),
    (
        "joined-bit-tests",
        joined(("eq", "%x, #0"), ("eq", "%y, #0")),
        joined(("eq", "%x, #0"), ("eq", "%y, #0"), "G_SELECT %a, %b, #0:s1"),
    ),
    (
        "joined-bit-tests",
        joined(("slt", "%x, #0"), ("slt", "%y, #0"), "G_OR %a, %b"),
        joined(("ne", "%x, #0"), ("ne", "%y, #0")),
    ),
]


@pytest.mark.parametrize(("rule", "fires", "stays"), CASES)
def test_rule(rule, fires, stays):
    assert_fires(rule, fires)
    assert_stays(rule, stays)


def test_a_wide_true_is_all_ones_in_a_vector():
    assert_fires("known-comparison", "%r = G_ICMP intpred(ule), %x, %x", "<2 x s8>")
    assert_stays("compare-low-bit", "%a = G_AND %x, #1; %r = G_ICMP intpred(eq), %a, #1", "<2 x s8>")
