"""Drops extensions from selected code, where the upper bits are right already or nobody reads them.

Both questions are answered by gathering claims. "x is extended from n bits" holds if x's instruction makes it so,
given claims about its sources; "only n bits of x are read" holds likewise, given claims about its readers' results.
A claim that comes up again is taken as true, which is induction over the rounds of a loop. Nothing is remembered
between questions, so a rewrite never rests on bits that an earlier one gave up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .flow import SELECTS
from .site import ZERO, RiscvSite, wrapped

Claim = TypeVar("Claim")

_MOST_CLAIMS = 200
_MOST_READERS = 200
_WORD_OPERATIONS = "ADD ADDI SUB MUL DIV DIVU REM REMU SLL SRL SRA SLLI SRLI SRAI ROL ROR RORI"
_ON_WORDS = frozenset(f"{name}W" for name in _WORD_OPERATIONS.split())
_FLOATS = "HSD"
# What a result is always extended from, and whether by its sign.
_RESULTS = {
    **dict.fromkeys((*_ON_WORDS, "LW", "FMV_X_W"), (32, True)),
    **{f"FCVT_{word}_{kind}": (32, True) for word in ("W", "WU") for kind in _FLOATS},
    **{f"{test}_{kind}": (1, False) for test in ("FEQ", "FLT", "FLE") for kind in _FLOATS},
    **dict.fromkeys(("SLT", "SLTU", "SLTI", "SLTIU"), (1, False)),
    **dict.fromkeys(("CLZ", "CTZ", "CPOP", "CLZW", "CTZW", "CPOPW"), (7, False)),
    **{"LB": (8, True), "LH": (16, True), "LBU": (8, False), "LHU": (16, False), "LWU": (32, False)},
    **{"SEXT_B": (8, True), "SEXT_H": (16, True), "ZEXT_H_RV64": (16, False)},
}
# How many low bits of its first source an instruction reads.
_FIRST_SOURCES = {
    **{"SB": 8, "SH": 16, "SW": 32, "SEXT_B": 8, "SEXT_H": 16, "ZEXT_H_RV64": 16, "FMV_H_X": 16, "FMV_W_X": 32},
    **dict.fromkeys(("CLZW", "CTZW", "CPOPW", "ADD_UW", "SLLI_UW", "SH1ADD_UW", "SH2ADD_UW", "SH3ADD_UW"), 32),
    **{f"FCVT_{kind}_{word}": 32 for word in ("W", "WU") for kind in _FLOATS},
}
_AMOUNTS = dict.fromkeys(("SLL", "SRL", "SRA", "ROL", "ROR"), 6)
_AMOUNTS |= {f"{opcode}W": 5 for opcode in _AMOUNTS}
_BITWISE = frozenset({"COPY", "PHI", "AND", "OR", "XOR", "ANDN", "ORN", "XNOR", "ANDI", "ORI", "XORI"})
# No bit of a result depends on a higher bit of a source.
_UPWARDS = _BITWISE | {"ADD", "ADDI", "SUB", "MUL", "SLL", "SH1ADD", "SH2ADD", "SH3ADD"}
_UPWARDS |= {"ADDW", "ADDIW", "SUBW", "MULW", "SLLW"}
_WORD_FORMS = {"ADD": "ADDW", "ADDI": "ADDIW", "SUB": "SUBW", "MUL": "MULW", "SLLI": "SLLIW"}
_LOADS = {8: ("LBU", "LB"), 16: ("LHU", "LH"), 32: ("LWU", "LW")}


class Extended(NamedTuple):
    register: str
    bits: int
    by_sign: bool

    def follows_from(self, bits: int, by_sign: bool) -> bool:
        return bits <= self.bits if by_sign == self.by_sign else self.by_sign and bits < self.bits

    def holds_for(self, value: int) -> bool:
        return value == wrapped(value, self.bits) if self.by_sign else 0 <= value < 1 << self.bits


def _all_hold(first: Claim, premises: Callable[[Claim], Sequence[Claim] | None]) -> bool:
    claims, seen = [first], {first}
    for claim in claims:
        needed = premises(claim)
        if needed is None or len(claims) > _MOST_CLAIMS:
            return False
        claims += (each for each in dict.fromkeys(needed) if each not in seen)
        seen.update(needed)
    return True


def _immediate(inst: Instruction) -> int | None:
    last = inst.operands[-1]
    return last.value if isinstance(last, Imm) else None


def _reads_only(at: RiscvSite, register: str, bits: int) -> bool:
    def premises(claim: tuple[str, int]) -> list[tuple[str, int]] | None:
        name, bits = claim
        if bits >= 64:
            return []
        readers = at.registers.uses(name)
        if name[0] == "$" or len(readers) > _MOST_READERS or at.is_float(name):
            return None
        needed = []
        for reader in readers:
            positions = [1] if reader.is_phi else [i for i, each in enumerate(reader.operands) if _is(each, name)]
            for position in positions:
                harmless = _harmless_bits(reader, position, bits)
                if harmless is None:
                    return None
                if harmless < 64:
                    needed.append((reader.reg(0).name, harmless))
        return needed

    return _all_hold((register, bits), premises)


def _is(operand: object, name: str) -> bool:
    return isinstance(operand, Reg) and operand.name == name


def _harmless_bits(reader: Instruction, position: int, bits: int) -> int | None:
    """How many low bits of the reader's result stay as they are, if a source changes above `bits`."""
    opcode, immediate = reader.opcode, _immediate(reader)
    if reader.info.is_opaque:
        return None
    if position == reader.info.def_count and _FIRST_SOURCES.get(opcode, 64) <= bits:
        return 64
    if (opcode in _ON_WORDS and bits >= 32) or (position == 2 and opcode in _AMOUNTS and _AMOUNTS[opcode] <= bits):
        return 64
    if immediate is not None:
        if opcode in ("ANDI", "ORI") and (immediate if opcode == "ANDI" else ~immediate) >> bits == 0:
            return 64
        if opcode == "SLLI":
            return min(64, bits + immediate)
        if opcode in ("SRLI", "SRAI", "SRLIW", "SRAIW"):
            return bits - immediate if bits > immediate else None
    if position == 2 and opcode in _AMOUNTS:
        return None
    return bits if opcode in _UPWARDS or (position >= 4 and SELECTS.fullmatch(opcode)) else None


