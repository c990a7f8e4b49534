"""Which parts of which registers, virtual and physical, are live. It needs neither SSA form nor tables.

It describes code to people: a write under a lane mask ends the old value here, which a pass must not assume.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache

from mirtool.ir import Block, Function, Instruction, Property, Reg, RegisterMask
from mirtool.machine import Machine

from .part_sets import PartSets
from .register_files import Parts, RegisterFiles


@dataclass(slots=True)
class Effect:
    """What one instruction, or one whole bundle, does to registers."""

    inst: Instruction
    reads: Parts = field(default_factory=dict)
    writes: Parts = field(default_factory=dict)
    ends: Parts = field(default_factory=dict)  # the parts whose earlier value is gone
    clobbers_early: bool = False


def merge(target: Parts, added: Parts) -> None:
    for name, parts in added.items():
        target[name] = target.get(name, 0) | parts


@cache
def _preserved(machine: Machine, mask: RegisterMask) -> frozenset[str] | None:
    """None if the tables cannot tell."""
    if not machine.has_tables:
        return None
    return machine.registers.mask(mask.name) if mask.name else frozenset(mask.preserved)


class PartLiveness:
    """A PHI reads its value at the end of the predecessor. Reserved registers are left out."""

    def __init__(self, function: Function) -> None:
        self.files = RegisterFiles(function)
        self._function = function
        self._trusts_liveins = function.has(Property.TRACKS_LIVENESS)
        self._calls: list[tuple[Effect, RegisterMask]] = []
        self._physical: dict[str, None] = {}
        self.effects = {block: self._effects(block) for block in function.blocks}
        self._clobber_at_calls()
        self.live = self._solve()

    def _effects(self, block: Block) -> list[Effect]:
        effects: list[Effect] = []
        defined: Parts = {}  # the physical registers that hold anything so far
        for livein in block.liveins:
            merge(defined, self.files.physical_parts(livein.register))
        for inst in block:
            if inst.is_debug:
                continue
            if not (inst.bundled and effects):
                effects.append(Effect(inst))
            effect = effects[-1]
            for operand in inst.operands[:1] if inst.is_phi else inst.operands:
                if type(operand) is Reg:
                    effect.clobbers_early |= operand.early_clobber
                    if operand.is_virtual:
                        self._add_virtual(effect, operand)
                    elif operand.is_physical:
                        self._add_physical(effect, operand, defined)
                elif type(operand) is RegisterMask:
                    self._calls.append((effect, operand))
            merge(defined, effect.writes)
        return effects

    def _add_virtual(self, effect: Effect, operand: Reg) -> None:
        name, shape = operand.name, self.files.shape(operand.name)
        known = shape.sub_registers.get(operand.sub, 0) if operand.sub else shape.whole
        if operand.is_def:
            effect.writes[name] = effect.writes.get(name, 0) | (known or shape.whole)
            effect.ends[name] = effect.ends.get(name, 0) | (shape.whole if operand.undef else known)
        elif operand.reads:
            effect.reads[name] = effect.reads.get(name, 0) | (known or shape.whole)

    def _add_physical(self, effect: Effect, operand: Reg, defined: Parts) -> None:
        parts = self.files.physical_parts(operand.name)
        if operand.is_def:
            merge(effect.writes, parts)
            merge(effect.ends, parts)
        elif operand.reads:
            self._physical.update(dict.fromkeys(parts))
            # MIR may read a wide register of which only a part was ever written. The rest is not live.
            held = {name: mask & defined[name] for name, mask in parts.items() if mask & defined.get(name, 0)}
            merge(effect.reads, held if held and self._trusts_liveins else parts)

    def _clobber_at_calls(self) -> None:
        clobbered = {mask: self._clobbered_by(mask) for mask in {mask for _, mask in self._calls}}
        for effect, mask in self._calls:
            merge(effect.ends, clobbered[mask])

    def _clobbered_by(self, mask: RegisterMask) -> Parts:
        """The registers that are read somewhere and of which the call keeps no part."""
        table = self._function.machine.registers
        kept = _preserved(self._function.machine, mask)
        if kept is None:
            return {}
        return {
            name: self.files.shape(name).whole
            for name in self._physical
            if name not in kept and kept.isdisjoint(table.sub_registers(name).values())
        }

    def _solve(self) -> PartSets:
        exposed: dict[Block, Parts] = {block: {} for block in self.effects}
        handed_on: dict[Block, Parts] = {block: {} for block in self.effects}
        ended: dict[Block, Parts] = {block: {} for block in self.effects}
        for block, effects in self.effects.items():
            for effect in effects:
                for name, parts in effect.reads.items():
                    if older := parts & ~ended[block].get(name, 0):
                        merge(exposed[block], {name: older})
                merge(ended[block], effect.ends)
            for phi in block.phis:
                for value, source in phi.incoming:
                    if value.is_virtual and value.reads:
                        shape = self.files.shape(value.name)
                        merge(handed_on[source], {value.name: shape.sub_registers.get(value.sub or "", shape.whole)})
        return PartSets(self._function, self.files, exposed, handed_on, ended)
