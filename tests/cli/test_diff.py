"""`--diff` and `--diff-each`."""

import re
import subprocess
from random import Random

import pytest
from cli_support import FOLD, FOLDED, foldable, write
from support import ROOT, cli, needs

from mirtool.compare.alignment import unified_diff

TWO = foldable("f") + foldable("g")
KERNEL = (ROOT / "examples" / "collatz-gfx90a.mir").read_text()
SHAPES = {
    "plain": TWO,
    "kernel": KERNEL,
    "crlf": KERNEL.replace("\n", "\r\n"),
    "bom": "\ufeff" + TWO,
    "bom-without-marker": "\ufeff" + TWO.removeprefix("---\n"),
    "no-final-newline": TWO.rstrip(),
    "no-end-marker": TWO.removesuffix("\n...\n"),
    "odd-characters": TWO.replace("COPY %2", "COPY %2 ; \udce9 \f \u2028 end"),
}


def patch(directory, diff, *arguments):
    done = subprocess.run(["patch", "--binary", "-F0", *arguments], input=diff, cwd=directory, capture_output=True)
    assert done.returncode == 0, done
    assert b"offset" not in done.stdout


@needs("patch")
@pytest.mark.parametrize("option", ["--diff", "--diff-each"])
@pytest.mark.parametrize("shape", SHAPES)
def test_patch_turns_the_input_into_the_result(shape, option, tmp_path):
    source, out = write(tmp_path / "in.mir", SHAPES[shape]), tmp_path / "out.mir"
    result = cli("opt", source, "--passes=fold,lower-cf", "--mcpu=gfx90a", option, "-o", out)
    assert source.read_bytes() != out.read_bytes()
    patch(tmp_path, result.stdout_bytes, source)
    assert source.read_bytes() == out.read_bytes()


@needs("patch")
@pytest.mark.parametrize("name", ["b.mir", "two words.mir"])
def test_patch_finds_each_file_by_its_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [write(tmp_path / each, foldable()) for each in ("a.mir", name)]
    patch(tmp_path, cli("opt", "a.mir", name, *FOLD, "--diff").stdout_bytes, "-p0", "--batch")
    assert all(FOLDED in file.read_text() for file in files)


@needs("patch")
def test_patch_applies_random_edits(tmp_path):
    random = Random(1)
    for _ in range(30):
        before, after = (["".join(f"{random.randrange(12)}\n" for _ in range(random.randrange(9))) for _ in range(5)] for _ in range(2))  # fmt: skip
        source = write(tmp_path / "text", "".join(before))
        patch(tmp_path, unified_diff(before, after, "text", "text").encode(), source)
        assert source.read_text() == "".join(after)


def test_the_diff_holds_only_what_changed():
    lines = cli("opt", *FOLD, "--diff", input=foldable()).stdout.splitlines()
    assert [line for line in lines[2:] if line[0] in "+-"] == [
        "-    %1:sreg_32 = S_MOV_B32 63",
        "-    %2:vgpr_32 = V_AND_B32_e64 %0, %1, implicit $exec",
        "+    %2:vgpr_32 = V_AND_B32_e64 %0, 63, implicit $exec",
    ]


@pytest.mark.parametrize("option", ["--diff", "--diff-each"])
def test_no_change_is_an_empty_diff(option):
    result = cli("opt", "--passes=dce", "--mcpu=gfx90a", option, input=foldable())
    assert (result.exit_code, result.stdout) == (0, "")


def test_diff_each_names_every_pass_and_prerequisite():
    result = cli("opt", "--passes=fold,lower-cf", "--diff-each", input=KERNEL)
    assert re.findall(r"^\+\+\+ .*\tafter (.*)", result.stdout, re.M) == ["fold", "phi-elim", "lower-cf"]
