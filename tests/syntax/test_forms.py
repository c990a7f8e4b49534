"""However a file was saved or typed, every command gives the clean file's result, and the file keeps its form."""

import re
import subprocess
from functools import cache

import pytest
import yaml
from cli_support import write
from support import ROOT, cli, llc, needs, needs_llc

from mirtool.syntax import read_module
from mirtool.syntax.comments import around_body

GPU_PASSES = "--passes=fold,dce,lower-cf"
CPU_PASSES = "--passes=dce,regalloc-fast"
# Allocation spills here, moves the call, and so changes every key.
CALLER = """\
--- |
  target triple = "x86_64-unknown-linux-gnu"
  declare void @g(i32)
  define void @f() { ret void }
...
---
name:            f
tracksRegLiveness: true
isSSA:           true
registers:
  - { id: 0, class: gr32, preferred-register: '' }
  - { id: 1, class: gr32, preferred-register: '' }
liveins:
  - { reg: '$edi', virtual-reg: '%0' }
frameInfo:
  maxAlignment:    4
  adjustsStack:    true
stack:
  - { id: 0, size: 4, alignment: 4 }
callSites:
  - { bb: 1, offset: 2, fwdArgRegs: [] }
body:             |
  bb.0:
    liveins: $edi

    %0 = COPY $edi

  bb.1:
    %1 = MOV32ri 1
    $edi = COPY %0
    CALL64pcrel32 @g, csr_64, implicit $rsp, implicit $ssp, implicit $edi
    $eax = COPY %0
    RET64 implicit $eax
...
"""
BRIGHTEN, COLLATZ = ((ROOT / "examples" / f"{name}.mir").read_text() for name in ("brighten-gfx90a", "collatz-gfx1100"))
SAMPLES = {"brighten": (BRIGHTEN, GPU_PASSES), "collatz": (COLLATZ, GPU_PASSES), "caller": (CALLER, CPU_PASSES)}
READERS = [["verify"], ["cfg"], ["analyze", "liveness"], ["run", "--seed=1"]]


def in_function(header=lambda text: text, body=lambda text: text):
    def form(text):
        [document] = read_module(text).documents
        before, code, after = around_body(document)
        return text.replace(document.text, header(before) + body(code) + after)

    return form


def each_line(pattern, replacement):
    return lambda text: re.sub(f"(?m){pattern}", replacement, text)


def redumped(**style):
    """The header as a script that loads and saves YAML writes it."""

    def header(text):
        data = yaml.load(text.rpartition("body:")[0], yaml.BaseLoader)
        dumps = [yaml.dump({"_": [], key: value}, sort_keys=False, **style) for key, value in data.items()]
        return "".join(dump.partition("\n")[2] for dump in dumps) + "body: |\n"

    return in_function(header)


def in_flow_style(text):
    data = yaml.load(text.rpartition("body:")[0], yaml.BaseLoader)
    dumps = {key: yaml.dump([value], default_flow_style=True, sort_keys=False) for key, value in data.items()}
    return "".join(f"{key}:\n  {dump.strip()[1:-1]}\n" for key, dump in dumps.items()) + "body: |\n"


def with_body_first(text):
    [document] = read_module(text).documents
    before, code, _ = around_body(document)
    return text.replace(document.text, "body: |\n" + code + before.rpartition("body:")[0])


def with_mixed_line_ends(text):
    return "".join(line + ("\r\n" if number % 3 else "\n") for number, line in enumerate(text.split("\n")[:-1]))


def without_ending(text):
    return text.removesuffix("...\n").rstrip()


