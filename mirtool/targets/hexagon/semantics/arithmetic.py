"""Arithmetic on words and pairs, on the elements packed in them, and on floats.

The name of an opcode spells its variant, so a family reads the variant from the name and gives one formula.
"""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics import common, floats
from mirtool.semantics.floats import DOUBLE, SINGLE
from mirtool.semantics.generic.float_bits import compare, is_nan
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join

from .bit_fields import BY_CONSTANT, predicate
from .operands import BYTE, HALF, PAIR, WORD, half, is_predicate, read, write
from .table import OPERATIONS, SEMANTICS, Compute, Formula, Saturated, define, saturate

_PLAIN_CONTROL_REGISTERS = ("$m0", "$m1", "$lc0", "$lc1")

# The operations that also have predicated forms.
_PREDICABLE: dict[str, Compute] = {
    **{name: OPERATIONS[name] for name in ("add", "sub", "and", "or", "xor")},
    "addi": OPERATIONS["add"],
    "tfr": lambda value: value,
    "aslh": lambda value: value.constant(0, HALF).concat(value.trunc(HALF)),
    "asrh": lambda value: half(value, "h").sext(WORD),
    "sxtb": lambda value: value.trunc(BYTE).sext(WORD),
    "sxth": lambda value: value.trunc(HALF).sext(WORD),
    "zxtb": lambda value: value.trunc(BYTE).zext(WORD),
    "zxth": lambda value: value.trunc(HALF).zext(WORD),
    "combinew": lambda high, low: low.concat(high),
}

_BITS = {"b": BYTE, "h": HALF, "w": WORD}
_FORMATS = {"sf": SINGLE, "df": DOUBLE}
_INTEGER_BITS = {"w": WORD, "d": PAIR}
_FLOAT_ARITHMETIC = {"add": floats.add, "sub": floats.subtract, "mpy": floats.multiply}


@SEMANTICS.family(rf"A2_({'|'.join(_PREDICABLE)})()p?")
@SEMANTICS.family(rf"(?:A[24]_p|A2_(?=tfr)|C2_c)({'|'.join(_PREDICABLE)})p?(?:new)?([tf])(?:new)?")
def predicable(name: str, sense: str) -> Formula:
    return Formula(_PREDICABLE[name], sense=sense or None)


@SEMANTICS.family(r"C2_cmove(?:new)?i([tf])")
def predicated_constant(sense: str) -> Formula:
    return Formula(_PREDICABLE["tfr"], sense=sense)


define("A2_tfrsi CONST32", _PREDICABLE["tfr"])
define("A2_tfril", lambda old, low: old.insert(0, low.trunc(HALF)))
define("A2_tfrih", lambda old, high: old.insert(HALF, high.trunc(HALF)))
define("A2_combineii A4_combineii A4_combineir A4_combineri", _PREDICABLE["combinew"])
define("A2_sxtw A2_tfrpi", lambda value: value.sext(PAIR))
define("PS_fi", OPERATIONS["add"])
define("PS_fia", lambda _aligned_base, slot, offset: slot + offset)

define("A2_andir", OPERATIONS["and"])
define("A2_orir", OPERATIONS["or"])
define("A2_subri", OPERATIONS["sub"])
define("A4_andn A4_andnp", OPERATIONS["andn"])
define("A4_orn A4_ornp", OPERATIONS["orn"])
define("A2_negp", lambda value: -value)
define("A2_notp", lambda value: ~value)
define("A2_abs A2_absp", lambda value: value.abs())
define("A2_min A2_minp", lambda left, right: left.smin(right))
define("A2_max A2_maxp", lambda left, right: left.smax(right))
define("A2_minu A2_minup", lambda left, right: left.umin(right))
define("A2_maxu A2_maxup", lambda left, right: left.umax(right))
define("A2_addsp", lambda word, pair: word.sext(PAIR) + pair)
define("A2_addspl", lambda words, pair: words.trunc(WORD).sext(PAIR) + pair)
define("A2_addsph", lambda words, pair: words.extract(WORD, WORD).sext(PAIR) + pair)

define("M2_acci M2_accii S4_addaddi", lambda total, left, right: total + left + right)
define("M2_nacci M2_naccii", lambda total, left, right: total - left - right)
define("M2_subacc S4_subaddi", lambda total, left, right: total + left - right)
define("M2_xor_xacc M4_xor_xacc", lambda total, left, right: total ^ left ^ right)


@SEMANTICS.family(r"[CMS]4_(and|or|xor)_(andn?|orn?|xor)(?:ix?)?")
def compound_logic(outer: str, inner: str) -> Formula:
    return Formula(lambda first, left, right: OPERATIONS[outer](first, OPERATIONS[inner](left, right)))


@SEMANTICS.family(r"A2_combine_([hl])([hl])")
def combine_halves(high_half: str, low_half: str) -> Formula:
    return Formula(lambda high, low: half(low, low_half).concat(half(high, high_half)))


