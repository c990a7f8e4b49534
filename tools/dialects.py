"""How each kind of MIR, and LLVM IR, spells the pieces that shapes.py puts together.

In a template, `;` separates instructions. `{a}` and `{b}` are the inputs, `{d}` is the result, `{to}` a block and `{n}`
a number. Any other field is a new register. The steps give each pass something to do.
"""

from typing import NamedTuple


class Dialect(NamedTuple):
    triple: str
    cpu: str
    features: str
    live_ins: str
    entry: str  # defines the arguments %0 and %1
    steps: tuple[str, ...]
    add: str
    copy: str
    phi: str  # empty after register allocation
    jump: str
    branch: str  # taken if a value equals {n}
    exit: str
    switch: str = ""  # goes by jump table {n}, of {width} entries; in IR, to the {cases}
    select: str = ""  # for a target that makes a branch of it
    # Divergent control flow, for a GPU. %3 is the empty mask.
    begin_if: str = ""
    end_if: str = ""
    mask_phi: str = ""
    repeat: str = ""

    @property
    def is_ir(self) -> bool:
        return not self.live_ins


_EXEC = "implicit $exec"
_MASKS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
_AMDGPU = Dialect(
    "amdgcn-amd-amdhsa",
    "gfx90a",
    "",
    live_ins="$vgpr0, $vgpr1, $sgpr4",
    entry="%0:vgpr_32 = COPY $vgpr0; %1:vgpr_32 = COPY $vgpr1; %2:sreg_32 = COPY $sgpr4; %3:sreg_64 = S_MOV_B64 0",
    steps=(
        f"%{{t}}:vgpr_32 = V_MOV_B32_e32 7, {_EXEC}; %{{u}}:vgpr_32 = V_XOR_B32_e64 %{{a}}, %{{t}}, {_EXEC};"
        f"%{{d}}:vgpr_32 = V_ADD_U32_e64 %{{u}}, %{{b}}, 0, {_EXEC}",
        f"%{{t}}:vgpr_32 = V_LSHRREV_B32_e64 1, %{{a}}, {_EXEC}; %{{u}}:vgpr_32 = V_LSHRREV_B32_e64 1, %{{a}}, {_EXEC};"
        f"%{{v}}:vgpr_32 = V_AND_B32_e32 2147483647, %{{u}}, {_EXEC};"
        f"%{{d}}:vgpr_32 = V_ADD3_U32_e64 %{{t}}, %{{v}}, %{{b}}, {_EXEC}",
        "%{t}:vreg_64_align2 = REG_SEQUENCE %{a}, %subreg.sub0, %{b}, %subreg.sub1; %{u}:vgpr_32 = COPY %{t}.sub0;"
        f"%{{unread}}:vgpr_32 = V_NOT_B32_e32 %{{u}}, {_EXEC};"
        f"%{{d}}:vgpr_32 = V_SUB_U32_e64 %{{u}}, %{{t}}.sub1, 0, {_EXEC}",
    ),
    add=f"%{{d}}:vgpr_32 = V_ADD_U32_e64 %{{a}}, %{{b}}, 0, {_EXEC}",
    copy="%{d}:vgpr_32 = COPY %{a}",
    phi="%{d}:vgpr_32 = PHI {inputs}",
    jump="S_BRANCH %bb.{to}",
    branch="S_CMP_EQ_U32 %2, {n}, implicit-def $scc; S_CBRANCH_SCC1 %bb.{to}, implicit $scc",
    exit="$vgpr0 = COPY %{a}; SI_RETURN implicit $vgpr0",
    begin_if=f"%{{t}}:sreg_64 = V_CMP_LT_U32_e64 %{{a}}, %1, {_EXEC};"
    f"%{{d}}:sreg_64 = SI_IF %{{t}}, %bb.{{to}}, {_MASKS}",
    end_if=f"SI_END_CF %{{a}}, {_MASKS}",
    mask_phi="%{d}:sreg_64 = PHI {inputs}",
    repeat=f"%{{t}}:sreg_64 = V_CMP_NE_U32_e64 %{{a}}, 61, {_EXEC};"
    f"%{{d}}:sreg_64 = SI_IF_BREAK %{{t}}, %{{b}}, implicit-def dead $scc; SI_LOOP %{{d}}, %bb.{{to}}, {_MASKS}",
)