def _extension_premises(at: RiscvSite, claim: Extended, inst: Instruction) -> list[Extended] | None:
    opcode, immediate = inst.opcode, _immediate(inst)
    sources = [claim._replace(register=use.name) for use in inst.uses]
    if opcode in _RESULTS and claim.follows_from(*_RESULTS[opcode]):
        return []
    if SELECTS.fullmatch(opcode):
        return sources[-2:]
    if opcode in ("COPY", "PHI", "OR", "XOR", "MIN", "MAX", "MINU", "MAXU"):
        return sources
    if opcode == "AND":
        # One source with zeros on top is enough.
        narrow = (each._replace(bits=each.bits - each.by_sign, by_sign=False) for each in sources)
        return [] if any(_is_evident(at, each) for each in narrow) else sources
    if immediate is None:
        return None
    if opcode == "LUI":
        return [] if claim.holds_for(wrapped(immediate << 12, 32)) else None
    if opcode == "ADDI" and sources and (upper := _upper_immediate(at, sources[0].register)) is not None:
        return [] if claim.holds_for(upper + immediate) else None
    if opcode == "ANDI" and immediate >= 0 and claim.follows_from(immediate.bit_length(), False):
        return []
    if opcode in ("ANDI", "ORI", "XORI"):
        return sources if claim.holds_for(immediate) or (opcode == "ANDI" and not claim.by_sign) else None
    if opcode in ("SRLI", "SRAI", "SRLIW", "SRAIW") and immediate:
        if claim.follows_from((32 if opcode[-1] == "W" else 64) - immediate, opcode[2] == "A"):
            return []
        return sources if opcode == ("SRAI" if claim.by_sign else "SRLI") else None
    if opcode == "SLLI" and claim.bits > immediate:
        return [source._replace(bits=claim.bits - immediate) for source in sources]
    return None


def _upper_immediate(at: RiscvSite, register: str) -> int | None:
    inst = at.registers.definition(register)
    value = _immediate(inst) if inst is not None and inst.opcode == "LUI" else None
    return 0 if register == ZERO else None if value is None else wrapped(value << 12, 32)


def _is_evident(at: RiscvSite, claim: Extended) -> bool:
    """From the register's own instruction."""
    inst = at.registers.definition(claim.register)
    return inst is not None and inst.opcode != "AND" and _extension_premises(at, claim, inst) == []


