"""The peephole rules for compares, selects, clamps and signs.

Code is written short: `v0 = ADD_F32_e32 v0, v1`. Its inputs are v0 to v3, and its result is v0.
"""

import itertools
import random
import re

import pytest
import z3
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function

from mirtool.checks.lanewise import prove_lane_by_lane
from mirtool.semantics.floats import DOUBLE, HALF, SINGLE
from mirtool.targets.amdgpu.peephole import Peephole, clamps, floats, selects
from mirtool.transform.rewrite import Rules

OURS = Rules(clamps, selects, floats).names


def only(*names):
    return "peephole<{}>".format(";".join(f"no-{name}" for name in Peephole.rules if name not in names))


def expand(line, vcc):
    line = re.sub(r"\b([vs])(\d+):(\d+)", r"$\1gpr\2_\1gpr\3", line.strip())
    line = re.sub(r"(?<![\w$])([vs])(\d+)(_lo16|_hi16)?\b", r"$\1gpr\2\3", line)
    line = re.sub(r"\b0x\w+", lambda found: str((int(found[0], 16) ^ 1 << 31) - (1 << 31)), line).replace("vcc", vcc)
    opcode = re.search(r"\b[A-Z]\w+", line)[0]
    if opcode.startswith("S_"):
        return line + ("" if "MOV" in opcode or "SET" in opcode else ", implicit-def $scc")
    is_float = re.search(r"_F\d\d", opcode)
    line += f", implicit-def {vcc}" * bool(re.fullmatch("CMP.*e32", opcode))
    line += f", implicit {vcc}" * bool(re.fullmatch("CNDMASK.*e32", opcode))
    line += ", implicit $mode" * bool(is_float) + ", implicit $exec"
    return line.replace(opcode, f"{'nofpexcept ' * bool(is_float)}V_{opcode}", 1)


def program(code, cpu="gfx90a", header=""):
    lines = [expand(line, "$vcc_lo" if cpu in ("gfx1100", "gfx1201") else "$vcc") for line in code.split(";")]
    live = "liveins: $vgpr0, $vgpr1, $vgpr2, $vgpr3"
    end = "S_SETPC_B64_return undef $sgpr30_sgpr31, implicit $vgpr0"
    return function_text([live, *lines, end], header=f"tracksRegLiveness: true\n{header}")


def edge_inputs(code):
    """Waves of v0 to v3, with each constant of the code, its neighbours and the special floats in v0 and in v1."""
    constants = {int(found, 0) for found in re.findall(r"(?<!\w)-?(?:0x\w+|\d+)", code)}
    constants |= {0, SINGLE.infinity, SINGLE.nan, SINGLE.one, HALF.infinity, DOUBLE.infinity >> 32, 0x8000, 0x42C90000}
    near = {(each + step ^ sign) % 2**32 for each in constants for step in (-1, 0, 1) for sign in (0, 1 << 31)}
    near |= {each ^ 0x8000 for each in constants if 0 <= each < 2**16}
    pairs = [pair for each in sorted(near) for other in (0, 2**32 - 1) for pair in ((each, other), (other, each))]
    draw = random.Random(1)
    for start in range(0, len(pairs), 32):
        lanes = list(itertools.islice(itertools.cycle(pairs[start : start + 32]), 32))
        columns = [*zip(*lanes, strict=True), *([draw.getrandbits(32) for _ in lanes] for _ in range(2))]
        yield {f"$vgpr{number}": list(column) for number, column in enumerate(columns)}


def to_char(low="0xc3000000", high="0x42fe0000", top="127", test="NLE"):
    return (
        f"s4 = S_MOV_B32 {low}; v1 = MOV_B32_e32 {low}; CMP_NGE_F32_e32 s4, v0; v1 = CNDMASK_B32_e32 v1, v0;"
        f"v1 = CVT_I32_F32_e32 v1; v2 = MOV_B32_e32 {top}; CMP_{test}_F32_e32 {high}, v0;"
        "v0 = CNDMASK_B32_e32 v2, v1; v0 = BFE_I32_e64 v0, 0, 16"
    )


def from_long(high="127", low="-128"):
    return (
        f"s4 = S_MOV_B32 {low}; s5 = S_MOV_B32 -1; CMP_LT_I64_e32 s4:5, v0:1; v2 = MOV_B32_e32 {low};"
        f"v1 = CNDMASK_B32_e32 -1, v1; v0 = CNDMASK_B32_e32 v2, v0; v2 = MOV_B32_e32 {high};"
        f"CMP_GT_I64_e32 {high}, v0:1; v0 = CNDMASK_B32_e32 v2, v0"
    )


