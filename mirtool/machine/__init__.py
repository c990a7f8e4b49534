"""What a CPU offers: opcodes, registers and features, read on demand from generated tables."""

from mirtool.machine.machine import Machine, generic_machine, select_machine
from mirtool.machine.opcodes import Opcode, OperandSpec, unknown_opcode
from mirtool.machine.registers import RegisterClass, RegisterTable, SubIndex

__all__ = [
    "Machine",
    "Opcode",
    "OperandSpec",
    "RegisterClass",
    "RegisterTable",
    "SubIndex",
    "generic_machine",
    "select_machine",
    "unknown_opcode",
]
