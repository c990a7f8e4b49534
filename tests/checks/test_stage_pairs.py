"""One function on each CPU across selection and across frame lowering: as llc leaves it, and with one mistake."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function

MODULE = "--- |\n  define i64 @f(i64 %a) nounwind { ret i64 0 }\n  declare void @g(ptr)\n  @v = global i64 0\n...\n"
OBJECT = "stack:\n  - { id: 0, size: 8, alignment: 8, offset: %d }\n"
INDICES = OBJECT % 0 + "frameInfo: { isCalleeSavedInfoValid: false }"

# The argument, the result, the call and the return.
ABI = {
    "riscv64": (
        "$x10",
        "$x10",
        "PseudoCALL target-flags(riscv-call) @g, csr_ilp32_lp64, implicit-def $x1, implicit $x10, implicit-def $x2",
        "PseudoRET implicit $x10",
    ),
    "aarch64": (
        "$x0",
        "$x0",
        "BL @g, csr_aarch64_aapcs, implicit-def $lr, implicit $sp, implicit $x0, implicit-def $sp",
        "RET_ReallyLR implicit $x0",
    ),
    "x86_64": (
        "$rdi",
        "$rax",
        "CALL64pcrel32 @g, csr_64, implicit $rsp, implicit $ssp, implicit $rdi, implicit-def $rsp, implicit-def $ssp",
        "RET 0, $rax",
    ),
}

# long f(long a) { long p = a; g(&p); return p - a; }
GENERIC = """%0:_(s64) = COPY {argument}; %1:_(p0) = G_FRAME_INDEX %stack.0; G_STORE %0(s64), %1(p0) :: (store (s64));
    {argument} = COPY %1(p0); {call}; %2:_(s64) = G_LOAD %1(p0) :: (load (s64)); %3:_(s64) = G_SUB %2, %0;
    {result} = COPY %3(s64); {ret}"""
SELECTED = {
    "riscv64": """%0:gpr = COPY $x10; %1:gpr = ADDI %stack.0, 0; SD %0, %stack.0, 0; $x10 = COPY %1; {call};
        %2:gpr = LD %stack.0, 0; %3:gpr = SUB %2, %0; $x10 = COPY %3; {ret}""",
    "aarch64": """%0:gpr64 = COPY $x0; %1:gpr64sp = ADDXri %stack.0, 0, 0; STRXui %0, %stack.0, 0; $x0 = COPY %1; {call};
        %2:gpr64 = LDRXui %stack.0, 0; %3:gpr64 = SUBXrr %2, %0; $x0 = COPY %3; {ret}""",
    "x86_64": """%0:gr64 = COPY $rdi; %1:gr64 = LEA64r %stack.0, 1, $noreg, 0, $noreg;
        MOV64mr %stack.0, 1, $noreg, 0, $noreg, %0; $rdi = COPY %1; {call};
        %2:gr64 = MOV64rm %stack.0, 1, $noreg, 0, $noreg; %3:gr64 = SUB64rr %2, %0, implicit-def $eflags;
        $rax = COPY %3; {ret}""",
}
ALLOCATED = {
    "riscv64": """$x8 = COPY $x10; SD $x10, %stack.0, 0; $x10 = ADDI %stack.0, 0; {call}; $x10 = LD %stack.0, 0;
        $x10 = SUB $x10, $x8; {ret}""",
    "aarch64": """$x19 = COPY $x0; STRXui $x0, %stack.0, 0; $x0 = ADDXri %stack.0, 0, 0; {call};
        $x8 = LDRXui %stack.0, 0; $x0 = SUBXrr $x8, $x19; {ret}""",
    "x86_64": """$rbx = COPY $rdi; MOV64mr %stack.0, 1, $noreg, 0, $noreg, $rdi;
        $rdi = LEA64r %stack.0, 1, $noreg, 0, $noreg; {call}; $rax = MOV64rm %stack.0, 1, $noreg, 0, $noreg;
        $rax = SUB64rr $rax, $rbx, implicit-def $eflags; {ret}""",
}
FRAMED = {
    "riscv64": """$x2 = frame-setup ADDI $x2, -32; frame-setup SD $x1, $x2, 24; frame-setup SD $x8, $x2, 16;
        $x8 = COPY $x10; SD $x10, $x2, 8; $x10 = ADDI $x2, 8; {call}; $x10 = LD $x2, 8; $x10 = SUB $x10, $x8;
        $x1 = LD $x2, 24; $x8 = LD $x2, 16; $x2 = ADDI $x2, 32; {ret}""",
    "aarch64": """$sp = frame-setup SUBXri $sp, 32, 0; frame-setup STPXi $lr, $x19, $sp, 2; $x19 = COPY $x0;
        STRXui $x0, $sp, 1; $x0 = ADDXri $sp, 8, 0; {call}; $x8 = LDRXui $sp, 1; $x0 = SUBXrr $x8, $x19;
        $lr, $x19 = LDPXi $sp, 2; $sp = ADDXri $sp, 32, 0; {ret}""",
    "x86_64": """frame-setup PUSH64r $rbx, implicit-def $rsp, implicit $rsp;
        $rsp = frame-setup SUB64ri32 $rsp, 16, implicit-def $eflags; $rbx = COPY $rdi;
        MOV64mr $rsp, 1, $noreg, 8, $noreg, $rdi; $rdi = LEA64r $rsp, 1, $noreg, 8, $noreg; {call};
        $rax = MOV64rm $rsp, 1, $noreg, 8, $noreg; $rax = SUB64rr $rax, $rbx, implicit-def $eflags;
        $rsp = ADD64ri32 $rsp, 16, implicit-def $eflags; $rbx = POP64r implicit-def $rsp, implicit $rsp; {ret}""",
}


def parsed(triple, code, header=INDICES):
    argument, result, call, ret = ABI[triple]
    lines = map(str.strip, code.format(argument=argument, result=result, call=call, ret=ret).split(";"))
    return parse_function(MODULE + function_text(lines, header=header), triple=triple)


def edited(code, old, new):
    assert not old or code.count(old) == 1
    return code.replace(old, new)


def across_selection(triple, old="", new=""):
    after = parsed(triple, edited(SELECTED[triple], old, new))
    return compare(parsed(triple, GENERIC), after, proof_seconds=0).kind


def across_frame(triple, old="", new=""):
    size = 24 if triple == "x86_64" else 32
    header = OBJECT % -24 + f"frameInfo: {{ stackSize: {size}, isCalleeSavedInfoValid: true }}"
    after = parsed(triple, edited(FRAMED[triple], old, new), header)
    return compare(parsed(triple, ALLOCATED[triple]), after, proof_seconds=0).kind


@pytest.mark.parametrize("stage", [across_selection, across_frame])
@pytest.mark.parametrize("triple", ABI)
def test_llcs_own_step_is_confirmed(triple, stage):
    assert stage(triple) == "tested"


@pytest.mark.parametrize(
    ("triple", "old", "new"),
    [
        *((triple, "%2, %0", "%0, %2") for triple in ABI),
        *((triple, "COPY %1", "COPY %0") for triple in ABI),
        ("riscv64", "SD %0", "SW %0"),
        ("riscv64", "LD %stack", "LW %stack"),
        ("aarch64", "STRXui %0, %stack.0, 0;", ""),
        ("aarch64", "LDRXui", "LDRSWui"),
        ("x86_64", "MOV64mr %stack.0, 1, $noreg, 0, $noreg, %0;", ""),
        ("x86_64", "MOV64rm", "MOVSX64rm32"),
    ],
)
def test_a_wrong_selection_differs(triple, old, new):
    assert across_selection(triple, old, new) == "differs"


@pytest.mark.parametrize(
    ("triple", "old", "new"),
    [
        ("riscv64", "$x10 = LD $x2, 8", "$x10 = LD $x2, 16"),
        ("riscv64", "$x1 = LD $x2, 24;", ""),
        ("riscv64", "$x8 = LD $x2, 16;", ""),
        ("riscv64", "ADDI $x2, 32", "ADDI $x2, 16"),
        ("aarch64", "LDRXui $sp, 1", "LDRXui $sp, 2"),
        ("aarch64", "$lr, $x19 = LDPXi", "$x19, $lr = LDPXi"),
        ("aarch64", "$lr, $x19 = LDPXi", "$lr, $x9 = LDPXi"),
        ("aarch64", "ADDXri $sp, 32", "ADDXri $sp, 16"),
        ("x86_64", "LEA64r $rsp, 1, $noreg, 8", "LEA64r $rsp, 1, $noreg, 0"),
        ("x86_64", "$rbx = POP64r", "$rcx = POP64r"),
        ("x86_64", "ADD64ri32 $rsp, 16", "ADD64ri32 $rsp, 8"),
    ],
)
def test_a_wrong_frame_differs(triple, old, new):
    assert across_frame(triple, old, new) == "differs"


@pytest.mark.parametrize(
    ("added", "kind"),
    [("ADD64rr %0, %0", "tested"), ("ADD64rm %0, $noreg, 1, $noreg, @v, $noreg", "differs")],
)
def test_a_volatile_load_may_not_be_folded_and_kept(added, kind):
    """llc 22's GlobalISel does that on x86-64."""
    volatile, end = " :: (volatile load (s64) from @v)", "$rax = COPY %2; {ret}"
    before = f"%1:_(p0) = G_GLOBAL_VALUE @v; %0:_(s64) = G_LOAD %1(p0){volatile}; %2:_(s64) = G_ADD %0, %0; {end}"
    after = f"""%0:gr64 = MOV64rm $noreg, 1, $noreg, @v, $noreg{volatile};
        %2:gr64 = {added}, implicit-def $eflags{volatile * ("@v" in added)}; {end}"""
    assert compare(parsed("x86_64", before), parsed("x86_64", after), proof_seconds=0).kind == kind


@pytest.mark.parametrize(("flag", "kind"), [("nuw", "tested"), ("", "unchecked")])
def test_a_copy_may_keep_the_flag_of_its_truncation(flag, kind):
    before = f"""%0:_(s64) = COPY $rdi; %1:_(s32) = {flag} G_TRUNC %0(s64); %2:_(s32) = COPY %1(s32);
        $eax = COPY %2(s32); RET 0, $eax"""
    after = "%0:gr64 = COPY $rdi; %1:gr32 = nuw COPY %0.sub_32bit; $eax = COPY %1; RET 0, $eax"
    assert compare(parsed("x86_64", before), parsed("x86_64", after), proof_seconds=0).kind == kind
