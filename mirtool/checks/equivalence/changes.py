"""What is different in the text of two functions: the code that tests must reach, and claims that no run can check."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from itertools import combinations

from mirtool import ir
from mirtool.analysis.control_flow import BlockOrder
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, MemoryOperand, Operand, Reg

from . import frames, liberties

_FRAME = "the frame"
_THREAD_LOCAL = re.compile("tls|tprel|tpoff")
_BLOCK_MOVES = ("G_MEMCPY", "G_MEMMOVE", "G_MEMSET")
_CODE_GENERATION_HINTS = ("frame-setup", "frame-destroy")
DEBUG_ATTRIBUTES = ("debug-location", "debug-instr-number")
_HINTS = ("frame-setup", "frame-destroy", "nomerge", "unpredictable", "nontemporal", "non-temporal")
_RUN_AS_POISON = ("nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign")  # on generic opcodes
_MARKERS = ("ADJCALLSTACK", "LIFETIME_", "CFI_INSTRUCTION", "SEH_", "EH_LABEL", "GC_LABEL", "ANNOTATION_LABEL")
_LARGEST_ALIGNMENT = 1 << 12
_FEW = 2


def is_same_code(before: Function, after: Function) -> bool:
    """Whether only register names, liveness flags, comments and debug information set the two apart."""
    return _outline(before) == _outline(after)


def has_same_text(old: Block, new: Block) -> bool:
    """But for PHIs, liveness flags and debug information."""
    was, now = ([_signature(inst, str) for inst in _code(block) if not inst.is_phi] for block in (old, new))
    return was == now


def changed_instructions(function: Function, other: Function) -> list[Instruction]:
    """The reachable instructions of `function` that the same block of `other` lacks, or has in another order."""
    changed = []
    for block in reversed(function.analysis(BlockOrder).postorder):
        own = [(inst, _signature(inst, _typed_name(function))) for inst in _code(block)]
        twin = _code(other.block(block.number)) if other.has_block(block.number) else []
        theirs = [_signature(inst, _typed_name(other)) for inst in twin]
        shared = Counter(signature for _, signature in own) & Counter(theirs)
        kept = iter([signature for signature in theirs if signature in shared])
        changed += [inst for inst, signature in own if signature not in shared or next(kept, None) != signature]
        if twin and own and falls_into(block) != falls_into(twin[0].block):
            landing = function.block_after(block) if falls_into(block) is not None else None
            changed += [inst for inst in [own[-1][0], *(_code(landing)[:1] if landing else ())] if inst not in changed]
    return changed


def overtaken_store(before: Function, after: Function, accesses: Collection[Instruction]) -> Instruction | None:
    """One of `after` that has changed places with another access of its block. `accesses` has those of both sides."""
    for block in (block for block in after.blocks if before.has_block(block.number)):
        old = [_signature(inst, str) for inst in before.block(block.number) if inst in accesses]
        kept = [(inst, key) for inst in block if inst in accesses and old.count(key := _signature(inst, str)) == 1]
        for (first, early), (second, late) in combinations([(inst, old.index(key)) for inst, key in kept], 2):
            if early > late and (first.info.may_store or second.info.may_store):
                return first if first.info.may_store else second
    return None


def volatile_blocks_now_calls(removed: list[Instruction], added: list[Instruction]) -> set[Instruction]:
    """The volatile block moves that library calls have replaced. A call cannot say that it is volatile."""
    callees = (ir.without_target_flags(operand) for inst in added if inst.info.is_call for operand in inst.operands)
    called = {f"G_{callee.name.upper()}" for callee in callees if isinstance(callee, ir.ExternalSymbol)}
    moves = (inst for inst in removed if inst.opcode in _BLOCK_MOVES and inst.opcode in called)
    return {inst for inst in moves if any(access.is_ordered for access in inst.memory)}


def edited_numbers(removed: list[Instruction], added: list[Instruction]) -> list[Instruction]:
    """The original's few instructions that now have other numbers, if all else is as it was. It is seldom harmless."""

    def shape(inst: Instruction) -> list[object]:
        return [inst.opcode, *(each.name if isinstance(each, Reg) else type(each) for each in inst.operands)]

    edited = [new for old, new in zip(removed, added, strict=False) if old.operands != new.operands]
    if any(inst.info.is_generic for inst in edited):  # the solver reads those well
        return []
    is_numeric = all(any(isinstance(each, ir.Imm | ir.TypedInt) for each in inst.operands) for inst in edited)
    if len(edited) > _FEW or not is_numeric or list(map(shape, removed)) != list(map(shape, added)):
        return []
    return [old for old, new in zip(removed, added, strict=True) if new in edited]


def moves_objects(before: Function, after: Function) -> bool:
    return not set(before.frame.objects) <= set(after.frame.objects)


