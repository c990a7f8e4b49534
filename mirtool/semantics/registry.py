"""What a target says of the meaning of its code, and how the meaning of an opcode is found.

A meaning is a function of a `State` and an instruction. The target's own table is asked first, so it can also give a
shared opcode another meaning. Each table is imported when code first needs it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from mirtool.ir import Block, Function, Instruction, Type
from mirtool.machine import Machine, Opcode
from mirtool.target import target_named

from .value import Value

if TYPE_CHECKING:
    from .state import State

Meaning = Callable[["State", Instruction], None]
Finder = Callable[[Opcode], Meaning | None]
Family = Callable[..., Meaning | None]

INTRINSIC_OPCODES = (
    "G_INTRINSIC",
    "G_INTRINSIC_CONVERGENT",
    "G_INTRINSIC_W_SIDE_EFFECTS",
    "G_INTRINSIC_CONVERGENT_W_SIDE_EFFECTS",
)


class Lanes:
    """How a wave's lanes use the registers. The defaults describe a CPU, which has no lanes."""

    whole_mask = ""  # the register that has the mask of the widest wave; a run starts with all its lanes set
    private_space: int | None = None  # the address space of which each lane has a copy of its own

    def mask_register(self, wave_size: int) -> str:
        """It has a bit for each lane, which says whether the lane executes."""
        return ""

    def control_masks(self, function: Function) -> Collection[str]:
        """The generic registers that belong to the whole wave, though no bank says so yet."""
        return ()

    def is_per_lane(self, function: Function, name: str, control_masks: Collection[str]) -> bool:
        """Whether a register holds a value for each lane."""
        return False

    def is_boolean_mask(self, function: Function, name: str) -> bool:
        """Whether a register is kept as one bit for each lane, but is a scalar mask to machine instructions."""
        return False


@dataclass(eq=False)
class Semantics:
    """A table of meanings, which its module calls `SEMANTICS`. A target's also has the facts that shared code needs."""

    lanes: Lanes = field(default_factory=Lanes)
    zero_registers: tuple[str, ...] = ()  # they, and their parts, always read as zero
    data_layout: str = ""  # where the back end's own differs from LLVM's default one, pointers aside
    true_in_scalars: int | None = None  # what a true boolean of more than one bit holds, if that is known
    true_in_vectors: int | None = None
    # The address spaces that are modelled. Those that alias have one number.
    address_spaces: Mapping[int, int] = field(default_factory=lambda: {0: 0})
    # The target flags that select a part of an absolute address, each with its lowest bit.
    address_parts: Mapping[str, int] = field(default_factory=dict)
    # Runs once a block's scalar PHIs have their values, and before those that hold a value for each lane.
    enter_block: Callable[[State, Block], None] | None = None
    # The register of the floating-point mode as it is now, where the mode that a function leaves is a result.
    mode_of: Callable[[State], Value] | None = None

    def __post_init__(self) -> None:
        self._by_name: dict[str, Meaning] = {}
        self._finders: list[Finder] = []
        self.older: dict[str, Meaning] = {}

    def is_short_pointer(self, function: Function, type: Type) -> bool:
        """Whether such a pointer is the low part of an address in space 0, with zeros above it."""
        return False

    def header_flushes(self, function: Function, is_single: bool, direction: str) -> bool:
        """Whether the header has denormals flushed, as "input" or as "output", whatever the IR's attributes say."""
        return False

    def opcode(self, *names: str) -> Callable[[Meaning], Meaning]:
        def register(meaning: Meaning) -> Meaning:
            self._by_name.update(dict.fromkeys(names, meaning))
            return meaning

        return register

    def older_opcode(self, *names: str) -> Callable[[Meaning], Meaning]:
        """For forms of older LLVMs, which are opaque. The meaning must check the operands itself."""

        def register(meaning: Meaning) -> Meaning:
            self.older.update(dict.fromkeys(names, meaning))
            return meaning

        return register

    def finder(self, find: Finder) -> Finder:
        """Registers a function that needs more than the name to give a meaning. It is asked once for each opcode."""
        self._finders.append(find)
        return find

    def family(self, pattern: str) -> Callable[[Family], Family]:
        """Registers a function that makes a meaning, or None, from the groups that `pattern` finds in a whole name."""

        def register(make: Family) -> Family:
            self.finder(lambda info: make(*match.groups()) if (match := re.fullmatch(pattern, info.name)) else None)
            return make

        return register

    def find(self, info: Opcode) -> Meaning | None:
        return self._by_name.get(info.name) or next(filter(None, (find(info) for find in self._finders)), None)


def _shared_table(name: str) -> Semantics:
    found: Semantics = import_module(f"{__package__}.{name}").SEMANTICS
    return found


@cache
def semantics_named(arch: str) -> Semantics:
    return target_named(arch).semantics or Semantics()


def semantics_of(machine: Machine) -> Semantics:
    """For a back end without any, the defaults and an empty table."""
    return semantics_named(machine.arch)


@cache
def meaning_of(info: Opcode, arch: str) -> Meaning | None:
    if info.is_opaque:
        return semantics_named(arch).older.get(info.name)
    return semantics_named(arch).find(info) or _shared_table("generic" if info.is_generic else "common").find(info)


def execute(state: State, inst: Instruction) -> None:
    """Raises `UnsupportedError` if the instruction has no semantics."""
    state.perform(inst, meaning_of(inst.info, state.machine.arch))
