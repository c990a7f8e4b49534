"""An instruction. Change it only through its methods: they keep the def-use index and the saved text right."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from mirtool.errors import MirError
from mirtool.machine import Machine, Opcode, unknown_opcode

from .memory import MemoryOperand
from .operands import BlockRef, Intrinsic, McSymbol, MetadataRef, Operand, Reg, RegisterMask, TargetFlagged

if TYPE_CHECKING:
    from .block import Block

PHI_OPCODES = frozenset({"PHI", "G_PHI"})
DEBUG_OPCODES = frozenset({"DBG_VALUE", "DBG_VALUE_LIST", "DBG_INSTR_REF", "DBG_PHI", "DBG_LABEL"})


class Instruction:
    """`operands` holds the definitions first, then the other explicit operands, then the implicit ones."""

    __slots__ = (
        *("opcode", "operands", "info", "flags", "attributes", "memory", "bundled"),
        *("block", "prev", "next", "placed"),
        *("text", "line", "operand_comments", "comment", "above", "bundle_end"),
    )

    block: Block  # once placed; after `erase`, where it was

    def __init__(self, opcode: str, operands: tuple[Operand, ...], info: Opcode) -> None:
        self.opcode = opcode
        self.operands = operands
        self.info = info  # opaque where the tables do not describe this instruction
        self.flags: tuple[str, ...] = ()  # nsw, frame-setup and so on
        self.attributes: tuple[tuple[str, Operand], ...] = ()  # debug-location, pre-instr-symbol and so on
        self.memory: tuple[MemoryOperand, ...] = ()
        self.bundled = False  # belongs to the bundle that an earlier instruction opens
        self.prev: Instruction | None = None
        self.next: Instruction | None = None
        self.placed = False
        self.text: str | None = None  # the line as it was read, until something changes
        self.line = 0
        self.operand_comments: tuple[tuple[int, str], ...] = ()  # each /* comment */ with the operand that it follows
        self.comment = ""  # at the end of the line
        self.above: Sequence[str] = ()  # the comment and blank lines before it
        self.bundle_end: tuple[str, ...] = ()  # on a bundle's first instruction: the lines that closed it

    def __repr__(self) -> str:
        return f"<{self.opcode} {', '.join(map(str, self.operands))}>"

    @property
    def is_phi(self) -> bool:
        return self.opcode in PHI_OPCODES

    @property
    def is_debug(self) -> bool:
        return self.opcode in DEBUG_OPCODES

    @property
    def in_bundle(self) -> bool:
        return self.bundled or (self.next is not None and self.next.bundled)

    @property
    def defs(self) -> list[Reg]:
        """Every register operand that is written, implicit ones too."""
        return [operand for operand in self.operands if type(operand) is Reg and operand.is_def]

    @property
    def uses(self) -> list[Reg]:
        """Every register operand that is not a definition, implicit and `undef` ones too."""
        return [operand for operand in self.operands if type(operand) is Reg and not operand.is_def]

    @property
    def explicit_operands(self) -> list[Operand]:
        return [operand for operand in self.operands if not (type(operand) is Reg and operand.implicit)]

    @property
    def targets(self) -> list[Block]:
        """The blocks that the operands name, in order."""
        found = []
        for operand in self.operands:
            bare = operand.operand if type(operand) is TargetFlagged else operand
            if type(bare) is BlockRef:
                found.append(self.block.function.block(bare.number))
        return found

    @property
    def incoming(self) -> list[tuple[Reg, Block]]:
        """A PHI's values, each with the predecessor that it comes from."""
        sources = self.targets
        if len(self.operands) // 2 != len(sources):
            raise self.error(f"{self.opcode} needs a block after each value")
        return list(zip(map(self.reg, range(1, len(self.operands), 2)), sources, strict=True))

    def reg(self, position: int) -> Reg:
        """The operand at `position`, which must be a register."""
        operand = self.operands[position]
        if type(operand) is not Reg:
            raise self.error(f"operand {position} of {self.opcode} must be a register")
        return operand

    def named(self, name: str) -> Operand | None:
        """The operand that the target's tables call `name`, such as `src0`."""
        position = self.info.index.get(name)
        return None if position is None else self.operands[position]

    def tied_def(self, position: int) -> int | None:
        """The position of the definition that must share a register with the use at `position`."""
        operand = self.operands[position]
        if type(operand) is Reg and operand.tied_def is not None:
            return operand.tied_def
        return self.info.operands[position].tied_to if position < len(self.info.operands) else None

    def open_ties(self) -> list[tuple[int, int]]:
        """The positions of each tied use and its definition that are not yet the same register.

        Two physical registers are past changing, and do not count.
        """
        found = []
        tied = _tied_positions(self.info)
        for position, use in enumerate(self.operands):
            if type(use) is not Reg or (use.tied_def is None and position not in tied):
                continue
            if not use.is_def and (partner := self.tied_def(position)) is not None:
                result = self.operands[partner] if 0 <= partner < len(self.operands) else None
                if type(result) is not Reg or not result.is_def or (use.name, use.sub) == (result.name, result.sub):
                    continue
                if use.is_virtual or result.is_virtual:
                    found.append((position, partner))
        return found

    def error(self, message: str) -> MirError:
        indent = len(self.text) - len(self.text.lstrip()) if self.text else 0
        return MirError(message, self.line, indent + 1)

    @property
    def intrinsic(self) -> str:
        """The whole name of the intrinsic that it calls; empty if there is none."""
        return next((operand.name for operand in self.operands if isinstance(operand, Intrinsic)), "")

    def set_operand(self, position: int, operand: Operand) -> None:
        operands = list(self.operands)
        old, operands[position] = operands[position], operand
        if type(old) is Reg and type(operand) is Reg and old.role == operand.role:
            self.set_registers(operands)
        else:
            self.rewrite(operands=operands)

    def rewrite(
        self,
        opcode: str | None = None,
        operands: Iterable[Operand] | None = None,
        *,
        flags: Iterable[str] | None = None,
        memory: Iterable[MemoryOperand] | None = None,
        attributes: Iterable[tuple[str, Operand]] | None = None,
    ) -> None:
        """Change the given parts in place. A register newly read here loses its kill flags elsewhere."""
        function, old_operands = self.block.function, self.operands
        if opcode is not None:
            self.opcode = opcode
        if operands is not None:
            self.operands = tuple(operands)
        if flags is not None:
            self.flags = tuple(flags)
        if memory is not None:
            self.memory = tuple(memory)
        if attributes is not None:
            self.attributes = tuple(attributes)
        self.info = describe(function.machine, self.opcode, self.operands)
        self.text = None
        function.version += 1
        if self.placed:
            function.registers.reindex(self, old_operands)

    def set_registers(self, operands: Iterable[Operand]) -> None:
        """`rewrite`, where only the names, parts or liveness flags of registers differ, so that `info` still holds."""
        function, old_operands = self.block.function, self.operands
        self.operands, self.text = tuple(operands), None
        function.version += 1
        if self.placed:
            function.registers.reindex(self, old_operands)

    def erase(self) -> None:
        """Take the instruction out of its block. Its comments stay there."""
        self.block.remove(self)

    def copy(self) -> Instruction:
        """A twin that is in no block yet. Labels and debug numbers, which must be unique, stay behind."""
        twin = Instruction(self.opcode, self.operands, self.info)
        twin.flags, twin.memory, twin.operand_comments = self.flags, self.memory, self.operand_comments
        unique = ("pre-instr-symbol", "post-instr-symbol", "debug-instr-number")
        twin.attributes = tuple(attribute for attribute in self.attributes if attribute[0] not in unique)
        twin.line = self.line
        return twin


