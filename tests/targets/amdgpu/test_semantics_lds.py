import struct

import pytest
from support import function_text, interpret

LANES = range(64)
BASE = 0x1000
DESCRIPTOR = "$sgpr4_sgpr5_sgpr6_sgpr7"
QUAD = "$vgpr4_vgpr5_vgpr6_vgpr7"
DATA = [int.from_bytes(bytes([lane, 0x81, 2, 3, 4, lane, *range(6, 16)]), "little") for lane in LANES]


def lanes(lines, inputs, result, cpu="gfx950"):
    return list(
        interpret(function_text(lines), inputs, cpu=cpu).read(result).numbers(64 if cpu.startswith("gfx9") else 32)
    )


def through_lds(load, stride, size=1024):
    inputs = {
        QUAD: DATA,
        "$vgpr0": [16 * lane for lane in LANES],
        "$vgpr1": [stride * lane for lane in LANES],
        "$sgpr0_sgpr1": BASE,
        "$m0": 256,
        DESCRIPTOR: size + 32 << 64 | BASE,
    }
    read = f"{QUAD} = DS_READ_B128_gfx9 $vgpr1, 288, 0"
    return lanes([f"GLOBAL_STORE_DWORDX4_SADDR $vgpr0, {QUAD}, $sgpr0_sgpr1, 32, 0", load, read], inputs, QUAD)


@pytest.mark.parametrize(
    ("load", "stride", "loaded_bytes", "written_bytes"),
    [
        (f"BUFFER_LOAD_DWORDX4_LDS_OFFEN $vgpr0, {DESCRIPTOR}, 0, 32, 0, 0", 16, 16, 16),
        (f"BUFFER_LOAD_DWORDX4_LDS_OFFEN $vgpr0, {DESCRIPTOR}, 0, 32, 0, 0, 1", 16, 16, 16),
        (f"BUFFER_LOAD_DWORD_LDS_OFFEN $vgpr0, {DESCRIPTOR}, 0, 32, 0, 0", 4, 4, 4),
        ("GLOBAL_LOAD_LDS_DWORDX3_SADDR $sgpr0_sgpr1, $vgpr0, 32, 0", 16, 12, 12),
        ("GLOBAL_LOAD_LDS_USHORT_SADDR $sgpr0_sgpr1, $vgpr0, 32, 0", 4, 2, 4),
    ],
)
def test_a_load_into_lds_fills_each_lanes_slot(load, stride, loaded_bytes, written_bytes):
    found = [value % 256**written_bytes for value in through_lds(load, stride)]
    assert found == [value % 256**loaded_bytes for value in DATA]


def test_what_lies_outside_a_buffer_arrives_as_zero():
    load = f"BUFFER_LOAD_DWORDX4_LDS_OFFEN $vgpr0, {DESCRIPTOR}, 0, 32, 0, 0"
    assert through_lds(load, 16, size=20) == [DATA[0], DATA[1] % 2**32] + [0] * 62


