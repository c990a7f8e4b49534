"""`mirtool cfg`."""

import re
from xml.etree import ElementTree

import pytest
from cli_support import foldable
from support import cli, function_text, needs

LOOP = """
    bb.0:
    bb.1:
      successors: %bb.1(0x60000000), %bb.2(0x20000000)
    bb.2:
"""


def drawn_text(text, tmp_path):
    result = cli("cfg", "--mcpu=gfx90a", "-o", tmp_path / "out.svg", input=text)
    assert result.exit_code == 0, result.stderr
    return [node.text.strip() for node in ElementTree.parse(tmp_path / "out.svg").findall(".//{*}text")]


def test_edges_show_odds_and_loops():
    edges = re.findall(r"bb(\d) -> \w+bb(\d) \[(.*)\]", cli("cfg", input=function_text(LOOP)).stdout)
    found = [(source, to, "bold" in style, re.findall(r"\d+%", style)) for source, to, style in edges]
    assert found == [("0", "1", False, []), ("1", "1", True, ["75%"]), ("1", "2", False, ["25%"])]


def test_functions_share_no_node():
    nodes = re.findall(r"(\w+) \[fillcolor", cli("cfg", input=foldable("a") + foldable("b")).stdout)
    assert len(set(nodes)) == 2


@needs("dot")
@pytest.mark.parametrize("name", ['a"]; x -> y [label="', "<b>&lt;{a|b}", "\\N\\l\\", "größe"])
def test_names_and_operands_stay_text(name, tmp_path):
    line = 'S_NOP 0, &"\\5CG<i>&amp;\\22"'
    assert drawn_text(function_text(line, f"'{name}'"), tmp_path) == [name, "bb.0:", line]


@needs("dot")
def test_a_long_block_and_a_function_without_a_body(tmp_path):
    text = function_text(["S_NOP 0"] * 3000) + "---\nname: g\n...\n"
    drawn = drawn_text(text, tmp_path)
    assert drawn.count("S_NOP 0") == 3000
    assert "no body" in drawn


@pytest.mark.parametrize(("script", "message"), [(None, "install Graphviz"), ("echo oops >&2; exit 1", "(oops)")])
def test_a_missing_or_failing_dot_writes_nothing(script, message, tmp_path, monkeypatch):
    if script:
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = cli("cfg", "-o", tmp_path / "out.svg", input=foldable())
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out.svg").exists()
    assert cli("cfg", "-o", tmp_path / "out.dot", input=foldable()).exit_code == 0


def test_other_picture_formats_are_refused(tmp_path):
    assert "dot -Tpng" in cli("cfg", "-o", tmp_path / "out.png", input=foldable()).stderr
