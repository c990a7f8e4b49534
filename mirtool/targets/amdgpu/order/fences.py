"""Recognizes what a fence becomes, by the memory model of LLVM's AMDGPUUsage.

A release writes back the caches that its scope does not share, and then waits for all earlier accesses. An acquire
waits, and then invalidates those caches. The sequence must lie between the accesses that the fence lay between. A wait
may be missing where nothing can be in flight.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mirtool.ir import Block, Function, Instruction
from mirtool.machine import Machine

from .flow import at_blocks
from . import instructions as kinds
from .caches import AGENT, SYSTEM, WORKGROUP, policy_of
from .counters import LDS, LOADS, RAYS, SAMPLES, STORES, Counters, InFlight, members, merge
from .pairing import Pairing

_ACQUIRES, _RELEASES = (4, 6, 7), (5, 6, 7)  # LLVM's numbers for the orderings
_SCOPES = {"singlethread": 0, "wavefront": 0, "workgroup": WORKGROUP, "cluster": AGENT, "agent": AGENT}
_ONE_SPACE = "one-as"

Needed = tuple[str, int]  # the start of a cache operation's name, and its least scope


class Fence(NamedTuple):
    acquires: bool
    releases: bool
    scope: int
    orders_global: bool
    orders_lds: bool


def legalized_fences(
    before: Function, after: Function, text: str | None = None
) -> dict[Instruction, Instruction | None]:
    """The fences that `after` has replaced adequately, each with the instruction ahead of which it takes effect.

    None stands for the end of the same block. They come in the order of the code. `text` is the original's file or its
    embedded module, on which the numbers of scopes depend; without it every scope is taken for the widest.
    """
    fences = [inst for inst in before.instructions() if inst.opcode == "ATOMIC_FENCE"]
    left = sum(inst.opcode == "ATOMIC_FENCE" for inst in after.instructions()) if fences else 0
    if left >= len(fences) or not after.blocks or not kinds.is_allocated(after):
        return {}
    pairing, counters = Pairing(before, after), Counters(after)
    tops = at_blocks(after, counters.start(), counters.step, merge)
    scopes = _scope_names(text)
    found = {}
    for inst in fences:
        place = None if inst in pairing.changed else _place(pairing, inst)
        if place is not None and place[0] in tops:
            gap = _gap(counters, tops[place[0]], *place)
            if _is_adequate(_describe(inst, scopes, text or ""), counters, gap):
                found[inst] = place[1]
    return found


def _scope_names(text: str | None) -> list[str]:
    """LLVM numbers scopes as it first meets them, after its own two. The back end then adds those that are missing."""
    named = [] if text is None else [*re.findall(r'syncscope\("([^"]*)"\)', text), "agent", "workgroup", "wavefront"]
    return list(dict.fromkeys(["singlethread", "", *named]))


def _describe(inst: Instruction, scopes: list[str], text: str) -> Fence:
    ordering, scope = ([kinds.number(operand) for operand in inst.operands] + [None, None])[:2]
    name = scopes[scope] if scope is not None and 0 <= scope < len(scopes) else ""
    spaces = _named_spaces(str(dict(inst.attributes).get("mmra", "")), text) or {"global", "local"}
    return Fence(
        ordering in _ACQUIRES or ordering not in _RELEASES,
        ordering in _RELEASES or ordering not in _ACQUIRES,
        _SCOPES.get(name.removesuffix(f"-{_ONE_SPACE}"), SYSTEM),
        "global" in spaces,
        "local" in spaces and not name.endswith(_ONE_SPACE),  # LDS alone is always in order
    )


def _named_spaces(label: str, text: str) -> set[str]:
    """Those to which `amdgpu-synchronize-as` narrows a fence. Its node is one tag or a list of tags."""

    def node(name: str) -> str:
        found = name and re.search(rf"^\s*{re.escape(name)} = !\{{(.*)\}}", text, re.M)
        return found[1] if found else ""

    tags = " ".join([node(label), *map(node, re.findall(r"!\d+", node(label)))])
    return set(re.findall(r'"amdgpu-(?:synchronize-)?as", !"(global|local)"', tags))


def _bounds_gap(inst: Instruction) -> bool:
    if kinds.is_wait(inst) or kinds.is_no_op(inst) or kinds.is_cache_operation(inst):
        return False
    if inst.opcode == "ATOMIC_FENCE" or inst.opcode.startswith(("S_SENDMSG", "S_TRAP", "EXP")):
        return True
    info = inst.info
    return kinds.is_access(inst) or kinds.is_barrier(inst) or kinds.is_unknown(inst) or info.is_call or info.is_return


def _place(pairing: Pairing, fence: Instruction) -> tuple[Block, Instruction | None] | None:
    """Ahead of the next thing that the fence orders, or else of its block's terminators."""
    later = fence.next
    while later is not None:
        if _bounds_gap(later) and later in pairing.changed:
            return pairing.changed[later].block, pairing.changed[later]
        if _bounds_gap(later) and later.opcode != "ATOMIC_FENCE":
            return None
        later = later.next
    blocks = [pairing.changed[inst].block for inst in fence.block if inst in pairing.changed]
    if blocks and blocks[-1].first_terminator is not None:
        return blocks[-1], blocks[-1].first_terminator
    number = fence.block.number
    if not pairing.after.has_block(number) or (blocks and blocks[-1].number != number):
        return None
    return pairing.after.block(number), pairing.after.block(number).first_terminator


