"""Steps for what touches memory, little-endian.

A register may be wider than its access, so either can change without the other. An atomic access is never divided.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from itertools import accumulate
from math import gcd

from mirtool.ir import Imm, MemoryOperand, Scalar, Type, Vector, element_of
from mirtool.transform.accesses import alignment_of, is_simple, part_of
from mirtool.transform.opcodes import LOADS
from mirtool.transform.policy import Access, Action, Query, Step
from mirtool.transform.powers_of_two import is_power_of_two, next_power_of_two
from mirtool.transform.rewrite import Replacement, Rewrite

from .parts import as_scalar, count_of, cut, is_scalable, join, portions, reinterpret, unpad, with_count
from .site import Expansion, StepSite, expands

_WORD = 32
_LOAD_EXTENSIONS = {"G_LOAD": "G_ANYEXT", "G_SEXTLOAD": "G_SEXT", "G_ZEXTLOAD": "G_ZEXT"}


# Loads and stores


def _expands_access(action: Action, *opcodes: str) -> Callable[[Rewrite], Expansion]:
    """Gives the expansion an `_Access` in the place of the pointer, if the access has a known size."""

    def make(expansion: Rewrite) -> Expansion:
        @wraps(expansion)
        def with_access(at: StepSite, *sources: str) -> Replacement:
            if len(at.inst.memory) != 1 or at.step.type_index:
                return None
            type = at.inst.memory[0].type
            if type is None or is_scalable(type):
                return None
            return expansion(at, _Access(at, sources[-1], at.inst.memory[0], type), *sources[:-1])

        return Expansion(with_access, [action], opcodes)

    return make


class _Access:
    """The memory of the instruction in hand. Offsets and sizes are in bits."""

    def __init__(self, at: StepSite, pointer: str, operand: MemoryOperand, type: Type) -> None:
        self._at = at
        self.pointer = pointer
        self.operand = operand
        self.type = type
        self.bits = at.function.bits(type)
        self.alignment = 8 * alignment_of(at.function, self.operand)
        self.is_atomic = bool(self.operand.orderings)

    def _part(self, offset: int, type: Type) -> MemoryOperand:
        if not offset and type == self.type:
            return self.operand
        return part_of(self._at.function, self.operand, offset // 8, type)

    def load(self, opcode: str, type: Type, stored: Type, offset: int = 0) -> str:
        at = self._at
        if at.function.bits(type) == at.function.bits(stored):
            opcode = "G_LOAD"
        pointer = at.offset_pointer(self.pointer, offset // 8)
        return at.emit(opcode, pointer, type=type, memory=[self._part(offset, stored)])

    def load_by_halves(self, opcode: str, wide: Scalar) -> str:
        half = self.low_half
        low = self._load_half("G_ZEXTLOAD", wide, Scalar(half), 0)
        high = self._load_half(opcode, wide, Scalar(self.bits - half), half)
        return self._at.emit("G_OR", self._at.emit("G_SHL", high, half), low)

    def _load_half(self, opcode: str, wide: Scalar, stored: Scalar, offset: int) -> str:
        """A load that the target would have halved again is never built."""
        at = self._at
        part = _Access(at, at.offset_pointer(self.pointer, offset // 8), self._part(offset, stored), stored)
        if not part.is_natural:
            types, access = (wide, at.type_of(self.pointer)), Access(part.bits, part.alignment // 8)
            if at.policy.decide(Query(at.machine, opcode, types, (access,))) == Step(Action.LOWER):
                return part.load_by_halves(opcode, wide)
        return part.load(opcode, wide, stored)

    def store(self, value: str, stored: Type, offset: int = 0) -> tuple[()]:
        pointer = self._at.offset_pointer(self.pointer, offset // 8)
        self._at.emit_into("G_STORE", [], value, pointer, memory=[self._part(offset, stored)])
        return ()

    def parts(self, size: int) -> list[tuple[int, Scalar]]:
        return [(number * size, Scalar(bits)) for number, bits in enumerate(portions(self.bits, size))]

    def vector_parts(self, counts: list[int]) -> list[tuple[int, Type]] | None:
        """None if the elements have no addresses of their own."""
        width = self.bits // sum(counts)
        if width % 8 or self.bits % sum(counts):
            return None
        element = element_of(self.type) if count_of(self.type) == sum(counts) else Scalar(width)
        starts = accumulate(counts, initial=0)
        return [(start * width, with_count(element, count)) for start, count in zip(starts, counts, strict=False)]

    @property
    def whole_bytes(self) -> Scalar:
        return Scalar(self.bits + -self.bits % 8)

    @property
    def is_natural(self) -> bool:
        """A power of two in size, and aligned to it."""
        return is_power_of_two(self.bits) and self.alignment >= self.bits

    @property
    def low_half(self) -> int:
        """The largest power of two below the size."""
        return 1 << (self.bits - 1).bit_length() - 1


def _extended(at: StepSite, loaded: str) -> str:
    return at.resize(loaded, at.width, _LOAD_EXTENSIONS[at.opcode])


def _fit_to_store(at: StepSite, value: str) -> str:
    """For a value that is extended or shifted on its way to memory."""
    return at.as_one_word(value, at.width_of(value))


@_expands_access(Action.WIDEN, *LOADS)
def widen_load(at: StepSite, access: _Access) -> Replacement:
    if not isinstance(element_of(at.type), Scalar):
        return None
    return at.resize(access.load(at.opcode, at.wanted, access.type), at.width)


@_expands_access(Action.WIDEN, "G_STORE")
def widen_store(at: StepSite, access: _Access, value: str) -> Replacement:
    if not isinstance(element_of(at.type_of(value)), Scalar):
        return None
    return access.store(at.resize(_fit_to_store(at, value), at.function.bits(element_of(at.wanted))), access.type)


@_expands_access(Action.BITCAST, "G_LOAD")
def bitcast_load(at: StepSite, access: _Access) -> Replacement:
    if access.bits != at.function.bits(at.type):
        return lower_load(at, access.pointer)
    word = at.function.bits(element_of(at.wanted))
    is_shared = isinstance(at.type, Vector) and at.width < word and at.poison.may_be_loaded_by(at.inst)
    if is_shared and at.width % 8 == 0 and (word < _WORD or access.alignment < word) and is_simple(access.operand):
        return lower_load(at, access.pointer)  # such a word is extended or pieced together before it could be frozen
    loaded = access.load("G_LOAD", at.wanted, at.wanted)
    return reinterpret(at, at.emit("G_FREEZE", loaded) if is_shared else loaded, at.type)


@_expands_access(Action.BITCAST, "G_STORE")
def bitcast_store(at: StepSite, access: _Access, value: str) -> Replacement:
    if access.bits != at.function.bits(at.wanted):
        return lower_store(at, value, access.pointer)
    return access.store(reinterpret(at, value, at.wanted), at.wanted)


@_expands_access(Action.PAD, "G_LOAD")
def pad_load(at: StepSite, access: _Access) -> Replacement:
    """Reading more cannot fault within the alignment."""
    fits = access.alignment >= at.function.bits(at.wanted) and access.bits == at.function.bits(at.type)
    if not (fits and is_simple(access.operand)):
        return lower_load(at, access.pointer)
    return unpad(at, access.load("G_LOAD", at.wanted, at.wanted), count_of(at.type))


def _common_piece(at: StepSite, bits: int, size: int) -> Scalar | None:
    """What the parts and their leftover are all made of, if the target can join such pieces."""
    piece = Scalar(gcd(bits, size))
    return piece if bits % size and at.is_legal("G_MERGE_VALUES", Scalar(bits), piece) else None


@_expands_access(Action.NARROW, *LOADS)
def narrow_load(at: StepSite, access: _Access) -> Replacement:
    size = at.function.bits(at.wanted)
    if not isinstance(at.type, Scalar):
        return _load_as_integer(at, access)
    if access.bits <= size:
        return _extended(at, access.load(at.opcode, Scalar(size), access.type))
    if access.bits % 8:
        return _load_whole_bytes(at, access)
    if access.is_atomic or size % 8:
        return None
    if piece := _common_piece(at, access.bits, size):
        loaded = [access.load("G_LOAD", stored, stored, offset) for offset, stored in access.parts(size)]
        pieces = [each for part in loaded for each in at.unmerge(part, piece)]
        return _extended(at, at.merge(pieces, Scalar(access.bits)))
    parts = [access.load(at.opcode, Scalar(size), stored, offset) for offset, stored in access.parts(size)]
    return _extended(at, at.merge(parts, Scalar(size * len(parts))))


@_expands_access(Action.NARROW, "G_STORE")
def narrow_store(at: StepSite, access: _Access, value: str) -> Replacement:
    size = at.function.bits(at.wanted)
    if not isinstance(at.type_of(value), Scalar):
        return _store_as_integer(at, access, value)
    if at.width_of(value) % size:
        value = _fit_to_store(at, value)
    if access.bits <= size:
        return access.store(at.resize(value, size), access.type)
    if access.bits % 8:
        return _store_whole_bytes(at, access, value)
    if access.is_atomic or size % 8:
        return None
    places = access.parts(size)
    if piece := _common_piece(at, access.bits, size):
        pieces = at.unmerge(at.resize(value, access.bits), piece)
        parts = [at.merge(pieces[offset // piece.bits :][: part.bits // piece.bits], part) for offset, part in places]
    else:
        parts = at.unmerge(at.resize(value, size * len(places)), Scalar(size))
    for part, (offset, stored) in zip(parts, places, strict=True):
        access.store(part, stored, offset)
    return ()


@_expands_access(Action.SPLIT, *LOADS)
def split_load(at: StepSite, access: _Access) -> Replacement:
    return _load_vector(at, access, count_of(at.wanted))


@_expands_access(Action.SPLIT, "G_STORE")
def split_store(at: StepSite, access: _Access, value: str) -> Replacement:
    return _store_vector(at, access, value, count_of(at.wanted))


def _load_vector(at: StepSite, access: _Access, part_count: int) -> Replacement:
    counts = portions(count_of(at.type), part_count)
    places = access.vector_parts(counts)
    if places is None or access.is_atomic:
        return _load_as_integer(at, access)
    parts = [access.load(at.opcode, with_count(at.type, count_of(part)), part, offset) for offset, part in places]
    return join(at, parts)


def _store_vector(at: StepSite, access: _Access, value: str, part_count: int) -> Replacement:
    counts = portions(count_of(at.type_of(value)), part_count)
    places = access.vector_parts(counts)
    if places is None or access.is_atomic:
        return _store_as_integer(at, access, value)
    for part, (offset, stored) in zip(cut(at, value, counts), places, strict=True):
        access.store(part, stored, offset)
    return ()


def _load_as_integer(at: StepSite, access: _Access) -> Replacement:
    integer = Scalar(access.bits)
    if access.bits == at.function.bits(at.type):
        return reinterpret(at, access.load("G_LOAD", integer, integer), at.type)
    if not isinstance(at.type, Vector) or count_of(access.type) != at.type.count:
        return None
    return _extended(at, reinterpret(at, access.load("G_LOAD", integer, integer), access.type))


def _store_as_integer(at: StepSite, access: _Access, value: str) -> Replacement:
    type = at.type_of(value)
    if access.bits != at.function.bits(type):
        if not isinstance(type, Vector) or count_of(access.type) != type.count:
            return None
        value = at.resize(value, access.bits // type.count)
    return access.store(as_scalar(at, value), Scalar(access.bits))


def _extend_in_place(at: StepSite, loaded: str, bits: int) -> str:
    if at.opcode == "G_SEXTLOAD":
        return at.emit("G_SEXT_INREG", loaded, Imm(bits))
    return at.emit("G_AND", loaded, (1 << bits) - 1) if at.opcode == "G_ZEXTLOAD" else loaded


def _load_whole_bytes(at: StepSite, access: _Access) -> Replacement:
    stored = access.whole_bytes
    loaded = access.load("G_LOAD", Scalar(max(at.width, stored.bits)), stored)
    return at.resize(_extend_in_place(at, loaded, access.bits), at.width)


def _store_whole_bytes(at: StepSite, access: _Access, value: str) -> Replacement:
    """The spare bits are zeros, which other code may rely on."""
    stored = access.whole_bytes
    value = at.resize(_fit_to_store(at, value), max(at.width_of(value), stored.bits))
    return access.store(at.emit("G_AND", value, (1 << access.bits) - 1), stored)


@_expands_access(Action.LOWER, *LOADS)
def lower_load(at: StepSite, access: _Access) -> Replacement:
    if isinstance(at.type, Vector):
        return _load_vector(at, access, 1)
    if not isinstance(at.type, Scalar):
        return _load_as_integer(at, access)
    if access.bits % 8:
        return _load_whole_bytes(at, access)
    if access.bits < at.width and (access.is_natural or access.is_atomic):
        if at.opcode == "G_LOAD":
            return _extended(at, access.load("G_LOAD", Scalar(access.bits), access.type))
        return _extend_in_place(at, access.load("G_LOAD", at.type, access.type), access.bits)
    if access.is_atomic or access.bits == 8:
        return None
    return at.resize(access.load_by_halves(at.opcode, Scalar(next_power_of_two(at.width))), at.width)


@_expands_access(Action.LOWER, "G_STORE")
def lower_store(at: StepSite, access: _Access, value: str) -> Replacement:
    type = at.type_of(value)
    if isinstance(type, Vector):
        return _store_vector(at, access, value, 1)
    if not isinstance(type, Scalar):
        return _store_as_integer(at, access, value)
    if access.bits % 8:
        return _store_whole_bytes(at, access, value)
    if access.bits < type.bits and (access.is_natural or access.is_atomic):
        return access.store(at.resize(value, access.bits), access.type)
    if access.is_atomic or access.bits == 8:
        return None
    value, half = at.resize(_fit_to_store(at, value), next_power_of_two(type.bits)), access.low_half
    access.store(at.resize(value, half), Scalar(half))  # a float register has no truncating store
    return access.store(at.emit("G_LSHR", value, half), Scalar(access.bits - half), half)


# Compare-and-exchange with a success flag, and the opcodes that move the stack pointer


@expands(Action.LOWER, "G_ATOMIC_CMPXCHG_WITH_SUCCESS")
def exchange_and_compare(at: StepSite, pointer: str, expected: str, new: str) -> Replacement:
    if len(at.inst.memory) != 1 or (stored := at.inst.memory[0].type) is None:
        return None
    old = at.emit("G_ATOMIC_CMPXCHG", pointer, expected, new, type=at.type, memory=at.inst.memory)
    bits = min(at.function.bits(stored), at.width)
    return old, at.compare("eq", at.resize(old, bits), at.resize(expected, bits), at.type_of(at.results[1]))


@expands(Action.LOWER, "G_STACKSAVE")
def save_stack(at: StepSite) -> Replacement:
    stack_pointer = at.machine.registers.stack_pointer
    return at.emit("COPY", stack_pointer, type=at.type) if stack_pointer else None


@expands(Action.LOWER, "G_STACKRESTORE")
def restore_stack(at: StepSite, saved: str) -> Replacement:
    stack_pointer = at.machine.registers.stack_pointer
    if not stack_pointer:
        return None
    at.emit_into("COPY", [stack_pointer], saved)
    return ()


@expands(Action.LOWER, "G_DYN_STACKALLOC")
def allocate_on_stack(at: StepSite, size: str, alignment: Imm) -> Replacement:
    """For a stack that grows down. The IR translator has rounded the size to the stack's own alignment."""
    stack_pointer = at.machine.registers.stack_pointer
    if not stack_pointer:
        return None
    top = at.emit("G_PTRTOINT", at.emit("COPY", stack_pointer, type=at.type), type=Scalar(at.width))
    address = at.emit("G_SUB", top, at.resize(size, at.width, "G_ZEXT"))
    if alignment.value > 1:
        address = at.emit("G_AND", address, -alignment.value)
    pointer = at.emit("G_INTTOPTR", address, type=at.type)
    at.emit_into("COPY", [stack_pointer], pointer)
    return pointer
