import random

import pytest
from support import body, function_text, optimize

INPUTS = [
    "%x:vgpr_32 = COPY $vgpr0",
    "%y:vgpr_32 = COPY $vgpr1",
    "%s:sreg_32 = COPY $sgpr4",
    "%t:sreg_32 = COPY $sgpr5",
    "%xx:vreg_64_align2 = COPY $vgpr2_vgpr3",
]
EXEC = ", implicit $exec"
MODE = ", implicit $mode, implicit $exec"
SCC = ", implicit-def dead $scc"
ONE_F16, ONE_F32, ONE_F64, INVERSE_TWO_PI = 0x3C00, 0x3F800000, 0x3FF << 52, 0x3E22F983


def fold(*lines, cpu="gfx90a", passes="fold"):
    """The lines that are left of `lines`, whose result is %r."""
    text = function_text([*INPUTS, *lines, "S_ENDPGM 0, implicit %r"])
    return [line for line in body(optimize(text, passes, cpu=cpu))[:-1] if line not in INPUTS]


USES = {
    "int32": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_XOR_B32_e64 %x, %k" + EXEC),
    "short": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_XOR_B32_e32 %k, %x" + EXEC),
    "scalar": ("%k:sreg_32 = S_MOV_B32", "%r:sreg_32 = S_XOR_B32 %s, %k" + SCC),
    "int16": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_ADD_U16_e64 %x, %k, 0" + EXEC),
    "fp16": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_ADD_F16_e64 0, %x, 0, %k, 0, 0" + MODE),
    "high half": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_ADD_I16_e64 0, %x, 4, %k, 0, 0" + EXEC),
    "packed": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_PK_ADD_U16 8, %x, 8, %k, 0, 0, 0, 0, 0" + EXEC),
    "fp64": ("%k:sreg_64 = S_MOV_B64_IMM_PSEUDO", "%r:vreg_64 = V_ADD_F64_e64 0, %xx, 0, %k, 0, 0" + MODE),
    "int64": ("%k:sreg_64 = S_MOV_B64_IMM_PSEUDO", "%r:vreg_64 = V_LSHLREV_B64_e64 %x, %k" + EXEC),
    "tied": ("%k:sreg_32 = S_MOV_B32", "%r:sreg_32 = S_BITSET1_B32 %s, %k"),
    "undef": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_XOR_B32_e64 %x, undef %k" + EXEC),
    "unknown": ("%k:sreg_32 = S_MOV_B32", "%r:vgpr_32 = V_FUTURE_B32_e64 %x, %k" + EXEC),
}


@pytest.mark.parametrize(
    ("use", "cpu", "value", "folds"),
    [
        ("int32", "gfx90a", 64, True),
        ("int32", "gfx90a", 65, False),
        ("int32", "gfx90a", -16, True),
        ("int32", "gfx90a", -17, False),
        ("int32", "gfx90a", ONE_F32, True),
        ("int32", "gfx803", INVERSE_TWO_PI, True),
        ("int32", "gfx700", INVERSE_TWO_PI, False),
        ("int32", "gfx1030", 65, True),
        ("short", "gfx600", 65, True),
        ("scalar", "gfx600", 65, True),
        ("fp16", "gfx900", ONE_F16, True),
        ("fp16", "gfx900", ONE_F32, False),
        ("int16", "gfx900", 7, True),
        ("int16", "gfx900", ONE_F16, False),
        ("high half", "gfx900", 7, False),
        ("packed", "gfx900", 0, True),
        ("packed", "gfx1030", 7, True),
        ("fp64", "gfx900", ONE_F64, True),
        ("fp64", "gfx900", ONE_F32, False),
        ("fp64", "gfx1030", 0x4059 << 48, True),
        ("fp64", "gfx1030", (0x4059 << 48) + 1, False),
        ("fp64", "gfx1030", 100, False),
        ("int64", "gfx1030", 100, True),
        ("int64", "gfx1030", -100, False),
        ("int64", "gfx1030", 1 << 31, False),
        ("tied", "gfx900", 1, False),
        ("undef", "gfx900", 1, False),
        ("unknown", "gfx900", 1, False),
    ],
)
def test_constant_goes_where_the_gpu_can_encode_it(use, cpu, value, folds):
    move, user = USES[use]
    lines = [f"{move} {value}", user]
    assert fold(*lines, cpu=cpu) == ([user.replace("%k", str(value))] if folds else lines)


