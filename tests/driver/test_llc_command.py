"""`mirtool llc`, mostly around a script that stands in for llc."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mirtool.driver import compile as compiling
from mirtool.driver import trip
from mirtool.driver.llc import Llc
from mirtool.driver.places import locate
from tests.support import cli, function_text, needs_llc

# It logs its arguments and copies its input. It lists no pass when resumed at `attached`, as llc does.
FAKE = """#!/bin/sh
case "$*" in
  --version) echo "LLVM version ${VERSION:-22}.1.0"; exit;;
  --help-hidden) echo "  --code-model=<value> - a"; exit;;
  *-start-before=attached*) echo "Pass Arguments:  -tti" >&2;;
  *-stop-before=attached*) echo "Pass Arguments:  -finalize-isel -peephole-opt" >&2;;
  *-debug-pass*) echo "Pass Arguments:  -finalize-isel -peephole-opt -attached -cp -cp -printer" >&2;;
esac
echo "$*" >> log
case "$*" in *-fail*) echo half; echo "llc: error: no" >&2; exit 7;; esac
case "$*" in *-hang*) exec > started; echo; exec sleep 60;; esac
case "$*" in *-unreadable*-start-*) echo "llc: error: unread" >&2; exit 1;; esac
case "$*" in *-picky*-start-*) grep G_CONSTANT || { echo "llc: error: invalid" >&2; exit 1; }; exit;; esac
for word; do case $word in -pass-remarks-output=*|-split-dwarf-output=*) echo run > "${word#*=}";; esac; done
for word; do case $word in *.ll) exec cat "$word";; esac; done
exec cat
"""
DEAD = "%0:_(s32) = G_CONSTANT i32 1"
PLUGIN = "from mirtool.passes.dce import Dce\nclass Mine(Dce):\n    name = 'mine'\n    llc_places = {!r}\n"
WRONG = """from mirtool import Imm, Pass
class Wrong(Pass):
    name = "wrong"
    def run(self, function, log):
        move = next(iter(function.blocks[0]))
        move.rewrite(operands=[move.operands[0], Imm(2), Imm(0)])
"""
LOOKUP = Path(__file__).parents[2] / "examples" / "lookup.ll"


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fake").write_text(FAKE)
    Path("fake").chmod(0o755)
    Path("p.ll").write_text(function_text([DEAD]))
    return lambda *words, **more: cli("llc", "--llc", "./fake", *words, **more)


def limits():
    """The start and stop flags of llc's last run."""
    return [word for word in Path("log").read_text().splitlines()[-1].split() if word.startswith(("-start", "-stop"))]


def test_arguments_are_split_as_llc_reads_them(fake):
    Path("flags").write_text("--mcpu gfx90a -o 'a b.s'\r\n-code-model small")
    arguments = Llc("./fake").split(["@flags", "--stop-after", "cp,1", "-global-isel", "input"])
    assert arguments.flags == ["-mcpu=gfx90a", "-code-model=small", "-global-isel"]
    assert (arguments.input, arguments.output, arguments.limits) == ("input", "a b.s", ["-stop-after=cp,1"])


def test_instances_count_from_either_end():
    pipeline = ["a", "b", "a"]
    assert locate("after a,-1", pipeline) == locate("after a,1", pipeline) == (3, "after", "a,1")
    assert locate("before a,2", pipeline) is None


@pytest.mark.parametrize(("flags", "name"), [([], "p.s"), (["-filetype=obj"], "p.o"), (["-o", "x"], "x")])
def test_output_has_llcs_name(fake, flags, name):
    assert fake("p.ll", *flags).exit_code == 0
    assert DEAD in Path(name).read_text()


def test_passes_share_a_stop_and_llc_resumes_there(fake):
    result = fake("--passes=cse,dce", input=function_text([DEAD]))
    assert (result.exit_code, result.stderr) == (0, "")
    assert "bb.0" in result.stdout and DEAD not in result.stdout
    assert Path("log").read_text().count("-stop-") == 1
    assert limits() == ["-start-after=peephole-opt,0"]


