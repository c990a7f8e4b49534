"""A basic block: a linked list of instructions, and its edges."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from mirtool.errors import MirError

from .instruction import DEBUG_OPCODES, PHI_OPCODES, Instruction
from .operands import BlockRef, JumpTableRef, Operand, TargetFlagged, without_target_flags
from .phi_inputs import rename_source

if TYPE_CHECKING:
    from .function import Function

CERTAIN = 0x80000000  # a branch probability of one

_block_ref = cache(BlockRef)


class LiveIn(NamedTuple):
    register: str
    lanes: int | None = None


class HeadingLine(NamedTuple):
    """A line before the first instruction, as it was read."""

    kind: str  # "label", "successors", "liveins", or "" for a comment or a blank line
    text: str | None  # None where the line holds more than that
    comment: str = ""
    item_count: int = 0


def joined(earlier: Sequence[str], later: Sequence[str]) -> Sequence[str]:
    """Uses up both. Comments pile up as code is erased, so the longer part grows in place."""
    longer = max(earlier, later, key=len)
    lines = longer if isinstance(longer, deque) else deque(longer)
    if longer is earlier:
        lines.extend(later)
    else:
        lines.extendleft(reversed(earlier))
    return lines


class Block:
    """Iterating visits bundled instructions too, and survives erasing or inserting any instruction."""

    def __init__(self, function: Function, number: int, name: str = "", attributes: tuple[str, ...] = ()) -> None:
        self.function = function
        self.number = number
        self.name = name
        self.attributes = attributes  # as spelt: "landing-pad", "align 4", "%ir-block.2"
        self.first: Instruction | None = None
        self.last: Instruction | None = None
        self.successors: list[Block] = []
        self.probabilities: list[int | None] = []  # one for each successor
        self.predecessors: list[Block] = []
        self.liveins: tuple[LiveIn, ...] = ()
        self.line = 0
        self.heading: list[HeadingLine] = []
        self.stale: set[str] = set()  # the kinds of heading line that no longer tell the truth
        self.below: Sequence[str] = ()  # the comment and blank lines after the last instruction

    def __repr__(self) -> str:
        return f"bb.{self.number}"

    def __iter__(self) -> Iterator[Instruction]:
        # An erased instruction keeps its links, which lead back into the list.
        inst = self.first
        while inst is not None:
            if inst.placed:
                yield inst
            inst = inst.next

    def __reversed__(self) -> Iterator[Instruction]:
        inst = self.last
        while inst is not None:
            if inst.placed:
                yield inst
            inst = inst.prev

    @property
    def ref(self) -> BlockRef:
        return _block_ref(self.number)

    @property
    def is_landing_pad(self) -> bool:
        return "landing-pad" in self.attributes

    @property
    def is_address_taken(self) -> bool:
        return any("address-taken" in word or word == "inlineasm-br-indirect-target" for word in self.attributes)

    @property
    def phis(self) -> list[Instruction]:
        found = []
        inst = self.first
        while inst is not None:
            if inst.opcode in PHI_OPCODES:
                found.append(inst)
            elif inst.opcode not in DEBUG_OPCODES:
                break
            inst = inst.next
        return found

    @property
    def terminators(self) -> list[Instruction]:
        found = []
        inst = self.last
        while inst is not None:
            if inst.info.is_terminator:
                found.append(inst)
            elif not (inst.is_debug or inst.in_bundle):
                break
            inst = inst.prev
        return found[::-1]

    @property
    def first_terminator(self) -> Instruction | None:
        """Where code for the block's end goes: `None`, as a place to insert before, is the very end."""
        inst = next(iter(self.terminators), None)
        while inst is not None and inst.bundled:
            inst = inst.prev
        return inst

    @property
    def can_fall_through(self) -> bool:
        """Whether control may run past the last instruction."""
        for inst in reversed(self):
            if inst.info.is_barrier:
                return False
            if not (inst.is_debug or inst.bundled):
                break
        return True

    def implied_successors(self) -> list[Block]:
        """The successors that LLVM assumes for a block with no `successors:` line."""
        found = []
        inst = self.first
        while inst is not None:
            if (inst.text is None or "%bb." in inst.text) and not inst.bundled and not inst.is_phi:
                found += inst.targets
            inst = inst.next
        following = self.function.block_after(self)
        if following is not None and self.can_fall_through:
            found.append(following)
        return list(dict.fromkeys(found))

    def error(self, message: str) -> MirError:
        return MirError(message, self.line)

    def insert(self, inst: Instruction, before: Instruction | None = None, *, reads_live: bool = False) -> Instruction:
        """Place `inst` before an instruction of this block, or at the end.

        `reads_live` promises that all it reads is live there already, so that kill flags elsewhere may stay.
        """
        previous = self.last if before is None else before.prev
        self._link(previous, inst)
        self._link(inst, before)
        inst.block, inst.placed = self, True
        if inst.bundled or (before is not None and before.bundled):
            inst.bundled, inst.text = before is not None and before.bundled, None
        inst.line = inst.line or (before or previous or self).line
        function = self.function
        function.version += 1
        if not reads_live:
            function.registers.prolong(inst, ())
        function.registers.index(inst)
        return inst

    def remove(self, inst: Instruction) -> None:
        previous, following = inst.prev, inst.next
        if inst.above or inst.comment or inst.bundle_end:
            self._keep_comments(inst)
        if following is not None and following.bundled and not inst.bundled:
            following.bundled, following.text = False, None
        elif inst.bundled and previous is not None and not previous.bundled:
            previous.text = None  # it may be left with no bundle to open
        self._link(previous, following)
        inst.placed = False
        self.function.version += 1
        self.function.registers.unindex(inst, inst.operands)

    def _link(self, earlier: Instruction | None, later: Instruction | None) -> None:
        if earlier is None:
            self.first = later
        else:
            earlier.next = later
        if later is None:
            self.last = earlier
        else:
            later.prev = earlier

    def _keep_comments(self, inst: Instruction) -> None:
        own_line = (self.function.code_indent + inst.comment + self.function.line_end,) if inst.comment else ()
        in_bundle_end = (line.replace("}", "", 1) if line.lstrip()[:1] == "}" else line for line in inst.bundle_end)
        kept = joined(inst.above, (*own_line, *(line for line in in_bundle_end if line.strip())))
        if inst.next is None:
            self.below = joined(kept, self.below)
        else:
            inst.next.above = joined(kept, inst.next.above)
        inst.above, inst.comment, inst.bundle_end = (), "", ()

    def set_liveins(self, liveins: Iterable[LiveIn]) -> None:
        liveins = tuple(liveins)
        if liveins != self.liveins:
            self.liveins = liveins
            self.stale.add("liveins")
            self.function.version += 1

    def set_successors(self, successors: Iterable[Block], probabilities: Iterable[int | None] | None = None) -> None:
        """Replace the outgoing edges. Branches and PHIs are the caller's to change."""
        old, self.successors = self.successors, list(successors)
        self.probabilities = [None] * len(self.successors) if probabilities is None else list(probabilities)
        kept = set(old) & set(self.successors)
        for successor in dict.fromkeys(old):
            if successor not in kept:
                successor._lose_predecessor(self)
        for successor in dict.fromkeys(self.successors):
            if successor not in kept:
                successor.predecessors.append(self)
        self.stale.add("successors")
        self.function.cfg_changed()

    def _lose_predecessor(self, gone: Block) -> None:
        """A pass may sweep over thousands of predecessors from either end."""
        if self.predecessors[-1] is gone:
            self.predecessors.pop()
        else:
            self.predecessors.remove(gone)

    def remove_successor(self, gone: Block) -> None:
        """Remove an edge, and the values that `gone`'s PHIs took from it. LLVM rescales what is left."""
        edges = [edge for edge in zip(self.successors, self.probabilities, strict=True) if edge[0] is not gone]
        total = sum(share or 0 for _, share in edges)
        shares = [None if share is None or not total else share * CERTAIN // total for _, share in edges]
        self.set_successors([block for block, _ in edges], shares)
        for phi in gone.phis:
            kept = [(value, block.ref) for value, block in phi.incoming if block is not self]
            phi.rewrite(operands=[phi.operands[0], *(operand for pair in kept for operand in pair)])

    def redirect(self, old: Block, new: Block) -> None:
        """Send the edge to `old`, with its branches and jump tables, to `new`. PHIs are the caller's to change."""
        for inst in self:
            if not inst.is_phi:
                self._retarget(inst, old, new)
        shares: dict[Block, int | None] = {}
        for successor, share in zip(self.successors, self.probabilities, strict=True):
            target = new if successor is old else successor
            shares[target] = None if share is None else share + (shares.get(target) or 0)
        self.set_successors(shares, shares.values())

    def _retarget(self, inst: Instruction, old: Block, new: Block) -> None:
        for position, operand in enumerate(inst.operands):
            bare = without_target_flags(operand)
            if isinstance(bare, JumpTableRef):
                self.function.retarget_jump_table(bare.index, old, new)
            elif isinstance(bare, BlockRef) and bare.number == old.number:
                changed: Operand = replace(operand, operand=new.ref) if isinstance(operand, TargetFlagged) else new.ref
                inst.set_operand(position, changed)

    def rename_incoming(self, old: Block, new: Block) -> None:
        """Make this block's PHIs take from `new` what they took from `old`."""
        for phi in self.phis:
            rename_source(phi, old.ref, new.ref)

    def split_before(self, inst: Instruction | None) -> Block:
        """Move `inst`, what follows it and the edges to a new block that this one falls into.

        The new block's physical live-ins are the caller's to set.
        """
        tail = self.function.new_block(after=self)
        if inst is not None:
            last = self.last
            self._link(inst.prev, None)
            tail.first, tail.last, inst.prev = inst, last, None
            for moved in tail:
                moved.block = tail
        tail.below, self.below = self.below, tail.below
        for successor in self.successors:
            successor.rename_incoming(self, tail)
        tail.set_successors(self.successors, self.probabilities)
        self.set_successors([tail], [CERTAIN])
        return tail
