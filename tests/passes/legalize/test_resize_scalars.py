"""Widening and narrowing, one step at a time. Small words keep the proofs quick."""

import re

import pytest
from combine_support import TARGET, assert_refines, program
from legalize_support import assert_legalizes, legalized
from support import function_text, parse_function

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.ir import Scalar, Vector
from mirtool.transform.policy import Action, Step, always, fit

WIDEN, NARROW = Action.WIDEN, Action.NARROW


def once(code, action, wanted, index=0):
    """Rules that take one step for the last opcode of the case, in the first form in which they meet it."""
    wanted, seen = Scalar(wanted) if isinstance(wanted, int) else wanted, []

    def clause(query):
        seen.append(query)
        return Step(action, index, wanted) if query == seen[0] else None

    return {re.findall(r"G_\w+", code.split("|")[0])[-1]: clause}


def check(code, width, action, wanted, index=0):
    """In a case, what follows `|` only reads the results."""
    type = f"s{width}" if isinstance(width, int) else width
    return assert_legalizes(code.replace("|", ";"), once(code, action, wanted, index), type)


def assert_tested(before, after):
    verdict = compare(*(parse_function(text, **TARGET) for text in (before, after)), proof_seconds=0)
    assert after != before and verdict.kind == "tested", verdict.detail


def each(template, names):
    return [template.replace("OP", f"G_{name}") for name in names.split()]


FLAG = "| %e = G_SEXT %o; %r = G_XOR %v, %e"
PLAIN = [
    *each("%r = OP %x, %y", "ADD SUB MUL AND OR XOR SMIN SMAX UMIN UMAX UMULH SMULH SHL ASHR ROTL ROTR"),
    *each("%r = OP %x, %y", "UADDSAT USUBSAT SADDSAT SSUBSAT"),
    *each("%r = OP %x", "ABS BITREVERSE FREEZE"),
    *each("%r = OP %x, %y, %z", "FSHL FSHR"),
    *(case for amount in (0, 2, 3, 4) for case in each(f"%r = OP %x, #{amount}", "SHL ASHR ROTR")),
    *each("%r = OP %x, %y, #9", "FSHL FSHR"),
    *each(f"%v:_(TYPE), %o:_(s1) = OP %x, %y {FLAG}", "UADDO USUBO SADDO SSUBO UMULO SMULO"),
    *each(f"%v:_(TYPE), %o:_(s1) = OP %x, %y, %c {FLAG}", "UADDE USUBE SADDE SSUBE"),
    *(f"%r = G_SEXT_INREG %x, {bits}" for bits in (1, 3, 4)),
    "%r = G_SELECT %c, %x, %y",
    "%r = G_CONSTANT iBITS -11",
]
BY_SOURCE = [
    *each("%r = OP %x", "CTPOP CTLZ CTTZ CTLZ_ZERO_UNDEF CTTZ_ZERO_UNDEF"),
    *(f"%r:_(s1) = G_ICMP intpred({name}), %x, %y" for name in ("eq", "ne", "ult", "uge", "sle", "sgt")),
    *(f"%r:_(s1) = G_ICMP intpred({name}), %x, #{to}" for name in ("slt", "sgt", "ule") for to in (0, -1, 15, 16)),
]
STEPS = [(5, WIDEN, 8), (6, NARROW, 3), (5, NARROW, 3)]


def sized(code, width):
    return code.replace("TYPE", f"s{width}").replace("BITS", str(width))


@pytest.mark.parametrize("code", PLAIN)
@pytest.mark.parametrize(("width", "action", "wanted"), STEPS)
def test_the_result_type(code, width, action, wanted):
    if "MUL" in code:  # the solver is slow on products
        width, wanted = width - 2, wanted - 1
    check(sized(code, width), width, action, wanted)


@pytest.mark.parametrize("code", BY_SOURCE)
@pytest.mark.parametrize(("width", "action", "wanted"), [(7, WIDEN, 8), (8, NARROW, 4), (11, NARROW, 4)])
def test_the_source_type(code, width, action, wanted):
    check(code, width, action, wanted, index=1)


@pytest.mark.parametrize(
    "code", each("%r = OP %x, %y", "SDIV SREM UDIV UREM USHLSAT SSHLSAT") + each("%r = OP %x, %y, %z", "UBFX SBFX")
)
def test_what_is_only_widened(code):
    check(code, 3, WIDEN, 5)


@pytest.mark.parametrize("code", [code for code in PLAIN if re.search("MUL[HO]", code)])
def test_products_in_less_than_twice_the_width(code):
    check(sized(code, 3), 3, WIDEN, 4)


