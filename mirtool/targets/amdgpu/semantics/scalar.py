"""The scalar ALU, which computes one value for the whole wave and a condition in `$scc`.

A source may be a symbol, whose address is relative to the program counter. Most integer opcodes are lines in tables
that are keyed by a pattern of the name.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from mirtool.ir import ExternalSymbol, Instruction, Operand, Reg, TargetFlagged
from mirtool.semantics import common
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.instructions import exec_name

from .table import SEMANTICS
from .vector.integers import COMPARISONS, first_set, first_unlike_sign
from .vector.operation import MASK, OPERATIONS, Operation, Setting, evaluate, float_input, float_output

_RELOCATION = re.compile(r"amdgpu-(rel|gotprel)(?:32-(lo|hi)|64)")
_GET_PC = ("S_GETPC_B64", "S_GETPC_B64_pseudo")
_LITERAL_BYTES = 4

# Code has no layout here, so every S_GETPC gives this one address. Relative symbols cancel it out.
_PROGRAM_COUNTER = ExternalSymbol("program.counter")

SCC = "$scc"
_HIGH_HALF = "CVT_HI_F32_F16"
_VECTOR_NAMES = {_HIGH_HALF: "CVT_F32_F16", "CVT_PK_RTZ_F16_F32": "CVT_PKRTZ_F16_F32"}


def _relocation(operand: Operand) -> re.Match[str] | None:
    return _RELOCATION.fullmatch(",".join(operand.flags)) if isinstance(operand, TargetFlagged) else None


def _whole_address(state: State, operand: Operand) -> Value:
    """Of the symbol, or of its entry in the global offset table."""
    relocation = _relocation(operand)
    if relocation is None or not isinstance(operand, TargetFlagged):
        return state.address_of(operand, 64)
    in_table = relocation[1] == "gotprel"
    return state.address_of(TargetFlagged(("amdgpu-gotprel",), operand.operand) if in_table else operand.operand, 64)


def read_symbolic(state: State, inst: Instruction, operand: Operand, bits: int) -> Value:
    """Like `State.read`, but a relocation gives the part of the address that the linker would put there."""
    relocation = _relocation(operand)
    if relocation is None:
        return state.read(operand, bits)
    address = _whole_address(state, operand) - state.address_of(_PROGRAM_COUNTER, 64) - _literal_distance(inst)
    return (address.lshr(32) if relocation[2] == "hi" else address).trunc(bits)


def _literal_distance(inst: Instruction) -> int:
    """From the address that the preceding S_GETPC gave to the literal of `inst`, in bytes."""
    distance = inst.info.size
    earlier = inst.prev
    while earlier is not None and earlier.opcode not in _GET_PC:
        distance += earlier.info.size + _LITERAL_BYTES * any(map(_relocation, earlier.operands))
        earlier = earlier.prev
    if earlier is None:
        raise UnsupportedError("its relative address follows no S_GETPC_B64")
    return distance


@SEMANTICS.opcode(*_GET_PC)
def program_counter(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], state.address_of(_PROGRAM_COUNTER, 64))


@SEMANTICS.opcode("SI_PC_ADD_REL_OFFSET", "SI_PC_ADD_REL_OFFSET64")
def symbol_address(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], _whole_address(state, inst.operands[1]))
    if SCC in inst.info.implicit_defs:
        write_scc(state, state.arbitrary(1))  # the carry depends on where the code lies


# Sources and results


Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def source(state: State, inst: Instruction, position: int, bits: int = 0) -> Value:
    """A scalar operand, by default as wide as the tables say."""
    operand = inst.operands[position]
    bits = bits or (64 if inst.info.operands[position].kind.endswith("64") else 32)
    if not isinstance(operand, Reg):
        return read_symbolic(state, inst, operand, bits)
    if state.is_per_lane(operand.name) and not state.is_boolean_mask(operand.name):
        raise UnsupportedError(f"its scalar operand {operand.name} is a vector register")
    return state.read(operand, bits)


def read_scc(state: State) -> Value:
    return state.read(SCC, 1)


def write_scc(state: State, condition: Value) -> None:
    state.write(SCC, condition.zext(state.width(SCC, 1)))


def _write_result(state: State, inst: Instruction, result: Value, scc: Value | None = None) -> None:
    """Unless the opcode has another use for it, `$scc` says whether the result is not zero."""
    state.write(inst.operands[0], result)
    if SCC in inst.info.implicit_defs:
        write_scc(state, result.ne(0) if scc is None else scc)


def _width(name: str) -> int:
    """Of the first source: the last type in the name."""
    return 64 if re.search(r"64(_[A-Z]{3,})*$", name) else 32


# Operations whose `$scc`, if they write it, is "not zero"


def _amount(value: Value, amount: Value) -> Value:
    return amount & (value.bits - 1)


def _bit_field(value: Value, field: Value, is_signed: bool) -> Value:
    """The field's offset is in the low bits of `field`, and its width in bits 16 to 22."""
    width = field.extract(16, 7).zext(value.bits).umin(value.bits)
    shifted = value.ashr(_amount(value, field)) if is_signed else value.lshr(_amount(value, field))
    spare = value.bits - width
    return shifted.shl(spare).ashr(spare) if is_signed else shifted.shl(spare).lshr(spare)


