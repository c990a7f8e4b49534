"""Instructions in which a lane's result depends on other lanes: moves between them, and matrix products."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Imm, Instruction
from mirtool.semantics.generic.operands import require
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join

from .scalar import source, write_scc
from .table import SEMANTICS
from .vector.operation import in_mode

_ROW = 16  # lanes
_HALF_WAVE = 32
_ACROSS_ROWS = (0x130, 0x134, 0x138, 0x13C, 0x142, 0x143)  # DPP controls
_FIRST_WITHIN_ROWS = 10
_HALF_WAVE_PERMUTES = (10, 11)  # the generations whose permutes stay within 32 lanes

_DIGEST_BITS = 64


@SEMANTICS.opcode("V_READFIRSTLANE_B32")
def read_first_lane(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], state.first_active(state.read(inst.operands[1], 32)))


@SEMANTICS.opcode("V_READLANE_B32", "SI_RESTORE_S32_FROM_VGPR")
def read_lane(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], state.read_lane(state.read(inst.operands[1], 32), source(state, inst, 2, 32)))


@SEMANTICS.opcode("V_WRITELANE_B32", "SI_SPILL_S32_TO_VGPR")
def write_lane(state: State, inst: Instruction) -> None:
    """The lane need not be active."""
    chosen = state.lane_id().eq(source(state, inst, 2, 32) & (state.wave_size - 1))
    result = chosen.select(source(state, inst, 1, 32), state.read(inst.operands[3], 32))
    state.write(inst.operands[0], result, all_lanes=True)


@SEMANTICS.opcode("WWM_COPY")
def copy_whole_wave(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.operands[1], state.width(inst.reg(0))), all_lanes=True)


@SEMANTICS.opcode("ENTER_STRICT_WWM")
def enter_whole_wave(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], state.read(state.exec_name, state.wave_size))
    state.write(state.exec_name, state.constant(-1, state.wave_size))
    write_scc(state, state.constant(1, 1))


@SEMANTICS.opcode("EXIT_STRICT_WWM")
def leave_whole_wave(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], source(state, inst, 1, state.wave_size))


@SEMANTICS.opcode("V_PERMLANE64_B32")
def swap_halves(state: State, inst: Instruction) -> None:
    if state.wave_size <= _HALF_WAVE:
        raise UnsupportedError("the wave has no second half")
    state.write(inst.operands[0], state.read_lane(state.read(inst.operands[1], 32), state.lane_id() ^ _HALF_WAVE))


def _addressed_lane(state: State, inst: Instruction) -> Value:
    """A permute names a lane by the address of a word."""
    lane = (state.read(inst.operands[1], 32) + immediate(inst, 3)).lshr(2)
    within = (_HALF_WAVE if state.machine.generation in _HALF_WAVE_PERMUTES else state.wave_size) - 1
    return lane & within | state.lane_id() & ~within


@SEMANTICS.opcode("DS_BPERMUTE_B32")
def gather(state: State, inst: Instruction) -> None:
    """An inactive lane gives zero."""
    offered = state.active().select(state.read(inst.operands[2], 32), 0)
    state.write(inst.operands[0], state.read_lane(offered, _addressed_lane(state, inst)))


@SEMANTICS.opcode("DS_PERMUTE_B32")
def scatter(state: State, inst: Instruction) -> None:
    """Of several senders the highest wins. A lane that is sent nothing gets zero."""
    targets = state.active().select(_addressed_lane(state, inst), -1)
    sent, received = state.read(inst.operands[2], 32), state.constant(0, 32)
    for number in range(state.wave_size):
        sender = state.constant(number, 32)
        received = state.read_lane(targets, sender).eq(state.lane_id()).select(state.read_lane(sent, sender), received)
    state.write(inst.operands[0], received)


def _dpp_source(state: State, control: int) -> tuple[Value, Value]:
    """The lane that each lane reads under a `dpp_ctrl`, and whether there is such a lane."""
    lane, always = state.lane_id(), state.constant(1, 1)
    row, column = lane & -_ROW, lane & (_ROW - 1)
    if control in _ACROSS_ROWS and state.machine.generation >= _FIRST_WITHIN_ROWS:
        raise UnsupportedError(f"this GPU has no DPP control {control:#x}")
    match divmod(control, _ROW):
        case kind, _ if 0 <= kind < 0x10:  # quad_perm
            return lane & -4 | lane.constant(control).lshr((lane & 3) * 2) & 3, always
        case 0x10, count if count:  # row_shl
            return lane + count, (column + count).ult(_ROW)
        case 0x11, count if count:  # row_shr
            return lane - count, column.uge(count)
        case 0x12, count if count:  # row_ror
            return row | (column - count) & (_ROW - 1), always
        case 0x13, 0x0:  # wave_shl
            return lane + 1, lane.ne(state.wave_size - 1)
        case 0x13, 0x4:  # wave_rol
            return lane + 1, always
        case 0x13, 0x8:  # wave_shr
            return lane - 1, lane.ne(0)
        case 0x13, 0xC:  # wave_ror
            return lane - 1, always
        case 0x14, 0:  # row_mirror
            return lane ^ (_ROW - 1), always
        case 0x14, 1:  # row_half_mirror
            return lane ^ (_ROW // 2 - 1), always
        case 0x14, 2:  # row_bcast:15
            return row - 1, lane.uge(_ROW)
        case 0x14, 3:  # row_bcast:31
            return lane.constant(_HALF_WAVE - 1), lane.uge(_HALF_WAVE)
        case 0x15, shared:  # row_share
            return row | shared, always
        case 0x16, flipped:  # row_xmask
            return lane ^ flipped, always
    raise UnsupportedError(f"{control:#x} is no DPP control")


@SEMANTICS.opcode("V_MOV_B32_dpp", "V_MOV_B64_dpp", "V_MOV_B64_DPP_PSEUDO")
def move_across(state: State, inst: Instruction) -> None:
    """A lane whose source is missing or inactive gets zero under `bound_ctrl`, and otherwise keeps the old value."""
    control, rows, banks, zero_fills = (immediate(inst, position) for position in range(3, 7))
    bits, lane = state.width(inst.reg(0)), state.lane_id()
    old = state.read(inst.operands[1], bits)
    origin, exists = _dpp_source(state, control)
    usable = exists & state.read_lane(state.active(), origin)
    moved = usable.select(state.read_lane(state.read(inst.operands[2], bits), origin), 0 if zero_fills else old)
    enabled = lane.constant(rows).lshr(lane.extract(4, 2)) & lane.constant(banks).lshr(lane.extract(2, 2))
    state.write(inst.operands[0], enabled.bit(0).select(moved, old))


# Matrix instructions, as unknown functions, and the moves that fill their accumulators.


@SEMANTICS.opcode("AV_MOV_B32_IMM_PSEUDO", "AV_MOV_B64_IMM_PSEUDO")
def move_to_either_file(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.operands[1], state.width(inst.reg(0))))


@SEMANTICS.family(r"(V_(?:MFMA|SMFMAC)_\w+?)(?:_mac)?(?:_vgprcd)?_e64")
def matrix_product(name: str) -> Meaning:
    """The tied form and the choice of register file do not change what is computed."""
    return partial(_multiply_and_add, name)


def _multiply_and_add(name: str, state: State, inst: Instruction) -> None:
    """A lane's result depends on the factors of every lane and on its own accumulator. Exec plays no part."""
    info = inst.info
    require("src2" in info.index, "mirtool does not know what it computes")
    bits, addend = state.width(inst.reg(0)), info.index["src2"]
    factors: list[Value] = []
    for position in range(1, len(info.operands)):
        if position != addend:
            operand = inst.operands[position]
            if isinstance(operand, Imm):
                factors.append(state.read(operand, 32))
            else:
                factors += _each_lane(state, state.read(operand))
    product = state.unknown(f"{name} product", _DIGEST_BITS, factors)
    result = state.unknown(
        in_mode(state, name), bits, [product, state.lane_id(), _accumulator(state, inst, addend, bits)]
    )
    state.write(inst.reg(0), result, all_lanes=True)


def _each_lane(state: State, value: Value) -> list[Value]:
    return [state.read_lane(value, state.constant(lane, 32)) for lane in range(state.wave_size)]


def _accumulator(state: State, inst: Instruction, position: int, bits: int) -> Value:
    """A constant stands for every element."""
    operand = inst.operands[position]
    if not isinstance(operand, Imm):
        return state.read(operand, bits)
    element_bits = 64 if inst.info.operands[position].kind.endswith("64") else 32
    return join([state.read(operand, element_bits)] * (bits // element_bits))
