"""Concrete memory. A byte that nobody wrote has a pseudo-random value that only its address and the seed decide."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b

from mirtool.semantics.value import ones

Place = tuple[int, int, int]  # address space; the lane that owns it, or SHARED; address
SHARED = -1

_WORD = 4


def noise(bits: int, *key: object) -> int:
    """A fixed pseudo-random number for each key."""
    text = repr(key).encode(errors="backslashreplace")
    blocks = (blake2b(text, salt=block.to_bytes(4, "little")).digest() for block in range((bits + 511) // 512))
    return int.from_bytes(b"".join(blocks), "little") & ones(bits)


def _untouched_word(seed: int, word: Place) -> int:
    space, lane, index = word
    pair = noise(4, seed, space, lane, index // 2)
    if pair < 2:  # a 64-bit 0 or 1
        return 0 if index % 2 else pair
    kind, value = divmod(noise(8 * _WORD + 3, seed, word), 1 << 8 * _WORD)
    return {0: 0, 1: value % 16, 2: ones(8 * _WORD) - value % 4, 3: value & 0x01010101}.get(kind, value)


class Memory:
    def __init__(self, seed: int, constant_byte: Callable[[int], int | None] = lambda address: None) -> None:
        self._seed = seed
        self.constant_byte = constant_byte
        self.written: dict[Place, int | None] = {}  # None is poison
        self.marks: dict[Place, int] = {}  # of the values that were written, where they had any
        self.promised: dict[Place, int] = {}  # bytes that the code has a right to expect
        self._initial: dict[Place, int] = {}
        self._changed: dict[Place, int] = {}

    def initial_byte(self, place: Place) -> int:
        """Some bytes and words are 0, 1, small or all ones, so that code which tests what it loads takes both ways."""
        space, lane, address = place
        if not space and (known := self.constant_byte(address)) is not None:
            return known
        word = space, lane, address // _WORD
        if word not in self._initial:
            self._initial[word] = _untouched_word(self._seed, word)
        return self._initial[word] >> 8 * (address % _WORD) & 0xFF

    def byte(self, place: Place) -> int | None:
        if place in self.written:
            return self.written[place]
        byte = self._changed.get(place, self.promised.get(place))
        return self.initial_byte(place) if byte is None else byte

    def marks_at(self, place: Place) -> int:
        return self.marks.get(place, 0)

    def change_outside(self, place: Place, byte: int) -> None:
        """Somebody else writes the byte."""
        self.written.pop(place, None)
        self.marks.pop(place, None)
        self._changed[place] = byte

    def read(self, place: Place, size: int, address_bits: int = 64) -> tuple[int, int, int]:
        """The little-endian value, its poison bits and its marks. Addresses wrap, as if each byte were read apart."""
        space, lane, address = place
        last = ones(address_bits)
        value = poison = marks = 0
        for offset in range(size):
            at = space, lane, address + offset & last
            byte = self.byte(at)
            marks |= self.marks_at(at)
            if byte is None:
                poison |= 0xFF << 8 * offset
            else:
                value |= byte << 8 * offset
        return value, poison, marks

    def write(
        self, place: Place, size: int, value: int, poison: int = 0, address_bits: int = 64, marks: int = 0
    ) -> None:
        space, lane, address = place
        last = ones(address_bits)
        for offset in range(size):
            is_poison = poison >> 8 * offset & 0xFF
            at = space, lane, address + offset & last
            self.written[at] = None if is_poison else value >> 8 * offset & 0xFF
            if marks or self.marks:
                self.marks[at] = marks