def _bit_mask(width: Value, offset: Value, bits: int) -> Value:
    one = width.constant(1, bits)
    return (one.shl(_amount(one, width)) - 1).shl(_amount(one, offset))


def _any_in_quads(value: Value) -> list[Value]:
    return [quad.ne(0) for quad in value.split(4)]


_LOGIC: dict[str, Binary] = {
    "AND": lambda a, b: a & b,
    "OR": lambda a, b: a | b,
    "XOR": lambda a, b: a ^ b,
    "NAND": lambda a, b: ~(a & b),
    "NOR": lambda a, b: ~(a | b),
    "XNOR": lambda a, b: ~(a ^ b),
    "ANDN1": lambda a, b: ~a & b,
    "ANDN2": lambda a, b: a & ~b,
    "ORN1": lambda a, b: ~a | b,
    "ORN2": lambda a, b: a | ~b,
}

_BINARY: dict[str, Binary] = {  # by a pattern of the name
    **{f"{name}_B(32|64)": operation for name, operation in _LOGIC.items()},
    "LSHL_B(32|64)": lambda a, b: a.shl(_amount(a, b)),
    "LSHR_B(32|64)": lambda a, b: a.lshr(_amount(a, b)),
    "ASHR_I(32|64)": lambda a, b: a.ashr(_amount(a, b)),
    "BFE_U(32|64)": lambda a, b: _bit_field(a, b, is_signed=False),
    "BFE_I(32|64)": lambda a, b: _bit_field(a, b, is_signed=True),
    "BFM_B32": lambda a, b: _bit_mask(a, b, 32),
    "BFM_B64": lambda a, b: _bit_mask(a, b, 64),
    "ADD_U64": lambda a, b: a + b,
    "SUB_U64": lambda a, b: a - b,
    "MUL_(I32|U64)": lambda a, b: a * b,
    "MUL_HI_U32": lambda a, b: a.mul_high(b, is_signed=False),
    "MUL_HI_I32": lambda a, b: a.mul_high(b, is_signed=True),
    "ABSDIFF_I32": lambda a, b: (a - b).abs(),
    "PACK_LL_B32_B16": lambda a, b: a.trunc(16).concat(b.trunc(16)),
    "PACK_LH_B32_B16": lambda a, b: a.trunc(16).concat(b.extract(16, 16)),
    "PACK_HL_B32_B16": lambda a, b: a.extract(16, 16).concat(b.trunc(16)),
    "PACK_HH_B32_B16": lambda a, b: a.extract(16, 16).concat(b.extract(16, 16)),
}

_UNARY: dict[str, Unary] = {
    "MOV_B(32|64)(_IMM_PSEUDO|_sideeffects)?": lambda a: a,
    "NOT_B(32|64)": lambda a: ~a,
    "ABS_I32": lambda a: a.abs(),
    "BREV_B(32|64)": lambda a: a.reverse(),
    "SEXT_I32_I8": lambda a: a.trunc(8).sext(32),
    "SEXT_I32_I16": lambda a: a.trunc(16).sext(32),
    "BCNT0_I32_B(32|64)": lambda a: (~a).popcount().trunc(32),
    "BCNT1_I32_B(32|64)": lambda a: a.popcount().trunc(32),
    "FF0_I32_B(32|64)": lambda a: first_set(lambda bits: bits.ctz(), ~a),
    "FF1_I32_B(32|64)": partial(first_set, lambda a: a.ctz()),
    "FLBIT_I32_B(32|64)": partial(first_set, lambda a: a.clz()),
    "FLBIT_I32(_I64)?": first_unlike_sign,
    "WQM_B(32|64)": lambda a: join([used.sext(4) for used in _any_in_quads(a)]),
    "QUADMASK_B(32|64)": lambda a: join(_any_in_quads(a)).zext(a.bits),
    "BITREPLICATE_B64_B32": lambda a: join([bit.sext(2) for bit in a.split(1)]),
    "INVERSE_BALLOT_U(32|64)": lambda a: a,
}


