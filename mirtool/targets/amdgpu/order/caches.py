"""Cache policies and cache operations may get stronger, never weaker.

A policy has a scope, which says how far an access must go to be seen, and hints. A write-back or an invalidation may be
added anywhere. One that the original has must stay, and stay between the same accesses.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mirtool.checks.rules import Objection
from mirtool.ir import Instruction, Intrinsic

from . import instructions as kinds
from .pairing import Pairing, at

WORKGROUP, AGENT, SYSTEM = 1, 2, 3  # as gfx942 and gfx12 number them
_GLC, _SLC, _DLC, _SCC = 1, 2, 4, 16  # on gfx942: sc0, nt, nothing and sc1
_RETURNS = 1  # on an atomic
_TEMPORAL_HINT, _LAST_USE, _SCOPE_PLACE, _NOT_VOLATILE = 7, 3, 3, 32  # from gfx12 on
_FIRST_WITH_SCOPES = 12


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
