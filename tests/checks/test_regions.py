from time import process_time

import pytest
from support import function_text, parse_function

from mirtool.checks.equivalence import compare
from mirtool.checks.proof.regions import prove_by_regions
from mirtool.semantics.state import UnsupportedError

CALL = "PseudoCALL target-flags(riscv-call) @g, csr_ilp32d_lp64d, implicit-def dead $x1, implicit $x10"
HEAD = """bb.0:; successors: %bb.1; %p:gpr = COPY $x10; %n:gpr = COPY $x11
bb.1:; successors: %bb.2, %bb.3; %i:gpr = PHI %n, %bb.0, %j, %bb.4; %a:gpr = LD %p, 0"""
TAIL = "bb.5:; $x10 = ADD %j, %a; PseudoRET implicit $x10"
DIAMOND = f"""{HEAD}; BLT %a, %i, %bb.3
bb.2:; successors: %bb.4; %b:gpr = ADDI %a, 1; PseudoBR %bb.4
bb.3:; successors: %bb.4; %c:gpr = XORI %i, 3
bb.4:; successors: %bb.1, %bb.5; %j:gpr = PHI %b, %bb.2, %c, %bb.3; SD %j, %p, 8; BLTU %j, %n, %bb.1
{TAIL}"""
CONVERTED = f"""{HEAD.replace("%bb.2, %bb.3", "%bb.1, %bb.5").replace("%bb.4", "%bb.1")}
%b:gpr = ADDI %a, 1; %c:gpr = XORI %i, 3; %t:gpr = SLT %a, %i; %m:gpr = SUB $x0, %t; %x:gpr = XOR %b, %c
%y:gpr = AND %x, %m; %j:gpr = XOR %b, %y; SD %j, %p, 8; BLTU %j, %n, %bb.1
{TAIL}"""
ALLOCATED = f"""bb.0:; successors: %bb.1; $x2 = ADDI $x2, -16; SD $x9, $x2, 8; $x12 = SLLI $x10, 1; $x13 = ADDI $x0, 1
bb.1:; successors: %bb.2; $x10 = ADD $x12, $x11; {CALL}
bb.2:; $x9 = LD $x2, 8; $x2 = ADDI $x2, 16; PseudoRET"""
FRAME = "frameInfo: {stackSize: 16, isCalleeSavedInfoValid: true}"


def is_proved(old, new, header="", triple="riscv64"):
    texts = (function_text(code.replace("\n", "; ").split("; "), header=header) for code in (old, new))
    try:
        prove_by_regions(*(parse_function(text, triple=triple) for text in texts), process_time() + 60, 60)
    except UnsupportedError:
        return False
    return True


def changed(code, old, new):
    assert old in code
    return code.replace(old, new, 1)


def test_branches_may_come_and_go_inside_a_loop():
    assert is_proved(DIAMOND, CONVERTED)
    assert is_proved(CONVERTED, DIAMOND)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SLT %a", "SLTU %a"),
        ("%j:gpr = XOR %b", "%j:gpr = XOR %c"),
        ("SD %j, %p, 8", "SW %j, %p, 8"),
        ("BLTU", "BLT"),
        ("%j, %bb.1", "%y, %bb.1"),
        ("PHI %n", "PHI %p"),
        ("BLTU", "%z:gpr = LD %p, 16; BLTU"),  # it may fault
        ("ADD %j, %a", "ADD %j, %b"),
    ],
)
def test_a_wrong_conversion_is_not_proved(old, new):
    assert not is_proved(DIAMOND, changed(CONVERTED, old, new))


@pytest.mark.parametrize(("hoisted", "expected"), [("%p, 0", True), ("%p, 16", False)])
def test_a_load_is_hoisted_only_if_it_cannot_newly_fault(hoisted, expected):
    old, new = (changed(code, "XORI %i, 3", f"LD {hoisted}") for code in (DIAMOND, CONVERTED))
    assert is_proved(old, new) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SLLI $x10, 1", "ADD $x10, $x10", True),
        ("$x13 = ADDI $x0, 1", "$x13 = ADDI $x0, 2", True),
        ("$x13 = ADDI $x0, 1", "$x11 = ADDI $x0, 1", False),  # the next block reads it
        ("$x13 = ADDI $x0, 1", "$x18 = ADDI $x0, 1", False),  # the caller does
        ("$x13 = ADDI $x0, 1", "$x4 = ADDI $x0, 1", False),  # the callee may
        ("$x13 = ADDI $x0, 1", "$x1 = ADDI $x0, 1; $x2 = ADDI $x2, -16", False),
        ("SD $x9, $x2, 8", "SD $x9, $x2, 0", False),
        ("$x9 = LD $x2, 8; $x2 = ADDI $x2, 16", "$x2 = ADDI $x2, 16; $x9 = LD $x2, -8", False),
        ("ADD $x12, $x11", "SUB $x12, $x11", False),
        ("@g", "@h", False),
    ],
)
def test_all_that_later_code_may_read_is_compared(old, new, expected):
    assert is_proved(ALLOCATED, changed(ALLOCATED, old, new), FRAME) == expected


