"""Matches a tree of instructions."""

from __future__ import annotations

from typing import TypeAlias

from mirtool.ir import Imm, Instruction, Operand, Reg, TypedInt

Pattern: TypeAlias = "str | int | tuple[Pattern, ...]"
"""A name to capture the operand under, `"_"` for any operand, an immediate, or `(opcode, *inputs)`."""


class Match:
    """`found["x"]` is the operand captured as `x`, without its kill flag. `instructions` starts with the root."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._captured: dict[str, Operand] = {}

    def __getitem__(self, name: str) -> Operand:
        return self._captured[name]

    def __repr__(self) -> str:
        return f"<Match {', '.join(f'{name}={operand}' for name, operand in self._captured.items())}>"


def match(inst: Instruction, opcode: str, *inputs: Pattern) -> Match | None:
    """Match `inst` and, for nested patterns, the instructions that compute its inputs.

    The inputs are the explicit operands after the definitions. Opaque and bundled instructions never match.
    """
    found = Match()
    return found if _instruction_matches(inst, (opcode, *inputs), found) else None


def _instruction_matches(inst: Instruction, pattern: tuple[Pattern, ...], found: Match) -> bool:
    if inst.opcode != pattern[0] or inst.info.is_opaque or inst.in_bundle:
        return False
    inputs = [operand for operand in inst.explicit_operands if not (isinstance(operand, Reg) and operand.is_def)]
    if len(inputs) != len(pattern) - 1:
        if inst.info.is_variadic:
            return False
        raise ValueError(f"{inst.opcode} has {len(inputs)} inputs, but the pattern gives {len(pattern) - 1}")
    found.instructions.append(inst)
    return all(_operand_matches(inst, *pair, found) for pair in zip(inputs, pattern[1:], strict=True))


def _operand_matches(reader: Instruction, operand: Operand, pattern: Pattern, found: Match) -> bool:
    if isinstance(pattern, int):
        return isinstance(operand, Imm | TypedInt) and operand.value == pattern
    if isinstance(pattern, str):
        value = operand.as_use() if isinstance(operand, Reg) else operand
        return pattern == "_" or found._captured.setdefault(pattern, value) == value
    if not (isinstance(pattern, tuple) and pattern):
        raise TypeError(f"a pattern is a name, an integer or a tuple (opcode, *inputs), not {pattern!r}")
    source = _source(reader, operand)
    return source is not None and _instruction_matches(source, pattern, found)


def _source(reader: Instruction, operand: Operand) -> Instruction | None:
    """The instruction whose first result `operand` is, if its inputs still hold their values at `reader`.

    Another block may run with other lanes, or in another trip of a loop, so the search stays in this one.
    """
    if not isinstance(operand, Reg) or operand.sub or not operand.reads or reader.is_phi:
        return None
    registers = reader.block.function.registers
    source = registers.definition(operand.name)
    if source is None or source.block is not reader.block or source.is_phi:
        return None
    result = source.defs[0]
    if result.name != operand.name or result.sub:
        return None
    read = (use for use in source.uses if not use.implicit and (use.is_virtual or use.is_physical))
    return source if all(use.is_virtual and len(registers.defs(use.name)) <= 1 for use in read) else None
