"""What the memory model asks of the caches: policies, cache operations, and the sequences that fences become."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mirtool.checks.rules import Objection
from mirtool.ir import Block, Function, Instruction, Intrinsic
from mirtool.machine import Machine

from . import instructions as kinds
from .pairing import Pairing, at, at_blocks
from .waits import LDS, LOADS, RAYS, SAMPLES, STORES, Counters, InFlight, members, merge

WORKGROUP, AGENT, SYSTEM = 1, 2, 3  # as gfx942 and gfx12 number them
_GLC, _SLC, _DLC, _SCC = 1, 2, 4, 16  # on gfx942: sc0, nt, nothing and sc1
_RETURNS = 1  # on an atomic
_TEMPORAL_HINT, _LAST_USE, _SCOPE_PLACE, _NOT_VOLATILE = 7, 3, 3, 32  # from gfx12 on
_FIRST_WITH_SCOPES = 12
_ACQUIRES, _RELEASES = (4, 6, 7), (5, 6, 7)  # LLVM's numbers for the orderings
_SCOPES = {"singlethread": 0, "wavefront": 0, "workgroup": WORKGROUP, "cluster": AGENT, "agent": AGENT}
_ONE_SPACE = "one-as"

# Cache policies and cache operations may get stronger, never weaker.
#
# A policy has a scope, which says how far an access must go to be seen, and hints. A write-back or an invalidation may
# be added anywhere. One that the original has must stay, and stay between the same accesses.


class Policy(NamedTuple):
    scope: int = 0  # ordered by strength
    bypasses: int = 0  # bits, each for a cache
    hints: int = 0
    others: int = 0  # bits that change what the access does


def _bits(inst: Instruction) -> int:
    if not inst.info.is_generic:
        return kinds.number(kinds.operand_named(inst, "cpol")) or 0
    is_buffer = "BUFFER" in inst.opcode or any(
        type(each) is Intrinsic and "buffer" in each.name for each in inst.operands
    )
    if not (is_buffer and inst.memory) or "S_BUFFER" in inst.opcode:
        return 0
    policy = inst.explicit_operands[-1 if inst.opcode.startswith("G_INTRINSIC") else -2]
    has_scopes = inst.block.function.machine.generation >= _FIRST_WITH_SCOPES
    return (kinds.number(policy) or 0) & (31 if has_scopes else _GLC | _SLC | _DLC | _SCC)


def policy_of(inst: Instruction) -> Policy:
    bits, machine = _bits(inst), inst.block.function.machine
    if not bits and "IsAtomicRet" not in inst.info.traits:
        return Policy()
    others = 0
    if "IsAtomicRet" in inst.info.traits or "IsAtomicNoRet" in inst.info.traits:
        others, bits = (bits & _RETURNS) ^ ("IsAtomicRet" in inst.info.traits), bits & ~_RETURNS
    if machine.generation >= _FIRST_WITH_SCOPES:
        hint = bits & _TEMPORAL_HINT
        if hint == _LAST_USE and not any('"amdgpu-last-use"' in access.flags for access in inst.memory):
            others |= hint << 1  # it may discard data that was not yet written back
        harmless = _NOT_VOLATILE * kinds.is_unshared(inst)
        return Policy(bits >> _SCOPE_PLACE & 3, 0, hint, others | bits & ~31 & ~harmless)
    others |= bits & ~(_GLC | _SLC | _DLC | _SCC)
    if machine.has("gfx940-insts"):
        return Policy(bool(bits & _SCC) * AGENT + (bits & _GLC), 0, bits & _SLC, others)
    return Policy(0, bits & (_GLC | _DLC | _SCC), bits & _SLC, others)


def _is_weaker(new: Policy, old: Policy) -> bool:
    return new.scope < old.scope or bool(old.bypasses & ~new.bypasses)


def _keeps(new: Policy, old: Policy) -> bool:
    return not _is_weaker(new, old) and old.hints in (0, new.hints) and old.others == new.others


def objections(pairing: Pairing) -> Iterator[Objection]:
    yield from _policies(pairing)
    yield from _operations(pairing)


def _with_policy(instructions: Iterator[Instruction]) -> dict[Instruction, Policy]:
    possible = (
        inst for inst in instructions if inst.memory or "VM_CNT" in inst.info.traits or "SMRD" in inst.info.traits
    )
    return {inst: policy for inst in possible if any(policy := policy_of(inst))}


def _policies(pairing: Pairing) -> Iterator[Objection]:
    old_policies, new_policies = _with_policy(pairing.before.instructions()), _with_policy(pairing.after.instructions())
    if not old_policies and not any(policy.others for policy in new_policies.values()):
        return
    lost = [inst for inst in old_policies if inst not in pairing.changed and kinds.is_access(inst)]
    for inst in pairing.after.instructions():
        new, original = new_policies.get(inst, Policy()), pairing.original.get(inst)
        if original is not None:
            old = old_policies.get(original, Policy())
            if _is_weaker(new, old):
                is_certain = kinds.is_ordered(original) or kinds.is_cache_operation(original)
                yield Objection(f"{at(inst)} has a weaker cache policy than it had", inst, is_certain)
            elif not _keeps(new, old):
                yield Objection(f"{at(inst)} has another cache policy than it had", inst, False)
        elif kinds.is_access(inst):
            for gone in lost:
                if gone.info.may_store == inst.info.may_store and not _keeps(new, old_policies[gone]):
                    yield Objection(f"{at(inst)} lacks the cache policy of the original's {at(gone)}", inst, False)


def _operations(pairing: Pairing) -> Iterator[Objection]:
    operations = [inst for inst in pairing.before.instructions() if kinds.is_cache_operation(inst)]
    for inst in operations:
        if inst not in pairing.changed:
            yield Objection(f"the original's cache operation {at(inst)} is gone", None, False)

    def is_ordered_by_them(inst: Instruction) -> bool:
        if kinds.is_cache_operation(inst):
            return inst in pairing.original
        if kinds.is_access(inst):
            return not kinds.is_unshared(inst) and ("DS" not in inst.info.traits or kinds.is_ordered(inst))
        return kinds.is_barrier(inst) or kinds.is_unknown(inst) or inst.info.is_call or inst.info.is_return

    for crossing in pairing.crossings(operations, is_ordered_by_them):
        yield crossing.objection()


# Recognizes what a fence becomes, by the memory model of LLVM's AMDGPUUsage.
#
# A release writes back the caches that its scope does not share, and then waits for all earlier accesses. An acquire
# waits, and then invalidates those caches. The sequence must lie between the accesses that the fence lay between. A
# wait may be missing where nothing can be in flight.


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
        if needed and needed[0] is None and not members(in_flight, awaited):
            needed.pop(0)
        if needed and needed[0] and inst and _provides(inst, needed[0]):
            needed.pop(0)
    return not needed


def _provides(inst: Instruction, needed: Needed) -> bool:
    return inst.opcode.removesuffix("_VOL") == needed[0] and policy_of(inst).scope >= needed[1]
