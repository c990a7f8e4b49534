"""`mirtool check` and `opt --strip-comments`."""

import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from cli_support import FOLDED, MIRTOOL, foldable, write
from support import ROOT, cli, function_text, llc, needs, needs_llc

OPT = "mirtool opt %s --mcpu=gfx90a --passes=fold"
PIPED = f"{OPT} | FileCheck %s"
needs_filecheck = needs("FileCheck-22")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(path, *runs, text=None):
    return write(path, "".join(f"# RUN: {run}\n" for run in runs) + (text or foldable()))


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def status(*arguments):
    return cli("check", *arguments).exit_code


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("folder", ["tests/golden", "examples"])
def test_the_projects_own_files_pass(folder):
    result = cli("check", ROOT / folder)
    assert result.exit_code == 0, result.stdout


def test_a_golden_file_is_missing_then_written_then_compared(tmp_path):
    test = make(tmp_path / "a.mir", OPT)
    result = cli("check", ".")
    assert (result.exit_code, "a.golden.mir is missing" in result.stdout) == (1, True)
    assert status(".", "--update") == 0
    assert FOLDED in (tmp_path / "a.golden.mir").read_text()
    assert cli("check", ".", "a.mir", "a.golden.mir").stdout == "1 passed, 0 failed\n"
    replace(test, "63", "62")
    result = cli("check", ".")
    assert result.exit_code == 1
    assert re.search(r"^-.* 63,.*\n\+.* 62,", result.stdout, re.M)
    assert (status(".", "--update"), status(".")) == (0, 0)


def test_a_renumbered_golden_file_passes_and_is_left_alone(tmp_path):
    make(tmp_path / "a.mir", OPT)
    status(".", "--update")
    replace(tmp_path / "a.golden.mir", "%2", "%70")
    assert (status("."), status(".", "--update")) == (0, 0)
    assert "%70" in (tmp_path / "a.golden.mir").read_text()


@pytest.mark.parametrize("text", ["", "nonsense", "\0", function_text("%0 = = 1")])
def test_a_broken_golden_file_fails_until_it_is_updated(tmp_path, text):
    make(tmp_path / "a.mir", OPT)
    write(tmp_path / "a.golden.mir", text)
    assert (status("."), status(".", "--update"), status(".")) == (1, 0, 0)


def test_golden_files_are_numbered_by_the_run_lines_that_have_one(tmp_path):
    make(
        tmp_path / "a.mir", "llc -o - %s | FileCheck %s -check-prefix=LLC", PIPED, OPT, "mirtool opt \\", "  -o - < %s"
    )
    assert cli("check", ".", "--update").stdout == "3 passed, 0 failed, 1 skipped\n"
    assert names(tmp_path) == ["a.2.golden.mir", "a.golden.mir", "a.mir"]
    assert (tmp_path / "a.2.golden.mir").read_text() == foldable()
    make(tmp_path / "a.2.mir", OPT)
    assert "rename one of the tests" in cli("check", ".").stdout


@pytest.mark.parametrize(
    "run",
    [
        *(
            f"{OPT} {rest}"
            for rest in ["-o out", "-oout", "--output=out", "-i", "--in-place", "--report out", "--diff"]
        ),
        *(f"{OPT} {rest}" for rest in ["> out", ">out", "2>&1", "; touch out", "&& touch out", "| tee out", "|"]),
        *(f"{OPT} {rest}" for rest in ["$(touch out)", "`touch out`", "-o %t", "'open", "\\", "--help", "--pases=x"]),
        *(f"{PIPED} {rest}" for rest in ["> out", "| tee out", "--check-prefix", "--check-prefix=", "--input-file=x"]),
        *["touch out", "mirtool fmt %s", "mirtol opt %s", "mirtool opt", "mirtool opt -", "", f"{OPT} | FileCheck"],
    ],
)
def test_a_malformed_run_line_fails_and_nothing_is_written(tmp_path, run):
    test = make(tmp_path / "a.mir", run)
    before = test.read_text()
    result = cli("check", "a.mir", "--update")
    assert (result.exit_code, result.stdout.startswith("FAIL a.mir:1: ")) == (1, True)
    assert (names(tmp_path), test.read_text()) == (["a.mir"], before)


def test_finding_no_test_is_a_failure(tmp_path):
    assert status(".") == 1
    write(tmp_path / "plain.mir", foldable())
    make(tmp_path / "theirs.mir", "llc %s")
    assert (status("."), status("plain.mir"), status("theirs.mir"), status("missing")) == (1, 1, 1, 2)
    make(tmp_path / "a.mir", OPT)
    assert status(".", "--update") == 0
    assert "plain.mir: warning" in cli("check", "a.mir", "plain.mir").stderr
    (tmp_path / "empty").mkdir()
    assert status("a.mir", "empty") == 1


@pytest.mark.parametrize("spelling", ["# RUN mirtool", "# mirtool"])
def test_a_test_that_lost_its_run_line_fails(tmp_path, spelling):
    make(tmp_path / "a.mir", OPT)
    test = make(tmp_path / "b.mir", OPT)
    status(".", "--update")
    replace(test, "# RUN: mirtool", spelling)
    assert status(".") == 1


