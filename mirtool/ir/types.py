"""The low-level types of generic virtual registers. `str` gives MIR's spelling."""

from __future__ import annotations

from typing import Any, TypeVar, cast


class _Unique:
    """Equal types are one immutable object, so that comparing and hashing them costs no Python call."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(getattr(self, field) for field in self.__slots__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.__reduce__()[1]))})"

    def __setattr__(self, field: str, value: object) -> None:
        raise AttributeError("a type cannot be changed")


_Kind = TypeVar("_Kind", bound=_Unique)
_ALL: dict[tuple[object, ...], Any] = {}


def _unique(kind: type[_Kind], *values: object) -> _Kind:
    made: _Kind | None = _ALL.get((kind, values))
    if made is None:
        made = object.__new__(kind)
        for field, value in zip(kind.__slots__, values, strict=True):
            object.__setattr__(made, field, value)
        made = cast("_Kind", _ALL.setdefault((kind, values), made))  # another thread may have been first
    return made


class Scalar(_Unique):
    __slots__ = ("bits", "prefix")

    bits: int
    prefix: str  # LLVM after 22 also writes "i", "f" and "bf"

    def __new__(cls, bits: int, prefix: str = "s") -> Scalar:
        return _unique(cls, bits, prefix)

    def __str__(self) -> str:
        return f"{self.prefix}{self.bits}"


class Pointer(_Unique):
    """Its width depends on the target: see `Function.bits`."""

    __slots__ = ("address_space",)

    address_space: int

    def __new__(cls, address_space: int) -> Pointer:
        return _unique(cls, address_space)

    def __str__(self) -> str:
        return f"p{self.address_space}"


class Vector(_Unique):
    __slots__ = ("count", "element", "scalable")

    count: int
    element: Scalar | Pointer
    scalable: bool

    def __new__(cls, count: int, element: Scalar | Pointer, scalable: bool = False) -> Vector:
        return _unique(cls, count, element, scalable)

    def __str__(self) -> str:
        return f"<{'vscale x ' * self.scalable}{self.count} x {self.element}>"


Type = Scalar | Pointer | Vector


def element_of(type: Type) -> Scalar | Pointer:
    return type.element if isinstance(type, Vector) else type