@pytest.mark.parametrize(
    ("reader", "expected"), [("$al = SETCCr 4, implicit $eflags", False), ("$al = COPY $cl", True)]
)
def test_flags_count_where_a_later_block_reads_them(reader, expected):
    code = "bb.0:; successors: %bb.1; TEST32rr $edi, $edi, implicit-def $eflags; {}; bb.1:; {}; RET64 implicit $al"
    zeros = "$ecx = MOV32ri 0", "$ecx = XOR32rr undef $ecx, undef $ecx, implicit-def dead $eflags"
    assert is_proved(*(code.format(zero, reader) for zero in zeros), triple="x86_64") == expected


@pytest.mark.parametrize(
    ("between", "condition", "expected"),
    [
        ("$edx = ADD32rr $edx, $ecx", 2, True),
        ("$edx = INC32r $edx", 4, True),
        ("$edx = INC32r $edx", 2, False),
        ("$edx = SHL32ri $edx, 3", 2, True),
        ("$edx = SHL32ri $edx, 32", 2, False),
        ("$edx = ROL32ri $edx, 3", 4, False),
        ("BT32ri8 $edx, 3", 2, True),
        ("BT32ri8 $edx, 3", 4, False),
    ],
)
def test_flags_count_through_an_instruction_that_keeps_them(between, condition, expected):
    code = f"""bb.0:; successors: %bb.1; CMP32rr $edi, {{}}, implicit-def $eflags
bb.1:; {between}, implicit-def $eflags; $al = SETCCr {condition}, implicit $eflags; RET64 implicit $al"""
    assert is_proved(code.format("$esi"), code.format("$ecx"), triple="x86_64") == expected


@pytest.mark.parametrize(("opcode", "expected"), [("VZEROALL", True), ("VZEROUPPER", False)])
def test_a_register_counts_through_a_write_that_keeps_a_part(opcode, expected):
    code = f"bb.0:; successors: %bb.1; $xmm0 = MOVAPSrr {{}}; bb.1:; {opcode} implicit-def $ymm0; RET64 implicit $xmm0"
    assert is_proved(code.format("$xmm1"), code.format("$xmm2"), triple="x86_64") == expected


@pytest.mark.parametrize(("opcode", "expected"), [("OR32rr", True), ("ADD32rr", True), ("XOR32rr", False)])
def test_a_disjoint_sum_may_become_either_of_its_meanings(opcode, expected):
    code = "$eax = {} $eax, $esi, implicit-def dead $eflags; RET64 implicit $eax"
    assert is_proved(code.format("ADD32rr_DB"), code.format(opcode), triple="x86_64") == expected


@pytest.mark.parametrize(
    ("opcode", "expected"), [("ADDSSrr", True), ("MULSSrr", True), ("SUBSSrr", False), ("MAXSSrr", False)]
)
def test_only_sums_and_products_of_floats_commute(opcode, expected):
    code = "%a:fr32 = COPY $xmm0; %b:fr32 = COPY $xmm1; %c:fr32 = {} {}, implicit $mxcsr; $xmm0 = COPY %c; RET 0, $xmm0"
    assert is_proved(*(code.format(opcode, pair) for pair in ("%a, %b", "%b, %a")), triple="x86_64") == expected


def verdict(code, old, new, triple):
    texts = (function_text(code.format(each).split("; "), header="") for each in (old, new))
    return compare(*(parse_function(text, triple=triple) for text in texts)).kind


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("%0:gr64 = COPY $rdi; %1:gr32 = {} %0.sub_32bit", "unchecked"),
        ("%0:gr32 = COPY $edi; %1:gr32 = {} %0", "unchecked"),
        ("%0:gr32 = MOV32rr $edi; %1:gr32 = {} %0", "proved"),
        (
            "%3:gr32 = MOV32rr $edi; %0:gr64 = SUBREG_TO_REG 0, %3, %subreg.sub_32bit; %1:gr32 = {} %0.sub_32bit",
            "proved",
        ),
    ],
)
def test_the_move_that_clears_the_upper_half_is_needed(source, expected):
    code = f"{source}; %2:gr64 = SUBREG_TO_REG 0, %1, %subreg.sub_32bit; $rax = COPY %2; RET64 implicit $rax"
    assert verdict(code, "MOV32rr", "COPY", "x86_64") == expected


@pytest.mark.parametrize(
    ("triple", "mark", "work", "end"),
    [
        ("x86_64", "ENDBR64", "$eax = MOV32ri 1", "RET64 implicit $eax"),
        ("aarch64", "HINT 34", "$x0 = COPY $x1", "RET_ReallyLR implicit $x0"),
    ],
)
def test_a_mark_for_indirect_branches_may_come_but_not_go(triple, mark, work, end):
    code, marked = f"{{}}; {end}", f"{mark}; {work}"
    assert verdict(code, work, marked, triple) == "proved"
    assert {verdict(code, marked, new, triple) for new in (work, f"{work}; {mark}")} == {"unchecked"}
