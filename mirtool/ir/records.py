"""Frozen dataclasses that cost nothing until they are used."""

from __future__ import annotations

from _thread import allocate_lock
from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

_COMPLETING = allocate_lock()


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record:
    """A subclass becomes a frozen dataclass when its first instance is made.

    That takes half a millisecond for each class, and a file uses few of the forty.
    """

    def __init__(self, *values: Any, **named: Any) -> None:
        kind = type(self)
        with _COMPLETING:
            if "__init__" not in vars(kind):
                dataclass(frozen=True)(kind)
        kind.__init__(self, *values, **named)

    def __reduce__(self: Any) -> tuple[type, tuple[Any, ...]]:
        """Unpickling goes through `__init__`, since it may make the first instance in its process."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))
