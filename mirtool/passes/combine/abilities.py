"""What a target does well, for the rules that trade one operation for others. An unknown target can do nothing."""

from __future__ import annotations

from mirtool.ir import Function, Scalar, Type, Vector
from mirtool.ir.byte_order import is_big_endian
from mirtool.machine import Machine

INTEGER_WIDTHS = (8, 16, 32, 64)


def is_little_endian(function: Function) -> bool:
    return function.machine.has_tables and not is_big_endian(function)


def allows_misaligned(machine: Machine) -> bool:
    if machine.arch == "aarch64":
        return not machine.has("strict-align")
    return machine.arch == "x86" or (machine.arch == "riscv" and machine.has("unaligned-scalar-mem"))


def swaps_bytes(machine: Machine) -> bool:
    if machine.arch == "riscv":
        return machine.has("zbb") or machine.has("zbkb")
    return machine.arch in ("aarch64", "x86", "amdgpu")


def multiplies_high(machine: Machine, type: Type, is_signed: bool) -> bool:
    """llc-22 selects invalid code for it on x86, and cannot split a signed one on AMDGPU."""
    if isinstance(type, Vector):
        fits = not type.scalable and type.element in (Scalar(8), Scalar(16), Scalar(32))
        return fits and machine.arch in ("aarch64", "amdgpu")
    if not isinstance(type, Scalar) or type.bits not in INTEGER_WIDTHS:
        return False
    if machine.arch == "riscv":
        return machine.has("m") or machine.has("zmmul")
    if machine.arch == "amdgpu":
        return type.bits <= 32 or not is_signed
    return machine.arch == "aarch64"


def widest_access(function: Function) -> int:
    """In bytes. AArch64 moves sixteen through a vector register, where the function may use those."""
    machine = function.machine
    if machine.arch == "aarch64" and machine.has("neon") and "noimplicitfloat" not in function.ir.attributes:
        return 16
    return machine.pointer_bits() // 8
