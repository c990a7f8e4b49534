"""The record of all that a target tells the rest of mirtool.

A target is a folder `targets/NAME`, whose `__init__` makes its `TARGET`. Each of the parts below is the module of that
name in the folder, and is imported when it is first read, so that a run pays only for what it uses. A part that the
folder lacks is None. No code outside `targets/` asks which target it has.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mirtool.machine import Machine

TARGET_NAMES = ("amdgpu", "x86", "hexagon", "aarch64", "riscv")


@dataclass(frozen=True)
class Target:
    name: str
    passes: Mapping[str, str] = field(default_factory=dict)  # its own: each name with `module.Class` in its folder
    llvm_names: Mapping[str, str] = field(default_factory=dict)  # its passes in llc, each with mirtool's name

    def _part(self, name: str) -> Any:
        module = f"mirtool.targets.{self.name}.{name}"
        return getattr(import_module(module), name.upper()) if self.name and find_spec(module) else None

    @cached_property
    def abi(self) -> Any:
        """The calling convention."""
        return self._part("abi")

    @cached_property
    def registers(self) -> Any:
        """Which registers are reserved, and how the others are counted, allocated and spilled."""
        return self._part("registers")

    @cached_property
    def instructions(self) -> Any:
        """What the tables cannot say of its instructions: jumps, lanes, commuted and three-address forms."""
        return self._part("instructions")

    @cached_property
    def semantics(self) -> Any:
        """What its opcodes compute."""
        return self._part("semantics")

    @cached_property
    def checks(self) -> Any:
        """What the verifier and the equivalence check must know besides."""
        return self._part("checks")

    @cached_property
    def fold(self) -> Any:
        """How constants and copies go into its selected instructions."""
        return self._part("fold")

    @cached_property
    def combine(self) -> Any:
        """What is cheap on it, and its own rules for generic code."""
        return self._part("combine")

    @cached_property
    def bit_simplify(self) -> Any:
        """Rewrites of its selected instructions that follow from known bits."""
        return self._part("bit_simplify")

    @cached_property
    def cse(self) -> Any:
        """Which of its instructions compute the same, and how far a result reaches."""
        return self._part("cse")

    @cached_property
    def legalize(self) -> Any:
        """Which generic instructions are legal, and how the others become so."""
        return self._part("legalize")

    @cached_property
    def banks(self) -> Any:
        """How generic registers get their banks."""
        return self._part("banks")

    @cached_property
    def domains(self) -> Any:
        """Its execution domains, and the forms of an instruction in each."""
        return self._part("domains")


@cache
def target_named(name: str) -> Target:
    found: Target = import_module(f"mirtool.targets.{name}").TARGET if name in TARGET_NAMES else Target("")
    return found


def target_of(machine: Machine) -> Target:
    """For a back end without tables, a target with no parts."""
    return target_named(machine.arch)


def targets_with(has: Callable[[Target], object]) -> tuple[str, ...]:
    """The names of those that can do something, for a message. It loads that part of each."""
    return tuple(name for name in TARGET_NAMES if has(target_named(name)))
