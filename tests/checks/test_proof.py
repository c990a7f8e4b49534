import re
from random import Random

import pytest
from support import function_text, optimize, parse_function

from mirtool.checks.proof import prove
from mirtool.execution.interpreter import Interpreter

HEXAGON, GPU = {"triple": "hexagon"}, {"cpu": "gfx90a"}
EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
RETURN = "PS_jmpret $r31, implicit-def dead $pc, implicit $r0"
STACK = "tracksRegLiveness: true\nstack: [{id: 0, size: 4, alignment: 4}]"


def attempt(before, after, target=HEXAGON, seconds=60):
    return prove(parse_function(before, **target), parse_function(after, **target), seconds)


def outcome(text, inputs, target):
    run = Interpreter(parse_function(text, **target), inputs)
    run.run()
    lanes = [lane for lane in range(run.wave_size or 1) if run.active().lane(lane)]
    return {name: [value.lane(lane) for lane in lanes] for name, value in run.results.items()}


def generic(code, **header):
    lines = ["%x:_(s32) = COPY $r0", "%y:_(s32) = COPY $r1", "%p:_(p0) = COPY $r2", "%q:_(p0) = COPY $r3"]
    lines += [f"%c{number}:_(s32) = G_CONSTANT i32 {number}" for number in (0, 1, 8, 305419896)]
    lines += [re.sub(r"^(%\w+) =", r"\1:_(s32) =", line) for line in code.split("; ")]
    return function_text(["bb.0:", *lines, "$r0 = COPY %r", RETURN], **header)


STORE_P, STORE_Q = "G_STORE %x, %p :: (store (s32))", "G_STORE %y, %q :: (store (s32))"
LOAD_P, LOAD_Q = "%r = G_LOAD %p :: (load (s32))", "%r = G_LOAD %q :: (load (s32))"
VOLATILE_P, VOLATILE_Q = (f"%v{name} = G_LOAD %{name} :: (volatile load (s32))" for name in "pq")
SAME = "%r = COPY %x"
DIAMOND = (
    "%c:_(s1) = G_ICMP intpred(ult), %x, %y; G_BRCOND %c, %bb.2; G_BR %bb.1; bb.1:; G_BR %bb.3; bb.2:; G_BR %bb.3; "
    "bb.3:; successors:; %r = G_PHI %x, %bb.2, %y, %bb.1"
)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("%r = G_MUL %x, %c8", "%a = G_ADD %x, %x; %b = G_ADD %a, %a; %r = G_ADD %b, %b"),
        ("%a = G_XOR %x, %y; %r = G_XOR %a, %y", SAME),
        (DIAMOND, "%r = G_UMIN %x, %y"),
        (f"{STORE_P}; {LOAD_P}", f"{STORE_P}; {SAME}"),
        (f"G_STORE %y, %p :: (store (s32)); {STORE_P}; {SAME}", f"{STORE_P}; {SAME}"),
    ],
)
def test_equal_functions_are_proved_both_ways(first, second):
    assert attempt(generic(first), generic(second)).proved
    assert attempt(generic(second), generic(first)).proved


@pytest.mark.parametrize(
    ("loose", "strict"),
    [
        ("%r = nsw G_ADD %x, %y", "%r = G_ADD %x, %y"),
        (f"%d = G_UDIV %x, %y; {SAME}", SAME),
        ("%u = G_IMPLICIT_DEF; %r = G_ADD %u, %x", "%r = COPY %y"),
        ("%t:_(s8) = G_TRUNC %x; %r = G_ANYEXT %t", "%t:_(s8) = G_TRUNC %x; %r = G_SEXT %t"),
        ("%s = G_SHL %x, %y; %r = G_FREEZE %s", "%k = G_CONSTANT i32 31; %m = G_AND %y, %k; %r = G_SHL %x, %m"),
    ],
)
def test_refinement_goes_one_way(loose, strict):
    assert attempt(generic(loose), generic(strict)).proved
    assert not attempt(generic(strict), generic(loose)).proved


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{STORE_P}; {STORE_Q}; {SAME}", f"{STORE_Q}; {STORE_P}; {SAME}"),
        (f"{STORE_P}; {LOAD_Q}", f"{LOAD_Q}; {STORE_P}"),
        (f"{STORE_P}; {SAME}", SAME),
        (f"{VOLATILE_P}; {VOLATILE_Q}; {SAME}", f"{VOLATILE_Q}; {VOLATILE_P}; {SAME}"),
        (f"{VOLATILE_Q}; {STORE_P}; {SAME}", f"{STORE_P}; {VOLATILE_Q}; {SAME}"),
        (f"{VOLATILE_Q}; {LOAD_P}", f"{LOAD_P}; {VOLATILE_Q}"),
        ("%g:_(p0) = G_GLOBAL_VALUE @g; %a = G_PTRTOINT %g; %r = G_AND %a, %c8", "%r = COPY %c0"),
        ("%r = G_FADD %x, %y", "%r = G_FSUB %x, %y"),
        (DIAMOND, "%r = G_SMIN %x, %y"),
    ],
)
def test_different_functions_are_not_proved(first, second):
    assert attempt(generic(first), generic(first)).proved
    assert not attempt(generic(first), generic(second)).proved
    assert not attempt(generic(second), generic(first)).proved


