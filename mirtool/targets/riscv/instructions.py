"""RISC-V's branches."""

from mirtool.analysis.instructions import InstructionRules

INSTRUCTIONS = InstructionRules(jump="PseudoBR")
