"""`diff --code-only` and `--function`."""

import pytest
from cli_support import write
from support import cli

OLD = """\
--- |
  target triple = "x86_64"
  define void @f(i32* %p) {
    ret void
  }
  define void @g() {
    ret void
  }
...
---
name: f
alignment: 16
constants:
  - { id: 0, value: '<2 x i32> <i32 1, i32 1>' }
  - { id: 1, value: 'i8* null' }
jumpTable:
  kind: block-address
  entries:
    - { id: 0, blocks: [ '%bb.0', '%bb.1' ] }
stack:
  - { id: 0, name: a, size: 4 }
body: |
  bb.0.entry (address-taken):
    liveins: $rdi, $esi
    DBG_VALUE $rdi, $noreg, !5, !DIExpression(), debug-location !6
    $eax = MOV32rm $rdi, 1, $noreg, 0, $noreg, debug-location !6 :: (volatile load (s32) from %ir.p + 4, !tbaa !0)
    MOV32mr %stack.0.a, 1, $noreg, 0, $noreg, $eax :: (store (s32) into `i32* null`)
  bb.1:
    RET 0
...
---
name: g
body: |
  bb.0:
    RET 8
...
"""


def diff(tmp_path, old, new, *flags):
    assert old in OLD
    return cli("diff", write(tmp_path / "a", OLD), write(tmp_path / "b", OLD.replace(old, new)), *flags)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("i32* %p", "ptr %p"),
        ("alignment: 16", "debugInstrRef: true"),
        ("<i32 1, i32 1>", "splat (i32 1)"),
        ("i8* null", "ptr null"),
        ("%ir.p + 4, !tbaa !0", "%ir.7, !tbaa !9"),
        ("`i32* null`", "`ptr null`"),
        ("%stack.0.a", "%stack.0"),
        ("debug-location !6", "debug-location !7"),
        ("DBG_VALUE $rdi, $noreg, !5, !DIExpression(), debug-location !6", ""),
        (".entry (address-taken)", " (ir-block-address-taken %ir-block.0)"),
        ("$rdi, $esi", "$esi, $rdi"),
    ],
)
def test_spelling_is_no_difference_in_the_code(tmp_path, old, new):
    assert diff(tmp_path, old, new).exit_code == 1
    assert diff(tmp_path, old, new, "--code-only").exit_code == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RET 0", "RET 4"),
        ("volatile load", "load"),
        ("store (s32)", "store (s16)"),
        ("<i32 1, i32 1>", "splat (i32 2)"),
        ("'%bb.0', '%bb.1'", "'%bb.1', '%bb.0'"),
        ("%stack.0.a", "%stack.1.a"),
        ("$rdi, $esi", "$rdi"),
    ],
)
def test_code_and_its_data_are_a_difference(tmp_path, old, new):
    assert diff(tmp_path, old, new, "--code-only").exit_code == 1


@pytest.mark.parametrize(("old", "new"), [("RET 0", "RET 4"), ("i32* %p", "ptr %p")])
def test_only_the_chosen_functions_and_their_ir_count(tmp_path, old, new):
    assert diff(tmp_path, old, new, "--function", "g*").exit_code == 0
    assert diff(tmp_path, old, new, "--function", "f").exit_code == 1


def test_a_chosen_function_must_be_in_one_of_the_files(tmp_path):
    assert diff(tmp_path, "name: g", "name: h", "--function", "h").exit_code == 1
    result = diff(tmp_path, "name: g", "name: h", "--function", "k")
    assert result.exit_code == 2
    assert "no function matches 'k'" in result.stderr
