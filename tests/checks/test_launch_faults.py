"""Each fault of a launch, put into a kernel and left out of it."""

import numpy as np
import pytest
from support import ROOT, cli, function_text

HEADER = """
tracksRegLiveness: true
machineFunctionInfo:
  isEntryFunction: true
  ldsSize: 1024
  argumentInfo:
    kernargSegmentPtr: { reg: '$sgpr0_sgpr1' }
    workGroupIDX: { reg: '$sgpr2' }
    workItemIDX: { reg: '$vgpr0' }
"""
MODULE = """--- |
  target triple = "amdgcn-amd-amdhsa"
  define amdgpu_kernel void @f(ptr addrspace(1) %out) #0 { ret void }
  attributes #0 = { "target-cpu"="CPU" }
...
"""
# $vgpr1 is the work-item's own word, $vgpr2 that of the same lane in the other wave, and $vgpr3 is zero.
START = """
$sgpr4_sgpr5 = S_LOAD_DWORDX2_IMM $sgpr0_sgpr1, 0, 0
$vgpr1 = V_LSHLREV_B32_e32 2, $vgpr0, implicit $exec
$vgpr2 = V_XOR_B32_e32 256, $vgpr1, implicit $exec
$vgpr3 = V_MOV_B32_e32 0, implicit $exec
""".strip().splitlines()
OWN, OTHER, ZERO, ID, LOADED = "$vgpr1", "$vgpr2", "$vgpr3", "$vgpr0", "$vgpr4"
BARRIER, WAIT = "S_BARRIER", "S_WAITCNT 0"


def write(address, value=ID):
    return f"DS_WRITE_B32_gfx9 {address}, {value}, 0, 0, implicit $exec"


def read(address):
    return f"{LOADED} = DS_READ_B32_gfx9 {address}, 0, 0, implicit $exec"


def store(address, value=LOADED):
    return f"GLOBAL_STORE_DWORD_SADDR {address}, {value}, $sgpr4_sgpr5, 0, 0, implicit $exec"


def load(address):
    return f"{LOADED} = GLOBAL_LOAD_DWORD_SADDR $sgpr4_sgpr5, {address}, 0, 0, implicit $exec"


def count(order="monotonic"):
    access = f"(load store {order} (s32), addrspace 1)"
    return f"$vgpr5 = GLOBAL_ATOMIC_ADD_SADDR_RTN {ZERO}, {ID}, $sgpr4_sgpr5, 1020, 1, implicit $exec :: {access}"


def only(group):
    return [f"S_CMP_EQ_U32 $sgpr2, {group}, implicit-def $scc", "$exec = S_CSELECT_B64 -1, 0, implicit $scc"]


@pytest.fixture
def launch(tmp_path):
    """Gives the report of the fault, or an empty string."""

    def run(*lines, grid=1, block=128, cpu="gfx942"):
        text = MODULE.replace("CPU", cpu) + function_text([*START, *lines, "S_ENDPGM 0"], header=HEADER)
        (tmp_path / "k.mir").write_text(text)
        np.save(tmp_path / "out.npy", np.arange(256, dtype=np.int32))
        done = cli("run", tmp_path / "k.mir", "--grid", grid, "--block", block, "--arg", tmp_path / "out.npy")
        assert done.exit_code in (0, 1), done.output
        return " ".join(done.output.split()) if done.exit_code else ""

    return run


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([write(OWN)], [read(OTHER)]),
        ([write(OWN)], [write(OTHER)]),
        ([write(OWN), BARRIER, read(OTHER)], [write(OWN, ZERO)]),
        ([store(OWN, ID)], [load(OTHER)]),
        ([load(OTHER)], [store(OWN, ID)]),
        ([write(OWN)], [f"DS_ADD_U32_gfx9 {OTHER}, {ID}, 0, 0, implicit $exec"]),
    ],
)
def test_a_barrier_orders_two_waves(launch, first, second):
    assert not launch(*first, BARRIER, *second)
    report = launch(*first, *second)
    assert "races with" in report and "wave 1" in report and "wave 0" in report and "lane" in report


def test_a_load_of_any_wave_is_remembered(launch):
    only_last = ["$vgpr5 = V_MOV_B32_e32 191, implicit $exec"]
    only_last += ["V_CMP_EQ_U32_e32 $vgpr5, $vgpr0, implicit-def $vcc, implicit $exec", "$exec = S_MOV_B64 $vcc"]
    assert "races with" in launch(load(ZERO), *only_last, store(ZERO, ID), block=192)


def test_no_barrier_orders_two_workgroups(launch):
    assert not launch(load(OWN), BARRIER, store(OWN, ID))
    assert "races with" in launch(load(OWN), BARRIER, store(OWN, ID), grid=2)
    assert not launch(write(OWN), BARRIER, read(OTHER), grid=2)


def test_waves_may_store_the_same_value(launch):
    assert not launch(write(ZERO, ZERO), read(ZERO), store(ZERO), grid=2)


def test_the_same_value_does_not_excuse_overtaking_a_load(launch):
    seven = "$vgpr5 = V_MOV_B32_e32 7, implicit $exec"
    assert "races with" in launch(seven, write(ZERO, ZERO), BARRIER, read(ZERO), write(ZERO, "$vgpr5"))


