"""Chooses the registers of one step. It changes no code, so a choice that fails can be made again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from mirtool.ir import Function

from .footprints import Footprints, Timeline
from .homes import Homes, Value
from .steps import Demand, Step


@dataclass
class Chooser:
    function: Function
    footprints: Footprints
    homes: Homes
    timeline: Timeline
    residents: Mapping[str, Value]
    use_hints: bool

    def order(self, name: str) -> dict[str, int]:
        return self.footprints.orders[self.function.registers.classes[name]]

    def choose(self, step: Step, number: int) -> None:
        """Set each demand's register. Values stay where they are unless that leaves another operand without one."""
        if self._attempt(step, number, keep=True) is None:
            return
        if (unmet := self._attempt(step, number, keep=False)) is not None:
            class_name = self.function.registers.classes[unmet.name]
            inst = step.members[0]
            what = "inline assembly" if inst.opcode.startswith("INLINEASM") else inst.opcode
            raise inst.error(f"ran out of registers: {what} leaves none of class {class_name} for {unmet.name}")

    def _attempt(self, step: Step, number: int, keep: bool) -> Demand | None:
        """Return the demand that could not be met, if any."""
        held_in = held_out = 0  # by values that would have to be evicted
        for name, value in self.residents.items():
            held_in |= value.footprint
            if _outlives(step, name):
                held_out |= value.footprint

        def urgency(demand: Demand) -> tuple[bool, bool, int, bool]:
            stays = keep and demand.reads and demand.name in self.residents
            return not stays, keep and not demand.on_entry, len(self.order(demand.name)), not demand.writes

        demands = step.demands
        for demand in demands:
            demand.register = ""
        taken_in, taken_out = step.fixed_in, step.fixed_out
        for demand in sorted(demands, key=urgency):
            barred = (taken_in if demand.on_entry else 0) | (taken_out if demand.writes else 0)
            resident = self.residents.get(demand.name) if keep and demand.reads else None
            if resident is not None and not resident.footprint & barred:
                demand.register = resident.register
            else:
                held = held_in if demand.on_entry else held_out
                demand.register = self._free(step, number, demand, barred | held) or self._cheapest(demand, barred)
            if not demand.register:
                return demand
            footprint = self.footprints.of(demand.register)
            taken_in |= footprint if demand.on_entry else 0
            taken_out |= footprint if demand.writes else 0
            held_out |= footprint if demand.outlives_step else 0
        return None

    def _free(self, step: Step, number: int, demand: Demand, barred: int) -> str:
        """The best empty register: one that can keep the value to its last use, and then one that saves a copy."""
        free = [pair for pair in self.order(demand.name).items() if not pair[1] & barred]
        start = 2 * number + (2 if demand.writes else 1)
        soon = self.timeline.occupied(start, 2 * (demand.next_use or number))
        own = self.timeline.occupied(start, 2 * demand.until)
        chain = self.timeline.occupied(start, 2 * demand.reach)
        onward = self.timeline.occupied(start, self.timeline.end) if demand.lingers else 0
        source, target = (self._source(step, demand), demand.hint) if self.use_hints else (0, 0)
        anywhere = -1
        for wanted, avoided in (
            (source, own),
            (target, chain),
            (anywhere, chain | onward),
            (anywhere, chain),
            (anywhere, own),
            (source, soon),
            (anywhere, soon),
            (source, 0),
            (anywhere, 0),
        ):
            for register, footprint in free if wanted else ():
                if footprint & wanted and not footprint & avoided:
                    return register
        return ""

    def _source(self, step: Step, demand: Demand) -> int:
        """The footprint of the register that the step copies into the demand."""
        if step.copied is None or demand.reads:
            return 0
        copied = step.inputs.get(step.copied.name)
        register = copied.register if copied else step.copied.name
        return self.footprints.of(register) if register.startswith("$") else 0

    def _cheapest(self, demand: Demand, barred: int) -> str:
        """The register whose values need the fewest stores, and are needed latest."""

        def cost(footprint: int) -> tuple[int, int]:
            evicted = [value for value in self.residents.values() if value.footprint & footprint]
            traffic = sum(1 if self.homes.is_safe(value) else 2 for value in evicted)
            return traffic or 2, -min((value.next_use for value in evicted), default=0)

        order = self.order(demand.name)
        allowed = (register for register, footprint in order.items() if not footprint & barred)
        return min(allowed, key=lambda register: cost(order[register]), default="")


def _outlives(step: Step, name: str) -> bool:
    demand = step.inputs.get(name)
    return demand is None or (demand.outlives_step and not demand.writes)
