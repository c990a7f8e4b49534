"""`check --update` replaces only what it wrote, and `check` passes nothing that lit would fail."""

import re
import subprocess
import sys

import pytest
from cli_support import foldable, write
from support import cli

OPT = "mirtool opt %s --mcpu=gfx90a --passes=fold"
PIPED = f"# RUN: {OPT} | FileCheck %s"
# In the form that release 0.1.0 writes, with 7 changed to 8 in the code.
STORED = r"""# RUN: mirtool opt %s | FileCheck %s --check-prefixes=CHECK,SPARE
---
name: f
body: |
  ; CHECK-LABEL: name: f{{$}}
  ; CHECK: bb.0:{{$}}
  ; CHECK-NEXT: [[MOV32ri:%[0-9]+]]:gr32 = MOV32ri 7{{[[:blank:]]*$}}
  ; CHECK-EMPTY:
  ; CHECK-NEXT: INLINEASM &"{{[{]}}{ {{\[}}[ %0", 1, implicit [[MOV32ri]]{{$}}
  ; CHECK-NEXT: ...{{$}}
  ; A remark.
  bb.0:
    %0:gr32 = MOV32ri 8\t

    INLINEASM &"{{ [[ %0", 1, implicit %0
...
# SPARE: {{.*}}
""".replace(r"\t", "\t")


@pytest.fixture
def test(tmp_path):
    return tmp_path / "a.mir"


def update(test):
    return cli("check", test, "--update")


def edit(test, old, new):
    assert old in test.read_text()
    write(test, test.read_text().replace(old, new, 1))


def assert_refused(test, advice):
    before = {path: path.read_text() for path in test.parent.iterdir()}
    result = update(test)
    assert (result.exit_code, advice in result.stdout) == (1, True), result.stdout
    assert {path: path.read_text() for path in test.parent.iterdir()} == before


def test_the_lines_of_the_first_release_are_updated(test):
    write(test, STORED)
    assert (cli("check", test).exit_code, update(test).exit_code) == (1, 0)
    assert test.read_text() == STORED.replace("MOV32ri 7", "MOV32ri 8")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("---\n", "# CHECK-NOT: name\n---\n"),
        ("  bb.0:\n", "  ; CHECK-NOT: V_AND\n  bb.0:\n"),
        ("  bb.0:\n", "  ; CHECK-NEXT: more{{$}}\n  bb.0:\n"),
        ("COPY %2\n", "COPY %2 ; CHECK: mine{{$}}\n"),
        ("COPY %2\n", "COPY %2\n    ; CHECK-NEXT: mine{{$}}\n"),
        ("]], 63,", "]], {{6[34]}},"),
        ("; CHECK-NEXT: liveins", "; Important. CHECK-NEXT: liveins"),
        ("CHECK-NEXT: liveins", "CHECK-DAG: liveins"),
        ("CHECK-NEXT: liveins", "CHECK_NEXT: liveins"),
        ("liveins: $vgpr0{{$}}", "liveins:"),
    ],
)
def test_a_line_that_the_user_wrote_or_loosened_stops_the_update(test, old, new):
    write(test, f"{PIPED}\n{foldable()}")
    assert update(test).exit_code == 0
    edit(test, old, new)
    edit(test, "S_MOV_B32 63", "S_MOV_B32 62")
    assert_refused(test, "it did not write the CHECK")


def test_written_lines_stay_while_those_of_another_prefix_are_updated(test):
    write(test, f"{PIPED}\n{PIPED} --check-prefix=MINE\n# MINE-NOT: S_MOV_B32\n{foldable()}")
    assert update(test).exit_code == 0
    assert "# MINE-NOT: S_MOV_B32\n" in test.read_text()
    assert ("CHECK-LABEL" in test.read_text(), "MINE-LABEL" in test.read_text()) == (True, False)
    edit(test, "S_MOV_B32 63", "S_MOV_B32 6300")
    assert_refused(test, "MINE-NOT on line 3")


@pytest.mark.parametrize(
    ("rest", "is_shared"),
    [
        ("| FileCheck %s", True),
        ("2>&1 | FileCheck -check-prefixes=GCN,CHECK %s", True),
        ("| \\\n# RUN: FileCheck %s --check-prefix 'CHECK'", True),
        ("| FileCheck %s --check-prefix=A && FileCheck %s < %t", True),
        ("| %{check}", True),
        ("| FileCheck %s -check-prefix=CHECK-LLC", False),
        ("-o /dev/null", False),
    ],
)
def test_lines_that_llc_reads_are_not_written(test, rest, is_shared):
    write(test, f"# RUN: llc %s {rest}\n{PIPED}\n{foldable()}")
    if is_shared:
        assert_refused(test, "a --check-prefix of its own")
    else:
        assert update(test).exit_code == 0


def test_a_prefix_that_is_shared_with_a_protected_run_stays(test):
    runs = f"{PIPED} --check-prefixes=ALL,A\n{PIPED} --check-prefixes=ALL,MINE\n"
    write(test, f"{runs}# MINE: name\n{foldable()}")
    assert_refused(test, "did not write the MINE")


def test_a_golden_file_keeps_its_comments(test):
    write(test, f"# RUN: {OPT}\n{foldable()}")
    update(test)
    edit(test.with_suffix(".golden.mir"), "  bb.0:", "  ; The mask is inline.\n  bb.0:")
    assert update(test).exit_code == 0
    edit(test, "63", "62")
    assert_refused(test, "would lose the comments")


KEYWORDS = {
    "# XFAIL: *": "XFAIL: on line 3",
    "# UNSUPPORTED: true": "UNSUPPORTED: on line 3",
    "# REDEFINE: %{a} = b": "REDEFINE: on line 3",
    "# DEFINE: a": "DEFINE: on line 3",
    "# REQUIRES: a &&": "REQUIRES: on line 3",
    "# ALLOW_RETRIES: many": "ALLOW_RETRIES: on line 3",
    "# COM: RUN: false": "does not start with",
    "# END. is not alone here\n# RUN: false": "does not start with",
    "# END.\n# RUN: false\n# XFAIL: *": "",
    "# REQUIRES: !absent, (true || target={{x86.*}})\n# DEFINE: %{a} = b\n# ALLOW_RETRIES: 1": "",
}


def test_lit_passes_the_same_keywords(tmp_path):
    pytest.importorskip("lit")
    settings = "config.name = 'mir'\nconfig.suffixes = ['.mir']\nconfig.test_format = lit.formats.ShTest()"
    write(tmp_path / "lit.cfg", f"import lit.formats\n{settings}\n")
    for number, lines in enumerate(KEYWORDS):
        write(tmp_path / f"{number}.mir", f"# RUN: true\n{lines}\n")
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-j1", tmp_path]
    printed = subprocess.run(lit, capture_output=True, text=True).stdout
    passed = {int(number) for number in re.findall(r"^PASS: mir :: (\d+)", printed, re.M)}
    assert passed == {number for number, complaint in enumerate(KEYWORDS.values()) if not complaint}


@pytest.mark.parametrize(("lines", "complaint"), KEYWORDS.items())
def test_lits_keywords_are_honoured_or_refused(test, lines, complaint):
    result = cli("check", write(test, f"{PIPED}\n# CHECK: V_AND\n{lines}\n{foldable()}"))
    assert (result.exit_code, complaint in result.stdout) == (bool(complaint), True)


def test_a_run_line_after_the_end_is_no_test(test):
    assert cli("check", write(test, f"# END.\n{PIPED}\n# CHECK: V_AND\n{foldable()}")).exit_code == 1
