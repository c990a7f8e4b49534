"""Measures how often `mirtool equiv` confirms llc's own step from one stage to the next.

Each C file is compiled up to just before and just after a pass, and every function of the pair is compared. llc is
taken to be right, so the tool exits 1 on any `differs`.

    python tools/stage_verdicts.py FILE.c ... [--target NAME] [--pass NAME] [--include DIR] [--keep DIR]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

from mutants import TARGETS

CPUS = ("x86-64", "aarch64", "riscv64")
PASSES = {"instruction-select": ["-global-isel", "-global-isel-abort=2"], "prologepilog": []}
C_FLAGS = "-O2 -w -ffreestanding -fno-pic -fno-stack-protector -fno-vectorize -fno-slp-vectorize -S -emit-llvm"


def stages(source: Path, target: str, name: str, includes: list[str], folder: Path) -> list[Path]:
    """The MIR before and after the pass. Files that `folder` already has are used again."""
    module = folder / f"{source.stem}.{target}.ll"
    if not module.exists():
        flags = [*TARGETS[target].clang.split(), *C_FLAGS.split(), *(f"-I{each}" for each in includes)]
        subprocess.run(["clang-22", *flags, source, "-o", module], check=True)
    pair = [module.with_suffix(f".{name}.{side}.mir") for side in ("before", "after")]
    for side, path in zip(("before", "after"), pair, strict=True):
        if not path.exists():
            flags = ["-O2", *TARGETS[target].llc.split(), *PASSES[name], f"-stop-{side}={name}"]
            subprocess.run(["llc-22", *flags, module, "-o", path], check=True, capture_output=True)
    return pair


def verdicts(pair: list[Path], proof_seconds: str) -> Counter[str]:
    """Functions that GlobalISel gave up on have no body to compare, and are left out."""
    command = [sys.executable, "-m", "mirtool", "equiv", "--json", "-j1", "--proof-seconds", proof_seconds, *pair]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr)
    given_up = {text.split()[0] for text in pair[1].read_text().split("\nname:")[1:] if "failedISel:      true" in text}
    functions = [each for each in json.loads(done.stdout)["functions"] if each["name"] not in given_up]
    for each in functions:
        if each["verdict"] not in ("proved", "tested"):
            print(f"  {pair[1].name}: {each['name']}: {each['verdict']}: {each.get('reason') or each['detail']}")
    return Counter(each["verdict"] for each in functions)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--target", action="append", choices=CPUS)
    parser.add_argument("--pass", action="append", choices=PASSES, dest="passes")
    parser.add_argument("--include", action="append", default=[], help="a folder of C headers")
    parser.add_argument("--proof-seconds", default="2")
    parser.add_argument("--keep", type=Path, help="an existing folder for the MIR files")
    options = parser.parse_args()
    differences = 0
    with tempfile.TemporaryDirectory() as scratch:
        for target, name in product(options.target or CPUS, options.passes or PASSES):
            counts: Counter[str] = Counter()
            for source in options.sources:
                pair = stages(source, target, name, options.include, options.keep or Path(scratch))
                counts += verdicts(pair, options.proof_seconds)
            confirmed = counts["proved"] + counts["tested"]
            print(f"{target}, {name}: {confirmed} of {counts.total()} confirmed: {dict(counts)}", flush=True)
            differences += counts["differs"]
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
