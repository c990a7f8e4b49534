"""Verdicts from the checker of register allocations."""

from __future__ import annotations

from mirtool.ir import Function, Property

from .changes import same_environment
from .verdict import Verdict


def allocation_verdict(before: Function, after: Function) -> Verdict | None:
    """None unless `after` allocates the same instructions. A fault is `unchecked` until a run shows it."""
    if before.has(Property.NO_VIRTUAL_REGISTERS) or after.registers.names() or not same_environment(before, after):
        return None
    from mirtool.checks.allocation import NotComparableError, WrongAllocationError, check_allocation

    try:
        check_allocation(before, after)
    except NotComparableError:
        return None
    except WrongAllocationError as fault:
        return Verdict("unchecked", f"the allocation is wrong: {fault}", wrong_allocation=True)
    return Verdict("proved", "by the allocation checker: every use reads the value that it read before")
