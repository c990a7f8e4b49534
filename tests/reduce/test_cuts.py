"""Each cut leaves valid code, and the search finds a small file. The tests here are functions, not commands."""

import re
from random import Random
from types import SimpleNamespace

import pytest
from support import ROOT, body, function_text, llc, needs_llc

from mirtool.reduce.draft import Draft
from mirtool.reduce.search import Search
from mirtool.reduce.steps import steps
from mirtool.targets.selection import TargetFlags

SSA = function_text("""
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $edi, $esi
      %0:gr32 = COPY $edi
      %1:gr32 = COPY $esi
      CMP32rr %0, %1, implicit-def $eflags
      JCC_1 %bb.2, 4, implicit $eflags
    bb.1:
      successors: %bb.3
      %2:gr32 = IMUL32rr %0, %1, implicit-def dead $eflags
      %6:gr32 = NOT32r killed %2
      JMP_1 %bb.3
    bb.2:
      successors: %bb.3
      %3:gr32 = NEG32r %0, implicit-def dead $eflags
    bb.3:
      successors: %bb.3, %bb.4
      %4:gr32 = PHI %6, %bb.1, %3, %bb.2, %5, %bb.3
      %5:gr32 = SUB32rr %4, %1, implicit-def $eflags
      JCC_1 %bb.3, 5, implicit $eflags
    bb.4:
      $eax = COPY %5
      RET 0, $eax
""")
GENERIC = function_text("""
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $w0, $x1
      %0:_(s32) = COPY $w0
      %1:_(p0) = COPY $x1
      %2:_(s1) = G_TRUNC %0(s32)
      G_BRCOND %2(s1), %bb.2
    bb.1:
      successors: %bb.2
      %3:_(s32) = G_MUL %0, %0
    bb.2:
      %4:_(s32) = G_PHI %0(s32), %bb.0, %3(s32), %bb.1
      G_STORE %4(s32), %1(p0) :: (store (s32))
      RET_ReallyLR
""")
ALLOCATED = function_text("""
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $x0, $x1
      $x19 = ADDXrr killed $x0, $x1
      dead $xzr = SUBSXrr $x19, killed $x1, implicit-def $nzcv
      Bcc 0, %bb.2, implicit $nzcv
    bb.1:
      successors: %bb.2
      liveins: $x19, $nzcv
      $x2 = CSINCXr $x19, $x19, 1, implicit $nzcv
      $x19 = EORXrr killed $x19, killed $x2
    bb.2:
      liveins: $x19
      $x0 = ORRXrr $xzr, killed $x19
      RET_ReallyLR implicit $x0
""")
WITHOUT_TABLES = function_text("""
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $a0
      %0:gpr32 = COPY $a0
      BEQ %0, $zero, %bb.2, implicit-def dead $at
      B %bb.1, implicit-def dead $at
    bb.1:
      $v0 = ADDiu %0, 1
      RetRA implicit $v0
    bb.2:
      successors: %bb.3
      %1:gpr32 = SLL %0, 2
    bb.3:
      %2:gpr32 = PHI %1, %bb.2
      $v0 = XOR %2, %0
      RetRA implicit $v0
""")
KINDS = {
    "ssa": (SSA, "x86_64", ["IMUL32rr", "NEG32r"], 2),
    "phi": (SSA, "x86_64", ["PHI", "JCC_1"], 3),
    "generic": (GENERIC, "aarch64", ["G_MUL", "G_STORE"], 4),
    "allocated": (ALLOCATED, "aarch64", ["CSINCXr", "ORRXrr"], 2),
    "no-tables": (WITHOUT_TABLES, "mips", ["ADDiu", "XOR"], 3),
}
IR = """\
--- |
  source_filename = "a.c"
  target triple = "x86_64"
  $g = comdat any
  @kept = internal global [2 x ptr] [ptr @g, ptr @lost], align 8
  @lost = global i32 1
  define linkonce_odr i32 @g() #0 comdat {
    ret i32 0
  }
  define i32 @f(ptr noundef %p) #0 {
  entry:
    %v = load i32, ptr %p, !tbaa !0
    ret i32 %v
  }
  attributes #0 = { nounwind "frame-pointer"="none" }
  !0 = !{!1, !1, i64 0}
  !1 = !{!"int", !2, i64 0}
  !2 = !{!"root"}
...
"""
LOAD = (
    "bb.0.entry:\n  $eax = MOV32rm $rip, 1, $noreg, @kept, $noreg :: (load (s32) from %ir.p, !tbaa !0)\n  RET 0, $eax"
)
MODULE = IR + function_text("RET 0", "g") + function_text(LOAD, header="alignment: 16\nframeInfo:\n  maxAlignment: 4")


