"""Inputs that are far deeper than Python's stack go through the passes and the analyses."""

import re

import pytest
from support import body, function_text, optimize, parse_function, run_passes

from mirtool.analysis.control_flow import Loops
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.targets.amdgpu.uniformity import Uniformity

DEPTH = 1500
GPU = {"cpu": "gfx90a"}
EXEC = "implicit $exec"
MASKS = f"implicit-def dead $exec, implicit-def dead $scc, {EXEC}"
ENTRY = ["bb.0:", "liveins: $vgpr0, $sgpr4_sgpr5", "%v0:vgpr_32 = COPY $vgpr0", "%c:sreg_64 = COPY $sgpr4_sgpr5"]


def returning(value):
    return [f"$vgpr0 = COPY {value}", "SI_RETURN implicit $vgpr0"]


def copy_chain(depth):
    copies = [f"%v{n + 1}:vgpr_32 = COPY %v{n}" for n in range(depth)]
    return function_text([*ENTRY, *copies, *returning(f"%v{depth}")])


def nested_ifs(depth):
    lines = list(ENTRY)
    for n in range(depth):
        lines += [f"%m{n}:sreg_64 = SI_IF %c, %bb.{2 * depth - n}, {MASKS}", f"bb.{n + 1}:"]
        lines += [f"%v{n + 1}:vgpr_32 = V_NOT_B32_e32 %v{n}, {EXEC}"]
    lines += [f"%j{depth}:vgpr_32 = COPY %v{depth}"]
    for n in reversed(range(depth)):
        join = 2 * depth - n
        lines += [f"S_BRANCH %bb.{join}", f"bb.{join}:", "successors: " + f"%bb.{join + 1}" * bool(n)]
        lines += [f"%j{n}:vgpr_32 = PHI %v{n}, %bb.{n}, %j{n + 1}, %bb.{join - 1}", f"SI_END_CF %m{n}, {MASKS}"]
    return function_text([*lines, *returning("%j0")])


def nested_whiles(depth):
    """Each header leaves for the latch of the loop around it, so liveness must cross every back edge in turn."""
    lines = [*ENTRY]
    for n in range(1, depth + 1):
        lines += [f"bb.{n}:", f"%v{n}:vgpr_32 = V_NOT_B32_e32 %v{n - 1}, {EXEC}"]
        lines += [f"S_CBRANCH_EXECZ %bb.{2 * depth + 2 - n}, {EXEC}"]
    for n in range(depth, 0, -1):
        lines += [f"bb.{2 * depth + 1 - n}:", f"S_BRANCH %bb.{n}"]
    return function_text([*lines, f"bb.{2 * depth + 1}:", *returning("%v0")])


def wide_phi(width):
    """Every input comes over a critical edge, and lives on along the other."""
    lines = ["bb.0:", "liveins: $edi", "%v0:gr32 = COPY $edi"]
    for n in range(1, width + 1):
        lines += [f"bb.{n}:", f"%v{n}:gr32 = DEC32r %v{n - 1}, implicit-def $eflags"]
        lines += [f"JCC_1 %bb.{width + 2}, 4, implicit $eflags"]
    inputs = ", ".join(f"%v{n}, %bb.{n}" for n in range(1, width + 1))
    lines += [f"bb.{width + 1}:", f"$eax = COPY %v{width}", "RET64 implicit $eax", f"bb.{width + 2}:", "successors:"]
    return function_text([*lines, f"%r:gr32 = PHI {inputs}", "$eax = COPY %r", "RET64 implicit $eax"])


def indexed_reads(count):
    reads = [
        f"%v{n + 1}:vgpr_32 = SI_INDIRECT_SRC_V2 %t, %v{n}, 0, implicit-def $m0, implicit-def $exec,"
        f" implicit-def dead $scc, {EXEC}"
        for n in range(count)
    ]
    return function_text([*ENTRY, "%t:vreg_64_align2 = COPY %c", *reads, *returning(f"%v{count}")])


def counts(text, passes, **target):
    return run_passes(text, passes, **target).outcomes["f"].steps[-1].counts


def test_fold_takes_out_a_long_chain_of_copies():
    assert body(optimize(copy_chain(DEPTH), "fold", **GPU))[2:] == returning("%v0")


def test_dce_takes_out_a_long_unused_chain():
    text = copy_chain(DEPTH).replace(f"$vgpr0 = COPY %v{DEPTH}", "$vgpr0 = COPY %v0")
    assert counts(text, "dce", **GPU) == {"dead-instruction": DEPTH + 1}


def test_deeply_nested_ifs_are_lowered():
    found = counts(nested_ifs(DEPTH), "fold,lower-cf", **GPU)
    assert found["if"] == found["end-cf"] == DEPTH


def test_every_join_of_deeply_nested_ifs_is_divergent():
    text = nested_ifs(DEPTH).replace("vgpr_32 = COPY $vgpr0", "vgpr_32 = COPY $sgpr4")
    text = re.sub(r"V_NOT_B32_e32 (%\w+).*", r"COPY \1", text)
    divergent = Uniformity(parse_function(text, **GPU)).divergent
    assert {name for name in divergent if name[0] == "%"} == {f"%j{n}" for n in range(DEPTH)}


def test_a_value_is_live_throughout_a_deep_nest_that_it_outlives():
    function = parse_function(nested_whiles(DEPTH), **GPU)
    liveness = VirtualLiveness(function)
    assert function.analysis(Loops).depth(function.block(DEPTH)) == DEPTH
    assert all(liveness.is_live_in("%v0", block) for block in function.blocks[1:])
    assert not liveness.is_live_in("%v1", function.block(1))


def test_every_edge_into_a_wide_phi_is_split():
    assert counts(wide_phi(DEPTH), "phi-elim", triple="x86_64") == {"split-edge": DEPTH, "phi": 1}


@pytest.mark.parametrize("name", ["lower-indirect", "lower-cf"])
def test_a_long_block_of_indexed_reads_becomes_loops(name):
    assert counts(indexed_reads(DEPTH), name, **GPU)["divergent-index"] == DEPTH
