"""What the parts of `lower-cf` share while they work on one function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mirtool.ir import Block, Builder, Function, Instruction, OperandLike, Reg
from mirtool.targets.amdgpu.instructions import SCALAR_FILE
from mirtool.transform.base import Log

SCC = "$scc"


class Lowering:
    def __init__(self, function: Function, log: Log, disabled: frozenset[str]) -> None:
        self.function = function
        self.log = log
        self.disabled = disabled
        self.lanes = function.machine.wave_size
        self.exec = "$exec" if self.lanes == 64 else "$exec_lo"
        self.whole_masks: set[str] = set()  # each holds every lane that was active at its SI_IF
        self.restores: dict[Instruction, Reg] = {}  # what each SI_END_CF became, with its mask
        self.skips: list[Instruction] = []  # the branches around regions that have no lanes
        self.killing_blocks: set[Block] = set()  # they switch lanes off for good

    def allows(self, rule: str) -> bool:
        return rule not in self.disabled

    def new_mask(self) -> str:
        return self.function.registers.new(f"sreg_{self.lanes}")

    def emit(self, at: Builder, operation: str, *operands: OperandLike, term: bool = False) -> Instruction:
        """Emit an operation such as `S_AND` at the width of a lane mask. Nobody reads the `$scc` that it sets."""
        return at.emit(f"{operation}_B{self.lanes}{'_term' * term}", *operands, dead=(SCC,))

    def is_exec(self, operand: object) -> bool:
        return isinstance(operand, Reg) and operand.name == self.exec

    def is_scalar(self, name: str) -> bool:
        """Whether the register is sure to hold one value for the whole wave, and not to be exec."""
        if name.startswith("$"):
            return name.startswith(("$sgpr", "$vcc", "$scc", "$m0"))
        found = self.function.registers.register_class(name)
        return found is not None and found.files == SCALAR_FILE

    def check_masks(self, pseudo: Instruction, masks: Iterable[object]) -> None:
        for mask in masks:
            if isinstance(mask, Reg) and mask.sub is None:
                found = self.function.registers.register_class(mask.name)
                bits = found.bits if found else self.function.machine.registers.size(mask.name)
                if bits in (32, 64) and bits != self.lanes:
                    raise pseudo.error(
                        f"the mask {mask.name} has {bits} bits, but a wave has {self.lanes} lanes;"
                        f" check --mcpu, or give --mattr=+wavefrontsize{bits}"
                    )


def before(inst: Instruction) -> Iterator[Instruction]:
    """The instructions above `inst` in its block, nearest first."""
    earlier = inst.prev
    while earlier is not None:
        yield earlier
        earlier = earlier.prev


def starting_at(inst: Instruction | None) -> Iterator[Instruction]:
    while inst is not None:
        yield inst
        inst = inst.next
