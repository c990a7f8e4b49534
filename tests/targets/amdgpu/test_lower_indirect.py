"""Indexed register access: the lowerings, and the meaning of the pseudos and of all that they become."""

import re
import struct
import subprocess
from random import Random

import pytest
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function, run_passes

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.execution.interpreter import NoSemanticsError, UndefinedBehaviourError

EFFECTS = "implicit-def dead $m0, implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
SIZES = [*range(1, 13), 16, 32]
PASSES = ["lower-cf", "lower-indirect"]
HEADER = """
tracksRegLiveness: true
machineFunctionInfo: {scratchRSrcReg: '$sgpr96_sgpr97_sgpr98_sgpr99', stackPtrOffsetReg: '$sgpr32'}
"""
GRAPHICS = "amdgcn-amd-amdpal"


def vgprs(size, first=8):
    return "$" + "_".join(f"vgpr{first + number}" for number in range(size))


def access(size, index, offset, name="f"):
    """Writes $vgpr1 to an element of the tuple at $vgpr8, and reads the same element of the old one into $vgpr0."""
    vector = f"vreg_{32 * size}" if size > 1 else "vgpr_32"
    lines = [
        f"liveins: $vgpr0, $vgpr1, $sgpr0, {vgprs(size)}",
        f"%v:{vector} = COPY {vgprs(size)}",
        "%x:vgpr_32 = COPY $vgpr1",
        *index,
        f"%w:{vector} = SI_INDIRECT_DST_V{size} %v, %i, {offset}, killed %x, {EFFECTS}",
        f"%r:vgpr_32 = SI_INDIRECT_SRC_V{size} killed %v, killed %i, {offset}, {EFFECTS}",
        f"{vgprs(size)} = COPY %w",
        "$vgpr0 = COPY %r",
        f"SI_RETURN_TO_EPILOG $vgpr0, {vgprs(size)}, $sgpr0",
    ]
    return function_text(lines, name, HEADER)


UNIFORM, DIVERGENT = ["%i:sreg_32 = COPY $sgpr0"], ["%i:vgpr_32 = COPY $vgpr0"]
MASKED = ["%j:vgpr_32 = COPY $vgpr0", "%i:vgpr_32 = V_AND_B32_e32 3, %j, implicit $exec"]
TARGETS = [("tahiti", "", 64), ("gfx900", "", 64), ("gfx1030", "", 32), ("gfx1200", "+wavefrontsize64", 64)]


def scaled(operation):
    return ["%j:sreg_32 = S_AND_B32 $sgpr0, 3, implicit-def $scc", f"%i:sreg_32 = {operation}, implicit-def $scc"]


def lanes_of(run, name):
    return run.read(name).numbers(run.wave_size)