@pytest.mark.parametrize(
    ("between", "is_ordered"),
    [
        ([count("acq_rel")], True),
        (["ATOMIC_FENCE 5, 1", count(), "ATOMIC_FENCE 4, 1"], True),
        ([count()], False),
        (["ATOMIC_FENCE 5, 1", count()], False),
        ([count(), "ATOMIC_FENCE 7, 1"], False),
        (["ATOMIC_FENCE 7, 1"], False),
    ],
)
def test_atomics_order_workgroups_if_they_release_and_acquire(launch, between, is_ordered):
    lines = [*only(0), store(OWN, ID), "$exec = S_MOV_B64 -1", *between, *only(1), load(OWN)]
    assert ("races with" not in launch(*lines, grid=2, block=64)) == is_ordered


def test_one_wave_may_make_the_atomic_for_its_workgroup(launch):
    first_item = [f"V_CMP_EQ_U32_e32 0, {ID}, implicit-def $vcc, implicit $exec", "$exec = S_MOV_B64 $vcc", count()]
    before = [*only(0), store(OWN, ID), "$exec = S_MOV_B64 -1", "ATOMIC_FENCE 5, 1"]
    after = ["ATOMIC_FENCE 4, 1", *only(1), load(OWN)]
    assert not launch(*before, BARRIER, *first_item, BARRIER, *after, grid=2)
    assert "races with" in launch(*before, *first_item, BARRIER, *after, grid=2)
    assert "races with" in launch(*before, BARRIER, *first_item, *after, grid=2)


def test_an_asynchronous_load_ends_at_the_wait_for_its_mark(launch):
    start = ["$sgpr6 = S_MOV_B32 1024", "$sgpr7 = S_MOV_B32 0", "$m0 = S_MOV_B32 0"]
    fill = f"BUFFER_LOAD_DWORD_LDS_OFFEN {OWN}, $sgpr4_sgpr5_sgpr6_sgpr7, 0, 0, 0, 0, 1, implicit $exec, implicit $m0"
    start += [fill, "ASYNCMARK", "ASYNCMARK"]
    assert not launch(*start, "WAIT_ASYNCMARK 1", read(OWN), block=64)
    assert "no wait" in launch(*start, "WAIT_ASYNCMARK 2", read(OWN), block=64)


def test_unwritten_lds_matters_only_if_a_result_depends_on_it(launch):
    report = launch(f"$vgpr6 = DS_READ_B32_gfx9 {OWN}, 512, 0, implicit $exec", read(OWN), store(OWN))
    assert "never wrote" in report and f"{LOADED} = DS_READ" in report
    assert not launch(write(OWN), read(OWN), store(OWN))
    assert not launch(read(OWN), store(OWN, ID))
    half = f"DS_WRITE_B16_gfx9 {OWN}, {ID}, 0, 0, implicit $exec"
    assert not launch(half, read(OWN), f"{LOADED} = V_AND_B32_e32 65535, {LOADED}, implicit $exec", store(OWN))
    assert "never wrote" in launch(half, read(OWN), store(OWN))


def test_a_result_needs_its_wait(launch):
    assert not launch(WAIT, load(OWN), WAIT, store(OWN))
    assert f"reads {LOADED} with no wait" in launch(WAIT, load(OWN), store(OWN))
    assert not launch(load(OWN), store(OWN))  # llc has yet to add them


def test_a_hazard_needs_its_no_op(launch):
    produce = [WAIT, f"{LOADED} = V_MOV_B32_e32 1, implicit $exec"]
    consume = f"$vgpr5 = V_MOV_B32_dpp {ZERO}, {LOADED}, 1, 15, 15, 0, implicit $exec"
    assert not launch(*produce, "S_NOP 1", consume)
    assert "needs 2 wait states" in launch(*produce, "S_NOP 0", consume)


def test_a_load_into_lds_stores_until_its_wait(launch):
    start = [WAIT, f"$sgpr6 = V_READFIRSTLANE_B32 {OWN}, implicit $exec", "$m0 = S_MOV_B32 $sgpr6", "S_NOP 4"]
    start.append(f"GLOBAL_LOAD_LDS_DWORD_SADDR $sgpr4_sgpr5, {OWN}, 0, 0, implicit $m0, implicit $exec")
    assert not launch(*start, WAIT, BARRIER, read(OTHER))
    assert "no wait" in launch(*start, BARRIER, read(OTHER))
    assert launch(*start, BARRIER, WAIT, read(OTHER))
    assert "no wait" in launch(*start, read(OWN))


@pytest.mark.parametrize(
    ("name", "removed", "fault"),
    [("reduce-gfx942", BARRIER, "races with"), ("reduce-gfx942-finished", "S_WAITCNT 3952", "with no wait")],
)
def test_the_hip_example(tmp_path, name, removed, fault):
    numbers = np.random.default_rng(1).integers(-999, 999, 400, np.int32)
    np.save(tmp_path / "in.npy", numbers)
    np.save(tmp_path / "sums.npy", np.zeros(2, np.int32))
    flags = ["--grid", 2, "--block", 256, "--arg", tmp_path / "in.npy", "--arg", tmp_path / "sums.npy", "--arg", 400]
    path = ROOT / "examples" / "hip" / f"{name}.mir"
    assert cli("run", path, *flags, "--out", tmp_path).exit_code == 0
    assert list(np.load(tmp_path / "arg1.npy")) == [numbers[:256].sum(), numbers[256:].sum()]
    done = cli("run", *flags, input=path.read_text().replace(f"    {removed}\n", ""))
    assert done.exit_code == 1 and fault in " ".join(done.output.split())