Gap = list[tuple[Instruction | None, InFlight]]


def _gap(counters: Counters, in_flight: InFlight, block: Block, end: Instruction | None) -> Gap:
    """The instructions since the last access, each with what is in flight before it. None stands for the end."""
    gap: Gap = []
    for inst in block:
        if inst is end:
            break
        gap = [] if _bounds_gap(inst) else [*gap, (inst, in_flight)] if kinds.is_cache_operation(inst) else gap
        in_flight = counters.step(in_flight, inst)
    return [*gap, (None, in_flight)]


def _spans_caches(machine: Machine) -> bool:
    """Whether the waves of a workgroup may have different first-level caches."""
    return machine.has("tgsplit") or (machine.generation >= 10 and not machine.has("cumode"))


def _write_backs(machine: Machine, scope: int) -> Iterator[Needed]:
    if machine.generation >= 12:
        if scope >= (AGENT if machine.has("gfx1250-insts") else SYSTEM):
            yield "GLOBAL_WB", scope
    elif machine.has("gfx940-insts"):
        if scope >= AGENT:
            yield "BUFFER_WBL2", scope
    elif machine.has("gfx90a-insts") and scope == SYSTEM:
        yield "BUFFER_WBL2", 0


def _invalidations(machine: Machine, scope: int) -> Iterator[Needed]:
    """From the outermost cache inwards."""
    if scope == WORKGROUP and not _spans_caches(machine):
        return
    if machine.generation >= 12:
        yield "GLOBAL_INV", scope
    elif machine.generation >= 10:
        if scope >= AGENT:
            yield "BUFFER_GL1_INV", 0
        yield "BUFFER_GL0_INV", 0
    elif machine.has("gfx940-insts"):
        yield "BUFFER_INV", scope
    else:
        if machine.has("gfx90a-insts") and scope == SYSTEM:
            yield "BUFFER_INVL2", 0
        yield "BUFFER_WBINVL1", 0


def _is_adequate(fence: Fence, counters: Counters, gap: Gap) -> bool:
    machine = counters.machine
    if not fence.scope:
        return True
    awaited: tuple[str, ...] = (LDS,) if fence.orders_lds and not machine.has("tgsplit") else ()
    is_far = fence.scope >= AGENT or _spans_caches(machine) or (fence.releases and machine.generation >= 10)
    if fence.orders_global and is_far:
        awaited += (LOADS, STORES, SAMPLES, RAYS) if fence.releases else (LOADS, STORES)
    at_end = gap[-1][1]
    if fence.releases and fence.orders_lds and members(at_end) & counters.lds_loads & ~counters.async_loads:
        return False
    needed: list[Needed | None] = [None]  # None is the moment at which all has ended
    if fence.orders_global:
        needed[:0] = _write_backs(machine, fence.scope) if fence.releases else ()
        needed += _invalidations(machine, fence.scope) if fence.acquires else ()
    for inst, in_flight in gap:
        if needed and needed[0] is None and not members(in_flight, awaited) & ~counters.write_backs:
            needed.pop(0)
        if needed and needed[0] and inst and _provides(inst, needed[0]):
            needed.pop(0)
    return not needed


def _provides(inst: Instruction, needed: Needed) -> bool:
    return inst.opcode.removesuffix("_VOL") == needed[0] and policy_of(inst).scope >= needed[1]
