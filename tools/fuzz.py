"""Coverage-guided fuzzing of the reader and of `fmt`, starting from the files in examples/. Needs atheris.

    python tools/fuzz.py FOLDER [--keep-going] [libFuzzer's flags, such as -max_total_time=600]

FOLDER keeps the corpus, and each input that broke a promise. `check` says what the promises are.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mirtool.ir", "mirtool.syntax", "mirtool.pipeline.runner"]):
    import mirtool.syntax.renumber
    import mirtool.syntax.simplify  # noqa: F401
    from mirtool.errors import MirError
    from mirtool.ir import Function, Instruction, Property
    from mirtool.machine import generic_machine
    from mirtool.pipeline.files import select_tasks
    from mirtool.pipeline.runner import Formatting
    from mirtool.syntax import Module, print_function, read_function, read_module
    from mirtool.syntax.comments import around_body, strip_comments
    from mirtool.syntax.parser import line_parser
    from mirtool.syntax.shapes import cut_values, shape_cache
    from mirtool.targets.selection import TargetFlags

ROOT = Path(__file__).resolve().parent.parent
MAX_INPUT = 3000  # small inputs run quickly, and a mutation is more likely to hit what matters
TOKEN = re.compile(r"[\w$-]+|[ ]+|.", re.S)
# The examples are all AMDGPU code before register allocation. These are the forms that they lack.
MORE_LINES = """\
%7:_(<vscale x 2 x s32>) = nsw G_ADD %8:_(s32), %a:gpr(p1), i64 -5, float 1.0e+00, intpred(eq) ; note
BUNDLE implicit-def $vcc, $exec(tied-def 0) {\\n      S_NOP 0 /* one */, internal $vcc\\n    }
frame-setup CFI_INSTRUCTION offset $sgpr0, -16\\n    CFI_INSTRUCTION escape 0x0f, 0x09
CALL target-flags(a, b) @"g h" + 4, &ext, <mcsymbol s>, csr_64, CustomRegMask($m0,$vcc), pre-instr-symbol <mcsymbol t>
DBG_VALUE %stack.0.x, 0, !5, !DIExpression(DW_OP_plus, 1), debug-location !DILocation(line: 1, scope: !2)
LOAD %const.0, %jump-table.0, shufflemask(0, undef), blockaddress(@f, %ir-block.b), debug-location !7
LOAD %bb.0.entry :: (volatile load syncscope("a") acquire (s8) from %ir.p + 1, align 4, !tbaa !3), (store 4 into got)
S_NOP 0\\n  bb.7.exit (%ir-block.1, align 16):\\n    successors: %bb.0(0x40000000), %bb.7\\n    liveins: $m0:0x3"""
MORE_KEYS = """\
callSites:\\n  - { bb: 0, offset: 0, fwdArgRegs:\\n      - { arg: 0, reg: '$m0' } }\\n  - { offset: 1, bb: 0 }
calledGlobals: [ { bb: 0, offset: 0, callee: g, flags: 0 } ]
stack:\\n  - { id: 0, name: x, size: 4, alignment: 1, offset: 0 } # slot\\n  - id: 1\\n    size: 8\\n    offset: 0
jumpTable:\\n  kind: inline\\n  entries:\\n    - id: 0\\n      blocks: [ '%bb.0' ]
"registers":\\n  # two\\n  - id: 9\\n    class: "gpr"\\n  - { id: 8, class: _, preferred-register: '%9' }
constants:\\n  - id: 0\\n    value: |\\n      i32 1 # text\\n    isTargetSpecific: false"""
NUMBERS = ["0", "1", "7", "00", "01", "-0", "-1", "0x1", "1\u0663", *("9" * digits for digits in (9, 18, 19, 21, 30))]
ODD_WORDS = [
    *"\n\r\t\f\x85\u2028\ufeff\udce9\u0663\u00b2\u00e9#;'\"`\\|>&*?!{}[](),:",
    "\r\n",
    "---",
    "...",
    "/*",
    "*/",
]
ODD_WORDS += [*NUMBERS, " # c", " ; c", "- ", "[]", "{}", "''", "body: |", "!!str "]
ODD_WORDS += ["&a ", "? ", "|\n      a", ">-\n      a", "\n ", "\n  ", "\n    ", "\n#\n", "'a'", '"a"', "`a;`"]


