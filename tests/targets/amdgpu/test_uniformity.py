"""Which values diverge: small cases, and random graphs against lanes that each walk them on their own."""

from random import Random

import pytest

from mirtool.targets.amdgpu import uniformity
from mirtool.targets.amdgpu.uniformity import Uniformity
from tests.support import function_text, parse_function

START = """
bb.0:
  %lane:_(s32) = COPY $vgpr0
  %wave:_(s32) = COPY $sgpr0
  %one:_(s32) = G_CONSTANT i32 1
  %divergent:_(s1) = G_TRUNC %lane
  %uniform:_(s1) = G_TRUNC %wave
"""


def divergent(code):
    text = function_text(START + code, header="tracksRegLiveness: false")
    return Uniformity(parse_function(text, cpu="gfx90a")).divergent


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("G_ADD %wave, %one", False),
        ("G_ADD %wave, %lane", True),
        ("G_FADD %wave, %wave", False),
        ("G_INTRINSIC intrinsic(@llvm.amdgcn.rcp), %wave", False),
        ("G_INTRINSIC intrinsic(@llvm.amdgcn.mbcnt.lo), %wave, %wave", True),
        ("G_INTRINSIC intrinsic(@llvm.amdgcn.workitem.id.x)", True),
        ("G_INTRINSIC_CONVERGENT intrinsic(@llvm.amdgcn.readfirstlane), %lane", False),
        ("G_LOAD %local :: (load (s32), addrspace 3)", False),
        ("G_LOAD %private :: (load (s32), addrspace 5)", True),
        ("G_ATOMICRMW_ADD %local, %one :: (load store monotonic (s32), addrspace 3)", True),
    ],
)
def test_sources_of_divergence(line, expected):
    code = f"  %local:_(p3) = G_INTTOPTR %wave\n  %private:_(p5) = G_INTTOPTR %wave\n  %r:_(s32) = {line}"
    assert ("%r" in divergent(code)) == expected


@pytest.mark.parametrize("condition", ["uniform", "divergent"])
def test_a_counter_is_uniform_in_its_loop_but_not_beyond_a_divergent_exit(condition):
    found = divergent(f"""
bb.1:
  %i:_(s32) = G_PHI %one, %bb.0, %next, %bb.1
  %next:_(s32) = G_ADD %i, %one
  G_BRCOND %{condition}, %bb.1
bb.2:
  %after:_(s32) = G_ADD %next, %one
  %invariant:_(s32) = G_ADD %wave, %one
""")
    assert found & {"%i", "%next", "%after", "%invariant"} == ({"%after"} if condition == "divergent" else set())


def test_a_closed_divergent_region_does_not_taint_the_uniform_join_around_it():
    found = divergent("""
  G_BRCOND %uniform, %bb.4
bb.1:
  G_BRCOND %divergent, %bb.3
bb.2:
bb.3:
  %inner:_(s32) = G_PHI %one, %bb.1, %wave, %bb.2
bb.4:
  %outer:_(s32) = G_PHI %one, %bb.0, %wave, %bb.3
""")
    assert found & {"%inner", "%outer"} == {"%inner"}


@pytest.mark.parametrize("seed", range(60))
def test_lanes_that_meet_in_an_acyclic_graph_came_the_same_way_unless_the_phi_is_divergent(seed):
    rng, count = Random(seed), 9
    jumps = {n: (rng.randint(n + 2, count), rng.random() < 0.3) for n in range(count - 1) if rng.random() < 0.7}
    code = ""
    for block in range(count + 1):
        if block:
            sources = [block - 1, *(n for n, (target, _) in jumps.items() if target == block)]
            code += f"bb.{block}:\n  %p{block}:_(s32) = G_PHI {', '.join(f'%k{n}, %bb.{n}' for n in sources)}\n"
        code += f"  %k{block}:_(s32) = G_CONSTANT i32 {block}\n"
        if block in jumps:
            code += f"  G_BRCOND %{'divergent' if jumps[block][1] else 'uniform'}, %bb.{jumps[block][0]}\n"
    found = divergent(code)
    for _ in range(20):
        shared, came_from = [rng.random() < 0.5 for _ in range(count)], {}
        for _ in range(8):
            block = 0
            while block < count:
                is_taken = block in jumps and (rng.random() < 0.5 if jumps[block][1] else shared[block])
                target = jumps[block][0] if is_taken else block + 1
                assert came_from.setdefault(target, block) == block or f"%p{target}" in found
                block = target


def test_a_divergent_test_finds_the_join_within_a_later_test_that_it_also_enters():
    found = divergent("""
  G_BRCOND %divergent, %bb.2
bb.1:
  G_BRCOND %divergent, %bb.3
bb.2:
  %shared:_(s32) = G_PHI %one, %bb.0, %wave, %bb.1
bb.3:
  %end:_(s32) = G_PHI %one, %bb.1, %wave, %bb.2
""")
    assert found >= {"%shared", "%end"}


def _graph(jumps, count):
    """Each block runs into the next, or takes its jump. Each has a PHI that tells where a lane came from."""
    code = ""
    for block in range(1, count + 1):
        sources = {block - 1, *(source for source, (target, _) in jumps.items() if target == block)}
        inputs = ", ".join(f"%{'one' if source == block - 1 else 'wave'}, %bb.{source}" for source in sorted(sources))
        code += f"bb.{block}:\n  %phi{block}:_(s32) = G_PHI {inputs}\n"
        if block in jumps:
            code += f"  G_BRCOND %{jumps[block][1]}, %bb.{jumps[block][0]}\n"
    return code


@pytest.mark.parametrize("most_visits", [0, 1])
def test_flooding_misses_no_divergence(most_visits, monkeypatch):
    for seed in range(100):
        rng, count = Random(seed), 12
        jumps = {
            block: (
                rng.randint(max(block - 3, 1), block) if rng.random() < 0.15 else rng.randint(block + 2, count),
                rng.choice(["uniform", "divergent"]),
            )
            for block in range(1, count - 1)
            if rng.random() < 0.6
        }
        monkeypatch.setattr(uniformity, "_MOST_VISITS", count * count)
        exact = divergent(_graph(jumps, count))
        monkeypatch.setattr(uniformity, "_MOST_VISITS", most_visits)
        assert divergent(_graph(jumps, count)) >= exact, seed


def test_a_long_switch_that_falls_through_taints_its_cases_and_not_the_join_around_it():
    cases = 40
    jumps = {test: (test + cases + 1, "divergent") for test in range(2, cases + 2)}
    jumps[1] = (2 * cases + 4, "uniform")
    found = {name for name in divergent(_graph(jumps, 2 * cases + 4)) if name.startswith("%phi")}
    assert found == {f"%phi{case}" for case in range(cases + 3, 2 * cases + 3)}
