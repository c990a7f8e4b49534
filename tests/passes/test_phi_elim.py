import re
from random import Random

import pytest
from support import body, function_text, optimize

from mirtool.errors import MirError

EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
X86 = {"triple": "x86_64-linux-gnu", "cpu": "x86-64"}


def eliminate(*lines, passes="phi-elim", **target):
    return optimize(function_text(lines), passes, **(target or {"cpu": "gfx90a"}))


def bare(text):
    """The instructions without classes, kill flags and implicit operands."""
    return [re.sub(r":\w+|killed |,? implicit.*", "", line) for line in body(text)]


def test_the_header_says_that_ssa_is_over():
    text = eliminate("S_ENDPGM 0")
    assert re.search(r"isSSA: +false", text)
    assert re.search(r"noPhis: +true", text)


@pytest.mark.parametrize(
    ("incoming", "copy"),
    [
        ("%0.sub1, %bb.0", "%3 = COPY %0.sub1"),
        ("%0.sub1, %bb.0, %0.sub1, %bb.0", "%3 = COPY %0.sub1"),
        ("undef %0.sub0, %bb.0, %0.sub1, %bb.0", "%3 = COPY %0.sub1"),
        ("undef %0.sub0, %bb.0", "%2 = IMPLICIT_DEF"),
        ("%1, %bb.0", "%2 = IMPLICIT_DEF"),
    ],
)
def test_each_predecessor_copies_once(incoming, copy):
    entry = ["bb.0:", "%0:sreg_64 = S_MOV_B64 1", "%1:sreg_32 = IMPLICIT_DEF"]
    lines = bare(eliminate(*entry, "bb.1:", f"%2:sreg_32 = PHI {incoming}", "S_ENDPGM 0, implicit %2"))
    assert [line for line in lines[2:-1] if line != "%2 = COPY %3"] == [copy]


def test_an_unused_phi_leaves_no_copies_and_no_stale_debug_value():
    lines = ["bb.0:", "%0:sreg_32 = S_MOV_B32 1", "bb.1:", "%1:sreg_32 = PHI %0, %bb.0", "DBG_VALUE %1, $noreg"]
    assert bare(eliminate(*lines)) == ["%0 = S_MOV_B32 1", "DBG_VALUE $noreg, $noreg"]
    assert "%1 = COPY %2" in bare(eliminate(*lines, passes="phi-elim<no-unused-phi>"))


def divergent_join(*before_end):
    return bare(
        eliminate(
            "bb.0:",
            "%0:vgpr_32 = COPY $vgpr0",
            f"%1:sreg_64 = SI_IF $vcc, %bb.1, {EFFECTS}",
            "S_BRANCH %bb.1",
            "bb.1:",
            "%2:vgpr_32 = PHI %0, %bb.0",
            "%3:sreg_64 = PHI %1, %bb.0",
            *before_end,
            f"SI_END_CF %3, {EFFECTS}",
            "S_ENDPGM 0, implicit %2",
        )
    )


def test_masks_are_copied_inside_the_exec_changes_and_vectors_outside():
    assert divergent_join()[1:-1] == [
        "%4 = COPY %0",
        "%1 = SI_IF $vcc, %bb.1",
        "%5 = S_MOV_B64_term %1",
        "S_BRANCH %bb.1",
        "%3 = COPY %5",
        "SI_END_CF %3",
        "%2 = COPY %4",
    ]


def test_a_vector_that_is_read_early_is_copied_again_for_all_lanes():
    expected = ["%2 = COPY %4", "%3 = COPY %5", "S_NOP 0", "SI_END_CF %3", "%2 = COPY %4"]
    assert divergent_join("S_NOP 0, implicit %2")[5:-1] == expected


@pytest.mark.parametrize(
    ("leaving", "attribute"),
    [
        ("CALL64r undef $rax, csr_64, implicit $rsp", "landing-pad"),
        ('INLINEASM_BR &"", 1, 13, %bb.2', "inlineasm-br-indirect-target"),
    ],
)
def test_a_copy_comes_before_the_instruction_that_leaves(leaving, attribute):
    entry = ["bb.0:", "successors: %bb.1, %bb.2", "%0:gr32 = MOV32ri 1", leaving, "JMP_1 %bb.1", "bb.1:", "RET 0"]
    side = [f"bb.2 ({attribute}):", "%1:gr32 = PHI %0, %bb.0", "EH_LABEL <mcsymbol here>", "RET 0, implicit %1"]
    lines = bare(eliminate(*entry, *side, **X86))
    assert lines[1] == "%2 = COPY %0"
    assert lines[-3:-1] == ["EH_LABEL <mcsymbol here>", "%1 = COPY %2"]


