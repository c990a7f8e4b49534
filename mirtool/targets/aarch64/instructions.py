"""AArch64's branches."""

from mirtool.analysis.instructions import InstructionRules

INSTRUCTIONS = InstructionRules(jump="B", flags_register="$nzcv")
