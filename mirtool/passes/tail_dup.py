"""`tail-dup`: copies a small block, the tail, into the blocks that jump to it, or bypasses one that only jumps.

Each path runs the same instructions as before, so the live-ins of every block stay true. In SSA form each copy gets
registers of its own, and the SSA updater joins them for the readers beyond. `_Driver` decides what is worth it,
`Limits` what is allowed, and `Editor` makes the change.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from mirtool.analysis.instructions import (
    append_jump,
    drop_needless_branches,
    exit_of,
    instruction_rules,
    is_direct_branch,
)
from mirtool.ir import Block, Builder, Function, Imm, Instruction, Operand, Property, Reg
from mirtool.ir.operands import McSymbol, without_target_flags
from mirtool.ir.phi_inputs import is_wide_phi
from mirtool.syntax.call_sites import copy_call_sites
from mirtool.transform.base import ALL_TABLES, Log, Pass, is_labelled
from mirtool.transform.ssa_updater import update_ssa

_ROUNDS = 4  # a copy can make another block a tail; a cycle of jumps could do so for ever
_ENTERED_SPECIALLY = ("landing-pad", "ehfunclet-entry", "ehscope-entry", "inlineasm-br-indirect-target")
_CONVERGENT_ASM = 32  # in the flags that follow the text of inline assembly

_Operand = TypeVar("_Operand", Reg, Operand)
Renaming = dict[str, str]  # a register that the tail defines -> the register for it in one copy
Inputs = Iterable[tuple[Reg, Block]]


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


def obstacle(function: Function) -> str | None:
    """Why the whole function has to stay as it is."""
    registers = function.registers
    if any(registers.defs(name) for name in registers.types) and not function.has(Property.SELECTED):
        return "its instructions are not selected yet"
    if any(word.startswith("bbsections") for block in function.blocks for word in block.attributes):
        return "its blocks are assigned to sections"
    if instruction_rules(function.machine).counts_on_distances(function):
        return "its branches may be a hazard's wait states"
    phis = [phi for block in function.blocks for phi in block.phis]
    if phis and not function.has(Property.SSA):
        return "it has PHIs but is not in SSA form"
    for phi in phis:
        if not phi.operands or {source for _, source in phi.incoming} != set(phi.block.predecessors):
            return f"a PHI in bb.{phi.block.number} does not list that block's predecessors"
    return None


class Limits:
    """What must not be duplicated, changed or removed."""

    def __init__(self, function: Function, wide_phis: WidePhis) -> None:
        self._function = function
        self._wide_phis = wide_phis
        self._provided: dict[tuple[Instruction, str], bool] = {}  # just after an instruction
        self._rules = instruction_rules(function.machine)
        self._in_tables = {number for table in function.jump_tables().values() for number in table}
        # The header names the blocks that get the prologue and the epilogue.
        header = function.header.text.replace(function.header.raw("jumpTable") or "", "")
        self._fixed = {int(number) for number in re.findall(r"%bb\.(\d{1,9})", re.sub("#.*", "", header))}
        # `asm goto` and hardware loops name blocks, and are no branches that could be changed.
        for inst in function.instructions():
            if not (inst.is_phi or inst.info.is_terminator) and (inst.targets or inst.opcode == "INLINEASM_BR"):
                self._fixed.update(block.number for block in (inst.block, *inst.targets))

    def must_stay(self, block: Block) -> bool:
        """Whether something other than a branch holds the block's address."""
        return block.is_address_taken or block.number in self._in_tables

    def may_change(self, source: Block) -> bool:
        """Whether the block's branches may be replaced."""
        return source.number not in self._fixed and exit_of(source) is not None

    def may_extend(self, source: Block, tail: Block) -> bool:
        if len(set(source.successors)) > 1 or not self.may_change(source):
            return False
        # A block may list a live-in that a predecessor never writes. The copy would read an undefined register.
        overlap = self._function.machine.registers.overlap
        code = (inst for inst in tail if not (inst.is_debug or inst.is_phi))
        read = {operand.name for inst in code for operand in inst.uses if operand.is_physical}
        needed = (name for name, _ in tail.liveins if any(overlap(name, other) for other in read))
        return all(self._provides(source, name) for name in needed)

    def may_copy(self, tail: Block) -> bool:
        if tail.number in self._fixed or tail in tail.successors:
            return False
        if any(map(_is_entered_specially, (tail, *tail.successors))) or not all(map(_is_duplicable, tail)):
            return False
        return not self._rules.has_lanes or self._is_safe_for_lanes(tail)

    def _is_safe_for_lanes(self, tail: Block) -> bool:
        """A new PHI would carry only the lanes that are active at its place, so none may be needed."""
        registers = self._function.registers
        for written in (operand for inst in tail for operand in inst.defs):
            if written.name in self._rules.lane_registers:
                return False
            if any(not reader.is_phi and reader.block is not tail for reader in registers.uses(written.name)):
                return False
            if any(source is not tail for source in self._wide_phis.sources_of(written.name)):
                return False
        return True

    def _provides(self, block: Block, register: str) -> bool:
        """Whether some part of a physical register has a value at the block's end.

        A block may take in one tail after another, so the search goes on from where the last one began.
        """
        table = self._function.machine.registers
        if table.is_reserved(register):
            return True
        start = None
        for inst in reversed(block):
            if start is None and not inst.info.is_terminator:
                start = inst
            answer = self._provided.get((inst, register))
            if answer is not None or (answer := _leaves_value(inst, register)) is not None:
                break
        else:
            answer = any(table.overlap(name, register) for name, _ in block.liveins)
        if start is not None:
            self._provided[start, register] = answer
        return answer


