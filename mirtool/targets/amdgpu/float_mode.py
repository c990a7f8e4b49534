"""The floating-point mode in which a function starts, and whether it stays in it."""

from typing import NamedTuple

from mirtool.ir import Function, Instruction, Reg

FIRST_WITHOUT_MODE_BITS = 12  # from here on there is no IEEE bit, and clamping always turns a NaN into zero
FIRST_TO_FLUSH_MIN_AND_MAX = 9
OUTPUT_FACTORS = {1: 2.0, 2: 4.0, 3: 0.5}  # by the value of `omod`


class Mode(NamedTuple):
    ieee: bool
    dx10_clamp: bool
    flushed_inputs: frozenset[int]  # the widths whose denormals count as zero
    flushed_outputs: frozenset[int]

    def heeds_output_modifier(self, bits: int) -> bool:
        return bits in self.flushed_outputs and not self.ieee


def declared_mode(function: Function) -> Mode | None:
    """None if it is malformed. As in llc, a key that is left out is true, whatever the embedded IR says."""
    declared = function.info.get("mode") or {}
    if not isinstance(declared, dict):
        return None

    def is_on(key: str) -> bool:
        return str(declared.get(key, True)).lower() not in ("false", "no", "off", "n")

    def flushed(side: str) -> frozenset[int]:
        groups = {16: "fp64-fp16", 32: "fp32", 64: "fp64-fp16"}
        return frozenset(bits for bits, group in groups.items() if not is_on(f"{group}-{side}-denormals"))

    has_bits = function.machine.generation < FIRST_WITHOUT_MODE_BITS
    return Mode(has_bits and is_on("ieee"), not has_bits or is_on("dx10-clamp"), flushed("input"), flushed("output"))


def may_write_mode(inst: Instruction) -> bool:
    info = inst.info
    if info.is_opaque or "$mode" in info.implicit_defs or inst.opcode.startswith("INLINEASM"):
        return True
    return any(type(operand) is Reg and operand.is_def and operand.name == "$mode" for operand in inst.operands)
