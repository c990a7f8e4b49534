"""Lowering of integers: an opcode that the target lacks is said with simpler ones, of the same types where it can be.

Where there are several ways, an expansion asks what is legal, so that two opcodes are never lowered to each other.
"""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Imm
from mirtool.semantics.value import ones, signed
from mirtool.transform.policy import Action
from mirtool.transform.powers_of_two import is_power_of_two, next_power_of_two
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .parts import modulo, overflow_flag
from .site import StepSite, expands

_WIDEST_PLAIN_POINTER = 64  # a wider one has a descriptor above its address
_BYTE = 8
_WIDEST_BYTE_COUNT = 128  # the count of a wider value could overflow a byte


def _is_signed(at: StepSite) -> bool:
    return at.opcode.startswith("G_S")


def _adds(at: StepSite) -> bool:
    return "ADD" in at.opcode


def _add_or_subtract(at: StepSite, left: str, right: str) -> str:
    return at.emit("G_ADD" if _adds(at) else "G_SUB", left, right)


def _lowest(at: StepSite) -> int:
    return 1 << (at.width - 1)


def sign_mask(at: StepSite, value: str) -> str:
    """All ones if the value is negative, else zero."""
    return at.emit("G_ASHR", value, at.width_of(value) - 1)


# Overflow and carries


@expands(Action.LOWER, "G_UADDO", "G_USUBO")
def unsigned_overflow(at: StepSite, left: str, right: str) -> Replacement:
    result = _add_or_subtract(at, left, right)
    if at.constant(right) == 1:
        return result, overflow_flag(at, "eq", result if _adds(at) else left, 0)
    return result, overflow_flag(at, "ult", result if _adds(at) else left, right)


@expands(Action.LOWER, "G_SADDO", "G_SSUBO")
def signed_overflow(at: StepSite, left: str, right: str) -> Replacement:
    """It overflows if the result moves the other way than it should."""
    result = _add_or_subtract(at, left, right)
    if (known := at.constant(right)) is not None:
        should_rise = (signed(known, at.width) >= 0) == _adds(at)
        return result, overflow_flag(at, "slt" if should_rise else "sgt", result, left)
    should_fall = overflow_flag(at, "slt" if _adds(at) else "sgt", right, 0)
    return result, at.emit("G_XOR", overflow_flag(at, "slt", result, left), should_fall)


@expands(Action.LOWER, "G_UADDE", "G_USUBE", "G_SADDE", "G_SSUBE")
def with_carry(at: StepSite, left: str, right: str, carry: str) -> Replacement:
    carry = at.resize(at.resize(carry, 1), at.width, "G_ZEXT")
    partial = _add_or_subtract(at, left, right)
    result = _add_or_subtract(at, partial, carry)
    if _is_signed(at):
        changed = at.emit("G_XOR", left, result)
        could_not = at.emit("G_XOR", right, result if _adds(at) else left)
        return result, overflow_flag(at, "slt", at.emit("G_AND", changed, could_not), 0)
    first, second = (partial, result) if _adds(at) else (left, partial)
    return result, at.emit("G_OR", overflow_flag(at, "ult", first, right), overflow_flag(at, "ult", second, carry))


@expands(Action.LOWER, "G_UMULO", "G_SMULO")
def product_overflow(at: StepSite, left: str, right: str) -> Replacement:
    low = at.emit("G_MUL", left, right)
    high = at.emit("G_SMULH" if _is_signed(at) else "G_UMULH", left, right)
    return low, overflow_flag(at, "ne", high, sign_mask(at, low) if _is_signed(at) else 0)


# Saturation


@expands(Action.LOWER, "G_UADDSAT", "G_USUBSAT")
def unsigned_saturating(at: StepSite, left: str, right: str) -> Replacement:
    if _adds(at) and at.is_legal("G_UMIN", at.type):
        return at.emit("G_ADD", at.emit("G_UMIN", left, at.emit("G_XOR", right, -1)), right)
    if not _adds(at) and at.is_legal("G_UMAX", at.type):
        return at.emit("G_SUB", at.emit("G_UMAX", left, right), right)
    condition = with_width(at.type, 1)
    result, wrapped = at.emit_many(at.opcode.replace("SAT", "O"), [at.type, condition], left, right)
    if at.is_legal("G_SELECT", at.type, condition):
        return at.select(wrapped, -1 if _adds(at) else 0, result)
    # Where conditions live in integer registers, a select is a branch and a mask is shorter.
    bit = at.resize(wrapped, at.width, "G_ZEXT")
    if _adds(at):
        return at.emit("G_OR", result, at.emit("G_SUB", 0, bit))
    return at.emit("G_AND", result, at.emit("G_ADD", bit, -1))


