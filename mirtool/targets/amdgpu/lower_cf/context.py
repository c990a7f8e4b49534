"""What the parts of `lower-cf` share, and where in a block their exec-mask code may stand.

Such code overwrites `$scc`. So it goes where `$scc` is dead, or keeps it if the pseudo does not say that it writes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from mirtool.analysis.liveness import LiveRegisters, needed_liveins
from mirtool.ir import Block, Builder, Function, Instruction, LiveIn, OperandLike, Property, Reg
from mirtool.targets.amdgpu.instructions import SCALAR_FILE, exec_name, writes_exec
from mirtool.transform.base import Log

SCC = "$scc"


class Lowering:
    def __init__(self, function: Function, log: Log, disabled: frozenset[str]) -> None:
        self.function = function
        self.log = log
        self.disabled = disabled
        self.lanes = function.machine.wave_size
        self.exec = exec_name(self.lanes)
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


def check_pseudo(pseudo: Instruction, has_usual_operands: bool) -> None:
    if pseudo.info.is_opaque or not has_usual_operands:
        raise pseudo.error(f"cannot lower {pseudo.opcode}: its operands are not those that LLVM 22 gives it")
    if pseudo.in_bundle:
        raise pseudo.error(f"cannot lower {pseudo.opcode} inside a bundle")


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


def earliest_place(
    pseudo: Instruction, mask: Reg, known: Mapping[Instruction, Instruction] | None = None
) -> Instruction:
    """The first instruction before which lanes of `mask` can be switched on in the place of `pseudo`.

    That is below the mask's definition and any other change of exec, and where `$scc` may be overwritten.
    `known` has the answer for a search that gets to one of its instructions with `$scc` dead.
    """
    overlap = pseudo.block.function.machine.registers.overlap
    place = pseudo
    scc_is_live, is_physical = False, mask.is_physical
    for inst in before(pseudo):
        if known and inst in known and not scc_is_live:
            return known[inst]
        writes_scc = reads_scc = False
        for operand in inst.operands:
            if type(operand) is not Reg:
                continue
            if not operand.is_def:
                reads_scc = reads_scc or (operand.name == SCC and operand.reads and not inst.is_debug)
            elif operand.name == mask.name or (is_physical and overlap(mask.name, operand.name)):
                return place
            else:
                writes_scc = writes_scc or operand.name == SCC
        if writes_exec(inst) or (is_physical and inst.info.is_call):
            break
        scc_is_live = reads_scc or (scc_is_live and not writes_scc)
        if not scc_is_live and not inst.bundled:
            place = inst
    return place


def branch_place(pseudo: Instruction) -> Builder:
    """After the terminators that follow `pseudo` and do not branch: they copy masks that both successors may need."""
    branch = next((inst for inst in starting_at(pseudo.next) if inst.info.is_branch or inst.info.is_return), None)
    return Builder(pseudo.block, branch, pseudo)


def make_first_terminator(pseudo: Instruction) -> None:
    """Start a new block at `pseudo` if terminators precede it, because its ordinary instructions cannot follow them."""
    previous = pseudo.prev
    if previous is None or not (previous.info.is_terminator or previous.is_debug or previous.in_bundle):
        return
    earlier = pseudo.block.terminators
    earlier = earlier[: earlier.index(pseudo)] if pseudo in earlier else []
    if any(inst.info.is_branch for inst in earlier):
        raise pseudo.error(f"cannot lower {pseudo.opcode} after another branch in its block")
    if earlier:
        split_after(earlier[-1])


def split_after(inst: Instruction, liveins: list[LiveIn] | None = None) -> None:
    """Make `inst` the last instruction of its block. Give `liveins` if what is live after it is known already."""
    if inst.next is not None:
        tail = inst.block.split_before(inst.next)
        if tail.function.has(Property.TRACKS_LIVENESS):
            tail.set_liveins(needed_liveins(tail) if liveins is None else liveins)


def liveins_after_each(first: Instruction) -> dict[Instruction, list[LiveIn]]:
    """What is live after `first`, and after each later instruction of its block that has the same opcode."""
    found, live = {}, LiveRegisters(first.block)
    for inst in reversed(first.block):
        if inst.opcode == first.opcode:
            found[inst] = live.as_liveins()
        if inst is first:
            break
        live.step_back(inst)
    return found


def scc_outlives(pseudo: Instruction) -> bool:
    """Whether something after `pseudo` may read a value that `$scc` had before it."""
    for inst in starting_at(pseudo):
        if not inst.is_debug and any(operand.name == SCC and operand.reads for operand in inst.uses):
            return True
        if any(operand.name == SCC for operand in inst.defs):
            return False
    if not pseudo.block.function.has(Property.TRACKS_LIVENESS):
        return bool(pseudo.block.successors)
    return LiveRegisters(pseudo.block).is_live(SCC)


@contextmanager
def keeping_scc(at: Builder, is_needed: bool) -> Iterator[None]:
    if not is_needed:
        yield
        return
    saved = at.function.registers.new("sreg_32")
    at.emit("S_CSELECT_B32", saved, 1, 0)
    yield
    at.emit("S_CMP_LG_U32", saved, 0)
