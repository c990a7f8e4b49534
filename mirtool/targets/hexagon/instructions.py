"""Hexagon's branches."""

from mirtool.analysis.instructions import InstructionRules

INSTRUCTIONS = InstructionRules(jump="J2_jump", program_counter="$pc")
