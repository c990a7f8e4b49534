"""Triton's dumps, and the steps of docs/triton.md against Triton itself."""

import gzip
import importlib.util
import shutil

import pytest
from support import ROOT, SHARED, cli, function_text, llc, needs_llc, needs_shared, optimize, parse_function
from test_docs import Command, fences, first_failure, shell_commands

import mirtool

[DUMP] = (ROOT / "examples" / "triton").glob("*.txt")
WAVE32 = function_text("""
    bb.0:
      liveins: $vgpr0, $sgpr0
      $vcc_hi = COPY $sgpr0
      V_CMP_EQ_U32_e32 0, $vgpr0, implicit-def $vcc_lo, implicit $exec
      $vgpr0 = V_CNDMASK_B32_e32 1, $vgpr0, implicit $vcc_lo, implicit $exec  ; not implicit $vcc_lo
      S_NOP 0, implicit $vcc_lo
      S_CBRANCH_VCCNZ %bb.1, implicit killed $vcc_lo
    bb.1:
      liveins: $vgpr0, $vcc_hi
      $sgpr0 = COPY $vcc_hi
      SI_RETURN implicit $vgpr0, implicit $sgpr0
""")
GFX1100 = ("--mtriple=amdgcn-amd-amdhsa", "--mcpu=gfx1100")
LOAD = "BUFFER_LOAD_DWORDX4_LDS_OFFEN {}, undef %r:sgpr_128, 0, 0, 0, 0, 1, implicit $exec, implicit $m0"
each_rewrite = pytest.mark.parametrize("command", [["fmt"], ["opt", "--passes=dce"]], ids=" ".join)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")
@pytest.mark.parametrize("gpu", ["gfx942", "gfx1100"])
def test_the_manual_works_with_triton(gpu, tmp_path):
    page = (ROOT / "docs" / "triton.md").read_text()
    commands = [command for command in shell_commands(page) if not command.text.startswith("cp ")]
    commands += [Command(fence.map[0], fence.content.replace("gfx942", gpu)) for fence in fences(page, "text")]
    shutil.copytree(ROOT / "examples" / "triton", tmp_path / "examples" / "triton")
    assert first_failure(sorted(commands), tmp_path) == ""
    assert "v_bfe_i32" not in (tmp_path / "before.s").read_text()
    assert "v_bfe_i32" in (tmp_path / "after.s").read_text()
    [dump] = (tmp_path / "dump").iterdir()
    assert ("implicit killed $vcc_lo" in dump.read_text()) == (gpu == "gfx1100")


@needs_shared
@pytest.mark.parametrize("name", ["matmul-gfx950", "softmax-gfx1100"])
def test_a_dump_verifies_with_no_flags(name):
    text = gzip.decompress((SHARED / "triton" / f"{name}.txt.gz").read_bytes())
    result = cli("verify", "--strict", input=text)
    assert (result.exit_code, result.stderr) == (0, "")


@each_rewrite
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_rewrite_drops_the_dag_even_if_it_changes_nothing_else(command, line_end):
    text = DUMP.read_text().replace("\n", line_end)
    written = cli(*command, input=text.encode()).stdout_bytes.decode()
    assert written == text[: text.index(f"---{line_end}=====")]


@pytest.mark.parametrize("text", [DUMP.read_text(), WAVE32], ids=["dag", "vcc"])
def test_a_copy_is_not_repaired(text):
    assert cli("opt", *GFX1100, input=text).stdout == text


def test_an_edit_from_python_drops_the_dag():
    file = mirtool.parse(DUMP.read_text())
    [function] = file.functions
    assert str(file) == DUMP.read_text()
    next(inst for inst in function.instructions() if inst.opcode == "GLOBAL_STORE_DWORD").erase()
    assert "DAG" not in str(file)


@each_rewrite
def test_vcc_is_widened_only_where_the_opcode_needs_it(command):
    comment = "# CHECK: S_CBRANCH_VCCNZ %bb.1, implicit $vcc_lo\n"
    written = cli(*command, *GFX1100, input=WAVE32.replace("body:", comment + "body:")).stdout
    assert "implicit-def $vcc, " in written
    assert "implicit $vcc, implicit $exec" in written
    assert "implicit killed $vcc\n" in written
    assert all(kept in written for kept in (comment, "; not implicit $vcc_lo", "S_NOP 0, implicit $vcc_lo"))


def test_a_widened_operand_still_leaves_vcc_hi_alone():
    once = optimize(WAVE32, "dce", cpu="gfx1100")
    assert "$vcc_hi = COPY $sgpr0" in once
    assert optimize(once, "dce", cpu="gfx1100") == once
    wide = parse_function(once, cpu="gfx1100", features="+wavefrontsize64")
    assert "$vcc_hi = COPY $sgpr0" not in optimize(once, "dce", cpu="gfx1100", features="+wavefrontsize64")
    assert any(use.name == "$vcc" for inst in wide.instructions() for use in inst.uses)


@needs_llc
@each_rewrite
def test_llc_reads_its_own_wave32_output_after_a_rewrite(command):
    printed = llc(optimize(WAVE32, "dce", cpu="gfx1100"), cpu="gfx1100")
    with pytest.raises(AssertionError, match="missing implicit register operand"):
        llc(printed, cpu="gfx1100")
    assert llc(cli(*command, *GFX1100, input=printed).stdout, cpu="gfx1100").count("$vcc_lo") == printed.count(
        "$vcc_lo"
    )


def verified(line, triple="amdgpu9.50-amd-amdhsa"):
    text = function_text(["$m0 = S_MOV_B32 0", line, "S_ENDPGM 0"])
    return cli("verify", "--strict", f"--mtriple={triple}", "--mcpu=gfx950", input=text)


@pytest.mark.parametrize(
    "line",
    [
        "ASYNCMARK",
        "WAIT_ASYNCMARK 1",
        LOAD.format("undef %v:vgpr_32"),
        "GLOBAL_LOAD_LDS_DWORDX4 undef %v:vreg_64_align2, 0, 0, 1, implicit $exec, implicit $m0",
    ],
)
def test_a_described_newer_instruction_is_right_only_in_a_newer_file(line):
    assert (verified(line).exit_code, verified(line).stderr) == (0, "")
    assert verified(line, "amdgcn-amd-amdhsa").exit_code == 1
    assert line in optimize(function_text([line, "S_ENDPGM 0"]), "dce", triple="amdgpu9.50-amd-amdhsa")


@pytest.mark.parametrize(
    "line",
    [
        "WAIT_ASYNCMARK",
        "WAIT_ASYNCMARK $m0",
        LOAD.format("undef %v:sreg_32"),
        LOAD.format("undef %v:vgpr_32").removesuffix(", implicit $m0"),
        "S_MOV_B32 1, 2",
    ],
)
def test_a_fault_in_a_newer_file_is_found(line):
    assert verified(line).exit_code == 1


@pytest.mark.parametrize("line", ["S_NEW_THING 1", "%x:sreg_32 = S_MOV_B32 1, 2", "S_NOP", "%x:sreg_new = S_MOV_B32 1"])
def test_whatever_else_is_newer_is_unchecked(line):
    assert verified(line).exit_code == 3
    assert verified(line, "amdgcn-amd-amdhsa").exit_code == 1
