"""The SSA updater, on random graphs: irreducible loops and unreachable blocks included."""

from random import Random

import pytest
from support import body, function_text, parse_function

from mirtool.ir import Builder
from mirtool.syntax.printer import print_function
from mirtool.transform.ssa_updater import update_ssa

UNDEFINED = "undefined"


def build(edges, defining, readers):
    """Block N defines %10N if it is in `defining`, and before that reads %0 and %1 if it is in `readers`."""
    lines = []
    for block, successors in enumerate(edges):
        lines += [f"bb.{block}:", "  successors: " + ", ".join(f"%bb.{to}" for to in successors)]
        lines += ["  FAKE_USE %0:gpr32, %1:gpr32"] * (block in readers)
        lines += [f"  %{100 + block}:gpr32 = MOVi32imm {block}"] * (block in defining)
    function = parse_function(function_text(lines), triple="aarch64")
    return function, {function.block(block): f"%{100 + block}" for block in defining}


def random_case(rng, connected):
    count = rng.randrange(2, 12)
    edges = [set(rng.sample(range(1, count), min(rng.randrange(3), count - 1))) for _ in range(count)]
    if connected:
        for block in range(1, count):
            edges[rng.randrange(block)].add(block)
    defining = rng.sample(range(count), rng.randrange(1, min(count, 4)))
    return [sorted(successors) for successors in edges], defining, rng.sample(range(count), 2)


def phis(function):
    return [phi for block in function.blocks for phi in block.phis]


def walk(function, rng):
    """Follow a random path, and check that each reader sees the latest definition."""
    values, latest, previous, block = {}, UNDEFINED, None, function.blocks[0]
    for _ in range(30):
        values |= {
            phi.reg(0).name: values[value.name]
            for phi in block.phis
            for value, source in phi.incoming
            if source is previous
        }
        for inst in block:
            if inst.opcode == "FAKE_USE":
                assert values[inst.reg(0).name] == latest
            elif inst.opcode == "IMPLICIT_DEF":
                values[inst.reg(0).name] = UNDEFINED
            elif inst.opcode == "MOVi32imm":
                values[inst.reg(0).name] = latest = object()
        if not block.successors:
            return
        previous, block = block, rng.choice(block.successors)


def required_phis(function, definitions, readers):
    """The blocks where the value is live and no single point stands between them and all the definitions."""

    def reached(without):
        pending = [to for block in definitions if (block, "end") != without for to in block.successors]
        pending += function.blocks[:1]
        seen = set()
        while pending:
            block = pending.pop()
            if block not in seen and (block, "start") != without:
                seen.add(block)
                pending += [] if block in definitions else block.successors
        return seen

    live, pending = set(), [function.block(number) for number in readers]
    while pending:
        block = pending.pop()
        if block not in live:
            live.add(block)
            pending += [source for source in block.predecessors if source not in definitions]
    required = live - {function.blocks[0]}
    for block in function.blocks:
        required &= (reached((block, "start")) | {block}) & reached((block, "end"))
    return required


@pytest.mark.parametrize("connected", [True, False])
def test_readers_see_the_latest_definition(connected):
    rng = Random(1)
    for _ in range(200):
        function, definitions = build(*random_case(rng, connected))
        update_ssa(function, "%0", definitions)
        assert function.registers.undefined() == ["%1"] and function.ssa_violation() is None
        for _ in range(6):
            walk(function, rng)


def test_only_required_phis_are_made_and_identical_ones_are_reused():
    rng, made = Random(2), 0
    for _ in range(300):
        edges, defining, readers = random_case(rng, connected=True)
        function, definitions = build(edges, {0, *defining}, {*readers} - {0})
        required = required_phis(function, definitions, {*readers} - {0})
        made += update_ssa(function, "%0", definitions)
        assert sorted(phi.block.number for phi in phis(function)) == sorted(block.number for block in required)
        assert update_ssa(function, "%1", definitions) == 0
        assert all(inst.reg(0) == inst.reg(1) for inst in function.instructions() if inst.opcode == "FAKE_USE")
    assert made > 100


def test_a_phi_of_other_values_is_not_reused():
    function, definitions = build([[1, 2], [3], [3], []], [0, 1, 2], [3])
    update_ssa(function, "%0", definitions)
    del definitions[function.block(2)]
    assert update_ssa(function, "%1", definitions) == 1


def test_a_debug_use_causes_no_phi():
    function, definitions = build([[1, 2], [3], [4], [4], []], [1, 2], [0])
    for number in (3, 4):
        Builder(function.block(number)).emit("DBG_VALUE", "%0", "$noreg")
    assert update_ssa(function, "%0", definitions) == 0
    watchers = [line for line in body(print_function(function)) if "DBG" in line]
    assert watchers == ["DBG_VALUE %101, $noreg", "DBG_VALUE $noreg, $noreg"]


def test_a_long_chain_needs_no_recursion():
    edges = [[1, 2], [2], *([block + 1] for block in range(2, 3000)), []]
    function, definitions = build(edges, [0, 1], [3000])
    assert update_ssa(function, "%0", definitions) == 1
    assert phis(function)[0].block.number == 2
