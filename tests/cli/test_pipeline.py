"""Choosing passes, functions and the target, and the reports on standard error."""

import re

import pytest
from cli_support import FOLD, FOLDED, foldable
from support import ROOT, cli

from mirtool.pipeline.registry import LLVM_NAMES, pass_class, pass_names, rule_names

KERNEL = (ROOT / "examples" / "collatz-gfx90a.mir").read_text()


@pytest.mark.parametrize("alias", LLVM_NAMES)
def test_llvm_names_are_aliases(alias):
    theirs, ours = (cli("opt", f"--passes={name}", input=KERNEL) for name in (alias, LLVM_NAMES[alias]))
    assert (theirs.stdout, theirs.stderr) == (ours.stdout, ours.stderr)
    assert theirs.exit_code == 0 or f"error: {LLVM_NAMES[alias]} works on" in theirs.stderr


@pytest.mark.parametrize(
    ("passes", "folds"),
    [("fold<no-literal>", True), ("fold<no-inline-constant;no-literal>", False), (" fold<no-literal>, dce ", True)],
)
def test_an_option_turns_one_rewrite_off(passes, folds):
    result = cli("opt", "--passes", passes, "--mcpu=gfx90a", input=foldable())
    assert (result.exit_code, FOLDED in result.stdout) == (0, folds)


def test_a_prerequisite_runs_unasked_and_says_so_once():
    implied = cli("opt", "--passes=lower-cf", input=KERNEL)
    spelled_out = cli("opt", "--passes=phi-elim,lower-cf", input=KERNEL)
    assert implied.stdout == spelled_out.stdout != KERNEL
    assert implied.stderr.count("note: running phi-elim first") == 1
    assert spelled_out.stderr == ""


@pytest.mark.parametrize(
    ("patterns", "changed"), [(["add"], ["add"]), (["add*"], ["add", "add2"]), (["add?", "sub"], ["add2", "sub"])]
)
def test_function_leaves_the_others_as_they_are(patterns, changed):
    texts = {name: foldable(name) for name in ("add", "add2", "sub")}
    result = cli("opt", *FOLD, *(f"--function={pattern}" for pattern in patterns), input="".join(texts.values()))
    assert [name for name, text in texts.items() if text not in result.stdout] == changed
    assert result.stdout.count(FOLDED) == len(changed)


def test_stats_add_up_over_functions():
    text = foldable("f") + foldable("g")
    result = cli("opt", *FOLD, "--stats", input=text)
    assert re.search(r"^fold +inline-constant +2$", result.stderr, re.M)
    assert result.stdout == cli("opt", *FOLD, input=text).stdout


def test_time_passes_has_a_row_for_each_pass():
    result = cli("opt", "--passes=fold,lower-cf", "--time-passes", input=KERNEL)
    assert re.findall(r"^(\S+) +\d+\.\d+$", result.stderr, re.M) == ["fold", "phi-elim", "lower-cf"]


def test_passes_lists_every_pass_with_its_targets_and_options():
    entries = {entry.split()[0]: entry for entry in re.findall(r"^\S.*\n(?: .*\n)*", cli("passes").stdout, re.M)}
    assert list(entries) == pass_names()
    for name, entry in entries.items():
        kind = pass_class(name)
        assert all(word in entry for word in [*(kind.targets or ["any"]), *(f"no-{rule}" for rule in rule_names(kind))])


def with_target(run_line="", module_cpu=""):
    """A function whose literal folds on GFX10, and not on GFX9."""
    module = f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define void @f() #0 {{ ret void }}
  attributes #0 = {{ "target-cpu"="{module_cpu}" }}
...
"""
    code = foldable(constant=1000).replace("V_AND_B32_e64", "V_MUL_LO_U32_e64")
    first = f"# RUN: llc -mtriple=amdgcn -mcpu={run_line} %s\n# RUN: llc -mcpu=gfx803 %s\n" if run_line else ""
    return first + (module if module_cpu else "") + code


@pytest.mark.parametrize(
    ("flags", "module_cpu", "run_line", "is_gfx10"),
    [
        ([], "", "gfx1030", True),
        ([], "", "gfx900", False),
        ([], "gfx1030", "gfx900", True),
        ([], "gfx900", "gfx1030", False),
        (["--mcpu=gfx1030"], "gfx900", "gfx900", False),
        (["--mcpu=gfx900"], "gfx1030", "gfx1030", True),
        (["--mcpu=gfx1030"], "", "gfx900", True),
        (["-mtriple=amdgcn-amd-amdhsa", "-mcpu=gfx1030"], "", "", True),
        (["-mtriple", "amdgcn", "-mcpu", "gfx900"], "", "", False),
    ],
)
def test_a_functions_cpu_beats_the_flag_which_beats_the_run_line(flags, module_cpu, run_line, is_gfx10):
    result = cli("opt", "--passes=fold", *flags, input=with_target(run_line, module_cpu))
    assert (result.exit_code, "%0, 1000," in result.stdout) == (0, is_gfx10)


@pytest.mark.parametrize(("flags", "mask"), [([], "$exec_lo"), (["-mattr=+wavefrontsize64"], "$exec")])
def test_mattr_chooses_the_wave_size(flags, mask):
    saved = "%1:sreg_64 = S_MOV_B64 0" if flags else "%1:sreg_32 = S_MOV_B32 0"
    end = "SI_END_CF %1, implicit-def $exec, implicit-def $scc, implicit $exec"
    text = re.sub(r"%1:.*", f"{saved}\n    {end}", foldable()).replace("%0, %1", "%0, 1")
    assert f" {mask} = S_OR_B" in cli("opt", "--passes=lower-cf", "-mcpu=gfx1100", *flags, input=text).stdout


def test_an_unknown_cpu_gets_one_warning_with_a_suggestion():
    result = cli("opt", "--passes=fold", "--mcpu=gfx90aa", input=foldable("f") + foldable("g"))
    assert result.exit_code == 0
    assert re.fullmatch(r"mirtool: warning: unknown CPU 'gfx90aa'.*did you mean 'gfx90a'\?\n", result.stderr)


@pytest.mark.parametrize("command", ["opt", "fmt", "passes"])
def test_every_command_takes_the_target_flags_and_has_help(command):
    assert cli(command, "-mtriple=amdgcn", "-mcpu=gfx90a", "-mattr=+xnack", input=foldable()).exit_code == 0
    assert f"Example: mirtool {command}" in cli(command, "--help").stdout
