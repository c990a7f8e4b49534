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
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import xor

from mirtool.ir import NO_REGISTER, Block, Function, Instruction, LiveIn, Operand, Reg, RegisterMask, use_of
from mirtool.semantics.abi import preserved_mask
from mirtool.transform.edges import is_side_entry

from .choice import physical_part
from .steps import EVERY_REGISTER, CodeStep, Footprints, Schedule, SlotLiveness, Timeline

_SAVE_AND_RESTORE = 2  # what the first use of a callee-saved register costs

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
    """`registers` has the result. The live-ins, the schedules and all but plain steps' code are brought up to date."""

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
        self._held: dict[int, bytearray] = defaultdict(partial(bytearray, 2 * len(self._steps)))  # by register unit
        self.registers: dict[str, str] = {}
        if any(map(is_side_entry, function.blocks)):
            return  # such an edge leaves from the middle of a block
        # Only what differs from the block before: thousands of values may be live into thousands of blocks.
        neighbours = pairwise([(), *((block,) for block in function.blocks)])
        changes = [sorted(liveness.changes(old, new)) for old, new in neighbours]
        registers = function.registers
        unfit = {*dict(changes[0]), *remade}  # what is live into the entry is undefined
        for step in self._steps:
            if not step.is_plain:
                unfit.update(name for inst in step.members for name in _awkward_registers(inst))
        for name in dict(chain.from_iterable(changes)):
            if name not in unfit and all(inst.opcode != "DBG_PHI" for inst in registers.debug_uses(name)):
                self._webs[name] = _Web([name], registers.classes[name])
        if not self._webs:
            return
        self._trace(schedules, liveness)
        # The debugger needs each value's own life, which joining loses.
        watched = filter(registers.debug_uses, self._webs)
        self._lives = {name: _Web([name], "", list(self._webs[name].spans)) for name in watched}
        self._join()
        self._assign()
        self._occupy()
        self._rewrite()
        liveins = {name: LiveIn(register) for name, register in self.registers.items()}
        entering: set[str] = set()
        for block, changed in zip(function.blocks, changes, strict=True):
            entering ^= {name for name, _ in changed if name in liveins}
            if entering:
                block.set_liveins(dict.fromkeys([*block.liveins, *map(liveins.__getitem__, sorted(entering))]))

    def _trace(self, schedules: Mapping[Block, Schedule], liveness: SlotLiveness) -> None:
        """Finds the spans, from the function's end to its start. Step `n` reads at `2n` and writes at `2n + 1`."""
        webs, point = self._webs, 2 * len(self._steps)

        def close(name: str, first: int, last: int) -> None:
            spans = webs[name].spans
            if spans and spans[-1][0] <= last + 1:
                last = spans.pop()[1]
            spans.append((first, last))

        ends: dict[str, int] = {}  # of the spans whose start is still to come
        below: list[Block] = []  # the next block, into which exactly those are live
        for block, schedule in reversed(list(schedules.items())):
            for name, leaves in liveness.changes(below, block.successors):
                if not leaves and name in ends:
                    close(name, point, ends.pop(name))
                elif name in webs:
                    ends[name] = point - 1
            below = [block]
            loaded: set[str] = set()  # one reload serves the reads of a block
            for step in reversed(schedule.steps):
                point -= 2
                is_free_access = step.copied is not None and self._note_copy(step.copied.name, step)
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

    def _note_copy(self, source: str, step: CodeStep) -> bool:
        """Whether the step copies to or from a physical register, which a store or a reload would do as well."""
        webs, target = self._webs, step.target
        one, other = (source, target) if source in webs else (target, source)
        if one not in webs or step.members[0].opcode != "COPY":
            return False
        if other in webs:
            self._copies.append((source, target))
        elif other[0] == "$" and other != NO_REGISTER:
            webs[one].hints |= self._footprints.of(other)
            return True
        return False

    def _join(self) -> None:
        for source, target in self._copies:
            small, large = self._webs[source], self._webs[target]
            if len(small.spans) > len(large.spans):
                small, large = large, small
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
        preserved = self._footprints.preserved(RegisterMask(mask)) if mask else frozenset()
        timeline = Timeline(self._barred_points(preserved))
        paid = 0  # the footprints of the callee-saved registers that are in use
        ranked: dict[str, list[tuple[bool, str, int]]] = {}  # each class's order, with the unpaid ones last
        for web in sorted(dict.fromkeys(self._webs.values()), key=lambda web: -web.saving):
            barred = 0
            for first, last in web.spans:
                barred |= timeline.occupied(first, last)
            if web.class_name not in ranked:
                order = self._footprints.orders[web.class_name].items()
                marked = [(name in preserved and not footprint & paid, name, footprint) for name, footprint in order]
                ranked[web.class_name] = sorted(marked, key=lambda choice: choice[0])
            choices = ranked[web.class_name]
            hinted = [choice for choice in choices if choice[2] & web.hints] if web.hints else []
            free = (each for each in hinted + choices if not each[2] & barred and self._is_free(each[1], web.spans))
            is_unpaid, register, footprint = next(free, (False, "", 0))
            if not register or (is_unpaid and web.saving < _SAVE_AND_RESTORE):
                continue
            if is_unpaid:
                paid |= footprint
                ranked.clear()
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

    def _barred_points(self, preserved: frozenset[str]) -> list[int]:
        """For each point, what the code names itself and what its step keeps back."""
        class_of, points = self._function.registers.classes.__getitem__, list[int]()
        for step in self._steps:
            if not (step.inputs or step.outputs):
                spare = 0
            elif step.members[0].opcode == "INLINEASM":
                spare = EVERY_REGISTER  # it may need one for an `undef` too
            else:
                class_names = map(class_of, (*step.inputs, *step.outputs))
                spare = self._footprints.spare(preserved, step.fixed_in | step.fixed_out, *class_names)
            points += step.fixed_in | spare, step.fixed_out | step.clobbered | spare
        return points

    def _occupy(self) -> None:
        """Makes the pinned registers fixed ones of the steps that they live through."""
        changes = [0] * (2 * len(self._steps) + 1)
        for web in dict.fromkeys(map(self._webs.__getitem__, self.registers)):
            footprint = self._footprints.units_of(self.registers[web.names[0]])
            for first, last in web.spans:
                changes[first] ^= footprint
                changes[last + 1] ^= footprint
        live = accumulate(changes, xor)
        for step, before, after in zip(self._steps, live, live, strict=False):
            step.fixed_in |= before
            step.fixed_out |= after

    def _rewrite(self) -> None:
        pinned = self.registers
        for number, step in enumerate(self._steps):
            for name in (*step.inputs, *step.outputs):
                if name in pinned:
                    step.inputs.pop(name, None)
                    step.outputs.pop(name, None)
                    step.has_pins = True
            if step.has_pins and not step.is_plain:
                for inst in step.members:
                    inst.rewrite(operands=[self._placed(inst, operand) for operand in inst.operands])
            if step.has_pins and step.copied is not None:
                step.target = pinned.get(step.target, step.target)
                if step.copied.name in pinned:
                    step.copied = use_of(physical_part(step.members[0], pinned[step.copied.name], step.copied.sub))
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


def _awkward_registers(inst: Instruction) -> Iterator[str]:
    """A pinned register is always written whole, by instructions that stand alone, and never read undefined."""
    virtual = [operand for operand in inst.operands if type(operand) is Reg and operand.is_virtual]
    has_undefined = any(operand.undef for operand in virtual)  # which may be tied to a result
    for operand in virtual:
        is_awkward_result = operand.is_def and (operand.sub or inst.info.is_terminator or has_undefined)
        if is_awkward_result or operand.undef or inst.in_bundle or inst.info.is_opaque:
            yield operand.name
