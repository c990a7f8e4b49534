"""What an order of AMDGPU instructions costs once llc has finished it."""

from __future__ import annotations

from mirtool.ir import Function
from mirtool.passes.schedule.model import Model, Scheduling


class _Scheduling(Scheduling):
    def model(self, function: Function) -> Model | None:
        machine = function.machine
        if machine.generation in (11, 12) and not machine.has("gfx1250-insts"):
            from .delays import Delays

            return Delays(function)
        if machine.generation <= 9:
            from .no_ops import NoOps, may_need_no_ops

            return NoOps(function) if may_need_no_ops(function) else None
        return None


SCHEDULE = _Scheduling()