def test_errors_of_opt_are_located_and_update_nothing(tmp_path):
    make(tmp_path / "a.mir", f"{OPT} --verify-each", text=foldable().replace("S_MOV_B32 63", "S_MOV_B32 63, 1"))
    make(tmp_path / "b.mir", f"{OPT},flod")
    result = cli("check", ".", "--update")
    assert result.exit_code == 1
    assert re.search(r"a\.mir:9:\d+: error", result.stdout)
    assert "did you mean 'fold'" in result.stdout
    assert names(tmp_path) == ["a.mir", "b.mir"]


def test_target_flags_come_before_those_of_the_run_line(tmp_path):
    make(tmp_path / "a.mir", "mirtool opt %s --passes=fold")
    assert (status(".", "--update"), status(".", "--update", "--mcpu=gfx90a")) == (1, 0)


BREAKER = """
import mirtool

class Breaker(mirtool.Pass):
    name = "breaker"

    def run(self, function, log):
        for block in function.blocks:
            for inst in list(block):
                if inst.opcode == "V_AND_B32_e64":
                    inst.rewrite(opcode="V_OR_B32_e64")
"""


def test_a_loaded_pass_is_found_beside_the_test_and_known_to_that_line_alone(tmp_path):
    (folder := tmp_path / "sub folder").mkdir()
    write(folder / "breaker.py", BREAKER)
    run = "mirtool opt %s --mcpu=gfx90a --passes=breaker"
    make(folder / "a.mir", f"{run} --load breaker.py", f"{run} --load=%S/breaker.py --equiv", run)
    result = cli("check", ".", "--update")
    assert "V_OR_B32_e64" in (folder / "a.golden.mir").read_text()
    assert re.findall(r"FAIL .*a.mir:(\d)", result.stdout) == ["2", "3"]
    assert result.stdout.count("unknown pass 'breaker'") == 1


@pytest.mark.parametrize(
    "text",
    [
        "# CHECK: absent\n" + foldable(),
        foldable() + "# CHECK: absent\n",
        "--- |\n  ; CHECK: absent\n  define void @f() { ret void }\n...\n" + foldable(),
        foldable().replace("name: f", "name: f # CHECK: absent"),
        foldable().replace("COPY %2", "COPY %2 ; CHECK: absent"),
        foldable().replace("  bb.0:", "  ; CHECK: absent\n  bb.0:"),
        foldable().replace("  bb.0:", "  ; CHECK: TRUNC CHECK\n  ; CHECK: bb.0\n  bb.0:"),
        "# CHECK: [[#X+1]] {{(}}\n" + foldable(),
    ],
)
def test_a_check_line_never_matches_itself_and_is_never_replaced(tmp_path, text):
    test = make(tmp_path / "a.mir", PIPED, text=text)
    assert (status("."), status(".", "--update")) == (1, 1)
    assert test.read_text().endswith(text)


def test_written_check_lines_take_filechecks_flags(tmp_path):
    checks = "# A-NOT: S_MOV_B32\n# A: V_AND_B32_e64 %0, [[N]],\n"
    for flags, expected in [("", 0), ("-DN=1", 1), ("--match-full-lines", 1), ("-check-prefix B", 1)]:
        make(tmp_path / "a.mir", f"{PIPED} --check-prefix=A -DN=63 {flags}", text=checks + foldable())
        assert status(".") == expected, flags
    make(tmp_path / "a.mir", f"{PIPED} --check-prefixes=A,B -DN=63 --allow-unused-prefixes", text=checks + foldable())
    assert status(".") == 0


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("%0", "%41", 0),
        ("S_MOV_B32 63", "S_MOV_B32 6", 1),
        ("    $vgpr0 = COPY %2", "    $vgpr0 = COPY %0", 1),
        ("    SI_RETURN implicit $vgpr0\n", "    SI_RETURN implicit $vgpr0, implicit $exec\n", 1),
        ("    SI_RETURN implicit $vgpr0\n", "    SI_RETURN implicit $vgpr0\n    S_ENDPGM 0\n", 1),
    ],
)
def test_generated_checks_ignore_numbering_and_nothing_else(tmp_path, old, new, expected):
    test = make(tmp_path / "a.mir", PIPED)
    status(".", "--update")
    assert "[[COPY:%[0-9]+]]:vgpr_32 = COPY $vgpr0" in test.read_text()
    replace(test, old, new)
    result = cli("check", ".")
    assert (result.exit_code, "after --update" in result.stdout) == (expected, bool(expected))


def test_runs_share_a_prefix_where_they_agree(tmp_path):
    text = "# OTHER: kept\n" + foldable() + function_text("S_ENDPGM 0", "g")
    test = make(tmp_path / "a.mir", PIPED, "mirtool opt %s | FileCheck %s", text=text)
    assert "give each a prefix of its own" in cli("check", ".", "--update").stdout
    make(
        test, f"{PIPED} --check-prefixes=ALL,A,SPARE", "mirtool opt %s | FileCheck %s -check-prefixes=B,ALL", text=text
    )
    assert (status(".", "--update"), status(".")) == (0, 0)
    assert re.findall(r"(\w+)-LABEL: name: (\w)", test.read_text()) == [("A", "f"), ("B", "f"), ("ALL", "g")]
    assert "# OTHER: kept" in test.read_text()
    assert cli("check", ".", "--update").stderr == ""


