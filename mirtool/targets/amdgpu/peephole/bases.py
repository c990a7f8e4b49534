"""A global access adds a 32-bit vector offset to a scalar base by itself, so no vector code need do it."""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Operand, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .forms import named_operands
from .site import Site, joined, words

_ACCESS = re.compile(r"GLOBAL_(LOAD|STORE)_(DWORD(X\d)?|[SU]?BYTE|[SU]?SHORT)")


def _scalar_word(at: Site, source: Operand, reader: Instruction) -> tuple[str, Instruction] | None:
    """The SGPR that an operand is or is a copy of, and the instruction that read it."""
    if at.is_vector(source) and (copy := at.producer(source, "V_MOV_B32_e32", before=reader)):
        source, reader = copy.operands[1], copy
    return (source.name, reader) if isinstance(source, Reg) and source.name.startswith("$sgpr") else None


@rule("V_ADDC_U32_e32", "V_ADDC_U32_e64")
def scalar_base(at: Site) -> Replacement:
    """load(base + zext(offset)) is load(base, offset). Not where the GPU would extend the offset's sign."""
    if not at.effects(at.inst).is_plain:
        return None
    high = named_operands(at.inst, at.inst.operands)[1]
    for upper, zero in ((high["src0"], high["src1"]), (high["src1"], high["src0"])):
        if at.constant(zero) == 0 and (base_high := _scalar_word(at, upper, at.inst)):
            break
    else:
        return None
    adder = at.producer(high["src2"], "V_ADD_CO_U32_e32", "V_ADD_CO_U32_e64")
    if adder is None or at.machine.has("gfx1250-insts") or at.readers(adder, high["src2"]) != [at.inst]:
        return None
    low = named_operands(adder, adder.operands)[1]
    if any(at.constant(each.get("clamp", 0)) for each in (low, high)):
        return None
    if not (at.cells_of(high["sdst"]) & at.cells_of("$sgpr_null64") or at.is_dead(high["sdst"])):
        return None
    for lower, offset in ((low["src0"], low["src1"]), (low["src1"], low["src0"])):
        base_low = _scalar_word(at, lower, adder)
        if base_low and isinstance(offset, Reg) and offset.name.startswith("$vgpr") and not offset.undef:
            base = joined(base_low[0], base_high[0])
            accesses = _accesses(at, adder, offset.name, base)
            if accesses and all(at.holds(word, since, accesses[-1]) for word, since in (base_low, base_high)):
                _rebase(at, accesses, base, offset.name)
                for inst in (at.inst, adder):
                    at.forget_debug_values(inst)
                    at.erase(inst)
                return IN_PLACE
    return None


def _accesses(at: Site, adder: Instruction, offset: str, base: str) -> list[Instruction] | None:
    """All readers of the sum, if they are accesses that can take the base and still find the offset."""
    pair = joined(adder.reg(0).name, at.result.name)
    if not (words(pair) and at.machine.registers.has(pair) and at.machine.registers.has(base)):
        return None
    live, found, last = at.cells_of(adder.reg(0)), [], adder
    is_whole = has_offset = True
    for inst in at.below(adder):
        effects = at.effects(inst)
        if inst.opcode == "BUNDLE":
            continue
        if effects.reads & live:
            others = (each for each in inst.uses if each is not inst.named("vaddr"))
            if not (is_whole and has_offset and live == at.cells_of(pair) and at.same(inst.named("vaddr"), pair)):
                return None
            if not _takes_base(at, inst, base) or any(at.cells_of(each) & live for each in others):
                return None
            found.append(inst)
        if effects.writes & at.cells.exec:
            break
        last = inst
        if inst is at.inst:
            live |= at.cells_of(at.result)
            continue
        is_whole = is_whole and not effects.writes & live
        has_offset = has_offset and not effects.writes & at.cells_of(offset)
        live &= ~(effects.writes if _ACCESS.fullmatch(inst.opcode.removesuffix("_SADDR")) else effects.ends)
        if not live:
            return found
    return None if at.live_cells(live, last) else found


def _takes_base(at: Site, inst: Instruction, base: str) -> bool:
    info = at.machine.opcode(f"{inst.opcode}_SADDR")
    if info is None or inst.info.is_opaque or not _ACCESS.fullmatch(inst.opcode):
        return False
    wanted = at.machine.registers.register_class(info.operands[info.index["saddr"]].register_class or "")
    return wanted is not None and wanted.contains(base) and not any(each.early_clobber for each in inst.defs)


def _rebase(at: Site, accesses: list[Instruction], base: str, offset: str) -> None:
    for inst in accesses:
        info = at.machine.opcode(f"{inst.opcode}_SADDR")
        assert info is not None
        pair, given = inst.named("vaddr"), {"saddr": Reg(base), "vaddr": Reg(offset)}
        names = sorted(info.index, key=info.index.__getitem__)
        explicit = [given.get(name) or inst.operands[inst.info.index[name]] for name in names]
        inst.rewrite(info.name, (*explicit, *inst.operands[len(inst.info.operands) :]))
        if head := next((each for each in at.above(inst) if not each.bundled), None) if inst.bundled else None:
            kept = [each for each in head.operands if not at.same(each, pair) or (type(each) is Reg and each.is_def)]
            head.rewrite(operands=(*kept, Reg(base, implicit=True), Reg(offset, implicit=True)))
    at.changed[at.inst.block] = None
