"""Compiles random C programs with mirtool in the place of LLVM's pass, runs them, and compares sizes with LLVM's.

CPU code runs on the host or under qemu, and must print what LLVM's build prints. GPU code runs in `mirtool run` after
register allocation, and each lane must return what the C function returns on the host.

A seed that LLVM alone cannot compile, or whose program does not end, says nothing about mirtool: the next seed takes
its place. A program is miscompiled if it runs differently or llc rejects the MIR, and refused if mirtool stops with an
error. Either is printed, keeps its files and makes the tool exit 1.

    python tools/replace_pass.py [JOB...] [--target NAME] [--count 10] [--seed 1]
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random

from random_programs import arithmetic, csmith, dispatch, lanes, vectors
from toolchain import FREESTANDING_C, MIRTOOL, RUNTIME, TARGETS, job_on, output, run_tool, table_head, table_row

GPUS = ("gfx90a", "gfx1100")
CPUS = ("x86-64", "aarch64", "riscv64")
# The targets of each job, which the programs take in turn.
JOB_TARGETS = {
    "fold": GPUS,
    "fold-lower-cf": GPUS,
    "bit-simplify": ("hexagon",),
    "domain-fix": ("x86-64",),
    "tail-dup": CPUS,
    "two-address": ("x86-64", "aarch64"),
    "regalloc-fast": CPUS,
    "translate": ("aarch64", "riscv64"),
    "combine": ("aarch64", "riscv64", "gfx90a"),
    "legalize": ("riscv64", *GPUS),
    "regbank-select": ("riscv64", *GPUS),
    "select": ("riscv64",),
    "whole-chain": ("riscv64",),
}
CPU_PROGRAMS = {"domain-fix": (vectors,), "tail-dup": (dispatch, csmith)}
SEEDS_PER_PROGRAM = 10  # the most that are tried, so that a broken LLVM ends the run
LLVM_SECONDS, MIRTOOL_SECONDS = 1, 30  # for a program to end

_BODY = re.compile(r"^body: +\|.*?\n(.*?)(?=^\S|\Z)", re.S | re.M)
_NO_INSTRUCTION = re.compile(r"\s*($|;|\}|bb\.\d+.*:|successors:|liveins:)")


class Fault(Exception):
    def __init__(self, kind: str, cause: object) -> None:
        super().__init__(f"{kind}: {(getattr(cause, 'stderr', None) or str(cause)).strip()[-500:]}")
        self.kind = kind


def clang(target: str, *words: object, given: str = "") -> str:
    return output("clang-22", *TARGETS[target].clang.split(), *FREESTANDING_C, "-ffp-contract=off", *words, given=given)


@cache
def compiled(source: str, target: str) -> str:
    return clang(target, "-O2", "-S", "-emit-llvm", "-x", "c", "-", "-o", "-", given=source)


@cache
def runtime(target: str, scratch: Path) -> Path:
    path = scratch / f"runtime-{target}.o"
    clang(target, "-O1", "-c", RUNTIME / "runtime.c", "-o", path)
    return path


def instruction_count(mir: Path) -> int:
    return sum(not _NO_INSTRUCTION.match(line) for body in _BODY.findall(mir.read_text()) for line in body.splitlines())


def code_bytes(code: Path) -> int:
    return sum(map(int, re.findall(r"^\.text\S*\s+(\d+)", output("llvm-size-22", "-A", code), re.M)))


class Trial:
    """One program through one job, once with LLVM's passes and once with mirtool's."""

    def __init__(self, job: str, target: str, source: str, folder: Path) -> None:
        self._job, self._target, self._source, self._folder = job_on(job, target), target, source, folder
        self._is_gpu = TARGETS[target].is_gpu
        self._given, self._ours, self._theirs = (folder / f"{name}.mir" for name in ("input", "mirtool", "llvm"))
        random, wave = Random(source), range(64 if target.startswith("gfx9") else 32)
        self._arguments = [[random.getrandbits(random.choice([3, 8, 32, 32])) for _ in wave] for _ in range(3)]

    def expected(self) -> object:
        """What the program does, or None if LLVM alone fails on it."""
        (self._folder / "program.c").write_text(self._source)
        ir = self._folder / "program.ll"
        ir.write_text(compiled(self._source, self._target))
        try:
            self._llc(self._job.stop, ir, "-o", self._given)
            self._llc(f"-run-pass={self._job.llvm_passes}", self._given, "-o", self._theirs)
            code = self._finish(self._theirs)
            return self._on_host() if self._is_gpu else self._execute(code, LLVM_SECONDS)
        except subprocess.SubprocessError:
            return None

    def check(self, expected: object) -> Counter[str]:
        """The sizes on both sides. Raises `Fault` unless mirtool's program does the same."""
        try:
            output(*MIRTOOL, "opt", "-j1", f"--passes={self._job.passes}", self._given, "-o", self._ours)
        except subprocess.CalledProcessError as error:
            raise Fault("refused", error) from None
        try:
            code = self._finish(self._ours)
            result = self._interpret() if self._is_gpu else self._execute(code, MIRTOOL_SECONDS)
        except subprocess.SubprocessError as error:
            raise Fault("miscompiled", error) from None
        if result != expected:
            raise Fault("miscompiled", f"it gives {result!r:.200}, not {expected!r:.200}")
        return Counter(
            our_instructions=instruction_count(self._ours),
            their_instructions=instruction_count(self._theirs),
            our_bytes=code_bytes(code),
            their_bytes=code_bytes(self._theirs.with_suffix(".o")),
        )

    def _llc(self, *words: object) -> None:
        output("llc-22", *self._job.options.split(), *words)

    def _finish(self, mir: Path) -> Path:
        self._llc(self._job.start, "-verify-machineinstrs", "-filetype=obj", mir, "-o", mir.with_suffix(".o"))
        return mir.with_suffix(".o")

    def _execute(self, code: Path, seconds: float) -> str:
        program = code.with_suffix("")
        output("ld.lld-22", "-static", code, runtime(self._target, self._folder.parent), "-o", program)
        return output(*TARGETS[self._target].emulator.split(), program, timeout=seconds, folder=self._folder)

    def _on_host(self) -> list[int]:
        calls = "".join(f'printf("%u\\n", f({a}u, {b}u, {c}u));' for a, b, c in zip(*self._arguments, strict=True))
        source, program = f"#include <stdio.h>\n{self._source}int main(void) {{ {calls} }}", self._folder / "host"
        output("clang-22", "-w", "-ffp-contract=off", "-x", "c", "-", "-lm", "-o", program, given=source)
        return [int(line) for line in output(program).split()]

    def _interpret(self) -> object:
        allocated = self._folder / "allocated.mir"
        self._llc(self._job.start, "-stop-before=prologepilog", self._ours, "-o", allocated)
        inputs = [f"--set=vgpr{n}={','.join(map(str, values))}" for n, values in enumerate(self._arguments)]
        return json.loads(output(*MIRTOOL, "run", allocated, "--function=f", "--json", *inputs))["registers"]["vgpr0"]


