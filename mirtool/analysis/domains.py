"""Execution domains, and where an instruction reads a register that may have been written in another one.

`DomainRules` is the type of a target's part `domains`. A domain is one bit, so that a number is a set of them, and the
lowest is preferred. Values are followed through numbered places, of which a register may cover several.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mirtool.analysis.registers import preserved_by
from mirtool.ir import Block, Function, Instruction, Reg, RegisterMask

from .control_flow import BlockOrder

Writers = dict[tuple[int, int], Instruction]  # for a place and a domain, one instruction whose result arrives


@dataclass(frozen=True)
class DomainRules:
    names: Mapping[int, str]  # of each domain
    covered: Mapping[str, tuple[int, ...]]  # for each register that is followed, its places
    # Whether `domain-fix` guesses that a call leaves each register in the domain that it had. No analysis does.
    guesses_across_calls: bool = False

    def domain_of(self, inst: Instruction) -> int:
        """The domain in which the instruction runs as it stands; 0 if it has none."""
        raise NotImplementedError

    def choices(self, inst: Instruction) -> Collection[int]:
        """The domains in which this CPU has a form of the instruction. Empty if it must stay as it is."""
        raise NotImplementedError

    def move_to(self, inst: Instruction, domain: int) -> bool:
        """Give the instruction its form in one of its `choices`. False if it has that form already."""
        raise NotImplementedError

    def keeps_values(self, inst: Instruction) -> bool:
        """Whether the places that it names as results hold what they held before."""
        return inst.opcode == "KILL"

    @cached_property
    def all_places(self) -> list[int]:
        return sorted({place for places in self.covered.values() for place in places})

    def places(self, operands: Iterable[Reg]) -> list[int]:
        return [place for operand in operands for place in self.covered.get(operand.name, ())]

    def written(self, inst: Instruction) -> Iterator[int]:
        """The results, and what a call does not preserve."""
        if self.keeps_values(inst):
            return
        yield from self.places(inst.defs)
        for operand in inst.operands:
            if isinstance(operand, RegisterMask):
                preserved = self.covered.keys() & (preserved_by(inst.block.function.machine, operand) or ())
                kept = {place for name in preserved for place in self.covered[name]}
                yield from (place for place in self.all_places if place not in kept)


class Crossing(NamedTuple):
    reader: Instruction
    register: str
    writer: Instruction  # one of them, if there are several


def find_crossings(function: Function, rules: DomainRules) -> list[Crossing]:
    """One for each reader and register, in the order of the text. Unreachable blocks have none."""
    arriving = _arriving_writers(function, rules)
    crossings: list[Crossing] = []
    for block in filter(arriving.__contains__, function.blocks):
        writers = arriving[block]
        for inst in block:
            crossings += _crossings_at(inst, writers, rules)
            _step(inst, writers, rules)
    return crossings


def _crossings_at(inst: Instruction, writers: Writers, rules: DomainRules) -> Iterator[Crossing]:
    domain = rules.domain_of(inst)
    seen: set[int] = set()
    for use in inst.uses if domain else ():
        places = [place for place in rules.places([use]) if place not in seen and _is_read(use, inst)]
        seen.update(places)
        others = (writers.get((place, other)) for place in places for other in rules.names if other != domain)
        if writer := next(filter(None, others), None):
            yield Crossing(inst, use.name, writer)


def _is_read(use: Reg, inst: Instruction) -> bool:
    """Implicit operands only keep a register alive, or say which parts of an `undef` one hold a value."""
    if use.implicit or not use.undef:
        return not use.implicit
    parts = inst.block.function.machine.registers.sub_registers(use.name).values()
    return any(other.implicit and not other.undef and other.name in parts for other in inst.uses)


def _step(inst: Instruction, writers: Writers, rules: DomainRules) -> list[int]:
    written = [] if inst.opcode == "BUNDLE" else list(rules.written(inst))
    for place in written:
        for domain in rules.names:
            writers.pop((place, domain), None)
    if domain := rules.domain_of(inst):
        writers.update({(place, domain): inst for place in written})
    return written


def _arriving_writers(function: Function, rules: DomainRules) -> dict[Block, Writers]:
    """Each pair of a place and a domain enters a block once, which keeps the work linear."""
    arriving: dict[Block, Writers] = {block: {} for block in function.analysis(BlockOrder).blocks}
    overwritten: dict[Block, set[int]] = {}
    leaving: list[tuple[Block, tuple[int, int], Instruction]] = []
    for block in arriving:
        writers: Writers = {}
        overwritten[block] = {place for inst in block for place in _step(inst, writers, rules)}
        leaving += [(block, key, writer) for key, writer in writers.items()]
    while leaving:
        block, key, writer = leaving.pop()
        for successor in block.successors:
            if key not in arriving[successor]:
                arriving[successor][key] = writer
                if key[0] not in overwritten[successor]:
                    leaving.append((successor, key, writer))
    return arriving
