"""Decides whether a mismatch is one that the original's undefined values allow.

The original is run again with other choices for them. A mismatch is allowed if some choice gives what the rewritten
function gave, or if it lies in bits that are plain copies of undefined bits: each flips when all undefined bits flip,
and no two move together. A bit that merely varies proves nothing, so a mismatch in such bits is left in doubt.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from random import Random

from mirtool.semantics.value import ones

from .refinement import WHOLE_RUN, Mismatches, Spot

Draw = Callable[[int], int]

_MOST_PATTERNS = 14
_RANDOM_DRAWS = 4
_GUESSES = 24
_DOUBT = "the results differ only where the original's depend on an undefined value"

Rerun = Callable[[Draw], tuple[Mismatches, Mismatches] | None]
"""The original with these choices, against its first run and against the rewritten one. None if it ends badly."""


def beyond_undefined(found: Mismatches, rerun: Rerun, guesses: Sequence[int]) -> Mismatches:
    """What is left of the mismatches. `guesses` are numbers that an undefined value may have been taken to equal."""
    left = dict(found)
    changes: list[Mismatches] = []
    for draw in _draws(guesses):
        runs = rerun(draw)
        if runs is None:
            return {spot: mismatch._replace(doubt=_DOUBT) for spot, mismatch in left.items()}
        change, still = runs
        changes.append(change)
        if not still:
            return {}
        if not any(spot in still for spot in WHOLE_RUN[:2]):
            # A stand-in's narrow result may agree by chance.
            left = {spot: mismatch for spot, mismatch in left.items() if spot in still or mismatch.is_made_up}
        if len(changes) > 2:
            known: dict[tuple[int, ...], bool] = {}
            left = {
                spot: each
                for spot, each in left.items()
                if each.is_poison or not _is_free(spot, each.bits, changes, known)
            }
        if not left or (len(changes) >= _MOST_PATTERNS and all(each.is_made_up for each in left.values())):
            break
    changes_path = any(spot in change for change in changes for spot in WHOLE_RUN)
    for spot, mismatch in left.items():
        varying = [change[spot] for change in changes if spot in change]
        # An undefined value allows any value, but not poison.
        varying = [each for each in varying if each.is_poison or not mismatch.is_poison]
        bits = 0
        for each in varying:
            bits |= _with_carries(each.bits)
        if changes_path or (varying and not mismatch.bits & ~bits) or (spot in WHOLE_RUN and any(changes)):
            left[spot] = mismatch._replace(doubt=_DOUBT)
    return left


def _draws(guesses: Sequence[int]) -> Iterator[Draw]:
    yield lambda bits: 0
    yield lambda bits: -1
    yield from map(_numbering, range(_MOST_PATTERNS - 2))
    for seed in range(_RANDOM_DRAWS):
        yield Random(seed).getrandbits
    for turn in range(_GUESSES):
        pool = guesses[turn : turn + 1] if turn < len(guesses) <= _GUESSES else guesses
        yield _guessing(Random(turn), pool)


def _guessing(random: Random, pool: Sequence[int]) -> Draw:
    return lambda bits: random.choice(pool)


def _numbering(digit: int) -> Draw:
    """Numbers the undefined bits in the order that they are drawn, and gives each one binary digit of its number."""
    drawn, period = 0, 2 << digit

    def draw(bits: int) -> int:
        nonlocal drawn
        phase, drawn = drawn % period, drawn + bits
        span = ((phase + bits) // period + 1) * period
        return ones(span) // ones(period) * (ones(period // 2) << period // 2) >> phase

    return draw


def _is_free(spot: Spot, bits: int, changes: list[Mismatches], known: dict[tuple[int, ...], bool]) -> bool:
    if spot in WHOLE_RUN or any(whole in change for change in changes for whole in WHOLE_RUN[:2]):
        return False
    deltas = [change[spot].bits if spot in change else 0 for change in changes]
    deltas = [delta ^ deltas[0] for delta in deltas[1:]]  # from the run on zeros
    key = bits, *deltas
    if key not in known:
        flipped = [position for position in range(deltas[0].bit_length()) if deltas[0] >> position & 1]
        columns = {position: tuple(delta >> position & 1 for delta in deltas) for position in flipped}
        counts = Counter(columns.values())
        known[key] = not bits & ~sum(1 << position for position, column in columns.items() if counts[column] == 1)
    return known[key]


def without_varying_bits(found: Mismatches, varying: Mismatches) -> Mismatches:
    left = {
        spot: each._replace(bits=each.bits & ~_with_carries(varying[spot].bits)) if spot in varying else each
        for spot, each in found.items()
    }
    return {spot: each for spot, each in left.items() if each.bits}


def _with_carries(bits: int, word: int = 32) -> int:
    """A few samples miss the rare carry, so a bit that varies puts those above it in its word in doubt."""
    words = [bits >> low & ones(word) for low in range(0, bits.bit_length(), word)]
    return sum(((part | -part) & ones(word)) << word * index for index, part in enumerate(words))
