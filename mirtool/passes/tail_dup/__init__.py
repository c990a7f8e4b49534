"""`tail-dup`: copies a small block, the tail, into the blocks that jump to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mirtool.analysis.instructions import exit_of
from mirtool.ir import Block, Function, Property
from mirtool.syntax.call_sites import copy_call_sites
from mirtool.transform.base import ALL_TABLES, Log, Pass

from .editing import Editor
from .limits import Limits, obstacle
from .wide_phis import WidePhis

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
            if "bypass" not in self.disabled:
                driver.bypass_jumps()
            if "duplicate" not in self.disabled:
                driver.duplicate_tails()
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
        self._wide_phis = WidePhis(function)
        self._limits = Limits(function, self._wide_phis)
        self.editor = Editor(function, self._wide_phis, self._is_ssa, log)

    def bypass_jumps(self) -> None:
        for tail in self._function.blocks[1:]:
            if _only_jumps(tail) and self._is_candidate(tail):
                self._apply("bypass", self.editor.bypass, tail, self._sources_to_redirect(tail))
        self.editor.settle_bypasses()

    def duplicate_tails(self) -> None:
        for tail in self._function.blocks[1:]:
            if not _only_jumps(tail) and self._is_candidate(tail):
                self._apply("duplicate", self.editor.duplicate, tail, self._sources_to_extend(tail))
        self._wide_phis.restore()

    def _apply(self, rule: str, edit: Callable[[Block, list[Block]], None], tail: Block, sources: list[Block]) -> None:
        if len(sources) == len(tail.predecessors) and self._limits.must_stay(tail):
            sources.pop()
        if sources:
            edit(tail, sources)
            self._log.count(rule, len(sources))

    def _is_candidate(self, tail: Block) -> bool:
        return bool(tail.predecessors) and self._is_worth_copying(tail) and self._limits.may_copy(tail)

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
        sources = [source for source in tail.predecessors if self._limits.may_change(source)]
        # A PHI cannot tell two edges from one block apart.
        return [source for source in sources if target not in source.successors] if target.phis else sources

    def _sources_to_extend(self, tail: Block) -> list[Block]:
        sources = [source for source in tail.predecessors if self._limits.may_extend(source, tail)]
        is_complete = len(sources) == len(tail.predecessors)
        if is_complete and not self._limits.must_stay(tail):
            return sources
        # Before allocation a tail that stays costs PHIs, which only a better predicted branch repays.
        if self._is_early and not is_complete and not _is_indirect(tail):
            return []
        return [source for source in sources if self._function.block_after(source) is not tail]


def _only_jumps(block: Block) -> bool:
    code = (inst for inst in block if not inst.is_debug)
    return all(inst.info.is_barrier for inst in code) and exit_of(block) is not None


def _is_indirect(block: Block) -> bool:
    return any(inst.info.is_indirect_branch and not inst.info.is_return for inst in block.terminators)
