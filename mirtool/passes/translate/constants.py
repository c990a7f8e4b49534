"""Constants and constant expressions, as registers of the block that uses them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mirtool.ir import BlockAddress, Global, TypedFloat, Vector
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction
from mirtool.llvm_ir.nodes import Constant, Expression, Reference

from .names import LocalNames, globals_of, spelt
from .operations import OPERATIONS

if TYPE_CHECKING:
    from .context import Context, Leaf


def build_constant(context: Context, constant: Constant) -> Sequence[str]:
    value, leaves = constant.value, context.leaves(constant.type)
    if isinstance(value, int):
        return [_number(context, leaf, value) for leaf in leaves]
    if isinstance(value, str):
        return [context.shared("G_IMPLICIT_DEF", leaf.type) for leaf in leaves]
    if isinstance(value, Reference):
        return [context.shared("G_GLOBAL_VALUE", context.type_for(constant.type), global_named(context, value.name))]
    if isinstance(value, Expression):
        return _expression(context, constant.type, value)
    elements = [Constant(nodes.IntegerType(8), byte) for byte in value] if isinstance(value, bytes) else value
    parts = [part for element in elements for part in build_constant(context, element)]
    if len(leaves) == 1 and isinstance(leaves[0].type, Vector) and len(parts) > 1:
        return [context.shared("G_BUILD_VECTOR", leaves[0].type, *parts)]
    if len(parts) != len(leaves):
        raise context.error("a constant does not fit its type")
    return parts


def global_named(context: Context, name: str) -> Global:
    known = globals_of(context.module)
    if name not in known.names:
        raise context.error(f"@{spelt(name)} is not defined")
    if name in known.thread_local:
        raise context.unsupported(f"thread-local variables, such as @{spelt(name)}")
    return Global(spelt(name))


def _number(context: Context, leaf: Leaf, bits: int) -> str:
    """For a vector, in every element."""
    if isinstance(leaf.source, nodes.VectorType):
        return context.splat(_number(context, context.leaves(leaf.source.element)[0], bits), leaf.type)
    if isinstance(leaf.source, nodes.SimpleType):
        name = leaf.source.name
        return context.shared("G_FCONSTANT", leaf.type, TypedFloat(name, float_literal(name, bits)))
    return context.make_constant(bits, leaf.type)


def float_literal(type: str, bits: int) -> str:
    """Decimal where six digits say it exactly."""
    if type == "half":
        return f"0xH{bits:04X}"
    if type == "fp128":
        return f"0xL{bits % (1 << 64):016X}{bits >> 64:016X}"
    if type == "float":  # spelt as the double of the same value
        if bits >> 23 & 0xFF == 0xFF:  # by hand, since converting would make a signalling NaN quiet
            bits = bits >> 31 << 63 | 0x7FF << 52 | bits % (1 << 23) << 29
        else:
            bits = int.from_bytes(struct.pack(">d", *struct.unpack(">f", bits.to_bytes(4))))
    [number] = struct.unpack(">d", bits.to_bytes(8))
    decimal = f"{number:.6e}"
    return decimal if bits >> 52 & 0x7FF != 0x7FF and float(decimal) == number else f"0x{bits:016X}"


def _expression(context: Context, type: nodes.Type, expression: Expression) -> Sequence[str]:
    opcode, operands = expression.opcode, expression.operands
    if opcode == "splat":
        return [context.splat(context.value(operands[0]), context.type_for(type))]
    if opcode in ("dso_local_equivalent", "no_cfi"):
        return context.values(operands[0])
    if opcode == "blockaddress":
        return [context.shared("G_BLOCK_ADDR", context.type_for(type), _block_address(context, expression))]
    if opcode not in OPERATIONS or opcode in ("icmp", "fcmp"):
        raise context.unsupported(f"the constant expression '{opcode}'")
    inst = Instruction(opcode, "", type, operands, flags=expression.flags, source=expression.source)
    return OPERATIONS[opcode](context, inst)


def _block_address(context: Context, expression: Expression) -> BlockAddress:
    owner, [label] = expression.operands[0].value, expression.flags
    assert isinstance(owner, Reference)
    function = owner.name
    is_own = function == context.body.name
    body = context.body if is_own else context.module.body(function)
    if body is None or not (label in context.ir_blocks if is_own else any(at.name == label for at in body.blocks)):
        raise context.error(f"blockaddress names %{label} in @{function}, which has no such block")
    return BlockAddress(spelt(function), (context.names if is_own else LocalNames(body))[label])
