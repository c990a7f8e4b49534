"""Waves for each SIMD. The expected figures for allocated code are those that llc prints."""

import json
import random

import pytest

from mirtool.analysis.occupancy import occupancy, register_budget
from tests.support import cli, function_text, parse_function

GPU = "--mcpu=gfx90a"


def kernel(code, lds=0, size="256,256", attributes=""):
    module = f'define amdgpu_kernel void @f() "amdgpu-flat-work-group-size"="{size}" {attributes} {{ ret void }}'
    header = f"machineFunctionInfo:\n  ldsSize: {lds}"
    return f"--- |\n  {module}\n...\n" + function_text(code, header=header)


def using(**counts):
    return "S_ENDPGM 0" + "".join(f", implicit ${file}{count - 1}" for file, count in counts.items() if count)


def wide(count):
    """So many values of 32 VGPRs, live at once."""
    values = [f"%{number}" for number in range(count)]
    definitions = "".join(f"{value}:vreg_1024 = IMPLICIT_DEF\n" for value in values)
    return definitions + "S_ENDPGM 0" + "".join(f", implicit {value}" for value in values)


def measured(text, cpu="gfx90a"):
    return occupancy(parse_function(text, cpu=cpu))


@pytest.mark.parametrize(
    ("cpu", "text", "waves", "limit", "next_wave"),
    [
        ("gfx900", kernel(using(vgpr=24)), 10, [], None),
        ("gfx900", kernel(using(vgpr=25)), 9, ["vgpr"], {"vgpr": 1}),
        ("gfx900", kernel(using(sgpr=77)), 9, ["sgpr"], {"sgpr": 1}),
        ("gfx908", kernel(using(vgpr=64, agpr=64)), 4, ["vgpr"], {"vgpr": 16}),
        ("gfx90a", kernel(using(vgpr=61, agpr=65)), 3, ["vgpr"], {"vgpr": 1}),
        ("gfx942", kernel(using(), lds=32769), 1, ["lds"], {"lds": 1}),
        ("gfx950", kernel(using(), lds=32768), 5, ["lds"], {"lds": 5462}),
        ("gfx1030", kernel(using(vgpr=65)), 12, ["vgpr"], {"vgpr": 1}),
        ("gfx1100", kernel(using(vgpr=97, sgpr=106)), 12, ["vgpr"], {"vgpr": 1}),
        ("gfx1201", kernel(using(vgpr=96)), 16, [], None),
        ("gfx900", kernel(using(), size="1024,1024"), 8, ["workgroup"], None),
        ("gfx90a", kernel(using(), attributes='"amdgpu-waves-per-eu"="1,2"'), 2, ["waves-per-eu"], None),
        ("gfx90a", kernel(using(), lds="x", size="0,", attributes='"amdgpu-waves-per-eu"="0,0"'), 8, [], None),
    ],
)
def test_the_scarcest_resource_decides(cpu, text, waves, limit, next_wave):
    found = measured(text, cpu)
    assert (found.waves, found.limited_by, found.next_wave, found.estimated) == (waves, limit, next_wave, False)


@pytest.mark.parametrize("cpu", ["gfx900", "gfx908", "gfx942", "gfx1030", "gfx1100"])
def test_the_whole_budget_costs_no_wave_and_one_more_vgpr_does(cpu):
    rng = random.Random(cpu)
    for _ in range(10):
        agprs = rng.choice([0, rng.randrange(100)]) if cpu in ("gfx908", "gfx942") else 0
        text = kernel(using(vgpr=rng.randrange(1, 120), agpr=agprs, sgpr=rng.randrange(90)))
        waves, budget = measured(text, cpu).waves, register_budget(parse_function(text, cpu=cpu))
        assert measured(kernel(using(**budget) + ", implicit $vcc"), cpu).waves == waves
        assert measured(kernel(using(**{**budget, "vgpr": budget["vgpr"] + 1})), cpu).waves < waves


def test_there_is_no_budget_before_allocation_or_without_waves():
    assert register_budget(parse_function(kernel(wide(1)), cpu="gfx90a")) is None
    assert register_budget(parse_function(function_text("PseudoRET"), triple="riscv64")) is None


def test_a_spill_is_foreseen_by_the_share_that_the_workgroup_leaves():
    assert "warning" not in cli("analyze", "pressure", GPU, input=kernel(wide(5))).stdout
    crowded = kernel(wide(5), size="1,1024")
    assert (
        "must spill in this order: needs 160 vgpr, may use 128" in cli("analyze", "pressure", GPU, input=crowded).stdout
    )


def test_the_launch_adds_lds():
    result = cli("analyze", "pressure", GPU, "--json", "--lds=30000", input=kernel(wide(1), lds=2768))
    found = json.loads(result.stdout)["functions"][0]["occupancy"]
    assert (found["waves"], found["lds"], found["limited_by"], found["estimated"]) == (2, 32768, ["lds"], True)
    assert cli("analyze", "stats", GPU, "--lds=1", input=kernel(wide(1))).exit_code == 2


def test_diff_notes_changed_figures_apart_from_the_diff(tmp_path):
    old = tmp_path / "old.mir"
    old.write_text(kernel(using(vgpr=64)))
    result = cli("diff", str(old), "-", GPU, input=kernel(using(vgpr=65)))
    assert (result.exit_code, result.stderr) == (1, "mirtool: note: f: waves 8 -> 7, vgpr 64 -> 65\n")
    assert "waves" not in result.stdout
    assert cli("diff", str(old), "-", GPU, input=kernel("S_NOP 0\n" + using(vgpr=64))).stderr == ""


@pytest.mark.parametrize(("callee", "waves", "is_bound"), [("@g", 4, False), ("@elsewhere", 8, True), ("0", 8, True)])
def test_a_kernel_has_the_registers_of_all_that_it_calls(callee, waves, is_bound):
    call = "$sgpr30_sgpr31 = SI_CALL undef $sgpr4_sgpr5, {}, csr_amdgpu\n".format
    text = function_text(call(callee) + using(), header="machineFunctionInfo:\n  isEntryFunction: true")
    text += function_text(call("@h") + using(), "g") + function_text(call("@g") + using(vgpr=128), "h")
    [record] = json.loads(cli("analyze", "pressure", GPU, "--json", "--function=f", input=text).stdout)["functions"]
    assert (record["occupancy"]["waves"], record["occupancy"]["has_calls"]) == (waves, is_bound)
