"""Frame indices, globals, parts of sequences, lane reads and debug values."""

import random

import pytest
from support import body, function_text, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare

HEADER = """
    tracksRegLiveness: true
    stack:
    - { id: 0, size: 400, alignment: 4 }
    - { id: 1, size: 4, alignment: 4 }
    machineFunctionInfo:
      scratchRSrcReg: '$sgpr0_sgpr1_sgpr2_sgpr3'
      stackPtrOffsetReg: '$sgpr32'
"""
MODULE = "--- |\n  @g = external addrspace(3) global i32\n  define void @f() { ret void }\n...\n"
LIVE_IN = "liveins: $vgpr0, $vgpr1, $vgpr2_vgpr3, $sgpr4, $sgpr6_sgpr7, $sgpr8_sgpr9_sgpr10_sgpr11"
INPUTS = [
    "%x:vgpr_32 = COPY $vgpr0",
    "%y:vgpr_32 = COPY $vgpr1",
    "%xx:vreg_64 = COPY $vgpr2_vgpr3",
    "%s:sreg_32 = COPY $sgpr4",
    "%ss:sreg_64 = COPY $sgpr6_sgpr7",
]
EXEC = ", implicit $exec"
SCC = ", implicit-def dead $scc"
SCRATCH = EXEC + ", implicit $flat_scr"
STACK = "$sgpr0_sgpr1_sgpr2_sgpr3"
GLOBAL = "target-flags(amdgpu-abs32-lo) @g"
S_FRAME, V_FRAME = "%k:sreg_32 = S_MOV_B32 %stack.1", "%k:vgpr_32 = V_MOV_B32_e32 %stack.1" + EXEC
S_GLOBAL = f"%k:sreg_32 = S_MOV_B32 {GLOBAL}"
BROADCAST = "%v:vgpr_32 = COPY %s"
FIRST_LANE = "%r:sreg_32_xm0 = V_READFIRSTLANE_B32 %v" + EXEC
FRAME_PLACE = ["%a:sreg_32 = S_ADD_I32 %stack.0, 8" + SCC, "%r:vgpr_32 = COPY %a"]
PACKED_ADD = "%r:vgpr_32 = V_PK_ADD_U16 8, %x, 8, %v, 0, 0, 0, 0, 0" + EXEC
PAIR = "%p:vreg_64 = REG_SEQUENCE %x, %subreg.sub0, %y, %subreg.sub1"


def text_of(lines):
    return MODULE + function_text([LIVE_IN, *INPUTS, *lines, "S_ENDPGM 0, implicit %r"], header=HEADER)


def fold(lines, cpu="gfx900", passes="fold"):
    return [line for line in body(optimize(text_of(lines), passes, cpu=cpu))[:-1] if line not in INPUTS]


def assert_same_meaning(lines, cpu):
    before = text_of(lines)
    sides = (parse_function(text, cpu=cpu) for text in (before, optimize(before, "fold", cpu=cpu)))
    verdict = compare(*sides, proof_seconds=0)
    assert verdict.kind not in ("differs", "unchecked"), verdict


def taking(rule, cpu, move, user, address="%stack.1"):
    return rule, cpu, [move, user], [user.replace("%k", address)]