def lowered_address(before: Function, after: Function) -> str | None:
    """Something whose address the two sides form in ways that a run cannot relate to each other."""
    old, new = _address_forms(before), _address_forms(after)
    has_real_addresses = bool(frames.stack_alignment(before))
    for name, forms in old.items():
        others = new.get(name, forms)
        is_modelled = has_real_addresses and not any(_THREAD_LOCAL.search(" ".join(flags)) for flags in forms | others)
        if not (is_modelled or forms <= others or others <= forms):
            return name
    if frames.borrowed_offsets(before, after) is not None:
        return None
    has_frame = after.frame.objects and str(after.frame.info.get("stackSize", 0)) != "0"
    return _FRAME if _FRAME in old and _FRAME not in new and has_frame else None


def _address_forms(function: Function) -> dict[str, set[tuple[str, ...]]]:
    """Each global with the target flags that it is named under, and the frame if any operand names a part of it."""
    forms: dict[str, set[tuple[str, ...]]] = {}
    for inst in function.instructions():
        for operand in () if inst.is_debug else inst.operands:
            bare = ir.without_target_flags(operand)
            if isinstance(bare, ir.Global | ir.StackRef):
                name = f"@{bare.name}" if isinstance(bare, ir.Global) else _FRAME
                forms.setdefault(name, set()).add(operand.flags if isinstance(operand, ir.TargetFlagged) else ())
    return forms


def _code(block: Block) -> list[Instruction]:
    return [inst for inst in block if not inst.is_debug]


def _typed_name(function: Function) -> Callable[[str], Hashable]:
    registers = function.registers
    return lambda name: (name, registers.classes.get(name), registers.types.get(name))


def _signature(inst: Instruction, identify: Callable[[str], Hashable]) -> Hashable:
    def essence(operand: Operand) -> Hashable:
        if not isinstance(operand, Reg):
            return operand
        role = operand.is_def, operand.implicit, operand.undef, operand.internal, operand.early_clobber
        return identify(operand.name), operand.sub, role, operand.tied_def

    flags = frozenset(inst.flags).difference(_CODE_GENERATION_HINTS)
    attributes = tuple(attribute for attribute in inst.attributes if attribute[0] not in DEBUG_ATTRIBUTES)
    return inst.opcode, tuple(map(essence, inst.operands)), flags, inst.memory, inst.bundled, attributes


def _outline(function: Function) -> list[object]:
    numbers: dict[str, int] = {}
    classes, types = function.registers.classes, function.registers.types

    def identify(name: str) -> Hashable:
        if name[0] == "$":
            return name
        return numbers.setdefault(name, len(numbers)), classes.get(name), types.get(name)

    return [(_surroundings(block), [_signature(inst, identify) for inst in _code(block)]) for block in function.blocks]


def _surroundings(block: Block) -> object:
    return block.number, {after.number for after in block.successors}, block.is_landing_pad, block.is_address_taken


def falls_into(block: Block) -> int | None:
    following = block.function.block_after(block)
    is_open = following in block.successors and not (block.last and block.last.info.is_barrier)
    return following.number if following and is_open else None


# Finds what the rewritten function newly tells later passes, which no run can check.
#
# A flag, a memory operand, a call's register mask and a marker such as ADJCALLSTACKDOWN change nothing in a run, but
# llc acts on them. Dropping such a claim only allows less. A new one is seen by counting: the function has more
# instructions with the claim than it had, and more than the instructions that it gained can account for.


def new_claim(before: Function, after: Function) -> tuple[Instruction, str] | None:
    """An instruction of `after`, with its claim in words."""
    old, new, invented = _Tally(before), _Tally(after, before), invented_fast_math(before, after)
    for (opcode, claim), count in new.by_opcode.items():
        gained = max(new.opcodes[opcode] - old.opcodes[opcode], 0)
        is_more = new.totals[claim] > old.totals[claim] and count - old.by_opcode[opcode, claim] > gained
        if is_more or claim in invented:
            return new.first[opcode, claim], claim
    return None


def invented_fast_math(before: Function, after: Function) -> set[str]:
    """The fast-math flags that no instruction of the original has."""
    return after.analysis(liberties.fast_math_flags) - before.analysis(liberties.fast_math_flags)


def _kept_flags(inst: Instruction, original: Function | None) -> set[str]:
    """Those of the G_TRUNC that selection has turned into this copy."""
    twin = original.registers.definition(inst.reg(0).name) if original and inst.opcode == "COPY" else None
    return set(twin.flags) if twin and twin.opcode == "G_TRUNC" and twin.reg(1).name == inst.reg(1).name else set()


