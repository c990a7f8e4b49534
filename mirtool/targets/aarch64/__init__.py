"""AArch64."""

from mirtool.target import Target

TARGET = Target("aarch64")
