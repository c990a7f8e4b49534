"""What fold can know about a register, and what its rules may ask and do.

A register holds a `Constant`, a `Copy`, an `Address` or an `Assembly`. A VGPR does so only in the lanes that were
active at its definition, so a reader of other lanes may count on it only under the same exec.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from mirtool.ir import Block, Function, Imm, Instruction, Operand, OperandLike, Reg, StackRef, complete_operands
from mirtool.machine import Opcode, RegisterTable
from mirtool.targets.amdgpu.float_mode import Mode, declared_mode, may_write_mode
from mirtool.targets.amdgpu.lanes import Lanes, reads_other_lanes
from mirtool.targets.amdgpu.legality import OperandType, encoding_of, is_inline, is_scalar, signed
from mirtool.transform.base import Log
from mirtool.transform.rewrite import IN_PLACE, Edit, Replacement, Site

REMEMBERED_CONSTANTS = 8192  # bounds each cache that has a constant in its key
HALF, WORD = 16, 32
# A source's modifiers. Outside packed code, src0's OP_SEL_HI selects the half of the result.
NEG, NEG_HI, OP_SEL, OP_SEL_HI = 1, 2, 4, 8
MOVES = {  # by width, each with the class that it writes
    16: (("V_MOV_B16_t16_e64", "vgpr_16"),),
    32: (("V_MOV_B32_e32", "vgpr_32"), ("S_MOV_B32", "sreg_32")),
    64: (("V_MOV_B64_PSEUDO", "vreg_64"), ("S_MOV_B64", "sreg_64")),
}
MOVE_TARGETS = ("$vgpr", "$sgpr", "$vcc", "$m0")


class Constant(NamedTuple):
    """The register holds `value`, an unsigned number, except in the bits of `unknown`."""

    value: int
    bits: int
    unknown: int = 0

    @classmethod
    def of(cls, value: int, bits: int) -> "Constant":
        return cls(value & ((1 << bits) - 1), bits)

    def part(self, offset: int, bits: int) -> "Constant | None":
        """The bits of a sub-register, if all are known."""
        if offset < 0 or offset + bits > self.bits or self.unknown >> offset & ((1 << bits) - 1):
            return None
        return Constant.of(self.value >> offset, bits)

    def read(self, table: RegisterTable, sub: str | None) -> "Constant | None":
        """What a read of the whole register or of a sub-register gives, if all of that is known."""
        if sub is None:
            return None if self.unknown else self
        index = table.sub_index(sub)
        return self.part(index.offset, index.size) if index else None


class Copy:
    """The register holds what `source` held at `inst`."""

    __slots__ = ("inst", "source")

    def __init__(self, source: Reg, inst: Instruction) -> None:
        self.source = source
        self.inst = inst


class Address:
    """The register holds a frame index, or the address of a global or half of it."""

    def __init__(self, operand: Operand) -> None:
        self.operand = operand


class Assembly:
    """The register is a REG_SEQUENCE with no constant among its inputs."""


Value = Constant | Copy | Address | Assembly


class Draft:
    """An instruction as it would be."""

    __slots__ = ("info", "operands")

    def __init__(self, info: Opcode, operands: Sequence[Operand]) -> None:
        self.info = info
        self.operands = operands


class Use:
    """A register at `position` of a draft of `inst`."""

    __slots__ = ("draft", "inst", "position", "register")

    def __init__(self, inst: Instruction, draft: Draft, position: int, register: Reg) -> None:
        self.inst = inst
        self.draft = draft
        self.position = position
        self.register = register


class Folder(Site):
    """The site of fold's rules, with what is known so far about the function's registers."""

    def __init__(self, function: Function, log: Log) -> None:
        super().__init__(function, log)
        self.lanes = Lanes(function)
        self.known: dict[str, Value] = {}
        self.released: dict[str, None] = {}  # registers that lost a use, and so may be dead
        self.m0_after: dict[Instruction, Operand] = {}  # saves searching a stretch twice
        self.vcc_free_after: dict[Block, set[Instruction]] = {}  # no rule makes a value in vcc live longer
        self.from_accumulators: set[str] = set()  # the VGPRs that copies and PHIs fill from AGPRs
        self.last_phis: dict[Block, Instruction] = {}

    def move_to(self, inst: Instruction) -> None:
        """These rules all edit in place, so they need neither a builder nor the results."""
        self.inst = inst

    @cached_property
    def mode(self) -> Mode | None:
        """The float mode of every instruction in the function; None if something may change it."""
        return None if any(map(may_write_mode, self.lanes.unusual)) else declared_mode(self.function)

    @cached_property
    def stack_descriptor(self) -> str:
        """The register that describes the stack to buffer instructions."""
        return str(self.function.info.get("scratchRSrcReg", "$private_rsrc_reg"))

    def constant_in(self, operand: Operand, user: Instruction) -> Constant | None:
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
        constant = self.constant_in(operand, user)
        return constant.value if constant and constant.bits == bits else None

    def size(self, register: Reg) -> int:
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

    def rewrite(self, opcode: str, *operands: OperandLike) -> Edit:
        """Make `inst` another instruction, with that opcode's implicit operands and no flags."""
        self.release_sources(self.inst)
        self.inst.operand_comments = ()
        self.inst.rewrite(opcode, complete_operands(self.machine, opcode, operands), flags=())
        return IN_PLACE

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


