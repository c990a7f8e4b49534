"""Launches of whole kernels: from the command line, from Python, and of what clang and llc write."""

import json
import subprocess
import textwrap

import numpy as np
import pytest
from support import ROOT, cli, needs

import mirtool

SAXPY = ROOT / "examples" / "saxpy-gfx90a.mir"
IDS = "kernargSegmentPtr: { reg: '$sgpr0_sgpr1' }, workItemIDX: { reg: '$vgpr0' }"
STORE = "GLOBAL_STORE_DWORD_SADDR $vgpr1, $vgpr2, $sgpr8_sgpr9, 0, 0, implicit $exec"


def kernel(code, parameters="ptr addrspace(1) %out", cpu="gfx90a", inputs=IDS, info=""):
    """The code starts with the first argument in s[8:9] and four times v0 in v1. Its first line is 17."""
    return f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define amdgpu_kernel void @k({parameters}) #0 {{
    ret void
  }}
  attributes #0 = {{ "target-cpu"="{cpu}" }}
...
---
name: k
machineFunctionInfo:
  argumentInfo: {{ {inputs} }}
  {info}
body: |
  bb.0:
    $sgpr8_sgpr9 = S_LOAD_DWORDX2_IMM $sgpr0_sgpr1, 0, 0
    $vgpr1 = V_LSHLREV_B32_e32 2, $vgpr0, implicit $exec
{textwrap.indent(textwrap.dedent(code).strip(), "    ")}
    S_ENDPGM 0
