"""AMDGPU's expansions of arithmetic, run with every error that the hardware's approximations may have."""

import math
from random import Random

import pytest
from support import function_text, llc, needs_llc, optimize, parse_function

from mirtool.errors import MirError
from mirtool.execution.interpreter import Interpreter
from mirtool.semantics import floats
from mirtool.semantics.floats import SINGLE, format_of
from mirtool.semantics.value import ones

LANES = 64
FLUSHING = "machineFunctionInfo: { mode: { fp32-input-denormals: false, fp32-output-denormals: false } }"
APPROXIMATED = {
    "RCP": lambda x: 1 / x if x else math.copysign(math.inf, x),
    "SQRT": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "RSQ": lambda x: x**-0.5 if x > 0 else math.nan,
    "LOG": lambda x: math.log2(x) if x > 0 else math.nan if x else -math.inf,
    "EXP": lambda x: math.inf if x >= 128 else 2.0**x,
    "SIN": lambda x: math.sin(x * math.tau),
    "COS": lambda x: math.cos(x * math.tau),
}


class Hardware(Interpreter):
    """Approximations know no single denormals and are off by `error` last places. V_DIV_SCALE never has to scale."""

    error = 0

    def approximate(self, name, ideal, inputs):
        return self.unknown(name.replace("_IFLAG", ""), ideal.bits, inputs)

    def unknown(self, name, bits, inputs):
        operation = name.removeprefix("V_").rpartition("_")[0]
        if operation == "DIV_FIXUP":
            return inputs[0].call(lambda *patterns: fix_up(format_of(bits), *patterns), bits, *inputs[1:])
        if operation.startswith("DIV_"):
            return self.constant(0, 1) if bits == 1 else inputs[0]
        return inputs[0].call(lambda pattern: self.estimate(operation, format_of(bits), pattern), bits)

    def estimate(self, operation, format, pattern):
        def flushed(pattern):
            return pattern if pattern & format.infinity else pattern & format.sign_bit

        exact = APPROXIMATED[operation](format.decode(flushed(pattern)))
        nearest = flushed(format.encode(exact))
        found = format.decode(nearest)
        if operation == "RCP" and format is SINGLE and not ~pattern & ones(format.fraction_bits):
            return nearest  # see `_last_step`
        if not (found and math.isfinite(found)) or (abs(found) - abs(exact)) * self.error > 0:
            return nearest
        return nearest + (self.error if format is SINGLE else self.error << 28)


def fix_up(format, quotient, divisor, dividend):
    if all(value and math.isfinite(value) for value in map(format.decode, (divisor, dividend))):
        return quotient
    return floats.divide(format)(dividend, divisor)


def program(opcode, result, sources, header=""):
    lines = []
    for index, bits in enumerate(sources):
        lines.append(f"%w{index}:_(s64) = COPY $vgpr{2 * index}_vgpr{2 * index + 1}")
        lines.append(f"%x{index}:_(s{bits}) = {'COPY' if bits == 64 else 'G_TRUNC'} %w{index}")
    lines.append(f"%r:_(s{result}) = {opcode} " + ", ".join(f"%x{index}" for index in range(len(sources))))
    lines.append(f"%out:_(s64) = {'COPY' if result == 64 else 'G_ZEXT'} %r")
    return function_text([*lines, "$vgpr0_vgpr1 = COPY %out", "SI_RETURN implicit $vgpr0_vgpr1"], header=header)


def results(text, columns, cpu, error=0):
    inputs = {}
    for index, column in enumerate(columns):
        inputs[f"$vgpr{2 * index}"] = [value & ones(32) for value in column]
        inputs[f"$vgpr{2 * index + 1}"] = [value >> 32 for value in column]
    run = Hardware(parse_function(text, cpu=cpu), inputs, 0)
    run.error = error
    run.run()
    value = run.get("$vgpr0_vgpr1", 64)
    assert value.poison is None, text
    return list(value.lanes)


