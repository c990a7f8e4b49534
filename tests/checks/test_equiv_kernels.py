"""`equiv` on whole kernels, with a launch and without."""

import shlex
import tempfile

import numpy as np
import pytest

import mirtool
from mirtool.checks.equivalence import compare, guesses
from mirtool.execution.kernel import Launch
from tests.support import ROOT, cli, parse_function

PATH = ROOT / "examples/hip/reduce-gfx942.mir"
REDUCE = PATH.read_text()
SUM = "V_ADD_U32_e32 %39, %37"
COMMUTED = SUM, "V_ADD_U32_e32 %37, %39"
DOUBLED = SUM, "V_ADD_U32_e32 %39, %39"
NUMBERS = np.arange(256, dtype=np.int32)


def edited(old, new):
    assert old in REDUCE
    return REDUCE.replace(old, new)


def verdict(edit, launch=None):
    return compare(parse_function(REDUCE), parse_function(edited(*edit)), proof_seconds=0, launch=launch)


def one_group(count):
    return Launch([1], [256], None, [NUMBERS, np.zeros(1, np.int32), count])


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (COMMUTED, "tested", "launches"),
        (("    S_BARRIER\n", ""), "differs", "only the new kernel faults"),
        (("%50.sub0, 8, %12", "%50.sub0, 7, %12"), "differs", "argument"),  # right in the first workgroup
        (("V_CMP_GT_I32_e64 %16", "V_CMP_GE_I32_e64 %16"), "differs", "argument"),  # right if every lane has work
    ],
)
def test_a_launch_is_found(edit, kind, words):
    found = verdict(edit)
    assert found.kind == kind and words in found.detail, found


def test_what_tame_numbers_hide_is_found():
    """No tame word is zero."""
    load = (
        "%67:vgpr_32 = GLOBAL_LOAD_DWORD %29, 0, 0, implicit $exec :: (load (s32) from %ir.16, !tbaa !5, addrspace 1)"
    )
    assert verdict((load, f"{load}\n    %67:vgpr_32 = V_MAX_U32_e32 1, %67, implicit $exec")).kind == "differs"


def test_a_store_may_not_pass_a_load_of_another_buffer():
    load = "    %90:vgpr_32 = GLOBAL_LOAD_DWORD %29, 0, 0, implicit $exec\n"
    store = "    GLOBAL_STORE_DWORD_SADDR %91, %12, %0.sub2_sub3, 0, 0, implicit $exec\n"
    offset = "    %91:vgpr_32 = V_LSHLREV_B32_e32 2, %27.sub0, implicit $exec\n"
    start = REDUCE.index("    %67:vgpr_32 = GLOBAL_LOAD_DWORD")
    end = "    GLOBAL_STORE_DWORD %29, %90, 0, 0, implicit $exec\n  bb.2:\n    S_BARRIER\n    S_ENDPGM 0\n...\n"
    sides = (parse_function(REDUCE[:start] + offset + "".join(order) + end) for order in ((load, store), (store, load)))
    found = compare(*sides, proof_seconds=0)
    assert found.kind == "unchecked" and "may overlap" in found.detail, found


def small(code, attribute=""):
    """%1 and %2 are the pointers, %3 is a lane's offset, and %4 the word of %1 there."""
    return parse_function(f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define amdgpu_kernel void @k(ptr addrspace(1) {attribute} %a, ptr addrspace(1) %b) #0 {{
    ret void
  }}
  attributes #0 = {{ "target-cpu"="gfx90a" "amdgpu-flat-work-group-size"="1,64" }}
...
---
name: k
machineFunctionInfo:
  argumentInfo: {{ kernargSegmentPtr: {{ reg: '$sgpr0_sgpr1' }}, workItemIDX: {{ reg: '$vgpr0' }} }}
body: |
  bb.0:
    %1:sreg_64_xexec_xnull = S_LOAD_DWORDX2_IMM $sgpr0_sgpr1, 0, 0
    %2:sreg_64_xexec_xnull = S_LOAD_DWORDX2_IMM $sgpr0_sgpr1, 8, 0
    %3:vgpr_32 = V_LSHLREV_B32_e32 2, $vgpr0, implicit $exec
    {load(4)}
    {code}
    S_ENDPGM 0
