"""Walks the dominator tree with the tracker's facts. Until the last step no value changes, so they stay true."""

from __future__ import annotations

from mirtool.analysis.bits import BitTracker
from mirtool.analysis.control_flow import Dominators
from mirtool.ir import Block, Function, Instruction
from mirtool.transform.base import Log
from mirtool.transform.dead_code import erase_if_dead

from .branches import fold_branches
from .site import Site, constant_of, forward
from .target import Target, rule_name
from .unread import UnreadBits


class Engine:
    def __init__(self, function: Function, target: Target, disabled: frozenset[str], log: Log) -> None:
        self._function = function
        self._target = target
        self._disabled = disabled
        self._log = log

    def run(self) -> None:
        function = self._function
        tracker = BitTracker(function)
        if "known-branch" not in self._disabled:
            fold_branches(function, tracker, self._target.jump_for, self._log)
        blocks = [block for block in function.analysis(Dominators).preorder if tracker.is_executable(block)]
        at = Site(function, tracker)
        for inst in [inst for block in blocks for inst in block if not inst.is_debug]:
            if inst.placed:
                self._visit(at, inst)
        self._erase_dead()
        if "unread-bits" not in self._disabled:
            self._drop_unread(at, blocks)
        function.registers.release_debug_uses()

    def _visit(self, at: Site, inst: Instruction) -> None:
        at.move_to(inst)
        if not (inst.info.is_opaque or inst.in_bundle):
            self._simplify(at)
        if at.inst.placed:
            for written in at.inst.defs:
                if written.is_virtual:
                    at.offer(written.name, self._target.parts(self._function, written.name))

    def _simplify(self, at: Site) -> None:
        if at.result and not at.registers.uses(at.result):
            return
        if at.bits and "reuse" not in self._disabled and self._reuse(at):
            self._log.count("reuse")
            return
        value = constant_of(at.bits)
        if value is not None and "constant" not in self._disabled and self._target.materialize(at, value):
            self._log.count("constant")
            return
        for rule in self._target.rules if at.bits else () if at.result else self._target.effect_rules:
            if rule_name(rule) not in self._disabled and rule(at):
                self._log.count(rule_name(rule))
                return

    def _reuse(self, at: Site) -> bool:
        sources = [source for source in at.sources if at.bits_of(source) == at.bits and at.is_available(source.name)]
        for held in [*at.holders(at.bits), *sources]:
            if self._target.may_reuse(at, held) and at.can_edit_readers(at.result):
                forward(at.inst, at.result, held)
                return True
        return False

    def _drop_unread(self, at: Site, blocks: list[Block]) -> None:
        unread = UnreadBits(at, self._target)
        for block in reversed(blocks):
            for inst in reversed(block):
                at.move_to(inst)
                inputs = [at.registers.definition(source.name) for source in at.sources]
                if unread.bypass():
                    self._log.count("unread-bits")
                    for made in filter(None, inputs):
                        self._erase_if_dead(made)

    def _erase_dead(self) -> None:
        for inst in reversed(list(self._function.instructions())):
            self._erase_if_dead(inst)

    def _erase_if_dead(self, inst: Instruction) -> None:
        if erased := erase_if_dead(inst):
            self._log.count("dead-instruction", erased)