# Operations with a `$scc` of their own


def _carrying(operation: Binary, left: Value, right: Value, carry: Value | None = None) -> tuple[Value, Value]:
    """An unsigned sum or difference, and its carry or borrow."""
    wide = left.bits + 1
    result = operation(left.zext(wide), right.zext(wide))
    if carry is not None:
        result = operation(result, carry.zext(wide))
    return result.trunc(left.bits), result.sign()


def _overflowing(operation: Binary, left: Value, right: Value) -> tuple[Value, Value]:
    result = operation(left.sext(33), right.sext(33))
    return result.trunc(32), result.bit(32) ^ result.bit(31)


def _shift_and_add(amount: int) -> Callable[[Value, Value], tuple[Value, Value]]:
    def compute(shifted: Value, addend: Value) -> tuple[Value, Value]:
        total = shifted.zext(64).shl(amount) + addend.zext(64)
        return total.trunc(32), total.extract(32, 32).ne(0)

    return compute


_WITH_SCC: dict[str, Callable[[Value, Value], tuple[Value, Value]]] = {
    "ADD_U(32|64_PSEUDO)": lambda a, b: _carrying(Value.__add__, a, b),
    "SUB_U(32|64_PSEUDO)": lambda a, b: _carrying(Value.__sub__, a, b),
    "ADD_I32": lambda a, b: _overflowing(Value.__add__, a, b),
    "SUB_I32": lambda a, b: _overflowing(Value.__sub__, a, b),
    "MIN_I32": lambda a, b: (a.smin(b), a.slt(b)),
    "MIN_U32": lambda a, b: (a.umin(b), a.ult(b)),
    "MAX_I32": lambda a, b: (a.smax(b), a.sgt(b)),
    "MAX_U32": lambda a, b: (a.umax(b), a.ugt(b)),
    **{f"LSHL{amount}_ADD_U32": _shift_and_add(amount) for amount in range(1, 5)},
}


def _pair(state: State, inst: Instruction) -> tuple[Value, Value]:
    first = inst.info.def_count
    return source(state, inst, first), source(state, inst, first + 1)


@SEMANTICS.family(r"S_(\w+)")
def scalar_operation(name: str) -> Meaning | None:
    for pattern, unary in _UNARY.items():
        if re.fullmatch(pattern, name):
            bits = _width(name)
            return lambda state, inst: _write_result(state, inst, unary(source(state, inst, 1, bits)))
    for pattern, binary in _BINARY.items():
        if re.fullmatch(pattern, name):
            return lambda state, inst: _write_result(state, inst, binary(*_pair(state, inst)))
    for pattern, flagged in _WITH_SCC.items():
        if re.fullmatch(pattern, name):
            return lambda state, inst: _write_result(state, inst, *flagged(*_pair(state, inst)))
    return None


@SEMANTICS.family(r"S_CMP(K?)_(EQ|LG|LT|LE|GT|GE)_([IU])(?:32|64)")
def compare(with_constant: str, relation: str, sign: str) -> Meaning:
    holds = COMPARISONS[sign]["NE" if relation == "LG" else relation]
    if with_constant:
        return lambda state, inst: write_scc(state, holds(source(state, inst, 0), _short_constant(state, inst)))
    return lambda state, inst: write_scc(state, holds(*_pair(state, inst)))


@SEMANTICS.family(r"S_(\w+)_(SAVE|WR)EXEC_B(32|64)")
def exec_operation(logic: str, kind: str, width: str) -> Meaning:
    """SAVEEXEC gives the mask as it was, and WREXEC as it becomes."""
    operation, saves, bits = _LOGIC[logic], kind == "SAVE", int(width)
    register = exec_name(bits)

    def meaning(state: State, inst: Instruction) -> None:
        old = state.read(register, bits)
        new = operation(source(state, inst, 1, bits), old)
        state.write(register, new)
        _write_result(state, inst, old if saves else new, new.ne(0))

    return meaning


def _short_constant(state: State, inst: Instruction) -> Value:
    constant = state.constant(immediate(inst, inst.info.index["simm16"]), 16)
    return constant.extend(32, is_signed=inst.opcode.endswith("_I32"))


@SEMANTICS.opcode("S_MOVK_I32")
def move_short(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], _short_constant(state, inst))


@SEMANTICS.opcode("S_ADDK_I32")
def add_short(state: State, inst: Instruction) -> None:
    _write_result(state, inst, *_overflowing(Value.__add__, source(state, inst, 1), _short_constant(state, inst)))


