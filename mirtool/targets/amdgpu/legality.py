"""Whether a GPU can encode an instruction's operands. A `*_problem` function says why not, or answers None."""

from collections.abc import Sequence
from functools import cache

from mirtool.ir import Function, Imm, Operand, Reg, StackRef
from mirtool.machine import Machine, Opcode

from .constants import is_inline, signed
from .encoding import Slot, encoding_of

SCALAR = frozenset({"sgpr"})
VECTOR = frozenset({"vgpr"})
IMPLICIT_BUS_READS = frozenset({"$vcc", "$vcc_lo", "$vcc_hi", "$m0", "$flat_scr"})
SELECTS_HIGH = 4 | 8  # op_sel and op_sel_hi, among a source's modifiers
FREE_SCALARS = frozenset({"$noreg", "$sgpr_null", "$sgpr_null64"})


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