def test_the_own_stack_is_no_result():
    spill = (
        f"%s:_(p0) = G_FRAME_INDEX %stack.0; G_STORE %y, %s :: (store (s32)); {STORE_P}; %r = G_LOAD %s :: (load (s32))"
    )
    assert attempt(generic(f"{STORE_P}; %r = COPY %y"), generic(spill, header=STACK)).proved
    assert not attempt(generic(f"{STORE_P}; {SAME}"), generic(spill, header=STACK)).proved


@pytest.mark.parametrize(("bits", "factor", "shift"), [(8, 171, 9), (16, 43691, 17)])
def test_division_by_a_constant(bits, factor, shift):
    narrow = f"%t:_(s{bits}) = G_TRUNC %x"
    divide = f"{narrow}; %k:_(s{bits}) = G_CONSTANT i{bits} 3; %d:_(s{bits}) = G_UDIV %t, %k; %r = G_ZEXT %d"
    multiply = f"{narrow}; %w = G_ZEXT %t; %k = G_CONSTANT i32 {{}}; %m = G_MUL %w, %k; %s = G_CONSTANT i32 {shift}; %r = G_LSHR %m, %s"
    assert attempt(generic(divide), generic(multiply.format(factor))).proved
    assert attempt(generic(divide), generic(multiply.format(factor - 1))).counterexample


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (generic(f"{SAME}; bb.1:; %c:_(s1) = G_TRUNC %x; G_BRCOND %c, %bb.1; bb.2:"), "loop"),
        (generic(f"{SAME}; NO_SUCH_OPCODE"), "NO_SUCH_OPCODE"),
        (function_text("%0:intregs = COPY $r1"), "no result"),
        (generic("; ".join([SAME, *["KILL %x"] * 5000])), "too large"),
    ],
    ids=lambda value: value[:14],
)
def test_what_is_out_of_reach_has_its_reason(text, reason):
    proof = attempt(text, text)
    assert not proof.proved and reason in proof.reason


def hexagon(*lines):
    return function_text(["%x:intregs = COPY $r0", *lines, "$r0 = COPY %r", RETURN])


def gpu(*lines):
    start = ["bb.0:", "%x:vgpr_32 = COPY $vgpr0", "%y:vgpr_32 = COPY $vgpr1"]
    return function_text([*start, *lines, "$vgpr0 = COPY %r", "SI_RETURN implicit $vgpr0"])


def divergent(*inside):
    return gpu(
        "%k:sreg_32 = S_MOV_B32 40",
        "%c:sreg_64 = V_CMP_LT_U32_e64 %k, %y, implicit $exec",
        f"%m:sreg_64 = SI_IF %c, %bb.2, {EFFECTS}",
        "S_BRANCH %bb.1",
        "bb.1:",
        *inside,
        "bb.2:",
        "%r:vgpr_32 = PHI %y, %bb.0, %v, %bb.1",
        f"SI_END_CF %m, {EFFECTS}",
    )


RARE = (
    "%n:sreg_32 = S_MOV_B32 305419896",
    "%e:sreg_64_xexec = V_CMP_EQ_U32_e64 %n, %x, implicit $exec",
    "%v:vgpr_32 = V_CNDMASK_B32_e64 0, %x, 0, 1, %e, implicit $exec",
)
KERNEL = divergent(
    "%n:vgpr_32 = V_MOV_B32_e32 7, implicit $exec",
    "%a:vgpr_32 = V_ADD_U32_e64 %n, %x, 0, implicit $exec",
    "%b:vgpr_32 = V_XOR_B32_e64 %a, %y, implicit $exec",
    "%e:sreg_64_xexec = V_CMP_GT_I32_e64 %b, %n, implicit $exec",
    "%v:vgpr_32 = V_CNDMASK_B32_e64 0, %a, 0, %b, %e, implicit $exec",
)


