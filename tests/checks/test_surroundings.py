import pytest
from support import function_text, llc, needs_llc, parse_function

from mirtool.checks.equivalence.surroundings import same_surroundings, unmodelled_difference

X86 = """--- |
  target triple = "x86_64--"
  %pair = type { i32, ptr }
  @inner = constant float 1.0
  @outer = constant %pair { i32 1, ptr @inner }
  @other = alias i32, ptr @outer
  @unused = global i32 5
  declare void @callee(i8* nocapture) readonly
  define void @f(i8 zeroext %x) #0 { ret void }
  attributes #0 = { nounwind "target-cpu"="skylake" }
  !named = !{!1, !2, !3}
  !1 = !{i32 0, i32 10}
  !2 = !{!4}
  !3 = !{!5}
  !4 = distinct !{!4, !6}
  !5 = distinct !{!5, !6}
  !6 = distinct !{!6}
...
---
name: f
frameInfo: { hasCalls: true, adjustsStack: true }
fixedStack:
  - { id: 0, offset: 8, size: 8 }
  - { id: 1, offset: 16, size: 8 }
stack:
  - { id: 0, size: 64, alignment: 16 }
  - { id: 1, size: 20, alignment: 4 }
constants:
  - { id: 0, value: 'double 2.5', alignment: 8 }
jumpTable:
  kind: block-address
  entries:
    - { id: 0, blocks: [ '%bb.1', '%bb.2' ] }
body: |
  bb.0:
    successors: %bb.1, %bb.2
    $eax = MOV32rm $rip, 1, $noreg, @other, $noreg :: (load (s32), !range !1, !alias.scope !2, !noalias !3)
    $rcx = MOV64rm %fixed-stack.0, 1, $noreg, 0, $noreg
    $rdx = MOV64rm $rip, 1, $noreg, %const.0, $noreg
    $rdi = LEA64r %stack.0, 1, $noreg, 0, $noreg
    CALL64pcrel32 @callee, csr_64, implicit $rsp, implicit $ssp
    JMP64m $noreg, 8, $rbx, %jump-table.0, $noreg
  bb.1:
    RET64
  bb.2:
    RET64
...
"""
GPU = function_text(
    "S_ENDPGM 0, implicit $vgpr9",
    header="""machineFunctionInfo:
  ldsSize: 64
  occupancy: 8
  wwmReservedRegs: [ '$vgpr9' ]
  mode: { ieee: true }
  argumentInfo: { workItemIDX: { reg: '$vgpr0' } }""",
)


def pair(text, *replacements):
    changed = text
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in changed
        changed = changed.replace(old, new)
    return [parse_function(each, cpu="gfx90a" * (text is GPU)) for each in (text, changed)]


DIFFERENCES = [
    (X86, "skylake", "znver3", "CPU"),
    (X86, "x86_64--", "x86_64--windows", "target"),
    (X86, "float 1.0", "float 2.0", "initializer of @inner"),
    (X86, "@inner = constant", "@inner = weak constant", "'weak' of @inner"),
    (X86, "type { i32, ptr }", "type <{ i32, ptr }>", "@outer"),
    (X86, "i32, ptr @outer", "i32, ptr @unused", "@other"),
    (X86, " readonly", " readnone", "'memory' of @callee"),
    (X86, "zeroext", "signext", "signature of @f"),
    (X86, "define void", "define fastcc void", "calling convention"),
    (X86, "nounwind", "nounwind novel", "'novel' of @f"),
    (X86, "i32 10}", "i32 9}", "!1"),
    (X86, "!3 = !{!5}", "!3 = !{!4}", "!3"),
    (X86, "  !named", '  module asm "nop"\n  !named', "assembly"),
    (X86, "  !named", '  !llvm.module.flags = !{!9}\n  !9 = !{i32 1, !"new", i32 1}\n  !named', "flag 'new'"),
    (X86, "size: 64", "size: 32", "size of %stack.0"),
    (X86, "alignment: 16", "alignment: 8", "alignment of %stack.0"),
    (X86, "alignment: 16", "alignment: 16, stack-id: noalloc", "stack-id"),
    (X86, "offset: 8", "offset: 24", "offset of %fixed-stack.0"),
    (X86, "2.5", "2.25", "%const.0"),
    (X86, "'%bb.1', '%bb.2'", "'%bb.2', '%bb.1'", "%jump-table.0"),
    (X86, "block-address", "label-difference32", "kind"),
    (X86, "hasCalls: true", "hasCalls: false", "hasCalls"),
    (X86, "hasCalls: true", "hasCalls: true, novel: 1", "novel"),
    (X86, "name: f", "name: f\nnovel: false", "novel"),
    (X86, "name: f", "name: f\ncalleeSavedRegisters: []", "calleeSavedRegisters"),
    (GPU, "ldsSize: 64", "ldsSize: 32", "ldsSize is 64 before and 32 after"),
    (GPU, "ieee: true", "ieee: false", "mode.ieee"),
    (GPU, "$vgpr0", "$vgpr1", "workItemIDX"),
    (GPU, "[ '$vgpr9' ]", "[]", "wwmReservedRegs"),
    (GPU, "occupancy: 8", "stackPtrOffsetReg: '$sgpr4'", "stackPtrOffsetReg"),
]


@pytest.mark.parametrize(("text", "old", "new", "reason"), DIFFERENCES, ids=[each[3] for each in DIFFERENCES])
def test_a_difference_is_named(text, old, new, reason):
    assert reason in unmodelled_difference(*pair(text, old, new))
    assert not same_surroundings(*pair(text, old, new))


@pytest.mark.parametrize(
    "replacements",
    [
        ("name: f", "name: f\nnoVRegs: true\nexposesReturnsTwice: false"),
        ("global i32 5", "global i32 6"),
        ("float 1.0", "float 0x3FF0000000000000"),
        ("2.5", "2.500000e+00"),
        ("%pair", "%struct.pair", "#0", "#7", "!4", "!44"),
        (" readonly", " memory(read)", "i8* nocapture", "ptr captures(none)"),
    ],
)
def test_bookkeeping_and_spelling_do_not_count(replacements):
    assert unmodelled_difference(*pair(X86, *replacements)) is None
    assert same_surroundings(*pair(X86, *replacements))


@pytest.mark.parametrize(
    "replacements",
    [
        ("size: 64", "size: 128"),
        ("size: 20", "size: 4"),
        ("hasCalls: true", "hasCalls: true, stackSize: 88"),
        ("constants:", "constants:\n  - { id: 1, value: 'i8 1' }"),
    ],
)
def test_what_passes_change_is_harmless_but_not_the_same(replacements):
    assert unmodelled_difference(*pair(X86, *replacements)) is None
    assert not same_surroundings(*pair(X86, *replacements))


def test_metadata_may_be_dropped_or_renumbered_but_not_made_up():
    assert unmodelled_difference(*pair(X86, "!1", "!11")) is None
    original, dropped = pair(X86, ", !range !1", "")
    assert unmodelled_difference(original, dropped) is None
    assert "!range !1 promises" in unmodelled_difference(dropped, original)


@needs_llc
@pytest.mark.parametrize(("text", "cpu"), [(X86, ""), (GPU, "gfx90a")], ids=["x86", "no module"])
def test_a_file_equals_what_llc_makes_of_it(text, cpu):
    before, after = (parse_function(each, cpu=cpu) for each in (text, llc(text, cpu=cpu)))
    assert unmodelled_difference(before, after) is None
    assert unmodelled_difference(after, before) is None
