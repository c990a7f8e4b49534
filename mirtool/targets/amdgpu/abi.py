"""How AMDGPU's callable functions are called, and how its kernels and shaders end."""

from typing import ClassVar

from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, ENDS_WAVE, ENTERS_EPILOG, Abi, Convention, numbered

_V = numbered("$vgpr{}", 0, 30)
_C = Convention(32, _V, _V[:4], 32, 32, stack_alignment=16, float_arguments=(), splits=True, passes_all_pointers=True)


class AmdgpuAbi(Abi):
    link = "$sgpr30_sgpr31"
    reserved_scratch = ("$m0",)
    entry_mask = "csr_amdgpu_noregs"
    lane_registers = ("$vgpr", "$agpr")
    plain_returns = r"SI_RETURN|S_SETPC_B64_return"
    jumping_returns = r"S_SETPC_B64_return"
    popping_calls = r"SI_TCRETURN.*"
    other_exits: ClassVar = {"S_ENDPGM": ENDS_WAVE, "SI_RETURN_TO_EPILOG": ENTERS_EPILOG}

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        return _C if name in C_CONVENTIONS else None

    def preserved_mask(self, function: Function) -> str | None:
        name, accumulators = function.ir.calling_convention, function.machine.has("gfx90a-insts")
        if name == "amdgpu_gfx":
            return "csr_amdgpu_si_gfx_gfx90ainsts" if accumulators else "csr_amdgpu_si_gfx"
        if name.startswith("amdgpu_"):
            return self.entry_mask
        return "csr_amdgpu_gfx90ainsts" if accumulators else "csr_amdgpu"

    def stack_pointer(self, function: Function) -> str | None:
        named = function.info.get("stackPtrOffsetReg")
        return named if named and function.machine.registers.has(named) else super().stack_pointer(function)

    def whole_wave_registers(self, function: Function) -> list[str]:
        return list(map(str, function.info.get("wwmReservedRegs") or ()))


ABI = AmdgpuAbi()
