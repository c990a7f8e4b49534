"""`import mirtool`: the public names, files, matching and replacing."""

import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from cli_support import FOLDED, foldable
from support import AMDGPU, ROOT, body, cli, function_text, llc, needs_llc

import mirtool
from mirtool import Imm, MirError, Reg, match, replace

GPU = {"triple": AMDGPU, "cpu": "gfx90a"}
START = [
    "liveins: $vgpr0, $vgpr1, $sgpr0",
    "%0:vgpr_32 = COPY $vgpr0",
    "%1:vgpr_32 = COPY $vgpr1",
    "%9:sreg_32 = COPY $sgpr0",
]
SHIFT = "%2:vgpr_32 = V_LSHLREV_B32_e64 3, %0, implicit $exec"
ADD = "%3:vgpr_32 = nuw V_ADD_U32_e64 %2, killed %1, 0, implicit $exec"
END = ["$vgpr0 = COPY %3", "SI_RETURN implicit $vgpr0"]
TREE = ("V_ADD_U32_e64", ("V_LSHLREV_B32_e64", 3, "x"), "y", "_")


def parsed(*lines):
    file = mirtool.parse(function_text([*START, *lines]), **GPU)
    return file, file.function("f").registers.definition("%3")


def test_the_reference_lists_exactly_what_is_public():
    reference = (ROOT / "docs" / "python-api.md").read_text().partition("## Reference")[2]
    file, inst = parsed(SHIFT, ADD)
    samples = {"MirFile": file, "Result": file.run(), "Function": inst.block.function, "Block": inst.block}
    samples |= {"Instruction": inst, "MirError": MirError(""), "Match": match(inst, *TREE), "Imm": Imm(1)}
    samples |= {"Pass": Widen(), "LaunchFault": mirtool.LaunchFault("trap", "", 1)}
    samples |= {"Machine": inst.block.function.machine}
    for name in mirtool.__all__:
        assert getattr(mirtool, name) is not None and re.search(rf"`{name}\b", reference)
    members = re.findall(r"`([A-Z]\w+)\.([\w.]+)", reference)
    assert len(members) > 70
    for owner, path in members:
        value = samples.get(owner) or getattr(mirtool, owner)
        for member in path.split("."):
            value = getattr(value, member)
    assert [name for name in dir(mirtool) if name[0] != "_"] == sorted(mirtool.__all__)
    assert mirtool.api.__all__ == mirtool.__all__


def test_verify_sees_edits_and_goes_on_past_a_syntax_error():
    file, inst = parsed(SHIFT, ADD)
    assert file.verify() == []
    inst.set_operand(1, mirtool.Reg("%2", sub="sub7"))
    [problem, *_] = file.verify()
    assert "sub7" in str(file).splitlines()[problem.line - 1]
    broken = function_text(["= ="]).replace("name: f", "name: g")
    assert len(mirtool.parse(broken + str(file), **GPU).verify()) == 1 + len(file.verify())


def test_verify_gives_warnings_only_if_strict():
    file, _ = parsed(SHIFT.replace("%2", "dead %2", 1), ADD)
    assert file.verify() == [] and file.verify(strict=True)


def test_the_modules_that_the_manual_of_0_1_0_showed_still_serve():
    from mirtool.checks.verifier import verify
    from mirtool.machine import Machine, select_machine
    from mirtool.pipeline.files import select_tasks
    from mirtool.syntax import read_function, read_module
    from mirtool.targets.selection import TargetFlags

    assert (Machine, select_machine) == (mirtool.Machine, mirtool.select_machine)
    module = read_module((ROOT / "examples" / "saxpy-gfx90a.mir").read_text())
    [task] = select_tasks(module, TargetFlags())
    assert verify(read_function(*task), module.embedded, strict=True) == []


def test_the_command_line_pays_for_neither_the_api_nor_plugins():
    code = "import sys, mirtool.cli.opt as opt; opt.parse_passes('fold', opt.load_passes(())); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"mirtool.api", "mirtool.pipeline.plugins", "importlib.metadata"} & set(imported)


def test_odd_bytes_come_back():
    data = b"\xef\xbb\xbf# caf\xe9\r\n" + foldable().replace("\n", "\r\n").encode()
    file = mirtool.parse(data)
    assert [function.name for function in file.functions] == ["f"]
    assert bytes(file) == data


def test_a_run_sees_edits_and_leaves_its_input_alone():
    file = mirtool.parse(foldable(constant=5), **GPU)
    file.function("f").registers.definition("%1").set_operand(1, Imm(63))
    result = file.run("fold", verify_each=True)
    assert FOLDED in str(result.file) and str(file) == foldable()
    assert {name for name, _ in result.counts} == {"fold"}


@dataclass(frozen=True)
class Widen(mirtool.Pass):
    name = "widen"
    mask: int = 127

    def run(self, function, log):
        function.registers.definition("%1").set_operand(1, Imm(self.mask))


