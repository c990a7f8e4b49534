"""What rules may ask and do while one function is folded."""

from collections.abc import Collection
from functools import cached_property

from mirtool.ir import Function, Imm, Instruction, Operand, OperandLike, Reg, complete_operands
from mirtool.targets.amdgpu.lanes import Lanes, reads_other_lanes
from mirtool.targets.amdgpu.legality import is_scalar
from mirtool.transform.base import Log

from .values import Address, Constant, Value


class Folder:
    def __init__(self, function: Function, log: Log) -> None:
        self.function = function
        self.machine = function.machine
        self.registers = function.registers
        self.log = log
        self.lanes = Lanes(function)
        self.known: dict[str, Value] = {}
        self.released: dict[str, None] = {}  # registers that lost a use, and so may be dead

    @cached_property
    def stack_descriptor(self) -> str:
        """The register that describes the stack to buffer instructions."""
        return str(self.function.info.get("scratchRSrcReg", "$private_rsrc_reg"))

    def constant(self, operand: Operand, user: Instruction) -> Constant | None:
        """The constant that `user` reads from a register, or from the part of it that the operand names."""
        if type(operand) is not Reg or operand.undef:
            return None
        known = self.known.get(operand.name)
        if type(known) is not Constant:
            return None
        if reads_other_lanes(user) and not self._set_in_same_lanes(operand, user):
            return None
        return known.read(self.machine.registers, operand.sub)

    def address(self, operand: Operand) -> Operand | None:
        """The frame index or the global that a register holds."""
        if type(operand) is not Reg or operand.undef or operand.sub:
            return None
        known = self.known.get(operand.name)
        return known.operand if type(known) is Address else None

    def number(self, operand: Operand, user: Instruction, bits: int) -> int | None:
        """The unsigned value of an immediate, or of a constant register of this width."""
        if type(operand) is Imm:
            return operand.value & ((1 << bits) - 1)
        constant = self.constant(operand, user)
        return constant.value if constant and constant.bits == bits else None

    def bits(self, register: Reg) -> int:
        """The width of what an operand names; 0 if it is not known."""
        table, name = self.machine.registers, register.name
        if register.sub:
            index = table.sub_index(register.sub)
            return index.size if index else 0
        if name[0] == "$":
            return table.size(name)
        found = table.register_class(self.registers.classes[name])
        return found.bits if found else 0

    def release_sources(self, inst: Instruction) -> None:
        for operand in inst.operands:
            if type(operand) is Reg and not operand.is_def and operand.name[0] == "%":
                self.released[operand.name] = None

    def replace(self, inst: Instruction, opcode: str, *operands: OperandLike, dead: Collection[str] = ()) -> None:
        """Make `inst` another instruction, with that opcode's implicit operands and no flags."""
        self.release_sources(inst)
        inst.operand_comments = ()
        inst.rewrite(opcode, complete_operands(self.machine, opcode, operands, dead), flags=())

    def _set_in_same_lanes(self, register: Reg, user: Instruction) -> bool:
        if is_scalar(self.function, register):
            return True
        definition = self.registers.definition(register.name)
        return definition is not None and self.lanes.same(definition, user)


def is_plain(inst: Instruction) -> bool:
    """Whether the instruction has no operand beyond its opcode's, except a read of exec."""
    info = inst.info
    for operand in inst.operands[len(info.operands) :]:
        if type(operand) is not Reg:
            return False
        if operand.is_def:
            if operand.name not in info.implicit_defs:
                return False
        elif operand.name != "$exec" and operand.name not in info.implicit_uses:
            return False
    return True
