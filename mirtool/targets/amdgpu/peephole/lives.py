"""The life of a value in a physical register, within one block, and how to move it to another register.

A life begins at the instruction that makes the value and ends at its last reader. A reader that must leave its result
in the same register, as `v_fmac` must, carries the life on. A `Renaming` maps 32-bit registers, so that it can also
change a tuple whose words belong to several lives. It changes nothing until all its instructions prove encodable.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mirtool.ir import Instruction, Operand, Reg

from .site import Draft, Site, joined, words

_HALVES = ("_lo16", "_hi16")
_LISTS = ("BUNDLE", "KILL")  # their operands have no class


class Life(NamedTuple):
    register: str
    makers: list[Instruction]  # the first, and those that carry it on
    readers: list[Instruction]

    @property
    def last(self) -> Instruction:
        return self.readers[-1] if self.readers else self.makers[0]


def parts(register: str) -> tuple[str, ...]:
    """The 32-bit registers of a tuple or of `$vcc`. Any other register is its own only part."""
    return ("$vcc_lo", "$vcc_hi") if register == "$vcc" else words(register) or (register,)


def carries_on(at: Site, inst: Instruction, cells: int) -> bool:
    """Whether the instruction reads and writes these cells, and would be longer or illegal if they were two places."""
    found = at.effects(inst)
    if not found.reads & found.writes & cells:
        return False
    if inst.opcode.startswith(("V_ADDC_", "V_SUBB")) and not cells & at.cells.vector:
        return True
    specs = zip(inst.info.operands, inst.operands, strict=False)
    return any(spec.tied_to is not None and at.cells_of(operand) & cells for spec, operand in specs)


def life_of(at: Site, maker: Instruction, register: str) -> Life | None:
    """None unless the value stays whole until its last reader, and a vector's lanes stay the same."""
    cells = at.cells_of(register)
    if register[0] != "$" or not cells:
        return None
    life = Life(register, [maker], [])
    watched = cells | at.cells.exec if cells & at.cells.vector else cells
    while (readers := at.readers(life.makers[-1], register)) is not None:
        if not readers:
            return life
        last = readers[-1]
        if at.between(life.makers[-1], last)[1] & watched or (last.in_bundle and at.effects(last).writes & cells):
            return None
        life.readers.extend(readers)
        if not carries_on(at, last, cells):
            return life
        if at.effects(last).ends & cells != cells:
            return None
        life.makers.append(last)
    return None


def first_maker(at: Site, register: str, before: Instruction) -> Instruction | None:
    """Where the life begins that a register has just before an instruction."""
    maker = at.definition(register, before)
    while maker is not None and carries_on(at, maker, at.cells_of(register)):
        maker = at.definition(register, maker)
    return maker if maker is not None and not maker.in_bundle else None


def span(at: Site, life: Life) -> list[Instruction] | None:
    """What follows the first maker, up to the last reader and the rest of its bundle."""
    found: list[Instruction] = []
    is_past = life.last is life.makers[0]
    for inst in at.below(life.makers[0]):
        if is_past and not inst.bundled:
            return found
        found.append(inst)
        is_past = is_past or inst is life.last
    return found if is_past else None


def is_vacant(at: Site, register: str, life: Life, ignored: Sequence[Instruction] = ()) -> bool:
    """Whether the life could be in this register, if the `ignored` instructions did not write it."""
    cells, first = at.cells_of(register), life.makers[0]
    if at.effects(first).writes & cells or not at.is_dead(register, first) or (code := span(at, life)) is None:
        return False
    if code and code[-1] not in life.makers and at.effects(code[-1]).is_plain:
        code.pop()  # it reads before it writes
    return not any(at.effects(inst).writes & cells for inst in code if inst not in ignored)


