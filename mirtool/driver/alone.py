"""Edits of stopped files that let llc compile some functions alone, while the others make the trip.

A stub holds such a function's place. Its real code joins the others later, from another run of llc, in which the same
metadata may have other numbers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from mirtool.llvm_ir.module import EmbeddedModule
from mirtool.llvm_ir.spelling import unquoted

_STAGE = re.compile(r"^(?:name|alignment|legalized|regBankSelected|selected|failedISel|tracksRegLiveness):.*\n", re.M)
_STUB = "body: |\n  bb.0:\n"
_IDENTITY = re.compile(r"^(?:name|alignment):.*\n", re.M)
_UNSELECTED = "tracksRegLiveness: true\nisSSA: true\nnoPhis: false\nnoVRegs: false\nbody: |\n"
_GLOBAL = re.compile(r'@("[^"]*"|[\w.$-]+)')
_NODE = re.compile(r'"[^"\n]*"|!(\d+)')
# What may differ between two prints of the same IR.
_INCIDENTAL = re.compile(r'("[^"\n]*")|[!#]\d+|\s*;.*')


@dataclass(frozen=True)
class StoppedFile:
    """MIR as llc writes it. It is only cut, not read: a call's register mask can outgrow the reader's longest line."""

    head: str
    functions: dict[str, str]  # by name

    @classmethod
    def of(cls, text: str) -> StoppedFile:
        import yaml

        head, *documents = re.split(r"(?m)^(?=---\nname:)", text)
        names = (yaml.load(document.split("\n", 2)[1], yaml.BaseLoader)["name"] for document in documents)
        return cls(head, dict(zip(names, documents, strict=True)))

    @cached_property
    def module(self) -> EmbeddedModule:
        return EmbeddedModule(self.head)

    @property
    def text(self) -> str:
        return "".join([self.head, *self.functions.values()])

    def with_stubs(self, names: Collection[str]) -> StoppedFile:
        stubs = {name: _reduced(text, _STAGE, _STUB) for name, text in self.functions.items() if name in names}
        return StoppedFile(self.head, self.functions | stubs)

    def for_selection(self, names: Collection[str]) -> StoppedFile:
        """llc's instruction selector passes over a function marked `selected`, and fills an empty one from its IR.

        A function with no document at all would take the number of another, and with it that one's labels.
        """
        functions = {
            name: _reduced(text, _IDENTITY, _UNSELECTED)
            if name in names
            else re.sub(r"(?m)^selected: +false$", "selected: true", text, count=1)
            for name, text in self.functions.items()
        }
        return StoppedFile(self.head, functions)

    def relatives(self, names: Collection[str]) -> set[str]:
        """The functions that a chain of references joins to `names`, in either direction."""
        neighbours: dict[str, set[str]] = {name: set() for name in self.functions}
        for name, text in self.functions.items():
            for other in {unquoted(word) for word in _GLOBAL.findall(text)} & neighbours.keys():
                neighbours[name].add(other)
                neighbours[other].add(name)
        found, left = set(names), list(names)
        while left:
            new = neighbours[left.pop()] - found
            found |= new
            left += new
        return found - set(names)

    def with_functions_of(self, donor: StoppedFile, names: Collection[str]) -> StoppedFile | None:
        """In the donor's order. None unless the named functions have the same IR in both files."""
        numbers = _matching_nodes(donor.module, self.module, names)
        if numbers is None or self.functions.keys() != donor.functions.keys():
            return None
        functions = {}
        for name, text in donor.functions.items():
            moved = _renumbered(text, numbers) if name in names else self.functions[name]
            if moved is None or (name in names and "ATOMIC_FENCE" in moved):
                return None  # a fence's scope is a number that holds in one run only
            functions[name] = moved
        return StoppedFile(self.head, functions)


def _reduced(text: str, keys: re.Pattern[str], rest: str) -> str:
    return "".join(["---\n", *keys.findall(text), rest, "...\n"])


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


def _renumbered(text: str, numbers: Mapping[str, str]) -> str | None:
    """A function's own nodes get numbers that no module reaches."""
    own = re.findall(r"(?m)^  - '!(\d+) = ", text)
    known = {number: str(1_000_000_000 + int(number)) for number in own} | dict(numbers)
    try:
        return _NODE.sub(lambda found: f"!{known[found[1]]}" if found[1] else found[0], text)
    except KeyError:
        return None