@cache
def _tied_positions(info: Opcode) -> tuple[int, ...]:
    return tuple(position for position, spec in enumerate(info.operands) if spec.tied_to is not None)


def describe(machine: Machine, opcode: str, operands: Sequence[Operand]) -> Opcode:
    """The tables' entry for an instruction; an opaque one if they lack it or the operands do not fit."""
    info = machine.opcode(opcode)
    if info is not None and _fits(info, operands):
        return info
    newer = machine.newer_opcode(opcode)
    if newer is not None and _fits(newer, operands):
        return newer
    return _opaque(opcode, info)


@cache
def _opaque(opcode: str, info: Opcode | None) -> Opcode:
    return unknown_opcode(opcode) if info is None else info.as_opaque()


def _fits(info: Opcode, operands: Sequence[Operand]) -> bool:
    roles = _roles(info)
    count = len(roles)
    if len(operands) < count:
        return False
    for position, allowed in enumerate(roles):
        operand = operands[position]
        if type(operand) is not Reg:
            if None not in allowed:
                return False
        elif operand.implicit or operand.is_def not in allowed:
            return False
    if len(operands) > count and not info.is_variadic:
        for operand in operands[count:]:
            if not (operand.implicit if type(operand) is Reg else isinstance(operand, _EXCESS_OPERANDS)):
                return False
    return True


@cache
def _roles(info: Opcode) -> list[set[bool | None]]:
    """What may stand in each place: a definition (True), a use (False), or what is no register (None)."""
    roles = []
    for position, spec in enumerate(info.operands):
        is_def = position < info.def_count
        allowed: set[bool | None] = set() if is_def else {None}
        if spec.kind != "immediate":
            allowed |= {True, False} if spec.is_optional_def or info.is_variadic else {is_def}
        roles.append(allowed)
    return roles


_EXCESS_OPERANDS = (RegisterMask, McSymbol, MetadataRef)
