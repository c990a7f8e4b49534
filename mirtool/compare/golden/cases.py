"""Finds the test files, runs the RUN lines of each, and gives the results as JUnit XML, which CI servers display.

Nothing is written here: updates come back as text. Users store the names of golden files, so those never change.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple
from xml.etree import ElementTree

from mirtool.compare.alignment import unified_diff
from mirtool.errors import MirError
from mirtool.syntax import read_module
from mirtool.syntax.comments import strip_comments

from .generation import protected_runs, with_fresh_checks
from .matching import mismatch
from .run_lines import FileCheck, RunLine, find_run_lines, parse_command

GOLDEN_SUFFIX = ".golden.mir"

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class CaseFailedError(Exception):
    """A one-line reason, and the diff or messages that explain it."""


@dataclass
class Case:
    """One RUN line, or a file that should have had one."""

    path: str
    line: int = 0
    command: str = ""
    skipped: bool = False
    failure: str = ""
    detail: str = ""
    seconds: float = 0
    updates: dict[str, str] = field(default_factory=dict)  # the new text, by path

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class _Piped(NamedTuple):
    case: Case
    flags: FileCheck
    output: str


@dataclass(frozen=True)
class Checker:
    read: Callable[[str], str]
    opt: Callable[[str, list[str]], str]  # from a test's path and the arguments to the output
    update: bool

    def check(self, path: str) -> list[Case]:
        whole, text = Case(path), ""
        with _recording(whole):
            text = self.read(path)
            if not (run_lines := find_run_lines(text)) and os.path.exists(golden_path(path, 1)):
                raise MirError("this file has a golden file, but no RUN line")
        if whole.failure:
            return [whole]
        cases = [Case(path, run.line, run.text, skipped=run.is_for_llc) for run in run_lines]
        commands = []
        for case in cases:
            if not case.skipped:
                with _recording(case):
                    commands.append((case, parse_command(case.command, path)))
        # A malformed line leaves it open which golden file or prefix belongs to which of the others.
        if malformed := [case for case in cases if case.failure]:
            return malformed
        goldens = 0
        piped = []
        for case, command in commands:
            goldens += command.filecheck is None
            with _recording(case):
                output = "".join(strip_comments(self.opt(path, command.arguments))).removeprefix("\ufeff")
                if command.filecheck is None:
                    self._compare(case, golden_path(path, goldens), output)
                else:
                    piped.append(_Piped(case, command.filecheck, output))
        if piped:
            others = [run for run in run_lines if run.is_for_llc]
            self._match(path, text, piped, others, is_complete=len(piped) + goldens == len(commands))
        return cases

    def _compare(self, case: Case, golden: str, output: str) -> None:
        """A golden file that is still right stays as it is, with its comments and its numbering."""
        expected = ""
        try:
            if not os.path.exists(golden):
                raise MirError(f"{golden} is missing; --update writes it")
            if diff := _difference(golden, expected := self.read(golden), output):
                raise CaseFailedError(f"the output differs from {golden}", diff)
        except (MirError, CaseFailedError) as failure:
            if not self.update:
                raise
            if _has_comments(expected):
                reason = f"--update would lose the comments in {golden}; correct that file by hand, or delete it"
                detail = failure.args[1] if isinstance(failure, CaseFailedError) else f"{failure}\n"
                raise CaseFailedError(reason, detail) from None
            case.updates[golden] = output

    def _match(self, path: str, text: str, piped: list[_Piped], others: list[RunLine], is_complete: bool) -> None:
        """CHECK lines can be regenerated only if every run that shares them gave its output."""
        protected = protected_runs(text, [flags for _, flags, _ in piped], others)
        free = [each for position, each in enumerate(piped) if is_complete and position not in protected]
        runs = [(flags, output) for _, flags, output in free]
        checked = text
        if self.update and free:
            with _recording(free[0].case):
                checked = with_fresh_checks(text, runs)
            if free[0].case.failure:
                return
        for position, (case, flags, output) in enumerate(piped):
            with _recording(case):
                if messages := mismatch(flags, path, checked, output):
                    if position in protected:  # the file stays, so the message must give its present lines
                        messages = mismatch(flags, path, text, output) or messages
                        messages += f"note: --update leaves these lines alone: {protected[position]}\n"
                    raise CaseFailedError("the output does not match the CHECK lines", messages)
        if checked != text and not any(case.failure for case, _, _ in piped):
            free[0].case.updates[path] = checked
        elif failed := [case for case, _, _ in free if case.failure]:
            with suppress(MirError):
                fresh = with_fresh_checks(text, runs)
                failed[-1].detail += unified_diff([text], [fresh], path, f"{path}\tafter --update")


def _has_comments(golden: str) -> bool:
    """`--update` writes none, so they are the user's."""
    try:
        return "".join(strip_comments(golden)) != golden
    except MirError:
        return bool(re.search(r"^[ \t]*[#;]", golden, re.M))


def _difference(golden: str, expected: str, output: str) -> str:
    if expected == output:
        return ""
    from mirtool.compare.structure.modules import structural_diff

    try:
        return structural_diff(read_module(expected), read_module(output), golden, "output")
    except MirError as error:
        raise MirError(f"cannot compare with {golden}: {error}") from None


@contextmanager
def _recording(case: Case) -> Iterator[None]:
    start = perf_counter()
    try:
        yield
    except MirError as error:
        case.failure = str(error)
    except CaseFailedError as failure:
        case.failure, case.detail = failure.args
    finally:
        case.seconds += perf_counter() - start


def golden_path(test: str, number: int) -> str:
    """`number` counts, from 1, the test's RUN lines that have a golden file."""
    stem = test.removesuffix(".mir")
    if number == 1:
        return stem + GOLDEN_SUFFIX
    if os.path.exists(rival := f"{stem}.{number}.mir"):
        raise MirError(f"this RUN line's golden file would also be that of {rival}; rename one of the tests")
    return f"{stem}.{number}{GOLDEN_SUFFIX}"


def find_files(paths: Sequence[str]) -> list[str]:
    """Each file once. Golden files are left out even if named, so that `*.mir` works."""
    found: dict[str, str] = {}
    for path in paths:
        for file in _walk(path) if os.path.isdir(path) else [path]:
            if not file.endswith(GOLDEN_SUFFIX):
                found.setdefault(os.path.abspath(file), file)
    return list(found.values())


def _walk(top: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top, onerror=_refuse):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".mir"))


def _refuse(error: OSError) -> None:
    raise MirError(f"cannot read the folder {error.filename}: {error.strerror}")


def junit_xml(cases: Sequence[Case]) -> str:
    totals = {
        "tests": str(len(cases)),
        "failures": str(sum(bool(case.failure) for case in cases)),
        "errors": "0",
        "skipped": str(sum(case.skipped for case in cases)),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="mirtool check")
    for case in cases:
        place = {"classname": case.path, "name": case.place, "file": case.path, "line": str(case.line)}
        element = ElementTree.SubElement(suite, "testcase", place, time=f"{case.seconds:.3f}")
        if case.failure:
            failure = ElementTree.SubElement(element, "failure", message=case.failure)
            failure.text = f"RUN: {case.command}\n{case.detail}" if case.command else case.detail
        elif case.skipped:
            ElementTree.SubElement(element, "skipped", message="this RUN line is for llc")
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(root, encoding="unicode", xml_declaration=True)) + "\n"
