"""32-bit Arm's registers."""

from mirtool.analysis.registers import RegisterRules

REGISTERS = RegisterRules(
    files={"gpr": "gpr", "vector": "dpr"},
    sometimes_reserved=("$r6", "$r7", "$r9", "$r11"),  # the base pointer, the platform's, and either frame pointer
    exception_registers=("$r0", "$r1"),
)