FOLDED = [
    taking("frame-index", "gfx900", S_FRAME, "%r:sreg_32 = S_AND_B32 %k, %s" + SCC),
    taking("frame-index", "gfx900", S_FRAME, "%r:sreg_32 = S_ADD_I32 %k, 1000" + SCC),
    taking("frame-index", "gfx900", V_FRAME, "%r:vgpr_32 = V_ADD_U32_e64 %x, %k, 0" + EXEC),
    taking("frame-index", "gfx900", V_FRAME, "%r:vgpr_32 = V_ADD_U32_e32 1000, %k" + EXEC),
    taking("frame-index", "gfx1100", V_FRAME, "%r:vgpr_32 = V_OR_B32_e64 4, %k" + EXEC),
    taking("global-address", "gfx900", S_GLOBAL, "%r:vgpr_32 = V_ADD_U32_e32 %k, %x" + EXEC, GLOBAL),
    taking("global-address", "gfx1100", S_GLOBAL, "%r:vgpr_32 = V_ADD_U32_e64 %s, %k, 0" + EXEC, GLOBAL),
    taking("stack-access", "gfx900", V_FRAME, f"%r:vgpr_32 = BUFFER_LOAD_DWORD_OFFEN %k, {STACK}, 0, 0, 0, 0{EXEC}"),
    taking("stack-access", "gfx1100", S_FRAME, "%r:vgpr_32 = SCRATCH_LOAD_DWORD_SADDR %k, 0, 0" + SCRATCH),
    (
        "stack-access",
        "gfx1100",
        [V_FRAME, "%r:vgpr_32 = SCRATCH_LOAD_DWORD %k, 0, 0" + SCRATCH],
        ["%r:vgpr_32 = SCRATCH_LOAD_DWORD_SADDR %stack.1, 0, 0" + SCRATCH],
    ),
    ("copy-of-address", "gfx900", [S_FRAME, "%r:vgpr_32 = COPY %k"], ["%r:vgpr_32 = V_MOV_B32_e32 %stack.1" + EXEC]),
    (
        "copy-of-constant",
        "gfx900",
        ["%k:sreg_32 = S_MOV_B32 7", "$m0 = COPY %k", "%r:sreg_32 = COPY $m0"],
        ["$m0 = S_MOV_B32 7", "%r:sreg_32 = COPY $m0"],
    ),
    ("vector-frame-add", "gfx900", FRAME_PLACE, ["%r:vgpr_32 = V_ADD_U32_e32 8, %stack.0" + EXEC]),
    ("scalar-copy", "gfx900", [BROADCAST, PACKED_ADD], [PACKED_ADD.replace("%v", "%s")]),
    ("uniform-lane-read", "gfx900", [BROADCAST, FIRST_LANE], ["%r:sreg_32_xm0 = COPY %s"]),
    (
        "uniform-lane-read",
        "gfx900",
        ["%v:vreg_64 = COPY %ss", FIRST_LANE.replace("%v", "%v.sub1")],
        ["%r:sreg_32_xm0 = COPY %ss.sub1"],
    ),
    (
        "uniform-lane-read",
        "gfx900",
        ["%v:vgpr_32 = V_MOV_B32_e32 1000" + EXEC, "%r:sreg_32_xm0 = V_READLANE_B32 %v, 3"],
        ["%r:sreg_32_xm0 = S_MOV_B32 1000"],
    ),
    ("uniform-lane-read", "gfx900", [V_FRAME, FIRST_LANE.replace("%v", "%k")], ["%r:sreg_32_xm0 = S_MOV_B32 %stack.1"]),
    (
        "sequence-part",
        "gfx900",
        [PAIR, "%r:vgpr_32 = V_NOT_B32_e32 %p.sub1" + EXEC],
        ["%r:vgpr_32 = V_NOT_B32_e32 %y" + EXEC],
    ),
    (
        "sequence-part",
        "gfx900",
        ["%p:vreg_96 = REG_SEQUENCE %x, %subreg.sub0, %xx, %subreg.sub1_sub2", "%r:vgpr_32 = COPY %p.sub2"],
        ["%r:vgpr_32 = COPY %xx.sub1"],
    ),
    (
        "sequence-part",
        "gfx900",
        [
            S_FRAME,
            "%n:sreg_32 = S_MOV_B32 1000",
            "%p:sreg_64 = REG_SEQUENCE %n, %subreg.sub0, %k, %subreg.sub1",
            "%r:sreg_32 = S_ADD_I32 %p.sub0, %p.sub1" + SCC,
        ],
        ["%r:sreg_32 = S_ADD_I32 1000, %stack.1" + SCC],
    ),
]