def seeds() -> Iterator[str]:
    """Each function of the examples, cut into small ones that have one header key and a few instructions."""
    for path in sorted((ROOT / "examples").glob("*.mir")):
        module = read_module(path.read_text(encoding="utf-8"))
        for document in module.documents:
            function = read_function(document)
            keys = [text for key, text in function.header.pieces() if key not in ("name", "body") and "\n " in text]
            keys += [key.replace("\\n", "\n") + "\n" for key in MORE_KEYS.split("\n")]
            lines = [inst.text or "" for inst in function.instructions()]
            lines += ["    " + line.replace("\\n", "\n") for line in MORE_LINES.split("\n")]
            for count, start in enumerate(range(0, len(lines), 2)):
                key = "".join(keys[count % len(keys)].splitlines(keepends=True)[:8])
                text = _small_function(function, key, "\n".join(lines[start : start + 2]))
                yield text if count % 5 else _small_module(module) + text


def _small_function(function: Function, key: str, code: str) -> str:
    named = dict.fromkeys(re.findall(r"%\d+\b", code))
    undefined = "".join(f"    {name}:{function.registers.classes.get(name, '_')} = IMPLICIT_DEF\n" for name in named)
    blocks = "".join(f"  bb.{number}:\n" for number in sorted(set(re.findall(r"%bb\.(\d+)", code)) - {"0", "7"}))
    return f"---\nname: {function.name}\nisSSA: false\n{key}body: |\n  bb.0:\n{undefined}{code}\n{blocks}...\n"


def _small_module(module: Module) -> str:
    lines = re.findall(r"(?m)^ *(?:target triple|define|attributes #0).{0,90}", module.embedded.text)
    return "# RUN: llc -mcpu=gfx90a %s\n--- |\n" + "\n".join(lines) + "\n...\n"


class Mutator:
    """Edits lines and tokens, so that most inputs get past the first error. One edit in six is libFuzzer's own."""

    def __init__(self, texts: list[str]) -> None:
        grammar = re.sub(r"(?m)^//.*", "", (ROOT / "grammar" / "mir.lark").read_text(encoding="utf-8"))
        self._lines = sorted({line for text in texts for line in text.splitlines(keepends=True)})
        self._words = sorted({*TOKEN.findall("".join(texts)), *re.findall(r'(?<=[:|"])[\w-]+(?=[|)"])', grammar)})

    def __call__(self, data: bytes, max_size: int, seed: int) -> bytes:
        choose = random.Random(seed)
        if choose.random() < 1 / 6:
            return atheris.Mutate(data, max_size)
        text = data.decode(errors="surrogateescape")
        if choose.random() < 0.02:
            text = text.replace(*choose.choice([("\n", "\r\n"), ("\n", " \n"), ("  ", " "), (", ", ",\n      ")]))
        elif choose.random() < 0.3:
            text = _edited(text.splitlines(keepends=True), self._lines, choose)
        elif choose.random() < 0.2 and (numbers := list(re.finditer(r"\d+", text))):
            start, end = choose.choice(numbers).span()
            text = text[:start] + choose.choice(NUMBERS) + text[end:]
        else:
            text = _edited(TOKEN.findall(text), choose.choice([self._words, ODD_WORDS]), choose)
        return text.encode(errors="surrogateescape")[:max_size]


def _edited(parts: list[str], supply: list[str], choose: random.Random) -> str:
    start = choose.randint(0, len(parts))
    source = choose.randint(0, len(parts))
    new = choose.choice([[], [choose.choice(supply)], [choose.choice(supply)], parts[source : source + 3]])
    parts[start : start + choose.choice([0, 0, 1, 1, 2])] = new
    return "".join(parts)


def check(text: str) -> None:
    """Every step gives a result or an error that lies in the file."""
    with located_errors(text):
        module = read_module(text)
        assert module.text == text, "the file does not come back"
        for document in module.documents:
            with located_errors(text):
                _check_shapes(around_body(document)[1])
        for flags in None, TargetFlags(), TargetFlags("amdgcn-amd-amdhsa", "gfx90a"):
            for task in select_tasks(module, flags):
                with located_errors(text):
                    function = read_function(*task)
                    assert print_function(function) == task.document.text, "untouched text does not come back"
                    _read_header(function)
        _check_formatting(text, Formatting())
        with _must_succeed("--strip-comments"):
            assert _code("".join(strip_comments(text))) == _code(text), "--strip-comments changes the code"
        for simplify, renumber in (True, False), (False, True), (True, True):
            with located_errors(text):
                _check_formatting(text, Formatting(simplify, renumber))


