"""What each opcode's encoding lets its source operands hold, worked out once for each machine."""

import re
from functools import cache
from typing import NamedTuple

from mirtool.machine import Machine, Opcode, OperandSpec

from .constants import OperandType

SOURCE_KIND = re.compile(
    r"(?P<form>reg_imm_noinline|reg_imm|reg_inline_a?c)_(?P<v2>v2)?(?P<element>int|fp|bf)(?P<bits>\d+)"
)
WIDE_SHIFT = r"V_(LSHL|LSHR|ASHR)(REV)?_[BI]64"
PACKED_SINGLES = r"V_PK_(ADD|MUL|FMA)_F32"
SCALAR_HALF_FUNCTIONS = r"V_S_(EXP|LOG|RCP|RSQ|SQRT)_F16"
SOURCE_NAMES = ("src0", "src1", "src2")
FIRST_WITH_TWO_BUS_READS = 10


class Slot(NamedTuple):
    """One explicit operand."""

    register_class: str | None
    type: OperandType | None = None  # None if it takes no constant
    takes_inline: bool = False
    takes_literal: bool = False
    takes_scalar: bool = True  # False where the encoding rules out SGPRs whatever the class says
    modifiers: int | None = None  # the position of its neg, abs and op_sel bits
    reads_one_scalar: bool = False  # only the low register of an SGPR pair, whichever half `op_sel` asks for


class Encoding(NamedTuple):
    slots: tuple[Slot, ...]
    sources: tuple[int, ...]  # the positions that share the constant bus and the literal
    fixed_literal: int | None  # the position of a constant that is always a literal, as in V_FMAAK_F32
    bus_limit: int | None  # how many scalar values it may read; None unless it is a vector instruction


@cache
def encoding_of(machine: Machine, info: Opcode) -> Encoding:
    """`info` must not be opaque."""
    names = {position: name for name, position in info.index.items()}
    slots = tuple(_slot(machine, info, spec, names.get(position, "")) for position, spec in enumerate(info.operands))
    sources = tuple(info.index[name] for name in SOURCE_NAMES if name in info.index)
    literals = (position for position, spec in enumerate(info.operands) if spec.kind.startswith("kimm"))
    return Encoding(slots, sources, next(literals, None), _bus_limit(machine, info))


def _slot(machine: Machine, info: Opcode, spec: OperandSpec, name: str) -> Slot:
    takes_scalar = name not in SOURCE_NAMES or "SDWA" not in info.traits or machine.has("sdwa-scalar")
    kind = SOURCE_KIND.match(spec.kind)
    if kind is None:
        return Slot(spec.register_class, takes_scalar=takes_scalar)
    is_long = not info.traits.isdisjoint(("VOP3", "VOP3P"))
    has_literal_word = info.traits.isdisjoint(("SDWA", "DPP")) and (not is_long or machine.has("vop3-literal"))
    return Slot(
        spec.register_class,
        OperandType(kind["element"], int(kind["bits"]), bool(kind["v2"])),
        takes_inline=takes_scalar and kind["form"] != "reg_imm_noinline" and not _misreads_inline(machine, info),
        takes_literal=has_literal_word and kind["form"].startswith("reg_imm"),
        takes_scalar=takes_scalar,
        modifiers=info.index.get(f"{name}_modifiers"),
        reads_one_scalar=machine.generation >= 12 and re.match(PACKED_SINGLES, info.name) is not None,
    )


def _misreads_inline(machine: Machine, info: Opcode) -> bool:
    return machine.generation == 12 and re.match(SCALAR_HALF_FUNCTIONS, info.name) is not None


def _bus_limit(machine: Machine, info: Opcode) -> int | None:
    if "VALU" not in info.traits or "EXP" in info.traits:
        return None
    return 1 if machine.generation < FIRST_WITH_TWO_BUS_READS or re.match(WIDE_SHIFT, info.name) else 2
