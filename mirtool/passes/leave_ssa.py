"""What LLVM overlooks in a function while it is in SSA form, and demands of it afterwards."""

from functools import cache

from mirtool.ir import Function, Instruction, Property, Reg
from mirtool.machine import Machine


def leave_ssa(function: Function) -> None:
    """Mark the function as out of SSA form, or raise an error if it is too early for that."""
    adjusts_stack = False
    copies = []
    for block in function.blocks:
        inst = block.first
        while inst is not None:  # every instruction of a file passes here, and a generator would double the cost
            if inst.opcode == "COPY":
                copies.append(inst)
            elif inst.info.has_side_effects or inst.info.implicit_defs:
                adjusts_stack = adjusts_stack or inst.opcode.startswith("ADJCALLSTACK")
            inst = inst.next
    if function.machine.arch == "amdgpu":
        _check_copies(function, copies)
    if adjusts_stack:
        function.frame.set_info("adjustsStack", "true")
    function.set(Property.SSA, False)


def _check_copies(function: Function, copies: list[Instruction]) -> None:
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


@cache
def _is_vector(machine: Machine, class_or_register: str) -> bool | None:
    """None where the tables do not say, as for a bank."""
    table = machine.registers
    found = table.register_class(table.minimal_class(class_or_register) or class_or_register)
    if found is None or not found.files or ("sgpr" in found.files and len(found.files) > 1):
        return None
    return "sgpr" not in found.files
