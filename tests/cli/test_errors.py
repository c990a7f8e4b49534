"""Bad input and bad usage: exit 2, a message that says where, and no file touched."""

import os
import re
from random import Random

import pytest
from cli_support import FOLD, foldable, write
from support import ROOT, cli, function_text

GOOD = foldable()
BAD_FILES = {  # the text, then the error's line and a part of its message
    "syntax": (GOOD.replace("%0, %1", "%0, , %1"), 9, ""),
    "cut-off": (GOOD[: GOOD.index(" V_AND")], 9, ""),
    "missing-block": (GOOD.replace("$vgpr0 = COPY %2", "S_BRANCH %bb.7"), 10, "bb.7"),
    "missing-register": (GOOD.replace("COPY %2", "COPY %9"), 10, "%9"),
    "not-ssa": (GOOD.replace("$vgpr0 = COPY %2", "%2 = COPY %0"), 10, "SSA"),
    "same-name": (GOOD + GOOD, 14, "twice"),
    "second-function": (foldable("g") + GOOD.replace("%0, %1", "%0, , %1"), 21, ""),
    "crlf": (GOOD.replace("%0, %1", "%0, , %1").replace("\n", "\r\n"), 9, ""),
    "yaml": (GOOD.replace("name: f", "name: [ f }"), 2, ""),
    "llvm-ir": ("define void @f() {\n  ret void\n}\n", 1, "LLVM IR"),
    "assembly": ("\t.text\nf:\n\ts_endpgm\n", 1, "assembly"),
    "dump": ("# *** IR Dump After X ***:\n# Machine code for function f: IsSSA\nbb.0:\n", 3, "dump"),
    "binary": ("\x7fELF\0\0\udcff", 1, "binary"),
    "bitcode": ("BC\udcc0\udcde5\x14\0\0", 1, "bitcode, not MIR.*llc"),
    "gzip": ("\x1f\udc8b\x08\0", 1, "compressed"),
    "utf-16": (GOOD.encode("utf-16").decode(errors="surrogateescape"), 1, "iconv -f UTF-16"),
    "utf-32": (GOOD.encode("utf-32").decode(errors="surrogateescape"), 1, "iconv -f UTF-32"),
    "cr": (GOOD.replace("\n", "\r"), 1, "CR alone"),
    "late-nul": (GOOD + "# " + "x" * 100_000 + "\n\0", 14, "NUL"),
    "ir-dump": ("; *** IR Dump After X ***\ndefine void @f() {\n", 1, "dump"),
    "workflow": ("name: CI\non: push\n", 1, "not MIR.*llc"),
    "other-yaml": ("---\n- a\n- b\n", 2, "not MIR.*llc"),
    "no-separator": (GOOD.removesuffix("...\n") + foldable("g").removeprefix("---\n"), 14, "`---` line missing"),
    "tab": (GOOD.replace("    $vgpr0 =", "\t$vgpr0 ="), 10, "not tabs"),
    "hash-in-body": (GOOD.replace("    $vgpr0 =", "# note\n    $vgpr0 ="), 10, "ends the body"),
    "long-line": (GOOD.replace("name: f", "name: f\n# " + "x" * 1_000_000), 3, "limit of 1,000,000 characters"),
    "prose": ("Hello.\n", 1, "not MIR"),
    "empty": ("", 1, "empty, not MIR"),
    "blank": ("\ufeff\r\n\n", 1, "empty"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_gets_a_located_error_and_nothing_is_written(kind, tmp_path):
    text, line, words = BAD_FILES[kind]
    source, out = write(tmp_path / "in.mir", text), write(tmp_path / "out.mir", "precious")
    result = cli("opt", source, *FOLD, "-o", out)
    assert (result.exit_code, result.stdout, out.read_text()) == (2, "", "precious")
    message, _, caret = result.stderr.splitlines()
    column = re.fullmatch(rf"{re.escape(str(source))}:{line}:(\d+): error: .*{words}.*", message)
    assert column, message
    assert caret == "^".rjust(int(column[1]))


@pytest.mark.parametrize("command", ["opt", "fmt"])
def test_the_caret_is_under_the_fault(command):
    message, line, caret = cli(command, input=BAD_FILES["missing-block"][0]).stderr.splitlines()
    assert message.startswith("<stdin>:10:")
    assert line[caret.index("^") :] == "%bb.7"


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("kind", ["syntax", "prose"])
def test_every_bad_file_is_reported_and_no_good_one_is_written(kind, jobs, tmp_path):
    good = write(tmp_path / "good.mir", GOOD)
    bad = [write(tmp_path / name, BAD_FILES[kind][0]) for name in ("b.mir", "a.mir")]
    result = cli("opt", good, *bad, *FOLD, "--in-place", "-j", jobs)
    assert (result.exit_code, good.read_text()) == (2, GOOD)
    assert re.findall(r"(\w+\.mir):\d+:\d+: error", result.stderr) == ["b.mir", "a.mir"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--passes=flod"], "did you mean 'fold'?"),
        (["--passes=fold<no-litteral>"], "did you mean 'no-literal'?"),
        (["--passes=fold<"], "cannot read the pass list"),
        (["--passes=fold,,dce"], "cannot read the pass list"),
        (["--passes=fold"], "--mtriple="),
        (["--function=ff"], "did you mean 'f'?"),
        (["--in-place"], "not both"),
        (["in.mir"], "one input file"),
        (["-j0"], "-j"),
        (["--no-such-option"], "--no-such-option"),
    ],
)
def test_bad_usage_says_what_to_do(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("opt", write(tmp_path / "in.mir", GOOD), "-o", "out.mir", *arguments)
    assert (result.exit_code, result.stdout, os.listdir()) == (2, "", ["in.mir"])
    assert words in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.mir"], "absent.mir: error: cannot read"),
        (["."], ".: error: cannot read"),
        (["-o", "absent/out.mir"], "absent/out.mir: error: cannot write"),
        (["-o", "."], ".: error: cannot write"),
        (["--in-place"], "needs a file"),
    ],
)
def test_an_unusable_path_is_named(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("opt", *arguments, input=GOOD)
    assert (result.exit_code, os.listdir()) == (2, [])
    assert words in result.stderr


@pytest.mark.parametrize("command", [["fmt", "--simplify"], ["verify"], ["diff", "in.mir"]], ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("stack: " + "[" * 100, "limit of 64 levels"),
        ("stack: " + "{ a: " * 100_000, "limit of 64 levels|bad YAML"),
        ("stack:\n  " + "- " * 100_000, "limit of 64 levels"),
        ("stack:\n- &a0 [x]" + "".join(f"\n- &a{n + 1} [*a{n}, *a{n}]" for n in range(60)), "aliases"),
        ("stack:\n- { [a]: b }", "must be a word"),
        ("stack: [" + "a," * 1001 + "]", "limit of 1,000 values"),
        ("".join(f"key{n}: 0\n" for n in range(1000)), "limit of 1,000 keys"),
    ],
    ids=["flow", "mappings", "block", "aliases", "list as key", "values", "keys"],
)
def test_yaml_past_a_limit_is_refused(header, words, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mirtool.ir.header_values.MAX_VALUES", 1000)
    result = cli(*command, write(tmp_path / "in.mir", function_text("KILL", header=header)))
    assert result.exit_code == (1 if command == ["verify"] else 2)
    assert re.search(rf"in.mir:\d+:\d+: error: .*({words})", result.stderr)
    assert max(map(len, result.stderr.splitlines())) < 400


def test_too_many_documents_are_refused(monkeypatch):
    monkeypatch.setattr("mirtool.syntax.envelope.MAX_MARKERS", 4)
    assert cli("opt", input=GOOD + foldable("g")).exit_code == 0
    assert "25:1: error: this file has more than the limit" in cli("opt", input=GOOD + foldable("g") + "---\n").stderr


def test_a_pass_refuses_another_target():
    result = cli("opt", "--passes=fold", "--mtriple=mips", input=function_text("RetRA"))
    assert result.exit_code == 2
    assert "fold works on amdgpu" in result.stderr


def test_a_pass_that_comes_too_late_is_told_to_move():
    result = cli("opt", ROOT / "examples" / "collatz-gfx90a.mir", "--passes=lower-cf,fold")
    assert result.exit_code == 2
    assert "put fold earlier" in result.stderr


def test_control_characters_in_the_input_stay_out_of_messages():
    result = cli("opt", input=GOOD.replace("%0, %1", "%0, \x1b[2J"))
    assert result.exit_code == 2
    assert "?[2J" in result.stderr
    assert "\x1b" not in result.stderr


def test_damaged_files_never_give_a_traceback():
    random = Random(2)
    words = re.findall(r"\s+|\w+|.", GOOD)
    for _ in range(300):
        damaged = list(words)
        damaged[random.randrange(len(words))] = random.choice(["", *words])
        text = "".join(damaged)
        result = cli("opt", "--passes=fold,dce,lower-cf", "--mcpu=gfx90a", input=text)
        assert result.exit_code == 0 or re.match(r"<stdin>:\d+:\d+: error: ", result.stderr), text
