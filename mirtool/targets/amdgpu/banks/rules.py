"""Replaces what the unit that runs an instruction cannot do. The new code is given its banks in turn."""

from __future__ import annotations

from mirtool.ir import Function, Imm, Instruction, Operand, Pointer, Predicate, Type, TypedInt, Vector, element_of
from mirtool.passes.regbank import BankSite
from mirtool.transform.accesses import alignment_of, part_of
from mirtool.transform.emitter import Emitter
from mirtool.transform.opcodes import EXTENSIONS, LOADS, SHIFTS
from mirtool.transform.policy import S1, S16, S32, S64
from mirtool.transform.rewrite import Rules, rule

from .lanes import PACKED, SGPR, VCC, from_words, to_words

_LOGIC = ("G_AND", "G_OR", "G_XOR")
CARRIES = ("G_UADDO", "G_USUBO", "G_UADDE", "G_USUBE")
FIELDS = ("G_UBFX", "G_SBFX")
MULTIPLY_ADDS = ("G_AMDGPU_MAD_U64_U32", "G_AMDGPU_MAD_I64_I32")
LONG_MULTIPLIES = ("G_MUL", "G_AMDGPU_S_MUL_U64_U32", "G_AMDGPU_S_MUL_I64_I32")
SCALAR_BUFFER_LOAD = "G_AMDGPU_S_BUFFER_LOAD"
WIDENINGS = {
    **dict.fromkeys(("G_ADD", "G_SUB", "G_MUL", "G_SHL", "G_AND", "G_OR", "G_XOR"), "G_ANYEXT"),
    **dict.fromkeys(("G_LSHR", "G_UMIN", "G_UMAX"), "G_ZEXT"),
    **dict.fromkeys(("G_ASHR", "G_SMIN", "G_SMAX", "G_ABS"), "G_SEXT"),
}
COUNTS_FROM_TOP = ("G_CTLZ_ZERO_UNDEF", "G_AMDGPU_FFBH_U32")
COUNTS_FROM_BOTTOM = ("G_CTTZ_ZERO_UNDEF", "G_AMDGPU_FFBL_B32")
_CONSTANT, _GLOBAL = (Pointer(4), Pointer(6)), Pointer(1)


# The scalar unit has no booleans, no 16-bit arithmetic and no multiply-add.


def _condition(at: Emitter, boolean: str) -> str:
    """Zero or one, in 32 bits."""
    wide = at.match(boolean, "G_TRUNC")
    if wide and at.type_of(wide[0]) == S32 and at.definition(wide[0], "G_ICMP"):
        return str(wide[0])
    return at.resize(boolean, 32, "G_ZEXT")


@rule("G_ICMP", "G_SELECT", "G_BRCOND", *CARRIES)
def widen_booleans(at: BankSite, *sources: str | Operand) -> list[str] | None:
    """The same instruction, with its conditions and carries in 32 bits."""
    types = [at.type_of(name) for name in at.results]
    if S1 not in types and not any(isinstance(one, str) and at.type_of(one) == S1 for one in sources):
        return None
    read = [_condition(at, one) if isinstance(one, str) and at.type_of(one) == S1 else one for one in sources]
    made = at.emit_many(at.opcode, [S32 if type == S1 else type for type in types], *read)
    return [at.resize(name, 1) if type == S1 else name for name, type in zip(made, types, strict=True)]


@rule("G_CONSTANT")
def boolean_constant(at: BankSite, literal: TypedInt) -> str | None:
    return at.resize(at.make_constant(literal.value & 1, S32), 1) if at.type == S1 else None


@rule("G_ICMP")
def widen_comparison(at: BankSite, predicate: Predicate, left: str, right: str) -> str | None:
    if at.type_of(left) != S16:
        return None
    extension = "G_SEXT" if predicate.name.startswith("s") else "G_ZEXT"
    return at.compare(predicate.name, at.resize(left, 32, extension), at.resize(right, 32, extension))


def _in_32_bits(at: Emitter, opcode: str, values: list[str]) -> str:
    """The wrap flags are dropped, since high bits may be arbitrary."""
    extensions = [WIDENINGS[opcode], "G_ZEXT" if opcode in SHIFTS else WIDENINGS[opcode]]
    wide = [at.resize(value, 32, extension) for value, extension in zip(values, extensions, strict=False)]
    return at.resize(at.emit(opcode, *wide), at.width_of(values[0]))