def nested(inner, outer, second="CMP_LT_U32_e32 9, v1"):
    return (
        f"s4:5 = CMP_LT_U32_e64 5, v0; v2 = CNDMASK_B32_e64 0, {inner[0]}, 0, {inner[1]}, s4:5;"
        f"{second}; v0 = CNDMASK_B32_e32 {outer[0]}, {outer[1]}"
    )


UPPER = "v1 = CVT_U32_F32_e32 v0; CMP_{}_F32_e32 {}, v0; v0 = CNDMASK_B32_e32 -1, v1"
DOUBLE_ZERO = (
    "CMP_NGE_F64_e32 0, v0:1; v3 = CNDMASK_B32_e32 0, v1; v2 = CNDMASK_B32_e32 0, {}; v0 = CVT_U32_F64_e32 v2:3"
)
HALF_TOP = "v1 = CVT_U16_F16_e32 v0; CMP_NEQ_F16_e32 31744, v0; v0 = CNDMASK_B32_e32 -1, v1"
IN_PLACE = (
    "v0 = CEIL_F32_e32 v0; CMP_NLE_F32_e32 0x477fff00, v0; v0 = CVT_U32_F32_e32 v0; v0_hi16 = MOV_B16_t16_e32 {};"
    "v0_lo16 = CNDMASK_B16_t16_e64 0, -1, 0, v0_lo16, vcc, 0"
)
FROM_ULONG = "v2 = MOV_B32_e32 {0}; CMP_GT_U64_e32 {0}, v0:1; v0 = CNDMASK_B32_e32 v2, v0"
EQUAL_ARM = "v2 = MOV_B32_e32 1000; CMP_{}_U32_e32 1000, v0; v0 = CNDMASK_B32_e32 v2, v1"
PICK = "v0 = CNDMASK_B32_e32 v2, v3"
MAGNITUDE = "s4 = S_MOV_B32 {}; v0 = AND_B32_e32 0x7fffffff, v0; CMP_{}_U32_e32 s4, v0;" + PICK
NEGATED = "v2 = XOR_B32_e32 0x80000000, v0; CMP_GT_I32_e32 0, v1;"
RANGE = (
    "s4:5 = CMP_LT_F32_e64 0, v0, 0, 0x40000000, 0; CMP_{}_F32_e32 0xc0000000, v0; vcc = S_AND_B64 vcc, s4:5;" + PICK
)
BIT = "v0 = AND_B32_e32 {}, v0; CMP_{}_U32_e32 0, v0;" + PICK
LESS_OR_NOT = "v2 = MOV_B32_e32 0x42c80000; CMP_GT_I32_e32 0, v1; v2 = CNDMASK_B32_e32 0, v2; v0 = SUB_F32_e32 v0, v2"
WHOLE = "v0 = FLOOR_F32_e32 v0; CMP_GT_I32_e32 0, v1; v0 = CNDMASK_B32_e32 {}, v0; v0 = TRUNC_F32_e32 v0"
INVERT = "CMP_LT_F32_e32 v0, v1; v0 = CNDMASK_B32_e64 0, v2, 0, 7, vcc"

