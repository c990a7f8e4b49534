"""Moves, and integer operations and comparisons."""

from __future__ import annotations

from functools import partial, reduce
from operator import add, and_, invert, mul, or_, sub, xor

from mirtool.semantics.generic.integers import clamped
from mirtool.semantics.value import Value, join

from .operation import OPERATIONS, Compute, Setting, define, define_at, uniform

BYTE, WORD = 8, 32
ROOM_FOR_CARRIES = 2  # bits beyond a product's, so that no sum overflows and its sign shows
LARGEST_WIDE_ADD_SHIFT = 4
UNARY, BINARY, TERNARY = (uniform("u32", count) for count in (1, 2, 3))

_ANY_SIGN: dict[str, Compute] = {
    "F": lambda first, _: first.constant(0, 1),
    "T": lambda first, _: first.constant(1, 1),
    "EQ": Value.eq,
    "NE": Value.ne,
}
COMPARISONS: dict[str, dict[str, Compute]] = {
    "I": {**_ANY_SIGN, "LT": Value.slt, "LE": Value.sle, "GT": Value.sgt, "GE": Value.sge},
    "U": {**_ANY_SIGN, "LT": Value.ult, "LE": Value.ule, "GT": Value.ugt, "GE": Value.uge},
}


def saturate(exact: Value, bits: int, is_signed: bool) -> Value:
    return clamped(exact, bits, is_signed).trunc(bits)


def arithmetic(names: str, signature: str, formula: Compute, carries: bool = False) -> None:
    """An operation whose exact result wraps, or saturates under clamp. The carry is the bit above the result."""

    def in_width(bits: int, sources: tuple[Value, ...]) -> Value:
        types = operation.sources
        return formula(*(value.extend(bits, type.is_signed) for value, type in zip(sources, types, strict=True)))

    def compute(at: Setting, *sources: Value) -> Value:
        bits = operation.result.bits
        if at.clamp:
            return saturate(in_width(2 * bits + ROOM_FOR_CARRIES, sources), bits, operation.result.is_signed)
        return in_width(bits, sources)

    def carry(_: Setting, *sources: Value) -> Value:
        return in_width(operation.result.bits + 1, sources).sign()

    define_at(names, signature, compute, carry if carries else None, saturates=True)
    operation = OPERATIONS[names.split()[0]]


def reversed_subtract(first: Value, second: Value) -> Value:
    return second - first


def multiply_add(first: Value, second: Value, addend: Value) -> Value:
    return first * second + addend


def shift(direction: Compute, value: Value, amount: Value) -> Value:
    return direction(value, amount & (value.bits - 1))


def shift_left(value: Value, amount: Value) -> Value:
    return shift(Value.shl, value, amount)


def low_ones(count: Value) -> Value:
    return shift_left(count.constant(1), count) - 1


def signed_field(value: Value, offset: Value, width: Value) -> Value:
    unused = WORD - (width & (WORD - 1))
    return shift(Value.ashr, value, offset).shl(unused).ashr(unused)


def permute(high: Value, low: Value, selectors: Value) -> Value:
    """Selectors 0 to 7 pick a byte, 8 to 11 spread the sign of an odd byte, 12 gives zeros, and the rest ones."""
    both = low.concat(high)
    signs = [both.bit(position).sext(BYTE) for position in range(15, both.bits, 16)]
    choices = join([both, *signs, both.constant(0xFF00, 2 * BYTE)])
    last = choices.bits // BYTE - 1
    return join([choices.lshr(selector.umin(last) * BYTE).trunc(BYTE) for selector in selectors.split(BYTE)])


