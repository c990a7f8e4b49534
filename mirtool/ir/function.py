"""A machine function: its blocks, registers, frame and header."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from mirtool.errors import MirError
from mirtool.llvm_ir import EmbeddedModule, unquoted
from mirtool.machine import Machine

from .block import Block, joined
from .frame import Frame
from .header import Header
from .instruction import Instruction
from .operands import Reg
from .phi_inputs import PhiInputs
from .registers import Registers
from .types import Pointer, Scalar, Type

Computed = TypeVar("Computed")

_GAP = 1 << 48


class Property(Enum):
    """What holds for a whole function. The value is the header's key."""

    SSA = "isSSA"
    NO_PHIS = "noPhis"
    NO_VIRTUAL_REGISTERS = "noVRegs"
    TWO_ADDRESS = "tiedOpsRewritten"  # llc knows no such key, so only the body tells; never `set` it
    LEGALIZED = "legalized"
    BANKS_SELECTED = "regBankSelected"
    SELECTED = "selected"
    FAILED_SELECTION = "failedISel"
    TRACKS_LIVENESS = "tracksRegLiveness"
    FAILS_VERIFICATION = "failsVerification"


class IrSymbol(NamedTuple):
    """What the embedded module says about where a global variable or a function is."""

    is_local: bool = False  # bound within the linked object, so that it needs no global offset table
    address: int | None = None  # if `!absolute_symbol` leaves only one


@dataclass(frozen=True)
class IrFunction:
    """What the embedded module says about a function. An attribute with no value maps to ""."""

    calling_convention: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    stack_alignment: int = 0  # in bytes, if a module flag overrides the ABI's
    abi: str = ""  # the module flag `target-abi`
    data_layout: str = ""  # the module's `target datalayout`
    module: EmbeddedModule = field(default_factory=EmbeddedModule, compare=False)

    @classmethod
    def of(cls, module: EmbeddedModule, name: str) -> IrFunction:
        convention, attributes = module.convention_and_attributes(name)
        return cls(convention, attributes, module.stack_alignment, module.abi, module.data_layout, module)

    def symbol(self, name: str) -> IrSymbol:
        """A global, by its name as an operand spells it."""
        return IrSymbol(self.module.is_local(unquoted(name)), self.module.absolute_address(unquoted(name)))


