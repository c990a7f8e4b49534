"""Kills: lanes leave exec for good, and the wave ends when the last one has gone.

Exec alone cannot tell when that is, because lanes may wait at the end of a region. So a mask of the living lanes starts
as the exec of the function's entry, and every kill takes its lanes out of that too.
"""

from __future__ import annotations

from mirtool.ir import Builder, Function, Imm, Instruction, Reg
from mirtool.targets.amdgpu.instructions import vcc_name
from mirtool.targets.amdgpu.kills import GREATER, LESS, exits_early, living_outcomes
from mirtool.targets.amdgpu.legality import OperandType, is_inline, register_files

from .context import Lowering, check_pseudo, keeping_scc, make_first_terminator, scc_outlives, split_after

_BY_MASK, _BY_COMPARISON = "SI_KILL_I1_TERMINATOR", "SI_KILL_F32_COND_IMM_TERMINATOR"
KILLS = frozenset({_BY_MASK, _BY_COMPARISON, "SI_KILL_I1_PSEUDO", "SI_KILL_F32_COND_IMM_PSEUDO"})

# The comparison that holds in the lanes that die, by the outcomes with which a lane lives.
_FATAL = dict(enumerate(["NEQ", "NGT", "NGE", "NLT", "NLE", "NLG", "U", "O", "LG", "LE", "LT", "GE", "GT", "EQ"], 1))

# llc's si-wqm changes exec around these, or keeps its own mask of the living lanes for them.
_QUAD_TRAITS = frozenset({"WQM", "LDSDIR"})
_QUAD_WORDS = ("WQM", "WWM", "SET_INACTIVE", "SI_DEMOTE", "SI_PS_LIVE", "SI_LIVE_MASK")
_SETS_LIVING_LANES = ("SI_INIT_EXEC", "SI_INIT_WHOLE_WAVE", "SI_WHOLE_WAVE_FUNC", "SI_EARLY_TERMINATE")


def end_blocks_at_kills(lowering: Lowering, kills: list[Instruction]) -> None:
    """Make each kill its block's only terminator but for a jump. That is also how llc wants those that it is left."""
    for kill in reversed(kills):  # from the end, so that no instruction moves twice
        _check(lowering, kill)
        make_first_terminator(kill)
        if kill.next is not None and kill.next.opcode != "S_BRANCH":
            split_after(kill)
        if kill.opcode.endswith("_PSEUDO"):
            kill.rewrite(kill.opcode.replace("_PSEUDO", "_TERMINATOR"))


def lower_kills(lowering: Lowering, kills: list[Instruction]) -> None:
    function = lowering.function
    if not lowering.allows("kill"):
        return
    if obstacle := _obstacle(function):
        lowering.log.note(kills[0].line, f"the kills of '{function.name}' are left for llc: {obstacle}")
        return
    living = None
    if exits_early(function) and any(_constant_verdict(kill) is not False for kill in kills):
        living = lowering.new_mask()
        entry = function.blocks[0]
        Builder(entry, entry.first).emit("COPY", living, lowering.exec)
    for kill in kills:
        if _constant_verdict(kill) is not False:
            _lower(lowering, kill, living)
        kill.erase()
        lowering.log.count("kill")


def _check(lowering: Lowering, kill: Instruction) -> None:
    operands = kill.explicit_operands
    has_condition = bool(operands) and isinstance(operands[0], Reg | Imm)
    check_pseudo(kill, has_condition and all(type(operand) is Imm for operand in operands[1:]))
    if kill.opcode.startswith("SI_KILL_I1"):
        lowering.check_masks(kill, operands)
    elif living_outcomes(_number(kill, 2)) is None:
        raise kill.error(f"cannot lower {kill.opcode}: the condition code {_number(kill, 2)} is no comparison")


