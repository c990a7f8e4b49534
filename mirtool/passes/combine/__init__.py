"""`combine`: simplifies generic MIR by named rules, until none of them fires.

Each module here is a family of rules, and `transform.combiner` runs them. Branches on constants and on inverted
conditions change edges, so they are edited between its rounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from mirtool.ir import Block, Function, Property, Reg
from mirtool.target import TARGET_NAMES, target_named
from mirtool.transform import folding
from mirtool.transform.base import Log, Pass
from mirtool.transform.branches import fold_branches, generic_jump_for
from mirtool.transform.combiner import combining_for, simplify
from mirtool.transform.opcodes import CONSTANTS
from mirtool.transform.rewrite import Rules
from mirtool.transform.values import Values

from . import (
    arithmetic,
    block_moves,
    casts,
    comparisons,
    division,
    floats,
    logic,
    memory,
    pieces,
    selects,
    shifts,
    vectors,
)

# An instruction meets the rules in this order.
RULES = Rules(
    arithmetic.frozen_already,  # it needs no new constant, as folding would
    folding.RULES,
    arithmetic,
    logic,
    casts,
    shifts,
    comparisons,
    selects,
    floats,
    pieces,
    vectors,
    memory,
    division,
    block_moves,
)


@dataclass(frozen=True)
class Combine(Pass):
    """Simplify generic MIR by algebraic rules."""

    name = "combine"
    llc_places = ("before legalizer",)
    needs = (Property.SSA,)

    @classmethod
    def rule_names(cls) -> tuple[str, ...]:
        own = (part.rules for part in (target_named(name).combine for name in TARGET_NAMES) if part)
        return (*Rules(RULES, *own).names, "constant-branch", "inverted-branch")

    def run(self, function: Function, log: Log) -> None:
        rules = _common_rules_and(combining_for(function.machine).rules).without(self.disabled)
        simplify(function, log, rules, lambda: _simplify_branches(function, log, self.disabled))


@cache
def _common_rules_and(own: Rules) -> Rules:
    return Rules(RULES, own)


def _simplify_branches(function: Function, log: Log, disabled: frozenset[str]) -> bool:
    """Whether anything changed."""
    values, version = Values(function), function.version
    decided: dict[Block, Block] = {}
    for block in function.blocks:
        targets = _two_ways(values, block) if _may_be_simplified(values, block) else None
        if targets is None:
            continue
        branch, *jump = block.terminators
        condition = branch.reg(0).name
        constant, inverted = values.constant(condition), values.match(condition, "G_XOR")
        if constant in (0, 1) and "constant-branch" not in disabled:
            decided[block] = targets[0] if constant else targets[1]
        elif jump and inverted and "inverted-branch" not in disabled and _is_inversion(values, condition, *inverted):
            branch.rewrite(operands=[Reg(inverted[0]), targets[1].ref])
            jump[0].rewrite(operands=[targets[0].ref])
            log.count("inverted-branch")
    if folded := fold_branches(function, decided, generic_jump_for).branches:
        log.count("constant-branch", folded)
    return function.version != version


def _may_be_simplified(values: Values, block: Block) -> bool:
    """A quick look at what makes the condition, which rules out nearly every block."""
    for inst in reversed(block):
        if inst.opcode == "G_BRCOND":
            return any(maker == "G_XOR" or maker in CONSTANTS for maker in values.first_makers(inst))
        if not (inst.info.is_terminator or inst.is_debug):
            break
    return False


def _is_inversion(values: Values, condition: str, source: str, mask: str) -> bool:
    is_bit = values.width_of(condition) == 1
    return is_bit and values.constant(mask) == 1 and values.is_interchangeable(condition, source)


def _two_ways(values: Values, block: Block) -> tuple[Block, Block] | None:
    """Where a conditional branch goes if it is taken, and if not."""
    terminators = block.terminators
    if [inst.opcode for inst in terminators] not in (["G_BRCOND"], ["G_BRCOND", "G_BR"]):
        return None
    if not all(values.is_plain(inst) and generic_jump_for(inst) and len(inst.targets) == 1 for inst in terminators):
        return None
    taken = terminators[0].targets[0]
    other = terminators[1].targets[0] if terminators[1:] else block.function.block_after(block)
    return (taken, other) if other is not None and {taken, other} == set(block.successors) else None
