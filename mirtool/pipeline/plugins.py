"""Finds users' passes, in `--load` files and installed packages, and runs them.

Whatever their code raises becomes an error that names their line. Nothing is remembered from one run to the next.
"""

from __future__ import annotations

import dataclasses
import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mirtool.errors import MirError
from mirtool.ir import Function, Imm, Operand, Property, TypedInt
from mirtool.syntax import Document, print_function, read_function
from mirtool.target import TARGET_NAMES
from mirtool.transform.base import PLACE, Log, Note, Pass

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "mirtool.passes"

_LOADED_MODULE = "_mirtool_loaded"
_NAME = re.compile(r"\w[\w.-]*")
_DECLARATIONS = ("name", "targets", "needs", "rules", "llc_places")


def passes_in_file(path: str) -> list[type[Pass]]:
    """Runs the file afresh. A pass is a subclass of `Pass` that the file defines and gives a `name`."""
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise MirError(f"cannot load {path}: {error.strerror}") from None
    module = ModuleType(_LOADED_MODULE)
    module.__file__ = os.path.abspath(path)
    sys.modules[_LOADED_MODULE] = module  # `dataclass` looks there
    try:
        with running_user_code(f"cannot load {path}", _LOADED_MODULE):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.modules.pop(_LOADED_MODULE, None)
    classes = dict.fromkeys(value for value in vars(module).values() if isinstance(value, type))
    kinds = [kind for kind in classes if issubclass(kind, Pass) and kind.__module__ == _LOADED_MODULE]
    kinds = [kind for kind in kinds if "name" in vars(kind)]
    if not kinds:
        raise MirError(f"cannot load {path}: it defines no subclass of mirtool.Pass that has a `name`")
    for kind in kinds:
        require_well_formed(kind, f"cannot load {path}")
        _pickle_by_path(kind, path)
    return kinds


def _pickle_by_path(kind: type[Pass], path: str) -> None:
    """A worker that is not forked cannot import the class, so it loads the file for itself."""

    def reduce(self: Pass) -> tuple[Any, ...]:
        return _blank_instance, (path, self.name), vars(self)

    kind.__reduce__ = reduce  # type: ignore[method-assign, assignment]


def _blank_instance(path: str, name: str) -> Pass:
    return object.__new__(next(kind for kind in passes_in_file(path) if kind.name == name))


def installed_names() -> list[str]:
    return sorted({entry.name for entry in _entry_points()})


def installed_pass(name: str) -> type[Pass] | None:
    entries = {entry.value: entry for entry in _entry_points() if entry.name == name}
    if not entries:
        return None
    failure = f"cannot load the installed pass '{name}'"
    if len(entries) > 1:
        raise MirError(f"{failure}: {' and '.join(sorted(entries))} both have that name")
    [entry] = entries.values()
    with running_user_code(failure, entry.value.partition(":")[0].strip()):
        kind = entry.load()
    if not (isinstance(kind, type) and issubclass(kind, Pass)):
        raise MirError(f"{failure}: {entry.value} is not a subclass of mirtool.Pass")
    require_well_formed(kind, failure)
    if kind.name != name:
        raise MirError(f"{failure}: {entry.value} calls itself '{kind.name}'")
    return kind


def _entry_points() -> Iterable[EntryPoint]:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def require_well_formed(kind: type[Pass], failure: str) -> None:
    if fault := _fault(kind):
        raise MirError(f"{failure}: class {kind.__name__} {fault}")


def _fault(kind: type[Pass]) -> str | None:
    name = getattr(kind, "name", None)
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        return "needs a `name` of letters, digits and dashes"
    if kind.run is Pass.run:
        return "needs a method `run(self, function, log)`"
    if kind.targets is not None and not (_holds(kind.targets, str) and set(kind.targets) <= set(TARGET_NAMES)):
        return f"needs `targets` to be None, or a tuple drawn from {', '.join(TARGET_NAMES)}"
    if not _holds(kind.needs, Property):
        return "needs `needs` to be a tuple of mirtool.Property"
    if not _holds(kind.rules, str):
        return "needs `rules` to be a tuple of strings"
    if not (_holds(kind.llc_places, str) and all(map(PLACE.fullmatch, kind.llc_places))):
        return 'needs `llc_places` to be a tuple of strings such as "before machine-cse" or "after machine-cp,1"'
    for field in dataclasses.fields(kind):
        if field.name in _DECLARATIONS:
            return f"must set `{field.name}` without an annotation, which would make it an option"
        if field.name != "disabled" and type(field.default) not in (bool, int, float, str):
            return f"needs a bool, int, float or str as the default of its option `{field.name}`"
    for option, annotation in inspect.get_annotations(kind).items():
        if option not in (*kind.__dataclass_fields__, *_DECLARATIONS) and "ClassVar" not in str(annotation):
            return f"needs `@dataclass(frozen=True)` for `{option}` to be an option"
    return None


def _holds(items: object, wanted: type) -> bool:
    return isinstance(items, tuple | list) and all(isinstance(item, wanted) for item in items)


@contextmanager
def running_user_code(failure: str, module: str, function: Function | None = None) -> Iterator[None]:
    """`module` is the name of the user's module. What it prints goes to standard error, clear of the MIR."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        place, source = _users_line(error, module)
        message = f"{failure}{place}: {_summary(error)}" + (f"\n    {source}" if source else "")
        if function is not None and isinstance(error, MirError) and error.line:
            raise MirError(message, error.line, error.column) from error
        raise (MirError(message) if function is None else function.error(message)) from error


def _summary(error: BaseException) -> str:
    if isinstance(error, MirError):
        return error.message
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def _users_line(error: BaseException, module: str) -> tuple[str, str]:
    """The innermost place in the user's package, and its source; a library that they called is not to blame."""
    if isinstance(error, SyntaxError) and error.lineno and not (error.filename or "<").startswith("<"):
        return f" at {error.filename}:{error.lineno}", (error.text or "").strip()
    package = module.partition(".")[0]
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            path = frame.f_code.co_filename
            linecache.checkcache(path)
            return f" at {path}:{line}", linecache.getline(path, line).strip()
    return "", ""


def run_user_pass(running: Pass, function: Function, log: Log, document: Document) -> None:
    """Also reads the result back, so that operands which make no MIR are blamed on the pass that made them."""
    version = function.version
    with running_user_code(f"pass '{running.name}' failed on '{function.name}'", running.run.__module__, function):
        running.run(function, log)
        log.notes[:] = [Note(int(line), str(message)) for line, message in log.notes]
        if not all(isinstance(rule, str) for rule in log.counts):
            raise TypeError("log.count takes a rule's name")
    if function.version == version:
        return
    try:
        _require_operands(function)
        function.registers.release_debug_uses()
        read_function(replace(document, text=print_function(function)), function.machine, function.ir)
    except Exception as error:
        message = f"pass '{running.name}' left '{function.name}' as something that is not MIR: {_summary(error)}"
        raise function.error(message) from error


def _require_operands(function: Function) -> None:
    """A stray string may print as good MIR, while later passes overlook the register that it names."""
    for inst in function.instructions():
        if inst.text is None:
            for operand in inst.operands:
                is_bad_number = isinstance(operand, Imm | TypedInt) and type(operand.value) is not int
                if is_bad_number or not isinstance(operand, Operand):
                    raise MirError(f"{operand!r} is no operand for {inst.opcode}; give a Reg, or an Imm of an int")
