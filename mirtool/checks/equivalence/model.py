"""Stands something in for the opcodes and the calls that have no semantics.

A pure opcode with no semantics is a pseudo-random function of its inputs. A call or another effect goes into the trace
with its inputs, and its results depend on its place in the trace: two runs whose traces agree get the same results.
What comes from such a stand-in carries the mark MADE_UP. It can show that two runs are alike, never that they differ.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from hashlib import shake_128
from typing import NamedTuple, cast

from mirtool import ir
from mirtool.checks import memory_operands
from mirtool.checks.rules import check_rules
from mirtool.execution import layout
from mirtool.execution.memory import SHARED
from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Machine
from mirtool.semantics.abi import Abi, abi_of, passed_registers
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.generic.memory import repeated
from mirtool.semantics.ordering import Order
from mirtool.semantics.physical import Cell
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value
from mirtool.target import target_of

from . import frames, promises
from .callees import Callee, callee_named
from .recording import DEFAULT_BITS, MADE_UP, RecordedRun, Source, digest

_MARKERS = ("ADJCALLSTACK", "LIFETIME_")
_ASSEMBLY_EFFECTS = 0b11001  # side effects, may load, may store
_BLOCK_MOVES = ("G_MEMCPY", "G_MEMMOVE", "G_MEMSET")
_LONGEST_BLOCK = 1 << 14
_SWAPPED = {"src0": "src1", "src1": "src0"}
_NO_INPUT = (ir.BlockRef, ir.RegisterMask, ir.MetadataRef, ir.MetadataNode, ir.LiveOut)


class StackArgument(NamedTuple):
    offset: int  # from the stack pointer at the call
    size: int
    is_certain: bool  # a memory operand calls it one


class ModelledRun(RecordedRun):
    answers: Mapping[int, int] = {}  # as a trial has them
    planted: Mapping[str, int] = {}
    misplaced_call: Instruction | None = None  # the stack pointer was not aligned, or above an object that has escaped
    _tail_result: Concrete | None = None

    @cached_property
    def stack_arguments(self) -> dict[int, list[StackArgument]]:
        """Those of each call, by the number of effects before it."""
        return {}

    def plant(self, inst: Instruction) -> None:
        """The value has no marks, so it is no evidence for the instruction whose result it replaces."""
        for reg in inst.defs:
            if reg.name in self.planted:
                self.put(reg.name, self.constant(self.planted[reg.name], self.width(reg.name, DEFAULT_BITS)))

    @cached_property
    def _call_masks(self) -> list[ir.RegisterMask]:
        """Those of the calls so far, which also clobber the registers that have not been touched yet."""
        return []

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

    # Instructions with no semantics

    def step(self, inst: Instruction) -> None:
        for fence in self.implied_fences.get(inst, ()):
            execute(self, fence)
        self._lowest_access = None
        try:
            execute(self, inst)
        except UnsupportedError:
            if not self.modelling:
                raise
            self.used_model = True
            self._stand_in(inst)
        if self._lowest_access is not None and frames.has_frame(self.function):
            self._check_protection(inst, self._lowest_access)
        if self.modelling and inst.opcode.startswith(self._rules.barriers):
            self._hand_over()
        elif self.modelling and inst.opcode.startswith("LIFETIME_"):
            self._end_lifetime(inst)

    def _check_protection(self, inst: Instruction, address: int) -> None:
        """A signal handler may write all that lies below the red zone. A pop has read before it moves the pointer."""
        is_pop = inst.info.may_load and any(reg.name == self._stack_pointer for reg in inst.defs)
        if not is_pop and address < self._top() - abi_of(self.function).red_zone(self.function):
            self.unprotected = self.unprotected or inst

    def _top(self) -> int:
        assert self._stack_pointer is not None
        return self.whole(self._stack_pointer).lanes[0]

    def _stand_in(self, inst: Instruction) -> None:
        info = inst.info
        if inst.opcode.startswith(_MARKERS):
            return
        if reason := self._rules.defies_stand_in(inst):
            raise UnsupportedError(reason)
        if any(reg.name in self._rules.mask_registers for reg in inst.defs):
            raise UnsupportedError("mirtool does not know how it changes exec")
        if info.is_return and not (info.is_call and info.is_barrier):
            raise UnsupportedError("mirtool does not know when it returns")
        if info.is_call:
            self._call(inst)
            return
        if inst.opcode in _BLOCK_MOVES and self.function.analysis(frames.stack_alignment):
            operands = [inst.reg(position) for position in range(3)]
            is_plain = not (self._is_ordered(inst) or any(access.address_space for access in inst.memory))
            if is_plain and self._move_block(inst.opcode[2:].lower(), *map(self.whole, operands)):
                return
        name, inputs = application(self, inst)
        if any(reg.name == self._rules.mode_register for reg in inst.uses):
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

    def _reads_mask(self, inst: Instruction) -> bool:
        return any(reg.name in self._rules.mask_registers for reg in inst.uses)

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
        is_vector = self._reads_mask(inst)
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

    def call(self, address: Value) -> None:
        inst, where = self.inst, cast(Concrete, address)
        if not (self.modelling and self.function.analysis(frames.stack_alignment)):
            super().call(address)
            return
        self.used_model = True
        self.undefined_if(where.is_poison(), "a callee's address is poison")
        self.control |= where.marks
        callee = callee_named(self.function, layout.name_at(self.function, where.lanes[0]))
        if not (callee.moves_block and self._call_block_routine(inst, callee)):
            self._call_at(inst, callee, where)
        if inst.info.is_return:
            self._stopped, self.left_by = True, inst

    def _call_at(self, inst: Instruction, callee: Callee, address: Concrete) -> None:
        ambient = (*self._rules.ambient_registers, self._stack_pointer, ir.NO_REGISTER)
        passed: dict[object, Value] = {}
        for reg in passed_registers(inst):
            if reg.name not in ambient:
                name, bits = callee.received(reg) or (reg.name, 0)
                bits = min(bits or self.width(reg, DEFAULT_BITS), self.width(reg, DEFAULT_BITS))
                passed[min(self.machine.registers.units(name), default=name)] = self.read(reg, bits)
        arguments = [address] * (callee.name is None) + [passed[key] for key in sorted(passed, key=str)]
        effects, name = callee.effects, f"call {callee.spelling}".rstrip()
        is_function = (callee.is_pure or effects.is_removable) and not inst.info.is_return
        if not inst.info.is_return:
            arguments += self._passed_on_stack(callee, is_effect=not is_function)
            self._leave_stack(inst)
            self._clobber([operand for operand in inst.operands if isinstance(operand, ir.RegisterMask)])
        if is_function:
            reads = effects.reads and not callee.is_pure
            for value in arguments if reads else ():
                self._let_escape(value)
            self._define(inst, name, [*arguments, self._moment()] if reads else arguments)
        else:
            if callee.is_library:
                self.unknown_names.add(callee.spelling)
                self.control |= MADE_UP  # llc makes these calls itself, and knows what they compute
            self._act(inst, name, arguments, writes_memory=effects.writes or effects.reads)
        if not inst.info.is_return:
            self._keep_result_promise(callee.result)

    def _passed_on_stack(self, callee: Callee, is_effect: bool) -> list[Value]:
        """What lies above the stack pointer where the original has stored since its last call, outside all objects."""
        top, stored = self._top(), self._vacant_stores
        self._vacant_stores, spans = {}, list[StackArgument]()
        for address in () if callee.has_only_registers else sorted(each for each in stored if each >= top):
            last, offset = spans[-1] if spans else None, address - top
            if last and offset % 8 and (last.offset + last.size, last.is_certain) == (offset, stored[address]):
                spans[-1] = last._replace(size=last.size + 1)
            else:
                spans.append(StackArgument(offset, 1, stored[address]))
        if is_effect:
            if isinstance(self._original, ModelledRun):
                spans = self._original.stack_arguments.get(len(self.effects), spans)
            self.stack_arguments[len(self.effects)] = spans
        values: list[Value] = []
        for offset, size, is_certain in spans:
            number, poison, marks = self.memory.read((0, SHARED, top + offset), size)
            values.append(Concrete(8 * size, [number], [poison], marks | (0 if is_certain else MADE_UP)))
            if not is_certain:
                self.unknown_names.add("a-callee")
        return values

    def _leave_stack(self, inst: Instruction) -> None:
        """The callee's frame overwrites what lies below the stack pointer."""
        if frames.has_frame(self.function):
            top, frame, written = self._top(), self.stack.frame, self.memory.written
            written.update({place: None for place in written if frame.start <= place[2] < top})
            is_exposed = any(frame.start <= span.start < top for span in self.stack.escaped)
            if is_exposed or top % self.function.analysis(frames.stack_alignment):
                self.misplaced_call = self.misplaced_call or inst

    def _call_block_routine(self, inst: Instruction, callee: Callee) -> bool:
        assert callee.convention is not None and callee.name is not None
        overlap, names = self.machine.registers.overlap, callee.convention.arguments[:3]
        if not all(any(reg.is_physical and overlap(reg.name, name) for reg in inst.uses) for name in names):
            return False
        target, source, length = map(self.whole, names)
        if not self._move_block(callee.name, target, source, length):
            return False
        if inst.info.is_return:
            self._tail_result = target
            return True
        self._leave_stack(inst)
        self._clobber([operand for operand in inst.operands if isinstance(operand, ir.RegisterMask)])
        if link := abi_of(self.function).link:
            self.write(link, self.arbitrary(self.width(link)))
        self.write(callee.convention.results[0], target)
        return True

    def _move_block(self, routine: str, target: Concrete, source: Concrete, length: Concrete) -> bool:
        """False if the block is too long to be moved here."""
        size = length.lanes[0]
        if size > _LONGEST_BLOCK or length.poison:
            return False
        self.control |= length.marks
        if size and routine == "memcpy":
            distance = (target - source).abs()
            self.undefined_if(distance.ne(0) & distance.ult(size), "a copy overlaps its source")
        if size:
            self.store(target, repeated(source.trunc(8), size) if routine == "memset" else self.load(source, size))
        return True

    def _call(self, inst: Instruction) -> None:
        """One whose opcode has no meaning, or on a target whose conventions are not known."""
        symbols = [ir.without_target_flags(operand) for operand in inst.operands]
        callee = [str(each) for each in symbols if isinstance(each, ir.Global | ir.ExternalSymbol | ir.McSymbol)]
        ambient = (*self._rules.mask_registers, *self._rules.ambient_registers, self._stack_pointer, ir.NO_REGISTER)
        passed = [reg for reg in inst.uses if reg.name not in ambient]
        passed.sort(key=lambda reg: reg.name if reg.implicit else "")
        if inst.info.may_load:  # its address operands say where the callee's address lies
            callee += [str(operand) for operand in inst.operands[:5] if isinstance(operand, ir.Imm)]
        arguments: list[Value] = [self.whole(reg) for reg in passed]
        if inst.opcode in self._rules.lane_calls and not callee and len(set(cast(Concrete, arguments[0]).lanes)) > 1:
            raise UnsupportedError("lanes call different functions, in an order that is not fixed")
        on_stack = sorted(zip(self._outgoing[::2], self._outgoing[1::2], strict=True), key=_offset)
        self._outgoing = []
        if self.function.analysis(frames.stack_alignment) and not inst.info.is_return:
            arguments += self._passed_on_stack(callee_named(self.function, None), is_effect=True)
        if self.semantics.mode_of:
            arguments.append(self.float_mode())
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
        is_scalar = not (inst.info.is_call or inst.info.is_generic or self._reads_mask(inst))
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
        bits, moment = self.width(reg, DEFAULT_BITS), len(self.effects)
        if self._tail_result is not None:
            return cast(Concrete, self.fit(self._tail_result, bits))
        if moment in self.answers:
            return self.constant(self.answers[moment], bits)
        value = self._answer(bits, count, (moment, key))
        if not (self.wave_size or reg.dead or reg.name in self._rules.ambient_registers):
            self.sources.append(Source(moment, None, bits, value.lanes[0]))
        return value


