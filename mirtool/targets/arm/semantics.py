"""The moves between core, VFP and NEON registers, and the plain return. Conditional forms are not modelled."""

from collections.abc import Callable

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning, Semantics
from mirtool.semantics.state import State, UnsupportedError, immediate

from .predicates import is_conditional

SEMANTICS = Semantics(data_layout="i64:64-v128:64:128", true_in_scalars=1, true_in_vectors=-1)

WORD, DOUBLE = 32, 64


def _unconditional(*names: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        def checked(state: State, inst: Instruction) -> None:
            if is_conditional(inst):
                raise UnsupportedError("it is conditional")
            meaning(state, inst)

        return SEMANTICS.opcode(*names)(checked)

    return register


def _lane_start(inst: Instruction, position: int) -> int:
    lane = immediate(inst, position)
    if lane not in (0, 1):
        raise UnsupportedError(f"a D register has no lane {lane}")
    return lane * WORD


@_unconditional("VMOVS", "VMOVRS", "VMOVSR")
def move_word(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.reg(1), WORD))


@_unconditional("VMOVD")
def move_double(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.reg(1), DOUBLE))


@_unconditional("VORRd")
def bitwise_or(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.reg(1), DOUBLE) | state.read(inst.reg(2), DOUBLE))


@_unconditional("VGETLNi32")
def get_lane(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.reg(1), DOUBLE).extract(_lane_start(inst, 2), WORD))


@_unconditional("VSETLNi32")
def set_lane(state: State, inst: Instruction) -> None:
    old = state.read(inst.reg(1), DOUBLE)
    state.write(inst.reg(0), old.insert(_lane_start(inst, 3), state.read(inst.reg(2), WORD)))


@_unconditional("VDUPLN32d")
def duplicate_lane(state: State, inst: Instruction) -> None:
    word = state.read(inst.reg(1), DOUBLE).extract(_lane_start(inst, 2), WORD)
    state.write(inst.reg(0), word.concat(word))


@_unconditional("VEXTd32")
def extract_from_pair(state: State, inst: Instruction) -> None:
    pair = state.read(inst.reg(1), DOUBLE).concat(state.read(inst.reg(2), DOUBLE))
    state.write(inst.reg(0), pair.extract(_lane_start(inst, 3), DOUBLE))


@_unconditional("BX_RET", "tBX_RET")
def leave(state: State, inst: Instruction) -> None:
    state.stop()
