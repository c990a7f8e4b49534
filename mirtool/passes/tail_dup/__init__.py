"""`tail-dup`: copies a small block, the tail, into the blocks that jump to it."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Block, Function, Property
from mirtool.syntax.call_sites import copy_call_sites
from mirtool.targets.branches import exit_of

from ..base import ALL_TABLES, Log, Pass
from .editing import Editor
from .limits import Limits, obstacle

_ROUNDS = 4  # a copy can make another block a tail; a cycle of jumps could do so for ever


@dataclass(frozen=True)
class TailDup(Pass):
    """Copy small blocks into their predecessors, before or after register allocation."""

    name = "tail-dup"
    targets = ALL_TABLES
    rules = ("duplicate", "bypass")

    size: int = 2
    indirect_size: int = 20
    pred_size: int = 16
    succ_size: int = 16

    def run(self, function: Function, log: Log) -> None:
        if reason := obstacle(function):
            log.note(function.header.line_of("name"), f"tail-dup leaves '{function.name}' alone: {reason}")
            return
        driver = _Driver(self, function, log)
        for _ in range(_ROUNDS):
            version = function.version
            for tail in function.blocks[1:]:
                driver.visit(tail)
            if function.version == version:
                break
        copy_call_sites(function, driver.editor.copied_calls)


class _Driver:
    def __init__(self, options: TailDup, function: Function, log: Log) -> None:
        self._options = options
        self._function = function
        self._log = log
        has_virtual = not function.has(Property.NO_VIRTUAL_REGISTERS)
        self._is_early = has_virtual or bool(function.header.flag(Property.SSA.value))
        self._is_ssa = has_virtual and function.has(Property.SSA)
        self._limits = Limits(function)
        self.editor = Editor(function, self._is_ssa, log)

    def visit(self, tail: Block) -> None:
        if not tail.predecessors or not self._is_worth_copying(tail) or not self._limits.may_copy(tail):
            return
        end = exit_of(tail)
        if end is not None and all(inst.is_debug or inst is end.jump for inst in tail):
            rule, sources, apply = "bypass", self._sources_to_redirect(tail), self.editor.bypass
        else:
            rule, sources, apply = "duplicate", self._sources_to_extend(tail), self.editor.duplicate
        if len(sources) == len(tail.predecessors) and self._limits.must_stay(tail):
            sources.pop()
        if sources and rule not in self._options.disabled:
            apply(tail, sources)
            self._log.count(rule, len(sources))

    def _is_worth_copying(self, tail: Block) -> bool:
        options = self._options
        # A block that leads to the next one needs no jump where it is, but each copy would.
        if tail.can_fall_through or (not _is_indirect(tail) and self._function.block_after(tail) in tail.successors):
            return False
        # Every successor would get PHIs with a value for every copy.
        if self._is_ssa and len(tail.predecessors) > options.pred_size and len(tail.successors) > options.succ_size:
            return False
        room = options.size
        if not {"optsize", "minsize"}.isdisjoint(self._function.ir.attributes):
            room = min(room, 1)
        if _is_indirect(tail):
            room = max(room, options.indirect_size)
        for inst in tail:
            # A return has yet to grow its epilogue, and a call its spills.
            if self._is_early and (inst.info.is_return or inst.info.is_call):
                return False
            room -= not (inst.is_phi or inst.info.is_meta or inst.opcode == "BUNDLE")
            if room < 0:
                return False
        return True

    def _sources_to_redirect(self, tail: Block) -> list[Block]:
        target = tail.successors[0]
        # A PHI cannot tell two edges from one block apart.
        taken = set(target.predecessors) if target.phis else set()
        return [source for source in tail.predecessors if source not in taken and self._limits.may_change(source)]

    def _sources_to_extend(self, tail: Block) -> list[Block]:
        sources = [
            source
            for source in tail.predecessors
            if len(set(source.successors)) == 1 and self._limits.may_change(source)
        ]
        is_complete = len(sources) == len(tail.predecessors)
        if is_complete and not self._limits.must_stay(tail):
            return sources
        # Before allocation a tail that stays costs PHIs, which only a better predicted branch repays.
        if self._is_early and not is_complete and not _is_indirect(tail):
            return []
        return [source for source in sources if self._function.block_after(source) is not tail]


def _is_indirect(block: Block) -> bool:
    return any(inst.info.is_indirect_branch and not inst.info.is_return for inst in block.terminators)
