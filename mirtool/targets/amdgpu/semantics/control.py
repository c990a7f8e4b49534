"""Branches, the structured control-flow pseudos, kills, exports, and what only orders or delays other instructions.

A pseudo means what its lowering does. So `SI_END_CF` and `SI_ELSE` switch their lanes on at the top of their block,
wherever in it they stand, and a pseudo branches only after the terminators that follow it and copy masks.
"""

from __future__ import annotations

from mirtool.ir import Block, BlockRef, Function, Imm, Instruction, Reg
from mirtool.semantics.common import leave, nothing
from mirtool.semantics.generic.float_bits import is_nan, rank
from mirtool.semantics.generic.memory import fence
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu import kills, wave
from mirtool.targets.amdgpu.instructions import INSTRUCTIONS, vcc_name

from .mode_register import start_mode
from .scalar import SCC, read_scc, source, write_scc
from .table import SEMANTICS
from .vector.operation import float_input

# Registers of our own
_EXEC_AT_ENTRY = "%exec.before.else"
LIVING_LANES = "%exec.living"  # those that the function began with, less those that were killed

_BRANCHING_PSEUDOS = ("SI_IF", "SI_ELSE", "SI_LOOP")
_MASK_POSITIONS = {"SI_END_CF": 0, "SI_ELSE": 1, wave.END_CF: 1, wave.ELSE: 3}
_ELSES = ("SI_ELSE", wave.ELSE)

_NO_RESULT = (
    r"S_WAITCNT\w*|S_WAIT_\w+|S_NOP|DS_NOP|S_SLEEP|S_DELAY_ALU|S_CLAUSE|S_SETPRIO|S_\w*PREFETCH\w*|S_(IN|DE)CPERFLEVEL"
    r"|S_SLEEP_VAR|S_WAKEUP|S_VERSION|S_TTRACEDATA(_IMM)?|S_SETPRIO_INC_WG"
    r"|SCHED_(GROUP_)?BARRIER|IGLP_OPT|WAVE_BARRIER|SI_MASKED_UNREACHABLE|ADJCALLSTACK(UP|DOWN)"
    r"|S_DCACHE_(INV|WB)(_VOL)?|S_GL1_INV|BUFFER_(GL[01]_INV|INV|WB)\w*|GLOBAL_(INV|WB|WBINV)"  # there are no caches
)
_SEEN_OUTSIDE = r"S_BARRIER(_WAIT|_SIGNAL_IMM)?|S_SENDMSG|S_TRAP|S_ICACHE_INV"

_NULL_EXPORT = "null export"  # the last export of a wave, with no lane active
_CHANNELS = 4


def read_exec(state: State) -> Value:
    return state.read(state.exec_name, state.wave_size)


def _set_exec(state: State, mask: Value) -> None:
    state.write(state.exec_name, mask)
    write_scc(state, mask.ne(0))


def read_mask(state: State, inst: Instruction, position: int) -> Value:
    """A generic boolean gives the active lanes in which it is true."""
    operand = inst.operands[position]
    if isinstance(operand, Reg):
        is_generic, bits = operand.name in state.function.registers.types, state.width(operand, state.wave_size)
        if is_generic and bits == 1:
            return state.ballot(state.active().select(state.read(operand), 0))
        if bits != state.wave_size:
            raise UnsupportedError(f"the mask {operand.name} does not fit a wave of {state.wave_size} lanes")
        if is_generic and state.is_per_lane(operand.name):
            return state.first_active(state.read(operand))
    return source(state, inst, position, state.wave_size)


def _target(inst: Instruction) -> Block:
    if not inst.targets:
        raise UnsupportedError("its target is no block")
    return inst.targets[0]


# Branches


@SEMANTICS.opcode("S_BRANCH")
def jump(state: State, inst: Instruction) -> None:
    state.branch(_target(inst))


