"""What `import mirtool` offers. Users import these names from `mirtool`, never from here."""

from mirtool.errors import MirError
from mirtool.execution.kernel import LaunchFault
from mirtool.ir import Block, Builder, Function, Imm, Instruction, Operand, Property, Reg, TypedInt
from mirtool.machine import Machine, select_machine
from mirtool.syntax import format_instruction
from mirtool.transform.base import Log, Pass
from mirtool.transform.rewrite import Site, rule

from .files import MirFile, Result, parse
from .rewriting import Match, Pattern, RulePass, match, replace

__all__ = [
    "Block",
    "Builder",
    "Function",
    "Imm",
    "Instruction",
    "LaunchFault",
    "Log",
    "Machine",
    "Match",
    "MirError",
    "MirFile",
    "Operand",
    "Pass",
    "Pattern",
    "Property",
    "Reg",
    "Result",
    "RulePass",
    "Site",
    "TypedInt",
    "format_instruction",
    "match",
    "parse",
    "replace",
    "rule",
    "select_machine",
]
