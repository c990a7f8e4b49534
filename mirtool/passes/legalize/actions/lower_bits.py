"""Rotates, funnel shifts, bit counts, reversals and bit fields, in terms of each other or of shifts and masks."""

from __future__ import annotations

from mirtool.ir import Imm
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.powers_of_two import is_power_of_two, next_power_of_two
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import modulo

_BYTE = 8
_WIDEST_BYTE_COUNT = 128  # the count of a wider value could overflow a byte


def _repeated(pattern: int, period: int, width: int) -> int:
    return sum(pattern << start for start in range(0, width, period))


def _even_groups(size: int, width: int) -> int:
    """The mask of every other group of `size` bits, from the lowest."""
    return _repeated(ones(size), 2 * size, width)


def _holding_width(at: Site, amount: str, width: int) -> str:
    """The amount, in a type that can also hold the number `width`."""
    return amount if at.width_of(amount) >= width.bit_length() else at.resize(amount, width, "G_ZEXT")


# Rotates and funnel shifts


@expands(Action.LOWER, "G_ROTL", "G_ROTR")
def rotate(at: Site, value: str, amount: str) -> Replacement:
    return funnel_shift(at, value, value, amount)


@expands(Action.LOWER, "G_FSHL", "G_FSHR")
def funnel_shift(at: Site, high: str, low: str, amount: str) -> Replacement:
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


def _legal_funnel(at: Site, is_left: bool, rotates: bool, amount: str) -> str | None:
    side = "L" if is_left else "R"
    opcodes = [f"G_ROT{side}", f"G_FSH{side}"] if rotates else [f"G_FSH{side}"]
    return next((opcode for opcode in opcodes if at.is_legal(opcode, at.type, at.type_of(amount))), None)


def _emit_funnel(at: Site, opcode: str, high: str, low: str, amount: str) -> str:
    return at.emit(opcode, high, amount) if opcode.startswith("G_ROT") else at.emit(opcode, high, low, amount)


def _funnel_by_constant(at: Site, high: str, low: str, amount: str, up: int) -> str:
    down, amount_type = at.width - up, at.type_of(amount)
    for is_left, distance in ((True, up), (False, down)):
        if found := _legal_funnel(at, is_left, at.is_same(high, low), amount):
            return _emit_funnel(at, found, high, low, at.make_constant(distance, amount_type))
    return at.emit("G_OR", at.emit("G_SHL", high, up), at.emit("G_LSHR", low, down))


def _funnel_by_shifts(at: Site, high: str, low: str, amount: str, rest: str) -> str:
    """`amount + rest` is one less than the width, so that no shift is by the whole width."""
    if at.opcode.endswith("L"):
        return at.emit("G_OR", at.emit("G_SHL", high, amount), at.emit("G_LSHR", at.emit("G_LSHR", low, 1), rest))
    return at.emit("G_OR", at.emit("G_SHL", at.emit("G_SHL", high, 1), rest), at.emit("G_LSHR", low, amount))


# Counts


@expands(Action.LOWER, "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")
def count_of_nonzero(at: Site, value: str) -> Replacement:
    return at.emit(at.opcode.removesuffix("_ZERO_UNDEF"), value, type=at.type)


@expands(Action.LOWER, "G_CTLZ", "G_CTTZ")
def count_zeros(at: Site, value: str) -> Replacement:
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
def count_ones(at: Site, value: str) -> Replacement:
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


def _sum_of_bytes(at: Site, value: str) -> str:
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
def reverse(at: Site, value: str) -> Replacement:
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


def _swap_neighbours(at: Site, value: str, size: int) -> str:
    """Exchanges the groups of `size` bits in pairs."""
    if 2 * size == at.width:
        return _funnel_by_constant(at, value, value, value, size)
    mask = at.make_constant(_even_groups(size, at.width), at.type)
    raised = at.emit("G_SHL", at.emit("G_AND", value, mask), size)
    return at.emit("G_OR", raised, at.emit("G_AND", at.emit("G_LSHR", value, size), mask))


# Fields


@expands(Action.LOWER, "G_UBFX", "G_SBFX")
def bit_field(at: Site, value: str, start: str, size: str) -> Replacement:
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
def sign_extend_in_register(at: Site, value: str, size: Imm) -> Replacement:
    return _through_the_top(at, value, 0, size.value)


def _through_the_top(at: Site, value: str, start: int, size: int) -> str:
    """A signed field."""
    if above := at.width - start - size:
        value = at.emit("G_SHL", value, above)
    return at.emit("G_ASHR", value, at.width - size)