def truth_table(first: Value, second: Value, third: Value, table: Value) -> Value:
    """The first source gives the highest bit of the row's number."""
    rows = [row.sext(first.bits) for row in table.split(1)]
    for source in (third, second, first):
        rows = [insert_bits(source, if_set, if_clear) for if_clear, if_set in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def insert_bits(mask: Value, if_set: Value, if_clear: Value) -> Value:
    return mask & if_set | ~mask & if_clear


def first_set(count: Compute, value: Value) -> Value:
    """A search for a set bit gives a word, which is -1 if there is none."""
    return value.eq(0).select(-1, count(value).trunc(WORD))


def first_unlike_sign(value: Value) -> Value:
    return first_set(lambda bits: bits.clz(), value ^ value.ashr(value.bits - 1))


def count_below_lane(first_lane: int, at: Setting, mask: Value, addend: Value) -> Value:
    below = mask.constant(1, 2 * WORD).shl(at.state.lane_id()) - 1
    return (mask & below.extract(first_lane, WORD)).popcount() + addend


def wide_shift_add(at: Setting, value: Value, amount: Value, addend: Value) -> Value:
    steps = amount.trunc(3)
    return steps.ugt(LARGEST_WIDE_ADD_SHIFT).select(at.state.arbitrary(value.bits), value.shl(steps) + addend)


def sum_of_distances(bits: int, first: Value, second: Value, addend: Value) -> Value:
    pairs = zip(first.split(bits), second.split(bits), strict=True)
    return reduce(Value.__add__, ((left.umax(right) - left.umin(right)).zext(WORD) for left, right in pairs), addend)


def masked_distances(first: Value, reference: Value, addend: Value) -> Value:
    """Bytes that are zero in the reference do not count."""
    kept = join([byte.ne(0).sext(BYTE) for byte in reference.split(BYTE)])
    return sum_of_distances(BYTE, first & kept, reference, addend)


def average_bytes(first: Value, second: Value, rounds_up: Value) -> Value:
    triples = zip(first.split(BYTE), second.split(BYTE), rounds_up.split(BYTE), strict=True)
    return join([(a.zext(WORD) + b.zext(WORD) + up.bit(0).zext(WORD)).extract(1, BYTE) for a, b, up in triples])


def shift_and_pack(is_signed: bool, first: Value, second: Value, amount: Value) -> Value:
    return join([saturate(shift(Value.ashr, value, amount), BYTE, is_signed) for value in (first, second)])


def dot_product(bits: int, is_signed: bool, at: Setting, first: Value, second: Value, addend: Value) -> Value:
    total = addend.extend(2 * WORD, is_signed)
    for left, right in zip(first.split(bits), second.split(bits), strict=True):
        total += left.extend(total.bits, is_signed) * right.extend(total.bits, is_signed)
    return saturate(total, WORD, is_signed) if at.clamp else total.trunc(WORD)


def define_orderings(type: str, suffix: str, least: Compute, greatest: Compute) -> None:
    define(f"MIN_{suffix}", uniform(type, 2), least)
    define(f"MAX_{suffix}", uniform(type, 2), greatest)
    define(f"MIN3_{suffix}", uniform(type, 3), lambda a, b, c: least(least(a, b), c))
    define(f"MAX3_{suffix}", uniform(type, 3), lambda a, b, c: greatest(greatest(a, b), c))
    define(f"MINMAX_{suffix}", uniform(type, 3), lambda a, b, c: greatest(least(a, b), c))
    define(f"MAXMIN_{suffix}", uniform(type, 3), lambda a, b, c: least(greatest(a, b), c))
    define(f"MED3_{suffix}", uniform(type, 3), lambda a, b, c: greatest(least(a, b), least(greatest(a, b), c)))


def define_shift(name: str, bits: int, direction: Compute) -> None:
    """`name` has a place for REV, the form that takes the amount first."""
    value, amount = f"u{bits}", f"u{min(bits, WORD)}"
    define(name.format("", bits), f"{value} {amount} -> {value}", partial(shift, direction))
    define(name.format("REV", bits), f"{amount} {value} -> {value}", lambda a, b: shift(direction, b, a))


def define_width(bits: int) -> None:
    unsigned, raw = f"u{bits}", f"r{bits}"
    define(f"MOV_B{bits}", uniform(unsigned, 1), lambda value: value)
    define(f"CNDMASK_B{bits}", f"{raw} {raw} m1 -> {unsigned}", lambda a, b, condition: condition.select(b, a))
    define(f"NOT_B{bits}", uniform(unsigned, 1), invert)
    for name, logic in {"AND": and_, "OR": or_, "XOR": xor}.items():
        define(f"{name}_B{bits}", uniform(unsigned, 2), logic)
    define(f"BITOP3_B{bits}", f"{unsigned} {unsigned} {unsigned} u8 -> {unsigned}", truth_table)
    for name, direction in {"LSHL{}_B{}": Value.shl, "LSHR{}_B{}": Value.lshr, "ASHR{}_I{}": Value.ashr}.items():
        define_shift(name, bits, direction)
    define_orderings(unsigned, f"U{bits}", Value.umin, Value.umax)
    define_orderings(f"i{bits}", f"I{bits}", Value.smin, Value.smax)
    for type in (unsigned, f"i{bits}"):
        suffix = type.upper()
        for name, formula in {"ADD": add, "SUB": sub, "SUBREV": reversed_subtract}.items():
            arithmetic(f"{name}_{suffix} {name}_NC_{suffix}", uniform(type, 2), formula)
        arithmetic(f"MAD_{suffix}", uniform(type, 3), multiply_add)
        define(f"MUL_LO_{suffix} MUL_{suffix}", uniform(type, 2), mul)
        for name, relation in COMPARISONS[suffix[0]].items():
            define(f"CMP_{name}_{suffix}", f"{type} {type} -> m1", relation)


def define_signedness(kind: str) -> None:
    letter, word, is_signed = kind.upper(), f"{kind}32", kind == "i"
    factors, wide = f"{kind}24 {kind}24", f"{word} {word} {kind}64 -> {kind}64"

    def high_product(first: Value, second: Value) -> Value:
        return first.extend(WORD, is_signed).mul_high(second.extend(WORD, is_signed), is_signed)

    def pack(*words: Value) -> Value:
        return join([saturate(value.extend(WORD + 1, is_signed), 16, is_signed) for value in words])

    arithmetic(f"MUL_{letter}32_{letter}24", f"{factors} -> {word}", mul)
    arithmetic(f"MAD_{letter}32_{letter}24", f"{factors} {word} -> {word}", multiply_add)
    arithmetic(f"MAD_{letter}32_{letter}16", f"{kind}16 {kind}16 {word} -> {word}", multiply_add)
    arithmetic(f"MAD_{letter}64_{letter}32", wide, multiply_add, carries=True)
    arithmetic(f"MAD_NC_{letter}64_{letter}32", wide, multiply_add)
    define(f"MUL_HI_{letter}32", uniform(word, 2), high_product)
    define(f"MUL_HI_{letter}32_{letter}24", f"{factors} -> {word}", high_product)
    define(f"CVT_{letter}32_{letter}16", f"{kind}16 -> {word}", lambda value: value.extend(WORD, is_signed))
    define(f"CVT_PK_{letter}16_{letter}32", uniform(word, 2), pack)
    define(f"ASHR_PK_{letter}8_I32", "i32 i32 u32 -> u16", partial(shift_and_pack, is_signed))
    for bits in (4, 8):
        names = " ".join(f"DOT{WORD // bits}{tied}_{letter}32_{letter}{bits}" for tied in ("", "C"))
        define_at(names, uniform(word, 3), partial(dot_product, bits, is_signed), saturates=True)


for _bits in (16, 32, 64):
    define_width(_bits)
for _kind in "ui":
    define_signedness(_kind)

define("ACCVGPR_READ_B32 ACCVGPR_WRITE_B32 ACCVGPR_MOV_B32", UNARY, lambda value: value)
define("PK_MOV_B32", "u32 u32 -> u64", lambda low, high: low.concat(high))

arithmetic("ADD_CO_U32", BINARY, add, carries=True)
arithmetic("SUB_CO_U32", BINARY, sub, carries=True)
arithmetic("SUBREV_CO_U32", BINARY, reversed_subtract, carries=True)
arithmetic("ADDC_U32", "u32 u32 m1 -> u32", lambda a, b, carry: a + b + carry, carries=True)
arithmetic("SUBB_U32", "u32 u32 m1 -> u32", lambda a, b, borrow: a - b - borrow, carries=True)
arithmetic("SUBBREV_U32", "u32 u32 m1 -> u32", lambda a, b, borrow: b - a - borrow, carries=True)

define("XNOR_B32", BINARY, lambda a, b: ~(a ^ b))
define("OR3_B32", TERNARY, lambda a, b, c: a | b | c)
define("XOR3_B32", TERNARY, lambda a, b, c: a ^ b ^ c)
define("AND_OR_B32", TERNARY, lambda a, b, c: a & b | c)
define("ADD3_U32", TERNARY, lambda a, b, c: a + b + c)
define("XAD_U32", TERNARY, lambda a, b, c: (a ^ b) + c)
define("LSHL_OR_B32", TERNARY, lambda a, b, c: shift_left(a, b) | c)
define("LSHL_ADD_U32", TERNARY, lambda a, b, c: shift_left(a, b) + c)
define("ADD_LSHL_U32", TERNARY, lambda a, b, c: shift_left(a + b, c))
define_at("LSHL_ADD_U64", "u64 u32 u64 -> u64", wide_shift_add)

define("BFE_U32", TERNARY, lambda value, offset, width: shift(Value.lshr, value, offset) & low_ones(width))
define("BFE_I32", TERNARY, signed_field)
define("BFI_B32", TERNARY, insert_bits)
define("BFM_B32", BINARY, lambda width, offset: shift_left(low_ones(width), offset))
define("BFREV_B32", UNARY, lambda value: value.reverse())
define("ALIGNBIT_B32", "u32 u32 u16 -> u32", lambda high, low, bits: low.concat(high).lshr(bits & 31).trunc(WORD))
define("ALIGNBYTE_B32", "u32 u32 u16 -> u32", lambda high, low, by: low.concat(high).lshr((by & 3) * BYTE).trunc(WORD))
define("PERM_B32", TERNARY, permute)
define("SAT_PK_U8_I16", "u32 -> u16", lambda pair: join([saturate(half, BYTE, False) for half in pair.split(16)]))

define("BCNT_U32_B32", BINARY, lambda value, addend: value.popcount() + addend)
define("FFBH_U32", UNARY, partial(first_set, lambda value: value.clz()))
define("FFBL_B32", UNARY, partial(first_set, lambda value: value.ctz()))
define("FFBH_I32", UNARY, first_unlike_sign)
define_at("MBCNT_LO_U32_B32", BINARY, partial(count_below_lane, 0))
define_at("MBCNT_HI_U32_B32", BINARY, partial(count_below_lane, WORD))
define("LERP_U8", TERNARY, average_bytes)
define("MSAD_U8", TERNARY, masked_distances)
define("SAD_HI_U8", TERNARY, lambda a, b, addend: sum_of_distances(BYTE, a, b, a.constant(0)).shl(16) + addend)
for _bits in (8, 16, 32):
    define(f"SAD_U{_bits}", TERNARY, partial(sum_of_distances, _bits))