@pytest.mark.parametrize(("cpu", "features", "lanes"), TARGETS)
@pytest.mark.parametrize("index", [UNIFORM, DIVERGENT])
def test_every_size_and_offset_reaches_its_element_in_active_lanes(cpu, features, lanes, index):
    random = Random(cpu + index[0])
    for size in SIZES:
        offset = random.choice([0, 1, size - 1, size, -1, -70, 1000, -(2**31)])
        chosen = [random.randrange(size) for _ in range(lanes)] if index is DIVERGENT else [size // 2] * lanes
        active = random.choice([0, 2**lanes - 1, *[random.getrandbits(lanes)] * 4])
        indices = [chosen[lane] - offset if active >> lane & 1 else 12345 for lane in range(lanes)]
        inputs = {"$vgpr0": indices, "$sgpr0": chosen[0] - offset, "$vgpr1": 7, "$exec": active}
        inputs |= {f"$vgpr{8 + element}": 100 + element for element in range(size)}
        text = access(size, index, offset)
        for version in [text, *(optimize(text, passes, cpu=cpu, features=features) for passes in PASSES)]:
            assert ("SI_INDIRECT" in version) == (version is text)
            run = interpret(version, inputs, cpu=cpu, features=features)
            assert lanes_of(run, "$exec")[0] == active
            assert lanes_of(run, "$sgpr0")[0] == inputs["$sgpr0"] % 2**32
            on = [lane for lane in range(lanes) if active >> lane & 1]
            assert [lanes_of(run, "$vgpr0")[lane] for lane in on] == [100 + chosen[lane] for lane in on]
            for element in range(size):
                expected = [7 if lane in on and chosen[lane] == element else 100 + element for lane in range(lanes)]
                assert lanes_of(run, f"$vgpr{8 + element}") == expected


@needs_llc
@pytest.mark.parametrize(("cpu", "features", "lanes"), TARGETS[1:3])
@pytest.mark.parametrize(
    ("passes", "resume"), [("lower-cf", "twoaddressinstruction"), ("lower-indirect", "finalize-isel")]
)
def test_llc_compiles_every_size(cpu, features, lanes, passes, resume):
    cases = [(size, index) for size in SIZES for index in (UNIFORM, DIVERGENT, MASKED)]
    text = "".join(access(size, index, 1, f"f{number}") for number, (size, index) in enumerate(cases))
    text = re.sub(r"SI_RETURN_TO_EPILOG (.*)", lambda found: "S_ENDPGM 0, " + found[1].replace("$", "implicit $"), text)
    assembly = llc(optimize(text, passes, cpu=cpu), f"-start-before={resume}", cpu=cpu)
    assert ("s_set_gpr_idx_on" if cpu == "gfx900" else "v_movreld_b32") in assembly


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1250"])
def test_tuples_are_aligned_where_the_gpu_needs_that(cpu):
    text = access(4, UNIFORM, 0) + access(4, DIVERGENT, 0, "g")
    assert "vreg_128_align2" in llc(optimize(text.replace("SI_RETURN_TO_EPILOG", "KILL"), "lower-cf", cpu=cpu), cpu=cpu)


@pytest.mark.parametrize(("cpu", "word"), [("hawaii", "MOVREL"), ("tonga", "MOVREL"), ("gfx942", "GPR_IDX")])
def test_a_uniform_index_needs_no_loop(cpu, word):
    lowered = optimize(access(4, UNIFORM, 0), "lower-cf", cpu=cpu)
    assert lowered.count(word) == 2
    assert "bb.1" not in lowered


@pytest.mark.parametrize(
    ("index", "offset", "passes", "additions"),
    [
        (MASKED, 2, "lower-cf", 0),
        (["%i:sreg_32 = S_LSHR_B32 $sgpr0, 30, implicit-def dead $scc"], 2, "lower-cf", 0),
        (["%i:sreg_32 = S_LSHR_B32 $sgpr0, 32, implicit-def dead $scc"], 2, "lower-cf", 2),
        (["%i:sreg_32 = S_AND_B32 $sgpr0, 4294967294, implicit-def dead $scc"], 2, "lower-cf", 2),
        (scaled("S_LSHL_B32 %j, 1"), 2, "lower-cf", 0),
        (scaled("S_LSHL_B32 %j, 30"), 2, "lower-cf", 2),
        (scaled("S_XOR_B32 %j, 7"), 2, "lower-cf", 0),
        (scaled("S_OR_B32 %j, $sgpr0"), 2, "lower-cf", 2),
        (scaled("S_ADD_U32 %j, %j"), 2, "lower-cf", 0),
        (scaled("S_ADD_U32 %j, -1"), 2, "lower-cf", 2),
        (scaled("S_ADD_U32 %j, 2147483645"), 2, "lower-cf", 2),
        (MASKED, 2, "lower-cf<no-base-register>", 2),
        (MASKED, 8, "lower-cf", 2),
        (MASKED, -1, "lower-cf", 2),
        (DIVERGENT, 2, "lower-cf", 2),
    ],
)
def test_an_offset_moves_the_base_only_if_the_index_is_not_negative(index, offset, passes, additions):
    assert optimize(access(8, index, offset), passes, cpu="gfx900").count("S_ADD_I32") == additions


@pytest.mark.parametrize("cpu", ["gfx900", "gfx1100"])
def test_equiv_accepts_the_lowering_and_finds_a_wrong_element(cpu):
    def verdict(offset):
        after = optimize(access(8, MASKED, offset), "lower-cf", cpu=cpu)
        return compare(parse_function(access(8, MASKED, 2), cpu=cpu), parse_function(after, cpu=cpu), 0, 0).kind

    assert (verdict(2), verdict(3)) == ("tested", "differs")


@pytest.mark.parametrize(
    ("setup", "index"),
    [
        ("", "undef %i:vgpr_32"),
        ("%i:vgpr_32 = IMPLICIT_DEF", "%i"),
        ("%i:vgpr_32 = COPY undef $vgpr0", "%i"),
        ("", "1"),
    ],
)
def test_an_undefined_or_constant_index_needs_no_loop(setup, index):
    text = function_text([setup, f"%r:vgpr_32 = SI_INDIRECT_SRC_V2 $vgpr0_vgpr1, {index}, 0, {EFFECTS}"])
    lowered = optimize(text, "lower-cf", cpu="gfx1030")
    assert "V_MOVRELS" in lowered
    assert "bb.1" not in lowered


@pytest.mark.parametrize("cpu", ["gfx900", "gfx1030"])
@pytest.mark.parametrize("result", ["%v", "%p.sub0_sub1", "$vgpr2_vgpr3"])
def test_the_result_may_overlap_the_inputs(cpu, result):
    text = function_text(
        [
            "liveins: $vgpr0_vgpr1_vgpr2_vgpr3",
            "%p:vreg_128 = COPY $vgpr0_vgpr1_vgpr2_vgpr3",
            "%v:vreg_64 = COPY $vgpr2_vgpr3",
            f"{result} = SI_INDIRECT_DST_V2 %p.sub0_sub1, %v.sub0, 0, $vgpr3, {EFFECTS}",
            f"$vgpr0_vgpr1 = COPY {result}",
        ]
    )
    inputs = {"$vgpr0": 5, "$vgpr1": 6, "$vgpr2": [0, 1], "$vgpr3": 9}
    run = interpret(optimize(text, "lower-cf", cpu=cpu), inputs, cpu=cpu)
    assert (lanes_of(run, "$vgpr0")[:2], lanes_of(run, "$vgpr1")[:2]) == ([9, 5], [6, 9])


def test_an_access_above_the_end_of_a_region_runs_in_the_lanes_that_rejoin():
    masks = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
    text = function_text(
        [
            "bb.0:",
            "%v:vreg_64 = COPY $vgpr2_vgpr3",
            "%i:vgpr_32 = COPY $vgpr0",
            "%c:sreg_64 = V_CMP_EQ_U32_e64 0, %i, implicit $exec",
            f"%m:sreg_64 = SI_IF %c, %bb.1, {masks}",
            "bb.1:",
            f"%r:vgpr_32 = SI_INDIRECT_SRC_V2 %v, %i, 0, {EFFECTS}",
            f"SI_END_CF %m, {masks}",
            "$vgpr1 = COPY %r",
        ]
    )
    for version in (text, optimize(text, "lower-cf", cpu="gfx900")):
        run = interpret(version, {"$vgpr0": [0, 1], "$vgpr2": 5, "$vgpr3": 6}, cpu="gfx900")
        assert lanes_of(run, "$vgpr1") == [5, 6] * 32
    assert "".join(run_passes(text, "lower-indirect", cpu="gfx900").pieces()) == text


@pytest.mark.parametrize("operands", ["%v, %i", "%v, %i, %i", "0, %i, 0", "%v, %bb.0, 0"])
def test_other_operands_are_a_located_error(operands):
    text = function_text(["%v:vreg_64 = IMPLICIT_DEF", *DIVERGENT, f"%r:vgpr_32 = SI_INDIRECT_SRC_V2 {operands}"])
    for passes in PASSES:
        with pytest.raises(MirError, match="operands") as raised:
            optimize(text, passes, cpu="gfx900")
        assert raised.value.line == 8


def test_outside_the_tuple_a_read_is_poison_and_a_write_is_undefined():
    with pytest.raises(UndefinedBehaviourError):
        interpret(access(4, DIVERGENT, 1), {"$vgpr0": [0, 3]}, cpu="gfx900")
    read = "$vgpr0 = V_MOVRELS_B32_e32 $vgpr3, implicit $m0, implicit $exec, implicit $vgpr2_vgpr3"
    for m0, expected in [(0, 6), (1, None), (-1, None)]:
        run = interpret(function_text([read]), {"$m0": m0, "$vgpr3": 6}, cpu="gfx1030")
        assert lanes_of(run, "$vgpr0")[0] == expected


SGPRS = "$sgpr4_sgpr5_sgpr6_sgpr7"
TIED = f"implicit $m0, implicit-def {SGPRS}, implicit {SGPRS}"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"$sgpr4 = S_MOVRELS_B32 $sgpr5, implicit $m0, implicit {SGPRS}", [7, 5, 6, 7]),
        (f"$sgpr4_sgpr5 = S_MOVRELS_B64 $sgpr4_sgpr5, implicit $m0, implicit {SGPRS}", [6, 7, 6, 7]),
        (f"S_MOVRELD_B32 undef $sgpr4, $sgpr5, {TIED}", [4, 5, 5, 7]),
        (f"S_MOVRELD_B64 undef $sgpr4_sgpr5, $sgpr4_sgpr5, {TIED}", [4, 5, 4, 5]),
        (f"{SGPRS} = S_INDIRECT_REG_WRITE_MOVREL_B32_V4 {SGPRS}, $sgpr4, 3, implicit $m0", [4, 5, 4, 7]),
    ],
)
def test_scalar_moves_count_registers_and_ignore_exec(line, expected):
    inputs = {"$m0": 2, "$exec": 0} | {f"$sgpr{number}": number for number in range(4, 8)}
    run = interpret(function_text([line]), inputs, cpu="gfx900")
    assert [lanes_of(run, f"$sgpr{number}")[0] for number in range(4, 8)] == expected


