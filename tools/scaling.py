"""Checks that ten times the input costs at most thirteen times the CPU time and the peak memory. Exits 1 if not.

Each JOB, a pass or a command, runs on each shape of input at size N and 10N. Start-up is left out: a small input warms
this process, each measurement is made in a fork of it, and the time for an empty function is taken off.
Memory is the peak of what Python allocates in the fork, from tracemalloc.
"""

import argparse
import gc
import os
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import NamedTuple

from dialects import DIALECTS
from shapes import SHAPES, SPECIAL_SHAPES, TABLE_SHAPES, generate

from mirtool.cli import main as mirtool
from mirtool.cli import streams

LIMIT = 13
ROW = "{:<19} {:<16} {:<10} {:>7} {:>7} {:>6} {:>8} {:>7} {}"


class Job(NamedTuple):
    command: str  # IN is the input, CHANGED the input after `changed_by`, and OUT a file to write
    dialects: list[str]
    prepared_by: str = ""  # passes that make the input, and are not measured
    changed_by: str = ""


def _pass(name: str, dialects: list[str], prepared_by: str = "") -> Job:
    return Job(f"opt IN -j1 --passes={name}", dialects, prepared_by)


_SSA, _GENERIC = ["amdgpu", "x86"], ["generic-riscv", "generic-amdgpu"]
_RUNNABLE = ["amdgpu", "generic-riscv"]  # x86's opcodes have no semantics
PASSES = {
    "fold": _pass("fold", _RUNNABLE),
    "lower-cf": _pass("lower-cf", ["amdgpu"], "phi-elim"),
    "lower-indirect": _pass("lower-indirect", ["amdgpu"]),
    "phi-elim": _pass("phi-elim", _SSA),
    "dce": _pass("dce", _SSA),
    "cse": _pass("cse", _SSA),
    "bit-simplify": _pass("bit-simplify", _RUNNABLE),
    "two-address": _pass("two-address", _SSA, "phi-elim"),
    "live-vars": _pass("live-vars", [*_SSA, "x86-allocated"]),
    "regalloc-fast": _pass("regalloc-fast", ["x86"], "phi-elim,two-address"),
    "tail-dup": _pass("tail-dup<size=8>", [*_SSA, "x86-allocated"]),
    "domain-fix": _pass("domain-fix", ["x86-allocated"]),
    "combine": _pass("combine", _GENERIC),
    "legalize": _pass("legalize", _GENERIC),
    "regbank-select": _pass("regbank-select", _GENERIC, "legalize"),
    "translate": _pass("translate", ["ir"]),
    "select": _pass("select", ["generic-riscv"], "legalize,regbank-select"),
    "peephole": _pass("peephole", ["amdgpu-allocated", "amdgpu"]),
    "schedule": _pass("schedule", ["amdgpu-allocated"]),
}
COMMANDS = {
    "opt": Job("opt IN -j1", ["amdgpu"]),
    "opt-diff": Job("opt IN -j1 --passes=fold --diff", ["amdgpu"]),
    "opt-report": Job("opt IN -j1 --passes=fold --report OUT", ["amdgpu"]),
    "fmt": Job("fmt IN -j1", ["amdgpu"]),
    "fmt-simplify": Job("fmt IN -j1 --simplify", ["amdgpu"]),
    "fmt-renumber": Job("fmt IN -j1 --renumber", ["amdgpu"]),
    "verify": Job("verify IN -j1", [name for name, dialect in DIALECTS.items() if not dialect.is_ir]),
    "run": Job("run IN --function f0", _RUNNABLE),
    "equiv": Job("equiv IN CHANGED -j1", _RUNNABLE, changed_by="cse"),
    "diff": Job("diff IN CHANGED", ["amdgpu"], changed_by="fold"),
    "check": Job("check IN -j1 --update", ["amdgpu"]),
    "cfg": Job("cfg IN -j1", ["amdgpu"]),
    **{f"analyze-{kind}": Job(f"analyze {kind} IN -j1", _SSA) for kind in ("stats", "liveness", "pressure", "bits")},
    "equiv-allocation": Job("equiv IN CHANGED -j1", ["x86"], "phi-elim,two-address", "regalloc-fast"),
    "equiv-congruence": Job("equiv IN CHANGED -j1", ["x86"], changed_by="phi-elim"),
    "equiv-lanes": Job("equiv IN CHANGED -j1", ["amdgpu"], changed_by="fold,dce"),
    "equiv-peephole": Job("equiv IN CHANGED -j1", ["amdgpu-allocated"], changed_by="peephole"),
    "equiv-reorder": Job("equiv IN CHANGED -j1", ["amdgpu-allocated"], changed_by="schedule"),
    "analyze-occupancy": Job("analyze pressure IN -j1", ["amdgpu-allocated"]),
    "analyze-domains": Job("analyze domains IN -j1", ["x86-allocated"]),
    "analyze-allocation": Job("analyze allocation IN -j1", ["x86"], "phi-elim,two-address"),
}
JOBS = PASSES | COMMANDS
SPECIAL_CASES = {  # the special shapes of a job in a dialect
    ("lower-cf", "amdgpu"): ["ends", "indexed"],
    ("lower-indirect", "amdgpu"): ["indexed"],
    ("regbank-select", "generic-amdgpu"): ["switch", "falls", "waterfalls"],
    ("select", "generic-riscv"): ["selects"],
    ("regalloc-fast", "x86"): ["lives"],
    ("analyze-pressure", "x86"): ["lives"],
    ("equiv-allocation", "x86"): ["lives"],
}
ONLY_IF_NAMED = {("equiv", "amdgpu", "loops"), ("equiv-lanes", "amdgpu", "loops")}  # too slow at the usual size


