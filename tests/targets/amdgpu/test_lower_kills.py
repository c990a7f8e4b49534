import os
import re
import subprocess
from random import Random

import pytest
from shader_programs import FLOATS, PREDICATES, float_bits, holds, model, shader, statements
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function, run_passes, target_flags

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.execution.interpreter import Interpreter
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module

PAL = "amdgcn-amd-amdpal"
EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
EXPORT = "EXP_DONE 0, $vgpr0, $vgpr0, $vgpr0, $vgpr0, -1, 0, 1, implicit $exec"
OLD_KILL = "SI_KILL $vgpr0, implicit-def $exec, implicit-def $vcc, implicit $exec"
NUMBERS = {"$vgpr0": [float_bits(number) for number in FLOATS]}
GPU = {"cpu": "gfx900"}
SHADERS = int(os.environ.get("MIRTOOL_TEST_SHADERS", "6"))


def program(*lines, convention="amdgpu_ps", attributes="", liveins="$vgpr0, $sgpr0_sgpr1"):
    module = f"--- |\n  define {convention} void @f() #0 {{ ret void }}\n  attributes #0 = {{ nounwind {attributes} }}\n...\n"
    return module + function_text(["bb.0:", f"liveins: {liveins}", *lines, EXPORT, "S_ENDPGM 0"])


def comparing_kill(code, limit=0, form="PSEUDO"):
    return f"SI_KILL_F32_COND_IMM_{form} $vgpr0, {limit}, {code}, implicit-def dead $vcc, implicit $exec"


def exported(run):
    """Each lane's colour, or None."""
    (effect,) = run.effects
    lanes = range(run.wave_size)
    if effect.name == "null export":
        return [None for _ in lanes]
    return [effect.values[0].lane(lane) if effect.active.lane(lane) else None for lane in lanes]


def survivors(text, inputs=NUMBERS):
    return [colour is not None for colour in exported(interpret(text, inputs, **GPU))][: len(FLOATS)]


def verdict(before, after):
    return compare(parse_function(before, **GPU), parse_function(after, **GPU), proof_seconds=0).kind


def lowered(text):
    result = optimize(text, "lower-cf", **GPU)
    assert "SI_KILL" not in result
    return result


@pytest.mark.parametrize("limit", [0.0, 3.0])
@pytest.mark.parametrize(
    ("code", "predicate"),
    [*zip([*range(1, 7), *range(9, 15)], PREDICATES, strict=True), *zip(range(17, 23), PREDICATES, strict=False)],
)
def test_a_lane_lives_if_its_comparison_holds(code, predicate, limit):
    text = program(comparing_kill(code, float_bits(limit)))
    assert survivors(text) == survivors(lowered(text)) == [holds(predicate, number, limit) for number in FLOATS]


@pytest.mark.parametrize(("code", "predicate"), [(2, "ogt"), (5, "ole"), (11, "uge"), (12, "ult")])
def test_a_scalar_may_be_compared_with_a_literal(code, predicate):
    text = program(comparing_kill(code, float_bits(3.0)).replace("$vgpr0", "$sgpr0"))
    for number in FLOATS:
        assert survivors(lowered(text), {"$sgpr0": float_bits(number)}) == [holds(predicate, number, 3.0)] * 7


@pytest.mark.parametrize(("code", "nan_lives"), [(7, False), (8, True)])
def test_a_kill_may_test_for_nan_alone(code, nan_lives):
    text = program(comparing_kill(code))
    assert survivors(text) == survivors(lowered(text)) == [not nan_lives] * 6 + [nan_lives]


@pytest.mark.parametrize(
    ("operands", "living"),
    [("$sgpr0_sgpr1, 0", 5), ("$sgpr0_sgpr1, -1", ~5), ("0, 0", 0), ("-1, -1", 0), ("0, -1", -1), ("-1, 0", -1)],
)
def test_the_second_operand_is_the_value_that_kills(operands, living):
    text, inputs = program(f"SI_KILL_I1_PSEUDO {operands}, {EFFECTS}"), {"$sgpr0_sgpr1": 5}
    assert survivors(text, inputs) == survivors(lowered(text), inputs) == [bool(living >> n & 1) for n in range(7)]


