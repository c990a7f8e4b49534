"""Colour and the progress bar appear on a terminal, and only there."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from cli_support import FOLD, MIRTOOL, foldable, write

pty = pytest.importorskip("pty")

ESCAPE, RED, GREEN = "\x1b[", "\x1b[31m", "\x1b[32m"
# Work counts as long at once, so that the tests do not depend on the machine's speed.
IMPATIENT = [sys.executable, "-c", "from mirtool.cli import main, terminal; terminal._PATIENCE = -1; main()"]


@pytest.fixture
def source(tmp_path):
    return write(
        tmp_path / "in.mir", foldable("f").replace("COPY $vgpr0", "COPY $vgpr0 ; [bold]x[/] :smile:") + foldable("g")
    )


def on_terminal(command, stream, **variables):
    """What a terminal on `stream` shows, and what a pipe on the other stream gets."""
    screen, device = pty.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: device}
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **streams) as process:
        os.close(device)
        shown = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while data := os.read(screen, 4096):
                shown += data
        os.close(screen)
        return shown.decode(), (process.stdout or process.stderr).read().decode()


def test_a_diff_is_coloured_and_its_text_is_not_markup(source):
    shown, _ = on_terminal([*MIRTOOL, "opt", source, *FOLD, "--diff"], "stdout")
    assert f"{RED}-    %1:sreg_32 = S_MOV_B32 63" in shown
    assert f"{GREEN}+    %2:vgpr_32" in shown
    assert "; [bold]x[/] :smile:" in shown


def test_an_error_is_coloured():
    shown, _ = on_terminal([*MIRTOOL, "opt", "--passes=flod"], "stderr")
    assert RED in shown


@pytest.mark.parametrize(
    ("stream", "option"), [("stdout", "--diff"), ("stderr", "--stats"), ("stderr", "--function=x")]
)
def test_no_color_is_obeyed(stream, option, source):
    shown, _ = on_terminal([*MIRTOOL, "opt", source, *FOLD, option], stream, NO_COLOR="1")
    assert shown
    assert ESCAPE not in shown


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_long_work_shows_a_bar_that_stays_out_of_the_result(jobs, source):
    shown, piped = on_terminal([*IMPATIENT, "opt", source, jobs], "stderr")
    assert "Working" in shown
    assert piped == source.read_text()


def test_pipes_get_neither_colour_nor_a_bar(source):
    done = subprocess.run([*IMPATIENT, "opt", source, *FOLD, "--diff", "--stats"], capture_output=True, text=True)
    assert done.returncode == 0
    assert ESCAPE not in done.stdout + done.stderr
    assert "Working" not in done.stderr
