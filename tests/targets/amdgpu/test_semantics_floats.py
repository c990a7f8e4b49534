"""Transcendentals, the steps of division, 8-bit floats, dot products and dual issue, and the fast paths of a wave."""

import math
from fractions import Fraction
from random import Random

import pytest
from support import function_text, parse_function

from mirtool.execution.interpreter import Interpreter
from mirtool.semantics import floats
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.floats import BFLOAT, DOUBLE, HALF, SINGLE
from mirtool.semantics.generic import float_bits
from mirtool.targets.amdgpu.semantics.vector import floating, fp8, operation

single = SINGLE.encode
ONE, TWO, FOUR, MINUS, INFINITY, NAN = map(single, (1, 2, 4, -0.0, math.inf, math.nan))


def run(code, values=(), cpu="gfx90a", **registers):
    """`values` go to the first VGPRs. Arbitrary bits are ones."""
    given = {f"vgpr{index}": value for index, value in enumerate(values)} | registers
    inputs = {f"${name}": value if isinstance(value, list) else [value] for name, value in given.items()}
    state = Interpreter(parse_function(function_text(code), cpu=cpu), inputs, choice=1)
    state.run()
    return state


def result(code, values, **options):
    return run(f"$vgpr9 = {code}", values, **options).read("$vgpr9").lane(0)


def awkward(random, format):
    """Short fractions make ties, and the exponents crowd at both ends and around one."""
    last = format.infinity >> format.fraction_bits
    near = random.choice((0, format.bias, format.bias, last, random.randrange(last)))
    exponent = min(max(near + random.choice((0, 1, -1, -2, random.randint(-30, 30))), 0), last)
    fraction = random.choice((0, 1, -1, random.getrandbits(52), random.getrandbits(4) << format.fraction_bits - 4))
    return random.choice((0, format.sign_bit)) | exponent << format.fraction_bits | fraction % (2 * format.quiet_bit)


@pytest.mark.parametrize(
    ("opcode", "given", "expected"),
    [
        ("EXP", single(-3), single(0.125)),
        ("EXP", single(-130), 0),
        ("EXP", single(5000), INFINITY),
        ("EXP", MINUS | INFINITY, 0),
        ("LOG", FOUR, TWO),
        ("LOG", 1, MINUS | INFINITY),
        ("LOG", single(-1), NAN),
        ("SQRT", FOUR, TWO),
        ("SQRT", MINUS | 1, MINUS),
        ("RSQ", FOUR, single(0.5)),
        ("RSQ", MINUS, MINUS | INFINITY),
        ("RCP", single(2.0**127), 0),
        ("SIN", single(-1.25), single(-1)),
        ("SIN", single(0.5), 0),
        ("SIN", INFINITY, NAN),
        ("COS", single(0.5), single(-1)),
        ("COS", single(0.125), single(math.sqrt(0.5))),
    ],
)
def test_transcendentals(opcode, given, expected):
    assert result(f"V_{opcode}_F32_e32 $vgpr0", (given,)) == expected


@pytest.mark.parametrize("format", [SINGLE, DOUBLE])
def test_the_steps_of_division_round_correctly_over_the_whole_range(format):
    bits = format.bits
    n, d, below, above, r, e, q = (f"$vgpr{i}" + f"_vgpr{i + 1}" * (bits == 64) for i in range(0, 14, 2))

    def fma(target, first, second, addend, negated=0, opcode="FMA"):
        return f"{target} = V_{opcode}_F{bits}_e64 {negated}, {first}, 0, {second}, 0, {addend}, 0, 0"

    refine = [fma(e, below, r, format.one, negated=1), fma(r, e, r, r)]
    residual = fma(e, below, q, above, negated=1)
    code = [
        fma(f"{below}, $vcc", d, d, n, opcode="DIV_SCALE"),
        fma(f"{above}, $vcc", n, d, n, opcode="DIV_SCALE"),
        f"{r} = V_RCP_F{bits}_e32 {below}",
        *refine,
        fma(q, above, r, 0),
        residual,
        fma(q, e, r, q),
        residual,
        fma(q, e, r, q, opcode="DIV_FMAS"),
        fma(q, q, d, n, opcode="DIV_FIXUP"),
    ]
    random = Random(bits)
    for _ in range(25):
        numerators, denominators = ([awkward(random, format) for _ in range(64)] for _ in range(2))
        state = run("\n".join(code), **{n[1:]: numerators, d[1:]: denominators})
        for lane, pair in enumerate(zip(numerators, denominators, strict=True)):
            assert state.read(q).lane(lane) == floats.divide(format)(*pair), [hex(each) for each in pair]


def test_the_segments_add_up_to_two_over_pi():
    code = "$vgpr2_vgpr3 = V_TRIG_PREOP_F64_e64 0, $vgpr0_vgpr1, 0, $vgpr4, 0, 0"
    lanes = run(code, vgpr0_vgpr1=DOUBLE.one, vgpr4=[0, 1] * 32).read("$vgpr2_vgpr3").lanes
    total = sum(Fraction(DOUBLE.decode(lane)) for lane in lanes[:2])
    assert abs(2 / total - Fraction("3.14159265358979323846264338327950288")) < 1e-30


