"""Edits of stopped files that let llc compile some functions alone, while the others make the trip.

A stub holds such a function's place. Its real code joins the others later, from another run of llc, in which the same
metadata may have other numbers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from mirtool.llvm_ir.module import EmbeddedModule
from mirtool.syntax import Document, Module

_STAGE = re.compile(r"^(?:name|legalized|regBankSelected|selected|failedISel|tracksRegLiveness):.*\n", re.M)
_GLOBAL = re.compile(r'@("[^"]*"|[\w.$-]+)')
_NODE = re.compile(r'"[^"\n]*"|!(\d+)')
# What may differ between two prints of the same IR.
_INCIDENTAL = re.compile(r'("[^"\n]*")|[!#]\d+|\s*;.*')


def with_stubs(module: Module, names: Collection[str]) -> str:
    stubs = {
        document.name: "".join(_STAGE.findall(document.text)) + "body: |\n  bb.0:\n"
        for document in module.documents
        if document.name in names
    }
    return _joined(module, stubs)


def for_selection(module: Module, names: Collection[str]) -> str:
    """llc's instruction selector passes over a function marked `selected`, and takes one without MIR from its IR."""
    kept = (document.text for document in module.documents if document.name not in names)
    marked = (re.sub(r"(?m)^selected: +false$", "selected: true", text, count=1) for text in kept)
    return _file(module, list(marked))


def with_relatives(module: Module, names: Collection[str]) -> set[str]:
    """`names`, and all functions that a chain of references joins to them, in either direction."""
    neighbours: dict[str, set[str]] = {document.name: set() for document in module.documents}
    for document in module.documents:
        for other in {name.strip('"') for name in _GLOBAL.findall(document.text)} & neighbours.keys():
            neighbours[document.name].add(other)
            neighbours[other].add(document.name)
    found, left = set(names), list(names)
    while left:
        new = neighbours[left.pop()] - found
        found |= new
        left += new
    return found


def transplanted(donor: Module, names: Collection[str], host: Module) -> str | None:
    """`host` with the named functions of `donor`, in the donor's order. None if their IR is not the same in both."""
    texts = {document.name: document.text for document in host.documents}
    if texts.keys() != {document.name for document in donor.documents}:
        return None
    moved = [document for document in donor.documents if document.name in names]
    numbers = _matching_nodes(donor.embedded, host.embedded, names)
    for document in moved:
        text = None if numbers is None else _renumbered(document, numbers)
        if text is None or "ATOMIC_FENCE" in text:  # a fence's scope is a number that holds in one run only
            return None
        texts[document.name] = text
    return _file(host, [texts[document.name] for document in donor.documents])


def _matching_nodes(old: EmbeddedModule, new: EmbeddedModule, functions: Collection[str]) -> dict[str, str] | None:
    """Walks the metadata of both modules in step, from the functions' IR."""
    numbers: dict[str, str] = {}
    left = [("@", name, name) for name in functions]
    while left:
        sigil, old_name, new_name = left.pop()
        before, after = old.source(sigil, old_name), new.source(sigil, new_name)
        if before is None or after is None or _INCIDENTAL.sub(r"\1", before) != _INCIDENTAL.sub(r"\1", after):
            return None
        for first, second in zip(_NODE.findall(before), _NODE.findall(after), strict=False):
            if first and first not in numbers:
                numbers[first] = second
                left.append(("!", first, second))
    return numbers


def _renumbered(document: Document, numbers: Mapping[str, str]) -> str | None:
    """A function's own nodes get numbers that no module reaches."""
    own = re.findall(r"(?m)^  - '!(\d+) = ", document.text)
    known = {number: str(1_000_000_000 + int(number)) for number in own} | dict(numbers)
    try:
        return _NODE.sub(lambda found: f"!{known[found[1]]}" if found[1] else found[0], document.text)
    except KeyError:
        return None


def _joined(module: Module, texts: Mapping[str, str]) -> str:
    return "".join(piece if isinstance(piece, str) else texts.get(piece.name, piece.text) for piece in module.pieces)


def _file(module: Module, functions: list[str]) -> str:
    head, marker, _ = module.text.partition("\n...\n")
    return "".join([head, marker, *(f"---\n{text}...\n" for text in functions)])