@rule(*WIDENINGS)
def widen(at: BankSite, *values: str) -> str | None:
    return _in_32_bits(at, at.opcode, list(values)) if at.type == (S1 if at.opcode in _LOGIC else S16) else None


@rule(*WIDENINGS)
def unpack(at: BankSite, *values: str) -> str | None:
    if at.type != PACKED or at.opcode in _LOGIC:
        return None
    words = [at.emit("G_BITCAST", at.as_one_word(value), type=S32) for value in values]
    low = _in_32_bits(at, at.opcode, [at.resize(word, 16) for word in words])
    high = _in_32_bits(at, at.opcode, [at.emit("G_TRUNC", at.emit("G_LSHR", word, 16), type=S16) for word in words])
    return at.merge([low, high], PACKED)


@rule(*MULTIPLY_ADDS)
def multiply_add(at: BankSite, left: str, right: str, addend: str) -> list[str]:
    """For one whose carry nobody reads."""
    low = at.emit("G_MUL", left, right)
    high = at.emit("G_UMULH" if at.opcode == "G_AMDGPU_MAD_U64_U32" else "G_SMULH", left, right)
    if at.constant(addend) != 0:
        addend_low, addend_high = at.unmerge(addend, S32)
        low, carry = at.emit_many("G_UADDO", [S32, S1], low, addend_low)
        high, _ = at.emit_many("G_UADDE", [S32, S1], high, addend_high, carry)
    return [at.merge([low, high], S64), at.emit("G_IMPLICIT_DEF", type=S1)]


@rule(*FIELDS)
def scalar_bit_field(at: BankSite, value: str, offset: str, width: str) -> str:
    """`S_BFE` takes the offset and the width in one operand, and no generic opcode selects to it."""
    bits, start, count = at.width_of(value), at.constant(offset), at.constant(width)
    field: Imm | str
    if start is not None and count is not None:
        field = Imm(start & 63 | (count & 127) << 16)
    else:
        field = _in_class(at, at.emit("G_OR", at.emit("G_AND", offset, 63), at.emit("G_SHL", width, 16)))
    value = _in_class(at, value)
    result = at.registers.new_like(value)
    opcode = f"S_BFE_{'I' if at.opcode == 'G_SBFX' else 'U'}{bits}"
    at.emit_into(opcode, [result], value, field, dead=("$scc",))
    return result


def _in_class(at: Emitter, value: str) -> str:
    copy = at.registers.new(f"sreg_{at.width_of(value)}", at.type_of(value))
    at.emit_into("COPY", [copy], value)
    return copy


# On the vector unit, most operations have only 32 bits, and a boolean is a bit of a lane mask.


@rule(*_LOGIC, "G_SELECT")
def word_by_word(at: BankSite, *sources: str) -> str:
    *condition, left, right = sources
    if not condition:
        left, right = at.as_one_word(left, 32), at.as_one_word(right, 32)
    pairs = zip(to_words(at, left), to_words(at, right), strict=True)
    flags = [flag for flag in at.flags if flag == "disjoint"]
    words = [at.emit(at.opcode, *condition, *pair, type=S32, flags=flags) for pair in pairs]
    return from_words(at, words, at.type_of(left))


@rule(*EXTENSIONS)
def extend_mask(at: BankSite, value: str) -> str | None:
    if at.banks.bank_of(value) != VCC:
        return None
    word = at.select(value, -1 if at.opcode == "G_SEXT" else 1, 0, S32)
    if at.width == 64 and at.opcode == "G_SEXT":
        return at.merge([word, word], S64)
    return at.resize(word, at.width, at.opcode)


def _with_high_word(at: Emitter, low: str, extension: str) -> str:
    if extension == "G_ANYEXT":
        return at.merge([low, at.emit("G_IMPLICIT_DEF", type=S32)], S64)
    return at.merge([low, at.emit("G_ASHR", low, 31) if extension == "G_SEXT" else at.make_constant(0, S32)], S64)


@rule(*EXTENSIONS)
def extend_word(at: BankSite, value: str) -> str | None:
    if at.banks.bank_of(value) == SGPR:  # extend it where it is, and copy the result
        return at.emit("COPY", at.emit(at.opcode, value, type=at.type))
    if at.function.bits(at.type) != 64:
        return None
    return _with_high_word(at, at.resize(value, 32, at.opcode), at.opcode)


