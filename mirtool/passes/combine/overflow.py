"""Operations with a carry or an overflow bit that is unused or known."""

from __future__ import annotations

from mirtool.semantics.value import signed
from mirtool.transform.rewrite import Replacement

from .registry import rule
from .site import Site

_PLAIN = {f"G_{sign}{name}O": f"G_{name}" for sign in "US" for name in ("ADD", "SUB", "MUL")}


def _range(at: Site, register: str, is_signed: bool) -> tuple[int, int]:
    """The least and the greatest value."""
    known = at.bits(register)
    if not is_signed:
        return known.ones, known.possible
    sign, limit = 1 << at.width - 1, 1 << at.width - at.sign_bits(register)
    least = signed(known.ones | known.possible & sign, at.width)
    greatest = signed(known.possible & ~sign | known.ones & sign, at.width)
    return max(least, -limit), min(greatest, limit - 1)


@rule(*_PLAIN)
def known_overflow(at: Site, left: str, right: str) -> Replacement:
    """If the operands' ranges decide the overflow bit, the operation is a plain one."""
    is_signed, plain = at.opcode.startswith("G_S"), _PLAIN[at.opcode]
    firsts, seconds = _range(at, left, is_signed), _range(at, right, is_signed)
    corners = [{"G_ADD": a + b, "G_SUB": a - b, "G_MUL": a * b}[plain] for a in firsts for b in seconds]
    least = -(1 << at.width - 1) if is_signed else 0
    greatest = least + at.all_ones
    if least <= min(corners) and max(corners) <= greatest:
        return at.emit(plain, left, right), 0
    # A wider "true" is 1 or -1, as the target likes.
    if (min(corners) > greatest or max(corners) < least) and at.width_of(at.results[1]) == 1:
        return at.emit(plain, left, right), 1
    return None


@rule(*_PLAIN)
def unused_overflow(at: Site, left: str, right: str) -> Replacement:
    """With no reader of the overflow bit, the operation is a plain one."""
    if at.registers.uses(at.results[1]):
        return None
    return at.emit(_PLAIN[at.opcode], left, right), at.emit("G_IMPLICIT_DEF", type=at.type_of(at.results[1]))


@rule("G_UMULO", "G_SMULO")
def doubling_overflow(at: Site, value: str, two: str) -> Replacement:
    """mulo(x, 2) = addo(x, x)"""
    if at.constant(two) != 2 or at.width <= 2:
        return None
    return at.emit_many(at.opcode.replace("MUL", "ADD"), [at.type_of(name) for name in at.results], value, value)


@rule("G_UADDE", "G_SADDE", "G_USUBE", "G_SSUBE")
def no_carry_in(at: Site, left: str, right: str, carry: str) -> Replacement:
    """adde(x, y, 0) = addo(x, y)"""
    if at.constant(carry) != 0:
        return None
    return at.emit_many(at.opcode[:-1] + "O", [at.type_of(name) for name in at.results], left, right)
