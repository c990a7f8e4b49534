"""Each pass takes inputs that are deeper than the stack allows, and PHIs of many inputs."""

import inspect
import sys
from contextlib import contextmanager

import pytest
from support import ROOT, cli, interpret, optimize

from mirtool.analysis import liveness as liveness

sys.path.append(str(ROOT / "tools"))

from dialects import DIALECTS
from shapes import SHAPES, generate

FRAMES = 150
SIZE = 2 * FRAMES + 10  # a step of depth takes at most two of size
PIPELINES = {
    "amdgpu": "cse,bit-simplify,fold,dce,tail-dup<size=8>,live-vars,lower-indirect,phi-elim,lower-cf,two-address",
    "x86": "cse,dce,tail-dup<size=8>,phi-elim,two-address,live-vars,regalloc-fast",
    "x86-allocated": "domain-fix,tail-dup<size=8>,live-vars",
    "generic-riscv": "combine,bit-simplify,legalize,regbank-select",
    "generic-amdgpu": "legalize,regbank-select",
}


def target_of(dialect):
    return {field: getattr(DIALECTS[dialect], field) for field in ("triple", "cpu", "features")}


def assert_valid(text, dialect):
    triple, cpu, features = target_of(dialect).values()
    result = cli("verify", "-j1", f"--mtriple={triple}", f"--mcpu={cpu}", f"--mattr={features}", input=text)
    assert result.exit_code == 0, result.output


@contextmanager
def small_stack():
    """A lower limit lets a small input exceed it."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in ("functions", "uses")])
@pytest.mark.parametrize("dialect", PIPELINES)
def test_depth_needs_no_stack(dialect, shape):
    passes, target = PIPELINES[dialect], target_of(dialect)
    optimize(generate(shape, dialect, 10), passes, **target)  # importing is recursive
    before = generate(shape, dialect, SIZE if shape in ("diamonds", "loops", "phi") else SIZE // 2)
    with small_stack():
        after = optimize(before, passes, **target)
    assert_valid(after, dialect)


@pytest.mark.parametrize(
    ("dialect", "passes"),
    [
        ("amdgpu", "cse"),
        ("amdgpu", "bit-simplify"),
        ("amdgpu", "tail-dup<size=8>"),
        ("amdgpu", "tail-dup<size=8;no-bypass>"),
        ("generic-amdgpu", "combine"),
        ("generic-amdgpu", "legalize,regbank-select"),
    ],
)
def test_a_wide_phi_keeps_the_value_of_each_edge(dialect, passes):
    target = target_of(dialect)
    before = generate("phi", dialect, 80)
    after = optimize(before, passes, **target)
    assert after != before
    assert_valid(after, dialect)
    for case in (0, 1, 2, 3, 36, 37, 38, 39, 40):
        old, new = (interpret(text, {"$sgpr4": case}, **target).results["$vgpr0"] for text in (before, after))
        assert old.numbers(64) == new.numbers(64)


@pytest.mark.parametrize("shape", ["diamonds", "loops", "phi"])
def test_liveness_does_not_depend_on_how_registers_are_grouped(shape, monkeypatch):
    def results():
        pipelines = ("live-vars", "phi-elim,two-address,regalloc-fast")
        return [optimize(generate(shape, "x86", 20), passes, **target_of("x86")) for passes in pipelines]

    together = results()
    monkeypatch.setattr(liveness, "_GROUP_SIZE", 2)
    assert results() == together


def test_splitting_the_cases_of_a_wide_switch_keeps_the_value_of_each_edge():
    target = target_of("generic-riscv")
    before = generate("table", "generic-riscv", 60)
    after = optimize(before, "legalize,regbank-select,select", **target)
    assert_valid(after, "generic-riscv")
    for case in (0, 1, 2, 3, 58, 59, 60):
        old, new = (interpret(text, {"$x10": case, "$x11": 30}, **target).results["$x10"] for text in (before, after))
        assert old.numbers(1)[0] % 2**32 == new.numbers(1)[0] % 2**32
