"""The opcodes that move elements between places in vectors, and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import cast

from mirtool import ir
from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from . import floating, integers
from .elementwise import Context, context_of
from .operands import any_extend, poison, read, read_elements, require, shape, width, write, write_elements
from .table import SEMANTICS

_REDUCTION = "G_VECREDUCE_"
_REDUCTION_STEPS = {"FMIN": "FMINNUM", "FMAX": "FMAXNUM", "SEQ_FADD": "FADD", "SEQ_FMUL": "FMUL"}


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


@SEMANTICS.finder
def reduction(info: Opcode) -> Meaning | None:
    if not info.name.startswith(_REDUCTION):
        return None
    name = info.name.removeprefix(_REDUCTION)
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
