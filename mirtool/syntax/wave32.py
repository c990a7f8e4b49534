"""The implicit `$vcc` of an opcode, in a wave of 32 lanes.

LLVM's reader insists on `$vcc` and narrows it to `$vcc_lo`, which its printer writes and its reader then refuses.
So mirtool narrows it too when it reads, and a file that it rewrites says `$vcc`.
"""

from __future__ import annotations

import re
from typing import Any

from mirtool.ir import Reg
from mirtool.machine import Opcode, select_machine

_NARROW = "$vcc_lo"
_OPCODE = r"[^#;]*?(?<![\w$%.:-])([A-Z]\w+)"
_IMPLICIT = {False: "implicit", True: "implicit-def"}


def narrow_implicit_vcc(item: Any, info: Opcode) -> Any:
    """`$vcc_hi` is an ordinary register in such a wave, and the instruction does not touch it."""
    if type(item) is not Reg or item.name != "$vcc" or not item.implicit:
        return item
    return (
        item._replace(name=_NARROW) if "$vcc" in (info.implicit_defs if item.is_def else info.implicit_uses) else item
    )


def widen_implicit_vcc(text: str) -> str:
    """A function's text with `$vcc` wherever an opcode needs that. Everything else keeps its bytes."""
    if _NARROW not in text:
        return text
    return "\n".join(_widened(line) if _NARROW in line and "implicit" in line else line for line in text.split("\n"))


def _widened(line: str) -> str:
    name = re.match(_OPCODE, line)
    info = select_machine("amdgcn").opcode(name[1]) if name else None
    if info is None or info.is_call:
        return line
    code, semicolon, comment = line.partition(";")
    for is_def, needed in ((False, info.implicit_uses), (True, info.implicit_defs)):
        operand = rf"(\b{_IMPLICIT[is_def]}[ \t][a-z \t-]*\$vcc)"
        if "$vcc" in needed and not re.search(rf"{operand}\b", code):
            code = re.sub(rf"{operand}_lo\b", r"\1", code, count=1)
    return code + semicolon + comment
