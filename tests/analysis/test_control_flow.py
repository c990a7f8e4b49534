"""The analyses against their definitions, on random graphs."""

from random import Random

import pytest

from mirtool.analysis.control_flow import BlockOrder, Dominators, Loops
from mirtool.analysis.liveness import VirtualLiveness, needed_liveins
from mirtool.ir import Block, Builder, Function, Header, IrFunction, LiveIn, Reg
from mirtool.machine import select_machine


def graph(edges):
    function = Function("f", Header("name: f\n", 1), select_machine("amdgcn-amd-amdhsa", "gfx90a"), IrFunction())
    blocks = [function.add_block(Block(function, number)) for number in range(len(edges))]
    for block, targets in zip(blocks, edges, strict=True):
        block.set_successors([blocks[target] for target in targets])
    return function


def random_graph(seed):
    rng = Random(seed)
    size = rng.randint(3, 14)
    return graph([rng.sample(range(size), rng.choice([0, 1, 2, 2, 2, 3])) for _ in range(size)])


def reached(starts, avoiding=None, direction="successors"):
    seen, pending = set(), list(starts)
    while pending:
        block = pending.pop()
        if block not in seen and block is not avoiding:
            seen.add(block)
            pending += getattr(block, direction)
    return seen


def test_a_block_dominates_what_cannot_be_reached_without_it():
    for seed in range(400):
        function = random_graph(seed)
        dominators, reachable = function.analysis(Dominators), reached(function.blocks[:1])
        assert set(function.analysis(BlockOrder).blocks) == reachable
        for block in function.blocks:
            cut_off = reachable - reached(function.blocks[:1], avoiding=block)
            assert {other for other in function.blocks if dominators.dominates(block, other)} == cut_off, seed


def test_a_loop_holds_what_reaches_a_latch_without_passing_the_header():
    for seed in range(400):
        function = random_graph(seed)
        loops, dominators = function.analysis(Loops), function.analysis(Dominators)
        reachable = reached(function.blocks[:1])
        bodies = {}
        for header in function.blocks:
            if latches := [source for source in header.predecessors if dominators.dominates(header, source)]:
                bodies[header] = reached(latches, header, "predecessors") & reachable | {header}
        found = {loop.header: {b for b in function.blocks if loops.contains(loop, b)} for loop in loops.loops}
        assert found == bodies, seed
        for block in function.blocks:
            assert loops.depth(block) == sum(block in body for body in bodies.values())


def test_a_deep_nest_overflows_no_stack():
    depth = 1500
    headers = [[number + 1] for number in range(depth)]
    latches = [[depth - 1 - number, depth + number + 1] for number in range(depth)]
    function = graph([*headers, *latches, []])
    assert function.analysis(Loops).depth(function.block(depth)) == depth


def test_a_value_is_live_from_its_definition_to_its_use():
    for seed in range(100):
        function = random_graph(seed)
        home, user = Random(seed).sample(function.blocks, 2)
        name = function.registers.new("sreg_32")
        Builder(home).emit("S_MOV_B32", name, 0)
        Builder(user).emit("S_NOP", 0, Reg(name, implicit=True))
        liveness = function.analysis(VirtualLiveness)
        live = {block for block in function.blocks if liveness.is_live_in(name, block)}
        assert live == reached([user], home, "predecessors"), seed


@pytest.mark.parametrize(
    ("written", "expected"),
    [("$sgpr9", {"$sgpr4_sgpr5"}), ("$sgpr4", {"$sgpr5"}), ("$sgpr5", {"$sgpr4"})],
)
def test_a_write_ends_the_life_of_only_its_own_units(written, expected):
    function = graph([[1], []])
    function.block(1).set_liveins([LiveIn("$sgpr4_sgpr5")])
    Builder(function.block(0)).emit("COPY", written, "$exec_lo")
    assert {livein.register for livein in needed_liveins(function.block(0))} == expected
