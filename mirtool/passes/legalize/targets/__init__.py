"""Each target is a package here whose `policy(machine)` gives its rules."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from mirtool.machine import Machine
from mirtool.passes.legalize.policy import Policy

TARGETS = ("amdgpu", "riscv")


@cache
def policy_for(machine: Machine) -> Policy:
    found: Policy = import_module(f"mirtool.targets.{machine.arch}.legalize").policy(machine)
    return found
