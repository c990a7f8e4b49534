"""Runs mirtool and llc-22 in turn on the same MIR, and prints wall time, CPU time and peak memory beside llc's.

With no INPUT, it prints the Speed table of docs/benchmarks.md. An INPUT is a file, or is built on first use:
  libclc-CPU      the scalar functions of the OpenCL library
  fmod-CPU        one of them, which shows the start-up time
  functionN-CPU   one long function; function10 is ten times function1
  lua, lz4        that program for RISC-V, in one process: combine, legalize, regalloc-fast and whole-chain
  lua:JOB         one of those jobs
  run-ARCH        instead, how many selected instructions `mirtool run` interprets in a second of CPU time
  final-CPU       instead, the table of final_code.py for libclc: the finished code of `mirtool llc` against llc's

Lua and lz4 come from Debian's source packages, through apt's own mirror, unless --lua or --lz4 names a folder.
Every figure is the median of the rounds. Memory is that of the largest process, from GNU time.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

import final_code
import real_programs
import workloads
from toolchain import JOBS, MIRTOOL, Job, cpu_seconds, job_on, output, run_tool, table_head, table_row

from mirtool.execution.program import ProgramRun
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.selection import TargetFlags

DEFAULT_INPUTS = ["libclc-gfx90a", "fmod-gfx90a", "function10-gfx90a", "lua", "lz4"]
MAIN_JOB = JOBS["fold-lower-cf"]
PROGRAM_JOBS = ("combine", "legalize", "regalloc-fast", "whole-chain")
LOOP = """
unsigned table[64];
__attribute__((noinline)) unsigned mix(unsigned a, unsigned b) { return (a ^ b) * 2654435761u >> 3; }
unsigned f(void) {
  unsigned sum = 1;
  for (unsigned i = 0; i < 3000; i++) {
    sum = sum * 33 + table[sum & 63];
    if (sum & 16) table[i & 63] ^= sum >> 5; else sum += i << 2;
    if (!(i & 7)) sum = mix(sum, i);
  }
  return sum;
}
"""


class Case(NamedTuple):
    name: str
    title: str
    path: Path
    job: Job
    flags: list[str]  # mirtool's


class Cost(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float


def cases(name: str, options: argparse.Namespace) -> Iterator[Case]:
    program, _, only = name.partition(":")
    if program in real_programs.PROGRAMS and not Path(name).is_file():
        if only not in ("", *PROGRAM_JOBS):
            raise ValueError(f"'{only}' is not one of {', '.join(PROGRAM_JOBS)}")
        for title in [only] if only else PROGRAM_JOBS:
            path = real_programs.build(program, title, options.cache, getattr(options, program))
            yield Case(program, title, path, job_on(title, real_programs.TARGET), [f"-j{options.jobs or 1}"])
        return
    path = Path(name) if Path(name).is_file() else workloads.build(name, options.cache)
    workload = workloads.NAME.fullmatch(path.stem)
    cpu = options.mcpu or (workload["cpu"] if workload else "")
    target = f"-mcpu={cpu}" if cpu else ""
    flags = [*target.split(), *([f"-j{options.jobs}"] if options.jobs else [])]
    yield Case(path.stem, options.passes, path, Job(options.passes, options.llvm_passes, target), flags)


def measure(command: Sequence[object], scratch: Path) -> Cost:
    # A child's own peak starts at its parent's size, so a small program has to start it.
    report = scratch / "peak-memory"
    wall, cpu = perf_counter(), cpu_seconds()
    output("time", "-f", "%M", "-o", report, *command, "-o", scratch / "out.mir")
    return Cost(perf_counter() - wall, cpu_seconds() - cpu, int(report.read_text()) / 1024)


def compare(case: Case, options: argparse.Namespace) -> list[tuple[Cost, Cost]]:
    """mirtool's and llc's cost in each round. Taking turns spreads the machine's other load over both."""
    ours = [*MIRTOOL, "opt", f"--passes={case.job.passes}", *case.flags, case.path]
    theirs = ["llc-22", f"-run-pass={case.job.llvm_passes}", *case.job.options.split(), case.path]
    rounds, end = [], perf_counter() + options.seconds
    with tempfile.TemporaryDirectory() as scratch:
        while not rounds or (len(rounds) < options.rounds and perf_counter() < end):
            rounds.append((measure(ours, Path(scratch)), measure(theirs, Path(scratch))))
    return rounds


def row(case: Case, rounds: list[tuple[Cost, Cost]]) -> str:
    cells = []
    for field, form in enumerate(("{:.2f} s", "{:.2f} s", "{:.0f} MiB")):
        cells.append(form.format(median(ours[field] for ours, _ in rounds)))
        cells.append(f"{median(ours[field] / theirs[field] for ours, theirs in rounds):.2f}x")
    return table_row(f"`{case.name}`", f"`{case.title}`", *cells)


def interpreter_row(name: str, rounds: int) -> str:
    clang = f"clang-22 --target={name.removeprefix('run-')}-linux-gnu -O2 -S -emit-llvm -x c - -o -"
    text = output("llc-22", "-stop-after=finalize-isel", "-o", "-", given=output(*clang.split(), given=LOOP))
    functions = {task.document.name: read_function(*task) for task in select_tasks(read_module(text), TargetFlags())}
    rates = []
    for _ in range(rounds + 1):
        run, start = ProgramRun(functions["f"], {}, find=functions.get), process_time()
        run.run()
        rates.append(run.steps / (process_time() - start))
    return table_row(f"`{name}`", f"{round(median(rates[1:]), -3):,.0f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", default=DEFAULT_INPUTS)
    parser.add_argument("--mcpu", default="", help="the CPU, for files that name none")
    parser.add_argument("--passes", default=MAIN_JOB.passes, help="for files and GPU inputs (%(default)s)")
    parser.add_argument("--llvm-passes", default=MAIN_JOB.llvm_passes, help="llc's for the same job (%(default)s)")
    parser.add_argument("--rounds", type=int, default=7, help="the most rounds for a row (%(default)s)")
    parser.add_argument("--seconds", type=float, default=20, help="after which a row starts no round (%(default)s)")
    parser.add_argument("-j", "--jobs", type=int, help="mirtool's worker processes")
    for program in real_programs.PROGRAMS:
        parser.add_argument(f"--{program}", type=Path, metavar="FOLDER", help=f"an unpacked release of {program}")
    cache = Path(__file__).resolve().parent.parent / "build" / "workloads"
    parser.add_argument("--cache", type=Path, default=cache, help="where inputs are kept (build/workloads)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    built = [name for name in options.inputs if not Path(name).is_file()]
    interpreted, finished = ([name for name in built if name.startswith(kind)] for kind in ("run-", "final-"))
    if timed := [
        case for name in options.inputs if name not in interpreted + finished for case in cases(name, options)
    ]:
        print(
            table_head("Input", "Job", "Wall time", "Against llc", "CPU time", "Against llc", "Memory", "Against llc")
        )
        for case in timed:
            print(row(case, compare(case, options)), flush=True)
    if interpreted:
        print("\n" * bool(timed) + table_head("Input", "Instructions a second"))
        for name in interpreted:
            print(interpreter_row(name, options.rounds), flush=True)
    if finished:
        final_code.main(["--mcpu", ",".join(name.removeprefix("final-") for name in finished)])


if __name__ == "__main__":
    run_tool(main)
