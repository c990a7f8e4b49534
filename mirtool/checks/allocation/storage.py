"""Registers as runs of bits in stores that do not overlap, so that aliases and sub-registers need no special case."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple

from mirtool.ir import RegisterMask
from mirtool.machine import Machine

ALL_BITS = 1 << 20  # more than any store holds


class Span(NamedTuple):
    """Bits of a store: a virtual register, a stack slot, a value, or the units of a smallest physical register."""

    store: Hashable
    low: int
    bits: int


Spans = tuple[Span, ...]  # lowest bits first


def width(spans: Spans) -> int:
    return sum(span.bits for span in spans)


def paired(first: Spans, second: Spans) -> Iterator[tuple[Span, Span]]:
    """The bits that both have, in pieces of equal width."""
    start = 0
    for one in first:
        other_start = 0
        for other in second:
            low, high = max(start, other_start), min(start + one.bits, other_start + other.bits)
            if low < high:
                yield (
                    Span(one.store, one.low + low - start, high - low),
                    Span(other.store, other.low + low - other_start, high - low),
                )
            other_start += other.bits
        start += one.bits


@cache
def register_spans(machine: Machine, name: str) -> Spans:
    """Each bit belongs to the smallest sub-register around it."""
    table = machine.registers
    if members := _tuple_members(machine, name):
        return tuple(span for member in members for span in register_spans(machine, member))
    parts = [*_placed_parts(machine, name), (name, 0, table.size(name) or 1)]
    edges = sorted({edge for _, low, bits in parts for edge in (low, low + bits)})
    spans = []
    for low, high in pairwise(edges):
        around = (part for part in parts if part[1] <= low and high <= part[1] + part[2])
        owner, start, _ = min(around, key=lambda part: part[2], default=parts[-1])
        spans.append(Span(table.units(owner) or frozenset({owner}), low - start, high - low))
    return tuple(spans)


def _placed_parts(machine: Machine, name: str) -> list[tuple[str, int, int]]:
    table = machine.registers
    found = ((part, table.sub_index(index)) for index, part in sorted(table.sub_registers(name).items()))
    return [(part, index.offset, index.size) for part, index in found if index]


@cache
def _tuple_members(machine: Machine, name: str) -> tuple[str, ...]:
    """The registers that make up one whose indices do not tell where its parts lie; nothing for any other."""
    table, parts = machine.registers, _placed_parts(machine, name)
    is_placed = all(low >= 0 and bits > 0 for _, low, bits in parts) and all(
        table.overlap(one, other) or low + bits <= other_low or other_low + other_bits <= low
        for (one, low, bits), (other, other_low, other_bits) in combinations(parts, 2)
    )
    if is_placed:
        return ()
    plain = [part for part, _, _ in parts if not _tuple_members(machine, part)]
    inner = {each for part in plain for each in table.sub_registers(part).values()}
    return tuple(dict.fromkeys(part for part in plain if part not in inner))


def spans_above(machine: Machine, name: str) -> Spans:
    """What a write also changes in the wider registers of the same units: the upper half of `$rax` for `$eax`."""
    units = machine.registers.units(name)
    return (Span(units, width(register_spans(machine, name)), ALL_BITS),) if units else ()


@cache
def class_width(machine: Machine, class_name: str) -> int:
    """A class may use only the low bits of its registers, as x86's `fr32` does."""
    found = machine.registers.register_class(class_name)
    if found is None or not found.members:
        return 0
    member = found.members[0]
    return found.bits if found.bits < machine.registers.size(member) else width(register_spans(machine, member))


@cache
def part_ranges(machine: Machine, class_name: str, index: str) -> tuple[tuple[int, int], ...]:
    """Where a sub-register lies in the registers of a class, as (lowest bit, width). Empty if they have none."""
    table = machine.registers
    found = table.register_class(class_name)
    for member in found.members if found else ():
        if part := table.sub_register(member, index):
            starts, position = {}, 0
            for span in register_spans(machine, member):
                starts[span.store, span.low] = position
                position += span.bits
            spans = register_spans(machine, part)
            if all((span.store, span.low) in starts for span in spans):
                return tuple((starts[span.store, span.low], span.bits) for span in spans)
    return ()


@cache
def preserved_bits(machine: Machine, mask: RegisterMask) -> dict[Hashable, int]:
    """For each store, the bit below which a call leaves it alone."""
    names = (machine.registers.mask(mask.name) or ()) if mask.name else mask.preserved
    kept: dict[Hashable, int] = {}
    for name in names:
        for span in register_spans(machine, name):
            kept[span.store] = max(kept.get(span.store, 0), span.low + span.bits)
    return kept
