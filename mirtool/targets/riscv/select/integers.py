"""Integer constants, casts and arithmetic. Of the patterns for an opcode, the first that applies wins."""

from __future__ import annotations

from mirtool.ir import Imm
from mirtool.semantics.value import ones
from mirtool.transform.powers_of_two import is_power_of_two, trailing_zeros
from mirtool.transform.rewrite import Replacement, rule

from .constants import build_constant, steps_for
from .site import FREE_CASTS, ZERO, RiscvSite, is_immediate, wrapped

_ADDITIONS = ("G_ADD", "G_PTR_ADD")
_MASKS = ("G_AND", "G_PTRMASK")
_LOGIC = {"G_AND": "AND", "G_PTRMASK": "AND", "G_OR": "OR", "G_XOR": "XOR"}
_SHIFTS = {"G_SHL": "SLL", "G_LSHR": "SRL", "G_ASHR": "SRA"}
_WORD_SHIFTS = {"G_SLLW": "SLL", "G_SRLW": "SRL", "G_SRAW": "SRA"}
# Each with the extensions of which the CPU needs one.
_INSTRUCTIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    generic: (opcode, features)
    for features, family in {
        (): {
            **_LOGIC,
            **_SHIFTS,
            **{name: f"{opcode}W" for name, opcode in _WORD_SHIFTS.items()},
            **{"G_ADD": "ADD", "G_PTR_ADD": "ADD", "G_SUB": "SUB"},
        },
        ("zmmul", "m"): {"G_MUL": "MUL", "G_SMULH": "MULH", "G_UMULH": "MULHU"},
        ("m",): {
            **{"G_SDIV": "DIV", "G_UDIV": "DIVU", "G_SREM": "REM", "G_UREM": "REMU"},
            **{f"G_{name}": name for name in ("DIVW", "DIVUW", "REMUW")},
        },
        ("zbb",): {
            **{"G_SMIN": "MIN", "G_SMAX": "MAX", "G_UMIN": "MINU", "G_UMAX": "MAXU"},
            **{"G_CTLZ": "CLZ", "G_CTTZ": "CTZ", "G_CTPOP": "CPOP", "G_CLZW": "CLZW", "G_CTZW": "CTZW"},
        },
        ("zbb", "zbkb"): {"G_ROTL": "ROL", "G_ROTR": "ROR", "G_ROLW": "ROLW", "G_RORW": "RORW", "G_BSWAP": "REV8_RV64"},
    }.items()
    for generic, opcode in family.items()
}
ON_WHOLE_REGISTERS = frozenset({*_INSTRUCTIONS, "G_SEXT_INREG"})
"""Their patterns take 64-bit integers for granted."""


def _has_inverted_logic(at: RiscvSite) -> bool:
    return at.machine.has("zbb") or at.machine.has("zbkb")


def _shift(at: RiscvSite, opcode: str, value: str, amount: int) -> str:
    return at.emit(opcode, value, amount) if amount else value


def zero_extended(at: RiscvSite, value: str, bits: int) -> str:
    if bits < 12:
        return at.emit("ANDI", value, ones(bits))
    if bits == 16 and at.machine.has("zbb"):
        return at.emit("ZEXT_H_RV64", value)
    if bits == 32 and at.machine.has("zba"):
        return at.emit("ADD_UW", value, ZERO)
    return at.emit("SRLI", at.emit("SLLI", value, 64 - bits), 64 - bits)


def sign_extended(at: RiscvSite, value: str, bits: int) -> str:
    if bits == 32:
        return at.emit("ADDIW", value, 0)
    if bits in (8, 16) and at.machine.has("zbb"):
        return at.emit("SEXT_B" if bits == 8 else "SEXT_H", value)
    return at.emit("SRAI", at.emit("SLLI", value, 64 - bits), 64 - bits)


def plus(at: RiscvSite, value: str, addend: int) -> Replacement:
    """With one `addi` or two."""
    if is_immediate(addend):
        return at.finish("ADDI", value, addend) if addend else value
    first = 2047 if addend > 0 else -2048
    return at.emit("ADDI", at.emit("ADDI", value, first), addend - first) if is_immediate(addend - first) else None


# Constants and casts


@rule("G_CONSTANT")
def constant(at: RiscvSite) -> Replacement:
    """Zero is `$x0` wherever an operand takes that."""
    value = at.number(at.results[0])
    if value == 0 and not at.is_float(at.results[0]):
        at.read_zero_register(at.results[0])
    if value is not None and is_immediate(value):
        return at.finish("ADDI", ZERO, value)
    return None if value is None else build_constant(at, value)


@rule(*FREE_CASTS, "G_ASSERT_ALIGN")
def free_cast(at: RiscvSite, value: str, *_: Imm) -> Replacement:
    """trunc x = anyext x = x"""
    return value if at.class_for(value) else None


