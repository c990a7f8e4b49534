"""Extensions, truncations, assertions, freezes and pointer casts."""

import pytest
from combine_support import assert_fires, assert_stays

NARROW = "%a:_(s4) = G_TRUNC %x; "
WIDE = "%a:_(s16) = G_ZEXT %x; %b:_(s16) = G_SEXT %y; "
CASES = [
    (
        "cast-of-undefined",
        "%u = G_IMPLICIT_DEF; %r:_(s16) = G_SEXT %u",
        "%u = G_IMPLICIT_DEF; %f = G_FREEZE %u; %r:_(s16) = G_SEXT %f",
    ),
    (
        "logic-of-truncations",
        NARROW + "%b:_(s4) = G_TRUNC %y; %r:_(s4) = G_OR %a, %b",
        NARROW + "%r:_(s4) = G_OR %a, #1:s4",
    ),
    ("freeze-before-cast", NARROW + "%r:_(s4) = G_FREEZE %a", "%a:_(s16) = G_ANYEXT %x; %r:_(s16) = G_FREEZE %a"),
    ("extension-chain", "%a:_(s9) = G_ZEXT %x; %r:_(s16) = G_SEXT %a", "%a:_(s9) = G_SEXT %x; %r:_(s16) = G_ZEXT %a"),
    (
        "extension-restores",
        "%m = G_LSHR %x, #4; %a:_(s4) = G_TRUNC %m; %r = G_ZEXT %a",
        "%m = G_LSHR %x, #3; %a:_(s4) = G_TRUNC %m; %r = G_ZEXT %a",
    ),
    (
        "extension-restores",
        "%m = G_ASHR %x, #4; %a:_(s4) = G_TRUNC %m; %r:_(s16) = G_SEXT %a",
        "%m = G_ASHR %x, #3; %a:_(s4) = G_TRUNC %m; %r = G_SEXT %a",
    ),
    ("extension-in-place", NARROW + "%r = G_ZEXT %a", NARROW + "%r:_(s16) = G_ZEXT %a"),
    ("extension-in-place", NARROW + "%r = G_SEXT %a", NARROW + "%r:_(s16) = G_SEXT %a"),
    (
        "extension-of-mask",
        NARROW + "%b:_(s4) = G_AND %a, #-3:s4; %r = G_ZEXT %b",
        NARROW + "%b:_(s4) = G_AND %a, #-3:s4; %r = G_SEXT %b",
    ),
    (
        "mask-of-extension",
        "%a:_(s16) = G_SEXT %x; %r:_(s16) = G_AND %a, #255:s16",
        "%a:_(s16) = G_SEXT %x; %r:_(s16) = G_AND %a, #511:s16",
    ),
    ("truncation-chain", "%a:_(s16) = G_SEXT %x; %r:_(s11) = G_TRUNC %a", "%r:_(s3) = G_TRUNC %x"),
    ("truncation-chain", NARROW + "%r:_(s1) = G_TRUNC %a", "%r:_(s1) = G_TRUNC %x"),
    ("unread-high-bits", "%a = G_ADD %x, #16; %r:_(s4) = G_TRUNC %a", "%a = G_ADD %x, #8; %r:_(s4) = G_TRUNC %a"),
    ("unread-high-bits", "%a = G_AND %x, #15; %r = G_SEXT_INREG %a, 4", "%a = G_AND %x, #11; %r = G_SEXT_INREG %a, 4"),
    (
        "narrow-operation",
        WIDE + "%s:_(s16) = G_ADD %a, %b; %t:_(s16) = G_SHL %s, #3:s16; %r = G_TRUNC %t",
        WIDE + "%s:_(s16) = G_LSHR %b, %a; %r = G_TRUNC %s",
    ),
    (
        "already-sign-extended",
        "%a = G_ASHR %x, #4; %r = G_SEXT_INREG %a, 4",
        "%a = G_ASHR %x, #3; %r = G_SEXT_INREG %a, 4",
    ),
    (
        "already-zero-extended",
        "%a = G_LSHR %x, #4; %r = G_ASSERT_ZEXT %a, 4",
        "%a = G_LSHR %x, #3; %r = G_ASSERT_ZEXT %a, 4",
    ),
    (
        "sign-of-extension",
        "%a:_(s16) = G_ZEXT %x; %r:_(s16) = G_SEXT_INREG %a, 8",
        "%a:_(s16) = G_ZEXT %x; %r:_(s16) = G_SEXT_INREG %a, 7",
    ),
    (
        "needless-freeze",
        "%a = G_FREEZE %x; %b = G_ADD %a, #1; %r = G_FREEZE %b",
        "%a = G_FREEZE %x; %b = nsw G_ADD %a, #1; %r = G_FREEZE %b",
    ),
    (
        "pointer-round-trip",
        "%a:_(s64) = G_PTRTOINT %p; %r:_(p0) = G_INTTOPTR %a",
        "%a:_(s32) = G_PTRTOINT %p; %r:_(p0) = G_INTTOPTR %a",
    ),
]


@pytest.mark.parametrize(("rule", "fires", "stays"), CASES)
def test_rule(rule, fires, stays):
    assert_fires(rule, fires)
    assert_stays(rule, stays)