@SEMANTICS.family(r"A2_(add|sub)h_([hl])16(_sat)?_([hl])([hl])")
def add_halves(operation: str, place: str, saturates: str | None, first: str, second: str) -> Formula:
    if place == "l":
        first, second = second, first  # these forms name their halves the other way round

    def placed(result: Value) -> Value:
        return result.sext(WORD) if place == "l" else result.constant(0).concat(result)

    def compute(left: Value, right: Value) -> Value | Saturated:
        left, right = half(left, first), half(right, second)
        if not saturates:
            return placed(OPERATIONS[operation](left, right))
        result, overflowed = saturate(OPERATIONS[operation](left.sext(WORD), right.sext(WORD)), HALF, HALF)
        return Saturated(placed(result), overflowed)

    return Formula(compute)


def _saturating(operation: Compute) -> Compute:
    def compute(*sources: Value) -> Saturated:
        bits = sources[0].bits
        exact = operation(*(source.sext(bits + 1) for source in sources))
        assert isinstance(exact, Value)
        return saturate(exact, bits, bits)

    return compute


define("A2_addsat A2_addpsat", _saturating(OPERATIONS["add"]))
define("A2_subsat", _saturating(OPERATIONS["sub"]))
define("A2_negsat", _saturating(lambda value: -value))
define("A2_abssat", _saturating(lambda value: value.abs()))


@SEMANTICS.family(r"A2_sat(u?)([bh]?)")
def narrow_with_saturation(unsigned: str, size: str) -> Formula:
    return Formula(lambda value: saturate(value, _BITS[size or "w"], WORD, not unsigned))


@SEMANTICS.opcode("A4_addp_c", "A4_subp_c")
def add_with_carry(state: State, inst: Instruction) -> None:
    """Subtraction adds the complement, so its carry means that nothing was borrowed."""
    left, right, carry = (read(state, inst, position) for position in (2, 3, 4))
    if inst.opcode == "A4_subp_c":
        right = ~right
    total = left.zext(PAIR + 1) + right.zext(PAIR + 1) + carry.bit(0).zext(PAIR + 1)
    write(state, inst, 0, total.trunc(PAIR))
    write(state, inst, 1, total.sign().sext(BYTE))


@SEMANTICS.opcode("CONST64")
def wide_constant(state: State, inst: Instruction) -> None:
    write(state, inst, 0, state.read(inst.operands[1], PAIR))


@SEMANTICS.opcode("COPY")
def copy(state: State, inst: Instruction) -> None:
    """Only eight bits pass between a predicate and a general register."""
    if is_predicate(state, inst.reg(0)) == is_predicate(state, inst.reg(1)):
        common.copy(state, inst)
    else:
        state.write(inst.reg(0), state.read(inst.reg(1), BYTE).zext(WORD))


@SEMANTICS.opcode("A2_tfrcrr", "A2_tfrrcr")
def transfer_control_register(state: State, inst: Instruction) -> None:
    """Most control registers change by themselves, alias others, or have bits that cannot be written."""
    reads = inst.opcode == "A2_tfrcrr"
    control = inst.reg(1 if reads else 0)
    if not (control.is_virtual or control.name in _PLAIN_CONTROL_REGISTERS or (reads and control.name == "$usr")):
        raise UnsupportedError(f"{control.name} is no plain register")
    write(state, inst, 0, read(state, inst, 1))


# Multiplication of words and of half-words, with accumulation.

define("M2_mpyi M2_mpysip M2_mpysmi", lambda left, right: left * right)
define("M2_mpysin", lambda left, right: left * -right)
define("M2_mnaci M2_macsin", lambda total, left, right: total - left * right)
define(
    "M2_maci M2_macsip M4_mpyrr_addi M4_mpyrr_addr M4_mpyri_addi M4_mpyri_addr M4_mpyri_addr_u2",
    lambda total, left, right: total + left * right,
)
define("M2_mpy_up", lambda left, right: left.mul_high(right, is_signed=True))
define("M2_mpyu_up", lambda left, right: left.mul_high(right, is_signed=False))
define("M2_mpysu_up", lambda left, right: (left.sext(PAIR) * right.zext(PAIR)).extract(WORD, WORD))
define("M2_mpy_up_s1", lambda left, right: (left.sext(PAIR) * right.sext(PAIR)).extract(WORD - 1, WORD))
define(
    "M2_dpmpyss_rnd_s0",
    lambda left, right: (left.sext(PAIR) * right.sext(PAIR) + (1 << WORD - 1)).extract(WORD, WORD),
)


@SEMANTICS.family(r"M2_dpmpy(ss|uu)(?:_(acc|nac))?_s0")
def full_product(signs: str, accumulation: str | None) -> Formula:
    def compute(*sources: Value) -> Value:
        left, right = (source.extend(PAIR, signs == "ss") for source in sources[-2:])
        return OPERATIONS[accumulation](sources[0], left * right) if accumulation else left * right

    return Formula(compute)


