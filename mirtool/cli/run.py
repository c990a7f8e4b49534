"""`mirtool run`."""

from __future__ import annotations

import json
from typing import cast

import click

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction
from mirtool.pipeline.files import require_matches, select_tasks, target_warnings
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.interpreter import DEFAULT_STEP_LIMIT, Inputs, Interpreter
from mirtool.syntax import Module, format_instruction, read_function
from mirtool.targets.selection import TargetFlags

from . import options
from .messages import printable, report
from .streams import STANDARD_STREAM, read_source


@click.command(epilog="Example: mirtool run kernel.mir --function f --set vgpr0=1,2,3")
@click.argument("file", default=STANDARD_STREAM, type=options.INPUT_PATH)
@click.option("--function", "name", metavar="NAME", help="The function to run. Needed if the file has several.")
@click.option("--set", "settings", multiple=True, metavar="REG=V[,V...]", help="An input: one value, or one per lane.")
@click.option("--seed", type=int, default=0, help="Decides the registers and the memory that nothing sets.")
@click.option("--steps", type=click.IntRange(min=1), default=DEFAULT_STEP_LIMIT, show_default=True, help="Step limit.")
@click.option("--trace", is_flag=True, help="Show each instruction and its results on standard error.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@options.target_options
def command(
    file: str,
    name: str | None,
    settings: tuple[str, ...],
    seed: int,
    steps: int,
    trace: bool,
    as_json: bool,
    target: TargetFlags,
) -> None:
    """Run a function, and print the registers that its return reads."""
    source = read_source(file)
    with source.locating_errors():
        function = _chosen_function(source.module(), name, target)
        run = Interpreter(function, _inputs(function, settings), seed)
        run.run(steps, (lambda inst: _trace(run, inst)) if trace else None)
    if as_json:
        registers = {name.removeprefix("$"): _numbers(run, name, value) for name, value in run.results.items()}
        click.echo(json.dumps({"registers": registers}))
    else:
        for name, value in run.results.items():
            click.echo(f"{printable(name)} = {_spelt(value)}")


def _chosen_function(module: Module, name: str | None, target: TargetFlags) -> Function:
    patterns = [] if name is None else [name]
    require_matches([module], patterns)
    tasks = select_tasks(module, target, patterns)
    tasks = [task for task in tasks if task.document.name == name] or tasks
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


def _trace(run: Interpreter, inst: Instruction) -> None:
    written = [reg for reg in inst.defs if reg.is_virtual or reg.is_physical]
    results = [f"{reg.name} = {_spelt(cast(Concrete, run.read(reg.name, run.width(reg.name, 64))))}" for reg in written]
    line = f"{inst.line:>5}  {format_instruction(inst)}"
    click.echo(printable(f"{line}  ; {', '.join(results)}" if results else line), err=True)