@rule("G_SEXT_INREG")
def extend_in_register(at: BankSite, value: str, width: Imm) -> str:
    low, high = at.unmerge(value, S32)
    if width.value > 32:
        return at.merge([low, at.emit("G_SEXT_INREG", high, Imm(width.value - 32))], S64)
    return _with_high_word(at, at.emit("G_SEXT_INREG", low, width) if width.value < 32 else low, "G_SEXT")


@rule("G_CTPOP")
def count_ones(at: BankSite, value: str) -> str:
    return at.emit("G_ADD", *(at.emit("G_CTPOP", word) for word in at.unmerge(value, S32)))


@rule(*COUNTS_FROM_TOP, *COUNTS_FROM_BOTTOM)
def count_zeros(at: BankSite, value: str) -> str:
    """The hardware gives all ones for a word of zeros, so the lesser count is the right one."""
    low, high = at.unmerge(value, S32)
    from_top = at.opcode in COUNTS_FROM_TOP
    search = "G_AMDGPU_FFBH_U32" if from_top else "G_AMDGPU_FFBL_B32"
    near, far = (at.emit(search, word) for word in ((high, low) if from_top else (low, high)))
    return at.emit("G_UMIN", near, at.emit("G_OR", far, 32))


@rule("G_ABS")
def absolute(at: BankSite, value: str) -> str:
    return at.emit("G_SMAX", value, at.emit("G_SUB", 0, value))


@rule(*LONG_MULTIPLIES)
def multiply(at: BankSite, *factors: str) -> str:
    (left, left_high), (right, right_high) = (at.unmerge(value, S32) for value in factors)
    if at.opcode != "G_MUL":  # both are extended from 32 bits
        opcode = "G_AMDGPU_MAD_U64_U32" if at.opcode == "G_AMDGPU_S_MUL_U64_U32" else "G_AMDGPU_MAD_I64_I32"
        return at.emit_many(opcode, [S64, S1], left, right, 0)[0]
    crossed = at.emit("G_ADD", at.emit("G_MUL", left, right_high), at.emit("G_MUL", left_high, right))
    return at.merge([at.emit("G_MUL", left, right), at.emit("G_ADD", at.emit("G_UMULH", left, right), crossed)], S64)


@rule(*FIELDS)
def bit_field(at: BankSite, value: str, offset: str, width: str) -> str:
    is_signed, count = at.opcode == "G_SBFX", at.constant(width)
    shift = "G_ASHR" if is_signed else "G_LSHR"
    moved = at.emit(shift, value, offset)
    if count is None or not 0 < count < 64:
        spare = at.emit("G_AND", at.emit("G_SUB", 64, width), 63)
        field = at.emit(shift, at.emit("G_SHL", moved, spare), spare)
        return at.select(at.compare("eq", width, 0), 0, field)
    if is_signed:
        return at.emit("G_SEXT_INREG", moved, Imm(count))
    low, high = at.unmerge(moved, S32)
    if count > 32:
        return at.merge([low, at.emit("G_AND", high, (1 << count - 32) - 1)], S64)
    return _with_high_word(at, at.emit("G_AND", low, (1 << count) - 1) if count < 32 else low, "G_ZEXT")


@rule("G_EXTRACT_VECTOR_ELT")
def extract_by_comparing(at: BankSite, vector: str, index: str) -> str:
    found, *others = at.unmerge(vector, at.type)
    for number, element in enumerate(others, 1):
        found = at.select(at.compare("eq", index, number), element, found)
    return found


@rule("G_INSERT_VECTOR_ELT")
def insert_by_comparing(at: BankSite, vector: str, value: str, index: str) -> str:
    elements = at.unmerge(vector, element_of(at.type))
    chosen = [at.select(at.compare("eq", index, number), value, old) for number, old in enumerate(elements)]
    return at.merge(chosen, at.type_of(vector))


# Which loads the scalar cache may serve, and the widths that each unit can load


def _bits_read(function: Function, inst: Instruction) -> int:
    type = inst.memory[0].type if len(inst.memory) == 1 else None
    return function.bits(type) if type else 0