ODD = "café \udce9\udcff it's \"so \x0c\x85\u2028 [{ - %9 id: 7 body: |"
FORMS = {
    "crlf": each_line("\n", "\r\n"),
    "mixed line ends": with_mixed_line_ends,
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "no end marker": lambda text: text.removesuffix("...\n"),
    "ends in the body": without_ending,
    "notepad": lambda text: "\ufeff" + without_ending(text).replace("\n", "\r\n"),
    "trailing spaces": in_function(each_line("(?<=.)$", "  "), each_line("(?<=[^ \n])$", "  ")),
    "trailing tabs": in_function(each_line("(?<=.)$", "\t"), each_line("(?<=[^ \n])$", "\t")),
    "tabs": in_function(each_line(r"^  (?=\w)|(?<=:) +", "\t"), each_line("^    ", "  \t")),
    "no blank lines": in_function(body=each_line(r"^ *\n", "")),
    "blank lines": in_function(each_line("\n", "\n\n"), each_line("\n", "\n\n")),
    "deep body": in_function(body=each_line("^ +", r"\g<0>\g<0>\g<0>")),
    "flat body": in_function(body=each_line("^ +", " ")),
    "indented function": in_function(each_line("^(?=.)", "   "), each_line("^(?=.)", "   ")),
    "block style": redumped(default_flow_style=False),
    "flow entries": redumped(default_flow_style=None, width=40),
    "flow style": in_function(in_flow_style),
    "all quoted": redumped(default_style='"', default_flow_style=None),
    "quoted keys": in_function(each_line(r"(?<![^\s])([\w-]+):", r"'\1':")),
    "space before colons": in_function(each_line(r"(?<=\w):(?=\s)", " :")),
    "body first": with_body_first,
    "body without its last newline": in_function(each_line(r"^body: +\|", "body: |-")),
    "odd comments": in_function(each_line("(?<=.)$", f" # {ODD}"), each_line("(?<=[^ \n])$", f" ; {ODD}")),
    "comment lines": in_function(each_line("^(?=.)", f"# {ODD}\n"), each_line("^(?= +\\S)", f"  ; {ODD}\n")),
    "triton": lambda text: text + "---\n========== SCHEDULING DAG ==========\nSU(0): [anything\n...\n",
}
BEYOND_LLC = {"no final newline", "tabs", "odd comments", "comment lines", "triton"}
each_form = pytest.mark.parametrize("form", FORMS)


def output(text, *arguments):
    result = cli(*arguments, input=text.encode(errors="surrogateescape"))
    assert result.exit_code == 0, result.stderr or result.stdout
    return result.stdout_bytes.decode(errors="surrogateescape")


clean_output = cache(output)


def assert_same(expected, text, tmp_path):
    result = cli("diff", write(tmp_path / "expected.mir", expected), write(tmp_path / "got.mir", text))
    assert result.exit_code == 0, result.stdout + result.stderr


@each_form
@pytest.mark.parametrize("name", SAMPLES)
def test_rewriting_gives_the_clean_result(name, form, tmp_path):
    clean, passes = SAMPLES[name]
    text = FORMS[form](clean)
    assert text != clean
    assert output(text, "opt") == text
    for arguments in (["opt", passes], ["fmt", "--simplify", "--renumber"]):
        result = output(text, *arguments)
        assert_same(clean_output(clean, *arguments), result, tmp_path)
        assert result.count(ODD) == text.count(ODD)
        assert (result[0], result[-1] == "\n") == (text[0], text[-1] == "\n")
        if text.count("\r\n") in (0, text.count("\n")):
            assert result.count("\r") == (result.count("\n") if "\r" in text else 0)


@each_form
def test_reading_gives_the_clean_result(form, tmp_path):
    clean = BRIGHTEN
    text = FORMS[form](clean)
    runs = (output, text), (clean_output, clean)
    for arguments in READERS:
        got, expected = (re.sub(r"f\d+", "f", run(source, *arguments, "-")) for run, source in runs)
        assert got == expected  # but for DOT's node names, which hold the function's line
    assert_same(clean, text, tmp_path)
    assert cli("equiv", tmp_path / "expected.mir", tmp_path / "got.mir").exit_code == 0


@needs("patch")
@each_form
def test_the_diff_applies(form, tmp_path):
    text = FORMS[form](CALLER)
    path = write(tmp_path / "in.mir", text)
    passes = CPU_PASSES
    subprocess.run(["patch", "--binary", "-s", path], input=cli("opt", path, passes, "--diff").stdout_bytes, check=True)
    assert path.read_bytes().decode(errors="surrogateescape") == output(text, "opt", passes)


@needs_llc
@pytest.mark.parametrize("form", [form for form in FORMS if form not in BEYOND_LLC])
def test_llc_reads_the_result(form):
    text = FORMS[form](COLLATZ)
    llc(text)
    assert "isSSA:           false" in llc(output(text, "opt", GPU_PASSES))
