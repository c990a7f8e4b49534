"""Reading and writing the element of a register tuple that an index chooses.

Outside its tuple an access reaches whatever registers lie there, so a read is poison and a write is undefined.
"""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Instruction, Reg
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .scalar import source, write_scc
from .table import SEMANTICS

_M0 = "$m0"
_WORD = 32
_INDEX_BITS = 8  # GPR-index mode keeps its index at the bottom of m0,
_MODE_LOW, _MODE_BITS = 12, 4  # and here a bit for each operand that is indexed
_INDEXES_SOURCE, _INDEXES_RESULT = 1, 8
_INDEXED_MOVES = {"V_MOV_B32_indirect_read": _INDEXES_SOURCE, "V_MOV_B32_indirect_write": _INDEXES_RESULT}


@dataclass(frozen=True)
class _Element:
    """The bits that lie `index` registers above bit `base` of a vector. The index is unsigned."""

    vector: Value
    base: int
    index: Value
    bits: int = _WORD

    def places(self) -> list[tuple[Value, int]]:
        """Each place that the element may have, with the condition that it does."""
        lows = range(self.base, self.vector.bits - self.bits + 1, self.bits)
        return [(self.index.eq((low - self.base) // _WORD), low) for low in lows]

    def is_outside(self) -> Value:
        outside = self.index.constant(1, 1)
        for is_here, _ in self.places():
            outside &= ~is_here
        return outside

    def read(self) -> Value:
        found = _poison(self.index.constant(0, self.bits))
        for is_here, low in self.places():
            found = is_here.select(self.vector.extract(low, self.bits), found)
        return found

    def replaced(self, state: State, value: Value, per_lane: bool = True) -> Value:
        """The vector with `value` for the element."""
        outside = state.active().select(self.is_outside(), 0) if per_lane else self.is_outside()
        state.undefined_if(outside, "an indexed write lies outside its registers")
        vector = self.vector
        for is_here, low in self.places():
            vector = vector.insert(low, is_here.select(value, self.vector.extract(low, self.bits)))
        return vector


def _poison(like: Value) -> Value:
    return like.poison_if(like.constant(1, 1))


def _vector(state: State, inst: Instruction) -> Value:
    """A pseudo's first source."""
    return state.read(inst.reg(1))


def _base(state: State, inst: Instruction) -> int:
    """A pseudo's last operand is the number of the sub-register that index 0 means."""
    number, names = immediate(inst, len(inst.info.operands) - 1), state.machine.registers.sub_index_names
    if not 0 <= number < len(names):
        raise UnsupportedError(f"{number} is no sub-register index")
    return state.part(names[number])[0] if number else 0


def _tuple_around(state: State, inst: Instruction, first: Reg) -> tuple[Reg, int]:
    """The registers that a move may reach, which are an implicit operand, and where `first` lies in them."""
    if first.is_virtual:
        return Reg(first.name), state.part(first.sub)[0] if first.sub else 0
    for around in sorted((reg.name for reg in inst.uses if reg.implicit), key=state.machine.registers.size)[::-1]:
        if around == first.name:
            return Reg(around), 0
        for index, part in state.machine.registers.sub_registers(around).items():
            if part == first.name:
                return Reg(around), state.part(index)[0]
    raise UnsupportedError("no implicit operand says which registers it may reach")


# What instruction selection writes


def _selected_element(state: State, inst: Instruction) -> _Element:
    index = state.read(inst.operands[2], _WORD) + immediate(inst, 3)
    if isinstance(inst.operands[2], Reg) and state.is_per_lane(inst.reg(2).name):
        state.undefined_if(state.active() & index.is_poison(), "a loop over the lanes' indices depends on poison")
    element = _Element(_vector(state, inst), 0, index)
    state.write(_M0, _poison(state.constant(0, _WORD)))
    write_scc(state, _poison(state.constant(0, 1)))
    return element


def _extract(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), _selected_element(state, inst).read())


def _insert(state: State, inst: Instruction) -> None:
    value = state.read(inst.operands[4], _WORD)
    state.write(inst.reg(0), _selected_element(state, inst).replaced(state, value))


# Moves relative to m0


def _element_bits(inst: Instruction) -> int:
    return 64 if "_B64" in inst.opcode else _WORD


def _move_from(state: State, inst: Instruction, index: Value) -> None:
    registers, base = _tuple_around(state, inst, inst.reg(1))
    state.write(inst.reg(0), _Element(state.read(registers), base, index, _element_bits(inst)).read())


def _move_to(state: State, inst: Instruction, index: Value) -> None:
    registers, base = _tuple_around(state, inst, inst.reg(0))
    element = _Element(state.read(registers), base, index, _element_bits(inst))
    value = state.read(inst.operands[1], element.bits)
    state.write(registers, element.replaced(state, value, state.is_per_lane(registers.name)))


@SEMANTICS.opcode("V_MOVRELS_B32_e32", "V_MOVRELS_B32_e64", "S_MOVRELS_B32", "S_MOVRELS_B64")
def move_from_relative(state: State, inst: Instruction) -> None:
    _move_from(state, inst, state.read(_M0, _WORD))


@SEMANTICS.opcode("V_MOVRELD_B32_e32", "V_MOVRELD_B32_e64", "S_MOVRELD_B32", "S_MOVRELD_B64")
def move_to_relative(state: State, inst: Instruction) -> None:
    _move_to(state, inst, state.read(_M0, _WORD))


def _write_relative(state: State, inst: Instruction) -> None:
    element = _Element(_vector(state, inst), _base(state, inst), state.read(_M0, _WORD), _element_bits(inst))
    value = state.read(inst.operands[2], element.bits)
    state.write(inst.reg(0), element.replaced(state, value, state.is_per_lane(inst.reg(0).name)))


# GPR-index mode


def _set_index(state: State, index: Value, mode: int) -> None:
    m0 = state.read(_M0, _WORD).insert(0, index.trunc(_INDEX_BITS))
    state.write(_M0, m0.insert(_MODE_LOW, state.constant(mode, _MODE_BITS)))


def _index(state: State) -> Value:
    return state.read(_M0, _INDEX_BITS)


def _read_indexed(state: State, inst: Instruction) -> None:
    _set_index(state, source(state, inst, 2, _WORD), _INDEXES_SOURCE)
    state.write(inst.reg(0), _Element(_vector(state, inst), _base(state, inst), _index(state)).read())


def _write_indexed(state: State, inst: Instruction) -> None:
    value = state.read(inst.operands[2], _WORD)
    _set_index(state, source(state, inst, 3, _WORD), _INDEXES_RESULT)
    state.write(inst.reg(0), _Element(_vector(state, inst), _base(state, inst), _index(state)).replaced(state, value))


@SEMANTICS.opcode("S_SET_GPR_IDX_ON")
def begin_index_mode(state: State, inst: Instruction) -> None:
    """The mode changes the operands of every vector instruction, and only the indexed moves model that."""
    mode, later = immediate(inst, 1), inst.next
    while later is not None and later.opcode not in ("S_SET_GPR_IDX_OFF", "S_SET_GPR_IDX_ON"):
        if _INDEXED_MOVES.get(later.opcode) != mode and _may_notice_mode(later):
            raise UnsupportedError(f"{later.opcode} runs in GPR-index mode")
        later = later.next
    if later is None:
        raise UnsupportedError("GPR-index mode outlasts its block")
    _set_index(state, source(state, inst, 0, _WORD), mode)


def _may_notice_mode(inst: Instruction) -> bool:
    if inst.is_debug or inst.opcode == "BUNDLE":
        return False
    if not inst.opcode.startswith("S_") or inst.info.is_terminator or inst.info.is_call or "REG_B32" in inst.opcode:
        return True
    return any(reg.name in (_M0, "$mode") for reg in inst.defs)


@SEMANTICS.opcode("S_SET_GPR_IDX_OFF")
def end_index_mode(state: State, inst: Instruction) -> None:
    """Whether the mode is on follows from an instruction's place, so there is no state to change."""


@SEMANTICS.opcode(*_INDEXED_MOVES)
def indexed_move(state: State, inst: Instruction) -> None:
    switch = inst.prev
    while switch is not None and not switch.opcode.startswith("S_SET_GPR_IDX_"):
        switch = switch.prev
    mode = _INDEXED_MOVES[inst.opcode]
    if switch is None or switch.opcode != "S_SET_GPR_IDX_ON" or immediate(switch, 1) != mode:
        raise UnsupportedError("no S_SET_GPR_IDX_ON in its block sets its mode")
    move = _move_from if mode == _INDEXES_SOURCE else _move_to
    move(state, inst, _index(state))


_PSEUDOS: dict[str, Meaning] = {
    "SI_INDIRECT_SRC": _extract,
    "SI_INDIRECT_DST": _insert,
    "V_INDIRECT_REG_WRITE_MOVREL_B32": _write_relative,
    "S_INDIRECT_REG_WRITE_MOVREL_B32": _write_relative,
    "S_INDIRECT_REG_WRITE_MOVREL_B64": _write_relative,
    "V_INDIRECT_REG_READ_GPR_IDX_B32": _read_indexed,
    "V_INDIRECT_REG_WRITE_GPR_IDX_B32": _write_indexed,
}


SEMANTICS.family(r"(\w+?)(?:_V\d+)?")(_PSEUDOS.get)  # they come in every size