def has_one_result(at: Folder, inst: Instruction) -> bool:
    """Whether nobody reads its carry or its condition code."""
    uses = at.registers.uses
    return is_plain(inst) and all(not uses(extra.name) if extra.is_virtual else extra.dead for extra in inst.defs[1:])


def only_computes(at: Folder, inst: Instruction) -> bool:
    """Whether the bare operation is all that matters: it has one result, and no modifier or clamp is set."""
    sources = encoding_of(at.machine, inst.info).sources
    others = (position for position in range(inst.info.def_count, len(inst.info.operands)) if position not in sources)
    return all(inst.operands[position] == Imm(0) for position in others) and has_one_result(at, inst)


def become_constant(at: Folder, value: int) -> Replacement:
    """Make `inst` a move of `value`. Its other results must be unread."""
    return become_move(at, Constant.of(value, at.size(at.inst.reg(0))))


def become_operand(at: Folder, source: Operand) -> Replacement:
    """Make `inst` a copy or a move of one of its sources. Its other results must be unread."""
    if type(source) is Imm:
        return become_constant(at, source.value)
    result = at.inst.reg(0)
    if not result.is_virtual:
        return None
    bits = at.size(result)
    # Not every physical register that an instruction can read can be copied.
    if type(source) is Reg and source.is_virtual and at.size(source) == bits:
        return at.rewrite("COPY", result._replace(early_clobber=False), source)
    if type(source) is StackRef and bits == WORD:
        return at.rewrite("S_MOV_B32" if is_scalar(at.function, result) else "V_MOV_B32_e32", result, source)
    return None


def is_same_value(first: Operand, second: Operand) -> bool:
    if type(first) is Reg and type(second) is Reg:
        return first.name == second.name and first.sub == second.sub and not (first.undef or second.undef)
    return type(first) is type(second) and first == second


def become_move(at: Folder, constant: Constant) -> Replacement:
    """Make `inst` a move of `constant` to its result, if there is one for that kind of register."""
    result, value = at.inst.reg(0), signed(constant.value, constant.bits)
    for opcode, register_class in MOVES.get(constant.bits, ()):
        if lies_in(at, result, register_class) and at.machine.supports(opcode):
            if opcode == "S_MOV_B64" and not is_inline(at.machine, value, OperandType("int", 64)):
                opcode = "S_MOV_B64_IMM_PSEUDO"
            sources = (0, value, 0) if constant.bits == 16 else (value,)
            return at.rewrite(opcode, result, *sources)
    return None


def lies_in(at: Folder, register: Reg, class_name: str) -> bool:
    table = at.machine.registers
    if register.is_virtual:
        return table.is_subclass(at.registers.classes[register.name], class_name)
    found = table.register_class(class_name)
    return register.name.startswith(MOVE_TARGETS) and found is not None and found.contains(register.name)


def become_address(at: Folder, address: Operand) -> Replacement:
    """Make `inst` a move of `address` to its result, if there is one for that kind of register."""
    for opcode, register_class in MOVES[WORD]:
        if lies_in(at, at.inst.reg(0), register_class):
            return at.rewrite(opcode, at.inst.reg(0), address)
    return None
