import pytest

import mirtool.api
from mirtool.errors import MirError
from mirtool.syntax import read_module
from mirtool.syntax.ir_input import read_to_translate
from tests.support import cli, llc, needs_llc

TRIPLE = 'target triple = "riscv64-unknown-linux-gnu"\n'
NUMBERED = f"""{TRIPLE}@t = global ptr blockaddress(@f, %4)
define i32 @f(i32 %0) {{
  %2 = alloca i32
  %3 = load ptr, ptr @t
  indirectbr ptr %3, [label %4]
4:
  %5 = phi i32 [ %0, %1 ]
  store ptr blockaddress(@f, %4), ptr @t
  store i32 %5, ptr %2
  ret i32 %5
}}
define available_externally i32 @elsewhere() {{
  ret i32 1
}}
"""
NAMED = NUMBERED.replace("%2", "%alloca.2").replace("%3", "%2").replace("%4", "%3").replace("4:", "3:")
NAMED = NAMED.replace("%5", "%4")


def translated(text):
    return str(mirtool.api.parse(text).run("translate").file)


def test_allocas_are_named_and_the_rest_renumbered():
    module = read_to_translate(NUMBERED)
    assert module.embedded.text == NAMED
    assert [document.name for document in read_module(module.text).documents] == ["f"]


@pytest.mark.parametrize(("body", "expected"), [("", NAMED), ("  bb.0:\n", NUMBERED)])
def test_in_mir_only_functions_without_a_body_are_renumbered(body, expected):
    def mir(ir):
        return "--- |\n  " + ir.replace("\n", "\n  ") + f"\n...\n---\nname: f\nbody: |\n{body}...\n"

    assert read_to_translate(mir(NUMBERED)).text == mir(expected)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(i8 %0) {\n%7 = add i8 %0, 1\nret i8 %7", "(i8 %0) {\n%2 = add i8 %0, 1\nret i8 %2"),
        ("(i8 %4) {\nret i8 %4", "(i8 %0) {\nret i8 %0"),
        ("(i8) {\nadd i8 1, 1\n%3 = add i8 %2, 1\nret i8 %3", "(i8) {\nadd i8 1, 1\n%3 = add i8 %2, 1\nret i8 %3"),
        ("(i8 %alloca.1) {\n%1 = alloca i8\nret i8 0", "(i8 %alloca.1) {\n%alloca..1 = alloca i8\nret i8 0"),
        (
            "() {\n%1 = alloca %1\n%2 = load %1, ptr %1\nret i8 0",
            "() {\n%alloca.1 = alloca %1\n%1 = load %1, ptr %alloca.1\nret i8 0",
        ),
    ],
)
def test_numbering(before, after):
    types = "%1 = type { i8 }\n" * ("alloca %1" in before)
    assert read_to_translate(f"{types}define i8 @f{before}\n}}").embedded.text == f"{types}define i8 @f{after}\n}}"


def test_ordinary_files_give_one_result():
    clean = translated(NUMBERED)
    assert "G_BRINDIRECT" in clean
    assert translated("\ufeff" + NUMBERED.replace("\n", "\r\n")) == clean
    assert translated("\n  " + NUMBERED.rstrip()) == clean
    assert cli("opt", "--passes=translate", input=NUMBERED).stdout == clean


@needs_llc
def test_llc_reads_the_result():
    text = "; caf\udce9\n" + NUMBERED + 'define void @"a: \\22b"() {\n  ret void\n}\n'
    assert "alloca.2" in llc(translated(text), "-run-pass=none")


def test_errors_are_in_the_words_and_lines_of_the_file():
    result = cli("opt", "--passes=translate", input=NUMBERED.replace("ret i32 %5", "ret i64 %5"))
    assert result.exit_code == 2
    assert "<stdin>:11:1: error: '%5' is used with another type" in result.stderr


@pytest.mark.parametrize(
    ("text", "passes", "message"),
    [
        (NUMBERED, "combine", "run the pass `translate` first"),
        ("BC\udcc0\udcde5\x14\0\0", "translate", "llvm-dis"),
        (NUMBERED + "define void @f() {\n  ret void\n}\n", "translate", "given again"),
        (TRIPLE + "define void @f() safestack {\n  ret void\n}", "translate", "IR passes"),
        (TRIPLE + "define void @f() sspstrong {\n  %a = alloca [9 x i8]\n  ret void\n}", "translate", "IR passes"),
        (TRIPLE + "define void @f() {\n  ret void\n", "translate", "no closing"),
    ],
)
def test_refusals(text, passes, message):
    with pytest.raises(MirError, match=message):
        mirtool.api.parse(text).run(passes)


def test_in_place_keeps_the_ir(tmp_path):
    path = tmp_path / "f.ll"
    path.write_text(NUMBERED)
    assert cli("opt", str(path), "--passes=translate", "--in-place").exit_code == 2
    assert path.read_text() == NUMBERED
