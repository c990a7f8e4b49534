"""Full disks, closed streams, odd locales and broken caches give a result or a clean error."""

import os
import subprocess
import sys

import pytest
from cli_support import FOLD, FOLDED, MIRTOOL, foldable, write
from support import ROOT, cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and a POSIX shell")

TEXT = "# RUN: mirtool opt %s --mcpu=gfx90a\n" + foldable("f").replace(" = ", "  = ") + foldable("größe→")
NO_ROOM = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh"]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "in.mir", TEXT)


def run(*arguments, redirect="", before=(), **variables):
    command = [*before, "sh", "-c", f'exec "$@" {redirect}', "sh", *MIRTOOL, *arguments]
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")


@pytest.mark.parametrize(
    "command", ["--help", "passes", "opt in.mir", "fmt in.mir --check", "equiv in.mir in.mir -j2", "cfg in.mir"]
)
def test_a_full_standard_output(command):
    done = run(*command.split(), redirect=">/dev/full", PYTHONUNBUFFERED="")
    assert done.returncode == 2
    assert done.stderr.endswith("error: cannot write to standard output: No space left on device\n")
    assert "Traceback" not in done.stderr


def test_a_completion_script_on_a_full_disk():
    done = run(redirect=">/dev/full", _MIRTOOL_COMPLETE="zsh_source")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_small_file_needs_little_memory():
    assert run("opt", "in.mir", before=["sh", "-c", 'ulimit -v 150000; exec "$@"', "sh"]).stdout == TEXT


def test_an_unbuffered_write_that_stops_half_way_is_an_error(source):
    write(source, TEXT + "#" * 2000)
    one_block = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh"]
    done = run("opt", "in.mir", redirect=">out.mir", before=one_block, PYTHONUNBUFFERED="1")
    assert (done.returncode, done.stderr) == (2, "mirtool: error: cannot write to standard output: File too large\n")


@pytest.mark.parametrize(
    "command",
    ["opt -o old", "opt --report old", "fmt -i -j2", "cfg -o old", "check --junit old", "check --update"],
)
def test_a_full_disk_leaves_the_old_files(command, source):
    old = write(source.with_name("old"), "old")
    done = run(*command.split(), "in.mir", before=NO_ROOM)
    assert done.returncode == (1 if "--update" in command else 2)
    assert "cannot write this file: File too large" in done.stdout + done.stderr
    assert (sorted(os.listdir()), source.read_text(), old.read_text()) == (["in.mir", "old"], TEXT, "old")


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "<&-", ">&-", "<&- >&- 2>&-"])
def test_a_stream_that_the_result_does_not_need_may_be_unusable(redirect, source):
    assert run("opt", "in.mir", *FOLD, "--stats", "-j2", "-i", "--mcpu=gfx90b", redirect=redirect).returncode == 0
    assert FOLDED in source.read_text()


@pytest.mark.parametrize("redirect", ["<&-", "<in.mir >&-"])
def test_a_closed_stream_that_is_needed_is_an_error(redirect):
    done = run("opt", redirect=redirect)
    assert done.returncode == 2
    assert "error: " in done.stderr.splitlines()[0]


@pytest.mark.parametrize(("path", "number"), [("/dev/stdout", 1), ("/dev/stderr", 2), ("/dev/fd/5", 5)])
def test_a_file_that_the_shell_opened_is_added_to(path, number, source):
    log = write(source.with_name("log"), "earlier\n")
    assert run("opt", "in.mir", "-o", path, redirect=f"{number}>>log").returncode == 0
    assert log.read_text() == f"earlier\n{TEXT}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "Is a directory"),
        (["missing.mir"], "No such file"),
        (["in.mir", "-o", "."], "Is a directory"),
        (["in.mir", "-o", "missing/out.mir"], "No such file"),
        (["in.mir", "-o", "missing/"], "cannot write"),
        (["in.mir", "-o", "in.mir/out.mir"], "Not a directory"),
        (["in.mir", "-o", "/dev/full"], "No space left"),
    ],
)
def test_a_path_that_cannot_be_used(arguments, message):
    result = cli("opt", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert os.listdir() == ["in.mir"]


def test_the_null_device_takes_the_result():
    assert cli("opt", "in.mir", "-o", os.devnull).exit_code == 0
    assert not os.path.isfile(os.devnull)


@pytest.mark.parametrize("encoding", ["", "latin-1"])
def test_a_locale_without_utf8(encoding):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": encoding}
    assert run("opt", "in.mir", **locale).stdout == TEXT
    done = run("equiv", "in.mir", "in.mir", "--mcpu=gfx90a", **locale)
    assert (done.returncode, done.stdout.count(": proved")) == (0, 2)


def test_a_cache_that_is_corrupt_or_cannot_be_made(tmp_path):
    expected = (0, cli("fmt", "in.mir").stdout, "")
    for cache in tmp_path / "in.mir", tmp_path / "cache", tmp_path / "cache":
        done = run("fmt", "in.mir", "-j2", XDG_CACHE_HOME=str(cache))
        assert (done.returncode, done.stdout, done.stderr) == expected
        for file in (tmp_path / "cache").glob("*/*"):
            file.write_bytes(file.read_bytes()[:1000])


def test_neither_hash_seed_nor_workers_change_the_output():
    examples = sorted(map(str, (ROOT / "examples").glob("*-gfx90a.mir")))
    arguments = ["opt", *examples, "--passes=fold,cse,dce,tail-dup,lower-cf,two-address,live-vars", "--diff", "--stats"]
    first, second = (run(*arguments, f"-j{number}", PYTHONHASHSEED=str(number)) for number in (1, 3))
    assert (first.returncode, first.stdout, first.stderr) == (0, second.stdout, second.stderr)