@rule("G_ASSERT_SEXT", "G_ASSERT_ZEXT")
def promised_extension(at: RiscvSite, value: str, bits: Imm) -> Replacement:
    """x itself. What the ABI promises of an argument or a result is kept for the refinements."""
    origin = at.origin(value)
    copy = at.registers.definition(origin)
    is_passed = copy is not None and copy.opcode == "COPY" and copy.block is at.inst.block and copy.reg(1).is_physical
    if is_passed and at.width == at.width_of(origin) == 64 and origin == value:
        at.promised[origin] = bits.value, at.opcode == "G_ASSERT_SEXT"
    return value


@rule("G_FREEZE")
def freeze(at: RiscvSite, value: str) -> Replacement:
    """freeze x = x, since no instruction makes poison. What may be undefined gets one value for all its readers."""
    if at.is_undefined(value):
        return build_constant(at, 0)
    return at.become("COPY", value) if at.definition(value, "G_PHI", "PHI", "G_SELECT") else value


@rule("G_ZEXT")
def zero_extension(at: RiscvSite, value: str) -> Replacement:
    """zext x = x << (64 - n) >> (64 - n), or one instruction"""
    return zero_extended(at, value, at.width_of(value))


@rule("G_SEXT", "G_SEXT_INREG")
def sign_extension(at: RiscvSite, value: str, bits: Imm | None = None) -> Replacement:
    """sext x = x << (64 - n) >>s (64 - n), or one instruction"""
    width = at.width_of(value) if bits is None else bits.value
    if width == 32:
        return at.finish("ADDIW", value, 0)
    return sign_extended(at, value, width) if 0 < width < 64 else None


# Sums and products


@rule(*_ADDITIONS, commutative=True)
def add_immediate(at: RiscvSite, value: str, addend: str) -> Replacement:
    """x + c = addi x, c, or two of them"""
    known = at.number(addend)
    return None if known is None else plus(at, value, known)


@rule("G_SUB")
def subtract_immediate(at: RiscvSite, value: str, subtrahend: str) -> Replacement:
    """x - c = x + -c"""
    known = at.number(subtrahend)
    return None if known is None else plus(at, value, -known)


@rule(*_ADDITIONS, commutative=True)
def shift_and_add(at: RiscvSite, index: str, base: str) -> Replacement:
    """(x << n) + y = shNadd x, y; with .uw for a zero-extended word"""
    if not at.machine.has("zba"):
        return None
    value, amount = at.shifted(index, "G_SHL") or (index, 0)
    word = at.unsigned_word(value)
    if amount in (1, 2, 3):
        return at.emit(f"SH{amount}ADD_UW", word, base) if word else at.emit(f"SH{amount}ADD", value, base)
    return at.emit("ADD_UW", word, base) if word and not amount else None


@rule("G_MUL", commutative=True)
def multiply_by_shifts(at: RiscvSite, value: str, factor: str) -> Replacement:
    """x * 2^k = x << k; x * (2^n + 1) * 2^k = (shNadd x, x) << k"""
    known = at.number(factor)
    if known is None or known <= 0:
        return None
    zeros = trailing_zeros(known)
    odd = known >> zeros
    if odd in (3, 5, 9) and at.machine.has("zba"):
        value = at.emit(f"SH{trailing_zeros(odd - 1)}ADD", value, value)
    elif odd != 1:
        return None
    return _shift(at, "SLLI", value, zeros)


@rule("G_SREM")
def word_remainder(at: RiscvSite, left: str, right: str) -> Replacement:
    """sext x % sext y = remw x, y"""
    known = at.number(right)
    dividend = at.signed_word(left)
    divisor = right if known is not None and known == wrapped(known, 32) else at.signed_word(right)
    return at.emit("REMW", dividend, divisor) if dividend and divisor and at.machine.has("m") else None


# Logic


@rule(*_MASKS, commutative=True)
def extract_field(at: RiscvSite, value: str, mask: str) -> Replacement:
    """(x >> k) & (2^n - 1) = x << (64 - n - k) >> (64 - n), or srliw where the field ends a word"""
    known = at.number(mask)
    shift = at.shifted(value, "G_LSHR") or at.shifted(value, "G_ASHR")
    if known is None or known <= 0 or not is_power_of_two(known + 1) or not shift or not at.has_one_use(value):
        return None
    (source, start), bits = shift, known.bit_length()
    if start and start + bits == 32:
        return at.emit("SRLIW", source, start)
    if start + bits > 64 or (is_immediate(known) and start + bits < 64):
        return None
    return at.emit("SRLI", _shift(at, "SLLI", source, 64 - bits - start), 64 - bits)


