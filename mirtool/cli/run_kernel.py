"""`mirtool run` with a launch."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mirtool.checks.launch import checked_launch
from mirtool.errors import MirError
from mirtool.execution.launch import Launch, LaunchFault, Observer, Wave
from mirtool.ir import Function, Instruction

from .launch import write_buffers
from .messages import FOUND_SOMETHING, SourceError, report_error
from .streams import Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SHOWN = 6  # of a buffer's elements


class _Tracer(Observer):
    def __init__(self, describe: Callable[[Wave, Instruction], str]) -> None:
        self._describe = describe
        self._last: Wave | None = None

    def executed(self, wave: Wave, inst: Instruction) -> None:
        if wave is not self._last:
            click.echo(f"workgroup {','.join(map(str, wave.group.id))}, wave {wave.index}:", err=True)
            self._last = wave
        click.echo(self._describe(wave, inst), err=True)


def run_kernel(
    source: Source,
    function: Function,
    given: Launch,
    find: Callable[[str], Function | None],
    out: str | None,
    steps: int,
    seed: int,
    choice: int,
    describe: Callable[[Wave, Instruction], str] | None,
    as_json: bool,
) -> None:
    """`describe` gives the lines of a trace."""
    observers = [_Tracer(describe)] if describe else []
    try:
        outcome = checked_launch(function, given, observers, steps=steps, seed=seed, choice=choice, find=find)
    except LaunchFault as fault:
        _report_fault(source, function, fault, as_json)
        raise SystemExit(FOUND_SOMETHING) from None
    if out is not None:
        write_buffers(out, outcome.buffers, [source.path, *click.get_current_context().params["arguments"]])
    changes = {number: _changed(given.arguments[number], array) for number, array in outcome.buffers.items()}
    if as_json:
        buffers = [
            {"argument": number, "type": str(array.dtype), "shape": array.shape, "changed": changes[number]}
            for number, array in outcome.buffers.items()
        ]
        click.echo(json.dumps({"buffers": buffers, "steps": outcome.steps, "faults": []}))
        return
    for number, array in outcome.buffers.items():
        first = ", ".join(map(str, array.flat[:_SHOWN])) + ", ..." * (array.size > _SHOWN)
        state = f"{changes[number]:,} of {array.size:,} changed: {first}" if changes[number] else "unchanged"
        click.echo(f"argument {number}, {array.dtype}{list(array.shape)}: {state}")


def _changed(before: Any, after: NDArray[Any]) -> int:
    """How many elements have other bits."""
    import numpy as np

    old, new = (np.frombuffer(each.tobytes(), f"V{after.itemsize}") for each in (before, after))
    return int(np.count_nonzero(old != new))


def _report_fault(source: Source, function: Function, fault: LaunchFault, as_json: bool) -> None:
    if as_json:
        where = {"line": fault.line, "workgroup": fault.group, "wave": fault.wave, "lane": fault.lane}
        click.echo(json.dumps({"faults": [{"kind": fault.kind, "message": fault.message, **where}]}))
        return
    column = next((inst.error("").column for inst in function.instructions() if inst.line == fault.line), 1)
    report_error(
        SourceError(source.name, source.text, MirError(f"{fault.message} ({fault.place})", fault.line, column))
    )
