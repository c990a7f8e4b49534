"""Exit 0 means checked: neither an unchecked function, nor no function, nor a closed pipe may give it."""

import os
import subprocess

import pytest
from cli_support import FOLD, FOLDED, MIRTOOL, foldable, write
from support import cli, function_text

import mirtool
from mirtool.checks import equivalence
from mirtool.checks.equivalence import Verdict

NO_FUNCTION = "--- |\n  define void @f() { ret void }\n...\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def verdicts(monkeypatch):
    """Those that `opt --equiv` is given, in turn. After them, all is unchecked."""
    waiting = []
    monkeypatch.setattr(equivalence, "compare", lambda *_: Verdict(waiting.pop(0) if waiting else "unchecked", "why"))
    return waiting


@pytest.mark.parametrize(("flags", "code"), [([], 3), (["--strict"], 3), (["--no-strict"], 0)])
def test_equiv_is_strict_by_default(tmp_path, flags, code):
    write(tmp_path / "a.mir", foldable())
    write(tmp_path / "b.mir", foldable() + foldable("new"))
    assert cli("equiv", "a.mir", "b.mir", "--mcpu=gfx90a", *flags).exit_code == code


@pytest.mark.parametrize("destination", [[], ["-o", "out.mir"], ["--in-place"], ["--diff"]])
def test_opt_writes_nothing_that_is_unchecked(tmp_path, verdicts, destination):
    write(tmp_path / "a.mir", foldable())
    done = cli("opt", "a.mir", *FOLD, "--equiv", *destination)
    assert (done.exit_code, done.stdout, os.listdir()) == (3, "", ["a.mir"])
    assert (tmp_path / "a.mir").read_text() == foldable()
    assert "error: 'f' is unchecked after fold: why" in done.stderr


def test_no_strict_writes_it_with_a_note(verdicts):
    done = cli("opt", *FOLD, "--equiv", "--no-strict", input=foldable())
    assert (done.exit_code, FOLDED in done.stdout) == (0, True)
    assert "note: 'f' is unchecked after fold: why" in done.stderr


def test_a_difference_outranks_what_is_unchecked(verdicts):
    verdicts += ["unchecked", "differs"]
    done = cli("opt", *FOLD, "--equiv", "-j1", input=foldable() + foldable("g"))
    assert (done.exit_code, "mirtool run" in done.stderr) == (1, False)


def test_check_fails_a_run_line_that_is_unchecked(tmp_path, verdicts):
    run = "# RUN: mirtool opt %s --mcpu=gfx90a --passes=fold --equiv"
    write(tmp_path / "a.mir", f"{run}\n{foldable()}")
    done = cli("check", ".", "--update")
    assert (done.exit_code, "left a function unchecked" in done.stdout, os.listdir()) == (1, True, ["a.mir"])
    assert cli("check", ".", "--update", "--no-strict").exit_code == 0
    assert cli("check", ".").exit_code == 1
    write(tmp_path / "a.mir", f"{run} --no-strict\n{foldable()}")
    assert cli("check", ".").exit_code == 0


def test_the_python_api_is_strict_too(verdicts):
    file = mirtool.parse(foldable(), cpu="gfx90a")
    with pytest.raises(mirtool.MirError, match="'f' is unchecked after fold"):
        file.run("fold", equiv=True)
    assert "unchecked" in file.run("fold", equiv=True, strict=False).notes[0][1]
    with pytest.raises(mirtool.MirError, match="nothing to compare"):
        mirtool.parse(NO_FUNCTION).run("dce", equiv=True)


@pytest.mark.parametrize("flag", ["--strict", "--no-strict"])
@pytest.mark.parametrize("command", ["equiv a.mir a.mir", "equiv a.mir a.mir --json", "opt a.mir --passes=dce --equiv"])
def test_comparing_no_function_is_an_error(tmp_path, command, flag):
    write(tmp_path / "a.mir", NO_FUNCTION)
    done = cli(*command.split(), flag)
    assert (done.exit_code, done.stdout, "nothing to compare" in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("flags", "header", "code"),
    [
        (["--mtriple=x86_64"], "", 0),
        ([], "", 3),
        (["--mtriple=sparc"], "", 3),
        (["--mtriple=x86_64"], "failsVerification: false", 3),
        (["--mtriple=x86_64"], "failedISel: true", 3),
    ],
)
def test_strict_verify_passes_only_what_it_checked(flags, header, code):
    text = function_text("RET 0", header=header)
    assert cli("verify", *flags, input=text).exit_code == 0
    assert cli("verify", "--strict", *flags, input=text).exit_code == code


def test_strict_verify_names_an_opcode_that_the_tables_lack():
    done = cli("verify", "--strict", "--mcpu=gfx90a", input=function_text("S_FROM_THE_FUTURE 0"))
    assert (done.exit_code in (1, 3), "S_FROM_THE_FUTURE" in done.stderr) == (True, True)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("equiv a.mir b.mir", 1),  # the difference is in the last function, long after the first write has failed
        ("equiv a.mir b.mir --json", 1),
        ("equiv a.mir more.mir", 3),
        ("equiv a.mir a.mir", 0),
        ("diff a.mir b.mir", 1),
        ("check .", 1),
        ("check . --junit /dev/fd/1", 1),
        ("fmt --check untidy.mir", 1),
    ],
)
def test_a_closed_pipe_leaves_the_exit_code_alone(tmp_path, command, code):
    write(tmp_path / "a.mir", foldable() + foldable("g"))
    write(tmp_path / "b.mir", foldable() + foldable("g", 62))
    write(tmp_path / "more.mir", foldable() + foldable("g") + foldable("h"))
    write(tmp_path / "untidy.mir", foldable().replace(" = ", "  =  "))
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end) as pipe:
        arguments = [*MIRTOOL, *command.split(), "--mcpu=gfx90a"]
        done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "Error" in done.stderr) == (code, False)
