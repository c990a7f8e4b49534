"""RISC-V's registers, and when they can be allocated."""

from functools import cache

from mirtool.analysis.registers import BASE_POINTER, FrameNeeds, RegisterRules
from mirtool.ir import Function, Instruction, Reg
from mirtool.machine import Machine, Opcode


class _Rules(RegisterRules):
    def stack_alignment(self, machine: Machine) -> int:
        return 8 if machine.has("e") else 16

    def add_frame_needs(self, function: Function, needs: FrameNeeds) -> None:
        has_scalable_slots = function.machine.has("zve32x")
        if needs.may_realign and has_scalable_slots:
            needs.doubtful.add(BASE_POINTER)

    def check_allocatable(self, function: Function) -> None:
        if waiting := next(filter(_has_virtual_length, function.instructions()), None):
            raise waiting.error(
                f"{waiting.opcode} still takes its vector length from a virtual register, and llc cannot read a"
                " physical one there; allocate after llc's riscv-insert-vsetvli"
            )


@cache
def _length_positions(info: Opcode) -> list[int]:
    """The vector length is the one operand of this class that may be an immediate too."""
    specs = enumerate(info.operands)
    return [position for position, spec in specs if spec.register_class == "gprnox0" and spec.kind == "unknown"]


def _has_virtual_length(inst: Instruction) -> bool:
    for position in _length_positions(inst.info):
        if position < len(inst.operands) and isinstance(length := inst.operands[position], Reg) and length.is_virtual:
            return True
    return False


REGISTERS = _Rules(
    files={"gpr": "gpr", "fpr": "fpr64", "vector": "vr"},
    sometimes_reserved=("$x9",),
    exception_registers=("$x10", "$x11"),
    can_allocate=True,
)
