"""Where an x86 instruction reads a vector register that may have been written in another execution domain."""

from typing import NamedTuple

from mirtool.ir import Block, Function, Instruction
from mirtool.targets.x86.domains import DOMAINS, domain_of, vector_reads, vector_writes

from .control_flow import BlockOrder

Writers = dict[tuple[int, int], Instruction]  # for a register and a domain, one instruction whose result arrives


class Crossing(NamedTuple):
    reader: Instruction
    register: int
    writer: Instruction  # one of them, if there are several


def find_crossings(function: Function) -> list[Crossing]:
    """One for each reader and register, in the order of the text. Unreachable blocks have none."""
    arriving = _arriving_writers(function)
    crossings = []
    for block in filter(arriving.__contains__, function.blocks):
        writers = arriving[block]
        for inst in block:
            domain = domain_of(inst)
            for register in vector_reads(inst) if domain else ():
                others = (writers.get((register, other)) for other in DOMAINS if other != domain)
                if writer := next(filter(None, others), None):
                    crossings.append(Crossing(inst, register, writer))
            _step(inst, writers)
    return crossings


def _step(inst: Instruction, writers: Writers) -> list[int]:
    written = [] if inst.opcode == "BUNDLE" else list(vector_writes(inst))
    for register in written:
        for domain in DOMAINS:
            writers.pop((register, domain), None)
    if domain := domain_of(inst):
        writers.update({(register, domain): inst for register in written})
    return written


def _arriving_writers(function: Function) -> dict[Block, Writers]:
    """Each pair of a register and a domain enters a block once, which keeps the work linear."""
    arriving: dict[Block, Writers] = {block: {} for block in function.analysis(BlockOrder).blocks}
    overwritten: dict[Block, set[int]] = {}
    leaving: list[tuple[Block, tuple[int, int], Instruction]] = []
    for block in arriving:
        writers: Writers = {}
        overwritten[block] = {register for inst in block for register in _step(inst, writers)}
        leaving += [(block, key, writer) for key, writer in writers.items()]
    while leaving:
        block, key, writer = leaving.pop()
        for successor in block.successors:
            if key not in arriving[successor]:
                arriving[successor][key] = writer
                if key[0] not in overwritten[successor]:
                    leaving.append((successor, key, writer))
    return arriving
