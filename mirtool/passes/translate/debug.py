"""Debug records. They never emit code, so a program compiles to the same instructions with `-g` as without."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mirtool.ir import NO_REGISTER, Imm, MetadataNode, MetadataRef, Operand, Reg
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction, Local, MetadataOperand

from .operations import integer_of

if TYPE_CHECKING:
    from .context import Context

_NOWHERE = Reg(NO_REGISTER)


def translate_record(context: Context, inst: Instruction) -> None:
    contents = [each.content for each in inst.operands if isinstance(each, MetadataOperand)]
    is_label = inst.opcode == "#dbg_label"
    if len(contents) < (2 if is_label else 4):
        raise context.error(f"{inst.opcode} lacks an operand")
    subject, location = contents[0 if is_label else 1], contents[-1]
    if not isinstance(subject, nodes.Reference) or not isinstance(location, nodes.Reference):
        return  # MIR can name only numbered nodes
    named, at = MetadataRef(f"!{subject.name}"), MetadataRef(f"!{location.name}")
    context.origin.attributes = (("debug-location", at),)
    if is_label:
        context.emit_into("DBG_LABEL", (), named)
        return
    expression = _expression(context, contents[2])
    value, is_address = contents[0], inst.opcode == "#dbg_declare"
    if is_address and isinstance(value, Local) and value.name in context.stack_objects:
        fields = {"variable": named, "expression": expression, "location": at}
        described = {f"debug-info-{key}": f"'{node}'" for key, node in fields.items()}
        context.function.frame.set_fields(context.stack_objects[value.name], described)
        return
    place = _place(context, value)
    context.emit_into("DBG_VALUE", (), place, Imm(0) if is_address else _NOWHERE, named, expression)


def _place(context: Context, value: object) -> Operand:
    if isinstance(value, Local) and value.name not in context.stack_objects and context.is_bound(value.name):
        registers = context.values(value)
        return Reg(registers[0]) if len(registers) == 1 else _NOWHERE
    if isinstance(value, nodes.Constant) and isinstance(value.type, nodes.IntegerType) and value.type.bits <= 64:
        number = integer_of(value)
        return _NOWHERE if number is None else Imm(number & 1 if value.type.bits == 1 else number)
    return _NOWHERE


def _expression(context: Context, given: object) -> MetadataNode:
    """One over a list of values is not kept, except for the part of the variable that it names."""
    node = context.module.resolved(given) if isinstance(given, nodes.Node) else None
    if not isinstance(node, nodes.Metadata) or node.kind != "DIExpression":
        raise context.error("a debug record needs a DIExpression")
    words = [str(word) for word in node.elements]
    if "DW_OP_LLVM_arg" in words:
        words = words[-3:] if "DW_OP_LLVM_fragment" in words else []
    return MetadataNode("DIExpression", tuple(("", word) for word in words))
