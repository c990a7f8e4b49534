"""The structured pseudos, and the facts about lane masks that allow a cheaper lowering of them.

A region begins by switching off the lanes that skip it, and keeps them in a mask. Its end ORs that mask back into exec.

A new write of exec is a terminator, or stands as near as it can to the top of its block. The register allocator
puts spills and copies between those two places, so they run with the lanes that own the values.
"""

from __future__ import annotations

from mirtool.ir import Block, BlockRef, Builder, Imm, Instruction, LiveIn, Operand, Reg
from mirtool.targets.amdgpu.instructions import writes_exec
from mirtool.transform.dead_code import erase_if_dead

from .context import (
    Lowering,
    before,
    branch_place,
    check_pseudo,
    earliest_place,
    liveins_after_each,
    make_first_terminator,
    split_after,
)

_MASK = (Reg, Imm)
STRUCTURED: dict[str, tuple[type | tuple[type, ...], ...]] = {  # with the kinds of their explicit operands
    "SI_IF": (Reg, _MASK, BlockRef),
    "SI_ELSE": (Reg, Reg, BlockRef),
    "SI_IF_BREAK": (Reg, _MASK, _MASK),
    "SI_LOOP": (_MASK, BlockRef),
    "SI_END_CF": (Reg,),
    "SI_WATERFALL_LOOP": (BlockRef,),
}
_COUNTED_AS = {opcode: opcode.removeprefix("SI_").lower().replace("_", "-") for opcode in STRUCTURED}


def lower_structured(lowering: Lowering, pseudos: list[Instruction]) -> None:
    for pseudo in pseudos:
        _check(lowering, pseudo)
    # Decided first, while every pseudo still says what it is.
    simple = _simple_ifs(lowering, pseudos)
    masked = _masked_breaks(lowering, pseudos)
    ends = _Ends(lowering)
    for pseudo in pseudos:
        lowering.log.count(_COUNTED_AS[pseudo.opcode])
        ends.catch_up(pseudo)
        match pseudo.opcode:
            case "SI_IF":
                _lower_if(lowering, pseudo, pseudo in simple)
            case "SI_ELSE":
                _lower_else(lowering, pseudo)
            case "SI_IF_BREAK":
                _lower_break(lowering, pseudo, pseudo in masked)
            case "SI_LOOP":
                _lower_loop(lowering, pseudo)
            case "SI_END_CF":
                ends.lower(pseudo)
            case "SI_WATERFALL_LOOP":
                branch_place(pseudo).emit("S_CBRANCH_EXECNZ", pseudo.operands[0])
                pseudo.erase()
    ends.split_block()


def _check(lowering: Lowering, pseudo: Instruction) -> None:
    kinds = STRUCTURED[pseudo.opcode]
    check_pseudo(pseudo, all(map(isinstance, pseudo.operands, kinds)))
    lowering.check_masks(pseudo, pseudo.operands[: len(kinds)])


def _simple_ifs(lowering: Lowering, pseudos: list[Instruction]) -> set[Instruction]:
    if not lowering.allows("simple-if"):
        return set()
    return simple_ifs(lowering, [pseudo for pseudo in pseudos if pseudo.opcode == "SI_IF"])


def _masked_breaks(lowering: Lowering, pseudos: list[Instruction]) -> set[Instruction]:
    if not lowering.allows("masked-break"):
        return set()
    blocks = {pseudo.block for pseudo in pseudos if pseudo.opcode == "SI_IF_BREAK"}
    return {pseudo for block in blocks for pseudo in masked_breaks(lowering, block)}


def _input(pseudo: Instruction, position: int) -> Reg | Imm:
    operand = pseudo.operands[position]
    assert isinstance(operand, _MASK)
    return operand.as_use() if isinstance(operand, Reg) else operand


def _lower_if(lowering: Lowering, pseudo: Instruction, is_simple: bool) -> None:
    """exec &= condition. The result is the lanes that were switched off, or for a simple `if` the old exec."""
    make_first_terminator(pseudo)
    result, condition, target = pseudo.reg(0), _input(pseudo, 1), pseudo.operands[2]
    merged = without_exec(lowering, pseudo) if isinstance(condition, Reg) and lowering.allows("merged-mask") else None
    if merged:
        condition = merged[0]
        lowering.log.count("merged-mask")
    at = Builder.before(pseudo)
    entering = lowering.new_mask()
    active = result.name if is_simple else lowering.new_mask()
    # The implicit definition keeps the scheduler from moving vector code in between, so that llc can later fuse
    # the sequence into one S_AND_SAVEEXEC.
    at.emit("COPY", active, lowering.exec, Reg(lowering.exec, is_def=True, implicit=True))
    lowering.emit(at, "S_AND", entering, active, condition)
    if is_simple:
        lowering.whole_masks.add(active)
        lowering.log.count("simple-if")
    else:
        lowering.emit(at, "S_XOR", result, entering, active)
    lowering.emit(at, "S_MOV", lowering.exec, Reg(entering, kill=True), term=True)
    lowering.skips.append(branch_place(pseudo).emit("S_CBRANCH_EXECZ", target))
    pseudo.erase()
    if merged:
        erase_if_dead(merged[1])


