"""How likely each edge of a terminator is.

A profile or `__builtin_expect` decides if there is one. Otherwise the first of Ball and Larus's heuristics that tells
the edges apart does: a path to `unreachable` is hardly ever taken, a loop goes on, and a pointer or a number is seldom
null, zero or negative.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mirtool.analysis.control_flow import Loops
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction, Local

from .operations import integer_of

if TYPE_CHECKING:
    from .context import Context

_USUAL = 1 << 20  # against 1 for a dead end
_TRIPS = 31
_LIKELY, _UNLIKELY = (5, 3), (3, 5)
_AGAINST_NUMBER = {
    **dict.fromkeys([("ne", 0), ("sgt", 0), ("ne", -1), ("sgt", -1)], _LIKELY),
    **dict.fromkeys([("eq", 0), ("slt", 0), ("eq", -1), ("slt", 1)], _UNLIKELY),
}


class Odds:
    """Make it while the machine blocks still have exactly the edges of the IR."""

    def __init__(self, context: Context, post_order: Sequence[str]) -> None:
        self._context = context
        ranks = {label: rank for rank, label in enumerate(post_order)}
        edges = ((label, to) for label in post_order for to in context.ir_blocks[label].instructions[-1].labels)
        self._loops = Loops(context.function) if any(ranks[to] >= ranks[label] for label, to in edges) else None
        self._dead_ends: set[str] = set()
        for label in post_order:
            last = context.ir_blocks[label].instructions[-1]
            if last.opcode == "unreachable" or (last.labels and self._dead_ends.issuperset(last.labels)):
                self._dead_ends.add(label)

    def weights(self, label: str, inst: Instruction) -> Sequence[int]:
        if stated := self._stated(inst):
            return stated
        blocks, loops = self._context.blocks, self._loops
        weights = [
            1
            if to in self._dead_ends
            else _USUAL // (_TRIPS if loops and loops.is_exit(blocks[label], blocks[to]) else 1)
            for to in inst.labels
        ]
        if inst.opcode == "br" and len(weights) == 2 and weights[0] == weights[1]:
            return self._by_condition(inst) or weights
        return weights

    def _stated(self, inst: Instruction) -> Sequence[int]:
        node = self._context.module.resolved(inst.metadata["!prof"]) if "!prof" in inst.metadata else None
        if not isinstance(node, nodes.Metadata) or "branch_weights" not in str(node.elements[:1]):
            return ()
        values = (each.value for each in node.elements if isinstance(each, nodes.Constant))
        weights = [max(1, value) for value in values if isinstance(value, int)]
        return weights if len(weights) == len(inst.labels) else ()

    def _by_condition(self, branch: Instruction) -> Sequence[int]:
        [condition] = branch.operands
        test = self._context.definitions.get(condition.name) if isinstance(condition, Local) else None
        if test is None or test.opcode != "icmp":
            return ()
        left, right = test.operands
        if isinstance(left.type, nodes.PointerType):
            return {"eq": _UNLIKELY, "ne": _LIKELY}.get(test.predicate, ())
        source = self._context.definitions.get(left.name) if isinstance(left, Local) else None
        if source is not None and source.opcode == "and" and (integer_of(source.operands[1]) or 0).bit_count() == 1:
            return ()  # a flag is as often set as clear
        number = integer_of(right)
        return () if number is None else _AGAINST_NUMBER.get((test.predicate, number), ())
