"""Shifts, funnel shifts and rotates."""

from __future__ import annotations

from mirtool.ir import Imm, Vector
from mirtool.semantics.value import ones
from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import SHIFTS
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.rewrite import rule

from .facts import has_flag


def _distance(at: Combiner, amount: str) -> int | None:
    """A constant amount that is in range."""
    value = at.constant(amount)
    return value if value is not None and value < at.width else None


def _constant_shift(at: Combiner, register: str, *opcodes: str) -> tuple[str, int] | None:
    found = at.match(register, *opcodes)
    if found is None or (distance := _distance(at, found[1])) is None:
        return None
    return found[0], distance


def _shift(at: Combiner, opcode: str, value: str, distance: int, like: str) -> str | None:
    """The amount gets the type of `like`, which may be too narrow for it."""
    if distance > ones(at.width_of(like)):
        return None
    return at.emit(opcode, value, at.make_constant(distance, at.type_of(like))) if distance else value


@rule(*SHIFTS)
def undefined_shift(at: Combiner, value: str, amount: str) -> str | int | None:
    """undef << n = 0, and a shift that is or may be chosen too far is undefined"""
    if at.is_undefined(value):
        return 0
    farthest = ones(at.width_of(amount)) if at.is_undefined(amount) else at.constant(amount) or 0
    return at.emit("G_IMPLICIT_DEF", type=at.type) if farthest >= at.width else None


@rule(*SHIFTS, "G_TRUNC")
def known_bits_left(at: Combiner, *_: str) -> int | None:
    """If every bit that a shift or a truncation leaves is known, the result is a constant."""
    return at.bits(at.results[0]).value


@rule(*SHIFTS, first=SHIFTS)
def shift_chain(at: Combiner, value: str, amount: str) -> str | int | None:
    """(x << A) << B = x << (A + B), and likewise to the right"""
    inner, distance = _constant_shift(at, value, at.opcode), _distance(at, amount)
    if inner is None or distance is None:
        return None
    total = inner[1] + distance
    if total >= at.width and at.opcode != "G_ASHR":
        return 0
    return _shift(at, at.opcode, inner[0], min(total, at.width - 1), amount)


@rule("G_LSHR", "G_ASHR", first=["G_SHL"])
def shift_left_and_back(at: Combiner, value: str, amount: str) -> str | None:
    """(x << C) >> C = x if no bit is lost, and otherwise x & mask or sext_inreg x"""
    inner = _constant_shift(at, value, "G_SHL")
    if inner is None or not inner[1] or inner[1] != _distance(at, amount):
        return None
    source, kept = inner[0], at.width - inner[1]
    if has_flag(at, value, "nuw" if at.opcode == "G_LSHR" else "nsw"):
        return source
    if not at.has_one_use(value):
        return None
    if at.opcode == "G_ASHR":
        return at.emit("G_SEXT_INREG", source, Imm(kept))
    return at.emit("G_AND", source, ones(kept))


@rule("G_SHL", first=["G_LSHR", "G_ASHR"])
def shift_right_and_back(at: Combiner, value: str, amount: str) -> str | None:
    """(x >> C) << C = x if no bit is lost, and otherwise x & mask"""
    inner = _constant_shift(at, value, "G_LSHR", "G_ASHR")
    if inner is None or inner[1] != _distance(at, amount):
        return None
    source, lost = inner[0], ones(inner[1])
    if has_flag(at, value, "exact") or not at.bits(source).possible & lost:
        return source
    return at.emit("G_AND", source, ~lost) if at.has_one_use(value) else None


@rule("G_ASHR")
def shift_of_sign(at: Combiner, value: str, amount: str) -> str | None:
    """0 and -1 stay as they are under an arithmetic shift."""
    return value if at.sign_bits(value) == at.width else None


@rule("G_ASHR")
def shift_of_nonnegative(at: Combiner, value: str, amount: str) -> str | None:
    """An arithmetic shift of a value that is not negative is a logical one."""
    if at.bits(value).possible >> (at.width - 1):
        return None
    return at.emit("G_LSHR", value, amount, flags=at.flags)


@rule("G_LSHR", first=["G_ASHR"])
def sign_bit_of_shift(at: Combiner, value: str, amount: str) -> str | None:
    """An arithmetic shift keeps the sign bit."""
    found = at.match(value, "G_ASHR")
    return at.emit("G_LSHR", found[0], amount) if found and at.constant(amount) == at.width - 1 else None


