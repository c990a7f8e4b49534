"""The kinds of fault that tools/fuzz.py looks for."""

import re

import pytest
from support import body, cli, function_text, parse_function

from mirtool.errors import MirError
from mirtool.syntax import read_module
from mirtool.syntax.comments import strip_comments

CODE = "%0:gpr = X\n%1:gpr = Y"


def run(text, *arguments):
    return cli(*arguments, input=text.encode(errors="surrogateescape"))


def formatted(text, *flags):
    """The result, which a second run must leave alone."""
    result = run(text, "fmt", *flags)
    assert result.exit_code == 0, result.stderr
    once = result.stdout_bytes.decode(errors="surrogateescape")
    assert run(once, "fmt", "--check", *flags).exit_code == 0
    return once


def refusal(text, *flags):
    """The error's line, and its text from the error's column on."""
    result = run(text, "fmt", *flags)
    assert result.exit_code == 2
    line, column = map(int, re.search(r":(\d+):(\d+): error", result.stderr).groups())
    whole = text.split("\n")[line - 1]
    assert column <= len(whole) + 1
    return line, whole[column - 1 :]


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_names_that_differ_in_an_odd_character_differ(quote):
    names = [f"caf{odd}" for odd in "\udce9\udce8?\x01\x7f\x85\u2028\uffff\U000f0000"] + ["\U000f0000\udce9"]
    text = "".join(function_text("X", name=quote + name + quote) for name in names)
    assert [document.name for document in read_module(text).documents] == names
    assert formatted(text, "--simplify") == text


def test_a_name_with_a_stray_byte_finds_its_definition():
    module = '--- |\n  define amdgpu_kernel void @"caf\\E9"() { ret void }\n...\n'
    assert parse_function(module + function_text("X", name="caf\udce9")).ir.calling_convention == "amdgpu_kernel"


@pytest.mark.parametrize(
    ("header", "place"),
    [
        ("stack:           [ } ]", (3, "} ]")),
        ('"stack" : [ } ]', (3, "} ]")),
        ("stack: [ a", (3, "")),
        ('stack:\n  - "a\n\n', (4, "")),
        ("stack:\n  - ok\n  - [ } ]", (5, "} ]")),
        ("stack: []\nstray", (4, "stray")),
        ("stack:[ { id: 0 } ]", (3, "stack:[ { id: 0 } ]")),
    ],
)
def test_bad_yaml_is_placed_in_the_file(header, place):
    assert refusal(function_text(CODE, header=header), "--simplify") == place


@pytest.mark.parametrize("value", ["true", "'true'", "[ a ]"])
def test_a_space_must_follow_a_key(value):
    with pytest.raises(MirError, match="3:7: bad YAML: a space must follow"):
        parse_function(function_text(CODE, header=f"isSSA:{value}")).header.get("isSSA")


@pytest.mark.parametrize("line", ["X lanemask(-1)", "liveins: $a:-1", "successors: %bb.0(-1)"])
def test_a_number_that_is_printed_in_hexadecimal_cannot_be_negative(line):
    assert refusal(function_text(line))[1].startswith("-1")


@pytest.mark.parametrize("old", ["X\n", "; note\n", "true\n"])
def test_one_line_that_ends_in_cr_is_refused(old):
    text = function_text("X\nY ; note\nZ").replace(old, old.replace("\n", "\r"))
    assert refusal(text)[1].startswith("\r")


@pytest.mark.parametrize("space", "\f\v\x1c\x85\xa0\u2028")
@pytest.mark.parametrize("rest", ["", "; note", "X"])
def test_only_ascii_blanks_are_blank(space, rest):
    assert refusal(f"name: f\nbody: |\n  bb.0:\n    {space}{rest}\n    X\n") == (4, space + rest)


@pytest.mark.parametrize("line", ['X @"a;b"', "X 1 /* a;b */", "X :: (load (s8) from `a;b`)"])
def test_a_quoted_semicolon_starts_no_comment(line):
    assert body("".join(strip_comments(function_text(f"{line} ; note")))) == [line]


