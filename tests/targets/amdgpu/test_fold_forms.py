"""Other forms of an instruction that have room for a constant, and packed constants. `equiv` judges each rewrite."""

from functools import cache

import pytest
from support import AMDGPU, body, function_text, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare
from mirtool.machine import select_machine

INPUTS = ["%x:vgpr_32 = COPY $vgpr0", "%y:vgpr_32 = COPY $vgpr1", "%xx:vreg_64_align2 = COPY $vgpr2_vgpr3"]
EXEC, MODE = ", implicit $exec", ", implicit $mode, implicit $exec"
ONE, TEN = 0x3F800000, 0x41200000
GPUS = [
    "gfx600",
    "gfx700",
    "gfx803",
    "gfx900",
    "gfx906",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1010",
    "gfx1030",
    "gfx1100",
    "gfx1200",
]


def document(lines, name="f"):
    inputs = [line for line in INPUTS if any(line.partition(":")[0] in other for other in lines)]
    return function_text(["liveins: $vgpr0, $vgpr1, $vgpr2_vgpr3", *inputs, *lines, "S_ENDPGM 0, implicit %r"], name)


def fold(lines, cpu, passes="fold"):
    before = document(lines)
    after = optimize(before, passes, cpu=cpu)
    found = compare(parse_function(before, cpu=cpu), parse_function(after, cpu=cpu), proof_seconds=0)
    assert found.kind in ("proved", "tested"), (found, after)
    return "\n".join(body(after))


def vector(value, user):
    return [f"%k:vgpr_32 = V_MOV_B32_e32 {value}{EXEC}", user]


def accumulate(opcode, sources, clamp=0):
    return f"%r:vgpr_32 = {opcode} {', '.join(f'0, {source}' for source in sources.split())}, {clamp}, 0{MODE}"


def carry(opcode, sources, *between):
    user = f"%r:vgpr_32, dead %c:sreg_64_xexec = {opcode} {sources}, 0{EXEC}"
    return ["%k:sreg_32 = S_MOV_B32 1000", *between[:1], user, *between[1:]]


def packed(opcode, value, modifiers=8, clamp=0):
    mode = MODE if opcode.endswith("F16") else EXEC
    return [
        f"%k:sreg_32 = S_MOV_B32 {value}",
        f"%r:vgpr_32 = {opcode} 8, %x, {modifiers}, %k, {clamp}, 0, 0, 0, 0{mode}",
    ]


def set_register(source):
    return [source, "S_SETREG_B32 %k, 2177, implicit-def $mode, implicit $mode", "%r:vgpr_32 = COPY %x"]


FIRES = [
    (
        "untie-addend",
        "gfx906",
        vector(ONE, accumulate("V_FMAC_F32_e64", "%x %y %k")),
        "V_FMA_F32_e64 0, %x, 0, %y, 0, 1065353216",
    ),
    (
        "untie-addend",
        "gfx900",
        vector(ONE, accumulate("V_MAC_F32_e64", "%x %y %k", 1)),
        "V_MAD_F32_e64 0, %x, 0, %y, 0, 1065353216, 1",
    ),
    ("constant-addend", "gfx900", vector(TEN, accumulate("V_MAC_F32_e64", "%x %y %k")), f"V_MADAK_F32 %x, %y, {TEN}"),
    ("constant-addend", "gfx942", vector(TEN, accumulate("V_FMAC_F32_e64", "%x %y %k")), f"V_FMAAK_F32 %x, %y, {TEN}"),
    ("constant-factor", "gfx900", vector(TEN, accumulate("V_MAC_F32_e64", "%k %x %y")), f"V_MADMK_F32 %x, {TEN}, %y"),
    ("setreg-immediate", "gfx900", set_register("%k:sreg_32 = S_MOV_B32 3"), "S_SETREG_IMM32_B32 3, 2177"),
    (
        "shrink-carry",
        "gfx900",
        carry("V_ADD_CO_U32_e64", "%x, %k"),
        "V_ADD_CO_U32_e32 1000, %x, implicit-def dead $vcc",
    ),
    ("shrink-carry", "gfx803", carry("V_SUB_CO_U32_e64", "%x, %k"), "V_SUBREV_CO_U32_e32 1000, %x"),
    ("packed-inline", "gfx900", packed("V_PK_ADD_U16", 0x70007), "8, %x, 0, 7"),
    ("packed-inline", "gfx900", packed("V_PK_ADD_U16", 0x70000), "8, %x, 4, 7"),
    ("packed-inline", "gfx900", packed("V_PK_MUL_F16", 0x4000C000), "8, %x, 1, 16384"),
    ("packed-opposite", "gfx900", packed("V_PK_ADD_U16", 0xFFC0FFC0), "V_PK_SUB_U16 8, %x, 0, 64"),
    ("packed-literal", "gfx1030", packed("V_PK_ADD_U16", 0x12345678), f"8, %x, 8, {0x12345678}"),
]
STAYS = [
    ("gfx906", vector(TEN, accumulate("V_FMAC_F32_e64", "%x %y %k"))),  # no FMAAK, and no literal in FMA
    ("gfx900", vector(TEN, accumulate("V_MAC_F32_e64", "%x %y %k", 1))),  # MADAK cannot clamp
    ("gfx900", vector(TEN, accumulate("V_MAC_F32_e64", "%k %x %y", 1))),
    ("gfx803", set_register(f"%k:sreg_32_xm0 = V_READFIRSTLANE_B32 %x{EXEC}")),
    ("gfx900", carry("V_ADD_CO_U32_e64", "%x, %k", "$vcc = S_MOV_B64 5", "S_NOP 0, implicit $vcc")),
    ("gfx900", packed("V_PK_ADD_U16", 0x70008)),
    ("gfx900", packed("V_PK_ADD_F16", 0xFFFFC000)),  # the inline -2.0 has zeros above it
    ("gfx900", packed("V_PK_ADD_U16", 0xFFC0FFC0, clamp=1)),
    ("gfx900", packed("V_PK_ADD_U16", 0x12345678)),
]


