"""What a launch of a GPU kernel is made of: its sizes, its parameters, and what a target must know to start a wave."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction, Operand
from mirtool.llvm_ir import nodes
from mirtool.semantics import data
from mirtool.target import target_of

from .layout import round_up

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Argument = NDArray[Any] | int | float | None

Triple = tuple[int, int, int]

GLOBAL, LOCAL = 0, 3  # the address spaces of `State.load`

_FLOAT_FORMATS = {"half": "<e", "float": "<f", "double": "<d"}


@dataclass(frozen=True)
class Launch:
    """`grid` counts workgroups and `block` work-items, each in one to three dimensions."""

    grid: Sequence[int]
    block: Sequence[int]
    lds: int | None = None  # in bytes, static and dynamic together; None is all that the GPU has
    arguments: Sequence[Argument] = ()  # an array is a buffer, which is copied; None is a null pointer


class LaunchUsageError(MirError):
    """The launch does not fit the kernel. The message ends with the kernel's signature."""


class LaunchFault(Exception):
    """A finding: the kernel did what no kernel may. `kind` is a word for programs, such as `out-of-bounds`."""

    def __init__(
        self, kind: str, message: str, line: int, group: Triple = (0, 0, 0), wave: int = 0, lane: int | None = None
    ) -> None:
        super().__init__(kind, message, line, group, wave, lane)
        self.kind, self.message, self.line, self.group, self.wave, self.lane = kind, message, line, group, wave, lane

    @property
    def place(self) -> str:
        lane = "" if self.lane is None else f", lane {self.lane}"
        return f"workgroup {','.join(map(str, self.group))}, wave {self.wave}{lane}"

    def __str__(self) -> str:
        return f"{self.line}: {self.message} ({self.place})"


class Parameter(NamedTuple):
    """A `local` one is a pointer into LDS, and takes a number of bytes. An `aggregate` takes an array of its size."""

    name: str
    kind: Literal["pointer", "local", "integer", "float", "aggregate"]
    type: str  # as the IR spells it
    offset: int  # among the explicit arguments
    size: int
    bits: int
    is_used: bool = True  # False if the IR promises that nothing is reached through it

    def packed(self, number: float) -> bytes:
        """Raises ValueError or OverflowError if the number is not one of its type."""
        if self.type == "bfloat":
            word = int.from_bytes(struct.pack("<f", number), "little")
            return (word + 0x7FFF + (word >> 16 & 1) >> 16).to_bytes(2, "little")
        if self.kind == "float":
            return struct.pack(_FLOAT_FORMATS[self.type], float(number))
        if not isinstance(number, int) or not -(1 << self.bits - 1) <= number < 1 << self.bits:
            raise ValueError(number)
        return (number % (1 << self.bits)).to_bytes(self.size, "little")


@dataclass(frozen=True)
class Dispatch:
    """A launch that has been checked against its kernel."""

    grid: Triple
    block: Triple
    lds: int
    arguments: bytes  # the explicit ones, laid out
    dynamic_lds: int = 0  # how much of `lds` the kernel does not ask for itself

    @property
    def items(self) -> int:
        """Of a workgroup."""
        return prod(self.block)


class Barrier(NamedTuple):
    signals: bool
    waits: bool


