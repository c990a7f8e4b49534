"""The memory that a function shares with its caller: stack arguments, and the list of unnamed ones."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Function, MemoryOperand, Pointer, PseudoSource, Scalar, StackRef, Type
from mirtool.llvm_ir.layout import aligned
from mirtool.semantics.abi import Convention, abi_of

from .argument_places import Assignment
from .emitter import Emitter

_P0, _S32, _S64 = Pointer(0), Scalar(32), Scalar(64)
_WORD, _FLOAT_SLOT = 8, 16
# The fields of a list that is not flat:
_INTEGERS_END, _FLOATS_END, _INTEGERS_OFFSET, _FLOATS_OFFSET = 8, 16, 24, 28


def common_alignment(alignment: int, offset: int) -> int:
    return min(alignment, offset & -offset) if offset else alignment


def access(
    type: Type | None, align: int, source: StackRef | PseudoSource | None = None, offset: int = 0, stores: bool = False
) -> MemoryOperand:
    return MemoryOperand(not stores, stores, type, source, offset, align=align)


class FixedObjects:
    """Objects at known offsets from the stack pointer on entry."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._objects: dict[tuple[int, int, bool], StackRef] = {}
        self.are_overwritten = False  # by a tail call

    def at(self, offset: int, size: int, is_aliased: bool = False) -> StackRef:
        key = offset, size, is_aliased
        if key not in self._objects:
            self._objects[key] = self._function.frame.new_fixed_object(offset, size, self.alignment(offset))
        return self._objects[key]

    def alignment(self, offset: int) -> int:
        return common_alignment(_WORD, offset)

    def write(self) -> None:
        entries = [
            f"{{ id: {ref.index}, offset: {offset}, size: {size}, alignment: {self.alignment(offset)}"
            + (", isAliased: true }" if is_aliased else " }" if self.are_overwritten else ", isImmutable: true }")
            for (offset, size, is_aliased), ref in self._objects.items()
        ]
        if entries:
            self._function.header.append_entries("fixedStack", entries)


class VariadicList:
    """Both kinds of `va_list`: see `Convention.has_flat_varargs`."""

    _next: StackRef  # the first unnamed argument on the stack; in a flat list, the first of all

    def __init__(self, emitter: Emitter, fixed: FixedObjects) -> None:
        self._at, self._fixed = emitter, fixed
        self._areas: list[tuple[StackRef | None, int]] = []  # for integers and floats, each with its size

    def save_registers(self, named: Assignment) -> list[str]:
        """On entry, store those that the named arguments left free. Gives their names."""
        function, size = self._at.function, _WORD * len(named.integers)
        if named.convention.has_flat_varargs and size:
            # They lie just below the stack arguments, with padding that keeps the frame aligned.
            self._next = self._fixed.at(-size, size, is_aliased=True)
            if size % (2 * _WORD):
                self._fixed.at(-size - _WORD, _WORD)
            abi_of(function).record_save_area(function, aligned(size, 2 * _WORD))
            self._save(named.integers, self._next, _WORD)
            return named.integers
        self._next = self._fixed.at(aligned(named.stack_size, _WORD), _WORD, is_aliased=True)
        if named.convention.has_flat_varargs:
            return []
        for registers, slot in ((named.integers, _WORD), (named.floats, _FLOAT_SLOT)):
            area = function.frame.new_object(slot * len(registers), slot) if registers else None
            self._areas.append((area, slot * len(registers)))
            if area:
                self._save(registers, area, slot)
        return named.integers + named.floats

    def _save(self, registers: Sequence[str], area: StackRef, slot: int) -> None:
        at, type = self._at, Scalar(8 * slot)
        base = at.emit("G_FRAME_INDEX", area, type=_P0)
        for index, register in enumerate(registers):
            memory = access(type, slot, area, index * slot, stores=True)
            value = at.emit("COPY", register, type=type)
            at.emit_into("G_STORE", [], value, at.offset_pointer(base, index * slot), memory=[memory])

    def start(self, address: str) -> None:
        at = self._at
        first = at.emit("G_FRAME_INDEX", self._next, type=_P0)
        self._store(first, address)
        fields = (_INTEGERS_END, _INTEGERS_OFFSET), (_FLOATS_END, _FLOATS_OFFSET)
        for (area, size), (end_field, offset_field) in zip(self._areas, fields, strict=False):
            end = at.offset_pointer(at.emit("G_FRAME_INDEX", area, type=_P0), size) if area else first
            self._store(end, address, end_field)
            self._store(at.make_constant(-size, _S32), address, offset_field)

    def copy(self, convention: Convention, destination: str, source: str) -> None:
        fields: dict[int, Type] = {0: _P0}
        if not convention.has_flat_varargs:
            fields |= {_INTEGERS_END: _P0, _FLOATS_END: _P0, _INTEGERS_OFFSET: _S64}
        for offset, type in fields.items():
            self._store(self._load(type, source, offset), destination, offset)

    def advance(self, convention: Convention, address: str, size: int, is_float: bool) -> str:
        """Step over the next argument, a scalar whose size is its alignment, and give its address."""
        at, step = self._at, max(size, _WORD)
        found = stack = self._load(_P0, address)
        if step > _WORD:
            found = at.emit("G_PTRMASK", at.offset_pointer(stack, step - 1), at.make_constant(-step, _S64))
        following = at.offset_pointer(found, step)
        if convention.has_flat_varargs:
            self._store(following, address)
            return found
        end_field, offset_field = (_FLOATS_END, _FLOATS_OFFSET) if is_float else (_INTEGERS_END, _INTEGERS_OFFSET)
        offset = self._load(_S32, address, offset_field)
        if step > _WORD and not is_float:
            offset = at.emit("G_AND", at.emit("G_ADD", offset, step - 1), -step)
        is_saved = at.compare("slt", offset, 0)
        saved = at.emit("G_PTR_ADD", self._load(_P0, address, end_field), at.resize(offset, 64, "G_SEXT"))
        next_offset = at.emit("G_ADD", offset, _FLOAT_SLOT if is_float else step)
        self._store(at.select(is_saved, next_offset, offset), address, offset_field)
        self._store(at.select(is_saved, stack, following), address)
        return at.select(is_saved, saved, found)

    def _load(self, type: Type, base: str, offset: int = 0) -> str:
        memory = access(type, self._at.function.bits(type) // 8)
        return self._at.emit("G_LOAD", self._at.offset_pointer(base, offset), type=type, memory=[memory])

    def _store(self, value: str, base: str, offset: int = 0) -> None:
        memory = access(self._at.type_of(value), self._at.width_of(value) // 8, stores=True)
        self._at.emit_into("G_STORE", [], value, self._at.offset_pointer(base, offset), memory=[memory])