def _offset(argument: tuple[Value, Value]) -> int:
    return cast(Concrete, argument[0]).lanes[0]


@cache
def _survives(machine: Machine, cell: Cell, mask: ir.RegisterMask) -> bool:
    table = machine.registers
    scratch = (target_of(machine).abi or Abi()).reserved_scratch
    is_lasting = table.is_reserved(cell.owner) and not any(table.overlap(name, cell.owner) for name in scratch)
    if mask.name is None:
        return is_lasting or cell.owner in mask.preserved
    is_known = mask.name in table.mask_names()
    return not is_known or is_lasting or table.mask_preserves(mask.name, cell.owner)


# An instruction with no semantics, seen as a named function of its inputs.
#
# The encodings, the commuted forms and the domain forms of one operation get one name and the same inputs.


class Application(NamedTuple):
    name: str
    inputs: list[Value]


@lru_cache(maxsize=4096)
def hash_function(bits: int, *key: object) -> Callable[..., int]:
    """A fixed pseudo-random function of integers for each key."""
    start, size = repr(key).encode(errors="backslashreplace"), (bits + 7) // 8
    return lambda *numbers: int.from_bytes(shake_128(start + marshal.dumps(numbers, 0)).digest(size), "little")


def application(state: State, inst: Instruction) -> Application:
    state.begin(inst)
    form = check_rules(inst.block.function).canonical_form(inst)
    labels = {position: label for label, position in inst.info.index.items()}
    settings: list[str] = []
    inputs: dict[str, Value] = {}
    for position, operand in enumerate(inst.operands):
        if position == form.named_operand or not _is_input(state, operand):
            continue
        label = labels.get(position) or f"~{len(inputs) + len(settings):03}"
        if form.is_swapped:
            label = _SWAPPED.get(label[:4], label[:4]) + label[4:]
        value = state.read(operand, 32) if position == form.word_operand else _value(state, inst, position)
        if value is not None:
            inputs[label] = value
        elif operand != ir.Imm(0) or position not in labels:  # a short encoding omits the modifiers that are zero
            settings.append(f"{label}={operand}" if position in labels else str(operand))
    undefined = [reg.name for reg in inst.uses if reg.undef and not reg.implicit]
    if len(set(undefined)) < len(undefined):  # such operands are equal, which no choice of theirs shows for certain
        settings.append(f"undefined={[undefined.index(name) for name in undefined]}")
    values = [inputs[label] for label in sorted(inputs)]
    pair = [inputs.get("src0"), inputs.get("src1")] if labels else values
    if form.is_symmetric and not any(setting[:4] in _SWAPPED for setting in settings):
        values = _in_order_of_size(values, pair)
    return Application(" ".join([form.name, *(sorted(settings) if labels else settings)]), values)


