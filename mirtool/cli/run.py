"""`mirtool run`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import click

from mirtool.checks import memory_operands
from mirtool.checks.equivalence.inputs import DEFAULT_CHOICE
from mirtool.checks.equivalence.model import ModelledRun
from mirtool.checks.equivalence.recording import Stores
from mirtool.checks.equivalence.refinement import in_lanes
from mirtool.errors import MirError
from mirtool.execution.interpreter import DEFAULT_STEP_LIMIT, Effect, Inputs, Interpreter
from mirtool.execution.memory import SHARED, Place
from mirtool.execution.program import ProgramRun
from mirtool.ir import Function, Instruction
from mirtool.pipeline.files import require_matches, select_tasks, target_warnings
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import Value
from mirtool.syntax import Module, format_instruction, read_function
from mirtool.targets.selection import TargetFlags

from . import options
from .launch import launch_options
from .messages import printable, report
from .streams import STANDARD_STREAM, read_source

if TYPE_CHECKING:
    from mirtool.execution.kernel import Launch


@click.command(epilog="Example: mirtool run kernel.mir --function f --set vgpr0=1,2,3")
@click.argument("file", default=STANDARD_STREAM, type=options.INPUT_PATH)
@click.option("--function", "name", metavar="NAME", help="The function to run. Needed if the file has several.")
@click.option("--set", "settings", multiple=True, metavar="REG=V[,V...]", help="An input: one value, or one per lane.")
@launch_options
@click.option("--out", metavar="DIR", help="After a launch, write the buffer of argument N to DIR/argN.npy.")
@click.option("--seed", type=int, default=0, help="Decides the registers and the memory that nothing sets.")
@click.option(
    "--choice",
    type=click.IntRange(min=0),
    default=DEFAULT_CHOICE,
    help="Decides undefined values: 0 gives zeros, 1 gives ones, any other number random bits.",
)
@click.option("--model", is_flag=True, help="Make up results for calls and unknown opcodes, as equiv does.")
@click.option("--steps", type=click.IntRange(min=1), default=DEFAULT_STEP_LIMIT, show_default=True, help="Step limit.")
@click.option("--trace", is_flag=True, help="Show each instruction and its results on standard error.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@options.target_options
def command(
    file: str,
    name: str | None,
    settings: tuple[str, ...],
    launch: Launch | None,
    out: str | None,
    seed: int,
    choice: int,
    model: bool,
    steps: int,
    trace: bool,
    as_json: bool,
    target: TargetFlags,
) -> None:
    """Interpret a function, or launch a GPU kernel.

    A function runs with its callees. Its results, stores and effects are printed.

    With --grid and --block, launch a whole GPU kernel on the buffers and numbers of --arg. A fault exits with 1.
    """
    if launch is None and out is not None:
        raise click.UsageError("--out needs a launch: give --grid and --block")
    if launch is not None and (settings or model):
        raise click.UsageError("a launch takes its inputs from --arg, and goes with neither --set nor --model")
    source = read_source(file)
    with source.locating_errors():
        module = source.module()
        function = _chosen_function(module, name, target, launch is not None)
        if launch is not None:
            from .run_kernel import run_kernel

            find = partial(_callee, module, target)
            run_kernel(source, function, launch, find, out, steps, seed, choice, _traced if trace else None, as_json)
            return
        inputs = _inputs(function, settings)
        if model:
            run: Run = ModelledRun(function, inputs, seed, choice)
        else:
            kind = _WaveRun if function.machine.wave_size else _CpuRun
            run = kind(function, inputs, seed, choice, partial(_callee, module, target))
        run.run(steps, (lambda inst: click.echo(_traced(run, inst), err=True)) if trace else None)
    if as_json:
        click.echo(json.dumps(_report(run)))
    else:
        for line in _lines(run):
            click.echo(printable(line))


class _CpuRun(ProgramRun):
    def stores(self) -> list[Stores]:
        return [Stores({place for place in self.memory.stored_places() if not self.is_stack(place)}, self.memory, 0)]


class _WaveRun(_CpuRun):
    """Only its memory operand tells that a store goes to a GPU's stack."""

    def start(self) -> None:
        self.entry_lanes = self.active()
        self._slots: set[Place] = set()
        super().start()

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        super().store(address, value, space, active)
        if memory_operands.writes_stack_slot(self.inst) or memory_operands.passes_argument(self.inst):
            for place in filter(None, self._places(address, space, active)):
                self._slots.update((*place[:2], place[2] + offset) for offset in range(value.bits // 8))

    def is_stack(self, place: Place) -> bool:
        return place in self._slots or super().is_stack(place)


Run = ModelledRun | _CpuRun


def _callee(module: Module, target: TargetFlags, name: str) -> Function | None:
    tasks = (task for task in select_tasks(module, target, [name]) if task.document.name == name)
    return next((read_function(*task) for task in tasks), None)


class _Span(NamedTuple):
    """Neighbouring bytes that the outside sees. None is poison."""

    space: int
    lane: int | None  # of private memory
    address: int
    bytes: list[int | None]


def _spans(stores: Stores) -> list[_Span]:
    spans: list[_Span] = []
    following = None
    for place in sorted(stores.places):
        space, lane, address = place
        if place != following:
            spans.append(_Span(space, None if lane == SHARED else lane, address, []))
        spans[-1].bytes.append(stores.memory.byte(place))
        following = space, lane, address + 1
    return spans


def _changed_exec(run: Run) -> int | None:
    if not (isinstance(run, ModelledRun | _WaveRun) and run.wave_size) or run.active().lanes == run.entry_lanes.lanes:
        return None
    return cast(Concrete, run.ballot(run.active())).lanes[0]


def _report(run: Run) -> dict[str, object]:
    """What a run does not have is left out."""
    registers = {name.removeprefix("$"): _numbers(run, name, value) for name, value in run.results.items()}
    rest = {
        "exec": _changed_exec(run),
        "effects": [
            {"name": str(effect), "line": effect.line, "inputs": [value.numbers() for value in effect.values]}
            for effect in run.effects
        ],
        "stores": [
            {**span._asdict(), "period": period}
            for period, stores in enumerate(run.stores())
            for span in _spans(stores)
        ],
    }
    return {"registers": registers, **{key: value for key, value in rest.items() if value not in (None, [])}}


def _lines(run: Run) -> Iterator[str]:
    for name, value in run.results.items():
        yield f"{name} = {_spelt(value)}"
    if (mask := _changed_exec(run)) is not None:
        yield f"{run.exec_name} = {mask}"
    for number, effect in enumerate(run.effects, 1):
        yield f"effect {number}: {_spelt_effect(run, effect)}"
    periods = run.stores()
    for number, stores in enumerate(periods, 1):
        when = f" at call or barrier {number}" if number < len(periods) else ""
        for span in _spans(stores):
            owner = f" of address space {span.space}" * bool(span.space)
            owner += "" if span.lane is None else f" in lane {span.lane}"
            contents = ", ".join("poison" if byte is None else str(byte) for byte in span.bytes)
            yield f"bytes from {span.address:#x}{owner}{when} = {contents}"


def _spelt_effect(run: Run, effect: Effect) -> str:
    return f"{effect}({', '.join(map(_spelt, effect.values))}){in_lanes(run, effect.active)}"


def _chosen_function(module: Module, name: str | None, target: TargetFlags, is_launch: bool) -> Function:
    patterns = [] if name is None else [name]
    require_matches([module], patterns)
    tasks = select_tasks(module, target, patterns)
    tasks = [task for task in tasks if task.document.name == name] or tasks
    if is_launch and len(tasks) > 1:
        tasks = [task for task in tasks if task.ir.calling_convention.endswith("_kernel")] or tasks
    if len(tasks) != 1:
        raise MirError(f"{len(tasks)} functions could be meant; name one with --function")
    for warning in target_warnings(tasks):
        report("warning", warning)
    return read_function(*tasks[0])


def _inputs(function: Function, settings: tuple[str, ...]) -> Inputs:
    inputs = {}
    for setting in settings:
        register, _, values = setting.partition("=")
        name = f"${register.removeprefix('$')}"
        if function.machine.has_tables and not function.machine.registers.has(name):
            raise MirError(f"--set {setting}: {function.machine.arch} has no register {name}")
        try:
            inputs[name] = [int(value, 16 if "x" in value.lower() else 10) for value in values.split(",")]
        except ValueError:
            raise MirError(f"--set {setting}: write it as REG=1,-2,0x3") from None
    return inputs


def _numbers(run: Interpreter, name: str, value: Concrete) -> list[int | None] | int | None:
    return value.numbers(run.wave_size) if run.is_per_lane(name) else value.numbers()[0]


def _spelt(value: Concrete) -> str:
    """Lanes that all agree are shown once."""
    words = ["poison" if number is None else str(number) for number in value.numbers()]
    return words[0] if len(set(words)) == 1 else f"[{', '.join(words)}]"


def _traced(run: Interpreter, inst: Instruction) -> str:
    written = [reg for reg in inst.defs if reg.is_virtual or reg.is_physical]
    results = [f"{reg.name} = {_spelt(cast(Concrete, run.read(reg.name, run.width(reg.name, 64))))}" for reg in written]
    line = f"{inst.line:>5}  {format_instruction(inst)}"
    return printable(f"{line}  ; {', '.join(results)}" if results else line)
