"""`phi-elim`: replaces PHIs by copies.

Each PHI gets a carrier, a new register that every predecessor writes at its end and that the PHI's block reads at
its start. Nothing else touches a carrier, so the PHIs of a block act at once, and a copy on an edge that is not
taken does no harm. The register coalescer removes the copies that were not needed.
"""

from __future__ import annotations

from collections import defaultdict

from mirtool.analysis.control_flow import Loops
from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.ir import Block, BlockRef, Function, Instruction, Operand, Property, Reg, describe
from mirtool.transform.base import ALL_TABLES, Log, Pass
from mirtool.transform.edges import can_split_edge, is_side_entry, split_edge
from mirtool.transform.leave_ssa import leave_ssa

_UNDEFINED = ("IMPLICIT_DEF", "G_IMPLICIT_DEF")
_LABELS = ("EH_LABEL", "GC_LABEL", "ANNOTATION_LABEL", "CFI_INSTRUCTION")


class PhiElim(Pass):
    """Replace PHIs by copies, and so leave SSA form."""

    name = "phi-elim"
    llc_places = ("before phi-node-elimination",)
    targets = ALL_TABLES
    rules = ("split-edge", "unused-phi")

    def run(self, function: Function, log: Log) -> None:
        phis = {block: found for block in function.blocks if (found := block.phis)}
        if phis:
            _Elimination(function, log, self.disabled).run(phis)
        leave_ssa(function)
        function.set(Property.NO_PHIS, True)


# What one predecessor owes to one PHI: the PHI, its carrier, and the value. None is any value.
_Transfer = tuple[Instruction, str, Reg | None]


