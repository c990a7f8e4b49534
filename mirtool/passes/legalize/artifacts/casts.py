"""Extensions, truncations and bitcasts of what another artifact made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mirtool.ir import Imm, Pointer, Scalar, Type, Vector, element_of
from mirtool.semantics.value import ones, signed
from mirtool.transform.opcodes import EXTENSIONS

from .bits import CASTS, holders, size

if TYPE_CHECKING:
    from mirtool.passes.legalize.site import Site


def can_reinterpret(first: Type, second: Type) -> bool:
    """Between types of one size. A pointer is never made out of bits here, nor taken for them."""
    return first == second or not any(isinstance(element_of(type), Pointer) for type in (first, second))


def reinterpret(at: Site, register: str, type: Type) -> str:
    return register if at.type_of(register) == type else at.emit("G_BITCAST", register, type=type)


def _of_constant(at: Site, source: str) -> str | int | None:
    """Only to a legal type, since an illegal constant is legalized by making a cast of it."""
    if at.is_undefined(source):
        if at.opcode in ("G_ZEXT", "G_SEXT"):
            return 0 if at.is_legal("G_CONSTANT", at.type) else None
        return at.emit("G_IMPLICIT_DEF", type=at.type) if at.is_legal("G_IMPLICIT_DEF", at.type) else None
    if not (isinstance(at.type, Scalar) and isinstance(at.type_of(source), Scalar)):
        return None
    value = at.constant(source)
    if value is None or not at.is_legal("G_CONSTANT", at.type):
        return None
    return value if at.opcode == "G_ZEXT" else signed(value, at.width_of(source))


def extension(at: Site, source: str) -> str | int | None:
    if (found := _of_constant(at, source)) is not None:
        return found
    inner = at.definition(source, *CASTS)
    if inner is None:
        return None
    value, kept = inner.reg(1).name, at.width_of(source)
    if inner.opcode != "G_TRUNC":
        if at.opcode in ("G_ANYEXT", inner.opcode) or inner.opcode == "G_ZEXT":
            return at.resize(value, at.width, inner.opcode)
        if inner.opcode == "G_ANYEXT":  # the bits between may as well be those of the outer extension
            return at.resize(value, at.width, at.opcode) if at.has_one_use(source) else None
        return _masked(at, value, kept, "G_SEXT")
    if at.poison.may_be_in_part_of(value, at.width):  # what the truncation cut off
        value = at.emit("G_FREEZE", value)
    if at.opcode == "G_ANYEXT":
        return at.resize(value, at.width)
    spare = at.width_of(value) - kept
    if at.opcode == "G_ZEXT":
        if at.bits(value).zeros >> kept == ones(spare):
            return at.resize(value, at.width, "G_ZEXT")
        return _masked(at, value, kept, "G_ANYEXT")
    if at.sign_bits(value) > spare:
        return at.resize(value, at.width, "G_SEXT")
    if not at.is_supported("G_SEXT_INREG", at.type):
        return None
    return at.emit("G_SEXT_INREG", at.resize(value, at.width), Imm(kept))


def _masked(at: Site, value: str, kept: int, extend: str) -> str | None:
    if not at.is_supported("G_AND", at.type):
        return None
    return at.emit("G_AND", at.resize(value, at.width, extend), ones(kept))


def truncation(at: Site, source: str) -> str | int | None:
    if (found := _of_constant(at, source)) is not None:
        return found
    if inner := at.definition(source, *CASTS):
        return at.resize(inner.reg(1).name, at.width, inner.opcode if inner.opcode in EXTENSIONS else "G_ANYEXT")
    parts: list[str] | None = at.match(source, "G_MERGE_VALUES")
    if parts is None or not isinstance(at.type_of(parts[0]), Scalar):
        return None
    width = at.width_of(parts[0])
    count = -(-at.width // width)
    if count == len(parts):
        return None
    # An odd merge is legalized as the truncation of a longer one, which must not be undone.
    if count > 1 and at.made_with(source):
        return None
    return at.resize(at.merge(parts[:count], Scalar(count * width)), at.width)


def bitcast(at: Site, source: str) -> str | int | None:
    if at.is_undefined(source):
        return _of_constant(at, source)
    if (same := earlier_register(at, source, 0, at.type)) is not None:
        return same
    inner: list[str] | None = at.match(source, "G_BITCAST")
    if inner is None or not can_reinterpret(at.type_of(inner[0]), at.type):
        return None
    between_vectors = isinstance(at.type, Vector) or isinstance(at.type_of(inner[0]), Vector)
    if not between_vectors or not at.is_legal("G_BITCAST", at.type, at.type_of(inner[0])):
        return None
    return reinterpret(at, inner[0], at.type)


def earlier_register(at: Site, whole: str, start: int, type: Type) -> str | None:
    """A register of the type that already holds just those bits of `whole`."""
    found = [name for name, _ in holders(at, whole, start, at.function.bits(type)) if at.type_of(name) == type]
    return found[-1] if found else None


def extract(at: Site, whole: str, offset: Imm) -> str | None:
    if (same := earlier_register(at, whole, offset.value, at.type)) is not None:
        return same
    found = holders(at, whole, offset.value, at.function.bits(at.type))
    holder, start = min(found, key=lambda place: size(at, place[0]))
    if size(at, holder) == size(at, whole) or not can_reinterpret(at.type_of(holder), at.type):
        return None
    if size(at, holder) == at.function.bits(at.type):
        return reinterpret(at, holder, at.type)
    if at.made_with(whole) or not at.is_supported("G_EXTRACT", at.type, at.type_of(holder)):
        return None
    return at.emit("G_EXTRACT", holder, Imm(start), type=at.type)
