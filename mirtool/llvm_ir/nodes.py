"""What the reader makes of a module's entities. Two spellings of one thing give equal nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self, TypeVar


class Node:
    """Its fields hold strings, numbers, nodes, and tuples or dictionaries of those."""


@dataclass(frozen=True)
class Unknown(Node):
    """Text that the grammar does not cover, without its comments and spacing, and the entities that it names."""

    words: tuple[str | Reference, ...]


@dataclass(frozen=True)
class Reference(Node):
    """A global, a named type, an attribute group or a metadata node, by its sigil and unquoted name."""

    sigil: str
    name: str


# Types


class _Scalar(Node):
    """Equal ones are one object, since every value's type is compared and hashed several times."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(vars(self).values())


_Kind = TypeVar("_Kind", bound=_Scalar)
_SCALARS: dict[tuple[type, int | str], Any] = {}


def _only(kind: type[_Kind], key: int | str) -> _Kind:
    made: _Kind = _SCALARS.get((kind, key)) or _SCALARS.setdefault((kind, key), object.__new__(kind))
    return made


@dataclass(frozen=True, eq=False)
class IntegerType(_Scalar):
    bits: int

    def __new__(cls, bits: int) -> Self:
        return _only(cls, bits)


@dataclass(frozen=True, eq=False)
class SimpleType(_Scalar):
    """A floating-point type, or one with no size, such as `void` or `opaque`."""

    name: str

    def __new__(cls, name: str) -> Self:
        return _only(cls, name)


@dataclass(frozen=True, eq=False)
class PointerType(_Scalar):
    address_space: int = 0

    def __new__(cls, address_space: int = 0) -> Self:
        return _only(cls, address_space)


@dataclass(frozen=True)
class ArrayType(Node):
    count: int
    element: Type


@dataclass(frozen=True)
class VectorType(Node):
    count: int
    element: Type
    is_scalable: bool = False


@dataclass(frozen=True)
class StructType(Node):
    members: tuple[Type, ...]
    is_packed: bool = False


@dataclass(frozen=True)
class FunctionType(Node):
    result: Type
    parameters: tuple[Type, ...]
    is_variadic: bool


Type = IntegerType | SimpleType | PointerType | ArrayType | VectorType | StructType | FunctionType | Reference

# Constants


@dataclass(frozen=True)
class Expression(Node):
    """`getelementptr`, `ptrtoint`, `sub` and so on; also `splat`, `blockaddress` and `dso_local_equivalent`."""

    opcode: str
    operands: tuple[Constant, ...]
    flags: frozenset[str] = frozenset()
    source: Type | None = None  # what a `getelementptr` steps through


@dataclass(frozen=True)
class Constant(Node):
    """The value is a number's bits, "undef", "poison", an array's bytes, the elements, or what gives an address.

    It is 0 for all that is zero throughout, whatever the type.
    """

    type: Type
    value: int | str | bytes | tuple[Constant, ...] | Reference | Expression


# Entities

# A word with no argument maps to "". The key of attached metadata starts with `!`, and that of a group with `#`.
Attributes = dict[str, "str | Node | tuple[Node, ...]"]


@dataclass(frozen=True)
class Variable(Node):
    type: Type
    initializer: Constant | None
    is_constant: bool
    attributes: Attributes  # also its linkage, `addrspace`, `align` and `section`


@dataclass(frozen=True)
class Alias(Node):
    type: Type
    target: Constant  # the resolver, for an ifunc
    is_ifunc: bool
    attributes: Attributes


@dataclass(frozen=True)
class Parameter(Node):
    type: Type
    attributes: Attributes
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Signature(Node):
    result: Parameter
    parameters: tuple[Parameter, ...]
    is_variadic: bool
    convention: str  # "" for C
    attributes: Attributes  # also its linkage, `section` and `personality`
    is_definition: bool


@dataclass(frozen=True)
class Group(Node):
    attributes: Attributes


@dataclass(frozen=True)
class Metadata(Node):
    """A tuple, whose kind and keys are "", or a node such as `DILocation`. None stands for `null`."""

    kind: str
    keys: tuple[str, ...]
    elements: tuple[str | Node | None, ...]
    is_distinct: bool = False
