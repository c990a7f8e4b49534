"""A peephole: mirtool opt kernel.mir --load shift_add.py --passes=shift-add"""

from mirtool import Function, Log, Pass, Property, Reg, match, replace

SHIFT = ("V_LSHLREV_B32_e64", "amount", "x")


class ShiftAdd(Pass):
    """Turn (x << amount) + y into one instruction."""

    name = "shift-add"
    targets = ("amdgpu",)
    needs = (Property.SSA,)

    def run(self, function: Function, log: Log) -> None:
        registers = function.registers
        for inst in function.instructions():
            found = match(inst, "V_ADD_U32_e64", SHIFT, "y", 0) or match(inst, "V_ADD_U32_e64", "y", SHIFT, 0)
            if not found or len(registers.uses(found.instructions[1].reg(0).name)) > 1:
                continue
            # The result may read one scalar at most, and `amount` may be that one.
            x, y = found["x"], found["y"]
            if all(isinstance(value, Reg) and registers.classes.get(value.name) == "vgpr_32" for value in (x, y)):
                replace(inst, "V_LSHL_ADD_U32_e64", x, found["amount"], y)
                log.count("fused")
