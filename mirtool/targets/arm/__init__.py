"""32-bit Arm and Thumb."""

from mirtool.target import Target

TARGET = Target(
    "arm", example="--mtriple=armv7a", llvm_names={"arm-execution-domain-fix": "domain-fix"}, is_predicated=True
)
