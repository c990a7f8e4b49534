"""A whole file: parse it, run passes on it, print it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mirtool.errors import MirError, suggestion
from mirtool.ir import Function
from mirtool.pipeline.files import FileRun, run_files, select_tasks, target_warnings
from mirtool.pipeline.plugins import require_well_formed
from mirtool.pipeline.registry import Loaded, load_passes, parse_passes
from mirtool.pipeline.runner import Pipeline, require_subject
from mirtool.syntax import Module, print_function, read_function, read_module
from mirtool.syntax.ir_input import is_llvm_ir, read_to_translate
from mirtool.syntax.other_formats import not_mir
from mirtool.targets.selection import TargetFlags
from mirtool.transform.base import Note, Pass

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from mirtool.execution.kernel import Argument


def parse(text: str | bytes, *, triple: str = "", cpu: str = "", features: str = "") -> MirFile:
    """Read MIR, or LLVM IR for the pass `translate`. Raises `MirError`.

    The keywords act as `--mtriple`, `--mcpu` and `--mattr` do.
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"parse takes MIR as str or bytes, not {type(text).__name__}; for a path, use its read_bytes()")
    decoded = text.decode(errors="surrogateescape") if isinstance(text, bytes) else text
    return MirFile(decoded, TargetFlags(triple, cpu, features))


