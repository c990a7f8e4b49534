"""Shifts, funnel shifts and rotates."""

import pytest
from combine_support import assert_fires, assert_stays

CASES = [
    ("idle-shift", "%r = G_ASHR %x, #0", "%r = G_ASHR %x, #1"),
    ("undefined-shift", "%r = G_SHL %x, #8", "%r = G_SHL %x, #7"),
    ("known-bits-left", "%a = G_AND %x, #15; %r = G_LSHR %a, #4", "%a = G_AND %x, #15; %r = G_LSHR %a, #3"),
    ("shift-chain", "%a = G_SHL %x, #2; %r = G_SHL %a, #3", "%a = G_SHL %x, %y; %r = G_SHL %a, #3"),
    ("shift-chain", "%a = G_ASHR %x, #6; %r = G_ASHR %a, #5", "%a = G_ASHR %x, #3:s2; %r = G_ASHR %a, #3:s2"),
    ("shift-left-and-back", "%a = G_SHL %x, #3; %r = G_ASHR %a, #3", "%a = G_SHL %x, #3; %r = G_ASHR %a, #2"),
    (
        "shift-left-and-back",
        "%a = G_SHL %x, #3; %r = G_LSHR %a, #3",
        "%a = G_SHL %x, #3; %b = G_LSHR %a, #3; %r = G_MUL %a, %b",
    ),
    ("shift-right-and-back", "%a = G_ASHR %x, #3; %r = G_SHL %a, #3", "%a = G_ASHR %x, #3; %r = G_SHL %a, #2"),
    ("shift-of-sign", "%a = G_SEXT %c; %r = G_ASHR %a, %y", "%a = G_ASHR %x, #6; %r = G_ASHR %a, %y"),
    ("shift-of-nonnegative", "%a = G_AND %x, #127; %r = G_ASHR %a, %y", "%r = G_ASHR %x, %y"),
    ("sign-bit-of-shift", "%a = G_ASHR %x, %y; %r = G_LSHR %a, #7", "%a = G_ASHR %x, %y; %r = G_LSHR %a, #6"),
    (
        "shift-through-logic",
        "%a = G_SHL %x, #1; %b = G_XOR %a, #21; %r = G_SHL %b, #2",
        "%a = G_SHL %x, #1; %b = G_XOR %a, %y; %r = G_SHL %b, #2",
    ),
    ("amount-modulo-width", "%r = G_FSHR %x, %y, #8", "%r = G_FSHR %x, %y, #7"),
    ("amount-modulo-width", "%r = G_ROTL %x, #11", "%r = G_ROTL %x, #3"),
    ("amount-modulo-width", "%a = G_AND %y, #7; %r = G_ROTR %x, %a", "%a = G_AND %y, #3; %r = G_ROTR %x, %a"),
    ("funnel-with-zero", "%r = G_FSHR %x, #0, #3", "%r = G_FSHR %x, #0, %y"),
    ("funnel-with-zero", "%r = G_FSHL #0, %x, #3", "%r = G_FSHL #1, %x, #3"),
]
MASKED = "%n = G_SUB #0, %y; %u = G_AND %y, #31; %v = G_AND %n, #31; %a = G_SHL %x, %u; %b = G_LSHR %x, %v; "


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("shifts-to-rotate", "%a = G_SHL %x, #5; %b = G_LSHR %x, #27; %r = G_OR %b, %a"),
        ("shifts-to-rotate", "%a = G_SHL %x, #5; %b = G_LSHR %y, #27; %r = G_XOR %a, %b"),
        ("shifts-to-rotate", MASKED + "%r = G_OR %a, %b"),
        ("funnel-to-rotate", "%r = G_FSHL %x, %x, #9"),
    ],
)
def test_rotates_are_formed_only_where_the_target_has_them(rule, code):
    assert_fires(rule, code, "s32")
    assert_stays(rule, code, "<4 x s32>")


def test_a_sum_of_shifts_by_a_variable_is_no_rotate():
    assert_stays("shifts-to-rotate", MASKED + "%r = G_ADD %a, %b", "s32")


@pytest.mark.parametrize(("rule", "fires", "stays"), CASES)
def test_rule(rule, fires, stays):
    assert_fires(rule, fires)
    assert_stays(rule, stays)
