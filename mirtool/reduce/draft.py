"""One version of the file, and the cuts that lead from it to smaller ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from mirtool.checks.verifier import verify
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.pipeline.files import select_tasks
from mirtool.pipeline.runner import Task
from mirtool.syntax import read_function, read_module
from mirtool.syntax.wave32 import widen_implicit_vcc
from mirtool.targets.selection import TargetFlags

Part = TypeVar("Part")

_NAMES = re.compile(r"[%$][\w.]+|\d+")


class Cut(NamedTuple):
    """One kind of thing that can go from a draft. `without` gives None where that would gain nothing."""

    parts: int
    without: Callable[[slice], Draft | None]


def cut_of(parts: Sequence[Part], without: Callable[[Sequence[Part]], Draft | None]) -> Cut:
    return Cut(len(parts), lambda chosen: without(parts[chosen]))


class Draft:
    def __init__(self, text: str, flags: TargetFlags) -> None:
        self.text = text
        self.flags = flags
        self.module = read_module(text)
        self._complaints: dict[str, frozenset[str]] = {}

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.document.name: task for task in select_tasks(self.module, self.flags)}

    def read(self, name: str) -> Function:
        """A copy of its own for the caller to change."""
        return read_function(*self.tasks[name])

    def is_readable(self, name: str) -> bool:
        try:
            self.read(name)
        except MirError:
            return False
        return True

    def edited(self, functions: Mapping[str, str | None], ir: str | None = None) -> Draft:
        """With other texts for some functions and for the IR module. None removes a function, and "" the module."""
        texts: list[str] = []
        is_dropping = False
        for piece in self.module.pieces:
            if not isinstance(piece, str):
                text = functions.get(piece.name, piece.text)
                text = widen_implicit_vcc(text) if text and piece.name in functions else text
            elif ir is not None and piece and piece is self.module.embedded.text:
                text = ir or None
            else:
                text = "" if is_dropping and piece.startswith("...") else piece
            is_dropping = text is None
            if text is None and texts[-1].startswith("---"):
                texts.pop()
            texts.append(text or "")
        return Draft("".join(texts), self.flags)

    def complaints(self, name: str) -> frozenset[str]:
        """The kinds of problem that the verifier finds in a function."""
        if name not in self._complaints:
            try:
                problems = verify(self.read(name), self.module.embedded, strict=True)
            except MirError as error:
                problems = [error]
            self._complaints[name] = frozenset(_NAMES.sub("", problem.message) for problem in problems)
        return self._complaints[name]

    def is_as_valid_as(self, earlier: Draft) -> bool:
        """A problem that was there may stay, since it may be what the test looks for. So must the target."""
        # Where functions go, the others stay as they are, and there may be thousands.
        is_ir_edited = self.module.embedded.text != earlier.module.embedded.text and len(self.tasks) == len(
            earlier.tasks
        )
        for name, task in self.tasks.items():
            before = earlier.tasks.get(name)
            if before is None or task.machine.triple != before.machine.triple:
                return False
            is_edited = is_ir_edited or task.document.text != before.document.text
            is_worse = is_edited and self.complaints(name) and not self.complaints(name) <= earlier.complaints(name)
            if is_worse and earlier.is_readable(name):
                return False
        return True
