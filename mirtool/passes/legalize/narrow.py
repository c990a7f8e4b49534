"""Narrowing: cut the sources into words of the wanted width, compute word by word, and join the results.

Words are listed lowest first. The bits of the last word beyond the value's width are arbitrary, unless the operation
asks for an extension.
"""

from __future__ import annotations

from functools import reduce
from math import gcd

from mirtool.ir import Imm, Operand, Predicate, Scalar, TypedFloat, TypedInt, Vector
from mirtool.semantics.floats import float_literal
from mirtool.semantics.value import ones
from mirtool.transform.policy import S1, Action
from mirtool.transform.rewrite import Replacement

from .parts import (
    ANY,
    SIGN,
    ZERO,
    as_result,
    field_of,
    joined,
    rebuild,
    rebuild_phi,
    shifted,
    wanted_width,
    widened,
    words_of,
)
from .site import StepSite, expands

_WITH_CARRY = ("G_UADDO", "G_USUBO", "G_UADDE", "G_USUBE", "G_SADDO", "G_SSUBO", "G_SADDE", "G_SSUBE")
_MADE_OF_PIECES = (ANY, ZERO, SIGN, "G_TRUNC", "G_MERGE_VALUES", "G_UNMERGE_VALUES", "G_BITCAST")


# What moves values without computing: constants, PHIs, selects, extensions and truncations


def _offsets(at: StepSite) -> range:
    """Of the result's words."""
    return range(0, at.function.bits(at.type), wanted_width(at))


def _filled(at: StepSite, words: list[str], extension: str) -> str:
    """The result whose low words these are."""
    bits, missing = wanted_width(at), len(_offsets(at)) - len(words)
    if extension == SIGN:
        fill = shifted(at, "G_ASHR", words[-1], bits - 1)
    else:
        fill = at.make_constant(0, at.wanted) if extension == ZERO else at.emit("G_IMPLICIT_DEF", type=at.wanted)
    return joined(at, words + [fill] * missing)


@expands(Action.NARROW, "G_CONSTANT", "G_FCONSTANT")
def constant(at: StepSite, literal: TypedInt | TypedFloat) -> Replacement:
    value = literal.value if isinstance(literal, TypedInt) else float_literal(literal)[0]
    return joined(at, [at.make_constant(value >> offset, at.wanted) for offset in _offsets(at)])


@expands(Action.NARROW, "G_IMPLICIT_DEF")
def undefined(at: StepSite) -> Replacement:
    return joined(at, [at.emit(at.opcode, type=at.wanted)] * len(_offsets(at)))


@expands(Action.NARROW, "G_FREEZE", "G_CONSTANT_FOLD_BARRIER")
def freeze(at: StepSite, value: str) -> Replacement:
    return joined(at, [at.emit(at.opcode, word) for word in words_of(at, value)])


@expands(Action.NARROW, "G_PHI")
def phi(at: StepSite, *incoming: str | Operand) -> Replacement:
    return joined(at, rebuild_phi(at, [at.wanted] * len(_offsets(at)), lambda value: words_of(at, value)))