class _Elimination:
    def __init__(self, function: Function, log: Log, disabled: frozenset[str]) -> None:
        self._function = function
        self._registers = function.registers
        self._rules = instruction_rules(function.machine)
        self._log = log
        self._disabled = disabled
        self._transfers: dict[Block, list[_Transfer]] = defaultdict(list)
        self._liveness: VirtualLiveness | None = None
        self._copy = describe(function.machine, "COPY", (Reg("%0", is_def=True), Reg("%0")))

    def run(self, phis: dict[Block, list[Instruction]]) -> None:
        every_phi = [phi for found in phis.values() for phi in found]
        for phi in every_phi:
            _check_shape(phi)
        if "unused-phi" not in self._disabled and self._erase_unused(every_phi):
            phis = {block: found for block in phis if (found := block.phis)}
        # With lanes, a block on an edge would run under the wrong mask, and no two-address choice hangs on a kill.
        if not self._rules.has_lanes:
            names = {value.name: None for found in phis.values() for phi in found for value in phi.uses}
            self._liveness = VirtualLiveness(self._function, names)
            if "split-edge" not in self._disabled and self._split_edges(phis, self._liveness):
                self._liveness = VirtualLiveness(self._function, names)
        for block, found in phis.items():
            self._receive(block, found)
        for block, transfers in self._transfers.items():
            self._send(block, transfers)
        for block in {phi.block: None for phi in every_phi if phi.opcode == "G_PHI"}:
            _drop_false_edges(block)

    def _erase_unused(self, phis: list[Instruction]) -> bool:
        """Erase the PHIs that nothing reads, and those that only they read. True if there were any."""
        erased = 0
        pending = [phi for phi in phis if not self._registers.uses(phi.reg(0).name)]
        while pending:
            phi = pending.pop()
            if phi.placed and not self._registers.uses(phi.reg(0).name):
                phi.erase()
                erased += 1
                pending += [maker for value in phi.uses for maker in self._registers.defs(value.name) if maker.is_phi]
        if erased:
            self._log.count("unused-phi", erased)
        return bool(erased)

    def _split_edges(self, phis: dict[Block, list[Instruction]], liveness: VirtualLiveness) -> bool:
        """Give a copy a block of its own where its source lives on along another edge, so that the two can merge.

        True if there was such an edge.
        """
        loops = self._function.analysis(Loops)
        edges: dict[tuple[Block, Block], None] = {}
        for target, found in phis.items():
            for value, source in (pair for phi in found for pair in phi.incoming):
                if len(source.successors) < 2 or loops.is_back_edge(source, target):
                    continue
                if self._defined(value) is None or not liveness.is_live_out(value.name, source):
                    continue
                # A source that the target needs too is copied either way, but better outside a loop.
                if not liveness.is_live_in(value.name, target) or loops.is_exit(source, target):
                    edges[source, target] = None
        middles: dict[Block, dict[Operand, Operand]] = defaultdict(dict)
        for source, target in edges:
            if can_split_edge(source, target):
                middles[target][source.ref] = split_edge(source, target).ref
                self._log.count("split-edge")
        for target, renamed in middles.items():
            for phi in phis[target]:
                phi.rewrite(operands=[renamed.get(operand, operand) for operand in phi.operands])
        return bool(middles)

    def _receive(self, block: Block, phis: list[Instruction]) -> None:
        """Replace a block's PHIs by reads of their carriers, and note what each predecessor must write."""
        top = phis[-1].next
        while top is not None and top.opcode in _LABELS:
            top = top.next
        prologue = _span(top, self._rules.prologue_end(block))
        after_prologue = prologue[-1].next if prologue else top
        early_reads = {operand.name for inst in prologue for operand in inst.uses}
        # A mask that a terminator reads comes first, so that `lower-cf` can switch lanes on before the other copies.
        masks = {operand.name for inst in block.terminators for operand in inst.uses} if self._rules.has_lanes else ()
        results = [(phi, phi.reg(0).name) for phi in phis]
        for phi, result in sorted(results, key=lambda pair: pair[1] not in masks) if masks else results:
            carrier = self._carry(phi, result)
            is_early = result in early_reads
            # An early copy misses the lanes that the prologue switches on, so a vector is copied again.
            is_late = not is_early or self._rules.is_per_lane(self._function, result)
            if is_early:
                self._place(phi, result, Reg(carrier, kill=not is_late) if carrier else None, block, top)
            if is_late:
                self._place(phi, result, Reg(carrier, kill=True) if carrier else None, block, after_prologue)
        for phi in phis:
            phi.erase()
        self._log.count("phi", len(phis))

    def _carry(self, phi: Instruction, result: str) -> str | None:
        """Make the PHI's carrier; None if no edge brings a value."""
        values: dict[int, Reg | None] = {}  # a predecessor that is listed twice is copied for once
        operands = phi.operands
        for position in range(1, len(operands), 2):
            value, source = operands[position], operands[position + 1]
            assert type(value) is Reg and type(source) is BlockRef
            values[source.number] = values.get(source.number) or self._defined(value)
        if not any(values.values()):
            return None
        carrier = self._registers.new_like(result)
        for number, defined in values.items():
            self._transfers[self._function.block(number)].append((phi, carrier, defined))
        return carrier

    def _defined(self, value: Reg) -> Reg | None:
        definition = self._registers.definition(value.name)
        if value.undef or (definition is not None and definition.opcode in _UNDEFINED):
            return None
        return Reg(value.name, value.sub) if value.kill else value

    def _send(self, block: Block, transfers: list[_Transfer]) -> None:
        """Write the carriers at the end of a predecessor."""
        terminators = block.terminators
        end = block.first_terminator
        written_late = {operand.name: inst for inst in terminators for operand in inst.defs}
        midway = {target for target in {phi.block for phi, _, _ in transfers} if is_side_entry(target)}
        last_reads = () if midway else self._last_reads(block, transfers, terminators)
        for transfer in transfers:
            phi, carrier, value = transfer
            if value is not None and value.name in written_late:
                self._place_among_terminators(transfer, value, written_late[value.name])
            elif phi.block in midway:
                self._place(phi, carrier, value, block, self._before_leaving(block, phi.block, value))
            elif value is not None and carrier in last_reads:
                self._place(phi, carrier, value._replace(kill=True), block, end)
            else:
                self._place(phi, carrier, value, block, end)

    def _last_reads(self, block: Block, transfers: list[_Transfer], terminators: list[Instruction]) -> set[str]:
        """The carriers whose copy is the last use of its source."""
        if self._liveness is None:
            return set()
        last = {value.name: carrier for _, carrier, value in transfers if value is not None and value.is_virtual}
        for inst in terminators:
            for operand in inst.uses:
                last.pop(operand.name, None)
        return {carrier for name, carrier in last.items() if not self._liveness.is_live_out(name, block)}

    def _before_leaving(self, block: Block, target: Block, value: Reg | None) -> Instruction | None:
        """The place before the call or `asm goto` that leaves for `target`, or after it if it makes the value."""
        makers = self._registers.defs(value.name) if value else ()
        for inst in reversed(block):
            if inst in makers:
                return inst.next
            if inst.opcode == "INLINEASM_BR" or (inst.info.is_call and target.is_landing_pad):
                return inst
        return block.first_terminator

    def _place_among_terminators(self, transfer: _Transfer, value: Reg, maker: Instruction) -> None:
        phi, carrier, _ = transfer
        opcode = self._rules.terminator_copy(self._function, carrier)
        if opcode is None:
            raise phi.error(f"cannot copy {value.name} for this PHI: the terminator {maker.opcode} defines it")
        operands = (Reg(carrier, is_def=True), value, Reg(self._rules.lane_registers[0], implicit=True))
        copy = Instruction(opcode, operands, describe(self._function.machine, opcode, operands))
        maker.block.insert(copy, maker.next, reads_live=True)

    def _place(self, phi: Instruction, result: str, value: Reg | None, block: Block, at: Instruction | None) -> None:
        written = Reg(result, None, True)
        if value is None:
            opcode = "G_IMPLICIT_DEF" if phi.opcode == "G_PHI" else "IMPLICIT_DEF"
            inst = Instruction(opcode, (written,), describe(self._function.machine, opcode, (written,)))
        else:
            inst = Instruction("COPY", (written, value), self._copy)
        if phi.attributes and result == phi.reg(0).name:
            inst.attributes = tuple(pair for pair in phi.attributes if pair[0] == "debug-location")
        inst.line = phi.line
        block.insert(inst, at, reads_live=True)


def _check_shape(phi: Instruction) -> None:
    operands = phi.operands
    result = operands[0] if operands else None
    if not (type(result) is Reg and result.is_def and result.is_virtual and result.sub is None):
        raise phi.error("a PHI must define a whole virtual register")
    if len(operands) % 2 == 0:
        raise phi.error("a PHI must list pairs of a register and a block")
    for position in range(1, len(operands), 2):
        value = operands[position]
        if type(value) is not Reg or value.is_def or type(operands[position + 1]) is not BlockRef:
            raise phi.error("a PHI must list pairs of a register and a block")


def _drop_false_edges(block: Block) -> None:
    """Where a block lists no successors, LLVM takes those that its G_PHIs name for some."""
    if "successors" not in block.stale and not any(line.kind == "successors" for line in block.heading):
        block.set_successors(block.implied_successors())


def _span(first: Instruction | None, last: Instruction | None) -> list[Instruction]:
    """The instructions from `first` to `last`, both included; none if there is no `last`."""
    found = []
    while first is not None and last is not None and first is not last.next:
        found.append(first)
        first = first.next
    return found