def reduced(text, passes, triple="", jobs=1):
    """`passes` is the test. Its trials never seem finished, so that each job has a candidate."""
    tester = SimpleNamespace(
        start=lambda text: SimpleNamespace(text=text, process=SimpleNamespace(poll=lambda: None)),
        passes=lambda trial: passes(trial.text),
        cancel=lambda: None,
        check_stop=lambda: None,
    )
    search = Search(Draft(text, TargetFlags(triple)), tester, jobs, lambda draft: None, lambda step: None)
    search.run()
    return search.best


def having(*words):
    return lambda text: all(word in text for word in words)


@pytest.mark.parametrize("kind", KINDS)
def test_two_opcodes_are_left_with_next_to_nothing(kind):
    text, triple, opcodes, most = KINDS[kind]
    result = reduced(text, having(*opcodes), triple)
    assert having(*opcodes)(result.text)
    assert len(body(result.text)) <= most, result.text
    assert not result.complaints("f")
    assert reduced(text, having(*opcodes), triple, jobs=5).text == result.text


def code_candidates(kind):
    """One for each part of the code, before the verifier has had its say."""
    text, triple, _, _ = KINDS[kind]
    draft = Draft(text, TargetFlags(triple))
    cuts = [step.cut(draft) for step in steps(lambda: draft) if step.function]
    chunks = [(cut, slice(start, start + size)) for cut in cuts for size in (1, 3) for start in range(cut.parts)]
    return [candidate for cut, chunk in chunks if (candidate := cut.without(chunk))]


@pytest.mark.parametrize("kind", ["ssa", "generic", "allocated"])
def test_each_cut_is_repaired(kind):
    candidates = code_candidates(kind)
    assert len(candidates) > 20
    assert [candidate.text for candidate in candidates if candidate.complaints("f")] == []


@needs_llc
@pytest.mark.parametrize("kind", ["ssa", "generic", "allocated"])
def test_llc_accepts_each_cut(kind):
    texts = (each.text.replace("name: f", f"name: f{number}") for number, each in enumerate(code_candidates(kind)))
    llc("".join(texts), triple=KINDS[kind][1])


def test_a_value_is_passed_on_where_the_test_refuses_an_undefined_one():
    def passes(text):
        return having("NOT32r", "RET 0, $eax")(text) and not re.search("undef|IMPLICIT_DEF", text)

    code = body(reduced(SSA, passes, "x86_64").text)
    assert [re.search(r"[A-Z]\w+", line)[0] for line in code] == ["COPY", "NOT32r", "RET"]


def test_a_fault_that_the_verifier_finds_may_stay():
    faulty = SSA.replace("NEG32r %0", "NEG32r %2")
    result = reduced(faulty, lambda text: bool(Draft(text, TargetFlags("x86_64")).complaints("f")), "x86_64")
    assert result.complaints("f")
    assert len(body(result.text)) <= 3


def test_no_test_is_spent_on_what_the_verifier_newly_rejects():
    tested = []
    text = function_text(
        "MOV32mi %stack.0, 1, $noreg, 0, $noreg, 1", header="stack:\n  - { id: 0, size: 4, alignment: 4 }"
    )
    reduced(text, lambda candidate: tested.append(candidate) or "MOV32mi" in candidate, "x86_64")
    assert tested
    assert all("id: 0" in candidate for candidate in tested if "MOV32mi" in candidate)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_ir_shrinks_to_what_the_code_names(line_end):
    result = reduced(MODULE.replace("\n", line_end), having("@kept,")).text
    assert result.count("\n") == result.count(line_end)
    assert result.replace(line_end, "\n").partition("...")[0].split("\n  ")[1:] == [
        'target triple = "x86_64"',
        "@kept = external global [2 x ptr]",
        "define void @f() { unreachable }\n",
    ]
    assert not re.search("alignment|frameInfo|name: g|entry|tbaa", result)


@needs_llc
def test_a_body_stays_while_the_test_needs_its_value():
    result = reduced(MODULE, having("%ir.p")).text
    assert "%p" in result
    assert "load i32" not in result
    llc(result)


def test_the_module_goes_only_if_something_else_names_the_target():
    assert "target triple" in reduced(MODULE, having("RET")).text
    run_line = "# RUN: llc -mtriple=x86_64 %s\n"
    assert reduced(run_line + MODULE, having("RET")).text.startswith(run_line + "---\nname:")


def test_a_function_that_cannot_be_parsed_loses_lines():
    result = reduced(SSA.replace("NEG32r %0", "NEG32r ?"), having("?"), "x86_64")
    assert len(body(result.text)) == 1


def test_a_real_kernel_shrinks_to_any_two_of_its_opcodes():
    text = (ROOT / "examples" / "collatz-gfx90a.mir").read_text()
    opcodes = Random(0).sample(sorted(set(re.findall(r" ((?:V|S|SI)_\w+ )", text))), 2)
    assert len(body(reduced(text, having(*opcodes)).text)) <= 5
