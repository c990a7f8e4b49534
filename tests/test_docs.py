"""Runs the manual.

Each ```sh fence runs as written, in order within its page, in a scratch folder that holds `examples/`. A command that
is meant to fail is followed by `# exits N`. A page's ```python fences run as one program, where the last one stands.
Synopses and output go in fences of other languages. One that directly follows commands must show lines that the page
prints; `...` stands for what is left out.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support import ROOT

from mirtool.pipeline.registry import parse_passes, pass_names

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# The commands that are too slow for this test or need the network, and what runs them instead.
RUN_ELSEWHERE = {
    "python3 -m venv .venv && .venv/bin/pip install -q . && .venv/bin/mirtool opt examples/saxpy-gfx90a.mir --passes=fold,lower-cf --diff": ".ci/run installs the wheel, and tests/test_package.py runs the mirtool command",
    "python3 -m venv .venv && .venv/bin/pip install -q -e '.[test]' && .venv/bin/pytest -q": ".ci/run, with the dev extra, which includes test",
    "bash .ci/run": "CI itself",
    "python tools/tables/generate.py": ".ci/run, which compares its output with the committed tables",
}
OPTIONAL_PROGRAM = re.compile(r"(?<![\w./-])([\w-]+-22|qemu-\w+|dot|git|lit|patch)(?=\s|$)")
LOOKS_RUNNABLE = re.compile(
    r"^\s*(\$ |(\w+=\S* +)*(mirtool|llc|clang|python3?|pip|pytest|bash|git|lit|patch|cat|sed|cp)(-\d+)? |(from \S+ )?import \w)",
    re.M,
)
SHOWN_ONLY = {"text", "diff", "mir", "llvm", "json", "toml", "yaml", "xml", "dot"}
EXIT_COMMENT = re.compile(r"# exits (\d+)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Command(NamedTuple):
    line: int
    text: str
    exit_code: int = 0


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def fences(text, language):
    return [token for token in tokens(text) if token.type == "fence" and token.info == language]


def is_complete(command):
    checked = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not checked.stderr and not command.endswith("\\\n")  # an open here-document is only a warning


def shell_commands(text):
    commands = []
    for fence in fences(text, "sh"):
        pending = ""
        for number, line in enumerate(fence.content.splitlines(), fence.map[0] + 2):
            if pending or line.partition("#")[0].strip():
                pending += line + "\n"
                if not is_complete(pending):
                    continue
                commands.append(Command(number, pending.strip()))
                pending = ""
            if expected := EXIT_COMMENT.search(line):
                commands[-1] = commands[-1]._replace(exit_code=int(expected[1]))
        assert not pending, f"not a whole command: {pending}"
    return commands


def page_commands(text):
    commands = [command for command in shell_commands(text) if command.text not in RUN_ELSEWHERE]
    if snippets := fences(text, "python"):
        program = "\n".join(snippet.content for snippet in snippets)
        commands.append(Command(snippets[-1].map[0] + 1, shlex.join([sys.executable, "-c", program])))
    return sorted(commands)


def shown_output(text):
    blocks = [
        output.content
        for commands, output in pairwise(tokens(text))
        if commands.info == "sh" and output.info in SHOWN_ONLY and commands.content.strip() not in RUN_ELSEWHERE
    ]
    return [line.strip().removesuffix("...") for block in blocks for line in block.splitlines()]


def first_failure(commands, folder, shown=()):
    """Runs the commands in one shell. Gives the output of the first that ends with the wrong code, or the shown lines
    that none printed, or "".
    """
    script = ["set -o pipefail"]
    for line, text, exit_code in commands:
        script += [
            f"echo {shlex.quote(f'>>> line {line}: {text}')}",
            text,
            f'code=$?; [ $code = {exit_code} ] || {{ echo "exit code $code, not {exit_code}"; exit 1; }}',
        ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=folder,
        env={**os.environ, "PATH": path, "HOME": str(folder), "XDG_CONFIG_HOME": str(folder / ".config")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    if done.returncode:
        return done.stdout[done.stdout.rfind(">>> line") :]
    return "".join(f"not printed: {line}\n" for line in shown if line not in done.stdout)


def hidden_code(text):
    """The blocks that would escape being run."""
    return [
        token.content
        for token in tokens(text)
        if (token.type == "code_block" and LOOKS_RUNNABLE.search(token.content))
        or (token.type == "fence" and token.info not in {"sh", "python", *SHOWN_ONLY})
    ]


def anchors(page):
    parsed = tokens(page.read_text())
    titles = [parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in tokens(page.read_text()) for child in token.children or []]
    broken = []
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and url.fragment not in anchors(target))):
            broken.append(link)
    return broken


@each_page
def test_the_commands_and_snippets_run(page, tmp_path):
    commands = page_commands(page.read_text())
    programs = {program for command in commands for program in OPTIONAL_PROGRAM.findall(command.text)}
    if any(".svg" in command.text for command in commands):
        programs.add("dot")  # `cfg` draws with it
    if any(re.search("mirtool (llc|validate) ", command.text) for command in commands):
        programs.add("llc-22")
    installed = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if missing := sorted(program for program in programs if not shutil.which(program, path=installed)):
        pytest.skip(f"needs {', '.join(missing)}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if failure := first_failure(commands, tmp_path, shown_output(page.read_text())):
        pytest.fail(failure, pytrace=False)


@each_page
def test_no_code_escapes_the_run(page):
    assert hidden_code(page.read_text()) == []


@each_page
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_readme_gives_each_pass_its_targets():
    rows = re.findall(r"(?m)^\| (`.*`) \| ((?:yes|no|generic) .*) \|$", (ROOT / "README.md").read_text())
    cells = {name: row.split(" | ") for names, row in rows for name in re.findall("`(.*?)`", names)}
    columns = ("amdgpu", "x86", "aarch64", "riscv", "hexagon", "arm")
    for name in pass_names():
        [one] = parse_passes(name, {})
        listed = {target for target, cell in zip(columns, cells[name], strict=False) if cell != "no"}
        assert listed == set(one.targets or columns), name


def test_each_exempt_command_is_still_in_the_manual():
    lines = {line for page in PAGES for fence in fences(page.read_text(), "sh") for line in fence.content.splitlines()}
    assert set(RUN_ELSEWHERE) <= lines


@pytest.mark.parametrize(
    ("language", "code", "fails"),
    [
        ("sh", "false\ntrue", True),
        ("sh", "false && true\ntrue", True),
        ("sh", "false | cat", True),
        ("sh", "true  # exits 1", True),
        ("sh", "false  # exits 2", True),
        ("sh", "false\n# exits 1", False),
        ("sh", "cat > f <<'END'\n# text\nEND\nname=f\ngrep text \\\n  $name", False),
        ("python", "assert 1 == 2", True),
        ("python", "assert 1 == 1", False),
    ],
)
def test_a_wrong_example_is_noticed(language, code, fails, tmp_path):
    assert bool(first_failure(page_commands(f"```{language}\n{code}\n```\n"), tmp_path)) == fails


def test_output_that_is_not_printed_is_noticed(tmp_path):
    page = "```sh\nexpr 40 + 2\n```\n\n```text\n42\n...\n43\n```\n"
    assert first_failure(page_commands(page), tmp_path, shown_output(page)) == "not printed: 43\n"


@pytest.mark.parametrize(
    "block", ["    mirtool passes", "    $ ls", "    import mirtool", "```\nls\n```", "```bash\nls\n```"]
)
def test_hidden_code_is_noticed(block):
    assert hidden_code(f"Text.\n\n{block}\n")


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](page.md#a-title) [b](#other) [c](gone.md) ![d](gone.png) [e](https://llvm.org)")
    assert broken_links(page) == ["#other", "gone.md", "gone.png"]