@pytest.mark.parametrize("opcode", ["G_SHL", "G_LSHR", "G_ASHR"])
@pytest.mark.parametrize(("width", "word"), [(13, 4), (9, 3)])
def test_shifts_of_many_words(opcode, width, word):
    assert_legalizes(f"%r = {opcode} %x, %y", {opcode: fit(word)}, f"s{width}")


@pytest.mark.parametrize("code", [*each("%r = OP %x, %y", "SHL ASHR ROTL ROTR"), "%r = G_FSHL %x, %z, %y"])
@pytest.mark.parametrize(("action", "wanted"), [(WIDEN, 16), (NARROW, 4)])
def test_amounts(code, action, wanted):
    check(code, 7, action, wanted, index=1)


@pytest.mark.parametrize("code", each("%r = OP %x, %y", "MUL UMULH SMULH"))
def test_products_of_many_words(code):
    before = program(f"%x = COPY $q0; %y = COPY $q1; {code}", "s96")
    after = legalized(before, once(code, NARROW, 32))
    assert_tested(before, after)


@pytest.mark.parametrize(("width", "action", "wanted"), [(65, WIDEN, 96), (96, NARROW, 32)])
def test_a_rotate_needs_no_wide_division(width, action, wanted):
    before = program("%x = COPY $q0; %y = COPY $q1; %r = G_ROTL %x, %y", f"s{width}")
    after = legalized(before, once("G_ROTL", action, wanted))
    assert set(re.findall(r"\((\w+)\) = G_UREM", after)) == {"s32"}
    assert_tested(before, after)


@pytest.mark.parametrize(("width", "action", "wanted"), [(16, WIDEN, 32), (48, NARROW, 32), (64, NARROW, 16)])
def test_byte_swap(width, action, wanted):
    check("%r = G_BSWAP %x", width, action, wanted)


@pytest.mark.parametrize("code", [*each("%r = OP %x, %y", "ADD SMIN UMULH SADDSAT ASHR ROTL"), "%r = G_ABS %x"])
def test_vector_elements(code):
    check(code, "<2 x s3>", WIDEN, Vector(2, Scalar(8)))


@pytest.mark.parametrize(
    ("code", "action", "wanted", "index"),
    [
        *((code, NARROW, word, 0) for code in each("%r:_(s32) = OP %x", "ZEXT SEXT") for word in (4, 8, 16)),
        ("%w:_(s32) = G_ANYEXT %x | %r = G_TRUNC %w", NARROW, 8, 0),
        *((code, WIDEN, 16, 1) for code in each("%r:_(s32) = OP %x", "ZEXT SEXT")),
        ("%r:_(s3) = G_TRUNC %x", NARROW, 4, 1),
        ("%r:_(s10) = G_TRUNC %x", NARROW, 4, 1),
        ("%r:_(s36) = G_MERGE_VALUES %x, %y, %z", WIDEN, 48, 0),
        ("%r:_(s36) = G_MERGE_VALUES %x, %y, %z", WIDEN, 64, 0),
        ("%r:_(s36) = G_MERGE_VALUES %x, %y, %z", WIDEN, 16, 1),
        ("%r:_(s36) = G_MERGE_VALUES %x, %y, %z", NARROW, 24, 0),
        ("%r:_(s36) = G_MERGE_VALUES %x, %y, %z", NARROW, 8, 1),
        *(
            ("%a:_(s3), %b:_(s3), %e:_(s3), %f:_(s3) = G_UNMERGE_VALUES %x | %r = G_MERGE_VALUES %f, %a, %e, %b", *step)
            for step in [(WIDEN, 4, 0), (WIDEN, 16, 0), (WIDEN, 16, 1), (WIDEN, 15, 1), (NARROW, 6, 1), (NARROW, 4, 1)]
        ),
        *((f"%r:_(s7) = G_EXTRACT %x, {offset}", NARROW, 4, 1) for offset in (0, 3, 5)),
        ("%r:_(s7) = G_EXTRACT %x, 3", WIDEN, 16, 1),
        *((f"%t:_(s7) = G_TRUNC %y; %r = G_INSERT %x, %t, {offset}", NARROW, 4, 0) for offset in (0, 3, 5)),
        ("%t:_(s7) = G_TRUNC %y; %r = G_INSERT %x, %t, 3", WIDEN, 16, 0),
        ("%r:_(p0) = G_INTTOPTR %x", WIDEN, 64, 1),
        ("%r = G_PTRTOINT %p", WIDEN, 64, 0),
        ("%r:_(s128) = G_PTRTOINT %p", NARROW, 64, 0),
        ("%r:_(p0) = G_PTR_ADD %p, %x", WIDEN, 64, 1),
        ("%r:_(p0) = G_SELECT %c, %p, %q", NARROW, 32, 0),
        ("%r = G_SELECT %c, %x, %y", WIDEN, 32, 1),
        ("%v:_(<2 x s12>) = G_BUILD_VECTOR %x, %y; %r = G_EXTRACT_VECTOR_ELT %v, %c", WIDEN, 64, 2),
        ("%v:_(<2 x s12>) = G_BUILD_VECTOR %x, %y; %r = G_EXTRACT_VECTOR_ELT %v, %c", WIDEN, 16, 0),
        ("%v:_(<2 x s12>) = G_BUILD_VECTOR %x, %y; %r:_(<2 x s12>) = G_INSERT_VECTOR_ELT %v, %z, %c", WIDEN, 16, 0),
        ("%r:_(<2 x s12>) = G_BUILD_VECTOR %x, %y", WIDEN, 16, 1),
    ],
)
def test_casts_and_pieces(code, action, wanted, index):
    check(code, 12, action, wanted, index)