def test_an_instruction_has_one_literal():
    first, second = "%a:sreg_32 = S_MOV_B32 100", "%b:sreg_32 = S_MOV_B32 200"
    live_scc = ", implicit-def $scc"  # or the result would be computed
    assert fold(first, second, "%r:sreg_32 = S_MIN_U32 %a, %b" + live_scc) == [
        second,
        "%r:sreg_32 = S_MIN_U32 100, %b" + live_scc,
    ]
    assert fold(first, "%r:sreg_32 = S_MIN_U32 %a, 100" + live_scc) == ["%r:sreg_32 = S_MIN_U32 100, 100" + live_scc]


@pytest.mark.parametrize(
    ("cpu", "user", "folds"),
    [
        ("gfx900", "%r:vgpr_32 = V_MAX_U32_e64 %x, %v", True),
        ("gfx900", "%r:vgpr_32 = V_MUL_LO_U32_e64 %s, %v", True),
        ("gfx900", "%r:vgpr_32 = V_MAX_U32_e64 %t, %v", False),
        ("gfx1030", "%r:vgpr_32 = V_MAX_U32_e64 %t, %v", True),
        ("gfx1030", "%r:vgpr_32 = V_MAX3_U32_e64 %t, 100, %v", False),
        ("gfx1030", "%r:vreg_64 = V_LSHLREV_B64_e64 %v, $sgpr6_sgpr7", False),
        ("gfx900", "%r:vgpr_32 = V_CNDMASK_B32_e32 %v, %x, implicit $vcc", False),
        ("gfx1030", "%r:vgpr_32 = V_CNDMASK_B32_e32 %v, %x, implicit $vcc", True),
        ("gfx900", "%r:vgpr_32 = DS_READ_B32_gfx9 %v, 0, 0", False),
    ],
)
def test_sgpr_replaces_its_copy_if_the_constant_bus_has_room(cpu, user, folds):
    lines = ["%v:vgpr_32 = COPY %s", user + EXEC]
    assert fold(*lines, cpu=cpu) == ([lines[1].replace("%v", "%s")] if folds else lines)


def test_commuting_reverses_the_opcode():
    lines = [f"%k:vgpr_32 = V_MOV_B32_e32 100{EXEC}", f"%r:vgpr_32 = V_SUB_U32_e32 %x, %k{EXEC}"]
    assert fold(*lines) == [f"%r:vgpr_32 = V_SUBREV_U32_e32 100, %x{EXEC}"]


def test_commuting_needs_the_reversed_opcode_and_a_vgpr():
    move = f"%k:vgpr_32 = V_MOV_B32_e32 100{EXEC}"
    shift, subtract = f"%r:vgpr_32 = V_LSHLREV_B32_e32 %x, %k{EXEC}", f"%r:vgpr_32 = V_SUB_U32_e32 %s, %k{EXEC}"
    assert fold(move, shift, cpu="gfx600") == [f"%r:vgpr_32 = V_LSHL_B32_e32 100, %x{EXEC}"]
    assert fold(move, shift) == [move, shift]
    assert fold(move, subtract) == [move, subtract]


@pytest.mark.parametrize(("part", "value"), [("sub0", 7), ("sub1", 5)])
def test_sub_register_reads_its_half_of_a_constant(part, value):
    use, folded = f"%r:vgpr_32 = V_MAX_U32_e64 %k.{part}, %x{EXEC}", [f"%r:vgpr_32 = V_MAX_U32_e64 {value}, %x{EXEC}"]
    assert fold(f"%k:sreg_64 = S_MOV_B64_IMM_PSEUDO {5 << 32 | 7}", use) == folded
    halves = ["%a:sreg_32 = S_MOV_B32 5", "%b:sreg_32 = S_MOV_B32 7"]
    assert fold(*halves, "%k:sreg_64 = REG_SEQUENCE %a, %subreg.sub1, %b, %subreg.sub0", use) == folded


def test_half_known_pair_is_no_constant():
    lines = [
        "%a:sreg_32 = S_MOV_B32 5",
        "%k:sreg_64 = REG_SEQUENCE %a, %subreg.sub0, %s, %subreg.sub1",
        f"%r:vreg_64_align2 = V_LSHLREV_B64_e64 %x, %k{EXEC}",
    ]
    assert fold(*lines) == lines


def test_copy_of_constant_becomes_a_move_only_into_a_general_register():
    move = "%k:sreg_32 = S_MOV_B32 100"
    assert fold(move, "%r:vgpr_32 = COPY %k") == [f"%r:vgpr_32 = V_MOV_B32_e32 100{EXEC}"]
    lines = [move, "$scc = COPY %k", "%r:vreg_1 = COPY %k"]
    assert fold(*lines) == lines