@rule(*_LOGIC, commutative=True)
def logic_immediate(at: RiscvSite, value: str, other: str) -> Replacement:
    """x & c = andi x, c, and so on; ~(x ^ y) = xnor x, y"""
    known = at.immediate(other)
    if known == -1 and at.opcode == "G_XOR" and _has_inverted_logic(at) and at.has_one_use(value):
        inner = at.match(value, "G_XOR")
        if inner and all(at.number(each) is None for each in inner):
            return at.emit("XNOR", *inner)
    return None if known is None else at.finish(f"{_LOGIC[at.opcode]}I", value, known)


@rule(*_MASKS, commutative=True)
def mask_by_shifts(at: RiscvSite, value: str, mask: str) -> Replacement:
    """x & c, for one run of ones: the other bits are shifted out, where that is shorter than building c"""
    known = at.number(mask)
    if not known or known == -1:
        return None
    low = trailing_zeros(known & ones(64))
    run = (known & ones(64)) >> low
    if not is_power_of_two(run + 1):
        return None
    bits, cost = run.bit_length(), len(steps_for(known, at.machine))
    if not low:
        return zero_extended(at, value, bits)
    shift = at.shifted(value, "G_SHL")
    if shift and shift[1] == low and at.has_one_use(value):
        return _placed_field(at, shift[0], bits, low)
    if cost > 1 and low + bits in (32, 64):
        return at.emit("SLLI", at.emit("SRLI" if low + bits == 64 else "SRLIW", value, low), low)
    return _placed_field(at, at.emit("SRLI", value, low), bits, low) if cost > 2 else None


@rule("G_AND", "G_OR", "G_XOR", commutative=True)
def inverted_operand(at: RiscvSite, value: str, inverted: str) -> Replacement:
    """x & ~y = andn x, y; likewise orn and xnor"""
    if _has_inverted_logic(at):
        for other, mask in at.each_order(inverted, "G_XOR"):
            if at.number(mask) == -1:
                return at.emit({"G_AND": "ANDN", "G_OR": "ORN", "G_XOR": "XNOR"}[at.opcode], value, other)
    return None


# Shifts, rotations and counts


def _placed_field(at: RiscvSite, value: str, bits: int, place: int) -> str:
    """The low bits of a value, moved up."""
    if bits + place >= 64:
        return at.emit("SLLI", value, place)
    if bits == 32 and at.machine.has("zba"):
        return at.emit("SLLI_UW", value, place)
    return at.emit("SRLI", at.emit("SLLI", value, 64 - bits), 64 - bits - place)


@rule(*_SHIFTS)
def shift_of_field(at: RiscvSite, value: str, amount: str) -> Replacement:
    """zext x >> k = srliw x, k; sext x >>s k = sraiw x, k; otherwise the shift joins the two that extend x"""
    count = at.number(amount)
    field = at.signed_field(value) if at.opcode == "G_ASHR" else at.unsigned_field(value)
    if count is None or not 0 < count < 64 or field is None:
        return None
    (source, bits), opcode = field, _SHIFTS[at.opcode]
    if bits == 32 and count < 32 and opcode != "SLL":
        return at.emit(f"{opcode}IW", source, count)
    if not at.has_one_use(value) or not 12 <= bits < 64:
        return None
    if opcode == "SLL":
        return _placed_field(at, source, bits, count)
    return at.emit(f"{opcode}I", at.emit("SLLI", source, 64 - bits), 64 - bits + count) if count < bits else None


@rule(*_SHIFTS, *_WORD_SHIFTS)
def shift_immediate(at: RiscvSite, value: str, amount: str) -> Replacement:
    """x << c = slli x, c, and so on"""
    count = at.number(amount)
    if count is None:
        return None
    if at.opcode in _WORD_SHIFTS:
        return at.emit(f"{_WORD_SHIFTS[at.opcode]}IW", value, count & 31)
    return at.finish(f"{_SHIFTS[at.opcode]}I", value, count & 63) if count & 63 else value


@rule("G_ROTL", "G_ROTR", "G_ROLW", "G_RORW")
def rotate_immediate(at: RiscvSite, value: str, amount: str) -> Replacement:
    """rotl x, c = rori x, -c"""
    count = at.number(amount)
    if count is None or not _has_inverted_logic(at):
        return None
    count = -count if at.opcode in ("G_ROTL", "G_ROLW") else count
    return at.emit("RORIW", value, count & 31) if at.opcode.endswith("W") else at.emit("RORI", value, count & 63)


@rule("G_CTPOP")
def count_word(at: RiscvSite, value: str) -> Replacement:
    """ctpop (zext x) = cpopw x"""
    word = at.unsigned_word(value)
    return at.emit("CPOPW", word) if word and at.machine.has("zbb") else None


@rule(*_INSTRUCTIONS)
def register_form(at: RiscvSite, *sources: str) -> Replacement:
    """The instruction of the same meaning."""
    opcode, features = _INSTRUCTIONS[at.opcode]
    return at.finish(opcode, *sources) if not features or any(map(at.machine.has, features)) else None
