"""Says what a file is that is not MIR, and how to get MIR."""

from __future__ import annotations

import re

from mirtool.errors import MirError

from .defaults import HEADER_DEFAULTS

_SAMPLE_SIZE = 100_000
_FROM_IR = "get MIR with `llc -stop-before=PASS input.ll -o input.mir`"
_FROM_BITCODE = f"turn it into text with `llvm-dis` for the pass `translate`, or {_FROM_IR.replace('.ll', '.bc')}"
_TRANSLATE = f"run the pass `translate` first, as in `mirtool opt input.ll --passes=translate`, or {_FROM_IR}"
IR_LINE = r"^\ufeff?[ \t]*+(?:define\s|declare\s|target (?:triple|datalayout)|source_filename|; ModuleID|@\S++ = )"
# The first pattern that matches decides. Bytes that are not UTF-8 appear as \udcXX.
_MESSAGES = {
    r"\A(?:\udcff\udcfe\0\0|\0\0\udcfe\udcff)": "this is UTF-32, not MIR in UTF-8; "
    "convert it with `iconv -f UTF-32 -t UTF-8`",
    r"\A(?:\udcff\udcfe|\udcfe\udcff|(?:[\t-~]\0){8}|(?:\0[\t-~]){8})": "this is UTF-16, not MIR in UTF-8; "
    "convert it with `iconv -f UTF-16 -t UTF-8`",
    r"\A(?:BC\udcc0|\udcde\udcc0\x17\x0b)": f"this is LLVM bitcode, not MIR; {_FROM_BITCODE}",
    r"\A(?:\x1f\udc8b|\udcfd7zXZ|\(\udcb5/\udcfd|PK\x03\x04)": "this is a compressed file, not MIR; unpack it first",
    r"\0": f"this is a binary file, not MIR; {_FROM_IR}",
    r"\A[^\r\n]*+\r[^\r\n]*+\r[^\n]": "this is not MIR: its lines end in CR alone; convert it with `tr '\\r' '\\n'`",
    r"^(?:[#;] )?\*\*\* IR Dump|^# Machine code for function": f"this is a -print-after-all dump, not MIR; {_FROM_IR}",
    IR_LINE: f"this is LLVM IR, not MIR; {_TRANSLATE}",
    r"^[ \t]*+\.(?:text|file|globl|section|amdgcn_target)\b": f"this is assembly, not MIR; {_FROM_IR}",
}
_WITHOUT_DEFAULTS = ("isSSA", "noPhis", "noVRegs", "hasFakeUses", "calleeSavedRegisters", "jumpTable")
_FUNCTION_KEYS = frozenset({*HEADER_DEFAULTS, *_WITHOUT_DEFAULTS})


def not_mir(text: str, line: int) -> MirError:
    if not text.removeprefix("\ufeff").strip():
        return MirError(f"this file is empty, not MIR; {_FROM_IR}", 1)
    for pattern, message in _MESSAGES.items():
        if re.search(pattern, text[:_SAMPLE_SIZE], re.M):
            return MirError(message, line)
    return MirError(f"this is not MIR: a function's `name:` and `body:` were expected; {_FROM_IR}", line)


def binary_file(text: str) -> MirError:
    """For a text with a NUL byte. One that comes late is damage in a file that began as text."""
    position = text.index("\0")
    if position < _SAMPLE_SIZE:
        return not_mir(text, text.count("\n", 0, position) + 1)
    column = position - text.rfind("\n", 0, position)
    return MirError("this is a NUL byte, not MIR; the file may be damaged", text.count("\n", 0, position) + 1, column)


def is_other_yaml(keys: list[str]) -> bool:
    """For a document without `body:`. Much YAML has a `name:`, so the other keys decide."""
    return len(keys) > 1 and _FUNCTION_KEYS.isdisjoint(keys)
