"""Copies between registers that forwarding or renaming removes, and instructions that are dead or repeated."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .forms import named_operands, shortest
from .lives import Life, Renaming, first_maker, is_vacant, life_of, parts, replace_all
from .site import Draft, Site, joined, words

_COPIES = ("S_MOV_B32", "S_MOV_B64", "V_MOV_B32_e32", "V_MOV_B64_e32", "V_PK_MOV_B32")
_LOW_THEN_HIGH = (Imm(8), Imm(12))  # the modifiers with which V_PK_MOV_B32 copies a pair
_UNTIED = {"V_FMAC_F32_e64": "V_FMA_F32_e64", "V_FMAC_F64_e64": "V_FMA_F64_e64"}


def _copied(at: Site, inst: Instruction) -> tuple[str, str] | None:
    """The destination and the source of a copy between numbered registers."""
    if inst.opcode not in _COPIES:
        return None
    source = inst.named("src0")
    if not isinstance(source, Reg) or source.undef or not at.effects(inst).is_plain:
        return None
    if inst.opcode == "V_PK_MOV_B32":
        selects = (inst.named("src0_modifiers"), inst.named("src1_modifiers"))
        if selects != _LOW_THEN_HIGH or not at.same(source, inst.named("src1")):
            return None
    result = inst.reg(0).name
    is_numbered = all(words(name) or name in ("$vcc", "$vcc_lo") for name in (result, source.name))
    return (result, source.name) if is_numbered and len(parts(result)) == len(parts(source.name)) else None


@rule(*_COPIES)
def idle_copy(at: Site) -> Replacement:
    """A copy into a register that holds the value already, or that nothing reads."""
    if (copy := _copied(at, at.inst)) is None:
        return None
    result, source = copy
    if result == source or at.is_unread(at.inst):
        return at.erase()
    for written, read in ((result, source), (source, result)):
        earlier = at.producer(written, *_COPIES)
        if earlier and _copied(at, earlier) == (written, read) and at.holds(read, earlier):
            return at.erase()
    return None


@rule(*_COPIES)
def forward_copy(at: Site) -> Replacement:
    """d = s; f(d) is f(s), if every reader can take s. An accumulating reader takes its three-address form."""
    if (copy := _copied(at, at.inst)) is None or not (readers := at.readers(at.inst)):
        return None
    result, source = copy
    watched = at.cells_of(result) | at.cells_of(source) | (at.cells.exec if at.is_vector(result) else 0)
    if (at.between(at.inst, readers[-1])[1] | at.effects(at.inst).writes & at.cells_of(source)) & watched:
        return None
    renaming = Renaming(at).move(Life(result, [], readers), source)
    if any(reader.in_bundle for reader in readers):
        return None
    if not renaming.commit():
        drafts: dict[Instruction, Draft] = {}
        for reader in readers:
            if not at.effects(reader).is_plain or (draft := _reading(at, reader, renaming)) is None:
                return None
            drafts[reader] = draft
        if sum(draft.size - at.size(reader) for reader, draft in drafts.items()) > at.size():
            return None
        replace_all(at, drafts)
    at.forget_debug_values(at.inst)
    return at.erase()


def _reading(at: Site, reader: Instruction, renaming: Renaming) -> Draft | None:
    operands, count = renaming.operands(reader), len(reader.info.operands)
    if "VALU" not in reader.info.traits or "16" in reader.opcode or tuple(operands[count:]) != reader.operands[count:]:
        return None
    opcode, named = named_operands(reader, operands)
    if found := shortest(at, opcode, named, reader):
        return found
    if opcode == "V_FMAC_F32_e64" and reader.opcode.endswith("_e32") and isinstance(named["src0"], Imm):
        found = at.draft("V_FMAMK_F32", named["vdst"], named["src1"], named["src0"], named["src2"])
        found = found if named["src0"].value & 0x7F800000 != 0x7F800000 else None  # of two NaNs, the first counts
    return (at.draft(_UNTIED[opcode], **named) if opcode in _UNTIED else None) or found


@rule(*_COPIES)
def compute_in_place(at: Site) -> Replacement:
    """s = f(x); d = s is d = f(x), if d is free from there on. A tuple moves as a whole, and all its copies go."""
    if (copy := _copied(at, at.inst)) is None or at.is_vector(copy[0]) != at.is_vector(copy[1]):
        return None
    result, source = copy
    maker = first_maker(at, source, at.inst)
    if maker is None:
        return None
    cells = at.cells_of(source)
    whole = next((each.name for each in maker.defs if at.cells_of(each) & cells == cells), "")
    target = result if whole == source else _tuple_around(result, source, whole)
    life = life_of(at, maker, whole) if target and at.machine.registers.has(target) else None
    if life is None or target is None or at.cells_of(target) & at.cells_of(whole):
        return None
    pairs = set(zip(parts(target), parts(whole), strict=True))
    final = life.readers[life.readers.index(life.makers[-1]) + 1 :] if len(life.makers) > 1 else life.readers
    copies = [
        reader
        for reader in final
        if (found := _copied(at, reader)) and pairs.issuperset(zip(*map(parts, found), strict=True))
    ]
    if at.inst not in copies or not is_vacant(at, target, life, copies):
        return None
    if not Renaming(at).move(life, target).leave_out(*copies).commit():
        return None
    for each in copies:
        each.erase()
    return IN_PLACE


def _tuple_around(register: str, model: str, model_tuple: str) -> str | None:
    """The tuple in which `register` lies as `model` lies in `model_tuple`. It need not exist."""
    own, around = words(register), words(model_tuple)
    if not own or not words(model) or words(model)[0] not in around:
        return None
    start = int(own[0][5:]) - around.index(words(model)[0])
    return joined(*(f"{own[0][:5]}{start + step}" for step in range(len(around)))) if start >= 0 else None


@rule("V_MOV_B32_e32", "S_MOV_B32")
def build_pair_in_place(at: Site) -> Replacement:
    """A pair of one copied and one computed word is built around the copy's source, if its neighbour is free."""
    if (copy := _copied(at, at.inst)) is None or copy[0][:5] != copy[1][:5]:
        return None
    result, source = copy
    life = life_of(at, at.inst, result)
    if life is None or len(life.makers) > 1:
        return None
    uses = ((reader, use.name) for reader in life.readers for use in reader.uses)
    reader, pair = next(
        ((each, name) for each, name in uses if len(words(name)) == 2 and result in words(name)), (None, "")
    )
    target = _tuple_around(source, result, pair)
    if reader is None or target is None or not at.holds(source, at.inst, life.last) or life.last.in_bundle:
        return None
    side = 1 - words(pair).index(result)
    other, neighbour = words(pair)[side], words(target)[side]
    maker = first_maker(at, other, reader)
    other_life = life_of(at, maker, other) if maker else None
    if other_life is None or neighbour == result or other == source or not is_vacant(at, neighbour, other_life):
        return None
    if (
        at.inst in other_life.readers
        or not Renaming(at).move(life, source).move(other_life, neighbour).leave_out(at.inst).commit()
    ):
        return None
    at.forget_debug_values(at.inst)
    at.inst.erase()
    return IN_PLACE
