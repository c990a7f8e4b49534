"""Makes the module that `translate` starts from: LLVM IR, and an empty machine function for each definition."""

from __future__ import annotations

import re

from mirtool.errors import MirError
from mirtool.llvm_ir import EmbeddedModule
from mirtool.llvm_ir.naming import with_named_allocas

from .envelope import Document, Module, read_module
from .other_formats import IR_LINE

_NOT_IR = r"\n(?:---|\.\.\.)(?!\S)|\nbody:[ \t]++\||\n(?:[#;] )?\*\*\* IR Dump"
# llc skips its IR passes when it resumes, so the code that these ask for would be left out without a word.
_FOR_IR_PASSES = ("instrument-function-entry-inlined", "instrument-function-exit-inlined", "safestack", "sspreq")
_FOR_STACK_OBJECTS = ("ssp", "sspstrong")
_NOT_IN_YAML = r"[\x01-\x08\x0b-\x1f\x7f-\x9f\ufeff\ufffe\uffff\udc80-\udcff]"


def is_llvm_ir(text: str) -> bool:
    if "\0" in text or re.search(_NOT_IR, "\n" + text.removeprefix("\ufeff")):
        return False
    return bool(re.search(IR_LINE, text, re.M)) and not re.match(r"[^\r\n]*+\r[^\r\n]*+\r[^\n]", text)


def read_to_translate(text: str) -> Module:
    """From a `.ll` file or from MIR. Lines are those of the text as it is given."""
    if is_llvm_ir(text):
        return _module_of_ir(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    module = read_module(text)
    old = module.embedded
    empty = [document.name for document in module.documents if not document.sections().body.strip()]
    named = with_named_allocas(old, empty)
    if named != old.text:
        module.pieces[module.pieces.index(old.text)] = named
        module.embedded = EmbeddedModule(named, old.line, old.text)
    return module


def _module_of_ir(text: str) -> Module:
    written = EmbeddedModule(text)
    names = [name for name in written.names("@") if written.has_code(name)]
    _check_definitions(written)
    named = with_named_allocas(written, names)
    embedded = written if named == text else EmbeddedModule(named, 1, text)
    module = Module(["--- |\n", _block_scalar(named), "...\n"], embedded)
    for name in names:
        line = written.line_of("@", name)
        _check_function(written, name, line)
        function = (
            f"name:            {_scalar(name)}\nalignment:       4\ntracksRegLiveness: true\nbody:             |\n"
        )
        module.pieces += ["---\n", Document(name, function, line, ""), "...\n"]
    return module


def _check_function(module: EmbeddedModule, name: str, line: int) -> None:
    if name.isdecimal():
        raise MirError(f"MIR cannot hold the unnamed function '@{name}'; give it a name", line)
    has_objects = re.search(r"=\s*alloca\s", module.source("@", name) or "")
    for attribute in _FOR_IR_PASSES + (_FOR_STACK_OBJECTS if has_objects else ()):
        if attribute in module.convention_and_attributes(name)[1]:
            advice = "translate the result of `llc -global-isel -stop-before=irtranslator` instead"
            raise MirError(f"'{attribute}' on '{name}' needs one of llc's IR passes; {advice}", line)


def _check_definitions(module: EmbeddedModule) -> None:
    """A definition that is not found by its name would be left without code."""
    known = {module.line_of("@", name) for name in module.names("@")}
    line, position = 1, 0
    for found in re.finditer(r"^[ \t]*+define\s", module.text, re.M):
        line, position = line + module.text.count("\n", position, found.start()), found.start()
        if line not in known:
            raise MirError("this function has no name, or one that is given again further down", line)


def _block_scalar(text: str) -> str:
    """YAML takes the indentation from the first line, and holds only printable UTF-8. IR can escape any byte."""

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in found[0].encode(errors="surrogateescape"))

    return "  " + re.sub(_NOT_IN_YAML, escaped, text.strip()).replace("\n", "\n  ") + "\n"


def _scalar(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.$]*", name, re.A):
        return name
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda found: f"\\x{ord(found[0]):02X}", name) + '"'
