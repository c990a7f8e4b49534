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
