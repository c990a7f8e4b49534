"""Compiles LLVM IR with `mirtool llc` and with plain `llc-22 -O2`, and prints the finished GPU code's costs as ratios.

An INPUT is a file of IR, or:
  libclc          the scalar functions of the OpenCL library
  PATH/ocml.bc    AMD's maths library, as Triton and ROCm ship it; it is first optimized as in a HIP compile

A function is hurt if it has more instructions, more scratch, lower occupancy or another block of 8 VGPRs. It is helped
if it has fewer instructions or fewer vector ALU instructions. A dual issue counts once. Time is processor time.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import workloads
from toolchain import MIRTOOL, cpu_seconds, run_tool

ROW = "{:<20} {:>9} {:>12} {:>10} {:>7} {:>6} {:>5} {:>9} {:>6}"
_FUNCTION = re.compile(r"^([\w.$]+): +; @.*?^; ScratchSize: \d+\n(?:;.*?\n)*", re.S | re.M)
_OPCODE = re.compile(r"^\t((?:[sv]|ds|t?buffer|global|flat|scratch|image)_\w+)", re.M)
_VGPR_BLOCK = 8


class Cost(NamedTuple):
    opcodes: Counter[str]
    size: int
    vgprs: int
    scratch: int
    occupancy: int  # 0 unless it is a kernel

    @property
    def instructions(self) -> int:
        return self.opcodes.total()

    @property
    def vector(self) -> int:
        return sum(count for opcode, count in self.opcodes.items() if opcode.startswith("v_"))


def costs(assembly: str) -> dict[str, Cost]:
    return {found[1]: _cost(found[0]) for found in _FUNCTION.finditer(assembly)}


def _cost(function: str) -> Cost:
    labels = ("codeLenInByte =", "NumVgprs:", "ScratchSize:", "Occupancy:")
    stated = (int(found[1]) if (found := re.search(rf"^; {label} (\d+)", function, re.M)) else 0 for label in labels)
    return Cost(Counter(_OPCODE.findall(function)), *stated)


def harm(new: Cost, old: Cost) -> list[str]:
    worse = {
        "instructions": new.instructions > old.instructions,
        "scratch": new.scratch > old.scratch,
        "occupancy": new.occupancy < old.occupancy,
        "vgprs": -new.vgprs // _VGPR_BLOCK < -old.vgprs // _VGPR_BLOCK,
    }
    return [f"{field} {getattr(old, field)} -> {getattr(new, field)}" for field, is_worse in worse.items() if is_worse]


def compiled(command: list[str], ir: Path, cpu: str, output: Path) -> tuple[dict[str, Cost], float]:
    start = cpu_seconds()
    flags = ["-O2", f"-mcpu={cpu}", str(ir), "-o", str(output)]
    sys.stderr.write(subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stderr)
    seconds = cpu_seconds() - start
    return costs(output.read_text()), seconds


def report(source: str, cpu: str, folder: Path, options: argparse.Namespace) -> None:
    name = f"{Path(source).stem.removesuffix(f'-{cpu}')}-{cpu}"
    ir = folder / f"{name}.input.ll"
    ir.write_text(workloads.sampled(workloads.library(source, cpu), options.every))
    ours = [*MIRTOOL, "llc", "--llc=llc-22", *shlex.split(options.flags)]
    old, their_seconds = compiled(["llc-22"], ir, cpu, folder / f"{name}.llc.s")
    new, our_seconds = compiled(ours, ir, cpu, folder / f"{name}.mirtool.s")
    if not old or new.keys() != old.keys():
        raise ValueError(f"{name}: the two compilers did not emit the same GPU functions")
    ratios = (
        f"{sum(getattr(each, field) for each in new.values()) / (total or 1):.3f}x"
        for field in ("instructions", "vector", "size")
        for total in [sum(getattr(each, field) for each in old.values())]
    )
    helped = sum(
        new[each].instructions < was.instructions or new[each].vector < was.vector for each, was in old.items()
    )
    hurt = {each: found for each in old if (found := harm(new[each], old[each]))}
    waves = sum(each.occupancy for each in old.values())
    occupancy = f"{sum(each.occupancy for each in new.values()) / waves:.3f}x" if waves else "-"
    print(ROW.format(name, len(old), *ratios, helped, len(hurt), occupancy, f"{our_seconds / their_seconds:.1f}x"))
    for function, found in hurt.items():
        print(f"  hurt: {function}: {', '.join(found)}")
    was, now = (sum((each.opcodes for each in side.values()), Counter[str]()) for side in (old, new))
    for opcode, _ in ((was - now) + (now - was)).most_common(options.opcodes):
        print(f"  {opcode:<28} {was[opcode]:>6} -> {now[opcode]:>6}")
    sys.stdout.flush()


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", default=["libclc"])
    parser.add_argument("--mcpu", default="gfx90a,gfx1100", help="the GPUs, with commas between (%(default)s)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth function, and its callees")
    parser.add_argument("--flags", default="", help="more options for `mirtool llc`, as in --flags=--equiv")
    parser.add_argument("--opcodes", type=int, default=0, metavar="N", help="list the N counts that changed most")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the IR and both assembly files there")
    options = parser.parse_args(arguments)
    if options.every < 1:
        parser.error("--every must be at least 1")
    return options


def main(arguments: list[str]) -> None:
    options = parse_options(arguments)
    print(
        ROW.format("input", "functions", "instructions", "vector ALU", "bytes", "helped", "hurt", "occupancy", "time")
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for source in options.inputs:
            for cpu in options.mcpu.split(","):
                report(source, cpu, folder, options)


if __name__ == "__main__":
    run_tool(lambda: main(sys.argv[1:]))