class Function:
    def __init__(self, name: str, header: Header, machine: Machine, ir: IrFunction) -> None:
        self.name = name
        self.header = header
        self.machine = machine
        self.ir = ir
        self._order = BlockOrder()
        self.blocks = self._order.blocks  # in layout order
        self.registers = Registers(self)
        self.frame = Frame(header)
        self.version = 0  # grows with every change to the body
        self.cfg_version = 0
        self.phi_tables: dict[Instruction, PhiInputs] = {}  # of wide PHIs; each is checked as it is used
        self.indent = "  "  # of a block's label
        self.code_indent = "    "
        self.body_as_read = ""
        self.line_end = header.line_end  # "\r" in a CRLF file
        self.preamble: tuple[str, ...] = ()  # the comment and blank lines before the first block
        self.call_sites: dict[tuple[int, int], Instruction] = {}  # by the place that the header gives them
        self._by_number: dict[int, Block] = {}
        self._highest_number = -1
        self._jump_tables: tuple[str | None, dict[int, list[int]]] = None, {}  # with the text that they were read from
        self._following: dict[Block, Block] = {}
        self._analyses: dict[object, tuple[int, Any]] = {}

    def __repr__(self) -> str:
        return f"<function {self.name}>"

    @property
    def info(self) -> dict[str, Any]:
        """The header's `machineFunctionInfo`."""
        return self.header.mapping("machineFunctionInfo")

    def error(self, message: str) -> MirError:
        return MirError(message, self.header.line_of("name"))

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable(list(self.blocks))

    def discard(self) -> None:
        """Undo the cycles of a function that nobody will use again, so that it is freed at once.

        The garbage collector would come late and walk it all, which is an eighth of `regalloc-fast` on Lua.
        """
        for block in self.blocks:
            inst = block.first
            while inst is not None:
                following = inst.next
                inst.prev = inst.next = None
                inst = following
            vars(block).clear()
        vars(self.registers).clear()
        vars(self).clear()

    def bits(self, type: Type) -> int:
        """The width of a type; for a scalable vector, the least."""
        if isinstance(type, Scalar):
            return type.bits
        if isinstance(type, Pointer):
            return self.machine.pointer_bits(type.address_space)
        return type.count * self.bits(type.element)

    def analysis(self, compute: Callable[[Function], Computed]) -> Computed:
        """`compute(self)`, kept until the body changes, or only its edges if `compute.cfg_only` is set."""
        version = self.cfg_version if getattr(compute, "cfg_only", False) else self.version
        if compute not in self._analyses or self._analyses[compute][0] != version:
            self._analyses[compute] = version, compute(self)
        result: Computed = self._analyses[compute][1]
        return result

    def has(self, wanted: Property) -> bool:
        """As LLVM decides it: the header may deny what the body shows, but cannot claim what it contradicts."""
        stated = self.header.flag(wanted.value)
        if stated is False:
            return False
        if wanted is Property.SSA:
            return self.ssa_violation() is None
        if wanted is Property.NO_PHIS:
            return not any(block.phis for block in self.blocks)
        if wanted is Property.NO_VIRTUAL_REGISTERS:
            return not self.registers.names()
        if wanted is Property.TWO_ADDRESS:
            lowered = ("REG_SEQUENCE", "INSERT_SUBREG")
            return not any(inst.opcode in lowered or inst.open_ties() for inst in self.instructions())
        return bool(stated)

    def set(self, changed: Property, holds: bool) -> None:
        self.header.set(changed.value, "true" if holds else "false")

    def ssa_violation(self) -> Instruction | None:
        """An instruction that writes a register for a second time, or only a part of it."""
        if not self.registers.may_break_ssa:
            return None
        written = set()
        for inst in self.instructions():
            for operand in inst.operands:
                if type(operand) is Reg and operand.is_def and operand.name[0] == "%":
                    if operand.sub or operand.name in written:
                        return inst
                    written.add(operand.name)
        self.registers.may_break_ssa = False
        return None

    def block(self, number: int) -> Block:
        return self._by_number[number]

    def has_block(self, number: int) -> bool:
        return number in self._by_number

    def block_after(self, block: Block) -> Block | None:
        """The next block in layout order."""
        return self._following.get(block)

    def add_block(self, block: Block, after: Block | None = None) -> Block:
        """Lay out a block after another, or last."""
        if after is None:
            if self.blocks:
                self._following[self.blocks[-1]] = block
            self._order.append(block)
        else:
            position = self._order.position(after) + 1
            self._order.insert(position, block)
            self._relink(position - 1)
            self._relink(position)
        self._by_number[block.number] = block
        self._highest_number = max(self._highest_number, block.number)
        return block

    def new_block(self, after: Block | None = None) -> Block:
        """An empty block with a fresh number and no edges. Whatever fell through `after` now falls into it."""
        block = Block(self, self._highest_number + 1)
        previous = after or self.blocks[-1]
        block.line = previous.line
        blank = (self.indent + self.line_end,)
        if previous is self.blocks[-1]:
            block.below, previous.below = previous.below, blank
        else:
            block.below = blank
        self.cfg_changed()
        return self.add_block(block, after)

    def remove_block(self, block: Block) -> None:
        """Remove a block that nothing else branches to. Its comments stay."""
        for successor in list(dict.fromkeys(block.successors)):
            block.remove_successor(successor)
        for inst in block:
            inst.erase()
        position = self._order.remove(block)
        del self._by_number[block.number]
        self._following.pop(block, None)
        self._relink(position - 1)
        lines = [(line.comment if line.kind else line.text) or "" for line in block.heading] + list(block.below)
        comments = tuple(self.code_indent + line.strip() + self.line_end for line in lines if line.strip())
        if position:
            self.blocks[position - 1].below = joined(self.blocks[position - 1].below, comments)
        else:
            self.preamble += comments
        self.cfg_changed()

    def _relink(self, position: int) -> None:
        if position >= 0:
            self._following.pop(self.blocks[position], None)
            if position + 1 < len(self.blocks):
                self._following[self.blocks[position]] = self.blocks[position + 1]

    def cfg_changed(self) -> None:
        self.version += 1
        self.cfg_version += 1

    def jump_tables(self) -> dict[int, list[int]]:
        """The block numbers in each jump table. The result is shared: do not change it."""
        raw = self.header.raw("jumpTable")
        if raw is not self._jump_tables[0]:
            self._jump_tables = raw, self._read_jump_tables()
        return self._jump_tables[1]

    def _read_jump_tables(self) -> dict[int, list[int]]:
        try:
            return {
                int(entry["id"]): [int(ref.split(".")[1]) for ref in entry.get("blocks") or []]
                for entry in self.header.mapping("jumpTable").get("entries") or []
            }
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise MirError("a jump table needs an id and a list of blocks", self.header.line_of("jumpTable")) from None

    def retarget_jump_table(self, index: int, old: Block, new: Block) -> None:
        def retarget(entry: re.Match[str]) -> str:
            return re.sub(rf"%bb\.{old.number}\b[\w.$-]*", str(new.ref), entry[0])

        raw = self.header.raw("jumpTable")
        if raw is not None:
            self.header.set_raw("jumpTable", re.sub(rf"(?s)\bid:\s*{index}\b.*?(?=\bid:|\Z)", retarget, raw))


class BlockOrder:
    """A list that finds a block's position by bisection: each block has a rank, and ranks rise along the list."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._ranks: dict[Block, int] = {}

    def position(self, block: Block) -> int:
        return bisect_left(self.blocks, self._ranks[block], key=self._ranks.__getitem__)

    def append(self, block: Block) -> None:
        self._ranks[block] = (self._ranks[self.blocks[-1]] if self.blocks else 0) + _GAP
        self.blocks.append(block)

    def insert(self, position: int, block: Block) -> None:
        """Spread out as many of the following blocks as it takes to leave room, which is few on average."""
        blocks, ranks = self.blocks, self._ranks
        blocks.insert(position, block)
        below = ranks[blocks[position - 1]] if position else 0
        end = position + 1
        while end < len(blocks) and ranks[blocks[end]] - below <= (end - position + 1) ** 2:
            end += 1
        step = (ranks[blocks[end]] - below) // (end - position + 1) if end < len(blocks) else _GAP
        for count, moved in enumerate(blocks[position:end], 1):
            ranks[moved] = below + count * step

    def remove(self, block: Block) -> int:
        """Returns the position that it had."""
        position = self.position(block)
        del self.blocks[position], self._ranks[block]
        return position
