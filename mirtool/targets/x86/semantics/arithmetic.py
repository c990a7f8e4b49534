"""Addition, logic, comparison, multiplication and division."""

from __future__ import annotations

import operator
from collections.abc import Callable

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value

from .forms import ACCUMULATOR, HIGH_HALF, VARIANT, WIDTH, Flags, Operation, apply, length, reader, result_flags
from .operands import (
    EFLAGS,
    FLAG_BITS,
    condition,
    flag,
    needs_flags,
    pack_flags,
    read_flags,
    write,
    write_flags,
)
from .table import SEMANTICS

TWO_SOURCES = r"(rr|rm|mr|[rm]i(?:8|32)?)"


def sum_flags(left: Value, right: Value, result: Value, carry: Value | None = None) -> Flags:
    wrapped = result.ult(left) if carry is None else carry.select(result.ule(left), result.ult(left))
    changed = left ^ result
    overflow = (changed & (right ^ result)).sign()
    return {"cf": wrapped, "of": overflow, "af": (changed ^ right).bit(4), **result_flags(result)}


def difference_flags(left: Value, right: Value, result: Value, borrow: Value | None = None) -> Flags:
    wrapped = left.ult(right) if borrow is None else borrow.select(left.ule(right), left.ult(right))
    changed = left ^ result
    overflow = (changed & (left ^ right)).sign()
    return {"cf": wrapped, "of": overflow, "af": (changed ^ right).bit(4), **result_flags(result)}


def logic_flags(left: Value, right: Value, result: Value) -> Flags:
    return {"cf": 0, "of": 0, **result_flags(result)}


def _plain(compute: Callable[[Value, Value], Value], flags: Callable[..., Flags], keeps: bool = True) -> Operation:
    def operation(state: State, inst: Instruction, left: Value, right: Value) -> Value | None:
        result = compute(left, right)
        if needs_flags(state, inst):
            write_flags(state, **flags(left, right, result))
        return result if keeps else None

    return operation


def _with_carry(compute: Callable[[Value, Value], Value], flags: Callable[..., Flags]) -> Operation:
    def operation(state: State, inst: Instruction, left: Value, right: Value) -> Value:
        carry = flag(state, "cf")
        result = compute(compute(left, right), carry.zext(left.bits))
        if needs_flags(state, inst):
            write_flags(state, **flags(left, right, result, carry))
        return result

    return operation


def _step(compute: Callable[[Value, Value], Value], flags: Callable[..., Flags]) -> Operation:
    """INC and DEC keep the carry."""

    def operation(state: State, inst: Instruction, value: Value) -> Value:
        one = value.constant(1)
        result = compute(value, one)
        if needs_flags(state, inst):
            write_flags(state, **flags(value, one, result) | {"cf": flag(state, "cf")})
        return result

    return operation


def _product_flags(state: State, low: Value, high: Value, is_signed: bool) -> None:
    overflow = high.ne(low.ashr(low.bits - 1) if is_signed else 0)
    write_flags(state, cf=overflow, of=overflow)


def _multiply(state: State, inst: Instruction, left: Value, right: Value) -> Value:
    result = left * right
    if needs_flags(state, inst):
        _product_flags(state, result, left.mul_high(right, True), True)
    return result


BINARY: dict[str, Operation] = {
    "ADD": _plain(operator.add, sum_flags),
    "SUB": _plain(operator.sub, difference_flags),
    "AND": _plain(operator.and_, logic_flags),
    "OR": _plain(operator.or_, logic_flags),
    "XOR": _plain(operator.xor, logic_flags),
    "CMP": _plain(operator.sub, difference_flags, keeps=False),
    "TEST": _plain(operator.and_, logic_flags, keeps=False),
    "ADC": _with_carry(operator.add, sum_flags),
    "SBB": _with_carry(operator.sub, difference_flags),
    "IMUL": _multiply,
}
UNARY: dict[str, Operation] = {
    "INC": _step(operator.add, sum_flags),
    "DEC": _step(operator.sub, difference_flags),
    "NEG": lambda state, inst, value: BINARY["SUB"](state, inst, value.constant(0), value),
    "NOT": lambda state, inst, value: ~value,
}


@SEMANTICS.family(f"({'|'.join(BINARY)}){WIDTH}{TWO_SOURCES}{VARIANT}")
def binary(name: str, width: str, form: str, variant: str) -> Meaning:
    return apply(BINARY[name], form, int(width), variant)


@SEMANTICS.family(f"({'|'.join(UNARY)}){WIDTH}([rm]){VARIANT}")
def unary(name: str, width: str, form: str, variant: str) -> Meaning:
    return apply(UNARY[name], form, int(width), variant)


@SEMANTICS.family(rf"({'|'.join(BINARY)}){WIDTH}(i\d+)")
def on_accumulator(name: str, width: str, form: str) -> Meaning:
    bits = int(width)
    constant = reader(form, 0, bits)

    def meaning(state: State, inst: Instruction) -> None:
        result = BINARY[name](state, inst, state.read(ACCUMULATOR[bits]), constant(state, inst))
        if result is not None:
            write(state, ACCUMULATOR[bits], result)

    return meaning


