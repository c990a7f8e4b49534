"""Call lowering: entries, returns, calls and variadic lists, by the target's `Convention`.

`argument_places` says where each piece of a value travels. Sending cuts a register into those pieces and widens each to
its place; receiving undoes that. Arguments and results use the same two steps, from opposite sides.

All that llc would keep beside the MIR text is made explicit: `va_start` becomes plain stores, and the header says
that the function calls.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import (
    Global,
    Imm,
    LiveIn,
    MemoryOperand,
    Operand,
    Pointer,
    PseudoSource,
    Reg,
    RegisterMask,
    Scalar,
    StackRef,
    TargetFlagged,
    Type,
    Vector,
)
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.layout import DataLayout, aligned
from mirtool.llvm_ir.spelling import unquoted
from mirtool.semantics.abi import CallForm, Convention, abi_of

from .argument_places import ADDRESS, MAX_ALIGNMENT, Assignment, Leaf, Place, leaves_of
from .call_frames import FixedObjects, VariadicList, access, common_alignment
from .emitter import Emitter

MAX_STACKED_BYVAL = 1 << 16  # bytes; it is copied with no loop

_P0, _S1, _S32 = Pointer(0), Scalar(1), Scalar(32)
_ASSERTIONS = {"G_SEXT": "G_ASSERT_SEXT", "G_ZEXT": "G_ASSERT_ZEXT"}
_RESULT_ADDRESS: Mapping[str, object] = {"sret": ""}
_OTHER_SAVES = ("interrupt", "no_callee_saved_registers", "no_caller_saved_registers", "aarch64_pstate_sm_enabled")


class Passed(NamedTuple):
    """An argument or a result. It has one register for each scalar or vector in its type, in order; `void` has none."""

    type: nodes.Type
    registers: Sequence[str]
    attributes: Mapping[str, object] = {}


class CallSite(NamedTuple):
    callee: str | Operand  # a register that holds the address, a global (without target flags), or an `ExternalSymbol`
    arguments: Sequence[Passed]
    result: Passed | None = None  # its registers are new ones, which the call defines
    convention: str = ""
    fixed: int | None = None  # how many arguments are named, if the callee is variadic
    tail: str = ""  # "tail" only if a `ret` of the result (or `ret void`) follows at once; "musttail"


class _Entry(NamedTuple):
    """What a function's returns and tail calls must know of its entry."""

    signature: nodes.Signature
    results: list[Leaf] | None
    result_address: str  # if `results` is None
    stack_size: int  # of the named arguments, which a tail call may overwrite


