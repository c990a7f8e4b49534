"""Integer arithmetic: I, M, Zba, Zbb, Zbs and Zicond.

One table holds the operations. An opcode's name adds where the second source comes from, and whether it works on
words: those forms read the low 32 bits of each source, and sign-extend the result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from mirtool.ir import Instruction, Operand
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join

from .operands import SEMANTICS, XLEN, get, number, offset, put, relative_upper, upper

Binary = Callable[[Value, Value], Value]
Source = Callable[[State, Operand], Value]


def _place(amount: Value) -> Value:
    return amount & (amount.bits - 1)


def _one_at(place: Value) -> Value:
    return place.constant(1).shl(_place(place))


def _low_word(value: Value) -> Value:
    return value.trunc(32).zext(XLEN)


def _scaled_sum(steps: int, is_word: bool, index: Value, base: Value) -> Value:
    return (_low_word(index) if is_word else index).shl(steps) + base


# Division never traps. The algebra's own results for a zero divisor are RISC-V's, but for the signed quotient.
_BINARY: dict[str, Binary] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "SLL": lambda a, b: a.shl(_place(b)),
    "SRL": lambda a, b: a.lshr(_place(b)),
    "SRA": lambda a, b: a.ashr(_place(b)),
    "SLT": lambda a, b: a.slt(b).zext(XLEN),
    "SLTU": lambda a, b: a.ult(b).zext(XLEN),
    "MUL": operator.mul,
    "MULH": lambda a, b: a.mul_high(b, True),
    "MULHU": lambda a, b: a.mul_high(b, False),
    "MULHSU": lambda a, b: (a.sext(2 * XLEN) * b.zext(2 * XLEN)).extract(XLEN, XLEN),
    "DIV": lambda a, b: b.eq(0).select(-1, a.sdiv(b)),
    "DIVU": lambda a, b: a.udiv(b),
    "REM": lambda a, b: a.srem(b),
    "REMU": lambda a, b: a.urem(b),
    "ADD_UW": lambda a, b: _low_word(a) + b,
    **{f"SH{steps}ADD": partial(_scaled_sum, steps, False) for steps in (1, 2, 3)},
    **{f"SH{steps}ADD_UW": partial(_scaled_sum, steps, True) for steps in (1, 2, 3)},
    "ANDN": lambda a, b: a & ~b,
    "ORN": lambda a, b: a | ~b,
    "XNOR": lambda a, b: ~(a ^ b),
    "MIN": lambda a, b: a.smin(b),
    "MINU": lambda a, b: a.umin(b),
    "MAX": lambda a, b: a.smax(b),
    "MAXU": lambda a, b: a.umax(b),
    "ROL": lambda a, b: a.rotl(_place(b)),
    "ROR": lambda a, b: a.rotl(_place(-b)),
    "BCLR": lambda a, b: a & ~_one_at(b),
    "BSET": lambda a, b: a | _one_at(b),
    "BINV": lambda a, b: a ^ _one_at(b),
    "BEXT": lambda a, b: a.lshr(_place(b)) & 1,
    "CZERO_EQZ": lambda a, b: b.eq(0).select(0, a),
    "CZERO_NEZ": lambda a, b: b.eq(0).select(a, 0),
}

_UNARY: dict[str, Callable[[Value], Value]] = {
    "CLZ": lambda a: a.clz(),
    "CTZ": lambda a: a.ctz(),
    "CPOP": lambda a: a.popcount(),
    "CLZW": lambda a: a.trunc(32).clz(),
    "CTZW": lambda a: a.trunc(32).ctz(),
    "CPOPW": lambda a: a.trunc(32).popcount(),
    "SEXT_B": lambda a: a.trunc(8),
    "SEXT_H": lambda a: a.trunc(16),
    "ZEXT_H_RV64": lambda a: a.trunc(16).zext(XLEN),
    "REV8_RV64": lambda a: a.reverse(8),
    "ORC_B": lambda a: join([byte.ne(0).sext(8) for byte in a.split(8)]),
    "C_MV": lambda a: a,
}


def _within(allowed: range) -> Source:
    return lambda state, operand: state.constant(number(operand, allowed), XLEN)


def _binary(operation: Binary, second: Source, is_word: bool = False) -> Meaning:
    def on_doublewords(state: State, inst: Instruction) -> None:
        operands = inst.operands
        put(state, operands[0], operation(get(state, operands[1]), second(state, operands[2])))

    def on_words(state: State, inst: Instruction) -> None:
        operands = inst.operands
        put(state, operands[0], operation(get(state, operands[1]).trunc(32), second(state, operands[2]).trunc(32)))

    return on_words if is_word else on_doublewords


@SEMANTICS.family(rf"({'|'.join(_BINARY)})()")
@SEMANTICS.family(r"(ADD|SUB|SLL|SRL|SRA|MUL|DIVU?|REMU?|ROL|ROR)(W)")
@SEMANTICS.family(r"C_(ADD|SUB|AND|OR|XOR)(W?)")
def on_registers(name: str, word: str) -> Meaning:
    return _binary(_BINARY[name], get, bool(word))


@SEMANTICS.family(r"(ADD|AND|OR|XOR|SLT)I(U?)(W?)")
def with_immediate(name: str, unsigned: str, word: str) -> Meaning:
    return _binary(_BINARY[name + unsigned], offset, bool(word))


@SEMANTICS.family(r"C_(ADD|AND)I(W?)")
def with_short_immediate(name: str, word: str) -> Meaning:
    return _binary(_BINARY[name], _within(range(-32, 32)), bool(word))


@SEMANTICS.family(r"(?:C_)?(SLL|SRL|SRA|ROR|BCLR|BSET|BINV|BEXT)I(W?)")
def with_bit_number(name: str, word: str) -> Meaning:
    return _binary(_BINARY[name], _within(range(32 if word else XLEN)), bool(word))


SEMANTICS.opcode("SLLI_UW")(_binary(lambda a, b: _low_word(a).shl(b), _within(range(XLEN))))


@SEMANTICS.family(f"({'|'.join(_UNARY)})")
def unary(name: str) -> Meaning:
    operation = _UNARY[name]
    return lambda state, inst: put(state, inst.operands[0], operation(get(state, inst.operands[1])))


@SEMANTICS.opcode("C_NOP")
def nothing(state: State, inst: Instruction) -> None:
    pass


# Constants and addresses


def _moving(source: Source) -> Meaning:
    return lambda state, inst: put(state, inst.operands[0], source(state, inst.operands[1]))


SEMANTICS.opcode("LUI")(_moving(upper))
SEMANTICS.opcode("AUIPC")(_moving(relative_upper))
SEMANTICS.opcode("C_LI")(_moving(_within(range(-32, 32))))
SEMANTICS.opcode("PseudoLLA", "PseudoLGA", "PseudoLA")(_moving(lambda state, symbol: state.address_of(symbol, XLEN)))


@SEMANTICS.opcode("PseudoMovImm")
def move_immediate(state: State, inst: Instruction) -> None:
    put(state, inst.operands[0], state.constant(immediate(inst, 1), XLEN))


@SEMANTICS.opcode("PseudoMovAddr")
def move_address(state: State, inst: Instruction) -> None:
    put(state, inst.operands[0], upper(state, inst.operands[1]) + offset(state, inst.operands[2]))
