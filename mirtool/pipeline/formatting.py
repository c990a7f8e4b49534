"""What `fmt` does to one function."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.machine import Machine
from mirtool.syntax import Document, print_function, read_function


class Formatting(NamedTuple):
    simplify: bool = False
    renumber: bool = False

    def apply(self, document: Document, machine: Machine) -> str:
        function = read_function(document)  # without tables, so that the spelling is the same for any target
        if self.simplify:
            from mirtool.syntax.simplify import simplify

            simplify(function, machine, keep_numbers=not self.renumber)
        text = print_function(function, afresh=True)
        if self.renumber:
            from mirtool.syntax.renumber import renumber

            text = renumber(document, text)
        return text
