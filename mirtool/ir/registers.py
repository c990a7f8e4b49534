"""A function's virtual registers: classes, banks, types, and the index of definitions and uses."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mirtool.errors import MirError
from mirtool.machine import RegisterClass

from .header import Header
from .instruction import DEBUG_OPCODES, Instruction
from .operands import NO_REGISTER, Operand, Reg
from .types import Type

if TYPE_CHECKING:
    from .function import Function

NO_BANK = "_"  # the class of a generic register that has no bank yet

Index = dict[str, dict[Instruction, None]]  # ordered sets, so that no result depends on addresses
_NONE: dict[Instruction, None] = {}

_ENTRY = re.compile(r"#[^\n]*|(\{[^{}]*\}|- +\w[^\n]*(?:\n[ \t]+\w[^\n]*)*)")
_PLAIN_ENTRY = re.compile(r"\{ id: (0|[1-9][0-9]{0,17}), class: (\w++)[, ]")  # as llc starts one
_ID = re.compile(r"id:\s*['\"]?(\d{1,18})")
_CLASS = re.compile(r"class:\s*['\"]?([\w.$-]+)")


class Registers:
    """`defs`, `uses` and `debug_uses` are live views: copy one with `list` before changing the code."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.declarations = Declarations(function.header)
        self.classes: dict[str, str] = {}  # a class or a bank; change it with `set_class`
        self.types: dict[str, Type] = {}
        self._defs: Index = {}
        self._uses: Index = {}
        self._debug_uses: Index = {}
        self._flagged: set[str] = set()  # may have a kill or a dead flag somewhere
        self._next_number: int | None = None
        self._added: dict[str, None] = {}
        self._reclassed: dict[str, None] = {}
        self.lost_mention: dict[str, None] = {}  # a line that named them was changed or erased
        self.may_break_ssa = False  # some register was written twice, or in part, since that was last ruled out

    def defs(self, name: str) -> Collection[Instruction]:
        return self._defs.get(name, _NONE)

    def uses(self, name: str) -> Collection[Instruction]:
        """The instructions that have the register as a use, each once. Debug instructions are not among them."""
        return self._uses.get(name, _NONE)

    def debug_uses(self, name: str) -> Collection[Instruction]:
        return self._debug_uses.get(name, _NONE)

    def definition(self, name: str) -> Instruction | None:
        """The only instruction that writes a virtual register, if there is exactly one."""
        found = self._defs.get(name, _NONE)
        if len(found) == 1:
            for only in found:
                return only
        return None

    def mentions(self, name: str) -> list[Instruction]:
        found = self._defs.get(name, _NONE) | self._uses.get(name, _NONE)
        return list(found | self._debug_uses[name] if name in self._debug_uses else found)

    def names(self) -> list[str]:
        """Every virtual register that the body mentions."""
        indexes = (self._defs, self._uses, self._debug_uses)
        return list({name: None for index in indexes for name, mentions in index.items() if mentions})

    def undefined(self) -> list[str]:
        """The registers that are used but never written."""
        defs = self._defs
        return [name for name, uses in self._uses.items() if not defs.get(name) and uses]

    def unclassified(self) -> list[str]:
        """The registers whose class no line of the body spells."""
        spelt = self.classes.keys()
        if self._defs.keys() <= spelt and self._uses.keys() <= spelt and self._debug_uses.keys() <= spelt:
            return []
        return [name for name in self.names() if name not in spelt]

    def error(self, name: str, message: str) -> MirError:
        """An error that points at a register's first mention."""
        inst = min(self.mentions(name), key=lambda inst: inst.line)
        found = re.search(rf"{re.escape(name)}(?![\w$-])", inst.text or "")
        return MirError(message, inst.line, found.start() + 1 if found else 1)

    def register_class(self, name: str) -> RegisterClass | None:
        """The tables' class of a virtual register; None for a bank, a physical register or an unknown class."""
        return self._function.machine.registers.register_class(self.classes.get(name, NO_BANK))

    def new(self, register_class: str = NO_BANK, type: Type | None = None) -> str:
        if self._next_number is None:
            numbers = map(int, filter(str.isdecimal, "".join(self.classes).split("%")))
            self._next_number = max([self.declarations.highest_number(), *numbers]) + 1
        name = f"%{self._next_number}"
        self._next_number += 1
        self.classes[name] = register_class
        if type is not None:
            self.types[name] = type
        self._added[name] = None
        return name

    def new_like(self, name: str) -> str:
        return self.new(self.classes[name], self.types.get(name))

    def set_class(self, name: str, register_class: str) -> None:
        if self.classes[name] != register_class:
            self.classes[name] = register_class
            self._reclassed[name] = None
            self._respell(name)

    def _respell(self, name: str) -> None:
        """Drop the saved text of each line that may spell the register's old class."""
        self._function.version += 1
        for index in (self._defs, self._uses, self._debug_uses):
            for inst in index.get(name, _NONE):
                if inst.text and ":" in inst.text.partition(name)[2]:
                    inst.text = None

    def constrain(self, name: str, register_class: str) -> bool:
        """Narrow a register's class so that it lies within `register_class`. False, with no change, if none does."""
        common = self._function.machine.registers.common_subclass(self.classes[name], register_class)
        if common is not None:
            self.set_class(name, common)
        return common is not None

    def replace_uses(self, old: str, new: str, sub: str | None = None) -> None:
        """Read `new`, or its part `sub`, wherever `old` is read. The caller sees to it that the classes fit."""
        for inst in [*self._uses.get(old, _NONE), *self._debug_uses.get(old, _NONE)]:
            operands = list(inst.operands)
            for position, operand in enumerate(operands):
                if type(operand) is Reg and operand.name == old and not operand.is_def:
                    operands[position] = self.redirected(operand, new, sub)
            inst.set_registers(operands)
        self.clear_flags(new)

    def redirected(self, use: Reg, new: str, sub: str | None) -> Reg:
        """What reads `new`, or its part `sub`, as `use` reads its register."""
        if sub is None and not use.kill:
            return use.renamed(new)
        part = self._function.machine.registers.compose(sub, use.sub) if sub and use.sub else sub or use.sub
        return use._replace(name=new, sub=part, kill=False)

    def rename(self, name: str, to: str) -> None:
        """Put another register in the place of every mention. The caller sees to it that the classes fit."""
        for inst in self.mentions(name):
            inst.set_registers([op.renamed(to) if type(op) is Reg and op.name == name else op for op in inst.operands])

    def clear_flags(self, name: str, but: Instruction | None = None) -> None:
        """Drop a register's kill and dead flags, as is due whenever its life grows longer."""
        if name not in self._flagged:
            return
        self._flagged.remove(name)
        for inst in self.mentions(name):
            for position, operand in enumerate(inst.operands):
                if isinstance(operand, Reg) and operand.name == name and (operand.kill or operand.dead):
                    if inst is but:
                        self._flagged.add(name)
                    else:
                        inst.set_operand(position, operand._replace(kill=False, dead=False))

    def release_debug_uses(self) -> None:
        """Tell the debugger that a register whose last definition was erased has no value."""
        for name in [name for name in self._debug_uses if name in self.lost_mention and not self.defs(name)]:
            for inst in list(self.debug_uses(name)):
                gone = [isinstance(operand, Reg) and operand.name == name for operand in inst.operands]
                pairs = zip(inst.operands, gone, strict=True)
                inst.rewrite(operands=[Reg(NO_REGISTER) if is_gone else operand for operand, is_gone in pairs])

    def indexes(self) -> tuple[tuple[Index, Index, Index], set[str]]:
        """For the reader to fill: definitions, uses, debug uses, and the registers with a kill or a dead flag."""
        return (self._defs, self._uses, self._debug_uses), self._flagged

    def index(self, inst: Instruction) -> None:
        """Enter an instruction's registers, and leave the flags elsewhere alone."""
        uses = self._debug_uses if inst.opcode in DEBUG_OPCODES else self._uses
        for operand in inst.operands:
            if type(operand) is Reg and (name := operand.name)[0] == "%":
                if operand.is_def:
                    index = self._defs
                    if operand.sub or index.get(name):
                        self.may_break_ssa = True
                else:
                    index = uses
                if name in index:
                    index[name][inst] = None
                else:
                    index[name] = {inst: None}
                if operand.kill or operand.dead:
                    self._flagged.add(name)

    def unindex(self, inst: Instruction, old: Sequence[Operand]) -> None:
        uses = self._debug_uses if inst.opcode in DEBUG_OPCODES else self._uses
        lost = self.lost_mention
        for operand in old:
            if type(operand) is Reg and (name := operand.name)[0] == "%":
                lost[name] = None
                (self._defs if operand.is_def else uses)[name].pop(inst, None)

    def prolong(self, inst: Instruction, old: Sequence[Operand]) -> None:
        """Clear the flags of what `inst` reads, unless its `old` operands read that too."""
        flagged = self._flagged
        if not flagged or inst.opcode in DEBUG_OPCODES:
            return
        read_before = None
        for operand in inst.operands:
            if type(operand) is Reg and operand.name in flagged and not operand.is_def:
                if read_before is None:
                    read_before = {use.name for use in old if type(use) is Reg and not use.is_def}
                if operand.name not in read_before:
                    self.clear_flags(operand.name, but=inst)

    def reindex(self, inst: Instruction, old: Sequence[Operand]) -> None:
        """Follow a change of operands. `Instruction` and `Block` call this and its steps; passes do not."""
        self.unindex(inst, old)
        if self._flagged:
            self.prolong(inst, old)
        self.index(inst)

    def write_declarations(self) -> None:
        """Bring the header's `registers:` up to date."""
        changed = {name: self.classes[name] for name in self._reclassed}
        added = {name: self.classes[name] for name in self._added if self.defs(name) or self.uses(name)}
        if changed or added:
            self.declarations.write(changed, added)
        self._reclassed.clear()
        for name in added:
            del self._added[name]


