"""The parser that Lark generates from `mir.lark`, kept in the user's cache.

It is Lark's own stand-alone form, which loads in half the time that the library takes to import.
"""

from __future__ import annotations

import marshal
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import CodeType, ModuleType
from zlib import crc32


@cache
def standalone_lark() -> ModuleType:
    with open(os.path.join(import_module("mirtool_grammar").__path__[0], "mir.lark"), encoding="utf-8") as file:
        grammar = file.read()
    key = _key(grammar)
    path = os.path.join(_cache_folder(), f"parser-{crc32(key):08x}")  # installations must not evict each other's
    code = _load(path, key)
    if code is None:
        code = _generate(grammar)
        _save(path, key, code)
    module = sys.modules["mirtool_grammar.parser"] = ModuleType("mirtool_grammar.parser")
    exec(code, vars(module))
    return module


def _key(grammar: str) -> bytes:
    """All that the parser depends on. Lark's `__init__.py` states its version, and is quicker read than imported."""
    lark = find_spec("lark")
    assert lark is not None and lark.origin is not None
    with open(lark.origin, "rb") as file:
        return b"\0".join((grammar.encode(), sys.version.encode(), file.read()))


def _cache_folder() -> str:
    """The parser is code, so it stays out of the shared temporary folder."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mirtool")


def _generate(grammar: str) -> CodeType:
    from lark import Lark
    from lark.tools.standalone import gen_standalone

    parts: list[str] = []
    gen_standalone(Lark(grammar, parser="lalr", lexer="basic"), lambda part="": parts.append(str(part)))  # type: ignore[no-untyped-call]
    # These imports are slow, and serve only a compressed table and Lark's debugging aids.
    source = re.sub(r"(?m)^(import pickle, zlib, base64|import logging|logger\b.*)$", "", "\n".join(parts))
    return compile(source, "<parser of mir.lark>", "exec", dont_inherit=True)


def _heading(key: bytes, payload: bytes) -> bytes:
    return key + crc32(payload).to_bytes(4)


def _load(path: str, key: bytes) -> CodeType | None:
    """None if the file is missing, damaged or has another key. `marshal` checks too little to be given damaged code."""
    try:
        with open(path, "rb") as file:
            heading, payload = file.read(len(_heading(key, b""))), file.read()
    except OSError:
        return None
    return marshal.loads(payload) if payload and heading == _heading(key, payload) else None


def _save(path: str, key: bytes, code: CodeType) -> None:
    """Other processes may be reading or writing it. A cache that cannot be written only costs time."""
    payload = marshal.dumps(code)
    unfinished = f"{path}.{os.getpid()}"
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with open(unfinished, "wb") as file:
                file.write(_heading(key, payload) + payload)
            os.replace(unfinished, path)
        finally:
            with suppress(OSError):
                os.remove(unfinished)
