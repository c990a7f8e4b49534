"""Widens and narrows shifts, rotates and funnel shifts, and their amounts."""

from __future__ import annotations

from itertools import pairwise

from mirtool.transform.policy import Action
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.rewrite import Replacement

from .parts import (
    ANY,
    SIGN,
    ZERO,
    as_result,
    joined,
    modulo,
    rebuild,
    resized,
    shifted,
    wanted_width,
    widened,
    words_of,
)
from .site import StepSite, expands

_EXTENSIONS = {"G_SHL": ANY, "G_LSHR": ZERO, "G_ASHR": SIGN}
_FUNNELS = ("G_ROTL", "G_ROTR", "G_FSHL", "G_FSHR")


def _with_new_amount(at: StepSite, *sources: str) -> Replacement:
    *values, amount = sources
    if at.step.action is Action.NARROW:
        if at.width > 1 << wanted_width(at):
            return None
        if at.opcode in _FUNNELS and at.width.bit_count() > 1:
            amount = modulo(at, amount, at.width)
    return rebuild(at, *values, widened(at, amount, ZERO))


@expands(Action.WIDEN, *_EXTENSIONS)
def widen_shift(at: StepSite, value: str, amount: str) -> Replacement:
    if at.step.type_index:
        return _with_new_amount(at, value, amount)
    return as_result(at, at.emit(at.opcode, widened(at, value, _EXTENSIONS[at.opcode]), amount))


@expands(Action.WIDEN, "G_USHLSAT", "G_SSHLSAT")
def widen_saturating_shift(at: StepSite, value: str, amount: str) -> Replacement:
    if at.step.type_index:
        return _with_new_amount(at, value, amount)
    spare = wanted_width(at) - at.width
    at_top = at.emit(at.opcode, at.emit("G_SHL", widened(at, value), spare), amount)
    return as_result(at, at.emit("G_LSHR", at_top, spare))


@expands(Action.WIDEN, *_FUNNELS)
def widen_funnel(at: StepSite, *sources: str) -> Replacement:
    if at.step.type_index:
        return _with_new_amount(at, *sources)
    high, low, amount = sources[0], sources[-2], sources[-1]
    width, leftwards = at.width, at.opcode.endswith("L")
    if (known := at.constant(amount)) is not None:
        if known % width == 0:
            return high if leftwards else low
        up = (known if leftwards else -known) % width
        upper, lower = at.emit("G_SHL", widened(at, high), up), at.emit("G_LSHR", widened(at, low, ZERO), width - up)
        return as_result(at, at.emit("G_OR", upper, lower))
    amount = widened(at, modulo(at, amount, width), ZERO)
    rest = at.emit("G_SUB", width, amount)  # at most the old width, so in range for the new one
    upper = at.emit("G_SHL", widened(at, high), amount if leftwards else rest)
    lower = at.emit("G_LSHR", widened(at, low, ZERO), rest if leftwards else amount)
    return as_result(at, at.emit("G_OR", upper, lower))


@expands(Action.NARROW, "G_USHLSAT", "G_SSHLSAT")
def narrow_saturating_shift(at: StepSite, value: str, amount: str) -> Replacement:
    return _with_new_amount(at, value, amount) if at.step.type_index else None


@expands(Action.NARROW, *_FUNNELS)
def narrow_funnel(at: StepSite, *sources: str) -> Replacement:
    """Two shifts of the whole value, which are narrowed in their turn."""
    if at.step.type_index:
        return _with_new_amount(at, *sources)
    high, low = sources[0], sources[-2]
    width, leftwards = at.width, at.opcode.endswith("L")
    amount = modulo(at, sources[-1], width)
    if (known := at.constant(amount)) is not None:
        if known == 0:
            return high if leftwards else low
        up = known if leftwards else width - known
        return at.emit("G_OR", at.emit("G_SHL", high, up), at.emit("G_LSHR", low, width - up))
    amount = resized(at, amount, max(wanted_width(at), width.bit_length()), ZERO)
    rest = at.emit("G_SUB", width - 1, amount)
    if leftwards:
        return at.emit("G_OR", at.emit("G_SHL", high, amount), at.emit("G_LSHR", at.emit("G_LSHR", low, 1), rest))
    return at.emit("G_OR", at.emit("G_SHL", at.emit("G_SHL", high, 1), rest), at.emit("G_LSHR", low, amount))


@expands(Action.NARROW, *_EXTENSIONS)
def narrow_shift(at: StepSite, value: str, amount: str) -> Replacement:
    """The words are listed in the order in which they leave, so that both directions read alike."""
    if at.step.type_index:
        return _with_new_amount(at, value, amount)
    order = -1 if at.opcode == "G_SHL" else 1
    words = words_of(at, value, _EXTENSIONS[at.opcode])[::order]
    bits = wanted_width(at)
    fill = at.emit("G_ASHR", words[-1], bits - 1) if at.opcode == "G_ASHR" else at.make_constant(0, at.wanted)
    known = at.constant(amount)
    moved = _by_variable(at, words, fill, amount) if known is None else _by_constant(at, words, fill, known)
    return joined(at, moved[::order])


def _directions(at: StepSite) -> tuple[str, str]:
    """How a word's own bits move, and how those from its neighbour do."""
    return ("G_SHL", "G_LSHR") if at.opcode == "G_SHL" else ("G_LSHR", "G_SHL")


def _by_constant(at: StepSite, words: list[str], fill: str, amount: int) -> list[str]:
    bits, (along, against) = wanted_width(at), _directions(at)
    gone, within = divmod(amount, bits)
    kept = words[gone:]
    if within and kept:
        inner = [
            at.emit("G_OR", at.emit(along, word, within), at.emit(against, neighbour, bits - within))
            for word, neighbour in pairwise(kept)
        ]
        kept = [*inner, shifted(at, at.opcode, kept[-1], within)]
    return kept + [fill] * (len(words) - len(kept))


def _by_variable(at: StepSite, words: list[str], fill: str, amount: str) -> list[str]:
    """Shifts by less than a word, then by whole words with a row of selects for each bit of their number."""
    bits, (along, against) = wanted_width(at), _directions(at)
    amount = resized(at, amount, max(bits, at.width.bit_length()), ZERO)
    within = modulo(at, amount, bits)
    if is_power_of_two(bits):
        rest, count, unit = at.emit("G_XOR", within, bits - 1), amount, bits
    else:
        rest, count, unit = at.emit("G_SUB", bits - 1, within), at.emit("G_UDIV", amount, bits), 1
    # The neighbour moves in two steps, since one would be out of range for an amount of zero.
    inner = [
        at.emit("G_OR", at.emit(along, word, within), at.emit(against, at.emit(against, neighbour, 1), rest))
        for word, neighbour in pairwise(words)
    ]
    words = [*inner, at.emit(at.opcode, words[-1], within)]
    step = 1
    while step < len(words):
        if 2 * step >= len(words):  # any higher bit would put the amount out of range
            stays = at.compare("ult", count, step * unit)
        else:
            stays = at.compare("eq", at.emit("G_AND", count, step * unit), 0)
        words = [at.select(stays, *pair) for pair in zip(words, words[step:] + [fill] * step, strict=True)]
        step *= 2
    return words
