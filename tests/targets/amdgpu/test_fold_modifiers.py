"""Identities, masks, m0, clamp and output modifiers. `equiv` judges each rewrite, and each one that must not happen."""

import random

import pytest
from support import AMDGPU, body, function_text, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare
from mirtool.machine import select_machine
from mirtool.targets.amdgpu.fold.arithmetic import clears_high_half

INPUTS = [
    "%x:vgpr_32 = COPY $vgpr0",
    "%y:vgpr_32 = COPY $vgpr1",
    "%s:sreg_32 = COPY $sgpr4",
    "%xx:vreg_64 = COPY $vgpr2_vgpr3",
    "%ss:sreg_64_xexec = COPY $sgpr6_sgpr7",
]
LIVE_IN = "liveins: $vgpr0, $vgpr1, $sgpr4, $vgpr2_vgpr3, $sgpr6_sgpr7"
EXEC = ", implicit $exec"
MODE = ", implicit $mode, implicit $exec"
SCC = ", implicit-def dead $scc"
TWO, FOUR, HALF, EIGHT = 0x40000000, 0x40800000, 0x3F000000, 0x41000000
FLUSHING = "ieee: false, " + ", ".join(
    f"{group}-{side}-denormals: false" for group in ("fp32", "fp64-fp16") for side in ("input", "output")
)


def document(lines, mode=""):
    header = f"tracksRegLiveness: true\nmachineFunctionInfo: {{ mode: {{ {mode} }} }}"
    return function_text([LIVE_IN, *INPUTS, *lines, "S_ENDPGM 0, implicit %r"], header=header)


def verdict(before, after, cpu="gfx900"):
    return compare(parse_function(before, cpu=cpu), parse_function(after, cpu=cpu), proof_seconds=0)


def fold(*lines, cpu="gfx900", mode=""):
    """The lines that are left of `lines`, whose result is %r."""
    before = document(lines, mode)
    after = optimize(before, "fold", cpu=cpu)
    found = verdict(before, after, cpu)
    assert found.kind in ("proved", "tested"), (found, after)
    return [line for line in body(after)[:-1] if line not in INPUTS]


def assert_refused(lines, wrong, cpu="gfx900", mode=""):
    """The lines stay, and it would be wrong to write the others in their place."""
    assert fold(*lines, cpu=cpu, mode=mode) == lines
    assert verdict(document(lines, mode), document(wrong, mode), cpu).kind == "differs"


