"""What the embedded IR promises about a function's inputs, so that a check tries only inputs that can occur.

Parameters are assigned to registers in order, and only as far as that is certain: the first one of a kind that is not
modelled ends the assignment. To know no promise is always safe.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from mirtool.ir import Function, MemoryOperand, MetadataRef
from mirtool.llvm_ir import nodes, parse, unquoted
from mirtool.llvm_ir.nodes import IntegerType, Parameter, PointerType, Signature, SimpleType, Type, VectorType
from mirtool.llvm_ir.spelling import FLOAT_BITS
from mirtool.semantics.value import Value, ones, signed

Range = tuple[int, int]  # from the first, up to but without the second; unsigned, and it may wrap

MAX_WORKGROUP_SIZE = 1024

_PASSED_SPECIALLY = frozenset(
    {"byval", "byref", "inreg", "nest", "inalloca", "preallocated", "swiftself", "swiftasync", "swifterror"}
)
# Where a callable AMDGPU function finds its special inputs, unless its header says otherwise.
_CALLABLE_INPUTS = {
    "privateSegmentBuffer": {"reg": "$sgpr0_sgpr1_sgpr2_sgpr3"},
    "dispatchPtr": {"reg": "$sgpr4_sgpr5"},
    "queuePtr": {"reg": "$sgpr6_sgpr7"},
    "implicitArgPtr": {"reg": "$sgpr8_sgpr9"},
    "dispatchID": {"reg": "$sgpr10_sgpr11"},
    "LDSKernelId": {"reg": "$sgpr15"},
    **{f"workGroupID{axis}": {"reg": f"$sgpr{12 + index}"} for index, axis in enumerate("XYZ")},
    **{f"workItemID{axis}": {"reg": "$vgpr31", "mask": str(1023 << 10 * index)} for index, axis in enumerate("XYZ")},
}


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

    def holds(self, registers: Value) -> Value:
        """One bit. The value has at least the field and its extension."""
        value = registers.extract(self.low, self.bits)
        claims = [(value & self.align - 1).eq(0)]
        if self.nonnull:
            claims.append(value.ne(0))
        if self.ranges:
            claims.append(reduce(Value.__or__, ((value - start).ult(end - start) for start, end in self.ranges)))
        if self.extended_bits:
            extended = registers.extract(self.low, self.extended_bits)
            claims.append(extended.eq(value.extend(self.extended_bits, self.is_signed)))
        return reduce(Value.__and__, claims)


class Effects(NamedTuple):
    """What a call may do. The default is a callee of which nothing is known."""

    reads: bool = True
    writes: bool = True
    reads_only_arguments: bool = False  # of the memory that the caller can name, only what the arguments point to
    writes_only_arguments: bool = False
    nounwind: bool = False
    willreturn: bool = False
    noreturn: bool = False

    @property
    def is_removable(self) -> bool:
        """Whether a call whose result is unused does nothing."""
        return not self.writes and self.nounwind and self.willreturn


def argument_promises(function: Function, callee: str | None = None) -> list[Promise]:
    """One for each integer or pointer parameter whose registers are certain: the function's own, or a callee's."""
    signature = function.ir.module.signature(function.name if callee is None else unquoted(callee))
    convention = signature and _convention(function, signature)
    if not signature or not convention or not convention.returns_in_registers(signature.result.type):
        return []  # a large result is returned through a hidden first argument
    promises = (
        _promise(function, parameter, registers, convention.argument_extension)
        for parameter, registers in convention.assign(signature.parameters)
    )
    return [promise for promise in promises if promise]


def result_promise(function: Function, callee: str | None = None) -> Promise | None:
    """About the result of a callee, named as an operand spells it. With none, what the function owes its caller."""
    signature = function.ir.module.signature(function.name if callee is None else unquoted(callee))
    convention = signature and _convention(function, signature)
    if not signature or not convention or "inreg" in signature.result.attributes:
        return None
    count = -(-_integer_bits(function, signature.result.type) // convention.word)
    if not 0 < count <= len(convention.results):
        return None
    return _promise(function, signature.result, convention.results[:count], convention.result_extension)


def callee_effects(function: Function, callee: str) -> Effects:
    signature = function.ir.module.signature(unquoted(callee))
    if signature is None:
        return Effects()
    attributes, access = signature.attributes, memory_access(signature.attributes)
    read, written = ({place for place, kind in access.items() if word in kind} for word in ("read", "write"))
    unnamed = {"argmem", "inaccessiblemem"}
    said = (word in attributes for word in ("nounwind", "willreturn", "noreturn"))
    return Effects(bool(read), bool(written), read <= unnamed, written <= unnamed, *said)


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


# AMDGPU


def argument_info(function: Function) -> dict[str, Any]:
    """The header's `argumentInfo`, with what llc fills in for a callable function."""
    stated = function.info.get("argumentInfo")
    is_callable = not function.ir.calling_convention.startswith(("amdgpu_", "spir_kernel"))
    assumed = _CALLABLE_INPUTS if is_callable and function.machine.arch == "amdgpu" else {}
    return assumed | (stated if isinstance(stated, dict) else {})