@contextmanager
def located_errors(text: str) -> Iterator[None]:
    try:
        yield
    except MirError as error:
        lines = text.split("\n")
        assert 1 <= error.line <= len(lines), f"the line is not in the file: {error}"
        assert 1 <= error.column <= len(lines[error.line - 1]) + 1, f"the column is not in the line: {error}"


@contextmanager
def _must_succeed(what: str) -> Iterator[None]:
    try:
        yield
    except MirError as error:
        raise AssertionError(f"the output of {what} is refused: {error}") from error


def _read_header(function: Function) -> None:
    for key in function.header.keys():  # noqa: SIM118
        if key != "body":
            function.header.get(key)
    for wanted in Property:
        function.has(wanted)
    function.registers.new()
    function.frame.new_object(4, 4)
    function.jump_tables()
    _ = function.info, function.frame.info, function.ir.symbol(function.name)


def _check_shapes(body: str) -> None:
    """The cache lives through the whole run, so it is nearly always another line that made a template."""
    keys, values = cut_values(body)
    first = 0
    for text, key in zip(body.split("\n"), keys, strict=True):
        cached = fresh = None
        with suppress(MirError):
            _, templates = shape_cache(generic_machine()).templates(key, text, 1, values, first)
            cached = []
            for template in templates:
                items = template.items.copy()
                for position, index, fill in template.slots:
                    items[position] = fill(values[first + index])
                cached.append({**vars(template.statement), "items": tuple(items)})
        with suppress(MirError):
            fresh = [vars(statement) for statement in line_parser().parse(text, 1).statements]
        assert repr(cached) == repr(fresh), f"the cache and a fresh parse disagree: {text!r}"
        first += key.count("\0")


def _check_formatting(text: str, formatting: Formatting) -> None:
    once = _formatted(text, formatting)
    with _must_succeed(str(formatting)):
        assert _formatted(once, formatting) == once, f"{formatting} is no fixed point"
        assert formatting.renumber or _code(once) == _code(text), f"{formatting} changes the code"


def _formatted(text: str, formatting: Formatting) -> str:
    module = read_module(text)
    tasks = select_tasks(module, TargetFlags() if formatting.simplify else None)
    texts = {task.document.name: formatting.apply(task.document, task.machine) for task in tasks}
    return "".join(piece if isinstance(piece, str) else texts[piece.name] for piece in module.pieces)


def _code(text: str) -> list[tuple[str, list[object]]]:
    functions = map(read_function, read_module(text).documents)
    return [(function.name, list(map(_meaning, function.instructions()))) for function in functions]


def _meaning(inst: Instruction) -> object:
    return inst.block.number, inst.bundled, inst.flags, inst.opcode, inst.operands, inst.attributes, inst.memory


def _run(folder: Path, seen: set[str] | None, data: bytes) -> None:
    """With `seen`, the first input of each kind of failure is saved, and the run goes on."""
    try:
        check(data.decode(errors="surrogateescape"))
    except Exception as error:  # whatever escapes is a finding
        if seen is None:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{Path(place.filename).name}:{place.lineno}: {re.sub(r'[0-9]+', 'N', repr(error))[:130]}"
        if kind not in seen:
            seen.add(kind)
            path = folder / f"finding-{os.getpid()}-{len(seen)}"
            path.write_bytes(data)
            print(f"{path}: {kind}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep-going", action="store_true", help="List the findings; do not stop at the first.")
    arguments, flags = parser.parse_known_args()
    corpus = arguments.folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    texts = list(seeds())
    for number, text in enumerate(texts):
        (corpus / f"seed-{number}").write_text(text, encoding="utf-8")
    defaults = [f"-max_len={MAX_INPUT}", "-timeout=10", f"-artifact_prefix={arguments.folder}/", "-print_final_stats=1"]
    run = partial(_run, arguments.folder, set() if arguments.keep_going else None)
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *flags], run, custom_mutator=Mutator(texts))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
