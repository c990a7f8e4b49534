"""Waits do two jobs, and the changed function must do both as well as the original.

They keep registers from being used before their loads have arrived. That is asked only of code that has had those
waits inserted. And they end an access before something that others may take as a sign that it has ended: a barrier, an
atomic, a cache operation, a call or the return. That is asked wherever the original does it, with soft waits too.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import or_

from mirtool.checks.rules import Objection
from mirtool.ir import Function, Instruction

from .flow import at_instructions
from . import instructions as kinds
from .counters import EXPORTS, OUTSIDE, STORES, Counters, Early, InFlight, is_counter_wait, members, merge
from .pairing import Pairing, at


def in_flight_at(counters: Counters) -> dict[Instruction, InFlight]:
    return dict(at_instructions(counters.function, counters.start(), counters.step, merge))


def has_data_waits(function: Function) -> bool:
    """Whether it looks as si-insert-waitcnts leaves it."""
    names = {inst.opcode for inst in function.instructions() if is_counter_wait(inst)}
    return any(map(_is_final, names)) and kinds.is_allocated(function)


def _is_final(wait: str) -> bool:
    return wait.startswith("S_") and not wait.endswith(("_soft", "_lds_direct"))


class _Side:
    def __init__(self, function: Function) -> None:
        self.counters = Counters(function)
        self.in_flight = in_flight_at(self.counters)

    def too_early(self, only_unknown: bool) -> Iterator[tuple[Instruction, Early]]:
        if only_unknown and not any(map(kinds.is_unknown, self.counters.bit)):
            return
        for inst, in_flight in self.in_flight.items():
            for early in self.counters.too_early(in_flight, inst):
                if not only_unknown or (early.access and kinds.is_unknown(early.access)):
                    yield inst, early


def objections(pairing: Pairing) -> Iterator[Objection]:
    if any(map(is_counter_wait, pairing.before.instructions())):
        before, after = _Side(pairing.before), _Side(pairing.after)
        yield from _registers(pairing, before, after)
        yield from _order(pairing, before, after)


def _registers(pairing: Pairing, before: _Side, after: _Side) -> Iterator[Objection]:
    """What the original does too early is no objection. Nobody inserts the waits of inline assembly later."""
    only_unknown = not has_data_waits(pairing.before)
    faults = {(inst, early.access, early.counter) for inst, early in before.too_early(only_unknown)}
    is_sound = all(access is None or kinds.is_unknown(access) for _, access, _ in faults)
    if not is_sound and _awaits_llc(pairing.before):
        only_unknown = True
    trusts_caller = {counter for _, access, counter in faults if access is None}
    for inst, (access, reg, counter) in after.too_early(only_unknown):
        use = f"{at(inst)} {'overwrites' if reg.is_def else 'reads'} {reg.name}"
        if access is None:
            if counter not in trusts_caller:
                yield Objection(f"{use} with no wait for what the caller left in flight", inst, False)
        elif (pairing.original.get(inst), pairing.original.get(access, access), counter) not in faults:
            yield Objection(f"{use} with no wait for {at(access)}", inst, is_sound and not kinds.is_unknown(access))


def _awaits_llc(function: Function) -> bool:
    """Whether it has fences or soft waits, which llc has yet to replace."""
    return any(
        inst.opcode == "ATOMIC_FENCE" or (is_counter_wait(inst) and not _is_final(inst.opcode))
        for inst in function.instructions()
    )


def _leaves(inst: Instruction) -> bool:
    """The hardware itself waits at the end of a program."""
    return inst.info.is_call or (inst.info.is_return and not inst.opcode.startswith("S_ENDPGM"))


def _is_sign(inst: Instruction) -> bool:
    if inst.opcode.startswith(("S_SENDMSG", "S_TRAP", "S_MEMTIME", "S_MEMREALTIME", "S_ICACHE_INV", "DS_GWS")):
        return True
    return kinds.is_barrier(inst) or kinds.is_cache_operation(inst) or kinds.is_ordered(inst) or kinds.is_unknown(inst)


def _is_awaited_by_all(access: Instruction) -> bool:
    """Whether plain accesses may depend on its having ended."""
    return _is_sign(access) or kinds.loads_into_lds(access) or ("SMRD" in access.info.traits and access.info.may_store)


def _order(pairing: Pairing, before: _Side, after: _Side) -> Iterator[Objection]:
    old_bits, new_bits = before.counters.bit, after.counters.bit
    begun = dict(at_instructions(pairing.before, OUTSIDE, lambda bits, inst: bits | old_bits.get(inst, 0), or_))
    shared = OUTSIDE + sum(bit for inst, bit in new_bits.items() if _is_shared(inst))
    # Later accesses stay behind an invalidation without a wait.
    awaited = sum(bit for inst, bit in new_bits.items() if _is_awaited_by_all(inst) and inst.opcode != "GLOBAL_INV")
    excused = 0 if has_data_waits(pairing.before) and not _awaits_llc(pairing.before) else after.counters.write_backs
    for inst, in_flight in after.in_flight.items():
        if _leaves(inst):
            relevant = -1
        elif _is_sign(inst):
            relevant = shared
        elif kinds.is_access(inst) and not kinds.is_unshared(inst):
            relevant = awaited | shared & members(in_flight, (STORES,))  # no register needs a wait for stores
        else:
            continue
        original = pairing.original.get(inst)
        if not relevant or (original is None and kinds.is_cache_operation(inst)):
            continue
        for counter in sorted({queue.counter for queue in in_flight} - {"mark"}):
            if counter == EXPORTS and not _leaves(inst):
                continue
            ended = -1 if original not in begun else begun[original] & ~members(before.in_flight[original], (counter,))
            for access in after.counters.named(members(in_flight, (counter,)) & relevant & ~excused):
                partner = None if access is None else pairing.original.get(access)
                if not _is_sign(inst) and _precedes(original, partner) and _precedes(access, inst):
                    continue  # the two changed places, and the values show whether they may
                if ended & (OUTSIDE if access is None else old_bits.get(partner, ~OUTSIDE) if partner else ~OUTSIDE):
                    is_known = original is not None and partner is not None
                    if is_known or access is None or not kinds.is_cache_operation(access):
                        yield _unfinished(access, inst, is_known)


def _precedes(first: Instruction | None, second: Instruction | None) -> bool:
    """Within one block, with no wait between them."""
    if first is None or second is None or first.block is not second.block:
        return False
    later = first.next
    while later is not None and later is not second and not is_counter_wait(later):
        later = later.next
    return later is second


def _is_shared(access: Instruction) -> bool:
    """Permutes go through the LDS queue too, but reach no memory."""
    return _is_sign(access) or (kinds.is_access(access) and not kinds.is_unshared(access))


def _unfinished(access: Instruction | None, inst: Instruction, is_known: bool) -> Objection:
    if access is None:
        return Objection(f"no wait ends the accesses of a caller or a callee before {at(inst)}", inst, False)
    if not is_known:
        return Objection(f"{at(access)} may be unfinished at {at(inst)}, and one of them is new", inst, False)
    releases = any(order in ("release", "acq_rel", "seq_cst") for each in inst.memory for order in each.orderings)
    is_certain = kinds.is_access(access) and access.info.may_store and (kinds.is_barrier(inst) or releases)
    return Objection(f"{at(access)} is no longer waited for before {at(inst)}", inst, is_certain)
