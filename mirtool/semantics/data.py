"""The bytes that globals and constant-pool entries hold when the program starts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.llvm_ir import EmbeddedModule, nodes, parse
from mirtool.llvm_ir.layout import DataLayout
from mirtool.llvm_ir.nodes import Constant, Expression, Reference, Type
from mirtool.machine import Machine

from .registry import semantics_of
from .state import UnsupportedError
from .value import ones, signed

MAX_BYTES = 1 << 24

Argument = TypeVar("Argument")
Result = TypeVar("Result")
AddressOf = Callable[[str], int]  # of a variable or a function, by its unquoted name; never asked about an alias

_INTERPOSABLE = frozenset({"weak", "linkonce", "common", "extern_weak"})
_NOT_FINAL = _INTERPOSABLE | {"appending", "externally_initialized"}
_CASTS = ("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "trunc", "zext")
_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


class Image(NamedTuple):
    """`undefined` has 0xFF for each byte of undef, poison or padding. llc emits zeros there, and so has `content`."""

    content: bytes
    undefined: bytes


class GlobalVariable(NamedTuple):
    name: str
    size: int | None  # None for an opaque type, or with no data layout
    alignment: int  # the least that it may have
    address_space: int
    is_constant: bool
    is_final: bool  # it has an initializer, which neither the linker nor the loader replaces
    is_thread_local: bool
    has_initializer: bool = False


def layout_of(function: Function) -> DataLayout:
    return _layout(function.machine, function.ir.module)


@lru_cache(maxsize=8)
def _layout(machine: Machine, module: EmbeddedModule) -> DataLayout:
    stated = module.data_layout
    if not stated:
        widths = {space: machine.pointer_bits(space) for space in range(7)}
        pointers = (f"p{space}:{bits}:{bits}" for space, bits in widths.items())
        stated = "-".join([semantics_of(machine).data_layout, *pointers])
    return DataLayout(stated + "-E" * machine.is_big_endian, module)


def _size(function: Function, type: Type) -> int:
    """Where neither the module nor the target's tables give the layout, only numbers have a size."""
    is_number = isinstance(type, nodes.IntegerType | nodes.SimpleType | nodes.VectorType)
    if not (is_number or function.ir.data_layout or function.machine.has_tables):
        raise MirError("the module has no data layout")
    return layout_of(function).size(type)


def resolve_alias(function: Function, name: str) -> tuple[str, int]:
    """The symbol that a name stands for, and the offset into it. An alias that the linker may replace is itself."""
    offset, seen = 0, set()
    while isinstance(alias := function.ir.module.entity("@", name), nodes.Alias):
        if alias.is_ifunc or not _INTERPOSABLE.isdisjoint(alias.attributes):
            break
        if name in seen:
            raise UnsupportedError(f"the alias @{name} stands for itself")
        seen.add(name)
        target = alias.target.value
        while isinstance(target, Expression) and target.opcode in ("getelementptr", "bitcast"):
            if target.opcode == "getelementptr":
                offset += _guarded(name, _Evaluator(function, _no_address).displacement, target)
            target = target.operands[0].value
        if not isinstance(target, Reference):
            raise UnsupportedError(f"what the alias @{name} stands for is not modelled")
        name = target.name
    return name, offset


def global_variable(function: Function, name: str) -> GlobalVariable | None:
    """None unless the module has a variable of this unquoted name. For an alias, ask `resolve_alias` first."""
    found = function.ir.module.entity("@", name)
    if not isinstance(found, nodes.Variable):
        return None
    layout, attributes = layout_of(function), found.attributes
    try:
        size, alignment = _size(function, found.type), layout.alignment(found.type)
    except MirError:
        size, alignment = None, 1
    stated, space = str(attributes.get("align", alignment)), str(attributes.get("addrspace", 0))
    if not (stated.isdecimal() and space.isdecimal()):
        return None
    is_final = found.initializer is not None and _NOT_FINAL.isdisjoint(attributes)
    is_thread_local = "thread_local" in attributes
    facts = found.is_constant, is_final, is_thread_local, found.initializer is not None
    return GlobalVariable(name, size, int(stated) or 1, int(space), *facts)


def _no_address(name: str) -> int:
    raise UnsupportedError(f"the address of @{name} is not known")


def global_image(function: Function, name: str, address_of: AddressOf = _no_address) -> Image:
    """A variable's initializer. Raises `UnsupportedError` if it has none, or one that is not modelled."""
    found = function.ir.module.entity("@", name)
    if not isinstance(found, nodes.Variable) or found.initializer is None:
        raise UnsupportedError(f"@{name} has no initializer that can be read")
    return _guarded(name, _Evaluator(function, address_of).image, found.initializer)


def pool_image(function: Function, index: int, address_of: AddressOf = _no_address) -> Image:
    """The entry `%const.index`. Raises `UnsupportedError` if there is none, or one that is not modelled."""
    text = pool_text(function, index)
    if text is None:
        raise UnsupportedError(f"the header does not describe %const.{index}")
    constant = parse(text, "constant")
    if not isinstance(constant, Constant):
        raise UnsupportedError(f"the constant {text} is not modelled")
    return _guarded(text, _Evaluator(function, address_of).image, constant)


