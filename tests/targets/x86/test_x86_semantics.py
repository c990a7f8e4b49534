"""What a single instruction on a processor cannot show: pseudos, APX, the stack, effects and refusals."""

import pytest
from support import function_text, parse_function

from mirtool.execution.interpreter import Interpreter, NoSemanticsError, UndefinedBehaviourError

ONES = 2**64 - 1
FLAGS = "implicit-def $eflags"
AT_RDI = "$rdi, 1, $noreg, 0, $noreg"


def run(*lines, choice=2, **inputs):
    text = function_text([*lines, "RET64"], header="tracksRegLiveness: false")
    function = parse_function(text, triple="x86_64-linux-gnu")
    state = Interpreter(function, {f"${name}": [number] for name, number in inputs.items()}, choice=choice)
    state.run()
    return state


def rax(*lines, **inputs):
    return run(*lines, **inputs).read("$rax").lane(0)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("$eax = COPY $ecx", 5),
        ("$eax = COPY $eax", ONES),
        ("$eax = MOV32rr $eax", 2**32 - 1),
        ("$ax = COPY $cx", ONES - 0xFFFF + 5),
        ("$al = ADD8rr_NF_ND $cl, $cl", 10),
        ("$rax = MOV32ri64 -1", 2**32 - 1),
    ],
)
def test_which_writes_clear_the_upper_bits(line, expected):
    assert rax(line, rax=ONES, rcx=5) == expected


@pytest.mark.parametrize(("use", "results"), [(", implicit $cl", {5}), (", implicit $cx", {5}), ("", {0, 255})])
def test_a_widened_copy_keeps_the_part_that_it_lists(use, results):
    assert {rax(f"$eax = MOV32rr undef $ecx{use}", rcx=5, choice=choice) & 255 for choice in (0, 1)} == results


def test_a_virtual_low_half_clears_the_upper_one():
    assert rax("%0:gr64 = COPY $rax", "%0.sub_32bit:gr64 = MOV32ri 3", "$rax = COPY %0", rax=ONES) == 3


@pytest.mark.parametrize(
    ("between", "results"), [("ADD32rr_NF $ecx, $ecx", {1}), ("ADD32rr $ecx, $ecx, implicit-def dead $eflags", {0, 1})]
)
def test_dead_flags_still_replace_the_old_ones(between, results):
    lines = f"CMP32rr $ecx, $ecx, {FLAGS}", f"$ecx = {between}", "$al = SETCCr 4, implicit $eflags"
    assert {rax(*lines, rax=0, choice=choice) for choice in (0, 1)} == results


@pytest.mark.parametrize(("first", "second", "below"), [(0, 3, 1), (0, 9, 0), (1, 9, 1)])
def test_a_conditional_comparison_falls_back_on_its_default_flags(first, second, below):
    lines = f"CMP32ri $ecx, 0, {FLAGS}", f"CCMP32ri $edx, 7, 1, 4, {FLAGS}, implicit $eflags"
    assert rax(*lines, "$al = SETCCr 2, implicit $eflags", rax=0, rcx=first, rdx=second) == below


@pytest.mark.parametrize(("number", "expected"), [(0, 2), (1, 1)])
def test_a_selection_takes_its_second_source_where_the_condition_holds(number, expected):
    lines = f"CMP32ri $esi, 0, {FLAGS}", "$eax = CMOV_GR32 $ecx, $edx, 4, implicit $eflags"
    assert rax(*lines, rcx=1, rdx=2, rsi=number) == expected


@pytest.mark.parametrize(("right", "results"), [(2, {7}), (1, {5, 6})])
def test_a_disjoint_sum_may_be_an_or(right, results):
    line = f"$eax = ADD32ri_DB $eax, {right}, {FLAGS}"
    assert {rax(line, rax=5, choice=choice) for choice in (0, 1)} == results


@pytest.mark.parametrize(("low", "high", "divisor"), [(1, 0, 0), (2**31, 2**32 - 1, 2**32 - 1), (0, 1, 2)])
def test_a_division_that_faults_is_undefined(low, high, divisor):
    line = f"IDIV32r $ecx, implicit-def $eax, implicit-def $edx, {FLAGS}, implicit $eax, implicit $edx"
    with pytest.raises(UndefinedBehaviourError):
        run(line, rax=low, rdx=high, rcx=divisor)


def test_a_frame_is_left_as_it_was_entered():
    stack = "implicit-def $rsp, implicit $rsp"
    state = run(
        f"PUSH64r $rbp, {stack}",
        "$rbp = MOV64rr $rsp",
        f"PUSH64i8 -2, {stack}",
        f"PUSH64i32 7, {stack}",
        f"$rcx = POP64r {stack}",
        "$rax = MOV64rm $rbp, 1, $noreg, -8, $noreg",
        f"LEAVE64 implicit-def $rbp, implicit $rbp, {stack}",
        rbp=11,
        rsp=0x8008,
    )
    assert [state.read(name).lane(0) for name in ("$rax", "$rcx", "$rbp")] == [ONES - 1, 7, 11]


REPEATED = "implicit-def $rcx, implicit-def $rdi, implicit-def $rsi, implicit $rcx, implicit $rdi, implicit $rsi"


def test_a_string_move_onto_its_own_source_repeats_it():
    lines = "MOV8mi $rsi, 1, $noreg, 0, $noreg, 9", "$ecx = MOV32ri 3", f"REP_MOVSB_64 {REPEATED}"
    assert rax(*lines, "$eax = MOV32rm $rdi, 1, $noreg, -4, $noreg", rsi=0x1000, rdi=0x1001) == 0x09090909


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"MOV32mr {AT_RDI}, $eax :: (volatile store (s32))", "volatile store of 32 bits"),
        (f"$eax = XCHG32rm $eax, {AT_RDI} :: (store seq_cst (s32))", "store of 32 bits"),
        (f"LOCK_INC32m {AT_RDI}, {FLAGS} :: (load store monotonic (s32))", "atomicrmw_add"),
        (f"LOCK_OR32mr {AT_RDI}, $eax, {FLAGS}", "atomicrmw_or"),
        (f"OR32mi8Locked $rsp, 1, $noreg, -64, $noreg, 0, {FLAGS}", "fence"),
        ("TRAP", "G_TRAP"),
    ],
)
def test_effects_have_the_generic_names(line, name):
    assert [effect.name for effect in run(line, rdi=0x1000).effects] == [name]


@pytest.mark.parametrize(
    "line",
    [
        "$rax = MOV64rm $noreg, 1, $noreg, 40, $fs",
        "$rax = LEA64r $rip, 1, $noreg, 4, $noreg",
        f"REP_MOVSB_64 {REPEATED}",
    ],
)
def test_what_is_not_modelled_is_refused(line):
    with pytest.raises(NoSemanticsError):
        run(line)
