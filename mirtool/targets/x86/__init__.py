"""x86-64."""

from mirtool.target import Target

TARGET = Target("x86", example="--mtriple=x86_64", llvm_names={"x86-execution-domain-fix": "domain-fix"})
