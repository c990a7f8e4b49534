"""Moves short-lived values to other vector registers, so that two neighbours no longer clash in a bank.

A value may move if it is made and used up within one region, where the lane mask is the same throughout, and is
named only as a whole explicit operand. It moves to a dead register that the function writes anyway, so that neither
its count of registers nor what its callers must expect changes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice

from mirtool.ir import Block, Function, Imm, Operand, Property, Reg
from mirtool.ir.operands import NO_REGISTER
from mirtool.machine import Machine
from mirtool.passes.schedule.model import register_masks

from ..instructions import may_write_exec
from ..order.instructions import is_entry_point
from .dual_issue import BANKS, IssueOp, clashes, may_pair

_TRIES = 3  # for one pair
_MOST_MOVED = 2  # values, for one pair
_REGISTERS = 256
_CLOBBERED = [number for number in range(_REGISTERS) if number < 40 or number % 16 < 8]
_USUAL_CONVENTIONS = ("", "ccc", "fastcc", "coldcc", "amdgpu_gfx")

Describe = Callable[[IssueOp, tuple[Operand, ...]], IssueOp]


class Renaming:
    def __init__(self, function: Function, redescribe: Describe) -> None:
        self._masks = masks = register_masks(function.machine)
        self._redescribe = redescribe
        written = spilt = 0
        for inst in function.instructions():
            for reg in inst.operands[: inst.info.def_count]:
                if type(reg) is Reg and not inst.info.is_meta:
                    written |= masks[reg.name]
                    spilt |= masks[reg.name] if inst.opcode.startswith(("V_WRITELANE", "SI_SPILL")) else 0
        written &= ~spilt
        scratch = _scratch_registers(function)
        self._pool = [
            each for each in _registers(function.machine) if each[2] & written == each[2] and each[1] in scratch
        ]

    def improved(
        self, ops: list[IssueOp], live: int, in_flight: int, is_better: Callable[[list[IssueOp]], bool]
    ) -> list[IssueOp]:
        """`live` is what may be read after the region."""
        at, original = 1, ops
        while at < len(ops) and self._pool:
            first, second = ops[at - 1], ops[at]
            if may_pair(first, second):
                if not clashes(first, second):
                    at += 1
                else:
                    drafts = islice(self._drafts(ops, at, live, in_flight, _MOST_MOVED), _TRIES)
                    if better := next(filter(is_better, drafts), None):
                        ops, at = better, at + 1
            at += 1
        if ops is not original:
            _commit(ops)
        return ops

    def _drafts(self, ops: list[IssueOp], at: int, live: int, in_flight: int, moves: int) -> Iterator[list[IssueOp]]:
        """The region, in ways in which the instruction at `at` fits the one above."""
        positions = clashes(ops[at - 1], ops[at])
        if not positions:
            yield ops
            return
        if not moves or len(positions) > moves + 1:
            return
        position = positions[0]
        for user in (at, at - 1):
            old = ops[user].operands[position]
            assert type(old) is Reg
            if (life := self._life(ops, user, old, live)) is None:
                continue
            free = ~(in_flight | _taken(ops, *life, live))
            banks = {bank for bank in range(4) if (bank - int(old.name[5:])) % BANKS[position]}
            for name, number, mask in self._pool:
                if mask & free == mask and number % 4 in banks:
                    banks.remove(number % 4)
                    draft = self._moved(ops, *life, old.name, name)
                    pair = draft[at - 1], draft[at]
                    is_nearer = may_pair(*pair) and len(clashes(*pair)) < len(positions)
                    if is_nearer and all(_can_encode(op, name) for op in draft[life[0] : life[1] + 1]):
                        yield from self._drafts(draft, at, live, in_flight, moves - 1)

    def _life(self, ops: Sequence[IssueOp], user: int, reg: Reg, live: int) -> tuple[int, int] | None:
        """Where the value is made and where it is last read, if it may move. A tied result goes on with its life."""
        mask = self._masks[reg.name]
        first = user if reg.is_def else user - 1
        while first >= 0 and not (ops[first].all_writes & mask and not _continues(ops[first], mask, reg.name)):
            first -= 1
        if first < 0:
            return None
        last = first
        for at in range(first + 1, len(ops)):
            op = ops[at]
            if op.needs & mask:
                last = at
            if op.all_writes & mask and not _continues(op, mask, reg.name):
                if op.writes & mask != mask:
                    return None
                break
        else:
            if live & mask:
                return None
        # A write that nothing is seen to read may restore a register for the caller.
        if last == first or _continues(ops[last], mask, reg.name):
            return None
        for op in ops[first : last + 1]:
            if op.touched & mask and not self._names_plainly(op, reg.name):
                return None
        return first, last

    def _names_plainly(self, op: IssueOp, name: str) -> bool:
        info, mask = op.inst.info, self._masks[name]
        if info.is_meta or "DPP" in info.traits or "LANE" in info.name or "SWAP" in info.name:
            return False
        if op.writes & mask and op.keeps_bits:
            return False
        return not any(
            reg.early_clobber or (self._masks[reg.name] & mask and (reg.name != name or reg.implicit or reg.undef))
            for reg in op.operands
            if type(reg) is Reg
        )

    def _moved(self, ops: list[IssueOp], first: int, last: int, old: str, new: str) -> list[IssueOp]:
        draft, mask = ops.copy(), self._masks[old]
        for at in range(first, last + 1):
            if ops[at].touched & mask:
                operands = tuple(
                    reg._replace(name=new)
                    if type(reg) is Reg and reg.name == old and at != (last if reg.is_def else first)
                    else reg
                    for reg in ops[at].operands
                )
                draft[at] = self._redescribe(ops[at], operands)
        return draft


@cache
def _registers(machine: Machine) -> list[tuple[str, int, int]]:
    """Each with its number and its mask."""
    return [
        (name, number, register_masks(machine)[name]) for number in range(_REGISTERS) for name in [f"$vgpr{number}"]
    ]


def _scratch_registers(function: Function) -> Sequence[int]:
    """Those that the function need not keep, and whose lives the live-in lists tell.

    Whole-wave code has none: it writes the lanes that other code has switched off.
    """
    if not function.has(Property.TRACKS_LIVENESS) or function.info.get("wwmReservedRegs"):
        return ()
    if any(
        Imm(-1) in inst.operands and may_write_exec(inst)
        for inst in function.instructions()
        if "SALU" in inst.info.traits
    ):
        return ()
    if is_entry_point(function):
        return range(_REGISTERS)
    return _CLOBBERED if function.ir.calling_convention in _USUAL_CONVENTIONS else ()


def _can_encode(op: IssueOp, name: str) -> bool:
    """The short forms of 16-bit instructions reach only the first 128 registers."""
    table = op.inst.block.function.machine.registers
    for spec, reg in zip(op.inst.info.operands, op.operands, strict=False):
        if type(reg) is Reg and reg.name == name:
            allowed = table.register_class(spec.register_class or "")
            if allowed is None or not allowed.contains(name):
                return False
    return True


def _continues(op: IssueOp, mask: int, name: str) -> bool:
    """Whether it writes the register through a tied operand."""
    return bool(op.writes & op.reads & mask) and any(
        spec.tied_to is not None and type(reg) is Reg and reg.name == name
        for spec, reg in zip(op.inst.info.operands, op.operands, strict=False)
    )


def _taken(ops: Sequence[IssueOp], first: int, last: int, live: int) -> int:
    """The registers that cannot hold a value from `first` to `last`."""
    for op in reversed(ops[last:]):
        live = live & ~op.writes | op.needs
    for op in ops[first + 1 : last]:
        live |= op.touched
    return live | ops[first].all_writes | ops[last].all_writes & ~ops[last].writes


def _commit(ops: Sequence[IssueOp]) -> None:
    """Debug instructions follow a value that has moved, and forget one that is overwritten."""
    places: dict[str, str] = {}
    for op in ops:
        inst = op.inst
        for old, new in zip(inst.operands, op.operands, strict=True):
            if type(old) is Reg and type(new) is Reg and old.is_def and (places or old != new):
                places = {name: NO_REGISTER if place == new.name else place for name, place in places.items()}
                places.setdefault(new.name, NO_REGISTER)
                places[old.name] = new.name
        if inst.operands != op.operands:
            inst.rewrite(operands=op.operands)
        debug = inst.next
        while debug is not None and debug.is_debug:
            for position, reg in enumerate(debug.operands):
                if type(reg) is Reg and places.get(reg.name, reg.name) != reg.name:
                    debug.set_operand(position, reg._replace(name=places[reg.name]))
            debug = debug.next


def note_lives(block: Block, ops: Sequence[IssueOp]) -> None:
    """Sets what may be read after each. A write ends no life above a change of the lane mask."""
    masks = register_masks(block.function.machine)
    live = 0
    for successor in block.successors:
        for livein in successor.liveins:
            live |= masks[livein.register]
    wanted, lanes = live, masks["$exec"]
    for op in reversed(ops):
        op.live_after = live
        wanted |= op.needs
        live = wanted if op.all_writes & lanes or op.inst.info.is_opaque else live & ~op.writes | op.needs
