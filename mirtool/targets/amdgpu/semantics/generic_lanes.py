"""Lanes in generic MIR: the intrinsics that become the structured pseudos, masks, and what looks across the wave.

The legalizer puts the pseudo of `if`, `else` or `loop` where the branch on the intrinsic's flag stands. So that branch
is where `exec` changes, after the lanes have left their values for the successors' PHIs.
"""

from __future__ import annotations

from mirtool.ir import Instruction, Reg
from mirtool.semantics.generic.opcodes import branch_if
from mirtool.semantics.generic.operands import definition, read, require, width, write
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, ones
from mirtool.targets.amdgpu import wave
from mirtool.targets.amdgpu.wave import intrinsic_name

from . import scalar
from .control import lanes_of_else, read_exec, read_mask
from .table import SEMANTICS, intrinsic

_BRANCHING = (wave.IF, wave.ELSE, wave.LOOP)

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


def _next_exec(inst: Instruction) -> str:
    """A register of our own, for the lanes that go on after the intrinsic's branch."""
    return f"{inst.reg(0).name}.exec"


def _flag(inst: Instruction, lanes: Value) -> Value:
    return lanes.eq(0) if wave.intrinsic_name(inst) == wave.LOOP else lanes.ne(0)


def _tested_intrinsic(state: State, branch: Instruction) -> tuple[Instruction | None, bool]:
    """The intrinsic whose flag a G_BRCOND tests, and whether the flag is inverted on the way."""
    maker, inverted = definition(state, branch.operands[0]), False
    if maker is not None and maker.opcode == "G_XOR":
        other = definition(state, maker.operands[2])
        if other is not None and other.opcode == "G_CONSTANT":
            maker, inverted = definition(state, maker.operands[1]), bool(immediate(other, 1))
    return maker if maker is not None and wave.intrinsic_name(maker) in _BRANCHING else None, inverted


def _go_on_with(state: State, inst: Instruction, lanes: Value) -> None:
    branch = inst.block.first_terminator
    is_tested = branch is not None and branch.opcode == "G_BRCOND" and _tested_intrinsic(state, branch)[0] is inst
    require(is_tested, "its block does not branch on its flag")
    state.write(inst.reg(0), _flag(inst, lanes))
    state.put(_next_exec(inst), lanes)


@intrinsic(wave.IF, results=2, arguments=1)
def begin_if(state: State, inst: Instruction) -> None:
    lanes, condition = read_exec(state), read_mask(state, inst, 3)
    state.write(inst.reg(1), lanes & ~condition)
    _go_on_with(state, inst, lanes & condition)


@intrinsic(wave.ELSE, results=2, arguments=1)
def begin_else(state: State, inst: Instruction) -> None:
    finished, waiting = lanes_of_else(state, inst, 3)
    state.write(inst.reg(1), finished)
    _go_on_with(state, inst, waiting)


@intrinsic(wave.IF_BREAK, results=1, arguments=2)
def add_leaving_lanes(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), read_mask(state, inst, 2) & read_exec(state) | read_mask(state, inst, 3))


@intrinsic(wave.LOOP, results=1, arguments=1)
def loop(state: State, inst: Instruction) -> None:
    _go_on_with(state, inst, read_exec(state) & ~read_mask(state, inst, 2))


@intrinsic(wave.END_CF, results=0, arguments=1)
def end_region(state: State, inst: Instruction) -> None:
    state.write(state.exec_name, read_exec(state) | read_mask(state, inst, 1))


@SEMANTICS.opcode("G_BRCOND")
def conditional_branch(state: State, inst: Instruction) -> None:
    tested, inverted = _tested_intrinsic(state, inst)
    if tested is None:
        branch_if(state, inst)
        return
    require(tested.block is inst.block and len(inst.targets) == 1, "its intrinsic is in another block")
    lanes = state.get(_next_exec(tested), state.wave_size)
    state.write(state.exec_name, lanes)
    state.branch(inst.targets[0], _flag(tested, lanes) ^ int(inverted))


def _is_machine_mask(state: State, reg: Reg) -> bool:
    return reg.name != scalar.SCC and not state.is_per_lane(reg.name) and state.width(reg, 1) == state.wave_size


@SEMANTICS.opcode("COPY")
def copy(state: State, inst: Instruction) -> None:
    """A mask is copied whole, with the bits of the inactive lanes."""
    target, source = inst.reg(0), inst.reg(1)
    to_mask, from_mask = state.is_boolean_mask(target.name), state.is_boolean_mask(source.name)
    if to_mask and from_mask:
        state.write(target, state.read(source), all_lanes=True)
    elif (to_mask or from_mask) and _is_machine_mask(state, source if to_mask else target):
        state.write(target, state.read(source, state.wave_size))
    else:
        scalar.copy(state, inst)


@SEMANTICS.opcode("G_AMDGPU_COPY_VCC_SCC")
def mask_from_flag(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.operands[1], 1))


@SEMANTICS.opcode("G_AMDGPU_COPY_SCC_VCC")
def flag_from_mask(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), read_mask(state, inst, 1).ne(0).zext(state.width(inst.reg(0))))


# Generic operations that look across the wave, and the intrinsics that give what a function was started with.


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
