"""Runs `mirtool reduce` and llvm-reduce-22 on the same file with the same test, one job each, and prints what is left.

The test needs llc-22 to accept the file, and two opcodes to stay. INPUT is a file, or a workload of benchmark.py.
Processor time includes that of the tests.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import workloads

from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module

TEST = """#!/bin/sh
echo >> {counter}
grep -qw {first} "$1" && grep -qw {second} "$1" && llc-22 -run-pass=none -verify-machineinstrs "$1" -o /dev/null
"""
ROW = "{:<12} {:>12} {:>7} {:>7} {:>9} {:>9} {}"
TIMED_OUT = 124


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input", metavar="INPUT")
    parser.add_argument("opcodes", nargs=2, metavar="OPCODE")
    parser.add_argument("--only", choices=("mirtool", "llvm-reduce"))
    parser.add_argument("--limit", type=int, default=0, metavar="SECONDS", help="stop a tool after this wall time")
    cache = Path(__file__).resolve().parent.parent / "build" / "workloads"
    parser.add_argument("--cache", type=Path, default=cache, help="where workloads are kept (build/workloads)")
    given = parser.parse_args()
    path = Path(given.input) if Path(given.input).is_file() else workloads.build(given.input, given.cache)
    print(ROW.format("", "instructions", "lines", "tests", "wall s", "CPU s", ""))
    print(ROW.format("input", *size(path), "", "", "", ""), flush=True)
    for tool in [given.only] if given.only else ["mirtool", "llvm-reduce"]:
        with tempfile.TemporaryDirectory() as folder:
            print(ROW.format(tool, *measure(tool, path, given.opcodes, Path(folder), given.limit)), flush=True)


def measure(tool: str, path: Path, opcodes: list[str], folder: Path, limit: int) -> tuple[object, ...]:
    test, counter, result = folder / "test.sh", folder / "runs", folder / "reduced.mir"
    first, second = map(shlex.quote, opcodes)
    test.write_text(TEST.format(counter=shlex.quote(str(counter)), first=first, second=second))
    test.chmod(0o755)
    program = [sys.executable, "-m", "mirtool", "reduce"] if tool == "mirtool" else ["llvm-reduce-22"]
    start, used = perf_counter(), processor_time()
    result.write_bytes(path.read_bytes())  # llvm-reduce writes nothing until it has gained something
    command = ["timeout", str(limit), *program, path, f"--test={test}", "-o", result]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "TMPDIR": str(folder)})
    wall, used = perf_counter() - start, processor_time() - used
    runs = len(counter.read_text()) if counter.exists() else 0
    if done.returncode not in (0, TIMED_OUT) or subprocess.run([test, result]).returncode:
        sys.exit(f"{tool} failed, or its result fails the test:\n{done.stderr[-2000:]}")
    return *size(result), runs, f"{wall:.1f}", f"{used:.1f}", "stopped" * (done.returncode == TIMED_OUT)


def processor_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


def size(path: Path) -> tuple[int, int]:
    """Instructions and lines."""
    text = path.read_text()
    functions = (read_function(*task) for task in select_tasks(read_module(text), None))
    return sum(1 for function in functions for _ in function.instructions()), text.count("\n")


if __name__ == "__main__":
    main()
