"""Whatever is done to a valid file, every command ends with a result or a located error.

For a longer search, set MUTATION_SEED and MUTATION_ROUNDS, and MUTATION_FILES to a pattern for other files. Each names
its target in its first RUN line. The mutant that fails stays in the test's temporary folder.
"""

import glob
import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest
from cli_support import write
from mutations import Mutator
from support import ROOT, cli, function_text

from mirtool.cli.analyses import ANALYSES
from mirtool.pipeline.registry import pass_names

SEED = os.environ.get("MUTATION_SEED", "0")
ROUNDS = int(os.environ.get("MUTATION_ROUNDS", "4"))
PATIENCE = 20  # seconds of CPU time, after which a command is taken to hang

OWN_FILES = [
    *sorted(ROOT.glob("tests/dialects/*.mir")),
    *(ROOT / f"tests/golden/{name}.mir" for name in ("lower-cf", "lower-cf.golden", "lower-indirect", "phi-elim")),
    ROOT / "examples/brighten-gfx90a.mir",
]
FILES = [Path(path).resolve() for path in sorted(glob.glob(os.environ.get("MUTATION_FILES", "")))] or OWN_FILES

PIPELINES = [*pass_names(), "fold,lower-cf", "combine,legalize,regbank-select"]  # values of --passes
COMMANDS = [
    "verify mutant.mir --strict",
    "run mutant.mir --steps=500 --trace",
    "run mutant.mir --steps=500 --model --json",
    "equiv valid.mir mutant.mir --proof-seconds=0.05",
    "equiv mutant.mir valid.mir --proof-seconds=0.05",
    "diff valid.mir mutant.mir",
    "check checked.mir --update",
    "cfg mutant.mir",
    "fmt mutant.mir --simplify --renumber",
    *(f"analyze {analysis} mutant.mir" for analysis in ANALYSES),
    "opt mutant.mir --passes=dce --verify-each --report=report.html",
    *(f"opt mutant.mir --passes={passes}" for passes in PIPELINES),
]
# These are about the file as a whole.
WITHOUT_PLACE = "functions could be meant|is not MIR|no function|no RUN"


@contextmanager
def time_limit():
    def give_up(*_):
        pytest.fail(f"still running after {PATIENCE} s")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def target_of(text):
    """As flags, so that a mutant keeps its target whatever becomes of its RUN line or its module."""
    run_line = re.search(r"RUN:.*|$", text)[0]
    flags = [f"-{flag}" for flag in re.findall(r"-m(?:triple|cpu|attr)=[\w+,.-]+", run_line)]
    return flags or ([] if "target triple" in text else ["--mcpu=gfx90a"])


def write_files(valid, mutant):
    write(Path("valid.mir"), valid)
    write(Path("mutant.mir"), mutant)
    run_line = " ".join(["# RUN: mirtool opt %s", *target_of(valid), "| FileCheck %s\n"])
    write(Path("checked.mir"), run_line + re.sub(r"(?m)^# RUN:.*\n", "", mutant))


def assert_ends_well(command, target):
    with time_limit():
        result = cli(*command.split(), *target)
    assert result.exit_code in (0, 1, 2, 3), result.stderr
    if result.exit_code == 2:
        assert re.search(rf"\.mir:\d+:\d+: error: |{WITHOUT_PLACE}", result.stderr), result.stderr
    return result


@pytest.mark.parametrize("path", OWN_FILES, ids=lambda path: path.stem)
def test_the_files_are_valid_before_they_are_mutated(path):
    result = cli("verify", path, *target_of(path.read_text()))
    assert (result.exit_code, result.stderr) == (0, "")


def test_most_mutants_differ_and_still_parse():
    texts = [path.read_text() for path in OWN_FILES] * 10
    mutants = [(text, Mutator(Random(seed)).mutate(text)) for seed, text in enumerate(texts)]
    useful = [
        new
        for old, new in mutants
        if new != old and cli("fmt", *target_of(old), input=new.encode(errors="replace")).exit_code == 0
    ]
    assert len(useful) > len(mutants) / 2


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_outcome_is_a_result_or_a_located_error(path, turn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valid = path.read_text(errors="surrogateescape")
    write_files(valid, Mutator(Random(f"{SEED} {path.name} {turn}")).mutate(valid))
    for command in COMMANDS:
        assert_ends_well(command, target_of(valid))


# What longer searches have found, each in several forms.
MISFITS = [
    ("aarch64", "%0:_(s0) = IMPLICIT_DEF"),
    ("aarch64", "%0:_(<2 x s0>) = COPY $x0"),
    ("aarch64", "%0:_(s65535) = G_CONSTANT i65535 -1"),
    ("aarch64", "%0:_(<65535 x s65535>) = IMPLICIT_DEF"),
    ("aarch64", "%0:_(<65535 x s64>) = G_LLROUND %1:_(<65535 x s64>)"),
    ("amdgcn", "%0.sub31:vreg_64 = COPY $vgpr0"),
    ("amdgcn", "%0:vreg_64 = REG_SEQUENCE $vgpr0, %subreg.sub31"),
    ("amdgcn", "%0:vgpr_32 = EXTRACT_SUBREG $vgpr0, %subreg.sub1"),
    ("amdgcn", "%0:_(s32) = G_AMDGPU_BUFFER_LOAD %1:_(s128), %2:_(s32), %2, %1, 0, 0, 0 :: (load (s32))"),
    ("riscv64", "%0:_(s16) = G_FCVT_W_RV64 %1:_(s32), 1"),
    ("riscv64", "%0:_(s16) = G_SLLW %1:_(s16), %1"),
]


@pytest.mark.parametrize(("triple", "line"), MISFITS)
def test_widths_that_do_not_fit_are_refused(triple, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = [f"--mtriple={triple}"]
    valid, mutant = (f"# RUN: mirtool opt %s {target[0]}\n{function_text(code)}" for code in ("KILL $noreg", line))
    write_files(valid, mutant)
    assert "mutant.mir:7:5: error: cannot run" in cli("run", "mutant.mir").stderr
    for command in COMMANDS:
        assert_ends_well(command, target)


@pytest.mark.parametrize("passes", ["fold", "combine", "bit-simplify", "legalize"])
@pytest.mark.parametrize(
    "line",
    [
        "%1:_(s64) = COPY",
        "%1:_(s64) = COPY 0",
        "%1:_(s64) = COPY !DIExpression()",
        "%1:_(s64) = G_SEXT_INREG %0, %bb.0",
        "%1:_(s64) = G_INTRINSIC %0, 5",
    ],
)
def test_a_pass_that_trips_over_malformed_code_names_the_line(passes, line, tmp_path):
    path = tmp_path / "in.mir"
    code = f"liveins: $x10\n%0:_(s64) = COPY $x10\n{line}\n%2:_(s64) = G_ADD %1, %0\n$x10 = COPY %2\nPseudoRET"
    write(path, function_text(code))
    result = cli("opt", path, "--mtriple=riscv64", f"--passes={passes}")
    assert result.exit_code == 0 or re.search(r"in\.mir:8:\d+: error: ", result.stderr), result.stderr