...
""")


def load(number):
    return f"%{number}:vgpr_32 = GLOBAL_LOAD_DWORD_SADDR %1, %3, 0, 0, implicit $exec\n    "


def store(value, offset=0):
    return f"GLOBAL_STORE_DWORD_SADDR %3, {value}, %2, {offset}, 0, implicit $exec\n    "


BARRIER = "S_BARRIER\n    "
NEXT_BLOCK = "\n  bb.1:\n    "


HOISTED = load(5) + store("%3") + NEXT_BLOCK + store("%5", 256)
DROPPED = store("%3") + NEXT_BLOCK + store("%4", 256)


@pytest.mark.parametrize(
    ("start", "new", "attribute", "kind", "words"),
    [
        (BARRIER, HOISTED, "", "unchecked", "may overlap"),
        (BARRIER, DROPPED, "", "unchecked", "may overlap"),
        (BARRIER, HOISTED, "noalias", "tested", ""),
        (BARRIER, DROPPED, "noalias", "tested", ""),
        ("", HOISTED, "", "unchecked", "may overlap"),
        ("", DROPPED, "", "differs", ""),
        ("", DROPPED, "noalias", "unchecked", "noalias"),
    ],
)
def test_a_hoisted_or_dropped_load_needs_noalias(start, new, attribute, kind, words):
    old = store("%3") + NEXT_BLOCK + load(5) + store("%5", 256)
    found = compare(*(small(start + store("%4", 512) + code, attribute) for code in (old, new)), proof_seconds=0)
    assert found.kind == kind and words in found.detail, found


def test_regrouped_matrix_products_are_not_confirmed():
    def products(*factors):
        code = "%5:vreg_128_align2 = V_MFMA_F32_16X16X4F32_vgprcd_e64 %4, %4, 0, 0, 0, 0, implicit $mode, implicit $exec\n    "
        code += "%9:vgpr_32 = GLOBAL_LOAD_DWORD_SADDR %1, %3, 256, 0, implicit $exec\n    "
        for number, factor in enumerate(factors, 6):
            code += f"%{number}:vreg_128_align2 = V_MFMA_F32_16X16X4F32_vgprcd_e64 %9, {factor}, %{number - 1}, 0, 0, 0, implicit $mode, implicit $exec\n    "
        return small(code + store("%7.sub0"))

    found = compare(products("%4", "%9"), products("%9", "%4"), proof_seconds=0)
    assert found.kind == "unchecked" and "approximates V_MFMA" in found.detail, found
    assert compare(products("%4", "%9"), products("%9", "%9"), proof_seconds=0).kind == "differs"


@pytest.mark.parametrize("start", ["", BARRIER])
@pytest.mark.parametrize(("last", "kind"), [("V_RCP", "unchecked"), ("V_SQRT", "differs")])
def test_an_estimate_may_not_differ_by_its_last_place(last, kind, start):
    def chain(*opcodes):
        lines = (
            f"%{n + 1}:vgpr_32 = {each}_F32_e32 %{n}, implicit $mode, implicit $exec\n    "
            for n, each in enumerate(opcodes, 5)
        )
        size = "%5:vgpr_32 = V_AND_B32_e32 2147483647, %4, implicit $exec\n    "
        return small(start + size + "".join(lines) + store(f"%{5 + len(opcodes)}"))

    found = compare(chain("V_RSQ"), chain("V_SQRT", last), proof_seconds=0)
    assert found.kind == kind, found


@pytest.mark.parametrize(
    "write",
    [
        "V_WRITELANE_B32 7, 1, undef $vgpr0",
        "V_MOV_B32_sdwa 0, $vgpr1, 0, 5, 2, 6, implicit $exec, implicit undef $vgpr0(tied-def 0)",
    ],
)
def test_a_partial_write_keeps_the_rest_though_llc_calls_it_undefined(write):
    def side(first):
        return parse_function(f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define i32 @f() #0 {{
    ret i32 0
  }}
  attributes #0 = {{ "target-cpu"="gfx90a" }}
...
---
name: f
body: |
  bb.0:
    $vgpr0 = V_MOV_B32_e32 {first}, implicit $exec
    $vgpr0 = {write}
    SI_RETURN implicit $vgpr0
...
""")

    assert compare(side(1), side(2), proof_seconds=0).kind == "differs"


def test_a_weaker_fence_is_not_passed():
    assert verdict(("ATOMIC_FENCE 4, 2", "ATOMIC_FENCE 4, 3"), one_group(256)).kind == "unchecked"


def test_a_launch_that_misses_the_change_confirms_nothing():
    found = verdict(("V_ASHRREV_I32_e32 31,", "V_ASHRREV_I32_e32 1,"), one_group(0))
    assert found.kind == "unchecked" and "never ran" in found.detail


def test_a_fault_of_the_original_is_no_difference():
    short = Launch([1], [256], None, [NUMBERS[:8], np.zeros(1, np.int32), 256])
    found = verdict(COMMUTED, short)
    assert found.kind == "unchecked" and "the original does not finish" in found.detail


def test_a_new_claim_is_still_a_veto():
    found = verdict((f"nsw {SUM}", f"nuw nsw {SUM}"), one_group(256))
    assert found.kind == "unchecked" and "nuw" in found.detail


def test_the_printed_commands_show_the_difference(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (new := tmp_path / "new.mir").write_text(edited(*DOUBLED))
    result = cli("equiv", str(PATH), str(new))
    assert result.exit_code == 1
    sums = []
    for side, command in enumerate(result.stdout.splitlines()[1:]):
        assert cli(*shlex.split(command)[1:], "--out", str(tmp_path / str(side))).exit_code == 0
        sums.append(np.load(tmp_path / str(side) / "arg1.npy").tobytes())
    assert len(sums) == 2 and sums[0] != sums[1]


def test_a_launch_that_does_not_fit_prints_the_signature(tmp_path):
    (new := tmp_path / "new.mir").write_text(edited(*DOUBLED))
    result = cli("equiv", str(PATH), str(new), "--grid=1", "--block=256")
    assert result.exit_code == 2 and "the kernel is reduce(" in result.stderr


def test_from_python():
    old, sums = mirtool.parse(REDUCE), np.zeros(1, np.int32)
    kind, detail = old.equiv(mirtool.parse(edited(*DOUBLED)), NUMBERS + 1, sums, 256, grid=1, block=256)
    assert kind == "differs" and f"was {256 * 257 // 2:#010x}" in detail


@pytest.mark.parametrize("type", ["<f2", "<f4", "<f8"])
def test_made_up_buffers_are_tame(type):
    numbers = np.frombuffer(guesses.tame_bytes(4096, 0), type)
    assert (abs(numbers) < 2).all() and (numbers < 0).any() and (numbers > 0).any()