@pytest.mark.parametrize(("reader", "is_split"), [("NOOP implicit %0", True), ("NOOP", False)])
def test_an_edge_is_split_if_the_value_lives_on_along_the_other(reader, is_split):
    entry = ["bb.0:", "%0:gr32 = MOV32ri 1", "JCC_1 %bb.2, 4, implicit undef $eflags"]
    other = ["bb.1:", "%1:gr32 = MOV32ri 2", reader]
    join = ["bb.2:", "%2:gr32 = PHI %0, %bb.0, %1, %bb.1", "RET 0, implicit %2"]
    assert ("bb.3" in eliminate(*entry, *other, *join, **X86)) == is_split
    assert "bb.3" not in eliminate(*entry, *other, *join, passes="phi-elim<no-split-edge>", **X86)


@pytest.mark.parametrize("phi", ["%1:sreg_32 = PHI %0", "%1:sreg_32 = PHI 1, %bb.0", "$sgpr0 = PHI %0, %bb.0"])
def test_a_malformed_phi_is_an_error(phi):
    with pytest.raises(MirError, match="PHI"):
        eliminate("bb.0:", "%0:sreg_32 = S_MOV_B32 1", "bb.1:", phi, "S_ENDPGM 0")


def random_program(seed):
    """Any graph, in which every block shuffles three values and may read the entry's."""
    rng = Random(seed)
    size = rng.randint(2, 6)
    edges = [
        list(dict.fromkeys([min(number + 1, size - 1), rng.randrange(1, size)][: rng.randint(1, 2)]))
        for number in range(size)
    ]

    def value(block):
        return f"%{3 * rng.choice([0, block, block]) + rng.randrange(3)}"

    lines = []
    for number, targets in enumerate(edges):
        lines.append(f"bb.{number}:")
        sources = [source for source in range(size) if number in edges[source]]
        for name in range(3 * number, 3 * number + 3):
            incoming = ", ".join(f"{value(source)}, %bb.{source}" for source in sources)
            lines.append(f"%{name}:gr32 = PHI {incoming}" if number else f"%{name}:gr32 = MOV32ri {name}")
        lines.append(f"NOOP implicit {value(number)}")
        lines += [f"JCC_1 %bb.{target}, 4, implicit undef $eflags" for target in targets[1:]]
        if targets[0] != number + 1 or rng.random() < 0.5:
            lines.append(f"JMP_1 %bb.{targets[0]}")
    return lines


def values_read(lines, seed):
    """Run along a random path. A killed register loses its value, so a wrong flag fails too."""
    rng, state, seen = Random(seed), {}, []
    lines = [re.sub(r":gr32|,", "", line).split() or [""] for line in lines]
    position, block, at_entry, came_from = 0, None, {}, None
    while len(seen) < 30:
        words = lines[position]
        position += 1
        if words[0].startswith("bb."):
            came_from, block, at_entry = block, f"%{words[0][:-1]}", dict(state)
        elif words[0] == "JMP_1" or (words[0] == "JCC_1" and rng.random() < 0.5):
            position = lines.index([f"{words[1][1:]}:"])
        elif words[0] == "NOOP":
            seen.append(state[words[-1]])
        elif "PHI" in words:
            state[words[0]] = at_entry[words[words.index(came_from) - 1]]
        elif "MOV32ri" in words:
            state[words[0]] = words[-1]
        elif "COPY" in words:
            state[words[0]] = state.pop(words[-1]) if "killed" in words else state[words[-1]]
    return seen


def test_random_phis_act_at_once():
    for seed in range(150):
        lines = random_program(seed)
        text = eliminate(*lines, **X86)
        assert "PHI" not in text
        assert values_read(text[text.index("bb.0:") :].splitlines(), seed) == values_read(lines, seed), seed


@pytest.mark.parametrize("source", ["$vgpr0", "%0"])
def test_a_copy_that_only_ssa_form_allows_is_an_error(source):
    with pytest.raises(MirError, match="vector to a scalar"):
        eliminate("%0:vgpr_32 = COPY $sgpr0", f"%1:sreg_32 = COPY {source}")


def test_a_call_frame_is_declared():
    assert "adjustsStack: true" in eliminate("ADJCALLSTACKUP 0, 0, implicit-def $scc")
    assert "adjustsStack" not in eliminate("S_ENDPGM 0")


def test_the_blocks_that_a_generic_phi_names_do_not_stay_as_successors():
    text = eliminate("bb.0:", "%0:_(s32) = COPY $vgpr0", "bb.1:", "%1:_(s32) = G_PHI %0, %bb.0", "$vgpr0 = COPY %1")
    assert "%bb.0" not in text
