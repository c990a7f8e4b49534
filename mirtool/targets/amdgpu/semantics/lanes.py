"""Instructions in which a lane's result depends on other lanes: reads, writes and permutes."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .scalar import source, write_scc
from .table import SEMANTICS
from .vector import dpp
from .vector.forms import OP_SEL

_ROW = 16  # lanes
_HALF_WAVE = 32
_HALF_WAVE_PERMUTES = (10, 11)  # the generations whose permutes stay within 32 lanes
_SWIZZLE_QUADS, _SWIZZLE_ROTATE, _SWIZZLE_FFT = 0x8000, 0xC000, 0xE000  # where each kind of pattern begins
_FIRST_TO_ROTATE = 9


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


@SEMANTICS.opcode("DS_BPERMUTE_B32", "DS_BPERMUTE_B32_agpr")
def gather(state: State, inst: Instruction) -> None:
    """An inactive lane gives zero."""
    offered = state.active().select(state.read(inst.operands[2], 32), 0)
    state.write(inst.operands[0], state.read_lane(offered, _addressed_lane(state, inst)))


@SEMANTICS.opcode("DS_PERMUTE_B32", "DS_PERMUTE_B32_agpr")
def scatter(state: State, inst: Instruction) -> None:
    """Of several senders the highest wins. A lane that is sent nothing gets zero."""
    targets = state.active().select(_addressed_lane(state, inst), -1)
    sent, received = state.read(inst.operands[2], 32), state.constant(0, 32)
    for number in range(state.wave_size):
        sender = state.constant(number, 32)
        received = state.read_lane(targets, sender).eq(state.lane_id()).select(state.read_lane(sent, sender), received)
    state.write(inst.operands[0], received)


@SEMANTICS.opcode("V_MOV_B64_DPP_PSEUDO")
def move_across(state: State, inst: Instruction) -> None:
    moved, written = dpp.fetch(state, inst, state.read(inst.operands[2], 64)), dpp.written_lanes(state, inst)
    state.write(inst.operands[0], moved if written is None else written.select(moved, state.read(inst.operands[1], 64)))


@SEMANTICS.opcode("DS_SWIZZLE_B32")
def swizzle(state: State, inst: Instruction) -> None:
    """The offset is a pattern within 32 lanes. An inactive lane gives zero."""
    pattern, lane = immediate(inst, 2) & 0xFFFF, state.lane_id()
    low, middle, high = pattern & 31, pattern >> 5 & 31, pattern >> 10 & 31
    if pattern < _SWIZZLE_QUADS:
        origin = (lane & low | middle) ^ high
    elif pattern < _SWIZZLE_ROTATE or state.machine.generation < _FIRST_TO_ROTATE:
        origin = lane & -4 | lane.constant(pattern).lshr((lane & 3) * 2) & 3
    elif pattern < _SWIZZLE_FFT:
        origin = lane & low | (lane - middle if high & 1 else lane + middle) & ~low
    else:
        raise UnsupportedError("the FFT swizzles are not modelled")
    offered = state.active().select(state.read(inst.operands[1], 32), 0)
    state.write(inst.operands[0], state.read_lane(offered, lane & -_HALF_WAVE | origin & (_HALF_WAVE - 1)))


@SEMANTICS.family(r"V_PERMLANE(X?)16(_VAR)?_B32_e64")
def permute_rows(crosses: str, varies: str | None) -> Meaning:
    """Each lane chooses within its row, or with X within the neighbouring row."""

    def meaning(state: State, inst: Instruction) -> None:
        index, lane = inst.info.index, state.lane_id()
        chosen = state.read(inst.operands[index["src1"]], 32)
        if not varies:
            selects = lane.bit(3).select(state.read(inst.operands[index["src2"]], 32), chosen)
            chosen = selects.lshr((lane & 7) * 4)
        origin = (lane & -_ROW ^ (_ROW if crosses else 0)) | chosen & (_ROW - 1)
        result = state.read_lane(state.read(inst.operands[index["src0"]], 32), origin)
        fetches_inactive, zero_fills = (immediate(inst, index[f"src{each}_modifiers"]) & OP_SEL for each in (0, 1))
        if not fetches_inactive:
            missing = 0 if zero_fills else state.read(inst.operands[index["vdst_in"]], 32)
            result = state.read_lane(state.active(), origin).select(result, missing)
        state.write(inst.operands[0], result)

    return meaning


@SEMANTICS.family(r"V_PERMLANE(16|32)_SWAP_B32_e(32|64)")
def swap_rows(lanes: str, encoding: str) -> Meaning:
    """The odd groups of lanes of the first register change places with the even groups of the second."""

    def meaning(state: State, inst: Instruction) -> None:
        index, lane, size = inst.info.index, state.lane_id(), int(lanes)
        first, second = (state.read(inst.operands[index[name]], 32) for name in ("vdst_in", "src0"))
        is_odd, partner = (lane & size).ne(0), lane ^ size
        received = state.read_lane(is_odd.select(first, second), partner)
        if encoding == "32" or not immediate(inst, index["src0"] + 1):  # fi
            zero_fills = encoding == "64" and immediate(inst, index["bound_ctrl"])
            missing = 0 if zero_fills else state.arbitrary(32)
            received = state.read_lane(state.active(), partner).select(received, missing)
        state.write(inst.operands[0], is_odd.select(received, first))
        state.write(inst.operands[1], is_odd.select(second, received))

    return meaning
