"""The pseudos of older LLVMs, which the tables lack. They become plain code, or today's pseudos."""

from __future__ import annotations

from mirtool.ir import BlockRef, Builder, Imm, Instruction, Operand, Reg
from mirtool.targets.amdgpu.kills import EQUAL, GREATER

from .context import Lowering, keeping_scc, scc_outlives

_OLDER = frozenset({"SI_BREAK", "SI_ELSE_BREAK", "SI_KILL", "SI_KILL_TERMINATOR", "SI_ELSE"})
_SIGN_BIT = 1 << 31


def replace_older(lowering: Lowering, pseudos: list[Instruction]) -> list[Instruction]:
    """The pseudos that are left to lower."""
    # From the end, so that the search for a reader of $scc stops at the break that was lowered last.
    left = [_replace(lowering, pseudo) if pseudo.opcode in _OLDER else pseudo for pseudo in reversed(pseudos)]
    return [pseudo for pseudo in reversed(left) if pseudo is not None]


def _replace(lowering: Lowering, pseudo: Instruction) -> Instruction | None:
    if pseudo.opcode == "SI_ELSE":
        _drop_exec_fix(pseudo)
        return pseudo
    at = Builder.before(pseudo)
    successor = None
    if pseudo.opcode.startswith("SI_KILL"):
        successor = _as_todays_kill(at, pseudo)
    else:
        _lower_break(lowering, at, pseudo)
    pseudo.erase()
    return successor


def _drop_exec_fix(pseudo: Instruction) -> None:
    """A fourth operand asked for the AND with exec, which today's SI_ELSE always has."""
    if [type(operand) for operand in pseudo.explicit_operands] == [Reg, Reg, BlockRef, Imm]:
        pseudo.rewrite(operands=[*pseudo.operands[:3], *pseudo.operands[4:]])


def _lower_break(lowering: Lowering, at: Builder, pseudo: Instruction) -> None:
    """SI_BREAK adds all the active lanes to those that have left the loop, and SI_ELSE_BREAK those of a mask."""
    is_plain = pseudo.opcode == "SI_BREAK"
    inputs = _inputs(pseudo, results=1, count=1 if is_plain else 2)
    lowering.check_masks(pseudo, pseudo.explicit_operands)
    with keeping_scc(at, scc_outlives(pseudo)):
        lowering.emit(at, "S_OR", pseudo.reg(0), *([lowering.exec] if is_plain else []), *inputs)
    lowering.log.count("break" if is_plain else "else-break")


def _as_todays_kill(at: Builder, pseudo: Instruction) -> Instruction:
    """A lane lives if its value is at least zero. Of a constant, only the sign bit counts."""
    (value,) = _inputs(pseudo, results=0, count=1)
    if isinstance(value, Imm):
        value = Imm(-1 if value.value & _SIGN_BIT else 0)  # as an integer -1 is a NaN, which is not at least zero
    return at.emit("SI_KILL_F32_COND_IMM_PSEUDO", value, 0, GREATER | EQUAL, dead=("$vcc",))


def _inputs(pseudo: Instruction, results: int, count: int) -> list[Operand]:
    operands = pseudo.explicit_operands
    written = [isinstance(operand, Reg) and operand.is_def for operand in operands]
    if written != [True] * results + [False] * count or not all(isinstance(each, Reg | Imm) for each in operands):
        raise pseudo.error(f"cannot lower {pseudo.opcode}: its operands are not those that LLVM gave it")
    if pseudo.in_bundle:
        raise pseudo.error(f"cannot lower {pseudo.opcode} inside a bundle")
    return [operand.as_use() if isinstance(operand, Reg) else operand for operand in operands[results:]]
