"""The generic opcodes that make values, take them apart, put them together or branch on them.

They need the whole instruction. Those that only compute on integers are looked up in `integers.OPERATIONS`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import cast

from mirtool import ir
from mirtool.ir import Block, Instruction
from mirtool.machine import Opcode
from mirtool.semantics.floats import float_literal
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from . import floating, integers
from .operands import (
    SEMANTICS,
    Context,
    any_extend,
    context_of,
    elementwise,
    poison,
    read,
    read_elements,
    require,
    require_little_endian,
    shape,
    undefined_if,
    width,
    write,
    write_elements,
)

_REDUCTION_STEPS = {"FMIN": "FMINNUM", "FMAX": "FMAXNUM", "SEQ_FADD": "FADD", "SEQ_FMUL": "FMUL"}


@SEMANTICS.finder
def integer_operation(info: Opcode) -> Meaning | None:
    return elementwise(integers.OPERATIONS[info.name]) if info.name in integers.OPERATIONS else None


@SEMANTICS.opcode("G_CONSTANT")
def constant(state: State, inst: Instruction) -> None:
    count, bits = shape(state, inst.reg(0))
    require(count == 1)
    state.write(inst.reg(0), state.constant(immediate(inst, 1), bits))


@SEMANTICS.opcode("G_FCONSTANT")
def float_constant(state: State, inst: Instruction) -> None:
    literal = inst.operands[1]
    if not isinstance(literal, ir.TypedFloat):
        raise UnsupportedError(f"{literal} is no floating-point number")
    write(state, inst.reg(0), state.constant(*float_literal(literal)))


@SEMANTICS.opcode("G_IMPLICIT_DEF")
def implicit_def(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.arbitrary(width(state, inst.reg(0))))


@SEMANTICS.opcode("G_FRAME_INDEX", "G_GLOBAL_VALUE", "G_CONSTANT_POOL", "G_JUMP_TABLE", "G_BLOCK_ADDR")
def address(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.address_of(inst.operands[1], width(state, inst.reg(0))))


@SEMANTICS.opcode("G_BITCAST")
def bitcast(state: State, inst: Instruction) -> None:
    if shape(state, inst.reg(0)) != shape(state, inst.operands[1]):
        require_little_endian(state)
    write(state, inst.reg(0), read(state, inst.operands[1]))


@SEMANTICS.opcode("G_MERGE_VALUES", "G_BUILD_VECTOR", "G_CONCAT_VECTORS")
def merge(state: State, inst: Instruction) -> None:
    write_elements(state, inst.reg(0), [read(state, part) for part in inst.explicit_operands[1:]])


@SEMANTICS.opcode("G_UNMERGE_VALUES")
def unmerge(state: State, inst: Instruction) -> None:
    *targets, source = inst.explicit_operands
    whole, bits = read(state, source), width(state, inst.reg(0))
    require(whole.bits == bits * len(targets) and all(width(state, target) == bits for target in targets))
    for target, part in zip(targets, whole.split(bits), strict=True):
        state.write(target, part)


@SEMANTICS.opcode("G_EXTRACT", "G_EXTRACT_SUBVECTOR")
def extract(state: State, inst: Instruction) -> None:
    whole, bits, low = read(state, inst.operands[1]), width(state, inst.reg(0)), _bit_offset(state, inst, 2)
    require(0 <= low <= whole.bits - bits)
    state.write(inst.reg(0), whole.extract(low, bits))


@SEMANTICS.opcode("G_INSERT", "G_INSERT_SUBVECTOR")
def insert(state: State, inst: Instruction) -> None:
    whole, part, low = read(state, inst.operands[1]), read(state, inst.operands[2]), _bit_offset(state, inst, 3)
    require(0 <= low <= whole.bits - part.bits)
    write(state, inst.reg(0), whole.insert(low, part))


def _bit_offset(state: State, inst: Instruction, position: int) -> int:
    unit = shape(state, inst.reg(0))[1] if inst.opcode.endswith("SUBVECTOR") else 1
    return immediate(inst, position) * unit


# The opcodes that move elements between places in vectors, and reductions.


@SEMANTICS.opcode("G_BUILD_VECTOR_TRUNC", "G_SPLAT_VECTOR")
def build_truncating(state: State, inst: Instruction) -> None:
    count, bits = shape(state, inst.reg(0))
    sources = [read(state, source) for source in inst.explicit_operands[1:]]
    require(all(source.bits >= bits for source in sources))
    copies = count if inst.opcode == "G_SPLAT_VECTOR" else 1
    write_elements(state, inst.reg(0), [source.trunc(bits) for source in sources] * copies)


def _index(state: State, inst: Instruction, position: int, count: int) -> Value:
    """Wide enough to be compared with the count."""
    index = read(state, inst.operands[position])
    return index.zext(max(index.bits, count.bit_length()))


@SEMANTICS.opcode("G_EXTRACT_VECTOR_ELT")
def extract_element(state: State, inst: Instruction) -> None:
    elements = read_elements(state, inst.operands[1])
    index, chosen = _index(state, inst, 2, len(elements)), poison(state, elements[0].bits)
    for position, element in enumerate(elements):
        chosen = index.eq(position).select(element, chosen)
    write(state, inst.reg(0), chosen)


@SEMANTICS.opcode("G_INSERT_VECTOR_ELT")
def insert_element(state: State, inst: Instruction) -> None:
    elements, new = read_elements(state, inst.operands[1]), read(state, inst.operands[2])
    require(new.bits == elements[0].bits)
    index = _index(state, inst, 3, len(elements))
    outside = index.uge(len(elements))
    changed = [index.eq(position).select(new, old).poison_if(outside) for position, old in enumerate(elements)]
    write_elements(state, inst.reg(0), changed)


@SEMANTICS.opcode("G_SHUFFLE_VECTOR")
def shuffle(state: State, inst: Instruction) -> None:
    mask = inst.operands[3]
    if not isinstance(mask, ir.ShuffleMask):
        raise UnsupportedError(f"{mask} is no shuffle mask")
    elements = read_elements(state, inst.operands[1]) + read_elements(state, inst.operands[2])
    require(all(index is None or index < len(elements) for index in mask.elements))
    missing = poison(state, elements[0].bits)
    chosen = [missing if index is None or index < 0 else elements[index] for index in mask.elements]
    write_elements(state, inst.reg(0), chosen)


@SEMANTICS.opcode("G_VECTOR_COMPRESS")
def compress(state: State, inst: Instruction) -> None:
    elements, mask, result = (read_elements(state, source) for source in inst.operands[1:4])
    require(len(elements) == len(mask) == len(result) and elements[0].bits == result[0].bits)
    at = context_of(state, inst, [1], in_vector=True)
    filled = state.constant(0, len(elements).bit_length())
    for element, taken in zip(elements, map(at.condition, mask), strict=True):
        result = [(taken & filled.eq(position)).select(element, old) for position, old in enumerate(result)]
        filled += taken.zext(filled.bits)
    write_elements(state, inst.reg(0), result)


@SEMANTICS.family(r"G_VECREDUCE_(\w+)")
def reduction(name: str) -> Meaning | None:
    step = f"G_{_REDUCTION_STEPS.get(name, name)}"
    return partial(_reduce, step) if step in integers.OPERATIONS or step in floating.OPERATIONS else None


def _reduce(step: str, state: State, inst: Instruction) -> None:
    """From the first element to the last, which is one of the orders that an unordered reduction may take."""
    elements = [element for source in inst.explicit_operands[1:] for element in read_elements(state, source)]
    bits = elements[0].bits
    require(all(element.bits == bits for element in elements))
    if step in integers.OPERATIONS:
        result = _fold(partial(integers.OPERATIONS[step], Context([bits])), elements)
        if padding := max(width(state, inst.reg(0)) - bits, 0):
            result = any_extend(result, state.arbitrary(padding))
    else:
        using = floating.Floats(state, inst, context_of(state, inst, [bits]))
        result = _fold(partial(floating.OPERATIONS[step], using), elements)
    write(state, inst.reg(0), result)


def _fold(step: partial[Value | tuple[Value, ...]], elements: Sequence[Value]) -> Value:
    return reduce(lambda total, element: cast(Value, step(total, element)), elements)


# Branches and traps.


def _target(inst: Instruction) -> Block:
    require(len(inst.targets) == 1)
    return inst.targets[0]


def _uniform(state: State, value: Value) -> Value:
    """A wave branches as a whole. Where lanes may part, the target's control-flow intrinsics take over."""
    if not state.wave_size:
        return value
    shared = state.first_active(value)
    undefined_if(state, value.ne(shared), "the lanes of a wave disagree about a branch")
    return shared


