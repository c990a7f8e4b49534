"""Runs the user's llc command again, as far as a chosen pass."""

from __future__ import annotations

import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from mirtool.targets.selection import TargetFlags, with_architecture

from .dumps import Masks, PassRun, without_dumps
from .llc import Llc, LlcError, standard_input

Stop = tuple[str, ...]  # the options that take the place of the user's `-start-*`, `-stop-*` and `-run-pass`

_SPOIL_DUMPS = ("print-", "filter-print-funcs", "filter-passes", "simplify-mir", "debug-pass")


class Stops:
    AT_INPUT: Stop = ("-run-pass=none",)

    def __init__(self, llc: Llc, words: Sequence[str]) -> None:
        self._llc = llc
        self.masks = Masks()
        self._arguments = arguments = llc.split(words)
        self.input, self.reads_mir = arguments.input, arguments.is_mir
        self._stdin = standard_input(arguments)
        self._flags = [flag for flag in arguments.flags if not flag.lstrip("-").startswith(_SPOIL_DUMPS)]
        self._start = tuple(limit for limit in arguments.limits if limit.startswith("-start-"))
        self._listed = [name for names in arguments.values("run-pass") for name in names.split(",")]
        triple = arguments.value("mtriple") or ""
        if march := arguments.value("march"):
            triple = with_architecture(triple, march.replace("-", "_"))
        cpu = arguments.value("mcpu") or ""
        self.target = TargetFlags(triple, "" if cpu == "native" else cpu, ",".join(arguments.values("mattr")))

    def target_words(self) -> list[str]:
        """For mirtool's other commands."""
        named = zip(("mtriple", "mcpu", "mattr"), self.target, strict=True)
        return [f"--{flag}={value}" for flag, value in named if value]

    @cached_property
    def skipped(self) -> Counter[str]:
        """The passes before `-start-*`, which llc counts although they do not run."""
        if not self._start:
            return Counter()
        whole, rest = (Counter(self._llc.pipeline(self._words(stop), self._stdin)) for stop in ((), self._start))
        return whole - rest

    def between(self, done: Sequence[PassRun], left: Sequence[PassRun]) -> tuple[Stop, ...]:
        """Ways to stop once `done` have run on a function, to be tried in turn.

        `-stop-after` also runs the passes that a target attached to that one, and llc cannot stop at an analysis.
        """
        if self._listed:
            return (self._run_only(done),)
        limits = [f"-stop-after={run.label}" for run in done[-1:]]
        changing = [run for run in left if run.dump]
        limits += dict.fromkeys(f"-stop-before={run.label}" for run in (*left[:1], *changing[:1]))
        return tuple((*self._start, limit) for limit in limits) if done else (self.AT_INPUT,)

    def _run_only(self, runs: Sequence[PassRun]) -> Stop:
        done = 0
        for run in runs:  # among them are the analyses that the listed passes asked for
            done += self._listed[done : done + 1] == [run.name]
        return (f"-run-pass={','.join(self._listed[:done])}",) if done else self.AT_INPUT

    def log(self, *flags: str, stop: Stop | None = None) -> str:
        """Standard error, of the user's own command unless `stop` is given."""
        words = self._words(tuple(self._arguments.limits) if stop is None else stop)
        with self._llc.started([*words, *flags, "-o", os.devnull], self._stdin, subprocess.DEVNULL) as process:
            assert process.stderr is not None
            log = _text(b"".join(map(self.masks.shortened, process.stderr)))
            if process.wait():
                raise LlcError(process.returncode, without_dumps(log).encode(errors="surrogateescape"))
        return log

    def mir(self, stop: Stop) -> str | None:
        """None if llc cannot stop there."""
        try:
            text = _text(self._llc.run([*self._words(stop), "-o", "-"], self._stdin).data)
        except LlcError:
            return None
        return text if text.startswith("---") else None

    def command(self, stop: Stop) -> list[str]:
        return [self._llc.program, *self._words(stop)]

    def alone(self, name: str, path: str) -> list[str]:
        """The command that runs one pass on a file."""
        return [self._llc.program, *self._flags, f"-run-pass={name}", path, "-o", "-"]

    def _words(self, stop: Stop) -> list[str]:
        return [*self._flags, *stop, *self._arguments.source]


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
