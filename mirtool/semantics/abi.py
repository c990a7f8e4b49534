"""What a function owes its caller: the registers that it keeps, and the way in which it returns."""

from __future__ import annotations

import re
from typing import NamedTuple

from mirtool.ir import Function, Imm, Instruction, Reg, StackRef

RETURNS, ENDS_WAVE, ENTERS_EPILOG = "returns", "ends the wave", "enters its epilog"


class Linkage(NamedTuple):
    link: str | None = None  # holds the return address
    pushed_bytes: int = 0  # by a call, for the return address
    lasting: tuple[str, ...] = ()  # registers whose changes outlive the function
    plain_returns: str = r".*"
    jumping_returns: str = r"$^"  # their last fixed operand is where they go


_LINKAGES = {
    "x86": Linkage(None, 8, ("$mxcsr", "$fpcw"), r"RET|RETI?64"),
    "aarch64": Linkage("$lr", 0, ("$fpcr",), r"RET|RET_ReallyLR", r"RET"),
    "riscv": Linkage("$x1", 0, ("$x3", "$x4", "$frm"), r"PseudoRET"),
    "hexagon": Linkage("$r31", 0, ("$gp", "$ugp"), r"PS_jmpret\w*|L4_return\w*", r"PS_jmpret\w*"),
    "amdgpu": Linkage("$sgpr30_sgpr31", 0, (), r"SI_RETURN|S_SETPC_B64_return", r"S_SETPC_B64_return"),
}
_USUAL_CONVENTIONS = ("", "ccc", "fastcc", "spir_func")
_OTHER_SAVES = ("interrupt", "no_callee_saved_registers", "no_caller_saved_registers", "naked")


def linkage(function: Function) -> Linkage:
    return _LINKAGES.get(function.machine.arch, Linkage())


def stack_pointer(function: Function) -> str | None:
    named = function.info.get("stackPtrOffsetReg") if function.machine.wave_size else None
    return named if named and function.machine.registers.has(named) else function.machine.registers.stack_pointer


def preserved_mask(function: Function) -> str | None:
    """The register mask of the function's own calling convention, if that is known."""
    machine, convention = function.machine, function.ir.calling_convention
    if any(attribute in function.ir.attributes for attribute in _OTHER_SAVES):
        return None
    if machine.arch == "amdgpu":
        accumulators = machine.has("gfx90a-insts")
        if convention == "amdgpu_gfx":
            return "csr_amdgpu_si_gfx_gfx90ainsts" if accumulators else "csr_amdgpu_si_gfx"
        if convention.startswith("amdgpu_"):
            return "csr_amdgpu_noregs"
        return "csr_amdgpu_gfx90ainsts" if accumulators else "csr_amdgpu"
    if machine.arch == "x86" and convention in ("win64cc", "x86_64_sysvcc"):
        return "csr_win64" if convention == "win64cc" else "csr_64"
    if convention not in _USUAL_CONVENTIONS:
        return None
    if machine.arch == "x86":
        return "csr_win64" if re.search(r"-(win|mingw|cygwin|msys|uefi)", machine.triple) else "csr_64"
    if machine.arch == "riscv":
        abi = function.ir.abi or ("lp64e" if machine.has("e") else "lp64d" if machine.has("d") else "lp64")
        return f"csr_{abi.replace('lp64', 'ilp32')}_{abi}"
    return {"aarch64": "csr_aarch64_aapcs", "hexagon": "hexagoncsr"}.get(machine.arch)


def saves_own_registers(function: Function) -> bool | None:
    """Whether the prologue and the epilogue are there. If not, llc will add them. None if the text does not tell."""
    if function.registers.names():
        return False
    info = function.frame.info
    stated = str(info.get("isCalleeSavedInfoValid", "")).lower()
    has_frame = str(info.get("stackSize", 0)) != "0"
    if stated == "false":
        return False
    if not function.machine.wave_size:
        return True if stated == "true" or has_frame else None
    # A GPU function saves its scalar registers, and says so, long before it gets its frame.
    for inst in function.instructions():
        names_slot = not inst.is_debug and any(isinstance(operand, StackRef) for operand in inst.operands)
        if names_slot or inst.opcode.startswith("ADJCALLSTACK"):
            return False
    return True if has_frame else None


def way_out(inst: Instruction) -> str:
    """What a return does, in words that are equal for returns that do the same."""
    if inst.opcode == "S_ENDPGM":
        return ENDS_WAVE
    if inst.opcode == "SI_RETURN_TO_EPILOG":
        return ENTERS_EPILOG
    fixed = inst.operands[: len(inst.info.operands)]
    if inst.info.is_call:  # of a tail call's numbers, the last is how far it moves the stack pointer
        is_plain, fixed = True, fixed[-1:] * bool(re.match(r"(SI_)?TCRETURN", inst.opcode))
    else:
        is_plain = inst.info.is_return and bool(re.fullmatch(linkage(inst.block.function).plain_returns, inst.opcode))
    numbers = [operand.value for operand in fixed if isinstance(operand, Imm) and operand.value]
    if is_plain:
        return RETURNS + "".join(f" and pops {number} bytes" for number in numbers)
    return " ".join(["leaves by", inst.opcode, *map(str, numbers)])


def jump_register(inst: Instruction) -> Reg | None:
    """The operand that holds the return address, if the return has one."""
    if re.fullmatch(linkage(inst.block.function).jumping_returns, inst.opcode) and not inst.info.is_opaque:
        return inst.reg(len(inst.info.operands) - 1)
    return None


def result_registers(inst: Instruction) -> list[Reg]:
    """What a return hands back: the registers that it reads, other than to do its own job."""
    rest = inst.operands[0 if inst.info.is_opaque else len(inst.info.operands) :]
    reads = (reg for reg in rest if type(reg) is Reg and not (reg.is_def or reg.undef))
    return [reg for reg in reads if (reg.is_virtual or reg.is_physical) and reg.name not in inst.info.implicit_uses]
