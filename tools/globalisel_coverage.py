"""Measures how much of libclc goes through `legalize`, `regbank-select` and then llc's instruction selection.

Only the functions that llc's own GlobalISel compiles count. Needs LLVM 22 and libclc.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import workloads

from mirtool.pipeline.files import select_tasks
from mirtool.pipeline.registry import parse_passes
from mirtool.pipeline.runner import Pipeline, run_task
from mirtool.syntax import read_module
from mirtool.targets.selection import TargetFlags

GOAL = 0.9

_FALLBACK = re.compile(r"Instruction selection used fallback path for (\S+)")
_REMARK = re.compile(r"remark: \S+ (.*) \(in function: (\S+)\)")
_CRASH_PLACE = re.compile(r"- function: +(\S+)|on function '@([^']+)'")
_SELECTED = re.compile(r"^selected: +true\nfailedISel: +false$", re.M)
_CRASH_CAUSE = re.compile(r"\*\*\* Bad machine code: .*(?:\n- .*)*|LLVM ERROR: .*|Running pass '[^']*' on function")
_DOCUMENT = re.compile(r"^---\nname: +(\S+)\n.*?^\.\.\.\n", re.M | re.S)
_DEFINITION = re.compile(r"^  define [^@\n]*@([\w.$]+)", re.M)
# llc crashes on a function of the module that has no document, but passes over one that has failed.
_SKIPPED = "---\nname: {}\nfailedISel: true\nbody: |\n  bb.0:\n    S_ENDPGM 0\n...\n"
_SELECTION = ("-run-pass=amdgpu-regbank-combiner,instruction-select", "-pass-remarks-missed=gisel")


def llc(cpu: str, given: str, *flags: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    command = ["llc-22", "-O2", f"-mcpu={cpu}", "-global-isel", "-global-isel-abort=2", *flags]
    return subprocess.run(command, input=given, capture_output=True, text=True, check=check)


def split(mir: str) -> tuple[str, dict[str, str]]:
    """The embedded module, and each function's document."""
    return _DOCUMENT.sub("", mir), {found[1]: found[0] for found in _DOCUMENT.finditer(mir)}


def workload(cpu: str) -> tuple[str, dict[str, str]]:
    ir = workloads.from_libclc("libclc")
    refused = _FALLBACK.findall(llc(cpu, ir, "-stop-after=finalize-isel", "-o", "/dev/null").stderr)
    module, documents = split(llc(cpu, ir, "-stop-before=legalizer").stdout)
    return module, {name: text for name, text in documents.items() if name not in refused}


def run_passes(cpu: str, mir: str, passes: str, failures: dict[str, str]) -> str:
    """The documents of the functions that the passes took."""
    pipeline, done = Pipeline(parse_passes(passes)), []
    for task in select_tasks(read_module(mir), TargetFlags("", cpu, "")):
        outcome = run_task(pipeline, task)
        if outcome.error:
            failures[task.document.name] = f"mirtool: {outcome.error.message}"
        else:
            done.append(f"---\n{outcome.text}...\n")
    return "".join(done)


def select(cpu: str, mir: str, failures: dict[str, str]) -> None:
    """A function passes if llc prints it as selected. After a crash, llc starts again without the culprit."""
    module, documents = split(mir)
    while True:
        taken = {name: text for name, text in documents.items() if name not in failures}
        given = module + "".join(taken.get(name) or _SKIPPED.format(name) for name in _DEFINITION.findall(module))
        run = llc(cpu, given, "-x", "mir", "-verify-machineinstrs", *_SELECTION, check=False)
        if not run.returncode:
            break
        place, cause = _CRASH_PLACE.search(run.stderr), _CRASH_CAUSE.search(run.stderr)
        culprit = place and (place[1] or place[2])
        if culprit not in documents or culprit in failures or cause is None:
            sys.exit(f"llc failed, and named no function:\n{run.stderr[:2000]}")
        failures[culprit] = "llc: " + " ".join(re.sub(r"- (function|basic block):.*", "", cause[0]).split())
    reasons, printed = {name: reason for reason, name in _REMARK.findall(run.stderr)}, split(run.stdout)[1]
    for name in documents:
        if not _SELECTED.search(printed.get(name, "")):
            failures.setdefault(name, f"llc: {reasons.get(name, 'cannot select')}")


def print_causes(failures: dict[str, str], count: int) -> None:
    by_cause = defaultdict(list)
    for name, cause in failures.items():
        by_cause[re.sub(r"%\d+", "%_", cause.replace(name, "_"))].append(name)
    for cause, names in sorted(by_cause.items(), key=lambda pair: -len(pair[1]))[:count]:
        print(f"{len(names):5}  {cause}  (as in {names[0]})")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", default="gfx90a")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth function")
    parser.add_argument("--causes", type=int, default=15, metavar="N", help="how many causes of failure to print")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write before.mir and after.mir, for `equiv`")
    options = parser.parse_args()

    module, documents = workload(options.cpu)
    documents = dict(list(documents.items())[:: options.every])
    failures: dict[str, str] = {}
    after = module + run_passes(options.cpu, module + "".join(documents.values()), "legalize,regbank-select", failures)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        taken = (text for name, text in documents.items() if name not in failures)
        (options.keep / "before.mir").write_text(module + "".join(taken))
        (options.keep / "after.mir").write_text(after)
    select(options.cpu, after, failures)
    share = 1 - len(failures) / len(documents)
    print(f"{len(documents) - len(failures)} of {len(documents)} functions selected: {share:.1%}")
    print_causes(failures, options.causes)
    return int(share < GOAL)


if __name__ == "__main__":
    sys.exit(main())