@expands(Action.LOWER, "G_SADDSAT", "G_SSUBSAT")
def signed_saturating(at: StepSite, left: str, right: str) -> Replacement:
    lowest, highest = _lowest(at), _lowest(at) - 1
    if not (at.is_legal("G_SMIN", at.type) and at.is_legal("G_SMAX", at.type)):
        result, wrapped = at.emit_many(at.opcode.replace("SAT", "O"), [at.type, with_width(at.type, 1)], left, right)
        return at.select(wrapped, at.emit("G_XOR", sign_mask(at, result), lowest), result)
    # Clamp the right operand to the room that the left one leaves.
    if _adds(at):
        least = at.emit("G_SUB", lowest, at.emit("G_SMIN", left, 0))
        most = at.emit("G_SUB", highest, at.emit("G_SMAX", left, 0))
    else:
        least = at.emit("G_SUB", at.emit("G_SMAX", left, -1), highest)
        most = at.emit("G_SUB", at.emit("G_SMIN", left, -1), lowest)
    return _add_or_subtract(at, left, at.emit("G_SMIN", at.emit("G_SMAX", right, least), most))


@expands(Action.LOWER, "G_USHLSAT", "G_SSHLSAT")
def saturating_shift(at: StepSite, value: str, amount: str) -> Replacement:
    shifted = at.emit("G_SHL", value, amount)
    restored = at.emit("G_ASHR" if _is_signed(at) else "G_LSHR", shifted, amount)
    limit = at.emit("G_XOR", sign_mask(at, value), _lowest(at) - 1) if _is_signed(at) else -1
    return at.select(at.compare("eq", restored, value), shifted, limit)


# Products and remainders


