import pytest
from support import SHARED, function_text, interpret, llc, needs_llc, needs_shared, optimize

from mirtool.execution.interpreter import NoSemanticsError

EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"

# Odd lanes give x + 100. Even lanes go round a loop until its counter reaches x, and keep that counter.
DIVERGENT = """
bb.0:
  successors: %bb.1, %bb.2
  liveins: $vgpr0
  %x:vgpr_32 = COPY $vgpr0
  %low:vgpr_32 = V_AND_B32_e64 1, %x, implicit $exec
  %odd:MASK = V_CMP_EQ_U32_e64 1, %low, implicit $exec
  %unset:vgpr_32 = IMPLICIT_DEF
  %waiting:MASK = SI_IF %odd, %bb.2, EFFECTS
  S_BRANCH %bb.1
bb.1:
  %hundred:sreg_32 = S_MOV_B32 100
  %nothing:vgpr_32 = IMPLICIT_DEF
  %sum:vgpr_32 = V_ADD_U32_e64 %hundred, %x, 0, implicit $exec
bb.2:
  successors: %bb.3, %bb.6
  %first:vgpr_32 = PHI %unset, %bb.0, %sum, %bb.1
  %limit:vgpr_32 = PHI %x, %bb.0, %nothing, %bb.1
  %finished:MASK = SI_ELSE %waiting, %bb.6, EFFECTS
  S_BRANCH %bb.3
bb.3:
  %none:MASK = S_MOV_BITS 0
  %zero:sreg_32 = S_MOV_B32 0
bb.4:
  successors: %bb.5, %bb.4
  %gone:MASK = PHI %none, %bb.3, %left, %bb.4
  %i:sreg_32 = PHI %zero, %bb.3, %next, %bb.4
  %mine:vgpr_32 = COPY %i, implicit $exec
  %next:sreg_32 = S_ADD_I32 %i, 1, implicit-def dead $scc
  %done:MASK = V_CMP_EQ_U32_e64 %i, %limit, implicit $exec
  %left:MASK = SI_IF_BREAK %done, %gone, implicit-def dead $scc
  SI_LOOP %left, %bb.4, EFFECTS
  S_BRANCH %bb.5
bb.5:
  %all:MASK = PHI %left, %bb.4
  %kept:vgpr_32 = PHI %mine, %bb.4
  SI_END_CF %all, EFFECTS
bb.6:
  %result:vgpr_32 = PHI %first, %bb.2, %kept, %bb.5
  SI_END_CF %finished, EFFECTS
  $vgpr0 = COPY %result
  SI_RETURN implicit $vgpr0
"""
WAVES = pytest.mark.parametrize(("cpu", "lanes"), [("gfx90a", 64), ("gfx1100", 32)])


def divergent(lanes):
    mask = "sreg_64" if lanes == 64 else "sreg_32"
    return function_text(DIVERGENT.replace("MASK", mask).replace("BITS", f"B{lanes}").replace("EFFECTS", EFFECTS))


def check_divergent(text, cpu):
    for given, expected in [([4, 1, 0, 3], [4, 101, 0, 103]), ([5] * 4, [105] * 4), ([2] * 4, [2] * 4)]:
        assert interpret(text, {"$vgpr0": given}, cpu=cpu).results["$vgpr0"].numbers(4)[:4] == expected
    partial = interpret(text, {"$vgpr0": [4, 1, 0, 3], "$exec": 0b0111}, cpu=cpu)
    assert partial.results["$vgpr0"].numbers()[:4] == [4, 101, 0, 3]
    assert partial.read(partial.exec_name).numbers() == [0b0111]


@WAVES
@pytest.mark.parametrize("passes", ["", "phi-elim", "phi-elim,lower-cf", "fold,dce,phi-elim,lower-cf"])
def test_all_our_forms_agree(cpu, lanes, passes):
    check_divergent(optimize(divergent(lanes), passes, cpu=cpu) if passes else divergent(lanes), cpu)


