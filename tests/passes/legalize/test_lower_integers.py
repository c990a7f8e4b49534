"""Each integer lowering refines its instruction, at several widths and in each of the forms that it chooses from."""

import re

import pytest
from combine_support import assert_refines, program
from legalize_support import legalized
from support import body, function_text

from mirtool.transform.policy import Scalar, accept, lower, only

TYPES = ("s1", "s7", "s32")
EXTREMES = "G_SMIN G_SMAX G_UMIN G_UMAX"


def check(code, lowered, types=TYPES, others=None):
    """What is not `lowered` is legal. Returns the last text."""
    for type in types:
        before = _program(code, type)
        after = legalized(before, {lowered: lower, **(others or {})})
        assert after != before
        assert_refines(before, after, ("proved", "tested"))
    return after


def _program(code, type):
    """The inputs are plain copies: the solver is slow on the shifts that would let them be poison."""
    text = re.sub(r"exact G_LSHR (%\w+), %\w+", r"COPY \1", program(code, type))
    return text.replace("implicit %r", "implicit %r" + ", implicit %flag" * ("%flag" in code))


@pytest.mark.parametrize("opcode", ["G_UADDO", "G_USUBO", "G_SADDO", "G_SSUBO"])
@pytest.mark.parametrize("right", ["%y", "#1", "#-3"])
def test_overflow(opcode, right):
    for type in ("s3", "s32"):
        check(f"%r:_({type}), %flag:_(s1) = {opcode} %x, {right}", opcode, [type])


@pytest.mark.parametrize("opcode", ["G_UADDE", "G_USUBE", "G_SADDE", "G_SSUBE"])
@pytest.mark.parametrize("type", TYPES)
def test_carry(opcode, type):
    check(f"%r:_({type}), %flag:_(s1) = {opcode} %x, %y, %c", opcode, [type])


@pytest.mark.parametrize("opcode", ["G_UMULO", "G_SMULO"])
@pytest.mark.parametrize("type", ["s1", "s4", "s5"])
def test_product_overflow(opcode, type):
    check(f"%r:_({type}), %flag:_(s1) = {opcode} %x, %y", opcode, [type])


@pytest.mark.parametrize("opcode", ["G_UDIVREM", "G_SDIVREM"])
@pytest.mark.parametrize("also", ["", " G_UREM G_SREM"])
def test_quotient_and_remainder(opcode, also):
    for type in ("s3", "s4"):
        check(f"%r:_({type}), %flag:_({type}) = {opcode} %x, %y", opcode + also, [type])


@pytest.mark.parametrize("opcode", ["G_UREM", "G_SREM", "G_UMULH", "G_SMULH"])
def test_remainders_and_high_products(opcode):
    check(f"%r = {opcode} %x, %y", opcode, ["s1", "s4", "s5"])


@pytest.mark.parametrize("opcode", ["G_UMULH", "G_SMULH"])
@pytest.mark.parametrize("bits", [4, 6])
def test_high_product_in_the_widest_type_stays_in_it(opcode, bits):
    rules = {"G_MUL": [only(accept, Scalar(bits)), lower]}
    assert f"s{2 * bits}" not in check(f"%r = {opcode} %x, %y", "G_UMULH G_SMULH", [f"s{bits}"], rules)


@pytest.mark.parametrize("opcode", ["G_UADDSAT", "G_USUBSAT", "G_SADDSAT", "G_SSUBSAT", "G_ABDS", "G_ABDU"])
@pytest.mark.parametrize("also", ["", EXTREMES])
def test_saturation_and_distance(opcode, also):
    check(f"%r = {opcode} %x, %y", f"{opcode} {also}", ["s1", "s7", "s8"])


@pytest.mark.parametrize("opcode", ["G_UADDSAT", "G_USUBSAT", "G_SCMP", "G_UCMP"])
def test_masks_stand_in_for_selects_that_are_not_legal(opcode):
    assert "G_SELECT" not in check(f"%r = {opcode} %x, %y", f"{opcode} {EXTREMES} G_SELECT", ["s2", "s7", "s32"])


@pytest.mark.parametrize("opcode", [*EXTREMES.split(), "G_USHLSAT", "G_SSHLSAT", "G_SCMP", "G_UCMP"])
def test_comparisons(opcode):
    check(f"%r = {opcode} %x, %y", opcode, ["s2", "s7", "s8", "<2 x s5>"])


@pytest.mark.parametrize("also", ["", "G_SMAX"])
def test_absolute_value(also):
    assert ("G_SMAX" in check("%r = G_ABS %x", f"G_ABS {also}")) == (not also)