@pytest.mark.parametrize("opcode", ["SI_KILL", "SI_KILL_TERMINATOR"])
@pytest.mark.parametrize(
    ("operand", "living"),
    [("$vgpr0", [n >= 0 for n in FLOATS]), (float_bits(-1.0), [False] * 7), (float_bits(3.0), [True] * 7)],
)
def test_an_older_kill_spares_what_is_not_negative(opcode, operand, living):
    text = program(OLD_KILL.replace("SI_KILL $vgpr0", f"{opcode} {operand}"))
    assert survivors(text) == survivors(lowered(text)) == living


def kill_in_if(kill):
    head = [f"%m:sreg_64 = SI_IF $sgpr0_sgpr1, %bb.2, {EFFECTS}", "S_BRANCH %bb.1"]
    return program(*head, "bb.1:", "liveins: $vgpr0", kill, "bb.2:", "liveins: $vgpr0", f"SI_END_CF %m, {EFFECTS}")


@pytest.mark.parametrize("kill", [f"SI_KILL_I1_TERMINATOR -1, -1, {EFFECTS}", comparing_kill(8), OLD_KILL])
@pytest.mark.parametrize(("entering", "last"), [(3, "S_ENDPGM"), (-1, "SI_EARLY_TERMINATE_SCC0")])
def test_the_wave_ends_only_if_no_lane_waits(kill, entering, last):
    text, inputs = kill_in_if(kill), {"$sgpr0_sgpr1": entering, "$vgpr0": float_bits(-1.0)}
    assert survivors(text, inputs) == survivors(lowered(text), inputs) == [not entering >> n & 1 for n in range(7)]
    assert interpret(lowered(text), inputs, **GPU).inst.opcode == last


def test_a_geometry_shader_runs_on_with_no_lanes():
    text = program(f"SI_KILL_I1_PSEUDO 0, 0, {EFFECTS}", convention="amdgpu_gs")
    assert body(lowered(text))[0] == "$exec = S_MOV_B64_term 0"
    assert interpret(text, **GPU).inst.opcode == "S_ENDPGM"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("V_CMP_NLE", "V_CMP_GT"),
        ("$exec = S_ANDN2_B64_term", "$exec = S_AND_B64_term"),
        ("COPY $exec\n", "S_MOV_B64 0\n"),
    ],
)
def test_equiv_tells_a_wrong_lowering_from_the_right_one(right, wrong):
    text = kill_in_if(OLD_KILL)
    assert verdict(text, lowered(text)) == "tested"
    assert verdict(text, lowered(text).replace(right, wrong)) == "differs"


def test_equiv_counts_a_jump_with_no_lanes_as_reached():
    text = older_loop(64).replace("BREAK_IN_THEN", "").replace("BREAK_AT_END", "%left = SI_ELSE_BREAK %else, %left")
    assert verdict(text, lowered(text)) == "tested"


def test_equiv_compares_the_enabled_channels_of_an_export():
    text = program()
    assert verdict(text, text.replace("0, $vgpr0, $vgpr0,", "0, $vgpr0, undef $vgpr1,")) == "tested"
    assert verdict(text, text.replace("EXP_DONE 0, $vgpr0", "EXP_DONE 0, $vgpr1")) == "differs"
    assert verdict(text, text.replace("EXP_DONE 0", "EXP_DONE 1")) == "differs"


@pytest.mark.parametrize("pseudo", [comparing_kill(3), OLD_KILL, "%m:sreg_64 = SI_BREAK $sgpr0_sgpr1, implicit $exec"])
@pytest.mark.parametrize("scc", [0, 1])
def test_scc_survives_a_pseudo_that_does_not_write_it(pseudo, scc):
    after = ["%s:sreg_32 = S_CSELECT_B32 1, 0, implicit $scc", "$vgpr0 = COPY %s"]
    text = program(f"S_CMP_EQ_U32 1, {scc}, implicit-def $scc", pseudo, *after)
    assert exported(interpret(lowered(text), NUMBERS, **GPU))[3] == scc
    assert "S_CSELECT" not in lowered(program(pseudo))