@rule(*SHIFTS, first=["G_AND", "G_OR", "G_XOR"])
def shift_through_logic(at: Combiner, value: str, amount: str) -> str | None:
    """((x << A) op y) << B = (x << (A + B)) op (y << B), if the shift of y folds too"""
    inst, distance = at.definition(value, "G_AND", "G_OR", "G_XOR"), _distance(at, amount)
    if inst is None or distance is None or not at.has_one_use(value):
        return None
    shifted: list[str] = []
    for operand in (inst.reg(1).name, inst.reg(2).name):
        if at.constant(operand) is not None and shifted:
            shifted.append(at.emit(at.opcode, operand, amount))
            continue
        inner = _constant_shift(at, operand, at.opcode)
        if inner is None or not at.has_one_use(operand) or inner[1] + distance >= at.width:
            return None
        if (merged := _shift(at, at.opcode, inner[0], inner[1] + distance, amount)) is None:
            return None
        shifted.append(merged)
    return at.emit(inst.opcode, *shifted)


# Funnel shifts and rotates. One that the target lacks would be expanded into more than the shifts that it replaced.


def _without_modulo(at: Combiner, amount: str) -> str:
    """x for x & (width - 1), where the width is a power of two."""
    found = at.match(amount, "G_AND")
    if found and is_power_of_two(at.width) and at.constant(found[1]) == at.width - 1:
        return str(found[0])
    return amount


def _is_negation(at: Combiner, negated: str, amount: str) -> bool:
    """Modulo the width."""
    found = at.match(_without_modulo(at, negated), "G_SUB")
    if found is None or at.constant(found[0]) not in (0, at.width):
        return False
    return _without_modulo(at, found[1]) == _without_modulo(at, amount)


@rule("G_OR", "G_XOR", "G_ADD", commutative=True, first=["G_SHL"], second=["G_LSHR"])
def shifts_to_rotate(at: Combiner, left: str, right: str) -> str | None:
    """(x << n) | (x >> (width - n)) is a rotate, and with two values and a constant n a funnel shift"""
    up, down = at.match(left, "G_SHL"), at.match(right, "G_LSHR")
    if not (up and down and at.type in at.costs.rotates and at.has_one_use(left) and at.has_one_use(right)):
        return None
    is_rotate = up[0] == down[0]
    rise, fall = _distance(at, up[1]), _distance(at, down[1])
    if rise and fall and rise + fall == at.width:
        if is_rotate:
            return at.emit("G_ROTR", up[0], fall)
        return at.emit("G_FSHR", up[0], down[0], fall) if at.type in at.costs.funnel_shifts else None
    # By zero both shifts give x, which only `or` makes into x again.
    if not is_rotate or at.opcode != "G_OR" or not at.type_of(up[1]) == at.type_of(down[1]) == at.type:
        return None
    if _is_negation(at, up[1], down[1]):
        return at.emit("G_ROTR", up[0], down[1])
    return at.emit("G_ROTL", up[0], up[1]) if _is_negation(at, down[1], up[1]) else None


@rule("G_FSHL", "G_FSHR")
def funnel_to_rotate(at: Combiner, high: str, low: str, amount: str) -> str | None:
    """fshl(x, x, n) = rotl(x, n)"""
    if high != low or at.type not in at.costs.rotates or at.type_of(amount) != at.type:
        return None
    return at.emit("G_ROTL" if at.opcode == "G_FSHL" else "G_ROTR", high, amount)


@rule("G_FSHL", "G_FSHR", "G_ROTL", "G_ROTR")
def amount_modulo_width(at: Combiner, *operands: str) -> str | None:
    """The amount of a rotate or a funnel shift counts modulo the width, and by zero nothing moves."""
    *values, amount = operands
    distance = at.constant(amount)
    if distance is None:
        plain = _without_modulo(at, amount)
        return at.emit(at.opcode, *values, plain) if plain != amount else None
    if distance % at.width == 0:
        return values[-1] if at.opcode == "G_FSHR" else values[0]
    if distance < at.width:
        return None
    return at.emit(at.opcode, *values, at.make_constant(distance % at.width, at.type_of(amount)))


@rule("G_FSHL", "G_FSHR")
def funnel_with_zero(at: Combiner, high: str, low: str, amount: str) -> str | None:
    """A funnel shift by a constant, with zero as one half, is a shift of the other."""
    distance = _distance(at, amount)
    if not distance or isinstance(at.type, Vector):
        return None
    rise = distance if at.opcode == "G_FSHL" else at.width - distance
    if at.constant(low) == 0:
        return at.emit("G_SHL", high, rise)
    return at.emit("G_LSHR", low, at.width - rise) if at.constant(high) == 0 else None
