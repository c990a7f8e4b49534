"""What must be equal at one point of the two functions, for every later use to read the right bits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mirtool.ir import Instruction, Reg

from .faults import NotComparableError, place
from .moves import Constant, Undefined, Write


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


OLD, NEW = 0, 2  # where each side's store stands in a `Demand`; its lowest bit follows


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