_FLOAT = f"implicit $mode, {_EXEC}"
_AMDGPU_ALLOCATED = _AMDGPU._replace(
    cpu="gfx1100",
    entry="",
    steps=(
        f"$vgpr2 = V_MOV_B32_e32 1078530011, {_EXEC}; $vgpr3 = V_MUL_F32_e64 0, $vgpr0, 0, $vgpr2, 0, 0, {_FLOAT};"
        f"$vgpr4 = V_MUL_F32_e32 $vgpr1, $vgpr1, {_FLOAT}; $vgpr0 = V_ADD_F32_e32 $vgpr3, $vgpr4, {_FLOAT}",
        f"$vgpr2 = V_MOV_B32_e32 $vgpr0, {_EXEC}; $sgpr6 = V_CMP_LT_U32_e64 $vgpr2, $vgpr1, {_EXEC};"
        f"$vgpr0 = V_CNDMASK_B32_e64 0, $vgpr2, 0, $vgpr1, $sgpr6, {_EXEC}",
    ),
    add=f"$vgpr0 = V_FMAC_F32_e32 $vgpr1, $vgpr1, $vgpr0, {_FLOAT}",
    copy=f"$vgpr2 = V_MOV_B32_e32 $vgpr0, {_EXEC}",
    phi="",
    branch=_AMDGPU.branch.replace("%2", "$sgpr4"),
    exit="SI_RETURN implicit $vgpr0",
    begin_if="",
    end_if="",
    mask_phi="",
    repeat="",
)

_FLAGS = "implicit-def dead $eflags"
_X86 = Dialect(
    "x86_64-linux-gnu",
    "",
    "",
    live_ins="$edi, $esi",
    entry="%0:gr32 = COPY $edi; %1:gr32 = COPY $esi",
    steps=(
        f"%{{t}}:gr32 = MOV32ri 7; %{{u}}:gr32 = XOR32rr %{{a}}, %{{t}}, {_FLAGS};"
        f"%{{d}}:gr32 = ADD32rr %{{b}}, %{{u}}, {_FLAGS}",
        f"%{{t}}:gr32 = SHR32ri %{{a}}, 1, {_FLAGS}; %{{u}}:gr32 = SHR32ri %{{a}}, 1, {_FLAGS};"
        f"%{{v}}:gr32 = AND32ri %{{u}}, 2147483647, {_FLAGS}; %{{d}}:gr32 = ADD32rr %{{t}}, %{{v}}, {_FLAGS}",
        f"%{{t}}:gr32 = COPY %{{a}}; %{{unread}}:gr32 = NOT32r %{{t}}; %{{d}}:gr32 = SUB32rr %{{t}}, %{{b}}, {_FLAGS}",
    ),
    add=f"%{{d}}:gr32 = ADD32rr %{{a}}, %{{b}}, {_FLAGS}",
    copy="%{d}:gr32 = COPY %{a}",
    phi="%{d}:gr32 = PHI {inputs}",
    jump="JMP_1 %bb.{to}",
    branch="CMP32ri %{a}, {n}, implicit-def $eflags; JCC_1 %bb.{to}, 4, implicit $eflags",
    exit="$eax = COPY %{a}; RET 0, $eax",
    switch="%{t}:gr64_nosp = MOVSX64rr32 %{a}; JMP64m $noreg, 8, %{t}, %jump-table.{n}, $noreg",
)

_X86_ALLOCATED = _X86._replace(
    live_ins="$edi, $xmm0, $xmm1",
    entry="",
    steps=(
        "$xmm2 = MOVAPSrr $xmm0; $xmm2 = ANDPSrr $xmm2, $xmm1; $xmm0 = XORPSrr $xmm0, $xmm2",
        "$xmm2 = MOVAPDrr $xmm1; $xmm1 = MOVDQArr $xmm0; $xmm0 = PORrr $xmm0, $xmm2",
    ),
    add="$xmm0 = PADDDrr $xmm0, $xmm1",
    copy="$xmm1 = MOVAPSrr $xmm0",
    phi="",
    branch="CMP32ri $edi, {n}, implicit-def $eflags; JCC_1 %bb.{to}, 4, implicit $eflags",
    exit="$xmm0 = PADDDrr $xmm0, $xmm1; RET 0, $xmm0",
    switch="$rax = MOVSX64rr32 $edi; JMP64m $noreg, 8, $rax, %jump-table.{n}, $noreg",
)