@pytest.mark.parametrize(
    ("cpu", "code", "values", "expected"),
    [
        ("gfx942", "V_CVT_F32_FP8_e32 $vgpr0", (0x7F,), single(240)),
        ("gfx942", "V_CVT_F32_BF8_e32 $vgpr0", (0x80,), NAN),
        ("gfx950", "V_CVT_F32_FP8_sdwa 0, $vgpr0, 0, 0, 2", (0x7E0000,), single(448)),
        ("gfx1201", "V_CVT_F32_BF8_OP_SEL_e64 $vgpr0, 1", (0xFC00,), MINUS | INFINITY),
        ("gfx950", "V_CVT_SCALEF32_F32_FP8_e64 4, $vgpr0, 0, $vgpr1, 0", (0x3800, FOUR), FOUR),
        ("gfx950", "V_CVT_SCALEF32_PK_F16_FP8_e64 4, $vgpr0, 0, $vgpr1, 0", (0xB8400000, TWO), 0xC0004400),
        ("gfx942", "V_CVT_PK_FP8_F32_e64 8, $vgpr0, 0, $vgpr1, $vgpr2, 0", (ONE, MINUS, 0x12345678), 0x00405678),
        ("gfx950", "V_CVT_PK_FP8_F32_e64 0, $vgpr0, 0, $vgpr1, 0, 0", (single(464), single(465)), 0x7F7E),
        ("gfx950", "V_CVT_SCALEF32_PK_FP8_F32_e64 0, $vgpr0, 1, $vgpr1, 0, $vgpr1, 0, 0", (FOUR, TWO), 0xB840),
        ("gfx90a", "V_DOT2C_F32_F16_e32 $vgpr0, $vgpr1, $vgpr2", (0x40003C00, 0x44004200, ONE), single(12)),
        ("gfx90a", "V_DOT2_F32_F16 10, $vgpr0, 8, $vgpr1, 8, 0, 0, 0, 0, 0, 0", (0x40003C00, 0x44004200), single(-5)),
        ("gfx90a", "V_DOT2_I32_I16 8, $vgpr0, 8, $vgpr1, 8, 9, 0, 0, 0, 0, 0", (0x2FFFF, 0x30004), 11),
        ("gfx90a", "V_LERP_U8_e64 $vgpr0, $vgpr1, 1", (0xFF0101, 0xFF0202), 0xFF0102),
        ("gfx90a", "V_MSAD_U8_e64 $vgpr0, $vgpr1, 1, 0", (0x0901, 0x0004), 4),
        ("gfx90a", "V_SAD_HI_U8_e64 $vgpr0, $vgpr1, 1, 0", (0x0901, 0x0004), 0xC0001),
        ("gfx950", "V_ASHR_PK_I8_I32_e64 0, $vgpr0, 0, -64, 0, 2, 0", (0x1000,), 0xFFFFF07F),
        ("gfx1100", "V_DOT4_I32_IU8 9, $vgpr0, 8, $vgpr0, 8, $vgpr1, 0, 0, 0", (0xFF, 256), 1),
    ],
)
def test_narrow_formats(cpu, code, values, expected):
    assert result(code, values, cpu=cpu) == expected


@pytest.mark.parametrize("format", [*fp8.OPEN_FORMATS.values(), *fp8.GFX942_FORMATS.values()])
def test_every_byte_float_comes_back_and_ties_go_to_even(format):
    assert all(format.encode(value) == code for code in range(256) if not math.isnan(value := format.decode(code)))
    for code in range(format.overflow - 1):
        assert format.encode((format.decode(code) + format.decode(code + 1)) / 2) == code + code % 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("MOV_B32_e32_X_MOV_B32_e32_gfx11 $vgpr1, $vgpr0", [FOUR, TWO]),
        ("FMAC_F32_e32_X_FMAMK_F32_gfx11 $vgpr1, $vgpr1, $vgpr0, $vgpr0, 1077936128, $vgpr1", [single(18), single(10)]),
        ("CNDMASK_B32_e32_X_SUB_F32_e32_gfx11 $vgpr0, $vgpr1, $vgpr1, $vgpr0", [FOUR, TWO]),
    ],
)
def test_both_halves_of_a_dual_instruction_read_first(code, expected):
    state = run(f"$vgpr0, $vgpr1 = V_DUAL_{code}", (TWO, FOUR), cpu="gfx1100", vcc_lo=1)
    assert [state.read(name).lane(0) for name in ("$vgpr0", "$vgpr1")] == expected


@pytest.mark.parametrize("format", [HALF, SINGLE, DOUBLE])
def test_a_wave_gives_the_bits_that_each_lane_gives_alone(format):
    bits, random = format.bits, Random(1)
    choices = (float_bits.extreme, float_bits.extreme_number, float_bits.extreme_quiet_number)
    operations = [
        floating.fused,
        lambda a, b, c: floating.add(a, b),
        lambda a, b, c: operation.multiply(a, b),
        lambda a, b, c: operation.flush(a),
        lambda a, b, c: floating.scale(a, b.trunc(9).sext(16)),
        lambda a, b, c: floating.convert(a, 16 if bits == 32 else 32),
        lambda a, b, c: a.call(floating.converter(format, BFLOAT), 16),
        *(lambda a, b, c, how=how, up=up: floating._chooser(how, up)(a, b) for how in choices for up in (False, True)),
    ]
    for _ in range(300):
        waves = [[awkward(random, format) for _ in range(random.choice((1, 4, 4)))] for _ in range(3)]
        values = [Concrete(bits, lanes) for lanes in waves]
        for compute in operations:
            alone = [compute(*(Concrete.of(value.lane(lane), bits) for value in values)).lane(0) for lane in range(4)]
            assert compute(*values).numbers(4) == alone


def test_a_wave_rounds_a_fused_sum_once():
    """The product is a tie, which an addend too small for a double breaks."""
    factor, tiny = Concrete(32, [single(1 + 2**-12)] * 2), single(2**-100)
    assert floating.fused(factor, factor, Concrete(32, [tiny, MINUS | tiny])).numbers() == [0x3F801001, 0x3F801000]
