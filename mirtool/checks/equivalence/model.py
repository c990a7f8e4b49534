"""An interpreter that stands something in for whatever has no semantics, so that two functions can be compared.

A pure opcode is a pseudo-random function of its inputs. A call or another effect goes into the trace with its inputs,
and its results depend on its place in the trace: two runs whose traces agree get the same results.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple, cast

from mirtool import ir
from mirtool.ir import Function, Instruction, Reg
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.interpreter import Inputs, Interpreter
from mirtool.semantics.memory import Memory, Place, noise
from mirtool.semantics.registry import execute
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value, ones

from . import regions
from .unknowns import DEFAULT_BITS, application, hash_function

_MARKERS = ("ADJCALLSTACK", "LIFETIME_")
_ORDERING_POINTS = ("FENCE", "S_BARRIER")
_DIVISION_ESTIMATE = "V_RCP_IFLAG_F32"
_SMALL_RESULTS = (0, 1, -1)
_EXEC = ("$exec", "$exec_lo", "$exec_hi")


class Stores(NamedTuple):
    """What the outside finds in memory when it gains control."""

    places: set[Place]
    memory: Memory


# A salt that makes a function zero. Random ones drive a loop of floats to NaN every time, as if they did not matter.
ALWAYS_ZERO = -1


class Variation(NamedTuple):
    """Other choices for what a run is free to choose."""

    guesses: Sequence[int] = ()  # arbitrary values come from these
    salted: Collection[str] = ()  # these unknown functions are other functions
    salt: int = 0


class ModelledRun(Interpreter):
    """With `modelling` off it refuses to guess, as its base does, but still tells which stores the outside sees."""

    def __init__(
        self, function: Function, inputs: Inputs, seed: int = 0, choice: int = 2, modelling: bool = True
    ) -> None:
        self.variation = Variation()
        super().__init__(function, inputs, seed, choice)
        self.modelling = modelling
        self.taken_as_plain: Collection[Instruction] = ()  # their volatile accesses are no effects
        self.entry_lanes = self.active()
        self.returned: list[tuple[Reg, Concrete]] | None = None
        self.used_arbitrary = False
        self.used_model = False
        self.unknown_names: set[str] = set()
        self.stood_in: dict[Instruction, str] = {}  # opcodes with no semantics, calls and inline assembly aside
        self.published: list[Stores] = []
        self._guesser = Random(choice)
        self._at_entry = self.memory
        self._history = 0  # a digest of the stores and effects so far
        self._outgoing: list[Value] = []
        self._stack_pointer = function.info.get("stackPtrOffsetReg") if self.wave_size else None
        self._stack_pointer = self._stack_pointer or self.machine.registers.stack_pointer
        self.stack = regions.OwnStack(function, self._initial_stack_pointer())
        self._hidden = regions.HiddenBytes(self.stack)

    def _initial_stack_pointer(self) -> int | None:
        name = self._stack_pointer
        if self.wave_size or not name:
            return None
        return cast(Concrete, self.get(name, self.width(name, DEFAULT_BITS))).lanes[0]

    def stores(self) -> list[Stores]:
        """At each point where the outside had control, and last at the return."""
        final = {place for place in self.memory.written if not self.stack.holds(place)}
        return [*self.published, Stores(final, self.memory)]

    # What the base leaves open

    def arbitrary(self, bits: int) -> Concrete:
        self.used_arbitrary = True
        guesses = self.variation.guesses
        return Concrete.of(self._guesser.choice(guesses), bits) if guesses else super().arbitrary(bits)

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        if not self.modelling:
            return super().unknown(name, bits, inputs)
        return self._apply(name, 0, bits, inputs)

    def approximate(self, name: str, ideal: Value, inputs: Sequence[Value]) -> Value:
        """Only integer division is known not to depend on the last place."""
        return self.unknown(name, ideal.bits, inputs) if self.modelling and name != _DIVISION_ESTIMATE else ideal

    def _apply(self, name: str, output: int, bits: int, inputs: Sequence[Value]) -> Value:
        self.used_model = True
        self.unknown_names.add(name)
        salt = self._salt(name)
        function = (lambda *_: 0) if salt == ALWAYS_ZERO else hash_function(bits, name, output, self.seed, salt)
        return self.constant(0, 1).call(function, bits, *inputs)

    def _salt(self, name: str) -> int:
        return self.variation.salt if name in self.variation.salted else 0

    def stop(self, condition: Value | None = None) -> None:
        super().stop(condition)
        if self._stopped:
            read = [reg for reg in self.inst.uses if reg.name in self.results and not reg.undef]
            self.returned = [(reg, self._whole(reg, self.results[reg.name].bits)) for reg in read]

    def end_wave(self, condition: Value) -> None:
        super().end_wave(condition)
        if self._stopped:
            self.returned = []

    def effect(self, name: str, values: Sequence[Value], active: Value | None = None) -> None:
        if not (self.inst in self.taken_as_plain and name.startswith("volatile")):
            super().effect(name, values, active)

    def _whole(self, reg: Reg, default_bits: int = DEFAULT_BITS) -> Concrete:
        return cast(Concrete, self.read(reg, self.width(reg, default_bits)))

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        current = self.memory
        if current is not self._at_entry and regions.reads_constant(self.inst):
            self.memory = self._at_entry
        try:
            return super().load(address, size, space, active)
        finally:
            self.memory = current

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        super().store(address, value, space, active)
        is_argument = regions.passes_argument(self.inst)
        if is_argument:
            self._outgoing += [self.constant(self.inst.memory[0].offset, DEFAULT_BITS), value]
        if is_argument or (self.wave_size and regions.writes_stack_slot(self.inst)):
            for place in filter(None, self._places(address, space, active)):
                self.stack.slots.update((*place[:2], place[2] + offset) for offset in range(value.bits // 8))
        if is_argument or not self._is_spill():
            self._let_escape(value)
            self._history += self._digest([address, value])  # a sum, because stores may change places

    def _let_escape(self, value: Value) -> None:
        for span in self.stack.let_escape(cast(Concrete, value).lanes):
            self._hidden.reveal(span, self.memory)

    def _is_spill(self) -> bool:
        slots = (self.function.frame.lookup(each) for each in self.inst.operands if isinstance(each, ir.StackRef))
        return any(slot is not None and slot.kind == "spill-slot" for slot in slots)

    def _digest(self, values: Sequence[Value]) -> int:
        """Of the active lanes."""
        lanes = [lane for lane, is_on in enumerate(self.active().lanes) if is_on]
        return hash(tuple(cast(Concrete, value).lane(lane) for value in values for lane in lanes))

    # Instructions with no semantics

    def step(self, inst: Instruction) -> None:
        try:
            execute(self, inst)
        except UnsupportedError:
            if not self.modelling:
                raise
            self.used_model = True
            self._stand_in(inst)
        else:
            if self.modelling and any(word in inst.opcode for word in _ORDERING_POINTS):
                self._hand_over(inst.opcode)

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
        is_assembly = inst.opcode.startswith("INLINEASM")
        if not is_assembly:
            self.stood_in[inst] = name
            self.unknown_names.add(name)
        branches = info.is_branch or (bool(inst.targets) and (info.is_terminator or info.is_opaque or is_assembly))
        is_ordered = any(access.is_ordered for access in inst.memory)
        if branches and not is_assembly:
            self._define(inst, name, inputs)
        elif is_assembly or is_ordered or info.may_store or info.has_side_effects:
            self._act(inst, name, inputs, writes_memory=info.may_store or is_assembly or not info.may_load)
        elif info.may_load and not regions.reads_constant(inst):
            self._define(inst, name, [*inputs, self.constant(self._history, DEFAULT_BITS)])
        else:
            self._define(inst, name, inputs)
        if branches:
            self._branch(inst, name, inputs)

    def _define(self, inst: Instruction, name: str, inputs: Sequence[Value]) -> None:
        wave: list[Value] = []
        if self.wave_size and any(len(cast(Concrete, value).lanes) > 1 for value in inputs):
            wave = [self.constant(self._digest([*inputs, self.lane_id()]), DEFAULT_BITS)]
        crosses_lanes = (inst.info.is_convergent and not inst.info.is_compare) or "dpp" in inst.opcode
        is_vector = self.wave_size > 0 and any(reg.name in _EXEC for reg in inst.uses)
        # An explicit result comes last, because an implicit one may name a register around it.
        for output, reg in reversed(list(enumerate(inst.defs))):
            if reg.name == ir.NO_REGISTER:
                continue
            bits = self.width(reg, DEFAULT_BITS)
            if self.is_per_lane(reg.name):
                value = self._apply(name, output, bits, [*inputs, *wave, self.lane_id()] if crosses_lanes else inputs)
            elif is_vector and bits == self.wave_size and not crosses_lanes:
                value = self.ballot(self.active().select(self._apply(name, output, 1, inputs), 0))
            else:
                value = self._apply(name, output, bits, wave or inputs)
            self.write(reg, value)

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
            index = self._apply(name, -1, DEFAULT_BITS, inputs)
            self.undefined_if(index.is_poison(), "a branch depends on poison")
            self.branch(self.function.block(listed[0][cast(Concrete, index).lanes[0] % len(listed[0])]))
        elif len(targets) > 1:
            raise UnsupportedError("mirtool does not know where it branches")
        elif inst.info.is_barrier or not falls_on:
            self.stood_in.pop(inst, None)
            self.branch(targets[0])
        else:
            self.branch(targets[0], self._apply(name, -1, 1, inputs))

    def _call(self, inst: Instruction) -> None:
        symbols = map(ir.without_target_flags, inst.operands)
        callee = [str(each) for each in symbols if isinstance(each, ir.Global | ir.ExternalSymbol | ir.McSymbol)]
        ambient = (*_EXEC, "$ssp", self._stack_pointer, ir.NO_REGISTER)
        passed = [reg for reg in inst.uses if reg.name not in ambient]
        passed.sort(key=lambda reg: reg.name if reg.implicit else "")
        if inst.info.may_load:  # its address operands say where the callee's address lies
            callee += [str(operand) for operand in inst.operands if isinstance(operand, ir.Imm)]
        arguments: list[Value] = [self._whole(reg) for reg in passed]
        if inst.opcode == "G_SI_CALL" and not callee and len(set(cast(Concrete, arguments[0]).lanes)) > 1:
            raise UnsupportedError("lanes call different functions, in an order that is not fixed")
        on_stack = sorted(zip(self._outgoing[::2], self._outgoing[1::2], strict=True), key=_offset)
        self._outgoing = []
        arguments += [value for pair in on_stack for value in pair]
        for operand in inst.operands:
            if isinstance(operand, ir.RegisterMask):
                self._clobber(operand)
        self._act(inst, " ".join(["call", *callee]), arguments, writes_memory=True)
        self._stopped = inst.info.is_return

    def _clobber(self, mask: ir.RegisterMask) -> None:
        table = self.machine.registers
        if mask.name is None or table.mask(mask.name) is None:
            return
        for cell, (holder, low) in list(self.physical.cells.items()):
            if not (table.is_reserved(cell.owner) or table.mask_preserves(mask.name, cell.owner)):
                value: Value = self.arbitrary(cell.bits)
                if self.is_per_lane(cell.owner):  # a callee restores the lanes that were inactive
                    value = self.active().select(value, holder.extract(low, cell.bits))
                self.physical.cells[cell] = value, 0

    def _act(self, inst: Instruction, name: str, inputs: Sequence[Value], writes_memory: bool) -> None:
        is_scalar = not (inst.info.is_call or inst.info.is_generic or any(reg.name in _EXEC for reg in inst.uses))
        lanes = None if is_scalar and not any(self.is_per_lane(reg.name) for reg in inst.uses) else self.active()
        if lanes is not None and not any(lanes.lanes):
            return
        self.effect(name, inputs, lanes)
        for value in inputs:
            self._let_escape(value)
        if writes_memory:
            self._hand_over(name)
        for output, reg in reversed(list(enumerate(inst.defs))):
            if reg.name in (self._stack_pointer, ir.NO_REGISTER):
                continue
            if inst.info.is_call and reg.name in inst.info.implicit_defs:  # the return address is no result
                self.write(reg, self.arbitrary(self.width(reg, DEFAULT_BITS)))
            else:
                key = reg.name if reg.implicit else output
                self.write(reg, self._answer(reg, (len(self.effects), key, self._salt(name))))

    def _answer(self, reg: Reg, key: object) -> Concrete:
        """Some answers are small, so that code which tests them takes both ways."""
        bits, random = self.width(reg, DEFAULT_BITS), Random(noise(DEFAULT_BITS, self.seed, key))
        count = self.wave_size if self.is_per_lane(reg.name) else 1
        numbers = [random.choice([*_SMALL_RESULTS, *[random.getrandbits(bits)] * 3]) for _ in range(count)]
        return Concrete(bits, [number & ones(bits) for number in numbers])

    def _hand_over(self, name: str) -> None:
        """The outside reads what it can reach, and may write it."""
        self.used_model = True
        self._hidden.keep(self.memory)
        seen = {place for place in self.memory.written if not self.stack.hides(place)}
        if self.inst.info.is_return:  # a tail call
            seen.update(filter(self.stack.is_argument, self._hidden.places()))
        self.published.append(Stores(seen, self.memory))
        seed = noise(DEFAULT_BITS, self.seed, len(self.published), self._salt(name))
        self.memory = regions.ClobberedMemory(seed, self._at_entry, self._hidden)
        self._history = seed


def _offset(argument: tuple[Value, Value]) -> int:
    return cast(Concrete, argument[0]).lanes[0]