def _extending_form(at: RiscvSite, claim: Extended, inst: Instruction) -> str | None:
    """An opcode that gives the same low bits, and extends them."""
    if inst.opcode in _LOADS.get(claim.bits, ()):
        return _LOADS[claim.bits][claim.by_sign]
    if (claim.bits, claim.by_sign) != (32, True) or not all(isinstance(each, Reg | Imm) for each in inst.operands):
        return None
    return None if inst.opcode == "SLLI" and (_immediate(inst) or 0) >= 32 else _WORD_FORMS.get(inst.opcode)


def _is_extended(at: RiscvSite, first: Extended, changes: dict[Instruction, str] | None = None) -> bool:
    """With `changes`, also if it would be once the instructions entered there had their new opcodes."""

    def premises(claim: Extended) -> list[Extended] | None:
        name = claim.register
        if name == ZERO or (name in at.promised and claim.follows_from(*at.promised[name])):
            return []
        inst = at.registers.definition(name)
        if inst is None or inst.info.is_opaque or at.is_float(name):
            return None
        if changes is not None and claim.bits != first.bits:
            return [] if _is_extended(at, claim) else None  # it may not rest on bits that are about to change
        form = None if changes is None else _extending_form(at, claim, inst)
        if changes is None or form is None or form == inst.opcode:
            return _extension_premises(at, claim, inst)
        if _is_extended(at, claim):
            return []
        changes[inst] = form
        return [] if _reads_only(at, name, claim.bits) else None

    return _all_hold(first, premises)


def _extension(at: RiscvSite) -> Extended | None:
    """What the instruction extends, if that is all that it does."""
    inst, opcode, immediate = at.inst, at.opcode, _immediate(at.inst)
    source = inst.operands[1]
    if not (isinstance(source, Reg) and source.is_virtual and not source.sub and inst.reg(0).is_virtual):
        return None
    if opcode in ("SEXT_B", "SEXT_H", "ZEXT_H_RV64"):
        return Extended(source.name, *_RESULTS[opcode])
    if (opcode == "ADDIW" and immediate == 0) or (opcode == "ADD_UW" and _is(inst.operands[2], ZERO)):
        return Extended(source.name, 32, opcode == "ADDIW")
    if opcode == "ANDI" and immediate and immediate > 0 and not immediate & (immediate + 1):
        return Extended(source.name, immediate.bit_length(), False)
    if opcode in ("SRLI", "SRAI") and immediate:
        raised = at.match(source.name, "SLLI")
        if raised and raised[1] == Imm(immediate) and isinstance(raised[0], str):
            return Extended(raised[0], 64 - immediate, opcode == "SRAI")
    return None


_EXTENSIONS = ("ADDIW", "ANDI", "SRLI", "SRAI", "ADD_UW", "SEXT_B", "SEXT_H", "ZEXT_H_RV64")


def _without(at: RiscvSite, source: str) -> Replacement:
    """Also erases the left shift of a pair, which would still count as a reader."""
    first = at.registers.definition(at.inst.reg(1).name)
    at.replace(at.inst, [source])
    if first is not None and first.reg(0).name != source and not at.registers.uses(first.reg(0).name):
        first.erase()
    return IN_PLACE


@rule(*_EXTENSIONS)
def known_extension(at: RiscvSite) -> Replacement:
    """ext x = x, if x is extended already"""
    found = _extension(at)
    return _without(at, found.register) if found and _is_extended(at, found) else None


@rule(*_EXTENSIONS)
def unread_extension(at: RiscvSite) -> Replacement:
    """ext x = x, if nobody reads the upper bits"""
    found = _extension(at)
    return _without(at, found.register) if found and _reads_only(at, at.results[0], found.bits) else None


@rule(*_EXTENSIONS)
def extension_at_source(at: RiscvSite) -> Replacement:
    """sext.w (x + y) = addw x, y and zext (lw p) = lwu p, also through PHIs, if nobody reads the old upper bits"""
    found = _extension(at)
    changes: dict[Instruction, str] = {}
    if not found or not _is_extended(at, found, changes):
        return None
    for inst, opcode in changes.items():
        inst.rewrite(opcode, flags=())
    return _without(at, found.register)
