"""Sparse conditional propagation of bits over a whole function."""

from __future__ import annotations

from collections import Counter
from functools import reduce
from heapq import heappop, heappush

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.ir import Block, Function, Instruction, Reg, RegisterMask
from mirtool.semantics.value import ones

from .domain import Bit, Bits
from .queries import Known
from .transfer import Transfer

_CHANGES_BEFORE_WIDENING = 3
_MOST_CHANGES = 100  # only code that reads a register before writing it gets this far


class BitTracker:
    """A snapshot: it does not follow changes to the function.

    A reference names a register whose definition dominates that of the referring one, or a bit of the register itself,
    and it holds wherever the referring register can be read. Outside SSA only constant bits are followed.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._registers = function.registers
        self._state = Transfer(function, self._read)
        self._flag = self._state.flags_register or ""
        self._is_ssa = function.ssa_violation() is None
        self._values: dict[str, Bits] = {}
        self._cells: dict[str, tuple[Bit, ...]] = {}
        self._changes: Counter[str] = Counter()
        self._executable: set[Block] = set()
        self._edges: set[tuple[Block, Block]] = set()

        order = function.analysis(BlockOrder)
        blocks = sorted(order.position, key=order.position.__getitem__)
        self._in_cycle = _blocks_in_cycles(blocks)
        self._steps: list[Instruction | Block] = []  # a block stands for the choice of its successors
        for block in blocks:
            self._steps += [inst for inst in block if not inst.is_debug]
            self._steps.append(block)
        self._rank = {step: rank for rank, step in enumerate(self._steps)}
        self._flags: dict[Instruction, Bits | None] = {}  # by the instruction that writes it
        self._flag_writer: dict[Instruction, Instruction] = {}
        self._flag_readers: dict[Instruction, list[Instruction]] = {}
        self._work: list[int] = []
        self._waiting: set[int] = set()
        if blocks:
            self._reach(blocks[0])
            self._propagate()

    def cell(self, register: str) -> tuple[Bit, ...]:
        """The bits, lowest first. One that is not known refers to itself. Empty if the width is not known."""
        if register not in self._cells:
            self._cells[register] = self._value(register).cell()
        return self._cells[register]

    def known(self, register: str) -> Known:
        """The constant bits of the whole register."""
        value = self._value(register)
        return Known(value.bits, value.zeros, value.ones)

    def is_executable(self, block: Block) -> bool:
        return block in self._executable

    def is_edge_executable(self, source: Block, target: Block) -> bool:
        return (source, target) in self._edges

    def _value(self, register: str) -> Bits:
        value = self._values.get(register)
        return Bits(self._state.size(register)).held_in(register) if value is None else value

    def _read(self, name: str) -> Bits | None:
        if name == self._flag:
            writer = self._flag_writer.get(self._current)
            return None if writer is None else self._flags.get(writer)
        value = self._values.get(name)
        return value if value is None or self._is_ssa else Bits(value.bits, value.zeros, value.ones)

    # The work list, in reverse postorder

    def _schedule(self, step: Instruction | Block) -> None:
        rank = self._rank.get(step)
        if rank is not None and rank not in self._waiting:
            self._waiting.add(rank)
            heappush(self._work, rank)

    def _propagate(self) -> None:
        while self._work:
            rank = heappop(self._work)
            self._waiting.remove(rank)
            step = self._steps[rank]
            if isinstance(step, Block):
                self._leave(step)
            elif step.is_phi:
                self._visit_phi(step)
            else:
                self._visit(step)

    def _reach(self, block: Block) -> None:
        self._executable.add(block)
        writer = None
        for inst in block:
            self._schedule(inst)
            if self._flag and not inst.is_debug:
                flags = [reg for reg in inst.operands if type(reg) is Reg and reg.name == self._flag]
                if writer is not None and any(not reg.is_def for reg in flags):
                    self._flag_writer[inst] = writer
                    self._flag_readers.setdefault(writer, []).append(inst)
                if any(reg.is_def for reg in flags) or _may_clobber(inst, self._flag):
                    writer = inst
        self._schedule(block)

    def _visit(self, inst: Instruction) -> None:
        if inst.info.is_terminator:
            self._schedule(inst.block)
        tracked = [reg.name for reg in inst.defs if reg.is_virtual and self._state.is_tracked(reg.name)]
        if not tracked and inst not in self._flag_readers:
            return
        self._current = inst
        self._state.run(inst)
        written = self._state.written
        for name in tracked:
            value = written.get(name)
            self._update(name, Bits(self._state.size(name)) if value is None else self._lasting(name, value))
        if inst in self._flag_readers:
            self._flags[inst] = written.get(self._flag)
            for reader in self._flag_readers[inst]:
                self._schedule(reader)

    def _visit_phi(self, phi: Instruction) -> None:
        name, block = phi.reg(0).name, phi.block
        if not self._state.is_tracked(name):
            return
        inputs = [self._state.incoming(phi, reg) for reg, source in phi.incoming if (source, block) in self._edges]
        value = reduce(Bits.meet, inputs) if inputs else Bits(self._state.size(name))
        value = self._lasting(name, value.referring_to(lambda source: self._passes_phi(source, phi)))
        old = self._values.get(name)
        if old is not None:
            value = old.meet(value)
            if self._changes[name] >= _CHANGES_BEFORE_WIDENING:
                value = _widened(old, value)
        self._update(name, value)

    def _update(self, name: str, value: Bits) -> None:
        if self._changes[name] > _MOST_CHANGES:
            value = Bits(value.bits)
        value, old = value.held_in(name), self._values.get(name)
        if old is None or not old.says_the_same(value):
            self._values[name] = value
            self._changes[name] += 1
            for user in self._registers.uses(name):
                if user.block in self._executable:
                    self._schedule(user)

    # Which references hold

    def _home(self, register: str) -> Block:
        return next(iter(self._registers.defs(register))).block

    def _passes_phi(self, source: str, phi: Instruction) -> bool:
        """A register of the PHI's own block, or of a later one, would be that of an earlier iteration."""
        home = self._home(source)
        if home is phi.block or not self._function.analysis(Dominators).dominates(home, phi.block):
            return False
        # Lanes leave a loop one by one, and such a PHI is what keeps each one's value.
        return not (home in self._in_cycle and self._state.is_per_lane(phi.reg(0).name))

    def _lasting(self, name: str, value: Bits) -> Bits:
        """A lane that has left a loop keeps its own registers, while the wave goes on changing the shared ones."""
        state = self._state
        if not (state.wave_size and value.links):
            return value
        if not state.is_per_lane(name):
            return value.referring_to(lambda source: not state.is_per_lane(source))
        return value.referring_to(
            lambda source: (
                (state.is_per_lane(source) and source not in state.whole_wave)
                or self._home(source) not in self._in_cycle
            )
        )

    # Edges

    def _leave(self, block: Block) -> None:
        dead = self._dead_successors(block) if len(block.successors) > 1 else set()
        for successor in block.successors:
            if successor not in dead and (block, successor) not in self._edges:
                self._edges.add((block, successor))
                if successor not in self._executable:
                    self._reach(successor)
                for phi in successor.phis:
                    self._schedule(phi)

    def _dead_successors(self, block: Block) -> set[Block]:
        """Those that only a branch that is never taken leads to. Any other successor may be reached somehow."""
        following = self._function.block_after(block)
        taken: set[Block | None] = set()
        passed_over: set[Block | None] = set()
        has_left = False
        for inst in block.terminators:
            if has_left:
                passed_over.update(inst.targets)
                continue
            self._current = inst
            if not self._state.run(inst):
                return set()
            taken.update(set(inst.targets) - {target for target, _ in self._state.branches})
            for target, condition in self._state.branches:
                (passed_over if has_left or condition.zeros else taken).add(target)
                has_left = has_left or bool(condition.ones)
        (passed_over if has_left else taken).add(following)
        dead = passed_over - taken
        return {target for target in dead if target and not (target.is_landing_pad or target.is_address_taken)}


def _may_clobber(inst: Instruction, flag: str) -> bool:
    info = inst.info
    if info.is_opaque or info.is_call or flag in info.implicit_defs or inst.opcode.startswith(("INLINEASM", "G_")):
        return True
    return any(type(operand) is RegisterMask for operand in inst.operands)


def _widened(old: Bits, new: Bits) -> Bits:
    """A counter loses one bit in each round. Give up those up to the next usual width at once."""
    lost = ((old.zeros | old.ones) & ~(new.zeros | new.ones)).bit_length()
    if not lost:
        return new
    width = max(8, 1 << (lost - 1).bit_length())
    return new.keeping(~(ones(width) ^ ones(lost)))


def _blocks_in_cycles(blocks: list[Block]) -> set[Block]:
    """Every block that an edge jumps back over, in reverse postorder. That covers irreducible cycles too."""
    position = {block: index for index, block in enumerate(blocks)}
    found, earliest = set(), len(blocks)
    for block in reversed(blocks):
        earliest = min([earliest, *(position[successor] for successor in block.successors)])
        if earliest <= position[block]:
            found.add(block)
    return found