@pytest.mark.parametrize(
    ("line", "attributes"),
    [
        ("%q:vgpr_32 = WQM $vgpr0, implicit $exec", ""),
        ("%q:vgpr_32 = STRICT_WWM $vgpr0, implicit $exec", ""),
        ("%q:vgpr_32 = IMAGE_SAMPLE_V1_V1 $vgpr0, implicit $exec", ""),
        (f"SI_DEMOTE_I1 $sgpr0_sgpr1, 0, {EFFECTS}", ""),
        ("%q:sreg_64 = SI_PS_LIVE", ""),
        ("SI_INIT_EXEC 3, implicit-def $exec", ""),
        ("PRIVATE_OPCODE", ""),
        ("S_NOP 0", '"amdgpu-ps-wqm-outputs"'),
    ],
)
def test_kills_are_left_for_llc_where_more_lanes_than_the_living_may_run(line, attributes):
    run = run_passes(program(OLD_KILL, line, attributes=attributes), "lower-cf", **GPU)
    assert body("".join(run.pieces()))[0] == comparing_kill(3, form="TERMINATOR")
    assert "left for llc" in str(run.notes)


def test_no_kill_leaves_them():
    assert "SI_KILL_F32_COND_IMM_TERMINATOR" in optimize(program(OLD_KILL), "lower-cf<no-kill>", **GPU)


@pytest.mark.parametrize(
    "line",
    [
        "SI_KILL",
        "SI_KILL %bb.0",
        "SI_BREAK $sgpr0_sgpr1",
        "%m:sreg_64 = SI_ELSE_BREAK $sgpr0_sgpr1",
        "%m:sreg_32 = SI_BREAK $sgpr0",
        f"SI_KILL_I1_PSEUDO $sgpr0, 0, {EFFECTS}",
        "SI_KILL_I1_TERMINATOR $sgpr0_sgpr1",
        comparing_kill(15),
    ],
)
def test_a_malformed_pseudo_is_a_located_error(line):
    text = program(line)
    with pytest.raises(MirError) as raised:
        lowered(text)
    assert text.splitlines()[raised.value.line - 1].strip() == line


def older_loop(wave):
    """Counts $vgpr0 up to a multiple of four. The lanes that get there leave by the `then` side."""
    mask = f"sreg_{wave}"
    return program(
        f"%left:{mask} = S_MOV_B{wave} 0",
        "bb.1:",
        "liveins: $vgpr0",
        "%low:vgpr_32 = V_AND_B32_e32 3, $vgpr0, implicit $exec",
        f"%c:{mask} = V_CMP_EQ_U32_e64 0, %low, implicit $exec",
        f"%if:{mask} = SI_IF %c, %bb.3, {EFFECTS}",
        "S_BRANCH %bb.2",
        "bb.2:",
        "liveins: $vgpr0",
        "BREAK_IN_THEN",
        "bb.3:",
        "liveins: $vgpr0",
        f"%else:{mask} = SI_ELSE %if, %bb.5, 0, {EFFECTS}",
        "S_BRANCH %bb.4",
        "bb.4:",
        "liveins: $vgpr0",
        "$vgpr0 = V_ADD_U32_e32 1, $vgpr0, implicit $exec",
        "bb.5:",
        "liveins: $vgpr0",
        f"SI_END_CF %else, {EFFECTS}",
        "BREAK_AT_END",
        f"SI_LOOP %left, %bb.1, {EFFECTS}",
        "S_BRANCH %bb.6",
        "bb.6:",
        "liveins: $vgpr0",
        f"SI_END_CF %left, {EFFECTS}",
    )


