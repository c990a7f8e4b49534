"""Extensions, truncations, assertions, freezes and pointer casts."""

from __future__ import annotations

from mirtool.ir import Imm, Scalar, Vector
from mirtool.semantics.value import ones
from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import EXTENSIONS, UNDEFINED
from mirtool.transform.rewrite import rule

from .facts import has_flag, is_never_poison

_CARRY_UPWARDS = ("G_ADD", "G_SUB", "G_MUL", "G_AND", "G_OR", "G_XOR")  # low bits depend on low bits alone
_MAY_KEEP_LOW_BITS = ("G_SEXT_INREG", "G_AND", "G_OR", "G_XOR", "G_ADD")
_NARROW_TYPES = (Scalar(8), Scalar(16), Scalar(32), Scalar(64))
_NARROWING_DEPTH = 3


def _extension(at: Combiner, register: str) -> tuple[str, str] | None:
    """The opcode and the source. A second `G_ANYEXT` may choose other bits, so the first must have no other reader."""
    inst = at.definition(register, *EXTENSIONS)
    if inst is None or (inst.opcode == "G_ANYEXT" and not at.has_one_use(register)):
        return None
    return inst.opcode, inst.reg(1).name


@rule(*EXTENSIONS, "G_TRUNC", "G_SEXT_INREG", first=UNDEFINED)
def cast_of_undefined(at: Combiner, value: str, *_: Imm) -> str | int | None:
    """anyext undef = trunc undef = undef; where the high bits depend on the low ones, zero will do"""
    if not at.is_undefined(value):
        return None
    return at.emit("G_IMPLICIT_DEF", type=at.type) if at.opcode in ("G_ANYEXT", "G_TRUNC") else 0


@rule(*EXTENSIONS, first=EXTENSIONS)
def extension_chain(at: Combiner, value: str) -> str | None:
    """ext(ext x) = ext x, unless zeros go above copies of the sign"""
    found = _extension(at, value)
    if found is None:
        return None
    inner, source = found
    if (at.opcode, inner) == ("G_ZEXT", "G_SEXT"):
        return None
    return at.resize(source, at.width, at.opcode if inner == "G_ANYEXT" else inner)


@rule(*EXTENSIONS, first=["G_TRUNC"])
def extension_restores(at: Combiner, value: str) -> str | None:
    """ext(trunc x) = x, resized, if the extension gives back the bits that were cut off"""
    found = at.match(value, "G_TRUNC")
    if found is None:
        return None
    source, kept = found[0], at.width_of(value)
    if at.opcode == "G_ZEXT" and not has_flag(at, value, "nuw") and at.bits(source).possible >> kept:
        return None
    if at.opcode == "G_SEXT" and not has_flag(at, value, "nsw") and at.sign_bits(source) <= at.width_of(source) - kept:
        return None
    return at.resize(source, at.width, at.opcode)


@rule("G_ZEXT", "G_SEXT", first=["G_TRUNC"])
def extension_in_place(at: Combiner, value: str) -> str | None:
    """zext(trunc x) = x & mask, and sext(trunc x) = sext_inreg x"""
    found = at.match(value, "G_TRUNC")
    if not found or at.type_of(found[0]) != at.type or isinstance(at.type, Vector) or not at.has_one_use(value):
        return None
    if at.opcode == "G_ZEXT":
        return at.emit("G_AND", found[0], ones(at.width_of(value)))
    return at.emit("G_SEXT_INREG", found[0], Imm(at.width_of(value)))


@rule("G_ZEXT", "G_ANYEXT", first=["G_AND"])
def extension_of_mask(at: Combiner, value: str) -> str | None:
    """zext(trunc x & C) = x & zext C"""
    masked = at.match(value, "G_AND")
    if not masked or not at.has_one_use(value) or (mask := at.constant(masked[1])) is None:
        return None
    found = at.match(masked[0], "G_TRUNC")
    return at.emit("G_AND", found[0], mask) if found and at.type_of(found[0]) == at.type else None


@rule("G_AND", first=EXTENSIONS)
def mask_of_extension(at: Combiner, value: str, mask: str) -> str | None:
    """ext x & (the bits of x) = zext x"""
    found = _extension(at, value)
    if found is None or at.constant(mask) != ones(at.width_of(found[1])) or not at.has_one_use(value):
        return None
    return at.resize(found[1], at.width, "G_ZEXT")


@rule("G_TRUNC", first=["G_TRUNC", *EXTENSIONS])
def truncation_chain(at: Combiner, value: str) -> str | None:
    """trunc(trunc x) = trunc x, and trunc(ext x) = x, resized"""
    inner = at.match(value, "G_TRUNC", *EXTENSIONS)
    if inner and at.width_of(inner[0]) >= at.width:
        return at.resize(inner[0], at.width)
    found = _extension(at, value)
    return at.resize(found[1], at.width, found[0]) if found else None


@rule("G_AND", "G_OR", "G_XOR", first=["G_TRUNC"])
def logic_of_truncations(at: Combiner, left: str, right: str) -> str | None:
    """trunc x op trunc y = trunc(x op y), if that is one register wide"""
    first, second = at.match(left, "G_TRUNC"), at.match(right, "G_TRUNC")
    if not (first and second and at.has_one_use(left) and at.has_one_use(right)):
        return None
    wide = at.type_of(first[0])
    if wide != at.type_of(second[0]) or at.width_of(first[0]) > (at.costs.word_bits or 64):
        return None
    return at.resize(at.emit(at.opcode, first[0], second[0]), at.width)


