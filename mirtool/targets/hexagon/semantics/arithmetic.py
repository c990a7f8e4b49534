"""Transfers, combines, addition, logic and saturation."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics import common
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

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
    return Formula(lambda value: saturate(value, {"b": BYTE, "h": HALF, "": WORD}[size], WORD, not unsigned))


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
