import re
from random import Random

import pytest
from support import body, function_text, optimize, parse_function

from mirtool.errors import MirError
from mirtool.execution.interpreter import Interpreter

EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
COMPARE = "%c:sreg_64 = V_CMP_EQ_U32_e64 0, $vgpr0, implicit $exec"
CARRY = "%v:vgpr_32, %c:sreg_64 = V_ADD_CO_U32_e64 1, $vgpr0, 0, implicit $exec"
VECTOR = "$vgpr1 = V_MOV_B32_e32 0, implicit $exec"
RULES = ["simple-if", "merged-mask", "masked-break", "redundant-end-cf", "empty-block", "branch-to-next"]


def lower(*lines, passes="lower-cf", cpu="gfx90a"):
    return optimize(function_text(lines), passes, cpu=cpu)


def opcodes(text):
    return [re.search(r"\b[A-Z]\w+", line)[0] for line in body(text)]


def region(*inside, condition=(COMPARE,), end=()):
    head = ["bb.0:", *condition, f"%m:sreg_64 = SI_IF %c, %bb.2, {EFFECTS}", "S_BRANCH %bb.1"]
    return [*head, "bb.1:", *inside, "bb.2:", *end, f"SI_END_CF %m, {EFFECTS}", "S_ENDPGM 0"]


def test_a_simple_if_saves_all_of_exec():
    expected = ["COPY", "S_AND_B64", "S_MOV_B64_term", "S_CBRANCH_EXECZ", "V_MOV_B32_e32", "S_OR_B64", "S_ENDPGM"]
    assert opcodes(lower(*region(VECTOR)))[1:] == expected


@pytest.mark.parametrize(
    "inside", ["S_NOP 0, implicit %m", "SI_KILL_I1_TERMINATOR %c, 0, implicit-def $exec, implicit-def $scc"]
)
def test_a_kill_or_another_reader_needs_the_exact_mask(inside):
    assert "S_XOR_B64" in opcodes(lower(*region(inside)))


@pytest.mark.parametrize(
    ("between", "ands"), [("S_NOP 0", 1), ("$exec = S_MOV_B64 -1", 2), ("%x:sreg_64 = S_MOV_B64 0", 2)]
)
def test_a_condition_is_masked_once_if_nothing_changes(between, ands):
    condition = ["%x:sreg_64 = COPY $vcc", "%c:sreg_64 = S_AND_B64 $exec, %x, implicit-def dead $scc", between]
    assert opcodes(lower(*region(condition=condition))).count("S_AND_B64") == ands


@pytest.mark.parametrize(("between", "ands"), [("S_NOP 0", 1), ("$exec = S_MOV_B64 -1", 2)])
def test_a_copy_of_exec_counts_as_exec_until_exec_changes(between, ands):
    copies = ["%x:sreg_64 = COPY $vcc", "%e:sreg_64 = COPY $exec"]
    condition = [*copies, between, "%c:sreg_64 = S_AND_B64 %x, %e, implicit-def dead $scc"]
    assert opcodes(lower(*region(condition=condition))).count("S_AND_B64") == ands


@pytest.mark.parametrize(
    ("condition", "ands"),
    [([COMPARE], 0), ([CARRY], 0), (["%c:sreg_64 = S_MOV_B64 -1"], 1), ([COMPARE, "$exec = S_MOV_B64 1"], 1)],
)
def test_a_break_is_masked_unless_a_comparison_did_that(condition, ands):
    lowered = lower("%l:sreg_64 = S_MOV_B64 0", *condition, "%m:sreg_64 = SI_IF_BREAK %c, %l, implicit-def dead $scc")
    assert opcodes(lowered).count("S_AND_B64") == ands


def test_an_end_moves_to_the_top_of_its_block():
    assert opcodes(lower(*region(end=[VECTOR])))[-3:] == ["S_OR_B64", "V_MOV_B32_e32", "S_ENDPGM"]


