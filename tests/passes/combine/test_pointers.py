import pytest
from combine_support import assert_fires, assert_stays, combined, program

CHAIN = "%a:_(p0) = G_PTR_ADD %p, #{}; %r:_(p0) = G_PTR_ADD %a, #{}"


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("zero-offset", "%r:_(p0) = G_PTR_ADD %p, #0"),
        ("offset-chain", CHAIN.format(8, 4)),
        ("offset-chain", CHAIN.format(8, -12)),
        ("offset-chain", CHAIN.format(2**63 - 1, 5)),
        ("offset-out-of-base", "%a:_(p0) = G_PTR_ADD %p, #8; %i = COPY $x1; %r:_(p0) = G_PTR_ADD %a, %i"),
        ("offset-out-of-index", "%i = COPY $x1; %a = G_ADD %i, #8; %r:_(p0) = G_PTR_ADD %p, %a"),
        ("absolute-address", "%a:_(p0) = G_CONSTANT i64 0; %r:_(p0) = G_PTR_ADD %a, %x"),
    ],
)
def test_fires(rule, code):
    assert_fires(rule, code, "s64")


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("zero-offset", "%r:_(p0) = G_PTR_ADD %p, #1"),
        ("offset-chain", CHAIN.format(80000, 4) + "; $x5 = COPY %a"),
        ("offset-out-of-base", "%a:_(p0) = G_PTR_ADD %p, #8; %r:_(p0) = G_PTR_ADD %a, %x; $x5 = COPY %a"),
        ("offset-out-of-index", "%a = G_ADD %x, #8; %r:_(p0) = G_PTR_ADD %p, %a; $x5 = COPY %a"),
        ("absolute-address", "%a:_(p1) = G_CONSTANT i64 0; %r:_(p1) = G_PTR_ADD %a, %x"),
    ],
)
def test_stays(rule, code):
    assert_stays(rule, code, "s64")


def test_a_chain_keeps_the_flags_that_both_steps_have():
    code = "%a:_(p0) = nuw inbounds G_PTR_ADD %p, #8; %r:_(p0) = inbounds G_PTR_ADD %a, #4"
    assert "= inbounds G_PTR_ADD %p" in combined(program(code, "s64"))[0]
