"""Selects, minimum, maximum and absolute value."""

import pytest
from combine_support import assert_fires, assert_stays


def on(predicate, operands, arms):
    return f"%t:_(s1) = G_ICMP intpred({predicate}), {operands}; %r = G_SELECT %t, {arms}"


MINUS = "%n = G_SUB #0, %x; "
CASES = [
    ("decided-select", "%r = G_SELECT %c, #3, #3", "%r = G_SELECT %c, #3, #4"),
    ("undefined-arm", "%u = G_IMPLICIT_DEF; %r = G_SELECT %c, #3, %u", "%u = G_IMPLICIT_DEF; %r = G_SELECT %c, %x, %u"),
    (
        "negated-condition",
        "%n:_(s1) = G_XOR %c, #1:s1; %r = G_SELECT %n, %x, %y",
        "%n:_(s1) = G_XOR %c, %d; %r = G_SELECT %n, %x, %y",
    ),
    (
        "nested-select",
        "%a = G_SELECT %c, %x, %y; %r = G_SELECT %c, %z, %a",
        "%a = G_SELECT %d, %x, %y; %r = G_SELECT %c, %z, %a",
    ),
    ("select-of-constants", "%r = G_SELECT %c, #-1, #0", "%r = G_SELECT %c, #5, #0"),
    ("select-of-constants", on("ult", "%x, %y", "#0, #1"), "%r = G_SELECT %c, #0, #1"),
    ("select-to-logic", "%r:_(s1) = G_SELECT %c, #1:s1, %d", "%r = G_SELECT %c, #1, %x"),
    ("select-to-logic", "%r:_(s1) = G_SELECT %c, %d, #0:s1", "%r = G_SELECT %c, %x, #0"),
    (
        "operation-into-select",
        "%a = G_SELECT %c, #3, #9; %r = G_MUL %a, #5",
        "%a = G_SELECT %c, #3, %x; %r = G_MUL %a, #5",
    ),
    ("select-on-equality", on("ne", "%x, %y", "%y, %x"), on("ne", "%x, %y", "%z, %x")),
    ("select-to-extreme", on("ult", "%x, %y", "%y, %x"), on("ult", "%x, %y", "%z, %x")),
    ("select-to-extreme", on("sgt", "%x, #4", "%x, #5"), on("sgt", "%x, #4", "%x, #3")),
    ("select-to-abs", MINUS + on("sgt", "%x, #-1", "%x, %n"), MINUS + on("sgt", "%x, #1", "%x, %n")),
    ("maximum-to-abs", MINUS + "%r = G_SMAX %n, %x", MINUS + "%r = G_UMAX %n, %x"),
    ("needless-abs", MINUS + "%r = G_ABS %n", "%r = G_ABS %x"),
    ("known-extreme", "%a = G_AND %x, #15; %r = G_UMIN %a, #15", "%a = G_AND %x, #15; %r = G_UMIN %a, #14"),
]


@pytest.mark.parametrize(("rule", "fires", "stays"), CASES)
def test_rule(rule, fires, stays):
    assert_fires(rule, fires)
    assert_stays(rule, stays)