def test_copies_compose_sub_registers_and_drop_stale_kills():
    lines = [
        "%q:vreg_128_align2 = COPY $vgpr4_vgpr5_vgpr6_vgpr7",
        "%h:vreg_64_align2 = COPY killed %q.sub2_sub3",
        f"%r:vgpr_32 = V_NOT_B32_e32 killed %h.sub1{EXEC}",
    ]
    assert fold(*lines) == [lines[0], f"%r:vgpr_32 = V_NOT_B32_e32 %q.sub3{EXEC}"]
    lines = ["%v:vgpr_32 = COPY %x", "S_NOP 0, implicit killed %x", f"%r:vgpr_32 = V_NOT_B32_e32 %v{EXEC}"]
    assert fold(*lines) == ["S_NOP 0, implicit %x", f"%r:vgpr_32 = V_NOT_B32_e32 %x{EXEC}"]


def test_misaligned_pair_keeps_its_copy():
    lines = [
        "%q:vreg_128_align2 = COPY $vgpr4_vgpr5_vgpr6_vgpr7",
        "%h:vreg_64_align2 = COPY %q.sub1_sub2",
        f"%r:vreg_64_align2 = V_LSHLREV_B64_e64 1, %h{EXEC}",
    ]
    assert fold(*lines) == lines


def test_source_is_narrowed_to_the_class_of_its_new_use():
    select = "%r:vgpr_32 = V_CNDMASK_B32_e64 0, %x, 0, %y, {}" + EXEC
    result = fold("%m:sreg_64 = COPY $sgpr6_sgpr7", "%n:sreg_64_xexec = COPY %m", select.format("%n"))
    assert result == ["%m:sreg_64_xexec = COPY $sgpr6_sgpr7", select.format("%m")]


@pytest.mark.parametrize("source", ["%s", "%x"])
@pytest.mark.parametrize("change", ["$exec = S_MOV_B64 -1", "$exec_hi = S_MOV_B32 0", "S_FUTURE"])
def test_copy_stays_across_a_write_of_exec(source, change):
    lines = [f"%v:vgpr_32 = COPY {source}", change, f"%r:vgpr_32 = V_NOT_B32_e32 %v{EXEC}"]
    assert fold(*lines) == lines


def test_only_a_vgpr_is_read_after_its_divergent_loop():
    loop = f"""
        %none:sreg_64 = S_MOV_B64 0
        bb.1:
        %gone:sreg_64 = PHI %none, %bb.0, %left, %bb.1
        %i:sreg_32 = PHI %s, %bb.0, %next, %bb.1
        %mine:vgpr_32 = COPY %i
        %own:vgpr_32 = COPY %y
        %next:sreg_32 = S_ADD_I32 %i, 1{SCC}
        %done:sreg_64 = V_CMP_EQ_U32_e64 %i, %x{EXEC}
        %left:sreg_64 = SI_IF_BREAK %done, %gone{SCC}
        SI_LOOP %left, %bb.1, implicit-def dead $exec{SCC}{EXEC}
        bb.2:
        SI_END_CF %left, implicit-def dead $exec{SCC}{EXEC}
        %r:vgpr_32 = V_MAX_U32_e64 %mine, %own{EXEC}"""
    assert fold(*map(str.strip, loop.strip().splitlines()))[-1] == f"%r:vgpr_32 = V_MAX_U32_e64 %mine, %y{EXEC}"


@pytest.mark.parametrize(
    ("operation", "result"),
    [
        ("V_AND_B32_e64 0, %x", f"V_MOV_B32_e32 0{EXEC}"),
        ("V_OR_B32_e64 %x, -1", f"V_MOV_B32_e32 -1{EXEC}"),
        ("V_AND_B32_e64 %x, 4294967295", "COPY %x"),
        ("V_XOR_B32_e32 0, %x", "COPY %x"),
        ("V_LSHLREV_B32_e64 33, 3", f"V_MOV_B32_e32 6{EXEC}"),
        ("V_ASHRREV_I32_e64 1, -8", f"V_MOV_B32_e32 -4{EXEC}"),
        ("V_SUB_U32_e64 1, 2, 0", f"V_MOV_B32_e32 -1{EXEC}"),
        ("V_SUB_U32_e64 1, 2, 1", "V_MOV_B32_e32 0" + EXEC),
        ("V_XOR_B32_e64 %x, -1", None),
        ("V_AND_B32_e64 %x, 1", None),
    ],
)
def test_constant_inputs_decide_the_result(operation, result):
    assert fold(f"%r:vgpr_32 = {operation}{EXEC}") == [f"%r:vgpr_32 = {result or operation + EXEC}"]