def pool_text(function: Function, index: int) -> str | None:
    return function.analysis(_pool).get(str(index))


def block_symbol(function_name: str, label: str) -> str:
    """The name by which `AddressOf` is asked for a `blockaddress`."""
    return f"blockaddress({function_name}, {label})"


def _pool(function: Function) -> dict[str, str]:
    return {str(entry.get("id")): str(entry.get("value")) for entry in function.header.entries("constants")}


def _guarded(subject: str, compute: Callable[[Argument], Result], argument: Argument) -> Result:
    try:
        return compute(argument)
    except MirError as error:
        raise UnsupportedError(f"the value of {subject} is not modelled: {error.message}") from None
    except RecursionError:
        raise UnsupportedError(f"the value of {subject} is nested too deep") from None


class _Evaluator:
    def __init__(self, function: Function, address_of: AddressOf) -> None:
        self._function = function
        self._layout = layout_of(function)
        self._address_of = address_of

    def image(self, constant: Constant) -> Image:
        size = _size(self._function, constant.type)
        if size > MAX_BYTES:
            raise MirError(f"it has more than {MAX_BYTES:,} bytes")
        self._content, self._undefined = bytearray(size), bytearray(b"\xff" * size)
        self._write(constant, 0)
        return Image(bytes(self._content), bytes(self._undefined))

    def _write(self, constant: Constant, start: int) -> None:
        layout, value = self._layout, constant.value
        type, size = layout.resolved(constant.type), layout.store_size(constant.type)
        if isinstance(value, str):
            return
        if isinstance(value, tuple) and (places := self._places(type, len(value))):
            for element, (expected, offset) in zip(value, places, strict=True):
                if layout.resolved(element.type) != layout.resolved(expected):
                    raise MirError("an element has the wrong type")
                self._write(element, start + offset)
            return
        if not isinstance(value, bytes):
            if layout.is_big_endian and type == nodes.SimpleType("ppc_fp128"):
                raise MirError("it is a pair of doubles")
            value = self._number(constant).to_bytes(size, "big" if layout.is_big_endian else "little")
        if len(value) != size:
            raise MirError("a string has the wrong length")
        self._content[start : start + size] = value
        self._undefined[start : start + size] = bytes(size)

    def _places(self, type: Type, count: int) -> list[tuple[Type, int]]:
        """Each element's type and offset; none if the elements are packed closer than bytes."""
        layout = self._layout
        match type:
            case nodes.StructType(members) if len(members) == count:
                return list(zip(members, layout.offsets(type), strict=False))
            case nodes.ArrayType(length, element) if length == count:
                return [(element, index * layout.size(element)) for index in range(count)]
            case nodes.VectorType(length, element) if length == count:
                stride, rest = divmod(layout.bits(element), 8)
                return [] if rest else [(element, index * stride) for index in range(count)]
        raise MirError("it has the wrong number of elements")

    def _number(self, constant: Constant) -> int:
        if constant.value == 0:
            return 0
        return self._unwrapped(constant) & ones(self._layout.bits(constant.type))

    def _unwrapped(self, constant: Constant) -> int:
        is_vector = isinstance(self._layout.resolved(constant.type), nodes.VectorType)
        match constant.value:
            case int(number):
                return number
            case Reference(_, name):
                symbol, offset = resolve_alias(self._function, name)
                return self._address_of(symbol) + offset
            case tuple(elements) if is_vector:
                packed = 0
                for element in elements if self._layout.is_big_endian else reversed(elements):
                    packed = packed << self._layout.bits(element.type) | self._number(element)
                return packed
            case Expression("bitcast", (operand,)):
                return self._number(operand)
            case Expression() as expression if not is_vector:
                return self._evaluate(expression)
        raise MirError("it computes with vectors or with undefined values")

    def _evaluate(self, expression: Expression) -> int:
        opcode, operands = expression.opcode, expression.operands
        if opcode in _CASTS:
            return self._number(operands[0])
        if opcode == "blockaddress" and isinstance(owner := operands[0].value, Reference):
            return self._address_of(block_symbol(owner.name, *expression.flags))
        if opcode == "sext":
            return self._signed(operands[0])
        if opcode == "getelementptr":
            return self._number(operands[0]) + self.displacement(expression)
        if opcode in _ARITHMETIC and len(operands) == 2:
            return int(_ARITHMETIC[opcode](*map(self._number, operands)))
        raise MirError(f"it uses {opcode}")

    def _signed(self, constant: Constant) -> int:
        return signed(self._number(constant), max(1, self._layout.bits(constant.type)))

    def displacement(self, address: Expression) -> int:
        """What a `getelementptr` adds to its pointer."""
        layout, type = self._layout, address.source
        if type is None:
            raise MirError("a getelementptr has no type")
        first, *rest = [self._signed(index) for index in address.operands[1:]] or [0]
        offset = first and first * _size(self._function, type)
        for index in rest:
            type = layout.resolved(type)
            if isinstance(type, nodes.StructType) and 0 <= index < len(type.members):
                offset, type = offset + layout.offsets(type)[index], type.members[index]
            elif isinstance(type, nodes.ArrayType | nodes.VectorType):
                offset, type = offset + index * layout.size(type.element), type.element
            else:
                raise MirError("a getelementptr has a bad index")
        return offset
