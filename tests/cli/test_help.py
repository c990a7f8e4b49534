"""Finding one's way: help, the version, suggestions and shell completion."""

import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from support import ROOT, cli, needs

from mirtool.cli import mirtool

CONTEXT = click.Context(mirtool)
COMMANDS = {name: mirtool.get_command(CONTEXT, name) for name in mirtool.list_commands(CONTEXT)}
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def output(*command, **variables):
    done = subprocess.run(command, env=ENVIRONMENT | variables, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_version_is_the_package_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version").stdout == f"mirtool, version {version}\n"


@pytest.mark.parametrize(("typed", "meant"), [("otp", "opt"), ("verfy", "verify"), ("pass", "passes")])
def test_a_misspelt_command_gets_a_suggestion(typed, meant):
    result = cli(typed, "file.mir")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"did you mean '{meant}'?" in result.stderr


def test_a_word_like_no_command_gets_none():
    result = cli("xyzzy")
    assert result.exit_code == 2
    assert "'xyzzy'" in result.stderr
    assert "did you mean" not in result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_whose_flags_exist(name):
    assert f"Example: mirtool {name}" in cli(name, "--help").stdout
    example = COMMANDS[name].epilog.partition(f"Example: mirtool {name}")[2].partition("\n")[0]
    words = shlex.split(example)
    if name in ("llc", "validate"):  # those with one dash are llc's
        words = [word for word in words if word.startswith("--")]
    COMMANDS[name].make_parser(CONTEXT).parse_args(words)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_in_the_manual_and_its_arguments_complete(name):
    assert f"\nmirtool {name}" in (ROOT / "docs" / "command-line.md").read_text()
    for parameter in COMMANDS[name].params:
        if isinstance(parameter, click.Argument) or parameter.name == "output":
            assert parameter.shell_complete(CONTEXT, ""), parameter.name


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ver", ["verify"]),
        ("opt --time", ["--time-passes"]),
        ("opt --passes lower-i", ["lower-indirect"]),
        ("opt --passes = fold,phi", ["fold,phi-elim"]),
        ("run -mcpu = gfx90a", ["gfx90a"]),
        ("opt --mcpu znver1", ["znver1"]),
        ("opt --mtriple = amdgcn --mcpu = znver1", []),
        ("otp --time", []),
    ],
)
def test_bash_completes(words, expected):
    """The words are cut as bash cuts them."""
    script = f"""
        eval "$(_MIRTOOL_COMPLETE=bash_source mirtool)"
        COMP_WORDS=(mirtool {words}) COMP_CWORD={len(words.split())}
        _mirtool_completion mirtool
        echo "${{COMPREPLY[@]}}"
    """
    assert output("bash", "-c", script) == [" ".join(expected)]


@pytest.mark.parametrize(
    ("word", "expected"), [("--passes=fold,phi", "plain --passes=fold,phi-elim"), ("ex", "file ex")]
)
def test_zsh_is_given_the_whole_word(word, expected):
    answer = output("mirtool", _MIRTOOL_COMPLETE="zsh_complete", COMP_WORDS=f"mirtool opt {word}", COMP_CWORD="2")
    assert answer[:2] == expected.split()


@needs("fish")
@pytest.mark.parametrize(
    ("line", "expected"),
    [("opt --passes=fold,phi", "--passes=fold,phi-elim"), ("verify examples/lookup.l", "examples/lookup.ll")],
)
def test_fish_completes(line, expected, tmp_path):
    script = f"_MIRTOOL_COMPLETE=fish_source mirtool | source; complete -C 'mirtool {line}'"
    offered = output("fish", "--no-config", "-c", script, HOME=str(tmp_path))
    assert [item.partition("\t")[0] for item in offered] == [expected]
