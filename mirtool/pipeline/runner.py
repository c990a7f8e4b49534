"""Takes one function from text to text: parse it, run the passes (or format it), print it.

A prerequisite that a pass lacks runs first. `--verify-each` and `--equiv` check around every pass, so that the input or
the guilty pass can be named. The checkers are imported only by a run that uses them.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Function, IrFunction, Property
from mirtool.machine import Machine
from mirtool.syntax import Document, print_function, read_function
from mirtool.target import example_flags
from mirtool.transform.base import DeclinedError, Log, Note, Pass

from .registry import PROVIDERS, is_built_in, pass_class

# Verifying all input would take longer than the passes. So it is done only once one has tripped over something.
_STUMBLES = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
# A collection amid a long function would walk all of it and free nothing: 9% of `regalloc-fast` on Lua.
_MOST_NEW_OBJECTS = 5_000_000
_DESCRIPTIONS = {
    Property.SSA: "SSA form",
    Property.NO_PHIS: "code without PHIs",
    Property.NO_VIRTUAL_REGISTERS: "allocated registers",
    Property.TWO_ADDRESS: "code in two-address form",
    Property.LEGALIZED: "legalized code",
    Property.TRACKS_LIVENESS: "`tracksRegLiveness: true`",
}


class Pipeline(NamedTuple):
    passes: tuple[Pass, ...] = ()
    keep_each: bool = False  # keep the function's text after every pass
    verify_each: bool = False
    equiv: bool = False
    strict: bool = True  # what `equiv` leaves unchecked is an error, not a note
    formatting: Formatting | None = None  # in the place of passes

    @property
    def translates(self) -> bool:
        """Whether it starts from LLVM IR."""
        return bool(self.passes) and self.passes[0].name == "translate"


class Task(NamedTuple):
    """All that a worker needs to know about one function."""

    document: Document
    machine: Machine
    ir: IrFunction


@dataclass
class Step:
    """One pass on one function."""

    name: str
    position: int  # in the pipeline; a prerequisite has that of the pass that needed it
    is_prerequisite: bool
    seconds: float = 0
    counts: dict[str, int] = field(default_factory=dict)
    text: str | None = None
    verdict: str | None = None  # of `equiv`, if the pass changed anything


@dataclass
class Outcome:
    text: str = ""
    steps: list[Step] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    error: MirError | None = None
    findings: list[MirError] = field(default_factory=list)  # of the checks after each pass
    unchecked: list[MirError] = field(default_factory=list)  # later passes still run, as one of them may be refuted


def require_subject(pipeline: Pipeline, tasks: Iterable[Task]) -> None:
    """A check of no function would pass whatever the passes do."""
    if pipeline.equiv and not any(tasks):
        raise MirError("the input has no machine function, so there is nothing to compare")


def run_task(pipeline: Pipeline, task: Task) -> Outcome:
    """An error comes back in the outcome, so that it reaches the user in the file's order."""
    outcome = Outcome(task.document.text)
    thresholds = gc.get_threshold()
    if not pipeline.equiv:
        gc.set_threshold(_MOST_NEW_OBJECTS)
    try:
        if pipeline.formatting is not None:
            return Outcome(pipeline.formatting.apply(task.document, task.machine))
        function = read_function(*task)
        if pipeline.passes:
            _require_definitions(function)
        form = FormCheck(function) if pipeline.verify_each else None
        for position, wanted in enumerate(pipeline.passes):
            for running in _with_prerequisites(wanted, function, outcome):
                step = Step(running.name, position, is_prerequisite=running is not wanted)
                outcome.steps.append(step)
                if running.may_decline:
                    outcome.text = print_function(function)
                _run_pass(running, task.document, function, step, outcome)
                if form is not None:
                    print_function(function)  # brings the header up to date
                    form.check(f"after {step.name}")
                if pipeline.keep_each or pipeline.equiv:
                    _inspect(pipeline, task.document, function, step, outcome)
        outcome.text = print_function(function)
        if all(is_built_in(type(ran)) for ran in pipeline.passes):  # a user's pass may have kept a part of it
            function.discard()
    except DeclinedError as refusal:
        outcome.notes.append(Note(refusal.line, f"{refusal.message}; the function is left for llc"))
    except MirError as error:
        outcome.error = error
    except CheckFailedError as failure:
        outcome.findings = failure.findings
    finally:
        gc.set_threshold(*thresholds)
    return outcome


def prepare(wanted: Pass, function: Function) -> None:
    """Run the prerequisites of a built-in pass, but not the pass itself."""
    _require_definitions(function)
    for running in _with_prerequisites(wanted, function, Outcome()):
        if running is not wanted:
            running.run(function, Log())
            function.registers.release_debug_uses()


def _run_pass(running: Pass, document: Document, function: Function, step: Step, outcome: Outcome) -> None:
    log, start = Log(), perf_counter()
    if is_built_in(type(running)):
        try:
            running.run(function, log)
        except _STUMBLES:
            _require_well_formed(read_function(document, function.machine, function.ir))
            raise
    else:
        from .plugins import run_user_pass

        run_user_pass(running, function, log, document)
    function.registers.release_debug_uses()
    step.seconds, step.counts = perf_counter() - start, dict(log.counts)
    outcome.notes += log.notes


