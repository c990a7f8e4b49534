"""Drops what LLVM would assume or infer if it were left out."""

from __future__ import annotations

from typing import Any

from mirtool.ir import Block, Function, Reg, without_target_flags
from mirtool.ir.block import CERTAIN, HeadingLine
from mirtool.ir.instruction import PHI_OPCODES
from mirtool.ir.registers import Declarations
from mirtool.machine import Machine

from .defaults import significant_header
from .other_formats import is_other_yaml
from .pruning import prune_header


def simplify(function: Function, machine: Machine, keep_numbers: bool = True) -> None:
    """Shorten a function that is then printed afresh. `machine` says which opcodes end a block.

    With `keep_numbers`, LLVM gives each virtual register the same number as before.
    """
    for block in function.blocks:
        _simplify_successors(block, machine)
    function.header.check_lines()  # such a line could join the key above one that goes
    function.header.entries("registers")  # each refuses what is no list of mappings
    function.header.entries("liveins")
    kept = significant_header(function.header)
    for key in inferred_keys(function):
        kept.pop(key, None)
    entries = kept.pop("registers", [])
    if any(needed := _needed_declarations(function, entries, keep_numbers)):
        kept["registers"] = needed
    if not function.header.has("body") and is_other_yaml(list(kept)):
        return  # only the keys that would go show that this is MIR
    function.header = prune_header(function.header, kept)
    function.registers.declarations = Declarations(function.header)


def inferred_keys(function: Function) -> list[str]:
    """The header's keys that only repeat what LLVM sees in the body."""
    opcodes = {inst.opcode for block in function.blocks for inst in block}
    shown = {
        "isSSA": function.ssa_violation() is None,
        "noPhis": opcodes.isdisjoint(PHI_OPCODES),
        "noVRegs": not function.registers.names() and not function.registers.declarations.classes,
        "hasFakeUses": "FAKE_USE" in opcodes,
    }
    return [key for key, holds in shown.items() if function.header.get(key) == str(holds).lower()]


def _needed_declarations(
    function: Function, entries: list[dict[str, Any]], keep_numbers: bool
) -> list[dict[str, Any] | None]:
    """The entries of `registers:`, with None for each that can go."""
    classes = function.registers.classes
    names = [f"%{entry.get('id')}" for entry in entries]
    spare = [entry == {"id": name[1:], "class": classes.get(name)} for name, entry in zip(names, entries, strict=True)]
    mentions = _first_mentions(function)
    if keep_numbers:
        # LLVM numbers registers as it meets them, so only an end of the list can go, which the body repeats in order.
        declared = set(names)
        bound = min((place for name, place in mentions.items() if name not in declared), default=len(mentions))
        count = len(entries)
        while count and spare[count - 1] and mentions.get(names[count - 1], bound) < bound:
            count -= 1
            bound = mentions[names[count]]
        return [entry if position < count else None for position, entry in enumerate(entries)]
    if classes:  # otherwise it is the entries alone that deny `noVRegs`
        named = _with_hints(list(mentions), names, entries)
        spare = [is_spare or name not in named for name, is_spare in zip(names, spare, strict=True)]
    return [None if is_spare else entry for entry, is_spare in zip(entries, spare, strict=True)]


def _with_hints(used: list[str], names: list[str], entries: list[dict[str, Any]]) -> set[str]:
    """The used registers, those that they prefer, and so on."""
    hints: dict[str, list[str]] = {}
    for name, entry in zip(names, entries, strict=True):
        hints.setdefault(name, []).append(str(entry.get("preferred-register")))
    for name in used:
        used += hints.pop(name, ())
    return set(used)


def _first_mentions(function: Function) -> dict[str, int]:
    """Each virtual register's place in the order in which LLVM meets them, if `registers:` does not name them."""
    names = [str(entry["virtual-reg"]) for entry in function.header.entries("liveins") if entry.get("virtual-reg")]
    for inst in function.instructions():
        operands = map(without_target_flags, inst.operands)
        names += [operand.name for operand in operands if type(operand) is Reg and operand.name[0] == "%"]
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


def _simplify_successors(block: Block, machine: Machine) -> None:
    lines = [line for line in block.heading if line.kind == "successors"]
    shares = set(block.probabilities)
    # LLVM rescales probabilities after each line, so those of several lines are not what they seem.
    if len(lines) != 1 or len(shares) > 1 or any((share or 0) > CERTAIN for share in shares):
        return
    count = len(block.successors)
    block.probabilities = [None] * count
    # For inferred edges LLVM rounds an even share down, for listed ones to the nearest.
    is_exact = not count or CERTAIN % count * 2 < count
    if not is_exact or block.successors != _inferred_successors(block, machine):
        return
    function, position = block.function, block.heading.index(lines[0])
    if lines[0].comment:
        block.heading[position] = HeadingLine("", function.indent + "  " + lines[0].comment + function.line_end)
        return
    del block.heading[position]
    if all(not line.kind and not (line.text or "").strip() for line in block.heading[1:]):
        del block.heading[1:]


def _inferred_successors(block: Block, machine: Machine) -> list[Block] | None:
    """The successors that LLVM gives a block that lists none; None if the tables cannot tell."""
    branches = [inst for inst in block if not inst.is_phi and not inst.bundled]
    targets = list(dict.fromkeys(target for inst in branches for target in inst.targets))
    following = block.function.block_after(block)
    if following is None or following in targets:
        return targets
    last = next((inst for inst in reversed(block) if not inst.is_debug), None)
    if last is None:
        return [*targets, following]
    opcode = machine.opcode(last.opcode)
    if opcode is None or last.in_bundle or last.opcode == "PSEUDO_PROBE":
        return None
    return targets if opcode.is_barrier else [*targets, following]
