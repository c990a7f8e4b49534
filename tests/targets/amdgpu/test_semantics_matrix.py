"""The layouts are spelt out here as each manual gives them: from a lane and an item to a block, a row and a column."""

import numpy as np
import pytest
from support import function_text, interpret, parse_function

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.semantics.concrete import Concrete
from mirtool.targets.amdgpu.semantics.matrix_numbers import Controls, multiply_and_add
from mirtool.targets.amdgpu.semantics.matrix_shapes import shape_named

ENCODINGS = {  # of -2, -1, 0, 1 and 2
    "f16": (16, [0xC000, 0xBC00, 0, 0x3C00, 0x4000]),
    "bf16": (16, [0xC000, 0xBF80, 0, 0x3F80, 0x4000]),
    "f32": (32, [0xC000 << 16, 0xBF80 << 16, 0, 0x3F80 << 16, 0x4000 << 16]),
    "f64": (64, [0xC000 << 48, 0xBFF0 << 48, 0, 0x3FF0 << 48, 0x4000 << 48]),
    "e4m3": (8, [0xC0, 0xB8, 0, 0x38, 0x40]),
    "e4m3fnuz": (8, [0xC8, 0xC0, 0, 0x40, 0x48]),
    "e5m2": (8, [0xC0, 0xBC, 0, 0x3C, 0x40]),
    "i4": (4, [14, 15, 0, 1, 2]),
    "i8": (8, [254, 255, 0, 1, 2]),
    "i32": (32, [2**32 - 2, 2**32 - 1, 0, 1, 2]),
}
RESULTS = {"f16": "<f2", "f32": "<f4", "f64": "<f8", "i32": "<i4"}
LAYOUTS = {  # blocks, size and depth; A; D
    "32x8": ((1, 32, 8), lambda n, e: (0, n % 32, n // 32 * 4 + e), lambda n, e: (0, e // 4 * 8 + n // 32 * 4 + e % 4, n % 32)),
    "16x32": ((1, 16, 32), lambda n, e: (0, n % 16, n // 16 * 8 + e), lambda n, e: (0, n // 16 * 4 + e, n % 16)),
    "16x1": ((4, 16, 1), lambda n, e: (n // 16, n % 16, 0), lambda n, e: (e // 4, n // 16 * 4 + e % 4, n % 16)),
    "4x4": ((16, 4, 4), lambda n, e: (n // 4, n % 4, e), lambda n, e: (n // 4, e, n % 4)),
    "16x4 f64": ((1, 16, 4), lambda n, e: (0, n % 16, n // 16), lambda n, e: (0, e * 4 + n // 16, n % 16)),
    "4x4 f64": ((4, 4, 4), lambda n, e: (n // 4 % 4, n % 4, n // 16), lambda n, e: (n // 4 % 4, n // 16, n % 4)),
    "gfx11": ((1, 16, 16), lambda n, e: (0, n % 16, e), lambda n, e: (0, e * 2 + n // 16, n % 16)),
    "gfx12": ((1, 16, 16), lambda n, e: (0, n % 16, n // 16 * 8 + e), lambda n, e: (0, n // 16 * 8 + e, n % 16)),
}  # fmt: skip
MFMA = "{a}, {b}, {c}, 0, 0, 0"
WMMA = "8, {a}, 8, {b}, 8, {c}, 0, 0"


def registers(first, bits):
    return "$" + "_".join(f"vgpr{first + number}" for number in range(bits // 32))


def multiply(cpu, opcode, operands, layout, factor, result, expect=lambda a, b, c: a @ b + c):
    (blocks, size, depth), factor_at, result_at = LAYOUTS[layout]
    lanes, random = 32 if layout.startswith("gfx") else 64, np.random.default_rng(0)
    a, b = random.integers(-2, 3, (2, blocks, size, depth))
    c = random.integers(-2, 3, (blocks, size, size))
    factor_items = depth if layout == "gfx11" else a.size // lanes
    names, inputs = {}, {"$exec": 1}
    for name, first, matrix, type, at, items in (
        ("a", 0, a, factor, factor_at, factor_items),
        ("b", 8, b, factor, factor_at, factor_items),
        ("c", 16, c, result, result_at, c.size // lanes),
    ):
        bits, codes = ENCODINGS[type]
        names[name] = registers(first, bits * items)
        inputs[names[name]] = [sum(codes[matrix[at(n, e)] + 2] << bits * e for e in range(items)) for n in range(lanes)]
    run = interpret(function_text(f"{names['c']} = {opcode} {operands.format(**names)}"), inputs, cpu=cpu)
    got = [
        np.frombuffer(n.to_bytes(bits * items // 8, "little"), RESULTS[result]) for n in run.read(names["c"]).numbers()
    ]
    expected = expect(a, b.transpose(0, 2, 1), c)
    return np.array_equal(got, [[expected[result_at(n, e)] for e in range(items)] for n in range(lanes)])


@pytest.mark.parametrize(
    "case",
    [
        ("gfx942", "V_MFMA_F32_32X32X8F16_mac_vgprcd_e64", MFMA, "32x8", "f16", "f32"),
        ("gfx90a", "V_MFMA_F32_32X32X8BF16_1K_vgprcd_e64", MFMA, "32x8", "bf16", "f32"),
        ("gfx942", "V_MFMA_F32_16X16X32_FP8_FP8_vgprcd_e64", MFMA, "16x32", "e4m3fnuz", "f32"),
        ("gfx950", "V_MFMA_F32_16X16X32_FP8_FP8_vgprcd_e64", MFMA, "16x32", "e4m3", "f32"),
        ("gfx950", "V_MFMA_F32_16X16X32_F16_vgprcd_e64", MFMA, "16x32", "f16", "f32"),
        ("gfx942", "V_MFMA_F32_16X16X1F32_vgprcd_e64", MFMA, "16x1", "f32", "f32"),
        ("gfx942", "V_MFMA_I32_4X4X4I8_vgprcd_e64", MFMA, "4x4", "i8", "i32"),
        ("gfx942", "V_MFMA_F64_16X16X4F64_vgprcd_e64", MFMA, "16x4 f64", "f64", "f64"),
        ("gfx942", "V_MFMA_F64_4X4X4F64_vgprcd_e64", MFMA, "4x4 f64", "f64", "f64"),
        ("gfx1100", "V_WMMA_F32_16X16X16_F16_twoaddr_w32", WMMA, "gfx11", "f16", "f32"),
        ("gfx1100", "V_WMMA_I32_16X16X16_IU4_twoaddr_w32", "9, {a}, 9, {b}, 8, {c}, 0, 0, 0", "gfx11", "i4", "i32"),
        ("gfx1201", "V_WMMA_F16_16X16X16_F16_w32_twoaddr", WMMA, "gfx12", "f16", "f16"),
        ("gfx1201", "V_WMMA_F32_16X16X16_BF8_BF8_w32_twoaddr", "{a}, {b}, 8, {c}, 0, 0", "gfx12", "e5m2", "f32"),
    ],
    ids=lambda case: f"{case[0]}-{case[1]}",
)
def test_a_product_in_every_lane_whatever_exec_holds(case):
    assert multiply(*case)


@pytest.mark.parametrize(
    ("controls", "left", "right"),
    [
        ("1, 1, 0", [1, 1, 3, 3], [0, 1, 2, 3]),
        ("2, 2, 2", [2] * 4, [2, 3, 2, 3]),
        ("0, 0, 3", [0, 1, 2, 3], [1, 2, 3, 0]),
    ],
)
def test_blocks_share_their_factors(controls, left, right):
    case = "gfx90a", "V_MFMA_F32_16X16X1F32_vgprcd_e64", "{a}, {b}, {c}, " + controls, "16x1", "f32", "f32"
    assert multiply(*case, lambda a, b, c: a[left] @ b[right] + c)


def test_blgp_negates_doubles():
    case = "gfx942", "V_MFMA_F64_16X16X4F64_vgprcd_e64", "{a}, {b}, {c}, 0, 0, 5", "16x4 f64", "f64", "f64"
    assert multiply(*case, lambda a, b, c: -a @ b - c)


def test_wmma_modifiers():
    case = "gfx1201", "V_WMMA_F32_16X16X16_F16_w32_twoaddr", "11, {a}, 8, {b}, 11, {c}, 0, 0", "gfx12", "f16", "f32"
    assert multiply(*case, lambda a, b, c: -a @ b - abs(c))


def test_a_broadcast_of_no_block_is_refused():
    with pytest.raises(MirError, match="name no block"):
        multiply("gfx942", "V_MFMA_F32_32X32X8F16_vgprcd_e64", "{a}, {b}, {c}, 1, 0, 0", "32x8", "f16", "f32")


def test_gfx11_refuses_factors_that_are_not_repeated():
    wide = registers(0, 256)
    code = f"{registers(8, 256)} = V_WMMA_F32_16X16X16_F16_threeaddr_w32 8, {wide}, 8, {wide}, 8, 0, 0, 0"
    with pytest.raises(MirError, match="not repeated"):
        interpret(function_text(code), {wide: list(range(32))}, cpu="gfx1100")


@pytest.mark.parametrize(("modifiers", "expected"), [(8, 0x3F80_4180), (12, 0x4188_0000)])
def test_gfx11_keeps_the_other_half_of_a_16_bit_result(modifiers, expected):
    ones, sums = registers(0, 256), registers(8, 256)
    code = f"{sums} = V_WMMA_BF16_16X16X16_BF16_twoaddr_w32 8, {ones}, 8, {ones}, {modifiers}, {sums}, 0, 0, 0, 0"
    run = interpret(function_text(code), {ones: int("3F80" * 16, 16), sums: int("3F800000" * 8, 16)}, cpu="gfx1100")
    assert set(run.read("$vgpr9").numbers()) == {expected}


@pytest.mark.parametrize(("cpu", "expected"), [("gfx90a", 0), ("gfx942", 0x3380_0000)])
def test_gfx90a_flushes_half_denormals(cpu, expected):
    code = f"{registers(4, 128)} = V_MFMA_F32_4X4X4F16_vgprcd_e64 $vgpr0_vgpr1, $vgpr2_vgpr3, 0, 0, 0, 0"
    run = interpret(function_text(code), {"$vgpr0_vgpr1": 1, "$vgpr2_vgpr3": 0x3C00}, cpu=cpu)
    assert set(run.read("$vgpr4").numbers()) == {expected}


def product(opcode, factors="%a, %b"):
    code = [
        "liveins: $vgpr0, $vgpr1",
        "%a:vgpr_32 = COPY $vgpr0",
        "%b:vgpr_32 = COPY $vgpr1",
        f"%d:vreg_128_align2 = V_MFMA_{opcode}_vgprcd_e64 {factors}, 0, 0, 0, 0, implicit $mode, implicit $exec",
        "$vgpr0 = COPY %d.sub1",
        "SI_RETURN implicit $vgpr0",
    ]
    return parse_function(function_text(code), cpu="gfx942")


@pytest.mark.parametrize(("opcode", "kind"), [("I32_4X4X4I8", "differs"), ("F32_4X4X1F32", "unchecked")])
def test_one_wave_refutes_only_an_exact_product(opcode, kind):
    assert compare(product(opcode), product(opcode, "%b, %a"), proof_seconds=0).kind == kind


def test_poison_spoils_only_its_row():
    shape, zero = shape_named("V_MFMA_F32_4X4X1F32"), Concrete.of(0, 32)
    left = Concrete(32, [0] * 64, [lane == 5 for lane in range(64)])
    result = multiply_and_add(shape, Controls(), left, zero, Concrete.of(0, 128))
    assert result.poison == [0xFFFFFFFF << 32 if lane // 4 == 1 else 0 for lane in range(64)]
