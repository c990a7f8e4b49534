"""The file format of the tables: JSON records sorted by key, in blocks that are inflated only when read.

A file starts with one line of JSON: a lower bound for the keys of each block, and the blocks' offsets. An inflated
block is a newline followed by lines of `key<TAB>value`.
"""

import json
import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

TABLE_DIRECTORY = os.path.join(os.path.dirname(__file__), "tables")
BLOCK_BYTES = 4000


class Store:
    """A read-only mapping from keys to JSON values. Callers share the values and must not change them."""

    def __init__(self, data: bytes) -> None:
        self._start = data.index(b"\n") + 1
        self._bounds, self._offsets = json.loads(data[: self._start])
        self._data = data
        self._blocks: dict[int, str] = {}
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        """The value of `key`, or None."""
        if key not in self._values:
            self._values[key] = self._read(key)
        return self._values[key]

    def keys_under(self, prefix: str) -> Iterator[str]:
        """What follows `prefix` in every key that starts with it, in sorted order."""
        for number in range(self._block_number(prefix), len(self._bounds)):
            for line in self._block(number).strip("\n").split("\n"):
                if line.startswith(prefix):
                    yield line[len(prefix) : line.index("\t")]
                elif line > prefix:
                    return

    def _read(self, key: str) -> Any:
        block = self._block(self._block_number(key))
        label = f"\n{key}\t"
        start = block.find(label)
        if start < 0:
            return None
        start += len(label)
        return json.loads(block[start : block.index("\n", start)])

    def _block_number(self, key: str) -> int:
        return bisect_right(self._bounds, key) - 1

    def _block(self, number: int) -> str:
        if number not in self._blocks:
            begin, end = self._offsets[number : number + 2]
            self._blocks[number] = zlib.decompress(self._data[self._start + begin : self._start + end]).decode()
        return self._blocks[number]


def table_path(arch: str) -> str:
    return os.path.join(TABLE_DIRECTORY, f"{arch}.table")


@cache
def open_store(arch: str) -> Store:
    with open(table_path(arch), "rb") as file:
        return Store(file.read())


def pack(records: Mapping[str, object]) -> bytes:
    """The bytes from which a `Store` reads `records` back."""
    blocks = {"": "\n"}
    bound = previous = ""
    for key in sorted(records):
        if len(blocks[bound]) >= BLOCK_BYTES:
            bound = _shortest_prefix_above(previous, key)
            blocks[bound] = "\n"
        blocks[bound] += f"{key}\t{json.dumps(records[key], separators=(',', ':'))}\n"
        previous = key
    body = bytearray()
    offsets = [0]
    for block in blocks.values():
        body += zlib.compress(block.encode(), zlib.Z_BEST_COMPRESSION)
        offsets.append(len(body))
    return json.dumps([list(blocks), offsets]).encode() + b"\n" + body


def _shortest_prefix_above(previous: str, key: str) -> str:
    """Keys can be hundreds of characters long, and every start of the program reads all the bounds."""
    return next(key[:length] for length in range(1, len(key) + 1) if key[:length] > previous)
