"""Functions that llc compiles alone, beside others that make the trip."""

import subprocess

import pytest

from mirtool.driver import trip
from mirtool.driver.alone import StoppedFile
from tests.support import cli, needs_llc

# It changes the text and not the code, so llc resumes and must write what it writes alone.
TOUCH = """from mirtool import Pass
class Touch(Pass):
    name = "touch"
    llc_places = {!r}
    def run(self, function, log):
        first = next(iter(function.blocks[0]))
        text = first.text
        first.rewrite()
        first.text = text + "  "
"""
EXCEPTIONS = """
target triple = "x86_64-unknown-linux-gnu"
declare double @may_throw(ptr, double)
declare i32 @__gxx_personality_v0(...)
define double @plain(double %x) {
  %y = fmul double %x, 1.5
  ret double %y
}
define double @catches() ATTRIBUTE personality ptr @__gxx_personality_v0 {
  %buffer = alloca [64 x i8]
  %y = invoke double @may_throw(ptr %buffer, double 2.5) to label %done unwind label %caught
done:
  ret double %y
caught:
  %e = landingpad { ptr, i32 } catch ptr null
  ret double 0.0
}
"""
CALLS = """
target triple = "amdgcn-amd-amdhsa"
define i32 @caller(ptr addrspace(1) %p, i32 %x) {
  %y = call i32 @callee(i32 %x)
  %z = load i32, ptr addrspace(1) %p, !range !0
  %sum = add i32 %y, %z
  ret i32 %sum
}
define i32 @callee(i32 %x) {
  %y = mul i32 %x, %x
  ret i32 %y
}
define i32 @plain(i32 %x) {
  %y = add i32 %x, 1000
  ret i32 %y
}
!0 = !{i32 0, i32 9}
"""


def compile_both(folder, source, places, *flags):
    (folder / "touch.py").write_text(TOUCH.format(places))
    theirs = subprocess.run(["llc-22", *flags], input=source, text=True, capture_output=True, check=True).stdout
    ours = cli("llc", "--load", folder / "touch.py", "--passes=touch", "--stats", *flags, input=source)
    assert (ours.exit_code, ours.stdout) == (0, theirs)
    return ours.stderr


@needs_llc
@pytest.mark.parametrize(("attribute", "level"), [("", "-O2"), ("sspreq", "-O2"), ("", "-O0")])
def test_a_function_with_exceptions_is_selected_again(tmp_path, attribute, level):
    source = EXCEPTIONS.replace("ATTRIBUTE", attribute)
    said = compile_both(tmp_path, source, ("after peephole-opt", "after finalize-isel"), level, "-verify-machineinstrs")
    assert "'catches' was compiled by llc alone" in said and "changed 1 of 1" in said


@needs_llc
def test_a_lasting_loss_after_allocation_leaves_the_file_to_llc(tmp_path):
    said = compile_both(tmp_path, EXCEPTIONS.replace("ATTRIBUTE", ""), ("before postrapseudos",))
    assert "touch did not run" in said


@needs_llc
def test_a_function_rejoins_later_with_those_that_share_its_registers(tmp_path, monkeypatch):
    def prepare(text, remaining, flags, prepare=trip.prepare):
        losses = (trip.Loss("caller", "something"),) if "si-insert-waitcnts" in remaining else ()
        return trip.Trip(prepare(text, remaining, flags).text, losses)

    monkeypatch.setattr(trip, "prepare", prepare)
    said = compile_both(tmp_path, CALLS, ("after postmisched",), "-mcpu=gfx90a")
    assert "'caller' was compiled" in said and "'callee' was compiled" in said and "changed 1 of 1" in said


def stopped(number, value, code):
    head = f"--- |\n  define void @f() {{\n    ret void, !a !{number}\n  }}\n\n  !{number} = !{{i32 {value}}}\n...\n"
    return StoppedFile.of(f"{head}---\nname: f\nbody: |\n  bb.0:\n    {code}\n...\n")


def test_a_moved_function_takes_its_hosts_metadata_numbers():
    host = stopped(7, 1, "")
    assert 'USE !7, &"!3"' in host.with_functions_of(stopped(3, 1, 'USE !3, &"!3"'), ["f"]).text
    assert host.with_functions_of(stopped(3, 2, "USE !3"), ["f"]) is None
    assert host.with_functions_of(stopped(3, 1, "USE !4"), ["f"]) is None


@needs_llc
def test_a_function_stays_with_llc_through_several_stops(tmp_path):
    (tmp_path / "touch.py").write_text(TOUCH.format(("after postmisched",)))
    words = ["--load", tmp_path / "touch.py", "--passes=lower-cf,touch", "--stats", "-verify-machineinstrs"]
    result = cli("llc", *words, "-mcpu=gfx90a", input=CALLS)
    assert result.exit_code == 0 and result.stderr.count("changed 1 of 1") == 2
    assert "s_swappc_b64" in result.stdout and "v_mul_lo_u32" in result.stdout and "0x3e8" in result.stdout
