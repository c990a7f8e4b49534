"""Shifts, rotations, bit tests, counts, and the bit manipulation extensions."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value

from .forms import VARIANT, WIDTH, Flags, Operation, apply, readers, result_flags
from .operands import (
    EFLAGS,
    MEMORY_OPERANDS,
    address,
    flag,
    is_low_half,
    load_from,
    needs_flags,
    pack_flags,
    read,
    read_flags,
    store_to,
    whole_of,
    write,
    write_flags,
)
from .table import SEMANTICS

_SHIFTS: dict[str, Callable[[Value, Value], Value]] = {
    "SHL": lambda value, count: value.shl(count),
    "SHR": lambda value, count: value.lshr(count),
    "SAR": lambda value, count: value.ashr(count),
    "ROL": lambda value, count: value.rotl(count),
    "ROR": lambda value, count: value.rotl(-count),
}


def _masked(count: Value) -> Value:
    return count & (63 if count.bits == 64 else 31)


def _write_shift_flags(state: State, count: Value, overflow: Value, flags: Flags) -> None:
    """A count of zero changes no flag, and only a count of one defines OF."""
    new = pack_flags(state, of=count.eq(1).select(overflow, state.arbitrary(1)), **flags)
    state.put(EFLAGS, count.eq(0).select(read_flags(state), new))


def _kept_flags(state: State) -> Flags:
    return {name: flag(state, name) for name in ("pf", "af", "zf", "sf")}


@SEMANTICS.family(f"(SHL|SHR|SAR|ROL|ROR){WIDTH}([rm](?:1|i|CL)){VARIANT}")
def shift(name: str, width: str, form: str, variant: str) -> Meaning:
    move, bits = _SHIFTS[name], int(width)

    def operation(state: State, inst: Instruction, value: Value, count: Value) -> Value:
        count = _masked(count)
        result = move(value, count)
        if needs_flags(state, inst):
            if name in ("ROL", "ROR"):
                flags = {"cf": result.bit(0) if name == "ROL" else result.sign(), **_kept_flags(state)}
            else:
                carry = move(value, count - 1).bit(bits - 1 if name == "SHL" else 0)
                if name != "SAR" and bits < 32:
                    carry = count.ult(bits).select(carry, state.arbitrary(1))
                flags = {"cf": carry, **result_flags(result)}
            _write_shift_flags(state, count, (value ^ result).sign(), flags)
        return result

    return apply(operation, form, bits, variant)


@SEMANTICS.family(f"RC([LR]){WIDTH}([rm](?:1|i|CL)){VARIANT}")
def rotate_through_carry(direction: str, width: str, form: str, variant: str) -> Meaning:
    bits = int(width)

    def operation(state: State, inst: Instruction, value: Value, count: Value) -> Value:
        count = _masked(count)
        steps = count.urem(bits + 1)
        ring = value.concat(flag(state, "cf")).rotl(steps if direction == "L" else bits + 1 - steps)
        result = ring.trunc(bits)
        if needs_flags(state, inst):
            _write_shift_flags(state, count, (value ^ result).sign(), {"cf": ring.sign(), **_kept_flags(state)})
        return result

    return apply(operation, form, bits, variant)


@SEMANTICS.family(f"SH([LR])D{WIDTH}([rm]r(?:i8|CL)){VARIANT}")
def double_shift(direction: str, width: str, form: str, variant: str) -> Meaning:
    """A count above the width, which only 16 bits allow, leaves the result and the flags undefined."""
    bits = int(width)

    def operation(state: State, inst: Instruction, value: Value, filling: Value, count: Value) -> Value:
        count = _masked(count)
        if direction == "L":
            result, carry = value.shl(count) | filling.lshr(bits - count), value.shl(count - 1).sign()
        else:
            result, carry = value.lshr(count) | filling.shl(bits - count), value.lshr(count - 1).bit(0)
        if needs_flags(state, inst):
            _write_shift_flags(state, count, (value ^ result).sign(), {"cf": carry, **result_flags(result)})
            if bits == 16:
                state.put(EFLAGS, count.ule(bits).select(read_flags(state), state.arbitrary(32)))
        return count.ule(bits).select(result, state.arbitrary(bits)) if bits == 16 else result

    return apply(operation, form, bits, variant)


@SEMANTICS.family("(SHL|SHR|SAR|ROR)X(32|64)(rr|rm|ri|mi)(?:_EVEX)?")
def shift_without_flags(name: str, width: str, form: str) -> Meaning:
    move = _SHIFTS[name]
    return apply(lambda state, inst, value, count: move(value, _masked(count)), _memory_first(form), int(width))


def _memory_first(form: str) -> str:
    """Some `rm` opcodes have their memory operand before the register."""
    return "mr" if form == "rm" else form


# Single bits

_BIT_CHANGES: dict[str, Callable[[Value, Value], Value]] = {
    "S": lambda value, mask: value | mask,
    "R": lambda value, mask: value & ~mask,
    "C": lambda value, mask: value ^ mask,
}


def bit_test(change: str) -> Operation:
    def operation(state: State, inst: Instruction, value: Value, position: Value) -> Value | None:
        position &= value.bits - 1
        if needs_flags(state, inst):
            write_flags(state, cf=value.lshr(position).bit(0), zf=flag(state, "zf"))
        return _BIT_CHANGES[change](value, value.constant(1).shl(position)) if change else None

    return operation


@SEMANTICS.family(f"BT([SRC]?){WIDTH}(rr|[rm]i8)")
def bit_in_word(change: str, width: str, form: str) -> Meaning:
    return apply(bit_test(change), form, int(width))


@SEMANTICS.family(f"BT([SRC]?){WIDTH}mr")
def bit_in_string(change: str, width: str) -> Meaning:
    """A position in a register is signed, and reaches beyond the addressed word."""
    operation, bits = bit_test(change), int(width)

    def meaning(state: State, inst: Instruction) -> None:
        position = read(state, inst.operands[MEMORY_OPERANDS], bits)
        place = address(state, inst, 0) + (position.sext(64).ashr(3) & -(bits // 8))
        result = operation(state, inst, load_from(state, inst, place, bits), position)
        if result is not None:
            store_to(state, inst, place, result)

    return meaning


# Counts


@SEMANTICS.family(f"BS([FR]){WIDTH}(r[rm])")
def bit_scan(direction: str, width: str, form: str) -> Meaning:
    """A source of zero leaves the destination as it was. Processors differ in whether that clears an upper half."""
    bits = int(width)
    fallback, source = readers(form, bits)

    def meaning(state: State, inst: Instruction) -> None:
        value, target = source(state, inst), inst.reg(0)
        is_zero = value.eq(0)
        result = is_zero.select(fallback(state, inst), value.ctz() if direction == "F" else bits - 1 - value.clz())
        if target.is_physical and is_low_half(target):
            whole = whole_of(target)
            upper = (is_zero & state.arbitrary(1)).select(state.get(whole, 64).extract(32, 32), 0)
            state.put(whole, result.concat(upper))
        else:
            write(state, target, result)
        if needs_flags(state, inst):
            write_flags(state, zf=is_zero)

    return meaning


@SEMANTICS.family(f"(POP|LZ|TZ)CNT{WIDTH}r([rm]){VARIANT}")
def count_bits(name: str, width: str, form: str, variant: str) -> Meaning:
    def operation(state: State, inst: Instruction, value: Value) -> Value:
        result = value.popcount() if name == "POP" else value.clz() if name == "LZ" else value.ctz()
        if needs_flags(state, inst):
            others: Flags = {"cf": 0, "pf": 0, "af": 0, "sf": 0, "of": 0} if name == "POP" else {"cf": value.eq(0)}
            write_flags(state, zf=result.eq(0), **others)
        return result

    return apply(operation, form, int(width))


# BMI and BMI2


def _below(count: Value) -> Value:
    """A mask of so many low bits."""
    return ~count.constant(-1).shl(count)


# The result and the carry.
_MANIPULATIONS: dict[str, Callable[..., tuple[Value, Value | int]]] = {
    "BLSI": lambda value: (value & -value, value.ne(0)),
    "BLSR": lambda value: (value & (value - 1), value.eq(0)),
    "BLSMSK": lambda value: (value ^ (value - 1), value.eq(0)),
    "ANDN": lambda left, right: (~left & right, 0),
    "BZHI": lambda value, index: (value & _below(index & 255), (index & 255).uge(value.bits)),
    "BEXTR": lambda value, field: (value.lshr(field & 255) & _below(field.lshr(8) & 255), 0),
}


@SEMANTICS.family(f"({'|'.join(_MANIPULATIONS)})(32|64)(r[rm]){VARIANT}")
def manipulate(name: str, width: str, form: str, variant: str) -> Meaning:
    def operation(state: State, inst: Instruction, *sources: Value) -> Value:
        result, carry = _MANIPULATIONS[name](*sources)
        if needs_flags(state, inst):
            sign = state.arbitrary(1) if name == "BEXTR" else result.sign()
            write_flags(state, cf=carry, of=0, zf=result.eq(0), sf=sign)
        return result

    sources = form[1] if name.startswith("BLS") else form if name == "ANDN" else _memory_first(form)
    return apply(operation, sources, int(width))


@SEMANTICS.family("P(DEP|EXT)(32|64)(r[rm])(?:_EVEX)?")
def scatter_or_gather(name: str, width: str, form: str) -> Meaning:
    def deposit(state: State, inst: Instruction, value: Value, mask: Value) -> Value:
        result = value.constant(0)
        for position, is_chosen in enumerate(mask.split(1)):
            result = is_chosen.select(result | (value & 1).shl(position), result)
            value = is_chosen.select(value.lshr(1), value)
        return result

    def extract(state: State, inst: Instruction, value: Value, mask: Value) -> Value:
        result = value.constant(0)
        for position in reversed(range(value.bits)):
            result = mask.bit(position).select(value.bit(position).concat(result.trunc(value.bits - 1)), result)
        return result

    return apply(deposit if name == "DEP" else extract, form, int(width))