def test_llc_runs_through_a_stop_that_changes_nothing(fake):
    Path("p.ll").write_text(function_text([]))
    assert fake("--passes=dce", "p.ll").exit_code == 0
    assert limits() == []


def test_llc_runs_through_a_stop_with_a_loss(fake, monkeypatch):
    monkeypatch.setattr(trip, "prepare", lambda text, *_: trip.Trip(text, (trip.Loss("f", "its labels"),)))
    result = fake("--passes=dce", "p.ll", "-o", "-")
    assert DEAD in result.stdout and "loses its labels" in result.stderr


def test_the_users_stop_bounds_the_places(fake):
    assert fake("--passes=dce", "p.ll", "-stop-before=peephole-opt").exit_code == 0
    assert limits() == ["-stop-before=peephole-opt", "-start-before=peephole-opt,0"]


def test_a_users_pass_takes_its_first_place_that_exists(fake):
    Path("mine.py").write_text(PLUGIN.format(("after absent", "before cp,-1")))
    assert fake("--load=mine.py", "--passes=mine", "p.ll").exit_code == 0
    assert limits() == ["-start-before=cp,1"]


@pytest.mark.parametrize(
    ("place", "message"),
    [("before attached", "cannot resume"), ("after absent", "does not get there"), ("cp", "`llc_places`")],
)
def test_a_bad_place_is_refused(fake, place, message):
    Path("mine.py").write_text(PLUGIN.format((place,)))
    result = fake("--load=mine.py", "--passes=mine", "p.ll")
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("p.s").exists()


def test_llcs_failure_comes_through_and_keeps_the_old_output(fake):
    Path("p.s").write_text("old")
    result = fake("--passes=dce", "p.ll", "-fail")
    assert (result.exit_code, result.stderr) == (7, "llc: error: no\n")
    assert Path("p.s").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"fake", "log", "p.ll", "p.s"}


def test_a_missing_or_unfit_llc_is_named(fake, monkeypatch):
    assert "cannot find './absent'" in cli("llc", "--llc=./absent", "p.ll").stderr
    monkeypatch.setenv("VERSION", "14")
    assert "is LLVM 14" in fake("p.ll").stderr
    assert fake("--version").stdout == "LLVM version 14.1.0\n"


def test_the_environment_names_llc_unless_the_option_does(fake, monkeypatch):
    monkeypatch.setenv("MIRTOOL_LLC", "./absent")
    assert "cannot find './absent'" in cli("llc", "p.ll").stderr
    assert fake("p.ll").exit_code == 0


def test_no_shell_sees_a_name_and_binary_output_keeps_its_bytes(fake):
    Path("a b;$(touch x).ll").write_bytes(bytes(range(256)))
    assert fake("a b;$(touch x).ll", "-filetype=obj", "-o", "-").stdout_bytes == bytes(range(256))
    assert not Path("x").exists()


def test_side_files_are_gathered_from_the_runs_that_count(fake):
    beside = ["-pass-remarks-output=remarks", "-split-dwarf-output=p.dwo"]
    assert fake("--passes=dce", "p.ll", *beside, "-fail").exit_code == 7
    assert not Path("remarks").exists() and not Path("p.dwo").exists()
    assert fake("--passes=dce", "p.ll", *beside).exit_code == 0
    assert (Path("remarks").read_text(), Path("p.dwo").read_text()) == ("run\nrun\n", "run\n")
    assert fake("--passes=cse", "p.ll", *beside).exit_code == 0
    assert Path("remarks").read_text() == "run\n"


def test_llc_works_alone_if_it_cannot_read_its_own_text(fake):
    result = fake("--passes=dce", "p.ll", "-unreadable", "-o", "-")
    assert result.exit_code == 0 and DEAD in result.stdout
    assert "llc: error: unread" in result.stderr and "dce did not run" in result.stderr


