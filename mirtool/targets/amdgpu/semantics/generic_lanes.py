"""Generic operations that look across the wave, and the intrinsics that give what a function was started with."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.generic.operands import read, require, width, write
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import ones
from mirtool.targets.amdgpu.wave import intrinsic_name

from .control import read_mask
from .intrinsics import intrinsic
from .table import SEMANTICS

# The entries of `argumentInfo`
PRELOADED = {
    **{f"workitem.id.{axis}": f"workItemID{axis.upper()}" for axis in "xyz"},
    **{f"workgroup.id.{axis}": f"workGroupID{axis.upper()}" for axis in "xyz"},
    "dispatch.ptr": "dispatchPtr",
    "dispatch.id": "dispatchID",
    "queue.ptr": "queuePtr",
    "kernarg.segment.ptr": "kernargSegmentPtr",
    "implicitarg.ptr": "implicitArgPtr",
}


@SEMANTICS.opcode("G_AMDGPU_READANYLANE")
@intrinsic("readfirstlane", arguments=1)
def read_first_lane(state: State, inst: Instruction) -> None:
    write(state, inst.reg(0), state.first_active(read(state, inst.explicit_operands[-1])))


@intrinsic("readlane", arguments=2)
def read_lane(state: State, inst: Instruction) -> None:
    lane = state.first_active(read(state, inst.operands[3]))
    write(state, inst.reg(0), state.read_lane(read(state, inst.operands[2]), lane))


@intrinsic("ballot", arguments=1)
def ballot(state: State, inst: Instruction) -> None:
    write(state, inst.reg(0), read_mask(state, inst, 2).resize(width(state, inst.reg(0))))


@intrinsic("inverse.ballot", arguments=1)
def inverse_ballot(state: State, inst: Instruction) -> None:
    write(state, inst.reg(0), state.lane_bit(read_mask(state, inst, 2)))


@intrinsic("wavefrontsize", arguments=0)
def wave_size(state: State, inst: Instruction) -> None:
    write(state, inst.reg(0), state.constant(state.wave_size, 32))


@intrinsic(*PRELOADED, arguments=0)
def preloaded(state: State, inst: Instruction) -> None:
    """A field of the register that `argumentInfo` names, as it was on entry."""
    described = state.function.info.get("argumentInfo")
    entry = described.get(PRELOADED[intrinsic_name(inst) or ""]) if isinstance(described, dict) else None
    if not isinstance(entry, dict) or not str(entry.get("reg")).startswith("$"):
        raise UnsupportedError("the function's argumentInfo gives no register for it")
    bits = width(state, inst.reg(0))
    text = str(entry.get("mask", ones(bits)))
    require(text.isdecimal() and int(text) > 0 and state.width(entry["reg"]) == bits)
    mask = int(text)
    value = state.initial(entry["reg"], bits) & mask
    write(state, inst.reg(0), value.lshr((mask & -mask).bit_length() - 1))