def test_an_end_does_not_overwrite_a_live_scc():
    lowered = lower(*region(end=["liveins: $scc", "S_NOP 0, implicit $scc"]))
    assert opcodes(lowered)[-3:] == ["S_NOP", "S_OR_B64_term", "S_ENDPGM"]


def test_an_end_below_its_mask_splits_the_block():
    lowered = lower(
        "bb.0:",
        "liveins: $vgpr0, $sgpr4_sgpr5",
        "%m:sreg_64 = COPY $sgpr4_sgpr5",
        f"SI_END_CF %m, {EFFECTS}",
        VECTOR,
        "S_ENDPGM 0, implicit $vgpr0, implicit $vgpr1",
    )
    assert re.search(r"S_OR_B64_term .*\s+bb\.1:\s+liveins: \$vgpr0\n", lowered)


def test_each_of_many_ends_rises_to_its_mask_or_the_end_before():
    def mask(name):
        return f"%{name}:sreg_64 = COPY $sgpr4_sgpr5"

    def ends(names):
        return [line for name in names for line in (VECTOR, f"SI_END_CF %{name}, {EFFECTS}")]

    text = lower(*map(mask, "abc"), *ends("abc"), mask("d"), *ends("d"), mask("e"), *ends("eab"), "S_ENDPGM 0")
    blocks = [" ".join(re.findall(r"(?:S_OR_B64\w* \$exec, %|= V_)(\w)", part)) for part in re.split(r"bb\.\d+:", text)]
    assert [block for block in blocks if block] == ["M a", "b c M M M d", "M e", "a b M M"]


def test_copies_among_the_terminators_run_before_the_branch():
    lines = region()
    lines.insert(3, "%n:sreg_64 = S_MOV_B64_term %m, implicit $exec")
    assert opcodes(lower(*lines))[4:8] == ["S_MOV_B64_term", "S_MOV_B64_term", "S_CBRANCH_EXECZ", "S_OR_B64"]


@pytest.mark.parametrize(("between", "ends"), [("%s:sreg_32 = S_MOV_B32 0", 1), (VECTOR, 2)])
def test_an_inner_end_goes_if_only_scalar_code_follows(between, ends):
    inner = [f"%n:sreg_64 = SI_IF %c, %bb.4, {EFFECTS}", "bb.3:", "bb.4:", f"SI_END_CF %n, {EFFECTS}", between]
    assert opcodes(lower(*region(*inner))).count("S_OR_B64") == ends


@pytest.mark.parametrize(("place", "exact_masks"), [(0, 1), (2, 2), (5, 1)])
def test_a_kill_concerns_each_region_around_it(place, exact_masks):
    inner = ["bb.5:", f"%n:sreg_64 = SI_IF %c, %bb.4, {EFFECTS}", "bb.3:", "bb.4:", f"SI_END_CF %n, {EFFECTS}", "bb.6:"]
    inner.insert(place + 1, "SI_DEMOTE_I1 %c, 0, implicit-def $exec, implicit-def $scc, implicit $exec")
    assert len(re.findall(r"= S_XOR_B64 %\d+, %\d+", lower(*region(*inner)))) == exact_masks


def test_a_mask_of_the_wrong_width_is_an_error():
    with pytest.raises(MirError, match="32 lanes"):
        lower(*region(), cpu="gfx1100")


def test_a_pseudo_with_other_operands_is_an_error():
    with pytest.raises(MirError, match="operands"):
        lower("bb.0:", COMPARE, f"%m:sreg_64 = SI_IF %c, %bb.1, 0, {EFFECTS}", "bb.1:", "S_ENDPGM 0")


