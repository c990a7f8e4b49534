"""Compares what two finished runs showed to the outside: results, memory and effects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, cast

from mirtool.errors import MirError
from mirtool.ir import Property
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.memory import SHARED
from mirtool.semantics.value import ones

from .model import ModelledRun

Spot = tuple[str, int]  # what is observed, in words, and the lane
ENDING: Spot = ("the ending", SHARED)
TRACE: Spot = ("the effects", SHARED)
EVERYTHING = -1


@dataclass
class Outcome:
    run: ModelledRun
    failure: MirError | None = None


class Mismatch(NamedTuple):
    bits: int  # those that the second run had no right to change
    old: str
    new: str
    is_poison: bool = False


def describe(spot: Spot, mismatch: Mismatch) -> str:
    what, lane = spot
    if spot in (ENDING, TRACE):
        return f"before, {mismatch.old}; after, {mismatch.new}"
    return f"{what}{'' if lane == SHARED else f' in lane {lane}'} was {mismatch.old} and is now {mismatch.new}"


def mismatches(old: ModelledRun, outcome: Outcome) -> dict[Spot, Mismatch]:
    """Where `outcome` does not refine `old`, a run that ended well."""
    new = outcome.run
    if outcome.failure is not None:
        return {ENDING: Mismatch(EVERYTHING, f"it ends after {old.steps:,} steps", outcome.failure.message)}
    found = dict(_effects(old, new))
    if TRACE not in found:
        found = {**dict(_results(old, new)), **found, **dict(_memory(old, new))}
    return found


def _values(what: str, old: Concrete, new: Concrete, lanes: Concrete) -> Iterator[tuple[Spot, Mismatch]]:
    if old.lanes == new.lanes and not new.poison:
        return
    is_scalar = len(old.numbers()) == len(new.numbers()) == 1
    for lane in range(max(len(old.numbers()), len(new.numbers()))):
        if is_scalar or lanes.lane(lane):
            wrong = (old.lane(lane) ^ new.lane(lane) | new.poison_bits(lane)) & ~old.poison_bits(lane)
            if wrong := wrong & ones(min(old.bits, new.bits)):
                mismatch = Mismatch(wrong, _spell(old, lane), _spell(new, lane), bool(new.poison_bits(lane)))
                # One spot for a lane, whether or not the lanes happen to agree.
                yield (what, lane if len(lanes.lanes) > 1 else SHARED), mismatch


def _spell(value: Concrete, lane: int) -> str:
    if not value.poison_bits(lane):
        return str(value.lane(lane))
    return "poison" if value.poison_bits(lane) == ones(value.bits) else "partly poison"


def _results(old: ModelledRun, new: ModelledRun) -> Iterator[tuple[Spot, Mismatch]]:
    if old.returned is None:
        return
    has_epilog = old.inst.opcode == "SI_RETURN_TO_EPILOG"
    if new.returned is None and not (has_epilog and _falls_into_epilog(new)):
        yield ENDING, Mismatch(EVERYTHING, "it returns", "it ends without a return")
        return
    # A shader hands nothing on in the lanes that it killed.
    lanes = old.active() if has_epilog else old.entry_lanes
    for position, (reg, value) in enumerate(old.returned):
        if reg.is_physical:
            twin = cast(Concrete, new.get(reg.name, value.bits))
        elif new.returned and position < len(new.returned):
            twin = new.returned[position][1]
        else:
            yield ENDING, Mismatch(EVERYTHING, f"it returns {reg.name}", "it does not")
            continue
        yield from _values(str(reg.as_use()), value, twin, lanes)
    if old.wave_size and not old.inst.opcode.startswith("S_ENDPGM"):  # a wave that ends has no more use for exec
        masks = [cast(Concrete, run.get(old.exec_name, old.wave_size)) for run in (old, new)]
        yield from _values(old.exec_name, masks[0], masks[1], Concrete.of(1, 1))


def _falls_into_epilog(run: ModelledRun) -> bool:
    """A shader's epilog follows its last block. Once registers are allocated, no return is needed to keep them live."""
    return run.ran_off_the_end and run.function.has(Property.NO_VIRTUAL_REGISTERS)


def _effects(old: ModelledRun, new: ModelledRun) -> Iterator[tuple[Spot, Mismatch]]:
    for number, (first, second) in enumerate(zip_longest(old.effects, new.effects), 1):
        shapes = [
            f"'{effect.name}' with {len(effect.values)} inputs{in_lanes(old, effect.active)}" if effect else "missing"
            for effect in (first, second)
        ]
        if shapes[0] != shapes[1]:
            yield TRACE, Mismatch(EVERYTHING, f"effect {number} is {shapes[0]}", f"it is {shapes[1]}")
            return
        for index, pair in enumerate(zip(first.values, second.values, strict=True), 1):
            yield from _values(f"input {index} of effect {number} ({first.name})", pair[0], pair[1], first.active)


def in_lanes(run: ModelledRun, active: Concrete) -> str:
    return "" if all(active.lanes) else f" in lanes {cast(Concrete, run.ballot(active)).lanes[0]:#x}"


def _memory(old: ModelledRun, new: ModelledRun) -> Iterator[tuple[Spot, Mismatch]]:
    old_stores, new_stores = old.stores(), new.stores()
    for number, (first, second) in enumerate(zip(old_stores, new_stores, strict=False), 1):
        when = "" if number == len(old_stores) else f" at call or barrier {number}"
        places = first.places | second.places
        for place in sorted(place for place in places if first.memory.byte(place) != second.memory.byte(place)):
            was, now = first.memory.byte(place), second.memory.byte(place)
            if was is not None:
                space, lane, address = place
                what = f"the byte at {address:#x}{f' of address space {space}' if space else ''}{when}"
                poison = Mismatch(ones(8), str(was), "poison", is_poison=True)
                yield (what, lane), poison if now is None else Mismatch(was ^ now, str(was), str(now))


def without_variation(found: dict[Spot, Mismatch], varying: dict[Spot, Mismatch]) -> dict[Spot, Mismatch]:
    """The mismatches that are left once the bits that the original itself may vary are set aside."""
    if ENDING in varying or TRACE in varying:
        return {}
    left = {}
    for spot, mismatch in found.items():
        if spot in varying and (varying[spot].is_poison or not mismatch.is_poison):  # arbitrary is less than poison
            mismatch = mismatch._replace(bits=mismatch.bits & ~_with_carries(varying[spot].bits))
        if mismatch.bits:
            left[spot] = mismatch
    return left


def _with_carries(bits: int, word: int = 32) -> int:
    """A few samples miss the rare carry, so a bit that varies frees those above it in its word."""
    words: Sequence[int] = [bits >> low & ones(word) for low in range(0, bits.bit_length(), word)]
    return sum(((part | -part) & ones(word)) << word * index for index, part in enumerate(words))
