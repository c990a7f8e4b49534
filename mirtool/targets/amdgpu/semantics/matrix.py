"""MFMA and WMMA. A concrete wave gets numbers; to every other domain a product is an unknown function.

Hardware does not say in what order it adds floats, or where it rounds, so those numbers are approximations.
Every lane takes part, whatever `exec` holds.
"""

from __future__ import annotations

import re
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING

from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Opcode
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.generic.operands import require
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join

from .matrix_shapes import BY_OPERAND, ELEMENT_BITS, Shape, shape_named
from .table import SEMANTICS
from .vector.forms import ABS, NEG, NEG_HI, OP_SEL, field
from .vector.operation import current_mode, in_mode

if TYPE_CHECKING:
    from .matrix_numbers import Controls

_OPCODE = re.compile(r"V_(MFMA|SMFMAC|WMMA)_\w+")
_ENCODING = re.compile(r"_mac|_vgprcd|_e64|(?<=_w\d\d)_t(wo|hree)addr")  # these do not change what is computed
_DIGEST_BITS = 64
_SMALL_FLOATS = {0: "FP8", 1: "BF8"}
_LANE_PATTERNS = 8


@SEMANTICS.opcode("AV_MOV_B32_IMM_PSEUDO", "AV_MOV_B64_IMM_PSEUDO")
def move_to_either_file(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.operands[1], state.width(inst.reg(0))))


@SEMANTICS.finder
def matrix_product(info: Opcode) -> Meaning | None:
    if not (_OPCODE.fullmatch(info.name) and info.is_pseudo and "src2" in info.index):
        return None
    name = _ENCODING.sub("", info.name)
    return partial(_multiply_and_add, name.replace("_threeaddr", "_twoaddr"), shape_named(name))


def _multiply_and_add(name: str, shape: Shape | None, state: State, inst: Instruction) -> None:
    """A lane's result depends on the factors of every lane and on its own accumulator."""
    name, bits, index = in_mode(state, name), state.width(inst.reg(0)), inst.info.index
    addend = _accumulator(state, inst, index["src2"], bits)
    operands = {
        position: state.read(operand, 32 if isinstance(operand, Imm) else 0)
        for position, operand in enumerate(inst.operands[: len(inst.info.operands)])
        if position not in (0, index["src2"])
    }
    inputs = [_digest(state, name, list(operands.values())), state.lane_id(), addend]
    try:
        if shape is None:
            raise UnsupportedError("the layout of its matrices is not modelled")
        result = _computed(shape, state, inst, operands[index["src0"]], operands[index["src1"]], addend)
    except UnsupportedError as reason:
        try:
            result = state.unknown(name, bits, inputs)
        except UnsupportedError:
            raise reason from None
    else:
        result = result if shape.is_exact else state.approximate(name, result, inputs)
    if shape and shape.result_stride > ELEMENT_BITS[shape.result]:
        result = _with_other_halves(state, inst, result, addend)
    state.write(inst.reg(0), result, all_lanes=True)


