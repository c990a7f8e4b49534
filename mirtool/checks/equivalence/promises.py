"""What the embedded IR promises about a function's inputs, so that a check tries only inputs that can occur.

Parameters are assigned to registers in order, and only as far as that is certain: the first one of a kind that is not
modelled ends the assignment. To know no promise is always safe.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mirtool.ir import Function, MemoryOperand, MetadataRef
from mirtool.llvm_ir import nodes, parse, unquoted
from mirtool.llvm_ir.nodes import IntegerType, Parameter, PointerType, Signature, SimpleType, Type, VectorType
from mirtool.llvm_ir.spelling import FLOAT_BITS
from mirtool.semantics.abi import Convention, abi_of
from mirtool.semantics.value import ones, signed

Range = tuple[int, int]  # from the first, up to but without the second; unsigned, and it may wrap

_PASSED_SPECIALLY = frozenset(
    {"byval", "byref", "inreg", "nest", "inalloca", "preallocated", "swiftself", "swiftasync", "swifterror"}
)


class Promise(NamedTuple):
    """About a field of `bits` bits, from bit `low` up, in the registers put together with the first lowest."""

    registers: tuple[str, ...]  # whole ones, such as `$rdi`; none for a loaded value
    bits: int
    low: int = 0
    extended_bits: int = 0  # the width that it is extended to, or 0
    is_signed: bool = False
    ranges: tuple[Range, ...] = ()  # it is in one of them, if there are any
    nonnull: bool = False
    align: int = 1
    dereferenceable: int = 0  # bytes
    noalias: bool = False
    is_pointer: bool = False

    @property
    def meaningful_bits(self) -> int:
        """Those of its register that the receiver may rely on. A truth value fills a byte."""
        return max(self.bits, self.extended_bits, 8)

    def keep(self, number: int) -> int:
        """A number like this one that keeps the promise: itself, if it does. Bits outside the field stay."""
        value = number >> self.low & ones(self.bits) & -self.align
        if self.nonnull and not value:
            value = self.align
        spans = [(start, (end - start) & ones(self.bits)) for start, end in self.ranges]
        if spans and not any((value - start) & ones(self.bits) < length for start, length in spans):
            start, length = spans[value % len(spans)]
            value = (start + value // len(spans) % length) & ones(self.bits)
        field = ones(max(self.bits, self.extended_bits)) << self.low
        return number & ~field | (signed(value, self.bits) if self.is_signed else value) << self.low & field


class Effects(NamedTuple):
    """What a call may do. The default is a callee of which nothing is known."""

    reads: bool = True
    writes: bool = True
    nounwind: bool = False
    willreturn: bool = False

    @property
    def is_removable(self) -> bool:
        """Whether a call whose result is unused does nothing."""
        return not self.writes and self.nounwind and self.willreturn


def argument_promises(function: Function, callee: str | None = None) -> list[Promise]:
    """One for each integer or pointer parameter whose registers are certain: the function's own, or a callee's."""
    signature, assignment = _callee(function, callee)
    if not signature or not assignment or not assignment.returns_in_registers(signature.result.type):
        return []  # a large result is returned through a hidden first argument
    promises = (
        _promise(
            parameter, assignment.integer_bits(parameter.type), registers, assignment.convention.argument_extension
        )
        for parameter, registers in assignment.assign(signature.parameters)
    )
    return [promise for promise in promises if promise]


def result_promise(function: Function, callee: str | None = None) -> Promise | None:
    """About the result of a callee, named as an operand spells it. With none, what the function owes its caller."""
    signature, assignment = _callee(function, callee)
    if not signature or not assignment or "inreg" in signature.result.attributes:
        return None
    convention, bits = assignment.convention, assignment.integer_bits(signature.result.type)
    count = -(-bits // convention.word)
    if not 0 < count <= len(convention.results):
        return None
    return _promise(signature.result, bits, convention.results[:count], convention.result_extension)


def _callee(function: Function, callee: str | None) -> tuple[Signature | None, _Assignment | None]:
    signature = function.ir.module.signature(function.name if callee is None else unquoted(callee))
    convention = signature and abi_of(function).convention(function, signature.convention, signature.is_variadic)
    return signature, _Assignment(function, convention) if convention else None


def callee_effects(function: Function, callee: str) -> Effects:
    signature = function.ir.module.signature(unquoted(callee))
    if signature is None:
        return Effects()
    attributes, access = signature.attributes, memory_access(signature.attributes)
    reads, writes = (any(word in kind for kind in access.values()) for word in ("read", "write"))
    return Effects(reads, writes, "nounwind" in attributes, "willreturn" in attributes)


def memory_access(attributes: Mapping[str, object]) -> dict[str, str]:
    """For each kind of memory "none", "read", "write" or "readwrite". The kind "" is all that is not listed."""
    if "memory" in attributes:
        parts = (part.rpartition(":") for part in str(attributes["memory"]).replace(" ", "").split(","))
        return {"": "none"} | {place: kind for place, _, kind in parts}
    older = {"readnone": "none", "readonly": "read", "writeonly": "write"}
    kind = next((kind for word, kind in older.items() if word in attributes), "readwrite")
    limits = {
        "argmemonly": ["argmem"],
        "inaccessiblememonly": ["inaccessiblemem"],
        "inaccessiblemem_or_argmemonly": ["argmem", "inaccessiblemem"],
    }
    places = next((places for word, places in limits.items() if word in attributes and kind != "none"), [""])
    return {"": "none"} | dict.fromkeys(places, kind)


def metadata_node(function: Function, number: str) -> nodes.Node | None:
    """`!number`, from the header or from the module."""
    for text in function.header.get("machineMetadataNodes", []):
        if re.match(rf"\s*!{re.escape(number)}\s*=", str(text)):
            return parse(str(text))
    return function.ir.module.entity("!", number)


def loaded_promise(function: Function, access: MemoryOperand) -> Promise | None:
    """The `!range` of a memory operand. It is about each element of a vector."""
    named = dict(access.metadata).get("range")
    node = metadata_node(function, named.label[1:]) if isinstance(named, MetadataRef) else None
    bounds = function.ir.module.numbers(node) if node else ()
    if not bounds or len(bounds) % 2 or not isinstance(node, nodes.Metadata):
        return None
    type, ranges = getattr(node.elements[0], "type", None), tuple(zip(bounds[::2], bounds[1::2], strict=True))
    if not isinstance(type, IntegerType) or any(start == end for start, end in ranges):
        return None
    return Promise((), type.bits, ranges=ranges)


# Calling conventions


class _Assignment(NamedTuple):
    """Gives out a convention's registers."""

    function: Function
    convention: Convention

    def assign(self, parameters: tuple[Parameter, ...]) -> Iterator[tuple[Parameter, tuple[str, ...]]]:
        used = floats = 0
        for parameter in parameters:
            if not _PASSED_SPECIALLY.isdisjoint(parameter.attributes):
                return
            if "sret" in parameter.attributes and self.convention.result_pointer:
                yield parameter, (self.convention.result_pointer,)
                continue
            if self._is_in_float_register(parameter.type):
                floats += 1
                used += self.convention.shares_positions
                if floats > len(self.convention.float_arguments or ()):
                    return
                continue
            count = self._words(parameter.type)
            used += used % 2 * (self.convention.aligns_pairs and count == 2)
            if not count or used + count > len(self.convention.arguments):
                return
            yield parameter, self.convention.arguments[used : used + count]
            used += count

    def returns_in_registers(self, type: Type) -> bool:
        if type == SimpleType("void"):
            return True
        if isinstance(type, nodes.StructType):
            is_short = len(type.members) <= len(self.convention.results) and not self.convention.aligns_pairs
            return is_short and all(self._words(each) == 1 or self._is_in_float_register(each) for each in type.members)
        bits = self.integer_bits(type) or _float_bits(type)
        return 0 < bits <= self.convention.word * len(self.convention.results) or self._is_in_float_register(type)

    def _is_in_float_register(self, type: Type) -> bool:
        if isinstance(type, VectorType):
            element = self.integer_bits(type.element) or _float_bits(type.element)
            is_whole = type.count > 1 and element in (8, 16, 32, 64) and type.count * element in (64, 128)
            return self.convention.has_vectors and is_whole and not type.is_scalable
        return bool(self.convention.float_arguments) and 0 < _float_bits(type) <= self.convention.float_bits

    def _words(self, type: Type) -> int:
        """How many integer registers it takes; 0 if that is not known."""
        bits = self.integer_bits(type) or (0 if self.convention.float_arguments is None else _float_bits(type))
        return (
            0
            if bits > self.convention.word and not (self.convention.splits and bits == 2 * self.convention.word)
            else -(-bits // self.convention.word)
        )

    def integer_bits(self, type: Type) -> int:
        if isinstance(type, PointerType):
            is_plain = not type.address_space or self.convention.passes_all_pointers
            return self.function.machine.pointer_bits(type.address_space) if is_plain else 0
        return type.bits if isinstance(type, IntegerType) else 0


def _float_bits(type: Type) -> int:
    return FLOAT_BITS[type.name] if isinstance(type, SimpleType) and type.name in ("float", "double") else 0


def _promise(parameter: Parameter, bits: int, registers: tuple[str, ...], least: int) -> Promise | None:
    attributes = parameter.attributes
    if not bits:
        return None

    def number(key: str) -> int:
        return int(text) if (text := str(attributes.get(key))).isdecimal() else 0

    is_extended = "zeroext" in attributes or "signext" in attributes
    extended = max(least, 1 << (bits - 1).bit_length()) if is_extended else 0
    stated = re.fullmatch(rf"i{bits} (-?\d{{1,100}}) ?, (-?\d{{1,100}})", str(attributes.get("range")))
    start, end = (int(bound) & ones(bits) for bound in stated.groups()) if stated else (0, 0)
    return Promise(
        registers,
        bits,
        extended_bits=extended if extended > bits else 0,
        is_signed="signext" in attributes,
        ranges=((start, end),) if start != end else (),
        nonnull="nonnull" in attributes,
        align=number("align") if number("align").bit_count() == 1 and number("align") < 1 << bits else 1,
        dereferenceable=number("dereferenceable"),
        noalias="noalias" in attributes,
        is_pointer=isinstance(parameter.type, PointerType),
    )