class CallLowering:
    """One for each function. It emits at the emitter's builder. What it cannot do raises an unlocated `MirError`."""

    _entry: _Entry

    def __init__(self, emitter: Emitter, layout: DataLayout) -> None:
        self._at, self._layout, self._function = emitter, layout, emitter.function
        self._abi = abi_of(self._function)
        self._conventions: dict[str, Convention] = {}
        self._fixed = FixedObjects(self._function)
        self._live_in: list[str] = []
        self._frame_facts: set[str] = set()
        self._list = VariadicList(emitter, self._fixed)

    def convention(self, name: str = "") -> Convention:
        if name not in self._conventions:
            self._conventions[name] = self._abi.full_convention(self._function, name)
        return self._conventions[name]

    def _results(self, type: nodes.Type, attributes: Mapping[str, object]) -> list[Leaf] | None:
        """`fastcc` returns as C does."""
        return Assignment(self.convention(), self._layout).as_result(type, attributes)

    # The function's own side

    def enter(self, signature: nodes.Signature, parameters: Sequence[Sequence[str]]) -> None:
        """First of all, in the entry block. Defines the registers of each parameter."""
        if refused := next((name for name in _OTHER_SAVES if name in self._function.ir.attributes), None):
            raise MirError(f"the attribute '{refused}' is not supported")
        at, assignment = self._at, Assignment(self.convention(signature.convention), self._layout)
        results = self._results(signature.result.type, signature.result.attributes)
        values = [
            Passed(parameter.type, registers, parameter.attributes)
            for parameter, registers in zip(signature.parameters, parameters, strict=True)
        ]
        result_address = ""
        if results is None:
            result_address = at.new(_P0)
            values.insert(0, Passed(ADDRESS, [result_address], _RESULT_ADDRESS))
        block, placed = at.builder.block, _assign(assignment, values)
        for leaf, register in placed:
            if leaf.copied and assignment.convention.stacks_byval:
                slot = self._fixed.at(leaf.places[0].offset, max(leaf.copied[0], 1), is_aliased=True)
                at.emit_into("G_FRAME_INDEX", [register], slot)
            else:
                self._receive(leaf, register, assignment, self._live_in)
        if signature.is_variadic:
            self._live_in += self._list.save_registers(assignment)
        block.set_liveins([*block.liveins, *map(LiveIn, self._live_in)])
        has_copy = any(leaf.copied for leaf, _ in placed)
        self._entry = _Entry(signature, results, result_address, 0 if has_copy else assignment.stack_size)

    def leave(self, registers: Sequence[str]) -> None:
        """Return the value that has these registers."""
        entry, sent = self._entry, []
        if entry.results is None:
            for register, address, memory in self._in_memory(
                entry.signature.result.type, registers, entry.result_address, stores=True
            ):
                self._at.emit_into("G_STORE", [], register, address, memory=[memory])
        for leaf, register in zip(entry.results or (), registers, strict=False):
            sent += self._send(leaf, register)
        self._at.emit_into(self._abi.return_opcode, [], *self._fill_registers(sent))

    def finish(self) -> None:
        """Last of all: records in the header what frame lowering must know."""
        header = self._function.header
        if self._live_in:
            header.append_entries("liveins", [f"{{ reg: '{register}' }}" for register in self._live_in])
        for fact in sorted(self._frame_facts):
            self._function.frame.set_info(fact, "true")
        self._fixed.write()

    def va_start(self, address: str) -> None:
        if not self._entry.signature.is_variadic:
            raise MirError("'va_start' is used in a function that is not variadic")
        self._list.start(address)

    def va_copy(self, destination: str, source: str) -> None:
        self._list.copy(self.convention(), destination, source)

    def va_arg(self, address: str, result: Passed) -> None:
        """Defines the result's registers, with no new block."""
        assignment = Assignment(self.convention(), self._layout)
        leaves = assignment.cut(result.type, {})
        is_scalar = isinstance(
            self._layout.resolved(result.type), nodes.IntegerType | nodes.SimpleType | nodes.PointerType
        )
        if not is_scalar or len(leaves) != 1 or leaves[0].count > 2:
            raise MirError("'va_arg' is supported only for scalars of up to two words")
        leaf = leaves[0]
        size = assignment.bytes_of(leaf.whole or leaf.piece)
        type = _P0 if isinstance(leaf.piece, Pointer) else Scalar(8 * size)
        found = self._list.advance(assignment.convention, address, size, leaf.is_float)
        value = self._at.emit("G_LOAD", found, type=type, memory=[access(type, min(size, 8))])
        self._narrow_into(result.registers[0], value)

    # Calls

    def call(self, site: CallSite) -> bool:
        """True if it became a tail call: that ends the block, defines no result, and the `ret` must be left out."""
        at, convention = self._at, self.convention(site.convention)
        result = site.result or Passed(nodes.SimpleType("void"), ())
        results = self._results(result.type, result.attributes)
        assignment = Assignment(convention, self._layout)
        hidden = assignment.add(ADDRESS, _RESULT_ADDRESS) if results is None else []
        placed = _assign(assignment, site.arguments, site.fixed)

        if site.tail in ("tail", "musttail"):
            obstacle = self._tail_obstacle(site, assignment, [leaf for leaf, _ in placed], results)
            form = self._abi.tail_call_form(self._function, not isinstance(site.callee, str))
            if form and not obstacle:
                self._tail_call(form, site, [*((leaf, self._entry.result_address) for leaf in hidden), *placed])
                return True
            if site.tail == "musttail":
                raise MirError(f"this 'musttail' call is not supported: {obstacle or 'branches are protected'}")

        if hidden:
            size, alignment = self._layout.size(result.type), self._layout.alignment(result.type)
            placed.insert(0, (hidden[0], self._temporary(size, alignment)[0]))
        stacked = [(leaf, register) for leaf, register in placed if leaf.copied and convention.stacks_byval]
        sent = [
            pair
            for leaf, register in placed
            if not (leaf.copied and convention.stacks_byval)
            for pair in self._send(leaf, register)
        ]
        returns_twice = "returns_twice" in self._callee_attributes(site)
        form = self._abi.call_form(self._function, not isinstance(site.callee, str), returns_twice)
        callee = self._callee_operand(form, site)
        frame = Imm(aligned(assignment.stack_size, convention.stack_alignment)), Imm(0)

        at.emit_into("ADJCALLSTACKDOWN", [], *frame)
        if assignment.stack_size:
            self._fill_stack(convention, sent, stacked)
        used = self._fill_registers(sent)
        defined = [
            Reg(self._view(place), is_def=True, implicit=True) for leaf in results or () for place in leaf.places
        ]
        at.emit_into(form.opcode, [], callee, RegisterMask(convention.preserved), *used, *defined)
        at.emit_into("ADJCALLSTACKUP", [], *frame)
        self._frame_facts |= {"adjustsStack", "hasCalls"}

        if results is None:
            for register, address, memory in self._in_memory(result.type, result.registers, placed[0][1], stores=False):
                at.emit_into("G_LOAD", [register], address, memory=[memory])
        else:
            # All are read before any is put together, which a later pass may do with another call.
            arrived = [[self._read_register(place) for place in leaf.places] for leaf in results]
            for leaf, register, values in zip(results, result.registers, arrived, strict=True):
                self._assemble(leaf, register, values)
        return False

    def _callee_attributes(self, site: CallSite) -> Mapping[str, object]:
        if not isinstance(site.callee, Global):
            return {}
        signature = self._function.ir.module.signature(unquoted(site.callee.name))
        return signature.attributes if signature else {}

    def _callee_operand(self, form: CallForm, site: CallSite) -> str | Operand:
        if not isinstance(site.callee, str):
            return TargetFlagged(form.callee_flags, site.callee) if form.callee_flags else site.callee
        register = self._function.registers.new(form.callee_class, self._at.type_of(site.callee))
        self._at.emit_into("COPY", [register], site.callee)
        return register

    def _tail_obstacle(
        self, site: CallSite, assignment: Assignment, arguments: Sequence[Leaf], results: list[Leaf] | None
    ) -> str:
        """Why the callee cannot take over this function's frame and caller, or ""."""
        entry = self._entry
        if site.tail == "musttail":
            if entry.signature.is_variadic:
                return "it forwards variadic arguments"
        elif self._function.ir.attributes.get("disable-tail-calls") == "true":
            return "tail calls are disabled"
        elif {"extern_weak", "returns_twice"} & self._callee_attributes(site).keys():
            return "the callee may be absent, or return twice"
        if any(leaf.is_indirect or leaf.copied for leaf in arguments):
            return "an argument is copied to the caller's frame"
        if assignment.stack_size > entry.stack_size:
            return "its stack arguments need more room than the caller's"
        if isinstance(site.callee, str) and site.convention and not assignment.integers:
            return "no register is left for the callee's address"
        if results is None or entry.results is None:
            is_same = results is entry.results and site.result and site.result.type == entry.signature.result.type
            return "" if is_same else "the result is written to memory"
        if entry.results and len(entry.results) != len(results):
            return "it has another result"
        for owed, given in zip(entry.results, results, strict=False):
            if owed.places != given.places or owed.extension not in ("G_ANYEXT", given.extension):
                return "its result is extended in another way"
        return ""

    def _tail_call(self, form: CallForm, site: CallSite, placed: Sequence[tuple[Leaf, str]]) -> None:
        at = self._at
        sent = [pair for leaf, register in placed for pair in self._send(leaf, register)]
        callee = self._callee_operand(form, site)
        for place, value in sent:
            if not place.register:
                self._fixed.are_overwritten = True
                slot = self._fixed.at(place.offset, self._function.bits(place.type) // 8)
                memory = access(place.type, self._fixed.alignment(place.offset), slot, stores=True)
                at.emit_into("G_STORE", [], value, at.emit("G_FRAME_INDEX", slot, type=_P0), memory=[memory])
        mask = RegisterMask(self.convention(site.convention).preserved)
        at.emit_into(form.opcode, [], callee, *map(Imm, form.numbers), mask, *self._fill_registers(sent))
        self._frame_facts.add("hasTailCall")

    def _fill_stack(
        self, convention: Convention, sent: Iterable[tuple[Place, str]], stacked: Iterable[tuple[Leaf, str]]
    ) -> None:
        at, pointer = self._at, self._abi.stack_pointer(self._function)
        assert pointer is not None
        stack = at.emit("COPY", pointer, type=_P0)

        def store(value: str, offset: int) -> None:
            alignment = common_alignment(convention.stack_alignment, offset)
            memory = access(at.type_of(value), alignment, PseudoSource("stack"), offset, stores=True)
            at.emit_into("G_STORE", [], value, at.offset_pointer(stack, offset), memory=[memory])

        for place, value in sent:
            if not place.register:
                store(value, place.offset)
        for leaf, source in stacked:  # a call to `memcpy` cannot lie inside another call's sequence
            assert leaf.copied is not None
            (size, alignment), done = leaf.copied, 0
            if size > MAX_STACKED_BYVAL:
                raise MirError(f"a 'byval' argument has more than the limit of {MAX_STACKED_BYVAL:,} bytes")
            while done < size:
                type = Scalar(8 * min(8, 1 << (size - done).bit_length() - 1))
                memory = access(type, common_alignment(alignment, done))
                value = at.emit("G_LOAD", at.offset_pointer(source, done), type=type, memory=[memory])
                store(value, leaf.places[0].offset + done)
                done += type.bits // 8

    def _fill_registers(self, sent: Iterable[tuple[Place, str]]) -> list[Reg]:
        """Gives the operands that read them."""
        filled = {self._view(place): value for place, value in sent if place.register}
        for register, value in filled.items():
            self._at.emit_into("COPY", [register], value)
        return [Reg(register, implicit=True) for register in filled]

    # Sending and receiving

    def _send(self, leaf: Leaf, register: str) -> list[tuple[Place, str]]:
        """What goes in each of its places."""
        at = self._at
        if leaf.copied:
            size, alignment = leaf.copied
            copy, slot = self._temporary(size, alignment)
            memory = [access(None, alignment, slot, stores=True), access(None, alignment)]
            at.emit_into("G_MEMCPY", [], copy, register, at.make_constant(size, Scalar(64)), Imm(0), memory=memory)
            return [(leaf.places[0], copy)]
        pieces = at.unmerge(self._padded(leaf, register), leaf.piece)
        if not leaf.is_indirect:
            return [
                (place, self._widened(leaf, piece, place)) for place, piece in zip(leaf.places, pieces, strict=True)
            ]
        word = self.convention().word // 8
        address, slot = self._temporary(word * leaf.count, MAX_ALIGNMENT)
        for index, piece in enumerate(pieces):
            value = at.resize(piece, 8 * word)
            memory = [access(at.type_of(value), word, slot, index * word, stores=True)]
            at.emit_into("G_STORE", [], value, at.offset_pointer(address, index * word), memory=memory)
        return [(leaf.places[0], address)]

    def _padded(self, leaf: Leaf, register: str) -> str:
        at, whole, type = self._at, leaf.whole, self._at.type_of(register)
        if isinstance(whole, Scalar):
            return at.resize(register, whole.bits, leaf.extension)
        if not isinstance(whole, Vector) or not isinstance(type, Vector):
            return register
        if whole.count == type.count:
            return at.resize(register, self._function.bits(whole.element))
        padding = [at.emit("G_IMPLICIT_DEF", type=type.element)] * (whole.count - type.count)
        return at.merge([*at.unmerge(register, type.element), *padding], whole)

    def _widened(self, leaf: Leaf, piece: str, place: Place) -> str:
        at, extension = self._at, leaf.extension
        if place.is_boxed:
            return at.emit("G_OR", at.emit("G_ZEXT", piece, type=_S32), 0xFFFF0000)
        if leaf.piece == _S1 and extension == "G_ANYEXT" and self.convention().extends_booleans:
            extension = "G_ZEXT"
        return at.resize(piece, place.type.bits, extension) if isinstance(place.type, Scalar) else piece

    def _receive(self, leaf: Leaf, register: str, assignment: Assignment, live_in: list[str]) -> None:
        at, values = self._at, []
        for place in leaf.places:
            if place.register:
                live_in.append(self._view(place))
                values.append(self._read_register(place))
                continue
            # Some callers store no more than the piece's own bytes.
            is_scalar = isinstance(leaf.piece, Scalar) and not leaf.is_indirect
            type = Scalar(8 * assignment.bytes_of(leaf.piece)) if is_scalar else place.type
            slot = self._fixed.at(place.offset, self._function.bits(place.type) // 8)
            memory = access(type, self._fixed.alignment(place.offset), slot)
            values.append(at.emit("G_LOAD", at.emit("G_FRAME_INDEX", slot, type=_P0), type=type, memory=[memory]))
        if leaf.is_indirect:
            word = assignment.convention.word // 8
            type = leaf.piece if isinstance(leaf.piece, Pointer) else Scalar(8 * word)
            addresses = [at.offset_pointer(values[0], index * word) for index in range(leaf.count)]
            values = [at.emit("G_LOAD", address, type=type, memory=[access(type, word)]) for address in addresses]
        self._assemble(leaf, register, values)

    def _read_register(self, place: Place) -> str:
        return self._at.emit("COPY", self._view(place), type=place.type)

    def _assemble(self, leaf: Leaf, register: str, values: Sequence[str]) -> None:
        """Define the leaf's register from what arrived in its places."""
        at, type = self._at, self._at.type_of(register)
        if leaf.count > 1:
            pieces = [
                at.resize(value, leaf.piece.bits) if isinstance(leaf.piece, Scalar) else value for value in values
            ]
            value = at.merge(pieces, leaf.whole or type)
        elif leaf.extension in _ASSERTIONS and at.width_of(register) < at.width_of(values[0]):
            value = at.emit(_ASSERTIONS[leaf.extension], values[0], Imm(at.width_of(register)))
        else:
            value = values[0]
        if isinstance(type, Vector) and isinstance(leaf.whole, Vector) and leaf.whole.count > type.count:
            value = at.merge(at.unmerge(value, type.element)[: type.count], type)
        self._narrow_into(register, value)

    def _narrow_into(self, register: str, value: str) -> None:
        at = self._at
        old, new, last = at.type_of(value), at.type_of(register), at.registers.definition(value)
        if old == new and last is not None and last.opcode in ("COPY", "G_LOAD"):
            last.rewrite(operands=[Reg(register, is_def=True), *last.operands[1:]])  # nothing else reads `value`
        elif isinstance(new, Pointer) and isinstance(old, Scalar):
            at.emit_into("G_INTTOPTR", [register], value)
        else:
            at.emit_into("COPY" if old == new else "G_TRUNC", [register], value)

    def _view(self, place: Place) -> str:
        return self._abi.register_view(place.register, self._function.bits(place.type))

    def _temporary(self, size: int, alignment: int) -> tuple[str, StackRef]:
        slot = self._function.frame.new_object(max(size, 1), alignment)
        return self._at.emit("G_FRAME_INDEX", slot, type=_P0), slot

    def _in_memory(
        self, type: nodes.Type, registers: Sequence[str], base: str, stores: bool
    ) -> Iterable[tuple[str, str, MemoryOperand]]:
        """Each register of a result that goes through a pointer, with its address."""
        alignment = self._layout.alignment(type)
        for (_, offset), register in zip(leaves_of(self._layout, type), registers, strict=True):
            leaf_type: Type = self._at.type_of(register)
            memory = access(leaf_type, common_alignment(alignment, offset), stores=stores)
            yield register, self._at.offset_pointer(base, offset), memory


def _assign(assignment: Assignment, values: Sequence[Passed], fixed: int | None = None) -> list[tuple[Leaf, str]]:
    placed: list[tuple[Leaf, str]] = []
    for position, value in enumerate(values):
        leaves = assignment.add(value.type, value.attributes, is_named=fixed is None or position < fixed)
        placed += zip(leaves, value.registers, strict=True)
    return placed
