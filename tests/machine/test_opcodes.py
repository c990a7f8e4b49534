import re
import shutil
import subprocess

import pytest

from mirtool.machine import select_machine, unknown_opcode

ASSEMBLY = {
    "V_FMAC_F32_e32": "v_fmac_f32_e32 v0, v1, v2",
    "V_MAC_F32_e32": "v_mac_f32_e32 v0, v1, v2",
    "V_MADAK_F32": "v_madak_f32 v0, v1, v2, 0x1234",
    "V_FMAAK_F32": "v_fmaak_f32 v0, v1, v2, 0x1234",
    "V_LSHL_B32_e32": "v_lshl_b32_e32 v0, v1, v2",
    "V_MOV_B64_e32": "v_mov_b64_e32 v[0:1], v[2:3]",
    "V_XNOR_B32_e32": "v_xnor_b32_e32 v0, v1, v2",
    "V_CEIL_F64_e32": "v_ceil_f64_e32 v[0:1], v[2:3]",
    "V_ADD_F32_sdwa": "v_add_f32_sdwa v0, v1, v2",
    "V_PK_ADD_F32": "v_pk_add_f32 v[0:1], v[2:3], v[4:5]",
    "S_ADD_F32": "s_add_f32 s0, s1, s2",
    "S_AND_SAVEEXEC_B32": "s_and_saveexec_b32 s0, s1",
}


def gpu(name):
    return select_machine("amdgcn--", name)


def test_operands_are_named_typed_and_tied():
    opcode = gpu("gfx90a").opcode("V_FMAC_F32_e64")
    source, addend = opcode.operands[opcode.index["src0"]], opcode.operands[opcode.index["src2"]]
    assert (source.register_class, source.kind, source.tied_to) == ("vs_32", "reg_imm_fp32", None)
    assert addend.tied_to == opcode.index["vdst"]
    assert opcode.implicit_uses == ("$mode", "$exec")
    assert {"VALU", "VOP3"} <= opcode.traits
    assert "SALU" not in opcode.traits


def test_generic_operands_have_type_indices():
    assert [spec.type_index for spec in select_machine("").opcode("G_SHL").operands] == [0, 0, 1]


@pytest.mark.parametrize(("cpu", "expected"), [("gfx900", "vreg_64"), ("gfx90a", "vreg_64_align2")])
def test_operand_classes_follow_the_gpu(cpu, expected):
    assert gpu(cpu).opcode("V_ADD_F64_e64").operands[0].register_class == expected


@pytest.mark.parametrize(
    ("cpu", "name", "commuted"),
    [
        ("gfx900", "V_ADD_F32_e64", "V_ADD_F32_e64"),
        ("gfx900", "V_SUB_F32_e32", "V_SUBREV_F32_e32"),
        ("gfx900", "S_CMP_LT_I32", "S_CMP_GT_I32"),
        ("gfx600", "V_LSHLREV_B32_e32", "V_LSHL_B32_e32"),
        ("gfx900", "V_LSHLREV_B32_e32", None),
        ("gfx900", "S_SUB_I32", None),
        ("gfx900", "V_SUB_F32_dpp", None),
        ("gfx900", "V_SUB_F32_e32_vi", None),
        ("gfx90a", "V_PK_MOV_B32", None),
    ],
)
def test_commuted_opcodes(cpu, name, commuted):
    assert gpu(cpu).opcode(name).related.get("commuted") == commuted


def test_no_subtraction_or_ordering_is_its_own_commuted_form():
    machine = gpu("gfx1100")
    ordered = re.compile(r"[SV]_(PK_)?(SUB|\w+REV_|CMPX?_N?(LT|LE|GT|GE|CLASS)_)")
    names = [name for name in machine.opcode_names() if ordered.match(name)]
    assert len(names) > 1000
    assert [name for name in names if machine.opcode(name).related.get("commuted") == name] == []


def test_gpus_with_one_encoding_differ_in_what_they_have():
    assert gpu("gfx906").supports("V_FMAC_F32_e32")
    assert not gpu("gfx900").supports("V_FMAC_F32_e32")


@pytest.mark.skipif(not shutil.which("llvm-mc-22"), reason="needs llvm-mc-22")
@pytest.mark.parametrize(
    "cpu", ["gfx600", "gfx700", "gfx803", "gfx900", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1150", "gfx1250"]
)
def test_support_agrees_with_the_assembler(cpu):
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={cpu}"]
    errors = subprocess.run(command, input="\n".join(ASSEMBLY.values()), capture_output=True, text=True).stderr
    refused = {list(ASSEMBLY)[int(line) - 1] for line in re.findall(r":(\d+):\d+: error", errors)}
    assert {name for name in ASSEMBLY if not gpu(cpu).supports(name)} == refused


def test_opaque_opcodes_may_do_anything_but_keep_their_control_flow():
    branch = gpu("gfx900").opcode("S_BRANCH").as_opaque()
    assert (branch.is_branch, branch.is_terminator, branch.index) == (True, True, {})
    for opcode in (branch, unknown_opcode("NEW")):
        assert (opcode.is_opaque, opcode.may_load, opcode.may_store, opcode.has_side_effects) == (True,) * 4
