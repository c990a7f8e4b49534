"""`fmt --simplify`, `--renumber` and `--check`."""

import random
import re

import pytest
from cli_support import write
from support import ROOT, body, cli, function_text, llc, needs_llc

from mirtool.syntax import read_module
from mirtool.syntax.defaults import significant_header

X86 = "--mtriple=x86_64"
FLAG_SETS = [["--simplify"], ["--renumber"], ["--simplify", "--renumber"]]
TWO_REGISTERS = "%0:gr32 = MOV32ri 1\n%1:gr32 = COPY %0"


def fmt(text, *flags):
    """The result, which a second run must leave alone."""
    result = cli("fmt", *flags, input=text.encode())
    assert result.exit_code == 0, result.stderr
    assert cli("fmt", "--check", *flags, input=result.stdout_bytes).exit_code == 0
    return result.stdout_bytes.decode()


def header_after(header, *flags, code="RET 0"):
    text = fmt(function_text(code, header=header), *flags)
    return text.partition("name: f\n")[2].partition("body:")[0].rstrip()


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("legalized: false\nalignment: 1\nstack: []\nconstants:", ""),
        ("frameInfo:\n  savePoint: ''\n  restorePoint: []\n  maxCallFrameSize: 4294967295", ""),
        ("frameInfo:\n  hasCalls: false\n  stackSize: 8\n  savePoint: ''", "frameInfo:\n  stackSize: 8"),
        ("frameInfo: { hasCalls: false, maxCallFrameSize: 0 }", "frameInfo: { maxCallFrameSize: 0 }"),
        ("stack:\n- { id: 0, name: é, offset: 0,\n    size: 0 }", "stack:\n- { id: 0, name: é, size: 0 }"),
        ("stack:\n- id: 0\n  offset: 0\n  local-offset: 0", "stack:\n- id: 0\n  local-offset: 0"),
        ("machineFunctionInfo:\n  ldsSize: 0\n  mode:\n    ieee: true", "machineFunctionInfo: {}"),
        ("machineFunctionInfo:\n  amxProgModel: None", ""),
        ("'selected': false\nlegalized: true\n\"failedISel\": false\nmy-key: 0", "legalized: true\nmy-key: 0"),
        ("isSSA: true\nnoPhis: true\nnoVRegs: true\nhasFakeUses: false", ""),
        ("selected: false # why\n# next\nlegalized: true", "# why\n# next\nlegalized: true"),
        ("frameInfo:\n  hasCalls: false # it's so\n  stackSize: 8", "frameInfo:\n  # it's so\n  stackSize: 8"),
        ("stack:\n- { id: 0,\n    offset: 0, # a\n    size: 4 }", "stack:\n- { id: 0,\n    # a\n    size: 4 }"),
    ],
)
def test_defaults_go(header, expected):
    assert header_after(header, "--simplify") == expected


@pytest.mark.parametrize(
    "header",
    [
        "calleeSavedRegisters: []",
        "machineFunctionInfo: {}",
        "machineFunctionInfo:\n  hasRedZone: false",
        "constants:\n- { id: 0, value: i32 1, alignment: 1 }",
        "isSSA: false\nnoPhis: false\nnoVRegs: false\nhasFakeUses: true",
        "privateKey: false",
        "private-key: false",
        "callSites:\n  - { bb: 0, offset: 0, fwdArgRegs:\n      - { arg: 0, reg: '$edi' } }\n  - { bb: 0, fwdArgRegs: [] }",
    ],
)
def test_what_differs_from_its_absence_stays(header):
    assert header_after(header, "--simplify") == header
    data = significant_header(read_module(function_text("RET 0", header=header)).documents[0].sections().header)
    assert header.partition(":")[0] in data


def test_a_comment_after_the_body_stays_out_of_it():
    text = "---\nname: f\nbody: |\n  bb.0:\n    RET 0\nframeInfo:\n    # note\n    stackSize: 0\n...\n"
    assert fmt(text, "--simplify").endswith("RET 0\n# note\n...\n")


def declarations(*ids):
    return "registers:" + "".join(f"\n  - {{ id: {number}, class: gr32 }}" for number in ids)


@pytest.mark.parametrize(("ids", "left"), [((0, 1), ()), ((1, 0), (1,)), ((7, 0, 1), (7,)), ((0, 1, 7), (0, 1, 7))])
def test_declarations_stay_where_they_decide_llcs_numbers(ids, left):
    assert header_after(declarations(*ids), "--simplify", code=TWO_REGISTERS) == (declarations(*left) if left else "")
    assert header_after(declarations(*ids), "--simplify", "--renumber", code=TWO_REGISTERS) == ""


@pytest.mark.parametrize("flags", FLAG_SETS)
def test_llcs_register_list_is_treated_as_any_other_yaml(flags):
    fields = ["", ", preferred-register: ''", ", preferred-register: '%0', flags: [  ]", ", flags: [ WWM_REG ]"]
    fields.append(", preferred-register: '',\n      flags: [  ]")
    header = "registers:" + "".join(f"\n  - {{ id: {n}, class: gr32{rest} }}" for n, rest in enumerate(fields))
    code = "\n".join(f"%{number} = MOV32ri 1" for number in (3, 1, 0, 2, 4))
    through_yaml = header_after(header.replace("- {", "-  {"), *flags, code=code)
    assert header_after(header, *flags, code=code) == through_yaml.replace("-  {", "- {")