V32, S32, V64, S64 = "%r:vgpr_32 = ", "%r:sreg_32 = ", "%r:vreg_64 = ", "%r:sreg_64 = "
IDENTITIES = [
    (V32, f"V_ADD_U32_e64 0, %x, 0{EXEC}", "COPY %x"),
    (V32, f"V_ADD_CO_U32_e32 0, %x, implicit-def dead $vcc{EXEC}", "COPY %x"),
    (V32, f"V_ADD_CO_U32_e32 0, %x, implicit-def $vcc{EXEC}", None),
    (V32, f"V_SUB_U32_e64 %x, 0, 0{EXEC}", "COPY %x"),
    (V32, f"V_SUB_U32_e64 0, %x, 0{EXEC}", None),
    (V32, f"V_SUBREV_U32_e32 0, %x{EXEC}", "COPY %x"),
    (V32, f"V_MUL_LO_U32_e64 %x, 1{EXEC}", "COPY %x"),
    (V32, f"V_MUL_HI_U32_e64 %x, 1{EXEC}", None),
    (V32, f"V_MUL_U32_U24_e32 1, %x{EXEC}", None),
    (V32, f"V_MUL_U32_U24_e32 0, %x{EXEC}", f"V_MOV_B32_e32 0{EXEC}"),
    (V32, f"V_LSHLREV_B32_e64 32, %x{EXEC}", "COPY %x"),
    (V32, f"V_ASHRREV_I32_e64 %x, 0{EXEC}", f"V_MOV_B32_e32 0{EXEC}"),
    (V32, f"V_ADD_U16_e32 0, %x{EXEC}", None),
    (V32, f"V_ADD_U16_e64 -1, 3, 0{EXEC}", f"V_MOV_B32_e32 2{EXEC}"),
    (V32, f"V_NOT_B32_e32 5{EXEC}", f"V_MOV_B32_e32 -6{EXEC}"),
    (V32, f"V_MIN_I32_e32 %x, %x{EXEC}", "COPY %x"),
    (V32, f"V_XOR_B32_e32 %x, %x{EXEC}", f"V_MOV_B32_e32 0{EXEC}"),
    (V32, f"V_XOR_B32_e32 %xx.sub0, %xx.sub1{EXEC}", None),
    (V32, f"V_MBCNT_LO_U32_B32_e64 -1, 0{EXEC}", None),
    (V64, f"V_LSHLREV_B64_e64 64, %xx{EXEC}", "COPY %xx"),
    (V64, f"V_LSHLREV_B64_e64 32, %xx{EXEC}", None),
    (V64, f"V_LSHLREV_B64_e64 40, 1{EXEC}", f"V_MOV_B64_PSEUDO {1 << 40}{EXEC}"),
    (S32, f"S_ADD_I32 %s, 0{SCC}", "COPY %s"),
    (S32, "S_ADD_I32 %s, 0, implicit-def $scc", None),
    (S32, "S_MUL_I32 %s, 0", "S_MOV_B32 0"),
    (S32, f"S_LSHR_B32 %s, 0{SCC}", "COPY %s"),
    (S64, f"S_AND_B64 %ss, -1{SCC}", "COPY %ss"),
    (S64, f"S_AND_B64 $exec, -1{SCC}", None),
    (S64, f"S_ANDN2_B64 %ss, 0{SCC}", "COPY %ss"),
    (S64, f"S_ANDN2_B64 0, %ss{SCC}", "S_MOV_B64 0"),
    (S64, f"S_ORN2_B64 %ss, 0{SCC}", "S_MOV_B64 -1"),
    (S64, f"S_NOT_B64 0{SCC}", "S_MOV_B64 -1"),
    (S64, f"S_LSHL_B64 1, 33{SCC}", f"S_MOV_B64_IMM_PSEUDO {1 << 33}"),
    (V32, f"V_CNDMASK_B32_e64 0, %x, 0, %x, %ss{EXEC}", "COPY %x"),
    (V32, f"V_CNDMASK_B32_e64 0, 7, 0, 7, %ss{EXEC}", f"V_MOV_B32_e32 7{EXEC}"),
    (V32, f"V_CNDMASK_B32_e64 1, %x, 0, %x, %ss{EXEC}", None),
    (V32, f"V_CNDMASK_B32_e64 1, %x, 1, %x, %ss{EXEC}", None),
    (V32, f"V_CNDMASK_B32_e64 0, %x, 0, %y, %ss{EXEC}", None),
    (V32, f"V_CNDMASK_B32_e32 %x, %x, implicit undef $vcc{EXEC}", "COPY %x"),
    (V64, f"V_CNDMASK_B64_PSEUDO %xx, %xx, %ss{EXEC}", "COPY %xx"),
    (S32, "S_CSELECT_B32 %s, %s, implicit undef $scc", "COPY %s"),
]


@pytest.mark.parametrize(("result", "operation", "simpler"), IDENTITIES)
def test_identity(result, operation, simpler):
    assert fold(result + operation) == [result + (simpler or operation)]


@pytest.mark.parametrize("operation", ["ADD", "SUB"])
def test_pseudo_without_named_sources_stays(operation):
    lines = [f"{S64}S_{operation}_U64_PSEUDO %ss, 0{SCC}"]
    assert fold(*lines) == lines


def test_result_in_a_physical_pair():
    lines = [f"$sgpr8_sgpr9 = S_LSHL_B64 1, 3{SCC}", f"{S64}COPY $sgpr8_sgpr9"]
    assert fold(*lines) == ["$sgpr8_sgpr9 = S_MOV_B64 8", lines[1]]


