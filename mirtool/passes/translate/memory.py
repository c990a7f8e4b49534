"""Loads, stores, atomics and allocas, and what a memory operand says about an access."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from mirtool.ir import Global, Imm, IrValue, MemoryOperand, MetadataRef, Pointer, Type, element_of
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction, Local, MetadataOperand, Value
from mirtool.llvm_ir.nodes import Constant, Expression, Reference

from .names import is_numbered, spelt
from .operations import address_terms, scaled

if TYPE_CHECKING:
    from .context import Context

_ORDERINGS = {"acquire": 4, "release": 5, "acq_rel": 6, "seq_cst": 7}
_SCOPES = {"singlethread": 0, "": 1}
_UPDATES = frozenset(
    {"xchg", "add", "sub", "and", "nand", "or", "xor", "max", "min", "umax", "umin"}
    | {"fadd", "fsub", "fmax", "fmin", "fmaximum", "fminimum", "uinc_wrap", "udec_wrap", "usub_cond", "usub_sat"}
)
_ALIASING = ("!tbaa", "!alias.scope", "!noalias")
_REPLACEABLE = frozenset({"weak", "linkonce", "common", "extern_weak", "externally_initialized"})
_MAX_STEPS = 6  # of `getelementptr`, in looking for the object

_Step = Instruction | Expression


def memory_operand(
    context: Context,
    pointer: Value | MetadataOperand,
    type: Type | None,
    alignment: int,
    loads: bool,
    stores: bool,
    offset: int,
    flags: tuple[str, ...],
    inst: Instruction | None = None,
) -> MemoryOperand:
    """`inst` gives the order and the metadata."""
    alignment = alignment or 1
    align = min(alignment, offset & -offset) if offset else alignment
    source: IrValue | Global | None = None
    if isinstance(pointer, Local):
        source = IrValue(f"%ir.{context.names[pointer.name]}")
    else:
        base, steps = _object(context, pointer)
        distance = _distance(context, steps)
        # llc derives the alignment from the offset, so the one must not deny the other.
        fits = distance is not None and 0 <= distance < 1 << 31 and distance % alignment == 0
        if fits and isinstance(base, Constant) and isinstance(base.value, Reference):
            source, offset = Global(spelt(base.value.name)), offset + (distance or 0)
    if source is None:
        offset, alignment = 0, align
    is_natural = type is not None and context.function.bits(type) == 8 * align and alignment == align
    space = element_of(context.type_for(pointer.type))
    return MemoryOperand(
        loads,
        stores,
        type,
        source,
        offset,
        flags,
        f'"{inst.scope}"' if inst and inst.scope else None,
        inst.orderings if inst else (),
        None if is_natural else align,
        None if alignment == align else alignment,
        space.address_space if isinstance(space, Pointer) else 0,
        _metadata(inst) if inst and inst.metadata else (),
    )


def _metadata(inst: Instruction) -> tuple[tuple[str, MetadataRef], ...]:
    kinds = (*_ALIASING, "!range") if inst.opcode == "load" and type(inst.type) is nodes.IntegerType else _ALIASING
    metadata = inst.metadata
    return tuple([_attachment(kind, node.name) for kind in kinds if isinstance(node := metadata.get(kind), Reference)])


@lru_cache(maxsize=4096)
def _attachment(kind: str, node: str) -> tuple[str, MetadataRef]:
    return kind[1:], MetadataRef(f"!{node}")


def _object(context: Context, pointer: Value | MetadataOperand) -> tuple[Value | MetadataOperand, list[_Step]]:
    """What a pointer is derived from, and by which `getelementptr`s."""
    steps = []
    for _ in range(_MAX_STEPS):
        step = context.definitions.get(pointer.name) if isinstance(pointer, Local) else getattr(pointer, "value", None)
        if not isinstance(step, _Step) or step.opcode != "getelementptr":
            break
        steps.append(step)
        pointer = step.operands[0]
    return pointer, steps


def _distance(context: Context, steps: Sequence[_Step]) -> int | None:
    """How many bytes they add, if that is constant."""
    added = [address_terms(context, step.source, step.operands[1:]) for step in steps]
    return None if any(terms for _, terms in added) else sum(offset for offset, _ in added)


def _flags(inst: Instruction) -> tuple[str, ...]:
    return ("volatile",) * ("volatile" in inst.flags) + ("non-temporal",) * ("!nontemporal" in inst.metadata)


def _load_flags(context: Context, inst: Instruction, alignment: int) -> tuple[str, ...]:
    """A load that cannot trap may be hoisted, and one of constant memory may be repeated."""
    if "volatile" in inst.flags or inst.orderings:
        return _flags(inst)
    base, steps = _object(context, inst.operands[0])
    size, object_alignment, is_invariant = 0, 1, "!invariant.load" in inst.metadata
    if isinstance(base, Local) and base.name in context.stack_objects:
        if slot := context.function.frame.lookup(context.stack_objects[base.name]):
            size, object_alignment = slot.size, slot.alignment
    elif isinstance(base, Constant) and isinstance(base.value, Reference):
        variable = context.module.entity("@", base.value.name)
        if (
            isinstance(variable, nodes.Variable)
            and variable.initializer
            and _REPLACEABLE.isdisjoint(variable.attributes)
        ):
            stated = str(variable.attributes.get("align", ""))
            size, object_alignment = context.size_of(variable.type), int(stated) if is_numbered(stated) else 1
            is_invariant |= variable.is_constant
    distance = _distance(context, steps) if size else None
    is_safe = (
        distance is not None
        and 0 <= distance <= size - context.layout.store_size(inst.type)
        and (distance | object_alignment) % alignment == 0
    )
    return _flags(inst) + ("dereferenceable",) * is_safe + ("invariant",) * is_invariant


def _load(context: Context, inst: Instruction) -> Sequence[str]:
    [pointer] = inst.operands
    leaves, base = context.leaves(inst.type), context.value(pointer)
    alignment = inst.alignment or context.layout.alignment(inst.type)
    flags, loaded = _load_flags(context, inst, alignment), []
    for leaf in leaves:
        access = memory_operand(context, pointer, leaf.type, alignment, True, False, leaf.offset, flags, inst)
        address = context.offset_pointer(base, leaf.offset)
        loaded.append(context.emit("G_LOAD", address, type=leaf.type, memory=[access]))
    return loaded


def _store(context: Context, inst: Instruction) -> Sequence[str]:
    value, pointer = inst.operands
    parts, base = context.values(value), context.value(pointer)
    alignment = inst.alignment or context.layout.alignment(value.type)
    for part, leaf in zip(parts, context.leaves(value.type), strict=True):
        access = memory_operand(context, pointer, leaf.type, alignment, False, True, leaf.offset, _flags(inst), inst)
        context.emit_into("G_STORE", (), part, context.offset_pointer(base, leaf.offset), memory=[access])
    return ()


def _update(context: Context, inst: Instruction) -> Sequence[str]:
    if inst.opcode == "atomicrmw" and inst.predicate not in _UPDATES:
        raise context.unsupported(f"atomicrmw {inst.predicate}")
    pointer, value = inst.operands[:2]
    alignment = inst.alignment or context.layout.store_size(value.type)
    access = memory_operand(
        context, pointer, context.type_for(value.type), alignment, True, True, 0, _flags(inst), inst
    )
    opcode = "G_ATOMIC_CMPXCHG_WITH_SUCCESS" if inst.opcode == "cmpxchg" else f"G_ATOMICRMW_{inst.predicate.upper()}"
    return context.define(inst, opcode, *map(context.value, inst.operands), flags=(), memory=[access])


def _fence(context: Context, inst: Instruction) -> Sequence[str]:
    if inst.scope not in _SCOPES:
        raise context.unsupported(f"a fence of the scope '{inst.scope}'")
    if not inst.orderings or inst.orderings[0] not in _ORDERINGS:
        raise context.error("a fence must be acquire, release, acq_rel or seq_cst")
    context.emit_into("G_FENCE", (), Imm(_ORDERINGS[inst.orderings[0]]), Imm(_SCOPES[inst.scope]))
    return ()


def _alloca(context: Context, inst: Instruction) -> Sequence[str]:
    """One of a constant size in the entry block is a stack object, whose address is made where it is used."""
    assert inst.source is not None
    if inst.flags & {"inalloca", "swifterror"}:
        raise context.unsupported("inalloca and swifterror")
    frame, size = context.function.frame, context.size_of(inst.source)
    alignment = inst.alignment or context.layout.alignment(inst.source)
    count = getattr(inst.operands[0], "value", None) if inst.operands else 1
    if isinstance(count, int) and context.labels[context.block] == context.body.blocks[0].name:
        if count * size >= 1 << 62:
            raise context.error("this alloca is larger than the address space")
        name = inst.name if spelt(inst.name) == inst.name and not is_numbered(inst.name) else ""
        context.stack_objects[inst.name] = frame.new_object(max(1, count * size), alignment, name=name)
        return ()
    word = context.index_type
    boundary = context.function.ir.stack_alignment or context.calls.convention().stack_alignment
    if isinstance(count, int):
        total = context.make_constant(count * size + boundary - 1 & -boundary, word)
    else:
        total = scaled(context, context.resize(context.value(inst.operands[0]), word.bits, "G_ZEXT"), size)
        total = context.emit("G_AND", context.emit("G_ADD", total, boundary - 1), -boundary)
    alignment = alignment if alignment > boundary else 1
    frame.new_object(0, alignment, "variable-sized")
    return context.define(inst, "G_DYN_STACKALLOC", total, Imm(alignment))


ACCESSES: dict[str, Callable[[Context, Instruction], Sequence[str]]] = {
    "load": _load,
    "store": _store,
    "cmpxchg": _update,
    "atomicrmw": _update,
    "fence": _fence,
    "alloca": _alloca,
}
