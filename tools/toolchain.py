"""What the tools share: the targets, the jobs that both mirtool and llc can do, and running LLVM's programs."""

import os
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

MIRTOOL = (sys.executable, "-m", "mirtool")
RUNTIME = Path(__file__).resolve().parent / "runtime"
SCALAR_C = ("-w", "-fno-pic", "-fno-vectorize", "-fno-slp-vectorize")
FREESTANDING_C = (*SCALAR_C, "-ffreestanding", "-fno-stack-protector", f"-I{RUNTIME}", "-I/usr/include/csmith")


class Target(NamedTuple):
    clang: str
    llc: str = ""
    emulator: str = ""
    exit_call: str = ""  # ends the process with the code in the first argument; a GPU has none

    @property
    def is_gpu(self) -> bool:
        return not self.exit_call


TARGETS = {
    # MIR does not record that a function pushes its calls' arguments.
    "x86-64": Target("--target=x86_64-linux-gnu", "-no-x86-call-frame-opt", "", "mov $60, %eax; syscall"),
    # Nor does it record the size of a jump table's entries.
    "aarch64": Target(
        "--target=aarch64-linux-gnu", "-aarch64-min-jump-table-entries=1000000", "qemu-aarch64", "mov x8, 93; svc 0"
    ),
    "riscv64": Target(
        "--target=riscv64-linux-gnu -march=rv64gc", "-mattr=+m,+a,+f,+d,+c", "qemu-riscv64", "li a7, 93; ecall"
    ),
    "hexagon": Target(
        "--target=hexagon-unknown-linux-musl -mv67 -G0",
        "-mcpu=hexagonv67 -hexagon-small-data-threshold=0",
        "qemu-hexagon",
        "r6 = #93; trap0(#1)",
    ),
    "gfx90a": Target("--target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib", "-mcpu=gfx90a"),
    "gfx1100": Target("--target=amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib", "-mcpu=gfx1100"),
}


class Job(NamedTuple):
    passes: str
    llvm_passes: str
    options: str = "-O2"
    resume: str = ""  # where llc goes on, if not after the last of its passes

    @property
    def stop(self) -> str:
        return f"-stop-before={self.llvm_passes.split(',')[0]}"

    @property
    def start(self) -> str:
        return self.resume or f"-start-after={self.llvm_passes.split(',')[-1]}"


_GLOBAL_ISEL = "-O2 -global-isel -global-isel-abort=1"
_FOLD = "si-fold-operands,dead-mi-elimination"
_LEAVE_SSA = "phi-node-elimination,twoaddressinstruction"
JOBS = {
    "fold": Job("fold,dce", _FOLD, resume="-start-after=si-fold-operands,1"),
    "fold-lower-cf": Job(
        "fold,lower-cf",
        f"{_FOLD},phi-node-elimination,si-lower-control-flow",
        resume="-start-before=twoaddressinstruction",
    ),
    "bit-simplify": Job("bit-simplify", "hexagon-bit-simplify"),
    "domain-fix": Job("domain-fix", "x86-execution-domain-fix"),
    "tail-dup": Job("tail-dup", "early-tailduplication"),
    "two-address": Job("phi-elim,two-address", _LEAVE_SSA),
    "regalloc-fast": Job("phi-elim,two-address,regalloc-fast", f"{_LEAVE_SSA},regallocfast", "-O0"),
    "translate": Job("translate", "irtranslator", _GLOBAL_ISEL),
    "combine": Job("combine", "{back_end}-prelegalizer-combiner", _GLOBAL_ISEL),
    "legalize": Job("legalize", "legalizer", _GLOBAL_ISEL),
    "regbank-select": Job("regbank-select", "regbankselect", _GLOBAL_ISEL),
    "select": Job("select", "instruction-select", _GLOBAL_ISEL),
    "whole-chain": Job(
        "translate,combine,legalize,regbank-select,select,phi-elim,two-address,regalloc-fast",
        "irtranslator,{back_end}-prelegalizer-combiner,legalizer,regbankselect,instruction-select,finalize-isel,"
        f"{_LEAVE_SSA},regallocfast",
        _GLOBAL_ISEL.replace("-O2", "-O0"),
        "-start-before=prologepilog",
    ),
}


def job_on(name: str, target: str) -> Job:
    """The job with the target's own pass names and options."""
    job, back_end = JOBS[name], "amdgpu" if TARGETS[target].is_gpu else target.replace("riscv64", "riscv")
    return job._replace(
        llvm_passes=job.llvm_passes.format(back_end=back_end), options=f"{job.options} {TARGETS[target].llc}"
    )


def output(*command: object, given: str = "", timeout: float | None = None, folder: Path | None = None) -> str:
    """What the command prints. Raises `SubprocessError` if it fails."""
    words = [str(word) for word in command]
    environment = {**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}  # or each crash of llc takes seconds
    return subprocess.run(
        words, input=given, capture_output=True, text=True, check=True, timeout=timeout, cwd=folder, env=environment
    ).stdout


def cpu_seconds() -> float:
    """Of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table_head(*titles: str) -> str:
    """In Markdown, as docs/benchmarks.md has it."""
    return f"{table_row(*titles)}\n{table_row(*['---'] * len(titles))}"


def run_tool(main: Callable[[], int | None]) -> NoReturn:
    """A command that fails, or a missing program, ends the tool with a message."""
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(map(str, error.cmd))} failed:\n{(error.stderr or '')[-2000:]}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
