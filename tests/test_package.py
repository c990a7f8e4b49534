"""The package's manifest, the shipped examples, and what the README says about them."""

import re
import shlex

import pytest
from support import ROOT, body, cli, llc, needs_llc

EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*-gfx*.mir") if ".golden" not in path.suffixes)
README = (ROOT / "README.md").read_text()
PSEUDOS = re.compile(r"\b(PHI|SI_IF|SI_ELSE|SI_IF_BREAK|SI_LOOP|SI_END_CF)\b")

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)


def main_job(example):
    result = cli("opt", example, "--passes=fold,lower-cf")
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_the_examples_show_every_kind_of_control_flow():
    assert len({name for example in EXAMPLES for name in PSEUDOS.findall(example.read_text())}) == 6


@each_example
def test_the_main_job_folds_and_lowers_each_example(example):
    assert len(body(cli("opt", example, "--passes=fold").stdout)) < len(body(example.read_text()))
    assert not PSEUDOS.search(main_job(example))


@needs_llc
@each_example
def test_llc_compiles_the_result(example):
    cpu = example.stem.rpartition("-")[2]
    assert re.search("s_endpgm|s_setpc_b64", llc(main_job(example), "-start-before=twoaddressinstruction", cpu=cpu))


def test_the_readme_shows_the_diff_that_its_command_prints(monkeypatch):
    monkeypatch.chdir(ROOT)
    printed = cli(*shlex.split(re.search(r"bin/mirtool (opt .*)", README)[1])).stdout.splitlines()
    shown = re.search(r"```diff\n(.*?)```", README, re.S)[1].splitlines()
    assert shown
    assert [line for line in shown if line not in printed] == []