class Program:
    """Random nested regions, with the lanes that must be active at each `S_NOP` worked out from the nesting."""

    def __init__(self, seed, lanes):
        self.rng, self.lanes = Random(seed), lanes
        self.exec = "$exec" if lanes == 64 else "$exec_lo"
        self.lines, self.marks, self.count = ["bb.0:"], {}, 0
        self.start = self.rng.getrandbits(lanes)
        self.sequence(self.start, depth=3)
        self.mark(self.start)
        self.lines.append("S_ENDPGM 0")

    def number(self):
        self.count += 1
        return self.count

    def define(self, text, name=None):
        name = name or f"%{self.number()}"
        self.lines.append(f"{name}:sreg_{self.lanes} = {text}")
        return name

    def mark(self, active):
        self.lines.append(f"S_NOP {self.number()}, implicit $exec")
        if active:
            self.marks[self.count] = active

    def condition(self, value):
        name = self.define(f"S_MOV_B{self.lanes} {value - (value >> (self.lanes - 1) << self.lanes)}")
        if self.rng.random() < 0.4:
            return self.define(f"S_AND_B{self.lanes} {self.exec}, {name}, implicit-def dead $scc")
        return name

    def sequence(self, active, depth):
        for _ in range(self.rng.randint(1, 2)):
            if depth and self.rng.random() < 0.7:
                self.rng.choice([self.branch, self.branch, self.loop])(active, depth - 1)
            else:
                self.mark(active)

    def branch(self, active, depth):
        taken = self.rng.choice([0, 2**self.lanes - 1, *(self.rng.getrandbits(self.lanes) for _ in range(3))])
        mask = self.side("SI_IF", self.condition(taken), active & taken, depth)
        if self.rng.random() < 0.5:
            mask = self.side("SI_ELSE", mask, active & ~taken, depth)
        self.lines.append(f"SI_END_CF {mask}, {EFFECTS}")

    def side(self, opcode, operand, active, depth):
        join = self.number()
        mask = self.define(f"{opcode} {operand}, %bb.{join}, {EFFECTS}")
        self.lines.append(f"bb.{self.number()}:")
        self.sequence(active, depth)
        self.lines.append(f"bb.{join}:")
        return mask

    def loop(self, active, depth):
        """Some lanes leave after the first round, and the rest after the second."""
        left = self.define(f"S_MOV_B{self.lanes} 0")
        leaving, header = self.condition(self.rng.getrandbits(self.lanes)), self.number()
        self.lines.append(f"bb.{header}:")
        self.sequence(active, depth)
        self.define(f"SI_IF_BREAK {leaving}, {left}, implicit-def dead $scc", left)
        self.define(f"S_MOV_B{self.lanes} -1", leaving)
        self.lines += [f"SI_LOOP {left}, %bb.{header}, {EFFECTS}", f"bb.{self.number()}:"]
        self.lines.append(f"SI_END_CF {left}, {EFFECTS}")


def lanes_at_marks(text, program, cpu):
    """Run the code, and return the lanes that ever reached each `S_NOP`."""
    run, marks = Interpreter(parse_function(text, cpu=cpu), {program.exec: [program.start]}), {}

    def watch(inst):
        if inst.opcode == "S_NOP" and (active := run.read(program.exec).lane(0)):
            mark = inst.operands[0].value
            marks[mark] = marks.get(mark, 0) | active

    run.run(watch=watch)
    return marks


@pytest.mark.parametrize(("cpu", "lanes"), [("gfx90a", 64), ("gfx1100", 32)])
@pytest.mark.parametrize("options", ["", *(f"<no-{rule}>" for rule in RULES)])
def test_random_regions_run_with_the_right_lanes(cpu, lanes, options):
    for seed in range(10 if options else 60):
        program = Program(seed, lanes)
        lowered = lower(*program.lines, passes=f"lower-cf{options}", cpu=cpu)
        assert "SI_" not in lowered
        assert lanes_at_marks(lowered, program, cpu) == program.marks, seed
        if not options:
            assert lanes_at_marks(function_text(program.lines), program, cpu) == program.marks, seed


def test_a_kill_is_refused_while_vectors_are_still_copied_to_scalars():
    copies = ["%v:vgpr_32 = COPY $vgpr0", "%s:sgpr_32 = COPY %v"]
    kill = "SI_KILL_I1_PSEUDO %c, 0, implicit-def $exec, implicit-def $scc, implicit $exec"
    with pytest.raises(MirError, match="vector to a scalar"):
        lower(*copies, COMPARE, kill, "S_ENDPGM 0")
