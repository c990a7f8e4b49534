"""The low-level types of generic virtual registers. `str` gives MIR's spelling."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Scalar:
    bits: int
    prefix: str = "s"  # LLVM after 22 also writes "i", "f" and "bf"

    def __str__(self) -> str:
        return f"{self.prefix}{self.bits}"


@dataclass(frozen=True)
class Pointer:
    """Its width depends on the target: see `Function.bits`."""

    address_space: int

    def __str__(self) -> str:
        return f"p{self.address_space}"


@dataclass(frozen=True)
class Vector:
    count: int
    element: Scalar | Pointer
    scalable: bool = False

    def __str__(self) -> str:
        return f"<{'vscale x ' * self.scalable}{self.count} x {self.element}>"


Type = Scalar | Pointer | Vector


def element_of(type: Type) -> Scalar | Pointer:
    return type.element if isinstance(type, Vector) else type