class Renaming:
    def __init__(self, at: Site) -> None:
        self._at = at
        self._new_names: dict[Instruction, dict[tuple[str, bool], str]] = defaultdict(dict)

    def move(self, life: Life, register: str) -> Renaming:
        for old, new in zip(parts(life.register), parts(register), strict=True):
            for inst in life.makers:
                self._new_names[inst][old, True] = new
            for inst in life.readers:
                self._new_names[inst][old, False] = new
        return self

    def leave_out(self, *code: Instruction) -> Renaming:
        for inst in code:
            self._new_names.pop(inst, None)
        return self

    def operands(self, inst: Instruction) -> list[Operand]:
        """With the new names, which need not exist."""
        names = self._new_names[inst]
        return [_renamed(each, names) if type(each) is Reg else each for each in self._at.cells.undecorated(inst)]

    def plan(self) -> dict[Instruction, Sequence[Operand]] | None:
        """The new operands of each instruction, if all can take them as they are."""
        found: dict[Instruction, Sequence[Operand]] = {}
        for inst in self._new_names:
            found[inst] = operands = self.operands(inst)
            if not self.fits(inst, operands):
                return None
        return found

    def fits(self, inst: Instruction, operands: Sequence[Operand]) -> bool:
        at, info, table = self._at, inst.info, self._at.machine.registers
        count, is_plain = len(info.operands), at.effects(inst).is_plain
        if not (is_plain or inst.opcode in _LISTS or _takes_any_register(inst)):
            return False
        if not is_plain and any(result.early_clobber for result in inst.defs):
            return False  # a load that is replayed after a page fault reads its address again
        for position, (old, new) in enumerate(zip(at.cells.undecorated(inst), operands, strict=True)):
            if isinstance(new, Reg) and new != old:
                if not table.has(new.name):
                    return False
                if inst.opcode not in _LISTS:
                    name = info.operands[position].register_class if position < count else None
                    wanted = table.register_class(name) if name else None
                    if wanted is None or not wanted.contains(new.name):
                        return False
                    if not is_plain and info.operands[position].tied_to is not None:
                        return False
        return not is_plain or at.draft(inst.opcode, *operands[:count]) is not None

    def commit(self) -> bool:
        """Carry it out, if all instructions can take the new names."""
        plan = self.plan()
        for inst, operands in (plan or {}).items():
            replace(self._at, inst, inst.opcode, operands)
        return plan is not None


def _takes_any_register(inst: Instruction) -> bool:
    info = inst.info
    if info.is_opaque or info.is_call or "frame-setup" in inst.flags or "frame-destroy" in inst.flags:
        return False
    if "SALU" in info.traits:
        return inst.opcode.startswith(("S_AND", "S_OR", "S_XOR"))
    return not info.traits.isdisjoint(("FLAT", "DS", "MUBUF", "SMRD")) and "D16" not in inst.opcode


def _renamed(operand: Reg, names: dict[tuple[str, bool], str]) -> Reg:
    name, half = (operand.name[:-5], operand.name[-5:]) if operand.name.endswith(_HALVES) else (operand.name, "")
    old = parts(name)
    new = tuple(names.get((part, operand.is_def), part) for part in old)
    if new == old:
        return operand
    whole = "$vcc" if new == parts("$vcc") else joined(*new)
    return operand._replace(name=whole + half, kill=False, dead=False, renamable=False)


def replace(at: Site, inst: Instruction, opcode: str, operands: Sequence[Operand]) -> None:
    """Unlike `Site.put`, this erases nothing: the rest of a renaming may still be to come."""
    if [each.name for each in inst.defs] != [each.name for each in operands if type(each) is Reg and each.is_def]:
        at.forget_debug_values(inst)
    attributes = [pair for pair in inst.attributes if pair[0] != "debug-instr-number"]
    inst.rewrite(opcode, operands, attributes=attributes if opcode != inst.opcode else None)
    at.changed[inst.block] = None


def replace_all(at: Site, drafts: dict[Instruction, Draft]) -> None:
    for inst, draft in drafts.items():
        replace(at, inst, draft.info.name, draft.operands)
