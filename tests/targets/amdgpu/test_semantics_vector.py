"""Encodings, modifiers and modes of the vector ALU, which compiled code seldom shows."""

from random import Random

import pytest
from support import function_text, parse_function, target_flags

from mirtool.execution.interpreter import Interpreter, NoSemanticsError
from mirtool.machine import select_machine
from mirtool.semantics.registry import meaning_of

ONE, TWO, FOUR, NAN, SIGNALLING, MINUS = 0x3F800000, 0x40000000, 0x40800000, 0x7FC00000, 0x7F800001, 0x80000000
FAST = "ieee: false, fp32-input-denormals: false, fp32-output-denormals: false"
SDWA_ADD = "V_ADD_U32_sdwa {}, $vgpr0, 0, $vgpr1, 0, {}, {}, {}, 6, implicit $exec"


class WithUnknowns(Interpreter):
    def unknown(self, name, bits, inputs):
        return inputs[0].call(lambda *numbers: Random(f"{name}{numbers}").getrandbits(bits), bits, *inputs[1:])


def run(code, values=(), cpu="gfx90a", mode="", choice=1, kind=Interpreter, **registers):
    """`values` go to the first VGPRs. Arbitrary bits are ones."""
    function = parse_function(function_text(code, header=f"machineFunctionInfo: {{mode: {{{mode}}}}}"), cpu=cpu)
    given = {f"$vgpr{index}": value for index, value in enumerate(values)}
    given |= {f"${name}": value for name, value in registers.items()}
    inputs = {name: value if isinstance(value, list) else [value] for name, value in given.items()}
    state = kind(function, inputs, choice=choice)
    state.run()
    return state


def result(operation, values=(), **options):
    return run(f"$vgpr9 = {operation}", values, **options).read("$vgpr9").lane(0)


@pytest.mark.parametrize(
    ("operation", "values", "mode", "expected"),
    [
        ("V_ADD_F32_e64 3, $vgpr0, 0, $vgpr1, 0, 0", (ONE, TWO), "", ONE),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 1, 0", (ONE,), "", ONE),
        ("V_ADD_F32_e64 1, $vgpr0, 1, $vgpr0, 1, 0", (ONE,), "", 0),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 1, 0", (NAN,), "", 0),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 1, 0", (NAN,), "dx10-clamp: false", NAN),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 0, 1", (ONE,), FAST, FOUR),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 0, 3", (MINUS,), FAST, 0),
        ("V_ADD_F32_e64 0, $vgpr0, 0, $vgpr0, 0, 1", (ONE,), "", TWO),
        ("V_ADD_F32_e32 $vgpr0, $vgpr0", (0x400000,), "", 0x800000),
        ("V_ADD_F32_e32 $vgpr0, $vgpr0", (0x400000,), "fp32-input-denormals: false", 0),
        ("V_SUB_F32_e32 $vgpr0, $vgpr1", (0x800000, 0x800001), "fp32-output-denormals: false", MINUS),
        ("V_MAD_F32_e64 0, $vgpr0, 0, $vgpr1, 0, 0, 0, 0", (0x400000, FOUR), "", 0),
        ("V_MAX_F32_e32 $vgpr0, $vgpr1", (NAN, ONE), "", ONE),
        ("V_MAX_F32_e32 $vgpr0, $vgpr1", (SIGNALLING, ONE), "", NAN),
        ("V_MAX_F32_e32 $vgpr0, $vgpr1", (SIGNALLING, ONE), "ieee: false", ONE),
        ("V_MAX_F32_e32 $vgpr0, $vgpr0", (1,), FAST, 0),
        ("V_MIN_F32_e32 $vgpr0, $vgpr1", (0, MINUS), "", MINUS),
        ("V_MUL_LEGACY_F32_e64 0, 0, 0, $vgpr0, 0, 0", (NAN,), "", 0),
        ("V_FRACT_F32_e32 $vgpr0", (MINUS | 1,), "", ONE - 1),
        ("V_CVT_PKRTZ_F16_F32_e64 0, $vgpr0, 0, $vgpr1, 0, 0", (TWO - 1, 0x7F000000), "", 0x7BFF3FFF),
        ("V_CNDMASK_B32_e64 0, 0, 1, $vgpr0, $exec", (1,), FAST, MINUS | 1),
        ("V_MUL_I32_I24_e64 $vgpr0, $vgpr0, 1", (0x800000,), "", MINUS - 1),
        ("V_BFE_I32_e64 $vgpr0, 4, 0", (0xFF,), "", 0),
        ("V_PERM_B32_e64 $vgpr0, $vgpr1, $vgpr2", (0x11, 0x8000, 0x0D0C0804), "", 0xFF00FF11),
        ("V_DOT4_I32_I8 8, $vgpr0, 8, $vgpr1, 8, 10, 0, 0, 0", (0x02FF, 0x0304), "", 12),
        (SDWA_ADD.format(0, 6, 0, 1), (0x8000, 1), "", 0x81),
        (SDWA_ADD.format(16, 6, 0, 1), (0x8000, 1), "", 0xFFFFFF81),
        (SDWA_ADD.format(0, 1, 0, 6), (0x17F, 1), "", 0x8000),
        (SDWA_ADD.format(0, 1, 1, 6), (0x17F, 1), "", 0xFFFF8000),
        (SDWA_ADD.format(0, 5, 2, 6) + ", implicit $vgpr2(tied-def 0)", (1, 2, 0x7777ABCD), "", 0x3ABCD),
        ("V_PK_ADD_U16 8, $vgpr0, 8, 1, 0, 0, 0, 0, 0", (0x10001,), "", 0x10002),
        ("V_PK_ADD_U16 8, $vgpr0, 0, 1, 0, 0, 0, 0, 0", (0x10001,), "", 0x20002),
        ("V_PK_ADD_U16 4, $vgpr0, 8, -1, 0, 0, 0, 0, 0", (0x50009,), "", 0x80004),
        ("V_PK_ADD_F16 10, $vgpr0, 8, 15360, 0, 0, 0, 0, 0", (0x3C003C00,), "", 0xBC004000),
        ("V_FMA_MIXHI_F16 12, $vgpr0, 0, $vgpr1, 9, $vgpr0, 0, $vgpr2, 0, 0", (0x40003C00, TWO, 7), "", 0x42000007),
        ("V_MAD_U16_gfx9_e64 12, $vgpr0, 0, 2, 0, 1, 0, 0", (0x30000,), "", 0x7FFFF),
    ],
)
def test_one_instruction(operation, values, mode, expected):
    assert hex(result(operation, values, mode=mode)) == hex(expected)


