"""Whole files: what no pass touched comes back byte for byte, and the header follows the body."""

import csv

import pytest
from support import SHARED, function_text, llc, needs_llc, needs_shared, parse_function

from mirtool.errors import MirError
from mirtool.ir import Builder, Header, Imm, IrFunction, Property
from mirtool.syntax import print_function, read_function, read_module

FILE = """\
# RUN: llc -mtriple=x86_64 %s
--- |
  ; caf\u00e9
  define void @f() #0 { ret void }
  declare void @g()
  attributes #0 = { nounwind "target-cpu"="skylake" }
...
---
name:  'f'   # the only one
isSSA: true
registers:
  - { id: 0, class: gr32 }
  # CHECK: - { id: 1, class: gr8 }
  - id: 1
    class: gr32
stack: []
callSites:
  - { bb: 0, offset: 2, fwdArgRegs: [] }
body: |
  ; first
  bb.0:   ; label
    %0   =  MOV32ri 1  ; one

    ; about the copy
    %1 = COPY %0
    CALL64pcrel32 @g, csr_64, implicit $rsp, implicit $ssp
  bb.1:
    BUNDLE {
      NOOP
      ; inside
    }
    RET 0
frameInfo:
  hasCalls: true
...
"""

VARIANTS = {
    "clean": FILE,
    "crlf": FILE.replace("\n", "\r\n"),
    "bom": "\ufeff" + FILE,
    "no end marker": FILE.removesuffix("...\n"),
    "ends in the body": FILE[: FILE.index("\nframeInfo")],
    "latin-1": FILE.replace("; one", "; \udce9").replace("# CHECK", "# \udce9"),
    "trailing spaces": FILE.replace("\n", "  \n"),
    "indented": FILE[: FILE.index("name:")]
    + "".join(f"  {line}\n" for line in FILE[FILE.index("name:") :].splitlines()[:-1]),
    "triton": FILE + "---\n========== SCHEDULING DAG ==========\nSU(0): [anything\n---\n",
}


def edited(edit, text=FILE):
    function = parse_function(text)
    edit(function, list(function.instructions()))
    return print_function(function)


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_one_edit_changes_one_line(text):
    module = read_module(text)
    assert module.text == text
    [document] = module.documents
    after = edited(lambda _, insts: insts[-1].set_operand(0, Imm(8)), text)
    assert after == document.text.replace("RET 0  ", "RET 0").replace("RET 0", "RET 8")


@pytest.mark.parametrize("variant", ["clean", "crlf", "indented"])
def test_the_header_follows_the_body(variant):
    def edit(function, insts):
        function.registers.set_class("%1", "gr32_abcd")
        Builder.before(insts[0]).emit("MOV32ri", function.registers.new("gr32"), 5)
        function.frame.new_object(8, 8, "spill-slot")
        function.frame.set_info("adjustsStack", "true")
        function.set(Property.SSA, False)
        function.set(Property.NO_PHIS, True)

    text = edited(edit, VARIANTS[variant])
    again = parse_function(text)
    assert again.registers.declarations.classes == {"%0": "gr32", "%1": "gr32_abcd", "%2": "gr32"}
    assert [(slot.size, slot.kind) for slot in again.frame.objects] == [(8, "spill-slot")]
    assert again.frame.info == {"adjustsStack": "true", "hasCalls": "true"}
    assert again.header.entries("callSites")[0]["offset"] == "3"
    assert (again.header.flag("isSSA"), again.header.flag("noPhis")) == (False, True)
    assert "# CHECK: - { id: 1, class: gr8 }" in text
    assert text.count("\r\n") == (text.count("\n") if variant == "crlf" else 0)


@needs_llc
def test_llc_reads_an_edited_header():
    def edit(function, insts):
        Builder.before(insts[0]).emit("MOV32ri", function.registers.new("gr32"), 5)
        function.frame.new_object(8, 8, "spill-slot")

    text = FILE[: FILE.index("name:")] + edited(edit)
    assert "{ bb: 0, offset: 3" in llc(text, "-run-pass=none", "-emit-call-site-info", triple="x86_64")


def test_comments_outlive_their_instruction():
    text = edited(lambda _, insts: [inst.erase() for inst in insts[:5]])
    assert [word for word in ("; first", "; label", "; one", "; about the copy", "; inside") if word not in text] == []
    assert not list(parse_function(text).blocks[0])
    assert parse_function(text).header.entries("callSites") == []


def test_a_class_spelt_only_on_an_erased_line_moves_on():
    text = "name: f\nbody: |\n  bb.0:\n    %x:gr32 = A\n    %x = B\n"
    assert "%x:gr32 = B" in edited(lambda _, insts: insts[0].erase(), text)


def test_successors_are_written_once_they_are_not_implied():
    assert "successors" not in edited(lambda _, insts: insts[0].erase())
    assert "successors:\n" in edited(lambda function, _: function.blocks[0].set_successors([]))


