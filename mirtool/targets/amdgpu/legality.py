"""Which operands a GPU can encode.

A constant is inline, which is free, or a literal, which takes the one word after the instruction. Each operand's
`Slot` says which of these it can hold. The sources of a vector instruction also share the constant bus, which carries
the literal and the scalar registers. A `*_problem` function says why operands do not fit, or answers None.
"""

import re
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from mirtool.ir import Function, Imm, Operand, Reg, StackRef
from mirtool.machine import Machine, Opcode, OperandSpec

INLINE_INTEGERS = range(-16, 65)
INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0)
INVERSE_TWO_PI = {"bf16": 0x3E22, "fp16": 0x3118, "fp32": 0x3E22F983, "fp64": 0x3FC45F306DC9C882}
LITERAL_BITS = 32
SOURCE_KIND = re.compile(
    r"(?P<form>reg_imm_noinline|reg_imm|reg_inline_a?c)_(?P<v2>v2)?(?P<element>int|fp|bf)(?P<bits>\d+)"
)
WIDE_SHIFT = r"V_(LSHL|LSHR|ASHR)(REV)?_[BI]64"
PACKED_SINGLES = r"V_PK_(ADD|MUL|FMA)_F32"
SCALAR_HALF_FUNCTIONS = r"V_S_(EXP|LOG|RCP|RSQ|SQRT)_F16"
SOURCE_NAMES = ("src0", "src1", "src2")
FIRST_WITH_TWO_BUS_READS = 10
SCALAR = frozenset({"sgpr"})
VECTOR = frozenset({"vgpr"})
LANE_MASK_CLASS = "vreg_1"  # stands for a bit in each lane until a later pass lowers it
IMPLICIT_BUS_READS = frozenset({"$vcc", "$vcc_lo", "$vcc_hi", "$m0", "$flat_scr"})
SELECTS_HIGH = 4 | 8  # op_sel and op_sel_hi, among a source's modifiers
FREE_SCALARS = frozenset({"$noreg", "$sgpr_null", "$sgpr_null64"})


