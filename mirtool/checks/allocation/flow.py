"""Proves that every use reads the right bits, by carrying its demand backwards along every path.

A use demands that some bits of the original equal some bits of the allocated function. A move renames the bits on its
side, and a pair of lined-up definitions meets the demand or fails to. Demands only grow, so a fixed point is reached,
and it covers all paths: if no demand has failed by then, none can fail in a run.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain, combinations
from typing import NamedTuple

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.ir import Block, Function, Imm, Instruction, Reg, RegisterMask

from .sides import (
    ALL_BITS,
    Constant,
    NotComparableError,
    Pair,
    Side,
    Span,
    Undefined,
    Write,
    WrongAllocationError,
    fill,
    paired,
    place,
    preserved_bits,
    register_pairs,
    register_spans,
    same_but_for_registers,
)

OLD, NEW = 0, 2  # where each side's store stands in a `Demand`; its lowest bit follows
_WORD = 32  # an immediate may be written signed or unsigned, so higher bits prove nothing

# What must be equal at one point of the two functions, for every later use to read the right bits.


@dataclass(frozen=True, slots=True)
class Result:
    """What a pair of instructions has just written. Unlike a constant, it is another value each time."""

    which: Hashable


class Demand(NamedTuple):
    """`bits` bits of the original's store `old` equal as many of the allocated function's store `new`."""

    old: Hashable
    old_low: int
    new: Hashable
    new_low: int
    bits: int

    @property
    def is_trivial(self) -> bool:
        return self.old == self.new and self.old_low == self.new_low


class Use(NamedTuple):
    """The operand that a demand comes from."""

    old: Instruction
    new: Instruction
    was: Reg
    now: Reg
    value: str  # the virtual register that carried it last, if any did
    is_split: bool  # another operand reads the same register in the original, but another one now

    def accept_undefined(self) -> None:
        """Any bits will do for one operand. Two must get the same, which demands cannot express."""
        if self.is_split:
            raise NotComparableError(f"{place(self.new)} reads the undefined {self.value} from two registers")


class Unmet(NamedTuple):
    """A demand that has reached the origin of the original's value, and is not met there."""

    demand: Demand
    use: Use
    writers: tuple[Instruction | None, Instruction | None] = (None, None)  # of a `Result`, on each side


class Demands:
    """A cursor that moves up through a block. A write replaces its target by its source in every demand."""

    def __init__(self, unmet: list[Unmet]) -> None:
        self._unmet = unmet
        self.uses: dict[Demand, Use] = {}
        self._by_store: dict[int, defaultdict[Hashable, dict[Demand, None]]] = {
            OLD: defaultdict(dict),
            NEW: defaultdict(dict),
        }

    def add(self, demand: Demand, use: Use) -> None:
        if isinstance(demand.old, Undefined):
            use.accept_undefined()
            return
        if demand in self.uses:
            return
        if isinstance(demand.old, Constant) and isinstance(demand.new, Constant | Undefined):
            if not demand.is_trivial:
                self._unmet.append(Unmet(demand, use))
            return
        self.uses[demand] = use
        self._by_store[OLD][demand.old][demand] = self._by_store[NEW][demand.new][demand] = None

    def step_over_move(self, side: int, writes: Iterable[Write]) -> None:
        for demand, use in self._rewritten(side, writes):
            if isinstance(demand.old, str) and use.value.startswith("$"):
                use = use._replace(value=demand.old)
            self.add(demand, use)

    def step_over_pair(
        self, old_writes: list[Write], new_writes: list[Write], old: Instruction | None, new: Instruction | None
    ) -> None:
        """A result of the original must be found as the same result. One that only `new` writes destroys a value."""
        self.step_over_move(NEW, new_writes)
        for demand, use in self._rewritten(OLD, old_writes):
            if not isinstance(demand.old, Result):
                self.add(demand, use)
            elif not demand.is_trivial:
                self._unmet.append(Unmet(demand, use, (old, new)))
        for result in dict.fromkeys(write.source for write in new_writes if isinstance(write.source, Result)):
            for demand in list(self._by_store[NEW].get(result, ())):
                use = self._take(demand)
                self.add(demand._replace(new=Undefined(new or use.new), new_low=0), use)

    def _take(self, demand: Demand) -> Use:
        del self._by_store[OLD][demand.old][demand], self._by_store[NEW][demand.new][demand]
        return self.uses.pop(demand)

    def _rewritten(self, side: int, writes: Iterable[Write]) -> list[tuple[Demand, Use]]:
        """Takes out the bits that are written. They come back only afterwards, as all the writes happen at once."""
        rewritten = []
        index = self._by_store[side]
        for target, source, source_low in writes:
            for demand in list(index.get(target.store, ())):
                low = demand.old_low if side == OLD else demand.new_low
                start, stop = max(target.low - low, 0), min(target.low + target.bits - low, demand.bits)
                if start >= stop:
                    continue
                use = self._take(demand)
                if start:
                    self.add(_cut(demand, 0, start), use)
                if stop < demand.bits:
                    self.add(_cut(demand, stop, demand.bits), use)
                hit, moved = _cut(demand, start, stop), source_low + low + start - target.low
                if side == OLD:
                    rewritten.append((Demand(source, moved, hit.new, hit.new_low, hit.bits), use))
                else:
                    rewritten.append((Demand(hit.old, hit.old_low, source, moved, hit.bits), use))
        return rewritten


