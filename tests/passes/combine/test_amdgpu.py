import pytest
from combine_support import combined
from support import function_text, interpret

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
