"""What passes for every target must know of AMDGPU's instructions.

A block may begin by switching lanes back on, and its terminators may define lane masks. Multiply-add and matrix
instructions have forms whose addend need not be their result's register.
"""

from __future__ import annotations

import re
from functools import cache

from mirtool.analysis.instructions import InstructionRules
from mirtool.ir import Block, Function, Imm, Instruction, Operand, Property, Reg
from mirtool.machine import Machine, Opcode

EXEC_REGISTERS = ("$exec", "$exec_lo", "$exec_hi")
SCALAR_FILE = frozenset({"sgpr"})
_TERMINATOR_COPIES = {32: "S_MOV_B32_term", 64: "S_MOV_B64_term"}
# The 16-bit forms are left out: they differ in what becomes of the other half of the result.
_ACCUMULATING = re.compile(r"V_(?P<kind>MAC|FMAC)(?P<type>(_LEGACY)?_F(32|64))_e(32|64)")
_UNTIED = {"MAC": "MAD", "FMAC": "FMA"}
_TIMING = ("S_NOP", "V_NOP", "S_WAITCNT", "S_WAIT_", "S_DELAY_ALU", "S_CLAUSE")


def exec_name(wave_size: int) -> str:
    return "$exec_lo" if wave_size == 32 else "$exec"


def vcc_name(wave_size: int) -> str:
    return "$vcc_lo" if wave_size == 32 else "$vcc"


def writes_exec(inst: Instruction) -> bool:
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def and operand.name.startswith("$exec"):
            return not inst.opcode.startswith("SI_INDIRECT_")  # its loop puts exec back
    return False


def may_write_exec(inst: Instruction) -> bool:
    """Also if the instruction lacks the implicit operand, or the tables do not describe it."""
    return inst.info.is_opaque or writes_exec(inst) or any(name in EXEC_REGISTERS for name in inst.info.implicit_defs)


class _Rules(InstructionRules):
    def changes_lanes(self, inst: Instruction) -> bool:
        return writes_exec(inst) or inst.opcode.startswith("SI_KILL")  # not every kill says so

    def may_change_lanes(self, inst: Instruction) -> bool:
        info = inst.info
        if may_write_exec(inst) or self.changes_lanes(inst):
            return True
        return info.is_call or inst.opcode.startswith("INLINEASM") or (info.is_generic and info.has_side_effects)

    def prologue_end(self, block: Block) -> Instruction | None:
        """The last `SI_END_CF`, or the last of the leading instructions that OR lanes into `$exec`."""
        end = None
        leading = True
        inst = block.first
        while inst is not None:
            if inst.opcode == "SI_END_CF":
                end = inst
            elif leading and not (inst.is_phi or inst.is_debug):
                leading = inst.opcode.startswith("S_OR_") and writes_exec(inst) and not inst.info.is_terminator
                end = inst if leading else end
            inst = inst.next
        return end

    def is_per_lane(self, function: Function, register: str) -> bool:
        if register[0] == "$":
            return register.startswith(("$vgpr", "$agpr"))
        register_class = function.registers.register_class(register)
        return register_class is None or register_class.files != SCALAR_FILE

    def terminator_copy(self, function: Function, register: str) -> str | None:
        register_class = function.registers.register_class(register)
        if register_class is None or self.is_per_lane(function, register):
            return None
        return _TERMINATOR_COPIES.get(register_class.bits)

    def check_copies(self, function: Function, copies: list[Instruction]) -> None:
        """Instruction selection leaves copies from vector to scalar registers, which no instruction can perform."""
        machine, classes = function.machine, function.registers.classes
        for copy in copies:
            if copy.info.is_opaque:
                continue
            result, source = copy.operands[0], copy.operands[1]
            if type(result) is not Reg or type(source) is not Reg:
                continue
            written, read = classes.get(result.name, result.name), classes.get(source.name, source.name)
            if written != read and _is_vector(machine, written) is False and _is_vector(machine, read):
                raise copy.error(
                    "cannot leave SSA form with a copy from a vector to a scalar register;"
                    " stop llc later, after si-fix-sgpr-copies and si-i1-copies"
                )

    def counts_on_distances(self, function: Function) -> bool:
        """llc adds waits and hazard no-ops last, and counts every instruction and branch between a hazard's two ends.

        Its `_soft` waits come earlier, and a no-op with register operands only keeps values alive.
        """
        return function.has(Property.NO_VIRTUAL_REGISTERS) and any(
            inst.opcode.startswith(_TIMING)
            and not inst.opcode.endswith("_soft")
            and not (inst.opcode == "S_NOP" and inst.uses)
            for inst in function.instructions()
        )

    def untie(self, inst: Instruction) -> bool:
        """False, with no change, if the GPU has no such form or it cannot take these operands."""
        from .legality import draft_fits

        function = inst.block.function
        info = _untied(inst)
        if info is None:
            return False
        operands: list[Operand]
        if len(info.operands) == len(inst.info.operands):
            operands = list(inst.operands)
        else:
            operands = [*[Imm(0)] * len(info.operands), *inst.operands[len(inst.info.operands) :]]
            for name, position in inst.info.index.items():
                operands[info.index[name]] = inst.operands[position]
        if not draft_fits(function, info, operands):
            return False
        result = inst.reg(0)
        if info.operands[0].early_clobber and any(use.name == result.name for use in inst.uses):
            return False
        operands[0] = result._replace(early_clobber=result.early_clobber or info.operands[0].early_clobber)
        inst.rewrite(info.name, operands)
        return True


@cache
def _is_vector(machine: Machine, class_or_register: str) -> bool | None:
    """None where the tables do not say, as for a bank."""
    table = machine.registers
    found = table.register_class(table.minimal_class(class_or_register) or class_or_register)
    if found is None or not found.files or ("sgpr" in found.files and len(found.files) > 1):
        return None
    return "sgpr" not in found.files


def _untied(inst: Instruction) -> Opcode | None:
    machine = inst.block.function.machine
    if form := _ACCUMULATING.fullmatch(inst.opcode):
        name = f"V_{_UNTIED[form['kind']]}{form['type']}_e64"
    elif "IsWMMA" in inst.info.traits:
        name = inst.opcode.replace("_twoaddr", "_threeaddr")
    else:
        name = inst.info.related.get("early_clobber", inst.opcode)
    return machine.opcode(name) if name != inst.opcode and machine.supports(name) else None


INSTRUCTIONS = _Rules(
    jump="S_BRANCH",
    flags_register="$scc",
    lane_registers=EXEC_REGISTERS,
    has_untied_forms=True,
    freely_typed=("G_AMDGPU_CVT_PK_I16_I32",),  # llc's tables give it one type, but its combiner two
)
