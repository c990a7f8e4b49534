"""AArch64's registers, and when its frames need pointers."""

from mirtool.analysis.registers import BASE_POINTER, FRAME_POINTER, FrameNeeds, RegisterRules, frame_number
from mirtool.ir import Function

_LARGEST_CALL_FRAME = 255  # beyond it, the emergency spill slot is out of the stack pointer's reach
_SMALL_FRAME = 256  # below it, every local is within the frame pointer's reach


class _Rules(RegisterRules):
    def add_frame_needs(self, function: Function, needs: FrameNeeds) -> None:
        call_frame = frame_number(function, "maxCallFrameSize")  # llc assumes a large one until it has measured it
        if needs.is_reserved_in_leaves or call_frame is None or call_frame > _LARGEST_CALL_FRAME:
            needs.certain.add(FRAME_POINTER)
        if function.machine.has("sme"):
            needs.doubtful.add(FRAME_POINTER)
        if needs.varies or function.header.flag("hasEHFunclets"):
            is_large = (frame_number(function, "localFrameSize") or 0) >= _SMALL_FRAME
            (needs.certain if is_large else needs.doubtful).add(BASE_POINTER)


REGISTERS = _Rules(
    files={"gpr": "gpr64", "fpr": "fpr128", "predicate": "ppr"},
    sometimes_reserved=("$x18", "$x19", "$ffr", "$za", "$zt0", "$vg"),
    exception_registers=("$x0", "$x1"),
    can_allocate=True,
)
