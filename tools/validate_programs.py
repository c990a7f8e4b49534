"""Runs `mirtool validate` on many programs, and prints the verdicts and the CPU time for each of llc's passes.

The programs are Csmith's, C files, or IR files, which name their own target. Each `differs` is printed at once, with
its files. It is a fault of mirtool's or of llc's, and makes the tool exit 1, as does a program that fails.

    python tools/validate_programs.py --seeds 1-24 [--target NAME]... [--keep DIR]
    python tools/validate_programs.py FILE.c FILE.ll ... [--flags='-O2 -global-isel'] [--reasons]
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import random_programs
from toolchain import FREESTANDING_C, MIRTOOL, TARGETS, cpu_seconds, output, run_tool

from mirtool.checks.equivalence import KINDS

CPUS = ("x86-64", "aarch64", "riscv64")

Step = dict[str, Any]


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def programs(options: argparse.Namespace, folder: Path) -> Iterator[Path]:
    """IR files. The seeds take the targets in turn."""
    targets = options.target or CPUS

    def compiled(source: Path, target: str) -> Path:
        module = folder / f"{source.stem}.{target}.ll"
        flags = [*TARGETS[target].clang.split(), *(f"-I{each}" for each in options.include), *FREESTANDING_C]
        output("clang-22", *flags, "-O2", "-S", "-emit-llvm", source, "-o", module)
        return module

    for seed in options.seeds:
        source = folder / f"csmith-{seed}.c"
        source.write_text(random_programs.csmith(seed))
        yield compiled(source, targets[seed % len(targets)])
    for path in options.files:
        yield from (compiled(path, target) for target in targets) if path.suffix == ".c" else [path]


def validated(module: Path, options: argparse.Namespace, folder: Path) -> list[Step] | None:
    """None if it fails. The files of a difference go to a temporary folder inside `folder`."""
    command = [*MIRTOOL, "validate", "--json", *shlex.split(options.flags), str(module)]
    environment = {**os.environ, "TMPDIR": str(folder)}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout, env=environment)
    except subprocess.TimeoutExpired:
        print(f"{module}: no answer in {options.timeout} s", flush=True)
        return None
    if not done.stdout:
        print(f"{module}: {done.stderr.strip()}", flush=True)
        return None
    steps: list[Step] = json.loads(done.stdout)["steps"]
    for step in steps:
        if step["verdict"] == "differs":
            print(f"{module}: {step['pass']} on {step['function']} differs: {step['reason']}")
            print(f"  {step['before']}\n  {step['after']}", flush=True)
    return steps


def show(steps: list[Step], seconds: float, with_reasons: bool) -> None:
    passes: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        passes[step["pass"]].append(step)
    width = max(map(len, passes))
    print(f"{'pass':{width}}", *(f"{kind:>9}" for kind in KINDS), " s/step")
    for name, own in [*passes.items(), ("all", steps)]:
        counts = Counter(step["verdict"] for step in own)
        mean = sum(step["seconds"] for step in own) / len(own)
        print(f"{name:{width}}", *(f"{counts[kind]:9,}" for kind in KINDS), f"{mean:7.2f}")
    confirmed = sum(step["verdict"] in ("proved", "tested") for step in steps)
    print(f"{confirmed / len(steps):.1%} of {len(steps):,} steps confirmed")
    print(f"{seconds / len(steps):.2f} s of CPU a step, with llc's runs and start-up")
    if with_reasons:
        reasons = Counter(re.sub(r"\d[\d,]*", "N", step["reason"]) for step in steps if step["verdict"] == "unchecked")
        print(*(f"{count:6}  {reason}" for reason, count in reasons.most_common(30)), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seeds", type=seed_range, default=(), metavar="FIRST-LAST", help="of Csmith programs")
    parser.add_argument("--target", action="append", choices=TARGETS, help=f"for C; default: {', '.join(CPUS)}")
    parser.add_argument("--include", action="append", default=[], help="a folder of C headers")
    parser.add_argument("--flags", default="-O2", help="for mirtool validate and llc")
    parser.add_argument("--timeout", type=float, help="seconds for each program")
    parser.add_argument("--reasons", action="store_true", help="count the reasons for `unchecked`")
    parser.add_argument("--keep", type=Path, help="a folder for the programs, their steps as JSON, and the differences")
    options = parser.parse_args()
    if not (options.files or options.seeds):
        parser.error("give files or --seeds")
    steps: list[Step] = []
    seconds, failures = 0.0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for module in programs(options, folder):
                start = cpu_seconds()
                found = validated(module, options, folder if options.keep else Path(tempfile.gettempdir()))
                if found is None:
                    failures += 1
                    continue
                seconds += cpu_seconds() - start
                steps += found
                (folder / f"{module.stem}.json").write_text(json.dumps({"steps": found}))
        except KeyboardInterrupt:
            print("interrupted; these are the programs that were finished")
            failures += 1
    if steps:
        show(steps, seconds, options.reasons)
    return 1 if failures or any(step["verdict"] == "differs" for step in steps) else 0


if __name__ == "__main__":
    run_tool(main)
