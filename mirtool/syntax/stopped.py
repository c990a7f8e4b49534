"""The text of a function at a stop of llc, for the rules that tell what a trip through MIR loses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mirtool.llvm_ir.module import EmbeddedModule


@dataclass(frozen=True)
class Stopped:
    """A function where llc stopped."""

    name: str
    text: str
    module: EmbeddedModule
    remaining: Sequence[str]
    flags: Sequence[str]
    lost: str = ""  # what a repair found that it cannot put back

    @property
    def source(self) -> str:
        return self.module.source("@", self.name) or ""

    @property
    def heading(self) -> str:
        return (self.module.definition(self.name) or ("", ""))[0]

    @property
    def attributes(self) -> Mapping[str, str]:
        return self.module.convention_and_attributes(self.name)[1]

    @property
    def lacks_frame(self) -> bool:
        return "prologepilog" in self.remaining

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None


@dataclass(frozen=True)
class TripRules:
    """What a target's own state adds."""

    losses: Callable[[Stopped], Iterator[str]]
    repaired: Callable[[Stopped], str] = lambda function: function.text
    # For repairs that need the IR changed, or all functions at once. Takes and gives the IR and the functions.
    repaired_module: Callable[[str, Sequence[Stopped]], tuple[str, list[Stopped]]] | None = None
    # Those that a call's mask need not list unless the code names them. With it, callers and callees make the trip.
    implied_registers: re.Pattern[str] | None = None
    is_position_free: bool = False  # a function's MIR is the same whichever others llc has compiled before it
    # By a loss that changes no code once the frame is laid out: mends llc's output, given that of an unbroken run.
    mended: Mapping[str, Callable[[bytes, bytes], bytes]] = field(default_factory=dict)
