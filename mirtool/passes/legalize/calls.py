"""What a library call looks like to a target's calling convention."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from mirtool.ir import Type


class Kind(Enum):
    """What C would call a value. A generic register's type does not tell."""

    SIGNED = "signed"
    UNSIGNED = "unsigned"  # or a pointer
    FLOAT = "float"


class Argument(NamedTuple):
    register: str
    kind: Kind


class Result(NamedTuple):
    type: Type
    kind: Kind


class Call(NamedTuple):
    name: str
    arguments: Sequence[Argument]
    result: Result | None = None