...
"""


def launched(text, *others, size=128, grid=1, block=128, **options):
    return mirtool.parse(text).launch(np.zeros(size, np.uint32), *others, grid=grid, block=block, **options)[0].tolist()


def fault_of(text, **options):
    with pytest.raises(mirtool.LaunchFault) as raised:
        launched(text, **options)
    return raised.value


@pytest.fixture
def saxpy(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100, dtype=np.float32))
    np.save(tmp_path / "y.npy", np.ones((10, 10), np.float32))
    return ["run", SAXPY, "--grid=2", "--block=64", f"--arg={tmp_path}/x.npy", f"--arg={tmp_path}/y.npy"]


def test_buffers_come_back_with_their_shapes_and_inputs_stay(saxpy, tmp_path):
    result = cli(*saxpy, "--arg=100", "--out", tmp_path / "out", "--json")
    assert [each["changed"] for each in json.loads(result.stdout)["buffers"]] == [0, 99]
    assert np.array_equal(np.load(tmp_path / "out" / "arg1.npy"), 2 * np.arange(100).reshape(10, 10) + 1)
    assert np.load(tmp_path / "y.npy").sum() == 100


def test_an_access_past_a_buffer_is_a_finding_and_writes_nothing(saxpy, tmp_path):
    result = cli(*saxpy, "--arg=101", "--out", tmp_path / "out")
    assert result.exit_code == 1 and not (tmp_path / "out").exists()
    assert "at offset 400, outside argument" in result.stderr and "workgroup 1,0,0, wave 0, lane 36" in result.stderr
    (fault,) = json.loads(cli(*saxpy, "--arg=101", "--json").stdout)["faults"]
    assert "GLOBAL_LOAD" in SAXPY.read_text().split("\n")[fault["line"] - 1]


def test_an_input_is_never_overwritten(saxpy, tmp_path):
    (tmp_path / "y.npy").rename(tmp_path / "arg1.npy")
    result = cli(*saxpy[:-1], f"--arg={tmp_path}/arg1.npy", "--arg=100", "--out", tmp_path)
    assert result.exit_code == 2 and np.load(tmp_path / "arg1.npy").sum() == 100
    assert not (tmp_path / "arg0.npy").exists()


@pytest.mark.parametrize(
    "flags",
    ["", "--arg=1 --arg=2", "--arg=1.5", "--arg=4294967296", "--arg=1 --block=2048", "--arg=1 --grid=0", "--arg=1 --grid=x", "--arg=1 --grid=1,1,1,1", "--arg=1 --lds=70000", "--arg=1 --lds=-1", "--arg=1 --grid=99999999"],
)  # fmt: skip
def test_a_launch_that_does_not_fit_prints_the_signature(saxpy, flags):
    result = cli(*saxpy, *flags.split())
    assert result.exit_code == 2 and "saxpy(ptr addrspace(1) %0, ptr addrspace(1) %1, i32 %2)" in result.stderr


@pytest.mark.parametrize("content", [None, b"", b"text", b"\x93NUMPY\x01\x00\x04\x00{((\n"])
def test_a_bad_buffer_file_is_named(saxpy, tmp_path, content):
    if content is not None:
        (tmp_path / "bad.npy").write_bytes(content)
    result = cli(*saxpy, f"--arg={tmp_path}/bad.npy")
    assert result.exit_code == 2 and "bad.npy" in result.stderr


def test_arrays_count_in_logical_order_and_one_given_twice_is_one_buffer():
    file, x = mirtool.parse(SAXPY.read_bytes()), np.arange(6, dtype=">f4").reshape(2, 3).T
    assert file.launch(x, np.zeros(6, np.float32), 6, grid=1, block=64)[1].tolist() == [0, 6, 2, 8, 4, 10]
    assert np.array_equal(file.launch(x, x, 6, grid=1, block=64)[0], 3 * x)


def test_a_pointer_left_out_is_null():
    with pytest.raises(mirtool.LaunchFault, match="null pointer"):
        mirtool.parse(kernel(f"$vgpr2 = COPY $vgpr0\n{STORE}")).launch(grid=1, block=1)


@pytest.mark.parametrize(
    ("type", "number", "word"),
    [("i32", -2, 0xFFFFFFFE), ("i16", -1, 0xFFFF), ("i1", 1, 1), ("float", 1, 0x3F800000), ("half", 0.5, 0x3800), ("bfloat", 1.0, 0x3F80), ("<2 x i16>", np.array([1, 2], np.int16), 0x20001)],
)  # fmt: skip
def test_an_argument_takes_its_parameters_type_in_memory_and_preloaded(type, number, word):
    parameters, copy = f"ptr addrspace(1) %out, {type} %n", f"$vgpr2 = COPY $sgpr4\n{STORE}"
    loading = kernel(f"$sgpr4 = S_LOAD_DWORD_IMM $sgpr0_sgpr1, 8, 0\n{copy}", parameters)
    preloaded = kernel(copy, parameters, "gfx942", IDS + ", firstKernArgPreloadReg: { reg: '$sgpr2' }", "numKernargPreloadSGPRs: 3")  # fmt: skip
    assert launched(loading, number)[0] == launched(preloaded, number)[0] == word


def test_the_last_wave_may_be_partial():
    assert launched(kernel(f"$vgpr2 = COPY $vgpr0\n{STORE}"), block=70) == [*range(70), *[0] * 58]


def test_lanes_written_one_by_one_stay_though_llc_calls_the_register_undefined():
    writes = "".join(f"$vgpr2 = V_WRITELANE_B32 {lane + 7}, {lane}, undef $vgpr2\n" for lane in range(3))
    assert launched(kernel(writes + STORE), block=3)[:4] == [7, 8, 9, 0]


EXCHANGE = f"""
DS_WRITE_B32_gfx9 $vgpr1, $vgpr0, 0, 0, implicit $exec
BARRIER
$vgpr3 = V_XOR_B32_e32 508, $vgpr1, implicit $exec
$vgpr2 = DS_READ_B32_gfx9 $vgpr3, 0, 0, implicit $exec
{STORE}
"""


@pytest.mark.parametrize(
    ("cpu", "barrier"), [("gfx90a", "S_BARRIER"), ("gfx1201", "S_BARRIER_SIGNAL_IMM -1\nS_BARRIER_WAIT -1")]
)
def test_waves_share_lds_across_a_barrier(cpu, barrier):
    text = kernel(EXCHANGE.replace("BARRIER", barrier), cpu=cpu)
    assert launched(text, lds=512) == list(range(128))[::-1]
    fault = fault_of(text, lds=508)
    assert (fault.kind, fault.line, (fault.wave + 1) * (fault.lane + 1)) == ("out-of-bounds", 17, 128)


def test_a_barrier_that_a_wave_skips_is_a_finding():
    code = """
    $sgpr4 = V_READFIRSTLANE_B32 $vgpr0, implicit $exec
    S_CMP_EQ_U32 $sgpr4, 0, implicit-def $scc
    S_CBRANCH_SCC1 %bb.2, implicit $scc
    bb.1:
    S_BARRIER
    bb.2:
    """
    fault = fault_of(kernel(code))
    assert (fault.kind, fault.line, fault.wave) == ("barrier", 21, 1)
    assert launched(kernel(code), block=64) == [0] * 128


def test_a_wave_that_never_ends_meets_the_step_limit():
    with pytest.raises(mirtool.MirError, match="after 50 steps"):
        launched(kernel("bb.1:\nS_BRANCH %bb.1\nbb.2:"), steps=50)


HIP = """
#define KERNEL extern "C" __attribute__((global)) void
#define SHARED __attribute__((shared))
#define X __builtin_amdgcn_workitem_id_x()
struct Pair { int a; float b; };
__attribute__((device)) int table[4] = {5, 6, 7, 8};
__attribute__((device, noinline)) int pick(int *own, int *shared, int i) { return own[i % 40] + shared[0]; }