def _lower_else(lowering: Lowering, pseudo: Instruction) -> None:
    """Both sides' lanes run this block's copies. Then the `then` lanes become the result, and are switched off."""
    make_first_terminator(pseudo)
    result, waiting, target = pseudo.reg(0), pseudo.reg(1).as_use(), pseudo.operands[2]
    finished = lowering.new_mask()
    top = Builder(pseudo.block, earliest_place(pseudo, waiting), pseudo)
    lowering.emit(top, "S_OR_SAVEEXEC", finished, waiting)
    at = Builder.before(pseudo)
    # Whole-quad mode may yet switch lanes off in this block. llc drops the AND if it does not.
    lowering.emit(at, "S_AND", result, lowering.exec, finished)
    lowering.emit(at, "S_XOR", lowering.exec, lowering.exec, result.as_use(), term=True)
    lowering.skips.append(branch_place(pseudo).emit("S_CBRANCH_EXECZ", target))
    pseudo.erase()


def _lower_break(lowering: Lowering, pseudo: Instruction, is_masked: bool) -> None:
    """Add the active lanes that leave now to those that have left. An inactive lane must never be among them."""
    result, leaving, left = pseudo.reg(0), _input(pseudo, 1), _input(pseudo, 2)
    at = Builder.before(pseudo)
    if is_masked:
        lowering.log.count("masked-break")
    else:
        active_leaving = lowering.new_mask()
        lowering.emit(at, "S_AND", active_leaving, lowering.exec, leaving)
        leaving = Reg(active_leaving)
    lowering.emit(at, "S_OR", result, leaving, left)
    pseudo.erase()


def _lower_loop(lowering: Lowering, pseudo: Instruction) -> None:
    """Switch off the lanes that have left, and go round again while any remain."""
    lowering.emit(Builder.before(pseudo), "S_ANDN2", lowering.exec, lowering.exec, _input(pseudo, 0), term=True)
    branch_place(pseudo).emit("S_CBRANCH_EXECNZ", pseudo.operands[1])
    pseudo.erase()


class _Ends:
    """Lowers the SI_END_CFs, from first to last. A block may have thousands, so it is not walked again for each."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._at_top: set[Instruction] = set()  # the restores after which a block is still at its top, once it is split
        self._splits: list[tuple[Instruction, list[LiveIn]]] = []  # those that are yet to end their block
        self._passed: dict[Instruction, Instruction] = {}  # what an end has moved above, and the place that it found
        self._live_after: dict[Instruction, list[LiveIn]] = {}

    def lower(self, pseudo: Instruction) -> None:
        """exec |= mask, for the whole block: instruction selection may have put some of the block's code first."""
        lowering, mask = self._lowering, pseudo.reg(0).as_use()
        may_skip = mask.is_virtual and self._passed.keys().isdisjoint(lowering.function.registers.defs(mask.name))
        place = earliest_place(pseudo, mask, self._passed if may_skip else None)
        previous = next((inst for inst in before(place) if not inst.is_debug), None)
        at_top = previous is None or previous in self._at_top
        at = Builder(pseudo.block, place if at_top else pseudo, pseudo)
        restore = lowering.emit(at, "S_OR", lowering.exec, lowering.exec, mask, term=not at_top)
        lowering.restores[restore] = mask
        self._at_top.add(restore)
        if at_top:
            for inst in before(pseudo):
                if inst is restore or inst in self._passed:
                    break
                self._passed[inst] = place
        else:
            if pseudo not in self._live_after:  # lowering an end changes nothing below it
                self._live_after = liveins_after_each(pseudo)
            self._splits.append((restore, self._live_after[pseudo]))
            lowering.log.count("split-block")
        pseudo.erase()

    def catch_up(self, pseudo: Instruction) -> None:
        """Make the splits that are due before `pseudo` is lowered."""
        if self._splits and (pseudo.info.is_terminator or pseudo.block is not self._splits[0][0].block):
            self.split_block()

    def split_block(self) -> None:
        """From the bottom up, so that each instruction moves once."""
        while self._splits:
            split_after(*self._splits.pop())


def simple_ifs(lowering: Lowering, branches: list[Instruction]) -> set[Instruction]:
    """The SI_IFs whose result may hold all the active lanes, and not just those that skip the region.

    It may if it is only ever ORed back into exec, and no lane is killed on the way: that lane would come back.
    """
    found = set()
    known: dict[Block, Block | None] = {}  # by a region's head: its end, or None if it may kill
    for branch in reversed(branches):  # inner regions first, so that no block is walked once for each level
        end = _only_end(lowering, branch)
        if end is not None:
            may_kill = _may_kill_between(lowering, branch.block, end, known)
            known[branch.block] = None if may_kill else end
            if not may_kill:
                found.add(branch)
    return found


