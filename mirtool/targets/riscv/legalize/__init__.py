"""RISC-V 64 without the vector extension's registers."""

from __future__ import annotations

from mirtool.machine import Machine
from mirtool.transform.policy import Policy

from . import control, floats, integers, memory, shapes
from .calls import emit_call, record_calls, require_free_registers
from .constants import pool_long_constants


def policy(machine: Machine) -> Policy:
    rules = Policy()
    for part in (integers, floats, memory, shapes, control):
        part.add_rules(rules, machine)
    rules.emit_call = emit_call
    rules.finally_run += [require_free_registers, record_calls, pool_long_constants]
    return rules


LEGALIZE = policy
