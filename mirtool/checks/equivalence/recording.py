"""An interpreter that records all that the outside can see: effects in order, and memory whenever others have control.

When the outside gains control, it reads what it can reach and may write it. What it writes depends only on the seed and
on the place in the trace, so two runs whose traces agree meet the same outside.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Collection, Mapping, Sequence
from hashlib import shake_128
from random import Random
from typing import NamedTuple, cast

from mirtool import ir
from mirtool.checks import memory_operands
from mirtool.checks.rules import check_rules
from mirtool.execution import layout
from mirtool.execution.interpreter import Inputs, Interpreter, UndefinedBehaviourError
from mirtool.execution.memory import SHARED, Memory, Place, noise
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.semantics import abi
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.ordering import FULL_FENCE, Order
from mirtool.semantics.registry import execute
from mirtool.semantics.value import Value, ones

from . import frames, promises
from .memory import Access, ClobberedMemory, HiddenBytes, Journal, OwnStack

MADE_UP = 1  # the mark of what comes from a stand-in
DEFAULT_BITS = 64  # of a register or an immediate whose width the tables do not give

_SMALL_RESULTS = (0, 1, -1)
_WIDEST_ANSWER = 512
_FRAME_REACH = 1 << 16  # below the stack pointer, beyond the frame's stated size


class Stores(NamedTuple):
    """What the outside finds in memory when it gains control."""

    places: set[Place]
    memory: Memory
    control: int  # the marks of what led there


class Source(NamedTuple):
    """A value that came from outside: a call's result, or with an address, one that was loaded."""

    moment: int  # as `Trial.answers` or `Trial.memory` counts
    address: int | None
    bits: int
    value: int


class Variation(NamedTuple):
    """Other choices for what a run is free to choose."""

    draw: Callable[[int], int] | None = None  # an arbitrary value of so many bits
    keeps_subnormals: bool = False


