import pytest
from combine_support import combined
from support import function_text, interpret, llc, needs_llc, parse_function

from mirtool.checks.equivalence import compare

EDGES = [0, 1, 0x3F000000, 0x3F800000, 0x3F800001, 0x7F800000, 0x7FC00000, 0x7F800001]


def clamp(source="G_FADD %x, %x", low="0.0"):
    return function_text(f"""
        liveins: $vgpr0
        %x:_(s32) = COPY $vgpr0
        %low:_(s32) = G_FCONSTANT float {low}
        %high:_(s32) = G_FCONSTANT float 1.0
        %v:_(s32) = {source}
        %m:_(s32) = G_FMAXNUM %v, %low
        %r:_(s32) = G_FMINNUM %m, %high
        $vgpr0 = COPY %r
        SI_RETURN implicit $vgpr0
    """)


@pytest.mark.parametrize("cpu", ["gfx900", "gfx1200"])
def test_a_clamp_becomes_a_median(cpu):
    after, fired = combined(clamp(), cpu=cpu)
    assert "clamp-to-median" in fired
    inputs = {"$vgpr0": EDGES + [each | 1 << 31 for each in EDGES]}
    old, new = (interpret(text, inputs, cpu=cpu).results["$vgpr0"].numbers() for text in (clamp(), after))
    assert old == new


@pytest.mark.parametrize("text", [clamp(source="COPY %x"), clamp(low="-1.0")])
def test_a_possible_signalling_nan_or_another_range_stays(text):
    assert "clamp-to-median" not in combined(text, cpu="gfx900")[1]


def field(extension):
    return function_text(f"""
        liveins: $vgpr0_vgpr1
        %x:_(s64) = COPY $vgpr0_vgpr1
        %by:_(s64) = G_CONSTANT i64 24
        %word:_(s64) = G_CONSTANT i64 4294967295
        %half:_(s64) = G_CONSTANT i64 65535
        %s:_(s64) = G_LSHR %x, %by
        %t:_(s32) = G_TRUNC %s
        %r:_(s64) = {extension}
        $vgpr0_vgpr1 = COPY %r
        SI_RETURN implicit $vgpr0_vgpr1
    """)


WORD_FIELDS = ["G_AND %s, %word", "G_SEXT_INREG %s, 32", "G_ZEXT %t", "G_SEXT %t"]


@pytest.mark.parametrize("extension", WORD_FIELDS)
def test_a_word_field_is_built_from_halves(extension):
    after, fired = combined(field(extension), cpu="gfx900")
    assert "word-field-by-halves" in fired
    old, new = (parse_function(text, cpu="gfx900") for text in (field(extension), after))
    assert compare(old, new, proof_seconds=20).kind == "proved"


@needs_llc
@pytest.mark.parametrize("extension", WORD_FIELDS)
def test_llc_compiles_a_word_field_correctly(extension):
    after, _ = combined(field(extension), cpu="gfx900")
    stages = "-start-after=amdgpu-prelegalizer-combiner", "-stop-after=instruction-select"
    selected = llc(after, "-global-isel", *stages, cpu="gfx900")
    inputs = {"$vgpr0_vgpr1": [0x0123456789ABCDEF, 0xFEDCBA9876543210]}
    old, new = (interpret(text, inputs, cpu="gfx900").results for text in (field(extension), selected))
    assert old["$vgpr0_vgpr1"].numbers() == new["$vgpr0_vgpr1"].numbers()


def test_a_shorter_field_stays():
    assert "word-field-by-halves" not in combined(field("G_AND %s, %half"), cpu="gfx900")[1]
