"""The text of a function at a stop of llc, for the rules that tell what a trip through MIR loses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mirtool.llvm_ir.module import EmbeddedModule


@dataclass(frozen=True)
class Stopped:
    """A function where llc stopped."""

    name: str
    text: str
    module: EmbeddedModule
    remaining: Sequence[str]
    flags: Sequence[str]

    @property
    def source(self) -> str:
        return self.module.source("@", self.name) or ""

    @property
    def heading(self) -> str:
        return (self.module.definition(self.name) or ("", ""))[0]

    @property
    def lacks_frame(self) -> bool:
        return "prologepilog" in self.remaining

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None


@dataclass(frozen=True)
class TripRules:
    """What a target's own state adds."""

    losses: Callable[[Stopped], Iterator[str]]
    repaired: Callable[[Stopped], str] = lambda function: function.text  # noqa: E731
