"""Runs a loop-free function on terms, and records all that the outside can see of it.

Each stretch of code has a guard, the term that says whether a run gets there, and what is recorded carries its guard.
So one pass covers every run. An instruction that has no semantics ends the proof; nothing is guessed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mirtool import ir
from mirtool.checks.duties import Duties
from mirtool.checks.memory_operands import cannot_fault
from mirtool.checks.rules import check_rules
from mirtool.execution import layout
from mirtool.ir import Block, Function, Instruction, Operand
from mirtool.semantics import abi, phis
from mirtool.semantics.ordering import Order
from mirtool.semantics.physical import Cell, cells_of, is_zero
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join, ones

from .paths import Paths, Stretch, forward_order
from .terms import FRAME, VARYING, Symbolic, Term, Terms, Wave, guarded, symbolic

BYTE = 8


# Memory that only one thread writes, as the list of its stores.


class Store(NamedTuple):
    stretch: Stretch
    active: Term
    address: Term
    value: Symbolic


class Effect(NamedTuple):
    """After an effect, such as a fence, memory may hold anything."""

    stretch: Stretch
    number: int


class Memory:
    """One address space. `depends` says whether its contents vary from lane to lane."""

    def __init__(self, terms: Terms, paths: Paths, space: int, depends: int, effects: Sequence[Effect]) -> None:
        self._terms = terms
        self._paths = paths
        self._space = space
        self._depends = depends
        self.history: list[Store | Effect] = list(effects)

    def load(self, address: Term, size: int, frame: Term | None) -> Symbolic:
        """`frame` is the base of the own stack, as long as nobody else can have a pointer to it."""
        terms = self._terms
        terms.check_limits()
        places = [terms.apply("add", address, terms.constant(offset, address.bits)) for offset in range(size)]
        loaded = [self._contents(None, place) for place in places]
        for entry in self.history:
            ran = self._paths.guard_of(entry.stretch)
            if ran is terms.false:
                continue
            if isinstance(entry, Effect):
                changed = [self._contents(entry.number, place) for place in places]
                loaded = [guarded(ran, new, old) for new, old in zip(changed, loaded, strict=True)]
            elif not (_apart(address, entry.address, frame) or _apart(entry.address, address, frame)):
                guard = terms.both(ran, entry.active)
                loaded = [self._after(entry, guard, place, old) for place, old in zip(places, loaded, strict=True)]
        return symbolic(join(loaded))

    def _contents(self, effect: int | None, place: Term) -> Symbolic:
        name = "memory", self._space, effect
        return Symbolic(self._terms, self._terms.unknown(name, BYTE, [place], self._depends))

    def _after(self, store: Store, guard: Term, place: Term, old: Symbolic) -> Symbolic:
        """The byte at `place` once the store is done."""
        terms, size = self._terms, store.value.bits // BYTE
        if place.bits != store.address.bits:
            raise UnsupportedError("it has addresses of two widths in one address space")
        (base, offset), (store_base, store_offset) = place.base_and_offset(), store.address.base_and_offset()
        if base is store_base:
            index = offset - store_offset & ones(place.bits)
            return guarded(guard, _byte(store.value, index), old) if index < size else old
        distance = terms.apply("sub", place, store.address)
        for index in range(size):
            hit = terms.apply("eq", distance, terms.constant(index, place.bits))
            old = guarded(terms.both(guard, hit), _byte(store.value, index), old)
        return old


def _byte(value: Symbolic, index: int) -> Symbolic:
    """A byte is poison as a whole."""
    byte = value.extract(BYTE * index, BYTE)
    return Symbolic(byte.terms, byte.term).poison_if(byte.is_poison())


def _apart(own: Term, other: Term, frame: Term | None) -> bool:
    return frame is not None and own.base_and_offset()[0] is frame and not other.depends & FRAME


# Runs a loop-free function on terms, and records all that the outside can see of it.


class Observation(NamedTuple):
    """Values that the outside sees if the guard holds."""

    guard: Term
    values: tuple[Symbolic, ...]


class Access(NamedTuple):
    guard: Term
    space: int
    address: Term
    size: int
    is_store: bool
    period: int  # the number of effects before it
    may_fault: bool


class Setting(NamedTuple):
    terms: Terms
    wave: Wave
    stack_alignment: int
    duties: Duties
    left_defined: Sequence[ir.Reg]  # by the original, if it has no return


class Execution(State):
    """Both functions of a proof share a `Setting`, and so their inputs and unknown functions.

    Effects, and the stores of a wave to shared memory, are `events`. What memory holds after some of them is an
    unknown function that is named by their count, which is sound because a proof shows that the events are the same.
    """

    def __init__(self, function: Function, setting: Setting, is_rewritten: bool = False, chooser: str = "") -> None:
        super().__init__(function)
        terms, wave, stack_alignment, self._duties, self._left_defined = self.setting = setting
        self.is_rewritten = is_rewritten
        self.unkept = terms.false  # it leaves a register changed that its caller needs
        self.accesses: list[Access] = []
        self.control_masks = self.semantics.lanes.control_masks(function)
        self.terms = terms
        self.wave = wave
        self.paths = Paths(terms)
        self.undefined = terms.false
        self.events: list[tuple[Hashable, Observation]] = []
        self.results: dict[Hashable, Observation] = {}
        self.has_results = False
        self.memories: dict[int, Memory] = {}
        self.address_bits: dict[int, int] = {}  # of the spaces in `memories` that it stores to
        self.inputs: dict[str, int] = {}  # the registers that it reads on entry, with their widths
        self.choices: list[Term] = []  # its arbitrary values
        self.exits: list[Stretch] = []
        self.stack_alignment = stack_alignment
        self.new_terms = range(0)  # the numbers of the terms that this run was the first to make
        self._chooser = chooser  # runs with the same chooser make the same arbitrary choices
        self._effects: list[Effect] = []
        self._shared_stores: Counter[int] = Counter()
        self._poisoned_spaces: set[int] = set()
        self._still_running = terms.true  # nothing says that an effect comes back
        self._choice_counts: Counter[Hashable] = Counter()
        self._physical_widths: dict[str, int] = {}
        self._wrote_physical = False
        self._edges: dict[Block, list[Stretch]] = {}
        self._leaving: list[tuple[Block | None, Term]] = []
        self._inst: Instruction | None = None

    # Walking the blocks

    def run(self) -> None:
        start = self.terms.count()
        if not self.function.blocks:
            raise UnsupportedError("it has no body")
        for block in forward_order(self.function):
            if block is not self.function.blocks[0]:
                if block not in self._edges:
                    if block.is_landing_pad or block.is_address_taken:
                        raise UnsupportedError(f"no branch leads to {block}")
                    continue
                self.paths.here = self.paths.follow(self._edges.pop(block), self.terms.true)
            self._run_block(block)
        self.paths.here = self.paths.follow(self.exits, self.terms.true)
        self.new_terms = range(start, self.terms.count())

    def _run_block(self, block: Block) -> None:
        self._inst = None
        phis.enter_block(self, block)
        first_terminator = block.first_terminator
        for inst in block:
            if inst is first_terminator:
                self._inst = None
                phis.before_terminators(self, block)
            if not (inst.is_debug or inst.is_phi):
                self._step(inst)
                if not self._take_branches(block):
                    return
        self._inst = None
        if first_terminator is None:
            phis.before_terminators(self, block)
        following = self.function.block_after(block)
        if not block.successors:
            self._add_results(self._left_defined, self.paths.here.guard)
        self._leave(block, following if following in block.successors else None, self.terms.true)

    def _step(self, inst: Instruction) -> None:
        self._inst = inst
        try:
            if inst.bundled and not check_rules(self.function).has_modelled_bundles:
                raise UnsupportedError("it is in a bundle")
            execute(self, inst)
        except UnsupportedError as reason:
            raise UnsupportedError(f"cannot prove {inst.opcode}: {reason}") from None

    def _take_branches(self, block: Block) -> bool:
        """Whether control may go on to the next instruction."""
        while self._leaving:
            target, condition = self._leaving.pop(0)
            self._leave(block, target, condition)
            if condition is self.terms.true:
                self._leaving.clear()
                return False
            self.paths.here = self.paths.follow([self.paths.here], self.terms.invert(condition))
        return True

    def _leave(self, block: Block, target: Block | None, condition: Term) -> None:
        source = self.paths.here
        self.paths.here = self.paths.follow([source], condition)
        if target is None:
            self.exits.append(self.paths.here)
        elif target not in block.successors:
            raise UnsupportedError(f"{target} is no successor of {block}")
        else:
            phis.cross_edge(self, block, target)
            self._edges.setdefault(target, []).append(self.paths.here)
        self.paths.here = source

    def branch(self, target: Block, condition: Value | None = None) -> None:
        self._leave_if(target, condition)

    def _leave_if(self, target: Block | None, condition: Value | None) -> Term:
        taken = self._definite(condition)
        if taken.depends & VARYING:
            raise UnsupportedError("the lanes may disagree about a branch")
        if taken is not self.terms.false:
            self._leaving.append((target, taken))
        return taken

    def _definite(self, condition: Value | None) -> Term:
        if condition is None:
            return self.terms.true
        self.undefined_if(condition.is_poison(), "a condition is poison")
        return symbolic(condition).term

    def stop(self, condition: Value | None = None) -> None:
        assert self._inst is not None
        guard = self.terms.both(self.paths.here.guard, self._leave_if(None, condition))
        way = abi.way_out(self._inst)
        self._add_result(way, guard, self.constant(0, 1))
        self._add_results(abi.result_registers(self._inst), guard)
        if self.semantics.mode_of and way != abi.ENDS_WAVE:
            self._add_result("the floating-point mode", guard, symbolic(self.semantics.mode_of(self)))
        if way.startswith(abi.RETURNS):
            self._return(guard)

    def _return(self, guard: Term) -> None:
        assert self._inst is not None
        terms, duties = self.terms, self._duties
        target = abi.jump_register(self._inst)
        is_usual = target is None or target.name == abi.abi_of(self.function).link
        self._add_result(("through the link register", is_usual), guard, self.constant(0, 1))
        if target is not None and not is_usual:
            self._add_result("the return address", guard, self.get(target.name, self.width(target)))
        for name in duties.lasting:
            self._add_result(("lasting", name), guard, self.get(name, self.width(name)))
        if not self.is_rewritten:
            return
        results = [reg.name for reg in abi.result_registers(self._inst)]
        overlap = self.machine.registers.overlap
        kept = [(cell, guard) for cell in duties.kept if not any(overlap(cell.owner, name) for name in results)]
        if duties.kept_when_idle:
            was_active = symbolic(self.lane_bit(self.initial(self.exec_name, self.wave_size))).term
            kept += [(cell, terms.both(guard, terms.invert(was_active))) for cell in duties.kept_when_idle]
        for cell, owed in kept:
            is_changed = symbolic(self._cell(cell).ne(self._initial(cell))).set_or_poison()
            self.unkept = terms.either(self.unkept, terms.both(owed, is_changed))

    def _add_results(self, read: Sequence[ir.Reg], guard: Term) -> None:
        for position, reg in enumerate(read):
            value = symbolic(self.read(reg, self.width(reg, self._physical_widths.get(reg.name, 0))))
            seen = self.terms.both(guard, self.active().term) if self.is_per_lane(reg.name) else guard
            self._add_result((position if reg.is_virtual else reg.name, value.bits), seen, value)
            self.has_results = True

    def end_wave(self, condition: Value) -> None:
        guard = self.terms.both(self.paths.here.guard, self._leave_if(None, condition))
        self._add_result("the end of the wave", guard, self.constant(0, 1))

    def _add_result(self, key: Hashable, guard: Term, value: Symbolic) -> None:
        value = self._assuming(guard, value)
        if earlier := self.results.get(key):
            guard, value = self.terms.either(earlier.guard, guard), guarded(guard, value, earlier.values[0])
        self.results[key] = Observation(guard, (value,))

    def undefined_if(self, condition: Value, reason: str) -> None:
        terms, holds = self.terms, symbolic(condition).set_or_poison()
        if holds is not terms.false:
            reached = terms.both(self.paths.here.guard, self._still_running)
            self.undefined = terms.either(self.undefined, terms.both(reached, holds))

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        """Whoever sees the effect may also read and write all memory."""
        terms, number = self.terms, len(self._effects)
        self._add_event((name, order), self._definite(active), values)
        for space, bits in sorted(self.address_bits.items()):
            anywhere = terms.unknown(("anywhere", space), bits)
            self._add_event(("memory", space), terms.true, [self.memories[space].load(anywhere, 1, None)])
        self._effects.append(Effect(self.paths.here, number))
        for memory in self.memories.values():
            memory.history.append(self._effects[-1])
        ends_here = terms.both(self.paths.here.guard, terms.unknown(("never returns", number), 1))
        self._still_running = terms.both(self._still_running, terms.invert(ends_here))

    def _add_event(self, name: Hashable, active: Term, values: Sequence[Value]) -> None:
        seen = tuple(self._assuming(active, value) for value in values)
        guard = self.terms.both(self.paths.here.guard, active)
        self.events.append(((name, *(value.bits for value in seen)), Observation(guard, seen)))

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        info = self._inst.info if self._inst else None
        is_pure = info is not None and not (info.is_call or info.may_load or info.has_side_effects)
        moment = None if is_pure else (len(self.events), *(len(memory.history) for memory in self.memories.values()))
        lane = Symbolic(self.terms, self.wave.lane if self._makes_lanes() else self.terms.false)
        return lane.unknown((name, moment), bits, inputs)

    # Registers

    def constant(self, value: int, bits: int) -> Symbolic:
        return Symbolic(self.terms, self.terms.constant(value, bits))

    def _makes_lanes(self) -> bool:
        return self._inst is not None and any(self.is_per_lane(reg.name) for reg in self._inst.defs)

    def arbitrary(self, bits: int) -> Symbolic:
        """Named after its place, so that the first function makes the choice that the second makes there."""
        place = next((reg.name for reg in self._inst.defs), None) if self._inst else None
        self._choice_counts[place, bits] += 1
        varies = self._makes_lanes() or (self._inst is None and self.wave_size > 0)
        return self._choice((place, self._choice_counts[place, bits]), bits, varies)

    def _choice(self, name: Hashable, bits: int, varies: bool) -> Symbolic:
        self.choices.append(self.terms.unknown(("arbitrary", self._chooser, name), bits, depends=VARYING * varies))
        return Symbolic(self.terms, self.choices[-1])

    def get(self, name: str, bits: int) -> Symbolic:
        if name[0] == "%":
            collects_phi = name not in self.function.registers.classes
            varies = self.wave_size > 0 and (collects_phi or self.is_per_lane(name))
            return self.paths.read([name], lambda _: self._choice(name, bits, varies))
        cells = self._cells(name, bits)

        def on_entry(index: int) -> Symbolic:
            if self._wrote_physical and not self.machine.has_tables:
                raise UnsupportedError(f"it is not known which registers overlap {name}")
            self.inputs[name] = bits
            return self._initial(cells[index])

        return self.paths.read(cells, on_entry)

    def put(self, name: str, value: Value) -> None:
        if name[0] == "%":
            self.paths.write(name, symbolic(value))
        elif not self.machine.registers.is_constant(name):
            self._wrote_physical, position = True, 0
            for cell in self._cells(name, value.bits):
                self.paths.write(cell, symbolic(value).extract(position, cell.bits))
                position += cell.bits

    def _cell(self, cell: Cell) -> Symbolic:
        return self.paths.read([cell], lambda _: self._initial(cell))

    def _cells(self, name: str, bits: int) -> tuple[Cell, ...]:
        if self._physical_widths.setdefault(name, bits) != bits:
            raise UnsupportedError(f"{name} is used with two widths")
        return cells_of(self.machine, name, bits)

    def _initial(self, cell: Cell) -> Symbolic:
        if is_zero(self.machine, cell):
            return self.constant(0, cell.bits)
        return Symbolic(self.terms, self.terms.unknown(cell, cell.bits, depends=VARYING * self.is_per_lane(cell.owner)))

    def initial(self, name: str, bits: int) -> Value:
        self.inputs[name] = bits
        return Symbolic(self.terms, self.on_entry(name, bits))

    def on_entry(self, name: str, bits: int) -> Term:
        return symbolic(join([self._initial(cell) for cell in cells_of(self.machine, name, bits)])).term

    # Memory

    def frame(self, bits: int) -> Term:
        """How far the own stack lies from where the interpreter has it: any multiple of its alignment."""
        terms = self.terms
        return terms.both(terms.unknown("frame", bits, depends=FRAME), terms.constant(-self.stack_alignment, bits))

    def address_of(self, symbol: Operand, bits: int) -> Value:
        """A symbol may lie anywhere: a proof must not lean on the address that the interpreter gives it."""
        placed = layout.address_of(self.function, symbol)
        bare = ir.without_target_flags(symbol)
        if isinstance(bare, ir.Imm):
            return self.constant(placed, bits)
        if isinstance(bare, ir.StackRef):
            return (
                Symbolic(self.terms, self.terms.unknown("arguments", bits) if bare.fixed else self.frame(bits)) + placed
            )
        if isinstance(bare, ir.BlockRef | ir.JumpTableRef):
            raise UnsupportedError("it takes the address of code")
        offset = 0
        if isinstance(symbol, ir.Global):
            offset, symbol = symbol.offset, replace(symbol, offset=0)
        pool = self.function.header.raw("constants") if isinstance(bare, ir.ConstantRef) else None
        return Symbolic(self.terms, self.terms.unknown(("symbol", str(symbol), pool), bits)) + offset

    def memory(self, space: int) -> Memory:
        if space not in self.memories:
            self.memories[space] = Memory(self.terms, self.paths, space, VARYING * bool(self.wave_size), self._effects)
        return self.memories[space]

    def _is_shared(self, space: int) -> bool:
        return self.wave_size > 0 and space != self.private_space

    def _access(self, address: Value, active: Value | None) -> tuple[Term, Term]:
        taking_part = self._definite(active)
        self.undefined_if(address.is_poison() & Symbolic(self.terms, taking_part), "an address is poison")
        return self.wave.assuming(taking_part, symbolic(address).term), taking_part

    def _note(self, place: Term, size: int, space: int, taking_part: Term, is_store: bool) -> None:
        inst = self._inst
        assert inst is not None
        if place.base_and_offset()[0] is not self.frame(place.bits):
            guard, may_fault = self.terms.both(self.paths.here.guard, taking_part), not (space or cannot_fault(inst))
            self.accesses.append(Access(guard, space, place, size, is_store, len(self._effects), may_fault))

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        terms, (place, taking_part) = self.terms, self._access(address, active)
        self._note(place, size, space, taking_part, is_store=False)
        if self._is_shared(space):
            name = "shared memory", space, self._shared_stores[space], len(self._effects)
            poison = terms.unknown((name, "poison"), BYTE * size, [place]) if space in self._poisoned_spaces else None
            loaded = Symbolic(terms, terms.unknown(name, BYTE * size, [place]), poison)
        else:
            loaded = self.memory(space).load(place, size, None if self._effects else self.frame(place.bits))
        return guarded(taking_part, loaded, loaded.constant(0))

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        place, taking_part = self._access(address, active)
        if self._is_shared(space):
            self._add_event(("store", space), taking_part, [Symbolic(self.terms, place), value])
            self._shared_stores[space] += 1
            if symbolic(value).poison:
                self._poisoned_spaces.add(space)
        else:
            self._note(place, value.bits // BYTE, space, taking_part, is_store=True)
            self.address_bits[space] = place.bits
            stored = self._assuming(taking_part, value)
            self.memory(space).history.append(Store(self.paths.here, taking_part, place, stored))

    # Lanes

    def _assuming(self, guard: Term, value: Value) -> Symbolic:
        return symbolic(value).map(lambda term: self.wave.assuming(guard, term))

    def active(self) -> Symbolic:
        return symbolic(super().active())

    def merge_active(self, name: str, value: Value) -> Value:
        active = self.active()
        return active.select(self._assuming(active.term, value), self.get(name, value.bits))

    def first_active(self, value: Value) -> Value:
        """Idle lanes are left out of the value, so that two reads are equal if they are in the lanes that count."""
        active, mask = self.active(), self.get(self.exec_name, self.wave_size)
        in_active_lanes = self._assuming(active.term, value)
        if not in_active_lanes.term.depends & VARYING and in_active_lanes.poison is None:
            first: Value = in_active_lanes
        else:
            first = self.read_lane(active.select(in_active_lanes, 0), mask.ctz())
        return mask.eq(0).select(self.read_lane(value, self.constant(0, 32)), first)

    def lane_id(self) -> Value:
        return Symbolic(self.terms, self.terms.resize(self.wave.lane, 32))

    def lane_bit(self, mask: Value) -> Value:
        return Symbolic(self.terms, self.wave.own_bit(symbolic(mask).term)).poison_if(mask.is_poison())

    def ballot(self, condition: Value) -> Value:
        flag, active = symbolic(condition), self.active().term
        if flag.term.op == "and" and active in flag.term.operands:
            flag = Symbolic(self.terms, self.terms.both(active, self.wave.assuming(active, flag.term)), flag.poison)
        return flag.map(self.wave.ballot)

    def read_lane(self, value: Value, lane: Value) -> Value:
        chosen = symbolic(value).map(lambda term: self.wave.read_lane(term, symbolic(lane).term))
        return chosen.poison_if(lane.is_poison())
