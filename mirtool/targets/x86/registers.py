"""x86-64's registers.

32-bit x86 has no tables of its own. It has x86-64's opcodes and classes, without the registers that need REX.
"""

import re

from mirtool.analysis.registers import FRAME_POINTER, FrameNeeds, RegisterRules, frame_flag
from mirtool.ir import Function
from mirtool.machine import Machine, select_machine

_TRIPLE_32 = re.compile(r"i[3-6]86(?=-|$)")
_NEEDS_REX = re.compile(r"\$(r\w+|[sd]il|[bs]pl|[xyz]mm([89]|\d\d)|tmm.*)")
_HIGH_BYTES = "gr8_abcd_h"  # no instruction with a REX prefix can name these


class _Rules(RegisterRules):
    def has_varying_frame(self, function: Function) -> bool:
        return super().has_varying_frame(function) or frame_flag(function, "hasOpaqueSPAdjustment")

    def add_frame_needs(self, function: Function, needs: FrameNeeds) -> None:
        if needs.is_reserved_in_leaves:
            needs.certain.add(FRAME_POINTER)
        if function.ir.calling_convention == "x86_intrcc":
            needs.doubtful.add(FRAME_POINTER)

    def spill_class(self, machine: Machine, register: str, class_name: str) -> str:
        high_bytes = machine.registers.register_class(_HIGH_BYTES)
        return _HIGH_BYTES if high_bytes and high_bytes.contains(register) else class_name

    def lent_machine(self, machine: Machine) -> Machine | None:
        if not _TRIPLE_32.match(machine.triple):
            return None
        triple, cpu, features = machine.arguments
        return select_machine(_TRIPLE_32.sub("x86_64", triple, count=1), cpu, features)

    def narrow_order(self, function: Function, order: tuple[str, ...]) -> tuple[str, ...]:
        """The stack may be aligned to four bytes only, so any spill slot can call for the frame and base pointers."""
        pointers = ("$ebp", "$esi") if self.has_varying_frame(function) else ("$ebp",)
        overlap = function.machine.registers.overlap
        return tuple(
            register
            for register in order
            if not _NEEDS_REX.fullmatch(register) and not any(overlap(register, pointer) for pointer in pointers)
        )


REGISTERS = _Rules(
    files={"gpr": "gr64", "vector": "vr512", "mask": "vk64", "x87": "rfp80", "mmx": "vr64", "tile": "tile"},
    sometimes_reserved=("$rbx",),
    exception_registers=("$rax", "$rdx"),
    can_allocate=True,
)
