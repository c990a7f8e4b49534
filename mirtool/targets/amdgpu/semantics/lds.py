"""Accesses in which a lane's number decides where its data goes: loads into LDS, transposed reads, ADDTID forms."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Instruction
from mirtool.semantics.generic.operands import require
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .memory import (
    FORM,
    LOCAL_SPACE,
    TYPE,
    VARIANT,
    Location,
    announce_load,
    announce_store,
    field,
    is_signed_type,
    load_from,
    locate,
    size_of,
    sources,
    store_to,
)
from .table import SEMANTICS

_WORD = 4
_WIDE_SLOT = 16  # three words leave a gap
_GROUP = 16  # the lanes that transpose together


def _own_slot(state: State, inst: Instruction, base: Value, stride: int) -> Location:
    return Location(LOCAL_SPACE, base + field(inst, "offset") + state.lane_id() * stride, state.active())


def load_into_lds(type: str, state: State, inst: Instruction) -> None:
    """The offset counts on both sides. What lies outside a buffer arrives as zero."""
    place, size = locate(state, inst), size_of(type)
    announce_load(state, inst, place, size)
    value = load_from(state, place, size).extend(8 * max(size, _WORD), is_signed_type(type))
    store_to(state, _own_slot(state, inst, state.read("$m0", 32), _WORD if size <= _WORD else _WIDE_SLOT), value)


@SEMANTICS.family(rf"BUFFER_LOAD_{TYPE}_LDS{FORM}{VARIANT}")
@SEMANTICS.family(rf"(?:GLOBAL|SCRATCH)_LOAD_LDS_{TYPE}{FORM}")
def loads_into_lds(type: str) -> Meaning:
    return partial(load_into_lds, type)


def read_transposed(bits: int, state: State, inst: Instruction) -> None:
    """What 16 lanes address, one after another, is a matrix of 16 columns. Each of them gets a column."""
    place, rows = locate(state, inst), 64 // bits
    announce_load(state, inst, place, 8)
    loaded = load_from(state, place, 8)
    column = state.lane_id() & (_GROUP - 1)
    holder = state.lane_id() - column + column.udiv(rows)
    shift = (column.urem(rows) * bits).zext(64)
    elements = [state.read_lane(loaded, holder + row * _GROUP // rows).lshr(shift).trunc(bits) for row in range(rows)]
    state.write(inst.operands[0], join(elements))


@SEMANTICS.family(rf"DS_READ_B64_TR_B(4|8|16){VARIANT}")
def transposed_reads(bits: str) -> Meaning:
    return partial(read_transposed, int(bits))


@SEMANTICS.opcode("DS_READ_ADDTID_B32", "DS_WRITE_ADDTID_B32")
def transfer_own_word(state: State, inst: Instruction) -> None:
    require(not field(inst, "gds"), "it uses the global data share")
    place = _own_slot(state, inst, state.read("$m0", 16).zext(32), _WORD)
    if inst.info.def_count:
        announce_load(state, inst, place, _WORD)
        state.write(inst.operands[0], load_from(state, place, _WORD))
    else:
        (value,) = sources(state, inst, 32)
        announce_store(state, inst, place, value)
        store_to(state, place, value)
