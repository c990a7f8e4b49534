"""What the SSE, VEX and EVEX forms of one operation share.

An opcode's name is an optional `V`, a stem, a width and a form, as in V-PXOR-Y-rm. An operation is defined once, for
its stem, as a function of the vector width and the sources. The tables tell which operands are registers, memory and
immediates. Forms with a mask register or their own rounding have no meaning.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join

from . import operands
from .table import SEMANTICS

LANE = 128
WIDEST = 512

Compute = Callable[..., Value]

_NAME = re.compile(r"(V?)(\w+?)(Y|Z128|Z256|Z|)(r[rmi]*0?|m[ri]*|rmb)(?:_Int|_alt|_REV)?")
_WIDTHS = {"Y": 256, "Z256": 256, "Z": WIDEST}
_WIDEST_OF = {f"${width}mm{number}": f"$zmm{number}" for width in "xy" for number in range(32)}
_DENORMAL_ATTRIBUTES = ("denormal-fp-math", "denormal-fp-math-f32")


class Operation(NamedTuple):
    compute: Compute
    memory_bits: int = 0  # of a memory operand, if that does not grow with the vector
    memory_divisor: int = 1  # otherwise it is this fraction of the vector
    narrowest_memory_bits: int = 0  # for the form of 128 bits, if that is an exception
    has_count: bool = False  # a shift's count is 128 bits of memory at any width
    element: int = 0  # what the `rmb` form loads and repeats
    is_aligned: bool | None = None  # by default only the 16 bytes of an SSE form must be
    is_float: bool = False  # whether the denormal mode matters
    sets_flags: bool = False  # the result is ZF, PF and CF, lowest first


OPERATIONS: dict[str, Operation] = {}


def define(stems: str, compute: Compute, memory_bits: int = 0, **traits: int) -> None:
    operation = Operation(compute, memory_bits)._replace(**traits)  # type: ignore[arg-type]
    OPERATIONS.update(dict.fromkeys(stems.split(), operation))


def padded(value: Value, bits: int = LANE) -> Value:
    """With zeros above. Unlike `zext`, this keeps poison where it is."""
    return value.concat(value.constant(0, bits - value.bits)) if value.bits < bits else value


def all_or_none(condition: Value, bits: int) -> Value:
    return condition.select(condition.constant(-1, bits), 0)


def each(element: int, function: Compute) -> Compute:
    """A function of elements, or of whole lanes, as one of vectors. Each call gets the immediate as it is."""

    def compute(bits: int, *sources: Value | int) -> Value:
        columns = [[one] * (bits // element) if isinstance(one, int) else one.split(element) for one in sources]
        return join([function(*row) for row in zip(*columns, strict=True)])

    return compute


def write_vector(state: State, target: Operand, value: Value, clears_above: bool) -> None:
    """A scalar leaves the rest of its 128 bits undefined, as LLVM sees it."""
    if not isinstance(target, Reg):
        raise UnsupportedError("it writes to something that is no register")
    if clears_above and target.name in _WIDEST_OF:
        state.put(_WIDEST_OF[target.name], padded(state.fit(value, state.width(target)), WIDEST))
    else:
        state.write(target, value)


class _Form(NamedTuple):
    operation: Operation
    bits: int
    sources: tuple[tuple[str, int], ...]  # the kind of each, and its position
    target: str  # "vector", "general", "memory" or "flags"
    memory_bits: int
    is_vex: bool
    is_aligned: bool
    is_broadcast: bool


@SEMANTICS.finder
def _find(info: Opcode) -> Meaning | None:
    match = _NAME.fullmatch(info.name)
    if match is None or match[2] not in OPERATIONS:
        return None
    prefix, stem, width, form = match.groups()
    operation, bits, is_broadcast = OPERATIONS[stem], _WIDTHS.get(width, LANE), form == "rmb"
    classes = [spec.register_class or "" for spec in info.operands]
    if not width and "vr256" in classes:  # those that have no narrower form
        bits = _WIDTHS["Y"]
    if any(name.startswith("vk") for name in classes) or (is_broadcast and not operation.element):
        return None
    sources, position = [], info.def_count
    while position < len(classes):
        kind = "memory" if info.operands[position].kind == "memory" else "register" if classes[position] else "number"
        sources.append((kind, position))
        position += operands.MEMORY_OPERANDS if kind == "memory" else 1
    if form.endswith("0"):
        sources.append(("xmm0", 0))
    if stem.startswith("CMP") and not prefix:
        sources[-1] = ("short number", sources[-1][1])  # SSE has only eight predicates
    if info.def_count:
        target = "general" if classes[0].startswith("gr") else "vector"
    elif operation.sets_flags:
        target = "flags"
    else:
        target, sources = "memory", sources[1:]
    size = _memory_bits(operation, bits, form)
    is_aligned = not prefix and size == LANE if operation.is_aligned is None else operation.is_aligned
    return partial(_run, _Form(operation, bits, tuple(sources), target, size, bool(prefix), is_aligned, is_broadcast))


def _memory_bits(operation: Operation, bits: int, form: str) -> int:
    if form == "rmb":
        return operation.element
    if operation.has_count and form == "rm":
        return LANE
    if operation.narrowest_memory_bits and bits == LANE:
        return operation.narrowest_memory_bits
    return operation.memory_bits or bits // operation.memory_divisor


def _address(form: _Form, state: State, inst: Instruction, at: int) -> Value:
    """An access that its memory operand calls aligned is taken at its word, as that of a generic opcode is."""
    place, size = operands.address(state, inst, at), form.memory_bits // 8
    if form.is_aligned and not (inst.memory and all((access.align or size) >= size for access in inst.memory)):
        state.undefined_if((place & (size - 1)).ne(0), f"the address is not a multiple of {size}")
    return place


def _source(form: _Form, state: State, inst: Instruction, kind: str, at: int) -> Value | int:
    if kind == "register":
        if not isinstance(inst.operands[at], Reg):
            raise UnsupportedError(f"operand {at} is not a register")
        return state.read(inst.operands[at])
    if kind.endswith("number"):
        return immediate(inst, at) & (0xFF if kind == "number" else 7)
    if kind == "xmm0":
        return state.read("$xmm0")
    value = operands.load_from(state, inst, _address(form, state, inst, at), form.memory_bits)
    return join([value] * (form.bits // value.bits)) if form.is_broadcast else value


def _run(form: _Form, state: State, inst: Instruction) -> None:
    if form.operation.is_float:
        attributes = state.function.ir.attributes
        if any(attributes.get(name) not in (None, "ieee", "ieee,ieee") for name in _DENORMAL_ATTRIBUTES):
            raise UnsupportedError("flushing subnormals is not modelled")
    result = form.operation.compute(form.bits, *[_source(form, state, inst, *source) for source in form.sources])
    if form.target == "vector":
        write_vector(state, inst.operands[0], result, form.is_vex)
    elif form.target == "general":
        operands.write(state, inst.operands[0], result.resize(state.width(inst.reg(0))))
    elif form.target == "memory":
        operands.store_to(state, inst, _address(form, state, inst, 0), result.trunc(form.memory_bits))
    else:
        zero, parity, carry = result.split(1)
        operands.write_flags(state, zf=zero, pf=parity, cf=carry, af=0, sf=0, of=0)
