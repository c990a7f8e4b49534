"""Every change keeps the def-use index, the flags and the edges right."""

import copy
import gc
import pickle
import random
import weakref

import pytest
from support import body, function_text, parse_function

from mirtool.ir import Builder, Instruction, Pointer, Property, Reg, Scalar, Vector
from mirtool.syntax import print_function

DIAMOND = """
    bb.0:
      successors: %bb.1(0x20000000), %bb.2(0x60000000)
      %0:sreg_32 = S_MOV_B32 1
      dead %1:sreg_32 = S_MOV_B32 2
      %2:sreg_32 = COPY killed %0
      DBG_VALUE %2, $noreg
      S_CBRANCH_SCC1 %bb.2, implicit undef $scc
    bb.1:
    bb.2:
      %3:sreg_32 = PHI %2, %bb.0, %2, %bb.1
      S_ENDPGM 0, implicit %3
"""


def diamond():
    return parse_function(function_text(DIAMOND), cpu="gfx90a")


def test_a_longer_life_clears_kill_and_dead_flags():
    function = diamond()
    Builder(function.blocks[1]).emit("S_CMP_EQ_U32", "%0", "%1", dead=["$scc"])
    lines = body(print_function(function))
    assert lines[1:3] == ["%1:sreg_32 = S_MOV_B32 2", "%2:sreg_32 = COPY %0"]
    assert "S_CMP_EQ_U32 %0, %1, implicit-def dead $scc" in lines


def test_replacing_uses_reaches_debug_values_but_they_keep_nothing_alive():
    registers = diamond().registers
    registers.replace_uses("%2", "%1")
    assert [inst.opcode for inst in registers.uses("%1")] == ["PHI"]
    assert [inst.opcode for inst in registers.debug_uses("%1")] == ["DBG_VALUE"]
    assert not registers.uses("%2")


def test_a_debug_value_of_an_erased_definition_is_emptied():
    function = diamond()
    function.registers.definition("%2").erase()
    function.registers.release_debug_uses()
    assert "DBG_VALUE $noreg, $noreg" in body(print_function(function))


def test_constraining_narrows_or_refuses():
    function = diamond()
    assert not function.registers.constrain("%0", "vgpr_32")
    assert function.registers.constrain("%0", "sreg_32_xm0")
    assert body(print_function(function))[0] == "%0:sreg_32_xm0 = S_MOV_B32 1"


def test_instructions_that_do_not_fit_the_tables_are_opaque():
    lines = ["%0:sreg_32 = S_MOV_B32 1", "%1:sreg_32 = S_MOV_B32 1, 2", "S_MOV_B32 %0, 1", "%2:sreg_32 = S_FUTURE 1"]
    function = parse_function(function_text(lines), cpu="gfx90a")
    assert [inst.info.is_opaque for inst in function.instructions()] == [False, True, True, True]


def test_splitting_moves_edges_and_phi_inputs():
    function = diamond()
    entry, left, join = function.blocks
    tail = entry.split_before(entry.first_terminator)
    assert (entry.successors, tail.successors, tail.probabilities) == ([tail], [left, join], [0x20000000, 0x60000000])
    assert [block for _, block in join.first.incoming] == [tail, left]
    again = parse_function(print_function(function), cpu="gfx90a")
    assert [str(block.successors) for block in again.blocks] == [str(block.successors) for block in function.blocks]


def test_removing_an_edge_removes_its_phi_input():
    entry, left, join = diamond().blocks
    entry.remove_successor(join)
    assert (join.predecessors, join.first.incoming) == ([left], [(Reg("%2"), left)])
    assert entry.probabilities == [0x80000000]


def test_properties_follow_the_body():
    function = diamond()
    assert function.has(Property.SSA)
    assert not function.has(Property.NO_PHIS)
    Builder(function.blocks[1]).emit("S_MOV_B32", "%0", 3)
    assert not function.has(Property.SSA)