def _accumulator(state: State, inst: Instruction, position: int, bits: int) -> Value:
    """A constant stands for every element."""
    operand = inst.operands[position]
    if not isinstance(operand, Imm):
        return state.read(operand, bits)
    element_bits = 64 if inst.info.operands[position].kind.endswith("64") else 32
    return join([state.read(operand, element_bits)] * (bits // element_bits))


def _digest(state: State, name: str, values: list[Value]) -> Value:
    """One scalar that depends on every lane of the values."""
    known = [value for value in values if isinstance(value, Concrete)]
    if len(known) < len(values):
        lanes = [state.constant(lane, 32) for lane in range(state.wave_size)]
        parts = [state.read_lane(value, lane) for value in values for lane in lanes]
        return state.unknown(f"{name} product", _DIGEST_BITS, parts)
    digest, marks = blake2b(digest_size=_DIGEST_BITS // 8), 0
    for value in known:
        size, numbers = -(-value.bits // 8), value.lanes
        digest.update(b"".join([lane.to_bytes(size) for lane in numbers]) * (state.wave_size // len(numbers)))
        marks |= value.marks
    poison = [(1 << _DIGEST_BITS) - 1] if any(value.poison for value in known) else None
    return Concrete(_DIGEST_BITS, [int.from_bytes(digest.digest())], poison, marks)


def _with_other_halves(state: State, inst: Instruction, result: Value, addend: Value) -> Value:
    """gfx11 writes one half of each register. The other is C's only if D is tied to C."""
    half = 0xFFFF0000 if _operand(inst, "src2_modifiers") & OP_SEL else 0xFFFF
    written = sum(half << low for low in range(0, result.bits, 32))
    others = addend if "twoaddr" in inst.opcode else state.arbitrary(result.bits)
    return result & written | others & ~written


def _operand(inst: Instruction, name: str) -> int:
    return field(inst, inst.info.index.get(name))


def _computed(shape: Shape, state: State, inst: Instruction, left: Value, right: Value, addend: Value) -> Value:
    if not (isinstance(left, Concrete) and isinstance(right, Concrete) and isinstance(addend, Concrete)):
        raise UnsupportedError("its result is not known exactly")
    from .matrix_numbers import Controls, multiply_and_add

    if shape.left == BY_OPERAND:
        formats = [immediate(inst, inst.info.index[name]) for name in ("cbsz", "blgp")]
        require(all(format in _SMALL_FLOATS for format in formats), "its formats do not fit its registers")
        shape, controls = shape._replace(left=_SMALL_FLOATS[formats[0]], right=_SMALL_FLOATS[formats[1]]), Controls()
    elif shape.family == "mfma":
        controls = _mfma_controls(shape, state, inst, Controls())
    else:
        controls = _wmma_controls(shape, inst, Controls())
    require(shape.lanes == state.wave_size, f"it is for waves of {shape.lanes} lanes")
    factor_bits = shape.factor_items * ELEMENT_BITS[shape.left]
    fits = left.bits == right.bits == factor_bits and addend.bits == shape.result_items * shape.result_stride
    require(fits, "its registers do not have the sizes of its matrices")
    if shape.copies > 1:
        are_copies = all(
            len(value.lanes) == 1 or list(value.lanes) == list(value.lanes[: shape.size]) * shape.copies
            for value in (left, right)
        )
        require(are_copies, "lanes 0 to 15 of its factors are not repeated in the other lanes, as this GPU demands")
    return multiply_and_add(shape, controls, left, right, addend)


def _mfma_controls(shape: Shape, state: State, inst: Instruction, plain: Controls) -> Controls:
    cbsz, abid, blgp = (_operand(inst, name) for name in ("cbsz", "abid", "blgp"))
    is_cdna3 = state.machine.has("gfx940-insts")
    require(0 <= cbsz < shape.blocks.bit_length() and 0 <= abid < 1 << cbsz, "its cbsz and abid name no block")
    require(0 <= blgp < _LANE_PATTERNS, f"there is no blgp {blgp}")
    if shape.left == "F64":
        require(is_cdna3 or not blgp, "its blgp is not modelled")
        return plain._replace(negated=(3 * (blgp & 1), 3 * (blgp >> 1 & 1)), negated_addend=bool(blgp & 4))
    require(not (blgp and is_cdna3) or shape.blocks > 1 or shape.left == "F32", "its blgp is not modelled")
    if shape.left == "F32":
        flushes = 32 in current_mode(state).flushed_inputs
    else:
        flushes = shape.left in ("F16", "BF16") and state.machine.has("gfx90a-insts") and not is_cdna3
    return plain._replace(
        shared_blocks=1 << cbsz,
        shared_block=abid,
        lane_pattern=blgp,
        unsigned_zero=not state.machine.has("gfx950-insts"),
        flushes=flushes,
    )


def _wmma_controls(shape: Shape, inst: Instruction, plain: Controls) -> Controls:
    """For integers, the bit that would negate a factor says that it is signed."""
    left, right, addend = (_operand(inst, f"src{number}_modifiers") for number in range(3))
    if shape.is_exact:
        require(not ((left | right) & NEG_HI or addend & (NEG | ABS)), "its modifiers are not modelled for integers")
        return plain._replace(signed=(bool(left & NEG), bool(right & NEG)), saturates=bool(_operand(inst, "clamp")))
    is_half = ELEMENT_BITS[shape.result] == 16
    constant = inst.operands[inst.info.index["src2"]]
    require(not is_half or isinstance(constant, Reg) or constant == Imm(0), "a 16-bit constant as C is not modelled")
    return plain._replace(
        negated=(left & (NEG | NEG_HI), right & (NEG | NEG_HI)),
        absolute_addend=bool(addend & ABS),
        negated_addend=bool(addend & NEG),
        high_half=is_half and shape.family == "wmma11" and bool(addend & OP_SEL),
    )
