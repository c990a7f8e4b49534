"""RISC-V 64."""

from mirtool.target import Target

TARGET = Target("riscv", llvm_names={"riscv-prelegalizer-combiner": "combine"})