# The rule, the code, and how many instructions remain.
FIRES = [
    ("saturating-conversion", to_char(), 3),
    ("saturating-conversion", UPPER.format("NLE", "0x4f800000"), 1),
    ("saturating-conversion", UPPER.format("NLE", "0x437f0000") + "; v0 = AND_B32_e32 255, v0", 2),
    ("saturating-conversion", DOUBLE_ZERO.format("v0"), 1),
    ("saturating-conversion", HALF_TOP + "; v0 = AND_B32_e32 65535, v0", 3),
    ("saturating-conversion", IN_PLACE.format(0), 3),
    ("saturating-truncation", from_long(), 3),
    ("saturating-truncation", from_long("32767", "-32768"), 3),
    ("saturating-truncation", FROM_ULONG.format(65535), 2),
    ("implied-select", nested(("v3", "v1"), ("v3", "v2"), "CMP_LT_U32_e32 9, v0"), 2),
    *(
        ("shared-arm", nested(inner, outer), 4)
        for inner in (("v3", "v2"), ("v2", "v3"))
        for outer in (("v3", "v2"), ("v2", "v3"))
    ),
    ("equal-arm", EQUAL_ARM.format("NE"), 2),
    ("narrow-compare", "CMP_GT_I64_e32 0, v0:1;" + PICK, 2),
    ("narrow-compare", "CMP_LT_I64_e32 -1, v0:1;" + PICK, 2),
    ("narrow-compare", "v1 = MOV_B32_e32 0; CMP_GT_I64_e32 5, v0:1;" + PICK, 2),
    ("invert-compare", INVERT, 2),
    ("merge-compares", RANGE.format("LT"), 2),
    ("select-by-bit", BIT.format(4, "EQ"), 2),
    ("select-by-bit", BIT.format(1, "NE"), 2),
    *(("absorb-sign", MAGNITUDE.format("0x7f800000", test), 3) for test in ("LT", "GT", "EQ", "NE", "LE", "GE")),
    ("absorb-sign", "v0 = AND_B32_e32 0x7fffffff, v0; v0 = LSHRREV_B32_e32 23, v0", 1),
    ("absorb-sign", "v1 = AND_B32_e32 0x7fffffff, v0; v0 = XOR_B32_e32 v1, v0", 1),
    ("absorb-sign", "v0 = AND_B32_e32 32767, v0; v0 = CVT_F32_F16_e32 v0", 1),
    ("absorb-sign", NEGATED + "v0 = CNDMASK_B32_e32 v2, v3", 2),
    ("absorb-sign", NEGATED + "v0 = CNDMASK_B32_e64 1, v2, 0, v3, vcc", 2),
    ("absorb-sign", NEGATED + "v0 = CNDMASK_B32_e64 2, v2, 0, v3, vcc", 2),
    ("absorb-sign", "v0 = OR_B32_e32 0x80000000, v0; CMP_LT_F32_e32 v1, v0;" + PICK, 2),
    ("subtract-or-keep", "v0 = MUL_F32_e32 v0, v0;" + LESS_OR_NOT, 4),
    ("whole-already", WHOLE.format("0x40000000"), 3),
]
STAYS = [
    ("saturating-conversion", UPPER.format("GT", "0x4f800000")),  # a NaN would give 0, not -1
    ("saturating-conversion", UPPER.format("NLE", "0x4f000000")),  # the select jumps
    ("saturating-conversion", DOUBLE_ZERO.format("v2")),  # the low word is another value's
    ("saturating-conversion", HALF_TOP),  # the high half is read
    ("saturating-conversion", IN_PLACE.format(1)),
    ("saturating-conversion", "CMP_NLE_F32_e32 0x4f800000, v0; v0 = CVT_U32_F32_e32 v1; v0 = CNDMASK_B32_e32 -1, v0"),
    ("saturating-truncation", from_long("32768")),
    ("saturating-truncation", from_long(low="-32769")),
    ("saturating-truncation", FROM_ULONG.format(65536)),
    ("implied-select", nested(("v3", "v1"), ("v3", "v2"), "CMP_LT_U32_e32 4, v0")),
    ("shared-arm", nested(("v3", "v2"), ("v3", "v2"), "v3 = NOT_B32_e32 v3; CMP_LT_U32_e32 9, v1")),
    ("equal-arm", EQUAL_ARM.format("EQ")),
    ("narrow-compare", "CMP_LT_I64_e32 0, v0:1;" + PICK),
    ("invert-compare", INVERT + "; v0 = CNDMASK_B32_e32 0, v0"),
    ("merge-compares", RANGE.format("LE")),
    ("select-by-bit", BIT.format(6, "EQ")),
    ("absorb-sign", MAGNITUDE.format("0x7f800001", "LT")),  # a NaN orders nothing
    ("absorb-sign", MAGNITUDE.format("1000", "LT")),  # a denormal may be flushed
    ("absorb-sign", NEGATED + "v0 = ADD_U32_e32 v2, v3"),
    ("absorb-sign", NEGATED + "v0 = NOT_B32_e32 v0; v0 = CNDMASK_B32_e32 v2, v0"),
    ("subtract-or-keep", LESS_OR_NOT),  # the subtraction quiets a signalling NaN
    ("whole-already", WHOLE.format("0x3f000000")),
]


def cpu_for(code):
    return "gfx1100" if "t16" in code else "gfx90a"


