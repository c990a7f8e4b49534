"""Finds what the rewritten function newly tells later passes, which no run can check.

A flag, a memory operand, a call's register mask and a marker such as ADJCALLSTACKDOWN change nothing in a run, but llc
acts on them. Dropping such a claim only allows less. A new one is seen by counting: the function has more instructions
with the claim than it had, and more than the instructions that it gained can account for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from mirtool import ir
from mirtool.ir import Function, Instruction, MemoryOperand

from . import float_liberties
from .changes import DEBUG_ATTRIBUTES

_HINTS = ("frame-setup", "frame-destroy", "nomerge", "unpredictable", "nontemporal", "non-temporal")
_RUN_AS_POISON = ("nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign")  # on generic opcodes
_MARKERS = ("ADJCALLSTACK", "LIFETIME_", "CFI_INSTRUCTION", "SEH_", "EH_LABEL", "GC_LABEL", "ANNOTATION_LABEL")
_LARGEST_ALIGNMENT = 1 << 12


def new_claim(before: Function, after: Function) -> tuple[Instruction, str] | None:
    """An instruction of `after`, with its claim in words."""
    old, new, invented = _Tally(before), _Tally(after), invented_fast_math(before, after)
    for (opcode, claim), count in new.by_opcode.items():
        gained = max(new.opcodes[opcode] - old.opcodes[opcode], 0)
        is_more = new.totals[claim] > old.totals[claim] and count - old.by_opcode[opcode, claim] > gained
        if is_more or claim in invented:
            return new.first[opcode, claim], claim
    return None


def invented_fast_math(before: Function, after: Function) -> set[str]:
    """The fast-math flags that no instruction of the original has."""
    return after.analysis(float_liberties.fast_math_flags) - before.analysis(float_liberties.fast_math_flags)


class _Tally:
    def __init__(self, function: Function) -> None:
        self.opcodes: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        self.by_opcode: Counter[tuple[str, str]] = Counter()
        self.first: dict[tuple[str, str], Instruction] = {}
        for inst in function.instructions():
            self.opcodes[inst.opcode] += 1
            for claim in () if inst.is_debug else dict.fromkeys(_claims(inst)):
                self.totals[claim] += 1
                self.by_opcode[inst.opcode, claim] += 1
                self.first.setdefault((inst.opcode, claim), inst)


def _claims(inst: Instruction) -> Iterator[str]:
    is_strict = "strictfp" in inst.block.function.ir.attributes
    for flag in inst.flags:
        is_run = inst.info.is_generic and flag in _RUN_AS_POISON
        if not (is_run or flag in _HINTS or (flag == "nofpexcept" and not is_strict)):
            yield flag
    for access in inst.memory:
        yield from _memory_claims(access, inst.block.function)
    for operand in inst.operands:
        if isinstance(operand, ir.RegisterMask):
            yield f"the register mask {operand}"
    if inst.opcode.startswith(_MARKERS):
        yield f"{inst.opcode} {', '.join(map(str, inst.explicit_operands))}"
    if inst.opcode.startswith("INLINEASM") and not any(reg.early_clobber and not reg.implicit for reg in inst.defs):
        yield "results that may share a register with a source"
    yield from (f"{name} {value}" for name, value in inst.attributes if name not in DEBUG_ATTRIBUTES)


def _memory_claims(access: MemoryOperand, function: Function) -> Iterator[str]:
    yield from (flag for flag in access.flags if flag != "volatile" and flag not in _HINTS)
    yield from (f"!{kind} {node}" for kind, node in access.metadata)
    if isinstance(access.source, ir.StackRef):
        yield f"an access to {ir.StackRef(access.source.index, fixed=access.source.fixed)}"
    elif access.source is not None:
        yield f"an access to {access.source}"
    if access.address_space:
        yield f"addrspace {access.address_space}"
    size = function.bits(access.type) // 8 if access.type else 0
    alignment = min(access.align or size, _LARGEST_ALIGNMENT)
    yield from (f"align {1 << power}" for power in range(1, alignment.bit_length()))
