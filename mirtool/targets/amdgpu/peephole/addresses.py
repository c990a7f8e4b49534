"""Addresses of symbols. llc forms each in a bundle of its own: S_GETPC_B64, then the distance in two additions.

A relocation counts from its own literal, so its addend holds the bytes between the S_GETPC and that literal. Nothing
here depends on where the linker puts a symbol.
"""

from __future__ import annotations

from dataclasses import replace as replace_fields
from itertools import takewhile
from typing import NamedTuple

from mirtool.ir import Global, Instruction, Reg, TargetFlagged
from mirtool.transform.base import is_labelled
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .lives import Life, Renaming, is_vacant, life_of
from .site import Site, words

_ADDITION_BYTES = 8
_ADDITIONS = ["S_ADD_U32", "S_ADDC_U32"]


class _Address(NamedTuple):
    register: str
    symbol: TargetFlagged  # its offset is the one that the program means
    low: Instruction
    high: Instruction


class _Bundle(NamedTuple):
    head: Instruction
    start: list[Instruction]  # reads the program counter
    addresses: list[_Address]  # the last one overwrites the program counter

    @property
    def end(self) -> Instruction:
        return self.addresses[-1].high


def _bundle(at: Site, head: Instruction) -> _Bundle | None:
    if head.opcode != "BUNDLE" or head.next is None or head.next.opcode != "S_GETPC_B64":
        return None
    code = list(takewhile(lambda inst: inst.bundled, at.below(head)))
    count = 2 if len(code) > 1 and code[1].opcode == "S_SEXT_I32_I16" else 1
    start, additions = code[:count], code[count:]
    if not additions or [inst.opcode for inst in additions] != _ADDITIONS * (len(additions) // 2):
        return None
    if any(inst.info.is_opaque or is_labelled(inst) for inst in (head, *code)):
        return None
    counter, addresses = words(start[0].reg(0).name), []
    distance = sum(map(at.size, start)) + _ADDITION_BYTES // 2
    for low, high in zip(additions[::2], additions[1::2], strict=True):
        symbol, upper = _shifted(low, -distance), _shifted(high, -distance - _ADDITION_BYTES)
        if symbol is None or upper is None or symbol.operand != upper.operand or len(counter) != 2:
            return None
        if not (at.same(low.operands[1], counter[0]) and at.same(high.operands[1], counter[1])):
            return None
        register = f"{low.reg(0).name}_{high.reg(0).name[1:]}"
        if not at.machine.registers.has(register):
            return None
        addresses.append(_Address(register, symbol, low, high))
        distance += 2 * _ADDITION_BYTES
    found = _Bundle(head, start, addresses)
    return found if words(addresses[-1].register) == counter and at.is_dead("$scc", found.end) else None


def _shifted(addition: Instruction, distance: int) -> TargetFlagged | None:
    """The addition's relative symbol, with so much more in its addend."""
    operand = addition.operands[2]
    if not (isinstance(operand, TargetFlagged) and isinstance(symbol := operand.operand, Global)):
        return None
    if len(operand.flags) != 1 or not operand.flags[0].endswith(("rel32-lo", "rel32-hi")):
        return None
    return TargetFlagged(operand.flags, replace_fields(symbol, offset=symbol.offset + distance))


def _erase(at: Site, bundle: _Bundle) -> None:
    for inst in reversed([bundle.head, *bundle.start, bundle.addresses[0].low, bundle.end]):
        inst.erase()
    at.changed[bundle.head.block] = None


@rule("BUNDLE")
def reuse_address(at: Site) -> Replacement:
    """&x + n, where a register still holds &x, is a copy or an addition."""
    own = _bundle(at, at.inst)
    if own is None or len(own.addresses) > 1:
        return None
    register, wanted = own.addresses[0][:2]
    for earlier in filter(None, (_bundle(at, inst) for inst in at.above())):
        for held in earlier.addresses:
            step = _step(held.symbol, wanted)
            if step is None or at.between(earlier.end, at.inst)[1] & at.cells_of(held.register):
                continue
            drafts = [at.draft("S_MOV_B64", register, held.register)] if register != held.register else []
            if step:
                halves = zip(_ADDITIONS, words(register), words(held.register), (step, step >> 32), strict=True)
                drafts = [at.draft(*half) for half in halves]
            if all(drafts):
                for draft in filter(None, drafts):
                    at.insert(draft)
                _erase(at, own)
                return IN_PLACE
    return None


def _step(held: TargetFlagged, wanted: TargetFlagged) -> int | None:
    first, second = held.operand, wanted.operand
    if not (isinstance(first, Global) and isinstance(second, Global)):
        return None
    step = second.offset - first.offset
    return step if (held.flags, first.name) == (wanted.flags, second.name) and abs(step) < 1 << 31 else None


def _keeps_bundles_whole(at: Site) -> bool:
    """On the other GPUs llc may put a wait before or after any write of an SGPR, and so inside the bundle."""
    machine = at.machine
    return not machine.has("vmem-to-scalar-write-hazard") and (machine.generation < 11 or machine.wave_size == 32)


@rule("BUNDLE")
def share_program_counter(at: Site) -> Replacement:
    """The addresses of two symbols need one S_GETPC: the second's additions join the first's bundle."""
    own = _bundle(at, at.inst)
    if own is None or len(own.addresses) > 1 or not _keeps_bundles_whole(at):
        return None
    earlier = next(filter(None, (_bundle(at, inst) for inst in at.above())), None)
    if earlier is None or len(earlier.start) != len(own.start):
        return None
    address = own.addresses[0]
    register = _early_place(at, earlier, own)
    if register is None:
        return None
    _erase(at, own)

    # It comes first, while the program counter is still there. All after it are two additions further on.
    for later in earlier.addresses:
        for inst in (later.low, later.high):
            inst.set_operand(2, _shifted(inst, 2 * _ADDITION_BYTES) or inst.operands[2])
    counter, place = words(earlier.addresses[-1].register), earlier.addresses[0].low
    for model, result, source in zip((address.low, address.high), words(register), counter, strict=True):
        inst = model.copy()
        inst.operands = (Reg(result, is_def=True), Reg(source, internal=True), *model.operands[2:])
        place.block.insert(inst, place)
    # A load that is still under way into the register must be awaited before the bundle, not within it.
    written = Reg(register, is_def=True, implicit=True)
    earlier.head.rewrite(operands=(written, *earlier.head.operands))
    earlier.start[0].rewrite(operands=(*earlier.start[0].operands, written))
    return IN_PLACE


def _early_place(at: Site, earlier: _Bundle, own: _Bundle) -> str | None:
    """A register that can hold the address from the earlier bundle on. Its readers are renamed to it."""
    register = own.addresses[0].register
    taken = at.effects(earlier.head).writes
    reads, writes = at.between(earlier.end, own.head)
    if not (taken | reads | writes) & at.cells_of(register):
        return register
    life = life_of(at, own.end, register)
    if life is None or len(life.makers) > 1 or not life.readers:
        return None
    longer = Life(register, [earlier.end], life.readers)
    taken |= reads | writes
    for other, cells in at.room.candidates("sgpr", 2):
        if not cells & taken and is_vacant(at, other, longer):
            return other if Renaming(at).move(Life(register, [], life.readers), other).commit() else None
    return None
