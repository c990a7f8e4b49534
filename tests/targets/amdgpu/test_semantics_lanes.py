import pytest
from support import function_text, interpret

OLD = 99


def lanes_after(code, result="$vgpr1", cpu="gfx900", **inputs):
    """`$vgpr0` holds ten more than each lane's number."""
    given = {"$vgpr0": list(range(10, 74)), "$vgpr1": OLD, **{f"${name}": value for name, value in inputs.items()}}
    return interpret(function_text(code), given, cpu=cpu).read(result).numbers()


@pytest.mark.parametrize(("mask", "expected"), [(0b1100, 12), (1 << 63, 73), (0, 10)])
def test_the_first_active_lane(mask, expected):
    assert lanes_after("$sgpr0 = V_READFIRSTLANE_B32 $vgpr0", "$sgpr0", exec=mask) == [expected]


@pytest.mark.parametrize(("cpu", "expected"), [("gfx900", 43), ("gfx1100", 11)])
def test_a_lanes_number_wraps_at_the_wave_size(cpu, expected):
    assert lanes_after("$sgpr0 = V_READLANE_B32 $vgpr0, 33", "$sgpr0", cpu, exec=0) == [expected]


@pytest.mark.parametrize("opcode", ["V_WRITELANE_B32", "SI_SPILL_S32_TO_VGPR"])
def test_an_inactive_lane_is_written(opcode):
    assert lanes_after(f"$vgpr1 = {opcode} $sgpr0, 1, $vgpr1", sgpr0=5, exec=0)[:3] == [OLD, 5, OLD]


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        (f"{0b00_01_10_11}, 15, 15, 0", {0: 13, 3: 10, 4: 17}),
        (f"{0x101}, 15, 15, 0", {0: 11, 15: OLD}),
        (f"{0x111}, 15, 15, 1", {0: 0, 1: 10, 16: 0}),
        (f"{0x121}, 15, 15, 0", {0: 25, 17: 26}),
        (f"{0x138}, 15, 15, 0", {0: OLD, 16: 25}),
        (f"{0x140}, 2, 1, 1", {0: OLD, 16: 41, 20: OLD}),
        (f"{0x142}, 10, 15, 0", {16: 25, 32: OLD, 50: 57}),
    ],
)
def test_a_dpp_move(controls, expected):
    lanes = lanes_after(f"$vgpr1 = V_MOV_B32_dpp $vgpr1, $vgpr0, {controls}")
    assert {lane: lanes[lane] for lane in expected} == expected


def test_a_dpp_move_does_not_read_an_inactive_lane():
    assert lanes_after(f"$vgpr1 = V_MOV_B32_dpp $vgpr1, $vgpr0, {0x101}, 15, 15, 1", exec=0b011)[:3] == [11, 0, OLD]


@pytest.mark.parametrize(("opcode", "expected"), [("BPERMUTE", [12, 0, 12, OLD]), ("PERMUTE", [0, 0, 12, OLD])])
def test_a_permute(opcode, expected):
    assert lanes_after(f"$vgpr1 = DS_{opcode}_B32 $vgpr2, $vgpr0, 4", vgpr2=[4, 8], exec=0b0111)[:4] == expected


@pytest.mark.parametrize(
    ("cpu", "code", "expected"),
    [
        ("gfx900", "V_SUB_U32_dpp $vgpr1, $vgpr0, $vgpr2, 273, 15, 15, 0", {0: OLD, 1: 9}),
        ("gfx900", "V_ADD_U32_dpp $vgpr1, $vgpr0, $vgpr2, 273, 1, 15, 1", {0: 1, 1: 11, 17: OLD}),
        ("gfx900", "V_FMAC_F32_dpp 0, $vgpr0, 0, $vgpr2, $vgpr1, 273, 15, 15, 0", {0: OLD}),
        ("gfx1100", "V_ADD3_U32_e64_dpp $vgpr1, $vgpr0, $vgpr0, $vgpr2, 353, 15, 15, 1", {0: 22, 2: 26}),
        ("gfx1100", f"V_MOV_B32_dpp8_gfx11 $vgpr1, $vgpr0, {0o01234567}, 233", {0: 17, 7: 10, 9: 24}),
        ("gfx1100", "V_PERMLANE16_B32_e64 0, $vgpr0, 0, 33, 0, 3, $vgpr1, 0", {0: 11, 1: 12, 8: 13, 16: 27}),
        ("gfx1100", "V_PERMLANEX16_B32_e64 0, $vgpr0, 0, 33, 0, 3, $vgpr1, 0", {0: 27, 24: 13}),
        ("gfx1201", "V_PERMLANEX16_VAR_B32_e64 0, $vgpr0, 0, $vgpr2, $vgpr1, 0", {0: 27, 20: 11}),
        ("gfx900", f"DS_SWIZZLE_B32 $vgpr0, {16 << 10 | 31}, 0", {0: 26, 49: 43}),
        ("gfx900", f"DS_SWIZZLE_B32 $vgpr0, {0x801B}, 0", {0: 13, 37: 48}),
        ("gfx900", f"DS_SWIZZLE_B32 $vgpr0, {0xC020}, 0", {0: 11, 31: 10}),
    ],
)
def test_a_source_from_another_lane(cpu, code, expected):
    numbers = list(range(10, 74 if cpu == "gfx900" else 42))
    lanes = lanes_after(f"$vgpr1 = {code}", cpu=cpu, vgpr0=numbers, vgpr2=1)
    assert {lane: lanes[lane] for lane in expected} == expected


@pytest.mark.parametrize(("fetch", "bound", "expected"), [(0, 0, OLD), (0, 4, 0), (4, 0, 26)])
def test_a_row_permute_of_an_inactive_lane(fetch, bound, expected):
    code = f"$vgpr1 = V_PERMLANEX16_B32_e64 {fetch}, $vgpr0, {bound}, 0, 0, 0, $vgpr1, 0"
    assert lanes_after(code, cpu="gfx1100", exec=1)[0] == expected


@pytest.mark.parametrize("size", [16, 32])
def test_rows_change_places(size):
    code = f"$vgpr1, $vgpr0 = V_PERMLANE{size}_SWAP_B32_e32 $vgpr1, $vgpr0"
    assert lanes_after(code, cpu="gfx950")[: 2 * size] == [OLD] * size + list(range(10, 10 + size))
    assert lanes_after(code, "$vgpr0", "gfx950")[: 2 * size] == [OLD] * size + list(range(10 + size, 10 + 2 * size))


def test_a_dpp_comparison_is_false_in_unwritten_lanes():
    code = "$sgpr0 = V_CMP_LT_U32_e64_dpp $vgpr0, $vgpr0, 273, 1, 15, 0"
    assert lanes_after(code, "$sgpr0", "gfx1100") == [0xFFFE]
