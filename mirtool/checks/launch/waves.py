"""Gives each wave its target's `Timing`, which finds the instructions that come before their waits or no-ops."""

from __future__ import annotations

from mirtool.checks.rules import Timing, check_rules
from mirtool.execution.launch import Observer, Wave, Workgroup
from mirtool.ir import Function, Instruction


class Timings(Observer):
    def __init__(self, function: Function) -> None:
        self._rules = check_rules(function)
        self._timings: dict[tuple[int, Function], Timing] = {}

    def begin_group(self, group: Workgroup) -> None:
        self._timings.clear()

    def of(self, wave: Wave) -> Timing:
        key = wave.index, wave.function
        if key not in self._timings:
            self._timings[key] = self._rules.timing(wave.function)
        return self._timings[key]

    def instruction(self, wave: Wave, inst: Instruction) -> None:
        if found := self.of(wave).issue(inst):
            raise wave.fault(*found, next((lane for lane, is_on in enumerate(wave.active().lanes) if is_on), 0))
