"""Each case is a well-formed function and one edit that spoils it."""

import random

import pytest
from support import ROOT, cli, function_text, llc, needs_llc, optimize, parse_function

from mirtool.checks.verifier import ToleratedError, verify
from mirtool.errors import MirError

X86 = {"triple": "x86_64-linux"}
GPU = {"cpu": "gfx90a"}

CPU_CODE = function_text(
    """
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $edi, $esi
      %0:gr32 = COPY $edi
      %1:gr32 = COPY $esi
      MOV32mr %stack.0, 1, $noreg, 0, $noreg, %0 :: (store (s32) into %stack.0, align 4)
      TEST32rr %0, %0, implicit-def $eflags
      JCC_1 %bb.2, 4, implicit $eflags
    bb.1:
      successors: %bb.2
      %2:gr32 = ADD32rr %0, %1, implicit-def dead $eflags
      JMP_1 %bb.2
    bb.2:
      %3:gr32 = PHI %0, %bb.0, %2, %bb.1
      %4:gr8 = COPY %1.sub_8bit
      $eax = COPY %3
      RET 0, $eax
    """,
    header="tracksRegLiveness: true\nstack:\n  - { id: 0, size: 4, alignment: 4 }",
)
GENERIC_CODE = function_text(
    """
    bb.0:
      liveins: $rdi
      %0:_(p0) = COPY $rdi
      %1:_(s32) = G_LOAD %0 :: (load (s32))
      %2:_(s32) = G_CONSTANT i32 1
      %3:_(s32) = G_ADD %1, %2
      %4:_(s64) = G_ZEXT %3
      %5:_(<2 x s32>) = G_BUILD_VECTOR %1, %2
      %6:_(s1) = G_ICMP intpred(eq), %1, %2
      %7:_(s32) = G_SEXT_INREG %1, 8
    bb.1:
      %8:_(s32) = G_PHI %7, %bb.0
      RET 0
    """
)
GPU_CODE = function_text(
    """
    %0:sreg_32 = S_MOV_B32 1
    %1:sreg_32 = S_ADD_U32 1000, %0, implicit-def $scc
    %2:vgpr_32 = V_MOV_B32_e32 0, implicit $exec
    %3:vgpr_32 = V_AND_B32_e64 %0, %2, implicit $exec
    S_ENDPGM 0
    """
)
MODULE_CODE = """--- |
  @g = global i32 0
  define void @f(ptr %p) {
  entry:
    ret void
  }
...
""" + function_text("bb.0.entry:\n  $eax = MOV32rm $rip, 1, $noreg, @g, $noreg :: (load (s32) from %ir.p)\n  RET 0")

