"""Takes from a function what two versions of LLVM spell differently for the same machine code."""

from __future__ import annotations

import re
from dataclasses import replace

from mirtool.ir import Function, Instruction, Operand
from mirtool.ir.memory import IrValue, MemoryOperand
from mirtool.ir.operands import Global, MetadataNode, MetadataRef, StackRef

_TYPED_POINTER = re.compile(r"(?:[%\w.]++|\[[^\[\]]*+\])(?: \([^()]*+\))?( addrspace\(\d++\))?\*++")
_SPLAT = re.compile(r"<(\d{1,4}) x ([^<>]++)> splat \(([^()]*+)\)")


def strip_ir(function: Function) -> None:
    """Drop the names of IR values and blocks, metadata and debug information."""
    for block in function.blocks:
        words = (word for word in block.attributes if not word.startswith("%ir-block."))
        block.attributes = tuple(dict.fromkeys("address-taken" if "address-taken" in word else word for word in words))
        block.name = ""
        block.set_liveins(sorted(block.liveins, key=lambda livein: livein.register))
        for inst in block:
            if inst.is_debug:
                inst.erase()
            elif inst.memory or inst.attributes or any(map(_names_ir, inst.operands)):
                _strip_instruction(inst)


def _names_ir(operand: Operand) -> bool:
    return isinstance(operand, MetadataRef | MetadataNode | StackRef)


def _strip_instruction(inst: Instruction) -> None:
    operands = (each for each in inst.operands if not isinstance(each, MetadataRef | MetadataNode))
    inst.rewrite(
        operands=[replace(each, name="") if isinstance(each, StackRef) else each for each in operands],
        memory=map(_access, inst.memory),
        attributes=[pair for pair in inst.attributes if not (pair[0].startswith("debug-") or _names_ir(pair[1]))],
    )


def _access(access: MemoryOperand) -> MemoryOperand:
    if isinstance(access.source, IrValue | Global):
        return replace(access, source=None, offset=0, base_align=None, metadata=())
    source = replace(access.source, name="") if isinstance(access.source, StackRef) else access.source
    return replace(access, source=source, metadata=())


def plain_constant(value: str) -> str:
    """An entry of the constant pool with opaque pointers, and with each element of a vector written out."""
    value = _TYPED_POINTER.sub(lambda found: f"ptr{found[1] or ''}", value)
    return _SPLAT.sub(lambda found: f"<{found[1]} x {found[2]}> <{', '.join([found[3]] * int(found[1]))}>", value)
