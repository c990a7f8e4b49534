"""Whatever a function, a block, a global, a comment or a file is called, the name stays text in every output."""

import json
import os
import re
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from cli_support import MIRTOOL
from support import cli, function_text, needs

TEXTS = {
    "markup": "<script></script><!--[bold]x[/]]]>&amp;",
    "quotes": "\"]; a -> b ['\\N\\",
    "shell": "-$(exit 9) `exit 9` *!",
    "patterns": "{{.*}}[[X:y]]%1",
    "controls": "a\x1b[31m\x07\x0c\x7f\x9b\u2028\u202eb",
    "latin-1": "caf\udce9",
    "line ends": "a\n\nb\r\tc",
}
TARGET = "--mtriple=aarch64"
RUN = f"# RUN: mirtool opt %s --passes=dce {TARGET}"


@pytest.fixture(params=TEXTS.values(), ids=TEXTS)
def text(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def program(text, operation="G_ADD"):
    on_one_line = re.sub("[\n\r]", "", text)
    quoted = '"' + on_one_line.replace("\\", r"\5C").replace('"', r"\22") + '"'
    code = [
        f"bb.0 (%ir-block.{quoted}):",
        "  liveins: $w0",
        f"  %0:_(s32) = COPY $w0 ; {on_one_line}",
        f"  %1:_(p0) = G_GLOBAL_VALUE @{quoted}",
        f"  %2:_(s32) = {operation} %0, %0",
        "  %3:_(s32) = G_SUB %0, %0",
        "  G_STORE %2, %1 :: (volatile store (s32))",
        "  RET_ReallyLR",
    ]
    name = re.sub(r'["\\\0-\x1f\x7f-\x9f\u2028]', lambda found: f"\\u{ord(found[0]):04x}", text)
    return function_text(["BODY"], f'"{name}"').replace("bb.0:\n    BODY", "\n  ".join(code))


def up_to_stray_byte(text):
    """YAML has no spelling for such a byte, so a function's name does not keep it."""
    return text.partition("\udce9")[0]


def saved(text, content, suffix=".mir"):
    path = f"t{text.replace('/', '')}{suffix}"
    with open(path, "wb") as file:
        file.write(content.encode(errors="surrogateescape"))
    return path


@pytest.fixture
def old(text):
    return saved(text, program(text))


@pytest.fixture
def new(text):
    return saved(text, program(text, "G_MUL"), ".new.mir")


def test_report(text, old, tmp_path):
    assert cli("opt", old, TARGET, "--passes=dce", "--report=page.html", "-o", os.devnull).exit_code == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    data = re.search('<script id="data"[^>]*>([^<]*)</script>\n<script>', page)[1]
    assert json.loads(data)[0]["functions"][0]["name"].startswith(up_to_stray_byte(text))


@needs("dot")
def test_svg(text, old, tmp_path):
    assert cli("cfg", old, TARGET, "-o", "graph.svg").exit_code == 0
    picture = ElementTree.parse(tmp_path / "graph.svg")
    assert [group.get("class") for group in picture.iterfind(".//{*}g")] == ["graph", "cluster", "node"]
    label = picture.findtext(".//{*}text").replace("\xa0", " ")
    assert re.fullmatch("".join(re.escape(each) if each.isprintable() else "." for each in text), label)


def test_junit(text, tmp_path):
    path = saved(text, f"{RUN}\n{program(text)}")
    saved(text, program(text, "G_MUL"), ".golden.mir")
    assert cli("check", path, "--junit=results.xml").exit_code == 1
    (case,) = ElementTree.parse(tmp_path / "results.xml").iter("testcase")
    assert "G_MUL" in case.findtext("failure")
    assert case.get("file") == re.sub("[\x1b\x07\x0c\udce9]", "?", path)


def test_json(text, old, new):
    for command in ("analyze", "pressure", old), ("equiv", old, new):
        assert json.loads(cli(*command, TARGET, "--json").stdout)["functions"][0]["name"].startswith(
            up_to_stray_byte(text)
        )


def test_check_lines_match_their_own_text_only(text, tmp_path):
    path = tmp_path / saved(text, f"{RUN} | FileCheck %s\n{program(text)}")
    assert cli("check", path, "--update").exit_code == 0
    assert cli("check", path).exit_code == 0
    checked = path.read_bytes()
    assert cli("check", path, "--update").exit_code == 0
    assert path.read_bytes() == checked
    path.write_bytes(checked.replace(b'%1:_(p0) = G_GLOBAL_VALUE @"', b'%1:_(p0) = G_GLOBAL_VALUE @"x'))
    assert cli("check", path).exit_code == 1


@needs("FileCheck-22")
def test_check_lines_suit_llvms_filecheck(text):
    path = saved(text, f"{RUN} | FileCheck %s\n{program(text)}")
    cli("check", path, "--update")
    output = cli("opt", path, TARGET, "--passes=dce", "--strip-comments").stdout_bytes
    assert subprocess.run(["FileCheck-22", path], input=output).returncode == 0


@needs("bash")
def test_a_shell_runs_the_commands_that_equiv_prints(text, old, new):
    _, *commands = cli("equiv", old, new, TARGET).stdout.removesuffix("\n").split("\n")
    assert len(commands) == 2
    for command, path in zip(commands, (old, new), strict=True):
        script = f'mirtool() {{ printf "%s\\0" "$@"; }}\n{command}'
        words = os.fsdecode(subprocess.run(["bash", "-c", script], capture_output=True).stdout).split("\0")[:-1]
        assert path in words and words[words.index("--function") + 1].startswith(up_to_stray_byte(text))
        assert cli(*words).exit_code == 0


@needs("patch")
def test_patch_applies_the_diff(old, tmp_path):
    expected, diff = (cli("opt", old, TARGET, "--passes=dce", *flags).stdout_bytes for flags in ([], ["--diff"]))
    subprocess.run(["patch", "-p0", "--batch"], input=diff, check=True)
    assert (tmp_path / old).read_bytes() == expected


def on_terminal(command, **variables):
    """What a terminal shows of both streams."""
    screen, device = pytest.importorskip("pty").openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "500", **variables}
    shown = b""
    with subprocess.Popen(command, stdout=device, stderr=device, env=environment), open(screen, "rb", 0) as reader:
        os.close(device)
        with suppress(OSError):  # how Linux says that the other side has closed
            while data := reader.read(4096):
                shown += data
    return shown.decode()


@pytest.mark.parametrize(
    "command",
    [
        "verify BROKEN",
        "run OLD --trace",
        "equiv OLD NEW",
        "diff OLD NEW",
        "analyze pressure OLD",
        "cfg OLD",
        "check OLD",
        "opt OLD --passes=dce --diff",
        "NO_COLOR diff OLD NEW",
        "NO_COLOR check OLD",
    ],
)
def test_terminal(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, no_colour = command.removeprefix("NO_COLOR").split(), "1" * command.startswith("NO_COLOR")
    text = "".join(TEXTS.values()).replace("[31m", "[2J")
    files = {
        "OLD": saved(text, f"{RUN}\n{program(text)}"),
        "NEW": saved(text, program(text, "G_MUL"), ".golden.mir"),
        "BROKEN": saved(text, program(text).replace("COPY $w0", "COPY %9"), ".broken.mir"),
    }
    shown = on_terminal([*MIRTOOL, *(files.get(word, word) for word in words), TARGET], NO_COLOR=no_colour)
    shown = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert "[bold]x[/]" in shown and "Traceback" not in shown
    assert re.sub("\r\n|\t", "", shown).isprintable()
