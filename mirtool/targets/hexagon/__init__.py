"""Hexagon."""

from mirtool.target import Target

TARGET = Target("hexagon", llvm_names={"hexagon-bit-simplify": "bit-simplify"})