def _inspect(pipeline: Pipeline, document: Document, function: Function, step: Step, outcome: Outcome) -> None:
    before, outcome.text = outcome.text, print_function(function)
    if pipeline.keep_each:
        step.text = outcome.text
    if pipeline.equiv and outcome.text != before:
        step.verdict, detail = check_meaning(function, document, before, outcome.text, step.name)
        if step.verdict == "unchecked":
            message = f"'{function.name}' is unchecked after {step.name}: {detail}"
            if pipeline.strict:
                outcome.unchecked.append(function.error(message))
            else:
                outcome.notes.append(Note(function.header.line_of("name"), message))


def _with_prerequisites(wanted: Pass, function: Function, outcome: Outcome) -> Iterator[Pass]:
    """Lazily, because what is still missing depends on what the passes before it did."""
    _require_target(wanted, function)
    if not (function.blocks or wanted.writes_bodies):
        return
    for need in wanted.needs:
        if function.has(need):
            continue
        if need not in PROVIDERS:
            raise _unmet(wanted, need, function, [step.name for step in outcome.steps])
        provider = pass_class(PROVIDERS[need])()
        outcome.notes.append(Note(0, f"running {provider.name} first: {wanted.name} needs {_described(need)}"))
        yield from _with_prerequisites(provider, function, outcome)
    yield wanted


def _described(need: Property) -> str:
    return _DESCRIPTIONS.get(need, f"`{need.value}: true`")


def _require_target(wanted: Pass, function: Function) -> None:
    machine = function.machine
    if wanted.targets is None or wanted.covers(machine):
        return
    if not machine.triple:
        example = example_flags(wanted.targets)
        raise function.error(f"{wanted.name} needs a target, and the file names none; give one, as in {example}")
    raise function.error(f"{wanted.name} works on {', '.join(wanted.targets)}, not on '{machine.triple}'")


def _unmet(wanted: Pass, need: Property, function: Function, earlier: list[str]) -> MirError:
    message = f"{wanted.name} needs {_described(need)}"
    if need is Property.SSA:
        if "phi-elim" in earlier:
            return function.error(f"{message}, which phi-elim has ended; put {wanted.name} earlier in the list")
        if inst := function.ssa_violation():
            return inst.error(f"{message}, but this writes a register for a second time, or only a part of one")
    return MirError(f"{message}, which '{function.name}' does not have", function.header.line_of(need.value))


def _require_definitions(function: Function) -> None:
    """Where liveness is tracked, LLVM too refuses to read a register that nothing writes."""
    for name in function.registers.undefined():
        readers = function.registers.uses(name)
        is_read = any(use.name == name and use.reads for inst in readers for use in inst.uses)
        if is_read and function.has(Property.TRACKS_LIVENESS) and not function.has(Property.FAILS_VERIFICATION):
            raise function.registers.error(name, f"virtual register {name} is never defined")


class CheckFailedError(Exception):
    """A check found something. The input was usable, so this is no `MirError`."""

    def __init__(self, findings: list[MirError]) -> None:
        super().__init__(findings)
        self.findings = findings


class FormCheck:
    """Checks the input at once. Passes are held to the strict rules too, unless the input already breaks them."""

    def __init__(self, function: Function) -> None:
        from mirtool.checks.verifier import verify

        strict = not verify(function, strict=True)
        self._problems = partial(verify, function, strict=strict)
        if not strict:
            self.check("in the input")

    def check(self, when: str) -> None:
        if problems := self._problems():
            raise CheckFailedError(
                [MirError(f"{when}: {found.message}", found.line, found.column) for found in problems]
            )


def _require_well_formed(function: Function) -> None:
    """Raises the first problem that the verifier finds."""
    from mirtool.checks.verifier import verify

    if problems := verify(function):
        raise problems[0]


def check_meaning(function: Function, document: Document, before: str, after: str, name: str) -> tuple[str, str]:
    """Compare two texts of `function`, so that the printer is checked too. Returns the verdict and its detail."""
    from mirtool.checks.equivalence import compare, shell_command

    old, new = (read_function(replace(document, text=text), function.machine, function.ir) for text in (before, after))
    verdict = compare(old, new)
    if verdict.kind == "differs":
        message = f"{name} changed the meaning of '{function.name}': {verdict.detail}"
        if verdict.launch:
            message += f"\nfor the launch that shows it, give `mirtool equiv` the files from before and after {name}"
        elif verdict.run_arguments:
            command = f"mirtool run FILE {shell_command(verdict.run_arguments)}"
            message += f"\nto see it, run this before and after {name}: {command}"
        raise CheckFailedError([function.error(message)])
    return verdict.kind, verdict.detail


class Formatting(NamedTuple):
    simplify: bool = False
    renumber: bool = False

    def apply(self, document: Document, machine: Machine) -> str:
        from mirtool.analysis.flags import repair_flags

        function = read_function(document)  # without tables, so that the spelling is the same for any target
        repair_flags(function, machine.registers)
        if self.simplify:
            from mirtool.syntax.simplify import simplify

            simplify(function, machine, keep_numbers=not self.renumber)
        text = print_function(function, afresh=True)
        if self.renumber:
            from mirtool.syntax.renumber import renumber

            text = renumber(document, text)
        return text