@needs_llc
@WAVES
@pytest.mark.parametrize(
    "stop", ["si-lower-control-flow", "twoaddressinstruction", "prologepilog", "branch-relaxation"]
)
def test_all_of_llcs_forms_agree(cpu, lanes, stop):
    check_divergent(llc(divergent(lanes), "-start-before=detect-dead-lanes", f"-stop-before={stop}", cpu=cpu), cpu)


@pytest.mark.parametrize(
    ("branch", "register"),
    [("SCC1", "$scc"), ("VCCNZ", "$vcc_lo"), ("EXECNZ", "$exec_lo"), ("SCC0", "$scc"), ("VCCZ", "$vcc_lo")],
)
@pytest.mark.parametrize("given", [0, 1])
def test_a_branch_tests_only_the_waves_lanes(branch, register, given):
    text = function_text(["bb.0:", f"S_CBRANCH_{branch} %bb.2", "bb.1:", "$sgpr0 = S_MOV_B32 0", "bb.2:", "S_ENDPGM 0"])
    finished = interpret(text, {register: given, "$vcc_hi": 1, "$exec_hi": 1, "$sgpr0": 1}, cpu="gfx1030")
    assert finished.read("$sgpr0").numbers() == [given if branch.endswith(("1", "NZ")) else 1 - given]


def test_a_pseudo_branches_after_the_copies_that_follow_it():
    lines = [f"%m:sreg_64 = SI_IF 0, %bb.2, {EFFECTS}", "$vcc = S_MOV_B64_term %m", "S_BRANCH %bb.1"]
    text = function_text(["bb.0:", *lines, "bb.1:", "$vcc = S_MOV_B64 0", "bb.2:", "S_ENDPGM 0"])
    assert interpret(text, {"$exec": 5}, cpu="gfx900").read("$vcc").numbers() == [5]


@pytest.mark.parametrize(("before", "written"), [("S_NOP 0", [7, 7]), ("$vcc = S_MOV_B64 2", [7, 0])])
def test_lanes_come_on_at_the_top_unless_the_block_makes_their_mask(before, written):
    text = function_text([before, "$vgpr0 = COPY $sgpr0", f"SI_END_CF $vcc, {EFFECTS}"])
    finished = interpret(text, {"$exec": 1, "$vcc": 2, "$vgpr0": 0, "$sgpr0": 7}, cpu="gfx900")
    assert finished.read("$vgpr0").numbers()[:2] == written


def test_fences_are_effects_and_waits_are_not():
    finished = interpret(function_text(["S_WAITCNT 0", "ATOMIC_FENCE 5, 2", "S_NOP 1", "S_BARRIER"]), cpu="gfx900")
    fence, barrier = [effect.name for effect in finished.effects]
    assert "fence" in fence and barrier == "S_BARRIER"


def test_a_mask_of_another_wave_size_is_refused():
    with pytest.raises(NoSemanticsError, match="32 lanes"):
        interpret(divergent(64), cpu="gfx1100")


@needs_shared
@pytest.mark.parametrize(
    ("trap", "passes", "given", "expected"),
    [
        ("copy-in-divergent-loop", "fold,dce", [0, 1, 2, 3], [0, 3, 6, 9]),
        ("break-under-inactive-lanes", "lower-cf", [1, 50], [1, 59]),
        ("high-half-of-constant", "fold,dce", [1], [6]),
        ("phis-that-swap", "phi-elim", [10], [4294967289]),
    ],
)
def test_a_trap_has_its_stated_result(trap, passes, given, expected):
    def result(text):
        finished = interpret(text, {"$vgpr0": given, "$vgpr1": 3}, cpu="gfx90a")
        return finished.results["$vgpr0"].numbers(len(given))[: len(given)]

    right, wrong = ((SHARED / "traps" / f"{trap}{suffix}.mir").read_text() for suffix in ("", ".wrong"))
    assert result(right) == result(optimize(right, passes, cpu="gfx90a")) == expected
    assert result(wrong) != expected