def _in_order_of_size(values: list[Value], pair: list[Value | None] | list[Value]) -> list[Value]:
    first, second = [*pair, None, None][:2]
    if first is None or second is None or first.bits != second.bits or first is second:
        return values
    ordered = iter([first.umin(second), first.umax(second)])
    return [next(ordered, value) if value is first or value is second else value for value in values]


def _is_input(state: State, operand: Operand) -> bool:
    if isinstance(operand, Reg):
        rules = check_rules(state.function)
        is_ambient = operand.implicit and (
            operand.undef or operand.name in (*rules.mask_registers, rules.mode_register)
        )
        return not (operand.is_def or is_ambient)
    return not isinstance(ir.without_target_flags(operand), _NO_INPUT)


def _value(state: State, inst: Instruction, position: int) -> Value | None:
    """None for an operand that selects the operation, such as a modifier or a condition code."""
    operand = inst.operands[position]
    spec = inst.info.operands[position] if position < len(inst.info.operands) else None
    if isinstance(operand, Reg):
        if operand.name == ir.NO_REGISTER:
            return None
        return state.read(operand, state.width(operand, DEFAULT_BITS))
    found = state.machine.registers.register_class(spec.register_class) if spec and spec.register_class else None
    if isinstance(operand, ir.Imm) and found is None and (inst.info.index or _reads_flags(inst)):
        return None
    try:
        return state.read(operand, found.bits if found else DEFAULT_BITS)
    except UnsupportedError:
        return None


def _reads_flags(inst: Instruction) -> bool:
    return inst.info.is_branch or inst.info.is_select or bool(inst.info.implicit_uses)
