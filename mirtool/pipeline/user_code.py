"""Runs code that users wrote, and turns whatever it raises into an error that names their line."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace

from mirtool.errors import MirError
from mirtool.ir import Function, Imm, Operand, TypedInt
from mirtool.syntax import Document, print_function, read_function
from mirtool.transform.base import Log, Note, Pass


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