@SEMANTICS.family(f"ADD{WIDTH}{TWO_SOURCES}_DB")
def disjoint_sum(width: str, form: str) -> Meaning:
    """LLVM emits an OR or an LEA, as suits it. They agree as long as the sources share no bit."""

    def operation(state: State, inst: Instruction, left: Value, right: Value) -> Value:
        either = left | right
        result = (left & right).eq(0).select(either, state.arbitrary(1).select(either, left + right))
        if needs_flags(state, inst):
            write_flags(state, **logic_flags(left, right, result))
        return result

    return apply(operation, form, int(width))


@SEMANTICS.family(f"AD([CO])X(32|64)(r[rm]){VARIANT}")
def chained_sum(letter: str, width: str, form: str, variant: str) -> Meaning:
    """It carries through one flag, and keeps the others."""
    position, bits = FLAG_BITS[f"{letter.lower()}f"], int(width)

    def operation(state: State, inst: Instruction, left: Value, right: Value) -> Value:
        flags = read_flags(state)
        total = left.zext(bits + 1) + right.zext(bits + 1) + flags.bit(position).zext(bits + 1)
        state.put(EFLAGS, flags.insert(position, total.sign()))
        return total.trunc(bits)

    return apply(operation, form, bits)


@SEMANTICS.family(f"C(CMP|TEST){WIDTH}{TWO_SOURCES}(?:_REV)?")
def conditional_comparison(name: str, width: str, form: str) -> Meaning:
    """Where the condition fails, an immediate gives OF, SF, ZF and CF, from its bit 3 down. PF follows CF."""
    at = length(form)

    def operation(state: State, inst: Instruction, left: Value, right: Value) -> None:
        flags = difference_flags(left, right, left - right) if name == "CMP" else logic_flags(left, right, left & right)
        cf, zf, sf, of = (immediate(inst, at) >> position & 1 for position in range(4))
        default = pack_flags(state, cf=cf, pf=cf, af=0, zf=zf, sf=sf, of=of)
        code = immediate(inst, at + 1)  # the two codes for parity mean "always" and "never" here
        holds = state.constant(int(code == 10), 1) if code in (10, 11) else condition(state, inst, at + 1)
        state.put(EFLAGS, holds.select(pack_flags(state, **flags), default))

    return apply(operation, form, int(width))


@SEMANTICS.family("SETB_C(32|64)r")
def spread_carry(width: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        zero = state.constant(0, int(width))
        result = BINARY["SBB"](state, inst, zero, zero)
        assert result is not None
        write(state, inst.operands[0], result)

    return meaning


# Multiplication and division


@SEMANTICS.family(f"IMUL{WIDTH}r([rm]i(?:8|32)?){VARIANT}")
def multiply_by_constant(width: str, form: str, variant: str) -> Meaning:
    return apply(_multiply, form, int(width))


@SEMANTICS.family(f"(I?)MUL{WIDTH}([rm]){VARIANT}")
def widening_multiply(sign: str, width: str, form: str, variant: str) -> Meaning:
    bits, is_signed = int(width), bool(sign)

    def operation(state: State, inst: Instruction, right: Value) -> None:
        left = state.read(ACCUMULATOR[bits])
        low, high = left * right, left.mul_high(right, is_signed)
        write(state, ACCUMULATOR[bits], low)
        write(state, HIGH_HALF[bits], high)
        if needs_flags(state, inst):
            _product_flags(state, low, high, is_signed)

    return apply(operation, form, bits)


@SEMANTICS.family("MULX(32|64)(H?)r([rm])(?:_EVEX)?")
def multiply_without_flags(width: str, only_high: str, form: str) -> Meaning:
    bits = int(width)

    def operation(state: State, inst: Instruction, right: Value) -> Value:
        left = state.read(HIGH_HALF[bits])
        if not only_high:  # first, since the high half wins where both name one register
            write(state, inst.operands[1], left * right)
        return left.mul_high(right, False)

    return apply(operation, form, bits)


@SEMANTICS.family(f"(I?)DIV{WIDTH}([rm]){VARIANT}")
def divide(sign: str, width: str, form: str, variant: str) -> Meaning:
    bits, is_signed = int(width), bool(sign)

    def operation(state: State, inst: Instruction, divisor: Value) -> None:
        dividend = state.read(ACCUMULATOR[bits]).concat(state.read(HIGH_HALF[bits]))
        wide = divisor.extend(2 * bits, is_signed)
        quotient = dividend.sdiv(wide) if is_signed else dividend.udiv(wide)
        remainder = dividend.srem(wide) if is_signed else dividend.urem(wide)
        state.undefined_if(divisor.eq(0), "division by zero")
        state.undefined_if(quotient.trunc(bits).extend(2 * bits, is_signed).ne(quotient), "the quotient overflows")
        write(state, ACCUMULATOR[bits], quotient.trunc(bits))
        write(state, HIGH_HALF[bits], remainder.trunc(bits))
        if needs_flags(state, inst):
            write_flags(state)

    return apply(operation, form, bits)


@SEMANTICS.family("(CBW|CWDE|CDQE)")
def widen_accumulator(name: str) -> Meaning:
    bits = {"CBW": 8, "CWDE": 16, "CDQE": 32}[name]
    return lambda state, inst: write(state, ACCUMULATOR[2 * bits], state.read(ACCUMULATOR[bits]).sext(2 * bits))


@SEMANTICS.family("(CWD|CDQ|CQO)")
def spread_sign(name: str) -> Meaning:
    bits = {"CWD": 16, "CDQ": 32, "CQO": 64}[name]
    return lambda state, inst: write(state, HIGH_HALF[bits], state.read(ACCUMULATOR[bits]).ashr(bits - 1))
