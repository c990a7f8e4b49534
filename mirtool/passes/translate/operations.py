"""Instructions that only compute. Each gives the registers of its result, and also serves constant expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from mirtool.ir import Predicate, ShuffleMask, Vector, element_of
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction, MetadataOperand, Value
from mirtool.llvm_ir.nodes import Constant, Expression
from mirtool.semantics.value import signed
from mirtool.transform.values import with_width

if TYPE_CHECKING:
    from .context import Context

_SAME_NAME = (
    *("add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"),
    *("fadd", "fsub", "fmul", "fdiv", "frem", "fneg"),
    *("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp", "ptrtoint", "inttoptr"),
)
_OPCODES = {
    **{name: f"G_{name.upper()}" for name in _SAME_NAME},
    "ptrtoaddr": "G_PTRTOINT",
    "addrspacecast": "G_ADDRSPACE_CAST",
}
_POINTER_FLAGS = ("nuw", "nusw", "inbounds")


def integer_of(value: Value | MetadataOperand) -> int | None:
    """A constant integer, with its sign; also one that fills a vector."""
    if not isinstance(value, Constant):
        return None
    if isinstance(value.value, int):
        return signed(value.value, value.type.bits) if isinstance(value.type, nodes.IntegerType) else value.value
    if isinstance(value.value, Expression) and value.value.opcode == "splat":
        return integer_of(value.value.operands[0])
    if isinstance(value.value, tuple) and len(set(value.value)) == 1:
        return integer_of(value.value[0])
    return None


def _plain(context: Context, inst: Instruction) -> Sequence[str]:
    return context.define(inst, _OPCODES[inst.opcode], *map(context.value, inst.operands))


def _extension(context: Context, inst: Instruction) -> Sequence[str]:
    source, opcode = context.value(inst.operands[0]), _OPCODES[inst.opcode]
    if isinstance(inst.type, nodes.IntegerType) and (wide := context.already_extended(source, inst.type.bits, opcode)):
        return [wide]
    return context.define(inst, opcode, source)


def _bitcast(context: Context, inst: Instruction) -> Sequence[str]:
    [operand] = inst.operands
    source = context.value(operand)
    if context.type_of(source) != context.type_for(inst.type):
        return context.define(inst, "G_BITCAST", source)
    if (
        inst.name
        and operand.type == inst.type
        and type(inst.type) is nodes.IntegerType
        and isinstance(operand, Constant)
    ):
        # LLVM's way to say that a costly constant is to be built only here.
        return context.define(inst, "G_CONSTANT_FOLD_BARRIER", source)
    return [source]


def _compare(context: Context, inst: Instruction) -> Sequence[str]:
    if inst.predicate in ("true", "false"):
        return [context.make_constant(inst.predicate == "true", context.type_for(inst.type))]
    predicate = Predicate(inst.predicate, is_float=inst.opcode == "fcmp")
    return context.define(inst, f"G_{inst.opcode.upper()}", predicate, *map(context.value, inst.operands))


def _select(context: Context, inst: Instruction) -> Sequence[str]:
    condition, flags = context.value(inst.operands[0]), context.flags(inst)
    pairs = zip(context.values(inst.operands[1]), context.values(inst.operands[2]), strict=True)
    return [context.emit("G_SELECT", condition, *pair, type=context.type_of(pair[0]), flags=flags) for pair in pairs]


def _freeze(context: Context, inst: Instruction) -> Sequence[str]:
    return [context.emit("G_FREEZE", part) for part in context.values(inst.operands[0])]


# Aggregates


def _member(context: Context, inst: Instruction) -> slice:
    """The leaves that `extractvalue` or `insertvalue` names."""
    type, start = inst.operands[0].type, 0
    for index in inst.indices:
        match context.layout.resolved(type):
            case nodes.StructType(members) if index < len(members):
                start += sum(len(context.leaves(member)) for member in members[:index])
                type = members[index]
            case nodes.ArrayType(count, element) if index < count:
                start += index * len(context.leaves(element))
                type = element
            case _:
                raise context.error(f"{inst.opcode} has an index that its aggregate lacks")
    return slice(start, start + len(context.leaves(type)))


def _extract_value(context: Context, inst: Instruction) -> Sequence[str]:
    return context.values(inst.operands[0])[_member(context, inst)]


def _insert_value(context: Context, inst: Instruction) -> Sequence[str]:
    parts = list(context.values(inst.operands[0]))
    parts[_member(context, inst)] = context.values(inst.operands[1])
    return parts


# Vectors. One of a single element is a scalar, and any index but 0 into it gives poison.


def _lane(context: Context, index: Value | MetadataOperand) -> str:
    if isinstance(index, Constant) and isinstance(index.value, int):
        return context.make_constant(index.value, context.index_type)
    return context.resize(context.value(index), context.index_type.bits, "G_ZEXT")


def _extract_element(context: Context, inst: Instruction) -> Sequence[str]:
    vector = context.value(inst.operands[0])
    if not isinstance(context.type_of(vector), Vector):
        return [vector]
    return context.define(inst, "G_EXTRACT_VECTOR_ELT", vector, _lane(context, inst.operands[1]))


def _insert_element(context: Context, inst: Instruction) -> Sequence[str]:
    vector, element, index = inst.operands
    if not isinstance(context.type_for(inst.type), Vector):
        return context.values(element)
    sources = context.value(vector), context.value(element), _lane(context, index)
    return context.define(inst, "G_INSERT_VECTOR_ELT", *sources)


def _shuffle(context: Context, inst: Instruction) -> Sequence[str]:
    sources = [context.value(each) for each in inst.operands[:2]]
    given, wanted = context.type_of(sources[0]), context.type_for(inst.type)
    mask = _mask(context, inst.operands[2], wanted.count if isinstance(wanted, Vector) else 1)
    count = given.count if isinstance(given, Vector) else 1
    if any(index is not None and not 0 <= index < 2 * count for index in mask):
        raise context.error("the mask of shufflevector names an element that its vectors lack")
    if isinstance(given, Vector) and isinstance(wanted, Vector):
        return context.define(inst, "G_SHUFFLE_VECTOR", *sources, ShuffleMask(mask))

    def pick(index: int | None) -> str:
        if index is None:
            return context.shared("G_IMPLICIT_DEF", element_of(given))
        if count == 1:
            return sources[index]
        lane = context.make_constant(index % count, context.index_type)
        return context.emit("G_EXTRACT_VECTOR_ELT", sources[index // count], lane, type=element_of(given))

    return [context.merge([pick(index) for index in mask], wanted)]


def _mask(context: Context, mask: Value | MetadataOperand, count: int) -> tuple[int | None, ...]:
    if not isinstance(mask, Constant):
        raise context.error("the mask of shufflevector must be a constant")
    return tuple(map(integer_of, mask.value if isinstance(mask.value, tuple) else [mask] * count))


# Addresses


def address_terms(
    context: Context, source: nodes.Type | None, indices: Sequence[Value | MetadataOperand]
) -> tuple[int, list[tuple[Value | MetadataOperand, int]]]:
    """What a `getelementptr` adds: a number of bytes, and each index that is not constant with its step."""
    assert source is not None
    layout, offset, terms = context.layout, 0, []
    type: nodes.Type = nodes.ArrayType(0, source)
    for index in indices:
        number = integer_of(index)
        match layout.resolved(type):
            case nodes.StructType(members) as struct if number is not None and 0 <= number < len(members):
                offset += context.offsets(struct)[number]
                type = members[number]
            case nodes.ArrayType(_, element) | nodes.VectorType(_, element):
                type, step = element, context.size_of(element)
                if number is not None:
                    offset += number * step
                elif step:
                    terms.append((index, step))
            case _:
                raise context.error("getelementptr has an index that its type lacks")
    return offset, terms


@cache
def _pointer_flags(words: frozenset[str]) -> tuple[str, ...]:
    implied = words | {"nusw"} if "inbounds" in words else words
    return tuple(flag for flag in _POINTER_FLAGS if flag in implied)


def _element_pointer(context: Context, inst: Instruction) -> Sequence[str]:
    """The constant part is added last, where it can become an access's displacement."""
    type = context.type_for(inst.type)
    bits = context.function.bits(element_of(type))
    offset, terms = address_terms(context, inst.source, inst.operands[1:])
    address = context.splat(context.value(inst.operands[0]), type)
    # The flags speak of the partial sums in the IR's order, so they hold only if there is a single addition.
    is_single = len(terms) + bool(offset) == 1 and (not terms or not any(map(integer_of, inst.operands[1:])))
    flags = _pointer_flags(inst.flags) if is_single else ()
    for index, step in terms:
        term = scaled(context, context.resize(context.value(index), bits, "G_SEXT"), step)
        address = context.emit("G_PTR_ADD", address, context.splat(term, with_width(type, bits)), flags=flags)
    if offset:
        amount = context.address_constant(offset, with_width(type, bits))
        if isinstance(inst.operands[0], Constant) and not terms:
            return [context.shared("G_PTR_ADD", type, address, amount)]
        address = context.emit("G_PTR_ADD", address, amount, flags=flags)
    return [address]


def scaled(context: Context, count: str, step: int) -> str:
    if step == 1:
        return count
    if step.bit_count() == 1:
        return context.emit("G_SHL", count, context.address_constant(step.bit_length() - 1, context.type_of(count)))
    return context.emit("G_MUL", count, step)


OPERATIONS: dict[str, Callable[[Context, Instruction], Sequence[str]]] = {
    **dict.fromkeys(_OPCODES, _plain),
    "sext": _extension,
    "zext": _extension,
    "bitcast": _bitcast,
    "icmp": _compare,
    "fcmp": _compare,
    "select": _select,
    "freeze": _freeze,
    "extractvalue": _extract_value,
    "insertvalue": _insert_value,
    "extractelement": _extract_element,
    "insertelement": _insert_element,
    "shufflevector": _shuffle,
    "getelementptr": _element_pointer,
}