def test_instances_run_and_are_checked():
    file = mirtool.parse(foldable(constant=1), **GPU)
    assert FOLDED in str(file.run(Widen(mask=63), "fold").file)
    with pytest.raises(MirError, match="widen changed the meaning of 'f'"):
        file.run(Widen(), equiv=True)
    with pytest.raises(TypeError, match="instance"):
        file.run(Widen)
    with pytest.raises(MirError, match="no function is named 'g'"):
        file.function("g")


def test_a_tree_matches_and_captures_lose_their_kill_flags():
    _, add = parsed(SHIFT, ADD)
    found = match(add, *TREE)
    assert (found["x"], found["y"]) == (Reg("%0"), Reg("%1"))
    assert [inst.opcode for inst in found.instructions] == ["V_ADD_U32_e64", "V_LSHLREV_B32_e64"]
    assert match(add, "V_ADD_U32_e64", "_", "_", 0)
    assert not match(add, "V_ADD_U32_e64", "x", "x", 0)
    with pytest.raises(ValueError, match="has 3 inputs"):
        match(add, "V_ADD_U32_e64", "x", "y")


@pytest.mark.parametrize(
    "lines",
    [
        [SHIFT.replace(" 3,", " 4,"), ADD],
        [SHIFT.replace("%0", "$vgpr0"), ADD],
        [SHIFT, "%0:vgpr_32 = COPY %1", ADD],
        [SHIFT, "%2:vgpr_32 = COPY %1", ADD],
        [SHIFT, ADD.replace("%2", "undef %2")],
        [SHIFT, ADD.replace("%2", "%2.lo16")],
        [SHIFT, ADD.replace(", 0,", ",")],
        [SHIFT, "bb.1:", ADD],
    ],
)
def test_what_must_not_match(lines):
    assert match(parsed(*lines)[1], *TREE) is None


def test_replace_keeps_comments_and_liveness_but_not_flags():
    file, add = parsed(SHIFT, f"{ADD}, implicit %9 ; why")
    replace(add, "V_OR_B32_e64", 1, "%1")
    assert body(str(file))[-1] == "%3:vgpr_32 = V_OR_B32_e64 1, %1, implicit $exec, implicit %9 ; why"


@pytest.mark.parametrize(
    ("line", "new", "message"),
    [
        ("S_MOV_B32 1", ("S_MOV_B33", 1), "did you mean"),
        ("S_MOV_B32 1", ("S_MOV_B32", 1, 2), "do not fit"),
        ("S_MOV_B32 1", ("S_NOP", 0), "0 results"),
        ("S_MOV_B32 1", ("S_NOT_B32", -2), r"overwrite \$scc"),
        ("S_NOT_B32 1, implicit-def $scc", ("S_MOV_B32", -2), r"does not write \$scc"),
        ("PRIVATE 1", ("S_MOV_B32", 1), "opaque"),
    ],
)
def test_replace_refuses_and_changes_nothing(line, new, message):
    file, inst = parsed(f"%3:sreg_32 = {line}")
    before = str(file)
    with pytest.raises(MirError, match=message):
        replace(inst, *new)
    assert str(file) == before


def test_a_dead_implicit_definition_may_stay_or_go():
    _, inst = parsed("%3:sreg_32 = S_NOT_B32 1, implicit-def dead $scc")
    replace(inst, "S_OR_B32", -2, 0)
    assert mirtool.format_instruction(inst).endswith("S_OR_B32 -2, 0, implicit-def dead $scc")
    replace(inst, "S_MOV_B32", -2)
    assert mirtool.format_instruction(inst).endswith("S_MOV_B32 -2")


def shift_add(*lines):
    flags = ["--mcpu=gfx90a", "--load", ROOT / "examples" / "shift_add.py", "--verify-each", "--equiv"]
    result = cli("opt", *flags, "--passes=shift-add,dce", input=function_text([*START, *lines, *END]))
    assert result.exit_code == 0 and "unchecked" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("lines", "fires"),
    [
        ([SHIFT, ADD], True),
        ([SHIFT.replace(" 3,", " %9,"), ADD.replace("%2, killed %1", "%1, %2")], True),
        ([SHIFT.replace(" 3,", " %9,"), ADD.replace("killed %1", "$sgpr0")], False),
        ([SHIFT, ADD.replace(", 0,", ", 1,")], False),
        ([SHIFT, ADD, "$vgpr1 = COPY %2"], False),
    ],
)
def test_the_peephole_example(lines, fires):
    assert ("V_LSHL_ADD_U32" in shift_add(*lines)) == fires


@needs_llc
def test_llc_accepts_the_peephole_example():
    assert "V_LSHL_ADD_U32" in llc(shift_add(SHIFT, ADD), **GPU)


def test_the_query_example():
    command = [sys.executable, "loads.py", "saxpy-gfx90a.mir"]
    lines = subprocess.run(command, cwd=ROOT / "examples", capture_output=True, text=True, check=True).stdout
    assert lines.count("saxpy: GLOBAL_LOAD_DWORD -> V_FMAC_F32_e64") == 2 and "SI_END_CF" not in lines
