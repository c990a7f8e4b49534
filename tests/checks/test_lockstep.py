from random import Random

import pytest
from support import function_text, parse_function

from mirtool.checks.proof import prove
from mirtool.checks.proof.storage import WordTerms
from mirtool.checks.proof.terms import Symbolic, evaluate
from mirtool.semantics.concrete import Concrete

CALL = (
    "PseudoCALL target-flags(riscv-call) @g, csr_ilp32d_lp64d, implicit-def dead $x1, implicit $x10, implicit-def $x10"
)
RETURN = "PseudoRET implicit $x10"
LOOP = f"""bb.0:; successors: %bb.1; %p:gpr = COPY $x10; %n:gpr = COPY $x11; %z:gpr = ADDI $x0, 0
bb.1:; successors: %bb.1, %bb.2; %i:gpr = PHI %z, %bb.0, %j, %bb.1; %s:gpr = PHI %z, %bb.0, %t, %bb.1
%k:gpr = XORI %n, 5; %a:gpr = ADD %p, %i; %v:gpr = LD %a, 0; %w:gpr = ADD %v, %k; %t:gpr = ADD %s, %w; SD %t, %a, 0
%j:gpr = ADDI %i, 8; BLTU %j, %n, %bb.1; PseudoBR %bb.2
bb.2:; $x10 = COPY %t; {RETURN}"""
ALLOCATED_LOOP = f"""bb.0:; successors: %bb.2; $x12 = ADDI $x0, 0; $x13 = ADDI $x0, 0; $x14 = XORI $x11, 5; PseudoBR %bb.2
bb.1:; $x10 = ADDI $x13, 0; {RETURN}
bb.2:; successors: %bb.1, %bb.2; $x15 = ADD $x10, $x12; $x16 = LD $x15, 0; $x12 = ADDI $x12, 8; $x16 = ADD $x14, $x16
$x13 = ADD $x13, $x16; SD $x13, $x15, 0; BGEU $x12, $x11, %bb.1; PseudoBR %bb.2"""
INDEXED = f"""bb.0:; $x9 = ADDI $x11, 0; SD $x10, %stack.0, 0; ADJCALLSTACKDOWN 8, 0, implicit-def dead $x2, implicit $x2
SD $x12, $x2, 0; $x10 = ADDI %stack.0, 0; {CALL}; ADJCALLSTACKUP 8, 0, implicit-def dead $x2, implicit $x2
$x11 = LD %stack.0, 0; $x10 = ADD $x10, $x11; $x10 = ADD $x10, $x9; {RETURN}"""
LAID_OUT = f"""bb.0:; $x2 = ADDI $x2, -32; SD $x1, $x2, 24; SD $x9, $x2, 16; $x9 = ADDI $x11, 0; SD $x10, $x2, 8
SD $x12, $x2, 0; $x10 = ADDI $x2, 8; {CALL}; $x11 = LD $x2, 8; $x10 = ADD $x10, $x11; $x10 = ADD $x10, $x9
$x1 = LD $x2, 24; $x9 = LD $x2, 16; $x2 = ADDI $x2, 32; {RETURN}"""
OBJECT = "stack: [{id: 0, size: 8, alignment: 8, offset: -24}]"
SAVES = "{id: 1, type: spill-slot, size: 16, alignment: 8, offset: -16}"
FRAME = f"frameInfo: {{stackSize: 32, isCalleeSavedInfoValid: true}}\n{OBJECT[:-1]}, {SAVES}]"


def function(code, header=""):
    text = function_text(code.replace("\n", "; ").split("; "), header=header)
    return parse_function(text, triple="riscv64", features="+m,+f,+d")


def changed(code, old, new):
    assert old in code
    return code.replace(old, new, 1)


def test_a_loop_is_proved_through_allocation_hoisting_and_layout():
    assert prove(function(LOOP), function(ALLOCATED_LOOP), 60).proved


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("XORI $x11, 5", "XORI $x11, 4"),
        ("ADDI $x12, 8", "ADDI $x12, 16"),
        ("BGEU", "BGE"),
        ("$x13 = ADD $x13, $x16", "$x13 = ADDI $x16, 0"),  # right in the first round
        ("$x15 = ADD $x10, $x12", "$x15 = SUB $x10, $x12"),  # likewise
        ("BGEU", "$x14 = ADDI $x14, 1; BGEU"),
        ("BGEU", "$x17 = SRLI $x12, 20; $x14 = XOR $x14, $x17; BGEU"),  # right for 131,072 rounds
        ("SD $x13, $x15, 0", "SW $x13, $x15, 0"),
        ("BGEU", "$x17 = LD $x15, 8; BGEU"),  # it may fault
    ],
)
def test_a_wrong_loop_is_not_proved(old, new):
    assert not prove(function(LOOP), function(changed(ALLOCATED_LOOP, old, new)), 60).proved