def assert_same(opcode, result, sources, draw, cpu="gfx90a", header="", errors=(0,), is_float=True, rounds=3):
    before, random = program(opcode, result, sources, header), Random(0)
    after = optimize(before, "legalize", cpu=cpu)

    def canonical(values):
        return [None if is_float and format_of(result).is_nan(value) else value for value in values]

    for _ in range(rounds):
        columns = list(zip(*(draw(random) for _ in range(LANES)), strict=True))
        expected = canonical(results(before, columns, cpu))
        for error in errors:
            assert canonical(results(after, columns, cpu, error)) == expected


def integer(random, bits):
    """Of any length, and often next to a power of two or to a tie."""
    size = random.randint(1, bits)
    near = (1 << size) + random.choice([0, 1 << max(size - 24, 0), 1 << max(size - 53, 0)]) + random.randint(-2, 2)
    return random.choice([1, -1]) * random.choice([random.getrandbits(size), near, 1]) & ones(bits)


def any_float(random, bits):
    format = format_of(bits)
    special = random.choice([0, 1, format.infinity, format.infinity - 1, format.nan, format.one, format.one - 1])
    size = random.choice([special, random.getrandbits(format.fraction_bits), *[random.getrandbits(bits - 1)] * 4])
    return size | format.sign_bit * (random.random() < 0.2)


def moderate(random, bits):
    return format_of(bits).encode(random.uniform(-1, 1) * 2.0 ** random.randint(-12, 12))


@pytest.mark.parametrize("bits", [7, 32, 33, 64])
@pytest.mark.parametrize("opcode", ["G_UDIV", "G_UREM", "G_SDIV", "G_SREM"])
def test_integer_division_is_exact(opcode, bits):
    def draw(random):
        dividend, divisor = integer(random, bits), integer(random, bits) or 3
        return dividend + ((dividend, divisor) == (1 << bits - 1, ones(bits))), divisor

    assert_same(opcode, bits, [bits, bits], draw, errors=(-1, 1), is_float=False, rounds=2)


def test_wider_division_is_refused():
    code = "%x:_(s128) = COPY $vgpr0_vgpr1_vgpr2_vgpr3\n%r:_(s128) = G_UDIV %x, %x\nSI_RETURN implicit %r"
    with pytest.raises(MirError, match="G_UDIV"):
        optimize(function_text(code, header=""), "legalize", cpu="gfx90a")


@pytest.mark.parametrize(
    ("bits", "header", "number"),
    [(16, "", any_float), (32, "", moderate), (32, FLUSHING, any_float), (64, "", moderate)],
)
def test_float_division_rounds_correctly(bits, header, number):
    def draw(random):
        return number(random, bits), number(random, bits)

    assert_same("G_FDIV", bits, [bits, bits], draw, header=header, errors=(-1, 1))


@pytest.mark.parametrize(("bits", "header"), [(32, ""), (32, FLUSHING), (64, "")])
def test_square_roots_round_correctly(bits, header):
    assert_same("G_FSQRT", bits, [bits], lambda random: [any_float(random, bits)], header=header, errors=(-1, 1))


@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize("opcode", ["G_SITOFP", "G_UITOFP"])
def test_long_integers_round_once(opcode, bits):
    assert_same(opcode, bits, [64], lambda random: [integer(random, 64)])


