"""`regbank-select` on RISC-V: the banks that it picks, and what it refuses."""

import re

import pytest

from mirtool.errors import MirError
from tests.support import body, function_text, optimize, run_passes

HEADER = "tracksRegLiveness: true\nlegalized: true"
RISCV = {"triple": "riscv64", "features": "+m,+f,+d"}


def selected(code, **target):
    return optimize(function_text(code, header=HEADER), "regbank-select", **(target or {"cpu": "gfx90a"}))


def bank(text, name):
    return re.search(rf"%{name}:(\w+)\(", text)[1]


@pytest.mark.parametrize(("user", "expected"), [("G_FADD", "fprb"), ("G_ADD", "gprb")])
def test_a_loaded_value_follows_its_users_through_a_phi(user, expected):
    code = f"""
    bb.0:
      liveins: $x10
      %p:_(p0) = COPY $x10
      %v:_(s64) = G_LOAD %p :: (load (s64))
    bb.1:
      %w:_(s64) = G_PHI %v, %bb.0
      %r:_(s64) = {user} %w, %w
      G_STORE %r, %p :: (store (s64))
    """
    text = selected(code, **RISCV)
    assert [bank(text, name) for name in "pvwr"] == ["gprb", *[expected] * 3]
    assert len(body(text)) == 5
    assert "regBankSelected: true" in text


def test_one_copy_repairs_an_integer_that_is_read_as_a_float():
    text = selected(
        ["liveins: $x10", "%a:_(s64) = COPY $x10", "%b:_(s64) = G_ADD %a, %a", "%c:_(s64) = G_FMUL %b, %b"], **RISCV
    )
    assert re.fullmatch(r"%\d+:fprb\(s64\) = COPY %b\S*", body(text)[2])
    assert len(body(text)) == 4


def test_what_cannot_be_mapped_is_a_located_error():
    with pytest.raises(MirError, match="no float register for s64"):
        selected(["%a:_(s64) = G_FCONSTANT double 1.0"], triple="riscv64")
    with pytest.raises(MirError, match=r"llvm\.amdgcn\.novel is not covered") as caught:
        selected(["%a:_(s32) = G_INTRINSIC intrinsic(@llvm.amdgcn.novel)"])
    assert caught.value.line == 7
    with pytest.raises(MirError, match="differs between lanes"):
        selected(["liveins: $vgpr0", "%a:_(s32) = COPY $vgpr0", "$sgpr0 = COPY %a"])


def test_a_function_that_is_not_legalized_is_skipped_with_a_note():
    text = function_text(["%a:_(s7) = G_IMPLICIT_DEF"])
    run = run_passes(text, "regbank-select", cpu="gfx90a")
    assert "".join(run.pieces()) == text
    notes = [note.message for outcome in run.outcomes.values() for note in outcome.notes]
    assert notes == ["'f' is not legalized, so it gets no banks"]
