"""Hunts for a false "yes" from `mirtool equiv`, with llc and a real run as the judge.

A seeded C function is compiled up to a stage, and one field of the MIR is changed. llc finishes the mutant, and it is
run: on the host, under qemu, or for a GPU on mirtool's interpreter. If it behaves differently, `equiv` must not say
`proved` or `tested`. Besides, no stage of llc's own output may differ from the one before it.

    python tools/mutants.py [--target NAME] [--stage NAME] [--change NAME] [--count 40] [--seed 0]
    python tools/mutants.py FILE.mir ...    (the share of faults caught in given files: see file_mutants.py)
"""

from __future__ import annotations

import argparse
import difflib
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from random import Random

import file_mutants
from field_changes import CHANGES
from toolchain import TARGETS, output

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.selection import TargetFlags

STAGES = {
    "generic": "after=irtranslator",
    "legalized": "after=legalizer",
    "selected": "after=finalize-isel",
    "two-address": "after=twoaddressinstruction",
    "allocated": "before=prologepilog",
    "framed": "after=prologepilog",
    "finished": "before=livedebugvalues",
}
GENERIC_STAGES = ("generic", "legalized")
PROOF_SECONDS = 0.2
WAVES = 4

# The sums stay live across the call, so they fill the callee-saved registers. The exit code is a checksum of all.
CALLER = """
typedef unsigned u32;
u32 f(u32, u32, u32, u32 *), counter, trace, cells[8];
__attribute__((noinline)) u32 outside(u32 x, u32 *p) { trace = trace * 31 + x + *p + counter; *p ^= x; return trace; }
void leave(u32);
__asm__(".text\\n.globl leave\\nleave: EXIT");
void _start(void) {
  u32 x = 1, s = 0, t = 1, u = 2, v = 3, w = 4, y = 5, z = 6;
  for (u32 i = 0; i < 400; i++, x = x * 1664525 + 1013904223) {
    s = s * 33 + f(x >> (i & 31), x * x >> (i >> 2 & 31), i & 1 ? i : -x, cells) + cells[i & 7];
    s ^= s >> 15, t += s * z, u ^= t + i, v += u >> 3, w ^= v * 5, y += w ^ s, z += y >> 1;
  }
  leave((s + t + u + v + w + y + z + trace + counter) * 2654435761u >> 24);
}
"""


def program(random: Random, is_gpu: bool) -> str:
    """`f`, with a branch, a loop, memory and a stack object; on a CPU also globals and a call."""

    def value() -> str:
        x, y = random.sample("abc", 2)
        number, shift = random.randrange(1, 300), random.randrange(1, 31)
        forms = [f"{x} + {y}", f"{x} * {y}", f"{x} - {number}", f"{x} >> {shift} ^ {y}", f"(int){x} >> {shift}"]
        return random.choice([*forms, f"{x} < {y} ? {x} : {number}", f"(short){x} | {y} << {shift}"])

    steps = [
        f"if (a & {1 << random.randrange(4)}) {{ p[1] = {value()}; b ^= {value()}; }} else c += p[2];",
        f"for (u32 i = b & 3; i; i--) a += ({value()}) ^ i;",
        f"p[3] = {value()}; c ^= p[a & 3];",
        "{ volatile u32 own[2]; own[0] = a; own[1] = c; b += own[b & 1]; }",
        *([] if is_gpu else ["{ u32 own = b; counter += table[c & 3]; a += outside(c, &own); b ^= own; }"]),
    ]
    random.shuffle(steps)
    space = "__attribute__((address_space(1)))" if is_gpu else ""
    return (
        "typedef unsigned u32; extern u32 counter; u32 outside(u32, u32 *);\n"
        "static const u32 table[4] = {3, 141, 59, 26};\n"
        f"u32 f(u32 a, u32 b, u32 c, {space} u32 *p) {{ {' '.join(steps)} return a + (b ^ c); }}\n"
    )


def _output(command: str, text: str = "") -> str:
    return output(*command.split(), given=text, timeout=10)


def _function(text: str) -> Function:
    return read_function(*select_tasks(read_module(text), TargetFlags())[0])