@pytest.mark.parametrize(("rule", "cpu", "lines", "result"), FOLDED)
def test_rule_fires_and_can_be_switched_off(rule, cpu, lines, result):
    assert fold(lines, cpu) == result
    assert fold(lines, cpu, f"fold<no-{rule}>") != result
    assert_same_meaning(lines, cpu)


@needs_llc
@pytest.mark.parametrize(("rule", "cpu", "lines", "result"), FOLDED)
def test_llc_lowers_the_frame_of_the_result(rule, cpu, lines, result):
    text = optimize(text_of(lines), "fold", cpu=cpu)
    lowered = llc(text, "-start-before=twoaddressinstruction", "-stop-after=prologepilog", cpu=cpu)
    assert not any("%stack" in line for line in body(lowered))


KEPT = {
    "beside a literal": [S_FRAME, "%r:sreg_32 = S_OR_B32 %k, 1000" + SCC],
    "beside another frame index": [S_FRAME, "%r:sreg_32 = S_ADD_I32 %k, %stack.0" + SCC],
    "no literal word": [V_FRAME, "%r:vgpr_32 = V_OR_B32_e64 4, %k" + EXEC],
    "full bus": [V_FRAME, "%r:vgpr_32 = V_ADD_U32_e64 %s, %k, 0" + EXEC],
    "clamped": [V_FRAME, "%r:vgpr_32 = V_ADD_U32_e64 %x, %k, 1" + EXEC],
    "scalar carry": [
        S_FRAME,
        "%a:sreg_32 = S_ADD_U32 %k, -4, implicit-def $scc",
        f"%r:sreg_32 = S_ADDC_U32 %a, %s{SCC}, implicit $scc",
    ],
    "vector carry": [V_FRAME, "%a:vgpr_32, %r:sreg_64_xexec = V_ADD_CO_U32_e64 %k, -4, 0" + EXEC],
    "another buffer": [
        V_FRAME,
        "%r:vgpr_32 = BUFFER_LOAD_DWORD_OFFEN %k, $sgpr8_sgpr9_sgpr10_sgpr11, 0, 0, 0, 0" + EXEC,
    ],
    "wave offset": [V_FRAME, f"%r:vgpr_32 = BUFFER_LOAD_DWORD_OFFEN %k, {STACK}, %s, 0, 0, 0{EXEC}"],
    "index": [V_FRAME, f"%r:vgpr_32 = BUFFER_LOAD_DWORD_IDXEN %k, {STACK}, 0, 0, 0, 0{EXEC}"],
    "stored address": [V_FRAME, "SCRATCH_STORE_DWORD %k, %x, 0, 0" + SCRATCH, "%r:vgpr_32 = COPY %x"],
    "global beside a literal": [S_GLOBAL, "%r:sreg_32 = S_ADD_I32 %k, 1000" + SCC],
    "relative address": [S_GLOBAL.replace("abs32", "rel32"), "%r:sreg_32 = S_ADD_U32 %s, %k" + SCC],
    "place needed in an SGPR too": [*FRAME_PLACE, "S_NOP 0, implicit %a"],
    "packed with a full bus": [BROADCAST, PACKED_ADD.replace("%x", "%ss.sub0")],
    "lanes differ": [FIRST_LANE.replace("%v", "%x")],
    "exec changed after a copy": [BROADCAST, "$exec = S_MOV_B64 -1", FIRST_LANE],
    "exec changed after a move": [V_FRAME, "$exec = S_MOV_B64 -1", FIRST_LANE.replace("%v", "%k")],
    "exec changed after a sequence": [PAIR, "$exec = S_MOV_B64 -1", "%r:vgpr_32 = COPY %p.sub1"],
    "undefined part": [PAIR.replace("%y", "undef %y"), "%r:vgpr_32 = COPY %p.sub1"],
    "part of two inputs": [
        "%p:vreg_96 = REG_SEQUENCE %x, %subreg.sub0, %xx, %subreg.sub1_sub2",
        "%r:vreg_64 = COPY %p.sub0_sub1",
    ],
}


