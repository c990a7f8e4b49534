"""What only AMDGPU's table has: operand names and kinds, related opcodes, and the GPUs that have each opcode.

LLVM's libraries give operand names and kinds as bare numbers. Their meaning is read off witnesses: opcodes whose
operands the ISA manuals and llc's output make plain.
"""

import re
import subprocess
from collections.abc import Iterable
from typing import Any

from back_ends import AMDGPU
from dumper import Dumper
from records import Records

NAME_WITNESSES = {
    "V_FMA_F32_e64": "vdst src0_modifiers src0 src1_modifiers src1 src2_modifiers src2 clamp omod",
    "V_PK_ADD_F16": "vdst src0_modifiers src0 src1_modifiers src1 clamp op_sel op_sel_hi neg_lo neg_hi",
    "V_ADD_U32_sdwa": "vdst src0_modifiers src0 src1_modifiers src1 clamp dst_sel dst_unused src0_sel src1_sel",
    "V_MOV_B32_dpp": "vdst old src0 dpp_ctrl row_mask bank_mask bound_ctrl",
    "V_FMAAK_F32": "vdst src0 src1 imm",
    "V_BITOP3_B32_e64": "vdst src0 src1 src2 bitop3",
    "V_MFMA_F32_4X4X1F32_e64": "vdst src0 src1 src2 cbsz abid blgp",
    "S_MOVK_I32": "sdst simm16",
    "S_BITSET0_B32": "sdst src0 sdst_in",
    "S_LOAD_DWORD_SGPR_IMM": "sdst sbase soffset offset cpol",
    "BUFFER_LOAD_DWORD_OFFEN": "vdata vaddr srsrc soffset offset cpol swz",
    "BUFFER_ATOMIC_ADD_OFFEN_RTN": "vdata vdata_in vaddr srsrc soffset offset cpol",
    "TBUFFER_LOAD_FORMAT_X_OFFEN": "vdata vaddr srsrc soffset offset format cpol swz",
    "GLOBAL_LOAD_DWORD_SADDR": "vdst saddr vaddr offset cpol",
    "DS_WRITE2_B32": "addr data0 data1 offset0 offset1 gds",
    "DS_READ_I8_D16": "vdst addr offset gds vdst_in",
    "EXP": "tgt src0 src1 src2 src3 vm compr en",
    "IMAGE_SAMPLE_V1_V1": "vdata vaddr srsrc ssamp dmask unorm cpol r128 tfe lwe da d16",
    "IMAGE_LOAD_V1_V2_nsa_gfx10": "vdata vaddr0 vaddr1 srsrc dmask dim unorm cpol r128 a16 tfe lwe d16",
    "IMAGE_SAMPLE_D_V1_V4_gfx12": (
        "vdata vaddr0 vaddr1 vaddr2 vaddr3 rsrc samp dmask dim unorm cpol r128 a16 tfe lwe d16"
    ),
}

