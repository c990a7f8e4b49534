"""DPP and DPP8: the first source comes from another lane, and some lanes may be left unwritten."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

_ROW = 16  # lanes
_HALF_WAVE = 32
_ACROSS_ROWS = (0x130, 0x134, 0x138, 0x13C, 0x142, 0x143)  # controls
_FIRST_WITHIN_ROWS = 10
_ALL = 0xF  # rows, or banks
_FETCHES_INACTIVE = {0: False, 1: True, 0xE9: False, 0xEA: True}  # the last operand of DPP8


def fetch(state: State, inst: Instruction, value: Value) -> Value:
    """What each lane gets of `value`: zero if its source is missing or inactive."""
    origin, usable = _origin(state, inst)
    return usable.select(state.read_lane(value, origin), 0)


def written_lanes(state: State, inst: Instruction) -> Value | None:
    """One bit for each lane, or None for all. Without `bound_ctrl`, a lane that has no source is not written."""
    index = inst.info.index
    if "dpp_ctrl" not in index:
        return None
    rows, banks, zero_fills = (immediate(inst, index[name]) for name in ("row_mask", "bank_mask", "bound_ctrl"))
    if zero_fills and rows == banks == _ALL:
        return None
    lane = state.lane_id()
    enabled = (lane.constant(rows).lshr(lane.extract(4, 2)) & lane.constant(banks).lshr(lane.extract(2, 2))).bit(0)
    return enabled if zero_fills else enabled & _origin(state, inst)[1]


def _origin(state: State, inst: Instruction) -> tuple[Value, Value]:
    """The lane that each lane reads, and whether it may."""
    index, count = inst.info.index, len(inst.info.operands)
    if "dpp_ctrl" in index:
        origin, exists = _controlled(state, immediate(inst, index["dpp_ctrl"]))
        return origin, exists & state.read_lane(state.active(), origin)
    selects, inactive, lane = immediate(inst, count - 2), immediate(inst, count - 1), state.lane_id()
    if inactive not in _FETCHES_INACTIVE:
        raise UnsupportedError(f"{inactive:#x} is no DPP8 mode")
    origin = lane & -8 | lane.constant(selects).lshr((lane & 7) * 3) & 7
    return origin, state.constant(1, 1) if _FETCHES_INACTIVE[inactive] else state.read_lane(state.active(), origin)


def _controlled(state: State, control: int) -> tuple[Value, Value]:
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
