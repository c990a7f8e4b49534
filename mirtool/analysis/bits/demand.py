"""Which bits of one register an instruction needs, found by running its semantics on dependences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import cast

from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import Instruction, Operand
from mirtool.ir.phi_inputs import reads_of
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Binary, Comparison, Value

from .domain import Bits, positions


def demanded_by(
    inst: Instruction, register: str, constant: Callable[[str], int | None], demanded: Callable[[str], int]
) -> int:
    """`constant` knows the other operands, and `demanded` the results. The mask may be wider than the register."""
    if inst.is_phi and not inst.in_bundle:
        reads = reads_of(inst, register)
        return -1 if not reads or any(reg.sub or reg.implicit for reg in reads) else demanded(inst.reg(0).name)
    if inst.in_bundle or any(reg.name == register and reg.implicit for reg in inst.uses):
        return -1
    rules = instruction_rules(inst.block.function.machine)
    if any(reg.name in rules.lane_registers for reg in inst.defs):  # a pseudo may act elsewhere in its block
        return -1
    state = _Demand(inst, register, constant)
    try:
        execute(state, inst)
    except UnsupportedError:
        return -1
    if not state.was_read:
        return -1
    dead = {reg.name for reg in inst.defs if reg.dead and reg.name == rules.flags_register}
    mask = state.needed
    for name, value in state.written:
        if any(value.sources) and name not in dead:
            wanted = demanded(name) if name[0] == "%" else -1
            mask |= _union(source for place, source in enumerate(value.sources) if wanted >> place & 1)
    return mask


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


class _Dependence(Value):
    """For each bit, the mask of the register's bits that it depends on. `known` never rests on the register."""

    __slots__ = ("bits", "known", "sources", "state")

    def __init__(self, state: _Demand, known: Bits, sources: Sequence[int] | None = None) -> None:
        self.state = state
        self.bits = known.bits
        self.known = known
        self.sources = [0] * known.bits if sources is None else list(sources)

    def _result(self, known: Bits, sources: Iterable[int]) -> _Dependence:
        result = _Dependence(self.state, known, list(sources))
        for place in positions(known.zeros | known.ones):
            result.sources[place] = 0
        return result

    def _mixed(self, known: Bits, *others: Value) -> _Dependence:
        everything = _union(_union(cast(_Dependence, value).sources) for value in (self, *others))
        return self._result(known, [everything] * known.bits)

    def constant(self, value: int, bits: int | None = None) -> Value:
        return _Dependence(self.state, self.known.constant(value, bits))

    def binary(self, operation: Binary, other: Value) -> Value:
        right = cast(_Dependence, other)
        known, amount = self.known.binary(operation, right.known), right.known.value
        if operation in ("and", "or", "xor"):
            return self._result(known, map(or_, self.sources, right.sources))
        if operation in ("add", "sub", "mul"):
            return self._result(known, accumulate(map(or_, self.sources, right.sources), or_))
        if operation in ("udiv", "urem") or amount is None:
            return self._mixed(known, right)
        steps = min(amount, self.bits)
        if operation == "shl":
            return self._result(known, [0] * steps + self.sources[: self.bits - steps])
        return self._result(known, self.sources[steps:] + [self.sources[-1] if operation == "ashr" else 0] * steps)

    def compare(self, comparison: Comparison, other: Value) -> Value:
        return self._mixed(self.known.compare(comparison, cast(_Dependence, other).known), other)

    def choose(self, if_set: Value, if_clear: Value) -> Value:
        if self.known.value is not None:
            return if_set if self.known.ones else if_clear
        self.state.need(self)  # it may choose poison, which spreads even from bits that nobody reads
        first, second = cast(_Dependence, if_set), cast(_Dependence, if_clear)
        return self._result(first.known.meet(second.known), map(or_, first.sources, second.sources))

    def extract(self, low: int, bits: int) -> Value:
        return _Dependence(self.state, self.known.extract(low, bits), self.sources[low : low + bits])

    def concat(self, high: Value) -> Value:
        top = cast(_Dependence, high)
        return _Dependence(self.state, self.known.concat(top.known), self.sources + top.sources)

    def sext(self, bits: int) -> Value:
        return self._result(self.known.sext(bits), self.sources + self.sources[-1:] * (bits - self.bits))

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Value:
        return self._mixed(Bits(bits), *others)

    def poison_if(self, condition: Value) -> Value:
        self.state.need(condition)
        return self

    def is_poison(self) -> Value:
        return _Dependence(self.state, Bits(1))

    def freeze(self, replacement: Value) -> Value:
        return _Dependence(self.state, Bits(self.bits), self.sources)


class _Demand(State):
    """Whatever it does not override, such as a branch or a look across lanes, is unsupported and needs every bit."""

    def __init__(self, inst: Instruction, register: str, constant: Callable[[str], int | None]) -> None:
        super().__init__(inst.block.function)
        self._register = register
        self._constant = constant
        self.was_read = False
        self.needed = 0  # whatever becomes of the results
        self.written: list[tuple[str, _Dependence]] = []

    def need(self, *values: Value | None) -> None:
        for value in values:
            if value is not None:
                self.needed |= _union(cast(_Dependence, value).sources)

    def constant(self, value: int, bits: int) -> Value:
        return _Dependence(self, Bits.of(value, bits))

    def arbitrary(self, bits: int) -> Value:
        return _Dependence(self, Bits(bits))

    def get(self, name: str, bits: int) -> Value:
        if name == self._register:
            self.was_read = True
            return _Dependence(self, Bits(bits), [1 << place for place in range(bits)])
        self.need(*(value for written, value in self.written if written == name))
        value = self._constant(name) if name[0] == "%" else None
        return self.arbitrary(bits) if value is None else self.constant(value, bits)

    def put(self, name: str, value: Value) -> None:
        self.written.append((name, cast(_Dependence, value)))

    def address_of(self, symbol: Operand, bits: int) -> Value:
        return self.arbitrary(bits)

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        self.need(address, value, active)

    def undefined_if(self, condition: Value, reason: str) -> None:
        self.need(condition)

    def active(self) -> Value:
        return self.arbitrary(1) if self.wave_size else self.constant(1, 1)

    def merge_active(self, name: str, value: Value) -> Value:
        return value

    def lane_bit(self, mask: Value) -> Value:
        self.need(mask)
        return self.arbitrary(1)
