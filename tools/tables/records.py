"""Ways to keep the records of a table small."""

import json
from collections.abc import Iterable

Records = dict[str, object]


class Pool:
    """Stores each distinct value once, as the record `prefix/NUMBER`."""

    def __init__(self, records: Records, prefix: str) -> None:
        self._records = records
        self._prefix = prefix
        self._numbers: dict[str, int] = {}

    def add(self, value: object) -> int:
        number = self._numbers.setdefault(json.dumps(value), len(self._numbers))
        self._records[f"{self._prefix}/{number}"] = value
        return number


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """The numbers, in their order, as (start, stop) ranges."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def hex_bit_set(numbers: Iterable[int]) -> str:
    return f"{sum(1 << number for number in numbers):x}"
