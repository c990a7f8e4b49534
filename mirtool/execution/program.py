"""Runs a whole program on a CPU: calls lead into the file's other functions, and globals have their initializers.

A callee that has its prologue keeps its caller's registers itself. For one that has not, the run does what the prologue
and the epilogue will do: it makes room below the stack pointer, and afterwards restores what the call's mask preserves.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, cast

from mirtool.ir import Block, Function, RegisterMask
from mirtool.machine import Machine
from mirtool.semantics import abi
from mirtool.semantics.concrete import Concrete, Scalar
from mirtool.semantics.physical import cells_of
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value, signed

from . import layout
from .interpreter import Frame, Inputs, Interpreter, UndefinedBehaviourError
from .memory import MAX_BYTES, FlatMemory, Place

MAX_DEPTH = 10_000
MAX_STACK = layout.CALLER_FRAME - layout.STACK.stop

_RETURN_ADDRESSES = 0x0F00_0000  # one for each depth
_SPACING = 16  # of a callee's stack objects, and the alignment of its stack pointer
_RED_ZONE = 1 << 16
_BLOCK_ROUTINES = ("memcpy", "memmove", "memset")


class _Debt(NamedTuple):
    """What a function owes its caller."""

    stack_pointer: Value
    registers: list[tuple[str, Value]]
    first_object: int


class ProgramRun(Interpreter):
    """`find` gives the function of a name, or None if the file has no such one. It is asked once for each."""

    def __init__(
        self,
        function: Function,
        inputs: Inputs,
        seed: int = 0,
        choice: int = 2,
        find: Callable[[str], Function | None] = lambda name: None,
    ) -> None:
        super().__init__(function, inputs, seed, choice)
        self.constants = layout.Constants(function, variables=True)
        if not self.wave_size:
            self.memory = self._flat = FlatMemory(seed, self.constants.byte, self.constants.span)
        self._find = cache(lambda name: function if name == function.name else find(name))
        self._abi = abi.abi_of(function)
        self._callers: list[tuple[Frame, _Debt | None]] = []
        self._debt: _Debt | None = None  # of the running function, unless it has its epilogue
        self._free_objects = 0
        self._saved: dict[tuple[Function, RegisterMask | None], list[tuple[str, int]]] = {}
        arguments = [slot.offset + slot.size for slot in function.frame.objects if slot.ref.fixed]
        stated = str(function.frame.info.get("stackSize", 0))
        lowest = self.frame_base - _RED_ZONE - (int(stated) if stated.isdecimal() else 0)
        is_default = self.frame_base == layout.caller_frame(function, seed)
        self._stack = range(layout.STACK.start if is_default else lowest, self.frame_base + max([0, *arguments]))

    def start(self) -> None:
        entry = self.read(self.stack_pointer) if self.stack_pointer and self.machine.has_tables else None
        super().start()
        self._free_objects = end_of_objects(self.function, self.objects, layout.STACK.start)
        if entry is not None and not self.function.analysis(layout.is_laid_out):
            self._debt = _Debt(entry, [], self._free_objects)

    def is_stack(self, place: Place) -> bool:
        """Whether what the run leaves there is no result."""
        return place[2] in layout.STACK or place[2] in self._stack

    # Calls

    def call(self, address: Value) -> None:
        if self.wave_size or not self.stack_pointer or not (self._abi.link or self._abi.pushed_bytes):
            raise UnsupportedError("calls are not followed on this target")
        number = self._number(address, "the address of a callee")
        name = layout.name_at(self.function, number)
        if name is None:
            raise UnsupportedError(f"no function lies at {number:#x}")
        if self.inst.info.is_return and abi.way_out(self.inst) != abi.RETURNS:
            raise UnsupportedError("it is a tail call that moves the stack arguments")
        callee = self._find(name)
        if callee is not None and callee.blocks:
            self._transfer = partial(self._enter_function, callee)
        elif name in _BLOCK_ROUTINES:
            self._call_routine(name)
        else:
            raise UnsupportedError(f"the file has no code for '{name}'; --model makes up the results of calls")

    def _enter_function(self, callee: Function) -> None:
        inst, pointer, link, pushed = self.inst, self.own_stack_pointer(), self._abi.link, self._abi.pushed_bytes
        if inst.info.is_return:
            self._pay_debt()
        else:
            if len(self._callers) >= MAX_DEPTH:
                raise UnsupportedError(f"calls are nested more than {MAX_DEPTH:,} deep")
            self._callers.append((self.frame, self._debt))
            if link:
                self.put(link, self._return_address())
            else:
                self._move_stack_pointer(-self._return_address().bits // 8)
                self.store(self.read(pointer), self._return_address())
        entry, first = self.read(pointer), self._free_objects
        base = self._number(entry, "the stack pointer") + pushed
        objects = layout.stack_addresses(callee, base, first, _SPACING)
        self._free_objects = end_of_objects(callee, objects, first)
        if self.frame_base - base > MAX_STACK - _RED_ZONE or self._free_objects > layout.STACK.stop:
            raise UnsupportedError("the stack is full")
        if base - _RED_ZONE < self._stack.start:
            self._stack = range(base - _RED_ZONE, self._stack.stop)
        self._debt = None
        if callee.analysis(layout.is_laid_out):
            self._free_objects = first
        else:
            self._debt = _Debt(entry, [(name, self.get(name, bits)) for name, bits in self._owed(callee)], first)
            if room := callee.analysis(layout.room_below):
                self._move_stack_pointer(pushed - layout.round_up(room, _SPACING))
        self._switch_to(Frame(callee, callee.blocks[0], objects))
        self._begin_block(None, callee.blocks[0])

    def _owed(self, callee: Function) -> list[tuple[str, int]]:
        mask = next((each for each in self.inst.operands if type(each) is RegisterMask), None)
        if (callee, mask) not in self._saved:
            self._saved[callee, mask] = registers_to_save(callee, mask)
        return self._saved[callee, mask]

    def _return_address(self) -> Concrete:
        return self.constant(_RETURN_ADDRESSES + 4 * len(self._callers), self.width(self.own_stack_pointer()))

    def _pay_debt(self) -> None:
        if self._debt is None:
            return
        passed, table = self.inst.uses, self.machine.registers
        for name, value in self._debt.registers:
            if name == self._abi.link or not any(reg.implicit and table.overlap(reg.name, name) for reg in passed):
                self.put(name, value)
        self.put(self.own_stack_pointer(), self._debt.stack_pointer)
        self._free_objects = self._debt.first_object

    def stop(self, condition: Value | None = None) -> None:
        if not (self._callers and self.inst.info.is_return):
            super().stop(condition)
        elif self._holds(condition):
            self._transfer = self._return

    def _return(self) -> None:
        way = abi.way_out(self.inst) if self.inst.operands and not self.inst.info.is_call else abi.RETURNS
        if not way.startswith(abi.RETURNS):
            raise UnsupportedError(f"it {way}")
        self._pay_debt()
        expected, pointer = self._return_address(), self.own_stack_pointer()
        if self._abi.link:
            named = abi.jump_register(self.inst)  # llc marks it `undef`
            found = self.read(named.name if named else self._abi.link, expected.bits)
        else:
            found = self.load(self.read(pointer), expected.bits // 8)
            self._move_stack_pointer(expected.bits // 8)
        self.undefined_if(found.ne(expected), "the return address is not the caller's")
        frame, self._debt = self._callers.pop()
        if way != abi.RETURNS and self._debt is None:  # until its frame is laid out, a caller expects no popping
            self._move_stack_pointer(sum(int(word) for word in way.split() if word.isdecimal()))
        self._switch_to(frame)

    def _next_block(self, block: Block) -> Block:
        following = super()._next_block(block)
        if self._stopped and self._callers:
            raise self._failure(UndefinedBehaviourError, f"undefined behaviour: '{self.function.name}' has no return")
        return following

    def own_stack_pointer(self) -> str:
        return self.stack_pointer or super().own_stack_pointer()

    # Memory

    def _call_routine(self, name: str) -> None:
        convention = self._abi.convention(self.function, "", False)
        if convention is None:
            raise UnsupportedError(f"how '{name}' takes its arguments is not known")
        target, source, length = (self.read(register) for register in convention.arguments[:3])
        if name == "memset":
            self.fill_block(target, source.trunc(8), length)
        else:
            self.move_block(target, source, length)
        self.put(convention.results[0], target)
        if self.inst.info.is_return and self._callers:
            self._transfer = self._return
        elif self.inst.info.is_return:
            self._stopped, self.results[convention.results[0]] = True, cast(Concrete, target)

    def move_block(self, target: Value, source: Value, length: Value) -> None:
        if count := self._length(length):
            self._flat.move(self._number(target, "an address"), self._number(source, "an address"), count)

    def fill_block(self, target: Value, byte: Value, length: Value) -> None:
        if count := self._length(length):
            filling = cast(Concrete, byte)
            poison = (1 << count) - 1 if filling.poison else 0
            self._flat.put(self._number(target, "an address"), bytes(filling.lanes) * count, poison)

    def _length(self, length: Value) -> int:
        if self.wave_size:
            raise UnsupportedError("its length is not a small constant")
        count = self._number(length, "a length")
        if count > MAX_BYTES:
            raise UnsupportedError(f"its length, {signed(count, length.bits):,}, is not within 0 to {MAX_BYTES:,}")
        return count

    def _number(self, value: Value, what: str) -> int:
        if type(value) is not Scalar:
            self.undefined_if(value.is_poison(), f"{what} is poison")
        return cast(Concrete, value).lanes[0]

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        is_plain = not (space or self.wave_size) and (active is None or (type(active) is Scalar and active.number))
        if is_plain and type(address) is Scalar:
            value, poison, _ = self._flat.read((0, -1, address.number), size, address.bits)
            return Concrete(8 * size, (value,), (poison,)) if poison else Scalar(8 * size, value)
        return super().load(address, size, space, active)

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        is_plain = not (space or self.wave_size) and (active is None or (type(active) is Scalar and active.number))
        if is_plain and type(address) is Scalar and type(value) is Scalar:
            self._flat.write((0, -1, address.number), value.bits // 8, value.number, 0, address.bits)
        else:
            super().store(address, value, space, active)


def end_of_objects(function: Function, addresses: layout.ObjectAddresses, start: int) -> int:
    own = (slot for slot in function.frame.objects if not slot.ref.fixed)
    return max([start, *(addresses[False, slot.ref.index] + slot.size + 1 for slot in own)])


def registers_to_save(callee: Function, mask: RegisterMask | None) -> list[tuple[str, int]]:
    """The registers, with their widths, that the caller relies on and the callee may change."""
    machine, table = callee.machine, callee.machine.registers
    name = abi.preserved_mask(callee) if mask is None else mask.name
    if name is None and mask is None:
        raise UnsupportedError(f"which registers '{callee.name}' preserves is not known")
    preserved = _widest(machine, table.mask(name or "") or frozenset(mask.preserved if mask else ()))
    code = list(callee.instructions())
    written = {reg.name for inst in code for reg in inst.defs if reg.is_physical}
    if all(each == mask for inst in code for each in inst.operands if type(each) is RegisterMask):
        preserved = [each for each in preserved if any(table.overlap(each, other) for other in written)]
    link = abi.abi_of(callee).link
    return [(each, table.size(each)) for each in dict.fromkeys([*preserved, *filter(None, [link])])]


@cache
def _widest(machine: Machine, names: frozenset[str]) -> list[str]:
    """Few registers that cover all of these. Tuples of registers come last, when they have nothing to add."""
    size = machine.registers.size
    chosen, covered = [], set[object]()
    for name in sorted(filter(size, names), key=lambda name: (size(name) > 64, -size(name), name)):
        if not covered.issuperset(cells := cells_of(machine, name, size(name))):
            chosen.append(name)
            covered.update(cells)
    return chosen
