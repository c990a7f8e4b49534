"""The two rewrites. Each path runs the same instructions as before, so the live-ins of every block stay true."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TypeVar

from mirtool.analysis.instructions import append_jump, drop_needless_branches
from mirtool.ir import Block, Builder, Function, Instruction, Operand, Reg
from mirtool.transform.base import Log
from mirtool.transform.ssa_updater import update_ssa

from .wide_phis import WidePhis, write_inputs

_Operand = TypeVar("_Operand", Reg, Operand)
Renaming = dict[str, str]  # a register that the tail defines -> the register for it in one copy


class Editor:
    def __init__(self, function: Function, wide_phis: WidePhis, is_ssa: bool, log: Log) -> None:
        self._function = function
        self._registers = function.registers
        self._wide_phis = wide_phis
        self._is_ssa = is_ssa
        self._log = log
        self._preceding = {later: earlier for earlier, later in pairwise(function.blocks)}  # in the layout
        self.copied_calls: dict[Instruction, Instruction] = {}  # each with the call that the input had
        self._stand_ins: dict[Block, dict[Operand, Operand]] = {}  # per block: new predecessor -> the one in its PHIs

    def bypass(self, tail: Block, sources: list[Block]) -> None:
        """Send `sources` straight to where `tail`, which only jumps, would. `settle_bypasses` must follow."""
        target = tail.successors[0]
        stand_ins = self._stand_ins.setdefault(target, {})
        for source in sources:
            if source.can_fall_through and self._function.block_after(source) is tail:
                append_jump(source, target)
            source.redirect(tail, target)
            stand_ins[source.ref] = stand_ins.get(tail.ref, tail.ref)
        if not tail.predecessors:
            tail.set_successors([])
        self._finish(tail, sources)

    def settle_bypasses(self) -> None:
        """Bring the PHIs up to date, each once however many of its edges were moved."""
        for target, stand_ins in self._stand_ins.items():
            for phi in target.phis:
                values = dict(zip(phi.operands[2::2], phi.operands[1::2], strict=True))
                refs = [source.ref for source in target.predecessors]
                pairs = [(_renamed(values[stand_ins.get(ref, ref)], {}), ref) for ref in refs]
                phi.rewrite(operands=[phi.operands[0], *(operand for pair in pairs for operand in pair)])
        self._stand_ins.clear()

    def duplicate(self, tail: Block, sources: list[Block]) -> None:
        """Put a copy of `tail` in the place of the branches of `sources`, which have no other successor."""
        self._wide_phis.restore(tail.phis)
        defined = [operand.name for inst in tail for operand in inst.defs if self._is_ssa and operand.is_virtual]
        incoming = {phi.reg(0).name: {source: value for value, source in phi.incoming} for phi in tail.phis}
        heir = sources[-1] if len(sources) == len(tail.predecessors) else None
        renamings: dict[Block, Renaming] = {}
        for source in sources:
            for branch in source.terminators:
                branch.erase()
            renaming = {name: self._receive(name, values[source], source, tail) for name, values in incoming.items()}
            renaming |= {name: self._registers.new_like(name) for name in defined if name not in incoming}
            self._copy_body(tail, source, renaming, keeps_numbers=source is heir)
            source.set_successors(tail.successors, tail.probabilities)
            renamings[source] = renaming
        self._extend_phis(tail, renamings)
        for phi in tail.phis:
            write_inputs(phi, [(value, source) for value, source in phi.incoming if source not in renamings])
        self._finish(tail, sources)
        for name in defined:
            definitions = {source: renaming[name] for source, renaming in renamings.items()}
            with self._wide_phis.showing(name):
                if added := update_ssa(self._function, name, definitions if heir else {**definitions, tail: name}):
                    self._log.count("new-phi", added)

    def _extend_phis(self, tail: Block, renamings: Mapping[Block, Renaming]) -> None:
        """Let the PHIs after `tail` take from each new predecessor its version of what they take from `tail`."""
        for successor in dict.fromkeys(tail.successors):
            for phi in successor.phis:
                value = self._wide_phis.value_from(phi, tail)
                inputs = [(_renamed(value, renaming), source) for source, renaming in renamings.items()]
                self._wide_phis.extend(phi, inputs)

    def _receive(self, result: str, value: Reg, source: Block, tail: Block) -> str:
        """The register that stands for a PHI's result in `source`."""
        classes = self._registers.classes
        is_whole = value.is_virtual and not (value.sub or value.undef)
        fits = is_whole and self._function.machine.registers.is_subclass(classes[value.name], classes[result])
        # What the tail itself made on an earlier visit is about to be renamed, so it is pinned down by a copy.
        if fits and all(maker.block is not tail for maker in self._registers.defs(value.name)):
            return value.name
        received = self._registers.new_like(result)
        if value.undef:
            Builder(source).emit("IMPLICIT_DEF", received)
        else:
            Builder(source).emit("COPY", received, value.as_use())
        return received

    def _copy_body(self, tail: Block, source: Block, renaming: Renaming, keeps_numbers: bool) -> None:
        """Debug instruction numbers are unique, so only the copy that replaces the tail keeps them."""
        for inst in tail:
            if inst.is_phi:
                continue
            twin = inst.copy()
            if self._is_ssa:
                twin.operands = tuple(_renamed(operand, renaming) for operand in inst.operands)
            if keeps_numbers:
                twin.attributes = inst.attributes
            source.insert(twin, reads_live=not self._is_ssa)
            twin.bundled = inst.bundled
            if inst.info.is_call:
                self.copied_calls[twin] = self.copied_calls.get(inst, inst)

    def _finish(self, tail: Block, sources: list[Block]) -> None:
        changed = list(sources)
        if not tail.predecessors:
            changed.append(self._preceding[tail])
            if following := self._function.block_after(tail):
                self._preceding[following] = self._preceding[tail]
            self._wide_phis.forget_source(tail)
            self._function.remove_block(tail)
            self._log.count("removed-block")
        for block in changed:
            drop_needless_branches(block)


def _renamed(operand: _Operand, renaming: Renaming) -> _Operand:
    if isinstance(operand, Reg) and operand.is_virtual:
        return operand._replace(name=renaming.get(operand.name, operand.name), kill=False)
    return operand