def generator(job: str, target: str, turn: int) -> Callable[[int], str]:
    kinds = (lanes,) if TARGETS[target].is_gpu else CPU_PROGRAMS.get(job, (csmith, arithmetic))
    return kinds[turn % len(kinds)]


def tally(job: str, targets: list[str], options: argparse.Namespace, scratch: Path) -> Counter[str]:
    total: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.count * SEEDS_PER_PROGRAM):
        target = targets[seed % len(targets)]
        folder = scratch / f"{job}-{target}-{seed}"
        folder.mkdir()
        trial = Trial(job, target, generator(job, target, seed // len(targets))(seed), folder)
        if (expected := trial.expected()) is None:
            continue
        try:
            total += trial.check(expected)
        except Fault as fault:
            total[fault.kind] += 1
            kept = shutil.move(folder, tempfile.mkdtemp(prefix="mirtool-"))
            print(f"{kept}: {fault}", file=sys.stderr)
        total["programs"] += 1
        if total["programs"] == options.count:
            return total
    raise ValueError(f"{job}: LLVM alone compiles and runs only {total['programs']} programs; are qemu and lld there?")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOB_TARGETS)}")
    parser.add_argument("--target", action="append", choices=TARGETS, help="take only these of a job's targets")
    parser.add_argument("--count", type=int, default=10, help="programs for each job (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="the first seed (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOB_TARGETS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    chosen = {
        job: targets
        for job in options.jobs or JOB_TARGETS
        if (targets := [target for target in JOB_TARGETS[job] if target in (options.target or TARGETS)])
    }
    if options.count < 1 or not chosen:
        parser.error("that leaves no program to compile")
    print(table_head("Job", "Targets", "Programs", "Miscompiled", "Refused", "Instructions", "Code bytes"), flush=True)
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        for job, targets in chosen.items():
            total = tally(job, targets, options, Path(scratch))
            counts = [total[kind] for kind in ("programs", "miscompiled", "refused")]
            sizes = [(total[f"our_{size}"], total[f"their_{size}"]) for size in ("instructions", "bytes")]
            ratios = [f"{ours / theirs:.3f}x" if theirs else "-" for ours, theirs in sizes]
            print(table_row(f"`{job}`", ", ".join(targets), *counts, *ratios), flush=True)
            faults += total["miscompiled"] + total["refused"]
    return int(faults > 0)


if __name__ == "__main__":
    run_tool(main)
