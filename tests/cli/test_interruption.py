"""Signals and dead workers leave the old file, no other file, no process and no traceback."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from cli_support import FOLD, FOLDED, MIRTOOL, foldable, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and nameless files")

TEXT = "# RUN: mirtool opt %s --load %S/../stall.py --passes=stall\n" + foldable("f") + foldable("g")
STALL = """
import os, time
import mirtool

class Stall(mirtool.Pass):
    name = "stall"
    def run(self, function, log):
        os.write(2, b"%d\\n" % os.getpid())
        time.sleep(600)
"""
OPT = ["opt", "a.mir", "--load=../stall.py", "--passes=stall", "--in-place", "--report=page.html"]
CHECK = ["check", ".", "--update", "--junit=results.xml"]
NO_FORK = "import mirtool.pipeline.workers as workers; workers._CAN_FORK = False"
NO_NAMELESS_FILES = "import os; os.O_TMPFILE = os.O_DIRECTORY"
PATIENCE = 60  # seconds, after which a process counts as hung


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "stall.py", STALL)
    (tmp_path / "work").mkdir()
    for name in "a.mir", "b.mir":
        write(tmp_path / "work" / name, TEXT)
    return tmp_path / "work"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@contextmanager
def started(folder, arguments, setup=""):
    command = [sys.executable, "-c", f"{setup}\nfrom mirtool.cli import main; main()"] if setup else MIRTOOL
    process = subprocess.Popen(
        [*command, *arguments],
        cwd=folder,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ending(process):
    """Standard error closes only when the last worker has gone too."""
    messages = process.communicate(timeout=PATIENCE)[1].decode()
    return process.returncode, messages


def busy_workers(process, count):
    return [int(process.stderr.readline()) for _ in range(count)]


@pytest.mark.parametrize(("command", "jobs"), [(OPT, 1), (OPT, 2), (CHECK, 2)])
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_a_signal_during_the_work(folder, command, jobs, send, number):
    with started(folder, [*command, f"-j{jobs}"]) as process:
        busy_workers(process, jobs)
        send(process.pid, number)
        assert ending(process) == (-number, "")
    assert contents(folder) == {"a.mir": TEXT, "b.mir": TEXT}


@pytest.mark.parametrize(("command", "setup"), [(OPT, ""), (CHECK, ""), (OPT, NO_FORK)])
def test_a_killed_worker_ends_the_others(folder, command, setup):
    with started(folder, [*command, "-j2"], setup) as process:
        os.kill(busy_workers(process, 2)[1], signal.SIGKILL)
        code, messages = ending(process)
    assert (code, messages) == (2, "mirtool: error: a worker process died, perhaps for lack of memory; try -j 1\n")
    assert contents(folder) == {"a.mir": TEXT, "b.mir": TEXT}


def test_spawned_workers_end_with_their_parent(folder):
    with started(folder, [*OPT, "-j2"], NO_FORK) as process:
        busy_workers(process, 2)
        process.kill()
        assert ending(process) == (-signal.SIGKILL, "")


def signal_at(event, number, argument=None):
    """Code that makes a process signal itself at an audit event."""
    condition = f"name == {event!r} and {argument!r} in (None, arguments[0])"
    return f"import os, sys; sys.addaudithook(lambda name, arguments: {condition} and os.kill(os.getpid(), {number}))"


@pytest.mark.parametrize("module", ["click", "mirtool.ir", "pickle"])
def test_ctrl_c_during_an_import(folder, module):
    with started(folder, ["opt", "a.mir", *FOLD, "-j2"], signal_at("import", signal.SIGINT, module)) as process:
        assert ending(process) == (-signal.SIGINT, "")


@pytest.mark.parametrize("setup", ["", NO_NAMELESS_FILES])
@pytest.mark.parametrize(("event", "number"), [("os.chmod", signal.SIGINT), ("os.rename", signal.SIGTERM)])
def test_a_signal_waits_for_the_file_that_is_being_written(folder, setup, event, number):
    with started(folder, ["opt", "a.mir", "b.mir", *FOLD, "-i"], f"{setup}\n{signal_at(event, number)}") as process:
        assert ending(process) == (-number, "")
    left = contents(folder)
    assert left.pop("a.mir").count(FOLDED) == 2
    assert left == {"b.mir": TEXT}


def test_sigkill_while_a_file_is_written(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("needs a file system with O_TMPFILE")
    with started(folder, ["opt", "a.mir", *FOLD, "-i"], signal_at("os.chmod", signal.SIGKILL)) as process:
        assert ending(process) == (-signal.SIGKILL, "")
    assert contents(folder) == {"a.mir": TEXT, "b.mir": TEXT}
