"""The table of meanings, and what they share: register writes, the flags, and the parts of addresses."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Imm, Instruction, Operand, Reg, SubRegisterIndex, TargetFlagged
from mirtool.semantics import common
from mirtool.semantics.generic.operands import definition
from mirtool.semantics.registry import Meaning, Semantics
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, ones

SEMANTICS = Semantics(zero_registers=("$xzr",), data_layout="i64:64-i128:128", true_in_scalars=1, true_in_vectors=-1)

BITS = {"B": 8, "H": 16, "W": 32, "S": 32, "X": 64, "D": 64, "Q": 128}  # by the letter in an opcode's name
ZERO_REGISTERS = ("$wzr", "$xzr")
FLAGS = "$nzcv"
PAGE_OFFSET = 0xFFF

# The register whose rest a write clears.
_WHOLE = {f"$w{number}": (f"$x{number}", 64) for number in range(29)}
_WHOLE |= {"$w29": ("$fp", 64), "$w30": ("$lr", 64), "$wsp": ("$sp", 64)}
_WHOLE |= {f"${size}{number}": (f"$q{number}", 128) for size in "bhsd" for number in range(32)}
_VECTOR_PARTS = ("bsub", "hsub", "ssub", "dsub")
_LOW_PARTS = ("sub_32", *_VECTOR_PARTS)


def require(condition: object, reason: str = "no encoding has these operands") -> None:
    if not condition:
        raise UnsupportedError(reason)


def field(inst: Instruction, position: int, limit: int, lowest: int = 0) -> int:
    """An immediate that its encoding keeps below `limit`."""
    number = immediate(inst, position)
    require(lowest <= number < limit)
    return number


def _cleared_above(value: Value, bits: int) -> Value:
    """Unlike `zext`, it keeps one lane's poison from the others."""
    return value.concat(value.constant(0, bits - value.bits)) if value.bits < bits else value


def write(state: State, target: Reg, value: Value) -> None:
    """Writing a W register, or less than a whole vector register, clears the rest."""
    name = target.name
    if name in _WHOLE:
        whole, bits = _WHOLE[name]
        state.put(whole, _cleared_above(value, bits))
    elif target.sub in _LOW_PARTS and (bits := state.width(name)) <= 128:
        state.write(name, _cleared_above(value, bits))
    elif name not in ZERO_REGISTERS:
        state.write(target, value)


def computes(function: Callable[..., Value], *widths: int) -> Meaning:
    """The meaning of an instruction whose one result is a function of the operands after it, which have `widths`."""
    sources = tuple(enumerate(widths, 1))

    def meaning(state: State, inst: Instruction) -> None:
        operands = inst.operands
        write(state, inst.reg(0), function(*[state.read(operands[position], bits) for position, bits in sources]))

    return meaning


def gives(function: Callable[[State, Instruction], Value]) -> Meaning:
    """The meaning of an instruction whose one result is what `function` returns."""
    return lambda state, inst: write(state, inst.reg(0), function(state, inst))


@SEMANTICS.opcode("COPY")
def copy(state: State, inst: Instruction) -> None:
    """It becomes a move, which clears the rest as any write does, unless it copies a register to itself."""
    target, source = inst.reg(0), inst.reg(1)
    if target.name == source.name or not (target.name in _WHOLE or (target.undef and target.sub in _LOW_PARTS)):
        common.copy(state, inst)
        return
    bits = state.width(target)
    if bits < 32 and source.name in _WHOLE and target.is_physical:  # B and H registers move as S registers
        write(state, target, state.read(_WHOLE[source.name][0], 32))
        return
    if target.is_virtual and source.sub == target.sub:
        # If the two get one register there is no move, and the rest is the source's.
        whole = state.width(target.name)
        kept = state.read(source._replace(sub=None), whole)
        state.write(target.name, kept & (state.arbitrary(whole) | ones(bits)))
    else:
        write(state, target, state.read(source, bits))


