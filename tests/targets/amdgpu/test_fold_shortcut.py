"""The shortcut for inline constants against the general way, on random readers of constants."""

from random import Random

import pytest
from support import function_text, run_passes

from mirtool.targets.amdgpu.fold import driver

EXEC, MODE = "implicit $exec", "implicit $mode, implicit $exec"
CONSTANTS = (0, 1, 64, 65, -16, 0x3C00, 0x3F800000, 0x12345678)
READERS = (  # `@` is a source and `#` its modifiers
    f"vgpr_32 = V_XOR_B32_e32 @, @, {EXEC}",
    f"vgpr_32 = V_ADD3_U32_e64 @, @, @, {EXEC}",
    f"vgpr_32 = V_FMAC_F32_e64 0, @, 0, @, #, @, 0, 0, {MODE}",
    f"vgpr_32 = V_ADD_F16_e64 #, @, #, @, 0, 0, {MODE}",
    f"vgpr_32 = V_PK_ADD_U16 8, @, 8, @, 0, 0, 0, 0, 0, {EXEC}",
    f"vgpr_32 = V_MOV_B32_dpp @, @, 1, 15, 15, 0, {EXEC}",
    f"vgpr_32 = V_XOR_B32_e64 @, @, {EXEC}, implicit @",
    "vgpr_32 = COPY @",
)


def program(rng):
    lines = ["%x:vgpr_32 = COPY $vgpr0", "%y:vgpr_32 = COPY %x"]
    lines += [f"%k{n}:vgpr_32 = V_MOV_B32_e32 {value}, {EXEC}" for n, value in enumerate(CONSTANTS)]
    lines += ["%p:vreg_64_align2 = REG_SEQUENCE %k1, %subreg.sub0, %x, %subreg.sub1"]
    sources = ["%x", "%x", "%y", "%p.sub0", "%p.sub1", "undef %k1", *(f"%k{n}" for n in range(len(CONSTANTS)))]
    choices = {"@": sources, "#": ["0", "0", "1", "4"]}
    for n in range(300):
        lines.append(f"%r{n}:" + "".join(rng.choice(choices.get(letter, letter)) for letter in rng.choice(READERS)))
    return function_text([*lines, "S_ENDPGM 0"])


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1030"])
@pytest.mark.parametrize("passes", ["fold", "fold<no-inline-constant>", "fold<no-commute;no-untie-addend>"])
def test_the_shortcut_changes_no_result(monkeypatch, cpu, passes):
    text = program(Random(cpu))
    quick = run_passes(text, passes, cpu=cpu).outcomes["f"]
    monkeypatch.setattr(driver, "put_inline_constants", lambda *_: None)
    general = run_passes(text, passes, cpu=cpu).outcomes["f"]
    assert quick.text == general.text != text
    assert quick.steps[0].counts == general.steps[0].counts
