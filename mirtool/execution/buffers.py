"""The memory of a launch: regions of bytes with nothing between them, so that a stray access has nowhere to land."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_SLOT_BITS = 36  # each buffer is alone in so many bits of addresses, and 4,095 of them fit a descriptor's 48
_FIRST_SLOT = 16
# A buffer straddles a multiple of 2^32, so that code which loses the carry into an address's high half goes wrong.
_START_IN_SLOT = (1 << _SLOT_BITS - 1) - 256


@dataclass(slots=True, eq=False)
class Region:
    name: str  # for messages
    start: int
    content: bytearray
    is_writable: bool = True
    argument: int | None = None  # the first that points to it

    def holds(self, lowest: int, highest: int, size: int) -> bool:
        return self.start <= lowest and highest + size <= self.start + len(self.content)

    def read(self, addresses: Sequence[int], size: int) -> list[int]:
        content, start, number = self.content, self.start, int.from_bytes
        end = start - size
        return [number(content[at - start : at - end], "little") for at in addresses]

    def write(self, addresses: Sequence[int], size: int, values: Sequence[int]) -> None:
        content, start = self.content, self.start
        end = start - size
        for at, value in zip(addresses, values, strict=True):
            content[at - start : at - end] = value.to_bytes(size, "little")


class GlobalMemory:
    """Buffers and the runtime's segments lie far apart. The module's variables lie low, where `layout` puts them."""

    def __init__(self) -> None:
        self._slots: dict[int, Region] = {}
        self.variables: dict[int, Region] = {}  # by their starts

    def allocate(self, name: str, content: bytearray, is_writable: bool = True, argument: int | None = None) -> Region:
        slot = _FIRST_SLOT + len(self._slots)
        region = self._slots[slot] = Region(name, (slot << _SLOT_BITS) + _START_IN_SLOT, content, is_writable, argument)
        return region

    def near(self, address: int) -> Region | None:
        """The region that holds the address, or that it has most likely strayed from."""
        if address >> 32:
            return self._slots.get(address >> _SLOT_BITS)
        start = max((start for start in self.variables if start <= address), default=None)
        return None if start is None else self.variables[start]
