"""A list scheduler that follows a few orders at once, and lets the target's model price each step.

An order grows by one of the first few instructions that are ready, so the time is linear. Its price is its
instructions so far, its stalls, and the cycle before which the longest chain that is left cannot end.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

from .model import Model, Op, State

_CHOICES = 5  # ready instructions that an order may grow by
# Prices, in instructions.
_LATE_END = 0.22  # a cycle
_STALL = 0.1  # a cycle, up to `_LONG_STALL` of them
_LONG_STALL = 4
_PASSED_OVER = 0.03  # a ready instruction that came first in the old order
_MARGIN = 1.5  # an order that is so much dearer than the best is dropped

Path = tuple[int, "Path"] | None  # the last instruction, and those before it


def orders(
    model: Model, start: State, ops: Sequence[Op], earlier: Sequence[int], sequel: Sequence[Op], width: int
) -> list[tuple[State, list[int]]]:
    """Good orders, each with the state after it. `earlier` has a bit for each that must come before an instruction."""
    step, later = model.step, _followers(earlier)
    heights = _heights([*ops, *sequel], later)
    first = [at for at, mask in enumerate(earlier) if not mask]
    beam: list[tuple[State, float, int, int, list[int], Path]] = [(start, 0.0, 0, 0, first, None)]
    for _ in ops:
        grown = []
        for state, stalls, end, done, ready, path in beam:
            *_, second, tallest = -1, *sorted([heights[at] for at in ready])
            passed_over = 0.0
            for at in ready[:_CHOICES]:
                after = step(state, ops[at])
                count, cycle, credit = after[:3]
                height = heights[at]
                new_end = cycle + (height if height > second else tallest + 1)
                if new_end < end:
                    new_end = end
                stall = cycle - state[1]
                new_stalls = stalls + _STALL * (stall if stall < _LONG_STALL else _LONG_STALL)
                price = count - credit + _LATE_END * new_end + new_stalls + passed_over
                grown.append((price, at, after, new_stalls, new_end, done, ready, path))
                passed_over += _PASSED_OVER
        grown.sort(key=itemgetter(0))
        beam, seen, limit = [], set(), grown[0][0] + _MARGIN
        for price, at, after, stalls, end, done, ready, path in grown:
            if price > limit or len(beam) == width:
                break
            done |= 1 << at
            if (done, at) not in seen:
                seen.add((done, at))
                ready = ready + [follower for follower in later[at] if not earlier[follower] & ~done]
                ready.remove(at)
                ready.sort()
                beam.append((after, stalls, end, done, ready, (at, path)))
    return [(state, _unwound(path)) for state, *_, path in beam]


def _followers(earlier: Sequence[int]) -> list[list[int]]:
    """Without most of those that follow through another."""
    later: list[list[int]] = [[] for _ in earlier]
    for at, mask in enumerate(earlier):
        while mask:
            source = mask.bit_length() - 1
            later[source].append(at)
            mask &= ~(earlier[source] | 1 << source)
    return later


def _heights(ops: Sequence[Op], later: Sequence[Sequence[int]]) -> list[int]:
    """The cycles from each instruction to the end of the longest chain below it. Those beyond `later` stay in order."""
    heights = [0] * len(ops)
    for at in reversed(range(len(ops) - 1)):
        followers = (later[at] or [len(later)]) if at < len(later) else [at + 1]
        height = 1 + max(heights[each] if each < len(ops) else 0 for each in followers)
        written = ops[at].writes
        for other in range(at + 1, len(ops)):
            if not written:
                break
            if ops[other].reads & written:
                height = max(height, heights[other] + ops[at].latency)
            written &= ~ops[other].writes
        heights[at] = height
    return heights


def _unwound(path: Path) -> list[int]:
    order = []
    while path:
        at, path = path
        order.append(at)
    return order[::-1]
