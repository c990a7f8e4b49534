"""What a pass is, and what it may tell the pipeline."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction, Property
from mirtool.machine import Machine
from mirtool.target import targets_with

# The `targets` of a pass that needs tables and no particular part, and takes every instruction to run.
ALL_TABLES = targets_with(lambda target: not target.is_predicated)
# One of `llc_places`. The instance counts the runs of llc's pass from 0, or back from -1.
PLACE = re.compile(r"(?P<side>before|after) (?P<name>[\w.-]+)(?:,(?P<instance>-?\d+))?")


def is_labelled(inst: Instruction) -> bool:
    """Whether a symbol marks its place, so that a pass may neither erase nor copy it."""
    return any(key in ("pre-instr-symbol", "post-instr-symbol") for key, _ in inst.attributes)


class DeclinedError(MirError):
    """A pass that `may_decline` gives up on a function. The pipeline undoes the pass, and runs no further one on it."""


class Note(NamedTuple):
    line: int
    message: str


class Log:
    """What one pass did to one function."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.notes: list[Note] = []

    def count(self, rule: str, times: int = 1) -> None:
        """Record that a named rewrite fired, for `--stats`."""
        self.counts[rule] += times

    def note(self, line: int, message: str) -> None:
        """Tell the user, on standard error, about something that the pass left alone."""
        self.notes.append(Note(line, message))


@dataclass(frozen=True)
class Pass:
    """A subclass is a frozen dataclass. Its fields are its options, and its docstring's first line describes it.

    A field `skip_threshold: int` is set by `name<skip-threshold=4>`, and `fast: bool` by `fast` or `no-fast`.
    `no-RULE` puts one of `rules` into `disabled`.
    """

    name: ClassVar[str]
    targets: ClassVar[tuple[str, ...] | None] = None  # None: any back end, with tables or without
    needs: ClassVar[tuple[Property, ...]] = ()
    rules: ClassVar[tuple[str, ...]] = ()
    writes_bodies: ClassVar[bool] = False  # it is also given the functions that have none
    # Where `mirtool llc` runs it, as in "after machine-cp,1": the first that llc's pipeline has. Empty: by `needs`.
    llc_places: ClassVar[tuple[str, ...]] = ()
    llc_refusal: ClassVar[str] = ""  # why no place will do

    disabled: frozenset[str] = frozenset()

    @property
    def may_decline(self) -> bool:
        """Whether `run` may raise `DeclinedError`."""
        return False

    def covers(self, machine: Machine) -> bool:
        """Whether the pass can run on a machine."""
        return self.targets is None or machine.arch in self.targets

    def run(self, function: Function, log: Log) -> None:
        """Rewrite `function` in place, and set the properties that this changes."""
        raise NotImplementedError
