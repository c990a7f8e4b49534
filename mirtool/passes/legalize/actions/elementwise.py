"""Fewer elements, more elements or another type, for the opcodes that treat each element alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mirtool.ir import Operand, Vector, element_of
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement

from ..registry import expands
from ..site import Site
from .scalar_parts import rebuild_phi
from .shapes import count_of, cut, is_scalable, join, pad, portions, reinterpret, unpad, with_count


def _opcodes(names: str) -> tuple[str, ...]:
    return tuple(f"G_{name}" for name in names.split())


# An undefined element could make these trap.
_TRAPPING = _opcodes("""
    SDIV UDIV SREM UREM SDIVREM UDIVREM SDIVFIX UDIVFIX SDIVFIXSAT UDIVFIXSAT
    STRICT_FADD STRICT_FSUB STRICT_FMUL STRICT_FDIV STRICT_FREM STRICT_FMA STRICT_FSQRT STRICT_FLDEXP
""")
_LOGIC = _opcodes("AND OR XOR")
_BITWISE = (*_LOGIC, *_opcodes("IMPLICIT_DEF FREEZE CONSTANT_FOLD_BARRIER"))
_INTEGER = _opcodes("""
    ADD SUB MUL UMULH SMULH SMIN SMAX UMIN UMAX ABS ABDS ABDU UAVGFLOOR UAVGCEIL SAVGFLOOR SAVGCEIL
    SHL LSHR ASHR ROTL ROTR FSHL FSHR CTLZ CTLZ_ZERO_UNDEF CTTZ CTTZ_ZERO_UNDEF CTPOP BSWAP BITREVERSE
    UADDO UADDE USUBO USUBE SADDO SADDE SSUBO SSUBE UMULO SMULO UADDSAT SADDSAT USUBSAT SSUBSAT USHLSAT SSHLSAT
    SMULFIX UMULFIX SMULFIXSAT UMULFIXSAT ICMP SCMP UCMP SELECT PTR_ADD PTRMASK
""")
_FLOAT = _opcodes("""
    FADD FSUB FMUL FDIV FREM FMA FMAD FSQRT FNEG FABS FCOPYSIGN FCANONICALIZE FCMP IS_FPCLASS FLDEXP FFREXP FMODF
    FMINNUM FMAXNUM FMINNUM_IEEE FMAXNUM_IEEE FMINIMUM FMAXIMUM FMINIMUMNUM FMAXIMUMNUM
    FFLOOR FCEIL FRINT FNEARBYINT INTRINSIC_ROUND INTRINSIC_ROUNDEVEN INTRINSIC_TRUNC
    FPOW FPOWI FEXP FEXP2 FEXP10 FLOG FLOG2 FLOG10 FSIN FCOS FSINCOS FTAN FASIN FACOS FATAN FATAN2 FSINH FCOSH FTANH
""")
_CASTS = _opcodes("""
    TRUNC TRUNC_SSAT_S TRUNC_SSAT_U TRUNC_USAT_U ZEXT SEXT ANYEXT SEXT_INREG PTRTOINT INTTOPTR ADDRSPACE_CAST
    FPEXT FPTRUNC INTRINSIC_FPTRUNC_ROUND SITOFP UITOFP FPTOSI FPTOUI FPTOSI_SAT FPTOUI_SAT
    INTRINSIC_LRINT INTRINSIC_LLRINT LROUND LLROUND
""")
_ELEMENTWISE = (*_TRAPPING, *_BITWISE, *_INTEGER, *_FLOAT, *_CASTS)


def _map_vectors(
    at: Site, sources: Sequence[str | Operand], change: Callable[[str], list[str]], copies: int
) -> list[list[str | Operand]]:
    """The sources of each new instruction. What is no vector, such as a predicate, goes to them all."""
    vectors = (each for each in sources if isinstance(each, str) and isinstance(at.type_of(each), Vector))
    changed: dict[str | Operand, list[str]] = {vector: change(vector) for vector in dict.fromkeys(vectors)}
    return [[changed[each][number] if each in changed else each for each in sources] for number in range(copies)]


def _emit_with_count(at: Site, count: int, sources: Sequence[str | Operand]) -> list[str]:
    types = [with_count(at.type_of(result), count) for result in at.results]
    return at.emit_many(at.opcode, types, *sources, flags=at.flags)


@expands(Action.SPLIT, *_ELEMENTWISE)
def split(at: Site, *sources: str | Operand) -> Replacement:
    return None if is_scalable(at.type) else in_parts(at, count_of(at.wanted), sources)


def in_parts(at: Site, part_count: int, sources: Sequence[str | Operand]) -> list[str]:
    counts = portions(count_of(at.type), part_count)
    rows = _map_vectors(at, sources, lambda vector: cut(at, vector, counts), len(counts))
    parts = [_emit_with_count(at, count, row) for count, row in zip(counts, rows, strict=True)]
    return [join(at, column) for column in zip(*parts, strict=True)]


@expands(Action.PAD, *_ELEMENTWISE)
def pad_elements(at: Site, *sources: str | Operand) -> Replacement:
    if not isinstance(at.type, Vector) or at.type.scalable:
        return None
    count = count_of(at.wanted)
    (padded,) = _map_vectors(at, sources, lambda vector: [pad(at, vector, count, at.opcode in _TRAPPING)], 1)
    return [unpad(at, result, at.type.count) for result in _emit_with_count(at, count, padded)]


@expands(Action.BITCAST, *_BITWISE)
def bitcast_bitwise(at: Site, *sources: str) -> Replacement:
    if at.opcode in _LOGIC:
        sources = tuple(at.as_one_word(source, at.function.bits(element_of(at.wanted))) for source in sources)
    cast = [reinterpret(at, source, at.wanted) for source in sources]
    return reinterpret(at, at.emit(at.opcode, *cast, type=at.wanted), at.type)


@expands(Action.BITCAST, "G_SELECT")
def bitcast_select(at: Site, condition: str, *values: str) -> Replacement:
    if at.step.type_index or isinstance(at.type_of(condition), Vector):
        return None
    if_set, if_clear = (reinterpret(at, value, at.wanted) for value in values)
    return reinterpret(at, at.select(condition, if_set, if_clear), at.type)


@expands(Action.SPLIT, "G_PHI")
def split_phi(at: Site, *incoming: str | Operand) -> Replacement:
    counts = portions(count_of(at.type), count_of(at.wanted))
    types = [with_count(at.type, count) for count in counts]
    return join(at, rebuild_phi(at, types, lambda value: cut(at, value, counts)))


@expands(Action.PAD, "G_PHI")
def pad_phi(at: Site, *incoming: str | Operand) -> Replacement:
    (phi,) = rebuild_phi(at, [at.wanted], lambda value: [pad(at, value, count_of(at.wanted))])
    return unpad(at, phi, count_of(at.type))


@expands(Action.BITCAST, "G_PHI")
def bitcast_phi(at: Site, *incoming: str | Operand) -> Replacement:
    (phi,) = rebuild_phi(at, [at.wanted], lambda value: [reinterpret(at, value, at.wanted)])
    return reinterpret(at, phi, at.type)


@expands(Action.LOWER, "G_SELECT")
def lower_select(at: Site, *sources: str) -> Replacement:
    """Masking would let poison through from the side that is not chosen, so each element gets its own select."""
    return in_parts(at, 1, sources) if isinstance(at.type, Vector) and not at.type.scalable else None