def test_mask_of_32_bits_is_not_neutral_in_64():
    lines = ["%k:sreg_64 = S_MOV_B64_IMM_PSEUDO 4294967295", f"{S64}S_AND_B64 %ss, %k{SCC}"]
    assert "S_AND_B64" in fold(*lines)[-1]


def test_only_an_unread_carry_lets_the_sum_go():
    add = f"%a:vgpr_32, %c:sreg_64_xexec = V_ADD_CO_U32_e64 %x, 0, 0{EXEC}"
    assert fold(add, f"{V32}V_NOT_B32_e32 %a{EXEC}") == [f"{V32}V_NOT_B32_e32 %x{EXEC}"]
    assert add in fold(add, f"{V32}V_CNDMASK_B32_e64 0, %a, 0, %y, %c{EXEC}")


@pytest.mark.parametrize(("mask", "chosen"), [(0, "%x"), (-1, "%y"), (4294967295, None)])
def test_constant_condition(mask, chosen):
    lines = [f"%k:sreg_64_xexec = S_MOV_B64_IMM_PSEUDO {mask}", f"{V32}V_CNDMASK_B32_e64 0, %x, 0, %y, %k{EXEC}"]
    assert fold(*lines) == ([f"{V32}COPY {chosen}"] if chosen else lines)


@pytest.mark.parametrize("seed", range(3))
def test_random_identities_keep_their_meaning(seed):
    rng = random.Random(seed)
    for suffix, register_class, start in (("B32", "sreg_32", "%s"), ("B64", "sreg_64", "%ss")):
        lines = []
        for step in range(12):
            sources = ", ".join(rng.choice([start, start, "0", "-1", "1"]) for _ in "ab")
            operation = rng.choice(["AND", "OR", "XOR", "XNOR", "ANDN2", "ORN2"])
            lines += [f"%{step}:{register_class} = S_{operation}_{suffix} {sources}{SCC}"]
        lines += [S32 + "COPY %s", "S_ENDPGM 0, " + ", ".join(f"implicit %{step}" for step in range(12))]
        assert fold(*lines) != lines


def masked(definition, mask=65535):
    return [f"%a:vgpr_32 = {definition}", f"{V32}V_AND_B32_e32 {mask}, %a{EXEC}"]


ADD_HALVES, MAC_HALVES = f"V_ADD_U16_e32 %x, %y{EXEC}", f"V_MAC_F16_e32 %x, %y, %x{MODE}"


@pytest.mark.parametrize(
    ("cpu", "definition", "mask", "goes"),
    [
        ("gfx803", ADD_HALVES, 65535, True),
        ("gfx900", ADD_HALVES, 65535, True),
        ("gfx900", ADD_HALVES, 32767, False),
        ("gfx803", MAC_HALVES, 65535, True),
        ("gfx900", MAC_HALVES, 65535, False),
        ("gfx900", f"V_ADD_I16_e64 0, %x, 0, %y, 0, 0{EXEC}", 65535, False),
        ("gfx700", f"V_CVT_F16_F32_e32 %x{MODE}", 65535, True),
        ("gfx1030", f"V_CVT_F16_F32_e32 %x{MODE}", 65535, False),
        ("gfx900", f"V_CVT_F32_F16_e32 %x{MODE}", 65535, False),
        ("gfx900", f"V_SAD_U16_e64 %x, %y, %x, 0{EXEC}", 65535, False),
        ("gfx900", f"GLOBAL_LOAD_UBYTE %xx, 0, 0{EXEC}", 255, True),
        ("gfx900", f"GLOBAL_LOAD_USHORT %xx, 0, 0{EXEC}", 255, False),
        ("gfx900", f"GLOBAL_LOAD_SBYTE %xx, 0, 0{EXEC}", 255, False),
        ("gfx900", f"GLOBAL_LOAD_UBYTE_D16 %xx, 0, 0, %x{EXEC}", 65535, False),
        ("gfx900", f"V_LSHRREV_B32_e32 24, %x{EXEC}", 255, True),
        ("gfx900", f"V_LSHRREV_B32_e32 23, %x{EXEC}", 255, False),
        ("gfx900", f"V_LSHRREV_B32_e32 32, %x{EXEC}", 255, None),
        ("gfx900", f"V_BFE_U32_e64 %x, 3, 8{EXEC}", 255, True),
        ("gfx900", f"V_BFE_U32_e64 %x, 3, %y{EXEC}", 255, False),
        ("gfx900", f"V_AND_B32_e32 15, %x{EXEC}", 255, True),
        ("gfx900", f"V_CNDMASK_B32_e64 0, 0, 0, 1, %ss{EXEC}", 1, True),
        ("gfx900", f"V_CNDMASK_B32_e64 0, 0, 1, 1, %ss{EXEC}", 1, False),
    ],
)
def test_mask_goes_if_the_high_bits_are_zero(cpu, definition, mask, goes):
    lines = masked(definition, mask)
    unmasked = [lines[0], f"{V32}COPY %a"]
    if goes:
        assert fold(*lines, cpu=cpu) == unmasked
    elif goes is None:
        assert "V_AND_B32" in fold(*lines, cpu=cpu)[-1]
    else:
        assert_refused(lines, unmasked, cpu)