@SEMANTICS.opcode("G_BR")
def branch(state: State, inst: Instruction) -> None:
    state.branch(_target(inst))


@SEMANTICS.opcode("G_BRCOND")
def branch_if(state: State, inst: Instruction) -> None:
    condition = context_of(state, inst, [1]).condition(read(state, inst.operands[0]))
    state.branch(_target(inst), _uniform(state, condition))


@SEMANTICS.opcode("G_BRJT")
def branch_by_table(state: State, inst: Instruction) -> None:
    function, table = state.function, inst.operands[1]
    numbers = function.jump_tables().get(table.index) if isinstance(table, ir.JumpTableRef) else None
    if not numbers or not all(map(function.has_block, numbers)):
        raise UnsupportedError(f"the header does not describe {table}")
    index = _uniform(state, read(state, inst.operands[2]))
    index = index.zext(max(index.bits, len(numbers).bit_length()))
    undefined_if(state, index.uge(len(numbers)), "an index lies outside its jump table")
    for position, number in enumerate(numbers[:-1]):
        state.branch(function.block(number), index.eq(position))
    state.branch(function.block(numbers[-1]))


@SEMANTICS.opcode("G_BRINDIRECT")
def branch_to_address(state: State, inst: Instruction) -> None:
    state.jump(_uniform(state, read(state, inst.operands[0])))


@SEMANTICS.opcode("G_TRAP", "G_UBSANTRAP", "G_DEBUGTRAP")
def trap(state: State, inst: Instruction) -> None:
    state.effect(" ".join([inst.opcode, *map(str, inst.explicit_operands)]), [])
    if inst.opcode != "G_DEBUGTRAP":
        state.stop()


@SEMANTICS.opcode("G_INVOKE_REGION_START")
def marker(state: State, inst: Instruction) -> None:
    """It only keeps code from moving into the region."""
