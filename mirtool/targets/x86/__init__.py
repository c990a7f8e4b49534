"""x86-64."""

from mirtool.target import Target

TARGET = Target("x86")
