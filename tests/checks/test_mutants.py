"""A sample of tools/mutants.py, and the kinds of fault that it has found."""

import platform
from collections import Counter

import pytest
from field_changes import CHANGES
from mutants import Subject
from support import function_text, needs, parse_function
from toolchain import TARGETS

from mirtool.checks.equivalence import compare

SAMPLE = [
    ("x86-64", "allocated"),
    ("aarch64", "generic"),
    ("riscv64", "framed"),
    ("hexagon", "selected"),
    ("gfx90a", "finished"),
    ("gfx1100", "selected"),
]


@needs("clang-22", "llc-22", "ld.lld-22", *filter(None, (target.emulator for target in TARGETS.values())))
@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x86-64 Linux")
@pytest.mark.parametrize(("target", "stage"), SAMPLE)
def test_no_mutant_that_runs_differently_passes(target, stage, tmp_path):
    tally = Counter()
    for seed in range(10):
        assert not [*Subject(target, seed, tmp_path).false_yeses(stage, [*CHANGES], 8, tally)]
        if tally["differs"] + tally["unchecked"]:
            return
    pytest.fail(f"no mutant ran differently: {tally}")


def verdict(code, old, new, **target):
    before, after = (parse_function(function_text(code.replace("TARGET", to)), **target) for to in (old, new))
    return compare(before, after, proof_seconds=0)


RARE_BRANCH = """
    bb.0:
      liveins: $w0
      %0:_(s32) = COPY $w0
      %1:_(s32) = G_MUL %0, %0
      %2:_(s32) = G_CONSTANT i32 1522756
      %3:_(s1) = G_ICMP intpred(PREDICATE), %1, %2
      G_BRCOND %3, TARGET
      G_BR %bb.1
    bb.1:
      $w0 = COPY %0
      RET_ReallyLR implicit $w0
    bb.2:
      $w0 = COPY RESULT
      RET_ReallyLR implicit $w0
    bb.3:
      $w0 = COPY %0
      RET_ReallyLR implicit $w0
"""


def test_a_new_target_counts_once_the_branch_is_taken():
    rare = RARE_BRANCH.replace("PREDICATE", "eq").replace("RESULT", "%1")
    assert verdict(rare, "%bb.3", "%bb.2", triple="aarch64").kind in ("unchecked", "differs")
    common = RARE_BRANCH.replace("PREDICATE", "ult").replace("RESULT", "%0")
    assert verdict(common, "%bb.3", "%bb.2", triple="aarch64").kind == "tested"


def test_a_pseudo_may_not_branch_past_its_successors():
    code = """
        bb.0:
          successors: %bb.1, %bb.2
          liveins: $vgpr0
          %0:sreg_64 = V_CMP_EQ_U32_e64 0, $vgpr0, implicit $exec
          %1:sreg_64 = SI_IF %0, TARGET, implicit-def $exec, implicit-def $scc, implicit $exec
          S_BRANCH %bb.1
        bb.1:
          S_NOP 0
        bb.2:
          S_NOP 0
        bb.3:
          SI_END_CF %1, implicit-def $exec, implicit-def $scc, implicit $exec
          $vgpr0 = V_MOV_B32_e32 1, implicit $exec
          SI_RETURN implicit $vgpr0
    """
    assert "no successor" in verdict(code, "%bb.2", "%bb.3", cpu="gfx90a").detail


def test_a_hardware_loop_may_not_start_elsewhere():
    code = """
        bb.0:
          liveins: $r0, $r31
          J2_loop0i TARGET, 3, implicit-def $lc0, implicit-def $sa0, implicit-def $usr
        bb.1:
          successors: %bb.1, %bb.2
          liveins: $r0, $r31, $lc0, $sa0
          $r0 = A2_addi $r0, 1
          ENDLOOP0 %bb.1, implicit-def $pc, implicit-def $lc0, implicit $sa0, implicit $lc0
        bb.2:
          liveins: $r0, $r31
          PS_jmpret $r31, implicit-def dead $pc, implicit $r0
    """
    assert verdict(code, "%bb.1", "%bb.2", triple="hexagon").kind in ("unchecked", "differs")
    assert verdict(code, "%bb.1", "%bb.1", triple="hexagon").kind == "proved"


def test_a_changed_jump_table_entry_does_not_pass():
    code = """
        bb.0:
          successors: %bb.1, %bb.2
          liveins: $x0
          %0:_(s64) = G_CONSTANT i64 0
          %1:_(p0) = G_JUMP_TABLE %jump-table.0
          G_BRJT %1(p0), %jump-table.0, %0(s64)
        bb.1:
          RET_ReallyLR
        bb.2:
          RET_ReallyLR
    """
    header = "jumpTable:\n  kind: block-address\n  entries:\n    - id: 0\n      blocks: ['%bb.1', '%bb.2', '%bb.{}']"
    before, after = (parse_function(function_text(code, header=header.format(n)), triple="aarch64") for n in (1, 2))
    assert "leads to other blocks" in compare(before, after, proof_seconds=0).detail
