"""Changes floating-point results within what LLVM leaves open, to find out what depends on that."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from random import Random
from typing import cast

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.ir import Function, Instruction
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.value import ones

from .model import ModelledRun

_GENERIC_ARITHMETIC = re.compile(r"G_(STRICT_)?F(?!CMP|PTO|NEG|ABS|COPYSIGN|CONSTANT|REEZE|RAME|SH[LR]|ENCE)")
_FUSED = re.compile(r"FMA|MA[CD]")
_INEXACT_FLAGS = frozenset({"reassoc", "arcp", "afn"})
_FLAGS_OF_ATTRIBUTE = {
    "no-signed-zeros-fp-math": {"nsz"},
    "no-nans-fp-math": {"nnan"},
    "no-infs-fp-math": {"ninf"},
    "unsafe-fp-math": {"nsz", "contract", *_INEXACT_FLAGS},
}
_WIDTHS = (16, 32, 64)


def result_format(inst: Instruction) -> Format | None:
    """Of an instruction that computes floating-point numbers, rather than moving their bits."""
    if bits := check_rules(inst.block.function).float_result_bits(inst):
        return format_of(bits)
    return _element_format(inst, 0) if _GENERIC_ARITHMETIC.match(inst.opcode) else None


def _element_format(inst: Instruction, position: int) -> Format | None:
    operand = inst.operands[position] if position < len(inst.operands) else None
    type = inst.block.function.registers.types.get(operand.name) if isinstance(operand, ir.Reg) else None
    element = type.element if isinstance(type, ir.Vector) else type
    return format_of(element.bits) if isinstance(element, ir.Scalar) and element.bits in _WIDTHS else None


def _flags(inst: Instruction) -> set[str]:
    attributes = inst.block.function.ir.attributes
    implied = (flags for name, flags in _FLAGS_OF_ATTRIBUTE.items() if attributes.get(name) == "true")
    return set(inst.flags).union(*implied)


def fast_math_flags(function: Function) -> set[str]:
    flags = {flag for inst in function.instructions() for flag in _flags(inst)}
    return flags & {"nsz", "nnan", "ninf", "contract", *_INEXACT_FLAGS}


def may_flush(function: Function) -> bool:
    return not function.machine.wave_size and any("denormal" in name for name in function.ir.attributes)


def inexact_instructions(old: Sequence[Instruction], new: Sequence[Instruction]) -> set[Instruction]:
    """Of the changed instructions, those whose flags allow another rounding."""
    fused = [sum(bool(_FUSED.search(inst.opcode)) for inst in side) for side in (old, new)]
    licences = _INEXACT_FLAGS | {"contract"} if fused[0] != fused[1] else _INEXACT_FLAGS
    return {inst for inst in old if result_format(inst) and licences & _flags(inst)}


def computes_floats(function: Function) -> bool:
    return any(result_format(inst) or "nnan" in inst.flags for inst in function.instructions())


def vary_nan(run: ModelledRun, inst: Instruction, random: Random) -> None:
    """A NaN result may have any sign and payload."""
    if format := result_format(inst):
        open_bits = format.sign_bit | ones(format.fraction_bits)

        def varied(pattern: int) -> int:
            other = format.infinity | random.getrandbits(format.bits) & open_bits
            return other if format.is_nan(pattern) and format.is_nan(other) else pattern

        result = _result(run, inst)
        parts = [result.extract(low, format.bits) for low in range(0, result.bits - format.bits + 1, format.bits)]
        whole = result
        for index, part in enumerate(parts):
            whole = cast(Concrete, whole.insert(index * format.bits, part.call(varied, format.bits)))
        run.write(inst.reg(0), whole)


def vary_fast_math(run: ModelledRun, inst: Instruction, random: Random, inexact: Collection[Instruction]) -> None:
    flags = _flags(inst) & {"nsz", "nnan", "ninf"}
    if not (flags or inst in inexact) or not inst.defs or inst.is_phi:
        return
    format = result_format(inst) or _element_format(inst, len(inst.operands) - 1)
    if format is None:
        return
    result = _result(run, inst)
    sources = [run.read(reg, run.width(reg, format.bits)) for reg in inst.uses if not reg.implicit]

    def is_excluded(pattern: int) -> bool:
        size = pattern & ones(format.bits - 1)
        return ("nnan" in flags and size > format.infinity) or ("ninf" in flags and size == format.infinity)

    def varied(own: int, *inputs: int) -> int:
        if inst in inexact or any(map(is_excluded, (own, *inputs))):
            return random.getrandbits(result.bits)
        for low in range(0, result.bits - format.bits + 1, format.bits):
            if "nsz" in flags and not own >> low & ones(format.bits - 1):
                own ^= random.getrandbits(1) * format.sign_bit << low
        return own

    if run.is_per_lane(inst.reg(0).name) or all(len(cast(Concrete, each).lanes) == 1 for each in sources):
        run.write(inst.reg(0), result.call(varied, result.bits, *sources))


def _result(run: ModelledRun, inst: Instruction) -> Concrete:
    return cast(Concrete, run.read(inst.reg(0).as_use(), run.width(inst.reg(0), 64)))