class _Tally:
    def __init__(self, function: Function, original: Function | None = None) -> None:
        self.opcodes: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        self.by_opcode: Counter[tuple[str, str]] = Counter()
        self.first: dict[tuple[str, str], Instruction] = {}
        for inst in function.instructions():
            self.opcodes[inst.opcode] += 1
            for claim in () if inst.is_debug else dict.fromkeys(_claims(inst)):
                if claim in _RUN_AS_POISON and claim in _kept_flags(inst, original):
                    continue
                self.totals[claim] += 1
                self.by_opcode[inst.opcode, claim] += 1
                self.first.setdefault((inst.opcode, claim), inst)


def _claims(inst: Instruction) -> Iterator[str]:
    is_strict = "strictfp" in inst.block.function.ir.attributes
    for flag in inst.flags:
        is_run = inst.info.is_generic and flag in _RUN_AS_POISON
        if not (is_run or flag in _HINTS or (flag == "nofpexcept" and not is_strict)):
            yield flag
    for access in inst.memory:
        yield from _memory_claims(access, inst.block.function)
    for operand in inst.operands:
        if isinstance(operand, ir.RegisterMask):
            yield f"the register mask {operand}"
    if inst.opcode.startswith(_MARKERS):
        yield f"{inst.opcode} {', '.join(map(str, inst.explicit_operands))}"
    if inst.opcode.startswith("INLINEASM") and not any(reg.early_clobber and not reg.implicit for reg in inst.defs):
        yield "results that may share a register with a source"
    yield from (f"{name} {value}" for name, value in inst.attributes if name not in DEBUG_ATTRIBUTES)


def _memory_claims(access: MemoryOperand, function: Function) -> Iterator[str]:
    yield from (flag for flag in access.flags if flag != "volatile" and flag not in _HINTS)
    yield from (f"!{kind} {node}" for kind, node in access.metadata)
    if isinstance(access.source, ir.StackRef):
        yield f"an access to {ir.StackRef(access.source.index, fixed=access.source.fixed)}"
    elif access.source is not None:
        yield f"an access to {access.source}"
    if access.address_space:
        yield f"addrspace {access.address_space}"
    size = function.bits(access.type) // 8 if access.type else 0
    alignment = min(access.align or size, _LARGEST_ALIGNMENT)
    yield from (f"align {1 << power}" for power in range(1, alignment.bit_length()))


def lost_branch_target(before: Function, after: Function) -> Instruction | None:
    """A mark at the start of a block of the original, such as ENDBR64, if fewer blocks now start with its like."""
    admits = check_rules(before).admits_indirect_branch

    def marks(function: Function) -> list[Instruction]:
        firsts = (next((inst for inst in block if not inst.info.is_meta), None) for block in function.blocks)
        return [inst for inst in firsts if inst and admits(inst)]

    old = marks(before)
    kept = Counter((inst.opcode, inst.operands) for inst in marks(after)) if old else Counter()
    lost = Counter((inst.opcode, inst.operands) for inst in old) - kept
    return next((inst for inst in old if (inst.opcode, inst.operands) in lost), None)


def unfounded_zeros(before: Function, after: Function) -> Instruction | None:
    """A SUBREG_TO_REG that has lost the write which cleared the upper bits. Only in a run does it make zeros."""
    for inst in after.instructions():
        if inst.opcode == "SUBREG_TO_REG" and inst.reg(0).is_virtual and _widens_a_mere_part(inst):
            twin = before.registers.definition(inst.reg(0).name)
            if twin and twin.opcode == inst.opcode and not _widens_a_mere_part(twin):
                return inst
    return None


def _widens_a_mere_part(widening: Instruction) -> bool:
    """Whether only copies lie between it and a register whose upper bits may be anything."""
    function, seen = widening.block.function, set()
    inst: Instruction | None = widening
    while inst and inst.uses and inst not in seen and (inst is widening or inst.opcode in ("COPY", "EXTRACT_SUBREG")):
        seen.add(inst)
        source = inst.uses[0]
        if source.is_physical:
            return not function.machine.registers.is_constant(source.name)
        maker = function.registers.definition(source.name)
        if source.sub or inst.opcode == "EXTRACT_SUBREG":
            if not (maker and maker.opcode == widening.opcode and maker.operands[-1] == widening.operands[-1]):
                return True
            widening = maker
        inst = maker
    return False


def early_overlaps(function: Function) -> list[Instruction]:
    """Those with an untied source in an `early-clobber` result. The semantics read every source first."""
    overlap = function.machine.registers.overlap
    return [
        inst
        for inst in function.instructions()
        for result in inst.defs
        if result.early_clobber and result.is_physical and inst.opcode != "BUNDLE"
        for position, source in enumerate(inst.explicit_operands)
        if type(source) is Reg and source.is_physical and not (source.is_def or source.undef)
        if overlap(source.name, result.name) and inst.tied_def(position) is None
    ]