@pytest.mark.parametrize(
    ("code", "index"),
    [
        *((code, 0) for code in each("%r = OP %x, %y", "FADD FMUL FDIV FCOPYSIGN FMAXIMUM")),
        *((code, 0) for code in each("%r = OP %x", "FNEG FABS FSQRT FFLOOR")),
        *((code, index) for code in each("%r = OP %x", "SITOFP UITOFP FPTOSI FPTOUI FPTOSI_SAT") for index in (0, 1)),
        ("%r = G_FMA %x, %y, %z", 0),
        ("%r = G_FCONSTANT half 0xHBC00", 0),
        ("%r:_(s1) = G_FCMP floatpred(ult), %x, %y", 1),
    ],
)
def test_half_precision(code, index):
    before = program(f"%x = COPY $h0; %y = COPY $h1; %z = COPY $h2; {code}", "s16")
    assert_tested(before, legalized(before, once(code, WIDEN, 32, index)))


@pytest.mark.parametrize("code", [*each("%r = nuw nsw OP %x, %y", "ADD SUB MUL SHL"), "%r = disjoint G_OR %x, %y"])
def test_wrap_flags_do_not_reach_arbitrary_bits(code):
    assert not re.search("nuw|nsw|disjoint", check(code, 4, WIDEN, 8))


@pytest.mark.parametrize("width", [7, 32, 37])
def test_phis_that_swap_in_a_loop(width):
    code = f"""
        bb.0:
        successors: %bb.1
        %p:_(s64) = COPY $x0
        %q:_(s64) = COPY $x1
        %x:_(s{width}) = G_TRUNC %p
        %y:_(s{width}) = G_TRUNC %q
        %yes:_(s1) = G_CONSTANT i1 true
        %no:_(s1) = G_CONSTANT i1 false
        bb.1:
        successors: %bb.1, %bb.2
        %a:_(s{width}) = G_PHI %x, %bb.0, %b, %bb.1
        %b:_(s{width}) = G_PHI %y, %bb.0, %a, %bb.1
        %again:_(s1) = G_PHI %yes, %bb.0, %no, %bb.1
        G_BRCOND %again, %bb.1
        bb.2:
        %r:_(s{width}) = G_SUB %a, %b
        RET_ReallyLR implicit %r
    """
    before = function_text([line.strip() for line in code.strip().splitlines()], header="tracksRegLiveness: false")
    after = legalized(before, {"G_PHI G_BRCOND": fit(16)})
    assert set(re.findall(r"\((\w+)\) = G_PHI", after)) == {"s16"}
    assert_refines(before, after, ("proved", "tested"))


def test_an_amount_is_not_narrowed_until_it_loses_bits():
    with pytest.raises(MirError, match="cannot legalize G_SHL"):
        check("%r = G_SHL %x, %y", 32, NARROW, 4, index=1)


def test_the_error_names_the_operation_and_not_the_extension_of_its_result():
    rules = {"G_UDIV": always(Action.LIBCALL), "G_ANYEXT G_ZEXT": fit(16), "G_UNMERGE_VALUES": fit(16, index=1)}
    with pytest.raises(MirError, match="cannot legalize G_UDIV"):
        legalized(program("%v = G_UDIV %x, %y; %r:_(s32) = G_ZEXT %v", "s20"), rules)
    rules |= {"G_TRUNC": fit(16, index=1), "G_MERGE_VALUES": fit(16)}
    with pytest.raises(MirError, match="cannot legalize G_UDIV"):
        legalized(program("%t:_(s20) = G_TRUNC %x; %r:_(s20) = G_UDIV %t, %t", "s32"), rules)
