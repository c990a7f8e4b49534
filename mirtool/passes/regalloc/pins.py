"""Gives the values that leave their block one register each for their whole life, before the blocks are walked.

The steps of all blocks lie on one line of points, and a life is a list of spans on it. Lives that a copy joins are one
web if they do not overlap. Then the webs take registers, those that save the most stores and reloads first. A web that
finds none is left to the walk, which knows the pinned ones only as physical registers.

The walk must never run out. So each step keeps back a register for each of its operands, which no web may take there.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from mirtool.analysis.registers import preserved_by
from mirtool.ir import NO_REGISTER, Block, Function, Instruction, LiveIn, Operand, Reg, RegisterMask
from mirtool.semantics.abi import preserved_mask
from mirtool.transform.edges import is_side_entry

from .choice import physical_part
from .steps import CodeStep, Footprints, Schedule, SlotLiveness, Timeline

_SAVE_AND_RESTORE = 2  # what the first use of a callee-saved register costs
_EVERY_REGISTER = -1

Span = tuple[int, int]  # the first point and the last


@dataclass(slots=True, eq=False)
class _Web:
    names: list[str]
    class_name: str
    spans: list[Span] = field(default_factory=list)  # in order
    saving: int = 0  # the stores and reloads that the walk might need
    hints: int = 0  # the footprints of the registers that it is copied to or from

    def meets(self, first: int, last: int) -> bool:
        following = bisect_left(self.spans, (last + 1, 0))
        return following > 0 and self.spans[following - 1][1] >= first


class Pins:
    """`registers` has the result. The instructions, the live-ins and the schedules are brought up to date."""

    def __init__(
        self,
        function: Function,
        footprints: Footprints,
        schedules: Mapping[Block, Schedule],
        liveness: SlotLiveness,
        remade: Collection[str],
    ) -> None:
        self._function = function
        self._footprints = footprints
        self._steps = [step for schedule in schedules.values() for step in schedule.steps]
        self._webs: dict[str, _Web] = {}
        self._copies: list[tuple[str, str]] = []
        self._held: dict[int, bytearray] = defaultdict(lambda: bytearray(2 * len(self._steps)))  # by register unit
        self.registers: dict[str, str] = {}
        if any(map(is_side_entry, function.blocks)):
            return  # such an edge leaves from the middle of a block
        entering = {block: sorted(liveness.live_into(block)) for block in function.blocks}
        crossing = dict.fromkeys(name for names in entering.values() for name in names)
        undefined = set(entering[function.blocks[0]])
        for name in crossing:
            if name not in remade and name not in undefined and _is_plain(function, name):
                self._webs[name] = _Web([name], function.registers.classes[name])
        if not self._webs:
            return
        self._trace(schedules, entering)
        # The debugger needs each value's own life, which joining loses.
        self._lives = {name: replace(web, spans=list(web.spans)) for name, web in self._webs.items()}
        self._join()
        self._assign()
        self._occupy()
        self._rewrite()
        for block, names in entering.items():
            if pinned := [LiveIn(self.registers[name]) for name in names if name in self.registers]:
                block.set_liveins(dict.fromkeys([*block.liveins, *pinned]))

    def _trace(self, schedules: Mapping[Block, Schedule], entering: Mapping[Block, list[str]]) -> None:
        """Finds the spans, from the function's end to its start. Step `n` reads at `2n` and writes at `2n + 1`."""
        webs, point = self._webs, 2 * len(self._steps)

        def close(name: str, first: int, last: int) -> None:
            spans = webs[name].spans
            if spans and spans[-1][0] <= last + 1:
                last = spans.pop()[1]
            spans.append((first, last))

        for block, schedule in reversed(list(schedules.items())):
            ends = {name: point - 1 for following in block.successors for name in entering[following] if name in webs}
            loaded: set[str] = set()  # one reload serves the reads of a block
            for step in reversed(schedule.steps):
                point -= 2
                is_free_access = self._note_copy(step)
                for name, demand in step.outputs.items():
                    if name in webs:
                        close(name, point + (not demand.early), ends.pop(name, point + 1))
                        webs[name].saving += not is_free_access
                for name in step.inputs:
                    if name in webs:
                        ends.setdefault(name, point)
                        if not is_free_access and name not in loaded:
                            loaded.add(name)
                            webs[name].saving += 1
            for name, last in ends.items():
                close(name, point, last)
        for web in webs.values():
            web.spans.reverse()

    def _note_copy(self, step: CodeStep) -> bool:
        """Whether the step copies to or from a physical register, which a store or a reload would do as well."""
        if step.copied is None or step.members[0].opcode != "COPY":
            return False
        source, target = step.copied, step.members[0].reg(0)
        if source.name in self._webs and target.name in self._webs:
            self._copies.append((source.name, target.name))
        for one, other in (source, target), (target, source):
            if one.name in self._webs and other.is_physical:
                self._webs[one.name].hints |= self._footprints.of(other.name)
                return True
        return False

    def _join(self) -> None:
        for source, target in self._copies:
            small, large = sorted((self._webs[source], self._webs[target]), key=lambda web: len(web.spans))
            if small is large or small.class_name != large.class_name:
                continue
            if not any(large.meets(*span) for span in small.spans):
                for span in small.spans:
                    insort(large.spans, span)
                large.names += small.names
                large.saving += small.saving
                large.hints |= small.hints
                self._webs.update(dict.fromkeys(small.names, large))

    def _assign(self) -> None:
        table = self._function.machine.registers
        mask = preserved_mask(self._function)
        unpaid = set((mask and preserved_by(self._function.machine, RegisterMask(mask))) or ())
        timeline = Timeline(list(self._barred_points(unpaid)))
        for web in sorted(dict.fromkeys(self._webs.values()), key=lambda web: -web.saving):
            barred = 0
            for span in web.spans:
                barred |= timeline.occupied(*span)
            order = self._footprints.orders[web.class_name]
            allowed = [register for register, footprint in order.items() if not footprint & barred]
            allowed.sort(key=lambda register: (not order[register] & web.hints, register in unpaid))
            register = next((register for register in allowed if self._is_free(register, web.spans)), None)
            if register is None or (register in unpaid and web.saving < _SAVE_AND_RESTORE):
                continue
            if register in unpaid:
                unpaid = {other for other in unpaid if not table.overlap(register, other)}
            for unit in table.units(register):
                for first, last in web.spans:
                    self._held[unit][first : last + 1] = b"\1" * (last + 1 - first)
            self.registers.update(dict.fromkeys(web.names, register))

    def _is_free(self, register: str, spans: list[Span]) -> bool:
        for unit in self._function.machine.registers.units(register):
            if held := self._held.get(unit):
                for first, last in spans:
                    if held.find(1, first, last + 1) >= 0:
                        return False
        return True

    def _barred_points(self, preserved: Collection[str]) -> Iterator[int]:
        """For each point, what the code names itself and what its step keeps back."""
        orders, classes = self._footprints.orders, self._function.registers.classes

        @cache
        def kept(taken: int, *class_names: str) -> int:
            found = 0
            for class_name in sorted(class_names, key=lambda name: len(orders[name])):
                free = [pair for pair in orders[class_name].items() if not pair[1] & (taken | found)]
                if not free:
                    return _EVERY_REGISTER
                found |= min(reversed(free), key=lambda pair: pair[0] in preserved)[1]
            return found

        for step in self._steps:
            spare = kept(step.fixed_in | step.fixed_out, *[classes[name] for name in (*step.inputs, *step.outputs)])
            if step.members and step.members[0].opcode == "INLINEASM":
                spare = _EVERY_REGISTER if step.inputs or step.outputs else spare  # it may need one for an `undef` too
            yield step.fixed_in | spare
            yield step.fixed_out | step.clobbered | spare

    def _occupy(self) -> None:
        """Makes the pinned registers fixed ones of the steps that they live through."""
        changes: dict[int, int] = defaultdict(int)
        for web in dict.fromkeys(map(self._webs.__getitem__, self.registers)):
            footprint = self._footprints.units_of(self.registers[web.names[0]])
            for first, last in web.spans:
                changes[first] ^= footprint
                changes[last + 1] ^= footprint
        live = 0
        for number, step in enumerate(self._steps):
            live ^= changes.get(2 * number, 0)
            step.fixed_in |= live
            live ^= changes.get(2 * number + 1, 0)
            step.fixed_out |= live

    def _rewrite(self) -> None:
        pinned = self.registers
        for number, step in enumerate(self._steps):
            if names := [name for name in (*step.inputs, *step.outputs) if name in pinned]:
                for name in names:
                    step.inputs.pop(name, None)
                    step.outputs.pop(name, None)
                for inst in step.members:
                    inst.rewrite(operands=[self._placed(inst, operand) for operand in inst.operands])
                if step.copied is not None and step.copied.name in pinned:
                    step.copied = Reg(physical_part(step.members[0], pinned[step.copied.name], step.copied.sub))
            for inst in step.debug:
                self._rewrite_debug(inst, 2 * number + 1)

    def _placed(self, inst: Instruction, operand: Operand) -> Operand:
        if type(operand) is not Reg or operand.name not in self.registers:
            return operand
        name = physical_part(inst, self.registers[operand.name], operand.sub)
        return operand._replace(name=name, sub=None, kill=False, dead=False, renamable=True)

    def _rewrite_debug(self, inst: Instruction, point: int) -> None:
        operands = list(inst.operands)
        for position, operand in enumerate(operands):
            if type(operand) is Reg and operand.name in self.registers:
                whole, table = self.registers[operand.name], self._function.machine.registers
                part = table.sub_register(whole, operand.sub) if operand.sub else whole
                is_there = self._lives[operand.name].meets(point, point)
                operands[position] = Reg(part if part and is_there else NO_REGISTER, debug=operand.debug)
        if tuple(operands) != inst.operands:
            inst.rewrite(operands=operands)


def _is_plain(function: Function, name: str) -> bool:
    """Whether it is always written whole, by instructions that stand alone, and never read undefined."""
    registers = function.registers
    if any(inst.opcode == "DBG_PHI" for inst in registers.debug_uses(name)):
        return False
    for inst in (*registers.defs(name), *registers.uses(name)):
        if inst.in_bundle or inst.info.is_opaque:
            return False
        for operand in inst.operands:
            if type(operand) is Reg and operand.name == name:
                if operand.undef or (operand.is_def and (operand.sub or inst.info.is_terminator)):
                    return False
            elif type(operand) is Reg and operand.undef and operand.is_virtual and inst in registers.defs(name):
                return False  # it may be tied to this result
    return True