@pytest.mark.parametrize(("rule", "cpu", "lines", "sign"), FIRES)
def test_rule_fires_unless_it_is_switched_off(rule, cpu, lines, sign):
    assert sign in fold(lines, cpu)
    assert sign not in fold(lines, cpu, f"fold<no-{rule}>")


@pytest.mark.parametrize(("cpu", "lines"), STAYS)
def test_constant_stays_where_no_form_has_room(cpu, lines):
    assert fold(lines, cpu).count("%k") == 2


@cache
def packed_cases():
    """Every choice of halves and signs, on constants whose halves are inline, negated, zero or neither."""
    integers = [
        packed("V_PK_SUB_I16", value, modifiers)
        for value in (7, 0x70000, 0xFFF0FFFF, 0xFFC0FFC0, 0x3F800000, 0x3C00)
        for modifiers in (0, 4, 8, 12)
    ]
    floats = [
        packed("V_PK_ADD_F16", value, modifiers)
        for value in (0x3C00, 0xBC003C00, 0x44000000, 0x49004900, 0x80000000)
        for modifiers in (0, 5, 8, 10, 15)
    ]
    return integers + floats


@pytest.mark.parametrize("cpu", ["gfx900", "gfx1100"])
def test_packed_constant_keeps_both_elements(cpu):
    assert sum("%k" not in fold(lines, cpu) for lines in packed_cases()) > len(packed_cases()) / 2


@pytest.mark.parametrize(("low", "high", "folds"), [(ONE, ONE, True), (ONE, TEN, False), (ONE, 0, False)])
def test_pair_of_singles(low, high, folds):
    lines = [
        f"%l:sreg_32 = S_MOV_B32 {low}",
        f"%h:sreg_32 = S_MOV_B32 {high}",
        "%k:sreg_64 = REG_SEQUENCE %l, %subreg.sub0, %h, %subreg.sub1",
        f"%r:vreg_64_align2 = V_PK_ADD_F32 8, %xx, 8, %k, 0, 0, 0, 0, 0{MODE}",
    ]
    assert ("%k" not in fold(lines, "gfx90a")) == folds


@needs_llc
@pytest.mark.parametrize("cpu", GPUS)
def test_every_gpu_can_encode_the_new_forms(cpu):
    """The verifier accepts opcodes that a GPU lacks, so this goes on to machine code."""
    machine = select_machine(AMDGPU, cpu)
    cases = [lines for _, _, lines, _ in FIRES] + [lines for _, lines in STAYS] + packed_cases()
    texts = [document(lines, f"f{number}") for number, lines in enumerate(cases)]
    usable = [text for text in texts if machine.wave_size == 64 or "sreg_64" not in text]
    usable = [
        text
        for text in usable
        if all(machine.supports(inst.opcode) for inst in parse_function(text, cpu=cpu).instructions())
    ]
    assert len(usable) > 5
    llc(optimize("".join(usable), "fold", cpu=cpu), "-start-after=si-fold-operands,1", "-filetype=obj", cpu=cpu)