def test_the_index_matches_the_code_after_random_edits():
    rng = random.Random(7)
    function = diamond()
    registers, names = function.registers, ["%0", "%1", "%2"]
    for _ in range(400):
        movable = [inst for inst in function.instructions() if inst.opcode == "S_AND_B32"]
        roll = rng.random()
        if roll < 0.4 or not movable:
            names.append(registers.new("sreg_32"))
            sources = (Reg(rng.choice(names), kill=rng.random() < 0.5) for _ in range(2))
            Builder(function.blocks[1], rng.choice([*movable, None])).emit("S_AND_B32", rng.choice(names), *sources)
        elif roll < 0.6:
            rng.choice(movable).erase()
        elif roll < 0.9:
            rng.choice(movable).set_operand(rng.choice([1, 2]), Reg(rng.choice(names)))
        else:
            registers.replace_uses(rng.choice(names), rng.choice(names))
    code = [inst for inst in function.instructions() if not inst.is_debug]
    for name in names:
        assert set(registers.defs(name)) == {inst for inst in code if any(reg.name == name for reg in inst.defs)}
        assert set(registers.uses(name)) == {inst for inst in code if any(reg.name == name for reg in inst.uses)}
    again = parse_function(print_function(function), cpu="gfx90a")
    assert [inst.operands for inst in again.instructions()] == [inst.operands for inst in function.instructions()]


def test_blocks_keep_their_layout_however_they_are_added_and_removed():
    function, rng = diamond(), random.Random(3)
    expected, newest = list(function.blocks), function.blocks[0]
    for step in range(1500):
        after = (expected[0], newest, rng.choice(expected))[step // 200 % 3]
        newest = function.new_block(after)
        expected.insert(expected.index(after) + 1, newest)
        gone = rng.choice(expected)
        if step % 7 == 0 and gone.number > 2 and gone is not newest:
            function.remove_block(gone)
            expected.remove(gone)
    assert function.blocks == expected
    assert [function.block_after(block) for block in expected] == [*expected[1:], None]


@pytest.mark.parametrize("written", [Reg("%0", is_def=True), Reg("%9", "sub0", is_def=True)])
def test_ssa_form_follows_the_definitions(written):
    function = diamond()
    function.registers.classes["%9"] = "sreg_64"
    assert function.has(Property.SSA)
    added = Builder(function.blocks[1]).emit("S_MOV_B32", written, 0)
    assert function.ssa_violation() is added
    assert not parse_function(print_function(function), cpu="gfx90a").has(Property.SSA)
    added.erase()
    assert function.has(Property.SSA)


@pytest.mark.parametrize(
    "entries",
    [
        "\n  - { id: 0, class: sreg_32 }\n  # - { id: 1, class: old }\n  - { id: 1, class: OLD }",
        "\n  - class: OLD\n    id: 1\n  - class: sreg_32\n    id: 0",
        "\n  - { class: OLD,\n      id: 1 } # id: 1, class: old\n  - { id: 0, class: sreg_32 }",
        " [ { id: 0, class: sreg_32 }, { id: 1, class: OLD }, { id: 11, class: sreg_32 } ]",
    ],
)
def test_a_new_class_reaches_only_its_own_entry(entries):
    function = parse_function(function_text(DIAMOND, header="registers:" + entries.replace("OLD", "sreg_32")))
    function.registers.set_class("%1", "sgpr_32")
    assert entries.replace("OLD", "sgpr_32") in print_function(function)


def test_equal_types_are_one_object_however_they_are_made():
    vector = Vector(2, Scalar(32))
    assert vector is Vector(element=Scalar(bits=32, prefix="s"), count=2, scalable=False)
    assert vector is pickle.loads(pickle.dumps(vector)) is copy.deepcopy(vector)
    assert len({vector, Vector(2, Scalar(32), True), Scalar(32), Scalar(32, "f"), Pointer(32)}) == 5
    with pytest.raises(AttributeError):
        vector.count = 4


def test_a_discarded_function_is_freed_without_the_collector():
    gc.disable()
    try:
        function = diamond()
        function.blocks[0].first.line = marker = -7
        alive = weakref.ref(function)
        function.discard()
        del function
        assert alive() is None
        assert not any(type(found) is Instruction and found.line == marker for found in gc.get_objects(0))
    finally:
        gc.enable()
