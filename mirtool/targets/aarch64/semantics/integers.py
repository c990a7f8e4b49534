"""Integer instructions on the general registers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache

from mirtool.ir import Imm, Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join, ones

from .operands import (
    BITS,
    SEMANTICS,
    carry_flag,
    computes,
    extended,
    field,
    flags_of,
    gives,
    holds,
    page_offset,
    require,
    set_flags,
    set_flags_if,
    sets_live_flags,
    symbol_part,
    write,
)

# The second source, in each of its forms

Source = Callable[[State, Instruction, int], Value]


def _rotate_right(value: Value, amount: Value | int) -> Value:
    return value.rotl(-amount)


_SHIFTS: dict[str, Callable[[Value, Value | int], Value]] = {
    "LSL": lambda value, amount: value.shl(amount),
    "LSR": lambda value, amount: value.lshr(amount),
    "ASR": lambda value, amount: value.ashr(amount),
    "ROR": _rotate_right,
}
_SHIFT_BY_CODE = list(_SHIFTS.values())


def _register(state: State, inst: Instruction, bits: int) -> Value:
    return state.read(inst.operands[2], bits)


def _shifted(state: State, inst: Instruction, bits: int) -> Value:
    kind, amount = divmod(field(inst, 3, 256), 64)
    require(amount < bits)
    value = state.read(inst.operands[2], bits)
    return _SHIFT_BY_CODE[kind](value, amount) if amount else value


def _extended(state: State, inst: Instruction, bits: int) -> Value:
    code = field(inst, 3, 64)
    size, amount = min(8 << (code >> 3 & 3), bits), code & 7
    require(amount <= 4)
    value = extended(state.read(inst.operands[2]), size, bits, code >= 32)
    return value.shl(amount) if amount else value


def _twelve_bits(state: State, inst: Instruction, bits: int) -> Value:
    shift = immediate(inst, 3)
    if isinstance(inst.operands[2], Imm):
        require(shift in (0, 12))
        return state.constant(field(inst, 2, 4096) << shift, bits)
    require(shift == 0)
    return page_offset(state, inst.operands[2]).trunc(bits)


@cache
def logical_immediate(code: int, bits: int) -> int:
    """N:immr:imms stands for a rotated run of ones, repeated to fill the register."""
    size = 1 << (code >> 6 & 64 | ~code & 63).bit_length() >> 1
    length, rotation = (code & (size - 1)) + 1, code >> 6 & (size - 1)
    require(length < size <= bits)
    element = (ones(length) << size | ones(length)) >> rotation & ones(size)
    return element * (ones(bits) // ones(size))


def _bit_pattern(state: State, inst: Instruction, bits: int) -> Value:
    return state.constant(logical_immediate(field(inst, 2, 1 << 13), bits), bits)


_SOURCES: dict[str, Source] = {"rr": _register, "rs": _shifted, "rx": _extended, "rx64": _extended}

# Sums and logic


def _sum_flags(left: Value, right: Value, result: Value) -> Value:
    overflow = ((left ^ result) & (right ^ result)).sign()
    return flags_of(result.sign(), result.eq(0), result.ult(left), overflow)


def _difference_flags(left: Value, right: Value, result: Value) -> Value:
    negative = result.sign()
    return flags_of(negative, left.eq(right), left.uge(right), left.slt(right) ^ negative)


def _logic_flags(left: Value, right: Value, result: Value) -> Value:
    return result.constant(0, 2).concat(result.eq(0)).concat(result.sign())


LOGIC: dict[str, Callable[[Value, Value], Value]] = {
    "AND": operator.and_,
    "ORR": operator.or_,
    "EOR": operator.xor,
    "BIC": lambda left, right: left & ~right,
    "ORN": lambda left, right: left | ~right,
    "EON": lambda left, right: left ^ ~right,
}
_OPERATIONS = {"ADD": operator.add, "SUB": operator.sub, **LOGIC}
_FLAGS = {"ADD": _sum_flags, "SUB": _difference_flags}


@SEMANTICS.family(r"(ADD|SUB|AND|ORR|EOR|BIC|ORN|EON)(S?)([WX])(ri|rr|rs|rx|rx64)")
def two_sources(name: str, sets_flags: str, size: str, form: str) -> Meaning:
    bits, operation, flags = BITS[size], _OPERATIONS[name], _FLAGS.get(name, _logic_flags)
    source = _SOURCES.get(form, _bit_pattern if name in LOGIC else _twelve_bits)
    zero = f"${size.lower()}zr" if name == "ORR" else None

    def meaning(state: State, inst: Instruction) -> None:
        right = source(state, inst, bits)
        if zero and inst.reg(1).name == zero:  # a move, which keeps poison to its own bits
            write(state, inst.reg(0), right)
            return
        left = state.read(inst.operands[1], bits)
        result = operation(left, right)
        if sets_flags and sets_live_flags(inst):
            set_flags(state, flags(left, right, result))
        write(state, inst.reg(0), result)

    return meaning


@SEMANTICS.family(r"(ADC|SBC)(S?)([WX])r")
def with_carry(name: str, sets_flags: str, size: str) -> Meaning:
    bits = BITS[size]

    def total(state: State, inst: Instruction) -> Value:
        left, right = state.read(inst.operands[1], bits), state.read(inst.operands[2], bits)
        right = ~right if name == "SBC" else right
        wide = left.zext(bits + 1) + right.zext(bits + 1) + carry_flag(state).zext(bits + 1)
        result = wide.trunc(bits)
        if sets_flags:
            set_flags(state, _sum_flags(left, right, result).insert(1, wide.sign()))
        return result

    return gives(total)


@SEMANTICS.family(r"CCM([PN])([WX])([ir])")
def conditional_compare(kind: str, size: str, form: str) -> Meaning:
    bits, name = BITS[size], "SUB" if kind == "P" else "ADD"

    def meaning(state: State, inst: Instruction) -> None:
        left = state.read(inst.operands[0], bits)
        right = state.constant(field(inst, 1, 32), bits) if form == "i" else state.read(inst.operands[1], bits)
        set_flags_if(state, inst, _FLAGS[name](left, right, _OPERATIONS[name](left, right)))

    return meaning


_OTHERWISE: dict[str, Callable[[Value], Value]] = {
    "EL": lambda value: value,
    "INC": lambda value: value + 1,
    "INV": operator.invert,
    "NEG": operator.neg,
}


@SEMANTICS.family(r"F?CS(EL|INC|INV|NEG)([WXHSD])(?:r|rrr)")
def conditional_select(name: str, size: str) -> Meaning:
    bits, otherwise = BITS[size], _OTHERWISE[name]

    def chosen(state: State, inst: Instruction) -> Value:
        first, second = state.read(inst.operands[1], bits), state.read(inst.operands[2], bits)
        return holds(state, inst, 3).select(first, otherwise(second))

    return gives(chosen)


# Constants


@SEMANTICS.family(r"MOVi(32|64)imm")
def any_constant(bits: str) -> Meaning:
    return gives(lambda state, inst: state.constant(immediate(inst, 1), int(bits)))


@SEMANTICS.family(r"MOV([ZNK])([WX])i")
def move_wide(kind: str, size: str) -> Meaning:
    bits, position = BITS[size], 2 if kind == "K" else 1

    def moved(state: State, inst: Instruction) -> Value:
        shift = field(inst, position + 1, bits)
        require(shift % 16 == 0)
        if isinstance(inst.operands[position], Imm):
            number = field(inst, position, 1 << 16)
            if kind != "K":
                return state.constant(number << shift if kind == "Z" else ~(number << shift), bits)
            part = state.constant(number, 16)
        else:
            require(kind != "N")
            part = symbol_part(state, inst.operands[position], f"g{shift // 16}").extract(shift, 16)
        return (state.read(inst.operands[1], bits) if kind == "K" else state.constant(0, bits)).insert(shift, part)

    return gives(moved)


# Shifts and bit fields


@SEMANTICS.family(r"(LSL|LSR|ASR|ROR)V([WX])r")
def variable_shift(name: str, size: str) -> Meaning:
    bits, shift = BITS[size], _SHIFTS[name]
    return computes(lambda value, amount: shift(value, amount & (bits - 1)), bits, bits)


@SEMANTICS.family(r"([SU]?)BFM([WX])ri")
def bit_field_move(kind: str, size: str) -> Meaning:
    bits, position = BITS[size], 1 if kind else 2

    def moved(state: State, inst: Instruction) -> Value:
        source = state.read(inst.operands[position], bits)
        rotation, top = field(inst, position + 1, bits), field(inst, position + 2, bits)
        if top >= rotation:
            part, low = source.extract(rotation, top - rotation + 1), 0
        else:
            part, low = source.trunc(top + 1), bits - rotation
        if not kind:
            return state.read(inst.operands[1], bits).insert(low, part)
        part = part.extend(bits - low, kind == "S")
        return state.constant(0, low).concat(part) if low else part

    return gives(moved)


@SEMANTICS.family(r"EXTR([WX])rri")
def extract_from_pair(size: str) -> Meaning:
    bits = BITS[size]

    def extracted(state: State, inst: Instruction) -> Value:
        pair = state.read(inst.operands[2], bits).concat(state.read(inst.operands[1], bits))
        return pair.extract(field(inst, 3, bits), bits)

    return gives(extracted)


def reversed_within(value: Value, container: int, unit: int) -> Value:
    return join([part.reverse(unit) for part in value.split(container)])


UNARY: dict[str, Callable[[Value], Value]] = {
    "CLZ": lambda value: value.clz(),
    "CLS": lambda value: (value ^ value.ashr(value.bits - 1)).clz() - 1,
    "RBIT": lambda value: value.reverse(),
    "REV": lambda value: value.reverse(8),
    "REV16": lambda value: reversed_within(value, 16, 8),
    "REV32": lambda value: reversed_within(value, 32, 8),
}


@SEMANTICS.family(rf"({'|'.join(UNARY)})([WX])r")
def one_source(name: str, size: str) -> Meaning:
    return computes(UNARY[name], BITS[size])


# Products and quotients


@SEMANTICS.family(r"M(ADD|SUB)([WX])rrr")
def multiply_add(name: str, size: str) -> Meaning:
    return computes(lambda left, right, start: _OPERATIONS[name](start, left * right), *[BITS[size]] * 3)


@SEMANTICS.family(r"([SU])M(ADD|SUB)Lrrr")
def multiply_add_long(sign: str, name: str) -> Meaning:
    def total(left: Value, right: Value, start: Value) -> Value:
        product = left.extend(64, sign == "S") * right.extend(64, sign == "S")
        return start + product if name == "ADD" else start - product

    return computes(total, 32, 32, 64)


@SEMANTICS.family(r"([SU])MULHrr")
def multiply_high(sign: str) -> Meaning:
    return computes(lambda left, right: left.mul_high(right, sign == "S"), 64, 64)


@SEMANTICS.family(r"([SU])DIV([WX])r")
def divide(sign: str, size: str) -> Meaning:
    def quotient(left: Value, right: Value) -> Value:
        return right.eq(0).select(0, left.sdiv(right) if sign == "S" else left.udiv(right))

    return computes(quotient, BITS[size], BITS[size])
