"""How expansions take values apart and put them together: scalars by words, vectors by elements, lowest first.

All of it is done with artifacts, so that one expansion's cut meets another's join and both vanish.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice

from mirtool.ir import Builder, Operand, Pointer, Scalar, Type, Vector, element_of
from mirtool.semantics.value import signed
from mirtool.transform.emitter import Emitter
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.values import with_width

from .site import StepSite

ANY, ZERO, SIGN = "G_ANYEXT", "G_ZEXT", "G_SEXT"
_WORD = 32


# Scalars


def wanted_width(at: StepSite) -> int:
    return at.function.bits(element_of(at.wanted))


def as_integer(at: StepSite, value: str) -> str:
    type = at.type_of(value)
    if isinstance(element_of(type), Pointer):
        return at.emit("G_PTRTOINT", value, type=with_width(type, at.width_of(value)))
    return value


def resized(at: StepSite, value: str, bits: int, extension: str = ANY) -> str:
    """An integer with elements of `bits`. A constant stays one, so that later steps can see it."""
    value = as_integer(at, value)
    width = at.width_of(value)
    if width != bits and (known := at.constant(value)) is not None:
        keeps_sign = extension == SIGN or (extension == ANY and width > 1)
        return at.make_constant(signed(known, width) if keeps_sign else known, with_width(at.type_of(value), bits))
    return at.resize(value, bits, extension)


def widened(at: StepSite, value: str, extension: str = ANY) -> str:
    return resized(at, value, wanted_width(at), extension)


def as_result(at: StepSite, value: str, extension: str = ANY) -> str:
    """The integer in the type of the first result."""
    value = at.resize(value, at.width, extension)
    return at.emit("G_INTTOPTR", value, type=at.type) if isinstance(element_of(at.type), Pointer) else value


def rebuild(at: StepSite, *sources: str | Operand, type: Type | None = None) -> str:
    """The same operation with the same flags, for sources that mean what the old ones did."""
    return at.emit(at.opcode, *sources, type=type or at.type, flags=at.flags)


def overflow_flag(at: StepSite, predicate: str, left: str, right: str | int) -> str:
    """A comparison in the type of the instruction's second result."""
    return at.compare(predicate, left, right, at.type_of(at.results[1]))


def words_of(at: StepSite, value: str, extension: str = ANY, bits: int | None = None) -> list[str]:
    """Words of `bits`, by default of the wanted width, lowest first. The extension fills up the last."""
    word = Scalar(bits or wanted_width(at))
    value = flattened(at, value)
    width = at.width_of(value)
    padded = width + -width % word.bits
    if (known := at.constant(value)) is not None:
        known = known if extension == ZERO else signed(known, width)
        return [at.make_constant(known >> offset, word) for offset in range(0, padded, word.bits)]
    return at.unmerge(at.resize(value, padded, extension), word)


def flattened(at: StepSite, value: str) -> str:
    """All the bits of any value, as one scalar."""
    value = as_integer(at, value)
    type = at.type_of(value)
    return at.emit("G_BITCAST", value, type=Scalar(at.function.bits(type))) if isinstance(type, Vector) else value


