"""`opt --verify-each` and `opt --equiv` name the first guilty pass, and then write nothing."""

import pytest
from cli_support import foldable
from support import cli, function_text

from mirtool.ir import Imm
from mirtool.passes.dce import Dce
from mirtool.passes.regalloc import RegallocFast, allocate

PASSES = ["--passes=fold,dce,phi-elim", "--mcpu=gfx90a"]


def sabotage(monkeypatch, change):
    def run(self, function, log):
        change(next(inst for inst in function.instructions() if inst.opcode == "V_AND_B32_e64"))

    monkeypatch.setattr(Dce, "run", run)


def test_sound_passes_are_confirmed():
    done = cli("opt", *PASSES, "--verify-each", "--equiv", input=foldable())
    assert done.exit_code == 0
    assert "V_AND_B32_e64 %0, 63" in done.stdout
    assert "fold: 1 proved" in done.stderr or "fold: 1 tested" in done.stderr
    assert "dce: 1 unchanged" in done.stderr


@pytest.mark.parametrize(
    ("flag", "constant", "message"),
    [("--equiv", 62, "dce changed the meaning of 'f'"), ("--verify-each", 1000, "after dce: ")],
)
def test_the_guilty_pass_is_named(monkeypatch, tmp_path, flag, constant, message):
    sabotage(monkeypatch, lambda inst: inst.set_operand(2, Imm(constant)))
    done = cli("opt", *PASSES, flag, "-o", tmp_path / "out.mir", input=foldable())
    assert done.exit_code == 1
    assert message in done.stderr
    assert not (tmp_path / "out.mir").exists()


def test_invalid_input_is_blamed_on_no_pass():
    done = cli("opt", *PASSES, "--verify-each", input=foldable().replace("%1:sreg_32", "%1:sreg_64"))
    assert (done.exit_code, done.stdout) == (1, "")
    assert "error: in the input: " in done.stderr


def test_a_wrong_allocation_fails_even_where_no_run_shows_it(monkeypatch):
    def swap_sources(self, function, log):
        allocate(function, log)
        inst = next(inst for inst in function.instructions() if inst.opcode == "AES64ES")
        inst.set_operand(2, inst.operands[1])

    code = """
        bb.0:
          liveins: $x10, $x11
          %0:gpr = COPY $x10
          %1:gpr = COPY $x11
          %2:gpr = AES64ES %0, %1
          $x10 = COPY %2
          PseudoRET implicit $x10
    """
    command = ["opt", "--passes=regalloc-fast", "--equiv", "--mtriple=riscv64", "--mattr=+zkne"]
    assert cli(*command, input=function_text(code)).exit_code == 0
    monkeypatch.setattr(RegallocFast, "run", swap_sources)
    done = cli(*command, input=function_text(code))
    assert (done.exit_code, done.stdout) == (1, "")
    assert "regalloc-fast changed the meaning of 'f'" in done.stderr
