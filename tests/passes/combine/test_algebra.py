"""Copies, constants, identities, arithmetic, overflow, logic and floats."""

import pytest
from combine_support import assert_fires, assert_refines, assert_stays, combined, program

CARRY = "%v:_(s8), %o:_(s1) = {}; %w = G_ZEXT %o; %r = G_XOR %v, %w"
SMALL = "%a = G_AND %x, #7; %b = G_AND %y, #15; "

# The rule, a case where it fires, and one where it must not.
INTEGER = [
    ("copy", "%r = COPY %x", "%r:gpr(s8) = COPY %x"),
    ("frozen-already", "%r = G_FREEZE #3", "%r = G_FREEZE %x"),
    ("constant-operands", "%r = G_MUL #7, #9", "%r = G_UDIV #7, #0"),
    ("duplicate-constant", "%a = G_MUL %x, #7; %r = G_XOR %a, #7", "%a = G_MUL %x, #7; %r = G_XOR %a, #9"),
    ("constant-on-right", "%r = G_ADD #3, %x", "%r = G_SUB #3, %x"),
    ("neutral-zero", "%r = G_SUB %x, #0", "%r = G_SUB #0, %x"),
    ("neutral-one", "%r = G_AND %x, #-1", "%r = G_AND %x, #1"),
    ("absorbing-constant", "%r = G_OR %x, #-1", "%r = G_MUL %x, #-1"),
    ("same-operands", "%r = G_XOR %x, %x", "%r = G_XOR %x, %y"),
    ("reversed-twice", "%a = G_BITREVERSE %x; %r = G_BITREVERSE %a", "%r = G_BITREVERSE %x"),
    ("subtract-constant", "%r = G_SUB %x, #5", "%r = G_SUB #5, %x"),
    ("subtract-constant", "%r = G_SUB %x, #-128", "%r = G_SUB %x, %y"),
    *(
        ("reassociate-constants", f"%a = {op} %x, #101; %r = {op} %a, #54", f"%a = {op} %x, %y; %r = {op} %a, #54")
        for op in ("G_ADD", "G_MUL", "G_AND", "G_OR", "G_XOR")
    ),
    ("cancel-terms", "%a = G_SUB %x, %y; %r = G_ADD %y, %a", "%a = G_SUB %x, %y; %r = G_ADD %x, %a"),
    ("cancel-terms", "%a = G_ADD %x, %y; %r = G_SUB %a, %x", "%a = G_ADD %x, %y; %r = G_SUB %a, %z"),
    ("cancel-terms", "%a = G_ADD %x, %y; %r = G_SUB %x, %a", "%a = G_SUB %x, %y; %r = G_SUB %y, %a"),
    ("cancel-terms", "%a = G_SUB %x, %y; %r = G_SUB %x, %a", "%a = G_SUB %x, %y; %r = G_SUB %a, %y"),
    ("cancel-terms", "%a = G_SUB %x, %y; %r = G_SUB %a, %x", "%a = G_SUB %x, %y; %r = G_SUB %a, %z"),
    ("add-negation", "%a = G_SUB #0, %y; %r = G_ADD %a, %x", "%a = G_SUB #1, %y; %r = G_ADD %a, %x"),
    ("subtract-negation", "%a = G_SUB #0, %y; %r = G_SUB %x, %a", "%a = G_SUB #0, %y; %r = G_SUB %a, %x"),
    (
        "chain-differences",
        "%a = G_SUB %x, %y; %b = G_SUB %y, %z; %r = G_ADD %a, %b",
        "%a = G_SUB %x, %y; %b = G_SUB %z, %y; %r = G_ADD %a, %b",
    ),
    ("chain-differences", "%a = G_ADD %y, %z; %b = G_SUB %x, %a; %r = G_ADD %y, %b", "%r = G_ADD %x, %y"),
    ("common-term", "%a = G_ADD %x, %y; %b = G_ADD %z, %x; %r = G_SUB %a, %b", "%r = G_SUB %x, %y"),
    ("add-to-difference", "%a = G_SUB #9, %x; %r = G_ADD %a, #120", "%a = G_SUB %y, %x; %r = G_ADD %a, #3"),
    ("add-to-difference", "%a = G_XOR %x, #-1; %r = G_ADD %a, #1", "%a = G_XOR %x, #5; %r = G_ADD %a, #1"),
    ("subtract-from-constant", "%a = G_ADD %x, #9; %r = G_SUB #3, %a", "%a = G_ADD %x, %y; %r = G_SUB #3, %a"),
    ("subtract-from-constant", "%a = G_SUB #9, %x; %r = G_SUB #3, %a", "%a = G_SUB %x, %y; %r = G_SUB #3, %a"),
    ("subtract-from-constant", "%a = G_SUB %x, %y; %r = G_SUB #0, %a", "%r = G_SUB #0, %x"),
    ("constant-outward", "%a = G_ADD %x, #9; %r = G_ADD %a, %y", "%a = G_ADD %x, #9; %r = G_ADD %a, %a"),
    ("multiply-negations", "%a = G_SUB #0, %x; %r = G_MUL %a, #11", "%a = G_SUB #0, %x; %r = G_MUL %a, %y"),
    *(
        ("known-overflow", SMALL + CARRY.format(f"{op} %a, %b"), CARRY.format(f"{op} %x, %y"))
        for op in ("G_UADDO", "G_SADDO", "G_SSUBO", "G_UMULO", "G_SMULO")
    ),
    ("known-overflow", SMALL + CARRY.format("G_USUBO %a, #8"), SMALL + CARRY.format("G_USUBO %a, #7")),
    ("unused-overflow", "%r:_(s8), %o:_(s1) = G_SSUBO %x, %y", CARRY.format("G_SSUBO %x, %y")),
    ("doubling-overflow", CARRY.format("G_SMULO %x, #2"), CARRY.format("G_SMULO %x, #3")),
    ("no-carry-in", CARRY.format("G_USUBE %x, %y, #0:s1"), CARRY.format("G_USUBE %x, %y, %c")),
    ("redundant-mask", "%a = G_LSHR %x, #4; %r = G_AND %a, #15", "%a = G_LSHR %x, #4; %r = G_AND %a, #7"),
    ("known-logic", "%a = G_SHL %x, #4; %r = G_AND %a, #15", "%a = G_SHL %x, #4; %r = G_AND %a, #31"),
    ("masked-away", "%a = G_OR %x, #16; %r = G_AND %a, #15", "%a = G_OR %x, #24; %r = G_AND %a, #15"),
    ("overwritten-mask", "%a = G_AND %x, #-4; %r = G_OR %a, #7", "%a = G_AND %x, #-4; %r = G_OR %a, #5"),
    ("repeated-operand", "%a = G_XOR %x, %y; %r = G_XOR %x, %a", "%a = G_OR %x, %y; %r = G_XOR %x, %a"),
    ("repeated-operand", "%a = G_OR %x, %y; %r = G_AND %x, %a", "%a = G_XOR %x, %y; %r = G_AND %x, %a"),
    ("with-complement", "%a = G_XOR %x, #-1; %r = G_ADD %x, %a", "%a = G_XOR %x, #1; %r = G_ADD %x, %a"),
    ("xor-of-and", "%a = G_AND %x, %y; %r = G_XOR %a, %y", "%a = G_AND %x, %y; %r = G_XOR %a, %z"),
    ("de-morgan", "%a = G_XOR %x, #-1; %b = G_XOR %y, #-1; %r = G_OR %a, %b", "%a = G_XOR %x, #-1; %r = G_OR %a, %y"),
    (
        "equal-hands",
        "%a = G_SHL %x, %z; %b = G_SHL %y, %z; %r = G_OR %a, %b",
        "%a = G_SHL %x, %z; %b = G_SHL %y, %x; %r = G_OR %a, %b",
    ),
    ("equal-hands", "%a = G_SEXT %c; %b = G_SEXT %d; %r = G_XOR %a, %b", "%a = G_SEXT %c; %r = G_XOR %a, %x"),
    ("common-mask", "%a = G_AND %x, %z; %b = G_AND %z, %y; %r = G_OR %a, %b", "%a = G_AND %x, %z; %r = G_OR %a, %y"),
]
ONE, ZERO = "%f = G_FCONSTANT float 1.0; ", "%f = G_FCONSTANT float -0.0; "
FLOAT = [
    ("constant-operands", ONE + "%g = G_FCONSTANT float 3.0; %r = G_FDIV %f, %g", ZERO + "%r = G_FDIV %f, %f"),
    ("float-neutral", ONE + "%r = nnan G_FMUL %x, %f", ONE + "%r = G_FMUL %x, %f"),
    ("float-neutral", ZERO + "%r = nnan G_FADD %x, %f", ZERO + "%r = nnan G_FSUB %x, %f"),
    ("float-negation", ZERO + "%r = nnan G_FSUB %f, %x", ZERO + "%r = G_FSUB %f, %x"),
    ("negated-twice", "%a = G_FNEG %x; %r = G_FNEG %a", "%a = G_FABS %x; %r = G_FNEG %a"),
    ("overwritten-sign", "%a = G_FNEG %x; %r = G_FABS %a", "%a = G_FNEG %x; %r = G_FCOPYSIGN %y, %a"),
    ("negated-term", "%a = G_FNEG %x; %r = G_FADD %a, %y", "%a = G_FNEG %x; %r = G_FSUB %a, %y"),
    ("negated-factors", "%a = G_FNEG %x; %r = G_FMUL %a, %a", "%a = G_FNEG %x; %r = G_FMUL %a, %y"),
    ("float-idempotent", "%a = G_FCEIL %x; %r = G_FCEIL %a", "%a = G_FNEG %x; %r = G_FCEIL %a"),
]


