"""The record of all that a target tells the rest of mirtool.

A target is a folder `targets/NAME`, whose `__init__` makes its `TARGET`. Each of the parts below is the module of that
name in the folder, and is imported when it is first read, so that a run pays only for what it uses. A part that the
folder lacks is None. No code outside `targets/` asks which target it has.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from mirtool.machine import Machine

if TYPE_CHECKING:
    from mirtool.analysis.dependences import DependenceRules
    from mirtool.analysis.domains import DomainRules
    from mirtool.analysis.instructions import InstructionRules
    from mirtool.analysis.occupancy import OccupancyRules
    from mirtool.analysis.registers import RegisterRules
    from mirtool.checks.rules import CheckRules
    from mirtool.execution.kernel import Launching
    from mirtool.passes.bit_simplify import BitSimplifying
    from mirtool.passes.cse import Sharing
    from mirtool.passes.fold import Folding
    from mirtool.passes.regbank import Selector
    from mirtool.passes.schedule.model import Scheduling
    from mirtool.passes.select import Selection
    from mirtool.semantics.abi import Abi
    from mirtool.semantics.registry import Semantics
    from mirtool.syntax.stopped import TripRules
    from mirtool.transform.combiner import Combining
    from mirtool.transform.policy import Policy

Kind = TypeVar("Kind")

TARGET_NAMES = ("amdgpu", "x86", "hexagon", "aarch64", "riscv", "arm")


class _Part(Generic[Kind]):
    """A field that is read from the target's module of the same name, where it is spelt in capitals."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, target: Target | None, owner: type) -> Kind | None:
        if target is None:
            return None
        module = import_module(f"mirtool.targets.{target.name}.{self._name}") if target.has(self._name) else None
        part: Kind | None = getattr(module, self._name.upper(), None)
        vars(target)[self._name] = part  # later reads find it there
        return part


@dataclass(frozen=True)
class Target:
    name: str
    example: str = ""  # flags that name it, for messages, where `--mtriple=NAME` will not do
    passes: Mapping[str, str] = field(default_factory=dict)  # its own: each name with `module.Class` in its folder
    llvm_names: Mapping[str, str] = field(default_factory=dict)  # its passes in llc, each with mirtool's name
    default_passes: str = ""  # what `mirtool llc` adds above -O0, spelt as for `--passes`; they must hurt no function
    cpu_aliases: Mapping[str, str] = field(default_factory=dict)  # each with the name that the tables list
    static_jump_tables: str = ""  # the kind of entry, if code at a fixed address has a cheaper one than distances
    fused_floats: Mapping[int, str] = field(default_factory=dict)  # widths with a multiply-add, and the feature needed
    # Whether almost any instruction may be conditional, so that a result need not end the life of the old value.
    is_predicated: bool = False

    # The calling convention.
    abi: ClassVar[_Part[Abi]] = _Part()
    # Which registers are reserved, and how the others are counted, allocated and spilled.
    registers: ClassVar[_Part[RegisterRules]] = _Part()
    # How many waves fit on it at once.
    occupancy: ClassVar[_Part[OccupancyRules]] = _Part()
    # What the tables cannot say of its instructions: jumps, lanes, commuted and three-address forms.
    instructions: ClassVar[_Part[InstructionRules]] = _Part()
    # Which of its instructions may pass each other, and how its accesses form their addresses.
    dependences: ClassVar[_Part[DependenceRules]] = _Part()
    # What its opcodes compute.
    semantics: ClassVar[_Part[Semantics]] = _Part()
    # How a GPU's runtime starts a kernel.
    launch: ClassVar[_Part[Launching]] = _Part()
    # What the verifier and the equivalence check must know besides.
    checks: ClassVar[_Part[CheckRules]] = _Part()
    # How constants and copies go into its selected instructions.
    fold: ClassVar[_Part[Folding]] = _Part()
    # What is cheap on it, and its own rules for generic code.
    combine: ClassVar[_Part[Combining]] = _Part()
    # Rewrites of its selected instructions that follow from known bits.
    bit_simplify: ClassVar[_Part[BitSimplifying]] = _Part()
    # Which of its instructions compute the same, and how far a result reaches.
    cse: ClassVar[_Part[Sharing]] = _Part()
    # Which generic instructions are legal, and how the others become so.
    legalize: ClassVar[_Part[Callable[[Machine], Policy]]] = _Part()
    # How generic registers get their banks.
    banks: ClassVar[_Part[type[Selector]]] = _Part()
    # The patterns that turn generic instructions into its own.
    select: ClassVar[_Part[Selection]] = _Part()
    # Its execution domains, and the forms of an instruction in each.
    domains: ClassVar[_Part[DomainRules]] = _Part()
    # What an order of its allocated instructions costs.
    schedule: ClassVar[_Part[Scheduling]] = _Part()
    # What llc's MIR text loses of its functions.
    trip: ClassVar[_Part[TripRules]] = _Part()

    def has(self, part: str) -> bool:
        """Without importing the part."""
        return bool(self.name) and find_spec(f"mirtool.targets.{self.name}.{part}") is not None


@cache
def target_named(name: str) -> Target:
    found: Target = import_module(f"mirtool.targets.{name}").TARGET if name in TARGET_NAMES else Target("")
    return found


def target_of(machine: Machine) -> Target:
    """For a back end without tables, a target with no parts."""
    return target_named(machine.arch)


def example_flags(names: Sequence[str]) -> str:
    """How to name the first of these targets on the command line."""
    return target_named(names[0]).example or f"--mtriple={names[0]}"


def targets_with(has: Callable[[Target], object]) -> tuple[str, ...]:
    """The names of those that can do something."""
    return tuple(name for name in TARGET_NAMES if has(target_named(name)))