def test_the_body_takes_over_a_dropped_class_and_hints_stay():
    header = "registers:\n- { id: 0, class: gr32, preferred-register: '$eax' }\n- { id: 1, class: gr32 }"
    text = fmt(function_text("%0 = MOV32ri 1\nKILL implicit-def %1", header=header), "--simplify")
    assert "'$eax' }\nbody:" in text
    assert body(text)[1] == "KILL implicit-def %1:gr32"


@pytest.mark.parametrize(
    ("successors", "branch", "flags", "expected"),
    [
        ("%bb.2(0x80000000)", "JMP_1 %bb.2", [X86], []),
        ("%bb.2(0x80000000)", "JMP_1 %bb.2", [], ["%bb.2"]),
        ("%bb.2(4), %bb.1(4)", "JCC_1 %bb.2, 4, implicit $eflags", [X86], []),
        ("%bb.1(4), %bb.2(4)", "JCC_1 %bb.2, 4, implicit $eflags", [X86], ["%bb.1, %bb.2"]),
        ("%bb.2(1), %bb.1(2)", "JCC_1 %bb.2, 4, implicit $eflags", [X86], ["%bb.2(0x00000001), %bb.1(0x00000002)"]),
        ("%bb.1", "PRIVATE_JUMP", [X86], ["%bb.1"]),
        ("", "NOOP", [X86], [""]),
    ],
)
def test_successors_go_only_if_llvm_infers_them(successors, branch, flags, expected):
    code = f"bb.0:\n  successors: {successors} ; note\n  {branch}\nbb.1:\n  RET 0\nbb.2:\n  RET 0"
    text = fmt(function_text(code), "--simplify", *flags)
    assert re.findall(r"successors: ?(.*?) ?;", text) == expected
    assert "; note" in text


def numbered(a, b, entry, last):
    entries = [f"{{ id: {a}, class: gr32, preferred-register: '%{b}' }}", f"{{ id: {b}, class: gr32 }}"]
    header = f"""
        registers:
          - {entries[a > b]}
          - {entries[a < b]}
        liveins:
          - {{ reg: '$edi', virtual-reg: '%{a}' }}
        frameInfo:
          savePoint:
            - point: '%bb.{last}' # %bb.9 %9
        callSites:
          - {{ bb: 1, offset: 0 }}
        jumpTable:
          kind: block-address
          entries:
            - id: 0
              blocks: [ '%bb.{last}', '%bb.{entry}.bb.9' ]
    """
    code = f"""
        bb.{entry}.bb.9:
          successors: %bb.{last}
          %{b}:gr32 = COPY %{a}.sub_8bit ; %9 in bb.9
          %sum:gr32 = COPY %{b} /* %9 */
        bb.{last} (%ir-block.bb.9):
          CALL &"%9 bb.9", @bb.9, <mcsymbol bb.9>, %stack.9, %bb.{entry} :: (load (s8) from %ir.9)
    """
    return function_text(code, header=header)


def test_any_numbering_gives_the_same_text_and_lookalikes_stay():
    generator = random.Random(1)
    for _ in range(20):
        text = numbered(*generator.sample(range(12), 2), *generator.sample(range(12), 2))
        assert fmt(text, "--renumber") == fmt(numbered(0, 1, 0, 1))


@pytest.mark.parametrize("flags", FLAG_SETS)
def test_crlf_gives_the_same_result(flags):
    text = (ROOT / "examples/collatz-gfx90a.mir").read_text()
    assert fmt(text.replace("\n", "\r\n"), *flags) == fmt(text, *flags).replace("\n", "\r\n")


@needs_llc
def test_llc_reads_the_same_function():
    text = llc((ROOT / "examples/collatz-gfx90a.mir").read_text())
    older = text.replace("frameInfo:\n", "frameInfo:\n  savePoint: ''\n  restorePoint: ''\n")
    assert older != text
    assert llc(fmt(older, "--simplify")) == llc(text)
    assert body(llc(fmt(text, "--simplify", "--renumber"))) == body(llc(fmt(text, "--renumber")))


@pytest.mark.parametrize(
    ("header", "flag"),
    [
        ("frameInfo: { a: [ }", "--simplify"),
        ("registers: 3", "--simplify"),
        ("selected: false\nselected: true", "--simplify"),
        ("registers: 3", "--renumber"),
        ("frameInfo: { savePoint: '%bb.4' }", "--renumber"),
    ],
)
def test_a_bad_header_gets_a_located_error(header, flag):
    result = cli("fmt", flag, input=function_text("RET 0", header=header))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("<stdin>:3:")


def test_check_lists_the_files_that_would_change_and_writes_nothing(tmp_path):
    untidy_text = function_text("RET   0")
    tidy, untidy = write(tmp_path / "a.mir", function_text("RET 0")), write(tmp_path / "b.mir", untidy_text)
    result = cli("fmt", "--check", tidy, untidy)
    assert (result.exit_code, result.stdout) == (1, f"{untidy}:6: would be reformatted\n")
    assert untidy.read_text() == untidy_text
    assert cli("fmt", "--check", "--in-place", untidy).exit_code == 2
