"""Branches. One on `a && b` or `a || b` becomes a chain, in which each comparison stands next to its own branch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mirtool.ir import Block
from mirtool.llvm_ir import bodies
from mirtool.llvm_ir.bodies import Instruction, Local, MetadataOperand, Value

from .operations import OPERATIONS, integer_of

if TYPE_CHECKING:
    from .context import Context

_MAX_DEPTH = 8

Condition = Value | MetadataOperand


class Branches:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._uses = Counter(
            operand.name
            for block in context.body.blocks
            for inst in block.instructions
            for operand in inst.operands
            if type(operand) is Local
        )
        self.deferred: set[Instruction] = set()  # of the current block: left for its branch to translate

    def plan(self, block: bodies.Block) -> None:
        self.deferred = set()
        last = block.instructions[-1]
        if last.opcode == "br" and len(set(last.labels)) == 2 and "!unpredictable" not in last.metadata:
            self._defer(last.operands[0], set(block.instructions), 0)

    def _defer(self, condition: Condition, nearby: set[Instruction], depth: int) -> None:
        inst = self._definition(condition)
        if inst is None or inst not in nearby or self._uses[inst.name] != 1 or depth > _MAX_DEPTH:
            return
        if inst.opcode in ("icmp", "fcmp"):
            self.deferred.add(inst)
        elif (logic := _logic(inst)) and not self._is_one_test(*logic[1:]):
            self.deferred.add(inst)
            for side in logic[1:]:
                self._defer(side, nearby, depth + 1)

    def _definition(self, value: Condition) -> Instruction | None:
        return self._context.definitions.get(value.name) if isinstance(value, Local) else None

    def _is_one_test(self, left: Condition, right: Condition) -> bool:
        """Whether two comparisons of the same values may well combine into one."""
        first, second = self._definition(left), self._definition(right)
        return first is not None and second is not None and first.operands in (second.operands, second.operands[::-1])

    def translate(self, inst: Instruction) -> None:
        context = self._context
        targets = [context.blocks[label] for label in inst.labels]
        if inst.opcode == "indirectbr":
            context.emit_into("G_BRINDIRECT", (), context.value(inst.operands[0]))
            context.link(zip(targets, context.weights(inst), strict=True))
        elif len(set(targets)) == 1:
            context.jump(targets[0])
        else:
            self._branch(inst, inst.operands[0], targets[0], targets[1], context.weights(inst))

    def _branch(self, branch: Instruction, condition: Condition, yes: Block, no: Block, weights: Sequence[int]) -> None:
        context, inst = self._context, self._definition(condition)
        if inst is not None and inst in self.deferred:
            if logic := _logic(inst):
                # Each of the two tests takes half of the weight of the edge that they share.
                is_and, left, right = logic
                rest, (taken, other) = context.new_block(), weights
                if is_and:
                    self._branch(branch, left, rest, no, (2 * taken + other, other))
                else:
                    self._branch(branch, left, yes, rest, (taken, taken + 2 * other))
                context.enter(rest)
                self._branch(branch, right, yes, no, (2 * taken, other) if is_and else (taken, 2 * other))
                return
            context.locate(inst)
            context.bind(inst.name, OPERATIONS[inst.opcode](context, inst))
            context.locate(branch)
        context.branch(context.value(condition), yes, no, weights)


def _logic(inst: Instruction) -> tuple[bool, Condition, Condition] | None:
    """Whether it is an `and` rather than an `or`, and its sides. The second may be poison if the first decides."""
    if inst.opcode in ("and", "or"):
        return inst.opcode == "and", inst.operands[0], inst.operands[1]
    if inst.opcode == "select":
        condition, if_set, if_clear = inst.operands
        if integer_of(if_clear) == 0:
            return True, condition, if_set
        if integer_of(if_set) == -1:
            return False, condition, if_clear
    return None