def _with_same_low_bits(at: Combiner, value: str, bits: int) -> str | None:
    """The operand of the operation that made `value`, if that left the low bits alone."""
    inst = at.definition(value, *_MAY_KEEP_LOW_BITS)
    if inst is None:
        return None
    if isinstance(kept := inst.operands[2], Imm):
        return inst.reg(1).name if kept.value >= bits else None
    constant, neutral = at.constant(inst.reg(2).name), ones(bits) if inst.opcode == "G_AND" else 0
    return inst.reg(1).name if constant is not None and constant & ones(bits) == neutral else None


@rule("G_TRUNC", "G_SEXT_INREG", first=_MAY_KEEP_LOW_BITS)
def unread_high_bits(at: Combiner, value: str, *bits: Imm) -> str | None:
    """trunc(op x) = trunc x, if op changes only bits that are cut off; likewise under sext_inreg"""
    source = _with_same_low_bits(at, value, bits[0].value if bits else at.width)
    if source is None or not at.has_one_use(value):
        return None
    return at.emit(at.opcode, source, *bits, type=at.type)


def _narrowable(at: Combiner, value: str, depth: int) -> tuple[str, str, str] | None:
    inst = at.definition(value, "G_SHL", *_CARRY_UPWARDS)
    if inst is None or not depth or not at.has_one_use(value):
        return None
    left, right = inst.reg(1).name, inst.reg(2).name
    if inst.opcode == "G_SHL" and ((amount := at.constant(right)) is None or amount >= at.width):
        return None
    return None if left == right else (inst.opcode, left, right)


def _leaves(at: Combiner, value: str, depth: int) -> list[str]:
    """What a tree of operations reads, other than constants."""
    if found := _narrowable(at, value, depth):
        return [leaf for operand in found[1:] for leaf in _leaves(at, operand, depth - 1)]
    return [] if at.constant(value) is not None else [value]


def _narrowed(at: Combiner, value: str, depth: int) -> str:
    if found := _narrowable(at, value, depth):
        return at.emit(found[0], *(_narrowed(at, operand, depth - 1) for operand in found[1:]))
    if (constant := at.constant(value)) is not None:
        return at.make_constant(constant, at.type)
    shorter = truncation_chain(at, value)
    return shorter if isinstance(shorter, str) else at.resize(value, at.width)


@rule("G_TRUNC", first=["G_SHL", *_CARRY_UPWARDS])
def narrow_operation(at: Combiner, value: str) -> str | None:
    """trunc(ext x op y) = x op trunc y"""
    if at.type not in _NARROW_TYPES or not _narrowable(at, value, _NARROWING_DEPTH):
        return None
    leaves = _leaves(at, value, _NARROWING_DEPTH)
    extended = [(leaf, found[0]) for leaf in leaves if (found := at.match(leaf, *EXTENSIONS))]
    free = sum(at.width_of(source) == at.width or at.has_one_use(leaf) for leaf, source in extended)
    halves_registers = at.width <= at.costs.word_bits < at.width_of(value)
    if len(leaves) - free > 1 or not (free or halves_registers):
        return None
    return _narrowed(at, value, _NARROWING_DEPTH)


@rule("G_SEXT_INREG", "G_ASSERT_SEXT")
def already_sign_extended(at: Combiner, value: str, bits: Imm) -> str | None:
    """sext_inreg x = x, if x has that many sign bits"""
    return value if at.sign_bits(value) > at.width - bits.value else None


@rule("G_ASSERT_ZEXT")
def already_zero_extended(at: Combiner, value: str, bits: Imm) -> str | None:
    """An assertion of zeros that are known says nothing."""
    return None if at.bits(value).possible >> bits.value else value


@rule("G_SEXT_INREG")
def sign_of_extension(at: Combiner, value: str, bits: Imm) -> str | None:
    """sext_inreg(ext x, the width of x) = sext x"""
    found = at.match(value, *EXTENSIONS)
    return at.resize(found[0], at.width, "G_SEXT") if found and at.width_of(found[0]) == bits.value else None


@rule("G_FREEZE")
def needless_freeze(at: Combiner, value: str) -> str | None:
    """freeze x = x, if x is neither poison nor undefined"""
    return value if is_never_poison(at, value) else None


@rule("G_FREEZE")
def freeze_before_cast(at: Combiner, value: str) -> str | None:
    """freeze(trunc x) = trunc(freeze x), and likewise for zext and sext, so that the cast meets its readers"""
    inst = at.definition(value, "G_TRUNC", "G_ZEXT", "G_SEXT")
    if inst is None or at.is_legalized or not at.has_one_use(value):
        return None
    return at.resize(at.emit("G_FREEZE", inst.reg(1).name), at.width, inst.opcode)


@rule("G_INTTOPTR", "G_PTRTOINT", first=["G_INTTOPTR", "G_PTRTOINT"])
def pointer_round_trip(at: Combiner, value: str) -> str | None:
    """A cast there and back, through a type that loses no bits, is its source."""
    found = at.match(value, "G_INTTOPTR", "G_PTRTOINT")
    if found is None or at.width_of(value) < min(at.width, at.width_of(found[0])):
        return None
    source: str = found[0]
    if at.opcode == "G_PTRTOINT":
        return at.resize(source, at.width, "G_ZEXT")
    return source if at.type_of(source) == at.type else None