@pytest.mark.parametrize(("rule", "fires", "stays"), INTEGER)
def test_integer_rule(rule, fires, stays):
    assert_fires(rule, fires)
    assert_stays(rule, stays)


@pytest.mark.parametrize(("rule", "fires", "stays"), FLOAT)
def test_float_rule(rule, fires, stays):
    before = program("%x = COPY $w0; %y = COPY $w1; " + fires, "s32")
    after, fired = combined(before)
    assert rule in fired
    assert_refines(before, after, ("tested",))
    assert_stays(rule, stays, "s32")


@pytest.mark.parametrize("type", ["s3", "<2 x s4>"])
def test_other_types(type):
    assert_fires("constant-operands", "%r = G_SUB #1, #3", type)
    assert_fires("reassociate-constants", "%a = G_ADD %x, #3; %r = G_ADD %a, #2", type)


@pytest.mark.parametrize(
    ("opcode", "left"), [("G_ADD", "G_IMPLICIT_DEF"), ("G_AND", "G_CONSTANT i8 0"), ("G_OR", "G_CONSTANT i8 -1")]
)
def test_undefined_operand(opcode, left):
    after, _ = combined(program(f"%u = G_IMPLICIT_DEF; %r = {opcode} %u, %x"))
    assert left in after and opcode not in after
