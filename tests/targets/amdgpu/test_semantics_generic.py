"""Generic MIR on AMDGPU, lane by lane."""

import subprocess
from random import Random

import pytest
from support import AMDGPU, function_text, interpret, needs_llc, parse_function

from mirtool.checks.equivalence import compare
from mirtool.execution.interpreter import NoSemanticsError, UndefinedBehaviourError

EFFECT = "G_INTRINSIC_W_SIDE_EFFECTS intrinsic(@llvm.amdgcn"
DIAMOND = f"""
bb.0:
  successors: %bb.1, %bb.2
  %x:_(s32) = COPY $vgpr0
  %two:_(s32) = G_CONSTANT i32 2
  %c:_(s1) = G_ICMP intpred(ult), %x, %two
  %go:_(s1), %mask:_(s64) = {EFFECT}.if), %c
  G_BRCOND %go, %bb.1
  G_BR %bb.2
bb.1:
  successors: %bb.2
  %y:_(s32) = G_ADD %x, %two
bb.2:
  %r:_(s32) = G_PHI %two, %bb.0, %y, %bb.1
  {EFFECT}.end.cf), %mask
  $vgpr0 = COPY %r
  SI_RETURN implicit $vgpr0
"""
INVERTED = "%t:_(s1) = G_CONSTANT i1 true\n  %skip:_(s1) = G_XOR %go, %t\n  G_BRCOND %skip, %bb.2\n  G_BR %bb.1"

# A boolean and a counter leave a loop that the lanes leave at different times; then an if and an else.
PROGRAM = """
define i32 @f(i32 %a, i32 %b) {
entry:
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %odd = phi i1 [false, %entry], [%flip, %loop]
  %flip = xor i1 %odd, true
  %next = add i32 %i, 1
  %limit = and i32 %a, 7
  %more = icmp ult i32 %i, %limit
  br i1 %more, label %loop, label %after
after:
  br i1 %flip, label %divide, label %count
divide:
  %divisor = or i32 %b, 1
  %quotient = udiv i32 %a, %divisor
  br label %end
count:
  %zeros = call i32 @llvm.ctlz.i32(i32 %b, i1 false)
  %rest = urem i32 %zeros, %next
  br label %end
end:
  %either = phi i32 [%quotient, %divide], [%rest, %count]
  %sum = add i32 %either, %next
  ret i32 %sum
}
"""
STAGES = ["before=legalizer", "after=legalizer", "before=regbankselect", "after=regbankselect", "before=prologepilog"]


def expected(a, b):
    turns = (a & 7) + 1
    return ((a // (b | 1) if turns % 2 else (32 - b.bit_length()) % turns) + turns) % 2**32


def result(code, inputs, cpu="gfx900", header=""):
    return interpret(function_text(code, header=header), inputs, cpu=cpu).results["$vgpr0"].numbers(4)[:4]


@pytest.mark.parametrize("code", [DIAMOND, DIAMOND.replace("G_BRCOND %go, %bb.1\n  G_BR %bb.2", INVERTED)])
@pytest.mark.parametrize(("inputs", "outputs"), [([0, 1, 2, 3], [2, 3, 2, 2]), ([9], [2] * 4), ([1], [3] * 4)])
def test_each_lane_takes_its_own_way(code, inputs, outputs):
    assert result(code, {"$vgpr0": inputs}) == outputs


def test_a_plain_branch_must_be_uniform():
    lines = [line for line in DIAMOND.replace("G_BRCOND %go", "G_BRCOND %c").splitlines() if EFFECT not in line]
    with pytest.raises(UndefinedBehaviourError, match="disagree"):
        result(lines, {"$vgpr0": [0, 5]})


def test_an_intrinsic_that_no_branch_tests_is_refused():
    with pytest.raises(NoSemanticsError, match="does not branch"):
        result(DIAMOND.replace("G_BRCOND %go", "G_BRCOND %c"), {"$vgpr0": [0, 5]})


@pytest.mark.parametrize(
    ("changed", "verdict"), [("G_ADD %two, %x", "proved"), ("G_OR %x, %two", "proved"), ("G_SUB %x, %two", "differs")]
)
def test_equiv_knows_which_lanes_run_an_arm(changed, verdict):
    codes = DIAMOND, DIAMOND.replace("G_ADD %x, %two", changed)
    before, after = (parse_function(function_text(code), cpu="gfx900") for code in codes)
    assert compare(before, after, proof_seconds=20).kind == verdict


@pytest.mark.parametrize(
    ("operation", "outputs"),
    [
        ("G_AMDGPU_FFBH_U32 %x", [2**32 - 1, 31, 29, 23]),
        ("G_AMDGPU_FFBL_B32 %x", [2**32 - 1, 0, 1, 8]),
        ("G_AMDGPU_UMED3 %x, %one, %two", [1, 1, 2, 2]),
        ("G_AMDGPU_CVT_F32_UBYTE1 %x", [0, 0, 0, 0x3F800000]),
        ("G_INTRINSIC intrinsic(@llvm.amdgcn.ubfe), %x, %one, %two", [0, 0, 3, 0]),
        ("G_INTRINSIC_CONVERGENT intrinsic(@llvm.amdgcn.readlane), %x, %two", [6] * 4),
        ("G_INTRINSIC_CONVERGENT intrinsic(@llvm.amdgcn.ballot), %c", [0x33333333] * 4),
        ("G_INTRINSIC intrinsic(@llvm.amdgcn.workitem.id.y)", [0, 0, 3, 0]),
    ],
)
def test_target_operations(operation, outputs):
    code = f"""
        %x:_(s32) = COPY $vgpr0
        %one:_(s32) = G_CONSTANT i32 1
        %two:_(s32) = G_CONSTANT i32 2
        %c:_(s1) = G_ICMP intpred(ult), %x, %two
        $vgpr0 = COPY %one
        %r:_(s32) = {operation}
        $vgpr0 = COPY %r
        SI_RETURN implicit $vgpr0
    """
    header = "machineFunctionInfo:\n  argumentInfo:\n    workItemIDY: { reg: '$vgpr0', mask: 6 }"
    assert result(code, {"$vgpr0": [0, 1, 6, 256]}, "gfx1030", header) == outputs


@needs_llc
@pytest.mark.parametrize(("cpu", "lanes"), [("gfx90a", 64), ("gfx1200", 32)])
@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_of_llc_computes_the_same(cpu, lanes, stage):
    command = ["llc-22", "-global-isel", f"-mtriple={AMDGPU}", f"-mcpu={cpu}", f"-stop-{stage}", "-o", "-"]
    text = subprocess.run(command, input=PROGRAM, capture_output=True, text=True, check=True).stdout
    random = Random(lanes)
    a, b = ([random.getrandbits(random.choice([3, 16, 32])) for _ in range(lanes)] for _ in range(2))
    run = interpret(text, {"$vgpr0": a, "$vgpr1": b}, cpu=cpu)
    assert run.results["$vgpr0"].numbers() == list(map(expected, a, b))
