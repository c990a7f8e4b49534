"""`opt --report`: the rows, the page's data, and the page in a browser."""

import html
import json
import os
import random
import re
import subprocess

import pytest
from cli_support import FOLD, FOLDED, foldable, write
from support import cli, function_text, needs

from mirtool.compare.report.page import align

MARKUP = "</script><script>document.body.remove()</script><!--<img src=x> $data"
WRONG_PASS = """
from dataclasses import dataclass
from mirtool.ir import Imm
from mirtool import Pass

@dataclass(frozen=True)
class Wrong(Pass):
    "Changes a constant."
    name = "wrong"

    def run(self, function, log):
        inst = function.blocks[0].first.next
        inst.rewrite(operands=(inst.operands[0], Imm(1)))
"""
CLICKS = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((found) => found.textContent.trim());
const click = (name) => (document.querySelector(`[data-name="${name}"]`).click(), texts(".lit"));
const seen = {
  name: texts("h1"), removed: texts(".removed"), words: texts(".new-word"), rules: texts(".rules span"),
  virtual: click("%1"), physical: click("$vgpr0"), again: click("$vgpr0"), scripts: document.scripts.length,
  code: texts(".chunk .row > :first-child"),
};
document.getElementById("filter").value = "other";
document.getElementById("filter").dispatchEvent(new Event("input"));
seen.listed = texts("nav a:not([hidden]) > :first-child");
document.title = JSON.stringify(seen);
</script>"""


def make_report(tmp_path, texts, *flags):
    paths = [write(tmp_path / f"{number}.mir", text) for number, text in enumerate(texts)]
    result = cli("opt", *paths, "--report", tmp_path / "out.html", *flags)
    return result, (tmp_path / "out.html").read_text(encoding="utf-8")


def functions(page):
    files = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    return [function for file in files for function in file["functions"]]


def test_each_column_is_exactly_its_version():
    rng = random.Random(5)
    for _ in range(200):
        versions = [
            [f"%{rng.randrange(8)} = OP {rng.randrange(2)}" for _ in range(rng.randrange(12))] for _ in range(4)
        ]
        rows = align(versions)
        assert [[row[column] for row in rows if row[column] is not None] for column in range(4)] == versions


def test_a_row_follows_the_register_that_a_line_defines():
    versions = [["%1 = MOV 3", "%2 = ADD %1", "RET"], ["dead %2 = ADD 3", "%12 = NEW", "RET"]]
    assert align(versions) == [
        ["%1 = MOV 3", None],
        ["%2 = ADD %1", "dead %2 = ADD 3"],
        [None, "%12 = NEW"],
        ["RET", "RET"],
    ]


def test_the_page_has_rules_and_the_result_is_still_written(tmp_path):
    result, page = make_report(tmp_path, [foldable()], "--passes=fold,dce", "--mcpu=gfx90a")
    assert FOLDED in result.stdout
    fold, dce = functions(page)[0]["passes"]
    assert ["inline-constant", 1] in fold["rules"]
    assert (fold["changed"], fold["verdict"], dce["changed"]) == (True, None, False)
    assert not re.search(r"https?:|\bsrc=|<link|url\(|@import", page)


def test_verdicts_are_shown_if_asked_for(tmp_path):
    _, page = make_report(tmp_path, [foldable()], *FOLD, "--equiv")
    assert functions(page)[0]["passes"][0]["verdict"] in ("proved", "tested")


def test_a_failed_check_writes_the_page_but_no_result(tmp_path):
    flags = "--load", write(tmp_path / "wrong.py", WRONG_PASS), "--passes=wrong", "--mcpu=gfx90a", "--equiv"
    result, page = make_report(tmp_path, [foldable()], *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    [function] = functions(page)
    assert function["passes"][0]["verdict"] == "differs"
    assert "wrong changed the meaning" in function["errors"][0]


def test_files_may_share_names_and_only_selected_functions_appear(tmp_path):
    _, page = make_report(tmp_path, [foldable("f") + foldable("g"), foldable("f", 7)], *FOLD, "--function=f")
    assert [function["name"] for function in functions(page)] == ["f", "f"]
    assert "S_MOV_B32 7" in str(functions(page)[1]["body"])


def test_crlf_gives_the_same_page(tmp_path):
    assert (
        make_report(tmp_path, [foldable().replace("\n", "\r\n")], *FOLD)[1]
        == make_report(tmp_path, [foldable()], *FOLD)[1]
    )


def test_a_function_without_a_body_is_listed(tmp_path):
    _, page = make_report(tmp_path, ["---\nname: f\n...\n"], *FOLD)
    assert functions(page)[0]["body"] == []


def test_users_text_stays_text(tmp_path):
    _, page = make_report(tmp_path, [function_text("; caf\udce9 café \\\udce9\nRET", f"'{MARKUP}'")])
    assert functions(page)[0]["name"] == MARKUP
    assert functions(page)[0]["body"][1] == ["  ; caf\\xe9 café \\\\xe9"]
    assert page.count("<script") == 2


@pytest.mark.parametrize("page", ["-", "", "in.txt", "./out.txt", "other.mir", "missing/out.html"])
def test_a_bad_name_for_the_page_writes_nothing(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    source = write(tmp_path / "in.txt", foldable())
    assert cli("opt", source, *FOLD, "-o", "out.txt", "--report", page).exit_code == 2
    assert (list(tmp_path.iterdir()), source.read_text()) == ([source], foldable())


@needs("chromium")
def test_a_click_lights_a_register_in_a_browser(tmp_path):
    text = foldable(f"'{MARKUP}'").replace("%2", "%10").replace("COPY %10", "COPY %10 ; %1 <b>\udce9")
    _, page = make_report(tmp_path, [text, foldable("other")], *FOLD)
    driven = write(tmp_path / "driven.html", page.replace("</body>", f"{CLICKS}</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    dom = subprocess.run(["chromium", *flags, "--dump-dom", driven.as_uri()], capture_output=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<title>(.*?)</title>", dom.decode())[1]))
    assert (seen["name"], seen["scripts"]) == ([MARKUP], 3)
    assert "$vgpr0 = COPY %10 ; %1 <b>\\xe9" in seen["code"]
    assert (seen["removed"], seen["words"]) == (["%1:sreg_32 = S_MOV_B32 63"], ["63"])
    assert "inline-constant 1" in seen["rules"]
    assert (seen["virtual"], seen["physical"], seen["again"]) == (["%1"] * 3, ["$vgpr0"] * 8, [])
    assert seen["listed"] == ["other"]
