import pytest
from support import body, function_text, llc, needs_llc, optimize

GPU = {"cpu": "gfx90a"}
X86 = {"triple": "x86_64-linux-gnu"}
ARM = {"triple": "aarch64-linux-gnu"}


def left(code, opcode, passes="cse", **target):
    return sum(opcode in line for line in body(optimize(function_text(code), passes, **target)))


def generic(*lines):
    return ["%0:_(s64) = COPY $x0", "%1:_(s64) = COPY $x1", "%9:_(p0) = COPY $x2", *lines, "$x0 = COPY %3(s64)"]


def gpu(*lines):
    return ["%0:vgpr_32 = COPY $vgpr0", "%1:vgpr_32 = COPY $vgpr1", *lines, "S_ENDPGM 0, implicit %2, implicit %3"]


@pytest.mark.parametrize(
    ("triple", "register_class", "register", "opcode", "tail", "count"),
    [
        ("x86_64", "gr32", "$edi", "ADD32rr", ", implicit-def dead $eflags", 1),
        ("x86_64", "gr32", "$edi", "ADD32rr", ", implicit-def $eflags", 2),
        ("x86_64", "gr32", "$edi", "SUB32rr", ", implicit-def dead $eflags", 2),
        ("x86_64", "vr128", "$xmm0", "MOVSDrr", "", 2),
        ("hexagon", "intregs", "$r0", "A2_add", "", 1),
        ("aarch64", "gpr32", "$w0", "ANDWrr", "", 1),
        ("riscv64", "gpr", "$x10", "XOR", "", 1),
        ("riscv64", "gpr", "$x10", "SUB", "", 2),
    ],
)
def test_exchanged_sources(triple, register_class, register, opcode, tail, count):
    code = [f"%{n}:{register_class} = COPY {register}" for n in (0, 1)]
    code += [f"%2:{register_class} = {opcode} %0, %1{tail}", f"%3:{register_class} = {opcode} %1, %0{tail}"]
    assert left(code, opcode, triple=triple) == count
    assert left(code, opcode, "cse<no-commuted>", triple=triple) == 2


def test_reversed_opcode():
    first = "%2:vgpr_32 = V_SUB_U32_e64 %0, %1, 0, implicit $exec"
    assert left(gpu(first, "%3:vgpr_32 = V_SUBREV_U32_e64 %1, %0, 0, implicit $exec"), "V_SUB", **GPU) == 1
    assert left(gpu(first, "%3:vgpr_32 = V_SUB_U32_e64 %1, %0, 0, implicit $exec"), "V_SUB", **GPU) == 2


def test_only_shared_flags_stay():
    code = generic("%2:_(s64) = nuw nsw G_ADD %0, %1", "%3:_(s64) = nsw G_ADD %0, %1")
    assert body(optimize(function_text(code), "machine-cse", **ARM))[3:] == [
        "%2:_(s64) = nsw G_ADD %0, %1",
        "$x0 = COPY %2(s64)",
    ]


def test_types_tell_results_apart():
    assert left(generic("%2:_(s32) = G_TRUNC %0", "%4:_(s16) = G_TRUNC %0", "%3:_(s64) = COPY %0"), "TRUNC", **ARM) == 2


@pytest.mark.parametrize(("flags", "count"), [("invariant", 1), ("", 2), ("volatile invariant", 2)])
def test_loads(flags, count):
    loads = [f"%{n}:_(s64) = G_LOAD %9(p0) :: ({flags} load (s64))" for n in (2, 3)]
    assert left(generic(*loads), "G_LOAD", **ARM) == count


@pytest.mark.parametrize(("between", "count"), [("", 1), ("G_RESET_FPMODE", 2)])
def test_generic_float_mode(between, count):
    assert left(generic("%2:_(s64) = G_FADD %0, %1", between, "%3:_(s64) = G_FADD %0, %1"), "G_FADD", **ARM) == count


@pytest.mark.parametrize(("between", "count"), [("", 1), ("TEST32rr %0, %0, implicit-def $eflags", 2), ("NEW_OP", 2)])
def test_flags_register(between, count):
    first, second = (f"%{n}:gr8 = SETCCr 4, implicit $eflags" for n in (2, 3))
    assert left(["%0:gr32 = COPY $edi", first, between, second], "SETCCr", **X86) == count


