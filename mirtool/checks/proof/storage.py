"""Memory for the proof in lockstep: a term for all that others can reach, and loose bytes for what they cannot.

Shared memory is a chain of layers, each an unknown function of the layer below, a base address and the bytes stored
at fixed distances from it. Stores that cannot overlap give the same chain in any order and at any width, so equal
memories are mostly one term. The solver knows nothing of a layer but that it is a function, which is sound.

Spill slots, saved registers and outgoing arguments are private: no pointer of the program may reach them. So they
are kept like registers, and the two sides need not agree on them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from mirtool import ir
from mirtool.ir import Function, Operand
from mirtool.llvm_ir import unquoted
from mirtool.semantics import abi, data
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import signed

from .terms import FRAME, Term, Terms

BYTE, WORD = 8, 64
_HALF = 32
_PAGE_BITS = 12
_NARROWED_DEPTH = 4
_LOW_BITS_SUFFICE = ("add", "sub", "mul", "and", "or", "xor")
_STACK_ALIGNMENT = 16


class WordTerms(Terms):
    """Also gives one form to what selection spells in several, such as 32-bit arithmetic in 64-bit registers."""

    def __init__(self, deadline: float) -> None:
        super().__init__(deadline)
        self._parts: dict[tuple[Term, int, int], Term] = {}

    def extract(self, term: Term, low: int, bits: int) -> Term:
        if bits == term.bits:
            return term
        found = self._parts.get((term, low, bits))
        if found is None:
            if term.bits == WORD and low + bits <= _HALF and term.op in _LOW_BITS_SUFFICE:
                halves = (self.extract(operand, 0, _HALF) for operand in term.operands)
                found = self.extract(self.apply(term.op, *halves), low, bits)
            elif term.op == "and" and term.operands[1].op == "constant" and not term.operands[1].detail >> low:
                found = self.constant(0, bits)
            elif low == 0 and bits < BYTE and term.op == "add" and self._is_aligned(term.operands[0], bits):
                found = self.extract(term.operands[1], 0, bits)
            else:
                found = super().extract(term, low, bits)
            self._parts[term, low, bits] = found
        return found

    def apply(self, op: str, left: Term, right: Term) -> Term:
        """Logic on sign-extended halves gives one, which RISC-V code relies on."""
        is_logic = op in ("and", "or", "xor") and left.bits == WORD
        clears_top = op == "and" and right.op == "constant" and not right.detail >> _HALF - 1
        if is_logic and (clears_top or (self._is_extended(left) and self._is_extended(right))):
            low = self.apply(op, self.extract(left, 0, _HALF), self.extract(right, 0, _HALF))
            return self.concat([low, self._sign_fill(low)])
        return super().apply(op, left, right)

    def _sign_fill(self, term: Term) -> Term:
        return self.select(self.extract(term, _HALF - 1, 1), self.constant(-1, _HALF), self.constant(0, _HALF))

    def _is_extended(self, term: Term) -> bool:
        return term.op in ("concat", "constant") and self.extract(term, _HALF, _HALF) is self._sign_fill(term)

    def _is_aligned(self, term: Term, bits: int) -> bool:
        return term.op == "concat" and self.extract(term, 0, bits).equals(0)

    def concat(self, parts: Iterable[Term]) -> Term:
        whole = super().concat(parts)
        top = whole.operands[-1] if whole.op == "concat" else None
        if not (top and top.op == "extract" and top.detail + top.bits == whole.bits == top.operands[0].bits):
            return whole
        source = top.operands[0]
        return source if super().concat(whole.operands[:-1]) is self.extract(source, 0, top.detail) else whole

    def _fuse(self, low: Term, high: Term) -> Term | None:
        if low.op == high.op == "select" and low.operands[0] is high.operands[0]:
            arms = list(zip(low.operands[1:], high.operands[1:], strict=True))
            if all(arm.op == "constant" for pair in arms for arm in pair):
                return self.select(low.operands[0], *map(self.concat, arms))
        return super()._fuse(low, high)

    def narrowed(self, term: Term, depth: int = _NARROWED_DEPTH) -> Term:
        """A few low bits of arithmetic, computed from those bits alone."""
        whole = term.operands[0] if term.op == "extract" and not term.detail else term
        if whole is term or not depth or whole.op not in _LOW_BITS_SUFFICE:
            return term
        parts = (self.narrowed(self.extract(operand, 0, term.bits), depth - 1) for operand in whole.operands)
        return self.apply(whole.op, *parts)

    def _related(self, op: str, left: Term, right: Term) -> Term | None:
        """The parts of an address add up again."""
        for high, low in ((left, right), (right, left)) if op == "add" else ():
            if high.op == "sub" and high.operands[1] is low:
                return high.operands[0]
            if high.op == "and" and high.operands[1].equals(-1 << _PAGE_BITS) and high.bits > _PAGE_BITS:
                whole = high.operands[0]
                if low is self.resize(self.extract(whole, 0, _PAGE_BITS), low.bits):
                    return whole
        return self._without_mask(op, left, right) or super()._related(op, left, right)

    def _without_mask(self, op: str, left: Term, right: Term) -> Term | None:
        """A select that is spelt with a mask of all ones or none."""
        if op == "sub" and left.equals(0) and right.op == "concat" and right.operands[0].bits == 1:
            is_bit = len(right.operands) == 2 and right.operands[1].equals(0)
            return self.select(right.operands[0], self.constant(-1, left.bits), left) if is_bit else None
        for one, other in ((left, right), (right, left)) if op in ("and", "xor") and left.bits > 1 else ():
            if op == one.op == "xor" and other in one.operands:
                return one.operands[one.operands[0] is other]
            if one.op == "select" and one.operands[2].equals(0):
                condition, kept, zero = one.operands
                if kept.equals(-1) if op == "and" else kept.op == "xor" and other in kept.operands:
                    return self.select(condition, self.apply(op, kept, other), self.apply(op, zero, other))
        return None

    def _with_constant(self, op: str, left: Term, right: Term) -> Term | None:
        """Shifts and masks become the parts that they keep."""
        if simpler := super()._with_constant(op, left, right):
            return simpler
        number, bits = right.detail, left.bits
        if op == "mul" and number.bit_count() == 1:
            op, number = "shl", number.bit_length() - 1
        if op == "shl" and 0 < number < bits:
            return self.concat([self.constant(0, number), self.extract(left, 0, bits - number)])
        if op in ("lshr", "ashr") and 0 < number < bits:
            sign = self.extract(left, bits - 1, 1) if op == "ashr" else self.false
            fill = self.select(sign, self.constant(-1, number), self.constant(0, number))
            return self.concat([self.extract(left, number, bits - number), fill])
        if op == "and" and (number + 1).bit_count() == 1:
            return self.resize(self.extract(left, 0, number.bit_length()), bits)
        if op == "eq" and number == 0 and left.op in ("sub", "xor"):
            return self.apply("eq", *left.operands)
        if op == "eq" and left.op == "concat" and left.operands[-1].equals(0):
            low = self.concat(left.operands[:-1])
            return self.false if number >> low.bits else self.apply("eq", low, self.constant(number, low.bits))
        return None


def split(address: Term) -> tuple[Term | None, int]:
    base, offset = address.base_and_offset()
    return base, signed(offset, address.bits)


class Storage:
    """What both sides of one proof know about addresses."""

    def __init__(self, terms: WordTerms, before: Function, after: Function) -> None:
        self.terms = terms
        self._after = after
        self.frame = self._aligned("the caller's stack pointer", _STACK_ALIGNMENT)
        self.outgoing = terms.unknown("the stack pointer before there is a frame", WORD, depends=FRAME)
        self.pushed = abi.abi_of(before).pushed_bytes
        self.private_sizes: dict[Term, int] = {}  # of the spill slots that have no place yet
        self._object_sizes: dict[Term | None, int] = {}  # of bases whose bytes no other such base has
        self._contents: dict[Term | None, Sequence[Term] | bytes] = {}
        self._offsets: dict[int, tuple[int, ...]] = {}
        if any(slot.kind == "variable-sized" for side in (before, after) for slot in side.frame.objects):
            raise UnsupportedError("its frame has no fixed size")
        self._gains_frame = has_frame(after) and not has_frame(before)
        if has_frame(before) and not has_frame(after) and before.frame.objects:
            raise UnsupportedError("only the original has its frame laid out")
        named = {each for inst in before.instructions() for each in inst.operands if type(each) is ir.StackRef}
        self._places = {
            (slot.ref.fixed, slot.ref.index): self._place(slot)
            for slot in before.frame.objects
            if slot.kind != "spill-slot"
            and (slot.ref.fixed or has_frame(before) or (self._gains_frame and slot.ref in named))
        }
        self.shared = sorted(self._places.values(), key=lambda span: span.start)
        if self._gains_frame and any(low.stop > high.start < 0 for low, high in pairwise(self.shared)):
            raise UnsupportedError("two stack objects overlap")

    def _place(self, slot: ir.frame.StackObject) -> range:
        offset = slot.offset
        if self._gains_frame and not slot.ref.fixed:
            placed = self._after.frame.lookup(slot.ref)
            if not abi.saves_own_registers(self._after):
                placed = None
            if placed is None or placed.size != slot.size or slot.alignment > _STACK_ALIGNMENT:
                raise UnsupportedError(f"the place of {slot.ref} is not known")
            offset = placed.offset
            if offset % slot.alignment or offset + slot.size > -self.pushed:
                raise UnsupportedError(f"{slot.ref} is misplaced")
        return range(offset, offset + slot.size)

    def _aligned(self, name: Hashable, alignment: int) -> Term:
        zeros = (alignment & -alignment).bit_length() - 1 if 0 < alignment < 1 << _HALF else 0
        high = self.terms.unknown(name, WORD - zeros, depends=FRAME)
        return self.terms.concat([self.terms.constant(0, zeros), high]) if zeros else high

    def at(self, base: Term | None, offset: int) -> Term:
        distance = self.terms.constant(offset, WORD)
        return self.terms.apply("add", base, distance) if base else distance

    def is_private(self, base: Term | None, offset: int) -> bool:
        if base is self.frame:
            return offset < -self.pushed and not any(offset in span for span in self.shared)
        return base is self.outgoing or base in self.private_sizes

    # Symbols

    def address_of(self, function: Function, symbol: Operand) -> Term:
        """A symbol may lie anywhere. Blocks are named by their places in the jump tables, which both sides share."""
        if isinstance(symbol, ir.StackRef):
            return self._stack_address(function, symbol)
        if isinstance(symbol, ir.BlockRef | ir.JumpTableRef):
            tables = function.jump_tables()
            if isinstance(symbol, ir.JumpTableRef):
                return self.terms.unknown((symbol, function.header.mapping("jumpTable").get("kind")), WORD)
            places = [(n, at) for n in tables for at, number in enumerate(tables[n]) if number == symbol.number]
            if not places:
                raise UnsupportedError("it takes the address of code")
            return self.terms.unknown(("block", *places), WORD)
        if isinstance(symbol, ir.ConstantRef):
            content = data.pool_image(function, symbol.index).content
            base = self.terms.unknown(("pool", content), WORD)
            self._contents[base] = content
            return self.at(base, symbol.offset)
        if not isinstance(symbol, ir.Global | ir.ExternalSymbol):
            raise UnsupportedError(f"the address of {symbol} is not modelled")
        base = self.terms.unknown(("symbol", str(replace(symbol, offset=0))[1:]), WORD)
        if isinstance(symbol, ir.Global) and base not in self._object_sizes:
            found = data.global_variable(function, unquoted(symbol.name))
            self._object_sizes[base] = (found.size or 0) if found and found.is_final else 0
            if found and found.is_final and found.is_constant:
                with suppress(UnsupportedError):
                    content = data.global_image(function, found.name).content
                    if content == data.global_image(self._after, found.name).content:
                        self._contents[base] = content
        return self.at(base, symbol.offset)

    def slot_of(self, function: Function, symbol: Operand) -> Term:
        address = self.address_of(function, symbol)
        slot = self.terms.unknown("slot", WORD, [address])
        self._contents[slot] = [self.terms.extract(address, low, BYTE) for low in range(0, WORD, BYTE)]
        return slot

    def _stack_address(self, function: Function, ref: ir.StackRef) -> Term:
        slot = function.frame.lookup(ref)
        if slot is None:
            raise UnsupportedError(f"the header does not describe {ref}")
        if ref.fixed:
            return self.at(self.frame, slot.offset)
        if self._gains_frame and (False, ref.index) in self._places:
            return self.at(self.frame, self._places[False, ref.index].start)
        base = self._aligned(("object", ref.index, slot.size, slot.kind), slot.alignment)
        if slot.kind == "spill-slot":
            self.private_sizes[base] = slot.size
        else:
            self._object_sizes[base] = slot.size
        return base

    # Shared memory

    def known_byte(self, base: Term | None, offset: int) -> Term | None:
        content = self._contents.get(base, b"")
        if not 0 <= offset < len(content):
            return None
        byte = content[offset]
        return self.terms.constant(byte, BYTE) if isinstance(byte, int) else byte

    def is_inside(self, base: Term | None, offset: int) -> bool:
        if base is self.frame:
            return any(offset in span for span in self.shared)
        return 0 <= offset < self._object_sizes.get(base, 0)

    def _layer(self, memory: Term) -> tuple[Term, Term | None, tuple[int, ...]] | None:
        if memory.op != "unknown" or memory.detail not in self._offsets:
            return None
        base = memory.operands[1]
        return memory.operands[0], None if base.equals(0) else base, self._offsets[memory.detail]

    def _are_apart(self, *places: tuple[Term | None, Sequence[int]]) -> bool:
        return all(self.is_inside(base, at[0]) and self.is_inside(base, at[-1]) for base, at in places)

    def load(self, memory: Term, base: Term | None, offset: int) -> Term:
        while layer := self._layer(memory):
            below, stored_base, offsets = layer
            if stored_base is base:
                if offset in offsets:
                    return memory.operands[2 + offsets.index(offset)]
            elif not self._are_apart((base, [offset]), (stored_base, offsets)):
                break
            memory = below
        return self.terms.unknown("byte", BYTE, [memory, self.at(base, offset)])

    def store(self, memory: Term, base: Term | None, stored: dict[int, Term]) -> Term:
        """Layers of objects that are apart are kept in the order of their bases."""
        above = []
        while layer := self._layer(memory):
            below, other, offsets = layer
            if other is base:
                memory, stored = below, dict(zip(offsets, memory.operands[2:], strict=True)) | stored
                break
            if not (base and other and other.number > base.number):
                break
            if not self._are_apart((base, sorted(stored)), (other, offsets)):
                break
            above.append(memory)
            memory = below
        offsets = tuple(sorted(stored))
        operands = [memory, self.at(base, 0), *(stored[offset] for offset in offsets)]
        memory = self.terms.unknown(("stored", offsets), WORD, operands)
        self._offsets[memory.detail] = offsets
        for old in reversed(above):
            memory = self.terms.make("unknown", WORD, (memory, *old.operands[1:]), old.detail)
        return memory


def has_frame(function: Function) -> bool:
    """Whether the stack pointer is just a register."""
    return function.analysis(_has_frame)


def _has_frame(function: Function) -> bool:
    return abi.saves_own_registers(function) is not False and not any(
        inst.opcode.startswith("ADJCALLSTACK") or any(type(each) is ir.StackRef for each in inst.operands)
        for inst in function.instructions()
        if not inst.is_debug
    )
