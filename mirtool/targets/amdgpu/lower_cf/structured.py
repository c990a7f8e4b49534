"""The structured pseudos.

A new write of exec is a terminator, or stands as near as it can to the top of its block. The register allocator
puts spills and copies between those two places, so they run with the lanes that own the values.
"""

from __future__ import annotations

from mirtool.ir import BlockRef, Builder, Imm, Instruction, LiveIn, Reg
from mirtool.transform.dead_code import erase_if_dead

from .context import Lowering, before
from .masks import masked_breaks, simple_ifs, without_exec
from .placement import branch_place, earliest_place, liveins_after_each, make_first_terminator, split_after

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


def _check(lowering: Lowering, pseudo: Instruction) -> None:
    kinds = STRUCTURED[pseudo.opcode]
    if pseudo.info.is_opaque or not all(map(isinstance, pseudo.operands, kinds)):
        raise pseudo.error(f"cannot lower {pseudo.opcode}: its operands are not those that LLVM 22 gives it")
    if pseudo.in_bundle:
        raise pseudo.error(f"cannot lower {pseudo.opcode} inside a bundle")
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
    """Lowers the SI_END_CFs, from first to last. A block may have thousands, so it is not searched again for each."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._at_top: set[Instruction] = set()  # the restores that follow only their like
        self._live_after: dict[Instruction, list[LiveIn]] = {}

    def lower(self, pseudo: Instruction) -> None:
        """exec |= mask, for the whole block: instruction selection may have put some of the block's code first."""
        lowering, mask = self._lowering, pseudo.reg(0).as_use()
        place = earliest_place(pseudo, mask)
        previous = next((inst for inst in before(place) if not inst.is_debug), None)
        at_top = previous is None or previous in self._at_top
        at = Builder(pseudo.block, place if at_top else pseudo, pseudo)
        restore = lowering.emit(at, "S_OR", lowering.exec, lowering.exec, mask, term=not at_top)
        lowering.restores[restore] = mask
        if at_top:
            pseudo.erase()
            self._at_top.add(restore)
        else:
            if pseudo not in self._live_after:  # lowering an end changes nothing below it
                self._live_after = liveins_after_each(pseudo)
            pseudo.erase()
            split_after(restore, self._live_after[pseudo])
            lowering.log.count("split-block")
