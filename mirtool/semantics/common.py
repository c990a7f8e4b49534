"""The opcodes that every back end shares, PHIs aside: those belong to whoever walks the blocks."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction, Operand, SubRegisterIndex
from mirtool.machine import Opcode

from .registry import Meaning, Semantics
from .state import State, UnsupportedError
from .value import Value

SEMANTICS = Semantics()


@SEMANTICS.opcode("COPY", "COPY_TO_REGCLASS")
def copy(state: State, inst: Instruction) -> None:
    target, source = inst.reg(0), inst.reg(1)
    # Where the tables lack one side, the other gives the width.
    bits = state.width(target, state.width(source, -1))
    if bits < 0:
        raise UnsupportedError("the width of the copy is not known")
    value = state.read(source, bits)
    if state.wave_size and state.is_per_lane(source.name) and not state.is_per_lane(target.name):
        value = state.first_active(value)
    state.write(target, value)


@SEMANTICS.opcode("IMPLICIT_DEF")
def implicit_def(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.arbitrary(state.width(inst.reg(0))))


@SEMANTICS.opcode("REG_SEQUENCE")
def reg_sequence(state: State, inst: Instruction) -> None:
    operands = inst.explicit_operands
    whole = state.arbitrary(state.width(inst.reg(0)))
    for part, index in zip(operands[1::2], operands[2::2], strict=False):
        whole = _with_part(state, whole, part, index)
    state.write(inst.reg(0), whole)


@SEMANTICS.opcode("INSERT_SUBREG")
def insert_subreg(state: State, inst: Instruction) -> None:
    whole = state.read(inst.operands[1], state.width(inst.reg(0)))
    state.write(inst.reg(0), _with_part(state, whole, inst.operands[2], inst.operands[3]))


@SEMANTICS.opcode("SUBREG_TO_REG")
def subreg_to_reg(state: State, inst: Instruction) -> None:
    whole = state.constant(0, state.width(inst.reg(0)))
    state.write(inst.reg(0), _with_part(state, whole, inst.operands[2], inst.operands[3]))


@SEMANTICS.opcode("EXTRACT_SUBREG")
def extract_subreg(state: State, inst: Instruction) -> None:
    whole = state.read(inst.operands[1])
    state.write(inst.reg(0), whole.extract(*state.part_within(_index_name(state, inst.operands[2]), whole.bits)))


def _with_part(state: State, whole: Value, part: Operand, index: Operand) -> Value:
    low, bits = state.part_within(_index_name(state, index), whole.bits)
    return whole.insert(low, state.read(part, bits))


def _index_name(state: State, index: Operand) -> str:
    names = state.machine.registers.sub_index_names
    if isinstance(index, Imm) and 0 < index.value < len(names):
        return names[index.value]
    return index.name if isinstance(index, SubRegisterIndex) else str(index)


@SEMANTICS.opcode("KILL")
def kill(state: State, inst: Instruction) -> None:
    """It only tells liveness something, unless it stands for a copy between virtual registers."""
    if len(inst.operands) > 1 and inst.reg(0).is_def and inst.reg(0).is_virtual:
        copy(state, inst)


@SEMANTICS.opcode("BUNDLE", "FAKE_USE")
def nothing(state: State, inst: Instruction) -> None:
    pass


@SEMANTICS.family(r"ADJCALLSTACK(?:DOWN|UP)(?:32|64)?")
def call_frame_marker() -> Meaning:
    return lambda state, inst: state.mark_call_frame(inst)


def leave(state: State, inst: Instruction) -> None:
    state.stop()


@SEMANTICS.finder
def by_table_flags(info: Opcode) -> Meaning | None:
    """Labels and debug information do nothing. A plain return needs no semantics of its target."""
    if info.is_return and info.is_barrier and not info.is_call:
        return leave
    return nothing if info.is_meta and not (info.def_count or info.implicit_defs or info.is_terminator) else None
