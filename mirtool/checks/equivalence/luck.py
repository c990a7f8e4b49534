"""Two ways in which launches agree, or disagree, by luck.

Their buffers never overlap, but a caller's may. So each access is filed under the stores that came before it and may
touch the same bytes, and both sides must file the same bytes alike. Stores are tallied byte by byte, so it does not
matter how they are merged or split.

They take the ideal result of an operation that hardware only approximates. That hides nothing if both sides give such
operations the same inputs. If they do not, equal results confirm nothing, and nearly equal ones refute nothing.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mirtool.checks.rules import check_rules
from mirtool.execution.launch import LOCAL, Access, Observer, Wave, Workgroup
from mirtool.ir import Function, Instruction
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import Value

from .footprint import first_beyond

# Relative errors that count as the last places. An estimate in f64 has only single precision.
_TOLERANCES = {"<f2": 2.0**-8, "bfloat": 2.0**-6, "<f4": 2.0**-18, "<f8": 2.0**-20}

_Spans = set[tuple[int, int]]
_Tally = Counter[tuple[str, str]]  # of each region: how many bytes were stored, and the sum of their offsets


class StoreOrder(Observer):
    def __init__(self, function: Function) -> None:
        declared = function.ir.module.signature(function.name)
        given = declared.parameters if declared else ()
        self._unaliased = {number for number, each in enumerate(given) if "noalias" in each.attributes}
        self._filed: defaultdict[tuple[str, Hashable], _Spans] = defaultdict(set)
        self._first: dict[tuple[str, Hashable], Instruction] = {}
        self._touched: defaultdict[str, _Spans] = defaultdict(set)
        self._apart: set[str] = set()
        self._groups = 0
        self._own: defaultdict[Wave, _Tally] = defaultdict(Counter)
        self._shared: _Tally = Counter()
        self._at_barrier: dict[int, _Tally] = {}

    def begin_group(self, group: Workgroup) -> None:
        self._groups += 1
        self._own, self._shared, self._at_barrier = defaultdict(Counter), Counter(), {}

    def barrier(self, wave: Wave) -> None:
        self._at_barrier.setdefault(wave.passed, self._shared.copy())

    def access(self, access: Access) -> None:
        region, wave, size, name = access.region, access.wave, access.size, access.region.name
        if access.space == LOCAL or not region.is_writable:
            return
        if region.argument in self._unaliased:
            self._apart.add(name)
        offsets = [address - region.start for address in access.addresses]
        tallies = self._own[wave], self._at_barrier.get(wave.passed, Counter())
        earlier = tuple(
            frozenset(each for each in tally.items() if self._counts(each[0][0], access)) for tally in tallies
        )
        key = name, (self._groups, access.is_store, earlier)
        self._first.setdefault(key, access.inst)
        for spans in (self._filed[key], self._touched[name]):
            spans.update((offset, size) for offset in offsets)
        if access.is_store:
            total = size * sum(offsets) + len(offsets) * sum(range(size))
            for tally in (self._own[wave], self._shared):
                tally.update({(name, "bytes"): size * len(offsets), (name, "offsets"): total})

    def _counts(self, stored: str, access: Access) -> bool:
        """Within one buffer other indices may make a load meet a store. Its stores' order is checked in the text."""
        name = access.region.name
        return not access.is_store if stored == name else self._apart.isdisjoint((stored, name))

    def moved(self, other: StoreOrder) -> Instruction | None:
        """An access that the other side makes only after other stores. Bytes that it never touches do not count."""
        for key, spans in self._filed.items():
            same = other._filed.get(key, set())
            if first_beyond(spans, same) is not None and (_bytes(spans) - _bytes(same)) & _bytes(
                other._touched[key[0]]
            ):
                return self._first[key]
        return None


def _bytes(spans: _Spans) -> set[int]:
    return {at for offset, size in spans for at in range(offset, offset + size)}


class Estimates(Observer):
    """Notes what approximate operations are given, and moves their results by `error` units in the last place."""

    def __init__(self, function: Function, error: int = 0) -> None:
        self._exact, self._error = check_rules(function).exact_estimates, error
        self._given: dict[int, Instruction] = {}

    def approximated(self, wave: Wave, name: str, result: Value, inputs: Sequence[Value]) -> Value:
        if name in self._exact:
            return result
        count = wave.wave_size
        columns = [[*lanes] * (count // len(lanes)) for lanes in (cast(Concrete, each).lanes for each in inputs)]
        active = wave.active().lanes
        rows = compress(zip([name] * count, *columns, strict=True), [*active] * (count // len(active)))
        self._given.update(dict.fromkeys(map(hash, rows), wave.inst))
        return result + wave.constant(self._error, result.bits) if self._error and result.bits > 1 else result

    def unlike(self, other: Estimates) -> Instruction | None:
        """One that gets an input on only one side."""
        both = other._given | self._given
        return min(
            (both[key] for key in self._given.keys() ^ other._given.keys()), key=lambda inst: inst.line, default=None
        )


def is_near(was: NDArray[Any], now: NDArray[Any], offsets: NDArray[Any]) -> bool:
    """Whether in some one format the bytes at `offsets` change only last places. Where terms cancel, those of a usual
    element count."""
    for format, tolerance in _TOLERANCES.items():
        old, new = _floats(was, format), _floats(now, format)
        at = offsets // (2 if format == "bfloat" else np.dtype(format).itemsize)
        sizes = abs(old[np.isfinite(old) & (old != 0)])
        usual = np.median(sizes) if sizes.size else 0
        with np.errstate(all="ignore"):
            if (abs(old[at] - new[at]) <= tolerance * np.maximum(abs(old[at]), usual)).all():
                return True
    return False


def _floats(content: NDArray[Any], format: str) -> NDArray[np.float64]:
    padded = np.append(content, np.zeros(-content.size % 8, np.uint8))
    numbers = (padded.view("<u2").astype("<u4") << 16).view("<f4") if format == "bfloat" else padded.view(format)
    with np.errstate(all="ignore"):
        return numbers.astype(np.float64)
