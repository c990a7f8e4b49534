"""Each case is an instruction, the numbers at the edge of its encoding, and those just beyond."""

import pytest
from support import function_text, parse_function

from mirtool.checks.verifier import verify
from mirtool.targets.aarch64.immediates import fields_of

FLAGS = "implicit-def $eflags"
CASES = {
    "riscv64": [
        ("$x10 = ADDI $x10, {}", [-2048, 2047], [-2049, 2048]),
        ("SD $x10, $x2, {}", [-2048, 2047], [2048]),
        ("$x10 = LUI {}", [0, 0xFFFFF], [-1, 0x100000]),
        ("$x10 = SLLI $x10, {}", [63], [-1, 64]),
        ("$x10 = SRAIW $x10, {}", [31], [32]),
        ("$f0_d = FADD_D $f0_d, $f1_d, {}", [0, 4, 7], [5, 8]),
    ],
    "aarch64": [
        ("$x0 = ADDXri $x0, {}, 0", [0, 4095], [-1, 4096]),
        ("$x0 = ADDXri $x0, 1, {}", [0, 12], [1]),
        ("$x0 = ADDXri %stack.0, {}, 0", [4096], []),
        ("$w0 = ADDWrs $w0, $w1, {}", [31, 159], [32, 192]),
        ("$w0 = ANDWri $w0, {}", [0, 30], [31, 4096]),
        ("$w0 = MOVZWi 1, {}", [16], [8, 32]),
        ("$x0, $x1 = LDPXi $sp, {}", [-64, 63], [-65, 64]),
        ("Bcc {}, %bb.0, implicit $nzcv", [15], [16]),
        ("TBZW $w0, {}, %bb.0", [31], [32]),
    ],
    "x86_64": [
        ("$rax = ADD64ri32 $rax, {}, " + FLAGS, [-(2**31), 2**31 - 1], [2**31]),
        ("$eax = ADD32ri8 $eax, {}, " + FLAGS, [-128, 127], [128]),
        ("$eax = MOV32ri {}", [-(2**31), 2**32 - 1], [2**32]),
        ("MOV8mi $rdi, 1, $noreg, 0, $noreg, {}", [-128, 255], [256]),
        ("$eax = MOV32rm $rdi, {}, $rsi, 0, $noreg", [1, 8], [0, 3]),
        ("$eax = MOV32rm $rdi, 1, $noreg, {}, $noreg", [-(2**31)], [2**31]),
        ("$rax = LEA64r $rdi, {}, $rsi, 0, $noreg", [4], [5]),
        ("$rax = LEA64r $rip, {}, $noreg, 0, $noreg", [0, 1], []),
        ("$xmm0 = PSHUFDri $xmm1, {}", [-1, 255], [256]),
        ("$al = SETCCr {}, implicit $eflags", [15], [16]),
    ],
    "amdgcn": [("$vgpr0 = V_FMAAK_F32 $vgpr0, $vgpr1, {}, implicit $mode, implicit $exec", [2**32 - 1], [2**32])],
}


@pytest.mark.parametrize(
    ("triple", "line", "right", "wrong"), [(triple, *case) for triple, cases in CASES.items() for case in cases]
)
def test_a_number_must_fit_its_encoding(triple, line, right, wrong):
    for number in right + wrong:
        text = function_text(line.format(number), header="stack:\n  - { id: 0, size: 8 }")
        problems = verify(parse_function(text, triple=triple), strict=True)
        assert any(problem.message.endswith(f", not {number}") for problem in problems) == (number in wrong), number


@pytest.mark.parametrize(("opcode", "count"), [("ANDWri", 1302), ("ANDXri", 5334)])
def test_the_encoded_masks_are_as_many_as_the_architecture_has(opcode, count):
    """A rotation counts modulo the element's size."""
    info = parse_function(function_text("RET_ReallyLR"), triple="aarch64").machine.opcode(opcode)
    codes = fields_of(info)[2].values
    sizes = {code: 64 if code >> 12 else 1 << (~code & 63).bit_length() - 1 for code in codes}
    assert sum(code >> 6 & 63 < size for code, size in sizes.items()) == count


@pytest.mark.parametrize(("line", "is_error"), [("$x0 = SUBXri $x0, 4096, 0", False), ("$x0 = LDRXui $x0, 4096", True)])
def test_what_llvms_own_tests_contain_is_only_a_warning(line, is_error):
    problems = verify(parse_function(function_text(line), triple="aarch64"))
    assert any("not 4096" in problem.message for problem in problems) == is_error