def test_mask_stays_in_lanes_that_the_definition_skipped():
    lines = masked(ADD_HALVES)
    lines.insert(1, "$exec = S_MOV_B64 -1")
    assert fold(*lines) == lines


@pytest.mark.parametrize("cpu", ["gfx1030", "gfx1100", "gfx1200"])
def test_no_later_gpu_clears_a_high_half(cpu):
    machine = select_machine(AMDGPU, cpu, "")
    names = ("V_ADD_F16_e32", "V_ADD_F16_fake16_e64", "V_CVT_F16_F32_e64", "V_ADD_NC_U16_e64")
    assert not any(clears_high_half(machine, machine.opcode(name)) for name in names)


READ_M0 = f"{V32}V_MOV_B32_e32 $m0{EXEC}"


@pytest.mark.parametrize("write", ["$m0 = S_MOV_B32 -1", "$m0 = COPY %s", "SI_INIT_M0 %s, implicit-def $m0"])
def test_m0_is_written_once(write):
    assert fold(write, "S_NOP 0, implicit $m0", write, write, READ_M0) == [write, "S_NOP 0, implicit $m0", READ_M0]


@pytest.mark.parametrize(
    "between",
    [
        "$m0 = S_MOV_B32 1",
        f"$m0 = S_ADD_I32 $m0, 1{SCC}",
        "S_NOP 0, implicit killed $m0",
        "S_FUTURE",
        'INLINEASM &"", 1',
        "$sgpr30_sgpr31 = SI_CALL %ss, 0, csr_amdgpu",
    ],
)
def test_m0_is_written_again_after_it_may_have_changed(between):
    lines = ["$m0 = COPY %s", between, "$m0 = COPY %s", READ_M0]
    assert fold(*lines) == lines


@pytest.mark.parametrize("source", ["%ss.sub1", "$sgpr4"])
def test_m0_takes_another_value(source):
    assert_refused(["$m0 = COPY %ss.sub0", f"$m0 = COPY {source}", READ_M0], ["$m0 = COPY %ss.sub0", READ_M0])


def added(result="%a", clamp=0, omod=0, flags="nofpexcept", opcode="V_ADD_F32_e64"):
    return f"{result}:vgpr_32 = {flags} {opcode} 0, %x, 0, %y, {clamp}, {omod}{MODE}"


def clamped(source="%a", modifiers=0, opcode="V_MAX_F32_e64"):
    return f"{V32}nofpexcept {opcode} {modifiers}, {source}, {modifiers}, {source}, 1, 0{MODE}"


