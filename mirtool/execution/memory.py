"""Concrete memory. A byte that nobody wrote has a pseudo-random value that only its address and the seed decide."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from hashlib import blake2b

from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones

Place = tuple[int, int, int]  # address space; the lane that owns it, or SHARED; address
SHARED = -1

MAX_BYTES = 1 << 24  # of one block move
MAX_TOUCHED = 1 << 26

_WORD = 4
_LINE = 64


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

    def stored_places(self) -> Iterator[Place]:
        return iter(self.written)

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


class FlatMemory(Memory):
    """A CPU's memory for long runs: address space 0 is kept in lines of bytes, without marks.

    `known` gives the initial bytes that are known in a range, after how far into it they start.
    """

    def __init__(
        self, seed: int, constant_byte: Callable[[int], int | None], known: Callable[[int, int], tuple[int, bytes]]
    ) -> None:
        super().__init__(seed, constant_byte)
        self._known = known
        self._lines: dict[int, bytearray] = {}
        self._stored: dict[int, int] = {}  # for each line, a bit for each byte
        self._poison: dict[int, int] = {}  # likewise

    def stored_places(self) -> Iterator[Place]:
        yield from self.written
        for index, stored in self._stored.items():
            yield from ((0, SHARED, index * _LINE + at) for at in range(_LINE) if stored >> at & 1)

    def _line(self, index: int, is_replaced: bool = False) -> bytearray:
        if index not in self._lines:
            if len(self._lines) * _LINE >= MAX_TOUCHED:
                raise UnsupportedError(f"the run has touched more than {MAX_TOUCHED >> 20} MiB of memory")
            start, content = (0, bytes(_LINE)) if is_replaced else self._known(index * _LINE, _LINE)
            words = range(index * _LINE // _WORD, (index + 1) * _LINE // _WORD) if len(content) < _LINE else ()
            filler = b"".join(_untouched_word(self._seed, (0, SHARED, at)).to_bytes(_WORD, "little") for at in words)
            self._lines[index] = bytearray(filler[:start] + content + filler[start + len(content) :])
        return self._lines[index]

    def byte(self, place: Place) -> int | None:
        if place[0]:
            return super().byte(place)
        index, at = divmod(place[2], _LINE)
        return None if self._poison.get(index, 0) >> at & 1 else self._line(index)[at]

    def read(self, place: Place, size: int, address_bits: int = 64) -> tuple[int, int, int]:
        index, at = divmod(place[2], _LINE)
        if place[0] or at + size > _LINE or self._poison.get(index):
            return super().read(place, size, address_bits)
        return int.from_bytes((self._lines.get(index) or self._line(index))[at : at + size], "little"), 0, 0

    def write(
        self, place: Place, size: int, value: int, poison: int = 0, address_bits: int = 64, marks: int = 0
    ) -> None:
        index, at = divmod(place[2], _LINE)
        if place[0]:
            super().write(place, size, value, poison, address_bits, marks)
        elif at + size > _LINE or poison or self._poison.get(index):
            for offset in range(size):
                byte, is_poison = value >> 8 * offset & 0xFF, poison >> 8 * offset & 0xFF != 0
                self.put(place[2] + offset & ones(address_bits), bytes([byte]), is_poison)
        else:
            (self._lines.get(index) or self._line(index))[at : at + size] = value.to_bytes(size, "little")
            self._stored[index] = self._stored.get(index, 0) | (1 << size) - 1 << at

    def put(self, address: int, content: bytes, poison: int = 0) -> None:
        """`poison` has a bit for each byte."""
        flags = poison.to_bytes(len(content) // 8 + 1, "little")
        for index, at, done, size in _pieces(address, len(content)):
            self._line(index, size == _LINE)[at : at + size] = content[done : done + size]
            self._stored[index] = self._stored.get(index, 0) | ones(size) << at
            if poison or index in self._poison:
                own = int.from_bytes(flags[done // 8 : (done + size) // 8 + 1], "little") >> done % 8 & ones(size)
                self._poison[index] = self._poison.get(index, 0) & ~(ones(size) << at) | own << at

    def move(self, target: int, source: int, length: int) -> None:
        pieces = list(_pieces(source, length))
        content = b"".join(self._line(index)[at : at + size] for index, at, _, size in pieces)
        poisoned = (piece for piece in pieces if self._poison.get(piece[0]))
        self.put(target, content, sum((self._poison[i] >> at & ones(size)) << done for i, at, done, size in poisoned))


def _pieces(address: int, length: int) -> Iterator[tuple[int, int, int, int]]:
    """For each line of a block: its number, where in it the piece starts, how many bytes come before, and its size."""
    done = 0
    while done < length:
        index, at = divmod(address + done, _LINE)
        size = min(_LINE - at, length - done)
        yield index, at, done, size
        done += size