@SEMANTICS.family(r"S_CBRANCH_(SCC|VCC|EXEC)(0|1|Z|NZ)")
def conditional_branch(tested: str, wanted: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        mask = vcc_name(state.wave_size) if tested == "VCC" else state.exec_name
        value = read_scc(state) if tested == "SCC" else state.read(mask, state.wave_size)
        state.branch(_target(inst), value.eq(0) if wanted in ("0", "Z") else value.ne(0))

    return meaning


@SEMANTICS.opcode("SI_BR_UNDEF")
def branch_either_way(state: State, inst: Instruction) -> None:
    state.branch(_target(inst), state.arbitrary(1))


@SEMANTICS.opcode("SI_WATERFALL_LOOP")
def waterfall_loop(state: State, inst: Instruction) -> None:
    state.branch(_target(inst), read_exec(state).ne(0))


SEMANTICS.opcode("S_ENDPGM", "SI_RETURN", "SI_RETURN_TO_EPILOG", "S_SETPC_B64_return")(leave)


def _only_computes(inst: Instruction | None) -> bool:
    return inst is not None and inst.opcode.endswith("_term")


def _branch_for_pseudo(state: State, inst: Instruction) -> None:
    """If `inst` is the last of a branching pseudo and the computing terminators after it, take the pseudo's branch."""
    if _only_computes(inst.next):
        return
    pseudo = inst
    while _only_computes(pseudo) and pseudo.prev is not None:
        pseudo = pseudo.prev
    if pseudo.opcode in _BRANCHING_PSEUDOS:
        lanes = read_exec(state)
        state.branch(_target(pseudo), lanes.ne(0) if pseudo.opcode == "SI_LOOP" else lanes.eq(0))


@SEMANTICS.family(r"(S_\w+)_term")
def computing_terminator(name: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        plain = state.machine.opcode(name)
        compute = SEMANTICS.find(plain) if plain else None
        if compute is None:
            raise UnsupportedError("mirtool does not know what it computes")
        compute(state, inst)
        _branch_for_pseudo(state, inst)

    return meaning


# The structured pseudos


@SEMANTICS.opcode("SI_IF")
def begin_if(state: State, inst: Instruction) -> None:
    lanes, condition = read_exec(state), read_mask(state, inst, 1)
    state.write(inst.operands[0], lanes & ~condition)
    _set_exec(state, lanes & condition)
    _branch_for_pseudo(state, inst)


@SEMANTICS.opcode("SI_ELSE")
@SEMANTICS.older_opcode("SI_ELSE")
def begin_else(state: State, inst: Instruction) -> None:
    if not _is_understood(inst):
        raise UnsupportedError("its operands are not those that LLVM gives it")
    finished, waiting = lanes_of_else(state, inst, 1)
    state.write(inst.operands[0], finished)
    _set_exec(state, waiting)
    _branch_for_pseudo(state, inst)


def lanes_of_else(state: State, inst: Instruction, position: int) -> tuple[Value, Value]:
    """Those that ran the first arm, and those that wait for the second."""
    if inst not in state.function.analysis(_switched_on_at_entry).get(inst.block, {}):
        if inst.prev is not None and not _fixes_mask(inst.prev, inst.reg(position)):
            raise UnsupportedError("its block changes the exec mask, or its own mask, before it")
        _switch_on(state, inst, read_mask(state, inst, position))
    lanes = read_exec(state)
    finished = lanes & state.get(_EXEC_AT_ENTRY, state.wave_size)
    return finished, lanes ^ finished


@SEMANTICS.opcode("SI_IF_BREAK")
def add_leaving_lanes(state: State, inst: Instruction) -> None:
    left = read_mask(state, inst, 1) & read_exec(state) | read_mask(state, inst, 2)
    state.write(inst.operands[0], left)
    write_scc(state, left.ne(0))


@SEMANTICS.older_opcode("SI_BREAK", "SI_ELSE_BREAK")
def add_older_leaving_lanes(state: State, inst: Instruction) -> None:
    """All the active lanes leave, or those of a mask."""
    is_plain = inst.opcode == "SI_BREAK"
    if len(inst.explicit_operands) != (2 if is_plain else 3):
        raise UnsupportedError("its operands are not those that LLVM gave it")
    left = read_mask(state, inst, 1) | (read_exec(state) if is_plain else read_mask(state, inst, 2))
    state.write(inst.operands[0], left)
    if any(reg.name == SCC for reg in inst.defs):
        write_scc(state, left.ne(0))


@SEMANTICS.opcode("SI_LOOP")
def loop(state: State, inst: Instruction) -> None:
    _set_exec(state, read_exec(state) & ~read_mask(state, inst, 0))
    _branch_for_pseudo(state, inst)


@SEMANTICS.opcode("SI_END_CF")
def end_region(state: State, inst: Instruction) -> None:
    """It changes nothing more if the lanes came on at the top of the block."""
    _set_exec(state, read_exec(state) | read_mask(state, inst, 0))


def _kind(inst: Instruction) -> str:
    return wave.intrinsic_name(inst) or inst.opcode


def _switch_on(state: State, pseudo: Instruction, mask: Value) -> None:
    if _kind(pseudo) in _ELSES:
        state.put(_EXEC_AT_ENTRY, read_exec(state))
    state.write(state.exec_name, read_exec(state) | mask)


def _enter_block(state: State, block: Block) -> None:
    if block is state.function.blocks[0]:
        state.put(LIVING_LANES, read_exec(state))
        start_mode(state)
    for pseudo, mask in state.function.analysis(_switched_on_at_entry).get(block, {}).items():
        if state.is_per_lane(mask.name) and mask.name in state.function.registers.types:
            raise UnsupportedError(f"its mask {mask.name} may differ from lane to lane")
        _switch_on(state, pseudo, state.read(mask, state.wave_size))


SEMANTICS.enter_block = _enter_block


def _switched_on_at_entry(function: Function) -> dict[Block, dict[Instruction, Reg]]:
    """The pseudos whose lanes come on at the top of their block, each with the register that holds them there."""
    found: dict[Block, dict[Instruction, Reg]] = {}
    for block in function.blocks:
        for inst in block:
            if _kind(inst) in _MASK_POSITIONS and _is_understood(inst) and (mask := _mask_at_entry(inst)):
                found.setdefault(block, {})[inst] = mask
            elif INSTRUCTIONS.changes_lanes(inst):
                break
    return found


def _is_understood(pseudo: Instruction) -> bool:
    """The SI_ELSE of older LLVMs has a fourth operand, which changes nothing outside whole-quad mode."""
    kinds = [type(operand) for operand in pseudo.explicit_operands]
    return not pseudo.info.is_opaque or (pseudo.opcode == "SI_ELSE" and kinds == [Reg, Reg, BlockRef, Imm])


def _mask_at_entry(pseudo: Instruction) -> Reg | None:
    """The lanes of an `SI_ELSE` come on right below its mask's copy, and so before the copies of the other PHIs."""
    position = _MASK_POSITIONS[_kind(pseudo)]
    mask = pseudo.operands[position] if position < len(pseudo.operands) else None
    earlier = pseudo.prev
    while isinstance(mask, Reg) and earlier is not None and not earlier.is_phi:
        if _defines(earlier, mask):
            if pseudo.opcode == "SI_END_CF" or earlier.opcode != "COPY" or earlier.reg(0).as_use() != mask.as_use():
                return None
            mask = earlier.operands[1]
        earlier = earlier.prev
    return mask if isinstance(mask, Reg) else None


def _defines(inst: Instruction, mask: Reg) -> bool:
    overlap = inst.block.function.machine.registers.overlap
    if mask.is_physical:
        return inst.info.is_call or any(reg.is_physical and overlap(reg.name, mask.name) for reg in inst.defs)
    return any(reg.name == mask.name for reg in inst.defs)


def _fixes_mask(inst: Instruction, mask: Reg) -> bool:
    return INSTRUCTIONS.changes_lanes(inst) or _defines(inst, mask)


@SEMANTICS.opcode("SI_INIT_EXEC")
def initialize_exec(state: State, inst: Instruction) -> None:
    state.write(state.exec_name, read_mask(state, inst, 0))
    state.put(LIVING_LANES, read_exec(state))


# Ordering and timing


SEMANTICS.opcode("ATOMIC_FENCE")(fence)
SEMANTICS.opcode("ASYNCMARK", "WAIT_ASYNCMARK")(nothing)  # of Triton's LLVM; every access here ends at once


def _signal(state: State, inst: Instruction) -> None:
    values = [state.read(operand, 32) for operand in inst.operands if isinstance(operand, Imm)]
    state.effect(inst.opcode, [*values, state.read("$m0", 32)] if inst.opcode == "S_SENDMSG" else values)


SEMANTICS.family(_SEEN_OUTSIDE)(lambda *_: _signal)
SEMANTICS.family(_NO_RESULT)(lambda *_: nothing)


# Kills, the early exit of a wave with no lane left, and exports. Whole-quad mode is not modelled.


def _exit_if(state: State, no_lane_left: Value) -> None:
    if kills.exits_early(state.function):
        if kills.exports_at_early_exit(state.function):
            state.effect(_NULL_EXPORT, [], no_lane_left)
        state.write(state.exec_name, no_lane_left.select(0, read_exec(state)))
        state.end_wave(no_lane_left)


def _kill(state: State, spared: Value) -> Value:
    """Switch off the other active lanes for good. Lanes that wait at the end of a region keep the wave alive."""
    if state.function.blocks[0].predecessors:
        raise UnsupportedError("the entry block is in a loop")
    active = read_exec(state)
    living = state.get(LIVING_LANES, state.wave_size) & ~(active & ~spared)
    state.put(LIVING_LANES, living)
    state.write(state.exec_name, active & spared)
    return living.eq(0)


def _comparing_lanes(state: State, first: Value, second: Value, outcomes: int) -> Value:
    first, second = float_input(state, first), float_input(state, second)
    ordered = rank(first).slt(rank(second)).select(first.constant(kills.LESS), kills.GREATER)
    ordered = rank(first).eq(rank(second)).select(kills.EQUAL, ordered)
    outcome = (is_nan(first) | is_nan(second)).select(kills.UNORDERED, ordered)
    # An inactive lane may hold poison.
    return state.ballot(state.active().select((outcome & outcomes).ne(0), 0))


@SEMANTICS.opcode("SI_KILL_I1_PSEUDO", "SI_KILL_I1_TERMINATOR")
def kill_by_mask(state: State, inst: Instruction) -> None:
    """The second operand is the value of the condition that kills."""
    given = inst.operands[0]
    mask = state.constant(-bool(given.value), state.wave_size) if isinstance(given, Imm) else read_mask(state, inst, 0)
    no_lane_left = _kill(state, ~mask if immediate(inst, 1) else mask)
    write_scc(state, state.arbitrary(1))
    _exit_if(state, no_lane_left)


@SEMANTICS.opcode("SI_KILL_F32_COND_IMM_PSEUDO", "SI_KILL_F32_COND_IMM_TERMINATOR")
def kill_by_comparison(state: State, inst: Instruction) -> None:
    outcomes = kills.living_outcomes(immediate(inst, 2))
    if outcomes is None:
        raise UnsupportedError("its condition code is no comparison")
    first, second = (state.read(operand, 32) for operand in inst.operands[:2])
    no_lane_left = _kill(state, _comparing_lanes(state, first, second, outcomes))
    state.write(vcc_name(state.wave_size), state.arbitrary(state.wave_size))
    _exit_if(state, no_lane_left)


@SEMANTICS.older_opcode("SI_KILL", "SI_KILL_TERMINATOR")
def kill_negative(state: State, inst: Instruction) -> None:
    """A lane lives if its value is at least zero. Of a constant, only the sign bit counts."""
    if len(inst.explicit_operands) != 1:
        raise UnsupportedError("it does not have one operand")
    value = state.read(inst.operands[0], 32)
    if isinstance(inst.operands[0], Imm):
        spared = (~value.sign()).sext(state.wave_size)
    else:
        spared = _comparing_lanes(state, value, state.constant(0, 32), kills.GREATER | kills.EQUAL)
    state.write(vcc_name(state.wave_size), state.arbitrary(state.wave_size))
    _exit_if(state, _kill(state, spared))


@SEMANTICS.opcode("SI_EARLY_TERMINATE_SCC0")
def exit_early(state: State, inst: Instruction) -> None:
    _exit_if(state, read_scc(state).eq(0))


@SEMANTICS.opcode("EXP", "EXP_DONE")
def export(state: State, inst: Instruction) -> None:
    """A compressed export holds two channels in each of its first two sources."""
    target, valid_mask, compressed, enabled = (immediate(inst, position) for position in (0, 5, 6, 7))
    channels = [channel for channel in range(_CHANNELS) if enabled >> channel & 1]
    sources = dict.fromkeys(channel // 2 if compressed else channel for channel in channels)
    is_last = inst.opcode == "EXP_DONE"
    flags = {"compr": compressed, "done": is_last, "vm": valid_mask}
    name = " ".join([f"export {target} en={enabled}", *(flag for flag, is_set in flags.items() if is_set)])
    state.effect(name, [state.read(inst.operands[1 + source], 32) for source in sources], state.active())
    if is_last:
        state.effect(_NULL_EXPORT, [], read_exec(state).eq(0))
