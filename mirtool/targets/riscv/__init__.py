"""RISC-V 64."""

from mirtool.target import Target

TARGET = Target("riscv", example="--mtriple=riscv64", llvm_names={"riscv-prelegalizer-combiner": "combine"})
