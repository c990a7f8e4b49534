"""Integer arithmetic in terms of simpler opcodes: overflow, saturation, high products, remainders and orderings."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.value import ones, signed
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import overflow_flag

_WIDEST_PLAIN_POINTER = 64  # a wider one has a descriptor above its address


def _is_signed(at: Site) -> bool:
    return at.opcode.startswith("G_S")


def _adds(at: Site) -> bool:
    return "ADD" in at.opcode


def _add_or_subtract(at: Site, left: str, right: str) -> str:
    return at.emit("G_ADD" if _adds(at) else "G_SUB", left, right)


def _lowest(at: Site) -> int:
    return 1 << (at.width - 1)


def sign_mask(at: Site, value: str) -> str:
    """All ones if the value is negative, else zero."""
    return at.emit("G_ASHR", value, at.width_of(value) - 1)


# Overflow and carries


@expands(Action.LOWER, "G_UADDO", "G_USUBO")
def unsigned_overflow(at: Site, left: str, right: str) -> Replacement:
    result = _add_or_subtract(at, left, right)
    if at.constant(right) == 1:
        return result, overflow_flag(at, "eq", result if _adds(at) else left, 0)
    return result, overflow_flag(at, "ult", result if _adds(at) else left, right)


@expands(Action.LOWER, "G_SADDO", "G_SSUBO")
def signed_overflow(at: Site, left: str, right: str) -> Replacement:
    """It overflows if the result moves the other way than it should."""
    result = _add_or_subtract(at, left, right)
    if (known := at.constant(right)) is not None:
        should_rise = (signed(known, at.width) >= 0) == _adds(at)
        return result, overflow_flag(at, "slt" if should_rise else "sgt", result, left)
    should_fall = overflow_flag(at, "slt" if _adds(at) else "sgt", right, 0)
    return result, at.emit("G_XOR", overflow_flag(at, "slt", result, left), should_fall)


@expands(Action.LOWER, "G_UADDE", "G_USUBE", "G_SADDE", "G_SSUBE")
def with_carry(at: Site, left: str, right: str, carry: str) -> Replacement:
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
def product_overflow(at: Site, left: str, right: str) -> Replacement:
    low = at.emit("G_MUL", left, right)
    high = at.emit("G_SMULH" if _is_signed(at) else "G_UMULH", left, right)
    return low, overflow_flag(at, "ne", high, sign_mask(at, low) if _is_signed(at) else 0)


# Saturation


@expands(Action.LOWER, "G_UADDSAT", "G_USUBSAT")
def unsigned_saturating(at: Site, left: str, right: str) -> Replacement:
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
def signed_saturating(at: Site, left: str, right: str) -> Replacement:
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
def saturating_shift(at: Site, value: str, amount: str) -> Replacement:
    shifted = at.emit("G_SHL", value, amount)
    restored = at.emit("G_ASHR" if _is_signed(at) else "G_LSHR", shifted, amount)
    limit = at.emit("G_XOR", sign_mask(at, value), _lowest(at) - 1) if _is_signed(at) else -1
    return at.select(at.compare("eq", restored, value), shifted, limit)


# Products and remainders


@expands(Action.LOWER, "G_UMULH", "G_SMULH")
def high_product(at: Site, left: str, right: str) -> Replacement:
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


def _high_product_by_halves(at: Site, left: str, right: str) -> str:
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
def remainder(at: Site, dividend: str, divisor: str) -> Replacement:
    divide, take_remainder = ("G_SDIV", "G_SREM") if _is_signed(at) else ("G_UDIV", "G_UREM")
    quotient = at.emit(divide, dividend, divisor)
    if at.is_legal(take_remainder, at.type):
        rest = at.emit(take_remainder, dividend, divisor)
    else:
        rest = at.emit("G_SUB", dividend, at.emit("G_MUL", quotient, divisor))
    return (quotient, rest) if len(at.results) == 2 else rest


# Orderings


@expands(Action.LOWER, "G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX")
def extreme(at: Site, left: str, right: str) -> Replacement:
    predicate = ("s" if _is_signed(at) else "u") + ("lt" if at.opcode.endswith("MIN") else "gt")
    return at.select(at.compare(predicate, left, right), left, right)


@expands(Action.LOWER, "G_ABS")
def absolute(at: Site, value: str) -> Replacement:
    if at.is_legal("G_SMAX", at.type):
        return at.emit("G_SMAX", value, at.emit("G_SUB", 0, value))
    return negated_if(at, sign_mask(at, value), value)


def negated_if(at: Site, mask: str, value: str) -> str:
    """The mask is all ones or zero."""
    return at.emit("G_SUB", at.emit("G_XOR", value, mask), mask)


@expands(Action.LOWER, "G_ABDS", "G_ABDU")
def absolute_difference(at: Site, left: str, right: str) -> Replacement:
    letter = at.opcode[-1]
    larger, smaller = f"G_{letter}MAX", f"G_{letter}MIN"
    if at.is_legal(larger, at.type) and at.is_legal(smaller, at.type):
        return at.emit("G_SUB", at.emit(larger, left, right), at.emit(smaller, left, right))
    is_below = at.compare(f"{letter.lower()}lt", left, right)
    return at.select(is_below, at.emit("G_SUB", right, left), at.emit("G_SUB", left, right))


@expands(Action.LOWER, "G_SCMP", "G_UCMP")
def three_way(at: Site, left: str, right: str) -> Replacement:
    above, below = (at.compare(name, left, right) for name in (("sgt", "slt") if _is_signed(at) else ("ugt", "ult")))
    if at.is_legal("G_SELECT", at.type, at.type_of(below)):
        return at.select(below, -1, at.resize(above, at.width, "G_ZEXT"))
    return at.emit("G_SUB", at.resize(above, at.width, "G_ZEXT"), at.resize(below, at.width, "G_ZEXT"))


# Pointers


def _on_address(at: Site, pointer: str, operand: str, change: Callable[[str], str]) -> str:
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
def pointer_arithmetic(at: Site, pointer: str, operand: str) -> Replacement:
    opcode, extension = ("G_ADD", "G_SEXT") if at.opcode == "G_PTR_ADD" else ("G_AND", "G_ZEXT")

    def change(address: str) -> str:
        return at.emit(opcode, address, at.resize(operand, at.width_of(address), extension))

    return _on_address(at, pointer, operand, change)
