"""What the checkers must know of a target besides its tables and its semantics: the part `checks`.

The defaults are those of a back end of which nothing is known. They excuse no difference and add no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from enum import Enum, Flag, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from mirtool.errors import MirError
from mirtool.ir import BlockRef, Function, Instruction, Operand
from mirtool.target import target_of

if TYPE_CHECKING:
    from .equivalence.promises import Promise
    from .equivalence.surroundings import HeaderChange
    from .immediates import Fields


class Objection(NamedTuple):
    reason: str
    inst: Instruction | None  # of the changed function
    is_certain: bool  # the fault is real on the offending path; otherwise it could not be ruled out


class CanonicalForm(NamedTuple):
    """What the encodings and the commuted forms of one operation share, so that they get the same stand-in."""

    name: str
    is_swapped: bool = False  # whether this form takes `src0` and `src1` the other way round
    is_symmetric: bool = False  # whether their order is free
    named_operand: int | None = None  # the position of an immediate that the name accounts for
    word_operand: int | None = None  # the position of an immediate that stands for a register of 32 bits


class BranchTest(NamedTuple):
    """What a conditional branch shares with its inverse."""

    name: str
    operands: list[Operand]
    is_negated: bool = False


class Above(Enum):
    """What an instruction's result does to the rest of the widest register that holds it."""

    KEPT = auto()
    CLEARED = auto()
    UNKNOWN = auto()


class Flags(Flag):
    """Parts of the register of condition flags."""

    NONE = 0
    CARRY = 1
    OTHERS = 2
    ALL = 3


class Timing:
    """Follows one wave of a launch through what the interpreter does at once and the hardware does not."""

    has_fences = True  # whether the code still says where it releases and acquires

    def issue(self, inst: Instruction) -> tuple[str, str] | None:
        """Takes each instruction before it runs. If it comes too soon, gives the kind of the fault and the reason."""
        return None

    def defers(self, inst: Instruction, end: Callable[[], None]) -> bool:
        """Whether the running instruction's store goes on in the background. If so, a later `issue` calls `end`."""
        return False


