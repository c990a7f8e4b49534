"""The commands that read and compare take chains and nests that are deeper than Python's recursion limit."""

import inspect
import sys
from contextlib import contextmanager

import pytest
from cli_support import write
from support import cli, function_text

SPARE_FRAMES = 150  # a lower recursion limit shows the same with less input
DEPTH = SPARE_FRAMES + 50
TARGET = "--mtriple=aarch64"
GENERIC = {"type": "_(s32)", "add": "G_ADD", "repeat": "G_BRCOND %never(s1),"}
SELECTED = {"type": "gpr32", "add": "ADDWrr", "repeat": "CBZW %0,"}


def deep(type, add, repeat, loops=DEPTH):
    """A chain of additions and copies, a dead instruction, and then loops inside each other that each run once."""
    lines = ["liveins: $w0", f"%0:{type} = COPY $w0"]
    lines += ["%never:_(s1) = G_CONSTANT i1 false"] * ("%never" in repeat)
    for step in range(1, DEPTH + 1):
        lines.append(f"%{step}:{type} = {add} %{step - 1}, %0")
    for step in range(DEPTH + 1, 2 * DEPTH + 1):
        lines.append(f"%{step}:{type} = COPY %{step - 1}")
    lines.append(f"%dead:{type} = {add} %0, %0")
    lines += [f"bb.{header}:" for header in range(1, loops + 1)]
    for latch in range(loops):
        lines += [f"bb.{loops + 1 + latch}:", f"{repeat} %bb.{loops - latch}"]
    lines += [f"bb.{2 * loops + 1}:", f"$w0 = COPY %{2 * DEPTH}", "RET_ReallyLR implicit $w0"]
    return function_text(["bb.0:", *(line if line.startswith("bb.") else f"  {line}" for line in lines)])


@contextmanager
def low_recursion_limit():
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(context=0)) + SPARE_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("verify generic.mir", ""),
        ("run generic.mir --set w0=1", f"$w0 = {DEPTH + 1}"),
        ("equiv generic.mir changed.mir", "f: differs"),
        ("diff generic.mir changed.mir", "G_SUB"),
        ("check generic.mir --update", "1 passed"),
        ("cfg generic.mir", f"bb{2 * DEPTH + 1}"),
        ("analyze stats generic.mir --json", f'"loops": {DEPTH}'),
        ("analyze liveness generic.mir --json", f"%{2 * DEPTH}"),
        ("analyze pressure generic.mir --json", '"peak"'),
        ("analyze bits generic.mir --json", f"%{2 * DEPTH}"),
        ("analyze allocation selected.mir --json", '"registers": ["$w0"]'),
        ("opt generic.mir --passes=dce --verify-each --diff --report=page.html", "-    %dead"),
        ("opt selected.mir --passes=regalloc-fast --equiv", "regalloc-fast: 1 proved"),
        ("opt straight.mir --passes=dce --equiv", "dce: 1 "),
    ],
)
def test_no_recursion_overflows(command, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generic = deep(**GENERIC)
    write(tmp_path / "generic.mir", f"# RUN: mirtool opt %s --passes=dce | FileCheck %s\n{generic}")
    write(tmp_path / "changed.mir", generic.replace("G_ADD %9,", "G_SUB %9,"))
    write(tmp_path / "straight.mir", deep(**GENERIC, loops=0))
    write(tmp_path / "selected.mir", deep(**SELECTED))
    with low_recursion_limit():
        result = cli(*command.split(), TARGET)
    assert result.exit_code == ("changed.mir" in command), result.stderr
    assert shown in result.stdout + result.stderr


def test_thousands_of_equal_lines_give_a_short_diff():
    store, dead = "G_STORE %0, %1 :: (store (s32))", "%{}:_(s32) = G_ADD %0, %0"
    stores = [line for number in range(2, 12) for line in [dead.format(number), *[store] * 300]]
    text = function_text(["liveins: $w0, $x1", "%0:_(s32) = COPY $w0", "%1:_(p0) = COPY $x1", *stores, "RET_ReallyLR"])
    diff = cli("opt", "--passes=dce", "--diff", TARGET, input=text).stdout
    assert [line[0] for line in diff.splitlines()[2:] if line[0] in "+-"] == ["-"] * 10
