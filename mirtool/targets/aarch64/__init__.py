"""AArch64."""

from mirtool.target import Target

TARGET = Target("aarch64", llvm_names={"aarch64-prelegalizer-combiner": "combine"})
