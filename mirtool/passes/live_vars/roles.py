"""What a function's frame and calling convention say about its physical registers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.registers import register_rules
from mirtool.ir import Function, Instruction, LiveIn, Reg, RegisterMask
from mirtool.machine import Machine

Key = int | str  # a register unit, or a whole virtual register
Keys = frozenset[Key]

_SAVED = re.compile(r"callee-saved-register:\s*['\"]?(\$\w+)")


class Roles:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.table = table = function.machine.registers
        self._keys: dict[str, Keys] = {}
        self._clobbered: dict[RegisterMask, Keys] = {}
        self.arguments = [str(entry.get("reg")) for entry in function.header.entries("liveins")]
        frame = "".join(function.header.raw(key) or "" for key in ("stack", "fixedStack"))
        self.saved = saved = _SAVED.findall(frame)
        self.read = dict.fromkeys(saved)
        self.named = dict.fromkeys([*self.arguments, *saved])
        self._written_by_prologue: set[Key] = set()
        self._written_by_body: set[Key] = set()
        self._has_frame_code = bool(saved)
        for inst in function.instructions():
            self._survey(inst)
        self.named.update((livein.register, None) for block in function.blocks for livein in block.liveins)
        self.units = self._union(self.named)
        self.restored = self._union(saved)  # what a return hands back without naming it
        rules = register_rules(function.machine)
        self.from_unwinder = self._union(rules.exception_registers)

        pointers = [table.frame_pointer or "", *rules.sometimes_reserved]
        if rules.frame_fields:
            self._reserved = self._union(str(function.info.get(field)) for field in rules.frame_fields)
        else:
            self._reserved = self._union(pointers) & self._written_by_prologue - self._written_by_body
        # These may have readers that the body does not show, so they gain no flag and lose no live-in.
        self.doubtful = self._union([*pointers, *self._set_aside()]) | self._kept_for_caller()

    def _survey(self, inst: Instruction) -> None:
        is_prologue, is_epilogue = "frame-setup" in inst.flags, "frame-destroy" in inst.flags
        self._has_frame_code |= is_prologue or is_epilogue
        for operand in inst.operands:
            if type(operand) is Reg and operand.is_physical and not inst.is_debug:
                self.named[operand.name] = None
                if not operand.is_def:
                    self.read[operand.name] = None
                elif is_prologue:
                    self._written_by_prologue |= self.keys(operand.name)
                elif not is_epilogue:
                    self._written_by_body |= self.keys(operand.name)

    def _set_aside(self) -> list[str]:
        """The registers that the header or a `reserve-` feature takes from the allocator."""
        function = self._function
        fields = " ".join(str(value) for field, value in function.info.items() if field != "argumentInfo")
        by_feature = re.findall(r"\breserved?-(\w+)", " ".join(function.machine.features))
        return re.findall(r"\$\w+", fields) + [f"${name}" for name in by_feature]

    def _kept_for_caller(self) -> Keys:
        """Callee-saved registers that no frame entry accounts for, once saving them may have begun."""
        function = self._function
        saves_early = register_rules(function.machine).saves_before_prologue(function)
        if self._has_frame_code or saves_early or function.frame.info.get("isCalleeSavedInfoValid") in (True, "true"):
            return self._union(self.table.callee_saved) - self.restored
        return frozenset()

    def _union(self, names: Iterable[str]) -> Keys:
        return frozenset().union(*(self.table.units(name) for name in names))

    def keys(self, name: str) -> Keys:
        """Nothing for `$noreg`, or for a register that the tables lack."""
        if name not in self._keys:
            self._keys[name] = frozenset({name}) if name[0] == "%" else self.table.units(name)
        return self._keys[name]

    def livein_keys(self, livein: LiveIn) -> Keys:
        if livein.lanes is None:
            return self.keys(livein.register)
        parts = (
            (self.table.sub_index(index), part) for index, part in self.table.sub_registers(livein.register).items()
        )
        listed = self._union(part for index, part in parts if index and not index.lane_mask & ~livein.lanes)
        return listed or self.keys(livein.register)

    def is_untracked(self, name: str) -> bool:
        """Whether flags and live-ins say nothing about the register: it is reserved, or unknown."""
        return name[0] != "%" and (self.keys(name) <= self._reserved or _is_reserved(self._function.machine, name))

    def is_allocatable(self, name: str) -> bool:
        found = self.table.register_class(self.table.minimal_class(name) or "")
        return found is not None and found.allocatable

    def clobbered(self, mask: RegisterMask) -> Keys:
        if mask not in self._clobbered:
            self._clobbered[mask] = self.units - _preserved(self._function.machine, mask, self.units)
        return self._clobbered[mask]

    def per_lane(self) -> Keys:
        """The vector registers in which one write may leave lanes of another standing."""
        function, registers = self._function, self._function.registers
        rules = instruction_rules(function.machine)
        if not rules.has_lanes:
            return frozenset()
        rewritten = (name for name in registers.names() if len(registers.defs(name)) > 1)
        virtual = frozenset(name for name in rewritten if rules.is_per_lane(function, name))
        return virtual | self._union(name for name in self.named if rules.is_per_lane(function, name))


@cache
def _is_reserved(machine: Machine, name: str) -> bool:
    return machine.registers.is_reserved(name)


def _preserved(machine: Machine, mask: RegisterMask, everything: Keys) -> Keys:
    """A mask that the tables lack ends no life."""
    units = _preserved_units(machine, mask)
    return everything if units is None else units


@cache
def _preserved_units(machine: Machine, mask: RegisterMask) -> Keys | None:
    table = machine.registers
    names = table.mask(mask.name) if mask.name else mask.preserved
    return None if names is None else frozenset().union(*map(table.units, names))
