"""What AMDGPU's instruction selection takes, from gfx6 to gfx12."""

from __future__ import annotations

from mirtool.machine import Machine
from mirtool.transform.policy import Policy

from . import (
    addresses,
    buffers,
    control_flow,
    conversions,
    detours,
    division,
    float_rules,
    floats,
    inputs,
    integer_rules,
    intrinsic_rules,
    memory_rules,
    transcendentals,
    value_rules,
)

_EXPANSIONS = (addresses, buffers, control_flow, conversions, division, floats, inputs, transcendentals)
_RULES = (detours, integer_rules, float_rules, value_rules, memory_rules, intrinsic_rules)


def policy(machine: Machine) -> Policy:
    rules = Policy()
    # The expansions come first: they take the forms that they know, and leave the others to the rules.
    for module in (*_EXPANSIONS, *_RULES):
        module.add_rules(rules, machine)
    return rules


LEGALIZE = policy
