"""How MIR refers to the module's values, blocks and globals."""

from __future__ import annotations

import re
from functools import lru_cache

from mirtool.llvm_ir import EmbeddedModule, unquoted
from mirtool.llvm_ir.bodies import Body

_BARE = re.compile(r"[-a-zA-Z$._][-a-zA-Z$._0-9]*|[0-9]+")
_THREAD_LOCAL = re.compile(r'@(?:"[^"]*+"|[^\s=]++)\s*+=[\w\s]*?\bthread_local\b')


@lru_cache(maxsize=4096)
def spelt(name: str) -> str:
    """In quotes if it needs them."""
    if _BARE.fullmatch(name):
        return name
    raw = name.encode(errors="surrogateescape")
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in raw) + '"'
    )


def is_numbered(name: str) -> bool:
    return name.isascii() and name.isdecimal()


class LocalNames:
    """The text may skip numbers, but llc counts unnamed values and blocks afresh when it reads MIR."""

    def __init__(self, body: Body) -> None:
        names = [parameter.name for parameter in body.parameters]
        for block in body.blocks:
            names.append(block.name)
            names += [inst.name for inst in block.instructions]
        self._numbers = {name: str(number) for number, name in enumerate(filter(is_numbered, names))}

    def __getitem__(self, name: str) -> str:
        return self._numbers.get(name) or spelt(name)


class Globals:
    def __init__(self, module: EmbeddedModule) -> None:
        self.names = frozenset(module.names("@"))
        candidates = self.names if "thread_local" in module.text else ()
        self.thread_local = {name for name in candidates if _THREAD_LOCAL.match(module.source("@", name) or "")}
        self.may_be_anywhere = bool(re.search(r'!"(?:PIC Level|PIE Level|Code Model)"', module.text))
        # Pairs of a function and a label, from anywhere in the module. One too many only keeps a block apart.
        name = r'("[^"\n]*+"|[\w.$-]++)'
        taken = re.findall(rf"blockaddress\s*+\(\s*+@{name}\s*+,\s*+%{name}", module.text)
        self.taken_blocks = {(unquoted(function), unquoted(label)) for function, label in taken}


@lru_cache(maxsize=1)
def globals_of(module: EmbeddedModule) -> Globals:
    return Globals(module)
