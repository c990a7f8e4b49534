"""NEON's integer instructions: constants, moves between lanes, logic, arithmetic lane by lane, and sums of lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join, ones

from .integers import LOGIC, UNARY, reversed_within
from .operands import SEMANTICS, computes, field, gives, require

Operation = Callable[..., Value]

_LANES = r"v(\d+)i(8|16|32|64)"  # how many, and how wide


def lanewise(operation: Operation, bits: int) -> Operation:
    return lambda *vectors: join(list(map(operation, *(vector.split(bits) for vector in vectors))))


def mask(condition: Value, lane: Value) -> Value:
    return condition.sext(lane.bits)


def _lane(state: State, inst: Instruction, position: int, bits: int) -> Value:
    """Of the vector at `position`, the lane that the next operand names."""
    return state.read(inst.operands[position], 128).extract(bits * field(inst, position + 1, 128 // bits), bits)


# Constants


def _repeated(state: State, number: int, bits: int, count: int) -> Value:
    return state.constant((number & ones(bits)) * (ones(bits * count) // ones(bits)), bits * count)


@SEMANTICS.family(r"MOVI(D|v2d_ns)")
def byte_mask(form: str) -> Meaning:
    def constant(state: State, inst: Instruction) -> Value:
        code = field(inst, 1, 256)
        return _repeated(state, sum(0xFF << 8 * bit for bit in range(8) if code >> bit & 1), 64, 1 + (form != "D"))

    return gives(constant)


@SEMANTICS.family(r"MOVIv(8|16)b_ns")
def repeated_byte(count: str) -> Meaning:
    return gives(lambda state, inst: _repeated(state, field(inst, 1, 256), 8, int(count)))


@SEMANTICS.family(r"(MOVI|MVNI|ORR|BIC)v([248])(i16|i32|s_msl)")
def shifted_byte(name: str, count: str, form: str) -> Meaning:
    bits, position = 16 if form == "i16" else 32, 2 if name in LOGIC else 1
    shifts = (256 + 8, 256 + 16) if form == "s_msl" else range(0, bits, 8)

    def result(state: State, inst: Instruction) -> Value:
        fills, shift = divmod(immediate(inst, position + 1), 256)  # MSL shifts ones in
        require(immediate(inst, position + 1) in shifts)
        number = field(inst, position, 256) << shift | fills * ones(shift)
        constant = _repeated(state, ~number if name == "MVNI" else number, bits, int(count))
        if name not in LOGIC:
            return constant
        return lanewise(LOGIC[name], bits)(state.read(inst.operands[1], constant.bits), constant)

    return gives(result)


# Moves


@SEMANTICS.family(rf"DUP{_LANES}(gpr|lane)")
def duplicate(count: str, size: str, source: str) -> Meaning:
    if source == "gpr":
        return computes(lambda value: join([value] * int(count)), int(size))
    return gives(lambda state, inst: join([_lane(state, inst, 1, int(size))] * int(count)))


@SEMANTICS.family(r"(?:DUPi|UMOVvi)(8|16|32|64)(?:_idx0)?")
def read_lane(size: str) -> Meaning:
    return gives(lambda state, inst: _lane(state, inst, 1, int(size)).zext(state.width(inst.reg(0))))


@SEMANTICS.family(r"SMOVvi(8|16|32)to(32|64)(?:_idx0)?")
def read_signed_lane(size: str, target: str) -> Meaning:
    return gives(lambda state, inst: _lane(state, inst, 1, int(size)).sext(int(target)))


@SEMANTICS.opcode("FMOVDXHighr")
@gives
def read_high_half(state: State, inst: Instruction) -> Value:
    return state.read(inst.operands[1], 128).extract(64, 64)


@SEMANTICS.family(r"INSvi(8|16|32|64)(gpr|lane)")
def insert_lane(size: str, source: str) -> Meaning:
    bits = int(size)

    def inserted(state: State, inst: Instruction) -> Value:
        lane = state.read(inst.operands[3], bits) if source == "gpr" else _lane(state, inst, 3, bits)
        return state.read(inst.operands[1], 128).insert(bits * field(inst, 2, 128 // bits), lane)

    return gives(inserted)


@SEMANTICS.family(r"EXTv(8|16)i8")
def extract_bytes(count: str) -> Meaning:
    bits = 8 * int(count)

    def extracted(state: State, inst: Instruction) -> Value:
        pair = state.read(inst.operands[1], bits).concat(state.read(inst.operands[2], bits))
        return pair.extract(8 * field(inst, 3, int(count)), bits)

    return gives(extracted)


@SEMANTICS.family(rf"(ZIP|UZP|TRN)([12]){_LANES}")
def permute(name: str, which: str, lanes: str, size: str) -> Meaning:
    count, bits, second = int(lanes), int(size), int(which) - 1
    order = {
        "ZIP": [second * count // 2 + lane // 2 + lane % 2 * count for lane in range(count)],
        "UZP": [2 * lane + second for lane in range(count)],
        "TRN": [lane // 2 * 2 + second + lane % 2 * count for lane in range(count)],
    }[name]

    def permuted(left: Value, right: Value) -> Value:
        both = left.split(bits) + right.split(bits)
        return join([both[lane] for lane in order])

    return computes(permuted, count * bits, count * bits)


@SEMANTICS.family(rf"REV(16|32|64){_LANES}")
def reverse_lanes(container: str, count: str, size: str) -> Meaning:
    return computes(lambda value: reversed_within(value, int(container), int(size)), int(count) * int(size))


@SEMANTICS.family(r"TBLv(8|16)i8One")
def look_up(count: str) -> Meaning:
    def looked_up(table: Value, indices: Value) -> Value:
        return join([table.lshr(index.zext(16).shl(3)).trunc(8) for index in indices.split(8)])

    return computes(looked_up, 128, 8 * int(count))


# Lane by lane


def _shift_either_way(is_signed: bool) -> Operation:
    """The amount is the lane's low byte, and a negative one shifts to the right."""

    def shifted(value: Value, lane: Value) -> Value:
        amount = lane.trunc(8)
        return amount.sign().select(value.ashr(-amount) if is_signed else value.lshr(-amount), value.shl(amount))

    return shifted