KERNEL mirror(int *out, const int *in, short n, Pair p) {
  SHARED int fixed[96];
  extern SHARED int dynamic[];
  int t = X + __builtin_amdgcn_workitem_id_y() * __builtin_amdgcn_workgroup_size_x();
  int at = 96 * (__builtin_amdgcn_workgroup_id_x() + 2 * __builtin_amdgcn_workgroup_id_y()) + t;
  fixed[t] = in[at];
  dynamic[t] = n * t;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[at] = fixed[95 - t] + dynamic[95 - t] + p.a + __builtin_amdgcn_grid_size_x();
}

KERNEL calls(int *out, const int *in) {
  SHARED int shared[96];
  int own[40];
  for (int i = 0; i < 40; i++) own[i] = in[i] * X;
  shared[X] = 1000;
  out[X] = pick(own, shared + X, in[X]) + table[X & 3];
}
"""


@needs("clang-22", "llc-22")
@pytest.mark.parametrize(
    ("cpu", "flags"),
    [("gfx90a", "-stop-before=machine-scheduler"), ("gfx90a", "-stop-after=branch-relaxation"), ("gfx942", "-stop-after=branch-relaxation -amdgpu-kernarg-preload-count=16"), ("gfx1201", "-stop-after=branch-relaxation")],
)  # fmt: skip
def test_hip_kernels(cpu, flags):
    clang = f"clang-22 -x hip --offload-device-only -nogpulib -nogpuinc --offload-arch={cpu} -O2 -S -emit-llvm - -o -"
    ir = subprocess.check_output(clang.split(), input=HIP.encode())
    file = mirtool.parse(subprocess.check_output(["llc-22", *flags.split()], input=ir))
    numbers, t = np.arange(384, dtype=np.int32), np.arange(96)
    pair = np.array([(7, 0.5)], "i4,f4")
    mirrored = file.launch(0 * numbers, numbers, -3, pair, grid=(2, 2), block=(48, 2), function="mirror")[0]
    assert np.array_equal(mirrored.reshape(4, 96), (numbers.reshape(4, 96) - 3 * t)[:, ::-1] + 7 + 96)
    picked = file.launch(0 * numbers, numbers, grid=1, block=96, function="calls")[0]
    assert np.array_equal(picked[:96], t % 40 * t + 1000 + 5 + t % 4)
