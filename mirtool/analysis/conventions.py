"""Registers that a platform gives a role which no operand shows."""

# A function may reserve these as its base pointer, a platform for itself, or an extension for its state.
SOMETIMES_RESERVED = {
    "x86": ("$rbx",),
    "aarch64": ("$x18", "$x19", "$ffr", "$za", "$zt0", "$vg"),
    "riscv": ("$x9",),
    "hexagon": ("$r19",),
}

# The unwinder hands a landing pad the exception and its selector in these.
EXCEPTION_REGISTERS = {
    "x86": ("$rax", "$rdx"),
    "aarch64": ("$x0", "$x1"),
    "riscv": ("$x10", "$x11"),
    "hexagon": ("$r0", "$r1"),
}