# "reg_imm" takes a register, an inline constant or a literal; "reg_inline" no literal; "kimm" only a literal.
KIND_WITNESSES = {
    "reg_imm_int16": ("V_ADD_U16_e32", 1),
    "reg_imm_int32": ("S_MOV_B32", 1),
    "reg_imm_int64": ("S_MOV_B64", 1),
    "reg_imm_bf16": ("V_COS_BF16_e32", 1),
    "reg_imm_fp16": ("V_ADD_F16_e32", 1),
    "reg_imm_fp32": ("V_ADD_F32_e32", 1),
    "reg_imm_fp64": ("V_ADD_F64_e64", 2),
    "reg_imm_v2int16": ("V_PK_ADD_U16", 2),
    "reg_imm_v2int32": ("V_PERM_PK16_B4_U4_e64", 3),
    "reg_imm_v2bf16": ("V_DOT2_F32_BF16", 2),
    "reg_imm_v2fp16": ("V_PK_ADD_F16", 2),
    "reg_imm_v2fp16_splat": ("V_PK_FMAC_F16_e32", 1),
    "reg_imm_noinline_v2fp16": ("V_CVT_PK_FP8_F16_gfx1250_e64", 2),
    "reg_imm_v2fp32": ("V_PK_ADD_F32", 2),
    "reg_inline_c_int16": ("V_ADD_U16_sdwa", 2),
    "reg_inline_c_int32": ("V_ADD_U32_sdwa", 2),
    "reg_inline_c_int64": ("S_CBRANCH_G_FORK", 0),
    "reg_inline_c_bf16": ("V_DOT2_BF16_BF16_e64_dpp", 7),
    "reg_inline_c_fp16": ("V_ADD_F16_sdwa", 2),
    "reg_inline_c_fp32": ("V_ADD_F32_sdwa", 2),
    "reg_inline_c_fp64": ("V_ADD_F64_e64_dpp", 5),
    "reg_inline_c_v2bf16": ("V_DOT2C_F32_BF16_e64_dpp", 5),
    "reg_inline_c_v2fp16": ("V_DOT2C_F32_F16_e64_dpp", 5),
    "reg_inline_c_av64_pseudo": ("AV_MOV_B64_IMM_PSEUDO", 1),
    "reg_inline_ac_int32": ("V_MFMA_I32_4X4X4I8_e64", 3),
    "reg_inline_ac_fp32": ("V_MFMA_F32_4X4X1F32_e64", 3),
    "reg_inline_ac_fp64": ("V_MFMA_F64_16X16X4F64_e64", 3),
    "inline_split_barrier_int32": ("S_BARRIER_SIGNAL_IMM", 0),
    "kimm16": ("V_FMAAK_F16", 3),
    "kimm32": ("V_FMAAK_F32", 3),
    "kimm64": ("V_FMAAK_F64", 3),
    "input_modifiers": ("V_ADD_F32_e64", 1),
    "sdwa_vopc_dst": ("V_CMP_EQ_F32_sdwa", 0),
}

FILE_WITNESSES = {"sgpr": "sgpr_32", "vgpr": "vgpr_32", "agpr": "agpr_32"}
# How many of these a function may use depends on the function, so none counts as always reserved.
GENERAL_REGISTER = re.compile(r"\$[sva]gpr\d")

WRONGLY_COMMUTABLE = {"V_PK_MOV_B32"}  # src0 gives the low half of the result and src1 the high half

OLDEST_DISASSEMBLED = "gfx803"
ASSEMBLER = "llvm-mc-22"
GENERIC_GPUS = {"": "gfx600", "generic": "gfx600", "generic-hsa": "gfx700"}  # the assembler needs a real one
UNSUPPORTED_ERROR = re.compile(r":(\d+):\d+: error: (?:instruction not supported|invalid instruction)")
LATER_ENCODING = re.compile(r"_(sdwa|dpp|vi$|gfx(8|9|1\d))")


def name_numbers(witnessed: Iterable[tuple[int, str]]) -> dict[int, str]:
    """The name of each number. Witnesses must agree, and no two numbers may share a name."""
    pairs = set(witnessed)
    names = dict(pairs)
    if len(names) != len(pairs) or len(set(names.values())) != len(pairs):
        raise SystemExit(f"the witnesses disagree: {sorted(pairs)}")
    return names


def operand_kinds(opcodes: dict[str, Any]) -> dict[int, str]:
    return name_numbers(
        (opcodes[opcode]["operands"][position][0], kind) for kind, (opcode, position) in KIND_WITNESSES.items()
    )


def class_files(classes: dict[str, Any]) -> dict[str, list[str]]:
    """Which register files each class draws on."""
    flags = {file: classes[witness]["target_flags"] for file, witness in FILE_WITNESSES.items()}
    shared = flags["sgpr"] & flags["vgpr"] & flags["agpr"]
    return {
        name: [file for file in flags if facts["target_flags"] & flags[file] & ~shared]
        for name, facts in classes.items()
    }


def annotate_opcodes(dumper: Dumper, opcodes: dict[str, Any], cpus: list[str]) -> None:
    """Adds `index`, `related` and `cpus`, a bit for each of `cpus`, to the facts of every opcode."""
    extras = dict(zip(opcodes, dumper.probe("amdgpu-opcodes", AMDGPU.triple, AMDGPU.cpu), strict=True))
    names = name_numbers(
        pair
        for opcode, operands in NAME_WITNESSES.items()
        for pair in zip(extras[opcode]["operand_names"], operands.split(), strict=True)
    )
    for name, facts in opcodes.items():
        numbers = extras[name]["operand_names"]
        facts["index"] = {names[number]: position for position, number in enumerate(numbers) if number in names}
        facts["related"] = _related(name, facts, extras[name]["related"])
        facts["cpus"] = 0
    for bit, cpu in enumerate(cpus):
        for facts, supported in zip(opcodes.values(), _support(dumper, cpu, opcodes), strict=True):
            facts["cpus"] |= supported << bit