@pytest.mark.parametrize(("name", "code", "count"), FIRES)
def test_a_rule_keeps_every_bit_at_the_edges(name, code, count):
    cpu = cpu_for(code)
    before = program(code, cpu)
    after = optimize(before, only(name), cpu=cpu)
    assert after != optimize(before, only(), cpu=cpu)
    assert len(body(after)) - 1 == count
    prove_lane_by_lane(*(parse_function(text, triple="amdgcn-amd-amdhsa", cpu=cpu) for text in (before, after)), 10)
    for inputs in edge_inputs(code):
        inputs = {register: lanes * (1 if cpu == "gfx1100" else 2) for register, lanes in inputs.items()}
        old, new = (interpret(text, inputs, cpu=cpu).results["$vgpr0"].numbers() for text in (before, after))
        assert (old * 64)[:64] == (new * 64)[:64]  # a uniform value is one number


@pytest.mark.parametrize(("name", "code"), STAYS)
def test_a_near_miss_stays(name, code):
    before = program(code, cpu_for(code))
    assert optimize(before, only(name), cpu=cpu_for(code)) == optimize(before, only(), cpu=cpu_for(code))


@pytest.mark.parametrize(("cpu", "fires"), [("gfx1100", True), ("gfx1201", False)])
def test_masks_are_joined_only_where_that_needs_no_wait(cpu, fires):
    before = program(nested(("v3", "v2"), ("v3", "v2")).replace("s4:5", "s4"), cpu)
    assert (optimize(before, only("shared-arm"), cpu=cpu) != optimize(before, only(), cpu=cpu)) == fires


def test_each_rule_has_both_cases():
    assert {case[0] for case in FIRES} == {case[0] for case in STAYS} == set(OURS)


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1100"])
def test_llc_accepts_the_results(cpu):
    codes = [code for _, code, _ in FIRES if cpu_for(code) == cpu]
    text = "".join(program(code, cpu).replace("name: f", f"name: f{number}") for number, code in enumerate(codes))
    assert llc(optimize(text, only(*OURS), cpu=cpu), cpu=cpu).count("S_SETPC_B64_return") == len(codes)


def is_valid(claim):
    solver = z3.Solver()
    solver.add(z3.Not(claim))
    return solver.check() == z3.unsat


def clamp(value, low, high):
    return z3.If(value < low, low, z3.If(value > high, high, value))


def test_packing_with_saturation_keeps_a_narrow_clamp():
    wide, low, high = z3.BitVec("x", 64), *z3.BitVecs("low high", 16)
    halves = [z3.Extract(63, 32, wide), z3.Extract(31, 0, wide)]
    packed = z3.Concat(*(z3.Extract(15, 0, clamp(half, z3.BitVecVal(-32768, 32), 32767)) for half in halves))
    narrow = clamp(packed, z3.SignExt(16, low), z3.SignExt(16, high))
    assert is_valid(
        z3.Implies(low <= high, z3.SignExt(32, narrow) == clamp(wide, *(z3.SignExt(48, end) for end in (low, high))))
    )

    def least(value, bound):
        return z3.If(z3.ULT(value, bound), value, bound)

    packed = z3.Concat(*(z3.Extract(15, 0, least(half, z3.BitVecVal(65535, 32))) for half in halves))
    assert is_valid(z3.ZeroExt(32, least(packed, z3.ZeroExt(16, high))) == least(wide, z3.ZeroExt(48, high)))


def test_magnitudes_order_as_their_bits():
    value, bound = z3.BitVecs("x k", 32)
    size, limit = z3.fpAbs(z3.fpBVToFP(value, z3.Float32())), z3.fpBVToFP(bound, z3.Float32())
    bits = value & 0x7FFFFFFF
    same = z3.And(z3.ULT(bits, bound) == z3.fpLT(size, limit), z3.ULE(bits, bound) == z3.fpLEQ(size, limit))
    assert is_valid(z3.Implies(z3.ULE(bound, SINGLE.infinity), same))


def test_a_clamped_conversion_is_min_and_max():
    def convert(number):
        limits = [z3.FPVal(end, z3.Float16()) for end in (-32768, 32768)]
        whole = z3.If(
            number <= limits[0],
            -32768,
            z3.If(number >= limits[1], 32767, z3.fpToSBV(z3.RTZ(), number, z3.BitVecSort(16))),
        )
        return z3.If(z3.fpIsNaN(number), 0, whole)

    number = z3.FP("x", z3.Float16())
    low, high = (z3.FPVal(end, z3.Float16()) for end in (-128, 127))
    selected = z3.If(number >= high, 127, convert(z3.If(number <= low, low, number)))
    assert is_valid(selected == clamp(convert(number), z3.BitVecVal(-128, 16), 127))