@needs_llc
@pytest.mark.parametrize(("cpu", "wave"), [("gfx900", 64), ("gfx1030", 32)])
@pytest.mark.parametrize(
    ("in_then", "at_end"),
    [
        ("%left = SI_BREAK %left, implicit-def dead $scc, implicit $exec", ""),
        ("", "%left = SI_ELSE_BREAK %else, %left"),
    ],
)
def test_older_breaks_leave_a_loop(cpu, wave, in_then, at_end):
    text = older_loop(wave).replace("BREAK_IN_THEN", in_then).replace("BREAK_AT_END", at_end)
    after = optimize(text, "lower-cf", cpu=cpu)
    llc(after, triple=PAL, cpu=cpu)
    for version in (text, after):
        run = interpret(version, {"$vgpr0": list(range(wave))}, cpu=cpu)
        assert exported(run) == [(lane + 3) // 4 * 4 for lane in range(wave)]


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx600", "gfx900", "gfx1100"])
@pytest.mark.parametrize("source", ["$vgpr0", "$sgpr0", str(float_bits(5.0))])
def test_llc_compiles_a_kill_of_any_source_with_scc_live(cpu, source):
    kill = comparing_kill(3, float_bits(3.0)).replace("$vgpr0", source)
    reader = ["%s:sreg_32 = S_CSELECT_B32 7, 0, implicit $scc", "$vgpr0 = COPY %s"]
    after = optimize(program("S_CMP_EQ_U32 1, $sgpr1, implicit-def $scc", kill, *reader), "lower-cf", cpu=cpu)
    assert "s_cbranch_scc0" in llc(after, "-start-before=twoaddressinstruction", triple=PAL, cpu=cpu)


SAMPLING = """
define amdgpu_ps <4 x float> @f(<8 x i32> inreg %image, <4 x i32> inreg %sampler, float %s) {
  %lives = fcmp olt float %s, 0.0
  call void @llvm.amdgcn.kill(i1 %lives)
  %texel = call <4 x float> @llvm.amdgcn.image.sample.1d.v4f32.f32(
      i32 15, float %s, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  ret <4 x float> %texel
}
"""


def compile_ir(source, cpu, *flags):
    command = ["llc-22", f"-mtriple={PAL}", f"-mcpu={cpu}", *flags]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx900", "gfx1030"])
def test_a_shader_that_samples_gets_the_kill_that_llc_gives_it(cpu):
    after = optimize(compile_ir(SAMPLING, cpu, "-stop-before=si-lower-control-flow"), "lower-cf", cpu=cpu)
    resumed = llc(after, "-start-before=twoaddressinstruction", triple=PAL, cpu=cpu)
    ours, theirs = (re.findall(r"^\t[a-z].*", text, re.M) for text in (resumed, compile_ir(SAMPLING, cpu)))
    assert ours == theirs
    assert "s_wqm" in resumed


def functions(text, target):
    return [read_function(*task) for task in select_tasks(read_module(text), target_flags(**target))]


@needs_llc
@pytest.mark.parametrize(
    ("cpu", "features", "stop"),
    [
        ("gfx900", "", "si-lower-control-flow"),
        ("gfx1030", "", "finalize-isel"),
        ("gfx1100", "+wavefrontsize64", "phi-node-elimination"),
        ("gfx1200", "", "si-lower-control-flow"),
    ],
)
def test_shaders_export_the_same_before_and_after_lowering_and_once_compiled(cpu, features, stop):
    random, target = Random(cpu), {"triple": PAL, "cpu": cpu, "features": features}
    programs = [statements(random) for _ in range(SHADERS)]
    source = "".join(shader(each, f"shader{number}") for number, each in enumerate(programs))
    before = compile_ir(source, cpu, f"-mattr={features}", f"-stop-before={stop}")
    after = optimize(before, "lower-cf", **target)
    assert "SI_KILL" in before
    assert "SI_KILL" not in after
    versions = [before, after]
    if stop != "finalize-isel":  # there, other pseudos are yet to be expanded
        resume = ["-start-before=twoaddressinstruction", "-stop-after=branch-relaxation", "-amdgpu-enable-vopd=0"]
        versions.append(llc(after, *resume, **target))
    for each, *compiled in zip(programs, *(functions(text, target) for text in versions), strict=True):
        wave = compiled[0].machine.wave_size
        for distinct in (1, 2, 4, wave):  # few distinct lanes often all die
            lanes = [(random.getrandbits(16), random.choice(FLOATS)) for _ in range(distinct)] * (wave // distinct)
            active = random.getrandbits(wave) | 1
            expected = [model(each, *lane) if active >> index & 1 else None for index, lane in enumerate(lanes)]
            inputs = {"$vgpr0": [value for value, _ in lanes], "$vgpr1": [float_bits(number) for _, number in lanes]}
            for function in compiled:
                run = Interpreter(function, {**inputs, "$exec": [active]})
                run.run()
                assert exported(run) == expected, function.name