class Subject:
    """One program on one target."""

    def __init__(self, name: str, seed: int, folder: Path) -> None:
        self.name, self._target, self._seed, self._folder = name, TARGETS[name], seed, folder
        self._is_gpu = self._target.is_gpu
        self._clang = f"clang-22 {self._target.clang} -O2 -fno-pic -fno-unroll-loops -fno-vectorize -x c -"
        self._ir = _output(f"{self._clang} -S -emit-llvm -o -", program(Random(seed), self._is_gpu))
        self.stages = [stage for stage in STAGES if name != "hexagon" or stage not in GENERIC_STAGES]
        self._texts: dict[str, str] = {}
        self._behaviours: dict[str, object] = {}

    def _llc(self, stage: str) -> str:
        selector = "-global-isel" if stage in GENERIC_STAGES else ""
        return f"llc-22 -O2 -disable-symbolication {self._target.llc} {selector} -o -"

    def text(self, stage: str) -> str:
        if stage not in self._texts:
            self._texts[stage] = _output(f"{self._llc(stage)} -stop-{STAGES[stage]}", self._ir)
        return self._texts[stage]

    @cached_property
    def _caller(self) -> Path:
        path = self._folder / f"caller-{self.name}.o"
        _output(f"{self._clang} -mstackrealign -c -o {path}", CALLER.replace("EXIT", self._target.exit_call))
        return path

    def behaviour(self, stage: str, text: str) -> object:
        """What the finished code does. Raises `SubprocessError` if there is no such code."""
        resume = f"{self._llc(stage)} -x mir -start-{STAGES[stage]}"
        if self._is_gpu:
            return self._on_interpreter(
                text if stage == "finished" else _output(f"{resume} -stop-{STAGES['finished']}", text)
            )
        code, executable = self._folder / "f.o", self._folder / "program"
        _output(f"{resume.replace('-o -', f'-o {code}')} -filetype=obj", text)
        key = code.read_bytes().hex()
        if key not in self._behaviours:
            _output(f"ld.lld-22 -static {self._caller} {code} -o {executable}")
            command = [*self._target.emulator.split(), executable]
            try:
                self._behaviours[key] = subprocess.run(
                    command, capture_output=True, timeout=1, cwd=self._folder
                ).returncode
            except subprocess.TimeoutExpired:
                self._behaviours[key] = "endless"
        return self._behaviours[key]

    def _on_interpreter(self, text: str) -> object:
        key = text[text.index("\nbody:") :]
        if key not in self._behaviours:
            function, random = _function(text), Random(self._seed)
            lanes = range(function.machine.wave_size)
            self._behaviours[key] = runs = []
            for wave in range(WAVES):
                inputs = {f"$vgpr{n}": [random.getrandbits(random.choice([3, 9, 32])) for _ in lanes] for n in range(3)}
                inputs |= {"$vgpr3": [64 * lane for lane in lanes], "$vgpr4": [7], "$sgpr32": [4096]}
                runs.append(file_mutants.behaviour(function, inputs, wave, 2))
        return self._behaviours[key]

    def false_alarms(self) -> Iterator[str]:
        for old, new in pairwise(self.stages):
            verdict = compare(_function(self.text(old)), _function(self.text(new)), proof_seconds=0)
            if verdict.kind == "differs":
                yield f"{self.name}: llc's {new} code differs from its {old} code: {verdict.detail}"

    def false_yeses(self, stage: str, changes: Sequence[str], count: int, tally: Counter[str]) -> Iterator[str]:
        text, random = self.text(stage), Random(f"{self._seed} {self.name} {stage}")
        original, expected = _function(text), self.behaviour(stage, text)
        if expected in ("endless", [None] * WAVES) or (isinstance(expected, int) and expected < 0):
            tally["stages whose original does not run"] += 1
            return
        for change in random.sample([*changes] * (count // len(changes) + 1), count):
            mutant = CHANGES[change](text, random)
            if mutant in (None, text):
                continue
            try:
                changed = _function(mutant)
                is_harmless = self.behaviour(stage, mutant) == expected
            except (MirError, subprocess.SubprocessError):
                tally["refused"] += 1
                continue
            kind = "harmless" if is_harmless else compare(original, changed, proof_seconds=PROOF_SECONDS).kind
            tally[kind] += 1
            if kind in ("proved", "tested"):
                lines = [*difflib.unified_diff(text.splitlines(), mutant.splitlines(), n=0, lineterm="")][2:]
                yield "\n".join([f"{self.name}, {stage}, {change}: {kind}, but it runs differently", *lines])


def main() -> None:
    if any(word.endswith(".mir") for word in sys.argv[1:]):
        return file_mutants.main()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--stage", action="append", choices=STAGES)
    parser.add_argument("--change", action="append", choices=CHANGES)
    parser.add_argument("--count", type=int, default=40, help="changes tried for each target and stage")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    has_faults = False
    for name in arguments.target or TARGETS:
        tally: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(name, arguments.seed, Path(folder))
            stages = [stage for stage in subject.stages if stage in (arguments.stage or STAGES)]
            hunts = [
                subject.false_yeses(stage, arguments.change or [*CHANGES], arguments.count, tally) for stage in stages
            ]
            for hunt in hunts if arguments.stage else [subject.false_alarms(), *hunts]:
                for fault in hunt:
                    has_faults = True
                    print(fault, flush=True)
        print(f"{name}: {', '.join(f'{count} {kind}' for kind, count in sorted(tally.items()))}", flush=True)
    sys.exit(has_faults)


if __name__ == "__main__":
    main()
