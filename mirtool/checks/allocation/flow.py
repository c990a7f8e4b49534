"""Carries each use's demand backwards along every path, until a definition meets it or fails to."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import chain
from typing import NamedTuple

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.ir import Block, Instruction, Reg, RegisterMask

from .alignment import Pair, register_pairs
from .blame import blame
from .demands import NEW, OLD, Demand, Demands, Result, Unmet, Use
from .moves import Side, Undefined, Write, fill
from .shortcuts import Shortcuts
from .storage import ALL_BITS, Span, paired, preserved_bits

Wanted = dict[Demand, Use]


class _Step(NamedTuple):
    pair: Pair
    old_writes: list[Write]
    new_writes: list[Write]


class Flow:
    """Demands do not depend on one another, so each passes through a block once, however often the block is visited."""

    def __init__(self, before: Side, after: Side, pairs: dict[Block, list[Pair]]) -> None:
        self._before, self._after = before, after
        self._order = before.function.analysis(BlockOrder)
        self._physical = self._physical_stores()
        self._clobbers: dict[RegisterMask, list[Write]] = {}
        self._steps = {block: [self._step(pair) for pair in pairs[block]] for block in self._order.blocks}
        self._written = {block: _stores_written(steps, self._delivered(block)) for block, steps in self._steps.items()}
        self._exits = {block: self._exits_of(block) for block in self._order.blocks}
        self._first_exit = {block: min(chain(*exits.values()), default=0) for block, exits in self._exits.items()}
        self._homes = self._only_writers(0), self._only_writers(1)
        self._dominates = before.function.analysis(Dominators).dominates
        self._shortcuts = Shortcuts(before.function, self._written)
        self._unmet: list[Unmet] = []

    def check(self) -> None:
        self._solve(takes_shortcuts=True)
        if self._unmet:
            # Several uses may share a fault. The one to blame must not depend on which demands could skip ahead.
            first, self._unmet = self._unmet, []
            self._solve(takes_shortcuts=False)
            raise blame(self._before.function, self._unmet + first)

    def _solve(self, takes_shortcuts: bool) -> None:
        blocks, position = self._order.blocks, self._order.position
        pending: dict[Block, dict[int, Wanted]] = {block: {} for block in blocks}
        known: dict[Block, set[Demand]] = {}
        queue = sorted(-number for number in range(len(blocks)))
        while queue:
            block = blocks[-heappop(queue)]
            wanted = self._through(block, pending.pop(block), with_uses=block not in known)
            seen = known.setdefault(block, set())
            fresh = {demand: use for demand, use in wanted.items() if demand not in seen}
            seen.update(fresh)
            if block is blocks[0]:
                self._unmet += _unmet_at_entry(fresh)
            for source, number, demands in self._handed_back(block, fresh, takes_shortcuts):
                if source not in pending:
                    pending[source] = {}
                    heappush(queue, -position[source])
                pending[source].setdefault(number, {}).update(demands)

    def _handed_back(self, block: Block, wanted: Wanted, takes_shortcuts: bool) -> Iterator[tuple[Block, int, Wanted]]:
        """The blocks that owe what the start of `block` wants, each with the step below which it is due."""
        near: Wanted = {}
        for demand, use in wanted.items():
            # If one dominator alone writes both stores, no block on the way there can affect the demand.
            home = self._homes[0].get(demand.old)
            if home and home is self._homes[1].get(demand.new) and home is not block and self._dominates(home, block):
                yield home, self._first_exit[home], {demand: use}
            elif takes_shortcuts and (above := self._shortcuts.furthest(block, demand)) is not block:
                yield above, self._first_exit[above], {demand: use}
            else:
                near[demand] = use
        for source in block.predecessors if near else ():
            if source in self._order.position:
                yield from ((source, number, near) for number in self._exits[source][block])

    def _only_writers(self, side: int) -> dict[Hashable, Block | None]:
        """For each store of a side, the one block that writes it, if that block does so before all its exits."""
        homes: dict[Hashable, Block | None] = {}
        for block, written in self._written.items():
            late = _stores_written(self._steps[block][self._first_exit[block] + 1 :], [])[side]
            homes.update({store: None if store in homes or store in late else block for store in written[side]})
        return homes

    def _through(self, block: Block, arriving: dict[int, Wanted], with_uses: bool) -> Wanted:
        """What the start of the block owes for the demands that arrive below its steps."""
        demands, untouched = Demands(self._unmet), {}
        steps, (old_stores, new_stores) = self._steps[block], self._written[block]
        for number in reversed(range(len(steps))):
            for demand, use in arriving.get(number, {}).items():
                if demand.old in old_stores or demand.new in new_stores:
                    demands.add(demand, use)
                else:
                    untouched[demand] = use
            if not (demands.uses or with_uses):
                continue
            pair, old_writes, new_writes = steps[number]
            demands.step_over_pair(old_writes, new_writes, pair.old, pair.new)
            if with_uses and pair.old and pair.new:
                self._demand_operands(demands, pair.old, pair.new)
            for side, moves in ((OLD, pair.old_moves), (NEW, pair.new_moves)):
                for writes in reversed(moves):
                    demands.step_over_move(side, writes)
        if block.is_landing_pad:
            delivered = self._delivered(block)
            demands.step_over_pair(delivered, delivered, None, None)
        return untouched | demands.uses

    def _demand_operands(self, demands: Demands, old: Instruction, new: Instruction) -> None:
        reads = [(was, now) for _, was, now in register_pairs(old, new) if not (was.is_def or was.undef)]
        for was, now in reads:
            is_split = any(
                (one.name, one.sub) == (was.name, was.sub) and other.name != now.name for one, other in reads
            )
            use = Use(old, new, was, now, str(was.as_use()), is_split)
            spans = (Span(Undefined(new), 0, ALL_BITS),) if now.undef else self._after.spans(now)
            for one, other in paired(self._before.spans(was), spans):
                demands.add(Demand(one.store, one.low, other.store, other.low, one.bits), use)

    def _step(self, pair: Pair) -> _Step:
        old, new = pair.old, pair.new
        if old is None or new is None:
            return _Step(pair, [], [])
        results = [(position, was, now) for position, was, now in register_pairs(old, new) if was.is_def]
        old_writes = [write for at, was, _ in results for write in fill(self._before.written(was), Result(at))]
        old_writes += [write for _, was, _ in results for write in self._before.define(old, was, Undefined(old))]
        new_writes = [write for at, _, now in results for write in fill(self._after.written(now), Result(at))]
        for extra in new.operands[len(old.operands) :]:
            # One around a result only tells liveness of a partial write.
            if isinstance(extra, Reg) and extra.is_def and not self._overlaps(extra, [now for _, _, now in results]):
                new_writes += self._after.define(new, extra, Undefined(new))
        clobbers = [write for mask in old.operands if isinstance(mask, RegisterMask) for write in self._clobbered(mask)]
        return _Step(pair, old_writes + clobbers, new_writes + clobbers)

    def _overlaps(self, reg: Reg, others: list[Reg]) -> bool:
        return any(self._after.table.overlap(reg.name, other.name) for other in others)

    def _clobbered(self, mask: RegisterMask) -> list[Write]:
        if mask not in self._clobbers:
            kept = preserved_bits(self._before.machine, mask)
            lost = (Span(store, kept.get(store, 0), ALL_BITS) for store in self._physical)
            self._clobbers[mask] = [Write(span, Result(span.store), span.low) for span in lost]
        return self._clobbers[mask]

    def _delivered(self, block: Block) -> list[Write]:
        """The unwinder writes the registers that are live into the original's landing pad."""
        names = [livein.register for livein in block.liveins if block.is_landing_pad]
        return [write for name in names for write in fill(self._before.written(Reg(name)), Result(name))]

    def _physical_stores(self) -> list[Hashable]:
        names = {
            operand.name: None
            for side in (self._before, self._after)
            for inst in side.function.instructions()
            for operand in inst.operands
            if isinstance(operand, Reg) and operand.is_physical
        }
        stores = (span.store for name in names for span in self._after.spans(Reg(name)))
        return list(dict.fromkeys(store for store in stores if isinstance(store, frozenset)))

    def _exits_of(self, block: Block) -> dict[Block, list[int]]:
        """For each successor, the steps after which control may leave for it. A later spill is too late."""
        steps = self._steps[block]
        code = [(number, step.pair.old) for number, step in enumerate(steps) if step.pair.old]
        end, last_call = len(steps) - 1, [number for number, inst in code if inst.info.is_call][-1:]
        exits: dict[Block, list[int]] = {successor: [] for successor in block.successors}
        for number, inst in code:
            for target in inst.targets if inst.info.is_terminator or inst.opcode == "INLINEASM_BR" else ():
                exits.setdefault(target, []).append(number)
        terminators = [number for number, inst in code if inst.info.is_terminator]
        following = block.function.block_after(block) if block.can_fall_through else None
        for successor, numbers in exits.items():
            if successor.is_landing_pad and last_call:
                numbers += last_call
            elif successor is following:
                numbers.append(end)
            elif not numbers:
                numbers += terminators or [end]
        return exits


def _stores_written(steps: list[_Step], delivered: list[Write]) -> tuple[set[Hashable], set[Hashable]]:
    old, new = [delivered], [delivered]
    for pair, old_writes, new_writes in steps:
        old += [*pair.old_moves, old_writes]
        new += [*pair.new_moves, new_writes]
    return _targets(old), _targets(new)


def _targets(groups: list[list[Write]]) -> set[Hashable]:
    return {write.target.store for writes in groups for write in writes}


def _unmet_at_entry(wanted: Wanted) -> Iterator[Unmet]:
    """Both sides start with the same physical registers. A virtual register starts undefined."""
    for demand, use in wanted.items():
        if isinstance(demand.old, str):
            use.accept_undefined()
        elif not demand.is_trivial:
            yield Unmet(demand, use)
