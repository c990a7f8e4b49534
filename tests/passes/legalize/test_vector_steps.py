"""Vectors keep their elements through each step."""

import pytest
from combine_support import assert_refines, program
from legalize_support import assert_legalizes, legalized, step
from support import function_text, run_passes

from mirtool.ir import Scalar, Vector
from mirtool.transform.policy import S8, S16, S32, Action, lower, split

INDEX = "%i:_(s32) = COPY $w9"


def check(code, rules, type):
    """The inputs are copies, so that the rules meet the case alone."""
    inputs = [f"%{name}:_({type}) = COPY $q{number}" for number, name in enumerate("xyz") if f"%{name}" in code]
    return assert_legalizes("; ".join([*inputs, code]), rules, type, proved=False)


ELEMENTWISE = [
    ("G_ADD", "%r = nsw G_ADD %x, %y"),
    ("G_UDIV", "%r = G_UDIV %x, %y"),
    ("G_SEXT_INREG", "%r = G_SEXT_INREG %x, 3"),
    ("G_SELECT", "%r = G_SELECT %c, %x, %y"),
    ("G_ICMP G_SELECT", "%b:_(<N x s1>) = G_ICMP intpred(slt), %x, %y; %r = G_SELECT %b, %x, %z"),
    ("G_UADDO", "%s:_(<N x s7>), %b:_(<N x s1>) = G_UADDO %x, %y; %r = G_SELECT %b, %s, %z"),
    ("G_SEXT", "%r:_(<N x s9>) = G_SEXT %x"),
]


@pytest.mark.parametrize(("opcodes", "code"), ELEMENTWISE)
@pytest.mark.parametrize(("count", "wanted"), [(3, 1), (4, 2), (5, 2), (3, 4), (2, 4)])
def test_elementwise_operations_change_their_length(opcodes, code, count, wanted):
    def pad(query):
        return step(Action.PAD, Vector(wanted, query.types[0].element))(query)

    check(code.replace("<N", f"<{count}"), {opcodes: split(wanted) if wanted < count else pad}, f"<{count} x s7>")


@pytest.mark.parametrize(
    "clause", [split(1), split(2), step(Action.PAD, Vector(4, S8)), step(Action.BITCAST, Scalar(24))]
)
def test_phis_that_swap(clause):
    body = """bb.0:
        successors: %bb.1
        %x:_(<3 x s8>) = COPY $q0
        %y:_(<3 x s8>) = COPY $q1
        %no:_(s1) = G_CONSTANT i1 0
        %yes:_(s1) = G_CONSTANT i1 1
        bb.1:
        successors: %bb.1, %bb.2
        %a:_(<3 x s8>) = G_PHI %x, %bb.0, %b, %bb.1
        %b:_(<3 x s8>) = G_PHI %y, %bb.0, %a, %bb.1
        %again:_(s1) = G_PHI %yes, %bb.0, %no, %bb.1
        G_BRCOND %again, %bb.1
        bb.2:
        RET_ReallyLR implicit %a, implicit %b"""
    before = function_text([line.strip() for line in body.splitlines()], header="tracksRegLiveness: false")
    after = legalized(before, {"G_PHI": lambda query: None if query.bits() == 1 else clause(query)})
    assert "(<3 x s8>) = G_PHI" not in after
    assert_refines(before, after, ("proved", "tested"))