CPU_FAULTS = [
    ("TEST32rr", "TEST33rr", "unknown opcode"),
    ("TEST32rr %0, %0,", "TEST32rr %0,", "takes 2 operands, not 1"),
    ("TEST32rr %0, %0,", "TEST32rr %0, 7,", "must be a register"),
    (", implicit $eflags", "", "needs the operand 'implicit $eflags'"),
    ("%1:gr32 = COPY $esi", "%1:gr64 = COPY $esi", "this operand takes gr32"),
    ("%4:gr8", "%4:gr9", "unknown register class"),
    ("sub_8bit", "sub_9bit", "unknown sub-register index"),
    ("sub_8bit", "sub_xmm", "do not all have a part"),
    ("%2:gr32 = ADD32rr %0, %1", "$ecx = ADD32rr undef $edx, %1", "must be one register"),
    ("COPY %3", "COPY %2", "not defined on every path"),
    ("%0, %bb.0, %2", "%2, %bb.0, %2", "to the end of bb.0"),
    (", %2, %bb.1", "", "no value for the predecessor bb.1"),
    ("%2, %bb.1", "%2, %bb.1, %2, %bb.2", "not a predecessor"),
    ("%2, %bb.1", "%2", "pairs of a register and a block"),
    ("JMP_1 %bb.2", "JMP_1 %bb.1", "not among the successors"),
    ("JMP_1 %bb.2", "JMP_1 %bb.2\n    NOOP", "follows the terminator"),
    ("successors: %bb.1, %bb.2", "successors: %bb.2", "may fall into bb.1"),
    ("$noreg, %0 ::", "$noreg, killed %0 ::", "ends its life"),
    ("ADD32rr %0, %1", "ADD32rr %0, killed %1", "needed after bb.1"),
    ("$edi, $esi", "$edi", "$esi is read, but holds no value"),
    ("%0, implicit-def $eflags", "%0, implicit-def dead $eflags", "$eflags is read"),
    ("successors: %bb.2\n", "successors: %bb.2\n    liveins: $df\n", "but not out of bb.0"),
    ("MOV32mr %stack.0", "MOV32mr %stack.1", "not declared in 'stack'"),
    ("MOV32mr %stack.0, 1, $noreg, 0", "MOV32mr %stack.0, 1, $noreg, %const.0", "not declared in 'constants'"),
    ("align 4", "align 3", "power of two"),
    ("(store (s32) into", "(load (s32) from", "does not load"),
    ("stack:", "noPhis: true\nstack:", "'noPhis' is true"),
    ("stack:", "frameInfo: { a: [ }\nstack:", "bad YAML"),
    ("stack:", "stack:\n  - { id: 0, size: 8 }", "declared twice"),
    ("stack:", "liveins:\n  - { reg: '$nope' }\nstack:", "unknown register $nope"),
]
GENERIC_FAULTS = [
    ("%3:_(s32)", "%3:_(s16)", "needs the type s16"),
    ("%4:_(s64)", "%4:_(s16)", "must widen"),
    ("i32 1", "i64 1", "not as wide"),
    ("<2 x s32>", "<3 x s32>", "cannot make"),
    ("%6:_(s1)", "%6:_(<2 x s1>)", "number of lanes"),
    ("%1, 8", "%1, 32", "from 1 to 31"),
    (" :: (load (s32))", "", "one memory operand"),
    ("%0:_(p0)", "%0:_(s64)", "needs a pointer"),
    ("%8:_(s32)", "%8:_(s64)", "for every value"),
    ("body:", "regBankSelected: true\nbody:", "has no bank"),
]
GPU_FAULTS = [
    ("%0, %2,", "%0, %1,", "constant bus"),
    ("%0, %2,", "1000, %2,", "cannot be the constant"),
    ("1000, %0", "1000, 2000", "different literals"),
]
MODULE_FAULTS = [
    ("@g, $", "@h, $", "no global @h"),
    ("%ir.p", "%ir.q", "no value %ir.q"),
    ("bb.0.entry", "bb.0.exit", "no block 'exit'"),
    ("RET 0", "RET 0, debug-location !7", "!7 is not defined"),
    ("name: f", "name: other", "no function 'other'"),
]
FAMILIES = [
    (CPU_CODE, X86, CPU_FAULTS),
    (GENERIC_CODE, X86, GENERIC_FAULTS),
    (GPU_CODE, GPU, GPU_FAULTS),
    (MODULE_CODE, X86, MODULE_FAULTS),
]
CASES = [pytest.param(code, target, *fault, id=fault[2]) for code, target, faults in FAMILIES for fault in faults]


def run(text, target, *options):
    return cli("verify", *options, *(f"--m{key}={value}" for key, value in target.items()), input=text)


@pytest.mark.parametrize(("code", "target"), [family[:2] for family in FAMILIES], ids=["cpu", "generic", "gpu", "ir"])
def test_well_formed_code_passes_in_silence(code, target):
    result = run(code, target, "--strict")
    assert (result.exit_code, result.stderr) == (0, "")


@needs_llc
def test_llc_accepts_the_well_formed_code_too():
    for code, target, _ in FAMILIES:
        assert "name:" in llc(code, **target)


@pytest.mark.parametrize(("code", "target", "old", "new", "message"), CASES)
def test_a_fault_is_named(code, target, old, new, message):
    assert old in code
    spoilt = code.replace(old, new, 1)
    if new.startswith("$ecx"):  # %2 lost its definition
        spoilt = spoilt.replace("%2, %bb.1", "%0, %bb.1")
    result = run(spoilt, target)
    assert result.exit_code == 1
    assert message in result.stderr


def test_every_problem_has_its_place_in_line_order():
    text = CPU_CODE.replace("COPY %3", "COPY %2").replace("MOV32mr %stack.0", "MOV32mr %stack.7")
    lines = text.split("\n")
    found = [lines[error.line - 1][error.column - 1 :] for error in verify(parse_function(text, **X86))]
    assert [rest.split(",")[0] for rest in found] == ["%stack.7", "%2"]


def test_a_register_with_several_definitions_needs_one_on_each_path():
    code = CPU_CODE.replace("%3:gr32 = PHI %0, %bb.0, %2, %bb.1", "%3:gr32 = COPY %2\n    %2 = COPY %1")
    assert ["%2 is not defined" in error.message for error in verify(parse_function(code, **X86))] == [True]
    assert not verify(parse_function(code.replace("    TEST32rr", "    %2 = COPY %0\n    TEST32rr"), **X86))