@pytest.mark.parametrize("entry", ["{id:30}", "{ id: 3 0 }", "{ id: 0x1 }", "{ class: a }", "{ id: 3, a: { id: 4 } }"])
def test_renumbering_needs_plain_ids(entry):
    assert refusal(function_text(CODE, header=f"registers:\n  - {entry}\n  - {{ id: 1 }}"), "--renumber")[0] == 3


@pytest.mark.parametrize(("first", "left"), [(0, 3), (7, 0)])
def test_only_a_used_register_keeps_those_that_it_prefers(first, left):
    entries = [f"  - {{ id: {a}, class: gpr, preferred-register: '%{b}' }}" for a, b in [(first, 8), (8, 9), (9, 8)]]
    text = function_text(CODE, header="\n".join(["registers:", *entries]))
    assert formatted(text, "--simplify", "--renumber").count("id:") == left


@pytest.mark.parametrize("value", ["&a { ldsSize: 0 }", "!a\n  ldsSize: 0", "&a\n  ldsSize: 0", "\n  ? ldsSize\n  : 0"])
def test_simplifying_leaves_what_it_cannot_cut_out(value):
    text = function_text(CODE, header=f"machineFunctionInfo: {value}")
    assert formatted(text, "--simplify") == text


@pytest.mark.parametrize("key", ["caf\u00e9", "\udce9", "\x85"])
def test_simplifying_keeps_a_field_with_an_odd_name(key):
    text = function_text(CODE, header=f"frameInfo: {{ stackSize: 0, a{key}b: 1 }}")
    assert formatted(text, "--simplify") == text.replace("stackSize: 0, ", "")


@pytest.mark.parametrize(
    "operands",
    ["escape $a", "escape 0x1, $a", "escape -1", "escape 1, -1", "target-flags(a) escape $a", "offset 1, %0"],
)
def test_a_directive_takes_only_what_can_be_printed(operands):
    assert refusal(function_text(f"CFI_INSTRUCTION {operands}"))[0] == 6


@pytest.mark.parametrize("flags", [["--simplify"], ["--renumber"], ["--simplify", "--renumber"]])
@pytest.mark.parametrize(
    "header",
    [
        "registers:\n  -   id: 1\n      class: a\n  - id: 0\n    class: b",
        "registers:\n  - id: 1\n    class: a\n  -\n      id: 0\n      class: b",
        "registers:\n  - { id: 5, preferred-register: '%9' }\n  - { id: 0, preferred-register: '%8' }",
        "stack:\n  - { id: -, offset: 0 }",
        'frameInfo:\n  stackSize: 0\n  "maxAlignment":8',
        "machineFunctionInfo:\n  ldsSize: 0\n  amxProgModel: None",
    ],
)
def test_an_odd_header_is_read_again_and_stays(header, flags):
    assert body(formatted(function_text(CODE, header=header), *flags)) == CODE.split("\n")


def test_a_function_without_a_body_stays_recognizable():
    assert "liveins" in formatted("name: f\nliveins: []\nunknown: 1\n", "--simplify")


def test_a_block_among_the_declarations_must_exist():
    header = "registers:\n  - { id: 0, preferred-register: '%bb.4' }"
    assert refusal(function_text(CODE, header=header), "--renumber")[0] == 3


@pytest.mark.parametrize("indents", [(1, 4, 2), (2, 4, 2), (1, 2, 4)])
def test_a_body_survives_the_comment_that_set_its_indentation(indents):
    lines = [" " * indent + line for indent, line in zip(indents, ["; note", "bb.0:", "X"], strict=True)]
    stripped = "".join(strip_comments("\n".join(["name: f", "body: |", *lines])))
    assert [inst.opcode for inst in parse_function(stripped).instructions()] == ["X"]


@pytest.mark.parametrize("size", [0, 1, 1 << 21])
def test_a_size_in_bytes_is_printed_as_a_type_that_reads_back(size):
    assert f"(load (s{8 * size}))" in formatted(function_text(f"X :: (load {size})"))


@pytest.mark.parametrize("size", [-1, (1 << 21) + 1, 10**18])
def test_a_size_in_bytes_that_no_type_has_is_refused(size):
    assert refusal(function_text(f"X :: (load {size})")) == (6, f"{size})")
