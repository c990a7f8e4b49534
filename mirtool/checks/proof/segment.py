"""Runs one side of a proof in lockstep, from a block up to the next choice between ways.

Calls and effects are events. The place `HISTORY` stands for all events so far, and what an event leaves behind is an
unknown function of it. That is sound because the proof shows that both sides have the same events.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from mirtool import ir
from mirtool.checks.equivalence.promises import Promise
from mirtool.checks.memory_operands import cannot_fault
from mirtool.ir import Block, Function, Instruction, Operand
from mirtool.semantics import abi, phis
from mirtool.semantics.ordering import Order
from mirtool.semantics.physical import Cell, cells_of, is_zero
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .storage import BYTE, WORD, Storage, has_frame, split
from .terms import FRAME, Symbolic, Term, symbolic

HISTORY, MEMORY, POISON = "history", "memory", "poison in memory"
END = "the end of the code"
_ROOM = "room for arguments"
_RED_ZONE = 128  # only where a call pushes its return address
_CALL_ALIGNMENT = 16


class Slot(NamedTuple):
    """A private byte of the stack."""

    base: Term
    offset: int


Place = str | Cell | Slot
Places = dict[Place, Symbolic]


class Event(NamedTuple):
    name: Hashable
    values: Sequence[Symbolic]
    places: Places  # as they were then
    registers: Sequence[str] = ()  # that it reads
    stack: Term | None = None  # the stack pointer, at a call


class Way(NamedTuple):
    guard: Term
    target: Block | None
    places: Places
    entry: Hashable = None  # of a jump table


class Segment(State):
    def __init__(self, function: Function, storage: Storage, cells: Sequence[Cell], is_rewritten: bool) -> None:
        super().__init__(function)
        self.storage, self.terms, self.is_rewritten = storage, storage.terms, is_rewritten
        self.linkage = abi.abi_of(function)
        self.stack_pointer = self.linkage.stack_pointer(function) or ""
        self.has_frame = has_frame(function)
        self.lasting = [name for name in self.linkage.lasting if self.machine.registers.size(name)]
        self.keeps_poison = False  # in memory. The original may always forget it.
        self.merge: Callable[[Term], Term] | None = None  # gives equal terms one form
        self._cells = cells
        self._stack_cells = self.cells(self.stack_pointer)
        self._lasting_cells = {cell for name in self.lasting for cell in self.cells(name)}
        self._clobbered: dict[ir.RegisterMask, list[Cell]] = {}
        self.first_stack = storage.at(storage.frame, -storage.pushed) if self.has_frame else storage.outgoing
        self._inst: Instruction | None = None
        self._written: set[Cell] = set()
        self._lowest = 0  # of the bytes in the frame that the instruction touches
        self._popped = 0  # by the latest write of the stack pointer
        self._counts: Counter[Hashable] = Counter()
        self._twins: set[Hashable] | None = None
        self.choice = 1  # of the original, between two meanings of an instruction that the other side has replaced
        self.has_chosen = False
        self.places: Places = {}

    def pair_with(self, rewritten: Function) -> None:
        self._twins = set(map(_outline, rewritten.instructions()))

    def cells(self, name: str) -> tuple[Cell, ...]:
        return cells_of(self.machine, name, self.width(name))

    def value(self, term: Term) -> Symbolic:
        return Symbolic(self.terms, term)

    def at_entry(self, promises: Sequence[Promise]) -> Places:
        self.places = {cell: self.entry_value(cell) for cell in self._cells}
        self.places.update({name: self.value(self.terms.unknown(name, WORD)) for name in (HISTORY, MEMORY, POISON)})
        self.put(self.stack_pointer, self.value(self.first_stack))
        for promise in promises:
            name = promise.registers[0]
            if 0 < promise.extended_bits <= WORD and not promise.low and len(promise.registers) == 1:
                self.places.update({cell: self.entry_value(cell) for cell in self.cells(name)})
                whole = self.get(name, self.width(name))
                self.put(
                    name, whole.insert(0, whole.trunc(promise.bits).extend(promise.extended_bits, promise.is_signed))
                )
        return self.places

    def entry_value(self, cell: Cell) -> Symbolic:
        if is_zero(self.machine, cell):
            return self.constant(0, cell.bits)
        return self.value(self.terms.unknown(cell, cell.bits))

    # Walking the blocks

    def run(self, block: Block, places: Places, mark: int) -> None:
        """`mark` is what the variables that are made on the way depend on."""
        self.places, self._mark = dict(places), mark
        self.events: list[Event] = []
        self.undefined: list[tuple[int, Term]] = []  # each with the number of events before it
        self.touched: list[tuple[int, tuple[Term | None, int]]] = []  # by the rewritten side: only what may fault
        self.ways: list[Way] = []
        self._counts.clear()
        seen = set()
        while True:
            seen.add(block)
            self._run_block(block)
            way = self.ways[0] if len(self.ways) == 1 else None
            if way is None or way.target is None or way.entry or way.target in seen:
                return
            self.ways, self.places, block = [], way.places, way.target

    def _run_block(self, block: Block) -> None:
        self.terms.check_limits()
        self._block, self._onwards = block, self.terms.true
        self._leaving: list[tuple[Block | None, Term, Hashable]] = []
        for inst in block:
            if not (inst.is_debug or inst.is_phi):
                self._step(inst)
                while self._leaving:
                    self._leave(*self._leaving.pop(0))
                if self._onwards is self.terms.false:
                    return
                if self.ways and not inst.info.is_terminator:
                    raise UnsupportedError("it branches from the middle of a block")
        following = self.function.block_after(block)
        if following not in block.successors:
            self._add_event(END, [])
        self._leave(following if following in block.successors else None, self.terms.true, None)

    def _step(self, inst: Instruction) -> None:
        self._inst, self._written, self._lowest = inst, set(), 0
        try:
            if inst.bundled:
                raise UnsupportedError("it is in a bundle")
            if inst.opcode.startswith("ADJCALLSTACK"):
                self._reserve(inst)
            else:
                execute(self, inst)
        except UnsupportedError as reason:
            raise UnsupportedError(f"cannot prove {inst.opcode}: {reason}") from None
        for reg in inst.defs:  # a meaning need not compute what is marked dead
            if reg.dead and reg.is_physical and self.machine.registers.size(reg.name):
                for cell in self.cells(reg.name):
                    is_kept = cell in self._written or cell in self._stack_cells or cell in self._lasting_cells
                    if not (is_kept or is_zero(self.machine, cell)):
                        self.places[cell] = self._junk(cell.bits)
        self._check_stack()
        self._inst = None

    def _check_stack(self) -> None:
        if self.has_frame and (self._lowest or self._stack_cells[0] in self._written):
            has_red_zone = self.storage.pushed and "noredzone" not in self.function.ir.attributes
            floor = self._depth() - (_RED_ZONE if has_red_zone else 0)
            if self._lowest < floor - (self._stack_cells[0] in self._written) * self._popped:
                raise UnsupportedError("it uses memory below the stack pointer")
            if self._stack_cells[0] in self._written:
                self._forget_below(floor)

    def _reserve(self, inst: Instruction) -> None:
        """Notes how much room a call's arguments may take."""
        room, *rest = (self.constant(each.value, WORD) for each in inst.operands if isinstance(each, ir.Imm))
        if "DOWN" in inst.opcode:
            self.places[_ROOM] = room
            if self.storage.pushed and len(rest) > 1 and not self._depth():  # pushes will bring it back down
                self.put(self.stack_pointer, self.value(self.first_stack) + rest.pop())
        elif self._held(_ROOM, WORD).term is not room.term:
            raise UnsupportedError("it frees another size than was reserved")
        if not all(number.term.equals(0) for number in rest):
            raise UnsupportedError("the arguments are pushed or popped elsewhere")

    def _depth(self) -> int:
        base, offset = split(self.get(self.stack_pointer, WORD).term)
        if base is not (self.storage.frame if self.has_frame else self.storage.outgoing):
            raise UnsupportedError("the stack pointer is not at a known place")
        return offset

    def _forget_below(self, floor: int) -> None:
        for place in [each for each in self.places if type(each) is Slot and each.offset < floor]:
            if place.base is self.storage.frame:
                del self.places[place]

    def _leave(self, target: Block | None, condition: Term, entry: Hashable) -> None:
        guard, kept = self.terms.both(self._onwards, condition), self.places
        if not (entry and self._leaving):
            self._onwards = self.terms.both(self._onwards, self.terms.invert(condition))
        if guard is self.terms.false:
            return
        if target is not None:
            if target not in self._block.successors:
                raise UnsupportedError(f"{target} is no successor of {self._block}")
            self.places = dict(kept)
            phis.cross_edge(self, self._block, target)
        self.ways.append(Way(guard, target, self.places, entry))
        self.places = kept

    def _definite(self, condition: Value | None) -> Term:
        if condition is None:
            return self.terms.true
        self.undefined_if(condition.is_poison(), "a condition is poison")
        return self._merged(symbolic(condition)).term

    def branch(self, target: Block, condition: Value | None = None) -> None:
        self._leaving.append((target, self._definite(condition), None))

    def jump(self, address: Value) -> None:
        """Where both sides compute the same address from the same tables, they take the same entry."""
        self.undefined_if(address.is_poison(), "an address is poison")
        tables = self.function.jump_tables()
        entries = [(n, at, self.function.block(number)) for n in tables for at, number in enumerate(tables[n])]
        entries = [entry for entry in entries if entry[2] in self._block.successors]
        if {block for _, _, block in entries} != set(self._block.successors) or not entries:
            raise UnsupportedError("it jumps to a block that is in no table")
        self._add_event("a jump", [address])
        self._leaving += [(block, self.terms.true, (n, at)) for n, at, block in entries]

    def stop(self, condition: Value | None = None) -> None:
        assert self._inst is not None
        if self._definite(condition) is not self.terms.true:
            raise UnsupportedError("it returns on a condition")
        target = abi.jump_register(self._inst)
        if (target and target.name != self.linkage.link) or abi.way_out(self._inst) != abi.RETURNS:
            raise UnsupportedError("it does not return in the usual way")
        if any(type(place) is Slot and place.base is self.storage.outgoing for place in self.places):
            raise UnsupportedError("it stores an argument for no call")
        self._add_event(abi.RETURNS, self._lasting(), self._inst)
        self._leaving.append((None, self.terms.true, None))

    def undefined_if(self, condition: Value, reason: str) -> None:
        holds = self.terms.both(self._onwards, symbolic(condition).set_or_poison())
        if holds is not self.terms.false:
            self.undefined.append((len(self.events), holds))

    # Events

    def _lasting(self) -> list[Value]:
        return [self.get(name, self.width(name)) for name in self.lasting]

    def _add_event(
        self, name: Hashable, values: Sequence[Value], reader: Instruction | None = None, stack: Term | None = None
    ) -> None:
        if self.ways:
            raise UnsupportedError("it has an effect between two branches")
        read = abi.result_registers(reader) if reader else []
        if any(reg.is_virtual for reg in read):
            raise UnsupportedError("it passes a virtual register")
        names = [reg.name for reg in read if reg.name != self.stack_pointer]
        seen = [self._merged(symbolic(value)) for value in values]
        for value in (*seen, *(self.get(each, self.width(each)) for each in names)):
            self.let_out(value.term)
        self.events.append(Event(name, seen, dict(self.places), names, stack))

    def _pass_time(self) -> None:
        history = self.terms.unknown("next", WORD, [self.places[HISTORY].term])
        self.places[HISTORY] = self.value(history)
        self.places.update({name: self.value(self.terms.unknown(name, WORD, [history])) for name in (MEMORY, POISON)})

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        self._add_event((name, order), [self.value(self._definite(active)), *values])
        self._pass_time()

    def call(self, address: Value) -> None:
        inst, storage = self._inst, self.storage
        assert inst is not None
        if inst.info.is_return:
            self._add_event("a tail call", [address], inst)
            return self.stop()
        mask, depth = self._mask(), self._depth()
        if self.has_frame and (depth % _CALL_ALIGNMENT or any(span.start < depth for span in storage.shared)):
            raise UnsupportedError("the stack is not ready for a call")
        if depth and not self.has_frame:
            raise UnsupportedError("the stack pointer has moved")
        stack = self.get(self.stack_pointer, WORD).term
        self._add_event(("a call", mask), [address, *self._lasting()], inst, stack)
        self._pass_time()
        for place in self.arguments(self.events[-1]).values():
            del self.places[place]
        if self.has_frame:
            self._forget_below(depth)
        history = self.places[HISTORY].term
        defined = {
            cell
            for reg in inst.defs
            if reg.is_physical and self.width(reg.name, -1) > 0
            for cell in self.cells(reg.name)
        }
        link = self.cells(self.linkage.link) if self.linkage.link else ()
        for cell in (*self._clobbers(mask), *sorted(defined), *link):
            if cell not in self._stack_cells:
                is_result = (cell in defined and cell not in link) or cell in self._lasting_cells
                name = "result" if is_result else self.is_rewritten, cell
                self.places[cell] = self.value(self.terms.unknown(name, cell.bits, [history]))
                self._written.add(cell)
        return None

    def _mask(self) -> ir.RegisterMask:
        assert self._inst is not None
        masks = [operand for operand in self._inst.operands if isinstance(operand, ir.RegisterMask)]
        if len(masks) != 1 or masks[0].name is None or self.machine.registers.mask(masks[0].name) is None:
            raise UnsupportedError("it is not known what the callee keeps")
        return masks[0]

    def _clobbers(self, mask: ir.RegisterMask) -> list[Cell]:
        if mask not in self._clobbered:
            keeps = self.machine.registers.mask_preserves
            lost = (cell for cell in self._cells if not keeps(mask.name or "", cell.owner))
            self._clobbered[mask] = [cell for cell in lost if not is_zero(self.machine, cell)]
        return self._clobbered[mask]

    def arguments(self, call: Event) -> dict[int, Slot]:
        """By their distance from the stack pointer: the bytes above it that belong to no object."""
        assert call.stack is not None
        base, depth = split(call.stack)
        above = [each for each in call.places if type(each) is Slot and each.base is base and each.offset >= depth]
        taken = self.function.analysis(_spill_bytes) if self.has_frame else ()
        return {place.offset - depth: place for place in above if place.offset not in taken}

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        info = self._inst.info if self._inst else None
        if info is None or info.is_call or info.may_load or info.has_side_effects:
            inputs = [*inputs, self.places[MEMORY]]
        return self.constant(0, 1).unknown(name, bits, inputs)

    # Registers

    def constant(self, value: int, bits: int) -> Symbolic:
        return self.value(self.terms.constant(value, bits))

    def _fresh(self, name: Hashable, bits: int) -> Symbolic:
        self._counts[name, bits] += 1
        return self.value(self.terms.unknown((name, self._counts[name, bits]), bits, depends=self._mark))

    def _junk(self, bits: int) -> Symbolic:
        return self._fresh(("junk", self.is_rewritten), bits)

    def arbitrary(self, bits: int) -> Symbolic:
        """Named after its place, so that the original makes the choice that the other side makes there."""
        if bits == 1 and self._inst and self._twins is not None and _outline(self._inst) not in self._twins:
            self.has_chosen = True
            return self.constant(self.choice, 1)
        return self._fresh(next((reg.name for reg in self._inst.defs), None) if self._inst else None, bits)

    def _merged(self, value: Symbolic) -> Symbolic:
        base = value.term.base_and_offset()[0]
        is_object = base is None or (base.depends == FRAME and base.op in ("concat", "unknown"))
        return value if self.merge is None or is_object else value.map(self.merge)

    def joined(self, parts: Sequence[Symbolic]) -> Symbolic:
        if len(parts) == 1:
            return parts[0]
        poison = self.terms.concat([p.poison_mask for p in parts]) if any(p.poison for p in parts) else None
        return Symbolic(self.terms, self.terms.concat([part.term for part in parts]), poison)

    def get(self, name: str, bits: int) -> Symbolic:
        if name[0] == "%":
            return self._held(name, bits)
        return self.register(self.places, name, bits)

    def _held(self, place: Place, bits: int) -> Symbolic:
        return self.places[place] if place in self.places else self._junk(bits)

    def register(self, places: Places, name: str, bits: int = 0) -> Symbolic:
        try:
            return self.joined([places[cell] for cell in cells_of(self.machine, name, bits or self.width(name))])
        except KeyError:
            raise UnsupportedError(f"it reads {name} without naming it") from None

    def put(self, name: str, value: Value) -> None:
        merged = self._merged(symbolic(value))
        if name[0] == "%":
            self.places[name] = merged
        elif not self.machine.registers.is_constant(name):
            if name == self.stack_pointer and self._inst:
                self._popped = max(split(merged.term)[1] - self._depth(), 0)
            position = 0
            for cell in cells_of(self.machine, name, value.bits):
                self.places[cell] = merged.extract(position, cell.bits)
                self._written.add(cell)
                position += cell.bits

    # Memory

    def address_of(self, symbol: Operand, bits: int) -> Value:
        return self.value(self.storage.address_of(self.function, symbol)).resize(bits)

    def slot_of(self, symbol: Operand, bits: int) -> Value:
        return self.value(self.storage.slot_of(self.function, symbol)).resize(bits)

    def let_out(self, pointer: Term) -> None:
        """Refuses a value that is no longer followed, if private bytes could be reached through it."""
        storage = self.storage
        pending, seen = [pointer], set()
        while pending:
            term = pending.pop()
            if not term.depends & FRAME or term in seen:
                continue
            seen.add(term)
            base, offset = split(term)
            if base is storage.frame and term is pointer:
                is_safe = offset >= 0 or any(span.start <= offset <= span.stop for span in storage.shared)
            elif base is storage.frame or term is storage.frame.operands[1]:
                is_safe = bool(storage.shared)
            else:
                is_safe = term is not storage.outgoing and not any(
                    term is slot or term in slot.operands for slot in storage.private_sizes
                )
                pending += term.operands if term.op != "unknown" else ()
            if not is_safe and not self.is_rewritten:
                raise UnsupportedError("an address in its frame escapes, and belongs to no object")

    def _locate(self, address: Value, size: int, space: int, active: Value | None) -> tuple[Term | None, range]:
        if space or address.bits != WORD or self._definite(active) is not self.terms.true:
            raise UnsupportedError("the access is not a plain one")
        self.undefined_if(address.is_poison(), "an address is poison")
        base, offset = split(self._merged(symbolic(address)).term)
        storage = self.storage
        if base is storage.frame:
            self._lowest = min(self._lowest, offset)
        elif base is storage.outgoing:
            room = self._held(_ROOM, WORD).term
            if room.op != "constant" or not 0 <= offset <= room.detail - size:
                raise UnsupportedError("it uses the stack beyond a call's arguments")
        elif base in storage.private_sizes:
            if not 0 <= offset <= storage.private_sizes[base] - size:
                raise UnsupportedError("it reaches beyond a spill slot")
        elif base:
            self.let_out(base)
        return base, range(offset, offset + size)

    def _touch(self, base: Term | None, offset: int) -> None:
        assert self._inst is not None
        is_safe = self.storage.is_inside(base, offset) or cannot_fault(self._inst)
        if not (is_safe if self.is_rewritten else self.ways):
            self.touched.append((len(self.events), (base, offset)))

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        base, offsets = self._locate(address, size, space, active)
        return self.joined([self._byte(base, offset) for offset in offsets])

    def _byte(self, base: Term | None, offset: int) -> Symbolic:
        storage = self.storage
        if base and storage.is_private(base, offset):
            return self._held(Slot(base, offset), BYTE)
        if known := storage.known_byte(base, offset):
            return self.value(known)
        self._touch(base, offset)
        poison = storage.load(self.places[POISON].term, base, offset) if self.keeps_poison else None
        return Symbolic(self.terms, storage.load(self.places[MEMORY].term, base, offset), poison)

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        base, offsets = self._locate(address, value.bits // BYTE, space, active)
        stored, shared = self._merged(symbolic(value)), {}
        if stored.bits < WORD // 2 and not self.storage.is_private(base, offsets.start):
            stored = Symbolic(self.terms, self.terms.narrowed(stored.term), stored.poison)
        for index, offset in enumerate(offsets):
            byte = stored.extract(BYTE * index, BYTE)
            if byte.poison:
                byte = self.value(byte.term).poison_if(byte.is_poison())
            if base and self.storage.is_private(base, offset):
                self.places[Slot(base, offset)] = byte
            else:
                shared[offset] = byte
                self._touch(base, offset)
        if not shared:
            return
        self.let_out(stored.term)
        layers = {MEMORY: {offset: byte.term for offset, byte in shared.items()}}
        if self.keeps_poison:
            layers[POISON] = {offset: byte.poison_mask for offset, byte in shared.items()}
        elif self.is_rewritten and stored.poison:
            raise UnsupportedError("it may store poison")
        for name, layer in layers.items():
            self.places[name] = self.value(self.storage.store(self.places[name].term, base, layer))


def _outline(inst: Instruction) -> Hashable:
    return inst.opcode, *(reg.name for reg in inst.defs)


def _spill_bytes(function: Function) -> set[int]:
    slots = (slot for slot in function.frame.objects if slot.kind == "spill-slot")
    return {offset for slot in slots for offset in range(slot.offset, slot.offset + min(slot.size, 1 << 12))}
