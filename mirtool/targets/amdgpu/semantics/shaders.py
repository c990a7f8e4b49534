"""Kills, the early exit of a wave with no lane left, and exports. Whole-quad mode is not modelled."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction
from mirtool.semantics.generic.float_bits import is_nan
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu import kills
from mirtool.targets.amdgpu.wave import vcc_name

from .control import LIVING_LANES, read_exec, read_mask
from .scalar import read_scc, write_scc
from .table import SEMANTICS
from .vector.comparisons import rank
from .vector.mode import float_input

_NULL_EXPORT = "null export"  # the last export of a wave, with no lane active
_CHANNELS = 4


def _exit_if(state: State, no_lane_left: Value) -> None:
    if kills.exits_early(state.function):
        if kills.exports_at_early_exit(state.function):
            state.effect(_NULL_EXPORT, [], no_lane_left)
        state.write(state.exec_name, no_lane_left.select(0, read_exec(state)))
        state.end_wave(no_lane_left)


def _kill(state: State, spared: Value) -> Value:
    """Switch off the other active lanes for good. Lanes that wait at the end of a region keep the wave alive."""
    if state.function.blocks[0].predecessors:
        raise UnsupportedError("the entry block is in a loop")
    active = read_exec(state)
    living = state.get(LIVING_LANES, state.wave_size) & ~(active & ~spared)
    state.put(LIVING_LANES, living)
    state.write(state.exec_name, active & spared)
    return living.eq(0)


def _comparing_lanes(state: State, first: Value, second: Value, outcomes: int) -> Value:
    first, second = float_input(state, first), float_input(state, second)
    ordered = rank(first).slt(rank(second)).select(first.constant(kills.LESS), kills.GREATER)
    ordered = rank(first).eq(rank(second)).select(kills.EQUAL, ordered)
    outcome = (is_nan(first) | is_nan(second)).select(kills.UNORDERED, ordered)
    # An inactive lane may hold poison.
    return state.ballot(state.active().select((outcome & outcomes).ne(0), 0))


@SEMANTICS.opcode("SI_KILL_I1_PSEUDO", "SI_KILL_I1_TERMINATOR")
def kill_by_mask(state: State, inst: Instruction) -> None:
    """The second operand is the value of the condition that kills."""
    given = inst.operands[0]
    mask = state.constant(-bool(given.value), state.wave_size) if isinstance(given, Imm) else read_mask(state, inst, 0)
    no_lane_left = _kill(state, ~mask if immediate(inst, 1) else mask)
    write_scc(state, state.arbitrary(1))
    _exit_if(state, no_lane_left)


@SEMANTICS.opcode("SI_KILL_F32_COND_IMM_PSEUDO", "SI_KILL_F32_COND_IMM_TERMINATOR")
def kill_by_comparison(state: State, inst: Instruction) -> None:
    outcomes = kills.living_outcomes(immediate(inst, 2))
    if outcomes is None:
        raise UnsupportedError("its condition code is no comparison")
    first, second = (state.read(operand, 32) for operand in inst.operands[:2])
    no_lane_left = _kill(state, _comparing_lanes(state, first, second, outcomes))
    state.write(vcc_name(state.wave_size), state.arbitrary(state.wave_size))
    _exit_if(state, no_lane_left)


@SEMANTICS.older_opcode("SI_KILL", "SI_KILL_TERMINATOR")
def kill_negative(state: State, inst: Instruction) -> None:
    """A lane lives if its value is at least zero. Of a constant, only the sign bit counts."""
    if len(inst.explicit_operands) != 1:
        raise UnsupportedError("it does not have one operand")
    value = state.read(inst.operands[0], 32)
    if isinstance(inst.operands[0], Imm):
        spared = (~value.sign()).sext(state.wave_size)
    else:
        spared = _comparing_lanes(state, value, state.constant(0, 32), kills.GREATER | kills.EQUAL)
    state.write(vcc_name(state.wave_size), state.arbitrary(state.wave_size))
    _exit_if(state, _kill(state, spared))


@SEMANTICS.opcode("SI_EARLY_TERMINATE_SCC0")
def exit_early(state: State, inst: Instruction) -> None:
    _exit_if(state, read_scc(state).eq(0))


@SEMANTICS.opcode("EXP", "EXP_DONE")
def export(state: State, inst: Instruction) -> None:
    """A compressed export holds two channels in each of its first two sources."""
    target, valid_mask, compressed, enabled = (immediate(inst, position) for position in (0, 5, 6, 7))
    channels = [channel for channel in range(_CHANNELS) if enabled >> channel & 1]
    sources = dict.fromkeys(channel // 2 if compressed else channel for channel in channels)
    is_last = inst.opcode == "EXP_DONE"
    flags = {"compr": compressed, "done": is_last, "vm": valid_mask}
    name = " ".join([f"export {target} en={enabled}", *(flag for flag, is_set in flags.items() if is_set)])
    state.effect(name, [state.read(inst.operands[1 + source], 32) for source in sources], state.active())
    if is_last:
        state.effect(_NULL_EXPORT, [], read_exec(state).eq(0))
