"""clang's output goes through the whole back end, and must print what it prints when llc compiles it."""

import subprocess
from pathlib import Path

import pytest
from support import cli, needs

CHAIN = "translate,combine,legalize,regbank-select,select,phi-elim,two-address,regalloc-fast"
CLANG = ("clang-22", "--target=riscv64-linux-gnu")
LLC = ("llc-22", "-mattr=+m,+a,+f,+d,+c", "-relocation-model=pic", "-O0", "-filetype=obj")


def sh(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def output_of(code, *flags):
    sh(*LLC, *flags, code, "-o", f"{code}.o")
    sh(*CLANG, "-fuse-ld=lld", "-static", f"{code}.o", "-o", f"{code}.exe")
    return sh("qemu-riscv64", f"{code}.exe")


@needs("clang-22", "llc-22", "ld.lld-22", "qemu-riscv64")
def test_a_program_with_many_constructs(tmp_path):
    if not Path(sh(*CLANG, "-print-file-name=libc.a").strip()).is_absolute():
        pytest.skip("needs the C library for RISC-V")
    source, ir, mir = Path(__file__).with_name("constructs.c"), tmp_path / "p.ll", tmp_path / "p.mir"
    sh(*CLANG, "-w", "-O2", "-g", "-fPIC", "-S", "-emit-llvm", source, "-o", ir)
    done = cli("opt", ir, f"--passes={CHAIN}", "-o", mir)
    assert done.exit_code == 0, done.stderr
    expected = output_of(ir)
    assert expected.count("\n") == source.read_text().count("\nTEST(")
    assert output_of(mir, "-start-before=prologepilog", "-verify-machineinstrs") == expected
