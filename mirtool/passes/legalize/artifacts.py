"""The artifact combiner.

An artifact is an extension, truncation, bitcast, merge, unmerge or extract: it only moves bits between types. Each step
leaves artifacts around its new code, to meet the old types. Once the neighbours have taken their steps too, most
artifacts meet another that undoes them, and the illegal type between the two is gone. Parts are listed lowest first.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from mirtool.ir import NO_BANK, Imm, Instruction, Pointer, Scalar, Type, TypedInt, Vector, element_of
from mirtool.semantics.generic.operands import true_value
from mirtool.semantics.value import ones, signed
from mirtool.transform.opcodes import EXTENSIONS, JOINS
from mirtool.transform.rewrite import Replacement, rule
from mirtool.transform.values import results, sources, with_width

from .parts import reinterpret
from .site import ARTIFACTS, CASTS, StepSite, holders, is_scalable, size
from .vectors import lower_concat

_SEEN_THROUGH = (*ARTIFACTS, "G_INSERT", "G_CONSTANT", "G_IMPLICIT_DEF", "G_BUILD_VECTOR_TRUNC")
_MAKES_EXTENDED = {
    **dict.fromkeys(["G_ICMP", "G_FCMP", "G_ZEXTLOAD", "G_ASSERT_ZEXT"], "G_ZEXT"),
    **dict.fromkeys(["G_SEXT_INREG", "G_SEXTLOAD", "G_ASSERT_SEXT"], "G_SEXT"),
}

# Extensions, truncations and bitcasts of what another artifact made


def can_reinterpret(first: Type, second: Type) -> bool:
    """Between types of one size. A pointer is never made out of bits here, nor taken for them."""
    return first == second or not any(isinstance(element_of(type), Pointer) for type in (first, second))


def _of_constant(at: StepSite, source: str) -> str | int | None:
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


def extended_constant(at: StepSite, narrow: str, bits: int, extension: str) -> str | None:
    """A legal constant, in the place of the extension of a scalar one."""
    inst = at.definition(narrow, "G_CONSTANT")
    if inst is None or not isinstance(literal := inst.operands[1], TypedInt):
        return None
    if not isinstance(at.type_of(narrow), Scalar) or not at.is_legal("G_CONSTANT", Scalar(bits)):
        return None
    value = literal.value & ones(width := at.width_of(narrow))
    return at.make_constant(value if extension == "G_ZEXT" else signed(value, width), Scalar(bits))


def untruncated(at: StepSite, narrow: str, bits: int, extension: str) -> str | None:
    """The scalar that `narrow` was cut from, if it is plainly just what extending that to `bits` would give."""
    cut = at.definition(narrow, "G_TRUNC")
    if cut is None:
        return None
    value = cut.reg(1).name
    type = at.type_of(value)
    if not isinstance(type, Scalar) or type.bits != bits or at.registers.classes[value] != NO_BANK:
        return None
    if extension != "G_ANYEXT" and not _is_made_extended(at, value, at.width_of(narrow), extension):
        return None
    return None if at.poison.may_be_in_part_of(value, bits) else value


def _is_made_extended(at: StepSite, value: str, kept: int, extension: str) -> bool:
    """Whether the opcode that makes the scalar says by itself that it is its low `kept` bits, so extended."""
    inst = at.definition(value, *_MAKES_EXTENDED)
    if inst is None:
        return False
    if inst.info.may_load:
        stored = inst.memory[0].type if len(inst.memory) == 1 else None
        bits = stored.bits if isinstance(stored, Scalar) else None
    elif inst.opcode in ("G_ICMP", "G_FCMP"):
        bits = 1 if true_value(at.machine.arch, in_vector=False) == 1 else None
    else:
        bits = amount.value if isinstance(amount := inst.operands[-1], Imm) else None
    if bits is None or not 0 < bits <= kept:
        return False
    made = _MAKES_EXTENDED[inst.opcode]
    return made == extension or (made == "G_ZEXT" and bits < kept)


@rule(*EXTENSIONS)
def extension(at: StepSite, source: str) -> str | int | None:
    if same := untruncated(at, source, at.width, at.opcode):
        return same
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


def _masked(at: StepSite, value: str, kept: int, extend: str) -> str | None:
    if not at.is_supported("G_AND", at.type):
        return None
    return at.emit("G_AND", at.resize(value, at.width, extend), ones(kept))


@rule("G_TRUNC")
def truncation(at: StepSite, source: str) -> str | int | None:
    if at.definition(source, *_SEEN_THROUGH) is None:
        return None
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


@rule("G_BITCAST")
def bitcast(at: StepSite, source: str) -> str | int | None:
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


def earlier_register(at: StepSite, whole: str, start: int, type: Type) -> str | None:
    """A register of the type that already holds just those bits of `whole`."""
    found = [name for name, _ in holders(at, whole, start, at.function.bits(type)) if at.type_of(name) == type]
    return found[-1] if found else None


@rule("G_EXTRACT")
def extract(at: StepSite, whole: str, offset: Imm) -> str | None:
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


# Unmerges of what was joined, and joins of what was unmerged


@rule("G_UNMERGE_VALUES")
def unmerge(at: StepSite, whole: str) -> Sequence[str | int] | None:
    inner = at.definition(whole)
    if inner is None or is_scalable(at, whole):
        return None
    if inner.opcode == "G_IMPLICIT_DEF":
        return [at.emit("G_IMPLICIT_DEF", type=at.type)] * len(at.results)
    if inner.opcode in JOINS:
        return _regroup(at, sources(inner))
    if inner.opcode == "G_BUILD_VECTOR_TRUNC" and at.type == element_of(at.type_of(whole)):
        return [at.resize(part, at.width) for part in sources(inner)]
    are_scalars = isinstance(at.type, Scalar) and isinstance(at.type_of(whole), Scalar)
    if are_scalars and (value := at.constant(whole)) is not None:
        return [value >> index * at.width for index in range(len(at.results))]
    step = size(at, at.results[0])
    known = [earlier_register(at, whole, index * step, at.type) for index in range(len(at.results))]
    if all(known):
        return list(filter(None, known))
    if at.made_with(whole):
        return None
    if inner.opcode in CASTS:
        return _of_vector_cast(at, inner) if isinstance(at.type_of(whole), Vector) else _of_scalar_cast(at, inner)
    if inner.opcode == "G_BITCAST":
        return _of_bitcast(at, inner.reg(1).name)
    return None


def _of_bitcast(at: StepSite, source: str) -> Sequence[str] | None:
    parts = at.match(source, *JOINS)
    # Smaller parts would have to be joined anew, by shifts where the target has the first join at no cost.
    if parts is None or (size(at, parts[0]) < size(at, at.results[0]) and at.is_legal_definition(source)):
        return None
    return _regroup(at, parts)


def _regroup(at: StepSite, parts: list[str]) -> Sequence[str] | None:
    """Cuts the parts into the largest pieces that they share with the results, and joins those."""
    part, wanted = at.type_of(parts[0]), at.type
    if part == wanted:
        return parts
    common = gcd(at.function.bits(part), at.function.bits(wanted))
    cut, joined = _piece_of(at, part, common), _piece_of(at, wanted, common)
    if cut is None or joined is None or not can_reinterpret(cut, joined):
        return None
    pieces = [reinterpret(at, piece, joined) for source in parts for piece in at.unmerge(source, cut)]
    count = len(pieces) // len(at.results)
    return [at.merge(pieces[start : start + count], wanted) for start in range(0, len(pieces), count)]


def _piece_of(at: StepSite, type: Type, bits: int) -> Type | None:
    """The type of so many bits of a value, if they are whole elements or a part of a scalar."""
    if at.function.bits(type) == bits:
        return type
    if not isinstance(type, Vector):
        return Scalar(bits)
    count, rest = divmod(bits, at.function.bits(type.element))
    return None if rest else Vector(count, type.element) if count > 1 else type.element


def _of_vector_cast(at: StepSite, cast: Instruction) -> Sequence[str] | None:
    source = cast.reg(1).name
    if element_of(at.type) != element_of(at.type_of(cast.reg(0).name)):
        return None
    parts = at.unmerge(source, with_width(at.type, at.width_of(source)))
    return [at.emit(cast.opcode, part, type=at.type) for part in parts]


def _of_scalar_cast(at: StepSite, cast: Instruction) -> Sequence[str | int] | None:
    source, count = cast.reg(1).name, len(at.results)
    if not (isinstance(at.type, Scalar) and isinstance(at.type_of(source), Scalar)):
        return None
    if at.width_of(source) < at.width:
        low = [at.resize(source, at.width, cast.opcode)]
    elif at.width_of(source) % at.width == 0:
        low = at.unmerge(source, at.type)[:count]
    else:
        return None
    if len(low) == count:
        return low
    if cast.opcode == "G_SEXT":
        high = at.emit("G_ASHR", low[-1], at.width - 1)
    else:
        high = at.make_constant(0, at.type) if cast.opcode == "G_ZEXT" else at.emit("G_IMPLICIT_DEF", type=at.type)
    return [*low, *[high] * (count - len(low))]


@rule(*JOINS)
def join(at: StepSite, *parts: str) -> Replacement:
    if all(map(at.is_undefined, parts)) and at.is_legal("G_IMPLICIT_DEF", at.type):
        return at.emit("G_IMPLICIT_DEF", type=at.type)
    found = _join_of_unmerge(at, parts)
    if found is None and at.opcode == "G_CONCAT_VECTORS" and not is_scalable(at, parts[0]):
        # This lets the vectors of an odd length that were only made to be concatenated vanish.
        return None if at.is_supported(at.opcode, at.type, at.type_of(parts[0])) else lower_concat(at, *parts)
    return found


def _join_of_unmerge(at: StepSite, parts: Sequence[str]) -> str | None:
    first = at.definition(parts[0], "G_UNMERGE_VALUES")
    if first is None:
        return None
    whole, pieces, origins = first.reg(-1).name, results(first), [at.origin(part) for part in parts]
    type = at.type_of(whole)
    if pieces == origins and type == at.type:
        return whole
    if at.made_with(parts[0]) or is_scalable(at, whole):
        return None
    if len(pieces) > len(parts):
        index, rest = divmod(pieces.index(origins[0]), len(parts))
        if rest or len(pieces) % len(parts) or pieces[index * len(parts) :][: len(parts)] != origins:
            return None
        if _is_made_of(type, at.type) and at.is_legal("G_UNMERGE_VALUES", at.type, type):
            return at.unmerge(whole, at.type)[index]
        return None
    return _join_of_wholes(at, origins, type, len(pieces))


def _join_of_wholes(at: StepSite, parts: list[str], type: Type, count: int) -> str | None:
    """join(unmerge a, unmerge b) = join(a, b)"""
    wholes = []
    for start in range(0, len(parts), count):
        cut = at.definition(parts[start], "G_UNMERGE_VALUES")
        if cut is None or results(cut) != parts[start : start + count] or at.type_of(cut.reg(-1).name) != type:
            return None
        wholes.append(cut.reg(-1).name)
    if len(wholes) == 1:
        fits = can_reinterpret(type, at.type) and at.is_legal("G_BITCAST", at.type, type)
        # llc's combiner would make a merge of a vector's elements into a COPY between the two types.
        pays = at.opcode == "G_MERGE_VALUES" or not at.is_legal_definition(at.results[0])
        return reinterpret(at, wholes[0], at.type) if fits and pays else None
    opcode = "G_CONCAT_VECTORS" if isinstance(type, Vector) else at.opcode
    return at.merge(wholes, at.type) if _is_made_of(at.type, type) and at.is_legal(opcode, at.type, type) else None


def _is_made_of(whole: Type, part: Type) -> bool:
    return whole.element == element_of(part) if isinstance(whole, Vector) else isinstance(part, Scalar)
