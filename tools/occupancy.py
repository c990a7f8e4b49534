"""Compares the occupancy of allocated code with llc's, on generated kernels or on IR files. Exits 1 if any differs.

llc prints `; Occupancy:` only for kernels. For other functions, the counts of registers in its assembly are compared.
"""

import argparse
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from mirtool.analysis.occupancy import occupancy, with_callees
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.selection import TargetFlags

GPUS = ("gfx900", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")
TRIPLE = "amdgcn-amd-amdhsa"
LAST_PASS = "branch-relaxation"


def kernel(number: int, gpu: str, rng: random.Random) -> str:
    """One that claims registers and LDS, and does nothing else."""
    size = rng.choice([64, 128, 192, 256, 256, 320, 512, 1024])
    most = 256 if size <= 256 else 60
    claims = [f"v{rng.randrange(rng.choice([24, most // 2, most]))}", f"s{rng.randrange(60, 96)}"]
    if gpu in ("gfx908", "gfx90a", "gfx942", "gfx950") and rng.random() < 0.5:
        claims.append(f"a{rng.randrange(most // 2)}")
    lds = rng.choice([1, rng.randrange(1, 12000), rng.randrange(1, 65536), 65536 // rng.randrange(1, 20)])
    attributes = f'"amdgpu-flat-work-group-size"="{rng.choice([1, 64, size])},{size}"'
    if rng.random() < 0.3:
        attributes += f' "amdgpu-waves-per-eu"="1,{rng.randrange(1, 17)}"'
    clobbers = ",".join(f"~{{{claim}}}" for claim in claims + ["vcc"] * rng.randrange(2))
    return f"""@lds{number} = internal addrspace(3) global [{lds} x i8] poison
define amdgpu_kernel void @k{number}() {attributes} {{
  store volatile i8 0, ptr addrspace(3) @lds{number}
  call void asm sideeffect "", "{clobbers}"()
  ret void
}}
"""


def compare(ir: str, gpu: str, llc: str) -> Counter[str]:
    def compiled(*flags: str) -> str:
        command = [llc, f"-mtriple={TRIPLE}", f"-mcpu={gpu}", *flags]
        return subprocess.run(command, input=ir, stdout=subprocess.PIPE, text=True, check=True).stdout

    listings = dict(re.findall(r"(?s)-- Begin function (\S+)(.*?)(?=-- Begin function|\Z)", compiled()))
    counts: Counter[str] = Counter()
    tasks = select_tasks(read_module(compiled(f"-stop-after={LAST_PASS}")), TargetFlags(TRIPLE, gpu))
    functions = {task.document.name: read_function(*task) for task in tasks}
    for function in functions.values():
        found = with_callees(function, 0, functions.get) or occupancy(function)
        if found is None or found.has_calls:
            counts["left out for calls"] += 1
            continue
        printed = {key: int(value) for key, value in re.findall(r"(?m)^; (\w+): (\d+)$", listings[function.name])}
        if "; Occupancy: " in listings[function.name] and "Occupancy" not in printed:
            counts["left out for a formula"] += 1
            continue
        ours = {"Occupancy": found.waves}
        if "Occupancy" not in printed:
            ours = {"NumVgprs": found.registers["vgpr"], "TotalNumSgprs": found.registers["sgpr"]}
            counts["as in the header"] += found.waves == int(function.info["occupancy"])
        is_equal = ours.items() <= printed.items()
        counts["equal" if is_equal else "different"] += 1
        if not is_equal:
            print(f"{gpu} {function.name}: {found}, but llc has {printed}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="LLVM IR; without any, kernels are generated")
    parser.add_argument("--gpu", action="append", help="may be repeated")
    parser.add_argument("--count", type=int, default=100, help="kernels for each GPU")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--llc", default="llc-22")
    options = parser.parse_args()
    rng, different = random.Random(options.seed), 0
    for gpu in options.gpu or GPUS:
        given = [path.read_text() for path in options.files]
        for ir in given or ["".join(kernel(number, gpu, rng) for number in range(options.count))]:
            counts = compare(ir, gpu, options.llc)
            different += counts["different"]
            print(gpu, ", ".join(f"{count} {what}" for what, count in counts.items()), flush=True)
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
