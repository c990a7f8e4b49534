"""Finds accesses of two waves that nothing orders. Barriers, atomics and fences carry clocks from wave to wave."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirtool.execution.buffers import Region
from mirtool.execution.kernel import Triple
from mirtool.execution.launch import LOCAL, Access, LaunchFault, Observer, Wave, Workgroup
from mirtool.ir import Instruction
from mirtool.semantics.ordering import FULL_FENCE, Order
from mirtool.semantics.state import immediate

from .clocks import Clock, Meeting, joined
from .shadow import THREAD_BITS, THREAD_MASK, Conflict, Numbers, Shadow, Step, bytes_of
from .waves import Timings

_RELAXED = Order(("monotonic",))


class _Event(NamedTuple):
    group: Triple
    wave: int
    line: int
    noun: str


class Races(Observer):
    def __init__(self, timings: Timings, groups: int | None) -> None:
        """`groups` is how many workgroups will run, if not the whole grid."""
        self._timings, self._groups = timings, groups
        self._begun = 0  # waves
        self._events = [_Event((0, 0, 0), 0, 0, "")]  # by the numbers in their stamps
        self._shadows: dict[Region, Shadow] = {}
        self._passed_on: dict[Region, dict[int, Numbers | None]] = {}  # by atomics, at each address
        self._clocks: list[Clock] = []
        self._arrived: dict[int, Meeting] = {}  # by the count of signals

    def begin_group(self, group: Workgroup) -> None:
        waves = len(group.waves) * (self._groups or prod(group.device.dispatch.grid))
        self._clocks = [Clock(self._begun + wave.index, waves) for wave in group.waves]
        self._begun += len(group.waves)
        self._arrived.clear()

    def end_group(self, group: Workgroup) -> None:
        self._shadows.pop(group.lds, None)
        self._passed_on.pop(group.lds, None)

    def signal(self, wave: Wave) -> None:
        self._arrived.setdefault(wave.signals, Meeting()).add(self._clocks[wave.index])

    def barrier(self, wave: Wave) -> None:
        self._arrived[wave.passed].tell(self._clocks[wave.index])
        if all(each.passed >= wave.passed for each in wave.group.waves):
            del self._arrived[wave.passed]

    def instruction(self, wave: Wave, inst: Instruction) -> None:
        if inst.opcode.endswith("_FENCE"):
            order = Order.of_fence(immediate(inst, 0), immediate(inst, 1))
            self._clocks[wave.index].fence(order.acquires, order.releases)

    def access(self, access: Access) -> None:
        region = access.region
        if not region.is_writable:
            return
        if region not in self._shadows:
            self._shadows[region] = Shadow(len(region.content))
        shadow, clock, places = self._shadows[region], self._clocks[access.wave.index], bytes_of(access)
        if order := self._order(access):
            conflict = self._atomic(access, order, shadow, clock, places)
        elif access.is_store:
            conflict = self._store(access, shadow, clock, places)
        else:
            conflict = shadow.load(Step(clock.stamp(self._record(access, "load")), clock.known, places))
        if conflict:
            raise self._fault(access, conflict, int(places[conflict.position]))

    def _record(self, access: Access, noun: str) -> int:
        self._events.append(_Event(access.wave.group.id, access.wave.index, access.line, noun))
        return len(self._events) - 1

    def _order(self, access: Access) -> Order | None:
        """None for a plain access."""
        operands = access.inst.memory
        if not (access.is_atomic or (access.space != LOCAL and any(each.is_ordered for each in operands))):
            return None
        if not (operands and self._timings.of(access.wave).has_fences):
            return FULL_FENCE
        return next(filter(None, map(Order.of_access, operands)), _RELAXED)

    def _atomic(self, access: Access, order: Order, shadow: Shadow, clock: Clock, places: Numbers) -> Conflict | None:
        passed_on = self._passed_on.setdefault(access.region, {})
        stamp = clock.stamp(self._record(access, "atomic store" if access.is_store else "atomic load"))
        for address in set(access.addresses):
            if access.is_store:
                passed_on[address] = joined(passed_on.get(address), clock.passed_on(order.releases))
            else:
                clock.fetch(passed_on.get(address), order.acquires)
        return shadow.atomic(Step(stamp, clock.known, places), access.is_store)

    def _store(self, access: Access, shadow: Shadow, clock: Clock, places: Numbers) -> Conflict | None:
        number = self._record(access, "store")

        def end(stamp: int) -> None:
            shadow.restamp(places, stamp, clock.stamp(self._record(access, "store")))

        background = clock.stamp(number, in_background=True)
        if self._timings.of(access.wave).defers(access.inst, partial(end, background)):
            return shadow.store(Step(background, clock.of_background(), places), _stored_bytes(access))
        return shadow.store(Step(clock.stamp(number), clock.known, places), _stored_bytes(access))

    def _fault(self, access: Access, conflict: Conflict, offset: int) -> LaunchFault:
        wave, other = access.wave, self._events[conflict.stamp >> THREAD_BITS]
        lane = access.lanes[conflict.position // access.size]
        what = f"a {'store to' if access.is_store else 'load from'} byte {offset:,} of {access.region.name}"
        who = f"wave {other.wave}"
        if other.group != wave.group.id:
            who += f" of workgroup {','.join(map(str, other.group))}"
        if (conflict.stamp & THREAD_MASK) % 2 == 0:
            return wave.fault("wait", f"{what}, with no wait for the load into LDS at line {other.line} in {who}", lane)
        return wave.fault("race", f"{what} races with the {other.noun} at line {other.line} in {who}", lane)


def _stored_bytes(access: Access) -> NDArray[np.uint8]:
    assert access.value is not None
    lane_of, size = access.value.lane, access.size
    return np.frombuffer(b"".join([lane_of(lane).to_bytes(size, "little") for lane in access.lanes]), np.uint8)