@expands(Action.LOWER, "G_UMULH", "G_SMULH")
def high_product(at: StepSite, left: str, right: str) -> Replacement:
    width = at.width
    if _is_signed(at) and at.is_legal("G_UMULH", at.type):
        # Read as unsigned, a negative factor adds the other one to the high half.
        excess = [at.emit("G_AND", sign_mask(at, one), other) for one, other in ((left, right), (right, left))]
        return at.emit("G_SUB", at.emit("G_UMULH", left, right), at.emit("G_ADD", *excess))
    is_widest = at.is_legal("G_MUL", at.type) and not at.is_legal("G_MUL", with_width(at.type, 2 * width))
    if is_widest and width % 2 == 0 and not at.is_legal("G_UMULH", with_width(at.type, width // 2)):
        return _high_product_by_halves(at, left, right)
    wide = [at.resize(factor, 2 * width, "G_SEXT" if _is_signed(at) else "G_ZEXT") for factor in (left, right)]
    return at.resize(at.emit("G_LSHR", at.emit("G_MUL", *wide), width), width)


def _high_product_by_halves(at: StepSite, left: str, right: str) -> str:
    """Narrowing a double-width product would ask for this very instruction again."""
    half = at.width // 2

    def low(value: str) -> str:
        return at.emit("G_AND", value, ones(half))

    def high(value: str) -> str:
        return at.emit("G_ASHR" if _is_signed(at) else "G_LSHR", value, half)

    def multiply_add(first: str, second: str, addend: str) -> str:
        return at.emit("G_ADD", at.emit("G_MUL", first, second), addend)

    left_low, left_high, right_low, right_high = low(left), high(left), low(right), high(right)
    middle = multiply_add(left_high, right_low, at.emit("G_LSHR", at.emit("G_MUL", left_low, right_low), half))
    other_middle = multiply_add(left_low, right_high, low(middle))
    return at.emit("G_ADD", multiply_add(left_high, right_high, high(middle)), high(other_middle))


@expands(Action.LOWER, "G_UREM", "G_SREM", "G_UDIVREM", "G_SDIVREM")
def remainder(at: StepSite, dividend: str, divisor: str) -> Replacement:
    divide, take_remainder = ("G_SDIV", "G_SREM") if _is_signed(at) else ("G_UDIV", "G_UREM")
    quotient = at.emit(divide, dividend, divisor)
    if at.is_legal(take_remainder, at.type):
        rest = at.emit(take_remainder, dividend, divisor)
    else:
        rest = at.emit("G_SUB", dividend, at.emit("G_MUL", quotient, divisor))
    return (quotient, rest) if len(at.results) == 2 else rest


# Orderings. What they are lowered to can be narrowed, so that is how they are narrowed too.


@expands((Action.LOWER, Action.NARROW), "G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX")
def extreme(at: StepSite, left: str, right: str) -> Replacement:
    predicate = ("s" if _is_signed(at) else "u") + ("lt" if at.opcode.endswith("MIN") else "gt")
    return at.select(at.compare(predicate, left, right), left, right)


@expands((Action.LOWER, Action.NARROW), "G_ABS")
def absolute(at: StepSite, value: str) -> Replacement:
    if at.is_legal("G_SMAX", at.type):
        return at.emit("G_SMAX", value, at.emit("G_SUB", 0, value))
    return negated_if(at, sign_mask(at, value), value)


def negated_if(at: StepSite, mask: str, value: str) -> str:
    """The mask is all ones or zero."""
    return at.emit("G_SUB", at.emit("G_XOR", value, mask), mask)


@expands(Action.LOWER, "G_ABDS", "G_ABDU")
def absolute_difference(at: StepSite, left: str, right: str) -> Replacement:
    letter = at.opcode[-1]
    larger, smaller = f"G_{letter}MAX", f"G_{letter}MIN"
    if at.is_legal(larger, at.type) and at.is_legal(smaller, at.type):
        return at.emit("G_SUB", at.emit(larger, left, right), at.emit(smaller, left, right))
    is_below = at.compare(f"{letter.lower()}lt", left, right)
    return at.select(is_below, at.emit("G_SUB", right, left), at.emit("G_SUB", left, right))


@expands(Action.LOWER, "G_SCMP", "G_UCMP")
def three_way(at: StepSite, left: str, right: str) -> Replacement:
    above, below = (at.compare(name, left, right) for name in (("sgt", "slt") if _is_signed(at) else ("ugt", "ult")))
    if at.is_legal("G_SELECT", at.type, at.type_of(below)):
        return at.select(below, -1, at.resize(above, at.width, "G_ZEXT"))
    return at.emit("G_SUB", at.resize(above, at.width, "G_ZEXT"), at.resize(below, at.width, "G_ZEXT"))


# Pointers


def _on_address(at: StepSite, pointer: str, operand: str, change: Callable[[str], str]) -> str:
    """Changes a pointer as an integer, and keeps a descriptor above the operand's width."""
    whole = at.emit("G_PTRTOINT", pointer, type=with_width(at.type, at.width))
    bits = at.width_of(operand)
    if at.width <= max(bits, _WIDEST_PLAIN_POINTER):
        changed = change(whole)
    else:
        address = at.resize(change(at.resize(whole, bits)), at.width, "G_ZEXT")
        changed = at.emit("G_OR", at.emit("G_AND", whole, ~ones(bits)), address)
    return at.emit("G_INTTOPTR", changed, type=at.type)


@expands(Action.LOWER, "G_PTR_ADD", "G_PTRMASK")
def pointer_arithmetic(at: StepSite, pointer: str, operand: str) -> Replacement:
    opcode, extension = ("G_ADD", "G_SEXT") if at.opcode == "G_PTR_ADD" else ("G_AND", "G_ZEXT")

    def change(address: str) -> str:
        return at.emit(opcode, address, at.resize(operand, at.width_of(address), extension))

    return _on_address(at, pointer, operand, change)


# Rotates and funnel shifts


def _holding_width(at: StepSite, amount: str, width: int) -> str:
    """The amount, in a type that can also hold the number `width`."""
    return amount if at.width_of(amount) >= width.bit_length() else at.resize(amount, width, "G_ZEXT")


@expands(Action.LOWER, "G_ROTL", "G_ROTR")
def rotate(at: StepSite, value: str, amount: str) -> Replacement:
    return funnel_shift(at, value, value, amount)


@expands(Action.LOWER, "G_FSHL", "G_FSHR")
def funnel_shift(at: StepSite, high: str, low: str, amount: str) -> Replacement:
    width, is_left = at.width, at.opcode.endswith("L")
    known = 0 if width == 1 else at.constant(amount)
    if known is not None and known % width == 0:
        return high if is_left else low
    amount = _holding_width(at, amount, width)
    if known is not None:
        return _funnel_by_constant(at, high, low, amount, known % width if is_left else -known % width)
    rotates = at.is_same(high, low)
    if found := _legal_funnel(at, is_left, rotates, amount):
        return _emit_funnel(at, found, high, low, amount)
    if not is_power_of_two(width):
        amount = modulo(at, amount, width)
        return _funnel_by_shifts(at, high, low, amount, at.emit("G_SUB", width - 1, amount))
    opposite = _legal_funnel(at, not is_left, rotates, amount)
    if rotates:
        back = at.emit("G_SUB", 0, amount)
        if opposite:
            return _emit_funnel(at, opposite, high, low, back)
        up, down = (at.emit("G_AND", each, width - 1) for each in ((amount, back) if is_left else (back, amount)))
        return at.emit("G_OR", at.emit("G_SHL", high, up), at.emit("G_LSHR", low, down))
    rest = at.emit("G_XOR", amount, -1)
    if opposite:
        # Going back by `width - amount` fails for an amount of zero, so go by one, then by the rest.
        middle = at.emit(opposite, high, low, at.make_constant(1, at.type_of(amount)))
        pair = (at.emit("G_LSHR", high, 1), middle) if is_left else (middle, at.emit("G_SHL", low, 1))
        return at.emit(opposite, *pair, rest)
    return _funnel_by_shifts(at, high, low, at.emit("G_AND", amount, width - 1), at.emit("G_AND", rest, width - 1))


def _legal_funnel(at: StepSite, is_left: bool, rotates: bool, amount: str) -> str | None:
    side = "L" if is_left else "R"
    opcodes = [f"G_ROT{side}", f"G_FSH{side}"] if rotates else [f"G_FSH{side}"]
    return next((opcode for opcode in opcodes if at.is_legal(opcode, at.type, at.type_of(amount))), None)


def _emit_funnel(at: StepSite, opcode: str, high: str, low: str, amount: str) -> str:
    return at.emit(opcode, high, amount) if opcode.startswith("G_ROT") else at.emit(opcode, high, low, amount)


def _funnel_by_constant(at: StepSite, high: str, low: str, amount: str, up: int) -> str:
    down, amount_type = at.width - up, at.type_of(amount)
    for is_left, distance in ((True, up), (False, down)):
        if found := _legal_funnel(at, is_left, at.is_same(high, low), amount):
            return _emit_funnel(at, found, high, low, at.make_constant(distance, amount_type))
    return at.emit("G_OR", at.emit("G_SHL", high, up), at.emit("G_LSHR", low, down))


def _funnel_by_shifts(at: StepSite, high: str, low: str, amount: str, rest: str) -> str:
    """`amount + rest` is one less than the width, so that no shift is by the whole width."""
    if at.opcode.endswith("L"):
        return at.emit("G_OR", at.emit("G_SHL", high, amount), at.emit("G_LSHR", at.emit("G_LSHR", low, 1), rest))
    return at.emit("G_OR", at.emit("G_SHL", at.emit("G_SHL", high, 1), rest), at.emit("G_LSHR", low, amount))


# Counts


def _repeated(pattern: int, period: int, width: int) -> int:
    return sum(pattern << start for start in range(0, width, period))


def _even_groups(size: int, width: int) -> int:
    """The mask of every other group of `size` bits, from the lowest."""
    return _repeated(ones(size), 2 * size, width)


@expands(Action.LOWER, "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")
def count_of_nonzero(at: StepSite, value: str) -> Replacement:
    return at.emit(at.opcode.removesuffix("_ZERO_UNDEF"), value, type=at.type)


@expands(Action.LOWER, "G_CTLZ", "G_CTTZ")
def count_zeros(at: StepSite, value: str) -> Replacement:
    width, types = at.width_of(value), (at.type, at.type_of(value))
    if at.is_legal(partial := f"{at.opcode}_ZERO_UNDEF", *types):
        return at.select(at.compare("eq", value, 0), width, at.emit(partial, value, type=at.type))
    if at.opcode == "G_CTLZ":
        for step in range((width - 1).bit_length()):  # set every bit below the highest one
            value = at.emit("G_OR", value, at.emit("G_LSHR", value, 1 << step))
        return at.emit("G_CTPOP", at.emit("G_XOR", value, -1), type=at.type)
    trailing = at.emit("G_AND", at.emit("G_XOR", value, -1), at.emit("G_ADD", value, -1))
    if at.is_legal("G_CTLZ", *types) and not at.is_legal("G_CTPOP", *types):
        return at.emit("G_SUB", width, at.emit("G_CTLZ", trailing, type=at.type))
    return at.emit("G_CTPOP", trailing, type=at.type)


@expands(Action.LOWER, "G_CTPOP")
def count_ones(at: StepSite, value: str) -> Replacement:
    width = max(next_power_of_two(at.width_of(value)), _BYTE)
    value = at.resize(value, width, "G_ZEXT")
    if width > _WIDEST_BYTE_COUNT:
        halves = (at.resize(half, width // 2) for half in (value, at.emit("G_LSHR", value, width // 2)))
        return at.emit("G_ADD", *(at.emit("G_CTPOP", half, type=at.type) for half in halves))
    pairs = at.emit("G_SUB", value, at.emit("G_AND", at.emit("G_LSHR", value, 1), _even_groups(1, width)))
    mask = at.make_constant(_even_groups(2, width), at.type_of(value))
    nibbles = at.emit("G_ADD", at.emit("G_AND", pairs, mask), at.emit("G_AND", at.emit("G_LSHR", pairs, 2), mask))
    counts = at.emit("G_AND", at.emit("G_ADD", nibbles, at.emit("G_LSHR", nibbles, 4)), _even_groups(4, width))
    return at.resize(_sum_of_bytes(at, counts), at.width, "G_ZEXT")


def _sum_of_bytes(at: StepSite, value: str) -> str:
    width = at.width_of(value)
    if width == _BYTE:
        return value
    if width > 2 * _BYTE and any(at.is_legal("G_MUL", with_width(at.type, bits)) for bits in (width, 2 * width)):
        return at.emit("G_LSHR", at.emit("G_MUL", value, _repeated(1, _BYTE, width)), width - _BYTE)
    for step in range((width // _BYTE - 1).bit_length()):
        value = at.emit("G_ADD", value, at.emit("G_LSHR", value, _BYTE << step))
    return at.emit("G_AND", value, ones(_BYTE))


# Reversals


@expands(Action.LOWER, "G_BSWAP", "G_BITREVERSE")
def reverse(at: StepSite, value: str) -> Replacement:
    width = next_power_of_two(at.width)
    if width != at.width:
        wide = at.emit(at.opcode, at.resize(value, width))
        return at.resize(at.emit("G_LSHR", wide, width - at.width), at.width)
    size, end = (_BYTE, width) if at.opcode == "G_BSWAP" else (1, min(width, _BYTE))
    if end < width:
        value = at.emit("G_BSWAP", value)
    while size < end:
        value = _swap_neighbours(at, value, size)
        size *= 2
    return value


def _swap_neighbours(at: StepSite, value: str, size: int) -> str:
    """Exchanges the groups of `size` bits in pairs."""
    if 2 * size == at.width:
        return _funnel_by_constant(at, value, value, value, size)
    mask = at.make_constant(_even_groups(size, at.width), at.type)
    raised = at.emit("G_SHL", at.emit("G_AND", value, mask), size)
    return at.emit("G_OR", raised, at.emit("G_AND", at.emit("G_LSHR", value, size), mask))


# Fields


@expands(Action.LOWER, "G_UBFX", "G_SBFX")
def bit_field(at: StepSite, value: str, start: str, size: str) -> Replacement:
    shift = "G_ASHR" if at.opcode == "G_SBFX" else "G_LSHR"
    known_start, known_size = at.constant(start), at.constant(size)
    if known_size is not None and known_size <= at.width:
        if shift == "G_LSHR":
            return at.emit("G_AND", at.emit(shift, value, start), ones(known_size))
        if known_start is not None and known_start + known_size <= at.width:
            return _through_the_top(at, value, known_start, known_size)
    spare = at.emit("G_SUB", at.width, _holding_width(at, size, at.width))
    above = at.emit("G_SUB", spare, _holding_width(at, start, at.width))
    return at.emit(shift, at.emit("G_SHL", value, above), spare)


@expands(Action.LOWER, "G_SEXT_INREG")
def sign_extend_in_register(at: StepSite, value: str, size: Imm) -> Replacement:
    return _through_the_top(at, value, 0, size.value)


def _through_the_top(at: StepSite, value: str, start: int, size: int) -> str:
    """A signed field."""
    if above := at.width - start - size:
        value = at.emit("G_SHL", value, above)
    return at.emit("G_ASHR", value, at.width - size)