MODE_ON = "S_SET_GPR_IDX_ON $sgpr0, 1, implicit-def $m0, implicit-def $mode, implicit $m0, implicit $mode"
MODE_OFF = "S_SET_GPR_IDX_OFF implicit-def $mode, implicit $mode"
INDEXED_READ = "$vgpr0 = V_MOV_B32_indirect_read undef $vgpr2, implicit $exec, implicit $m0, implicit $vgpr2_vgpr3"


@pytest.mark.parametrize(
    "lines",
    [
        [MODE_ON, "$vgpr0 = V_MOV_B32_e32 $vgpr2, implicit $exec", MODE_OFF],
        [MODE_ON, INDEXED_READ],
        [MODE_ON, MODE_OFF, INDEXED_READ],
        ["$vgpr0 = V_MOVRELS_B32_e32 $vgpr3, implicit $m0, implicit $exec"],
    ],
)
def test_what_is_not_modelled_is_refused(lines):
    with pytest.raises(NoSemanticsError):
        interpret(function_text(lines), cpu="gfx900")


# Shaders that llc selects

SHADER = """
define amdgpu_ps float @f(<{n} x float> %v, i32 {uniform} %i, i32 %k, float %x) {{
entry:
  %odd = trunc i32 %k to i1
  br i1 %odd, label %again, label %join
again:
  %old = phi <{n} x float> [%v, %entry], [%new, %again]
  %round = phi i32 [0, %entry], [%next, %again]
  %base = and i32 %i, 7
  %place = add i32 %base, 2
  %below = add i32 %i, -3
  %moved = extractelement <{n} x float> %old, i32 %below
  %sum = fadd float %moved, %x
  %new = insertelement <{n} x float> %old, float %sum, i32 %place
  %next = add i32 %round, 2
  %more = icmp ult i32 %next, %k
  br i1 %more, label %again, label %join
join:
  %w = phi <{n} x float> [%v, %entry], [%new, %again]
  %r = extractelement <{n} x float> %w, i32 %k
  ret float %r
}}
"""