def test_a_frame_is_proved_against_frame_indices():
    assert prove(function(INDEXED, OBJECT), function(LAID_OUT, FRAME), 60).proved


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("$x1 = LD $x2, 24; ", ""),
        ("$x9 = LD $x2, 16", "$x9 = LD $x2, 24"),
        ("ADDI $x2, 32", "ADDI $x2, 16"),
        ("SD $x12, $x2, 0", "SD $x13, $x2, 0"),
        ("SD $x12, $x2, 0; ", ""),
        ("$x10 = ADDI $x2, 8", "$x10 = ADDI $x2, 16"),
        ("@g", "@h"),
        (f"{CALL}; $x11 = LD $x2, 8", f"$x9 = LD $x2, 8; {CALL}; $x11 = ADDI $x9, 0"),
        ("ADD $x10, $x9", "ADD $x10, $x12"),
        ("$x9 = LD $x2, 16; $x2 = ADDI $x2, 32", "$x2 = ADDI $x2, 32; $x9 = LD $x2, -16"),  # a signal may come
    ],
)
def test_a_wrong_frame_or_call_is_not_proved(old, new):
    assert not prove(function(INDEXED, OBJECT), function(changed(LAID_OUT, old, new), FRAME), 60).proved


def test_a_call_does_not_keep_what_its_mask_does_not():
    kept = f"bb.0:; %a:gpr = COPY $x12; {CALL}; $x10 = COPY %a; {RETURN}"
    assert prove(function(kept), function(kept.replace("%a", "%b")), 60).proved
    assert not prove(function(kept), function(changed(kept, "COPY %a", "COPY $x12")), 60).proved


@pytest.mark.parametrize(
    ("second", "commutes"), [("SD $x12, $x10, 8", True), ("SD $x12, $x10, 4", False), ("SD $x12, $x13, 8", False)]
)
def test_only_stores_that_are_apart_commute(second, commutes):
    orders = (f"SD $x11, $x10, 0; {second}", f"{second}; SD $x11, $x10, 0")
    assert prove(*(function(f"bb.0:; {order}; {CALL}; {RETURN}") for order in orders), 60).proved == commutes


def test_a_failed_step_suggests_the_one_input_that_shows_it():
    right = f"bb.0:; $x10 = ADDI $x0, 0; {CALL}; {RETURN}"
    wrong = changed(right, "ADDI $x0, 0", "XORI $x11, 1234; $x10 = SLTIU $x10, 1")
    assert prove(function(right), function(wrong), 60).counterexample["$x11"] == [1234]


@pytest.mark.parametrize("seed", range(20))
def test_word_terms_keep_their_values(seed):
    random, terms = Random(seed), WordTerms(float("inf"))
    inputs = {terms.unknown(name, 64): Concrete(64, [0, 2**64 - 1, random.getrandbits(64), 2**31]) for name in "xy"}
    pool = [(Symbolic(terms, term), value) for term, value in inputs.items()]
    steps = [
        lambda a, b, n: a + b,
        lambda a, b, n: (a - b) + b,
        lambda a, b, n: (a ^ b).eq(0).zext(64),
        lambda a, b, n: a.shl(n) + n,
        lambda a, b, n: a.lshr(n) | b,
        lambda a, b, n: a.ashr(n),
        lambda a, b, n: a * (1 << n),
        lambda a, b, n: (a & (1 << n) - 1).eq(n).sext(64),
        lambda a, b, n: (a & -4096) + a.trunc(12).zext(64),
        lambda a, b, n: a.trunc(n).sext(64),
        lambda a, b, n: a.trunc(n).concat(b.extract(n, 64 - n)),
    ]
    for _ in range(40):
        step, number = random.choice(steps), random.choice([1, 4, 8, 12, 31, 32, 63])
        term, value = (step(a, b, number) for a, b in zip(random.choice(pool), random.choice(pool), strict=True))
        pool.append((term, value))
        for found, expected in ((term.term, value), (terms.narrowed(term.trunc(8).term), value.trunc(8))):
            assert all(evaluate(found, inputs).lane(lane) == expected.lane(lane) for lane in range(4))


def test_a_loop_whose_first_rounds_are_constant_settles():
    code = """bb.0:; successors: %bb.1; $x12 = ADDI $x0, 0; $x13 = ADDI $x0, 832
bb.1:; successors: %bb.2, %bb.3; $x14 = ADD $x10, $x12; SD $x11, $x14, 0; BEQ $x12, $x13, %bb.3
bb.2:; successors: %bb.1; $x12 = ADDI $x12, 64; PseudoBR %bb.1
bb.3:; PseudoRET"""
    renamed = code.replace("$x12", "$x15")
    assert prove(function(code), function(renamed), 60).proved
    assert not prove(function(code), function(changed(renamed, "832", "896")), 60).proved


@pytest.mark.parametrize(("sum", "expected"), [("ADDW", True), ("ADD", False)])
def test_logic_keeps_a_sign_extension_round_a_loop(sum, expected):
    code = f"""bb.0:; successors: %bb.1; %a:gpr = ADDIW $x10, 0; %n:gpr = ADDIW $x11, 0
bb.1:; successors: %bb.1, %bb.2; %i:gpr = PHI %a, %bb.0, %j, %bb.1; %s:gpr = {sum} %i, %n; %j:gpr = XOR %s, %n
BLT %j, %n, %bb.1; bb.2:; $x10 = ADDIW %j, 0; {RETURN}"""
    assert prove(function(code), function(changed(code, "ADDIW %j, 0", "COPY %j")), 60).proved == expected
