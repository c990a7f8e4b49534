"""The parser that Lark generates from `mir.lark`, kept in the user's cache.

It is Lark's own stand-alone form, which loads in half the time that the library takes to import.
"""

from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import CodeType, ModuleType


@cache
def standalone_lark() -> ModuleType:
    with open(os.path.join(import_module("mirtool_grammar").__path__[0], "mir.lark"), encoding="utf-8") as file:
        grammar = file.read()
    # It is code, so it stays out of the shared temporary folder.
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mirtool")
    path = os.path.join(folder, f"parser.{sys.implementation.cache_tag}")
    code = _load(path, grammar)
    if code is None:
        code = _generate(grammar)
        _save(path, grammar, code)
    module = sys.modules["mirtool_grammar.parser"] = ModuleType("mirtool_grammar.parser")
    exec(code, vars(module))
    return module


def _generate(grammar: str) -> CodeType:
    from lark import Lark
    from lark.tools.standalone import gen_standalone

    parts: list[str] = []
    gen_standalone(Lark(grammar, parser="lalr", lexer="basic"), lambda part="": parts.append(str(part)))  # type: ignore[no-untyped-call]
    # These imports are slow, and serve only a compressed table.
    source = "\n".join(part for part in parts if part != "import pickle, zlib, base64")
    return compile(source, "<parser of mir.lark>", "exec", dont_inherit=True)


def _load(path: str, grammar: str) -> CodeType | None:
    """None if the file is missing, damaged or made from another grammar."""
    try:
        with open(path, "rb") as file:
            source, code = marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None
    return code if source == grammar and isinstance(code, CodeType) else None


def _save(path: str, grammar: str, code: CodeType) -> None:
    """Other processes may be reading or writing it. A cache that cannot be written only costs time."""
    unfinished = f"{path}.{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(unfinished, "wb") as file:
            marshal.dump((grammar, code), file)
        os.replace(unfinished, path)
    except OSError:
        with suppress(OSError):
            os.remove(unfinished)
