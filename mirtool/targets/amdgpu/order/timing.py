"""Follows one running wave: what it has in flight, and which of its results are still too fresh to use.

Code is asked for its waits and its no-ops only once it is allocated and has final waits, and no fence is left.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mirtool.checks.rules import Timing
from mirtool.ir import Function, Instruction

from . import instructions as kinds
from .hazards import Recent, WaitStates
from .pairing import at
from .waits import LOADS, Counters, InFlight, Queue, awaits_llc, has_data_waits, is_counter_wait

_IN_ORDER_LOADS = Queue(LOADS, True)


class _Code:
    """What all the waves share."""

    def __init__(self, function: Function) -> None:
        self.is_legalized = any(map(is_counter_wait, function.instructions())) and not any(
            inst.opcode == "ATOMIC_FENCE" for inst in function.instructions()
        )
        self.has_waits = has_data_waits(function) and not awaits_llc(function)
        has_transfers = any(map(kinds.loads_into_lds, function.instructions()))
        self.counters = Counters(function) if self.has_waits or has_transfers else None
        self.states = WaitStates(function) if self.has_waits else None


@dataclass
class _Transfer:
    """A load into LDS."""

    end: Callable[[], None]
    loads_since: int = 0
    marks_since: int = 0


class WaveTiming(Timing):
    def __init__(self, function: Function) -> None:
        self._code = code = function.analysis(_Code)
        self.has_fences = not code.is_legalized
        self._in_flight: InFlight = {}
        self._recent: Recent = {}
        self._transfers: list[_Transfer] = []

    def defers(self, inst: Instruction, end: Callable[[], None]) -> bool:
        if not kinds.loads_into_lds(inst):
            return False
        if not (kinds.is_async(inst) or self._code.has_waits):
            return False  # llc will place its wait
        self._transfers.append(_Transfer(end))
        return True

    def issue(self, inst: Instruction) -> tuple[str, str] | None:
        counters, states = self._code.counters, self._code.states
        if counters is None:
            return None
        found = None if states is None else self._too_early(counters, inst) or self._too_near(states, inst)
        self._in_flight = counters.step(self._in_flight, inst)
        if states is not None:
            self._recent = states.step(self._recent, inst)
        if self._transfers:
            self._age_transfers(counters, inst)
        return found

    def _too_early(self, counters: Counters, inst: Instruction) -> tuple[str, str] | None:
        for access, reg, _ in counters.too_early(self._in_flight, inst):
            if access is not None and not kinds.is_unknown(access):
                verb = "overwrites" if reg.is_def else "reads"
                return "wait", f"{inst.opcode} {verb} {reg.name} with no wait for {at(access)}"
        return None

    def _too_near(self, states: WaitStates, inst: Instruction) -> tuple[str, str] | None:
        for need in states.needs(self._recent, inst):
            if need.is_certain and need.found < need.states:
                pair = f"after {at(need.producer)} to use {need.register}"
                return "hazard", f"{inst.opcode} needs {need.states} wait states {pair}, and has {need.found}"
        return None

    def _age_transfers(self, counters: Counters, inst: Instruction) -> None:
        left = []
        for transfer in self._transfers:
            transfer.loads_since += _IN_ORDER_LOADS in counters.queues(inst)
            transfer.marks_since += inst.opcode == "ASYNCMARK"
            if self._ends(transfer, counters, inst):
                transfer.end()
            else:
                left.append(transfer)
        self._transfers = left

    def _ends(self, transfer: _Transfer, counters: Counters, inst: Instruction) -> bool:
        if inst.opcode == "WAIT_ASYNCMARK":
            return transfer.marks_since > (kinds.number(inst.operands[0]) or 0)
        limit = counters.limits(inst).get(LOADS)
        return limit is not None and transfer.loads_since >= limit
