"""RISC-V 64."""

from mirtool.target import Target

TARGET = Target(
    "riscv",
    example="--mtriple=riscv64",
    llvm_names={"riscv-prelegalizer-combiner": "combine"},
    static_jump_tables="custom32",
    fused_floats={16: "zfh", 32: "f", 64: "d"},
)