def scaled(factor=TWO, flags="nsz nofpexcept", clamp=0):
    return f"{V32}{flags} V_MUL_F32_e64 0, %a, 0, {factor}, {clamp}, 0{MODE}"


@pytest.mark.parametrize(("cpu", "mode"), [("gfx700", FLUSHING), ("gfx900", "dx10-clamp: false"), ("gfx1200", "")])
def test_clamp_moves_into_the_definition(cpu, mode):
    assert fold(added(), clamped(), cpu=cpu, mode=mode) == [added("%r", clamp=1)]


def test_clamp_of_doubles_halves_and_pairs():
    double = "{}:vreg_64 = nofpexcept V_{}_F64_e64 0, {source}, 0, {source}, {}, 0" + MODE
    lines = [double.format("%a", "MUL", 0, source="%xx"), double.format("%r", "MAX", 1, source="%a")]
    assert fold(*lines) == [double.format("%r", "MUL", 1, source="%xx")]
    half = "V_ADD_F16_e64"
    assert fold(added(opcode=half), clamped(opcode="V_MAX_F16_e64")) == [added("%r", clamp=1, opcode=half)]
    pair = "{}:vgpr_32 = nofpexcept V_PK_{}_F16 8, {}, {}, {}, {}, 0, 0, 0, 0" + MODE
    total = pair.format("%a", "ADD", "%x", 8, "%y", 0)
    assert fold(total, pair.format("%r", "MAX", "%a", 8, "%a", 1)) == [pair.format("%r", "ADD", "%x", 8, "%y", 1)]
    assert_refused([total, pair.format("%r", "MAX", "%a", 0, "%a", 1)], [pair.format("%r", "ADD", "%x", 8, "%y", 1)])


def test_clamp_that_clears_the_high_half_stays_unless_nobody_reads_that():
    fused = "{}:vgpr_32 = nofpexcept V_FMA_F16_gfx9_e64 0, %x, 0, %y, 0, %x, {}, 0, 0" + MODE
    lines = [fused.format("%a", 0), clamped(opcode="V_MAX_F16_e64")]
    assert_refused(lines, [fused.format("%r", 1)])
    widen = f"{V32}V_CVT_F32_F16_e32 %b{MODE}"
    assert fold(lines[0], lines[1].replace("%r", "%b"), widen) == [fused.format("%b", 1), widen]


def test_clamp_stays_where_it_does_more():
    assert_refused([added(), clamped(modifiers=1)], [added("%r", clamp=1)])
    assert_refused([added(), clamped(opcode="V_MAX_F16_e64")], [added("%r", clamp=1)])
    widen = "{}:vgpr_32 = nofpexcept V_CVT_F32_F64_e64 0, %d, {}, 0" + MODE
    tiny = f"%d:vreg_64 = nofpexcept V_LDEXP_F64_e64 0, {1023 << 52}, 0, %e, 0, 0{MODE}"
    start = [f"%e:vgpr_32 = V_OR_B32_e32 -256, %x{EXEC}", tiny]
    lines, wrong = [*start, widen.format("%a", 0), clamped()], [*start, widen.format("%r", 1)]
    assert_refused(lines, wrong, mode="fp32-input-denormals: false")


@pytest.mark.parametrize(
    "lines",
    [
        [added(), "S_NOP 0, implicit %a"],
        [added(flags="contract")],
        [added(), "S_DENORM_MODE 0, implicit-def $mode, implicit $mode"],
        ["S_SETREG_IMM32_B32 0, 2305, implicit-def $mode, implicit $mode", added()],
    ],
)
@pytest.mark.parametrize("user", [clamped(), scaled()])
def test_modifier_needs_one_reader_no_exceptions_and_one_mode(lines, user):
    assert fold(*lines, user, cpu="gfx1030", mode=FLUSHING) == [*lines, user]


def test_clamp_sees_through_a_copy_and_hides_the_old_value_from_the_debugger():
    lines = [added(), "DBG_VALUE %a, $noreg", "%b:vgpr_32 = COPY %a", "DBG_VALUE %b, $noreg", clamped("%b")]
    assert fold(*lines) == [added("%r", clamp=1), *["DBG_VALUE $noreg, $noreg"] * 2]