@SEMANTICS.family(r"M2_mpy(u?)(d?)(?:_(acc|nac))?(_sat)?(_rnd)?_([hl])([hl])_s([01])")
def half_product(
    unsigned: str,
    to_pair: str,
    accumulation: str | None,
    saturates: str | None,
    rounds: str | None,
    first: str,
    second: str,
    shift: str,
) -> Formula:
    bits = PAIR if to_pair or saturates else WORD

    def compute(*sources: Value) -> Value | Saturated:
        left, right = half(sources[-2], first), half(sources[-1], second)
        result = (left.extend(bits, not unsigned) * right.extend(bits, not unsigned)).shl(int(shift))
        if accumulation:
            result = OPERATIONS[accumulation](sources[0].sext(bits), result)
        if rounds:
            result += 1 << HALF - 1
        return saturate(result, WORD, WORD) if saturates else result

    return Formula(compute)


# The simple operations on bytes, half-words and words that share a general register or a pair.


def _alternate(even: list[Value], odd: list[Value]) -> Value:
    return join([part for pair in zip(even, odd, strict=True) for part in pair])


@SEMANTICS.family(r"A2_s?v(add|sub)(?:u(?=b))?((?<=u)b|h|w)")
def add_elements(operation: str, size: str) -> Formula:
    bits = _BITS[size]
    return Formula(lambda left, right: join(list(map(OPERATIONS[operation], left.split(bits), right.split(bits)))))


@SEMANTICS.family(r"S2_(asl|asr|lsr)_i_v([hw])")
def shift_elements(kind: str, size: str) -> Formula:
    return Formula(
        lambda value, amount: join([BY_CONSTANT[kind](part, amount) for part in value.split(_BITS[size])]), 1
    )


@SEMANTICS.family(r"S2_v([sz])xt([bh])[hw]")
def extend_elements(kind: str, size: str) -> Formula:
    bits = _BITS[size]
    return Formula(lambda value: join([part.extend(2 * bits, kind == "s") for part in value.split(bits)]))


@SEMANTICS.family(r"S2_vtrun([eo])(hb|wh)")
def truncate_elements(parity: str, sizes: str) -> Formula:
    """Of two sources, the first gives the high part."""
    return Formula(lambda *sources: join(join(sources[::-1]).split(_BITS[sizes[1]])[parity == "o" :: 2]))


define("S2_vsplatrb", lambda value: join([value.trunc(BYTE)] * (WORD // BYTE)))
define("S2_vsplatrh", lambda value: join([value.trunc(HALF)] * (PAIR // HALF)))
define("S2_packhl", lambda odd, even: _alternate(even.split(HALF), odd.split(HALF)))


@SEMANTICS.family(r"S2_shuff([eo])([bh])")
def shuffle(parity: str, size: str) -> Formula:
    def chosen(value: Value) -> list[Value]:
        return value.split(_BITS[size])[parity == "o" :: 2]

    return Formula(lambda odd, even: _alternate(chosen(even), chosen(odd)))


# The basic floating-point instructions, in the default rounding mode. The exception flags are not modelled.


def _default_nan(result: Value) -> Value:
    """Every NaN that Hexagon makes is all ones."""
    return is_nan(result).select(-1, result)


@SEMANTICS.family(r"F2_(sf|df)(add|sub|mpy)")
def float_arithmetic(kind: str, operation: str) -> Formula:
    function = _FLOAT_ARITHMETIC[operation](_FORMATS[kind])
    return Formula(lambda left, right: _default_nan(left.call(function, left.bits, right)))


def _fused(total: Value, left: Value, right: Value) -> Value:
    return _default_nan(left.call(floats.fused_multiply_add(SINGLE), WORD, right, total))


define("F2_sffma", _fused)
define("F2_sffms", lambda total, left, right: _fused(total, left ^ SINGLE.sign_bit, right))


@SEMANTICS.family(r"F2_[sd]fcmp(eq|gt|ge|uo)")
def compare_floats(relation: str) -> Formula:
    name = "uno" if relation == "uo" else f"o{relation}"
    return Formula(lambda left, right: predicate(compare(name, left, right)))


@SEMANTICS.family(r"F2_conv_(sf|df)2(sf|df)")
def convert(source: str, target: str) -> Formula:
    function = floats.convert(_FORMATS[source], _FORMATS[target])
    return Formula(lambda value: _default_nan(value.call(function, _FORMATS[target].bits)))


@SEMANTICS.family(r"F2_conv_(u?)([wd])2(sf|df)")
def from_integer(unsigned: str, size: str, target: str) -> Formula:
    function = floats.from_integer(_FORMATS[target], _INTEGER_BITS[size], not unsigned)
    return Formula(lambda value: value.call(function, _FORMATS[target].bits))


@SEMANTICS.family(r"F2_conv_(sf|df)2(u?)([wd])_chop")
def to_integer(source: str, unsigned: str, size: str) -> Formula:
    bits = _INTEGER_BITS[size]
    function = floats.to_integer(_FORMATS[source], bits, not unsigned)
    return Formula(lambda value: is_nan(value).select(-1, value.call(function, bits)))
