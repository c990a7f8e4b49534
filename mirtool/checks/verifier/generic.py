"""Generic instructions: every register has a type, operands that share a type index agree, and opcodes' rules hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mirtool import ir
from mirtool.ir import NO_BANK, Function, Instruction, Pointer, Reg, Scalar, Type, Vector, element_of

from .common import Problems, error_at, is_shared_generic

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128, "ppc_fp128": 128}


def check_generic(function: Function) -> Problems:
    registers, table = function.registers, function.machine.registers
    for name, kind in registers.classes.items():
        is_generic = kind == NO_BANK or (kind in table.banks and not table.register_class(kind))
        if is_generic and name not in registers.types and registers.defs(name):
            yield registers.error(name, f"the generic register {name} has no type")
    for inst in function.instructions():
        if inst.info.is_opaque:
            continue
        if is_shared_generic(inst):
            yield from _check_instruction(function, inst)
        elif inst.opcode == "COPY" and registers.types:
            yield from _check_copy(function, inst)


def _check_instruction(function: Function, inst: Instruction) -> Problems:
    types = [function.registers.types.get(item.name) if isinstance(item, Reg) else None for item in inst.operands]
    by_index: dict[int, Type] = {}
    is_typed = True
    for spec, operand, type in zip(inst.info.operands, inst.operands, types, strict=False):
        if spec.type_index is None:
            continue
        if type is None:
            is_typed = False
            word = operand.name if isinstance(operand, Reg) else operand
            yield error_at(inst, word, f"{inst.opcode} needs a virtual register with a type, not {word}")
        elif (first := by_index.setdefault(spec.type_index, type)) != type:
            yield error_at(inst, getattr(operand, "name", ""), f"{inst.opcode} needs the type {first} here, not {type}")
    if is_typed and inst.opcode in RULES:
        for fault in RULES[inst.opcode](Typed(function, inst, types)):
            yield inst.error(f"{inst.opcode} {fault}")


def _check_copy(function: Function, inst: Instruction) -> Problems:
    if not all(isinstance(operand, Reg) and not operand.sub for operand in inst.operands[:2]):
        return
    names = inst.reg(0).name, inst.reg(1).name
    result, source = map(function.registers.types.get, names)
    if result and source:
        if result != source:
            yield inst.error(f"COPY cannot change the type {source} to {result}")
    elif (type := result or source) and not (isinstance(type, Vector) and type.scalable):
        other = names[1] if result else names[0]
        found = function.registers.register_class(other)
        may_be_bank = function.registers.classes.get(other) in function.machine.registers.banks
        if found and not may_be_bank and found.bits != function.bits(type):
            yield inst.error(f"COPY cannot go between the type {type} and the {found.bits} bits of {other}")


# What each generic opcode asks of its types and constants. A rule yields the rest of a sentence about the opcode.

Faults = Iterator[str]


@dataclass(frozen=True, slots=True)
class Typed:
    """An instruction whose operands fit its opcode. Indexing gives the type of an operand that must have one."""

    function: Function
    inst: Instruction
    types: Sequence[Type | None]

    def __getitem__(self, position: int) -> Type:
        type = self.types[position]
        if type is None:
            raise self.inst.error(f"operand {position} of {self.inst.opcode} needs a type")
        return type

    def bits(self, position: int) -> int:
        return self.function.bits(self[position])

    def element_bits(self, position: int) -> int:
        return self.function.bits(element_of(self[position]))

    def number(self, position: int) -> int | None:
        operand = self.inst.operands[position]
        return operand.value if isinstance(operand, ir.Imm) else None

    def has_pointers(self, position: int) -> bool:
        return isinstance(element_of(self[position]), Pointer)

    def is_sized(self, *positions: int) -> bool:
        """Whether the widths are known: a pointer's is not without the back end's tables."""
        return self.function.machine.has_tables or not any(map(self.has_pointers, positions))


Rule = Callable[[Typed], Faults]
RULES: dict[str, Rule] = {}


def rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(check: Rule) -> Rule:
        RULES.update(dict.fromkeys((f"G_{opcode}" for opcode in opcodes), check))
        return check

    return register


def lanes(type: Type) -> tuple[int, bool] | None:
    return (type.count, type.scalable) if isinstance(type, Vector) else None


def _same_lanes(at: Typed, first: int, second: int) -> Faults:
    if lanes(at[first]) != lanes(at[second]):
        yield f"needs the same number of lanes in {at[first]} and {at[second]}"


def _kind(at: Typed, position: int, kind: type[Type]) -> Faults:
    if not isinstance(at[position], kind):
        yield f"needs a {kind.__name__.lower()} as operand {position}, not {at[position]}"


# Constants


@rule("CONSTANT", "FCONSTANT", "VSCALE", "STEP_VECTOR")
def _constant(at: Typed) -> Faults:
    value, opcode = at.inst.operands[1], at.inst.opcode
    if isinstance(at[0], Vector) != (opcode == "G_STEP_VECTOR"):
        yield f"cannot define a {at[0]}"
    elif opcode == "G_FCONSTANT":
        if not isinstance(value, ir.TypedFloat):
            yield "takes a constant such as 'float 1.0'"
        elif _FLOAT_BITS[value.type] != at.bits(0):
            yield f"has a {value.type}, which is not as wide as {at[0]}"
    elif not isinstance(value, ir.TypedInt):
        yield "takes a constant such as 'i32 1'"
    elif opcode != "G_CONSTANT" and value.value == 0:
        yield "cannot take zero"
    elif opcode != "G_VSCALE" and not at.has_pointers(0) and value.bits != at.element_bits(0):
        yield f"has an i{value.bits}, which is not as wide as {element_of(at[0])}"


@rule("UBSANTRAP")
def _trap_kind(at: Typed) -> Faults:
    if at.number(0) not in range(-128, 256):
        yield "takes an immediate of 8 bits"


# Conversions


@rule("SEXT", "ZEXT", "ANYEXT", "FPEXT", "TRUNC", "FPTRUNC", "TRUNC_SSAT_S", "TRUNC_SSAT_U", "TRUNC_USAT_U")
def _resize(at: Typed) -> Faults:
    yield from _same_lanes(at, 0, 1)
    if at.has_pointers(0) or at.has_pointers(1):
        yield "cannot work on pointers"
    elif "TRUNC" in at.inst.opcode:
        if at.element_bits(0) >= at.element_bits(1):
            yield f"must narrow, but goes from {at[1]} to {at[0]}"
    elif at.element_bits(0) <= at.element_bits(1):
        yield f"must widen, but goes from {at[1]} to {at[0]}"


@rule("SEXT_INREG", "ASSERT_SEXT", "ASSERT_ZEXT")
def _extend_in_place(at: Typed) -> Faults:
    if at.number(2) not in range(1, at.element_bits(1)):
        yield f"takes a width from 1 to {at.element_bits(1) - 1}"


@rule("BITCAST")
def _bitcast(at: Typed) -> Faults:
    if isinstance(at[0], Pointer) != isinstance(at[1], Pointer):
        yield "cannot convert between a pointer and another type"
    elif at.is_sized(0, 1) and at.bits(0) != at.bits(1):
        yield f"cannot change the width from {at[1]} to {at[0]}"
    elif at[0] == at[1]:
        yield "must change the type"


@rule("INTTOPTR", "PTRTOINT", "ADDRSPACE_CAST")
def _pointer_cast(at: Typed) -> Faults:
    yield from _same_lanes(at, 0, 1)
    wanted = at.inst.opcode != "G_PTRTOINT", at.inst.opcode != "G_INTTOPTR"
    if (at.has_pointers(0), at.has_pointers(1)) != wanted or element_of(at[0]) == element_of(at[1]):
        yield f"cannot convert {at[1]} to {at[0]}"


@rule("LROUND", "LLROUND")
def _round(at: Typed) -> Faults:
    yield from _same_lanes(at, 0, 1)
    if at.has_pointers(0) or at.has_pointers(1):
        yield "cannot work on pointers"


# Arithmetic


@rule("PTR_ADD", "PTRMASK")
def _pointer_arithmetic(at: Typed) -> Faults:
    if not at.has_pointers(0) or at.has_pointers(2):
        yield "takes a pointer and an integer"
    elif at.inst.opcode == "G_PTRMASK":
        yield from _same_lanes(at, 0, 2)


@rule("SHL", "LSHR", "ASHR", "ROTL", "ROTR")
def _shift(at: Typed) -> Faults:
    yield from _same_lanes(at, 1, 2)


@rule("SBFX", "UBFX")
def _bit_field(at: Typed) -> Faults:
    if isinstance(at[0], Vector):
        yield "cannot work on vectors"


@rule("ICMP", "FCMP")
def _compare(at: Typed) -> Faults:
    predicate = at.inst.operands[1]
    if not isinstance(predicate, ir.Predicate):
        yield "takes a predicate as operand 1"
    yield from _same_lanes(at, 0, 2)


@rule("SCMP", "UCMP")
def _three_way_compare(at: Typed) -> Faults:
    yield from _same_lanes(at, 0, 1)
    if at.has_pointers(0) or at.has_pointers(1) or at.element_bits(0) < 2:
        yield "takes integers, and gives one of at least 2 bits"


@rule("SELECT")
def _select(at: Typed) -> Faults:
    if isinstance(at[1], Vector):
        yield from _same_lanes(at, 0, 1)


@rule("PHI")
def _phi(at: Typed) -> Faults:
    if any(type != at[0] for type in at.types[1::2]):
        yield f"needs the type {at[0]} for every value"


# Parts and vectors


def _parts(at: Typed) -> list[Type | None]:
    return list(at.types[1 : len(at.inst.explicit_operands)])


@rule("MERGE_VALUES", "BUILD_VECTOR", "BUILD_VECTOR_TRUNC", "CONCAT_VECTORS")
def _join(at: Typed) -> Faults:
    whole, part, count = at[0], at[1], len(_parts(at))
    if any(type != part for type in _parts(at)):
        yield "needs one type for all its parts"
        return
    if at.inst.opcode == "G_MERGE_VALUES":
        are_scalars = lanes(whole) is None and lanes(part) is None
        fits = are_scalars and (not at.is_sized(0, 1) or at.bits(0) == count * at.bits(1))
    elif not isinstance(whole, Vector):
        fits = False
    elif at.inst.opcode == "G_CONCAT_VECTORS":
        fits = isinstance(part, Vector) and count > 1 and whole.count == count * part.count
    elif at.inst.opcode == "G_BUILD_VECTOR":
        fits = part == whole.element and count == whole.count
    else:
        fits = lanes(part) is None and at.bits(1) > at.element_bits(0)
    if not fits:
        yield f"cannot make a {whole} from {count} of {part}"


@rule("UNMERGE_VALUES")
def _split(at: Typed) -> Faults:
    count = len(at.inst.explicit_operands) - 1
    if any(type != at[0] for type in at.types[:count]):
        yield "needs one type for all its parts"
    elif at.is_sized(0, count) and at.bits(0) * count != at.bits(count):
        yield f"cannot split a {at[count]} into {count} of {at[0]}"


@rule("EXTRACT", "INSERT")
def _bit_range(at: Typed) -> Faults:
    part, offset = (0, at.number(2)) if at.inst.opcode == "G_EXTRACT" else (2, at.number(3))
    if offset is None:
        yield "takes an immediate as its offset"
    elif at.is_sized(part, 1) and (at.bits(part) >= at.bits(1) or offset + at.bits(part) > at.bits(1)):
        yield f"finds no smaller {at[part]} at bit {offset} of {at[1]}"


@rule("EXTRACT_SUBVECTOR", "INSERT_SUBVECTOR")
def _subvector(at: Typed) -> Faults:
    part, index = (at[0], at.number(2)) if at.inst.opcode == "G_EXTRACT_SUBVECTOR" else (at[2], at.number(3))
    whole = at[1]
    if not (isinstance(part, Vector) and isinstance(whole, Vector) and part.element == whole.element):
        yield "takes vectors of one element type"
    elif index is None or index % part.count:
        yield f"takes a multiple of {part.count} as its index"
    elif part.scalable == whole.scalable and index + part.count > whole.count:
        yield f"finds no {part} at element {index} of {whole}"


@rule("EXTRACT_VECTOR_ELT", "INSERT_VECTOR_ELT")
def _vector_element(at: Typed) -> Faults:
    yield from _kind(at, 1, Vector)
    if isinstance(at[0 if at.inst.opcode == "G_EXTRACT_VECTOR_ELT" else 2], Vector):
        yield "cannot have a vector as its element"


@rule("SPLAT_VECTOR")
def _splat(at: Typed) -> Faults:
    result = at[0]
    if not (isinstance(result, Vector) and result.scalable) or isinstance(at[1], Vector):
        yield "makes a scalable vector from a scalar"


@rule("SHUFFLE_VECTOR")
def _shuffle(at: Typed) -> Faults:
    mask = at.inst.operands[3]
    result_count, source_count = ((lanes(type) or (1,))[0] for type in (at[0], at[1]))
    if not isinstance(mask, ir.ShuffleMask) or len(mask.elements) != result_count:
        yield "takes a shufflemask with an element for each of its result"
    elif any(index is not None and index >= 2 * source_count for index in mask.elements):
        yield "has a mask that reaches past its sources"
    if element_of(at[0]) != element_of(at[1]):
        yield "cannot change the element type"


# Memory


@rule("LOAD", "SEXTLOAD", "ZEXTLOAD", "STORE")
def _access(at: Typed) -> Faults:
    yield from _kind(at, 1, Pointer)
    if len(at.inst.memory) != 1:
        yield "needs one memory operand"
        return
    access, opcode = at.inst.memory[0], at.inst.opcode
    if access.type is not None and not at.has_pointers(0) and not isinstance(element_of(access.type), Pointer):
        accessed = at.function.bits(access.type)
        if opcode.endswith("EXTLOAD") and accessed >= at.bits(0):
            yield f"must widen, but goes from {access.type} to {at[0]}"
        elif -(-accessed // 8) > -(-at.bits(0) // 8):
            yield f"accesses a {access.type}, which is larger than {at[0]}"
    ruled_out = ("acquire" if opcode == "G_STORE" else "release", "acq_rel")
    if access.orderings and access.orderings[0] in ruled_out:
        yield f"cannot have the ordering '{access.orderings[0]}'"


@rule("MEMCPY", "MEMCPY_INLINE", "MEMMOVE", "MEMSET", "BZERO")
def _block_access(at: Typed) -> Faults:
    yield from _kind(at, 0, Pointer)
    wanted = [(False, True)]
    if at.inst.opcode not in ("G_MEMSET", "G_BZERO"):
        yield from _kind(at, 1, Pointer)
        wanted.append((True, False))
    if [(access.loads, access.stores) for access in at.inst.memory] != wanted:
        yield f"needs a memory operand that stores{', then one that loads' * (len(wanted) - 1)}"


@rule("DYN_STACKALLOC")
def _stack_allocation(at: Typed) -> Faults:
    yield from _kind(at, 0, Pointer)
    yield from _kind(at, 1, Scalar)


@rule("JUMP_TABLE", "BRJT")
def _jump_table(at: Typed) -> Faults:
    yield from _kind(at, 0, Pointer)
    if not isinstance(ir.without_target_flags(at.inst.operands[1]), ir.JumpTableRef):
        yield "takes a jump table as operand 1"


# Intrinsics


@rule("INTRINSIC", "INTRINSIC_CONVERGENT", "INTRINSIC_W_SIDE_EFFECTS", "INTRINSIC_CONVERGENT_W_SIDE_EFFECTS")
def _intrinsic(at: Typed) -> Faults:
    sources = (operand for operand in at.inst.operands if not (isinstance(operand, ir.Reg) and operand.is_def))
    if not isinstance(next(sources, None), ir.Intrinsic):
        yield "needs `intrinsic(@NAME)` as its first source"