def test_what_llc_lets_pass_is_a_warning_unless_strict():
    text = function_text("%0:gr32 = COPY %1\n%1:gr32 = MOV32ri 1\nRET 0")
    function = parse_function(text, **X86)
    assert not verify(function)
    assert [type(error) for error in verify(function, strict=True)] == [ToleratedError]
    lenient = run(text, X86)
    assert (lenient.exit_code, "warning:" in lenient.stderr) == (0, True)
    assert run(text, X86, "--strict").exit_code == 1


def test_a_back_end_without_tables_is_checked_in_part_and_says_so():
    text = function_text("%0:g8rc = LI8 1\nBLR8 %0")
    result = run(text, {"triple": "powerpc64"})
    assert (result.exit_code, "no tables for 'powerpc64'" in result.stderr) == (0, True)
    assert run(text.replace("LI8 1", "LI8 %stack.0"), {"triple": "powerpc64"}).exit_code == 1


def test_wave32_may_narrow_vcc():
    text = function_text("$vcc_lo = S_MOV_B32 0\nS_CBRANCH_VCCZ %bb.0, implicit $vcc_lo\nS_BRANCH %bb.0")
    assert not verify(parse_function(text, cpu="gfx1030"))


def test_a_call_frame_directive_may_have_a_nameless_label():
    text = function_text("CFI_INSTRUCTION def_cfa <mcsymbol >$r30, 8")
    assert not verify(parse_function(text, triple="hexagon"))


def test_an_unreadable_file_does_not_hide_the_others(tmp_path):
    bad = tmp_path / "bad.mir"
    bad.write_text(CPU_CODE.replace("TEST32rr", "NOPE") + GENERIC_CODE.replace("name: f", "name: g"))
    result = cli("verify", tmp_path / "missing.mir", bad, "-mtriple=x86_64", "-j2")
    assert (result.exit_code, "unknown opcode" in result.stderr) == (2, True)
    assert cli("verify", bad, "-mtriple=x86_64", "--function=g").exit_code == 0


EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.mir") if ".golden" not in path.suffixes)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_pass_before_and_after_optimization(path):
    for text in (path.read_text(), optimize(path.read_text(), "fold,lower-cf" if "gfx" in path.name else "fold,dce")):
        assert cli("verify", "--strict", input=text).exit_code == 0


def test_shuffled_words_never_end_in_a_traceback():
    chance = random.Random(7)
    rejected = 0
    for _ in range(600):
        code, target, _ = chance.choice(FAMILIES[:3])
        words = code.split(" ")
        places = [position for position, word in enumerate(words) if word]
        words[chance.choice(places)] = words[chance.choice(places)]
        try:
            function = parse_function(" ".join(words), **target)
        except (MirError, IndexError):  # unreadable, or no function is left
            continue
        rejected += bool(verify(function))
    assert rejected > 20


@pytest.mark.parametrize("spelling", [r'"gr\C3\B6\C3\9Fe"', '"größe"'])
def test_a_quoted_name_is_found_in_the_module(spelling):
    module = f"--- |\n  define void @{spelling}() {{\n    ret void\n  }}\n...\n"
    assert run(module + function_text("RET 0", "'größe'"), X86).exit_code == 0
    assert "has no block 'other'" in run(module + function_text("bb.0.other:\n  RET 0", "'größe'"), X86).stderr


def test_a_long_run_of_spaces_among_the_registers_is_read():
    header = "registers:\n" + " " * 900_000 + "\n" + "  - { id: 0, class: gr32 }\n" * 2
    assert "%0 is declared twice" in run(function_text("RET 0", header=header), X86).stderr


@pytest.mark.parametrize("name", ["$x11", "$w11", "$d3", "$q3"])
def test_a_made_up_reserved_part_does_not_excuse_a_register(name):
    code = f"bb.0:\n  liveins: {name}\n  RET_ReallyLR implicit {name}"
    assert not verify(parse_function(function_text(code), triple="aarch64"))
    [problem] = verify(parse_function(function_text(code.replace(f"liveins: {name}", "")), triple="aarch64"))
    assert "holds no value" in problem.message


def test_an_exception_label_may_be_nameless():
    function = parse_function(function_text("EH_LABEL <mcsymbol >"), triple="x86_64")
    assert not verify(function)
    assert str(function.blocks[0].first.operands[0]) == "<mcsymbol >"
