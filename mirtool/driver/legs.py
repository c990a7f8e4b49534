"""The legs of a compilation: each is one run of llc, from its input or a stop, to a stop or the end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mirtool.errors import MirError
from mirtool.pipeline.workers import available_cores
from mirtool.target import TARGET_NAMES, Target, target_named

from .calls import COLLECTOR
from .llc import Arguments, Llc, source_naming
from .outputs import Run, captured_run, plain_flags, side_options
from .places import Point
from .shares import Shares

_LISTING = re.compile(rb"(?m)^Pass Arguments:(.*)\n")
_REPORTS = ("stats", "time-", "print-", "debug", "pass-remarks", "info-output", "opt-bisect", "load")

Resumption = tuple[Point, str]
"""Where llc goes on, and the MIR that it reads there."""


@dataclass
class Legs:
    llc: Llc
    arguments: Arguments
    stdin: bytes | None
    pipeline: Sequence[str] = ()  # empty unless passes may be added

    def without_listing(self, messages: bytes) -> bytes:
        """llc's messages as the user asked for them."""
        return _LISTING.sub(b"", messages) if self.arguments.value("debug-pass") is None else messages

    def learn_pipeline(self) -> None:
        self.pipeline = self.llc.pipeline([*plain_flags(self.arguments), *self.arguments.source], self.stdin)

    def compiles_for(self, target: Target) -> bool:
        """A back end's passes bear its name, which spares us reading bitcode for the triple."""
        return any(name.startswith(f"{target.name}-") for name in self.pipeline)

    def run_to(self, point: Point, resumed: Resumption | None) -> Run:
        shared = None if resumed else self._shared_run_to(point)
        return shared or self.advance(_stop_flags(point), resumed)

    def _shared_run_to(self, point: Point) -> Run | None:
        """None unless several runs at once give just what one would. Whatever llc has to say, one run must say."""
        arguments, done = self.arguments, self.pipeline[: point.position]
        reports = side_options(arguments) or any(flag.lstrip("-").startswith(_REPORTS) for flag in arguments.flags)
        if arguments.limits or arguments.is_mir or reports or COLLECTOR in done:
            return None
        shares = Shares(_textual_ir(arguments, self.stdin), available_cores())
        sources = [source.encode(errors="surrogateescape") for source in shares.sources()]
        targets = (target for target in map(target_named, TARGET_NAMES) if self.compiles_for(target))
        if len(sources) < 2 or not any(target.trip and target.trip.is_position_free for target in targets):
            return None
        words = [*arguments.flags, *_stop_flags(point), "-debug-pass=Arguments", "-o", "-", "-"]
        outputs = self.llc.run_each(words, sources)
        if outputs is None or any(self.without_listing(output.messages) for output in outputs):
            return None
        text = shares.joined([output.data.decode(errors="surrogateescape") for output in outputs])
        if not text:
            return None
        if self.stdin is None:  # this IR is later compared with that of runs which read the file itself
            text = text.replace("; ModuleID = '<stdin>'", f"; ModuleID = '{arguments.source[-1]}'", 1)
        return Run(text.encode(errors="surrogateescape"), outputs[0].messages, {})

    def advance(self, ends: Sequence[str], resumed: Resumption | None) -> Run:
        """Runs llc from a stop, or from its input."""
        arguments, words = self.arguments, list(ends)
        if self.pipeline and arguments.value("debug-pass") is None:
            words.append("-debug-pass=Arguments")
        if resumed is None:
            starts = [limit for limit in arguments.limits if limit.startswith("-start")]
            return captured_run(self.llc, arguments, [*words, *starts, *arguments.source], self.stdin)
        point, text = resumed
        words += [point.flag("start"), "-x=mir", "-"]
        return captured_run(self.llc, arguments, words, text.encode(errors="surrogateescape"))

    def require_every_pass(self, point: Point, messages: bytes) -> None:
        """llc stops at a pass that a back end has attached to another, but never resumes there, and does not say so."""
        listed = {word.removeprefix("-") for line in _LISTING.findall(messages) for word in line.decode().split()}
        if missing := [name for name in self.pipeline[point.position :] if name not in listed]:
            raise MirError(f"llc cannot resume {point}: it would skip {missing[0]}; give the pass another place")


def lists_passes(messages: bytes) -> bool:
    return _LISTING.search(messages) is not None


def _textual_ir(arguments: Arguments, stdin: bytes | None) -> str:
    """The input, made to name its source as it would from its file. Empty for bitcode."""
    try:
        data = Path(arguments.input).read_bytes() if stdin is None else stdin
    except OSError:
        return ""
    naming = f"{source_naming(arguments).decode()}\n" if stdin is None else ""
    return "" if b"\0" in data else naming + data.decode(errors="surrogateescape")


def _stop_flags(point: Point) -> list[str]:
    return [point.flag("stop"), "-filetype=asm"]  # under `-filetype=null`, llc would write no MIR
