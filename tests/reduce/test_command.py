"""`mirtool reduce` with real test commands: its files, its errors, its time limit and signals."""

import os
import signal
import subprocess
import time

import pytest
from cli_support import MIRTOOL, foldable, write
from support import body, cli

TEXT = foldable("f") + foldable("g", 7)


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in put.mir", TEXT)


def script(folder, code):
    path = write(folder / "test.sh", f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)
    return path


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid.strip()], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_the_result_is_the_same_for_any_number_of_jobs_and_the_input_stays(source, tmp_path):
    printed = cli("reduce", source, "--mcpu=gfx90a", "--test", "grep -q 'S_MOV_B32 7'")
    assert printed.exit_code == 0
    assert body(printed.stdout) == ["%0:sreg_32 = S_MOV_B32 7"]
    written = cli("reduce", source, "--mcpu=gfx90a", "--test", "grep -q 'S_MOV_B32 7'", "-j3", "-o", tmp_path / "out")
    assert (written.stdout, (tmp_path / "out").read_text()) == ("", printed.stdout)
    assert source.read_text() == TEXT


def test_a_test_that_changes_its_file_changes_nothing_else(source, tmp_path):
    result = cli("reduce", source, "--test", script(tmp_path, 'grep -q V_AND "$1" && echo spoilt > "$1"'))
    assert "V_AND" in result.stdout
    assert source.read_text() == TEXT


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("sh -c 'echo oops; exit 3'", "exits with 3 on the input itself"),
        ("sh -c 'echo oops; exit 3'", "oops"),
        ("sh -c 'exec sleep 60'", "takes more than 0.2 s"),
        ("false | grep x", "no shell reads the command"),
        ("no-such-test", "cannot run the test 'no-such-test'"),
        ("grep 'x", "no closing quotation"),
        ("", "the command is empty"),
    ],
)
def test_a_test_that_fails_on_the_input_is_an_error(source, tmp_path, test, message):
    limit = 0.2 if "sleep" in test else 60
    result = cli("reduce", source, "--test", test, "--timeout", limit, "-o", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_output_cannot_be_the_input(source, tmp_path):
    (tmp_path / "link.mir").symlink_to(source)
    assert cli("reduce", source, "--test", "true", "-o", tmp_path / "link.mir").exit_code == 2
    assert source.read_text() == TEXT


def hanging_on_a_smaller_file(folder):
    """Passes while `g` is there. Otherwise it leaves a temporary file and waits for a child, once."""
    pid = folder / "pid"
    code = f'grep -q "name: g" "$1" && exit\n[ -e {pid} ] && exit 1\nmktemp\nsleep 60 &\necho $! > {pid}.new\n'
    return script(folder, f"{code}mv {pid}.new {pid}\nwait"), pid


def test_a_slow_test_fails_and_is_killed_with_its_children(source, tmp_path):
    test, pid = hanging_on_a_smaller_file(tmp_path)
    result = cli("reduce", source, "--test", test, "--timeout", 1.5)
    assert result.exit_code == 0
    assert "name: g" in result.stdout
    assert "ran into the limit" in result.stderr
    assert not is_running(pid.read_text())


@pytest.mark.parametrize(("number", "to_file"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_leaves_the_best_result_and_nothing_else(source, tmp_path, number, to_file):
    test, pid = hanging_on_a_smaller_file(tmp_path)
    scratch, output = tmp_path / "scratch", tmp_path / "out.mir"
    scratch.mkdir()
    with subprocess.Popen(
        [*MIRTOOL, "reduce", source, "--test", test, *["-o", output] * to_file],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not pid.exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        printed, messages = process.communicate()
    assert process.returncode == -number
    assert "Traceback" not in messages
    assert (output.read_text() if to_file else printed) == TEXT
    assert not list(scratch.iterdir())
    assert not is_running(pid.read_text())