def run(arguments: list[str]) -> None:
    """Runs a command in this process, with its output thrown away."""
    sys.argv = ["mirtool", *arguments]
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        try:
            mirtool()
        except SystemExit as stop:
            if stop.code not in ((0, 1) if arguments[0] == "diff" else (0,)):
                raise ValueError(f"`mirtool {' '.join(arguments)}` exited with {stop.code}; try --keep") from None


def seconds(arguments: list[str]) -> float:
    start = process_time()
    run(arguments)
    return process_time() - start


def mebibytes(arguments: list[str]) -> float:
    # A read reserves a whole chunk and touches only what the file fills, but tracemalloc would count all of it.
    streams._CHUNK_SIZE = 4096
    tracemalloc.start()
    run(arguments)
    return tracemalloc.get_traced_memory()[1] / 2**20


def in_fork(measure: Callable[[list[str]], float], arguments: list[str]) -> float:
    gc.freeze()
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(measure, arguments).result()


def prepare(name: str, dialect: str, shape: str, folder: Path, size: int) -> list[str]:
    """Writes the job's input, and gives its command line."""
    job, target = JOBS[name], DIALECTS[dialect]
    given = {"mtriple": target.triple, "mcpu": target.cpu, "mattr": target.features}
    flags = " ".join(f"--{flag}={value}" for flag, value in given.items() if value)
    stem = folder / f"{name}-{dialect}-{shape}-{size}"
    files = {"IN": f"{stem}.mir", "CHANGED": f"{stem}-changed.mir", "OUT": f"{stem}.out"}
    heading = f"# RUN: mirtool opt %s {flags} --passes=cse"
    if target.is_ir:
        files["IN"], heading = f"{stem}.ll", f'target triple = "{target.triple}"'
    Path(files["IN"]).write_text(f"{heading}\n{generate(shape, dialect, size)}")
    for passes, result in (job.prepared_by, "IN"), (job.changed_by, "CHANGED"):
        if passes:
            in_fork(seconds, ["opt", files["IN"], "-j1", f"--passes={passes}", "-o", files[result]])
    return [files.get(word, word) for word in job.command.split()]


def less_start_up(start_up: float, small: float, large: float) -> tuple[float, float]:
    """At most half of the smaller cost goes: a difference of two nearly equal figures would be mere noise."""
    start_up = min(start_up, small / 2)
    return small - start_up, large - start_up


def scales(name: str, dialect: str, shape: str, folder: Path, options: argparse.Namespace) -> bool:
    """Prints one row of the table."""
    sizes = (0, 20, options.size, options.size * 10)
    empty, warm_up, small, large = map(partial(prepare, name, dialect, shape, folder), sizes)
    run(warm_up)
    least = [float("inf")] * 3
    for _ in range(options.rounds):  # other load only ever adds time, so the least is the truest
        least = list(map(min, least, [in_fork(seconds, arguments) for arguments in (empty, small, large)]))
        before, after = less_start_up(*least)
        if after <= LIMIT * before:
            break
    ratios, memory = [after / before], ["", ""]
    if not options.time_only:
        low, high = in_fork(mebibytes, small), in_fork(mebibytes, large)
        ratios.append(high / low)
        memory = [f"{high:.1f}", f"{ratios[1]:.1f}x"]
    verdict = "" if max(ratios) <= LIMIT else "superlinear"
    time = f"{before:.3f}", f"{after:.3f}", f"{ratios[0]:.1f}x"
    print(ROW.format(name, dialect, shape, *time, *memory, verdict).rstrip(), flush=True)
    return not verdict


def shapes_of(name: str, dialect: str) -> list[str]:
    return [*SHAPES, *(TABLE_SHAPES if DIALECTS[dialect].switch else ()), *SPECIAL_CASES.get((name, dialect), [])]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all: {', '.join(JOBS)}")
    shapes = [*SHAPES, *SPECIAL_SHAPES]
    parser.add_argument("--shape", action="append", choices=shapes, help="only this shape; may be repeated")
    parser.add_argument("--dialect", action="append", choices=DIALECTS, help="in place of the job's own dialects")
    parser.add_argument("--size", type=int, default=300, help="N, in steps of a few instructions (%(default)s)")
    parser.add_argument("--rounds", type=int, default=2, help="the most tries for a time over the limit (%(default)s)")
    parser.add_argument("--time-only", action="store_true", help="skip memory, which takes four times as long")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the inputs here, and keep them")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"no such job: {', '.join(unknown)}")
    if options.size < 10 or options.rounds < 1:
        parser.error("--size must be at least 10, and --rounds at least 1")
    return options


def main() -> int:
    options = parse_options()
    print(ROW.format("job", "dialect", "shape", "N s", "10N s", "time", "10N MiB", "memory", "").rstrip(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = [
            scales(name, dialect, shape, folder, options)
            for name in options.jobs or JOBS
            for dialect in options.dialect or JOBS[name].dialects
            for shape in shapes_of(name, dialect)
            if (shape in options.shape if options.shape else (name, dialect, shape) not in ONLY_IF_NAMED)
        ]
    if not results:
        raise ValueError("none of these jobs takes that shape")
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