class CheckRules:
    # For the verifier

    narrowed_registers: ClassVar[Mapping[str, str]] = {}  # what an implicit operand may name in place of each
    input_fields: tuple[str, ...] = ()  # of `machineFunctionInfo`: the registers that they name are not reserved

    def problems(self, function: Function) -> Iterator[MirError]:
        """What the hardware cannot encode or run, beyond the operands' classes."""
        return iter(())

    def immediate_fields(self, inst: Instruction) -> Fields:
        """What the encoding holds, for each operand that may be a number and whose range is known."""
        return {}

    def info_problems(self, function: Function, key: str) -> Iterator[MirError]:
        """Those of the header's `machineFunctionInfo`."""
        return iter(())

    def beyond_budget(self, function: Function) -> tuple[str, ...]:
        """The registers that the function's attributes may reserve."""
        return ()

    # For comparing what surrounds two bodies

    hints: tuple[str, ...] = ()  # header fields and IR attributes that change no meaning
    records: tuple[str, ...] = ("isLRSpilled",)  # fields that note work whose effect is in the body; this is ARM's
    blank_info: ClassVar[Mapping[str, str]] = {"isLRSpilled": "false"}  # what a field that is left out stands for

    def function_info(self, function: Function) -> dict[str, Any]:
        """The header's `machineFunctionInfo`, with what llc fills in."""
        return function.info

    def allows(self, change: HeaderChange) -> bool | None:
        """Whether a header field may change so. None leaves that to the rules for all targets."""
        return None

    # For runs and proofs

    mask_registers: tuple[str, ...] = ()  # every name of the mask of active lanes, and of its parts
    mode_register: str | None = None  # stands for the floating-point mode among the operands
    derived_registers: frozenset[str] = frozenset()  # their values change though no instruction names them as results
    constant_spaces: tuple[int, ...] = ()  # address spaces that nothing writes
    barriers: tuple[str, ...] = ()  # how the opcodes start at which other threads act
    group_opcodes: tuple[str, ...] = ()  # likewise, those that one wave with made-up inputs cannot try
    exact_estimates: tuple[str, ...] = ()  # approximations whose users do not depend on the last place
    lane_calls: tuple[str, ...] = ()  # opcodes with which each lane may call a function of its own
    ambient_registers: tuple[str, ...] = ()  # a call reads them, yet they are no arguments
    program_counter: str | None = None  # as a base it only says how a symbol is addressed
    has_modelled_bundles = False  # whether the semantics run a bundle as the hardware does
    zero_registers: tuple[str, ...] = ()
    inverse_branches: ClassVar[Mapping[str, str]] = {}  # each is taken exactly if the other, with its operands, is not

    def branch_test(self, branch: Instruction) -> BranchTest:
        operands: list[Operand] = [each for each in branch.explicit_operands if not isinstance(each, BlockRef)]
        inverse = self.inverse_branches.get(branch.opcode)
        return BranchTest(inverse or branch.opcode, operands, is_negated=inverse is not None)

    def expanded_return(self, inst: Instruction) -> tuple[str, list[Operand]] | None:
        """The opcode and the explicit operands that llc will give a return that is a pseudo."""
        return None

    def stands_for(self, inst: Instruction) -> tuple[str, ...]:
        """Opcodes that, as a pseudo promises, agree on its operands. The last is the one that it is expanded to."""
        return ()

    def above_write(self, bits: int) -> Above:
        """For a register of so many bits."""
        return Above.UNKNOWN

    def admits_indirect_branch(self, inst: Instruction) -> bool:
        """Whether it computes nothing, but a CPU that guards its branches faults without it."""
        return False

    def flags_read(self, inst: Instruction) -> Flags:
        """Of an instruction that reads some."""
        return Flags.ALL

    def flags_written(self, inst: Instruction) -> Flags:
        """Of an instruction that writes some: those that never keep their value."""
        return Flags.ALL

    def may_keep_result(self, inst: Instruction) -> bool:
        """Whether bits that it is said to write, or that lie above those, may stay as they were."""
        return False

    def copied_operand(self, inst: Instruction) -> int | None:
        """The position of the register that the instruction copies to its first operand, if it does nothing else."""
        return None

    def bits_read(self, inst: Instruction) -> int | None:
        """How many low bits of each source matter, if not all."""
        return None

    plain_registers = r"$^"  # a pattern of those whose number means nothing to an opcode
    boolean_class = ""  # has a bit for each lane; a copy makes it from a mask, or a mask from it
    half_registers: ClassVar[Mapping[str, int]] = {}  # how the name of half a register ends, with its lowest bit

    def defies_lane_proof(self, inst: Instruction) -> bool:
        """Whether it does more to a lane than its meaning or its operands say."""
        return True

    def without_scalar_base(self, inst: Instruction) -> str | None:
        """For an access at `saddr` plus the unsigned `vaddr`, the opcode that takes their sum as `vaddr`."""
        return None

    def depends_on_place(self, inst: Instruction) -> bool:
        """Whether its meaning looks at the instructions around it."""
        return inst.info.is_terminator

    def settled_placeholder(self, before: Function, after: Function) -> Instruction | None:
        """A copy that selection left and no hardware can do, if `after` has put real code in its place."""
        return None

    def is_timing(self, inst: Instruction) -> bool:
        """Whether it only waits or hints, so that `order_objection` judges all that it does."""
        return False

    def entry_promises(self, function: Function) -> list[Promise]:
        """What the hardware promises about the registers that it fills."""
        return []

    def float_result_bits(self, inst: Instruction) -> int | None:
        """The width of the floats that a selected instruction computes, rather than moves."""
        return None

    def defies_stand_in(self, inst: Instruction) -> str | None:
        """Why an instruction with no semantics is more than a function of its operands that always runs."""
        return None

    def crosses_lanes(self, inst: Instruction) -> bool:
        """Whether it reads other lanes, though the tables do not call it convergent."""
        return False

    def canonical_form(self, inst: Instruction) -> CanonicalForm:
        info = inst.block.function.machine.opcode(inst.info.related.get("e64", "")) or inst.info
        commuted = info.related.get("commuted", info.name)
        if commuted != info.name:
            return CanonicalForm(min(info.name, commuted), is_swapped=commuted < info.name)
        has_plain_pair = bool(info.index) or len(info.operands) - info.def_count == 2
        return CanonicalForm(info.name, is_symmetric=info.is_commutable and has_plain_pair)

    def order_objection(self, before: Function, after: Function) -> Objection | None:
        """Why `after` is worse than `before` in what no run sees, such as its waits."""
        return None

    def timing(self, function: Function) -> Timing:
        return Timing()

    def legalized_fences(self, before: Function, after: Function) -> Mapping[Instruction, Instruction | None]:
        """The fences that have become other instructions, each with what it precedes; None at a block's end."""
        return {}


def check_rules(function: Function) -> CheckRules:
    return target_of(function.machine).checks or CheckRules()