def _cut(demand: Demand, start: int, stop: int) -> Demand:
    return Demand(demand.old, demand.old_low + start, demand.new, demand.new_low + start, stop - start)


# Lets a demand skip the blocks that cannot affect it, so that a long life costs no more than a short one.


class Shortcuts:
    """Blocks are known by their positions in reverse post-order.

    Going backwards from a block, a path meets no earlier position than a dominator's until it gets there. It can pass a
    later position only over a back edge.
    """

    def __init__(self, function: Function, written: Mapping[Block, tuple[set[Hashable], set[Hashable]]]) -> None:
        order, parents = function.analysis(BlockOrder), function.analysis(Dominators).parent
        self._blocks, self._position = order.blocks, order.position
        self._writers: tuple[dict[Hashable, list[int]], ...] = defaultdict(list), defaultdict(list)
        for position, block in enumerate(order.blocks):
            for writers, stores in zip(self._writers, written[block], strict=True):
                for store in stores:
                    writers[store].append(position)
        self._parent = [order.position[parents.get(block, block)] for block in order.blocks]
        self._jump = _jump_pointers(self._parent)
        self._last_source = [
            max((order.position.get(source, -1) for source in block.predecessors), default=-1) for block in order.blocks
        ]
        self._loop_start = _loop_starts(self._last_source)

    def furthest(self, block: Block, demand: Demand) -> Block:
        """A dominator from whose start to that of `block` no path writes the demand's stores; at worst `block`."""
        here = self._position[block]
        first, stop = 0, len(self._blocks)  # no block in this range writes them
        for writers in self._writers[0].get(demand.old, []), self._writers[1].get(demand.new, []):
            index = bisect_left(writers, here)
            if index:
                first = max(first, writers[index - 1] + 1)
            if index < len(writers):
                stop = min(stop, writers[index])
        while self._loop_start[stop] > here:  # a later loop lies around the next writer
            stop = self._loop_start[stop]
        first = max(first, self._loop_start[stop])
        if self._last_source[here] >= stop:
            return block
        while here and self._parent[here] >= first:
            here = self._jump[here] if self._jump[here] >= first else self._parent[here]
        return self._blocks[here]


def _loop_starts(last_sources: list[int]) -> list[int]:
    """For each position, and for the end: the last earlier one that an edge from there or later leads to, or else 0."""
    starts = [0]
    open_loops = [(0, len(last_sources))]  # each with the position of its last back edge
    for position, last_source in enumerate(last_sources):
        open_loops.append((position, last_source))
        while open_loops[-1][1] <= position:
            open_loops.pop()
        starts.append(open_loops[-1][0])
    return starts


def _jump_pointers(parents: list[int]) -> list[int]:
    """For each node an ancestor, spaced as skew-binary numbers are, so that a climb takes logarithmic time."""
    depths, jumps = [0], [0]
    for parent in parents[1:]:
        far = jumps[parent]
        is_pair = depths[parent] - depths[far] == depths[far] - depths[jumps[far]]
        jumps.append(jumps[far] if is_pair else parent)
        depths.append(depths[parent] + 1)
    return jumps


