"""An interpreter that records all that the outside can see, and stands something in for whatever has no semantics.

A pure opcode with no semantics is a pseudo-random function of its inputs. A call or another effect goes into the trace
with its inputs, and its results depend on its place in the trace: two runs whose traces agree get the same results.
What comes from such a stand-in carries the mark MADE_UP. It can show that two runs are alike, never that they differ.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from random import Random
from typing import NamedTuple, cast

from mirtool import ir
from mirtool.checks import memory_operands
from mirtool.checks.rules import check_rules
from mirtool.execution.interpreter import Inputs, Interpreter
from mirtool.execution.memory import Memory, Place, noise
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.machine import Machine
from mirtool.semantics import abi
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.ordering import FULL_FENCE, Order
from mirtool.semantics.physical import Cell
from mirtool.semantics.registry import execute
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value, ones

from . import promises, regions
from .accesses import Access, Journal
from .unknowns import DEFAULT_BITS, application, digest, hash_function

MADE_UP = 1

_MARKERS = ("ADJCALLSTACK", "LIFETIME_")
_SMALL_RESULTS = (0, 1, -1)
_EXEC = ("$exec", "$exec_lo", "$exec_hi")
_ASSEMBLY_EFFECTS = 0b11001  # side effects, may load, may store
_WIDEST_ANSWER = 512


class Stores(NamedTuple):
    """What the outside finds in memory when it gains control."""

    places: set[Place]
    memory: Memory
    control: int  # the marks of what led there


class Variation(NamedTuple):
    """Other choices for what a run is free to choose."""

    draw: Callable[[int], int] | None = None  # an arbitrary value of so many bits
    keeps_subnormals: bool = False


class ModelledRun(Interpreter):
    """With `modelling` off it refuses to guess, as its base does, but still tells which stores the outside sees.

    `original` is the run that this one will be compared with. Other threads do to this run what they did to that one.
    """

    def __init__(
        self,
        function: Function,
        inputs: Inputs,
        seed: int = 0,
        choice: int = 2,
        modelling: bool = True,
        original: ModelledRun | None = None,
    ) -> None:
        self.variation = Variation()
        self.control = 0  # the marks of all that has decided the path
        self._call_masks: list[ir.RegisterMask] = []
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
        self._follow_promises()
        self._history = 0  # a digest of the stores and effects so far
        self._outgoing: list[Value] = []
        self._stack_pointer = abi.abi_of(function).stack_pointer(function)
        self.stack = regions.OwnStack(function, self._initial_stack_pointer())
        self.journal: Journal = Journal(self.stack, seed, original.journal if original else None)
        self._hidden = regions.HiddenBytes(self.stack)

    def _initial_stack_pointer(self) -> int | None:
        name = self._stack_pointer
        if self.wave_size or not name:
            return None
        return cast(Concrete, self.get(name, self.width(name, DEFAULT_BITS))).lanes[0]

    def stores(self) -> list[Stores]:
        """At each point where the outside had control, and last at the return."""
        final = {place for place in self.memory.written if not self.stack.holds(place)}
        return [*self.published, Stores(final, self.memory, self.control)]

    def whole(self, reg: Reg | str, default_bits: int = DEFAULT_BITS) -> Concrete:
        return cast(Concrete, self.read(reg, self.width(reg, default_bits)))

    def float_mode(self) -> Concrete:
        """Of a GPU."""
        from mirtool.targets.amdgpu.semantics.mode_register import mode_of

        return cast(Concrete, mode_of(self))

    def follows(self, other: ModelledRun) -> bool:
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

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        if not self.modelling:
            return super().unknown(name, bits, inputs)
        return self._apply(name, 0, bits, inputs)

    def approximate(self, name: str, ideal: Value, inputs: Sequence[Value]) -> Value:
        return (
            self.unknown(name, ideal.bits, inputs)
            if self.modelling and name not in self._rules.exact_estimates
            else ideal
        )

    def _apply(self, name: str, output: object, bits: int, inputs: Sequence[Value]) -> Value:
        self.used_model = True
        self.unknown_names.add(name)
        function = hash_function(bits, name, output, self.seed)
        return self.constant(0, 1).marked(MADE_UP).call(function, bits, *inputs)

    # Control

    def put(self, name: str, value: Value) -> None:
        if name in _EXEC:
            self.control |= cast(Concrete, value).marks
        super().put(name, value)

    def branch(self, target: Block, condition: Value | None = None) -> None:
        if condition is not None:
            self.control |= cast(Concrete, condition).marks
        super().branch(target, condition)

    def _next_block(self, block: Block) -> Block:
        for fence in self.implied_fences.get(block, ()):
            execute(self, fence)
        return super()._next_block(block)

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
        if is_argument:
            self._outgoing += [self.constant(self.inst.memory[0].offset, DEFAULT_BITS), value]
        if is_argument or (self.wave_size and memory_operands.writes_stack_slot(self.inst)):
            for place in places:
                self.stack.slots.update((*place[:2], place[2] + offset) for offset in range(value.bits // 8))
        if is_argument or not self._is_spill():
            self._let_escape(value)
            self._history += self._digest([address, value])  # a sum, because stores may change places
            if any(stored.poison_bits(lane) != ones(stored.bits) for lane in range(len(stored.numbers()))):
                self.sunk |= stored.marks
        self.sunk |= where.marks | (cast(Concrete, active).marks if active is not None else 0)

    def _record(
        self, address: Value, size: int, space: int, active: Value | None, is_store: bool, is_constant: bool = False
    ) -> list[Place]:
        inst = self.inst
        places = [place for place in self._places(address, space, active) if place is not None]
        (self.busy if places else self.idle).add(inst)
        if self.modelling and places:
            marks = cast(Concrete, address).marks | self.control
            may_move = is_constant or self._is_ordered(inst)
            self.journal.add(
                Access(inst, places, size, is_store, len(self.effects), may_move, marks, ones(address.bits))
            )
        return places

    def _let_escape(self, value: Value) -> None:
        for span in self.stack.let_escape(cast(Concrete, value).lanes):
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
            for place in [*self.memory.written, *self._hidden.places_of(span)]:
                if place[2] in span:
                    self.memory.written[place] = None

    # Instructions with no semantics

    def step(self, inst: Instruction) -> None:
        for fence in self.implied_fences.get(inst, ()):
            execute(self, fence)
        try:
            execute(self, inst)
        except UnsupportedError:
            if not self.modelling:
                raise
            self.used_model = True
            self._stand_in(inst)
        if self.modelling and inst.opcode.startswith(self._rules.barriers):
            self._hand_over()
        elif self.modelling and inst.opcode.startswith("LIFETIME_"):
            self._end_lifetime(inst)

    def _stand_in(self, inst: Instruction) -> None:
        info = inst.info
        if inst.opcode.startswith(_MARKERS):
            return
        if self.wave_size and any(reg.name in _EXEC for reg in inst.defs):
            raise UnsupportedError("mirtool does not know how it changes exec")
        if info.is_return and not (info.is_call and info.is_barrier):
            raise UnsupportedError("mirtool does not know when it returns")
        if info.is_call:
            self._call(inst)
            return
        name, inputs = application(self, inst)
        if self.wave_size and any(reg.name == "$mode" for reg in inst.uses):
            inputs.append(self.float_mode())
        is_assembly = inst.opcode.startswith("INLINEASM")
        branches = info.is_branch or (bool(inst.targets) and (info.is_terminator or info.is_opaque or is_assembly))
        if is_assembly:
            self._assemble(inst, name, inputs)
        elif branches:
            self._define(inst, name, inputs)
        elif info.may_store or info.has_side_effects or any(access.is_ordered for access in inst.memory):
            self.unknown_names.add(name)
            self.control |= MADE_UP  # it may do nothing that anybody sees, or anything
            orders = " ".join(str(access) for access in map(Order.of_access, inst.memory) if access)
            volatile = "volatile " * any("volatile" in access.flags for access in inst.memory)
            writes_memory = info.may_store or not info.may_load or bool(orders)
            self._act(inst, f"{volatile}{name} {orders}".rstrip(), inputs, writes_memory, MADE_UP)
        elif info.may_load:
            if not memory_operands.cannot_fault(inst):
                self.unknown_loads.add(digest([name, self._digest(inputs)]))
            self._define(inst, name, inputs if memory_operands.reads_constant(inst) else [*inputs, self._moment()])
        else:
            self._define(inst, name, inputs)
        if branches:
            self._branch(inst, name, inputs)

    def _moment(self) -> Concrete:
        """Stands for the contents of memory."""
        return self.constant(digest([self._history, self.journal.acquired]), DEFAULT_BITS)

    def _assemble(self, inst: Instruction, name: str, inputs: Sequence[Value]) -> None:
        extra = inst.operands[1] if len(inst.operands) > 1 else None
        if isinstance(extra, ir.Imm) and not extra.value & _ASSEMBLY_EFFECTS and inst.defs:
            self._define(inst, name, inputs)
        else:
            self.unknown_names.add(name)
            self._act(inst, name, inputs, writes_memory=True, marks=MADE_UP)

    def _define(self, inst: Instruction, name: str, inputs: Sequence[Value]) -> None:
        wave: list[Value] = []
        if self.wave_size and any(len(cast(Concrete, value).lanes) > 1 for value in inputs):
            wave = [self._across_lanes(inputs)]
        crosses_lanes = (inst.info.is_convergent and not inst.info.is_compare) or self._rules.crosses_lanes(inst)
        crosses_lanes |= self.wave_size > 0 and inst.info.is_opaque
        is_vector = self.wave_size > 0 and any(reg.name in _EXEC for reg in inst.uses)
        # An explicit result comes last, because an implicit one may name a register around it.
        for output, reg in reversed(list(enumerate(inst.defs))):
            if reg.name == ir.NO_REGISTER or (inst.info.is_call and reg.name == self._stack_pointer):
                continue
            bits = self.width(reg, DEFAULT_BITS)
            if self.is_per_lane(reg.name):
                value = self._apply(name, output, bits, [*inputs, *wave, self.lane_id()] if crosses_lanes else inputs)
            elif is_vector and bits == self.wave_size and not crosses_lanes:
                value = self.ballot(self.active().select(self._apply(name, output, 1, inputs), 0))
            else:
                value = self._apply(name, output, bits, wave or inputs)
            self.write(reg, value)

    def _across_lanes(self, inputs: Sequence[Value]) -> Concrete:
        marks = 0
        for value in inputs:
            marks |= cast(Concrete, value).marks
        return self.constant(self._digest([*inputs, self.lane_id()]), DEFAULT_BITS).marked(marks)

    def _branch(self, inst: Instruction, name: str, inputs: Sequence[Value]) -> None:
        """The way depends on the inputs alone, so equal conditions lead the same way."""
        if self.wave_size:
            raise UnsupportedError("mirtool does not know where it branches")
        block, targets = inst.block, inst.targets
        falls_on = inst.next is not None or self.function.block_after(block) in block.successors
        if inst.info.is_indirect_branch or not targets:
            tables = self.function.jump_tables().values()
            listed = [table for table in tables if set(table) <= {each.number for each in block.successors}]
            if len(listed) != 1 or not listed[0]:
                raise UnsupportedError("mirtool does not know where it branches")
            index = cast(Concrete, self._apply(name, -1, DEFAULT_BITS, inputs))
            self.control |= index.marks
            self.undefined_if(index.is_poison(), "a branch depends on poison")
            self.branch(self.function.block(listed[0][index.lanes[0] % len(listed[0])]))
        elif len(targets) > 1:
            raise UnsupportedError("mirtool does not know where it branches")
        elif inst.info.is_barrier:
            self.branch(targets[0])
        else:
            condition = self._apply(name, -1, 1, inputs)
            self.branch(targets[0], condition if falls_on else condition | 1)

    # Calls

    def _call(self, inst: Instruction) -> None:
        symbols = [ir.without_target_flags(operand) for operand in inst.operands]
        callee = [str(each) for each in symbols if isinstance(each, ir.Global | ir.ExternalSymbol | ir.McSymbol)]
        ambient = (*_EXEC, *self._rules.ambient_registers, self._stack_pointer, ir.NO_REGISTER)
        passed = [reg for reg in inst.uses if reg.name not in ambient]
        passed.sort(key=lambda reg: reg.name if reg.implicit else "")
        if inst.info.may_load:  # its address operands say where the callee's address lies
            callee += [str(operand) for operand in inst.operands[:5] if isinstance(operand, ir.Imm)]
        arguments: list[Value] = [self.whole(reg) for reg in passed]
        if inst.opcode in self._rules.lane_calls and not callee and len(set(cast(Concrete, arguments[0]).lanes)) > 1:
            raise UnsupportedError("lanes call different functions, in an order that is not fixed")
        on_stack = sorted(zip(self._outgoing[::2], self._outgoing[1::2], strict=True), key=_offset)
        self._outgoing = []
        arguments += [self.float_mode()] * bool(self.wave_size)
        arguments += [value for pair in on_stack for value in pair]
        if any(isinstance(each, ir.ExternalSymbol) for each in symbols):
            self.unknown_names.update(callee)
            self.control |= MADE_UP  # llc makes these calls itself, and knows what they compute
        if not inst.info.is_return:
            self._clobber([operand for operand in inst.operands if isinstance(operand, ir.RegisterMask)])
        name = " ".join(["call", *callee])
        known = next((each.name for each in symbols if isinstance(each, ir.Global)), None)
        effects = promises.callee_effects(self.function, known) if known else promises.Effects()
        if effects.is_removable and not inst.info.is_return:
            for value in arguments if effects.reads else ():
                self._let_escape(value)
            self._define(inst, name, [*arguments, self._moment()] if effects.reads else arguments)
        else:
            self._act(inst, name, arguments, writes_memory=effects.writes or effects.reads)
        if known and not inst.info.is_return:
            self._keep_result_promise(promises.result_promise(self.function, known))
        if inst.info.is_return:
            self._stopped, self.left_by = True, inst

    def _keep_result_promise(self, promise: promises.Promise | None) -> None:
        if promise is not None and len(promise.registers) == 1:
            value = self.whole(promise.registers[0])
            self.write(promise.registers[0], value.call(promise.keep, value.bits))

    def _clobber(self, masks: list[ir.RegisterMask]) -> None:
        self._call_masks += [mask for mask in masks if mask not in self._call_masks]
        for cell, (holder, low) in list(self.physical.cells.items()):
            if not all(_survives(self.machine, cell, mask) for mask in masks):
                self.physical.cells[cell] = self._clobbered(cell, holder.extract(low, cell.bits)), 0

    def untouched(self, cell: Cell) -> Value:
        value = super().untouched(cell)
        return (
            value
            if all(_survives(self.machine, cell, mask) for mask in self._call_masks)
            else self._clobbered(cell, value)
        )

    def _clobbered(self, cell: Cell, old: Value) -> Value:
        """A callee restores the lanes that were inactive."""
        value = self.arbitrary(cell.bits)
        return self.active().select(value, old) if self.is_per_lane(cell.owner) else value

    def _act(self, inst: Instruction, name: str, inputs: Sequence[Value], writes_memory: bool, marks: int = 0) -> None:
        is_scalar = not (inst.info.is_call or inst.info.is_generic or any(reg.name in _EXEC for reg in inst.uses))
        lanes = None if is_scalar and not any(self.is_per_lane(reg.name) for reg in inst.uses) else self.active()
        if lanes is not None and not any(lanes.lanes):
            return
        self.effect(name, inputs, lanes)
        for value in inputs:
            self._let_escape(value)
        if writes_memory:
            self._hand_over()
        for output, reg in reversed(list(enumerate(inst.defs))):
            if reg.name in (self._stack_pointer, ir.NO_REGISTER) or inst.info.is_return:
                continue
            if inst.info.is_call and (reg.name in inst.info.implicit_defs or not reg.implicit):  # the return address
                self.write(reg, self.arbitrary(self.width(reg, DEFAULT_BITS)))
            else:
                self.write(reg, self.answer(reg, None if reg.implicit else output).marked(marks))

    def answer(self, reg: Reg, position: int | None = None) -> Concrete:
        """What the latest effect left in a register. Its low part gets the low part of the same answer."""
        key = min(self.machine.registers.units(reg.name), default=reg.name) if position is None else (position,)
        count = self.wave_size if self.is_per_lane(reg.name) else 1
        return self._answer(self.width(reg, DEFAULT_BITS), count, (len(self.effects), key))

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
        self.memory = regions.ClobberedMemory(seed, self._at_entry, self._hidden)
        self._history = seed
        self._follow_promises()

    def _follow_promises(self) -> None:
        stores = self._original.stores() if self._original else []
        if len(self.published) < len(stores):
            self.memory.promised = stores[len(self.published)].memory.promised


def _loaded_ranges(function: Function) -> dict[Instruction, promises.Promise | None]:
    loads = (inst for inst in function.instructions() if len(inst.memory) == 1 and inst.memory[0].metadata)
    return {inst: promises.loaded_promise(function, inst.memory[0]) for inst in loads}


def _offset(argument: tuple[Value, Value]) -> int:
    return cast(Concrete, argument[0]).lanes[0]


@cache
def _survives(machine: Machine, cell: Cell, mask: ir.RegisterMask) -> bool:
    table = machine.registers
    if mask.name is None:
        return table.is_reserved(cell.owner) or cell.owner in mask.preserved
    is_known = mask.name in table.mask_names()
    return not is_known or table.is_reserved(cell.owner) or table.mask_preserves(mask.name, cell.owner)
