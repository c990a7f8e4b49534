"""Builds instructions, each with fresh registers for its results, and puts them in the place of an old one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from mirtool.ir import (
    NO_BANK,
    Block,
    Builder,
    Function,
    Imm,
    Instruction,
    MemoryOperand,
    Operand,
    Predicate,
    Scalar,
    Type,
    TypedInt,
    Vector,
    definition_of,
    use_of,
)
from mirtool.ir.phi_inputs import replace_uses
from mirtool.machine import Machine
from mirtool.semantics.value import ones, signed

from .values import Values, results, with_width

if TYPE_CHECKING:
    from .poison import Poison

NewResults = str | int | Sequence[str | int]
"""For each result, a register or an integer constant; `()` for an instruction with no result."""

Kind = Type | str
"""Of a new register: a type, or in selected code the name of a class."""

Source = str | int | Operand
"""A register's name; an integer, which becomes a constant; or any other operand, such as `Imm(8)`."""


@cache
def _early_results(machine: Machine, opcode: str) -> tuple[int, ...]:
    info = machine.opcode(opcode)
    return tuple(place for place, spec in enumerate(info.operands if info else ()) if spec.early_clobber)


class Emitter(Values):
    """Call `start` first. `emitted` lists what was built since, so that a caller can inspect it or take it back."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.emitted: list[Instruction] = []
        self.bank = NO_BANK  # of new registers
        self._late_phi: dict[Block, Instruction] = {}  # saves walking past all PHIs for each of them

    @cached_property
    def poison(self) -> Poison:
        from .poison import Poison

        return Poison(self.function)

    def start(self, builder: Builder) -> None:
        self.builder = builder
        self.emitted = []

    def take_back(self) -> None:
        for inst in reversed(self.emitted):
            if inst.placed:
                inst.erase()
        self.emitted = []

    def new(self, type: Kind) -> str:
        return self.registers.new(type) if isinstance(type, str) else self.registers.new(self.bank, type)

    def emit_into(
        self,
        opcode: str,
        written: Sequence[str],
        *sources: str | Operand,
        flags: Iterable[str] = (),
        memory: Iterable[MemoryOperand] = (),
        dead: Collection[str] = (),
    ) -> Instruction:
        """The opcode's implicit operands are added; `dead` names those that it writes and nobody reads."""
        early = _early_results(self.function.machine, opcode)
        operands: list[Operand] = []
        for name in written:
            operands.append(definition_of(name, len(operands) in early))
        for source in sources:
            operands.append(use_of(source) if isinstance(source, str) else source)
        inst = self.builder.emit(opcode, *operands, flags=flags, memory=memory, dead=dead)
        self.emitted.append(inst)
        return inst

    def emit_many(
        self,
        opcode: str,
        types: Sequence[Kind],
        *sources: Source,
        flags: Iterable[str] = (),
        memory: Iterable[MemoryOperand] = (),
    ) -> list[str]:
        """An integer source becomes a constant of the first result's type, or an immediate if that has a class."""
        read = self._with_constants(sources, types[0] if types else NO_BANK)
        written = [self.new(type) for type in types]
        self.emit_into(opcode, written, *read, flags=flags, memory=memory)
        return written

    def emit(
        self,
        opcode: str,
        *sources: Source,
        type: Kind | None = None,
        flags: Iterable[str] = (),
        memory: Iterable[MemoryOperand] = (),
    ) -> str:
        """An instruction with one result, by default of the first register's type or class."""
        type = type or self._first_type(sources)
        read = self._with_constants(sources, type)
        name = self.new(type)
        self.emit_into(opcode, (name,), *read, flags=flags, memory=memory)
        return name

    def _with_constants(self, sources: Sequence[Source], type: Kind) -> list[str | Operand]:
        read: list[str | Operand] = []
        for source in sources:
            read.append(self._integer(source, type) if isinstance(source, int) else source)
        return read

    def _first_type(self, sources: Sequence[Source]) -> Kind:
        for source in sources:
            if isinstance(source, str):
                return self.registers.types.get(source) or self.registers.classes[source]
        raise TypeError("an instruction that reads no register needs a type")

    def _integer(self, value: int, type: Kind) -> str | Imm:
        return Imm(value) if isinstance(type, str) else self.make_constant(value, type)

    def make_constant(self, value: int, type: Type) -> str:
        """An integer, which wraps; for a vector type, a splat."""
        if isinstance(type, Vector):
            element = self.make_constant(value, type.element)
            if type.scalable:
                return self.emit("G_SPLAT_VECTOR", element, type=type)
            return self.emit("G_BUILD_VECTOR", *[element] * type.count, type=type)
        bits = self.function.bits(type)
        return self.scalar_constant(TypedInt(bits, signed(value & ones(bits), bits)), type)

    def scalar_constant(self, value: TypedInt, type: Type) -> str:
        """A subclass may reuse one that is there."""
        return self.emit("G_CONSTANT", value, type=type)

    def compare(self, predicate: str, left: str, right: str | int, type: Type | None = None) -> str:
        """`G_ICMP`, by default with one bit for each element."""
        if isinstance(right, int):
            right = self.make_constant(right, self.type_of(left))
        return self.emit("G_ICMP", Predicate(predicate), left, right, type=type or with_width(self.type_of(left), 1))

    def select(self, condition: str, if_set: str | int, if_clear: str | int, type: Type | None = None) -> str:
        return self.emit("G_SELECT", condition, if_set, if_clear, type=type or self._first_type((if_set, if_clear)))

    def resize(self, register: str, bits: int, extension: str = "G_ANYEXT") -> str:
        """Truncate or extend each element to `bits`, if it has another width."""
        width = self.width_of(register)
        if width == bits:
            return register
        opcode = "G_TRUNC" if bits < width else extension
        return self.emit(opcode, register, type=with_width(self.type_of(register), bits))

    def frozen(self, register: str) -> str:
        """The value with no poison, for one that is about to share a word with others."""
        return self.emit("G_FREEZE", register) if self.poison.may_be_in(register) else register

    def as_one_word(self, register: str, bits: int | None = None) -> str:
        """The value made fit for arithmetic on all of it, or on runs of `bits`: no part's poison spoils another."""
        bits = bits or self.function.bits(self.type_of(register))
        return self.emit("G_FREEZE", register) if self.poison.may_be_in_part_of(register, bits) else register

    def unmerge(self, register: str, part: Type) -> list[str]:
        """Equal parts, lowest first."""
        count = self.function.bits(self.type_of(register)) // self.function.bits(part)
        return [register] if count == 1 else self.emit_many("G_UNMERGE_VALUES", [part] * count, register)

    def merge(self, parts: Sequence[str], type: Type) -> str:
        """The inverse of `unmerge`."""
        if len(parts) == 1:
            return parts[0]
        if isinstance(type, Vector):
            of_vectors = isinstance(self.type_of(parts[0]), Vector)
            return self.emit("G_CONCAT_VECTORS" if of_vectors else "G_BUILD_VECTOR", *parts, type=type)
        return self.emit("G_MERGE_VALUES", *parts, type=type)

    def offset_pointer(self, pointer: str, offset: int) -> str:
        if not offset:
            return pointer
        return self.emit("G_PTR_ADD", pointer, self.make_constant(offset, Scalar(self.width_of(pointer))))

    def registers_for(self, found: NewResults, inst: Instruction) -> list[str]:
        """A register for each result of `inst`."""
        pairs = zip([found] if isinstance(found, (str, int)) else found, results(inst), strict=True)
        return [self.make_constant(new, self.type_of(old)) if isinstance(new, int) else new for new, old in pairs]

    def replace(self, inst: Instruction, values: Sequence[str]) -> None:
        """Erase `inst`, and give the readers of each of its results the new value.

        A register that was just built takes the old name, so that the readers' lines stay as they are.
        """
        registers, fresh = self.registers, set(self.emitted)
        self.builder = Builder(inst.block, self.after_phis(inst), inst)
        inst.erase()
        renamed: dict[str, str] = {}
        for old, value in zip(results(inst), values, strict=True):
            new = renamed.get(value, value)
            if new == old:  # the caller has written it anew
                continue
            if old[0] == "$" or new[0] == "$":
                self.emit_into("COPY", [old], new)
            elif registers.definition(new) in fresh and value not in renamed and self.is_interchangeable(old, new):
                self._rename(new, old)
                renamed[value] = old
            elif self.is_interchangeable(old, new):
                replace_uses(self.function, old, new)
            else:
                self.emit_into("COPY", [old], new)

    def after_phis(self, inst: Instruction) -> Instruction | None:
        """The first instruction after `inst` that is no PHI."""
        if not inst.is_phi:
            return inst.next
        known = self._late_phi.get(inst.block, inst)
        last = known if known.placed and known.is_phi else inst
        while last.next is not None and last.next.is_phi:
            last = last.next
        self._late_phi[inst.block] = last
        return last.next

    def _rename(self, name: str, to: str) -> None:
        self.registers.rename(name, to)
