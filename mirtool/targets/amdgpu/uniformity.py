"""Which registers of a GPU function's generic MIR hold one value in all the active lanes.

A value diverges if it comes from a lane's own state, from a divergent value, from a PHI where lanes that a divergent
branch parted meet again, or from inside a loop that lanes leave at different times.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from mirtool.analysis.control_flow import BlockOrder, Dominators, Loop, Loops
from mirtool.ir import Block, Function, Instruction, Pointer, Reg, Scalar
from mirtool.targets.amdgpu.intrinsics import Result, signature_of
from mirtool.targets.amdgpu.legality import register_files
from mirtool.targets.amdgpu.wave import control_masks

_MASKED_BRANCHES = ("SI_IF", "SI_ELSE", "SI_LOOP")
_PER_LANE_MEMORY = (Pointer(0), Pointer(5))  # private memory, and flat addresses, which may point into it
_MOST_VISITS = 8  # to one block by exact walks, which would be quadratic where many regions overlap


class _Flood(NamedTuple):
    """All joins from a block up to `end` are found, for paths that parted at the position `parting` or earlier."""

    parting: int
    end: Block
    leaves: bool


class Uniformity:
    """Needs SSA form. Where it cannot tell, a value is divergent."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._order = function.analysis(BlockOrder)
        self._loops = function.analysis(Loops)
        self.masks = _wave_masks(function)
        self.divergent: set[str] = set()
        self.late_uses: dict[str, dict[Instruction, None]] = defaultdict(dict)
        """For a register, its readers beyond a divergent loop: each lane must see the value of its own last round."""

        self._waiting: list[str] = []
        self._branches: list[tuple[int, Block]] = []  # a heap that gives the innermost first
        self._infected: set[Instruction] = set()
        self._parted: set[Block | Loop] = set()
        self._meeting: dict[Block, Block] = {}  # the end of the closed region that a divergent branch opens
        self._joins: set[Block] = set()
        self._visits: Counter[Block] = Counter()
        self._floods: dict[tuple[Loop | None, Block], _Flood] = {}
        self._exits: dict[Loop, dict[Block, None]] = defaultdict(dict)
        self._escapes: dict[Loop, list[tuple[str, Instruction]]] = defaultdict(list)
        self._is_irreducible = False
        self._survey()
        self._solve()
        self._within_divergent: set[Loop] = set()
        for loop in reversed(self._loops.loops):
            if loop in self._parted or loop.parent in self._within_divergent:
                self._within_divergent.add(loop)

    def is_in_divergent_loop(self, block: Block) -> bool:
        return self._loops.innermost(block) in self._within_divergent or (self._is_irreducible and bool(self._joins))

    def _survey(self) -> None:
        position, registers = self._order.position, self._function.registers
        for block in self._order.blocks:
            for successor in block.successors:
                if position[successor] <= position[block] and not self._loops.is_back_edge(block, successor):
                    self._is_irreducible = True
                for loop in self._loops_left(block, successor):
                    self._exits[loop][successor] = None
        for inst in self._function.instructions():
            if inst.opcode in _MASKED_BRANCHES:
                self._add_branch(inst.block)
            for written in inst.defs:
                if written.is_virtual and self._starts_divergent(inst, written.name):
                    self._mark(written.name)
                if written.is_virtual and self._loops.innermost(inst.block):
                    for user in registers.uses(written.name):
                        for loop in self._loops_left(inst.block, user.block):
                            self._escapes[loop].append((written.name, user))

    def _loops_left(self, source: Block, target: Block) -> list[Loop]:
        left, loop = [], self._loops.innermost(source)
        while loop is not None and not self._loops.contains(loop, target):
            left.append(loop)
            loop = loop.parent
        return left

    def _starts_divergent(self, inst: Instruction, name: str) -> bool:
        function, types = self._function, self._function.registers.types
        is_boolean = types.get(name) == Scalar(1)
        if inst.is_phi:
            return inst.opcode == "PHI" and is_boolean
        if inst.opcode == "COPY":
            physical = [use for use in inst.uses if use.is_physical]
            return any(is_boolean or use.implicit or register_files(function, use.name) != {"sgpr"} for use in physical)
        if not inst.opcode.startswith("G_"):
            return is_boolean or register_files(function, name) != {"sgpr"}
        if intrinsic := inst.intrinsic:
            signature = signature_of(intrinsic)
            return signature is None or signature.result is Result.PER_LANE
        if inst.opcode in ("G_LOAD", "G_ZEXTLOAD", "G_SEXTLOAD"):
            return any(types.get(use.name) in _PER_LANE_MEMORY for use in inst.uses)
        return inst.info.is_opaque or inst.info.may_store or inst.opcode == "G_AMDGPU_WHOLE_WAVE_FUNC_SETUP"

    def _solve(self) -> None:
        while self._waiting or self._branches:
            if self._waiting:
                for user in self._function.registers.uses(self._waiting.pop()):
                    self._infect(user)
            elif self._is_irreducible:
                self._branches.clear()
                self._assume_the_worst()
            else:
                block = heapq.heappop(self._branches)[1]
                self._follow_branch(block)

    def _mark(self, name: str) -> None:
        if name not in self.divergent and name not in self.masks:
            self.divergent.add(name)
            self._waiting.append(name)

    def _infect(self, inst: Instruction) -> None:
        """One of the instruction's operands is divergent."""
        if inst in self._infected:
            return
        self._infected.add(inst)
        if inst.info.is_branch:
            self._add_branch(inst.block)
        elif inst.opcode.startswith("G_") or inst.opcode in ("COPY", "PHI"):
            signature = signature_of(inst.intrinsic)
            if signature is None or signature.result is not Result.SCALAR:
                for written in inst.defs:
                    self._mark(written.name)

    def _add_branch(self, block: Block) -> None:
        if block not in self._parted and self._order.is_reachable(block):
            self._parted.add(block)
            heapq.heappush(self._branches, (-self._order.position[block], block))

    def _join(self, block: Block) -> None:
        if block not in self._joins:
            self._joins.add(block)
            for phi in block.phis:
                if len({use.name for use in phi.uses}) > 1:
                    self._infect(phi)

    def _read_late(self, name: str, user: Instruction) -> None:
        maker = self._function.registers.definition(name)
        if name not in self.masks and not (maker and is_invariant(maker)):
            self.late_uses[name][user] = None
            self._infect(user)

    def _follow_branch(self, block: Block) -> None:
        loop = self._loops.innermost(block)
        splits_loop = self._follow_paths(block.successors, loop, block)
        while splits_loop and loop is not None and loop not in self._parted:
            self._parted.add(loop)
            for name, user in self._escapes[loop]:
                self._read_late(name, user)
            for target in [*self._exits[loop], *[loop.header] * (len(loop.latches) > 1)]:
                self._join(target)
            splits_loop = len(self._exits[loop]) > 1 and self._follow_paths(list(self._exits[loop]), loop.parent)
            loop = loop.parent

    def _follow_paths(self, starts: list[Block], loop: Loop | None, branch: Block | None = None) -> bool:
        """Find the joins of paths that part within `loop`. True if one ends its round before they have all met.

        Each block is labelled with the last start or join that all paths to it pass. Two labels make a join.
        """
        position = self._order.position
        labels: dict[Block, Block] = {}
        pending: list[tuple[int, Block]] = []
        passed: list[Block] = []
        leaves = False

        def reach(target: Block, label: Block) -> None:
            nonlocal leaves
            if self._ends_round(loop, target):
                leaves = True
            elif target not in labels:
                labels[target] = label
                heapq.heappush(pending, (position[target], target))
            elif labels[target] is not label:
                labels[target] = target
                self._join(target)

        for start in starts:
            reach(start, start)
        while len(pending) > 1:
            block = heapq.heappop(pending)[1]
            self._visits[block] += 1
            if self._visits[block] > _MOST_VISITS:
                return self._flood(starts, loop, position[branch] if branch else max(map(position.__getitem__, starts)))
            passed.append(block)
            for target in self._onward(block, loop):
                reach(target, labels[block])
        if branch and pending and not leaves and self._is_closed(branch, passed, pending[0][1]):
            self._meeting[branch] = pending[0][1]
        return leaves

    def _flood(self, starts: list[Block], loop: Loop | None, parting: int) -> bool:
        """Like `_follow_paths`, but with no labels, so that it can skip what an earlier flood has covered.

        Any meeting counts whose dominator is no later than the parting. That is too many only if a path enters from
        the side, and no divergent branch sent it.
        """
        position, dominator = self._order.position, self._function.analysis(Dominators).parent
        reached: set[Block] = set()
        pending: list[tuple[int, Block]] = []
        passed: list[Block] = []
        targets, leaves = starts, False
        while True:
            for target in targets:
                if self._ends_round(loop, target):
                    leaves = True
                elif target not in reached:
                    reached.add(target)
                    heapq.heappush(pending, (position[target], target))
                    if (
                        target not in self._joins
                        and position[dominator[target]] <= parting
                        and self._is_meeting(target)
                    ):
                        self._join(target)
            if len(pending) <= 1:
                break
            passed.append(block := heapq.heappop(pending)[1])
            earlier = self._floods.get((loop, block))
            if earlier is not None and earlier.parting >= parting:
                targets, leaves = [earlier.end], leaves or earlier.leaves
            else:
                targets = self._onward(block, loop)
        for block in passed:
            self._floods[loop, block] = _Flood(parting, pending[0][1], leaves)
        return leaves

    def _onward(self, block: Block, loop: Loop | None) -> list[Block]:
        """Where paths go on: past a closed region, and never round a loop inside `loop`."""
        position = self._order.position
        targets = [self._meeting[block]] if block in self._meeting else block.successors
        return [target for target in targets if position[target] > position[block] or self._ends_round(loop, target)]

    def _ends_round(self, loop: Loop | None, target: Block) -> bool:
        return loop is not None and (target is loop.header or not self._loops.contains(loop, target))

    def _is_meeting(self, block: Block) -> bool:
        position = self._order.position
        return sum(position.get(source, len(position)) < position[block] for source in block.predecessors) > 1

    def _is_closed(self, branch: Block, inside: list[Block], end: Block) -> bool:
        """Whether paths enter the region only at `branch` and go on only from `end`, so that others may skip it.

        The end itself may be shared, as it is by the tests of a switch. A block inside that returns may not.
        """
        if self._loops.innermost(end) is not self._loops.innermost(branch):
            return False
        dominates = self._function.analysis(Dominators).dominates
        if all(dominates(branch, block) for block in inside):
            return True
        return dominates(branch, end) and all(block.successors for block in inside)

    def _assume_the_worst(self) -> None:
        """A cycle with two entries has no rounds to reason about: lanes may part and meet at every edge."""
        if self._joins:
            return
        for block in self._order.blocks:
            self._join(block)
            for inst in block:
                for written in inst.defs:
                    for user in self._function.registers.uses(written.name):
                        if user.block is not block:
                            self._read_late(written.name, user)


def is_invariant(inst: Instruction) -> bool:
    """Whether it gives the same value each time, as a constant or an address does."""
    return not (inst.uses or inst.info.has_side_effects or inst.info.may_load or inst.info.is_convergent)


def _wave_masks(function: Function) -> set[str]:
    """The masks of structured control flow. They belong to the wave, whichever lanes are active."""
    registers = function.registers
    found = control_masks(function)
    waiting = [
        operand.name
        for block in function.blocks
        for inst in block.terminators
        if inst.opcode in _MASKED_BRANCHES
        for operand in inst.explicit_operands
        if isinstance(operand, Reg) and registers.types.get(operand.name) != Scalar(1)
    ]
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            maker = registers.definition(name)
            if maker is not None and (maker.is_phi or maker.opcode == "COPY"):
                waiting += [use.name for use in maker.uses]
    return found