@pytest.mark.parametrize(
    ("between", "count"),
    [("", 1), ("S_SETREG_IMM32_B32 3, 2049, implicit-def $mode, implicit $mode", 2), ("$exec = S_MOV_B64 -1", 2)],
)
def test_mode_and_exec(between, count):
    add = "%{}:vgpr_32 = nofpexcept V_ADD_F32_e32 %0, %1, implicit $mode, implicit $exec"
    assert left(gpu(add.format(2), between, add.format(3)), "V_ADD", **GPU) == count


ADD = "vgpr_32 = V_ADD_U32_e64 %0, %5, 0, implicit $exec"
SCALAR = "sreg_32 = S_MUL_I32 %5, %5"
CLOBBERS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"


def branch(before="", inside="", joining="", after=""):
    return f"""
    bb.0:
      liveins: $vgpr0, $sgpr0, $sgpr2_sgpr3
      %0:vgpr_32 = COPY $vgpr0
      %5:sreg_32 = COPY $sgpr0
      %6:sreg_64 = COPY $sgpr2_sgpr3
      {before}
      %7:sreg_64 = SI_IF %6, %bb.2, {CLOBBERS}
      S_BRANCH %bb.1
    bb.1:
      {inside}
    bb.2:
      {joining}
      SI_END_CF %7, {CLOBBERS}
      {after}
      S_ENDPGM 0
    """


@pytest.mark.parametrize(
    ("expression", "first", "second", "count"),
    [
        (ADD, "before", "inside", 1),
        (ADD, "before", "after", 1),
        (ADD, "inside", "after", 2),
        (ADD, "joining", "after", 2),
        (SCALAR, "joining", "after", 1),
        ("sreg_64 = V_CMP_EQ_U32_e64 %0, %5, implicit $exec", "before", "inside", 2),
        ("sreg_32_xm0 = V_READFIRSTLANE_B32 %0, implicit $exec", "before", "inside", 2),
        ("sreg_64 = S_MOV_B64 $exec", "before", "inside", 2),
        ("vgpr_32 = V_MOV_B32_e32 7, implicit $exec", "before", "inside", 2),
    ],
)
def test_divergent_branch(expression, first, second, count):
    code = branch(**{first: f"%2:{expression}", second: f"%3:{expression}"})
    assert left(code, expression, **GPU) == count


@pytest.mark.parametrize(("expression", "count"), [(ADD, 2), (SCALAR, 1)])
def test_divergent_loop_exit(expression, count):
    code = f"""
    bb.0:
      %0:vgpr_32 = COPY $vgpr0
      %1:sreg_32 = S_MOV_B32 0
      %9:sreg_64 = S_MOV_B64 0
    bb.1:
      %4:sreg_32 = PHI %1, %bb.0, %5, %bb.1
      %8:sreg_64 = PHI %9, %bb.0, %7, %bb.1
      %5:sreg_32 = S_ADD_I32 %4, 1, implicit-def dead $scc
      %2:{expression}
      %6:sreg_64 = V_CMP_LT_U32_e64 %0, %5, implicit $exec
      %7:sreg_64 = SI_IF_BREAK %6, %8, implicit-def dead $scc
      SI_LOOP %7, %bb.1, {CLOBBERS}
      S_BRANCH %bb.2
    bb.2:
      SI_END_CF %7, {CLOBBERS}
      %3:{expression}
    """
    assert left(code, expression, **GPU) == count


@pytest.mark.parametrize(("pad", "count"), [("", 1), (" (landing-pad)", 2)])
def test_value_after_a_call_that_may_throw(pad, count):
    code = f"""
    bb.0:
      successors: %bb.1
      %0:gr32 = COPY $edi
      CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp
      %2:gr32 = NOT32r %0
    bb.1{pad}:
      %3:gr32 = NOT32r %0
    """
    assert left(code, "NOT32r", **X86) == count


@needs_llc
def test_kill_flags_and_classes_stay_valid():
    first = "%2:sreg_32 = S_MUL_I32 %5, %5\n      S_NOP 0, implicit killed %2"
    code = branch(before=first, after="%3:sreg_32_xm0 = S_MUL_I32 %5, %5\n      S_NOP 0, implicit %3")
    result = optimize(function_text(code), "cse", **GPU)
    assert "%2:sreg_32_xm0 = S_MUL_I32 %5, %5" in body(result)
    assert body(result).count("S_NOP 0, implicit %2") == 2
    llc(result, **GPU)
