"""Identities that make one integer formula of two. Each takes the outer formula and the inner, and knows no code."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import add, and_, or_, xor

from mirtool.ir import Reg

from ..legality import signed
from .formulas import COMMUTATIVE, INNER, Formula, Term, formula
from .site import WORD

BITS = 32
FACTOR_BITS = 24

Layout = tuple[int | None, ...]
"""For each bit of a result, the bit of the source that it copies, or None for a zero."""

_SAME: Layout = tuple(range(BITS))
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "ADD_U32": add,
    "AND_B32": and_,
    "OR_B32": or_,
    "XOR_B32": xor,
    "MIN_U32": min,
    "MAX_U32": max,
    "MIN_I32": lambda first, second: min(signed(first, BITS), signed(second, BITS)),
    "MAX_I32": lambda first, second: max(signed(first, BITS), signed(second, BITS)),
}
_NEUTRAL = {"AND_B32": WORD} | dict.fromkeys(
    ("ADD_U32", "OR_B32", "XOR_B32", "LSHLREV_B32", "LSHRREV_B32", "ASHRREV_I32"), 0
)
# By the outer operation and the inner: the one that takes the inner sources, and then the other outer one.
_FUSED = {
    ("ADD_U32", "ADD_U32"): "ADD3_U32",
    ("ADD_U32", "XOR_B32"): "XAD_U32",
    ("ADD_U32", "LSHLREV_B32"): "LSHL_ADD_U32",
    ("OR_B32", "OR_B32"): "OR3_B32",
    ("OR_B32", "AND_B32"): "AND_OR_B32",
    ("OR_B32", "LSHLREV_B32"): "LSHL_OR_B32",
    ("XOR_B32", "XOR_B32"): "XOR3_B32",
    **{(f"{order}_{type}",) * 2: f"{order}3_{type}" for order in ("MIN", "MAX") for type in ("I32", "U32")},
}


def unchanged_source(operation: Formula) -> Term | None:
    """x + 0 = x, and its like."""
    name, terms = operation
    if name == "SUB_U32":
        return terms[0] if terms[1] == 0 else None
    return terms[1] if terms[0] == _NEUTRAL.get(name) else None


# Fields: shifts, masks and extractions by constants only move bits


@cache
def _layout(name: str, *constants: int) -> Layout:
    if name == "AND_B32":
        return tuple(bit if constants[0] >> bit & 1 else None for bit in range(BITS))
    steps = constants[0] % BITS
    if name == "LSHLREV_B32":
        return ((None,) * steps + _SAME)[:BITS]
    shifted = (_SAME + (BITS - 1 if name.endswith("I32") else None,) * steps)[steps:]
    if not name.startswith("BFE"):
        return shifted
    field = shifted[: constants[1] % BITS]
    return field + (field[-1] if field and name == "BFE_I32" else None,) * (BITS - len(field))


def as_field(operation: Formula) -> tuple[Reg, Layout] | None:
    match operation:
        case ("AND_B32" | "LSHLREV_B32" | "LSHRREV_B32" | "ASHRREV_I32", (int(constant), Reg() as source)):
            return source, _layout(operation.name, constant)
        case ("BFE_U32" | "BFE_I32", (Reg() as source, int(offset), int(width))):
            return source, _layout(operation.name, offset, width)
    return None


def _field_formula(source: Reg, layout: Layout) -> Formula | None:
    copied = [bit for bit in layout if bit is not None]
    if not copied:
        return formula("MOV_B32", 0)
    if layout == _SAME:
        return formula("MOV_B32", source)
    offset, width = copied[0], copied[-1] - copied[0] + 1
    candidates = (
        formula("LSHLREV_B32", layout.index(offset), source),
        formula("LSHRREV_B32", offset, source),
        formula("ASHRREV_I32", offset, source),
        formula("AND_B32", sum(1 << bit for bit in set(copied)), source),
        formula("BFE_U32", source, offset, width),
        formula("BFE_I32", source, offset, width),
    )
    return next((candidate for candidate in candidates if as_field(candidate) == (source, layout)), None)


def one_field(outer: Formula, inner: Formula) -> Formula | None:
    """A field of a field, where one shift, mask or extraction places the same bits."""
    field = as_field(inner)
    if field is None:
        return None
    source, first = field
    if second := as_field(outer):
        return _field_formula(source, tuple(None if bit is None else first[bit] for bit in second[1]))
    match outer:
        case ("LSHL_OR_B32" | "LSHL_ADD_U32", (value, int(steps), other)) if value == INNER:
            match one_field(formula("LSHLREV_B32", steps, INNER), inner):
                case ("LSHLREV_B32", (total, _)):
                    return formula(outer.name, source, total, other)
                case ("AND_B32", (mask, _)) if outer.name == "LSHL_OR_B32":
                    return formula("AND_OR_B32", source, mask, other)
        case ("AND_OR_B32", (left, right, other)) if other != INNER:
            match one_field(formula("AND_B32", left, right), inner):
                case ("AND_B32", (mask, _)):
                    return formula(outer.name, source, mask, other)
    return None


def one_constant(outer: Formula, inner: Formula) -> Formula | None:
    """(x + a) + b = x + (a + b), for each associative operation, and with x or the sum subtracted."""
    if unchanged_source(outer) == INNER:
        return inner
    match outer, inner:
        case (name, (int(second), _)), (same, (int(first), value)) if name == same and name in _FOLDS:
            return formula(name, _FOLDS[name](first, second), value)
        case ("ADD_U32", (int(second), _)), ("SUB_U32", (int(first), value)):
            return formula("SUB_U32", first + second, value)
        case ("SUB_U32", (int(second), _)), ("ADD_U32", (int(first), value)):
            return formula("SUB_U32", second - first, value)
        case ("SUB_U32", (int(second), _)), ("SUB_U32", (int(first), value)):
            return formula("ADD_U32", second - first, value)
        case ("ADD_U32", (int(second), _)), ("XOR_B32", (mask, value)) if mask == WORD:
            return formula("SUB_U32", second - 1, value)
    return None


def three_sources(outer: Formula, inner: Formula) -> Formula | None:
    """Two operations that the GPU has as one."""
    first, second, *_ = inner.terms
    other = outer.terms[outer.terms[0] == INNER]
    match outer, inner:
        case ("LSHLREV_B32", (steps, value)), ("ADD_U32", _) if value == INNER:
            return formula("ADD_LSHL_U32", first, second, steps)
        case ("XOR_B32", _), ("LSHLREV_B32", (31, value)):  # the carry out of the top bit is lost
            return formula("LSHL_ADD_U32", value, 31, other)
        case ("SUB_U32", (_, last)), ("LSHLREV_B32", (int(steps), value)) if last == INNER:
            # The bits that a 24-bit factor lacks are shifted out.
            fits = BITS - FACTOR_BITS <= steps < FACTOR_BITS
            return formula("MAD_I32_I24", value, -1 << steps, other) if fits else None
        case ("AND_B32", _), ("XOR_B32", (mask, value)) if mask == WORD:
            return formula("BFI_B32", value, 0, other)
        case ("AND_OR_B32", (high, int(mask), _)), ("AND_B32", (int(rest), low)) if high != INNER:
            return formula("BFI_B32", mask, high, low) if mask ^ rest == WORD else None
    if outer.name not in COMMUTATIVE:
        return None
    if fused := _FUSED.get((outer.name, inner.name)):
        return formula(fused, *(inner.terms[::-1] if inner.name == "LSHLREV_B32" else inner.terms), other)
    is_clamp = {outer.name[:3], inner.name[:3]} == {"MIN", "MAX"} and outer.name[3:] == inner.name[3:]
    if is_clamp and isinstance(first, int) and isinstance(other, int):
        in_order = _FOLDS[outer.name](first, other) & WORD == first
        return formula(f"MED3{outer.name[3:]}", second, first, other) if in_order else None
    return None
