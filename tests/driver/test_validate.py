"""`mirtool validate` on the real llc. A script around it counts its runs, or spoils what it writes."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mirtool.driver.llc import Llc
from mirtool.driver.snapshots import History
from mirtool.driver.stops import Stops
from tests.support import SHARED, cli, function_text, needs_llc, needs_shared

pytestmark = needs_llc

AARCH64 = "-mtriple=aarch64-linux-gnu"
QUICK = ("-j1", "--proof-seconds=0")
DEAD = """
    liveins: $w0
    %0:gpr32 = COPY $w0
    %1:gpr32 = EORWrr %0, %0
    $w0 = COPY %0
    RET_ReallyLR implicit $w0
"""
# %1 is dead at once, and %2 when opt-phis has removed the PHIs.
CYCLE = """
    bb.0:
      liveins: $w0
      %0:gpr32 = COPY $w0
      %1:gpr32 = EORWrr %0, %0
      %2:gpr32 = ADDWrr %0, %0
    bb.1:
      %3:gpr32 = PHI %2, %bb.0, %4, %bb.1
      %4:gpr32 = PHI %0, %bb.0, %3, %bb.1
      CBZW %0, %bb.1
    bb.2:
      RET_ReallyLR
"""
ONE_STEP = (AARCH64, "-run-pass=dead-mi-elimination", "p.mir")
# A frame, a jump table, a constant pool, inline assembly, a register mask and an argument on the stack.
RICH = """
declare void @g(ptr, i64, i64, i64, i64, i64, i64, double)
define i64 @f(i64 %a, double %d) {
  %slot = alloca [4 x i64]
  switch i64 %a, label %end [i64 0, label %p  i64 1, label %q  i64 2, label %r  i64 3, label %s]
p:
  %e = fmul double %d, 1.25
  call void @g(ptr %slot, i64 1, i64 2, i64 3, i64 4, i64 5, i64 %a, double %e)
  br label %end
q:
  %b = call i64 asm sideeffect "nop; nop", "=r,0"(i64 %a)
  ret i64 %b
r:
  ret i64 77
s:
  ret i64 99
end:
  ret i64 %a
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("p.mir").write_text(function_text(DEAD))


def validate(*words, **more):
    result = cli("validate", "--json", *QUICK, *words, **more)
    assert result.stdout, result.stderr
    return result.exit_code, json.loads(result.stdout)["steps"]


def wrapped(case):
    """An llc that logs its runs. `case` is a branch of a shell's `case` on its arguments."""
    Path("llc").write_text(f'#!/bin/sh\necho "$*" >> log\ncase "$*" in {case};; *) exec llc-22 "$@";; esac\n')
    Path("llc").chmod(0o755)
    return "--llc=./llc"


def history(*words):
    return History(Stops(Llc.find(), words), (), 1)


@needs_shared
@pytest.mark.parametrize(
    ("trap", "target", "passes", "guilty"),
    [
        ("flags-clobbered-before-branch", AARCH64, "aarch64-dead-defs,{},machine-sink", "aarch64-condopt"),
        (
            "copy-in-divergent-loop",
            "-mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a",
            "machine-cse,{},dead-mi-elimination",
            "si-fold-operands",
        ),
    ],
)
def test_the_guilty_pass_is_named_with_evidence_that_holds(trap, target, passes, guilty):
    source = SHARED / "traps" / f"{trap}.mir"
    result = cli("validate", *QUICK, *target.split(), f"-run-pass={passes.format(guilty)}", source, "--report=r.html")
    assert result.exit_code == 1
    assert f"The first pass that breaks a function is {guilty}, in f." in result.stdout
    assert re.search(rf'"name":"{guilty}"[^}}]*"verdict":"differs"', Path("r.html").read_text())

    def shown(title):
        return [shlex.split(line) for line in re.findall(rf"(?m)^  {title}: +(.*)", result.stdout)]

    old, new = (cli(*words[1:]) for words in shown("show it"))
    assert (old.exit_code, new.exit_code) == (0, 0)
    assert old.stdout != new.stdout
    again = subprocess.run(shown("pass alone")[0], capture_output=True, text=True, check=True).stdout
    assert again.partition("\nbody:")[2] == Path(shown("after")[0][0]).read_text().partition("\nbody:")[2]


def test_repeated_passes_are_counted_from_zero():
    Path("p.mir").write_text(function_text(CYCLE))
    passes = "-run-pass=dead-mi-elimination,dead-mi-elimination,opt-phis", "-run-pass=dead-mi-elimination"
    found = history(AARCH64, *passes, "p.mir")
    labels = [change.run.label for change in found.changes]
    assert labels == ["dead-mi-elimination", "opt-phis", "dead-mi-elimination,2"]
    assert ["ADDWrr" in side.module.text for side in found.exact(found.changes[2])] == [True, False]


def test_a_start_in_the_middle_keeps_llcs_own_count():
    limits = "-start-before=dead-mi-elimination,1", "-stop-after=dead-mi-elimination,1"
    found = history(AARCH64, *limits, "p.mir")
    [change] = found.changes
    assert change.run.label == "dead-mi-elimination,1"
    before, after = found.exact(change)
    assert "EORWrr" in before.module.text
    assert "EORWrr" not in after.module.text


def test_snapshots_are_what_llc_would_write_and_take_few_runs():
    Path("p.ll").write_text(RICH)
    wrapped("never) false")
    found = History(Stops(Llc("./llc"), ["-mtriple=x86_64-linux-gnu", "p.ll"]), (), 1)
    assert not found.gaps
    assert len(Path("log").read_text().splitlines()) <= 6 < len(found.changes) / 2
    for change in found.changes:
        if change.run.name in ("peephole-opt", "twoaddressinstruction", "virtregrewriter", "branch-folder"):
            Path("ours.mir").write_text(f"{found.ir}---\n{change.after.task().document.text}...\n")
            Path("llcs.mir").write_text(found.exact(change)[1].module.text)
            assert cli("diff", "--code-only", "ours.mir", "llcs.mir").stdout == ""
            assert (
                json.loads(cli("equiv", "--json", "ours.mir", "llcs.mir").stdout)["functions"][0]["verdict"] == "proved"
            )


def test_a_header_that_changed_unseen_is_not_passed():
    spoil = '*-run-pass=dead*"-o -") llc-22 "$@" | sed "s/^hasEHFunclets:.*/hasEHFunclets: true/"'
    code, [step] = validate(wrapped(spoil), *ONE_STEP)
    assert (code, step["verdict"]) == (3, "unchecked")
    assert "hasEHFunclets" in step["reason"]


def test_a_step_without_its_header_is_unchecked():
    llc = wrapped('*-run-pass=dead*"-o -") exit 1')
    code, [step] = validate(llc, *ONE_STEP, "--report=r.html", "--keep=kept")
    assert (code, step["verdict"]) == (3, "unchecked")
    assert step["reason"] in Path("r.html").read_text()
    assert validate(llc, "--no-strict", *ONE_STEP)[0] == 0


def test_functions_are_chosen_and_none_is_left_out_silently():
    names = ["0", '"a, b: \\C3\\A9"', "g"]
    text = "".join(f"define i32 @{name}(i32 %a) {{\n  ret i32 %a\n}}\n" for name in names)
    words = AARCH64, "-stop-after=livevars"
    code, steps = validate(*words, input=text)
    assert code == 3
    assert {(step["function"], step["verdict"] == "unchecked") for step in steps} == {
        ("", True),
        ("a, b: é", False),
        ("g", False),
    }
    for pattern, name in [("a*", "a, b: é"), ("g", "g")]:
        code, steps = validate(*words, "--function", pattern, input=text)
        assert (code, {step["function"] for step in steps}) == (0, {name})


def test_the_outliners_work_is_unchecked():
    stores = "".join(f"  store volatile i32 {value}, ptr %p\n" for value in range(1, 6))
    functions = (f"define void @{name}(ptr %p) minsize nounwind {{\n{stores}  ret void\n}}\n" for name in "fgh")
    Path("p.ll").write_text("".join(functions))
    assert "machine-outliner" in [gap.run.name for gap in history(AARCH64, "p.ll").gaps]


def test_workers_give_the_same_steps_and_keep_their_files():
    Path("p.mir").write_text(function_text(DEAD, "f") + function_text(DEAD, "g"))
    code, steps = validate(*ONE_STEP, "-j", "2", "--keep=kept")
    assert (code, [step["function"] for step in steps]) == (0, ["f", "g"])
    assert [("EORWrr" in Path(steps[1][side]).read_text()) for side in ("before", "after")] == [True, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gone.ll"], "gone.ll"),
        (["--llc=no-such-llc", "p.mir"], "cannot find 'no-such-llc'"),
        ([AARCH64, "-run-pass=nonsense", "p.mir"], "nonsense"),
        ([*ONE_STEP, "--function=h"], "no function matches 'h'"),
        ([*ONE_STEP, "--report=p.mir"], "a file of its own"),
        ([*ONE_STEP, "-j", "none"], "-j needs a number"),
        ([AARCH64], "nothing to check"),
    ],
)
def test_unusable_input_is_an_error(words, message):
    result = cli("validate", *words, input="")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing():
    llc = wrapped("*-print-changed*) exec sleep 60")
    ours, terminal = pty.openpty()
    command = [sys.executable, "-m", "mirtool", "validate", llc, *ONE_STEP, "--report=r.html"]
    environment = {**os.environ, "TERM": "xterm", "TMPDIR": os.getcwd()}
    with subprocess.Popen(command, stderr=terminal, env=environment, start_new_session=True) as process:
        os.close(terminal)
        shown = b""
        while b"Running ./llc" not in shown:
            shown += os.read(ours, 1000)
        os.killpg(process.pid, signal.SIGINT)
    os.close(ours)
    assert process.returncode == -signal.SIGINT
    assert sorted(os.listdir()) == ["llc", "log", "p.mir"]
