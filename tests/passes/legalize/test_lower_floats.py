"""Each float lowering refines its instruction, and gives the same bits on the values where rounding is decided."""

from random import Random

import pytest
from combine_support import TARGET
from legalize_support import legalized
from support import function_text, parse_function

from mirtool.checks.equivalence.inputs import Trial
from mirtool.checks.equivalence.judge import Judge
from mirtool.semantics.floats import format_of
from mirtool.transform.policy import Scalar, lower, only, when

WIDTHS = (16, 32, 64)
EXPONENTS = (-25, -24, -14, -1, 0, 1, 6, 7, 10, 15, 16, 23, 31, 32, 33, 52, 63, 64)


def hard_floats(bits):
    """Special values, and powers of two with fractions at and around the ties of narrower formats."""
    format = format_of(bits)
    size = format.fraction_bits
    tie = 1 << max(size - 11, 0)
    fractions = (0, (1 << size) - 1, 1 << (size - 1), 1 << (size - 2), tie, tie + 1)
    found = [0, 1, (1 << size) - 1, 1 << size, format.infinity - 1, format.infinity, format.infinity + 1, format.nan]
    exponents = [exponent for exponent in EXPONENTS if abs(exponent) <= format.bias]
    found += [(format.bias + exponent) << size | fraction for exponent in exponents for fraction in fractions]
    return found + [format.sign_bit | pattern for pattern in found]


def hard_integers(bits):
    found = [0, 1, 65519, 65520]
    for top in (24, 31, 32, 53, 62, 63):
        ties = [1 << (top - digits) for digits in (24, 53) if top >= digits]
        found += [(1 << top) + extra for tie in ties for extra in (-1, 0, tie, tie + 1, 3 * tie - 1)]
    return sorted({sign * value % 2**bits for value in found for sign in (1, -1)})


def check(operation, result, sources, rules=None, values=(), results=1):
    """Has `equiv` judge each row of `values`, and a few random ones. Its own search would seldom hit a tie."""
    code = [f"%x{index}:_(s{bits}) = COPY $q{index}" for index, bits in enumerate(sources)]
    written = ", ".join(f"%r{index}:_(s{result})" for index in range(results))
    code.append(f"{written} = " + operation.format(", ".join(f"%x{index}" for index in range(len(sources)))))
    code.append("RET_ReallyLR " + ", ".join(f"implicit %r{index}" for index in range(results)))
    before = function_text(code, header="tracksRegLiveness: false")
    after = legalized(before, rules or {operation.split()[0]: lower})
    assert after != before
    judge, random = Judge(*(parse_function(text, **TARGET) for text in (before, after))), Random(0)
    for row in [*values, *([random.getrandbits(bits) for bits in sources] for _ in range(8))]:
        finding = judge.examine(Trial({f"$q{index}": [value] for index, value in enumerate(row)}))
        assert finding.new and not finding.differences, f"{[hex(value) for value in row]}\n{after}"
    return after


def each(values):
    return [(value,) for value in values]


def pairs(bits):
    format = format_of(bits)
    values = [0, format.sign_bit, format.one, format.sign_bit | format.one, format.infinity + 1, format.nan]
    return [(left, right) for left in values for right in values]


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize(
    "opcode", ["G_FNEG", "G_FABS", "G_FFLOOR", "G_FCEIL", "G_INTRINSIC_ROUND", "G_INTRINSIC_ROUNDEVEN", "G_FNEARBYINT"]
)
def test_signs_and_rounding(opcode, bits):
    check(opcode + " {}", bits, [bits], {f"{opcode} G_FRINT": lower}, each(hard_floats(bits)))


@pytest.mark.parametrize("opcode", ["G_FMODF", "G_FSINCOS"])
def test_two_results(opcode):
    for bits in (16, 64):
        check(opcode + " {}", bits, [bits], values=each(hard_floats(bits)), results=2)


@pytest.mark.parametrize("opcode", ["G_LROUND", "G_INTRINSIC_LRINT"])
def test_rounding_to_integers(opcode):
    check(opcode + " {}", 33, [32], values=each(value for value in hard_floats(32) if value >> 23 & 255 < 159))


