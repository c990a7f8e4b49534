"""Selects, and the minimum, maximum and absolute value that they often spell."""

from __future__ import annotations

from mirtool.ir import Scalar
from mirtool.semantics.value import signed
from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import CONSTANTS
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.rewrite import rule

from .comparisons import ABOVE, BELOW, EQUAL, Comparison, comparison, negated, possible_outcomes
from .facts import bounds, is_never_poison, is_pointer

_EXTREMES = ("G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX")


@rule("G_SELECT")
def decided_select(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """A select with a known or undefined condition, or with equal arms, is one arm."""
    known, arm = at.constant(condition), at.constants(if_set)
    if known == 0 or if_set == if_clear or (arm is not None and arm == at.constants(if_clear)):
        return if_clear
    if at.is_undefined(condition) or (known == 1 and at.width_of(condition) == 1):
        return if_set
    return None


@rule("G_SELECT")
def undefined_arm(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """c ? x : undef = x, unless x may be poison"""
    for kept, other in ((if_set, if_clear), (if_clear, if_set)):
        if at.is_undefined(other) and is_never_poison(at, kept):
            return kept
    return None


@rule("G_SELECT", first=["G_XOR"])
def negated_condition(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """not c ? x : y = c ? y : x"""
    plain = negated(at, condition)
    return at.emit("G_SELECT", plain, if_clear, if_set, type=at.type, flags=at.flags) if plain else None


@rule("G_SELECT")
def nested_select(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """c ? (c ? x : y) : z = c ? x : z"""
    if (inner := at.match(if_set, "G_SELECT")) and inner[0] == condition:
        return at.select(condition, inner[1], if_clear)
    if (inner := at.match(if_clear, "G_SELECT")) and inner[0] == condition:
        return at.select(condition, if_set, inner[2])
    return None


def _opposite(at: Combiner, condition: str) -> str | None:
    """Not c, if that takes no more instructions."""
    test = comparison(at, condition)
    return test.inverted().emit(at, at.type_of(condition)) if test and at.has_one_use(condition) else None


@rule("G_SELECT", second=CONSTANTS)
def select_of_constants(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """c ? 1 : 0 = zext c, and c ? -1 : 0 = sext c. Where a select branches, also with a shift or an add."""
    high, low = at.constant(if_set), at.constant(if_clear)
    if high is None or low is None or not isinstance(at.type, Scalar) or at.type_of(condition) != Scalar(1):
        return None
    if high == 0 and (opposite := _opposite(at, condition)):
        condition, high, low = opposite, low, 0
    step = (high - low) & at.all_ones
    avoids_branch = at.costs.select_branches
    if step in (1, at.all_ones) and (low == 0 or avoids_branch):
        extended = at.resize(condition, at.width, "G_ZEXT" if step == 1 else "G_SEXT")
        return at.emit("G_ADD", extended, low) if low else extended
    if avoids_branch and low == 0 and is_power_of_two(step):
        return at.emit("G_SHL", at.resize(condition, at.width, "G_ZEXT"), step.bit_length() - 1)
    return None


@rule("G_SELECT")
def select_to_logic(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """c ? true : d = c | freeze d, and c ? d : false = c & freeze d"""
    if at.width != 1 or at.type_of(condition) != at.type:
        return None
    first: str | None = condition
    if if_set == condition or at.constant(if_set) == 1:
        opcode, other = "G_OR", if_clear
    elif if_clear == condition or at.constant(if_clear) == 0:
        opcode, other = "G_AND", if_set
    elif at.constant(if_set) == 0:
        opcode, first, other = "G_AND", _opposite(at, condition), if_clear
    elif at.constant(if_clear) == 1:
        opcode, first, other = "G_OR", _opposite(at, condition), if_set
    else:
        return None
    if first is None:
        return None
    return at.emit(opcode, first, other if is_never_poison(at, other) else at.emit("G_FREEZE", other))


@rule("G_ZEXT", "G_SEXT", "G_TRUNC", "G_ADD", "G_SUB", "G_MUL", "G_AND", "G_OR", "G_XOR", first=["G_SELECT"])
def operation_into_select(at: Combiner, value: str, *others: str) -> str | None:
    """(c ? A : B) op C = c ? A op C : B op C, and likewise for a cast"""
    found = at.match(value, "G_SELECT")
    if found is None or at.is_legalized or not isinstance(at.type, Scalar) or not at.has_one_use(value):
        return None
    if any(at.constant(operand) is None for operand in (*found[1:], *others)):
        return None
    if at.costs.word_bits and at.width > max(at.costs.word_bits, at.width_of(value)):  # it would be two selects
        return None
    if_set, if_clear = (at.emit(at.opcode, arm, *others, type=at.type) for arm in found[1:])
    return at.select(found[0], if_set, if_clear)


def _integer_test(at: Combiner, condition: str) -> Comparison | None:
    """Equal pointers may still point into different objects, so they are left out."""
    test = comparison(at, condition)
    if test is None or test.order == "f" or at.type_of(test.left) != at.type or is_pointer(at, test.left):
        return None
    return test


def _is_same(at: Combiner, first: str, second: str) -> bool:
    return first == second or (at.constant(first) is not None and at.constant(first) == at.constant(second))


def _is_threshold(at: Combiner, test: Comparison, arm: str) -> bool:
    """Whether the comparison changes its answer at `arm`, as x < 5 does at 4 and at 5."""
    limit, value = at.constant(test.right), at.constant(arm)
    if limit is None or value is None:
        return test.right == arm
    if test.order == "s":
        limit, value = signed(limit, at.width), signed(value, at.width)
    return value - limit in (0, -1 if test.outcomes in (BELOW, ABOVE | EQUAL) else 1)


@rule("G_SELECT")
def select_on_equality(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """x == y ? x : y = y"""
    test = _integer_test(at, condition)
    if test is None or test.order:
        return None
    for first, second in ((if_set, if_clear), (if_clear, if_set)):
        if _is_same(at, first, test.left) and _is_same(at, second, test.right):
            return if_clear if test.outcomes == EQUAL else if_set
    return None


@rule("G_SELECT")
def select_to_extreme(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """x < y ? x : y = min(x, y), and likewise for max"""
    found = _integer_test(at, condition)
    if found is None or not found.order or at.width == 1 or not at.has_one_use(condition):
        return None
    for test, chosen, other in ((found, if_set, if_clear), (found.inverted(), if_clear, if_set)):
        if chosen == test.left and _is_threshold(at, test, other):
            return at.emit(f"G_{test.order.upper()}{'MIN' if test.outcomes & BELOW else 'MAX'}", chosen, other)
    return None


def _is_minus(at: Combiner, register: str, value: str) -> bool:
    found = at.match(register, "G_SUB")
    return found is not None and found[1] == value and at.constant(found[0]) == 0


@rule("G_SELECT")
def select_to_abs(at: Combiner, condition: str, if_set: str, if_clear: str) -> str | None:
    """x < 0 ? -x : x = abs x"""
    test = _integer_test(at, condition)
    if test is None or test.order != "s" or at.width == 1:
        return None
    if test.outcomes & ABOVE:
        test, if_set, if_clear = test.inverted(), if_clear, if_set
    at_zero = at.constant(test.right) in (0, 1 if test.outcomes == BELOW else at.all_ones)
    if at_zero and if_clear == test.left and _is_minus(at, if_set, if_clear) and at.has_one_use(if_set):
        return at.emit("G_ABS", if_clear)
    return None


@rule("G_SMAX", commutative=True)
def maximum_to_abs(at: Combiner, value: str, minus: str) -> str | None:
    """max(x, -x) = abs x"""
    return at.emit("G_ABS", value) if _is_minus(at, minus, value) and at.has_one_use(minus) else None


@rule("G_ABS")
def needless_abs(at: Combiner, value: str) -> str | None:
    """abs x = x, if x is not negative or is itself an absolute value; abs(-x) = abs x"""
    if at.match(value, "G_ABS") or bounds(at, value, is_signed=True)[0] >= 0:
        return value
    found = at.match(value, "G_SUB")
    return at.emit("G_ABS", found[1]) if found and at.constant(found[0]) == 0 else None


@rule(*_EXTREMES, commutative=True)
def known_extreme(at: Combiner, value: str, other: str) -> str | None:
    """min(x, y) = x, if x is never above y, or is itself a minimum with y"""
    if other in (at.match(value, at.opcode) or ()):
        return value
    loses = ABOVE if at.opcode.endswith("MIN") else BELOW
    return None if possible_outcomes(at, value, other, at.opcode.startswith("G_S")) & loses else value