class Launching(ABC):
    """A target's part `launch`."""

    hidden_attribute = ""  # of the parameters that the compiler appends, and the runtime fills in
    local_aperture = private_aperture = -1  # the high 32 bits of a flat address that leads into LDS or the stack

    @abstractmethod
    def is_kernel(self, function: Function) -> bool: ...

    @abstractmethod
    def block_refusal(self, function: Function, block: Triple) -> str | None:
        """Why the kernel cannot have workgroups of this size."""

    @abstractmethod
    def largest_block(self, function: Function) -> int:
        """In work-items."""

    @abstractmethod
    def lds_limit(self, function: Function) -> int: ...

    @abstractmethod
    def static_lds(self, function: Function) -> int:
        """Where dynamic LDS starts."""

    @abstractmethod
    def segments(self, function: Function, dispatch: Dispatch) -> Mapping[str, bytes]:
        """The read-only memory that the runtime hands to the kernel, each piece with a name for messages."""

    @abstractmethod
    def registers(
        self, function: Function, dispatch: Dispatch, segments: Mapping[str, int], group: Triple, wave: int
    ) -> Mapping[str, Sequence[int]]:
        """What a wave starts with: one number or one for each lane. `segments` has their addresses."""

    @abstractmethod
    def barrier(self, effect: str, values: Sequence[int]) -> Barrier | None:
        """What an effect of the semantics does at the workgroup's barrier."""

    @abstractmethod
    def is_trap(self, effect: str) -> bool: ...

    @abstractmethod
    def is_atomic(self, inst: Instruction) -> bool: ...

    @abstractmethod
    def stack_unit(self, function: Function) -> int:
        """How far the stack pointer moves for one byte of each lane."""

    @abstractmethod
    def is_slot(self, symbol: Operand) -> bool:
        """Whether its flags make a symbol stand for its entry in the global offset table."""


def launching(function: Function) -> Launching:
    rules = target_of(function.machine).launch
    if rules is None or not rules.is_kernel(function):
        raise function.error(f"'{function.name}' is no GPU kernel, so it cannot be launched")
    return rules


def is_kernel(function: Function) -> bool:
    rules = target_of(function.machine).launch
    return rules is not None and rules.is_kernel(function)


def parameters(function: Function) -> list[Parameter]:
    """Those that a launch gives."""
    hidden, layout = launching(function).hidden_attribute, data.layout_of(function)
    declared = function.ir.module.signature(function.name)
    if declared is None:
        raise function.error(f"the file has no readable IR signature of '{function.name}', which a launch needs")
    found, offset = [], 0
    for number, each in enumerate(declared.parameters):
        if any(key.strip('"') == hidden for key in each.attributes):
            break
        type, alignment = each.type, layout.alignment(each.type)
        if (held := each.attributes.get("byref")) is not None:
            held = held[0] if isinstance(held, tuple) else held
            assert isinstance(held, nodes.Type)
            stated = str(each.attributes.get("align", ""))
            type, alignment = held, int(stated) if stated.isdecimal() else layout.alignment(held)
        offset = round_up(offset, alignment)
        sizes = offset, layout.store_size(type), layout.bits(type)
        is_used = "readnone" not in each.attributes
        found.append(Parameter(each.name or str(number), _kind(type), _spelt(type), *sizes, is_used))
        offset += layout.size(type)
    return found


def _kind(type: nodes.Type) -> Literal["pointer", "local", "integer", "float", "aggregate"]:
    match type:
        case nodes.PointerType(space):
            return "local" if space == LOCAL else "pointer" if space in (0, 1, 4) else "aggregate"
        case nodes.IntegerType():
            return "integer"
        case nodes.SimpleType(name) if name in (*_FLOAT_FORMATS, "bfloat"):
            return "float"
    return "aggregate"


def _spelt(type: nodes.Type) -> str:
    match type:
        case nodes.PointerType(space):
            return f"ptr addrspace({space})" if space else "ptr"
        case nodes.IntegerType(bits):
            return f"i{bits}"
        case nodes.SimpleType(name):
            return name
        case nodes.Reference(sigil, name):
            return sigil + name
        case nodes.VectorType(count, element):
            return f"<{count} x {_spelt(element)}>"
        case nodes.ArrayType(count, element):
            return f"[{count} x {_spelt(element)}]"
        case nodes.StructType(members):
            return f"{{{', '.join(map(_spelt, members))}}}"
    return "?"


def signature(function: Function) -> str:
    listed = ", ".join(f"{each.type} %{each.name.removeprefix('%')}" for each in function.analysis(parameters))
    return f"{function.name}({listed})"


def usage_error(function: Function, problem: str) -> LaunchUsageError:
    return LaunchUsageError(f"{problem}; the kernel is {signature(function)}")
