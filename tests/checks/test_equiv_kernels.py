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
