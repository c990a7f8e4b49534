"""Traps, and `llvm.amdgcn.if`, `else` and `loop`, whose pseudos take the place of the branches on them."""

from __future__ import annotations

from mirtool.ir import Builder, Imm, Instruction, Intrinsic
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.semantics.registry import INTRINSIC_OPCODES
from mirtool.transform.policy import Policy, custom, when
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import results, sources

_PSEUDOS = {"llvm.amdgcn.if": "SI_IF", "llvm.amdgcn.else": "SI_ELSE", "llvm.amdgcn.loop": "SI_LOOP"}
_TRAP_NUMBERS = {"G_TRAP": 2, "G_DEBUGTRAP": 3}  # of the HSA runtime's handler


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*INTRINSIC_OPCODES)(when(lambda query: query.intrinsic in _PSEUDOS, custom(_replace_branch)))
    if "amdhsa" in machine.triple and machine.has("trap-handler"):
        policy.on("G_DEBUGTRAP")(custom(_trap))
        # Before gfx9 the handler must be given the queue; with the bug, the trap may be ignored.
        if machine.generation >= 9 and not machine.has("priv-enabled-trap2-nop-bug"):
            policy.on("G_TRAP")(custom(_trap))


def _trap(at: Site) -> Replacement:
    at.emit_into("S_TRAP", [], Imm(_TRAP_NUMBERS[at.opcode]))
    return ()


def _only_reader(at: Site, register: str) -> Instruction:
    readers = list(at.registers.uses(register))
    if len(readers) != 1 or readers[0].block is not at.inst.block:
        raise at.inst.error("cannot legalize this intrinsic: only its block's branch may read its flag")
    return readers[0]


def _is_negation(at: Site, inst: Instruction) -> bool:
    return inst.opcode == "G_XOR" and any(at.constant(source) == 1 for source in sources(inst))


def _replace_branch(at: Site, intrinsic: Intrinsic, condition: str) -> Replacement:
    """Each pseudo jumps where the flag is false: past the region if no lane enters, or back while a lane stays."""
    flag, *saved = at.results
    reader = _only_reader(at, flag)
    is_negated = _is_negation(at, reader)
    branch = _only_reader(at, results(reader)[0]) if is_negated else reader
    block, jump = branch.block, branch.next
    otherwise = at.function.block_after(block) if jump is None else next(iter(jump.targets), None)
    if branch.opcode != "G_BRCOND" or otherwise is None or (jump is not None and jump.opcode != "G_BR"):
        raise at.inst.error("cannot legalize this intrinsic: its block does not end in a branch on its flag")
    (taken,) = branch.targets
    if_true, if_false = (otherwise, taken) if is_negated else (taken, otherwise)

    mask_class = "sreg_64_xexec" if at.machine.wave_size == 64 else "sreg_32_xm0_xexec"
    for mask in (condition, *saved):
        at.registers.set_class(mask, mask_class)
    masks = [at.registers.new_like(mask) for mask in saved]
    at.builder = Builder.before(branch)
    at.emit_into(_PSEUDOS[intrinsic.name], masks, condition, if_false.ref)
    if jump is None:
        at.emit_into("G_BR", [], if_true.ref)
    else:
        jump.set_operand(0, if_true.ref)
    branch.erase()
    if is_negated:
        reader.erase()
    at.builder = Builder.before(at.inst)
    return [at.emit("G_IMPLICIT_DEF", type=at.type), *masks]  # nothing reads the flag any more