def _select_bits(chooser: Value, if_set: Value, if_clear: Value) -> Value:
    return chooser & if_set | ~chooser & if_clear


def _comparison(relation: str) -> Operation:
    return lambda left, right=0: mask(getattr(left, relation)(right), left)


_RELATIONS = {"EQ": "eq", "GE": "sge", "GT": "sgt", "LE": "sle", "LT": "slt", "HI": "ugt", "HS": "uge"}
_UNARY: dict[str, Operation] = {
    **{name: UNARY[name] for name in ("CLZ", "CLS", "RBIT")},
    "NOT": operator.invert,
    "NEG": operator.neg,
    "ABS": lambda value: value.abs(),
    "CNT": lambda value: value.popcount(),
}
_BINARY: dict[str, Operation] = {
    **LOGIC,
    **{f"CM{name}": _comparison(relation) for name, relation in _RELATIONS.items()},
    "CMTST": lambda left, right: mask((left & right).ne(0), left),
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "SMAX": lambda left, right: left.smax(right),
    "SMIN": lambda left, right: left.smin(right),
    "UMAX": lambda left, right: left.umax(right),
    "UMIN": lambda left, right: left.umin(right),
    "SABD": lambda left, right: left.smax(right) - left.smin(right),
    "UABD": lambda left, right: left.umax(right) - left.umin(right),
    "UQADD": lambda left, right: left + right.umin(~left),
    "UQSUB": lambda left, right: left - right.umin(left),
    "SSHL": _shift_either_way(True),
    "USHL": _shift_either_way(False),
}
_TERNARY: dict[str, Operation] = {
    "MLA": lambda start, left, right: start + left * right,
    "MLS": lambda start, left, right: start - left * right,
    "BSL": _select_bits,
    "BSP": _select_bits,
    "BIT": lambda old, new, chooser: _select_bits(chooser, new, old),
    "BIF": lambda old, new, chooser: _select_bits(chooser, old, new),
}


@SEMANTICS.family(rf"([A-Z]+){_LANES}")
def same_width(name: str, count: str, size: str) -> Meaning | None:
    bits = int(size)
    whole = bits * int(count)
    for sources, table in enumerate((_UNARY, _BINARY, _TERNARY), 1):
        if name in table:
            return computes(lanewise(table[name], bits), *[whole] * sources)
    return None


def by_element(operation: Operation, count: int, bits: int, vectors: int) -> Meaning:
    """The last source, after so many whole `vectors`, is one lane for all."""

    def result(state: State, inst: Instruction) -> Value:
        sources = [state.read(source, count * bits) for source in inst.operands[1 : 1 + vectors]]
        return lanewise(operation, bits)(*sources, join([_lane(state, inst, 1 + vectors, bits)] * count))

    return gives(result)


@SEMANTICS.family(rf"(MUL|MLA|MLS){_LANES}_indexed")
def multiply_by_element(name: str, count: str, size: str) -> Meaning:
    return by_element((_BINARY | _TERNARY)[name], int(count), int(size), 1 + (name in _TERNARY))