class Declarations:
    """The header's `registers:` list. It can hold 100,000 entries, so only those that are needed are decoded."""

    def __init__(self, header: Header) -> None:
        self._header = header

    @cached_property
    def _text(self) -> str:
        return self._header.raw("registers") or ""

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class or bank that the header gave each register when the function was read."""
        plain = _PLAIN_ENTRY.findall(self._text)
        if len(plain) == self._text.count("id:") and "#" not in self._text:
            return {"%" + number: kind for number, kind in plain}
        entries = ((_ID.search(entry), _CLASS.search(entry)) for entry in _ENTRY.findall(self._text))
        return {f"%{int(number[1])}": kind[1] for number, kind in entries if number and kind}

    def highest_number(self) -> int:
        return max(map(int, _ID.findall(self._text)), default=-1)

    def write(self, changed: dict[str, str], added: dict[str, str]) -> None:
        """Give declared registers their new classes, and declare the new ones if the header has such a list."""
        if not _ID.search(self._text):
            return
        if changed:
            self._header.set_raw("registers", _with_classes(self._header.raw("registers") or "", changed))
        if added:
            entries = [f"{{ id: {name[1:]}, class: {kind} }}" for name, kind in added.items()]
            self._header.append_entries("registers", entries)


def _with_classes(text: str, changed: dict[str, str]) -> str:
    pieces: list[str] = []
    copied = scanned = 0
    for number in _ID.finditer(text):
        new_class = changed.get("%" + number[1])
        if new_class is None or number.start() < scanned:
            continue
        # Looking for entries is slow, so it starts on the line that opens this one.
        opening = max(text.rfind("{", scanned, number.start()), text.rfind("- ", scanned, number.start()), scanned)
        entries = _ENTRY.finditer(text, max(text.rfind("\n", scanned, opening), scanned))
        entry = next((entry for entry in entries if entry.end() > number.start()), None)
        if entry is None:
            break
        if entry.start() > number.start():
            continue
        scanned = entry.end()
        if entry[1] and (old_class := _CLASS.search(text, *entry.span())):
            pieces += text[copied : old_class.start(1)], new_class
            copied = old_class.end(1)
    return "".join((*pieces, text[copied:]))
