"""One compilation: llc runs from stop to stop, and our passes rewrite its MIR at each.

llc resumes only from a stop at which something changed and nothing was lost. Otherwise it runs through that stop from
the one before, or from its input, so that passes which change nothing give llc's own code.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mirtool.errors import MirError
from mirtool.pipeline.registry import parse_passes
from mirtool.target import TARGET_NAMES, target_named
from mirtool.transform.base import Pass

from . import trip
from .llc import Arguments, Llc, LlcError, Output
from .places import Point, Stop, plan

Rewrite = Callable[[str, Sequence[Pass], str], str | None]
"""Takes MIR, passes and the name of their place. Gives the new MIR, or None if nothing changed."""

_LISTING = re.compile(rb"(?m)^Pass Arguments:(.*)\n")
_COFF_MACHINES = (b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\xc4\x01")


@dataclass
class Compilation:
    llc: Llc
    arguments: Arguments
    stdin: bytes | None
    rewrite: Rewrite
    messages: bytes = b""  # llc's, from the runs that the result comes from
    skipped: list[tuple[Stop, Sequence[trip.Loss]]] = field(default_factory=list)

    _pipeline: Sequence[str] = ()
    _resumed: tuple[Point, bytes] | None = None
    _listed: set[str] = field(default_factory=set)

    def run(self, passes: Sequence[Pass] | None) -> bytes:
        """llc's output. With `passes` None, the target's default pipeline runs."""
        if self.arguments.value("run-pass") is not None:
            return self._after_run_pass(passes or ())
        for stop in self._stops(passes):
            self._visit(stop)
        ends = [limit for limit in self.arguments.limits if limit.startswith("-stop")]
        try:
            output = self._advance(ends)
        except LlcError as error:
            if not ends and _LISTING.search(error.messages):
                self._require_every_pass(error.messages)
            raise
        if not ends:
            self._require_every_pass(output.messages)
        self._keep(output.messages)
        return output.data

    def _stops(self, passes: Sequence[Pass] | None) -> list[Stop]:
        arguments, required = self.arguments, passes is not None
        optimizes = not {"-O0", "-O=0", "--O0", "--O=0"} & set(arguments.flags)
        targets = [target_named(name) for name in TARGET_NAMES] if optimizes and not required else []
        targets = [target for target in targets if target.default_passes]
        if not (passes or targets):
            return []
        self._pipeline = self.llc.pipeline([*arguments.flags, *arguments.source], self.stdin)
        for target in targets:
            # A back end's passes bear its name, which spares us reading bitcode for the triple.
            if any(name.startswith(f"{target.name}-") for name in self._pipeline):
                passes = parse_passes(target.default_passes)
        return plan(passes, self._pipeline, arguments, required) if passes else []

    def _visit(self, stop: Stop) -> None:
        output = self._advance([stop.point.flag("stop")])
        prepared = trip.prepare(_decoded(output.data), self._pipeline[stop.point.position :], self.arguments.flags)
        if prepared.losses:
            self.skipped.append((stop, prepared.losses))
        elif (text := self.rewrite(prepared.text, stop.passes, str(stop.point))) is not None:
            self._keep(output.messages)
            self._resumed = stop.point, text.encode(errors="surrogateescape")

    def _advance(self, ends: Sequence[str]) -> Output:
        """Runs llc from the last stop that counts."""
        arguments = self.arguments
        words = [*arguments.flags, *ends, "-o", "-"]
        if self._pipeline and arguments.value("debug-pass") is None:
            words.append("-debug-pass=Arguments")
        if self._resumed is None:
            starts = [limit for limit in arguments.limits if limit.startswith("-start")]
            return self.llc.run([*words, *starts, *arguments.source], self.stdin)
        point, text = self._resumed
        return self.llc.run([*words, point.flag("start"), "-x=mir", "-"], text)

    def _keep(self, messages: bytes) -> None:
        self._listed |= _listed(messages)
        self.messages += self.without_listing(messages)

    def without_listing(self, messages: bytes) -> bytes:
        """llc's messages as the user asked for them."""
        return _LISTING.sub(b"", messages) if self.arguments.value("debug-pass") is None else messages

    def _require_every_pass(self, messages: bytes) -> None:
        """llc stops at a pass that a back end has attached to another, but never resumes there, and does not say so."""
        if self._resumed is not None:
            point, listed = self._resumed[0], self._listed | _listed(messages)
            if missing := [name for name in self._pipeline[point.position :] if name not in listed]:
                raise MirError(f"llc cannot resume {point}: it would skip {missing[0]}; give the pass another place")

    def _after_run_pass(self, passes: Sequence[Pass]) -> bytes:
        """`-run-pass` leaves llc no pipeline, so our passes follow those that it names."""
        arguments = self.arguments
        output = self.llc.run([*arguments.flags, *arguments.limits, *arguments.source, "-o", "-"], self.stdin)
        self._keep(output.messages)
        text = self.rewrite(_decoded(output.data), passes, "after -run-pass") if passes else None
        return output.data if text is None else text.encode(errors="surrogateescape")


def output_path(arguments: Arguments, data: bytes) -> str:
    """Where llc would have written `data`."""
    if arguments.output or arguments.input == "-":
        return arguments.output or "-"
    suffixes = {"obj": ".obj" if data.startswith(_COFF_MACHINES) else ".o", "null": ".null"}
    return re.sub(r"\.(ll|bc|mir)\Z", "", arguments.input) + suffixes.get(arguments.value("filetype") or "", ".s")


def _listed(messages: bytes) -> set[str]:
    return {word.removeprefix("-") for line in _LISTING.findall(messages) for word in _decoded(line).split()}


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