_GENERIC_RISCV = Dialect(
    "riscv64",
    "",
    "+m",
    live_ins="$x10, $x11",
    entry="%4:_(s64) = COPY $x10; %5:_(s64) = COPY $x11; %0:_(s32) = G_TRUNC %4; %1:_(s32) = G_TRUNC %5",
    steps=(
        "%{t}:_(s32) = G_CONSTANT i32 8; %{u}:_(s32) = G_MUL %{a}, %{t}; %{v}:_(s32) = G_XOR %{u}, %{a};"
        "%{d}:_(s32) = G_ADD %{v}, %{b}",
        "%{t}:_(s8) = G_TRUNC %{a}; %{u}:_(s32) = G_ZEXT %{t}; %{v}:_(s32) = G_CONSTANT i32 255;"
        "%{w}:_(s32) = G_AND %{u}, %{v}; %{d}:_(s32) = G_SUB %{a}, %{w}",
        "%{t}:_(s64) = G_SEXT %{a}; %{u}:_(s32) = G_TRUNC %{t}; %{d}:_(s32) = G_XOR %{u}, %{b}",
    ),
    add="%{d}:_(s32) = G_ADD %{a}, %{b}",
    copy="%{d}:_(s32) = COPY %{a}",
    phi="%{d}:_(s32) = G_PHI {inputs}",
    jump="G_BR %bb.{to}",
    branch="%{t}:_(s32) = G_CONSTANT i32 {n}; %{u}:_(s1) = G_ICMP intpred(eq), %{a}, %{t}; G_BRCOND %{u}, %bb.{to}",
    exit="%{t}:_(s64) = G_ANYEXT %{a}; $x10 = COPY %{t}; PseudoRET implicit $x10",
    switch="%{v}:_(s32) = G_CONSTANT i32 {width}; %{w}:_(s32) = G_UREM %{a}, %{v}; %{u}:_(s64) = G_ZEXT %{w};"
    "%{t}:_(p0) = G_JUMP_TABLE %jump-table.{n}; G_BRJT %{t}, %jump-table.{n}, %{u}",
    select="%{t}:_(s1) = G_ICMP intpred(ult), %{a}, %1; %{d}:_(s32) = G_SELECT %{t}, %{a}, %0",
)

_GENERIC_AMDGPU = _GENERIC_RISCV._replace(
    triple=_AMDGPU.triple,
    cpu=_AMDGPU.cpu,
    features="",
    live_ins="$vgpr0, $vgpr1, $sgpr4",
    entry="%0:_(s32) = COPY $vgpr0; %1:_(s32) = COPY $vgpr1; %2:_(s32) = COPY $sgpr4",
    branch=_GENERIC_RISCV.branch.replace("%{a}", "%2"),
    exit=_AMDGPU.exit,
    switch="",
    select="",
)

_IR = Dialect(
    "riscv64",
    "",
    "+m",
    live_ins="",
    entry="",
    steps=(
        "%v{t} = mul i32 %v{a}, 8; %v{u} = xor i32 %v{t}, %v{a}; %v{d} = add i32 %v{u}, %v{b}",
        "%v{t} = getelementptr i32, ptr %p, i32 %v{a}; %v{d} = load i32, ptr %v{t}; store i32 %v{b}, ptr %v{t}",
        "%v{d} = call i32 @f0(i32 %v{a}, i32 %v{b}, ptr %p)",
    ),
    add="%v{d} = add i32 %v{a}, %v{b}",
    copy="%v{d} = freeze i32 %v{a}",
    phi="%v{d} = phi i32 {inputs}",
    jump="br label %bb.{to}",
    branch="%v{t} = icmp eq i32 %v{a}, {n}; br i1 %v{t}, label %bb.{to}, label %bb.{otherwise}",
    exit="ret i32 %v{a}",
    switch="switch i32 %v{a}, label %bb.{to} [ {cases} ]",
)

DIALECTS = {
    "amdgpu": _AMDGPU,
    "amdgpu-allocated": _AMDGPU_ALLOCATED,
    "x86": _X86,
    "x86-allocated": _X86_ALLOCATED,
    "generic-riscv": _GENERIC_RISCV,
    "generic-amdgpu": _GENERIC_AMDGPU,
    "ir": _IR,
}