@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize(("opcode", "least"), [("G_FPTOSI", -1), ("G_FPTOUI", 0)])
def test_floats_become_long_integers(opcode, least, bits):
    def draw(random):
        return [format_of(bits).encode(random.uniform(least, 1) * 2.0 ** random.randint(0, min(bits * bits // 17, 62)))]

    assert_same(opcode, 64, [bits], draw, is_float=False)


def test_doubles_round_once_to_halves():
    def draw(random):
        tie = floats.DOUBLE.encode(floats.HALF.decode(random.getrandbits(16))) | 1 << 41
        return [random.choice([tie - 1, tie, tie + 1, any_float(random, 64)])]

    assert_same("G_FPTRUNC", 16, [64], draw)


@pytest.mark.parametrize("opcode", ["G_FFLOOR", "G_FCEIL", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUNDEVEN"])
def test_gfx6_rounds_doubles_by_adding(opcode):
    def draw(random):
        return [random.choice([any_float(random, 64), floats.DOUBLE.encode(random.randint(-20, 20) / 4)])]

    assert_same(opcode, 64, [64], draw, cpu="gfx600")


@pytest.mark.parametrize(
    ("opcode", "function", "values"),
    [
        ("G_FLOG2", math.log2, [2.0**-140, 0.3, 1e30, math.inf]),
        ("G_FLOG", math.log, [2.0**-140, 0.3, 1e30, math.inf]),
        ("G_FLOG10", math.log10, [2.0**-140, 0.3, 1e30, math.inf]),
        ("G_FEXP2", math.exp2, [-math.inf, -140.5, 0.3, 127.5]),
        ("G_FEXP", math.exp, [-math.inf, -1e30, -100.1, 0.3, 87.7, math.inf]),
        ("G_FEXP10", lambda x: 10**x, [-math.inf, -43.1, 0.3, 37.7, math.inf]),
        ("G_FSIN", math.sin, [0.5, -1.0]),
        ("G_FCOS", math.cos, [0.5, -0.7]),
    ],
)
def test_transcendentals_are_within_two_places(opcode, function, values):
    patterns = [SINGLE.encode(value) for value in values]
    after = optimize(program(opcode, 32, [32]), "legalize", cpu="gfx90a")
    for pattern, found in zip(patterns, results(after, [(patterns * LANES)[:LANES]], "gfx90a"), strict=False):
        assert abs(found - SINGLE.encode(function(SINGLE.decode(pattern)))) <= 2


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx600", "gfx803", "gfx90a", "gfx1200"])
def test_llc_selects_every_expansion(cpu):
    cases = [(opcode, bits, [bits] * 2) for opcode in ("G_SDIV", "G_UREM", "G_FDIV") for bits in (16, 32, 64)]
    cases += [(opcode, bits, [bits]) for opcode in ("G_FSQRT", "G_FFLOOR") for bits in (16, 32, 64)]
    cases += [(opcode, bits, [bits]) for opcode in ("G_FLOG", "G_FEXP", "G_FSIN") for bits in (16, 32)]
    cases += [("G_SITOFP", bits, [64]) for bits in (16, 32, 64)] + [("G_FPTOSI", 64, [bits]) for bits in (16, 32, 64)]
    cases += [("G_FPOW", 32, [32, 32]), ("G_FPTRUNC", 16, [64])]
    text = "".join(program(*case).replace("name: f", f"name: f{index}") for index, case in enumerate(cases))
    passes = "-run-pass=regbankselect,instruction-select"
    assert llc(optimize(text, "legalize", cpu=cpu), passes, cpu=cpu).count("\nselected:        true") == len(cases)


@pytest.mark.parametrize("passes", ["legalize", "combine,legalize"])
@pytest.mark.parametrize(("source", "is_number"), [("G_UITOFP %x", True), ("G_FADD %x, %x", False)])
def test_a_clamped_integer_is_marked_as_a_number(passes, source, is_number):
    code = f"""
        %x:_(s32) = COPY $vgpr0
        %value:_(s32) = {source}
        %zero:_(s32) = G_FCONSTANT float 0.0
        %one:_(s32) = G_FCONSTANT float 1.0
        %least:_(s32) = G_FMAXNUM %value, %zero
        %r:_(s32) = G_FMINNUM %least, %one
        SI_RETURN implicit %r
    """
    after = optimize(function_text(code, header=""), passes, cpu="gfx90a")
    assert "G_AMDGPU_FMED3" in after
    assert ("nnan" in after) == is_number