@expands(Action.NARROW, "G_SELECT")
def select(at: StepSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    if at.step.type_index or isinstance(at.type_of(condition), Vector):
        return None
    pairs = zip(words_of(at, if_set), words_of(at, if_clear), strict=True)
    return joined(at, [at.select(condition, *pair) for pair in pairs])


@expands(Action.NARROW, ANY, ZERO, SIGN)
def extension(at: StepSite, value: str) -> Replacement:
    bits, width = wanted_width(at), at.width_of(value)
    if isinstance(at.type, Vector):
        return None
    if width < bits or width % bits == 0:
        return _filled(at, words_of(at, value, at.opcode), at.opcode)
    # Padding the source would be this very extension again, so it is cut into what it and a word have in common.
    piece = Scalar(gcd(width, bits))
    if not at.is_legal("G_UNMERGE_VALUES", piece, at.type_of(value)) and not at.definition(value, *_MADE_OF_PIECES):
        return None  # legalizing the unmerge would pad the source too
    pieces = at.unmerge(value, piece)
    whole, per_word = width // bits, bits // at.width_of(pieces[0])
    words = [at.merge(pieces[index * per_word :][:per_word], at.wanted) for index in range(whole)]
    top = at.merge(pieces[whole * per_word :], Scalar(width % bits))
    return _filled(at, [*words, at.resize(top, bits, at.opcode)], at.opcode)


@expands(Action.NARROW, "G_TRUNC")
def truncation(at: StepSite, value: str) -> Replacement:
    if isinstance(at.type, Vector):
        return None
    bits, width = wanted_width(at), at.width_of(value)
    if at.width > bits and width == len(_offsets(at)) * bits:  # joining the words would be this truncation again
        bits = gcd(bits, at.width)
        if not at.is_legal("G_MERGE_VALUES", at.type, Scalar(bits)):
            return None
    return joined(at, words_of(at, value, bits=bits))


@expands(Action.NARROW, "G_SEXT_INREG")
def sign_extension(at: StepSite, value: str, kept: Imm) -> Replacement:
    index, sign_position = divmod(kept.value - 1, wanted_width(at))
    words = words_of(at, value)[: index + 1]
    if sign_position + 1 < wanted_width(at):
        words[-1] = at.emit(at.opcode, words[-1], Imm(sign_position + 1))
    return _filled(at, words, SIGN)


# Integer operations


def _fold(at: StepSite, opcode: str, words: list[str]) -> str:
    return reduce(lambda left, right: at.emit(opcode, left, right), words)


def _bitwise(at: StepSite, opcode: str, left: str, right: str) -> str:
    """A wide mask often has whole words of zeros or ones."""
    for value, mask in (left, right), (right, left):
        known = at.constant(mask)
        if known == 0:
            return mask if opcode == "G_AND" else value
        if known == ones(at.width_of(mask)) and opcode != "G_XOR":
            return value if opcode == "G_AND" else mask
    return at.emit(opcode, left, right)


@expands(Action.NARROW, "G_AND", "G_OR", "G_XOR")
def bitwise(at: StepSite, left: str, right: str) -> Replacement:
    pairs = zip(words_of(at, left), words_of(at, right), strict=True)
    return joined(at, [_bitwise(at, at.opcode, *pair) for pair in pairs])


@expands(Action.NARROW, "G_ADD", "G_SUB", *_WITH_CARRY)
def with_carry(at: StepSite, left: str, right: str, *carry_in: str) -> Replacement:
    if at.step.type_index:
        return None
    has_flag, adds = len(at.results) > 1, "ADD" in at.opcode
    is_signed = has_flag and at.opcode.startswith("G_S")
    extension = SIGN if is_signed else ZERO if has_flag else ANY
    flag_type = at.type_of(at.results[1]) if has_flag else S1
    lefts, rights = words_of(at, left, extension), words_of(at, right, extension)
    words, carry = [], list(carry_in)
    for pair in zip(lefts, rights, strict=True):
        opcode = ("G_UADD" if adds else "G_USUB") + ("E" if carry else "O")
        word, *carry = at.emit_many(opcode, [at.wanted, flag_type], *pair, *carry)
        words.append(word)
    value, top = joined(at, words), words[-1]
    if not has_flag:
        return value
    if used := at.width % wanted_width(at):  # the top word holds the exact result
        return value, at.compare("ne", top, at.resize(at.resize(top, used), wanted_width(at), extension), flag_type)
    if not is_signed:
        return value, carry[0]
    other_sign = at.emit("G_XOR", rights[-1], top if adds else lefts[-1])
    return value, at.compare("slt", at.emit("G_AND", at.emit("G_XOR", lefts[-1], top), other_sign), 0, flag_type)


def _product(at: StepSite, lefts: list[str], rights: list[str], count: int) -> list[str]:
    """The low `count` words of the unsigned product, column by column."""
    columns: list[list[str]] = [[] for _ in range(count)]
    for row, left in enumerate(lefts):
        for column, right in enumerate(rights[: count - row], row):
            if at.constant(left) != 0 and at.constant(right) != 0:
                columns[column].append(at.emit("G_MUL", left, right))
                if column + 1 < count:
                    columns[column + 1].append(at.emit("G_UMULH", left, right))
    words = []
    for column, terms in enumerate(columns):
        total = terms[0] if terms else at.make_constant(0, at.wanted)
        carries = []
        for term in terms[1:]:
            if column + 1 == count:
                total = at.emit("G_ADD", total, term)
            else:
                total, carry = at.emit_many("G_UADDO", [at.wanted, S1], total, term)
                carries.append(widened(at, carry, ZERO))
        if carries:
            columns[column + 1].append(_fold(at, "G_ADD", carries))
        words.append(total)
    return words


def _factor(at: StepSite, value: str, extension: str) -> list[str]:
    """Its words, with visible zeros above a zero extension, since they spare whole products."""
    words, bits = words_of(at, value, extension), wanted_width(at)
    if narrow := at.match(value, ZERO):
        used = -(-at.width_of(narrow[0]) // bits)
        words[used:] = [at.make_constant(0, at.wanted)] * (len(words) - used)
    return words


@expands(Action.NARROW, "G_MUL")
def product(at: StepSite, left: str, right: str) -> Replacement:
    lefts = _factor(at, left, ANY)
    return joined(at, _product(at, lefts, _factor(at, right, ANY), len(lefts)))


@expands(Action.NARROW, "G_UMULH", "G_SMULH", "G_UMULO", "G_SMULO")
def whole_product(at: StepSite, left: str, right: str) -> Replacement:
    if at.step.type_index:
        return None
    lefts = _factor(at, left, ZERO)
    words = _product(at, lefts, _factor(at, right, ZERO), 2 * len(lefts))
    high, is_signed = field_of(at, words, at.width, at.type), at.opcode.startswith("G_S")
    if is_signed:  # read as unsigned, a negative factor adds the other one to the high half
        for factor, other in (left, right), (right, left):
            high = at.emit("G_SUB", high, at.emit("G_AND", at.emit("G_ASHR", factor, at.width - 1), other))
    if len(at.results) == 1:
        return high
    low = joined(at, words)
    return low, at.compare(
        "ne", high, at.emit("G_ASHR", low, at.width - 1) if is_signed else 0, at.type_of(at.results[1])
    )


@expands(Action.NARROW, "G_ICMP")
def comparison(at: StepSite, predicate: Predicate, left: str, right: str) -> Replacement:
    if not at.step.type_index:
        return None
    name = predicate.name
    extension = SIGN if name.startswith("s") else ZERO
    pairs = list(zip(words_of(at, left, extension), words_of(at, right, extension), strict=True))
    if name in ("eq", "ne"):
        return at.compare(name, _fold(at, "G_OR", [_bitwise(at, "G_XOR", *pair) for pair in pairs]), 0, at.type)
    # No word is below zero or above all ones, so such low words never decide.
    idle = 0 if name[1:] in ("lt", "ge") else ones(wanted_width(at))
    while len(pairs) > 1 and at.constant(pairs[0][1]) == idle:
        del pairs[0]
    names = ["u" + name[1:]] * (len(pairs) - 1) + [name]
    answer = at.compare(names[0], *pairs[0], at.type)
    for word_name, pair in zip(names[1:], pairs[1:], strict=True):
        answer = at.select(at.compare("eq", *pair), answer, at.compare(word_name, *pair, at.type))
    return answer


@expands(Action.NARROW, "G_UADDSAT", "G_USUBSAT", "G_SADDSAT", "G_SSUBSAT")
def saturating(at: StepSite, left: str, right: str) -> Replacement:
    value, overflow = at.emit_many(at.opcode.replace("SAT", "O"), [at.type, S1], left, right)
    if at.opcode.startswith("G_U"):
        return at.select(overflow, -1 if at.opcode == "G_UADDSAT" else 0, value)
    limit = at.emit("G_XOR", at.emit("G_ASHR", value, at.width - 1), 1 << at.width - 1)
    return at.select(overflow, limit, value)


@expands(Action.NARROW, "G_CTPOP", "G_CTLZ", "G_CTTZ", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")
def bit_count(at: StepSite, value: str) -> Replacement:
    bits, width = wanted_width(at), at.width_of(value)
    if width >> bits:  # a word cannot hold the count
        return None
    if not at.step.type_index:
        return as_result(at, rebuild(at, value, type=at.wanted), ZERO)
    words, padding = words_of(at, value, ZERO), -width % bits
    if at.opcode == "G_CTPOP":
        return as_result(at, _fold(at, "G_ADD", [at.emit(at.opcode, word) for word in words]), ZERO)
    leading = at.opcode.startswith("G_CTLZ")
    if not leading:
        if padding:
            words[-1] = at.emit("G_OR", words[-1], 1 << width % bits)
        words.reverse()
    # From the word that is looked at last to the one that is looked at first.
    starts = [index * bits - padding * leading for index in reversed(range(len(words)))]
    count = at.emit("G_ADD", at.emit(at.opcode, words[0]), starts[0])
    for word, start in zip(words[1:], starts[1:], strict=True):
        own = at.emit("G_CTLZ_ZERO_UNDEF" if leading else "G_CTTZ_ZERO_UNDEF", word)
        count = at.select(at.compare("eq", word, 0), count, at.emit("G_ADD", own, start) if start else own)
    return as_result(at, count, ZERO)


@expands(Action.NARROW, "G_BSWAP", "G_BITREVERSE")
def reversal(at: StepSite, value: str) -> Replacement:
    words = [at.emit(at.opcode, word) for word in reversed(words_of(at, value))]
    return field_of(at, words, -at.width % wanted_width(at), at.type)


@expands(Action.NARROW, "G_UBFX", "G_SBFX")
def bit_field(at: StepSite, value: str, offset: str, size: str) -> Replacement:
    """Only the bounds."""
    if not at.step.type_index or at.width >> wanted_width(at):
        return None
    return rebuild(at, value, widened(at, offset), widened(at, size))