def _leaves_value(inst: Instruction, register: str) -> bool | None:
    """None if the instruction neither writes nor kills the register."""
    table = inst.block.function.machine.registers
    if written := [operand for operand in inst.defs if table.overlap(operand.name, register)]:
        return not all(operand.dead for operand in written)
    if any(operand.kill and table.units(register) <= table.units(operand.name) for operand in inst.uses):
        return False
    return None


def _is_entered_specially(block: Block) -> bool:
    return any(word in _ENTERED_SPECIALLY for word in block.attributes)


def _is_duplicable(inst: Instruction) -> bool:
    info = inst.info
    if info.is_opaque or info.is_not_duplicable or info.is_convergent or inst.opcode.startswith("SEH_"):
        return False
    if is_labelled(inst):
        return False
    if any(isinstance(without_target_flags(operand), McSymbol) for operand in inst.operands):
        return False
    if inst.opcode == "INLINEASM":
        return not any(not isinstance(flags, Imm) or flags.value & _CONVERGENT_ASM for flags in inst.operands[1:2])
    if not info.is_terminator or is_direct_branch(inst):
        return True
    leaves = info.is_indirect_branch or (info.is_return and not inst.block.successors)
    return leaves and not inst.in_bundle and not any(written.is_virtual for written in inst.defs)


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


class WidePhis:
    """Keeps the inputs of wide PHIs in tables while their edges change: each edit of a PHI costs its whole width.

    From its first change until `restore`, a wide PHI is hollow: it has one undefined input, from its own block.
    The SSA updater can read such a PHI, and never takes it for one that it may reuse.
    """

    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._inputs: dict[Instruction, dict[Block, Reg]] = {}
        self._edges: dict[str, dict[tuple[Instruction, Block], None]] = defaultdict(dict)  # by the value on them
        self._hollow: set[Instruction] = set()

    def sources_of(self, name: str) -> Iterator[Block]:
        """The predecessors from which any PHI, wide or not, takes the register."""
        for reader in self._registers.uses(name):
            if reader.is_phi and not self._is_wide(reader):
                yield from (source for value, source in reader.incoming if value.name == name)
        yield from (source for _, source in self._edges.get(name, ()))

    def value_from(self, phi: Instruction, source: Block) -> Reg:
        if self._is_wide(phi):
            return self._inputs[phi][source]
        return next(value for value, block in phi.incoming if block is source)

    def extend(self, phi: Instruction, inputs: Inputs) -> None:
        if self._is_wide(phi):
            self._show(phi, ())
            self._enter(phi, inputs)
        else:
            write_inputs(phi, [*phi.incoming, *inputs])

    def forget_source(self, source: Block) -> None:
        """For a block that is about to be removed."""
        for phi in (phi for successor in dict.fromkeys(source.successors) for phi in successor.phis):
            if phi in self._inputs:
                self._show(phi, ())
                del self._edges[self._inputs[phi].pop(source).name][phi, source]

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        """Meanwhile the wide PHIs have just the inputs that read the register, and these may be given other values."""
        for reader in self._registers.uses(name):
            if reader.is_phi:
                self._is_wide(reader)
        shown: dict[Instruction, list[tuple[Reg, Block]]] = defaultdict(list)
        for phi, source in self._edges.pop(name, ()):
            shown[phi].append((self._inputs[phi][source], source))
        for phi, inputs in shown.items():
            self._show(phi, inputs)
        yield
        for phi in shown:
            self._enter(phi, phi.incoming[1:])
            self._show(phi, ())

    def restore(self, phis: Iterable[Instruction] | None = None) -> None:
        """Make them ordinary PHIs again; by default all."""
        for phi in [phi for phi in (self._inputs if phis is None else phis) if phi in self._inputs]:
            inputs = self._inputs.pop(phi)
            for source, value in inputs.items():
                del self._edges[value.name][phi, source]
            if phi in self._hollow:
                self._hollow.remove(phi)
                write_inputs(phi, [(value._replace(kill=False), source) for source, value in inputs.items()])

    def _is_wide(self, phi: Instruction) -> bool:
        """One that is gets its table."""
        if phi not in self._inputs and is_wide_phi(phi):
            self._inputs[phi] = {}
            self._enter(phi, {source: (value, source) for value, source in phi.incoming}.values())
        return phi in self._inputs

    def _enter(self, phi: Instruction, inputs: Inputs) -> None:
        for value, source in inputs:
            self._inputs[phi][source] = value
            self._edges[value.name][phi, source] = None

    def _show(self, phi: Instruction, inputs: Inputs) -> None:
        self._hollow.add(phi)
        write_inputs(phi, [(Reg(phi.reg(0).name, undef=True), phi.block), *inputs])


def write_inputs(phi: Instruction, inputs: Inputs) -> None:
    phi.rewrite(operands=[phi.operands[0], *(operand for value, source in inputs for operand in (value, source.ref))])