def workitem_limits(function: Function) -> tuple[int, ...]:
    """The id on each of the three axes is less than its number."""
    stated = function.ir.attributes.get("amdgpu-flat-work-group-size", "")
    flat = re.fullmatch(r"\s*(\d{1,4})\s*,\s*(\d{1,4})\s*", stated)
    is_valid = flat and 0 < int(flat[1]) <= int(flat[2]) <= MAX_WORKGROUP_SIZE
    limit = int(flat[2]) if flat and is_valid else MAX_WORKGROUP_SIZE
    module = function.ir.module
    signature = module.signature(function.name) if "!reqd_work_group_size" in module.text else None
    attached = signature and signature.attributes.get("!reqd_work_group_size")
    required = module.numbers(attached[0]) if isinstance(attached, tuple) else ()
    return required if len(required) == 3 and all(required) else (limit,) * 3


def workitem_promises(function: Function) -> list[Promise]:
    """One for each workitem id that arrives in a register. Several may share one."""
    promises, places = [], argument_info(function)
    for axis, limit in zip("XYZ", workitem_limits(function), strict=True):
        place = places.get(f"workItemID{axis}")
        if not isinstance(place, dict) or "reg" not in place or not str(place.get("mask", 1)).isdecimal():
            continue
        mask = int(place.get("mask", ones(32)))
        low, bits = (mask & -mask).bit_length() - 1, mask.bit_count()
        if 0 < mask <= ones(32) and mask == ones(bits) << low and limit < 1 << bits:
            promises.append(Promise((str(place["reg"]),), bits, low, ranges=((0, limit),)))
    return promises


# Calling conventions


