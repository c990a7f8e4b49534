"""What the tables cannot say of a target's instructions, and the branches that end a block.

`InstructionRules` is the type of a target's part `instructions`. Its defaults suit a CPU of which nothing is known.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mirtool.ir import Block, Builder, Function, Instruction, Operand
from mirtool.machine import Machine
from mirtool.target import target_of

TIED = 1  # the place of the source that commuting exchanges with another

_MARKERS = ("EH_SjLj_Setup", "FAULTING_OP")  # described as branches, though control leaves by other means


class Commute(NamedTuple):
    """The same computation, with the source that was at `position` in the tied place."""

    position: int
    opcode: str
    operands: list[Operand]


@dataclass(frozen=True)
class InstructionRules:
    jump: str | None = None  # the unconditional branch, whose only explicit operand is its target
    program_counter: str | None = None  # if branches name it as a result
    flags_register: str | None = None  # the conditions that branches read; nothing that is written overlaps it
    lane_registers: tuple[str, ...] = ()  # the mask of the active lanes, and then its parts
    has_untied_forms: bool = False  # whether `commutes` or `untie` ever finds one
    freely_typed: tuple[str, ...] = ()  # generic opcodes whose types llc itself does not hold to the tables
    distance_role: str = "a hazard's wait states"  # what instructions may be, where `counts_on_distances` holds

    @property
    def has_lanes(self) -> bool:
        """Whether a vector register is written only in the lanes that are active."""
        return bool(self.lane_registers)

    def changes_lanes(self, inst: Instruction) -> bool:
        """Whether the instruction is there to switch lanes on or off."""
        return False

    def may_change_lanes(self, inst: Instruction) -> bool:
        """The same, or its effect on the lanes cannot be seen, as that of a call or an unknown opcode."""
        return False

    def prologue_end(self, block: Block) -> Instruction | None:
        """The last instruction that must run before `block` can see all of a value that it was handed."""
        return None

    def is_per_lane(self, function: Function, register: str) -> bool:
        """Whether a copy to this register writes only the active lanes."""
        return False

    def terminator_copy(self, function: Function, register: str) -> str | None:
        """The opcode that copies to this virtual register and may stand among a block's terminators."""
        return None

    def check_copies(self, function: Function, copies: list[Instruction]) -> None:
        """Raise an error for a COPY that is allowed in SSA form only."""

    def counts_on_distances(self, function: Function) -> bool:
        """Whether the function's instructions may already matter by their number, as wait states do."""
        return False

    def is_symbol_base(self, inst: Instruction, position: int) -> bool:
        """Whether this register operand only makes a symbol's address, which is the same wherever it stands."""
        return False

    def commutes(self, inst: Instruction) -> list[Commute]:
        """The ways to put another source in the tied place."""
        return []

    def untie(self, inst: Instruction) -> bool:
        """Give the instruction its three-address form. False, with no change, if it has none."""
        return False


@cache
def instruction_rules(machine: Machine) -> InstructionRules:
    return target_of(machine).instructions or InstructionRules()


class Exit(NamedTuple):
    """A block's end that holds nothing but direct branches."""

    conditional: list[Instruction]
    jump: Instruction | None  # None: the block falls through
    default: Block  # where control goes if no condition holds


def is_direct_branch(inst: Instruction) -> bool:
    """Whether all that the instruction does is to go, or not to go, to the block that it names."""
    info = inst.info
    if not info.is_branch or info.is_indirect_branch or info.is_opaque or inst.in_bundle or inst.opcode in _MARKERS:
        return False
    counter = instruction_rules(inst.block.function.machine).program_counter
    return len(inst.targets) == 1 and all(written.name == counter for written in inst.defs)


def exit_of(block: Block) -> Exit | None:
    """None unless direct branches and the fall-through account for every successor."""
    branches = block.terminators
    if not all(map(is_direct_branch, branches)) or any(branch.info.is_barrier for branch in branches[:-1]):
        return None
    before = next((inst for inst in reversed(block) if not inst.is_debug and inst not in branches), None)
    if before is not None and (before.info.is_opaque or before.info.is_barrier):
        return None
    jump = branches.pop() if branches and branches[-1].info.is_barrier else None
    default = jump.targets[0] if jump else block.function.block_after(block)
    if default is None or {default, *(branch.targets[0] for branch in branches)} != set(block.successors):
        return None
    return Exit(branches, jump, default)


def append_jump(block: Block, target: Block) -> None:
    """End the block with an unconditional branch. The successors are the caller's to change."""
    opcode = instruction_rules(block.function.machine).jump
    assert opcode is not None
    Builder(block, origin=block.first_terminator).emit(opcode, target)


def drop_needless_branches(block: Block) -> None:
    """Erase the conditions of a block with one successor, and a jump to the next block."""
    end = exit_of(block)
    if end is None:
        return
    if len(set(block.successors)) == 1:
        for branch in end.conditional:
            branch.erase()
    if end.jump is not None and end.default is block.function.block_after(block):
        end.jump.erase()
