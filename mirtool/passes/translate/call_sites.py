"""Hands a function's entry, returns and calls to call lowering."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mirtool.ir import Operand
from mirtool.llvm_ir.bodies import Block, InlineAssembly, Instruction, Local
from mirtool.llvm_ir.nodes import Attributes, Signature
from mirtool.transform.calls import CallSite, Passed

from .constants import global_named

if TYPE_CHECKING:
    from .context import Context

_NO_CODE = ("llvm.lifetime.end", "llvm.assume", "llvm.experimental.noalias.scope.decl", "llvm.dbg.")
_EXTENSIONS = ("signext", "zeroext", "inreg")


def enter_function(context: Context) -> None:
    body = context.body
    for word in ("naked", "gc", "prologue"):
        if word in body.signature.attributes:
            raise context.unsupported(f"a function with '{word}'")
    registers = [[context.new(leaf.type) for leaf in context.leaves(each.type)] for each in body.parameters]
    context.calls.enter(body.signature, registers)
    context.prologue_end = context.block.last
    for parameter, parts in zip(body.parameters, registers, strict=True):
        context.bind(parameter.name, parts)


def translate_return(context: Context, inst: Instruction) -> None:
    context.calls.leave(context.values(inst.operands[0]) if inst.operands else ())


def translate_va_arg(context: Context, inst: Instruction) -> list[str]:
    registers = [context.new(leaf.type) for leaf in context.leaves(inst.type)]
    context.calls.va_arg(context.value(inst.operands[0]), Passed(inst.type, registers))
    return registers


def translate_call(context: Context, block: Block, position: int) -> bool:
    """Whether it became a tail call, which ends the block."""
    inst = block.instructions[position]
    call = inst.call
    assert call is not None
    if isinstance(call.callee, InlineAssembly):
        raise context.unsupported("inline assembly")
    if call.bundles:
        raise context.unsupported(f"the operand bundle '{call.bundles[0]}'")
    callee: str | Operand = global_named(context, call.name) if call.name else context.value(call.callee)
    declared = context.module.signature(call.name) if call.name else None
    if "returns_twice" in call.attributes or (declared and "returns_twice" in declared.attributes):
        context.function.header.set("exposesReturnsTwice", "true")
    attributes, result_attributes = _attributes(inst, declared)
    arguments = [
        Passed(operand.type, context.values(operand), own)
        for operand, own in zip(inst.operands, attributes, strict=True)
    ]
    result = Passed(inst.type, [context.new(leaf.type) for leaf in context.leaves(inst.type)], result_attributes)
    context.bind(inst.name, result.registers)
    tail = call.tail if call.tail == "musttail" else ""
    if call.tail == "tail" and _may_be_tail_call(context, block, position, result_attributes):
        tail = "tail"
    fixed = len(call.type.parameters) if call.type.is_variadic else None
    return context.calls.call(CallSite(callee, arguments, result, call.convention, fixed, tail))


def _attributes(inst: Instruction, declared: Signature | None) -> tuple[list[Attributes], Attributes]:
    """Of the arguments and of the result. Those of the callee count too, if it is called with its own type."""
    call = inst.call
    assert call is not None
    attributes = list(call.argument_attributes)
    if declared is None or declared.result.type != inst.type:
        return attributes, call.result_attributes
    if tuple(each.type for each in declared.parameters) != call.type.parameters:
        return attributes, call.result_attributes
    for position, parameter in enumerate(declared.parameters[: len(attributes)]):
        attributes[position] = parameter.attributes | attributes[position]
    return attributes, declared.result.attributes | call.result_attributes


def _may_be_tail_call(context: Context, block: Block, position: int, result_attributes: Attributes) -> bool:
    """Nothing is left to do after it, not even to extend the result."""
    last = block.instructions[-1]
    if last.opcode != "ret" or context.function.ir.attributes.get("disable-tail-calls") == "true":
        return False
    for index in range(position + 1, len(block.instructions) - 1):
        later = block.instructions[index]
        if not (later.opcode.startswith("#dbg_") or (later.call and later.call.name.startswith(_NO_CODE))):
            return False
    if not last.operands:
        return True
    [returned], promised = last.operands, context.body.signature.result.attributes
    if any(word in promised and word not in result_attributes for word in _EXTENSIONS):
        return False
    return isinstance(returned, Local) and returned.name == block.instructions[position].name