def test_a_pass_whose_result_llc_refuses_fails_the_build(fake):
    result = fake("--passes=dce", "p.ll", "-picky")
    assert (result.exit_code, result.stderr) == (1, "llc: error: invalid\n")
    assert not Path("p.s").exists()


def test_default_passes_leave_out_a_function_that_they_cannot_read(fake, monkeypatch):
    monkeypatch.setattr(compiling, "target_named", lambda _: SimpleNamespace(name="finalize", default_passes="dce"))
    Path("p.ll").write_text(function_text([DEAD]) + function_text(["what is this?"], name="g"))
    result = fake("--stats", "p.ll", "-o", "-")
    assert DEAD not in result.stdout and "what is this?" in result.stdout
    assert "'g' was compiled by llc alone" in result.stderr
    assert DEAD in fake("-O0", "p.ll", "-o", "-").stdout
    assert fake("--passes=dce", "p.ll").exit_code == 2


def test_equiv_catches_a_wrong_pass_and_nothing_is_written(fake):
    Path("p.ll").write_text(function_text(["$w0 = MOVZWi 1, 0", "RET_ReallyLR implicit $w0"]))
    Path("p.ll").write_text('--- |\n  target triple = "aarch64"\n...\n' + Path("p.ll").read_text())
    Path("mine.py").write_text(WRONG)
    result = fake("--load=mine.py", "--passes=wrong", "--equiv", "p.ll")
    assert result.exit_code == 1 and "wrong changed the meaning of 'f'" in result.stderr
    assert not Path("p.s").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_llc_too_and_leaves_no_file(fake, tmp_path, number):
    os.mkfifo("started")
    command = [sys.executable, "-m", "mirtool", "llc", "--llc=./fake", "p.ll", "-hang", "-split-dwarf-output=p.dwo"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        with open("started") as held_by_llc:
            held_by_llc.readline()
            process.send_signal(number)
            assert select.select([held_by_llc], [], [], 30)[0], "llc is still running"
        assert (process.stderr.read(), process.wait()) == (b"", -number)
    assert {path.name for path in Path().iterdir()} == {"fake", "log", "p.ll", "started"}


@needs_llc
def test_flags_that_change_llcs_run_end_as_in_llc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("llc", "--passes=fold", "-mcpu=gfx90a", "-filetype=null", LOOKUP)
    assert (result.exit_code, result.output, list(tmp_path.iterdir())) == (0, "", [])
    result = cli("llc", "--passes=fold", "-stop-after=absent", LOOKUP)
    assert result.exit_code == 1 and '"absent" pass is not registered' in result.stderr


@needs_llc
def test_without_passes_the_object_is_llcs(tmp_path):
    flags = ["-mcpu=gfx90a", "-filetype=obj", LOOKUP, "-o"]
    subprocess.run(["llc-22", *flags, tmp_path / "theirs.o"], check=True)
    assert cli("llc", "--passes=", *flags, tmp_path / "ours.o").exit_code == 0
    assert (tmp_path / "ours.o").read_bytes() == (tmp_path / "theirs.o").read_bytes()


@needs_llc
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_bom_and_crlf_give_the_same_code(tmp_path, monkeypatch, is_piped):
    monkeypatch.chdir(tmp_path)
    clean, source, codes = 'define i32 @"größe"() {\n  ret i32 1\n}\n', Path("é a.ll"), []
    for text in (clean, "\ufeff" + clean.replace("\n", "\r\n")):
        source.write_bytes(text.encode())
        words = ["-o", "é a.s"] if is_piped else [str(source)]
        assert cli("llc", "-mtriple=x86_64", *words, input=text.encode()).exit_code == 0
        codes.append(Path("é a.s").read_text())
        Path("é a.s").unlink()
    assert codes[0] == codes[1]
