"""The back ends that have tables, and the meaning of their own instruction flags (LLVM's TSFlags).

No installed header gives the layout of those flags. Each trait therefore names a witness, an opcode that must have
it, and the generator stops if a new LLVM has moved the bits.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Trait(NamedTuple):
    name: str
    shift: int
    witness: str
    value: int = 1
    width: int = 1

    def holds(self, flags: int) -> bool:
        return flags >> self.shift & (1 << self.width) - 1 == self.value


@dataclass(frozen=True)
class BackEnd:
    arch: str
    triple: str
    cpu: str = ""  # describes the registers
    mode_features: tuple[str, ...] = ()  # features that switch the hardware mode; the first one present wins
    traits: tuple[Trait, ...] = ()


AMDGPU_TRAITS = (
    Trait("SALU", 0, "S_MOV_B32"),
    Trait("VALU", 1, "V_MOV_B32_e32"),
    Trait("SOP1", 2, "S_MOV_B32"),
    Trait("SOP2", 3, "S_ADD_I32"),
    Trait("SOPC", 4, "S_CMP_EQ_U32"),
    Trait("SOPK", 5, "S_MOVK_I32"),
    Trait("SOPP", 6, "S_NOP"),
    Trait("VOP1", 7, "V_MOV_B32_e32"),
    Trait("VOP2", 8, "V_ADD_F32_e32"),
    Trait("VOPC", 9, "V_CMP_EQ_U32_e32"),
    Trait("VOP3", 10, "V_ADD_F32_e64"),
    Trait("VOP3P", 12, "V_PK_ADD_F16"),
    Trait("VINTRP", 13, "V_INTERP_P1_F32"),
    Trait("SDWA", 14, "V_ADD_F32_sdwa"),
    Trait("DPP", 15, "V_ADD_F32_dpp"),
    Trait("TRANS", 16, "V_RCP_F32_e32"),
    Trait("MUBUF", 17, "BUFFER_LOAD_DWORD_OFFEN"),
    Trait("MTBUF", 18, "TBUFFER_LOAD_FORMAT_X_OFFEN"),
    Trait("SMRD", 19, "S_LOAD_DWORD_IMM"),
    Trait("MIMG", 20, "IMAGE_LOAD_V1_V1"),
    Trait("VIMAGE", 21, "IMAGE_LOAD_V1_V1_gfx12"),
    Trait("VSAMPLE", 22, "IMAGE_SAMPLE_V1_V1_gfx12"),
    Trait("EXP", 23, "EXP"),
    Trait("FLAT", 24, "FLAT_LOAD_DWORD"),
    Trait("DS", 25, "DS_READ_B32"),
    Trait("Spill", 26, "SI_SPILL_V32_SAVE"),
    Trait("LDSDIR", 28, "LDS_DIRECT_LOAD"),
    Trait("VINTERP", 29, "V_INTERP_P10_F32_inreg"),
    Trait("VM_CNT", 32, "GLOBAL_LOAD_DWORD"),
    Trait("EXP_CNT", 33, "EXP"),
    Trait("LGKM_CNT", 34, "DS_READ_B32"),
    Trait("WQM", 35, "IMAGE_SAMPLE_V1_V1"),
    Trait("DisableWQM", 36, "IMAGE_STORE_V1_V1"),
    Trait("Gather4", 37, "IMAGE_GATHER4_V4_V1"),
    Trait("SCALAR_STORE", 39, "S_STORE_DWORD_IMM"),
    Trait("VOP3_OPSEL", 42, "V_MAD_U32_U16_e64"),
    Trait("maybeAtomic", 43, "GLOBAL_ATOMIC_ADD"),
    Trait("FPClamp", 45, "V_ADD_F32_e64"),
    Trait("IntClamp", 46, "V_ADD_U32_e64"),
    Trait("ClampLo", 47, "V_PK_ADD_F16"),
    Trait("ClampHi", 48, "V_PK_ADD_F16"),
    Trait("IsPacked", 49, "V_PK_ADD_F16"),
    Trait("D16Buf", 50, "BUFFER_LOAD_FORMAT_D16_X_OFFEN"),
    Trait("FlatGlobal", 51, "GLOBAL_LOAD_DWORD"),
    Trait("FPDPRounding", 52, "V_ADD_F64_e64"),
    Trait("FPAtomic", 53, "GLOBAL_ATOMIC_ADD_F32"),
    Trait("IsMAI", 54, "V_MFMA_F32_4X4X1F32_e64"),
    Trait("IsDOT", 55, "V_DOT2_F32_F16"),
    Trait("FlatScratch", 56, "SCRATCH_LOAD_DWORD"),
    Trait("IsAtomicNoRet", 57, "GLOBAL_ATOMIC_ADD"),
    Trait("IsAtomicRet", 58, "GLOBAL_ATOMIC_ADD_RTN"),
    Trait("IsWMMA", 59, "V_WMMA_F32_16X16X16_F16_twoaddr_w32"),
    Trait("TiedSourceNotRead", 60, "DS_READ_U16_D16"),
    Trait("IsNeverUniform", 61, "V_WRITELANE_B32"),
    Trait("GWS", 62, "DS_GWS_INIT"),
    Trait("IsSWMMAC", 63, "V_SWMMAC_F32_16X16X32_F16_w32_twoaddr"),
)

X86_TRAITS = (
    Trait("LOCK", 25, "LOCK_ADD32mr"),
    Trait("PackedSingle", 27, "ANDPSrr", value=1, width=2),
    Trait("PackedDouble", 27, "ANDPDrr", value=2, width=2),
    Trait("PackedInt", 27, "PANDrr", value=3, width=2),
    Trait("VEX", 29, "VANDPSrr", value=1, width=2),
    Trait("XOP", 29, "VPCMOVrrr", value=2, width=2),
    Trait("EVEX", 29, "VANDPSZrr", value=3, width=2),
)

HEXAGON_TRAITS = (
    Trait("Solo", 7, "Y2_isync"),
    Trait("Predicated", 10, "A2_paddt"),
    Trait("PredicatedFalse", 11, "A2_paddf"),
    Trait("PredicatedNew", 12, "A2_paddtnew"),
    Trait("NewValue", 14, "S2_storerinew_io"),
    Trait("Extendable", 23, "A2_addi"),
    Trait("Extended", 24, "L4_loadri_ap"),
)

AMDGPU = BackEnd("amdgpu", "amdgcn--", "gfx90a", ("wavefrontsize32", "wavefrontsize64"), AMDGPU_TRAITS)
X86 = BackEnd("x86", "x86_64-linux-gnu", traits=X86_TRAITS)
HEXAGON = BackEnd("hexagon", "hexagon-linux-musl", "", ("hvx-length128b", "hvx-length64b"), HEXAGON_TRAITS)
AARCH64 = BackEnd("aarch64", "aarch64-linux-gnu")
RISCV = BackEnd("riscv", "riscv64-linux-gnu")
BACK_ENDS = (AMDGPU, X86, HEXAGON, AARCH64, RISCV)