@pytest.mark.parametrize(
    ("opcode", "code", "type"),
    [
        ("G_BITCAST", "%r:_(s15) = G_BITCAST %x", "<3 x s5>"),
        ("G_BITCAST", "%r:_(<3 x s5>) = G_BITCAST %x", "s15"),
        ("G_BITCAST", "%r:_(<2 x s12>) = G_BITCAST %x", "<3 x s8>"),
        ("G_BITCAST", "%r:_(<4 x s32>) = G_BITCAST %x", "<2 x s64>"),
        ("G_SHUFFLE_VECTOR", "%r:_(<4 x s7>) = G_SHUFFLE_VECTOR %x, %y, shufflemask(5, undef, 0, 3)", "<3 x s7>"),
        ("G_EXTRACT_VECTOR_ELT", f"{INDEX}; %r:_(s7) = G_EXTRACT_VECTOR_ELT %x, %i", "<3 x s7>"),
        ("G_EXTRACT_VECTOR_ELT", "%r:_(s7) = G_EXTRACT_VECTOR_ELT %x, %c", "<3 x s7>"),
        ("G_EXTRACT_VECTOR_ELT", "%r:_(s7) = G_EXTRACT_VECTOR_ELT %x, #2:s32", "<3 x s7>"),
        ("G_EXTRACT_VECTOR_ELT", "%r:_(s7) = G_EXTRACT_VECTOR_ELT %x, #3:s32", "<3 x s7>"),
        ("G_INSERT_VECTOR_ELT", f"{INDEX}; %r = G_INSERT_VECTOR_ELT %x, #9:s7, %i", "<3 x s7>"),
        ("G_INSERT_VECTOR_ELT", "%r = G_INSERT_VECTOR_ELT %x, #9:s7, #1:s32", "<3 x s7>"),
        ("G_EXTRACT_SUBVECTOR", "%r:_(<2 x s8>) = G_EXTRACT_SUBVECTOR %x, 2", "<4 x s8>"),
        ("G_EXTRACT_SUBVECTOR", "%r:_(<2 x s8>) = G_EXTRACT_SUBVECTOR %x, 2", "<5 x s8>"),
        ("G_INSERT_SUBVECTOR", "%r = G_INSERT_SUBVECTOR %x, #7:<2 x s8>, 2", "<5 x s8>"),
        ("G_BUILD_VECTOR", "%r:_(<3 x s5>) = G_BUILD_VECTOR %x, %y, %z", "s5"),
        ("G_BUILD_VECTOR_TRUNC", "%r:_(<2 x s5>) = G_BUILD_VECTOR_TRUNC %x, %y", "s8"),
        ("G_CONCAT_VECTORS", "%r:_(<6 x s5>) = G_CONCAT_VECTORS %x, %y", "<3 x s5>"),
        ("G_MERGE_VALUES", "%r:_(s21) = G_MERGE_VALUES %x, %y, %z", "s7"),
        ("G_UNMERGE_VALUES", "%a:_(s7), %b:_(s7), %r:_(s7) = G_UNMERGE_VALUES %x", "s21"),
        ("G_UNMERGE_VALUES", "%a:_(p0), %r:_(p0) = G_UNMERGE_VALUES %x", "<2 x p0>"),
        ("G_EXTRACT", "%r:_(s5) = G_EXTRACT %x, 3", "s13"),
        ("G_EXTRACT", "%r:_(s16) = G_EXTRACT %x, 8", "<3 x s8>"),
        ("G_EXTRACT", "%r:_(s16) = G_EXTRACT %x, 8", "p0"),
        ("G_INSERT", "%r = G_INSERT %x, #9:s5, 3", "s13"),
        ("G_INSERT", "%r = G_INSERT %x, #777:s16, 8", "<3 x s8>"),
        *[
            (f"G_VECREDUCE_{name}", f"%r:_(s7) = G_VECREDUCE_{name} %x", "<5 x s7>")
            for name in ("ADD", "XOR", "SMIN", "UMAX")
        ],
        ("G_VECREDUCE_FMAXIMUM", "%r:_(s32) = G_VECREDUCE_FMAXIMUM %x", "<3 x s32>"),
        ("G_VECREDUCE_SEQ_FADD", "%r:_(s32) = G_VECREDUCE_SEQ_FADD #0:s32, %x", "<3 x s32>"),
    ],
)
def test_lowerings(opcode, code, type):
    check(code, {opcode: lower}, type)


@pytest.mark.parametrize(
    ("action", "wanted"),
    [
        (Action.BITCAST, Scalar(64)),
        (Action.BITCAST, Vector(2, S32)),
        (Action.BITCAST, Vector(8, S8)),
        (Action.WIDEN, Vector(4, S32)),
        (Action.PAD, Vector(6, S16)),
    ],
)
def test_a_variable_index_into_another_type(action, wanted):
    extract, insert = "G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT"
    check(f"{INDEX}; %r:_(s16) = {extract} %x, %i", {extract: step(action, wanted, 1)}, "<4 x s16>")
    check(f"{INDEX}; %r = {insert} %x, #-9:s16, %i", {insert: step(action, wanted)}, "<4 x s16>")


def test_builds_unmerges_and_reductions_go_in_parts():
    check("%r:_(<4 x s8>) = G_BUILD_VECTOR %x, %y, %z, %x", {"G_BUILD_VECTOR": split(2)}, "s8")
    check("%r:_(<8 x s8>) = G_CONCAT_VECTORS %x, %y", {"G_CONCAT_VECTORS": split(2, 1)}, "<4 x s8>")
    check("%r:_(s8) = G_VECREDUCE_ADD %x", {"G_VECREDUCE_ADD": split(2, 1)}, "<6 x s8>")
    check("%r:_(<2 x s16>) = G_BITCAST %x", {"G_BITCAST": split(2, 1)}, "<4 x s8>")


def test_a_short_vector_stays():
    before = program("%r = G_ADD %x, %y", "<2 x s8>")
    assert legalized(before, {"G_ADD": split(2)}) in before


@pytest.mark.parametrize("count", [8, 16, 64])
def test_riscv_packs_a_mask_into_a_word(count):
    body = [
        "bb.0:",
        "%p:_(p0) = COPY $x10",
        f"%bytes:_(<{count} x s8>) = G_LOAD %p :: (load (<{count} x s8>))",
        f"%mask:_(<{count} x s1>) = G_TRUNC %bytes",
        f"G_STORE %mask, %p :: (store (<{count} x s1>))",
        "PseudoRET",
    ]
    after = "".join(run_passes(function_text(body), "legalize", triple="riscv64").pieces())
    assert after.count("G_OR") == count - 1