class MirFile:
    """Made by `parse`. `str` and `bytes` print it; what was not changed comes back byte for byte."""

    def __init__(self, text: str, target: TargetFlags) -> None:
        self._target = target
        self._is_ir = is_llvm_ir(text)
        self._module = Module([text]) if self._is_ir else read_module(text)
        self._tasks = {task.document.name: task for task in select_tasks(self._module, target)}
        self._parsed: dict[str, Function] = {}

    def __repr__(self) -> str:
        return f"<MirFile of {', '.join(self._tasks) or 'no functions'}>"

    def __str__(self) -> str:
        for function in self._parsed.values():
            function.registers.release_debug_uses()
        texts = {name: print_function(function) for name, function in self._parsed.items()}
        return "".join(FileRun(self._module, []).pieces(texts))

    def __bytes__(self) -> bytes:
        return str(self).encode(errors="surrogateescape")

    @property
    def functions(self) -> list[Function]:
        """Every function, in the file's order. Changing one changes this file."""
        self._require_mir()
        return [self.function(name) for name in self._tasks]

    def function(self, name: str) -> Function:
        """One function; the others are not parsed. Raises `MirError` if it is missing or malformed."""
        self._require_mir()
        if name not in self._tasks:
            raise MirError(f"no function is named '{name}'{suggestion(name, self._tasks)}")
        if name not in self._parsed:
            self._parsed[name] = read_function(*self._tasks[name])
        return self._parsed[name]

    def verify(self, *, strict: bool = False) -> list[MirError]:
        """Every problem that `mirtool verify` finds in the file as it now prints. `strict` adds its warnings."""
        from mirtool.checks.verifier import verify

        self._require_mir()
        problems: list[MirError] = []
        for task in select_tasks(read_module(str(self)), self._target):
            try:
                problems += verify(read_function(*task), task.ir.module, strict=strict)
            except MirError as error:  # a syntax error hides the other problems of its function
                problems.append(error)
        return problems

    def launch(
        self,
        *arguments: Argument,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        lds: int | None = None,
        function: str | None = None,
        steps: int = 1_000_000,
    ) -> dict[int, NDArray[Any]]:
        """Launch a GPU kernel, as `mirtool run --grid` does, and return each array's final contents by its position.

        The given arrays do not change. Raises `LaunchFault` for a finding, and `MirError` if the launch does not fit.
        """
        from mirtool.checks.launch import checked_launch
        from mirtool.execution.kernel import Launch, is_kernel

        kernels = list(filter(is_kernel, self.functions)) if function is None else [self.function(function)]
        if len(kernels) != 1:
            raise MirError(f"the file has {len(kernels)} kernels; name one with `function`")
        sizes = [tuple(each) if isinstance(each, Iterable) else (each,) for each in (grid, block)]
        given = Launch(sizes[0], sizes[1], lds, arguments)
        return checked_launch(kernels[0], given, steps=steps, find=self._callee).buffers

    def equiv(
        self,
        after: MirFile,
        *arguments: Argument,
        grid: int | Sequence[int] = (),
        block: int | Sequence[int] = (),
        lds: int | None = None,
        function: str | None = None,
        seed: int = 0,
    ) -> tuple[str, str]:
        """Check one function of `after` against this file's, as `mirtool equiv` does: the verdict and its detail.

        The arguments and sizes are those of `launch`; without them a kernel's launch is made up.
        """
        from mirtool.checks.equivalence import compare
        from mirtool.execution.kernel import Launch

        self._require_mir()
        if function is None and len(self._tasks) != 1:
            raise MirError(f"the file has {len(self._tasks)} functions; name one with `function`")
        name = next(iter(self._tasks)) if function is None else function
        sizes = [tuple(each) if isinstance(each, Iterable) else (each,) for each in (grid, block)]
        given = Launch(sizes[0], sizes[1], lds, arguments) if arguments or any(sizes) or lds is not None else None
        verdict = compare(self.function(name), after.function(name), seed, launch=given)
        return verdict.kind, verdict.detail

    def _callee(self, name: str) -> Function | None:
        return self.function(name) if name in self._tasks else None

    def _require_mir(self) -> None:
        if self._is_ir:
            raise not_mir(self._module.text, 1)

    def run(
        self,
        *passes: str | Pass,
        load: Iterable[str | os.PathLike[str]] = (),
        verify_each: bool = False,
        equiv: bool = False,
        strict: bool = True,
    ) -> Result:
        """Run passes on a copy, as `mirtool opt -j 1` does. A string is written as for `--passes`.

        Raises `MirError`, also for the first finding of `verify_each` or `equiv` and, if `strict`, for a function
        that `equiv` leaves unchecked.
        """
        if isinstance(load, str):
            raise TypeError("`load` takes a list of paths")
        loaded = load_passes(os.fspath(path) for path in load)
        configured = tuple(one for given in passes for one in _configured(given, loaded))
        pipeline = Pipeline(configured, verify_each=verify_each, equiv=equiv, strict=strict)
        module = (read_to_translate if pipeline.translates else read_module)(str(self))
        run = FileRun(module, select_tasks(module, self._target))
        require_subject(pipeline, run.tasks)
        run_files(pipeline, [run], jobs=1)
        unchecked = [doubt for outcome in run.outcomes.values() for doubt in outcome.unchecked]
        if error := run.error or next(iter(run.findings + unchecked), None):
            raise error
        counts: Counter[tuple[str, str]] = Counter()
        for outcome in run.outcomes.values():
            for step in outcome.steps:
                counts.update({(step.name, rule): count for rule, count in step.counts.items() if count})
        notes = [*(Note(0, warning) for warning in target_warnings(run.tasks)), *run.notes]
        return Result(MirFile("".join(run.pieces()), self._target), dict(counts), tuple(notes))


def _configured(given: str | Pass, loaded: Loaded) -> tuple[Pass, ...]:
    if isinstance(given, str):
        return parse_passes(given, loaded)
    if not isinstance(given, Pass):
        raise TypeError(f"a pass is given as a string or as an instance of Pass, not as {given!r}")
    require_well_formed(type(given), "cannot run this pass")
    return (given,)


@dataclass(frozen=True)
class Result:
    """What `MirFile.run` gives back."""

    file: MirFile
    counts: dict[tuple[str, str], int]
    """How often each (pass, rule) fired."""
    notes: tuple[tuple[int, str], ...]
    """What `opt` would say on standard error, as (line, message). Line 0 is the whole file."""
