"""What AMDGPU's instruction selection takes, from gfx6 to gfx12."""

from __future__ import annotations

from mirtool.machine import Machine
from mirtool.transform.policy import Policy

from .floats import conversion_rules, float_expansion_rules, float_rules, transcendental_rules
from .integers import detour_rules, division_rules, integer_rules
from .intrinsics import control_flow_rules, input_rules, intrinsic_rules
from .memory import address_rules, buffer_rules, memory_rules
from .values import value_rules

_ARITHMETIC_EXPANSIONS = (conversion_rules, division_rules, float_expansion_rules, transcendental_rules, detour_rules)
_OTHER_EXPANSIONS = (address_rules, buffer_rules, control_flow_rules, input_rules)
_RULES = (integer_rules, float_rules, value_rules, memory_rules, intrinsic_rules)


def policy(machine: Machine) -> Policy:
    rules = Policy()
    # The expansions come first: they take the forms that they know, and leave the others to the rules.
    for add_rules in (*_OTHER_EXPANSIONS, *_ARITHMETIC_EXPANSIONS, *_RULES):
        add_rules(rules, machine)
    return rules


LEGALIZE = policy
