"""`--load`, installed passes, and what happens when a user's code fails."""

import pickle
import sys

import pytest
from cli_support import foldable
from support import cli

from mirtool.pipeline.registry import load_passes, parse_passes

TEMPLATE = '''from __future__ import annotations
from dataclasses import dataclass
from mirtool import *
@dataclass(frozen=True)
class Mine(Pass):
    """Set the mask."""
    name = "mine"
    mask: int = 7
    def run(self, function, log):
        inst = function.registers.definition("%1")
        {}
'''
WORKING = TEMPLATE.format('inst.set_operand(1, Imm(self.mask)); log.count("set"); print("chatter")')


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opt(source, *flags, passes="mine", text=None):
    if source is not None:
        with open("my.py", "w") as file:
            file.write(source)
        flags = ("--load", "my.py", *flags)
    return cli("opt", "--mcpu=gfx90a", f"--passes={passes}", *flags, input=text or foldable())


def test_options_stats_and_prints():
    result = opt(WORKING, "--stats", passes="mine<mask=9>")
    assert result.stdout == foldable(constant=9)
    assert result.stderr.split()[0] == "chatter" and result.stderr.split()[-3:] == ["mine", "set", "1"]
    listing = cli("passes", "--load", "my.py", "--load", "./my.py").stdout
    assert "Set the mask." in listing and "mask=7" in listing


def test_the_checks_blame_the_pass():
    assert "+    %1:sreg_32 = S_MOV_B32 7" in opt(WORKING, "--diff").stdout
    result = opt(WORKING, "--equiv")
    assert result.exit_code == 1 and "mine changed the meaning" in result.stderr
    result = opt(TEMPLATE.format("inst.erase()"), "--verify-each")
    assert result.exit_code == 1 and "after mine" in result.stderr


def test_workers_run_the_pass_and_report_its_failure():
    text = foldable("f") + foldable("g")
    assert opt(WORKING, "-j2", text=text).stdout == foldable("f", 7) + foldable("g", 7)
    result = opt(TEMPLATE.format("assert function.name == 'f'"), "-j2", text=text)
    assert "pass 'mine' failed on 'g' at my.py:11: AssertionError" in result.stderr


def test_a_loaded_pass_can_travel_to_a_worker_that_is_not_forked():
    opt(WORKING)
    [twin] = pickle.loads(pickle.dumps(parse_passes("mine<mask=3>", load_passes(["my.py"]))))
    assert (twin.name, twin.mask) == ("mine", 3)


def test_nothing_leaks_from_one_run_into_the_next():
    assert opt(WORKING).stdout == foldable(constant=7)
    assert opt(WORKING.replace("= 7", "= 8")).stdout == foldable(constant=8)
    assert "unknown pass 'mine'" in opt(None).stderr
    assert "unknown pass 'mine'; did you mean 'mine2'" in opt(WORKING.replace('"mine"', '"mine2"')).stderr


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("1 / 0", "failed on 'f' at my.py:11: ZeroDivisionError: division by zero\n    1 / 0"),
        ("function.block(9)", "failed on 'f' at my.py:11: KeyError: 9"),
        ("import json; json.loads('')", "failed on 'f' at my.py:11: JSONDecodeError"),
        ("raise SystemExit(0)", "failed on 'f' at my.py:11: SystemExit"),
        ("self.run(function, log)", "RecursionError"),
        ("raise inst.error('no')", "<stdin>:8:5: error: pass 'mine' failed on 'f' at my.py:11: no"),
        ("inst.set_operand(0, Reg('%77', is_def=True))", "left 'f' as something that is not MIR"),
        ("inst.set_operand(1, Imm(None))", "left 'f' as something that is not MIR"),
        ("inst.set_operand(1, '%0')", "'%0' is no operand"),
        ("log.count('a', 'b')", "at my.py:11: TypeError"),
        ("log.count(inst)", "failed on 'f'"),
    ],
)
def test_a_failing_pass(statement, message):
    result = opt(TEMPLATE.format(statement), "--stats")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and "pass 'mine'" in result.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef (", " at my.py:2: SyntaxError"),
        ("\n\nimport no_such_module", " at my.py:3: ModuleNotFoundError"),
        ("\0", "null bytes"),
        ("", "defines no subclass"),
        (WORKING.replace('"mine"', '"fold"'), "already a pass named 'fold'"),
        (WORKING.replace('"mine"', '"a,b"'), "needs a `name`"),
        (WORKING.replace("name =", "name: str ="), "without an annotation"),
        (WORKING.replace("@dataclass(frozen=True)", ""), "needs `@dataclass"),
        (WORKING.replace("= 7", "= None"), "default of its option `mask`"),
        (WORKING.replace("def run", "def go"), "needs a method"),
        (WORKING.replace("mask: int = 7", "targets = 'amdgpu'"), "`targets`"),
        (WORKING.replace("mask: int = 7", "needs = Property.SSA"), "`needs`"),
    ],
)
def test_a_file_that_does_not_load(source, message):
    result = opt(source)
    assert result.exit_code == 2 and "cannot load my.py" in result.stderr and message in result.stderr


def test_a_missing_file():
    assert "cannot load gone.py: No such file" in opt(None, "--load", "gone.py").stderr


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "site" / "my_passes-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-passes\nVersion: 1.0\n")
    entries = ["mine = my_passes:Mine", "other = my_passes:Mine", "broken = my_broken:Gone", "fold = my_broken:Gone"]
    (info / "entry_points.txt").write_text("\n".join(["[mirtool.passes]", *entries]))
    (info.parent / "my_passes.py").write_text(WORKING)
    (info.parent / "my_broken.py").write_text("\nraise OSError('no licence')")
    monkeypatch.syspath_prepend(info.parent)
    yield
    sys.modules.pop("my_passes", None)


def test_installed_passes(installed):
    assert opt(None, passes="fold").exit_code == 0 and "my_passes" not in sys.modules
    assert opt(None, passes="mine<mask=2>").stdout == foldable(constant=2)
    assert opt(WORKING.replace("= 7", "= 8")).stdout == foldable(constant=8)
    assert "my_broken.py:2: OSError: no licence" in opt(None, passes="broken").stderr
    assert "calls itself 'mine'" in opt(None, passes="other").stderr
    listing = cli("passes")
    assert listing.exit_code == 0 and "Set the mask." in listing.stdout and "'broken'" in listing.stderr


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_check_keeps_each_tests_passes_apart(tmp_path, jobs):
    for mask, load in enumerate(["--load %S/my.py", "--load %S/my.py", ""]):
        folder = tmp_path / str(mask)
        folder.mkdir()
        (folder / "my.py").write_text(WORKING.replace("= 7", f"= {mask}"))
        (folder / "t.mir").write_text(f"# RUN: mirtool opt %s {load} --passes=mine\n{foldable()}")
        (folder / "t.golden.mir").write_text(foldable(constant=mask))
    result = cli("check", tmp_path, jobs)
    assert "2 passed, 1 failed" in result.output and "unknown pass 'mine'" in result.output