def test_clamp_under_another_exec_leaves_a_copy():
    narrow = "$exec = S_AND_B64 $exec, %ss" + SCC
    assert fold(added(), narrow, clamped()) == [added(clamp=1), narrow, f"{V32}COPY %a"]


@pytest.mark.parametrize(("cpu", "factor", "omod"), [("gfx700", TWO, 1), ("gfx900", FOUR, 2), ("gfx1200", HALF, 3)])
def test_scaling_becomes_an_output_modifier(cpu, factor, omod):
    assert fold(added(), scaled(factor), cpu=cpu, mode=FLUSHING) == [added("%r", omod=omod)]


def test_doubling_and_clamp_go_together():
    double = f"%b:vgpr_32 = nsz nofpexcept V_ADD_F32_e64 0, %a, 0, %a, 0, 0{MODE}"
    assert fold(added(), double, clamped("%b"), mode=FLUSHING) == [added("%r", clamp=1, omod=1)]
    assert fold(added(), scaled(clamp=1), mode=FLUSHING) == [added("%r", clamp=1, omod=1)]


def test_scaled_result_may_be_infinite():
    assert fold(added(flags="ninf nofpexcept"), scaled(), mode=FLUSHING) == [added("%r", omod=1)]


@pytest.mark.parametrize("mode", [FLUSHING.replace("ieee: false", "ieee: true"), "ieee: false", ""])
def test_output_modifier_is_ignored_in_ieee_mode_or_with_denormals(mode):
    assert_refused([added(), scaled()], [added("%r", omod=1)], mode=mode)


def test_output_modifier_stays_out_where_it_would_differ():
    product = "V_MUL_F32_e64"
    assert_refused(
        [added(opcode=product), scaled(flags="nofpexcept")], [added("%r", omod=1, opcode=product)], mode=FLUSHING
    )
    assert_refused([added(clamp=1), scaled()], [added("%r", clamp=1, omod=1)], mode=FLUSHING)
    assert_refused([added(omod=1), scaled()], [added("%r", omod=1)], mode=FLUSHING)
    assert_refused([added(), scaled(EIGHT)], [added("%r", omod=2)], cpu="gfx1030", mode=FLUSHING)
    least = "V_MIN_F32_e64"
    assert_refused([added(opcode=least), scaled(FOUR)], [added("%r", omod=2, opcode=least)], "gfx803", FLUSHING)


EXAMPLES = {
    "equal-operands": [f"{V32}V_MAX_U32_e32 %x, %x{EXEC}"],
    "equal-choices": [f"{V32}V_CNDMASK_B32_e64 0, %x, 0, %x, %ss{EXEC}"],
    "constant-condition": ["%k:sreg_64_xexec = S_MOV_B64 0", f"{V32}V_CNDMASK_B32_e64 0, %x, 0, %y, %k{EXEC}"],
    "redundant-mask": masked(ADD_HALVES),
    "redundant-m0": ["$m0 = S_MOV_B32 1", "$m0 = S_MOV_B32 1", READ_M0],
    "clamp": [added(), clamped()],
    "output-modifier": [added(), scaled()],
}


@pytest.mark.parametrize("rule", EXAMPLES)
def test_each_rule_can_be_switched_off(rule):
    text = document(EXAMPLES[rule], FLUSHING)
    assert optimize(text, "fold", cpu="gfx900") != text
    assert optimize(text, f"fold<no-{rule}>", cpu="gfx900") == text


@needs_llc
def test_llc_accepts_the_results():
    cases = [*EXAMPLES.values(), *([result + operation] for result, operation, _ in IDENTITIES)]
    text = "".join(document(lines, FLUSHING).replace("name: f", f"name: f{n}") for n, lines in enumerate(cases))
    assert llc(optimize(text, "fold", cpu="gfx900"), cpu="gfx900").count("\nbody:") == len(cases)
