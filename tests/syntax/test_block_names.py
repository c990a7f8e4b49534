"""Block names with punctuation, and a file of comments."""

import pytest
from support import cli, function_text, parse_function

NAMES = [
    "loop head, row 4",
    "done: (exit)",
    "a (b)",
    "a;b",
    "x %7",
    "x bb.9",
    "x 5, y",
    "'a' + \"b\"",
    "<é>::{}",
    '"in quotes: (align 4); %7"',
    "plain.1",
]


def named(name, rest=":"):
    return function_text(f"bb.0:\n  G_BR %bb.3\nbb.3.{name}{rest}\n  G_BR %bb.4\nbb.4.{name}{rest}\n  G_BR %bb.3")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("rest", "attributes"),
    [(":", ()), (":  ; note: this:", ()), (" (landing-pad, align 16):", ("landing-pad", "align 16"))],
)
def test_a_name_is_read_whole(name, rest, attributes):
    for text in (named(name, rest), named(name, rest).replace("\n", "\r\n")):
        blocks = parse_function(text).blocks[1:]
        assert [(block.number, block.name, block.attributes) for block in blocks] == [
            (3, name, attributes),
            (4, name, attributes),
        ]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_survives_every_rewrite(name):
    text = named(name)
    assert cli("fmt", input=text).stdout == text
    assert cli("opt", "--strip-comments", input=text).stdout == text
    renumbered = cli("fmt", "--renumber", input=text).stdout
    assert renumbered == text.replace("bb.3", "bb.1").replace("bb.4", "bb.2")


def test_a_comment_after_a_label_is_no_part_of_its_name():
    assert "note" not in cli("opt", "--strip-comments", input=named("a", " (align 4): ; note:")).stdout


def test_two_labels_may_share_a_line():
    text = function_text("bb.3.a: bb.4.b:")
    assert [block.name for block in parse_function(text).blocks] == ["a", "b"]
    assert "bb.1.b:" in cli("fmt", "--renumber", input=text).stdout


def test_a_reference_may_repeat_a_quoted_name():
    text = named('"a b"').replace("%bb.3", '%bb.3."a b"')
    assert [block.number for block in parse_function(text).blocks[0].successors] == [3]


@pytest.mark.parametrize("command", [["opt"], ["opt", "--passes=dce"], ["fmt"]])
@pytest.mark.parametrize("text", ["# RUN: llc %s\n\n  # nothing yet\n", "# no newline", "\ufeff# a\r\n"])
def test_a_file_of_comments_passes_through(command, text):
    result = cli(*command, input=text.encode())
    assert (result.exit_code, result.stdout_bytes) == (0, text.encode())
