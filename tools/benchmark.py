"""Runs mirtool and llc-22 in turn on the same MIR, and prints wall time and peak memory as ratios.

An INPUT is a file, or a workload that is built on first use:
  libclc-CPU      the scalar functions of the OpenCL library
  fmod-CPU        one of them, which shows the start-up time
  functionN-CPU   one long function; function10 is ten times function1
  run-ARCH        instead, how many selected instructions `mirtool run` interprets in a second of processor time
  final-CPU       instead, the table of final_code.py for libclc: the finished code of `mirtool llc` against llc's

Every figure is the median of the rounds. Memory is that of the largest process, from GNU time.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

import final_code
import workloads

from mirtool.execution.program import ProgramRun
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.selection import TargetFlags

LLVM_PASSES = "si-fold-operands,dead-mi-elimination,phi-node-elimination,si-lower-control-flow"
DEFAULT_INPUTS = ["libclc-gfx90a", "libclc-gfx1100", "fmod-gfx90a", "function1-gfx90a"]
DEFAULT_INPUTS += ["run-x86_64", "run-aarch64", "run-riscv64", "final-gfx90a", "final-gfx1100"]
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
ROW = "{:<24} {:>9} {:>7} {:>7} {:>12} {:>8} {:>7}"


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def measure(command: Sequence[str], scratch: Path) -> Cost:
    # A child's own peak starts at its parent's size, so a small program has to start it.
    report = scratch / "peak-memory"
    start = perf_counter()
    subprocess.run(["time", "-f", "%M", "-o", str(report), *command], capture_output=True, text=True, check=True)
    return Cost(perf_counter() - start, int(report.read_text()) / 1024)


def compare(path: Path, cpu: str, options: argparse.Namespace) -> list[tuple[Cost, Cost]]:
    """mirtool's and llc's cost in each round. Taking turns spreads the machine's other load over both."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        common = [str(path), "-o", str(scratch / "out.mir"), *([f"-mcpu={cpu}"] if cpu else [])]
        jobs = ["-j", str(options.jobs)] if options.jobs else []
        ours = [sys.executable, "-m", "mirtool", "opt", f"--passes={options.passes}", *jobs, *common]
        theirs = ["llc-22", f"-run-pass={options.llvm_passes}", *common]
        rounds = [(measure(ours, scratch), measure(theirs, scratch)) for _ in range(options.rounds + 1)]
    return rounds[1:]  # the first only warms the caches


def row(name: str, rounds: list[tuple[Cost, Cost]]) -> str:
    return ROW.format(
        name,
        f"{median(ours.seconds for ours, _ in rounds):.2f}",
        f"{median(theirs.seconds for _, theirs in rounds):.2f}",
        f"{median(ours.seconds / theirs.seconds for ours, theirs in rounds):.2f}x",
        f"{median(ours.mebibytes for ours, _ in rounds):.0f}",
        f"{median(theirs.mebibytes for _, theirs in rounds):.0f}",
        f"{median(ours.mebibytes / theirs.mebibytes for ours, theirs in rounds):.2f}x",
    )


def interpreter_row(name: str, rounds: int) -> str:
    text = LOOP
    clang = f"clang-22 --target={name.removeprefix('run-')}-linux-gnu -O2 -S -emit-llvm -x c - -o -"
    for command in (clang, "llc-22 -stop-after=finalize-isel -o -"):
        text = subprocess.run(command.split(), input=text, capture_output=True, text=True, check=True).stdout
    functions = {task.document.name: read_function(*task) for task in select_tasks(read_module(text), TargetFlags())}
    rates = []
    for _ in range(rounds + 1):
        run, start = ProgramRun(functions["f"], {}, find=functions.get), process_time()
        run.run()
        rates.append(run.steps / (process_time() - start))
    return f"{name:<24} {median(rates[1:]):>9,.0f} instructions a second"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", default=DEFAULT_INPUTS)
    parser.add_argument("--mcpu", default="", help="the CPU, for files that name none")
    parser.add_argument("--passes", default="fold,lower-cf", help="mirtool's passes (%(default)s)")
    parser.add_argument("--llvm-passes", default=LLVM_PASSES, help="llc's passes (%(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="measured rounds (%(default)s)")
    parser.add_argument("-j", "--jobs", type=int, help="mirtool's worker processes")
    cache = Path(__file__).resolve().parent.parent / "build" / "workloads"
    parser.add_argument("--cache", type=Path, default=cache, help="where workloads are kept (build/workloads)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    finished = [name for name in options.inputs if name.startswith("final-") and not Path(name).is_file()]
    timed = [name for name in options.inputs if name not in finished]
    if timed:
        print(ROW.format("input", "mirtool s", "llc s", "time", "mirtool MiB", "llc MiB", "memory"), flush=True)
    for name in timed:
        if name.startswith("run-") and not Path(name).is_file():
            print(interpreter_row(name, options.rounds), flush=True)
            continue
        path = Path(name) if Path(name).is_file() else workloads.build(name, options.cache)
        workload = workloads.NAME.fullmatch(path.stem)
        cpu = options.mcpu or (workload["cpu"] if workload else "")
        print(row(path.stem, compare(path, cpu, options)), flush=True)
    if finished:
        final_code.main(["--mcpu", ",".join(name.removeprefix("final-") for name in finished)])


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd)} failed:\n{error.stderr[-2000:]}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
