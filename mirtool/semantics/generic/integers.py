"""Integer and pointer operations on scalars of any width.

`OPERATIONS["G_ADD"](Context([bits], flags), left, right)` runs one in any domain, with no function around it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from mirtool.semantics.value import Value, ones

from .operands import Context, Operation, any_extend, require

Binary = Callable[[Value, Value], Value]

PREDICATES = ("eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge")  # each a method of `Value`
_WIDEST_PLAIN_POINTER = 64  # a wider one has a descriptor above its address


def _plain(function: Callable[..., Value]) -> Operation:
    return lambda _, *values: function(*values)


def _lowest(value: Value) -> int:
    """The most negative number of this width."""
    return 1 << (value.bits - 1)


def fits(value: Value, bits: int, is_signed: bool) -> Value:
    return value.trunc(bits).extend(value.bits, is_signed).eq(value)


def clamped(value: Value, bits: int, is_signed: bool) -> Value:
    """A signed number, limited to the range of fewer bits. It keeps its width."""
    lowest, highest = (-(1 << (bits - 1)), ones(bits - 1)) if is_signed else (0, ones(bits))
    return value.smax(lowest).smin(highest)


def _at_least(amount: Value, limit: int) -> Value:
    return amount.zext(max(amount.bits, limit.bit_length())).uge(limit)


def _limit(negative: Value, like: Value) -> Value:
    """The signed number at which a result saturates."""
    return negative.select(like.constant(_lowest(like)), _lowest(like) - 1)


# Arithmetic that can overflow


def _overflows(function: Binary, left: Value, right: Value, is_signed: bool) -> Value:
    wide = 2 * left.bits if function is operator.mul else left.bits + 1
    return ~fits(function(left.extend(wide, is_signed), right.extend(wide, is_signed)), left.bits, is_signed)


def _wrapping(function: Binary, at: Context, left: Value, right: Value) -> Value:
    result = at.promise("nuw", function(left, right), lambda: _overflows(function, left, right, False))
    return at.promise("nsw", result, lambda: _overflows(function, left, right, True))


def _with_overflow(function: Binary, is_signed: bool, at: Context, left: Value, right: Value) -> tuple[Value, Value]:
    return function(left, right), at.boolean(_overflows(function, left, right, is_signed))


def _with_carry(function: Binary, is_signed: bool, at: Context, *values: Value) -> tuple[Value, Value]:
    left, right, carry = values
    wide = left.bits + 2
    exact = function(
        function(left.extend(wide, is_signed), right.extend(wide, is_signed)), at.condition(carry).zext(wide)
    )
    return exact.trunc(left.bits), at.boolean(~fits(exact, left.bits, is_signed))


def _saturating(function: Binary, is_signed: bool, at: Context, left: Value, right: Value) -> Value:
    limit = _limit(left.sign(), left) if is_signed else -1 if function is operator.add else 0
    return _overflows(function, left, right, is_signed).select(limit, function(left, right))


def _average(rounding: int, is_signed: bool, at: Context, left: Value, right: Value) -> Value:
    wide = left.bits + 1
    return (left.extend(wide, is_signed) + right.extend(wide, is_signed) + rounding).extract(1, left.bits)


def _multiply_high(is_signed: bool, at: Context, left: Value, right: Value) -> Value:
    return left.mul_high(right, is_signed)


# Division


def _divide_with_remainder(is_signed: bool, at: Context, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    at.undefined_if(divisor.eq(0), "division by zero")
    if not is_signed:
        return dividend.udiv(divisor), dividend.urem(divisor)
    at.undefined_if(divisor.eq(-1).select(dividend.eq(_lowest(dividend)), 0), "a signed division overflows")
    return dividend.sdiv(divisor), dividend.srem(divisor)


def _divide(is_signed: bool, at: Context, dividend: Value, divisor: Value) -> Value:
    quotient, remainder = _divide_with_remainder(is_signed, at, dividend, divisor)
    return at.promise("exact", quotient, lambda: remainder.ne(0))


def _remainder(is_signed: bool, at: Context, dividend: Value, divisor: Value) -> Value:
    return _divide_with_remainder(is_signed, at, dividend, divisor)[1]


# Shifts and bits


def _shift_right(value: Value, amount: Value, is_signed: bool) -> Value:
    return value.ashr(amount) if is_signed else value.lshr(amount)


def _shl(at: Context, value: Value, amount: Value) -> Value:
    shifted = value.shl(amount)
    result = at.promise("nuw", shifted, lambda: shifted.lshr(amount).ne(value))
    result = at.promise("nsw", result, lambda: shifted.ashr(amount).ne(value))
    return result.poison_if(_at_least(amount, value.bits))


def _shr(is_signed: bool, at: Context, value: Value, amount: Value) -> Value:
    shifted = _shift_right(value, amount, is_signed)
    return at.promise("exact", shifted, lambda: shifted.shl(amount).ne(value)).poison_if(_at_least(amount, value.bits))


def _shl_saturating(is_signed: bool, at: Context, value: Value, amount: Value) -> Value:
    shifted = value.shl(amount)
    kept = _shift_right(shifted, amount, is_signed).eq(value)
    result = kept.select(shifted, _limit(value.sign(), value) if is_signed else -1)
    return result.poison_if(_at_least(amount, value.bits))


def _modulo(amount: Value, bits: int) -> Value:
    return amount.zext(max(amount.bits, bits.bit_length())).urem(bits)


def _funnel_left(at: Context, high: Value, low: Value, amount: Value) -> Value:
    return low.concat(high).shl(_modulo(amount, high.bits)).extract(high.bits, high.bits)


def _funnel_right(at: Context, high: Value, low: Value, amount: Value) -> Value:
    return low.concat(high).lshr(_modulo(amount, high.bits)).trunc(high.bits)


def _bit_field(is_signed: bool, at: Context, value: Value, low: Value, size: Value) -> Value:
    wide = max(low.bits, value.bits.bit_length()) + 1
    end = low.zext(wide) + size.zext(wide)
    field = _shift_right(value.shl(value.bits - end), value.bits - size.zext(wide), is_signed)
    return field.poison_if(size.eq(0) | end.ugt(value.bits))


def _count(name: str, zero_is_poison: bool, at: Context, value: Value) -> Value:
    count: Value = getattr(value, name)().resize(at.bits)
    return count.poison_if(value.eq(0)) if zero_is_poison else count


def _swap_bytes(at: Context, value: Value) -> Value:
    require(value.bits % 8 == 0)
    return value.reverse(8)


# Widths


def _truncate(at: Context, value: Value) -> Value:
    require(at.bits <= value.bits)
    result = at.promise("nuw", value.trunc(at.bits), lambda: ~fits(value, at.bits, False))
    return at.promise("nsw", result, lambda: ~fits(value, at.bits, True))


def _truncate_saturating(from_signed: bool, to_signed: bool, at: Context, value: Value) -> Value:
    require(at.bits < value.bits)
    return (clamped(value, at.bits, to_signed) if from_signed else value.umin(ones(at.bits))).trunc(at.bits)


def _extend(is_signed: bool, at: Context, value: Value) -> Value:
    require(at.bits >= value.bits)
    return at.promise("nneg", value.extend(at.bits, is_signed), value.sign)


def _any_extend(at: Context, value: Value) -> Value:
    require(at.bits > value.bits)
    return any_extend(value, at.arbitrary(at.bits - value.bits))


def _sign_extend_in_register(at: Context, value: Value, bits: int) -> Value:
    require(isinstance(bits, int) and 0 < bits <= value.bits)
    return value.trunc(bits).sext(value.bits)


def _assert_extended(is_signed: bool, at: Context, value: Value, bits: int) -> Value:
    require(isinstance(bits, int) and 0 < bits <= value.bits)
    return value.poison_if(~fits(value, bits, is_signed))


def _assert_aligned(at: Context, value: Value, alignment: int) -> Value:
    require(isinstance(alignment, int) and alignment > 0 and alignment.bit_count() == 1)
    return value.poison_if((value & (alignment - 1)).ne(0))


# Comparisons


def _compare(at: Context, predicate: str, left: Value, right: Value) -> Value:
    require(predicate in PREDICATES)
    holds: Value = getattr(left, predicate)(right)
    return at.boolean(at.promise("samesign", holds, lambda: left.sign() ^ right.sign()))


def _three_way(is_signed: bool, at: Context, left: Value, right: Value) -> Value:
    below, above = (left.slt(right), left.sgt(right)) if is_signed else (left.ult(right), left.ugt(right))
    return above.zext(at.bits) - below.zext(at.bits)


def select(at: Context, condition: Value, if_set: Value, if_clear: Value) -> Value:
    return at.condition(condition).select(if_set, if_clear)


# Pointers


def _pointer_add(at: Context, pointer: Value, offset: Value) -> Value:
    """`inbounds` promises at least what `nusw` does. The bounds of objects are not modelled."""
    address = pointer.trunc(offset.bits) if pointer.bits > max(offset.bits, _WIDEST_PLAIN_POINTER) else pointer
    offset = offset.resize(address.bits, is_signed=True)
    result = at.promise("nuw", address + offset, lambda: _overflows(operator.add, address, offset, False))
    for flag in ("nusw", "inbounds"):
        result = at.promise(flag, result, lambda: _overflows(operator.add, address, offset, False) ^ offset.sign())
    return pointer.insert(0, result)


def _pointer_mask(at: Context, pointer: Value, mask: Value) -> Value:
    address = pointer.trunc(mask.bits) if pointer.bits > max(mask.bits, _WIDEST_PLAIN_POINTER) else pointer
    return pointer.insert(0, address & mask.resize(address.bits))


OPERATIONS: dict[str, Operation] = {
    "G_ADD": partial(_wrapping, operator.add),
    "G_SUB": partial(_wrapping, operator.sub),
    "G_MUL": partial(_wrapping, operator.mul),
    "G_AND": _plain(operator.and_),
    "G_OR": lambda at, left, right: at.promise("disjoint", left | right, lambda: (left & right).ne(0)),
    "G_XOR": _plain(operator.xor),
    "G_SMIN": lambda _, left, right: left.smin(right),
    "G_SMAX": lambda _, left, right: left.smax(right),
    "G_UMIN": lambda _, left, right: left.umin(right),
    "G_UMAX": lambda _, left, right: left.umax(right),
    "G_ABS": lambda _, value: value.abs(),
    "G_ABDS": lambda _, left, right: left.smax(right) - left.smin(right),
    "G_ABDU": lambda _, left, right: left.umax(right) - left.umin(right),
    "G_SHL": _shl,
    "G_LSHR": partial(_shr, False),
    "G_ASHR": partial(_shr, True),
    "G_ROTL": lambda _, value, amount: value.rotl(amount),
    "G_ROTR": lambda at, value, amount: _funnel_right(at, value, value, amount),
    "G_FSHL": _funnel_left,
    "G_FSHR": _funnel_right,
    "G_CTLZ": partial(_count, "clz", False),
    "G_CTLZ_ZERO_UNDEF": partial(_count, "clz", True),
    "G_CTTZ": partial(_count, "ctz", False),
    "G_CTTZ_ZERO_UNDEF": partial(_count, "ctz", True),
    "G_CTPOP": partial(_count, "popcount", False),
    "G_BSWAP": _swap_bytes,
    "G_BITREVERSE": lambda _, value: value.reverse(),
    "G_TRUNC": _truncate,
    "G_TRUNC_SSAT_S": partial(_truncate_saturating, True, True),
    "G_TRUNC_SSAT_U": partial(_truncate_saturating, True, False),
    "G_TRUNC_USAT_U": partial(_truncate_saturating, False, False),
    "G_ZEXT": partial(_extend, False),
    "G_SEXT": partial(_extend, True),
    "G_ANYEXT": _any_extend,
    "G_SEXT_INREG": _sign_extend_in_register,
    "G_ASSERT_ZEXT": partial(_assert_extended, False),
    "G_ASSERT_SEXT": partial(_assert_extended, True),
    "G_ASSERT_ALIGN": _assert_aligned,
    "G_ICMP": _compare,
    "G_SELECT": select,
    "G_FREEZE": lambda at, value: value.freeze(at.arbitrary(value.bits)),
    "G_CONSTANT_FOLD_BARRIER": lambda _, value: value,
    "G_PTR_ADD": _pointer_add,
    "G_PTRMASK": _pointer_mask,
    "G_PTRTOINT": lambda at, value: value.resize(at.bits),
    "G_INTTOPTR": lambda at, value: value.resize(at.bits),
}

# Each of these is two opcodes, such as G_SDIV and G_UDIV. The first argument says whether it is the signed one.
_SIGNED_AND_UNSIGNED: dict[str, Operation] = {
    "DIV": _divide,
    "REM": _remainder,
    "DIVREM": _divide_with_remainder,
    "MULH": _multiply_high,
    "ADDO": partial(_with_overflow, operator.add),
    "SUBO": partial(_with_overflow, operator.sub),
    "MULO": partial(_with_overflow, operator.mul),
    "ADDE": partial(_with_carry, operator.add),
    "SUBE": partial(_with_carry, operator.sub),
    "ADDSAT": partial(_saturating, operator.add),
    "SUBSAT": partial(_saturating, operator.sub),
    "SHLSAT": _shl_saturating,
    "AVGFLOOR": partial(_average, 0),
    "AVGCEIL": partial(_average, 1),
    "BFX": _bit_field,
    "CMP": _three_way,
}
OPERATIONS |= {
    f"G_{letter}{name}": partial(operation, letter == "S")
    for name, operation in _SIGNED_AND_UNSIGNED.items()
    for letter in "SU"
}