def can_be_scalar(function: Function, inst: Instruction) -> bool:
    """The scalar cache does not see the wave's own stores, so the memory must not have changed."""
    bits, space = _bits_read(function, inst), function.registers.types[inst.reg(1).name]
    if not bits or inst.memory[0].orderings:
        return False
    access = inst.memory[0]
    is_unchanged = "invariant" in access.flags or '"amdgpu-noclobber"' in access.flags
    if not (space in _CONSTANT or (space == _GLOBAL and is_unchanged and not access.is_ordered)):
        return False
    if bits >= 32:
        return alignment_of(function, access) >= 4
    if function.registers.types[inst.reg(0).name] != S32:
        return False
    if function.machine.has("gfx12-insts"):
        return alignment_of(function, access) * 8 >= bits
    return alignment_of(function, access) >= 4 and not access.is_ordered


@rule(*LOADS)
def split_vector_load(at: BankSite, pointer: str) -> str | None:
    return _split(at, pointer, most=4) if _bits_read(at.function, at.inst) > 128 else None


@rule(*LOADS)
def split_scalar_load(at: BankSite, pointer: str) -> str | None:
    bits = _bits_read(at.function, at.inst)
    if bits > 32 and bits & bits - 1 and not (bits == 96 and at.machine.has("scalar-dwordx3-loads")):
        return _split(at, pointer, most=1 << (bits // 32).bit_length() - 1)
    return None


@rule(*LOADS)
def load_whole_word(at: BankSite, pointer: str) -> str | None:
    bits = _bits_read(at.function, at.inst)
    if bits >= 32 or at.machine.has("gfx12-insts"):
        return None
    word = at.emit("G_LOAD", pointer, type=S32, memory=[part_of(at.function, at.inst.memory[0], 0, S32)])
    if at.opcode == "G_SEXTLOAD":
        return at.emit("G_SEXT_INREG", word, Imm(bits))
    return at.emit("G_AND", word, (1 << bits) - 1) if at.opcode == "G_ZEXTLOAD" else word


def _pieces(at: BankSite, most: int) -> list[tuple[int, Type]]:
    """The byte offset and the type of each run of up to `most` words."""
    total = at.function.bits(at.type) // 32
    counts = {start: min(most, total - start) for start in range(0, total, most)}
    return [(4 * start, Vector(count, S32) if count > 1 else S32) for start, count in counts.items()]


def _split(at: BankSite, pointer: str, most: int) -> str:
    words = []
    for offset, type in _pieces(at, most):
        access = part_of(at.function, at.inst.memory[0], offset, type)
        words += to_words(at, at.emit("G_LOAD", at.offset_pointer(pointer, offset), type=type, memory=[access]))
    return from_words(at, words, at.type)


@rule(lambda info: info.name.startswith(SCALAR_BUFFER_LOAD))
def vector_buffer_load(at: BankSite, resource: str, offset: str, *_: object) -> str:
    """In place of a scalar buffer load whose operands are in vector registers."""
    zero, words = at.make_constant(0, S32), []
    for start, type in _pieces(at, 4):
        memory = at.inst.memory
        if at.opcode == "G_AMDGPU_S_BUFFER_LOAD":
            memory = tuple(part_of(at.function, access, start, type) for access in memory)
        operands = resource, zero, offset, zero, Imm(start), Imm(0), Imm(0)
        words += to_words(at, at.emit(at.opcode.replace("_S_", "_"), *operands, type=type, memory=memory))
    return from_words(at, words, at.type)


@rule("G_PREFETCH")
def drop_prefetch(at: BankSite, pointer: str, *_: object) -> tuple[()] | None:
    """Only the scalar unit prefetches. It is a hint, so any other is dropped."""
    return None if at.machine.has("safe-smem-prefetch") and at.banks.bank_of(pointer) == SGPR else ()


SCALAR_RULES = Rules(
    [widen_comparison, widen_booleans, boolean_constant, widen, unpack, multiply_add, scalar_bit_field],
    [load_whole_word, split_scalar_load],
)
VECTOR_RULES = Rules(
    [extend_mask, extend_word, absolute, extract_by_comparing, insert_by_comparing],
    [split_vector_load, vector_buffer_load, drop_prefetch],
)
WIDE_VECTOR_RULES = Rules(word_by_word, extend_in_register, count_ones, count_zeros, multiply, bit_field)
