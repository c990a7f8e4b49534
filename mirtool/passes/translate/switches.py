"""A `switch` becomes a search tree whose leaves are clusters of cases.

Neighbouring cases with one target form a range. The sorted ranges are then cut into the fewest runs, of which each is
one range, a few bit masks that fit a word, or dense enough for a jump table. The tree halves the clusters by weight,
and knows at each node what bounds the value, so that a test which cannot fail is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from mirtool.ir import Block, JumpTableRef, Pointer
from mirtool.llvm_ir.bodies import Instruction
from mirtool.llvm_ir.nodes import Constant
from mirtool.semantics.value import ones, signed
from mirtool.target import target_of

from .names import globals_of

if TYPE_CHECKING:
    from .context import Context

MIN_TABLE_RANGES = 5
MAX_TESTS_IN_A_ROW = 3
_SLOTS_PER_CASE, _SLOTS_PER_CASE_FOR_SIZE = 10, 2.5
_COMPARES_THAT_MASKS_BEAT = {1: 3, 2: 5, 3: 6}  # by the number of targets
_LONGEST_RUN = 256  # keeps the partition linear; a switch that is dense as a whole is one table of any length


class Range(NamedTuple):
    low: int  # signed, as is the order of the tree
    high: int
    target: Block
    weight: int


class Cluster(NamedTuple):
    kind: str  # "range", "masks" or "table"
    ranges: Sequence[Range]

    @property
    def low(self) -> int:
        return self.ranges[0].low

    @property
    def high(self) -> int:
        return self.ranges[-1].high

    @property
    def weight(self) -> int:
        return sum(each.weight for each in self.ranges)


class _Node(NamedTuple):
    """A part of the tree that is still to be built, for a value that is known to be within the bounds."""

    block: Block
    clusters: Sequence[Cluster]
    low: int
    high: int
    default_weight: int


def translate_switch(context: Context, switch: Instruction) -> None:
    _Switch(context, switch).build()


def joined(cases: Sequence[Range], across_gaps: bool) -> list[Range]:
    ranges: list[Range] = []
    for case in cases:
        if ranges and (last := ranges[-1]).target is case.target and (across_gaps or last.high + 1 == case.low):
            ranges[-1] = last._replace(high=case.high, weight=last.weight + case.weight)
        else:
            ranges.append(case)
    return ranges


def clustered(ranges: Sequence[Range], word: int, slots_per_case: float) -> list[Cluster]:
    """The fewest clusters. With no slots per case, there are no tables."""
    cases = [0, *accumulate(each.high - each.low + 1 for each in ranges)]

    def kind_of(start: int, end: int) -> str:
        if end - start == 1:
            return "range"
        span = ranges[end - 1].high - ranges[start].low + 1
        if span <= word:
            run = ranges[start:end]
            enough = _COMPARES_THAT_MASKS_BEAT.get(len({each.target for each in run}))
            if enough and sum(1 + (each.low != each.high) for each in run) >= enough:
                return "masks"
        # A long range is cheap to test, so it does not pay for slots in proportion.
        worth = min(cases[end] - cases[start], 16 * (end - start))
        return "table" if end - start >= MIN_TABLE_RANGES and span <= worth * slots_per_case else ""

    count = len(ranges)
    if count and (whole := kind_of(0, count)):
        return [Cluster(whole, ranges)]
    best = [(0, 0, "")] * (count + 1)  # from each start: how many clusters, and the first one's end and kind
    for start in reversed(range(count)):
        best[start] = best[start + 1][0] + 1, start + 1, "range"
        for end in range(start + 2, min(count, start + _LONGEST_RUN) + 1):
            if best[end][0] + 1 < best[start][0] and (kind := kind_of(start, end)):
                best[start] = best[end][0] + 1, end, kind
    clusters, start = [], 0
    while start < count:
        _, end, kind = best[start]
        clusters.append(Cluster(kind, ranges[start:end]))
        start = end
    return clusters


class _Switch:
    def __init__(self, context: Context, switch: Instruction) -> None:
        self._at, self._switch = context, switch
        self._value = context.value(switch.operands[0])
        self._bits = context.width_of(self._value)
        self._default = context.blocks[switch.labels[0]]
        self._is_total = context.ir_blocks[switch.labels[0]].instructions[0].opcode == "unreachable"

    def build(self) -> None:
        at, attributes = self._at, self._at.body.signature.attributes
        default_weight, cases = self._cases()
        slots = _SLOTS_PER_CASE_FOR_SIZE if "optsize" in attributes or "minsize" in attributes else _SLOTS_PER_CASE
        has_tables = attributes.get("no-jump-tables") != "true"
        ranges = joined(cases, across_gaps=self._is_total)
        if not ranges:
            at.jump(self._default)
            return
        clusters = clustered(ranges, at.index_type.bits, slots * has_tables)
        half = 1 << self._bits - 1
        pending = [_Node(at.block, clusters, -half, half - 1, default_weight)]
        while pending:
            node = pending.pop()
            at.enter(node.block)
            if len(node.clusters) <= MAX_TESTS_IN_A_ROW or "minsize" in attributes:
                self._test_in_turn(node)
            else:
                pending += self._halve(node)

    def _cases(self) -> tuple[int, list[Range]]:
        """The default's weight, and in order the cases that go elsewhere."""
        at, switch = self._at, self._switch
        default_weight, *weights = (max(1, weight) for weight in at.weights(switch))
        cases, seen = [], set()
        for case, label, weight in zip(switch.operands[1:], switch.labels[1:], weights, strict=True):
            if not (isinstance(case, Constant) and isinstance(case.value, int)):
                raise at.error("a case of a switch must be an integer constant")
            number = signed(case.value & ones(self._bits), self._bits)
            if number in seen:
                raise at.error(f"this switch has the case {number} twice")
            seen.add(number)
            if label == switch.labels[0]:
                default_weight += weight
            else:
                cases.append(Range(number, number, at.blocks[label], weight))
        return 0 if self._is_total else default_weight, sorted(cases, key=lambda case: case.low)

    def _halve(self, node: _Node) -> list[_Node]:
        at, clusters = self._at, node.clusters
        sums = [0, *accumulate(each.weight for each in clusters)]
        # A half of one cluster would spend two tests on it. Of equal cuts, take one that fills its rows of tests.
        cut = min(
            range(2, len(clusters) - 1),
            key=lambda cut: (abs(2 * sums[cut] - sums[-1]), cut % MAX_TESTS_IN_A_ROW != 0),
        )
        pivot, share = clusters[cut].low, node.default_weight // 2
        below = at.new_block()
        above = at.new_block(below)
        weights = sums[cut] + share, sums[-1] - sums[cut] + share
        at.branch(at.compare("sge", self._value, pivot), above, below, weights[::-1])
        return [
            _Node(above, clusters[cut:], pivot, node.high, share),
            _Node(below, clusters[:cut], node.low, pivot - 1, share),
        ]

    def _test_in_turn(self, node: _Node) -> None:
        at, low, high = self._at, node.low, node.high
        clusters = sorted(node.clusters, key=lambda each: -each.weight)
        remaining = sum(each.weight for each in clusters) + node.default_weight
        for cluster in clusters:
            remaining -= cluster.weight
            is_last = cluster is clusters[-1]
            is_certain = is_last and (self._is_total or (cluster.low <= low and high <= cluster.high))
            otherwise = None if is_certain else self._default if is_last else at.new_block()
            weights = cluster.weight, max(1, remaining)
            if cluster.kind != "range":
                self._dispatch(cluster, otherwise, weights, may_pad=is_last)
            elif otherwise is None:
                at.jump(cluster.ranges[0].target)
            else:
                at.branch(self._is_within(cluster, low, high), cluster.ranges[0].target, otherwise, weights)
            if otherwise is not None and not is_last:
                at.enter(otherwise)
                low = cluster.high + 1 if cluster.low == low else low
                high = cluster.low - 1 if cluster.high == high else high

    def _is_within(self, cluster: Cluster, low: int, high: int) -> str:
        at, value = self._at, self._value
        if cluster.low == cluster.high:
            return at.compare("eq", value, cluster.low)
        if cluster.low <= low:
            return at.compare("sle", value, cluster.high)
        if cluster.high >= high:
            return at.compare("sge", value, cluster.low)
        offset = at.emit("G_ADD", value, -cluster.low) if cluster.low else value
        return at.compare("ule", offset, cluster.high - cluster.low)

    def _dispatch(self, cluster: Cluster, otherwise: Block | None, weights: Sequence[int], may_pad: bool) -> None:
        """Check the bounds unless there is no `otherwise`, and go by masks or by a table."""
        at, word = self._at, self._at.index_type.bits
        # Counting from zero saves the subtraction, but sends the values below the cluster to the default.
        is_near_zero = cluster.high < word if cluster.kind == "masks" else cluster.low <= 2
        first = 0 if may_pad and cluster.low > 0 and is_near_zero else cluster.low
        extension = "G_ZEXT" if first >= 0 and self._bits < 32 else "G_SEXT"
        index = at.resize(self._value, max(word, self._bits), extension)
        if first:
            index = at.emit("G_ADD", index, -first)
        if otherwise is not None:
            inside = at.new_block()
            at.branch(at.compare("ugt", index, cluster.high - first), otherwise, inside, weights[::-1])
            at.enter(inside)
        index = at.resize(index, word)
        has_holes = not self._is_total and sum(r.high - r.low + 1 for r in cluster.ranges) <= cluster.high - first
        if cluster.kind == "masks":
            self._test_masks(cluster, index, first, has_holes)
        else:
            self._jump_through_table(cluster, index, first, has_holes)

    def _test_masks(self, cluster: Cluster, index: str, first: int, has_holes: bool) -> None:
        at = self._at
        masks: dict[Block, tuple[int, int]] = {}
        for low, high, target, weight in cluster.ranges:
            mask, total = masks.get(target, (0, 0))
            masks[target] = mask | ones(high - low + 1) << low - first, total + weight
        tests = sorted(masks.items(), key=lambda test: -test[1][1])
        last = self._default if has_holes else tests.pop()[0]
        if not tests:
            at.jump(last)
        remaining, bit = cluster.weight + has_holes, ""
        for position, (target, (mask, weight)) in enumerate(tests, 1):
            if mask.bit_count() == 1:
                is_hit = at.compare("eq", index, mask.bit_length() - 1)
            else:
                bit = bit or at.emit("G_SHL", 1, index)
                is_hit = at.compare("ne", at.emit("G_AND", bit, mask), 0)
            remaining -= weight
            following = last if position == len(tests) else at.new_block()
            at.branch(is_hit, target, following, (weight, remaining))
            if following is not last:
                at.enter(following)

    def _jump_through_table(self, cluster: Cluster, index: str, first: int, has_holes: bool) -> None:
        at = self._at
        slots = [self._default if has_holes else cluster.ranges[0].target] * (cluster.high - first + 1)
        for low, high, target, _ in cluster.ranges:
            slots[low - first : high - first + 1] = [target] * (high - low + 1)
        table = JumpTableRef(at.first_table + len(at.jump_tables))
        at.jump_tables.append(slots)
        at.emit_into("G_BRJT", (), at.emit("G_JUMP_TABLE", table, type=Pointer(0)), table, index)
        at.link([*((each.target, each.weight) for each in cluster.ranges), *[(self._default, 1)] * has_holes])


def write_jump_tables(at: Context) -> None:
    """All at once, since each change copies the header."""
    if not at.jump_tables:
        return
    header = at.function.header
    line = f"{header.line_end}\n{header.indent}"
    if not header.has("jumpTable"):
        header.set("jumpTable", f"{line}  kind:            {_entry_kind(at)}{line}  entries:")
    tables = [(header.raw("jumpTable") or "").rstrip()]
    for number, slots in enumerate(at.jump_tables, at.first_table):
        blocks = ", ".join(f"'{block.ref}'" for block in slots)
        tables.append(f"{line}    - id:              {number}{line}      blocks:          [ {blocks} ]")
    header.set_raw("jumpTable", "".join(tables) + header.line_end)


def _entry_kind(at: Context) -> str:
    """Distances from the table are right wherever the code is loaded."""
    may_be_anywhere = globals_of(at.module).may_be_anywhere
    return ("" if may_be_anywhere else target_of(at.function.machine).static_jump_tables) or "label-difference32"