@pytest.mark.parametrize("bits", WIDTHS)
def test_arithmetic(bits):
    check("G_FSUB {}", bits, [bits] * 2, values=pairs(bits))
    check("G_FMAD {}", bits, [bits] * 3)
    for other in WIDTHS:
        check("G_FCOPYSIGN {}", bits, [bits, other])


@pytest.mark.parametrize("name", ["NUM", "IMUM", "IMUMNUM"])
@pytest.mark.parametrize("side", ["MIN", "MAX"])
@pytest.mark.parametrize("has_ieee", [True, False])
def test_extremes(name, side, has_ieee):
    lowered = f"G_F{side}{name} G_F{side}NUM" + f" G_F{side}NUM_IEEE" * (not has_ieee)
    for bits in WIDTHS:
        assert ("_IEEE" in check(f"G_F{side}{name} {{}}", bits, [bits] * 2, {lowered: lower}, pairs(bits))) == has_ieee


@pytest.mark.parametrize(
    "mask", [0, 1023, 3, 1020, 504, 516, 96, 144, 264, 60, 960, 63, 341, *(1 << n for n in range(10))]
)
def test_classes(mask):
    bits = WIDTHS[mask % 3]
    format = format_of(bits)
    edges = [1, 1 << format.fraction_bits, format.infinity, format.infinity + 1, format.nan, format.sign_bit]
    values = [sign | (edge - back) for edge in edges for back in (0, 1) for sign in (0, format.sign_bit)]
    check(f"G_IS_FPCLASS {{}}, {mask}", 1, [bits], values=each(values))


@pytest.mark.parametrize(("literal", "bits"), [("half 0xHBC01", 16), ("float -1.5e+00", 32), ("double 1.0e-01", 64)])
def test_constants(literal, bits):
    check(f"G_FCONSTANT {literal}", bits, [])


@pytest.mark.parametrize("opcode", ["G_SITOFP", "G_UITOFP"])
@pytest.mark.parametrize("source", [1, 13, 32, 47, 64])
@pytest.mark.parametrize("bits", WIDTHS)
def test_from_integers(opcode, source, bits):
    unlike_a_word = when(lambda query: query.types[1] != Scalar(32), lower)
    ways = [{opcode: lower}] + [{"G_SITOFP G_UITOFP": unlike_a_word}] * (source != 32)
    ways += [{"G_SITOFP G_UITOFP G_FLDEXP": lower}] * (source == 64)
    for rules in ways:
        check(opcode + " {}", bits, [source], rules, each(hard_integers(source)))


@pytest.mark.parametrize("opcode", ["G_FPTOSI", "G_FPTOUI"])
@pytest.mark.parametrize("source", WIDTHS)
@pytest.mark.parametrize("bits", [13, 47, 64])
def test_to_integers(opcode, source, bits):
    rules = {"G_FPTOSI G_FPTOUI": only(lower, Scalar(bits), Scalar(64))}
    check(opcode + " {}", bits, [source], rules, each(hard_floats(source)))


@pytest.mark.parametrize("source", [32, 64])
@pytest.mark.parametrize("bits", [32, 64])
def test_to_unsigned_through_signed(source, bits):
    check("G_FPTOUI {}", bits, [source], {"G_FPTOUI": lower}, each(hard_floats(source)))


@pytest.mark.parametrize("opcode", ["G_FPTOSI_SAT", "G_FPTOUI_SAT"])
@pytest.mark.parametrize(("source", "bits"), [(16, 7), (16, 32), (32, 1), (32, 33), (64, 32), (64, 64)])
def test_saturating(opcode, source, bits):
    check(opcode + " {}", bits, [source], values=each(hard_floats(source)))


def test_between_double_and_half():
    check("G_FPTRUNC {}", 16, [64], {"G_FPTRUNC": only(lower, (Scalar(16), Scalar(64)))}, each(hard_floats(64)))
    check("G_FPEXT {}", 64, [16], {"G_FPEXT": only(lower, (Scalar(64), Scalar(16)))}, each(hard_floats(16)))