def float_bits(number):
    return struct.unpack("I", struct.pack("f", number))[0]


def shader_result(size, i, k):
    vector = [10.0 * element for element in range(size)]
    for _ in range(0, k, 2) if k % 2 else ():
        vector[(i & 7) + 2] = vector[i - 3] + 1
    return float_bits(vector[k])


def check_shader(cpu, features, size, uniform, seed):
    target = {"triple": GRAPHICS, "cpu": cpu, "features": features}
    flags = [f"-mtriple={GRAPHICS}", f"-mcpu={cpu}", f"-mattr={features}", "-amdgpu-use-divergent-register-indexing"]
    source = SHADER.format(n=size, uniform="inreg" * uniform)
    command = ["llc-22", *flags, "-stop-before=finalize-isel", "-o", "-"]
    selected = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert sum("SI_INDIRECT_" in line for line in body(selected)) == 3
    in_ssa, lowered = optimize(selected, "lower-indirect", **target), optimize(selected, "lower-cf", **target)
    finalized = llc(lowered, "-run-pass=finalize-isel", **target)
    versions = [
        selected,
        in_ssa,
        lowered,
        llc(in_ssa, "-start-before=finalize-isel", "-stop-before=postrapseudos", **target),
        llc(finalized, "-start-before=twoaddressinstruction", "-stop-after=postrapseudos", **target),
    ]

    random = Random(seed)
    i = [random.randrange(3, size) for _ in range(64)] if not uniform else [random.randrange(3, size)] * 64
    k = [random.choice([(each & 7) + 2, random.randrange(size)]) for each in i]
    arguments = [*(float_bits(10.0 * element) for element in range(size)), *([] if uniform else [i]), k, float_bits(1)]
    inputs = {f"$vgpr{number}": value for number, value in enumerate(arguments)} | {"$sgpr0": i[0]}
    for version in versions:
        run = interpret(version, inputs, **target)
        assert lanes_of(run, "$vgpr0") == [shader_result(size, i[lane], k[lane]) for lane in range(run.wave_size)]


@needs_llc
@pytest.mark.parametrize(
    ("cpu", "size", "uniform"),
    [("tonga", 10, True), ("gfx90a", 16, False), ("gfx900", 12, True), ("gfx1100", 32, False)],
)
def test_a_shader_computes_the_same_before_the_pass_after_it_and_after_allocation(cpu, size, uniform):
    check_shader(cpu, "", size, uniform, seed=0)