def _obstacle(function: Function) -> str | None:
    """Why the kills cannot be lowered on their own. In whole-quad mode a dead lane goes on helping its neighbours."""
    if "amdgpu-ps-wqm-outputs" in function.ir.attributes:
        return "its outputs need whole-quad mode"
    if function.blocks[0].predecessors:
        return "its entry block is in a loop"
    for opcode in dict.fromkeys(inst.opcode for inst in function.instructions()):
        info = function.machine.opcode(opcode)
        if info is None:
            return f"{opcode} is unknown, and may need whole-quad mode"
        if info.traits & _QUAD_TRAITS or any(word in opcode for word in _QUAD_WORDS):
            return f"{opcode} involves helper or inactive lanes"
        if opcode.startswith(_SETS_LIVING_LANES):
            return f"{opcode} has a say in which lanes live"
    return None


def _number(kill: Instruction, position: int) -> int:
    operand = kill.operands[position]
    assert isinstance(operand, Imm)
    return operand.value


def _constant_verdict(kill: Instruction) -> bool | None:
    """Whether all the active lanes die or none does, if the condition is a constant."""
    if kill.opcode == _BY_MASK and isinstance(kill.operands[0], Imm):
        return bool(_number(kill, 0)) == bool(_number(kill, 1))
    return None


def _lower(lowering: Lowering, kill: Instruction, living: str | None) -> None:
    at = Builder.before(kill)
    keeps_scc = scc_outlives(kill)
    remaining: str | int = 0
    with keeping_scc(at, keeps_scc):
        dying = lowering.exec if _constant_verdict(kill) else _dying_lanes(lowering, at, kill)
        if living is not None:
            at.emit(f"S_ANDN2_B{lowering.lanes}", living, living, dying)
            # llc turns this into a branch to the null export and the S_ENDPGM that the GPU and the shader call for.
            at.emit("SI_EARLY_TERMINATE_SCC0")
            lowering.log.count("early-exit")
        if keeps_scc:
            remaining = lowering.new_mask()
            lowering.emit(at, "S_ANDN2", remaining, lowering.exec, dying)
    if keeps_scc or dying == lowering.exec:
        lowering.emit(at, "S_MOV", lowering.exec, remaining, term=True)
    else:
        lowering.emit(at, "S_ANDN2", lowering.exec, lowering.exec, dying, term=True)


def _dying_lanes(lowering: Lowering, at: Builder, kill: Instruction) -> str:
    """A mask that is zero in the inactive lanes, whatever the condition holds there."""
    if kill.opcode == _BY_MASK:
        dying = lowering.new_mask()
        lowering.emit(at, "S_AND" if _number(kill, 1) else "S_ANDN2", dying, lowering.exec, kill.reg(0).as_use())
        return dying
    outcomes, value = living_outcomes(_number(kill, 2)), kill.operands[0]
    assert outcomes is not None
    if isinstance(value, Reg) and register_files(lowering.function, value.name) == {"vgpr"}:
        # The short encoding takes the constant first. It writes vcc, which a kill may overwrite.
        at.emit(f"V_CMP_{_FATAL[_mirrored(outcomes)]}_F32_e32", _number(kill, 1), value.as_use())
        return vcc_name(lowering.lanes)
    dying = lowering.new_mask()
    first, second = (_compared(at, kill, position) for position in (0, 1))
    at.emit(f"V_CMP_{_FATAL[outcomes]}_F32_e64", dying, 0, first, 0, second, 0)
    return dying


def _mirrored(outcomes: int) -> int:
    """For the same comparison with its sides exchanged."""
    return outcomes ^ (GREATER | LESS) if outcomes & (GREATER | LESS) in (GREATER, LESS) else outcomes


def _compared(at: Builder, kill: Instruction, position: int) -> Reg | int:
    """Not every GPU has room for a literal in the comparison."""
    if isinstance(kill.operands[position], Reg):
        return kill.reg(position).as_use()
    value = _number(kill, position)
    if is_inline(at.function.machine, value, OperandType("fp", 32)):
        return value
    held = at.function.registers.new("vgpr_32")
    at.emit("V_MOV_B32_e32", held, value)
    return Reg(held)
