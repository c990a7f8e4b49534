"""Hexagon's registers."""

from mirtool.analysis.registers import RegisterRules

REGISTERS = RegisterRules(
    files={"gpr": "intregs", "predicate": "predregs", "vector": "hvxvr", "vector-predicate": "hvxqr"},
    sometimes_reserved=("$r19",),
    exception_registers=("$r0", "$r1"),
)