def test_live_condition_code_keeps_its_instruction():
    lines = ["%a:sreg_32 = S_AND_B32 %s, 0, implicit-def $scc", "%r:sreg_32 = S_CSELECT_B32 %s, %t, implicit $scc"]
    assert fold(*lines) == lines


@pytest.mark.parametrize("seed", range(5))
def test_chain_of_constants_becomes_one_move(seed):
    rng = random.Random(seed)
    operations = {"ADD_I32": int.__add__, "SUB_I32": int.__sub__, "XOR_B32": int.__xor__, "OR_B32": int.__or__}
    value = rng.getrandbits(32)
    lines = [f"%0:sreg_32 = S_MOV_B32 {value}"]
    for step in range(30):
        name, other = rng.choice(list(operations)), rng.getrandbits(32)
        lines.append(f"%{step + 1}:sreg_32 = S_{name} %{step}, {other}{SCC}")
        value = operations[name](value, other) % 2**32
    assert fold(*lines, "%r:sreg_32 = COPY %30") == [f"%r:sreg_32 = S_MOV_B32 {value - (value >> 31 << 32)}"]


def test_code_that_was_dead_before_stays():
    lines = ["%k:sreg_32 = S_MOV_B32 1", f"%r:vgpr_32 = V_NOT_B32_e32 %x{EXEC}"]
    assert fold(*lines) == lines


EXAMPLES = {
    "inline-constant": ["%k:sreg_32 = S_MOV_B32 1", f"%r:vgpr_32 = V_MAX_U32_e32 %k, %x{EXEC}"],
    "literal": ["%k:sreg_32 = S_MOV_B32 100", f"%r:vgpr_32 = V_MAX_U32_e32 %k, %x{EXEC}"],
    "copy": ["%v:vgpr_32 = COPY %x", f"%r:vgpr_32 = V_NOT_B32_e32 %v{EXEC}"],
    "scalar-copy": ["%v:vgpr_32 = COPY %s", f"%r:vgpr_32 = V_NOT_B32_e32 %v{EXEC}"],
    "commute": ["%v:vgpr_32 = COPY %s", f"%r:vgpr_32 = V_MAX_U32_e32 %x, %v{EXEC}"],
    "copy-of-constant": [f"%k:vgpr_32 = V_MOV_B32_e32 1{EXEC}", "%r:vgpr_32 = COPY %k"],
    "constant-result": [f"%r:sreg_32 = S_XOR_B32 1, 2{SCC}"],
    "absorbing-operand": [f"%r:sreg_32 = S_AND_B32 %s, 0{SCC}"],
    "neutral-operand": [f"%r:sreg_32 = S_OR_B32 %s, 0{SCC}"],
}


@pytest.mark.parametrize("rule", EXAMPLES)  # the other families have theirs in test_fold_*.py
def test_each_rule_can_be_switched_off(rule):
    lines = EXAMPLES[rule]
    assert fold(*lines) != lines
    assert fold(*lines, passes=f"fold<no-{rule}>") == lines


@pytest.mark.parametrize("cpu", ["gfx803", "gfx90a", "gfx1100"])
def test_simple_operations_fold_as_the_semantics_would(cpu, monkeypatch):
    forms = [f"%r:sreg_32 = S_{name} {{}}, {{}}{SCC}" for name in ("AND_B32", "OR_B32", "XOR_B32", "ADD_U32")]
    vector = [f"{name}_B32_{size} {{}}, %k" for name in ("AND", "OR", "XOR") for size in ("e32", "e64")]
    vector += [f"{name}_e64 {{}}, {{}}, %k" for name in ("OR3_B32", "XOR3_B32", "ADD3_U32")]
    vector += ["ADD_U32_e32 {}, %k", "ADD_U32_e64 {}, %k, 0", "ADD_U32_e64 {}, %k, 1"]
    forms += [f"%r:vgpr_32 = V_{form}{EXEC}" for form in vector]
    rng = random.Random(cpu)
    cases = [
        (f"%k:vgpr_32 = V_MOV_B32_e32 {rng.randrange(-(1 << 31), 1 << 32)}{EXEC}", form.format(*rng.sample(range(-16, 65), 2)))
        for form in forms * 3
    ]  # fmt: skip
    quick = [fold(*case, cpu=cpu) for case in cases]
    assert all("MOV_B32" in lines[-1] for lines in quick)
    monkeypatch.setattr("mirtool.targets.amdgpu.fold.arithmetic.SIMPLE_OPERATION", "no opcode")
    assert quick == [fold(*case, cpu=cpu) for case in cases]