# Turns unmet demands into a verdict.
#
# An unmet demand shows only that the code is not a plain allocation. It may still be right: operands may have been
# commuted, like instructions reordered, or a constant made in another way. Where the evidence fits one of those, the
# checker is unsure, and leaves the question to the runs.


def blame(before: Function, unmet: Sequence[Unmet]) -> NotComparableError | WrongAllocationError:
    if doubt := _rearrangement([each.use for each in unmet]):
        return NotComparableError(doubt)
    for each in unmet:
        if origin := _origin(before, each):
            use = each.use
            return WrongAllocationError(
                f"{place(use.new)} expects {use.value} in {use.now.name}, but {origin}, and {_instead(each)}"
            )
    return NotComparableError(f"{place(unmet[0].use.new)} reads a value that may or may not be the original's")


def _rearrangement(uses: Sequence[Use]) -> str:
    """Whatever changed places leaves two unmet uses, of different registers."""
    missed: defaultdict[Instruction, set[Reg]] = defaultdict(set)
    for use in uses:
        missed[use.old].add(use.was.as_use())
    alike: defaultdict[tuple[Block, str], list[Instruction]] = defaultdict(list)
    for inst, registers in missed.items():
        if inst.info.is_commutable and (len(registers) > 1 or any(reg.undef for reg in inst.uses)):
            return f"{place(inst)} may have been commuted"
        alike[inst.block, inst.opcode].append(inst)
    for group in alike.values():
        for one, other in combinations(group, 2):
            if missed[one] != missed[other] and _are_alike(one, other):
                return f"{place(one)} and {place(other)} may have changed places"
    return ""


def _are_alike(one: Instruction, other: Instruction) -> bool:
    """Calls keep their order, whatever their arguments."""
    return not one.info.is_call and same_but_for_registers(one, other)


def _origin(before: Function, unmet: Unmet) -> str:
    """Where the wanted value comes from. Nothing, if what was found instead could be as good."""
    wanted, found = unmet.demand.old, unmet.demand.new
    if isinstance(wanted, Constant):
        is_sure = not isinstance(found, Constant) or _constants_differ(wanted, found, unmet)
        return f"the original takes it from `{wanted}`" if is_sure else ""
    if not isinstance(wanted, Result):
        for livein in before.blocks[0].liveins:
            if any(span.store == wanted for span in register_spans(before.machine, livein.register)):
                return f"it arrives in {livein.register}"
        return ""  # the original reads a register that nothing has written
    if isinstance(wanted.which, str):
        return f"the unwinder puts it in {wanted.which}"
    old, new = unmet.writers
    if not (isinstance(wanted.which, int) and old and new) or _is_repeated(old):
        return ""  # the original reads what a call destroyed, or has the value twice
    return f"{place(new)} puts it in {new.reg(wanted.which).name}"


def _constants_differ(wanted: Constant, found: Constant, unmet: Unmet) -> bool:
    """Only the same opcode with another number in its one immediate is known to give other bits."""
    demand = unmet.demand
    if wanted.maker != found.maker or wanted.result or found.result or demand.old_low or demand.new_low:
        return False
    numbers = [each.value for each in wanted.inputs + found.inputs if isinstance(each, Imm)]
    return len(numbers) == 2 and (numbers[0] - numbers[1]) % (1 << min(demand.bits, _WORD)) != 0


def _is_repeated(inst: Instruction) -> bool:
    if inst.info.is_call or {reg.name for reg in inst.defs if reg.is_virtual} & {reg.name for reg in inst.uses}:
        return False
    inputs = [reg.as_use() for reg in inst.uses]
    return any(
        other is not inst and same_but_for_registers(inst, other) and [reg.as_use() for reg in other.uses] == inputs
        for other in inst.block.function.instructions()
    )


def _instead(unmet: Unmet) -> str:
    found, register = unmet.demand.new, unmet.use.now.name
    if isinstance(found, Undefined):
        return f"on some path {register} holds what {place(found.cause)} left"
    if isinstance(found, Constant):
        return f"on some path {register} holds the value of `{found}`"
    return f"on some path it does not get from there to {register}"


# Carries each use's demand backwards along every path, until a definition meets it or fails to.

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