@pytest.mark.parametrize(
    "spelling",
    [
        "stack: [ { id: 0 } ]",
        "stack: [ { id: 0 }, ] # ]",
        "stack:\n  [ { id: 0 } # a, b\n  ]",
        "stack: [\n{ id: 0 }\n]",
        "stack:\n-\n  id: 0",
        "stack:\n- id: 0 # a\n# b\n",
        "'stack' :\n    -   \"id\": '0'",
        "stack:\r\n\t- { id: 0 }\r",
    ],
)
def test_a_list_grows_in_any_spelling(spelling):
    header = Header(f"{spelling}\nname: f\n", 1)
    header.append_entries("stack", ["{ id: 1 }"])
    again = Header(header.text, 1)
    assert (again.get("stack"), again.keys()) == ([{"id": "0"}, {"id": "1"}], ["stack", "name"])
    remaining = iter(header.text)
    assert all(character in remaining for character in spelling)


@pytest.mark.parametrize("value", ["", " ", " # a", " true # a", " 'true'", "\n  true", " # a\n  true\r"])
def test_a_flag_is_set_in_any_spelling(value):
    header = Header(f'"isSSA":{value}\nname: f\n', 1)
    header.set("isSSA", "false")
    assert Header(header.text, 1).flag("isSSA") is False
    assert header.text.count("# a") == value.count("# a")


@pytest.mark.parametrize(
    ("in_ir", "in_yaml"), [(r'"a\\b"', r"'a\b'"), (r'"gr\C3\B6"', '"gr\u00f6"'), (r'"\01a: \22"', r'"\x01a: \""')]
)
def test_a_quoted_name_finds_its_attributes(in_ir, in_yaml):
    module = read_module(FILE.replace("@f", f"@{in_ir}").replace("'f'", in_yaml))
    assert IrFunction.of(module.embedded, module.documents[0].name).attributes["target-cpu"] == "skylake"


def test_the_embedded_module_may_have_very_long_lines():
    module = read_module(FILE.replace("; caf", '@text = constant c"' + "define !0 = " * 100_000 + '" ;'))
    assert IrFunction.of(module.embedded, "f").attributes["target-cpu"] == "skylake"


@pytest.mark.parametrize("cpu", ["apple-m1", "apple-s4", "cyclone", "cobalt-100"])
def test_a_cpus_other_name_is_known(cpu):
    assert not parse_function(function_text("RET_ReallyLR"), triple="arm64", cpu=cpu).machine.unknown_cpu


@pytest.mark.parametrize("header", ["", "hasFakeUses: true", "alignment: 4\nprivateKey: 1"])
def test_a_function_needs_no_body(header):
    assert not parse_function(f"name: f\n{header}\n").blocks


def test_the_embedded_module_gives_attributes():
    assert IrFunction.of(read_module(FILE).embedded, "f").attributes == {"nounwind": "", "target-cpu": "skylake"}


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("define void @f() {\n  ret void\n}\n", 1, "LLVM IR, not MIR"),
        ("\t.text\n\t.globl f\nf:\n\tret\n", 1, "assembly, not MIR"),
        ("# *** IR Dump After x ***:\n# Machine code for function f\nbb.0:\n", 3, "-print-after-all"),
        ("\x7fELF\0\0", 1, "binary"),
        ("", 1, "not MIR"),
        ("---\nname: f\n...\n---\nname: f\n...\n", 5, "defined twice"),
        ("name: f\nbody: |\n    bb.0:\n  RET\n", 4, "indented less"),
        ("name: f\nbody: |\n  RET\n", 3, "label"),
        ("name: f\nbody: bb.0\n", 2, "must be a block"),
        ("name: [f\nbody: |\n", 1, "bad YAML"),
    ],
)
def test_what_is_not_mir_is_refused_with_its_place(text, line, message):
    with pytest.raises(MirError, match=message) as raised:
        parse_function(text)
    assert raised.value.line == line


@needs_shared
def test_printing_afresh_is_stable_on_llvms_own_tests():
    with (SHARED / "corpus" / "manifest.tsv").open() as manifest:
        paths = [row["path"] for row in csv.DictReader(manifest, delimiter="\t") if row["kind"].startswith("llvm")]
    for path in paths[::15]:
        for document in read_module((SHARED / "corpus" / path).read_text(errors="surrogateescape")).documents:
            function = read_function(document)
            printed = print_function(function, afresh=True)
            again = parse_function(printed)
            assert [inst.operands for inst in again.instructions()] == [
                inst.operands for inst in function.instructions()
            ], path
            assert print_function(again, afresh=True) == printed, path


def test_lists_over_several_lines_stay_divided_until_they_change():
    lists = "    liveins: $a\n    successors: %bb.0\n    liveins: $b, $c\n    successors: %bb.1\n"
    function = parse_function(f"name: f\nbody: |\n  bb.0:\n{lists}  bb.1:\n")
    assert lists in print_function(function, afresh=True)
    function.blocks[0].set_successors(function.blocks[::-1])
    assert "successors: %bb.1, %bb.0\n    liveins: $b, $c\n  bb.1" in print_function(function)


def test_call_sites_decode_as_llc_writes_them():
    sites = "callSites:\n  - { bb: 0, offset: 0, fwdArgRegs:\n      - { arg: 0, reg: '$edi' }\n      - { arg: 1, reg: '$esi' } }"
    (entry,) = parse_function(function_text("CALL64pcrel32 @g", header=sites)).header.entries("callSites")
    assert [argument["reg"] for argument in entry["fwdArgRegs"]] == ["$edi", "$esi"]
