"""Runs one side for one lane, from a cut to the next, and notes what the two sides must agree on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from .formulas import Kind, NoProofError, Result, Source, inputs_of
from .program import MEMORY, Computation, Opaque, Program, Role, Stretch
from .values import ANY, FALSE, TRUE, UNDEFINED, Values, bit_and_half, mask

Cells = dict[str, int]


class UndecidedError(Exception):
    """The run must be made again for each value of the bit; or, with none, for each way of a lone branch."""

    def __init__(self, bit: int | None) -> None:
        self.bit = bit


class Case(NamedTuple):
    assumed: int  # of the lane's bits
    ways: tuple[bool, ...] = ()  # at the branches that only the original has


class Event(NamedTuple):
    name: Hashable
    values: tuple[int, ...]
    line: int


class Run:
    def __init__(self, program: Program, values: Values, cells: Cells, cut: int, case: Case, is_idle: bool) -> None:
        self.program, self.start, self.cells = program, cells, dict(cells)
        self._values, self._bits, self._cut, self._case = values, values.bits, cut, case
        self._was_idle_at_entry = is_idle
        self._active: bool | None = None
        self._occasions: Counter[Hashable] | None = None
        self.peers: Sequence[int] = ()  # what the other side computed
        self.peer_bits: Collection[int] = ()
        self.peer_inputs: Mapping[Hashable, list[tuple[int, ...]]] = {}
        self.computed: list[int] = []
        self.computed_bits: dict[int, None] = {}  # of masks
        self.opaque_inputs: dict[Hashable, list[tuple[int, ...]]] = {}
        self.events: list[Event] = []
        self.loads: set[tuple[int, int]] = set()
        self.revealed: list[tuple[int, int]] = []  # each with the identity of the result that needed it
        self.condition = UNDEFINED
        self.switched_off_in: Stretch | None = None
        self.last: Stretch
        self.join: Stretch | None = None  # where it stopped, if that was not at a branch or a return

    def follow(self, other: Run) -> None:
        """What this side computes in another way is to get the other's name."""
        self.peers, self.peer_bits, self.peer_inputs = other.computed, other.computed_bits, other.opaque_inputs

    def run(self, stretch: Stretch, stops_at_joins: bool, lone: Collection[Stretch]) -> None:
        ways, seen = list(self._case.ways), set()
        while stretch not in seen:
            seen.add(stretch)
            self.last = stretch
            self._run_steps(stretch)
            following = stretch.following
            if stretch in lone:
                bit = (
                    self._bits.given(self._case.assumed, bit_and_half(self.condition)[0])
                    if self.condition < 0
                    else FALSE
                )
                if bit > TRUE or not ways:
                    raise UndecidedError(bit if bit > TRUE else None)
                is_set = ways.pop(0)
                if self.assuming(self._case.assumed, is_set) == FALSE:
                    raise UndecidedError(FALSE)
                following = stretch.if_set if is_set else following
            elif stretch.condition:
                return
            if following is None:
                return
            if stops_at_joins and following.is_join:
                self.join = following
                return
            stretch = following
        raise NoProofError("it has a loop with no branch to pair")

    def assuming(self, assumed: int, is_set: bool) -> int:
        """What is known once the condition has that value."""
        if (constant := self._values.constants.get(self.condition)) is not None:
            return assumed if bool(constant.detail) == is_set else FALSE
        if is_set or self.condition >= 0 or self._values.is_undefined(self.condition):
            return assumed
        return self._bits.both(assumed, self._bits.invert(bit_and_half(self.condition)[0]))

    def _run_steps(self, stretch: Stretch) -> None:
        cells, value_of = self.cells, self._value_of
        branch = stretch.steps[-1] if stretch.condition else None
        for step in stretch.steps:
            if not isinstance(step, Computation):
                self._run_opaque(step)
                continue
            results, when_idle, needs_lane, sets_lanes = step
            if step is branch and stretch.condition:
                self.condition = value_of(stretch.condition)
            if needs_lane and not (self.is_active() if self._active is None else self._active):
                results = when_idle
            if sets_lanes and self.lane_bit(self.program.lane_mask) != FALSE:
                self.switched_off_in = stretch
            if len(results) == 1:
                cells[results[0].cell] = value_of(results[0])
            elif results:
                cells.update([(each.cell, value_of(each)) for each in results])
            if sets_lanes:
                self._active = None

    def read(self, cell: str) -> int:
        value = self.cells.get(cell)
        return self._values.named(("forgotten", self._cut, self.program, cell)) if value is None else value

    # The lane's bits

    def is_active(self) -> bool:
        bit = self.lane_bit(self.program.lane_mask)
        if bit > TRUE:
            raise UndecidedError(bit)
        self._active = bit == TRUE
        return self._active

    def lane_bit(self, words: tuple[str, ...]) -> int:
        values = self._values
        low = values.bit_of(self.read(words[0]), 0)
        high = values.bit_of(self.read(words[1]), 1) if len(words) > 1 else low
        if low is None or high is None:
            raise NoProofError("the halves of a mask have changed places")
        if low != high:
            if values.loose in (low, high):
                raise NoProofError("half of a mask is undefined")
            low = self._bits.choose(values.in_upper_half, high, low)
        if low == values.loose and words is self.program.lane_mask:
            raise NoProofError("it is undefined which lanes run")
        return self._bits.given(self._case.assumed, low) if low > TRUE else low

    def _occasion(self, key: Hashable) -> Hashable:
        """The original makes the choice that the new side makes in the same place."""
        self._occasions = occasions = self._occasions or Counter()
        occasions[key] += 1
        return self._cut, self._case.ways, key, occasions[key]

    def _logic(self, result: Result, inputs: tuple[int, ...]) -> int | None:
        """None unless each word of a mask meets words of the same half."""
        values, bits = self._values, self._bits
        given = dict(zip(inputs_of(result.formula), inputs, strict=True))
        halves = range(len(result.parts)) if result.parts else [bit_and_half(min(inputs))[1]]
        found, is_fixed = [], True
        for half, logic in zip(halves, result.parts or (result.formula,), strict=True):
            own, free = {}, list[int]()
            for place in inputs_of(logic):
                bit = values.bit_of(given[place], half)
                if bit is None or half == ANY:
                    return None
                if bit == values.loose:
                    free.append(values.named(self._occasion(("undefined bit", half, bool(result.parts)))))
                    bit, is_fixed = bits.variable(free[-1]), False
                own[place] = bit
            bit = bits.evaluate(logic, own)
            found.append(values.loose if free and bit > TRUE and bits.depends_only_on(bit, free) else bit)
        if result.parts and values.loose in found and found[0] != found[-1]:
            return None
        value = mask(bits.choose(values.in_upper_half, found[-1], found[0]), ANY if result.parts else halves[0])
        if is_fixed:
            values.known[result.formula, inputs] = value
        return value

    # Values

    def _input(self, source: Source) -> int:
        if isinstance(source, str):
            return self.read(source)
        return self._values.as_data(self.lane_bit(source))

    def _value_of(self, result: Result) -> int:
        kind, values = result.kind, self._values
        if kind is Kind.BALLOT and not self._active:
            return mask(FALSE, result.half)
        try:
            inputs = tuple([self.cells[each] for each in result.sources])  # type: ignore[index]
        except KeyError:
            inputs = tuple(map(self._input, result.sources))
        if kind is Kind.MOVE:
            is_whole = inputs[0] < 0 and result.cell in self.program.vector_cells
            return self._reveal(result, inputs[0]) if is_whole else inputs[0]
        if kind is Kind.OWN_BIT:
            if (bit := values.bit_of(inputs[0], result.half)) is None:
                raise NoProofError("the halves of a mask have changed places")
            return mask(bit, result.half)
        is_logic = kind is Kind.LOGIC or kind is Kind.ANY
        if inputs and min(inputs) < 0:
            if is_logic and (value := values.known.get((result.formula, inputs)) or self._logic(result, inputs)):
                return self._noted(value)
            inputs = tuple(self._reveal(result, each) if each < 0 else each for each in inputs)
        value = values.known.get((result.formula, inputs))
        if value is None:
            value = values.compute(result.formula, inputs, self._occasion, self.peers)
        self.computed.append(value)
        if kind is not Kind.BALLOT:
            return value
        bit = values.bit_of(value, 0) or FALSE
        bit = self._bits.invert(bit) if result.is_inverted and bit != values.loose else bit
        return self._noted(mask(bit, result.half))

    def _noted(self, value: int) -> int:
        """A mask that was just computed."""
        bit, half = bit_and_half(value)
        if bit <= TRUE or bit == self._values.loose:
            return value
        self.computed_bits[bit] = None
        return mask(self._values.merged_bit(bit, self.peer_bits), half)

    def _reveal(self, result: Result, value: int) -> int:
        """A mask as data. Both sides get the same, once every lane has found its own bit to be the same."""
        if result.is_masked or result.kind is Kind.BALLOT:
            raise NoProofError("a vector operation reads a mask as a number")
        self.revealed.append((value, id(result)))
        return self._values.named(("revealed", self._cut, self._case.ways, len(self.revealed)))

    def _run_opaque(self, step: Opaque) -> None:
        program, values, cells = self.program, self._values, self.cells
        vectors, info = program.vector_cells, step.inst.info
        has_vectors = not (vectors.isdisjoint(step.reads) and vectors.isdisjoint(step.writes + step.changes))
        is_active = self.is_active() if has_vectors or info.is_call else True
        if step.role is Role.EFFECT:
            is_seen = is_active or step.crosses_lanes or (info.is_return and not self._was_idle_at_entry)
            read = [cell for cell in step.reads if is_seen or cell not in vectors]
            self.events.append(Event(step.name, tuple(map(self.read, (*read, *program.ambient))), step.inst.line))
            origin = cells[MEMORY] = values.named(("effect", self._cut, self._case.ways, len(self.events)))
        elif not is_active:
            return
        else:
            inputs = tuple(map(self.read, step.reads))
            if inputs and min(inputs) < 0:
                raise NoProofError(f"{step.inst.opcode} reads a mask")
            if inputs not in (seen := self.peer_inputs.get(step.name, [])):
                inputs = next((each for each in seen if all(map(values.are_equal, each, inputs))), inputs)
            self.opaque_inputs.setdefault(step.name, []).append(inputs)
            occasion = self._occasion(inputs) if UNDEFINED in inputs else None
            origin = values.named((step.name, inputs, occasion, cells[MEMORY] if step.role is Role.LOAD else None))
            if step.role is not Role.FUNCTION:
                self.loads.add((origin, cells[MEMORY]))
        changes = step.changes
        if step.clobber_mask and not info.is_return:
            spared = (*step.writes, *program.kept_by_calls)
            clobbered = (cell for cell in cells if cell[0] == "$" and cell not in spared)
            for cell in [cell for cell in clobbered if not program.is_preserved(cell, step.clobber_mask)]:
                if is_active or cell not in vectors:
                    cells[cell] = values.named((origin, cell, self._as_data(cell)))
        for at, cell in enumerate((*step.writes, *changes)):
            if is_active or step.crosses_lanes or cell not in vectors:
                may_stay = at >= len(step.writes) or not (is_active or cell not in vectors)
                cells[cell] = values.named((origin, at, self._as_data(cell) if may_stay else None))
        self._active = None

    def _as_data(self, cell: str) -> Hashable:
        """The lane's own bit says too little of a mask to let two be equal."""
        value = self.read(cell)
        return value if value >= 0 else (self.program, cell)
