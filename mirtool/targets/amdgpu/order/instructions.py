"""What the hardware sees of an instruction: its unit, the registers that it touches, and the memory that it reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from mirtool.ir import Function, Imm, Instruction, Reg
from mirtool.machine import Machine

Units = frozenset[int | str]  # register units; a virtual register is its own

FLAT_SPACE, LOCAL_SPACE, PRIVATE_SPACE = 0, 3, 5
_CONSTANT_SPACES = (4, 6)
VECTOR_MEMORY = frozenset({"FLAT", "MUBUF", "MTBUF", "MIMG", "VIMAGE", "VSAMPLE"})
_MEMORY = VECTOR_MEMORY | {"DS", "SMRD"}
_CACHE_OPERATION = re.compile(r"S_DCACHE_(INV|WB)\w*|S_GL1_INV|BUFFER_(GL[01]_INV|INV|WB)\w*|GLOBAL_(INV|WB|WBINV)")
_NEVER_ISSUED = ("BUNDLE", "ASYNCMARK", "WAIT_ASYNCMARK", "ATOMIC_FENCE", "S_WAITCNT_lds_direct")
_INDIRECT = re.compile(r"MOVREL|INDIRECT|_indirect")
ONLY_FOR_SPEED = ("S_DELAY_ALU", "S_CLAUSE")


def is_issued(inst: Instruction) -> bool:
    """Whether it becomes an instruction of the hardware."""
    return not (inst.info.is_meta or inst.is_debug or inst.opcode in _NEVER_ISSUED)


def is_wait(inst: Instruction) -> bool:
    return inst.opcode.startswith(("S_WAIT", "WAIT_ASYNCMARK"))


def is_no_op(inst: Instruction) -> bool:
    return inst.opcode.startswith(("S_NOP", "V_NOP", "DS_NOP"))


def is_cache_operation(inst: Instruction) -> bool:
    return _names_cache_operation(inst.opcode)


@cache
def _names_cache_operation(opcode: str) -> bool:
    return _CACHE_OPERATION.fullmatch(opcode) is not None


def is_barrier(inst: Instruction) -> bool:
    return inst.opcode.startswith("S_BARRIER")


def is_unknown(inst: Instruction) -> bool:
    """Inline assembly, or an opcode that the tables lack: it may start any access."""
    return inst.opcode.startswith("INLINEASM") or (inst.info.is_opaque and not inst.info.traits and is_issued(inst))


def is_access(inst: Instruction) -> bool:
    info = inst.info
    if info.traits & _MEMORY:
        return (info.may_load or info.may_store) and not is_cache_operation(inst)
    return bool(inst.memory) and inst.opcode != "BUNDLE"


def is_ordered(inst: Instruction) -> bool:
    """Volatile or atomic."""
    is_atomic = "IsAtomicRet" in inst.info.traits or "IsAtomicNoRet" in inst.info.traits
    return is_access(inst) and (is_atomic or any(access.is_ordered for access in inst.memory))


def loads_into_lds(inst: Instruction) -> bool:
    return "_LDS" in inst.opcode and bool(inst.info.traits & VECTOR_MEMORY)


def is_async(load: Instruction) -> bool:
    """Whether a load into LDS is waited for by marks, and not by llc. Triton's LLVM adds an operand that says so."""
    return load.info.is_opaque or bool(number(load.named("is_async")))


def is_unshared(inst: Instruction) -> bool:
    """Whether it reaches only memory that no other wave writes."""
    return bool(inst.memory) and all(
        not access.is_ordered
        and (access.address_space in (PRIVATE_SPACE, *_CONSTANT_SPACES) or "invariant" in access.flags)
        for access in inst.memory
    )


def is_entry_point(function: Function) -> bool:
    """A kernel or a shader, which starts with nothing in flight."""
    convention = function.ir.calling_convention
    if convention.startswith(("amdgpu_gfx", "amdgpu_cs_chain")):
        return False
    return convention.startswith(("amdgpu_", "spir_kernel")) or str(function.info.get("isEntryFunction")) == "true"


def is_allocated(function: Function) -> bool:
    return not any(
        type(operand) is Reg and operand.is_virtual for inst in function.instructions() for operand in inst.operands
    )


def operand_named(inst: Instruction, name: str) -> object:
    """As `Instruction.named`, and also for the forms of a newer LLVM, which add operands at the end."""
    described = inst.block.function.machine.opcode(inst.opcode)
    position = described.index.get(name) if described else None
    return inst.operands[position] if position is not None and position < len(inst.operands) else None


def number(operand: object) -> int | None:
    return operand.value if isinstance(operand, Imm) else None


@cache
def units_of(machine: Machine, name: str) -> Units:
    if name[0] == "%":
        return frozenset({name})
    return frozenset() if machine.registers.is_constant(name) else frozenset(machine.registers.units(name))


def touched(inst: Instruction) -> Iterator[tuple[int, Reg]]:
    """With their positions. Most implicit operands only keep liveness right, and the hardware never sees them."""
    info = inst.info
    every = (info.is_return and not info.is_call) or is_unknown(inst) or _INDIRECT.search(inst.opcode)
    for position, reg in enumerate(inst.operands):
        if type(reg) is not Reg or not (reg.is_physical or reg.is_virtual) or (reg.undef and not reg.is_def):
            continue
        described = info.implicit_defs if reg.is_def else info.implicit_uses
        if not reg.implicit or every or reg.name in described or reg.name.removesuffix("_lo") in described:
            yield position, reg


def is_vector_register(reg: Reg) -> bool:
    return reg.name.startswith(("$vgpr", "$agpr"))
