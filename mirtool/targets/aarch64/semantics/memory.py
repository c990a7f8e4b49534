"""Loads, stores, atomic updates and barriers.

An access is announced with the ordering of its memory operand only if the opcode really gives that ordering.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.semantics.generic.memory import UPDATES
from mirtool.semantics.generic.operands import require_little_endian
from mirtool.semantics.ordering import Order
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join

from .control import target_of
from .operands import BITS, SEMANTICS, ZERO_REGISTERS, field, page_offset, require, write


class Strength(NamedTuple):
    """What an opcode guarantees."""

    is_atomic: bool = False
    acquires: bool = False
    releases: bool = False
    is_sequential: bool = True  # LDAPR may pass an earlier STLR

    def order(self, stated: Order | None, loads: bool, stores: bool) -> Order | None:
        if stated is None and not self.is_atomic:
            return None
        if stated is not None and self._gives(stated):
            return stated
        name = ("monotonic", "acquire", "release", "acq_rel")[self.acquires + 2 * self.releases]
        return Order((name,), loads=loads, stores=stores)

    def _gives(self, order: Order) -> bool:
        is_ordered = self.acquires >= order.acquires and self.releases >= order.releases
        return is_ordered and (self.is_sequential or "seq_cst" not in order.orderings)


_PLAIN = Strength()


def _announce(state: State, inst: Instruction, action: str, values: list[Value], strength: Strength = _PLAIN) -> None:
    access = next((access for access in inst.memory if access.is_ordered), None)
    if access is None and not strength.is_atomic:
        return
    order = strength.order(Order.of_access(access) if access else None, inst.info.may_load, inst.info.may_store)
    name = f"volatile {action}" if access and "volatile" in access.flags else action
    state.effect(name, values, state.active(), order)


def _load(state: State, inst: Instruction, address: Value, bits: int, strength: Strength = _PLAIN) -> Value:
    require_little_endian(state)
    _announce(state, inst, f"load of {bits} bits", [address], strength)
    return state.load(address, bits // 8)


def _store(state: State, inst: Instruction, address: Value, value: Value, strength: Strength = _PLAIN) -> None:
    require_little_endian(state)
    _announce(state, inst, f"store of {value.bits} bits", [address, value], strength)
    state.store(address, value)


# Addressing modes. Each gives the offset from the operands after the base, for an access of `size` bytes.

Offset = Callable[[State, Instruction, int, int], Value | int]


def _scaled(state: State, inst: Instruction, position: int, size: int) -> Value | int:
    if isinstance(inst.operands[position], Imm):
        return immediate(inst, position) * size
    return page_offset(state, inst.operands[position]) & -size


def _unscaled(state: State, inst: Instruction, position: int, size: int) -> Value | int:
    return immediate(inst, position)


def _indexed(bits: int) -> Offset:
    def offset(state: State, inst: Instruction, position: int, size: int) -> Value:
        index = state.read(inst.operands[position], bits).extend(64, bool(field(inst, position + 1, 2)))
        return index.shl(size.bit_length() - 1) if field(inst, position + 2, 2) else index

    return offset


def _no_offset(state: State, inst: Instruction, position: int, size: int) -> Value | int:
    return 0


class Element(NamedTuple):
    stored_bits: int
    register_bits: int
    is_signed: bool = False


_ELEMENTS = {letter: Element(bits, bits) for letter, bits in BITS.items()}
_ELEMENTS |= {"BB": Element(8, 32), "HH": Element(16, 32), "SW": Element(32, 64, True)}
_ELEMENTS |= {f"S{part}{size}": Element(BITS[part], BITS[size], True) for part in "BH" for size in "WX"}
_ELEMENT = "|".join(_ELEMENTS)


def _general(size: str) -> Element:
    """In the names of ordered accesses, B and H are parts of a general register."""
    return Element(BITS[size], max(BITS[size], 32))


def _transfer(
    kind: str, element: Element, offset_of: Offset, mode: str = "", count: int = 1, strength: Strength = _PLAIN
) -> Meaning:
    """The operands are the base's new value if `mode` updates it, `count` registers, the base and the offset."""
    stored_bits, register_bits, is_signed = element
    first = int(mode in ("pre", "post"))
    at_base = first + count

    def meaning(state: State, inst: Instruction) -> None:
        operands = inst.operands
        base, offset = state.read(operands[at_base], 64), offset_of(state, inst, at_base + 1, stored_bits // 8)
        moved = base if isinstance(offset, int) and not offset else base + offset
        address = base if mode == "post" else moved
        if kind == "ST":
            parts = [state.read(source, register_bits).trunc(stored_bits) for source in operands[first:at_base]]
            _store(state, inst, address, join(parts), strength)
        else:
            parts = _load(state, inst, address, count * stored_bits, strength).split(stored_bits)
            for position, part in enumerate(parts, first):
                write(state, inst.reg(position), part.extend(register_bits, is_signed))
        if first:
            write(state, inst.reg(0), moved)

    return meaning


_OFFSETS: dict[str, Offset] = {"ui": _scaled, "roW": _indexed(32), "roX": _indexed(64)}


@SEMANTICS.family(rf"(LD|ST)U?R({_ELEMENT})(ui|i|roW|roX|pre|post)")
def single(kind: str, element: str, mode: str) -> Meaning:
    return _transfer(kind, _ELEMENTS[element], _OFFSETS.get(mode, _unscaled), mode)


@SEMANTICS.family(r"(LD|ST)N?P(SW|[WXSDQ])(i|pre|post)")
def pair(kind: str, element: str, mode: str) -> Meaning:
    return _transfer(kind, _ELEMENTS[element], _scaled, mode, 2)


@SEMANTICS.opcode("PRFMui", "PRFUMi", "PRFMroW", "PRFMroX")
def prefetch(state: State, inst: Instruction) -> None:
    """Only a hint."""


@SEMANTICS.family(r"LD1Rv(8b|16b|4h|8h|2s|4s|1d|2d)")
def load_to_all_lanes(arrangement: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        element = _load(state, inst, state.read(inst.operands[1], 64), BITS[arrangement[-1].upper()])
        write(state, inst.reg(0), join([element] * int(arrangement[:-1])))

    return meaning


@SEMANTICS.family(r"(LD|ST)1i(8|16|32|64)")
def one_lane(kind: str, size: str) -> Meaning:
    bits, first = int(size), int(kind == "LD")

    def meaning(state: State, inst: Instruction) -> None:
        vector, address = state.read(inst.operands[first], 128), state.read(inst.operands[first + 2], 64)
        low = bits * field(inst, first + 1, 128 // bits)
        if kind == "LD":
            write(state, inst.reg(0), vector.insert(low, _load(state, inst, address, bits)))
        else:
            _store(state, inst, address, vector.extract(low, bits))

    return meaning


# Ordered and exclusive accesses


@SEMANTICS.family(r"(LDAR|LDAPR|STLR)([BHWX])")
def ordered(name: str, size: str) -> Meaning:
    strength = Strength(True, name != "STLR", name == "STLR", name != "LDAPR")
    return _transfer(name[:2], _general(size), _no_offset, strength=strength)


@SEMANTICS.family(r"LD(A?)X([RP])([BHWX])")
def load_exclusive(acquires: str, form: str, size: str) -> Meaning:
    return _transfer("LD", _general(size), _no_offset, "", 1 + (form == "P"), Strength(True, bool(acquires)))


def _is_retried(store: Instruction) -> bool:
    """Whether a failure of the store leads straight back to an exclusive load."""
    for inst in store.block:
        if inst.opcode in ("CBZW", "CBNZW") and inst.reg(0).name == store.reg(0).name:
            taken = target_of(inst, 1)
            failing = [block for block in store.block.successors if (block is taken) == (inst.opcode == "CBNZW")]
            return any(each.opcode.startswith(("LDX", "LDAX")) for block in failing for each in block)
    return False


@SEMANTICS.family(r"ST(L?)X([RP])([BHWX])")
def store_exclusive(releases: str, form: str, size: str) -> Meaning:
    """With one thread it succeeds in the end, so a loop that retries it is run once."""
    element, at_base = _general(size), 2 + (form == "P")

    def meaning(state: State, inst: Instruction) -> None:
        require(_is_retried(inst), "an exclusive store may fail, which is modelled only in a loop that retries it")
        parts = [state.read(source, element.stored_bits) for source in inst.operands[1:at_base]]
        address = state.read(inst.operands[at_base], 64)
        _store(state, inst, address, join(parts), Strength(True, releases=bool(releases)))
        write(state, inst.reg(0), state.constant(0, 32))

    return meaning


@SEMANTICS.opcode("CLREX")
def clear_exclusive(state: State, inst: Instruction) -> None:
    state.effect("CLREX", [])


def _update(
    state: State, inst: Instruction, action: str, address: Value, given: list[Value], strength: Strength
) -> Value:
    """Announces an atomic update, and gives what the memory holds before it."""
    require_little_endian(state)
    _announce(state, inst, action, [address, *given], strength)
    return state.load(address, given[0].bits // 8)


_GENERIC_UPDATES = {"SWP": "XCHG", "CLR": "AND", "SET": "OR", "EOR": "XOR", "SMAX": "MAX", "SMIN": "MIN"}


@SEMANTICS.family(r"(SWP|LD(?:ADD|CLR|SET|EOR|[SU]MAX|[SU]MIN))(A?)(L?)([BHWX])")
def read_modify_write(name: str, acquires: str, releases: str, size: str) -> Meaning:
    name = name.removeprefix("LD")
    generic, element = _GENERIC_UPDATES.get(name, name), _general(size)

    def meaning(state: State, inst: Instruction) -> None:
        target, address = inst.reg(0), state.read(inst.operands[2], 64)
        given = state.read(inst.operands[1], element.stored_bits)
        given = ~given if name == "CLR" else given
        # A load into the zero register acquires nothing.
        strength = Strength(True, bool(acquires) and target.name not in ZERO_REGISTERS, bool(releases))
        old = _update(state, inst, f"atomicrmw_{generic.lower()}", address, [given], strength)
        state.store(address, UPDATES[generic](old, given))
        write(state, target, old.zext(element.register_bits))

    return meaning


def _compare_and_swap(state: State, inst: Instruction, pointer: Reg, first: int, bits: int, strength: Strength) -> None:
    address = state.read(pointer, 64)
    expected, new = (state.read(source, bits) for source in inst.operands[first : first + 2])
    old = _update(state, inst, "atomic_cmpxchg", address, [expected, new], strength)
    state.store(address, old.eq(expected).select(new, old))
    write(state, inst.reg(0), old.zext(max(bits, 32)))


@SEMANTICS.family(r"CAS(A?)(L?)([BHWX])")
def compare_and_swap(acquires: str, releases: str, size: str) -> Meaning:
    strength = Strength(True, bool(acquires), bool(releases))
    return lambda state, inst: _compare_and_swap(state, inst, inst.reg(3), 1, BITS[size], strength)


@SEMANTICS.family(r"CMP_SWAP_(8|16|32|64)")
def compare_and_swap_loop(bits: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        _compare_and_swap(state, inst, inst.reg(2), 3, int(bits), Strength(True, True, True))
        write(state, inst.reg(1), state.arbitrary(32))

    return meaning


_FENCES = {0b1011: Order(("seq_cst",)), 0b1001: Order(("acquire",))}  # ISH and ISHLD


@SEMANTICS.opcode("DMB", "DSB", "ISB")
def barrier(state: State, inst: Instruction) -> None:
    option = field(inst, 0, 16)
    if inst.opcode == "DMB" and option in _FENCES:
        state.effect("fence", [], order=_FENCES[option])
    else:
        state.effect(f"{inst.opcode} {option}", [], order=Order(("seq_cst",)))


@SEMANTICS.opcode("MEMBARRIER")
def compiler_barrier(state: State, inst: Instruction) -> None:
    state.effect("fence", [], order=Order(("seq_cst",), "singlethread"))