def joined(at: StepSite, words: Sequence[str], type: Type | None = None) -> str:
    """The low bits of the words as a value of `type`, by default the first result's."""
    type = type or at.type
    bits, word_bits = at.function.bits(type), at.width_of(words[0])
    words = words[: -(-bits // word_bits)]
    value = at.resize(at.merge(words, Scalar(len(words) * word_bits)), bits)
    if isinstance(type, Vector):
        value = at.emit("G_BITCAST", value, type=with_width(type, bits // type.count))
    return at.emit("G_INTTOPTR", value, type=type) if isinstance(element_of(type), Pointer) else value


def shifted(at: StepSite, opcode: str, value: str, amount: int) -> str:
    return at.emit(opcode, value, amount) if amount else value


def word_at(at: StepSite, words: Sequence[str], offset: int, needed: int) -> str:
    """A word whose low `needed` bits are those from `offset` on."""
    bits = at.width_of(words[0])
    index, within = divmod(offset, bits)
    low = shifted(at, "G_LSHR", words[index], within)
    if within + needed <= bits:
        return low
    return at.emit("G_OR", low, at.emit("G_SHL", words[index + 1], bits - within))


def field_of(at: StepSite, words: Sequence[str], offset: int, type: Type) -> str:
    bits, size = at.width_of(words[0]), at.function.bits(type)
    return joined(
        at, [word_at(at, words, offset + done, min(bits, size - done)) for done in range(0, size, bits)], type
    )


def modulo(at: StepSite, amount: str, width: int) -> str:
    """A shift amount reduced by a width, perhaps in a narrower type."""
    if width >> at.width_of(amount):
        return amount
    if (known := at.constant(amount)) is not None:
        return at.make_constant(known % width, at.type_of(amount))
    if is_power_of_two(width):
        return at.emit("G_AND", amount, width - 1)
    if at.width_of(amount) <= 2 * _WORD or width >> _WORD // 2 or not isinstance(at.type_of(amount), Scalar):
        return at.emit("G_UREM", amount, width)
    # Horner's rule over the words, since not every target can divide what is wider than two.
    rest, *lower = (at.emit("G_UREM", word, width) for word in reversed(words_of(at, amount, ZERO, _WORD)))
    for word in lower:
        rest = at.emit("G_UREM", at.emit("G_ADD", at.emit("G_MUL", rest, (1 << _WORD) % width), word), width)
    return rest


def rebuild_phi(at: StepSite, types: Sequence[Type], convert: Callable[[str], Sequence[str]]) -> list[str]:
    """A PHI of each type, for the values that `convert` builds in each predecessor. Building goes on after the PHIs."""
    inst = at.inst
    converted: dict[int, Sequence[str]] = {}
    for value, block in inst.incoming:
        if block.number not in converted:
            at.builder = Builder(block, block.first_terminator, inst)
            converted[block.number] = convert(value.name)
    at.builder = Builder.before(inst)
    phis = []
    for index, type in enumerate(types):
        pairs = [(converted[block.number][index], block.ref) for _, block in inst.incoming]
        phis.append(at.emit(at.opcode, *(operand for pair in pairs for operand in pair), type=type))
    following = at.after_phis(inst)
    while following is not None and following.opcode == "EH_LABEL":
        following = following.next
    at.builder = Builder(inst.block, following, inst)
    return phis


# Vectors, and a value seen as another type of the same width


def count_of(type: Type) -> int:
    return type.count if isinstance(type, Vector) else 1


def with_count(type: Type, count: int) -> Type:
    """A single element is no vector."""
    return Vector(count, element_of(type)) if count > 1 else element_of(type)


def is_scalable(type: Type) -> bool:
    return isinstance(type, Vector) and type.scalable


def portions(total: int, size: int) -> list[int]:
    """As many of `size` as fit, then what is left over."""
    return [min(size, total - start) for start in range(0, total, size)]


def undefined(at: Emitter, type: Type) -> str:
    return at.emit("G_IMPLICIT_DEF", type=type)


def elements_of(at: Emitter, value: str) -> list[str]:
    return at.unmerge(value, element_of(at.type_of(value)))


def cut(at: Emitter, vector: str, counts: Sequence[int]) -> list[str]:
    """Consecutive parts with these numbers of elements, from the first element on."""
    type = at.type_of(vector)
    if len(set(counts)) == 1 and count_of(type) % counts[0] == 0:
        return at.unmerge(vector, with_count(type, counts[0]))[: len(counts)]
    elements = iter(elements_of(at, vector))
    return [at.merge(list(islice(elements, count)), with_count(type, count)) for count in counts]


def join(at: Emitter, parts: Sequence[str]) -> str:
    """The inverse of `cut`."""
    types = [at.type_of(part) for part in parts]
    if len(set(types)) > 1:
        parts = [element for part in parts for element in elements_of(at, part)]
    return at.merge(parts, with_count(types[0], sum(map(count_of, types))))


def pad(at: Emitter, vector: str, count: int, repeat: bool = False) -> str:
    """The new elements are undefined, or with `repeat` copies of old ones."""
    type = at.type_of(vector)
    parts = [vector] if count % count_of(type) == 0 else elements_of(at, vector)
    filler = parts[-1] if repeat else undefined(at, at.type_of(parts[-1]))
    missing = (count - count_of(type)) // count_of(at.type_of(filler))
    return join(at, parts + [filler] * missing)


def unpad(at: Emitter, vector: str, count: int) -> str:
    return cut(at, vector, [count])[0]


def reinterpret(at: Emitter, value: str, type: Type) -> str:
    """The same bits. `G_BITCAST` does not take pointers, so they go through integers."""
    if at.type_of(value) == type:
        return value
    if isinstance(element_of(at.type_of(value)), Pointer):
        value = at.emit("G_PTRTOINT", value, type=with_width(at.type_of(value), at.width_of(value)))
    if isinstance(element := element_of(type), Pointer):
        integers = reinterpret(at, value, with_width(type, at.function.bits(element)))
        return at.emit("G_INTTOPTR", integers, type=type)
    return value if at.type_of(value) == type else at.emit("G_BITCAST", value, type=type)


def as_scalar(at: Emitter, value: str) -> str:
    return reinterpret(at, value, Scalar(at.function.bits(at.type_of(value))))


def as_word(at: Emitter, value: str) -> str:
    """`as_integer`, for shifting or masking."""
    return as_scalar(at, at.as_one_word(value))


def pack(at: Emitter, parts: Sequence[str]) -> str:
    """One integer with the bits of all parts, lowest first, made by shifts. Poison in one part does not spread."""
    size = at.function.bits(at.type_of(parts[0]))
    frozen = [as_scalar(at, at.frozen(part)) for part in parts]
    packed, *higher = (at.resize(part, size * len(parts), "G_ZEXT") for part in frozen)
    for number, part in enumerate(higher, 1):
        packed = at.emit("G_OR", packed, at.emit("G_SHL", part, number * size))
    return packed


def field(at: Emitter, integer: str, offset: int, type: Type) -> str:
    """The value of `type` that starts at a bit of an integer."""
    shifted = at.emit("G_LSHR", integer, offset) if offset else integer
    return reinterpret(at, at.resize(shifted, at.function.bits(type)), type)