def _only_end(lowering: Lowering, branch: Instruction) -> Block | None:
    """The block of the SI_END_CF that alone reads an SI_IF's result."""
    registers = lowering.function.registers
    saved = branch.reg(0)
    users = list(registers.uses(saved.name))
    if len(users) != 1 or users[0].opcode != "SI_END_CF" or registers.definition(saved.name) is not branch:
        return None
    return users[0].block if saved.sub is None else None


def _may_kill_between(lowering: Lowering, start: Block, end: Block, known: dict[Block, Block | None]) -> bool:
    if not lowering.killing_blocks:
        return False
    seen = {end}
    pending = list(start.successors)
    while pending:
        block = pending.pop()
        if block not in seen:
            inner_end = known.get(block, block)
            if inner_end is None or block in lowering.killing_blocks:
                return True
            seen.add(block)
            pending += block.successors if inner_end is block else [inner_end]
    # A kill in the last block counts only if it comes before the SI_END_CF.
    opcodes = [inst.opcode for inst in end if inst.opcode.startswith(("SI_KILL", "SI_DEMOTE", "SI_END_CF"))]
    return any(opcode != "SI_END_CF" for opcode in opcodes[: opcodes.count("SI_END_CF")])


def without_exec(lowering: Lowering, branch: Instruction) -> tuple[Reg, Instruction] | None:
    """For an SI_IF on `exec & x`, which ANDs with exec anyway: `x`, and the AND that it need not read."""
    condition = branch.reg(1)
    masking = lowering.function.registers.definition(condition.name)
    if masking is None or masking.opcode != f"S_AND_B{lowering.lanes}" or masking.info.is_opaque:
        return None
    others = [operand for operand in masking.operands[1:3] if not _holds_exec(lowering, operand, masking)]
    if condition.sub or len(others) != 1 or not isinstance(others[0], Reg) or not others[0].is_virtual:
        return None
    writers = lowering.function.registers.defs(others[0].name)
    for inst in before(branch):
        if inst in writers or writes_exec(inst):
            break
        if inst is masking:
            return others[0].as_use(), masking
    return None


def _holds_exec(lowering: Lowering, operand: Operand, reader: Instruction) -> bool:
    """Whether the operand is exec, or a copy of it that is still up to date."""
    if not isinstance(operand, Reg) or not operand.is_virtual or operand.sub:
        return lowering.is_exec(operand)
    copy = lowering.function.registers.definition(operand.name)
    if copy is None or copy.opcode != "COPY" or not lowering.is_exec(copy.operands[1]) or copy.reg(0).sub:
        return False
    return next((inst for inst in before(reader) if inst is copy or writes_exec(inst)), None) is copy


def masked_breaks(lowering: Lowering, block: Block) -> list[Instruction]:
    """The SI_IF_BREAKs of a block whose condition is sure to be zero in every inactive lane."""
    found = []
    masked = {lowering.exec}
    for inst in block:
        if inst.opcode == "SI_IF_BREAK" and _is_among(inst.operands[1], masked):
            found.append(inst)
        result = _masked_result(lowering, inst, masked)
        for written in inst.defs:
            masked.discard(written.name)
        if inst.info.is_opaque or writes_exec(inst):
            masked = {lowering.exec}
        elif result is not None and result.is_virtual and result.sub is None:
            masked.add(result.name)
    return found


def _masked_result(lowering: Lowering, inst: Instruction, masked: set[str]) -> Reg | None:
    """The lane mask that `inst` writes, if it is zero in every inactive lane."""
    if inst.info.is_opaque or not inst.info.def_count:
        return None
    if inst.opcode.startswith(("V_ADD", "V_SUB")) and "sdst" in inst.info.index:
        return inst.reg(inst.info.index["sdst"])  # the carry
    return inst.reg(0) if _keeps_inactive_zero(lowering, inst, masked) else None


def _keeps_inactive_zero(lowering: Lowering, inst: Instruction, masked: set[str]) -> bool:
    if inst.opcode.startswith("V_CMP_"):
        return True
    operation = inst.opcode.removesuffix(f"_B{lowering.lanes}")
    if operation in ("COPY", "S_ANDN2"):
        return _is_among(inst.operands[1], masked)
    if operation == "S_AND":
        return any(_is_among(operand, masked) for operand in inst.operands[1:3])
    return operation in ("S_OR", "S_XOR") and all(_is_among(operand, masked) for operand in inst.operands[1:3])


def _is_among(operand: object, names: set[str]) -> bool:
    return isinstance(operand, Reg) and operand.name in names and operand.sub is None and not operand.undef
