"""Turns unmet demands into a verdict.

An unmet demand shows only that the code is not a plain allocation. It may still be right: operands may have been
commuted, like instructions reordered, or a constant made in another way. Where the evidence fits one of those, the
checker is unsure, and leaves the question to the runs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from mirtool.ir import Block, Function, Imm, Instruction, Reg

from .alignment import same_but_for_registers
from .demands import Result, Unmet, Use
from .faults import NotComparableError, WrongAllocationError, place
from .moves import Constant, Undefined
from .storage import register_spans

_WORD = 32  # an immediate may be written signed or unsigned, so higher bits prove nothing


def blame(before: Function, unmet: Sequence[Unmet]) -> NotComparableError | WrongAllocationError:
    if doubt := _rearrangement([each.use for each in unmet]):
        return NotComparableError(doubt)
    for each in unmet:
        if origin := _origin(before, each):
            use = each.use
            return WrongAllocationError(
                f"{place(use.new)} expects {use.value} in {use.now.name}, but {origin}, and {_instead(each)}"
            )
    return NotComparableError(f"{place(unmet[0].use.new)} reads a value that may or may not be the original's")


def _rearrangement(uses: Sequence[Use]) -> str:
    """Whatever changed places leaves two unmet uses, of different registers."""
    missed: defaultdict[Instruction, set[Reg]] = defaultdict(set)
    for use in uses:
        missed[use.old].add(use.was.as_use())
    alike: defaultdict[tuple[Block, str], list[Instruction]] = defaultdict(list)
    for inst, registers in missed.items():
        if inst.info.is_commutable and (len(registers) > 1 or any(reg.undef for reg in inst.uses)):
            return f"{place(inst)} may have been commuted"
        alike[inst.block, inst.opcode].append(inst)
    for group in alike.values():
        for one, other in combinations(group, 2):
            if missed[one] != missed[other] and _are_alike(one, other):
                return f"{place(one)} and {place(other)} may have changed places"
    return ""


def _are_alike(one: Instruction, other: Instruction) -> bool:
    """Calls keep their order, whatever their arguments."""
    return not one.info.is_call and same_but_for_registers(one, other)


def _origin(before: Function, unmet: Unmet) -> str:
    """Where the wanted value comes from. Nothing, if what was found instead could be as good."""
    wanted, found = unmet.demand.old, unmet.demand.new
    if isinstance(wanted, Constant):
        is_sure = not isinstance(found, Constant) or _constants_differ(wanted, found, unmet)
        return f"the original takes it from `{wanted}`" if is_sure else ""
    if not isinstance(wanted, Result):
        for livein in before.blocks[0].liveins:
            if any(span.store == wanted for span in register_spans(before.machine, livein.register)):
                return f"it arrives in {livein.register}"
        return ""  # the original reads a register that nothing has written
    if isinstance(wanted.which, str):
        return f"the unwinder puts it in {wanted.which}"
    old, new = unmet.writers
    if not (isinstance(wanted.which, int) and old and new) or _is_repeated(old):
        return ""  # the original reads what a call destroyed, or has the value twice
    return f"{place(new)} puts it in {new.reg(wanted.which).name}"


def _constants_differ(wanted: Constant, found: Constant, unmet: Unmet) -> bool:
    """Only the same opcode with another number in its one immediate is known to give other bits."""
    demand = unmet.demand
    if wanted.maker != found.maker or wanted.result or found.result or demand.old_low or demand.new_low:
        return False
    numbers = [each.value for each in wanted.inputs + found.inputs if isinstance(each, Imm)]
    return len(numbers) == 2 and (numbers[0] - numbers[1]) % (1 << min(demand.bits, _WORD)) != 0


def _is_repeated(inst: Instruction) -> bool:
    if inst.info.is_call or {reg.name for reg in inst.defs if reg.is_virtual} & {reg.name for reg in inst.uses}:
        return False
    inputs = [reg.as_use() for reg in inst.uses]
    return any(
        other is not inst and same_but_for_registers(inst, other) and [reg.as_use() for reg in other.uses] == inputs
        for other in inst.block.function.instructions()
    )


def _instead(unmet: Unmet) -> str:
    found, register = unmet.demand.new, unmet.use.now.name
    if isinstance(found, Undefined):
        return f"on some path {register} holds what {place(found.cause)} left"
    if isinstance(found, Constant):
        return f"on some path {register} holds the value of `{found}`"
    return f"on some path it does not get from there to {register}"
