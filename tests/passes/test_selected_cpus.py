"""`bit-simplify` and `fold` on the CPUs that have semantics and no rules."""

import pytest
from support import body, function_text, optimize


def after(code, triple, passes="bit-simplify"):
    return "\n".join(body(optimize(function_text(code), passes, triple=triple)))


def on_riscv(*lines, passes="bit-simplify"):
    return after(["%0:gpr = COPY $x10", *lines, "$x10 = COPY %2", "PseudoRET implicit $x10"], "riscv64", passes)


@pytest.mark.parametrize("passes", ["fold", "bit-simplify"])
@pytest.mark.parametrize(("steps", "left"), [(2, "ADDI $x0, 20"), (16, "LUI 80"), (40, "SLLI %1, 40")])
def test_a_constant_becomes_a_move_if_one_is_enough(passes, steps, left):
    assert f"%2:gpr = {left}" in on_riscv("%1:gpr = ADDI $x0, 5", f"%2:gpr = SLLI %1, {steps}", passes=passes)


@pytest.mark.parametrize(("load", "stays"), [("LW", False), ("LBU", False), ("LWU", True), ("LD", True)])
def test_a_redundant_extension_goes(load, stays):
    assert ("ADDIW" in on_riscv(f"%1:gpr = {load} %0, 0", "%2:gpr = ADDIW %1, 0")) == stays


@pytest.mark.parametrize(("flag", "stays"), [("dead ", False), ("", True)])
def test_an_instruction_stays_for_its_flags(flag, stays):
    code = f"""
    %0:gr8 = COPY $dil
    %1:gr32 = MOVZX32rr8 %0
    %2:gr32 = AND32ri %1, 255, implicit-def {flag}$eflags
    $eax = COPY %2
    RET 0, $eax"""
    assert ("AND32ri" in after(code, "x86_64")) == stays


@pytest.mark.parametrize(("source", "stays"), [("COPY $w0", True), ("ADDWrr $w0, $w1", False)])
def test_a_move_stays_if_it_clears_the_upper_half(source, stays):
    code = f"""
    %0:gpr32 = {source}
    %1:gpr32 = ORRWrs $wzr, %0, 0
    %2:gpr64 = SUBREG_TO_REG 0, %1, %subreg.sub_32
    $x0 = COPY %2
    RET_ReallyLR implicit $x0"""
    assert ("ORRWrs" in after(code, "aarch64")) == stays


@pytest.mark.parametrize(("source", "stays"), [("COPY $w0", True), ("ADDWrr $w0, $w1", False)])
def test_the_upper_half_is_zero_only_after_a_real_write(source, stays):
    code = f"""
    %0:gpr32 = {source}
    %1:gpr64 = SUBREG_TO_REG 0, %0, %subreg.sub_32
    %2:gpr64 = UBFMXri %1, 0, 31
    $x0 = COPY %2
    RET_ReallyLR implicit $x0"""
    assert ("UBFMXri" in after(code, "aarch64")) == stays


BRANCHES = {
    "riscv64": ("%0:gpr = ADDI $x0, 3", "%0:gpr = COPY $x10", "BEQ %0, $x0, %bb.2", "PseudoRET"),
    "aarch64": (
        "%0:gpr32common = MOVi32imm 3",
        "%0:gpr32common = COPY $w0",
        "%1:gpr32 = SUBSWri %0, 0, 0, implicit-def $nzcv\n  Bcc 0, %bb.2, implicit $nzcv",
        "RET_ReallyLR",
    ),
    "x86_64": (
        "%0:gr32 = MOV32ri 3",
        "%0:gr32 = COPY $edi",
        "CMP32ri %0, 0, implicit-def $eflags\n  JCC_1 %bb.2, 4, implicit $eflags",
        "RET 0",
    ),
}


@pytest.mark.parametrize("passes", ["fold", "bit-simplify"])
@pytest.mark.parametrize("triple", BRANCHES)
def test_a_known_branch_folds(triple, passes):
    known, unknown, branch, leave = BRANCHES[triple]
    for source in (known, unknown):
        code = f"bb.0:\n  successors: %bb.1, %bb.2\n  {source}\n  {branch}\nbb.1:\n  {leave}\nbb.2:\n  {leave}"
        assert ("%bb.2" in after(code, triple, passes)) == (source == unknown)