@pytest.mark.parametrize("case", KEPT)
def test_what_must_stay(case):
    assert fold(KEPT[case]) == KEPT[case]


def test_scalar_goes_back_to_an_sgpr_without_its_vgpr():
    lines = [BROADCAST, "$sgpr5 = COPY %v", "%r:sreg_32 = COPY $sgpr5"]
    assert fold(lines) == ["$sgpr5 = COPY %s", lines[2]]


def test_vector_addition_needs_its_opcode():
    assert fold(FRAME_PLACE, "gfx803") == FRAME_PLACE


@pytest.mark.parametrize(("cpu", "folds"), [("gfx90a", True), ("gfx1250", False)])
def test_packed_pair_of_sgprs(cpu, folds):
    add = "%r:vreg_64_align2 = V_PK_ADD_F32 8, %v, 8, %v, 0, 0, 0, 0, 0, implicit $mode" + EXEC
    lines = ["%v:vreg_64_align2 = COPY %ss", add]
    assert fold(lines, cpu) == ([add.replace("%v", "%ss")] if folds else lines)


def test_part_that_lives_longer_loses_its_kill():
    lines = [PAIR.replace("%y", "killed %y"), "S_NOP 0, implicit %p", "%r:vgpr_32 = COPY killed %p.sub1"]
    assert fold(lines) == [PAIR, lines[1], "%r:vgpr_32 = COPY %y"]


@pytest.mark.parametrize(
    ("definition", "location", "result"),
    [
        ("%v:sreg_32 = S_MOV_B32 -7", "%v, $noreg", "-7, $noreg"),
        ("%v:vgpr_32 = COPY %xx.sub1", "%v, $noreg", "%xx.sub1, $noreg"),
        (BROADCAST, "%v, $noreg", "$noreg, $noreg"),
        ("%v:sreg_32 = S_MOV_B32 -7", "%v, 0", "$noreg, 0"),
    ],
)
def test_debug_value_outlives_its_register(definition, location, result):
    lines = [definition, f"DBG_VALUE {location}", "%r:vgpr_32 = V_MAX_U32_e64 %v, %x" + EXEC]
    assert fold(lines) == [f"DBG_VALUE {result}", *fold([lines[0], lines[2]])]


@pytest.mark.parametrize("seed", range(6))
def test_random_copies_and_sequences_keep_their_meaning(seed):
    rng = random.Random(seed)
    scalars, vectors, lines = ["%s", "%ss.sub0", "%ss.sub1"], ["%x", "%y", "%xx.sub1"], []
    for number in range(25):
        name, scalar, vector = f"%{number}", rng.choice(scalars[-5:]), rng.choice(vectors[-5:])
        constant = rng.choice(["5", "1000", "%stack.0", "%stack.1"])
        pair = "REG_SEQUENCE {}, %subreg.sub1, {}, %subreg.sub0"
        line = rng.choice(
            [
                f"sreg_32 = S_MOV_B32 {constant}",
                f"sreg_32 = S_ADD_I32 {scalar}, {rng.choice(scalars)}{SCC}",
                f"sreg_32_xm0 = V_READFIRSTLANE_B32 {vector}{EXEC}",
                "sreg_64 = " + pair.format(scalar, rng.choice(scalars)),
                "vreg_64 = " + pair.format(vector, rng.choice(vectors)),
                f"vgpr_32 = COPY {scalar}",
                f"vgpr_32 = V_SUB_U32_e32 {rng.choice(vectors)}, {vector}{EXEC}",
                f"vgpr_32 = V_ADD_U32_e64 {rng.choice(vectors)}, {vector}, 0{EXEC}",
            ]
        )
        lines.append(f"{name}:{line}")
        (scalars if line[0] == "s" else vectors).extend([f"{name}.sub0", f"{name}.sub1"] if "SEQ" in line else [name])
    lines.append(f"%r:vgpr_32 = V_XOR_B32_e64 {scalars[-1]}, {vectors[-1]}{EXEC}")
    assert_same_meaning(lines, rng.choice(["gfx900", "gfx1100"]))