@pytest.mark.parametrize(
    ("before", "after", "target"),
    [
        (generic(SAME), generic("%e:_(s1) = G_ICMP intpred(eq), %x, %c305419896; %r = G_SELECT %e, %c1, %x"), HEXAGON),
        (
            hexagon("%r:intregs = COPY %x"),
            hexagon("%e:predregs = C2_cmpeqi %x, 305419896", "%r:intregs = C2_muxri %e, 1, %x"),
            HEXAGON,
        ),
        (gpu("%r:vgpr_32 = COPY %x"), gpu(*RARE, "%r:vgpr_32 = COPY %v"), GPU),
        (divergent("%v:vgpr_32 = COPY %x"), divergent(*RARE), GPU),
    ],
    ids=["generic", "hexagon", "amdgpu", "divergent"],
)
def test_a_fault_on_one_input_is_found(before, after, target):
    inputs = attempt(before, after, target).counterexample
    assert [305419896] in inputs.values()
    assert outcome(before, inputs, target) != outcome(after, inputs, target)


@pytest.mark.parametrize("passes", ["fold,dce", "lower-cf", "fold,dce,lower-cf", "fold,dce,phi-elim,lower-cf"])
def test_the_passes_are_proved(passes):
    after = optimize(KERNEL, passes, **GPU)
    assert after != KERNEL
    assert attempt(KERNEL, after, GPU).proved


def count_of(compare):
    return gpu(
        f"%c:sreg_64 = {compare}, implicit $exec",
        "%n:sreg_32 = S_BCNT1_I32_B64 %c, implicit-def $scc",
        "%r:vgpr_32 = COPY %n",
    )


def test_ballots_are_equal_only_if_their_conditions_are():
    before = count_of("V_CMP_LT_U32_e64 %x, 8")
    assert attempt(before, count_of("V_CMP_LE_U32_e64 %x, 7"), GPU).proved
    assert not attempt(before, count_of("V_CMP_LE_U32_e64 %x, 8"), GPU).proved


@pytest.mark.parametrize("read", ["V_READFIRSTLANE_B32 %x, implicit $exec", "V_READLANE_B32 %x, 3"])
def test_another_lane_is_not_this_lane(read):
    across = gpu(f"%s:sreg_32_xm0 = {read}", "%r:vgpr_32 = COPY %s")
    assert attempt(across, across, GPU).proved
    assert not attempt(across, gpu("%r:vgpr_32 = COPY %x"), GPU).proved
    assert not attempt(across, across.replace("_B32 %x", "_B32 %y"), GPU).proved


def test_another_lane_may_store_to_the_same_place():
    store = "DS_WRITE_B32_gfx9 %x, %y, 0, 0, implicit $exec"
    before = gpu(store, "%r:vgpr_32 = DS_READ_B32_gfx9 %x, 0, 0, implicit $exec")
    assert attempt(before, before, GPU).proved
    assert not attempt(before, gpu(store, "%r:vgpr_32 = COPY %y"), GPU).proved


def test_exec_must_be_restored():
    after = optimize(KERNEL, "lower-cf", **GPU)
    assert not attempt(KERNEL, re.sub(r".*\$exec = S_OR_B64.*\n", "", after), GPU).proved


SWAPS = [("ADD", "SUB"), ("XOR", "OR"), ("GT_I32", "GT_U32"), ("LT_U32", "LE_U32"), (" 7,", " 6,"), ("40", "41"), ("%x,", "%y,"),
         ("%y,", "%x,"), ("%a,", "%x,"), ("S_AND_B64", "S_OR_B64"), ("S_OR_B64", "S_AND_B64"), ("EXECZ", "EXECNZ")]  # fmt: skip


def test_no_mutant_that_a_run_tells_apart_is_proved():
    random, lowered, different = Random(1), optimize(KERNEL, "fold,dce,lower-cf", **GPU), 0
    numbers = [0, 1, 6, 7, 40, 41, 42, 2**31, 2**32 - 1]
    inputs = {name: random.choices(numbers, k=64) for name in ("$vgpr0", "$vgpr1")}
    for old, new in SWAPS:
        for found in re.finditer(re.escape(old), lowered):
            mutant = lowered[: found.start()] + new + lowered[found.end() :]
            if outcome(KERNEL, inputs, GPU) != outcome(mutant, inputs, GPU):
                different += 1
                assert not attempt(KERNEL, mutant, GPU).proved, mutant
    assert different >= 10