class OperandType(NamedTuple):
    """What an operand that takes constants reads."""

    element: str  # "int", "fp" or "bf"
    bits: int  # of one element
    is_packed: bool = False


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value` as a signed number, which is how MIR spells an immediate."""
    sign = 1 << (bits - 1)
    return (value & (2 * sign - 1) ^ sign) - sign


def fits(value: int, bits: int) -> bool:
    """Whether `value` is a signed or an unsigned number of this width."""
    return -(1 << (bits - 1)) <= value < 1 << bits


def is_inline(machine: Machine, value: int, type: OperandType) -> bool:
    """Whether an operand of this type encodes `value` with no literal."""
    if type.bits == 16 and type.element != "int" and not machine.has("16-bit-insts"):
        return False
    if value in INLINE_INTEGERS:
        return True
    if type.bits != 16:
        return signed(value, type.bits) in _inline_patterns(machine, f"fp{type.bits}")
    if type.element == "int":
        # A packed integer operand sees a float constant as its 32 bits.
        return type.is_packed and signed(value, 32) in _inline_patterns(machine, "fp32")
    patterns = _inline_patterns(machine, f"{type.element}16")
    if type.is_packed:
        return signed(value, 32) in INLINE_INTEGERS or (value >> 16 == 0 and _is_float_pattern(value, patterns))
    return fits(value, 16) and signed(value, 16) in patterns


def is_exact_literal(value: int, type: OperandType) -> bool:
    """Whether a literal gives the operand exactly `value`.

    A 64-bit float takes the literal as its high half. A 64-bit integer extends it, with its sign or with zeros by
    opcode, so only a value for which both agree is exact.
    """
    if type.bits <= LITERAL_BITS:
        return fits(value, LITERAL_BITS if type.is_packed else type.bits)
    if type.element == "fp":
        return value % (1 << LITERAL_BITS) == 0
    return 0 <= value < 1 << (LITERAL_BITS - 1)


def _is_float_pattern(half: int, patterns: frozenset[int]) -> bool:
    """A negative inline integer fills the high half of a packed operand with ones; a float leaves it zero."""
    return signed(half, 16) in patterns and signed(half, 16) not in INLINE_INTEGERS


@cache
def _inline_patterns(machine: Machine, float_format: str) -> frozenset[int]:
    bits = int(float_format[2:])
    code = {"fp16": ">e", "bf16": ">f", "fp32": ">f", "fp64": ">d"}[float_format]
    floats = [int.from_bytes(struct.pack(code, number)[: bits // 8]) for number in INLINE_FLOATS]
    if machine.has("inv-2pi-inline-imm"):
        floats.append(INVERSE_TWO_PI[float_format])
    return frozenset([*INLINE_INTEGERS, *(signed(pattern, bits) for pattern in floats)])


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


def operands_problem(function: Function, info: Opcode, operands: Sequence[Operand]) -> str | None:
    """Checks the constants, the literals and the constant bus. `class_for_slot` checks register classes."""
    if info.is_opaque:
        return None
    for position, (slot, operand) in enumerate(zip(encoding_of(function.machine, info).slots, operands, strict=False)):
        if (
            isinstance(operand, Imm)
            and slot.register_class
            and not takes_constant(function.machine, slot, operand.value)
        ):
            return f"operand {position} of {info.name} cannot be the constant {operand.value}"
        if isinstance(operand, Reg) and not slot.takes_scalar and is_scalar(function, operand):
            return f"operand {position} of {info.name} cannot be a scalar register"
    return sharing_problem(function, info, operands)


def draft_fits(function: Function, info: Opcode, operands: Sequence[Operand]) -> bool:
    """Whether the opcode takes these sources as they are, with no register class narrowed."""
    machine, encoding = function.machine, encoding_of(function.machine, info)
    for position in encoding.sources:
        operand, slot = operands[position], encoding.slots[position]
        if isinstance(operand, Reg) and operand.is_virtual:
            current = function.registers.classes[operand.name]
            if class_for_slot(machine, current, operand.sub, slot.register_class) != current:
                return False
        elif isinstance(operand, Reg):
            wanted = machine.registers.register_class(slot.register_class) if slot.register_class else None
            if wanted is None or not wanted.contains(operand.name):
                return False
        elif not (isinstance(operand, Imm) or slot.takes_literal):
            return False
    return operands_problem(function, info, operands) is None


def takes_constant(machine: Machine, slot: Slot, value: int) -> bool:
    """Whether the operand may be `value`, the other operands aside."""
    if slot.type is None:
        return False
    if is_inline(machine, value, slot.type):  # the assembler would write it inline, unless the operand is packed
        return slot.takes_inline or (slot.takes_literal and slot.type.is_packed)
    return slot.takes_literal


def sharing_problem(function: Function, info: Opcode, operands: Sequence[Operand]) -> str | None:
    """Checks what the sources share: one literal, and a vector instruction's constant bus."""
    if "VOP3P" in info.traits and (problem := _scalar_pair_problem(function, info, operands)):
        return problem
    limit = encoding_of(function.machine, info).bus_limit
    if limit is None and "SALU" not in info.traits:
        return None
    literal_count = len(literals(function.machine, info, operands))
    if literal_count > 1:
        return f"{info.name} has {literal_count} different literals, and room for one"
    if limit is not None:
        reads = literal_count + len(scalar_reads(function, info, operands))
        if reads > limit:
            return f"{info.name} reads {reads} scalar values, and the constant bus carries {limit}"
    return None


def _scalar_pair_problem(function: Function, info: Opcode, operands: Sequence[Operand]) -> str | None:
    encoding = encoding_of(function.machine, info)
    for position in encoding.sources:
        slot, operand = encoding.slots[position], operands[position]
        if slot.reads_one_scalar and slot.modifiers is not None and isinstance(operand, Reg):
            modifiers = operands[slot.modifiers]
            if isinstance(modifiers, Imm) and modifiers.value & SELECTS_HIGH and is_scalar(function, operand):
                return f"operand {position} of {info.name} cannot read the high half of a scalar pair on this GPU"
    return None


def literals(machine: Machine, info: Opcode, operands: Sequence[Operand]) -> set[Operand]:
    """The different values that need a word after the instruction. A stack slot's address is not known to."""
    encoding = encoding_of(machine, info)
    found: set[Operand] = set()
    for position in encoding.sources:
        operand, slot = operands[position], encoding.slots[position]
        if slot.type is None or isinstance(operand, (Reg, StackRef)):
            continue
        if not (isinstance(operand, Imm) and slot.takes_inline and is_inline(machine, operand.value, slot.type)):
            found.add(_canonical(operand))
    if encoding.fixed_literal is not None:
        found.add(_canonical(operands[encoding.fixed_literal]))
    return found


def scalar_reads(function: Function, info: Opcode, operands: Sequence[Operand]) -> set[tuple[str, str | None]]:
    """The different scalar registers that a vector instruction reads over the constant bus."""
    found: set[tuple[str, str | None]] = set()
    for position in encoding_of(function.machine, info).sources:
        operand = operands[position]
        if isinstance(operand, Reg) and operand.name not in FREE_SCALARS and is_scalar(function, operand):
            found.add((operand.name, operand.sub))
    table = function.machine.registers
    for operand in operands[len(info.operands) :]:
        if isinstance(operand, Reg) and operand.name in IMPLICIT_BUS_READS and not operand.is_def:
            if not any(table.overlap(name, operand.name) for name, _ in found if name[0] == "$"):
                found.add((operand.name, None))
            break
    if info.name == "V_WRITELANE_B32":  # its lane number has a path of its own from m0
        found.discard(("$m0", None))
    return found


def register_files(function: Function, name: str) -> frozenset[str]:
    """Which of "sgpr", "vgpr" and "agpr" a register may lie in; none if that is not known."""
    table = function.machine.registers
    class_name = function.registers.classes.get(name) if name[0] == "%" else table.minimal_class(name)
    found = table.register_class(class_name) if class_name else None
    return found.files if found else frozenset()


def is_scalar(function: Function, register: Reg) -> bool:
    return register_files(function, register.name) == SCALAR


@cache
def class_for_slot(machine: Machine, current: str, sub: str | None, wanted: str | None) -> str | None:
    """The widest class within `current` whose registers, or their part `sub`, lie in `wanted`; None if none does."""
    table = machine.registers
    if wanted is None:
        found = table.subclass_with_sub_register(current, sub) if sub else current
    else:
        found = table.matching_super_class(current, sub, wanted) if sub else table.common_subclass(current, wanted)
    return found and table.allocatable_class(found)


def commuted(machine: Machine, info: Opcode, operands: Sequence[Operand]) -> tuple[Opcode, list[Operand]] | None:
    """The same computation with `src0` and `src1` exchanged, which may not be legal; None if there is no such form."""
    other = machine.opcode(info.related["commuted"]) if "commuted" in info.related else None
    # These keep facts about each source in operands or bits that do not travel with it.
    if other is None or "op_sel" in info.index or not info.traits.isdisjoint(("SDWA", "DPP", "VOP3P")):
        return None
    if ("src0_modifiers" in info.index) != ("src1_modifiers" in info.index):
        return None
    swapped = list(operands)
    for first, second in (("src0", "src1"), ("src0_modifiers", "src1_modifiers")):
        if first in info.index:
            left, right = info.index[first], info.index[second]
            swapped[left], swapped[right] = operands[right], operands[left]
    return other, swapped


def _canonical(operand: Operand) -> Operand:
    """MIR may spell a 32-bit literal signed or unsigned."""
    if isinstance(operand, Imm) and operand.value >> 32 == 0:
        return Imm(signed(operand.value, 32))
    return operand
