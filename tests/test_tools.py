"""The tools that the figures in docs/benchmarks.md come from must notice a wrong result."""

import sys

import pytest
import replace_pass
from support import needs

# Stands for mirtool. It spoils what `opt` writes, in the way that its first argument names.
SPOILER = """
import re, subprocess, sys
from pathlib import Path
_, fault, *words = sys.argv
if fault == "refuse":
    sys.exit("error: cannot")
subprocess.run([sys.executable, "-m", "mirtool", *words], check=True)
if fault == "swap" and words[0] == "opt":
    path = Path(words[-1])
    path.write_text(re.sub(r"= (V_|)XOR", r"= \\1OR", path.read_text()))
"""


@needs("clang-22", "llc-22", "ld.lld-22", "llvm-size-22", "qemu-riscv64")
@pytest.mark.parametrize(
    ("job", "target", "fault", "counts"),
    [
        ("tail-dup", "riscv64", "none", "1 | 0 | 0"),
        ("tail-dup", "riscv64", "swap", "1 | 1 | 0"),
        ("tail-dup", "riscv64", "refuse", "1 | 0 | 1"),
        ("fold", "gfx90a", "swap", "1 | 1 | 0"),
    ],
)
def test_replacing_a_pass_counts_each_fault(job, target, fault, counts, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(replace_pass, "MIRTOOL", (sys.executable, "-c", SPOILER, fault))
    monkeypatch.setattr(replace_pass, "LLVM_SECONDS", 60)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["replace_pass.py", job, f"--target={target}", "--count=1", "--seed=2"])
    assert replace_pass.main() == (fault != "none")
    printed = capsys.readouterr()
    assert f"| {target} | {counts} |" in printed.out
    assert ("miscompiled: it gives" in printed.err) == (fault == "swap")
