"""Sizes, alignments and offsets of types under a data layout, in bytes."""

from __future__ import annotations

import re

from mirtool.errors import MirError

from .module import EmbeddedModule
from .nodes import ArrayType, IntegerType, Node, PointerType, Reference, SimpleType, StructType, Type, VectorType
from .spelling import FLOAT_BITS

_DEFAULTS = "e-p:64:64-i1:8-i8:8-i16:16-i32:32-i64:32:64-a:0:64"
_MAX_DEPTH = 100


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


class DataLayout:
    """A type with no size, such as an opaque struct or a scalable vector, raises `MirError`."""

    def __init__(self, text: str, module: EmbeddedModule) -> None:
        self._module = module  # for its named types
        self._pointers: dict[int, tuple[int, int]] = {}  # the bits and the alignment
        self._alignments: dict[str, dict[int, int]] = {kind: {} for kind in "ifva"}
        self._measured: dict[Type, tuple[int, int]] = {}
        self._depth = 0
        self.is_big_endian = "E" in text.split("-")
        for part in f"{_DEFAULTS}-{text}".split("-"):
            if found := re.match(r"p[a-z]*(\d{0,8}):(\d{1,8}):(\d{1,8})", part):
                self._pointers[int(found[1] or 0)] = int(found[2]), max(1, int(found[3]) // 8)
            elif found := re.match(r"([ifva])(\d{0,8}):(\d{1,8})", part):
                self._alignments[found[1]][int(found[2] or 0)] = max(1, int(found[3]) // 8)

    def resolved(self, type: Type) -> Type:
        """A named type's definition; any other type as it is."""
        if not isinstance(type, Reference):
            return type
        found: Node | None = type
        for _ in range(_MAX_DEPTH):
            if not isinstance(found, Reference):
                break
            found = self._module.resolved(found)
        if not isinstance(found, Type) or isinstance(found, Reference):
            raise MirError("a named type has no definition that can be read")
        return found

    def bits(self, type: Type) -> int:
        return self._measure(type)[0]

    def store_size(self, type: Type) -> int:
        return aligned(self.bits(type), 8) // 8

    def size(self, type: Type) -> int:
        """With the padding that an array puts between two of them."""
        bits, alignment = self._measure(type)
        return aligned(aligned(bits, 8) // 8, alignment)

    def alignment(self, type: Type) -> int:
        """The ABI's, which is the least that any object of the type has."""
        return self._measure(type)[1]

    def offsets(self, struct: StructType) -> list[int]:
        """Where each member starts, and then where the last one ends."""
        offsets = [0]
        for member in struct.members:
            offsets[-1] = aligned(offsets[-1], 1 if struct.is_packed else self.alignment(member))
            offsets.append(offsets[-1] + self.size(member))
        return offsets

    def _measure(self, type: Type) -> tuple[int, int]:
        if type not in self._measured:
            if self._depth > _MAX_DEPTH:
                raise MirError(f"a type is nested more than {_MAX_DEPTH} deep")
            self._depth += 1
            try:
                self._measured[type] = self._bits_and_alignment(self.resolved(type))
            finally:
                self._depth -= 1
        return self._measured[type]

    def _bits_and_alignment(self, type: Type) -> tuple[int, int]:
        match type:
            case IntegerType(bits):
                listed = self._alignments["i"]
                return bits, listed[min((width for width in listed if width >= bits), default=max(listed))]
            case PointerType(space):
                return self._pointers.get(space, self._pointers[0])
            case SimpleType(name) if name in FLOAT_BITS:
                return self._listed_or_natural("f", FLOAT_BITS[name])
            case VectorType(count, element, False):
                return self._listed_or_natural("v", count * self.bits(element))
            case ArrayType(count, element):
                return 8 * count * self.size(element), self.alignment(element)
            case StructType(members, is_packed):
                alignment = 1 if is_packed else max(map(self.alignment, members), default=1)
                least = 1 if is_packed else self._alignments["a"][0]
                return 8 * aligned(self.offsets(type)[-1], alignment), max(alignment, least)
        raise MirError("a type has no fixed size")

    def _listed_or_natural(self, kind: str, bits: int) -> tuple[int, int]:
        return bits, self._alignments[kind].get(bits, 1 << max(0, aligned(bits, 8) // 8 - 1).bit_length())
