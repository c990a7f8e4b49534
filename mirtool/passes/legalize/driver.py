"""Takes the target's steps until every instruction is legal."""

from __future__ import annotations

from collections import deque

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction
from mirtool.passes.base import Log
from mirtool.passes.dead_code import erase_if_dead
from mirtool.passes.generic.values import sources

from .policy import Action, Policy
from .registry import EXPANSIONS
from .site import KEEP, Site


class Driver:
    def __init__(self, function: Function, policy: Policy, log: Log) -> None:
        self._at = Site(function, policy)
        self._log = log
        self._pending = deque(inst for inst in function.instructions() if inst.info.is_generic)

    def run(self) -> None:
        while self._pending:
            inst = self._pending.popleft()
            if inst.placed and inst.info.is_generic and not erase_if_dead(inst):
                self._take_step(inst)

    def _take_step(self, inst: Instruction) -> None:
        at = self._at
        step = at.decide(at.query(inst))
        if step is not None and step.action is Action.LEGAL:
            return
        expansion = step and (step.expansion or EXPANSIONS.get((step.action, inst.opcode)))
        if step is None or expansion is None:
            raise self._failure(inst)
        at.move_to(inst, step)
        found = expansion(at, *sources(inst))
        if found is None:
            raise self._failure(inst)
        if found != KEEP:
            at.replace(inst, at.registers_for(found, inst))
        self._log.count(step.action.value)
        self._pending.extendleft(reversed(at.emitted))

    def _failure(self, inst: Instruction) -> MirError:
        types = ", ".join(map(str, self._at.query(inst).types))
        return inst.error(f"cannot legalize {inst.opcode} with the types {types}")