@pytest.mark.parametrize("shift", ["G_ROTL %x", "G_ROTR %x", "G_FSHL %x, %y", "G_FSHR %x, %y"])
@pytest.mark.parametrize("kept", [None, "G_ROTL", "G_ROTR", "G_FSHL", "G_FSHR"])
def test_rotates_and_funnel_shifts(shift, kept):
    lowered = " ".join(opcode for opcode in ("G_ROTL", "G_ROTR", "G_FSHL", "G_FSHR") if opcode != kept)
    if kept != shift.split()[0]:
        check(f"%r = {shift}, %z", lowered, ["s1", "s7", "s8"])
        check(f"%r = {shift}, #11", lowered, ["s11", "s8"])


@pytest.mark.parametrize("opcode", ["G_ROTL", "G_ROTR"])
def test_amount_too_narrow_for_the_width(opcode):
    check(f"%n:_(s2) = G_TRUNC %y; %r = {opcode} %x, %n", "G_ROTL G_ROTR G_FSHL G_FSHR", ["s7", "s8"])


@pytest.mark.parametrize(
    "lowered",
    [
        "G_CTPOP",
        "G_CTPOP G_MUL",
        "G_CTLZ",
        "G_CTTZ",
        "G_CTLZ_ZERO_UNDEF G_CTLZ",
        "G_CTTZ_ZERO_UNDEF G_CTTZ",
        "G_CTTZ G_CTTZ_ZERO_UNDEF G_CTPOP",
    ],
)
def test_counts(lowered):
    check(f"%r:_(s8) = {lowered.split()[0]} %x", lowered, ["s1", "s7", "s8"])


@pytest.mark.parametrize("bits", [17, 64, 129, 256])
@pytest.mark.parametrize("also", ["", "G_MUL"])
def test_count_of_a_wide_value(bits, also):
    for value in (-1, 3**200):
        code = [f"%x:_(s{bits}) = G_CONSTANT i{bits} {value % 2**bits}", "%r:_(s32) = G_CTPOP %x", "$w0 = COPY %r"]
        after = legalized(function_text(code), {f"G_CTPOP {also}": lower})
        count = [f"%r:_(s32) = G_CONSTANT i32 {(value % 2**bits).bit_count()}", "$w0 = COPY %r"]
        returning = ["RET_ReallyLR implicit $w0"]
        assert_refines(function_text(count + returning), function_text(body(after) + returning), ("proved", "tested"))


@pytest.mark.parametrize("also", ["", "G_ROTL G_ROTR G_FSHL G_FSHR"])
def test_reversals(also):
    check("%r = G_BSWAP %x", f"G_BSWAP {also}", ["s16", "s32", "s48", "s64", "<2 x s16>"])
    check("%r = G_BITREVERSE %x", f"G_BITREVERSE G_BSWAP {also}", ["s1", "s3", "s8", "s13", "s64"])


@pytest.mark.parametrize("opcode", ["G_UBFX", "G_SBFX"])
@pytest.mark.parametrize("field", ["%y, %z", "%y, #3", "#2, #3", "#2, #5"])
def test_bit_fields(opcode, field):
    check(f"%r = {opcode} %x, {field}", opcode, ["s7", "s8"])


@pytest.mark.parametrize("size", [1, 6])
def test_sign_extension_in_a_register(size):
    check(f"%r = G_SEXT_INREG %x, {size}", "G_SEXT_INREG", ["s7", "s32"])


@pytest.mark.parametrize("opcode", ["G_PTR_ADD", "G_PTRMASK"])
def test_pointers(opcode):
    check(f"%r:_(p0) = {opcode} %p, %x", opcode, ["s33", "s64"])


@pytest.mark.parametrize(("type", "stored"), [("s8", "s8"), ("s64", "s64"), ("s32", "s16")])
def test_exchange_with_success(type, stored):
    opcode, access = "G_ATOMIC_CMPXCHG_WITH_SUCCESS", f"(load store seq_cst seq_cst ({stored}))"
    for expected in ("%x", "%seen"):
        load = f"%seen = G_LOAD %p :: (load ({type}))"
        check(f"{load}; %r:_({type}), %flag:_(s1) = {opcode} %p, {expected}, %y :: {access}", opcode, [type])


@pytest.mark.parametrize("alignment", [1, 64])
def test_the_stack_grows_down_and_is_restored(alignment):
    code = """
        %size:_(s64) = COPY $x10
        %saved:_(p0) = {}
        {}
        $x11 = COPY %block
        {}
        PseudoRET implicit $x11
    """
    before = code.format("G_STACKSAVE", f"%block:_(p0) = G_DYN_STACKALLOC %size, {alignment}", "G_STACKRESTORE %saved")
    rules = {"G_STACKSAVE G_STACKRESTORE G_DYN_STACKALLOC": lower}
    lines = body(legalized(function_text(before), rules, triple="riscv64"))
    assert lines[1] == "%saved:_(p0) = COPY $x2"
    assert [line.split()[-1].split("(")[0] for line in lines if line.startswith("$x2 =")] == ["%block", "%saved"]
    assert any("G_SUB" in line and "%size" in line for line in lines)
    assert any("i64 -64" in line for line in lines) == (alignment == 64)
