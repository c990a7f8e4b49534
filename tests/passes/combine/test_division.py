import pytest
from combine_support import assert_fires, assert_refines, assert_stays, combined, program

from mirtool.passes.combine.division import shortest_reciprocal

DIVISIONS = ["G_UDIV", "G_UREM", "G_SDIV", "G_SREM"]


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("multiply-by-shift", "%r = G_MUL %x, #8"),
        ("multiply-by-shift", "%r = G_MUL %x, #-128"),
        ("high-multiply-by-shift", "%r = G_UMULH %x, #8"),
        ("unsigned-power-of-two", "%r = G_UDIV %x, #8"),
        ("unsigned-power-of-two", "%r = G_UREM %x, #8"),
        ("shifted-divisor", "%a = G_SHL #1, %y; %r = G_UDIV %x, %a"),
        ("shifted-divisor", "%a = G_SHL #4, %y; %r = G_UREM %x, %a"),
        ("non-negative-division", "%a = G_LSHR %x, #1; %r = G_SREM %a, #7"),
        ("huge-divisor", "%r = G_UDIV %x, #-3"),
        *(("signed-power-of-two", f"%r = {op} %x, #{by}") for op in DIVISIONS[2:] for by in (2, 8, -4, -128)),
        *(("divide-by-multiplying", f"%r = {op} %x, #{by}") for op in DIVISIONS for by in (3, 7, 14, 127)),
        *(("divide-by-multiplying", f"%r = G_SDIV %x, #{by}") for by in (-3, -7, -127)),
        ("divide-by-multiplying", "%a = G_ASHR %x, #2; %r = G_SDIV %a, #7"),
    ],
)
def test_fires(rule, code):
    assert_fires(rule, code)


@pytest.mark.parametrize("opcode", DIVISIONS)
@pytest.mark.parametrize("pair", [(1, 7), (3, 5), (-1, 6), (-128, 3), (4, -7), (14, 16), (2, 4)])
def test_elements_may_differ(opcode, pair):
    before = program(f"%v = G_BUILD_VECTOR #{pair[0]}:s8, #{pair[1]}:s8; %r = {opcode} %x, %v", "<2 x s8>")
    after, _ = combined(before)
    assert opcode not in after
    assert_refines(before, after)


@pytest.mark.parametrize("code", ["%r = exact G_UDIV %x, #12", "%r = exact G_SDIV %x, #-12"])
def test_exact_division_at_an_odd_width(code):
    before = program(code, "s7")
    after, fired = combined(before)
    assert "exact-division" in fired
    assert_refines(before, after)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("multiply-by-shift", "%r = G_MUL %x, #6"),
        ("high-multiply-by-shift", "%r = G_UMULH %x, #1"),
        ("unsigned-power-of-two", "%r = G_UDIV %x, #6"),
        ("shifted-divisor", "%a = G_SHL #3, %y; %r = G_UREM %x, %a"),
        ("exact-division", "%r = G_SDIV %x, #6"),
        ("non-negative-division", "%r = G_SDIV %x, #6"),
        ("signed-power-of-two", "%r = G_SDIV %x, #6"),
        ("huge-divisor", "%r = G_UDIV %x, #127"),
        ("divide-by-multiplying", "%r = G_UDIV %x, #0"),
    ],
)
def test_stays(rule, code):
    assert_stays(rule, code)


def test_needs_a_high_multiply_and_no_minsize():
    text = program("%r = G_UDIV %x, #7", "s32")
    module = "--- |\n  define void @f() #0 { ret void }\n  attributes #0 = { minsize }\n...\n"
    assert "G_UDIV" in combined(module + text)[0]
    text = text.replace("$q", "$x1").replace("RET_ReallyLR", "PseudoRET")
    assert "G_UDIV" in combined(text, triple="riscv64")[0]
    assert "G_UDIV" not in combined(text, triple="riscv64", features="+m")[0]


def test_every_reciprocal_at_seven_bits():
    for divisor in range(1, 128):
        for largest in (5, 64, 127):
            multiplier, shift = shortest_reciprocal(divisor, 7, largest)
            for n in range(1, largest + 1):
                assert n * multiplier >> 7 + shift == n // divisor
                assert (-n * multiplier >> 7 + shift) + 1 == -(n // divisor)


@pytest.mark.parametrize(
    ("target", "opcode", "expands"),
    [
        ({"triple": "x86_64"}, "G_UDIV", False),
        ({"cpu": "gfx90a"}, "G_SDIV", False),
        ({"cpu": "gfx90a"}, "G_UDIV", True),
    ],
)
def test_only_high_multiplies_that_llc_compiles(target, opcode, expands):
    text = program(f"%a = G_LOAD %p :: (load (s64)); %b = {opcode} %a, #7; G_STORE %b, %p :: (store (s64))", "s64")
    text = text.replace("COPY $x5", "G_FRAME_INDEX %stack.0").replace("RET_ReallyLR", "")
    text = text.replace("body:", "stack: [{id: 0, size: 8}]\nbody:")
    assert ("MULH" in combined(text, **target)[0]) == expands