class RecordedRun(Interpreter):
    """With `modelling` off it refuses to guess, as its base does, but still tells which stores the outside sees.

    `original` is the run that this one will be compared with. Other threads do to this run what they did to that one.
    `offsets` are those that the other function's frame gives to this one's stack objects, and `alignments` those that
    it has raised.
    """

    def __init__(
        self,
        function: Function,
        inputs: Inputs,
        seed: int = 0,
        choice: int = 2,
        modelling: bool = True,
        original: RecordedRun | None = None,
        offsets: frames.Offsets | None = None,
        alignments: Mapping[int, int] | None = None,
    ) -> None:
        self._alignments = alignments or {}
        self._offsets = offsets or function.analysis(frames.own_offsets) or {}
        self.variation = Variation()
        self.control = 0  # the marks of all that has decided the path
        self._rules = check_rules(function)
        super().__init__(function, inputs, seed, choice)
        self.modelling = modelling
        self.taken_as_plain: Collection[Instruction] = ()  # their volatile accesses are no effects
        self.implied_fences: Mapping[Instruction | Block, Sequence[Instruction]] = {}  # ahead of it, or at its end
        self.entry_lanes = self.active()
        self.left_by: Instruction | None = None
        self.used_arbitrary = False
        self.used_model = False
        self.unknown_names: set[str] = set()  # of the stand-ins
        self.published: list[Stores] = []
        self.control_at_effects: list[int] = []
        self.unknown_loads: set[int] = set()  # a digest of each load that has no semantics
        self.sunk = 0  # the marks of the values that were stored where they may count
        self.idle: set[Instruction] = set()  # loads and stores, until some lane of theirs touches memory
        self.busy: set[Instruction] = set()
        self._original = original
        self._at_entry = self.memory
        self.sources: list[Source] = []
        self.last_loaded: Concrete | None = None
        self.path: list[tuple[int, int, int]] = []  # at each fork: the block, where it would go, and where it went
        self.route: Callable[[Block, Block], Block] | None = None  # overrides the branches
        self.follows_path = False  # of the original
        self.unprotected: Instruction | None = None  # it used the stack below the stack pointer and the red zone
        self._given: dict[int, dict[Place, int]] = {}
        self._vacant_stores: dict[int, bool] = {}  # since the last call; whether the byte is said to be an argument
        self._lowest_access: int | None = None  # in the frame, by the current instruction
        self._follow_promises()
        self._history = 0  # a digest of the stores and effects so far
        self._outgoing: list[Value] = []
        self._stack_pointer = abi.abi_of(function).stack_pointer(function)
        self.stack = OwnStack(function, self.objects, self._frame(offsets or {}))
        self.journal: Journal = Journal(self.stack, seed, original.journal if original else None)
        self._hidden = HiddenBytes(self.stack)
        # No caller has such a pointer. The number is there by chance, and would be taken for one.
        given = (number for name in inputs if name != self._stack_pointer for number in inputs[name])
        is_original = modelling and original is None and not self.wave_size
        self._inputs_in_frame = {number for number in given if number in self.stack.frame} if is_original else set()

    def place_objects(self) -> layout.ObjectAddresses:
        placed = {(False, index): self.frame_base + offset for index, offset in self._offsets.items()}
        return layout.scattered_objects(self.function, self.frame_base, self.seed, self._alignments) | placed

    def _frame(self, borrowed: frames.Offsets) -> range:
        """Outgoing arguments must not land on the objects that lie where the other function has them."""
        name = self.stack_pointer
        if not name:
            return range(0)
        if borrowed:
            self.put(name, self.whole(name) - layout.round_up(max(-min(borrowed.values()), 0), _FRAME_REACH))
            self.at_entry.put(name, self.whole(name))
        return range(self.whole(name).lanes[0] - _FRAME_REACH - frames.stack_size(self.function), self.frame_base)

    def give_memory(self, content: Mapping[tuple[int, int], int]) -> None:
        """As `Trial.memory` has it. A run that has an original finds what that found."""
        for (moment, address), byte in content.items():
            if self.constants.byte(address) is None:
                self._given.setdefault(moment, {})[0, SHARED, address] = byte
        self._follow_promises()

    def stores(self) -> list[Stores]:
        """At each point where the outside had control, and last at the return."""
        final = {place for place in self.memory.written if not self.stack.holds(place)}
        return [*self.published, Stores(final, self.memory, self.control)]

    def whole(self, reg: Reg | str, default_bits: int = DEFAULT_BITS) -> Concrete:
        return cast(Concrete, self.read(reg, self.width(reg, default_bits)))

    def float_mode(self) -> Concrete:
        """Of a GPU."""
        assert self.semantics.mode_of is not None
        return cast(Concrete, self.semantics.mode_of(self))

    def follows(self, other: RecordedRun) -> bool:
        """Whether other threads acted in this run as they would have with `other` as its original."""
        return self.journal.follows(other.journal)

    def marks_of(self, name: str) -> int:
        value = self._virtual.get(name) if name[0] == "%" else self.whole(name)
        return 0 if value is None else cast(Concrete, value).marks

    def mark(self, reg: Reg, marks: int) -> None:
        """Adds marks to what a register holds."""
        if reg.name in self._virtual:
            self.put(reg.name, cast(Concrete, self._virtual[reg.name]).marked(marks))
        elif reg.is_physical:
            self.put(reg.name, self.whole(reg.name).marked(marks))

    # What the base leaves open

    def arbitrary(self, bits: int) -> Concrete:
        self.used_arbitrary = True
        draw = self.variation.draw
        return Concrete.of(draw(bits), bits) if draw else super().arbitrary(bits)

    def flushes_results(self) -> bool:
        return not self.variation.keeps_subnormals

    # Control

    def put(self, name: str, value: Value) -> None:
        if name in self._rules.mask_registers:
            self.control |= cast(Concrete, value).marks
        super().put(name, value)

    def branch(self, target: Block, condition: Value | None = None) -> None:
        if condition is not None:
            self.control |= cast(Concrete, condition).marks
        super().branch(target, condition)

    def _next_block(self, block: Block) -> Block:
        for fence in self.implied_fences.get(block, ()):
            execute(self, fence)
        natural = super()._next_block(block)
        if self._stopped or self.wave_size:
            return natural
        taken = self.route(block, natural) if self.route else natural
        if len(block.successors) > 1:
            if self.follows_path and self._original:
                lead = self._original.path[len(self.path) : len(self.path) + 1]
                if not lead or lead[0][:2] != (block.number, natural.number):
                    raise self._failure(UndefinedBehaviourError, "it leaves the original's path")
                taken = self.function.block(lead[0][2])
            self.path.append((block.number, natural.number, taken.number))
        return taken

    def undefined_if(self, condition: Value, reason: str) -> None:
        flag = cast(Concrete, condition)
        if flag.poison or any(flag.lanes):
            self.control |= flag.marks
        super().undefined_if(condition, reason)

    def stop(self, condition: Value | None = None) -> None:
        if condition is not None:
            self.control |= cast(Concrete, condition).marks
        super().stop(condition)
        if self._stopped:
            self.left_by = self.inst

    def end_wave(self, condition: Value) -> None:
        self.control |= cast(Concrete, condition).marks
        super().end_wave(condition)

    # Effects and memory

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        if self.inst in self.taken_as_plain and name.startswith("volatile"):
            return
        count = len(self.effects)
        expected = self._original.effects[count : count + 1] if self._original else None
        if name == "fence" and expected is not None and [effect.name for effect in expected] != [name]:
            return  # one more fence only allows less
        super().effect(name, values, active, order)
        if len(self.effects) > count:
            self.control_at_effects.append(self.control)
            if self.modelling:
                self.journal.pass_effect(order, self.memory)

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        current, inst = self.memory, self.inst
        is_constant = memory_operands.reads_constant(inst)
        is_constant |= not space and self.constants.byte(cast(Concrete, address).lanes[0]) is not None
        self._record(address, size, space, active, is_store=False, is_constant=is_constant)
        if is_constant:
            self.memory = self._at_entry
        try:
            self._keep_range(address, size, space, active)
            value = cast(Concrete, super().load(address, size, space, active))
        finally:
            self.memory = current
        self.last_loaded, start = value, cast(Concrete, address).lanes[0]
        if self.modelling and not (self.wave_size or space or is_constant or self._original):
            place = space, SHARED, start
            if place not in current.written and not self.stack.hides(place):
                self.sources.append(Source(len(self.published), start, value.bits, value.lanes[0]))
        if self.modelling and self.seed % 2 and not inst.info.may_store and self._is_ordered(inst):
            # Another thread may just have written it.
            other = self._answer(value.bits, len(value.lanes), (len(self.effects), "load")).marked(value.marks)
            return value if any("range" in dict(access.metadata) for access in inst.memory) else other
        return value

    def _keep_range(self, address: Value, size: int, space: int, active: Value | None) -> None:
        """Makes untouched memory keep the promise of a `!range`, for this run and for the one that follows it."""
        promise = self.function.analysis(_loaded_ranges).get(self.inst) if self.modelling else None
        if promise is None or promise.bits != 8 * size or self._original is not None:
            return
        for start in filter(None, self._places(address, space, active)):
            places = [(*start[:2], start[2] + offset & ones(address.bits)) for offset in range(size)]
            kept = promise.keep(self.memory.read(start, size, address.bits)[0]).to_bytes(size, "little")
            if not any(place in self.memory.written for place in places):
                self.memory.promised.update(zip(places, kept, strict=True))

    def _is_ordered(self, inst: Instruction) -> bool:
        return inst not in self.taken_as_plain and any(access.is_ordered for access in inst.memory)

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        super().store(address, value, space, active)
        stored, where = cast(Concrete, value), cast(Concrete, address)
        places = self._record(address, value.bits // 8, space, active, is_store=True)
        if not places:
            return
        self.control |= where.marks & MADE_UP  # it may have been meant for any place
        is_argument = memory_operands.passes_argument(self.inst)
        if self.function.analysis(frames.stack_alignment):
            is_argument = self._note_argument(where.lanes[0], value.bits // 8)
        elif is_argument:
            self._outgoing += [self.constant(self.inst.memory[0].offset, DEFAULT_BITS), value]
        if (self._outgoing and is_argument) or (self.wave_size and memory_operands.writes_stack_slot(self.inst)):
            for place in places:
                self.stack.slots.update((*place[:2], place[2] + offset) for offset in range(value.bits // 8))
        if is_argument or not self._is_spill():
            self._let_escape(value)
            self._history += self._digest([address, value])  # a sum, because stores may change places
            if any(stored.poison_bits(lane) != ones(stored.bits) for lane in range(len(stored.numbers()))):
                self.sunk |= stored.marks
        self.sunk |= where.marks | (cast(Concrete, active).marks if active is not None else 0)

    def _note_argument(self, address: int, size: int) -> bool:
        """Whether a store may pass an argument. A push may store more than its memory operand says that it passes."""
        inst = self.inst
        if "frame-setup" in inst.flags or not self.stack.is_vacant(address):
            return False
        labels = [access for access in inst.memory if access.source == ir.PseudoSource("stack")]
        if len(inst.memory) == 1 and labels and labels[0].type:
            size = min(size, max(self.function.bits(labels[0].type) // 8, 1))
        self._vacant_stores.update(dict.fromkeys(range(address, address + size), bool(labels)))
        return True

    def _record(
        self, address: Value, size: int, space: int, active: Value | None, is_store: bool, is_constant: bool = False
    ) -> list[Place]:
        inst = self.inst
        places = [place for place in self._places(address, space, active) if place is not None]
        (self.busy if places else self.idle).add(inst)
        if self.modelling and places:
            if places[0][2] in self.stack.frame:
                self._lowest_access = min(places[0][2], self._lowest_access or places[0][2])
            marks = cast(Concrete, address).marks | self.control
            may_move = is_constant or self._is_ordered(inst)
            self.journal.add(
                Access(inst, places, size, is_store, len(self.effects), may_move, marks, ones(address.bits))
            )
        return places

    def _let_escape(self, value: Value) -> None:
        numbers, bits = cast(Concrete, value).lanes, self.machine.pointer_bits()
        if value.bits > bits and not self.wave_size:
            numbers = [numbers[0] >> low & ones(bits) for low in range(0, value.bits, bits)]
        if self._inputs_in_frame.intersection(numbers):
            raise self._failure(UndefinedBehaviourError, "an input points into the function's own frame")
        for span in self.stack.let_escape(numbers):
            self._hidden.reveal(span, self.memory)

    def _is_spill(self) -> bool:
        named = [*self.inst.operands, *(access.source for access in self.inst.memory)]
        slots = (self.function.frame.lookup(each) for each in named if isinstance(each, ir.StackRef))
        return any(slot is not None and slot.kind == "spill-slot" for slot in slots)

    def _digest(self, values: Sequence[Value]) -> int:
        """Of the active lanes."""
        lanes = [lane for lane, is_on in enumerate(self.active().lanes) if is_on]
        return digest([cast(Concrete, value).lane(lane) for value in values for lane in lanes])

    def _end_lifetime(self, inst: Instruction) -> None:
        """Outside its lifetime an object holds nothing, since llc gives its place to others."""
        if isinstance(inst.operands[0], ir.StackRef):
            start = cast(Concrete, self.address_of(inst.operands[0], DEFAULT_BITS)).lanes[0]
            span = self.stack.object_at(start) or range(0)
            self.stack.mortal.add(span)
            for place in [*self.memory.written, *self._hidden.places_of(span)]:
                if place[2] in span:
                    self.memory.written[place] = None

    # The outside

    def _answer(self, bits: int, count: int, key: object) -> Concrete:
        """Some answers are small, so that code which tests them takes both ways."""
        random, widest = Random(noise(DEFAULT_BITS, self.seed, key)), max(bits, _WIDEST_ANSWER)
        numbers = [random.choice([*_SMALL_RESULTS, *[random.getrandbits(widest)] * 3]) for _ in range(count)]
        return Concrete(bits, [number & ones(bits) for number in numbers])

    def _hand_over(self) -> None:
        """The outside reads what it can reach, and may write it."""
        self.used_model = True
        self.journal.orders[len(self.effects)] = FULL_FENCE
        self.journal.forget()
        self._hidden.keep(self.memory)
        seen = {place for place in self.memory.written if not self.stack.hides(place)}
        if self.inst.info.is_return:  # a tail call
            seen.update(filter(self.stack.is_argument, self._hidden.places()))
        self.published.append(Stores(seen, self.memory, self.control))
        seed = noise(DEFAULT_BITS, self.seed, len(self.published))
        self.memory = ClobberedMemory(seed, self._at_entry, self._hidden)
        self._history = seed
        self._follow_promises()

    def _follow_promises(self) -> None:
        moment, original = len(self.published), self._original
        if original is None:
            self.memory.promised.update(self._given.get(moment, {}))
        elif moment <= len(original.published):
            is_last = moment == len(original.published)
            self.memory.promised = (original.memory if is_last else original.published[moment].memory).promised


def digest(parts: Sequence[int | str]) -> int:
    return int.from_bytes(shake_128(marshal.dumps(list(parts), 0)).digest(DEFAULT_BITS // 8), "little")


def _loaded_ranges(function: Function) -> dict[Instruction, promises.Promise | None]:
    loads = (inst for inst in function.instructions() if len(inst.memory) == 1 and inst.memory[0].metadata)
    return {inst: promises.loaded_promise(function, inst.memory[0]) for inst in loads}
