"""The tracker, the queries and `analyze bits` on small functions."""

import json

import pytest
from support import cli, function_text, parse_function

from mirtool.analysis.bits import BitQueries, BitTracker, Ref
from mirtool.cli.analyses import bits

ARM, GPU = {"triple": "aarch64"}, {"cpu": "gfx90a"}


def parse(code, target=ARM):
    return parse_function(function_text(code), **target)


def shown(code, target=ARM):
    return dict(bits.rows(bits.measure(parse(code, target))))


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("G_LSHR %0, %1", "[0-23]=%0[8-31] [24-31]=0"),
        ("G_ASHR %0, %1", "[0-23]=%0[8-31] [24-31]=%0[31]"),
        ("G_ROTR %0, %1", "[0-23]=%0[8-31] [24-31]=%0[0-7]"),
        ("G_MUL %0, %1", "[0-2]=0 [3-31]=%0[0-28]"),
        ("nuw nsw G_ADD %0, %1", "[0-2]=%0[0-2] [3-31]=?"),
        ("G_CTPOP %0", "[0-5]=? [6-31]=0"),
        ("G_ZEXTLOAD %2 :: (load (s8))", "[0-7]=? [8-31]=0"),
        ("G_SEXTLOAD %2 :: (load (s8))", "[0-7]=? [8-31]=%3[7]"),
        ("G_LOAD %2 :: (load (s8))", "[0-31]=?"),
        ("G_ASSERT_ZEXT %0, 8", "[0-7]=%0[0-7] [8-31]=0"),
        ("G_ASSERT_SEXT %0, 8", "[0-7]=%0[0-7] [8-31]=%0[7]"),
        ("G_ASSERT_ALIGN %0, 4", "[0-1]=0 [2-31]=%0[2-31]"),
        ("G_FREEZE %0", "[0-31]=?"),
        ("G_READCYCLECOUNTER", "[0-31]=?"),
    ],
)
def test_one_instruction(operation, expected):
    code = ["%0:_(s32) = COPY $w0", "%1:_(s32) = G_CONSTANT i32 8", "%2:_(p0) = COPY $x1", f"%3:_(s32) = {operation}"]
    assert shown(code)["%3"] == expected


LOOP = """
    bb.0:
      %0:_(s32) = COPY $w0
      %1:_(s32) = G_CONSTANT i32 0
      %2:_(s32) = G_CONSTANT i32 4
    bb.1:
      %3:_(s32) = G_PHI %1, %bb.0, %5, %bb.3
      %4:_(s32) = G_PHI %0, %bb.0, %8, %bb.3
      %9:_(s32) = G_PHI %1, %bb.0, %3, %bb.3
      %5:_(s32) = G_ADD %3, %2
      %6:_(s1) = G_TRUNC %5
      G_BRCOND %6, %bb.2
      G_BR %bb.3
    bb.2:
      %7:_(s32) = COPY $w1
    bb.3:
      %8:_(s32) = G_PHI %4, %bb.1, %7, %bb.2
      G_BR %bb.1
"""


def test_loops_are_optimistic_and_dead_edges_do_not_count():
    found = shown(LOOP)
    assert (found["%3"], found["%4"], found["unreachable"]) == ("[0-1]=0 [2-31]=?", "[0-31]=%0[0-31]", "bb.2")
    assert found["%9"] == "[0-1]=0 [2-31]=?"  # the counter of the iteration before


def test_a_branch_on_an_unknown_bit_keeps_both_edges():
    found = shown(LOOP.replace("i32 4", "i32 3"))
    assert "unreachable" not in found
    assert found["%4"] == "[0-31]=?"


@pytest.mark.parametrize(("between", "dead"), [("S_NOP 0", "bb.1"), ("$scc = IMPLICIT_DEF", None), ("NEW_OP", None)])
def test_scalar_branches(between, dead):
    code = f"""
        bb.0:
          %0:sreg_32 = S_MOV_B32 1
          S_CMP_EQ_U32 %0, 1, implicit-def $scc
          {between}
          S_CBRANCH_SCC1 %bb.2, implicit $scc
        bb.1:
          S_NOP 0
        bb.2:
          S_ENDPGM 0
    """
    assert shown(code, GPU).get("unreachable") == dead


def test_lanes_do_not_follow_a_scalar_that_a_loop_changes():
    code = """
        bb.0:
          %0:sreg_32 = COPY $sgpr0
          %1:vgpr_32 = COPY %0
          %5:vgpr_32 = V_MOV_B32_e32 7, implicit $exec
          %6:sreg_32_xm0 = V_READLANE_B32 %5, 3
        bb.1:
          %2:sreg_32 = PHI %0, %bb.0, %3, %bb.1
          %3:sreg_32 = S_ADD_I32 %2, 1, implicit-def $scc
          %4:vgpr_32 = COPY %3
          S_CBRANCH_EXECNZ %bb.1, implicit $exec
        bb.2:
          S_ENDPGM 0
    """
    tracker = BitTracker(parse(code, GPU))
    assert [tracker.cell(name)[0] for name in ("%1", "%4", "%6")] == [Ref("%0", 0), Ref("%4", 0), Ref("%6", 0)]


def test_queries_by_element_and_after_a_change():
    function = parse(
        """
        %0:_(s8) = G_CONSTANT i8 3
        %1:_(s8) = G_CONSTANT i8 -7
        %2:_(<2 x s8>) = G_BUILD_VECTOR %0, %1
        %3:_(s32) = COPY $w0
        %4:_(s32) = G_SEXT_INREG %3, 8
        %5:_(s32) = G_ADD %4, %4
        $w0 = COPY %5
        """
    )
    queries = BitQueries(function)
    assert (queries.known("%2"), queries.known("%2", elements=[0]).value) == ((8, 4, 1), 3)
    assert (queries.sign_bits("%2"), queries.sign_bits("%5"), queries.demanded("%3")) == (5, 24, 0xFF)
    function.registers.definition("%5").set_operand(2, function.registers.definition("%4").operands[1])
    assert (queries.sign_bits("%5"), queries.demanded("%3")) == (1, 0xFFFFFFFF)


def test_a_mask_is_demanded_although_exec_is_marked_dead():
    code = [
        "%0:sreg_64 = COPY $sgpr0_sgpr1",
        "SI_END_CF %0, implicit-def dead $exec, implicit-def $scc, implicit $exec",
    ]
    assert BitQueries(parse(code, GPU)).demanded("%0") == 2**64 - 1


def test_json():
    text = function_text(["%0:_(s8) = COPY $b0", "%1:_(s16) = G_ZEXT %0"])
    [record] = json.loads(cli("analyze", "bits", "--json", "-", input=text).stdout)["functions"]
    assert record["registers"]["%1"] == [
        {"low": 0, "high": 7, "value": {"register": "%0", "low": 0, "high": 7}},
        {"low": 8, "high": 15, "value": 0},
    ]