class _Convention(NamedTuple):
    function: Function
    word: int
    arguments: tuple[str, ...]
    results: tuple[str, ...]
    argument_extension: int  # the least width that `zeroext` and `signext` extend to
    result_extension: int
    float_registers: int | None = None  # how many there are; with 0 floats are passed as integers; None if unknown
    float_bits: int = 128  # the most that one holds
    has_vectors: bool = False  # whether they also take vectors of 64 and 128 bits
    splits: bool = False  # whether a value of two words is modelled
    aligns_pairs: bool = False
    shares_positions: bool = False  # whether a float also uses up an integer register
    result_pointer: str = ""  # a register of its own for `sret`

    def assign(self, parameters: tuple[Parameter, ...]) -> Iterator[tuple[Parameter, tuple[str, ...]]]:
        used = floats = 0
        for parameter in parameters:
            if not _PASSED_SPECIALLY.isdisjoint(parameter.attributes):
                return
            if "sret" in parameter.attributes and self.result_pointer:
                yield parameter, (self.result_pointer,)
                continue
            if self._is_in_float_register(parameter.type):
                floats += 1
                used += self.shares_positions
                if floats > (self.float_registers or 0):
                    return
                continue
            count = self._words(parameter.type)
            used += used % 2 * (self.aligns_pairs and count == 2)
            if not count or used + count > len(self.arguments):
                return
            yield parameter, self.arguments[used : used + count]
            used += count

    def returns_in_registers(self, type: Type) -> bool:
        if type == SimpleType("void"):
            return True
        if isinstance(type, nodes.StructType):
            is_short = len(type.members) <= len(self.results) and not self.aligns_pairs
            return is_short and all(self._words(each) == 1 or self._is_in_float_register(each) for each in type.members)
        bits = _integer_bits(self.function, type) or _float_bits(type)
        return 0 < bits <= self.word * len(self.results) or self._is_in_float_register(type)

    def _is_in_float_register(self, type: Type) -> bool:
        if isinstance(type, VectorType):
            element = _integer_bits(self.function, type.element) or _float_bits(type.element)
            is_whole = type.count > 1 and element in (8, 16, 32, 64) and type.count * element in (64, 128)
            return self.has_vectors and is_whole and not type.is_scalable
        return bool(self.float_registers) and 0 < _float_bits(type) <= self.float_bits

    def _words(self, type: Type) -> int:
        """How many integer registers it takes; 0 if that is not known."""
        bits = _integer_bits(self.function, type) or (0 if self.float_registers is None else _float_bits(type))
        return 0 if bits > self.word and not (self.splits and bits == 2 * self.word) else -(-bits // self.word)


def _numbered(prefix: str, start: int, count: int) -> tuple[str, ...]:
    return tuple(f"${prefix}{number}" for number in range(start, start + count))


def _convention(function: Function, signature: Signature) -> _Convention | None:
    machine, name = function.machine, signature.convention
    word, is_c = machine.pointer_bits(), name in ("", "fastcc")
    registers: tuple[str, ...]
    is_soft = machine.has("soft-float") or function.ir.attributes.get("use-soft-float") == "true"
    if machine.arch == "x86" and word == 64 and (is_c or name in ("win64cc", "x86_64_sysvcc")):
        floats = 8 if machine.has("sse2") and not is_soft else None
        is_windows = re.search("windows|win32|mingw|cygwin|uefi", machine.triple)
        if name == "win64cc" or (is_c and is_windows):
            registers = ("$rcx", "$rdx", "$r8", "$r9")
            return _Convention(function, 64, registers, ("$rax", "$rdx"), 8, 8, floats, shares_positions=True)
        registers = ("$rdi", "$rsi", "$rdx", "$rcx", "$r8", "$r9")
        return _Convention(function, 64, registers, ("$rax", "$rdx"), 32, 8, floats, has_vectors=bool(floats))
    if machine.arch == "aarch64" and word == 64 and is_c:
        if signature.is_variadic and re.search("windows|win32|mingw", machine.triple):
            return None
        floats = 8 if machine.has("fp-armv8") and not is_soft else None
        vectors, registers = bool(floats) and machine.has("neon"), _numbered("x", 0, 8)
        return _Convention(function, 64, registers, registers[:2], 32, 32, floats, 128, vectors, result_pointer="$x8")
    if machine.arch == "riscv" and not name:
        abi = function.ir.abi
        width = {"f": 32, "d": 64}.get(abi[-1:], 0)
        is_known = abi and (not width or machine.has(abi[-1]))
        registers = _numbered("x", 10, 6 if abi.endswith("e") or machine.has("e") else 8)
        floats = 8 * bool(width) if is_known else None
        return _Convention(function, word, registers, registers[:2], word, word, floats, width, splits=True)
    if machine.arch == "hexagon" and is_c:
        return _Convention(
            function, 32, _numbered("r", 0, 6), ("$r0", "$r1"), 32, 32, 0, splits=True, aligns_pairs=True
        )
    if machine.arch == "amdgpu" and is_c:
        return _Convention(function, 32, _numbered("vgpr", 0, 30), _numbered("vgpr", 0, 4), 32, 32, 0, splits=True)
    return None


def _integer_bits(function: Function, type: Type) -> int:
    if isinstance(type, PointerType):
        is_plain = not type.address_space or function.machine.arch == "amdgpu"
        return function.machine.pointer_bits(type.address_space) if is_plain else 0
    return type.bits if isinstance(type, IntegerType) else 0


def _float_bits(type: Type) -> int:
    return FLOAT_BITS[type.name] if isinstance(type, SimpleType) and type.name in ("float", "double") else 0


def _promise(function: Function, parameter: Parameter, registers: tuple[str, ...], least: int) -> Promise | None:
    bits, attributes = _integer_bits(function, parameter.type), parameter.attributes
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
