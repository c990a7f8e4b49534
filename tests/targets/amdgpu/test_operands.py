import subprocess

import pytest
from support import AMDGPU, function_text, needs, parse_function

from mirtool.machine import select_machine
from mirtool.targets.amdgpu.legality import OperandType, is_inline, operands_problem

PATTERNS = {
    16: [0, 64, 65, 0xFFF0, 0xFFEF, 0x3800, 0xBC00, 0x4400, 0x4800, 0x3118, 0xB118, 0x8000],
    32: [0, 64, 65, 0xFFFFFFF0, 0xFFFFFFEF, 0x3F000000, 0xC0800000, 0x41000000, 0x3E22F983, 0x3C00, 0x80000000],
    64: [0, 64, 65, 2**64 - 16, 0x3F800000, 0xFFFFFFF0],
}


@pytest.mark.parametrize(
    ("value", "type", "inline"),
    [
        (0x3FF << 52, OperandType("int", 64), True),
        (0x3F800000, OperandType("fp", 64), False),
        (0xFFFFFFFF, OperandType("int", 32), True),
        (0xFFFFFFFF, OperandType("int", 64), False),
        (0x3F80, OperandType("bf", 16), True),
        (0x3C00, OperandType("bf", 16), False),
        (0x3C00, OperandType("int", 16), False),
        (0x3C00, OperandType("fp", 16, is_packed=True), True),
        (0x3C003C00, OperandType("fp", 16, is_packed=True), False),
        (0xFFFF, OperandType("fp", 16, is_packed=True), False),
    ],
)
def test_inline_constants_depend_on_the_operand_type(value, type, inline):
    assert is_inline(select_machine(AMDGPU, "gfx950"), value, type) == inline


@needs("llvm-mc-22")
@pytest.mark.parametrize(
    ("cpu", "template", "type"),
    [
        ("gfx700", "v_mov_b32 v0, {}", OperandType("int", 32)),
        ("gfx900", "v_add_f32 v0, {}, v1", OperandType("fp", 32)),
        ("gfx900", "v_add_f16 v0, {}, v1", OperandType("fp", 16)),
        ("gfx1030", "s_mov_b64 s[0:1], {}", OperandType("int", 64)),
    ],
)
def test_assembler_agrees_on_which_constants_are_inline(cpu, template, type):
    values = PATTERNS[type.bits]
    source = "".join(template.format(hex(value)) + "\n" for value in values)
    command = ["llvm-mc-22", f"-triple={AMDGPU}", f"-mcpu={cpu}", "-show-encoding"]
    listing = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    sizes = [line.partition("encoding:")[2].count("0x") for line in listing.splitlines() if "encoding:" in line]
    machine = select_machine(AMDGPU, cpu)
    assert [is_inline(machine, value, type) for value in values] == [size == 4 for size in sizes]


@pytest.mark.parametrize(
    ("cpu", "line", "problem"),
    [
        ("gfx900", "V_MAX_U32_e64 100, $vgpr1", "cannot be the constant 100"),
        ("gfx1030", "V_MAX_U32_e64 100, $vgpr1", None),
        ("gfx1030", "V_MAX_U32_e32 $vgpr1, 1", "cannot be the constant 1"),
        ("gfx1030", "V_MAX_U32_e64 100, 200", "2 different literals"),
        ("gfx1030", "V_MAX_U32_e64 -100, 4294967196", None),
        ("gfx1030", "V_FMAAK_F32 100, $vgpr1, 200", "2 different literals"),
        ("gfx900", "V_MAX_U32_e64 $sgpr0, $sgpr1", "constant bus carries 1"),
        ("gfx900", "V_MAX_U32_e64 $sgpr0, $sgpr0", None),
        ("gfx900", "V_CNDMASK_B32_e32 100, $vgpr1, implicit $vcc", "constant bus carries 1"),
        ("gfx900", "V_WRITELANE_B32 $sgpr0, $m0, $vgpr0", None),
        ("gfx803", "V_MOV_B32_sdwa 0, $sgpr0, 0, 6, 0, 6", "cannot be a scalar register"),
        ("gfx900", "V_MOV_B32_sdwa 0, $sgpr0, 0, 6, 0, 6", None),
        ("gfx1201", "V_S_SQRT_F16_e64 0, 16384, 0, 0", "cannot be the constant 16384"),
        ("gfx1201", "V_S_SQRT_F16_e64 0, 16385, 0, 0", None),
        ("gfx1201", "V_S_SQRT_F32_e64 0, 1, 0, 0", None),
        ("gfx1250", "V_PK_ADD_F32 8, $vgpr0_vgpr1, 8, $sgpr0_sgpr1, 0, 0, 0, 0, 0", "high half of a scalar pair"),
        ("gfx1250", "V_PK_MUL_F32 4, $sgpr0_sgpr1, 8, $vgpr0_vgpr1, 0, 0, 0, 0, 0", "high half of a scalar pair"),
        ("gfx1250", "V_PK_ADD_F32 8, $vgpr0_vgpr1, 1, $sgpr0_sgpr1, 0, 0, 0, 0, 0", None),
        ("gfx942", "V_PK_ADD_F32 8, $vgpr0_vgpr1, 8, $sgpr0_sgpr1, 0, 0, 0, 0, 0", None),
    ],
)
def test_operands_that_a_gpu_cannot_encode_are_explained(cpu, line, problem):
    function = parse_function(function_text(f"$vgpr0 = {line}, implicit $exec"), cpu=cpu)
    (inst,) = function.instructions()
    found = operands_problem(function, inst.info, inst.operands)
    assert not inst.info.is_opaque
    assert found is None if problem is None else problem in found