def add_feature_losses(records: Records, dumper: Dumper, opcodes: dict[str, Any], cpus: list[str]) -> None:
    """Records what switching a feature costs each GPU.

    Each distinct set of lost opcodes becomes one more bit of `cpus`, which all the other opcodes have. GPUs with the
    same opcodes share the answer of the first of them. GFX6 and GFX7 cannot be asked, and take that of GFX8.
    """
    listed = list(opcodes.values())
    firsts: dict[tuple[int, ...], str] = {}
    bits: dict[tuple[int, ...], int] = {}
    for bit, cpu in enumerate(cpus):
        record: Any = records[f"cpu/{cpu}"]
        column = tuple(facts["cpus"] >> bit & 1 for facts in listed)
        asked = firsts.setdefault(column, cpu) if "gfx8-insts" in record["features"] else OLDEST_DISASSEMBLED
        losses = dumper.probe("amdgpu-losses", AMDGPU.triple, asked)
        record["switch_bits"] = {
            feature: bits.setdefault(tuple(lost), len(cpus) + len(bits)) for feature, lost in sorted(losses.items())
        }
    every_bit = sum(1 << bit for bit in bits.values())
    for facts in listed:
        facts["cpus"] |= every_bit
    for lost, bit in bits.items():
        for number in lost:
            listed[number]["cpus"] &= ~(1 << bit)


def _related(name: str, facts: dict[str, Any], related: dict[str, str]) -> dict[str, str]:
    commuted = related.pop("commuted", name)
    return {**related, "commuted": commuted} if _can_commute(name, facts) else related


def _can_commute(name: str, facts: dict[str, Any]) -> bool:
    """LLVM's flag alone claims too much: encoded opcodes lack their reversed twins, and DPP permutes only src0."""
    return (
        {"is_commutable", "is_pseudo"} <= set(facts["flags"])
        and {"src0", "src1"} <= facts["index"].keys()
        and "DPP" not in facts["traits"]
        and name not in WRONGLY_COMMUTABLE
    )


def _support(dumper: Dumper, cpu: str, names: Iterable[str]) -> list[bool]:
    """Whether the GPU has each opcode, in either of its wave sizes."""
    features = dumper.probe("subtarget", AMDGPU.triple, cpu)["features"]
    if "gfx8-insts" not in features:
        return _support_by_assembler(dumper, cpu, names)
    answers = [dumper.probe("amdgpu-support", AMDGPU.triple, cpu)]
    if "wavefrontsize32" in features:
        answers.append(dumper.probe("amdgpu-support", AMDGPU.triple, cpu, "+wavefrontsize64"))
    return ["1" in answer for answer in zip(*answers, strict=True)]


def _support_by_assembler(dumper: Dumper, cpu: str, names: Iterable[str]) -> list[bool]:
    """LLVM cannot disassemble GFX6 and GFX7, but its assembler says which mnemonics they lack."""
    mnemonics = dumper.probe("amdgpu-mnemonics", AMDGPU.triple, cpu)
    lines = sorted({mnemonic for mnemonic in mnemonics if mnemonic})
    command = [ASSEMBLER, f"-triple={AMDGPU.triple}", f"-mcpu={GENERIC_GPUS.get(cpu, cpu)}"]
    errors = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr
    lacking = {lines[int(line) - 1] for line in UNSUPPORTED_ERROR.findall(errors)}
    if not lacking:
        raise SystemExit(f"{ASSEMBLER} accepts every mnemonic on {cpu}:\n{errors[:1000]}")
    return [
        mnemonic is not None and mnemonic not in lacking and not (mnemonic and LATER_ENCODING.search(name))
        for name, mnemonic in zip(names, mnemonics, strict=True)
    ]