@SEMANTICS.opcode("S_MULK_I32")
def multiply_short(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], source(state, inst, 1) * _short_constant(state, inst))


@SEMANTICS.opcode("S_MUL_U64_U32_PSEUDO", "S_MUL_I64_I32_PSEUDO")
def multiply_extended(state: State, inst: Instruction) -> None:
    """The name promises that the sources are extended words, but the lowering multiplies all their bits."""
    state.write(inst.operands[0], source(state, inst, 1, 64) * source(state, inst, 2, 64))


@SEMANTICS.opcode("S_ADDC_U32", "S_SUBB_U32")
def with_carry(state: State, inst: Instruction) -> None:
    _write_result(state, inst, *_carrying(_sum_or_difference(inst), *_pair(state, inst), read_scc(state)))


@SEMANTICS.opcode("S_UADDO_PSEUDO", "S_USUBO_PSEUDO", "S_ADD_CO_PSEUDO", "S_SUB_CO_PSEUDO")
def with_carry_mask(state: State, inst: Instruction) -> None:
    """These take and give their carry as a lane mask."""
    carry = source(state, inst, 4, state.wave_size).ne(0) if "_CO_" in inst.opcode else None
    result, carry_out = _carrying(_sum_or_difference(inst), *_pair(state, inst), carry)
    _write_result(state, inst, result, carry_out)
    state.write(inst.operands[1], carry_out.sext(state.wave_size))


def _sum_or_difference(inst: Instruction) -> Binary:
    return Value.__add__ if "ADD" in inst.opcode else Value.__sub__


@SEMANTICS.opcode("S_CSELECT_B32", "S_CSELECT_B64")
def select(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], read_scc(state).select(*_pair(state, inst)))


@SEMANTICS.opcode("S_CMOV_B32", "S_CMOV_B64", "S_CMOVK_I32")
def move_if(state: State, inst: Instruction) -> None:
    value = _short_constant(state, inst) if "simm16" in inst.info.index else source(state, inst, 1)
    state.write(inst.reg(0), read_scc(state).select(value, state.read(inst.reg(0).as_use(), value.bits)))


@SEMANTICS.opcode("S_BITCMP0_B32", "S_BITCMP1_B32", "S_BITCMP0_B64", "S_BITCMP1_B64")
def compare_bit(state: State, inst: Instruction) -> None:
    value, position = _pair(state, inst)
    write_scc(state, value.lshr(_amount(value, position)).bit(0).eq(int("CMP1" in inst.opcode)))


@SEMANTICS.opcode("S_BITSET0_B32", "S_BITSET1_B32", "S_BITSET0_B64", "S_BITSET1_B64")
def set_bit(state: State, inst: Instruction) -> None:
    value = source(state, inst, 2, _width(inst.opcode))
    bit = value.constant(1).shl(_amount(value, source(state, inst, 1, 32)))
    state.write(inst.operands[0], value | bit if "SET1" in inst.opcode else value & ~bit)


@SEMANTICS.opcode("SI_INIT_M0")
def initialize_m0(state: State, inst: Instruction) -> None:
    state.write("$m0", source(state, inst, 0))


def copy(state: State, inst: Instruction) -> None:
    """A copy to `$scc` is lowered to a comparison with zero, and one from it to a choice of 1 or 0."""
    target, origin = inst.reg(0), inst.reg(1)
    if (target.name == SCC) == (origin.name == SCC):
        common.copy(state, inst)
    elif target.name == SCC:
        write_scc(state, source(state, inst, 1, state.width(origin)).ne(0))
    else:
        state.write(target, read_scc(state).zext(state.width(target)))


# Scalar floating point computes what the vector operation of the same name does.


def _compute_float(operation: Operation, lowest_bit: int, state: State, inst: Instruction) -> None:
    """The operands stand in the order of the operation's sources, a literal or an accumulator included."""
    values = []
    for position, type in enumerate(operation.sources, inst.info.def_count):
        value = source(state, inst, position, 32).extract(lowest_bit, type.bits)
        values.append(float_input(state, value) if type.kind == "f" else value)
    result = evaluate(Setting(state, inst, clamp=False), operation, values)
    if operation.result == MASK:
        write_scc(state, result)
    else:
        state.write(
            inst.operands[0], (float_output(state, result) if operation.result.kind == "f" else result).zext(32)
        )


@SEMANTICS.family(r"S_(\w*_F(?:16|32)\w*)")
def scalar_float(name: str) -> Meaning | None:
    operation = OPERATIONS.get(_VECTOR_NAMES.get(name, name))
    return None if operation is None else partial(_compute_float, operation, 16 if name == _HIGH_HALF else 0)
