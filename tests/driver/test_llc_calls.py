"""AMDGPU callers, callees and spilling kernels at a stop after register allocation."""

import subprocess

import pytest

from mirtool.driver import legs, shares
from mirtool.driver.calls import Linked
from mirtool.driver.llc import Llc
from tests.driver.test_llc_alone import CALLS, TOUCH, compile_both
from tests.support import cli, needs_llc

pytestmark = needs_llc

CLOBBERS = ",".join(f"~{{v{n}}}" for n in range(256))
# Over 127 spills take another byte in the object's note.
SPILLS = f"""
define amdgpu_kernel void @spills(ptr addrspace(1) %p) {{
  {"".join(f"%v{n} = load volatile <32 x i32>, ptr addrspace(1) %p " for n in range(5))}
  call void asm sideeffect "", "{CLOBBERS}"()
  {"".join(f"store volatile <32 x i32> %v{n}, ptr addrspace(1) %p " for n in range(5))}
  ret void
}}
"""
# The caller keeps its pointer in v0 and v1 or nearby, where the convention would not let it.
SCRIBBLE = """from mirtool import Pass
class Scribble(Pass):
    name = "scribble"
    llc_places = ("after postmisched",)
    def run(self, function, log):
        first = next(iter(function.blocks[0]))
        text = first.text
        first.rewrite()
        first.text = "    $vgpr9 = V_MOV_B32_e32 77, implicit $exec\\n" + text
"""


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (CALLS.replace("@callee", '@"caf\\C3\\A9"') + SPILLS, "-mcpu=gfx90a -filetype=obj"),
        (CALLS.replace("define i32 @callee", "define internal i32 @callee") + SPILLS, "-mcpu=gfx1100"),
    ],
    ids=["object", "assembly"],
)
def test_callers_callees_and_spilling_kernels_come_back_as_llcs_own(tmp_path, source, flags):
    (tmp_path / "in.ll").write_text(source)
    (tmp_path / "touch.py").write_text(TOUCH.format(("after postmisched",)))
    words = [*flags.split(), "-verify-machineinstrs", tmp_path / "in.ll", "-o"]
    subprocess.run(["llc-22", *words, tmp_path / "theirs"], check=True)
    ours = cli("llc", "--load", tmp_path / "touch.py", "--passes=touch", "--stats", *words, tmp_path / "ours")
    assert "changed 4 of 4" in ours.stderr and "Dump" not in ours.stderr
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_a_callee_that_would_write_another_register_keeps_llcs_code(tmp_path):
    (tmp_path / "scribble.py").write_text(SCRIBBLE)
    result = cli("llc", "--load", tmp_path / "scribble.py", "--passes=scribble", "--stats", "-mcpu=gfx90a", input=CALLS)
    assert "'callee' was compiled by llc alone after postmisched: the passes would write $vgpr9" in result.stderr
    assert result.stdout.count("v_mov_b32_e32 v9, 0x4d") == 2


def test_a_write_that_shows_only_in_the_finished_callee_leaves_the_file_to_llc(tmp_path, monkeypatch):
    def only_at_the_end(self, name, text, overreach=Linked.overreach):
        return overreach(self, name, text) if "S_WAITCNT" in text else None

    monkeypatch.setattr(Linked, "overreach", only_at_the_end)
    (tmp_path / "scribble.py").write_text(SCRIBBLE)
    result = cli("llc", "--load", tmp_path / "scribble.py", "--passes=scribble", "-mcpu=gfx90a", input=CALLS)
    assert "scribble did not run" in result.stderr and "s_swappc" in result.stdout and "0x4d" not in result.stdout


def test_a_weak_callee_is_free_to_write_what_its_convention_allows(tmp_path):
    (tmp_path / "scribble.py").write_text(SCRIBBLE)
    source = CALLS.replace("define i32 @callee", "define linkonce_odr i32 @callee")
    result = cli("llc", "--load", tmp_path / "scribble.py", "--passes=scribble", "-mcpu=gfx90a", input=source)
    assert result.stdout.count("v_mov_b32_e32 v9, 0x4d") == 3


@pytest.mark.parametrize("system", ["amdpal", "mesa3d"])
def test_a_callee_adds_no_user_sgprs_and_spills_stay_counted_for_graphics(tmp_path, system):
    compile_both(tmp_path, CALLS.replace("amd-amdhsa", f"-{system}") + SPILLS, ("after postmisched",), "-mcpu=gfx900")


def test_runs_that_share_a_library_write_what_one_run_does(tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "SMALLEST_SHARE", 1)
    source = CALLS + "define weak_odr i32 @last(i32 %x) {\n  %y = call i32 @callee(i32 %x)\n  ret i32 %y\n}\n"
    parts, llc, words = shares.Shares(source, 2), Llc("llc-22"), ["-mcpu=gfx90a", "-stop-after=postmisched"]
    texts = [output.data.decode() for output in llc.run_each(words, [text.encode() for text in parts.sources()])]
    assert [text.count("\nname: ") for text in texts] == [2, 3]
    assert parts.joined(texts) == llc.run(words, source.encode()).data.decode()
    assert parts.joined([texts[0], texts[1].replace("%x, 1000", "%x, 1001")]) is None


def test_callers_in_a_shared_library_get_the_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "SMALLEST_SHARE", 1)
    monkeypatch.setattr(legs, "available_cores", lambda: 2)
    path = tmp_path / "é library.ll"
    path.write_text(CALLS + "define weak_odr i32 @last(i32 %x) {\n  %y = call i32 @callee(i32 %x)\n  ret i32 %y\n}\n")
    result = cli("llc", "-mcpu=gfx90a", "--stats", path)
    assert "of 4 functions" in result.stderr and "alone" not in result.stderr