@pytest.mark.parametrize(("cpu", "expected"), [("gfx803", 0x4000), ("gfx900", 0x4000), ("gfx1030", 0xFFFF4000)])
def test_only_older_gpus_clear_the_high_half(cpu, expected):
    assert result("V_ADD_F16_e32 $vgpr0, $vgpr0", (0x12343C00,), cpu=cpu) == expected


def test_a_true_16_bit_write_keeps_the_other_half():
    code = "$vgpr0_hi16 = V_ADD_F16_t16_e64 0, $vgpr0_lo16, 0, $vgpr0_lo16, 0, 0, 0"
    assert run(code, (0x12343C00,), cpu="gfx1100").read("$vgpr0").lane(0) == 0x40003C00


def test_inactive_lanes_give_no_carry_and_keep_their_value():
    state = run("$vgpr0 = V_ADD_CO_U32_e32 -1, $vgpr0, implicit-def $vcc, implicit $exec", ([5, 0],), exec=0b1011)
    assert state.read("$vcc").lanes[0] == 1
    assert list(state.read("$vgpr0").lanes[:3]) == [4, 0xFFFFFFFF, 5]


def test_cmpx_narrows_exec():
    state = run("V_CMPX_LT_U32_e32 1, $vgpr0, implicit-def $vcc, implicit-def $exec", ([0, 2],), exec=0xF0)
    assert state.read("$exec").lanes[0] == state.read("$vcc").lanes[0] == 0xA0


def test_mbcnt_numbers_the_lanes():
    state = run(["$vgpr0 = V_MBCNT_LO_U32_B32_e64 -1, 0", "$vgpr0 = V_MBCNT_HI_U32_B32_e64 -1, $vgpr0"])
    assert list(state.read("$vgpr0").lanes) == list(range(64))


@pytest.mark.parametrize(
    "code",
    [
        "$vgpr0 = V_RSQ_LEGACY_F32_e32 $vgpr0",
        "$vgpr0 = " + SDWA_ADD.format(0, 5, 2, 6),
        "$vgpr0 = " + SDWA_ADD.format(0, 7, 0, 6),
        "$vgpr0 = V_PK_ADD_U16 9, $vgpr0, 8, 1, 0, 0, 0, 0, 0",
        "$vgpr0_vgpr1 = V_ADD_F64_e64 0, 12345, 0, $vgpr0_vgpr1, 0, 0",
    ],
)
def test_what_is_not_modelled_is_refused(code):
    with pytest.raises(NoSemanticsError):
        run(code)


def spell(info, sources):
    """An instruction with no modifiers, whose sources start at the VGPRs of the given numbers."""

    def register(position, first):
        is_wide = "64" in info.operands[position].register_class
        return f"$vgpr{first}_vgpr{first + 1}" if is_wide else f"$vgpr{first}"

    operands = ["0"] * len(info.operands)
    for name, first in {"vdst": 8, "src0": sources[0], "src1": sources[1], "src2": 8}.items():
        if name in info.index:
            operands[info.index[name]] = register(info.index[name], first)
    for position, spec in enumerate(info.operands):
        if (spec.register_class or "").startswith("sreg"):
            operands[position] = "$vcc"
    text = f"{info.name} {', '.join(operands[info.def_count :])}"
    return f"{', '.join(operands[: info.def_count])} = {text}" if info.def_count else text


@pytest.mark.parametrize("cpu", ["gfx700", "gfx950"])
def test_commuted_and_shrunk_forms_agree_bit_for_bit(cpu):
    machine, random = select_machine(*target_flags(cpu=cpu)), Random(1)
    edges = [0, 1, MINUS, ONE, NAN, NAN + 1, SIGNALLING, 0xFFFFFFFF, 0x7C01, 0x8000]
    values = [[random.choice([*edges, random.getrandbits(32)]) for _ in range(64)] for _ in range(10)]

    def outcome(name, sources):
        state = run(spell(machine.opcode(name), sources), values, cpu=cpu, kind=WithUnknowns, vcc=0x1234567)
        return [state.read(register).numbers(64) for register in ("$vgpr8", "$vgpr9", "$vcc", "$exec")]

    compared = 0
    for name in machine.opcode_names():
        if not (name.startswith("V_") and name.endswith("_e64") and machine.supports(name)) or "CMPS" in name:
            continue
        info = machine.opcode(name)
        if "src1" not in info.index or "t16" in name or "fake16" in name:
            continue
        others = [(info.related.get("e32"), (0, 2)), (info.is_commutable and info.related.get("commuted"), (2, 0))]
        for other, sources in others:
            if other and "CMPX" not in name and meaning_of(info, "amdgpu"):
                assert outcome(name, (0, 2)) == outcome(other, sources), (name, other)
                compared += 1
    assert compared > 150