@SEMANTICS.family(rf"CM(EQ|GE|GT|LE|LT){_LANES}rz")
def compare_with_zero(name: str, count: str, size: str) -> Meaning:
    return computes(lanewise(_BINARY[f"CM{name}"], int(size)), int(count) * int(size))


@SEMANTICS.family(rf"(SHL|[SU]SHR|[SU]SRA)(?:d|{_LANES}_shift)")
def shift_by_constant(name: str, count: str | None, size: str | None) -> Meaning:
    bits, accumulates = int(size or 64), name.endswith("SRA")
    whole, lowest = bits * int(count or 1), int(name != "SHL")
    method = "shl" if name == "SHL" else "ashr" if name[0] == "S" else "lshr"

    def shifted(state: State, inst: Instruction) -> Value:
        shift = operator.methodcaller(method, field(inst, 2 + accumulates, bits + lowest, lowest))
        result = lanewise(shift, bits)(state.read(inst.operands[1 + accumulates], whole))
        return lanewise(operator.add, bits)(state.read(inst.operands[1], whole), result) if accumulates else result

    return gives(shifted)


# Widening and narrowing. The forms that name 128 bits of narrow lanes use the upper half.


def _widened(vector: Value, bits: int, sign: str) -> Value:
    return join([lane.extend(2 * bits, sign == "S") for lane in vector.extract(vector.bits - 64, 64).split(bits)])


@SEMANTICS.family(rf"([SU])SHLL{_LANES}_shift")
def shift_long(sign: str, count: str, size: str) -> Meaning:
    bits = int(size)

    def shifted(state: State, inst: Instruction) -> Value:
        wide = _widened(state.read(inst.operands[1], bits * int(count)), bits, sign)
        return lanewise(operator.methodcaller("shl", field(inst, 2, bits)), 2 * bits)(wide)

    return gives(shifted)


@SEMANTICS.family(rf"([SU])(ADD|SUB|MUL|MLA|MLS)([LW]){_LANES}_v\d+i\d+")
def long_arithmetic(sign: str, name: str, form: str, count: str, size: str) -> Meaning:
    bits = int(size)
    narrow, operation = bits * int(count), lanewise((_BINARY | _TERNARY)[name], 2 * bits)
    wide_count = int(form == "W" or name in _TERNARY)

    def result(*sources: Value) -> Value:
        return operation(*sources[:wide_count], *(_widened(source, bits, sign) for source in sources[wide_count:]))

    return computes(result, *[128] * wide_count, *[narrow] * (1 if form == "W" else 2))


@SEMANTICS.family(rf"(XTN|SHRN){_LANES}(?:_shift)?")
def narrow(name: str, count: str, size: str) -> Meaning:
    bits = int(size)
    is_upper = bits * int(count) == 128

    def narrowed(state: State, inst: Instruction) -> Value:
        low = field(inst, 2 + is_upper, bits + 1, 1) if name == "SHRN" else 0
        half = join([lane.extract(low, bits) for lane in state.read(inst.operands[1 + is_upper], 128).split(2 * bits)])
        return state.read(inst.operands[1], 64).concat(half) if is_upper else half

    return gives(narrowed)


# Across lanes


@SEMANTICS.family(rf"(ADD|[SU]MAX|[SU]MIN)[VP]{_LANES}[vp]")
def reduce_lanes(name: str, count: str, size: str) -> Meaning:
    return computes(lambda vector: reduce(_BINARY[name], vector.split(int(size))), int(count) * int(size))


@SEMANTICS.family(rf"([SU])ADDLV{_LANES}v")
def long_sum(sign: str, count: str, size: str) -> Meaning:
    bits = int(size)

    def total(vector: Value) -> Value:
        return reduce(Value.__add__, [lane.extend(2 * bits, sign == "S") for lane in vector.split(bits)])

    return computes(total, int(count) * bits)


@SEMANTICS.family(rf"(ADD|[SU]MAX|[SU]MIN)P{_LANES}")
def pairwise(name: str, count: str, size: str) -> Meaning:
    bits = int(size)
    of_pairs = lanewise(lambda pair: _BINARY[name](*pair.split(bits)), 2 * bits)
    return computes(lambda left, right: of_pairs(left.concat(right)), *[bits * int(count)] * 2)


@SEMANTICS.family(rf"([SU])ADDLP{_LANES}_v\d+i\d+")
def long_pairwise_sum(sign: str, count: str, size: str) -> Meaning:
    bits = int(size)

    def total(pair: Value) -> Value:
        low, high = (lane.extend(2 * bits, sign == "S") for lane in pair.split(bits))
        return low + high

    return computes(lanewise(total, 2 * bits), bits * int(count))
