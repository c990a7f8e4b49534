"""Checks that a function is well formed. `docs/verify.md` lists the checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from mirtool.checks.rules import check_rules
from mirtool.errors import MirError
from mirtool.ir import Function, Property
from mirtool.llvm_ir import EmbeddedModule

from .common import ToleratedError
from .flow import check_control_flow, check_physical_liveness, check_virtual_registers
from .generic import check_generic
from .header import check_header, check_properties
from .names import check_ir_references, check_names
from .operands import check_classes, check_immediates, check_memory, check_operands

__all__ = ["ToleratedError", "verify"]

Check = Callable[[Function], Iterator[MirError]]

_TEXT_CHECKS: tuple[Check, ...] = (check_header, check_names, check_memory)
_CODE_CHECKS: tuple[Check, ...] = (
    check_properties,
    check_operands,
    check_immediates,
    check_classes,
    check_generic,
    check_control_flow,
    check_virtual_registers,
    check_physical_liveness,
)


def verify(function: Function, module: EmbeddedModule | None = None, *, strict: bool = False) -> list[MirError]:
    """Every problem, in line order.

    References to LLVM IR are checked only if the file's `module` is given. `strict` adds the problems that llc lets
    pass, each as a `ToleratedError`.
    """
    checks = list(_TEXT_CHECKS)
    if module is not None:
        checks.append(partial(check_ir_references, module=module))
    problems: list[MirError] = []
    try:
        # Where instruction selection gave up, the code is left half done and is never compiled.
        if not function.has(Property.FAILED_SELECTION):
            checks += [*_CODE_CHECKS, check_rules(function).problems]
    except MirError as error:
        problems.append(error)
    for check in checks:
        try:
            problems.extend(check(function))
        except MirError as error:  # a part of the header that this family needs cannot be decoded
            problems.append(error)
    if not strict:
        problems = [problem for problem in problems if not isinstance(problem, ToleratedError)]
    distinct = {(problem.line, problem.column, problem.message): problem for problem in problems}
    return sorted(distinct.values(), key=lambda problem: (problem.line, problem.column))