def test_a_bom_and_crlf_survive_an_update(tmp_path):
    test = write(
        tmp_path / "é.mir", f"\ufeff# RUN: {OPT} \\\n# RUN: | FileCheck %s\n{foldable()}".replace("\n", "\r\n")
    )
    assert (status(".", "--update"), status(".")) == (0, 0)
    data = test.read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    assert data.count(b"\n") == data.count(b"\r\n") > 20


@needs_filecheck
@pytest.mark.parametrize("seed", range(6))
def test_llvms_filecheck_accepts_the_generated_lines(tmp_path, seed):
    chance = random.Random(seed)
    bits = ["{{", "}}", "[[", "]]", "{", "[", "%0", ";", "#", " ", "\t", "$", "a", "é", "("]
    lines = ["%0:gr32 = IMPLICIT_DEF", "BUNDLE {", "  NOOP implicit undef %9:gr32  ", "}"]
    for _ in range(8):
        lines += [f'INLINEASM &"{"".join(chance.choices(bits, k=6))}", 1 /* sideeffect */', *[""] * chance.randrange(3)]
    test = make(tmp_path / "a.mir", "mirtool opt %s | FileCheck %s", text=function_text(lines) + foldable("ff"))
    assert (status(".", "--update"), status(".")) == (0, 0)
    output = cli("opt", test, "--strip-comments").stdout_bytes
    done = subprocess.run(["FileCheck-22", test], input=output, capture_output=True)
    assert done.returncode == 0, done.stderr


@needs_filecheck
def test_an_example_passes_and_fails_under_lit(tmp_path):
    pytest.importorskip("lit")
    substitutions = [("mirtool opt", shlex.join([*MIRTOOL, "opt"])), ("FileCheck", shutil.which("FileCheck-22"))]
    settings = "config.name = 'mir'\nconfig.suffixes = ['.mir']\nconfig.test_format = lit.formats.ShTest()"
    write(tmp_path / "lit.cfg", f"import lit.formats\n{settings}\nconfig.substitutions += {substitutions}\n")
    example = (ROOT / "examples" / "collatz-gfx90a.mir").read_text().partition("\n")[2]
    run = "mirtool opt %s --passes=fold,lower-cf --strip-comments | FileCheck %s"
    good = make(tmp_path / "good.mir", run, text=example)
    assert status(".", "--update") == 0
    write(tmp_path / "bad.mir", good.read_text().replace("fold,lower-cf", "lower-cf"))
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-j1", "."]
    printed = subprocess.run(lit, capture_output=True, text=True, env={**os.environ, "NO_COLOR": "1"}).stdout
    assert "PASS: mir :: good.mir" in printed
    assert "FAIL: mir :: bad.mir" in printed


def test_junit_holds_each_run_line_and_workers_change_nothing(tmp_path):
    for number in range(4):
        make(tmp_path / f"<{number}&>.mir", OPT, "llc %s")
    status(".", "--update")
    make(tmp_path / "bad.mir", "mirtool opt %s '\x01\udcff]]>'")
    result = cli("check", ".", "--junit", "out.xml", "-j2")
    assert (result.exit_code, result.stdout) == (1, cli("check", ".", "-j1").stdout)
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["9", "1", "4"]
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["./bad.mir:1"]
    assert status(".", "--junit", "bad.mir") == 2


COMMENTED = """\
# gone
--- | # gone
  ; gone
  @s = constant [3 x i8] c"a;b" ; gone "
  define void @"a #;"() #0 { ret void }
  attributes #0 = { nounwind }
...
--- # gone
name: 'a #;' # it's gone
  # gone
body: | # gone
  ; gone
  bb.0: ; gone
    INLINEASM &"nop ; # kept", 1 /* sideeffect */ ; gone
# gone
...
"""


def test_strip_comments_removes_comments_and_nothing_else():
    expected = re.sub(r"(?m)^ *[#;] gone\n| [#;] (it's )?gone.*", "", COMMENTED)
    for line_end in ("\n", "\r\n"):
        result = cli("opt", "--strip-comments", input=COMMENTED.replace("\n", line_end).encode())
        assert result.stdout_bytes.decode() == expected.replace("\n", line_end)
    assert "\n-# gone\n" in cli("opt", "--strip-comments", "--diff", input=COMMENTED).stdout


@needs_llc
def test_llc_reads_the_same_program_without_comments():
    text = (ROOT / "examples" / "saxpy-gfx90a.mir").read_text()
    stripped = cli("opt", "--strip-comments", input=text).stdout
    assert "ModuleID" not in stripped
    assert llc(stripped, cpu="gfx90a") == llc(text, cpu="gfx90a")