@SEMANTICS.opcode("INSERT_SUBREG")
def insert_subreg(state: State, inst: Instruction) -> None:
    """Selection widens a scalar that NEON computed by putting it into an undefined vector, and counts on the zeros."""
    index = inst.operands[3]
    if isinstance(index, SubRegisterIndex) and index.name in _VECTOR_PARTS and state.width(inst.reg(0)) <= 128:
        rest, part = (definition(state, operand) for operand in inst.operands[1:3])
        is_undefined = inst.reg(1).undef or (rest is not None and rest.opcode == "IMPLICIT_DEF")
        if is_undefined and part is not None and not part.info.is_pseudo and inst.reg(2).sub is None:
            value = state.read(inst.operands[2], state.part(index.name)[1])
            state.write(inst.reg(0), _cleared_above(value, state.width(inst.reg(0))))
            return
    common.insert_subreg(state, inst)


# The flags


def sets_live_flags(inst: Instruction) -> bool:
    last = inst.operands[-1]
    return not (isinstance(last, Reg) and last.dead and last.name == FLAGS)


def flags_of(negative: Value, zero: Value, carry: Value, overflow: Value) -> Value:
    """NZCV as four bits."""
    return overflow.concat(carry).concat(zero).concat(negative)


def set_flags(state: State, flags: Value) -> None:
    state.put(FLAGS, state.constant(0, 28).concat(flags))


def set_flags_if(state: State, inst: Instruction, flags: Value) -> None:
    """The end of a conditional comparison: operand 2 has the flags for when the condition fails."""
    set_flags(state, holds(state, inst, 3).select(flags, field(inst, 2, 16)))


def carry_flag(state: State) -> Value:
    return state.get(FLAGS, 32).bit(_C)


_N, _Z, _C, _V = 31, 30, 29, 28
# EQ, HS, MI, VS, HI, GE and GT. Each is followed by its opposite in the encoding.
_CONDITIONS: list[Callable[[Value], Value]] = [
    lambda flags: flags.bit(_Z),
    lambda flags: flags.bit(_C),
    lambda flags: flags.bit(_N),
    lambda flags: flags.bit(_V),
    lambda flags: flags.bit(_C) & ~flags.bit(_Z),
    lambda flags: flags.bit(_N).eq(flags.bit(_V)),
    lambda flags: flags.bit(_N).eq(flags.bit(_V)) & ~flags.bit(_Z),
]


def holds(state: State, inst: Instruction, position: int) -> Value:
    """Whether the flags meet the condition code at `position`."""
    test, is_opposite = divmod(field(inst, position, 16), 2)
    if test == len(_CONDITIONS):  # AL and NV both mean always
        return state.constant(1, 1)
    result = _CONDITIONS[test](state.get(FLAGS, 32))
    return ~result if is_opposite else result


# Symbols


def symbol_part(state: State, operand: Operand, part: str | None) -> Value:
    """The address of which the operand selects `part`: the symbol's own, or that of its entry in the GOT."""
    flags = set(operand.flags) if isinstance(operand, TargetFlagged) else set()
    symbol = operand.operand if isinstance(operand, TargetFlagged) else operand
    expected = {f"aarch64-{part}"} if part else set()
    if isinstance(symbol, Imm | Reg) or flags - {"aarch64-nc", "aarch64-got"} != expected:
        raise UnsupportedError(f"the relocation of {operand} is not modelled")
    return state.slot_of(symbol, 64) if "aarch64-got" in flags else state.address_of(symbol, 64)


def page_offset(state: State, operand: Operand) -> Value:
    return symbol_part(state, operand, "pageoff") & PAGE_OFFSET


def extended(value: Value, size: int, bits: int, is_signed: bool) -> Value:
    """The low `size` bits, extended to `bits`."""
    require(size <= value.bits)
    return value.trunc(size).extend(bits, is_signed)