def test_marks_change_nothing():
    assert lanes(["ASYNCMARK", "WAIT_ASYNCMARK 0"], {"$vgpr0": 7}, "$vgpr0") == [7] * 64


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_transposed_read_gives_each_lane_a_column(bits):
    rows = 64 // bits
    elements = [index * 2654435761 // 1024 % 2**bits for index in range(64 * rows)]

    def packed(parts):
        return sum(part << bits * at for at, part in enumerate(parts))

    inputs = {
        "$vgpr0": [8 * lane for lane in LANES],
        "$vgpr2_vgpr3": [packed(elements[rows * lane :][:rows]) for lane in LANES],
    }
    lines = ["DS_WRITE_B64_gfx9 $vgpr0, $vgpr2_vgpr3, 8, 0", f"$vgpr2_vgpr3 = DS_READ_B64_TR_B{bits} $vgpr0, 8, 0"]
    columns = [elements[lane // 16 * 16 * rows + lane % 16 :: 16][:rows] for lane in LANES]
    assert lanes(lines, inputs, "$vgpr2_vgpr3") == list(map(packed, columns))


def test_addtid_gives_each_lane_a_word():
    inputs = {"$m0": 0x10040, "$vgpr0": list(LANES), "$vgpr1": 0x44 + 4 * 9}
    lines = ["DS_WRITE_ADDTID_B32 $vgpr0, 4, 0", "$vgpr0 = DS_READ_B32_gfx9 $vgpr1, 0, 0"]
    assert lanes(lines, inputs, "$vgpr0") == [9] * 64


def single(value):
    return int.from_bytes(struct.pack("<f", value), "little")


@pytest.mark.parametrize(
    ("cpu", "opcode", "old", "data", "expected"),
    [
        ("gfx942", "GLOBAL_ATOMIC_ADD_F32", single(1), [single(2), single(0.5)], single(3.5)),
        ("gfx942", "GLOBAL_ATOMIC_ADD_F32", 1, [1, 1], 3),
        ("gfx90a", "GLOBAL_ATOMIC_ADD_F32", 1, [1, 1], 0),
        ("gfx942", "FLAT_ATOMIC_PK_ADD_F16", 0x3C00_4000, [0x3C00_3C00] * 2, 0x4200_4400),
        ("gfx942", "GLOBAL_ATOMIC_PK_ADD_BF16", 0x3F80_4000, [0x3F80_3F80] * 2, 0x4040_4080),
        ("gfx1100", "GLOBAL_ATOMIC_FMIN", single(-1), [single(-2), 0xFFC0_0000], single(-2)),
        ("gfx1100", "GLOBAL_ATOMIC_FMAX", 0x7FC0_0000, [single(-2), single(-3)], single(-2)),
        ("gfx1100", "GLOBAL_ATOMIC_CSUB", 5, [3, 3], 0),
        ("gfx1201", "GLOBAL_ATOMIC_COND_SUB_U32", 5, [3, 3], 2),
        ("gfx942", "DS_ADD_F32_gfx9", single(1), [single(2), single(0.5)], single(3.5)),
        ("gfx942", "DS_MAX_F32_gfx9", single(-0.0), [0, single(-1)], 0),
    ],
)
def test_two_lanes_update_one_word(cpu, opcode, old, data, expected):
    local = opcode.startswith("DS")
    address = "$vgpr2" if local else "$vgpr2_vgpr3"
    store, load = ("DS_WRITE_B32_gfx9", "DS_READ_B32_gfx9") if local else ("FLAT_STORE_DWORD", "FLAT_LOAD_DWORD")
    lines = [
        f"{store} {address}, $vgpr0, 0, 0",
        f"{opcode} {address}, $vgpr1, 0, 0",
        f"$vgpr0 = {load} {address}, 0, 0",
    ]
    inputs = {"$exec": 0b11, "$vgpr0": old, "$vgpr1": data, "$vgpr2_vgpr3": BASE}
    assert lanes(lines, inputs, "$vgpr0", cpu)[0] == expected


@pytest.mark.parametrize(
    ("aperture", "load"),
    [("shared", "DS_READ_B32_gfx9 $vgpr2, 0, 0"), ("private", "SCRATCH_LOAD_DWORD $vgpr2, 0, 0")],
)
def test_a_flat_address_reaches_the_memory_of_its_aperture(aperture, load):
    lines = [
        f"$sgpr0_sgpr1 = S_MOV_B64 $src_{aperture}_base",
        "$vgpr3 = V_MOV_B32_e32 $sgpr1, implicit $exec",
        "FLAT_STORE_DWORD $vgpr2_vgpr3, $vgpr0, 0, 0",
        "FLAT_STORE_DWORD $vgpr4_vgpr5, $vgpr2, 0, 0",
        f"$vgpr6 = {load}",
        "$vgpr7 = FLAT_LOAD_DWORD $vgpr2_vgpr3, 0, 0",
        "$vgpr8 = FLAT_LOAD_DWORD $vgpr4_vgpr5, 0, 0",
    ]
    offsets = [4 * lane for lane in LANES]
    inputs = {"$vgpr0": list(LANES), "$vgpr2": offsets, "$vgpr4_vgpr5": offsets}
    found = [lanes(lines, inputs, result) for result in ("$vgpr6", "$vgpr7", "$vgpr8")]
    assert found == [list(LANES), list(LANES), offsets]
