"""What a comparison of two functions concludes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["proved", "tested", "differs", "unchecked"]
KINDS: tuple[Kind, ...] = ("proved", "tested", "differs", "unchecked")


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    detail: str  # one line: the number of inputs, what differs, or the reason
    inputs: Mapping[str, int | list[int]] = field(default_factory=dict)  # of a difference, as `--set` takes them
    run_arguments: tuple[str, ...] = ()  # what follows `mirtool run FILE` to show it
