"""The MODE register: rounding, denormals, clamping and IEEE mode.

It starts as the header says. A function that never writes it has no `$mode` in its state, and pays nothing.
"""

from __future__ import annotations

from mirtool.ir import Function, Instruction
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.float_mode import FIRST_WITHOUT_MODE_BITS, Mode, declared_mode

from .table import SEMANTICS

MODE = "$mode"
ROUNDING = 0xF  # two bits for f32, then two for f16 and f64; zero is to nearest even
_BITS = 64  # the tables give it no width, so it has that of any such register
_KEEPS_INPUTS = {32: 1 << 4, 16: 1 << 6, 64: 1 << 6}  # the next bit keeps denormal results
_DX10_CLAMP, _IEEE = 1 << 8, 1 << 9
_MODE_ID = 1  # among the hardware registers
_SETTERS = ("S_SETREG_B32", "S_SETREG_B32_mode", "S_SETREG_IMM32_B32", "S_SETREG_IMM32_B32_mode")
_WRITERS = frozenset({"S_DENORM_MODE", "S_ROUND_MODE", *_SETTERS})


def writes_mode(function: Function) -> bool:
    return function.analysis(_has_writer)


def _has_writer(function: Function) -> bool:
    return any(
        inst.opcode in _WRITERS or any(reg.name == MODE for reg in inst.defs) for inst in function.instructions()
    )


def mode_of(state: State) -> Value:
    """The register now. Two functions with one header start with the same value, whether or not they write it."""
    if writes_mode(state.function):
        return state.get(MODE, _BITS)
    return state.constant(starting_bits(state.function), _BITS)


SEMANTICS.mode_of = mode_of


def start_mode(state: State) -> None:
    if writes_mode(state.function):
        if state.function.blocks[0].predecessors:
            raise UnsupportedError("the entry block is in a loop that changes the floating-point mode")
        state.put(MODE, state.constant(starting_bits(state.function), _BITS))


def starting_bits(function: Function) -> int:
    mode = declared_mode(function)
    if mode is None:
        raise UnsupportedError("the function's floating-point mode is not a mapping")
    bits = 0
    for width, bit in _KEEPS_INPUTS.items():
        bits |= bit * (width not in mode.flushed_inputs) | 2 * bit * (width not in mode.flushed_outputs)
    if function.machine.generation < FIRST_WITHOUT_MODE_BITS:
        bits |= _DX10_CLAMP * mode.dx10_clamp | _IEEE * mode.ieee
    return bits


def decode(bits: int, generation: int) -> Mode:
    has_bits = generation < FIRST_WITHOUT_MODE_BITS
    return Mode(
        has_bits and bool(bits & _IEEE),
        not has_bits or bool(bits & _DX10_CLAMP),
        frozenset(width for width, bit in _KEEPS_INPUTS.items() if not bits & bit),
        frozenset(width for width, bit in _KEEPS_INPUTS.items() if not bits & 2 * bit),
    )


def _require_known(state: State, low: int, size: int) -> None:
    """The header says nothing of the higher bits, nor of the rounding in which a `strictfp` function is called."""
    known = 10 if state.machine.generation < FIRST_WITHOUT_MODE_BITS else 8
    if low + size > known or (ROUNDING >> low and "strictfp" in state.function.ir.attributes):
        raise UnsupportedError("this part of the MODE register is not modelled")


def _field(state: State, inst: Instruction) -> tuple[int, int]:
    """The lowest bit and the width that a `hwreg` operand names."""
    code = immediate(inst, 1) & 0xFFFF
    if code & 63 != _MODE_ID:
        raise UnsupportedError("no hardware register but MODE is modelled")
    return code >> 6 & 31, (code >> 11) + 1


def _set(state: State, low: int, size: int, value: Value) -> None:
    _require_known(state, low, size)
    state.put(MODE, mode_of(state).insert(low, value.trunc(size)))


@SEMANTICS.opcode("S_ROUND_MODE", "S_DENORM_MODE")
def set_four_bits(state: State, inst: Instruction) -> None:
    _set(state, 0 if inst.opcode == "S_ROUND_MODE" else 4, 4, state.constant(immediate(inst, 0), 32))


@SEMANTICS.opcode(*_SETTERS)
def set_field(state: State, inst: Instruction) -> None:
    _set(state, *_field(state, inst), state.read(inst.operands[0], 32))


@SEMANTICS.opcode("S_GETREG_B32")
def get_field(state: State, inst: Instruction) -> None:
    low, size = _field(state, inst)
    _require_known(state, low, size)
    state.write(inst.operands[0], mode_of(state).extract(low, size).zext(32))
