"""Where each part of an argument or a result travels under a `Convention`. Nothing here emits code.

A value is a row of leaves: its scalars and vectors. A leaf is cut into equal pieces that fit a register, and each piece
takes the next free register of its kind, or else the next stack slot. The convention's fields state the exceptions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Pointer, Scalar, Type, Vector
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.layout import DataLayout, aligned
from mirtool.llvm_ir.spelling import FLOAT_BITS
from mirtool.semantics.abi import Convention

ADDRESS = nodes.PointerType()
MAX_ALIGNMENT = 16

_HALVES = ("half", "bfloat")
_UNSUPPORTED_ATTRIBUTES = ("inalloca", "preallocated", "nest", "swiftself", "swifterror", "swiftasync")


class Place(NamedTuple):
    type: Type  # of the piece as it travels
    register: str = ""  # a whole one; "" on the stack
    offset: int = 0
    is_boxed: bool = False  # a half in the low bits of a single-precision NaN


@dataclass
class Leaf:
    piece: Type
    count: int = 1
    whole: Type | None = None  # what it is padded or extended to before it is cut
    is_float: bool = False  # whether its pieces prefer float registers; so do vectors
    is_boxed: bool = False
    alignment: int = 1
    extension: str = "G_ANYEXT"
    places: list[Place] = field(default_factory=list)  # one for each piece, unless it is in memory
    is_indirect: bool = False  # the one place holds the address of its pieces, a word apart
    copied: tuple[int, int] | None = None  # the size and the alignment of a `byval` object


def leaves_of(layout: DataLayout, type: nodes.Type, offset: int = 0) -> Iterator[tuple[nodes.Type, int]]:
    """Each with its offset in memory."""
    match type := layout.resolved(type):
        case nodes.StructType(members):
            for member, start in zip(members, layout.offsets(type), strict=False):
                yield from leaves_of(layout, member, offset + start)
        case nodes.ArrayType(count, element):
            size = layout.size(element)
            for index in range(count if size else 0):
                yield from leaves_of(layout, element, offset + index * size)
        case nodes.SimpleType("void"):
            pass
        case _:
            yield type, offset


def power_of_two(number: int) -> int:
    """The least that is not below it."""
    return 1 << (number - 1).bit_length()


def attribute_number(attributes: Mapping[str, object], name: str) -> int:
    return int(str(attributes.get(name, "")).strip("() ") or 0)


class Assignment:
    """Gives the arguments of one call their places, in order."""

    def __init__(self, convention: Convention, layout: DataLayout) -> None:
        self.convention, self._layout = convention, layout
        self.integers = list(convention.arguments)  # those that are still free
        self.floats = list(convention.float_arguments or ())
        self.stack_size = 0
        self._word = convention.word // 8
        self._extension = convention.argument_extension

    def add(self, type: nodes.Type, attributes: Mapping[str, object], is_named: bool = True) -> list[Leaf]:
        convention = self.convention
        leaves = self.cut(type, attributes)
        if "sret" in attributes and convention.result_pointer:
            leaves[0].places = [Place(leaves[0].piece, convention.result_pointer)]
        elif "byval" in attributes:
            self._add_copy(leaves[0], attributes)
        elif self._is_block(type, leaves):
            self._add_block(leaves, attribute_number(attributes, "alignstack") or leaves[0].alignment)
        else:
            for leaf in leaves:
                self._add_leaf(leaf, is_flat=convention.has_flat_varargs and not is_named)
        if any(leaf.is_indirect for leaf in leaves[:-1]):  # llc then puts the later members in that memory too
            raise MirError("an aggregate cannot be passed if a member but the last has more than two words")
        return leaves

    def as_result(self, type: nodes.Type, attributes: Mapping[str, object]) -> list[Leaf] | None:
        """In the place of any `add`. None if the registers are too few, so that it is written through a pointer."""
        convention = self.convention
        self.integers, self.floats = list(convention.results), list(convention.float_results)
        self._extension = convention.result_extension
        leaves = self.cut(type, attributes)
        for leaf in leaves:
            leaf.places = [self._place(leaf) for _ in range(leaf.count)]
        return None if self.stack_size or sum(leaf.count for leaf in leaves) > convention.max_results else leaves

    # Cutting

    def cut(self, type: nodes.Type, attributes: Mapping[str, object]) -> list[Leaf]:
        if refused := next((name for name in _UNSUPPORTED_ATTRIBUTES if name in attributes), None):
            raise MirError(f"the attribute '{refused}' is not supported")
        leaves = []
        for member, _ in leaves_of(self._layout, type):
            leaf = self._cut_vector(member) if isinstance(member, nodes.VectorType) else self._cut_scalar(member)
            leaf.alignment = min(power_of_two(aligned(self._layout.bits(member), 8) // 8), MAX_ALIGNMENT)
            if "signext" in attributes and isinstance(member, nodes.IntegerType):
                leaf.extension = "G_SEXT"
            elif "zeroext" in attributes and isinstance(member, nodes.IntegerType):
                leaf.extension = "G_ZEXT"
            leaves.append(leaf)
        return leaves

    def _cut_scalar(self, type: nodes.Type) -> Leaf:
        convention = self.convention
        if isinstance(type, nodes.PointerType):
            return Leaf(Pointer(type.address_space))
        if isinstance(type, nodes.SimpleType):
            if type.name not in (*_HALVES, "float", "double", "fp128"):
                raise MirError(f"a value of type '{type.name}' cannot be passed")
            if type.name in convention.native_floats:
                return Leaf(Scalar(FLOAT_BITS[type.name]), is_float=True)
            if type.name in _HALVES and "float" in convention.native_floats:
                return Leaf(Scalar(16), is_float=True, is_boxed=True)
        return self._cut_integer(self._layout.bits(type))

    def _cut_integer(self, bits: int) -> Leaf:
        word = self.convention.word
        if bits <= word:
            return Leaf(Scalar(bits))
        return Leaf(Scalar(word), aligned(bits, word) // word, Scalar(aligned(bits, word)))

    def _cut_vector(self, type: nodes.VectorType) -> Leaf:
        if type.is_scalable:
            raise MirError("a scalable vector cannot be passed")
        element, count, bits = self._cut_scalar(type.element), type.count, self._layout.bits(type.element)
        if self.convention.has_other_vectors:
            raise MirError("a vector cannot be passed with this CPU's features")
        is_plain = bits in (1, 8, 16, 32, 64) and not isinstance(element.piece, Vector)
        if is_plain and not self.convention.has_vectors:
            return Leaf(element.piece, count, is_float=element.is_float and not element.is_boxed)
        if is_plain and count == 1 and bits > 1:
            return Leaf(Scalar(64), whole=Scalar(64), is_float=True)
        # One that is too short for a register gets more floats, or wider integers.
        padded, lane = power_of_two(count), element.piece
        if element.is_float:
            padded = max(padded, 64 // bits)
        elif padded == count and (count * bits < 64 or bits == 1):
            bits = max(8, 64 // count)
            lane = Scalar(bits)
        size = padded * bits
        is_regular = size in (64, 128) or (size > 128 and padded == count and self._layout.bits(type.element) > 1)
        if not (is_plain and is_regular and count > 1 and bits > 1) or isinstance(lane, Vector):
            raise MirError(f"a vector of {count} elements of {self._layout.bits(type.element)} bits cannot be passed")
        pieces = max(1, size // 128)
        return Leaf(Vector(padded // pieces, lane), pieces, Vector(padded, lane), is_float=True)

    # Placing

    def _add_leaf(self, leaf: Leaf, is_flat: bool) -> None:
        convention = self.convention
        is_split = leaf.count > 1 and not leaf.is_float
        if is_split and leaf.count > (convention.max_words or leaf.count):
            leaf.is_indirect, leaf.places = True, [self._place(Leaf(Pointer(0)))]
            return
        is_aligned_pair = is_flat and leaf.alignment == 2 * self._word and leaf.count == 2
        if ((is_split and convention.aligns_pairs) or is_aligned_pair) and len(self.integers) % 2:
            del self.integers[0]
        if is_split and convention.aligns_splits and not self.integers:
            self.stack_size = aligned(self.stack_size, leaf.alignment)
        leaf.places = [self._place(leaf, is_flat) for _ in range(leaf.count)]

    def _place(self, leaf: Leaf, is_flat: bool = False) -> Place:
        """That of its next piece."""
        convention, type = self.convention, leaf.piece
        if leaf.is_float:
            carried = Scalar(32) if leaf.is_boxed else type
            size = self.bytes_of(carried)
            if self.floats and 8 * size <= convention.float_bits and not is_flat:
                return Place(carried, self.floats.pop(0), is_boxed=leaf.is_boxed)
            if not convention.floats_overflow:
                slot = size if convention.packs_floats else max(size, self._word)
                return Place(carried, offset=self._reserve(slot, slot), is_boxed=leaf.is_boxed)
        if isinstance(type, Scalar):
            type = Scalar(self._extension if type.bits <= self._extension else convention.word)
        if self.integers:
            return Place(type, self.integers.pop(0))
        return Place(type, offset=self._reserve(self._word, self._word))

    def _add_copy(self, leaf: Leaf, attributes: Mapping[str, object]) -> None:
        type = attributes["byval"]
        if not isinstance(type, nodes.Type):
            raise MirError("'byval' needs a type")
        stated = attribute_number(attributes, "alignstack") or attribute_number(attributes, "align")
        size, alignment = leaf.copied = self._layout.size(type), stated or self._layout.alignment(type)
        if self.convention.stacks_byval:
            slot = aligned(max(size, 1), self._word)
            leaf.places = [Place(leaf.piece, offset=self._reserve(slot, max(alignment, self._word)))]
        else:
            leaf.places = [self._place(leaf)]

    def _is_block(self, type: nodes.Type, leaves: Sequence[Leaf]) -> bool:
        if not (self.convention.keeps_arrays_whole and isinstance(self._layout.resolved(type), nodes.ArrayType)):
            return False
        word = nodes.IntegerType(self.convention.word)
        kinds = {word if isinstance(kind, nodes.PointerType) else kind for kind, _ in leaves_of(self._layout, type)}
        return len(kinds) == 1 and (leaves[0].is_float or self.bytes_of(leaves[0].piece) == self._word)

    def _add_block(self, leaves: Sequence[Leaf], alignment: int) -> None:
        free = self.floats if leaves[0].is_float else self.integers
        if sum(leaf.count for leaf in leaves) <= len(free):
            for leaf in leaves:
                leaf.places = [self._place(leaf) for _ in range(leaf.count)]
            return
        free.clear()
        self.stack_size = aligned(self.stack_size, max(self._word, min(alignment, self.convention.stack_alignment)))
        for leaf in leaves:
            size = self.bytes_of(leaf.piece)
            type = Scalar(8 * size) if isinstance(leaf.piece, Scalar) else leaf.piece
            leaf.places = [Place(type, offset=self._reserve(size, 1)) for _ in range(leaf.count)]

    def _reserve(self, size: int, alignment: int) -> int:
        offset = aligned(self.stack_size, alignment)
        self.stack_size = offset + size
        return offset

    def bytes_of(self, type: Type) -> int:
        """Rounded up to a power of two."""
        if isinstance(type, Vector):
            return type.count * self.bytes_of(type.element)
        return self._word if isinstance(type, Pointer) else power_of_two(aligned(type.bits, 8) // 8)
