"""32-bit integer vector instructions as formulas, free of their encodings, and the way back to instructions.

An identity merges an inner formula into an outer one that reads it. `absorb` applies one to every reader of an
instruction, which then goes. So a value with several readers is no obstacle, as it is to llc's patterns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Opcode
from mirtool.transform.rewrite import Edit

from .site import WORD, Draft, Site

Term = int | Reg
"""An unsigned constant, or a register with no flags."""

INNER = Reg("inner")
"""Stands in the outer formula for the result of the inner one."""


class Formula(NamedTuple):
    """Named as its opcode. A shift has its amount first, and a commutative pair its constant."""

    name: str
    terms: tuple[Term, ...]


Identity = Callable[[Formula, Formula], Formula | None]
"""Of the outer formula and the inner."""

COMMUTATIVE = ("ADD_U32", "AND_B32", "OR_B32", "XOR_B32", "MIN_U32", "MAX_U32", "MIN_I32", "MAX_I32")
SHIFTS = ("LSHLREV_B32", "LSHRREV_B32", "ASHRREV_I32")
_OTHERS = ("SUB_U32", "SUBREV_U32", "NOT_B32", "BFE_U32", "BFE_I32", "AND_OR_B32", "LSHL_OR_B32", "LSHL_ADD_U32")
_NAMES = {f"V_{name}_{form}": name for name in (*COMMUTATIVE, *SHIFTS, *_OTHERS) for form in ("e32", "e64")}
_SOURCES = ("src0", "src1", "src2")
_MOST_READERS = 4
_BYTES_FOR_AN_INSTRUCTION = 4  # how much longer the code may get for one vector instruction fewer


def formula(name: str, *terms: Term) -> Formula:
    if name == "SUBREV_U32":
        name, terms = "SUB_U32", terms[::-1]
    elif name == "NOT_B32":
        name, terms = "XOR_B32", (WORD, *terms)
    elif name in COMMUTATIVE and isinstance(terms[1], int):
        terms = terms[::-1]
    return Formula(name, tuple(term & WORD if isinstance(term, int) else term for term in terms))


def has_formula(info: Opcode) -> bool:
    return info.name in _NAMES


def decode(at: Site, inst: Instruction, holders: dict[int, Reg], inner: Reg | None = None) -> Formula | None:
    """The register `inner` becomes `INNER`. Scalar registers with constants become those, and go into `holders`."""
    if inst.opcode not in _NAMES or not at.effects(inst).is_plain or inst.named("clamp") not in (None, Imm(0)):
        return None
    terms: list[Term] = []
    for source in map(inst.named, _SOURCES):
        if isinstance(source, Imm):
            terms.append(source.value)
        elif isinstance(source, Reg) and not source.undef:
            register = INNER if at.same(source, inner) else source.as_use()
            value = None if register is INNER or at.is_vector(source) else at.constant(source, inst)
            if value is not None:
                holders[value] = register
            terms.append(register if value is None else value)
        elif source is not None:
            return None
    return formula(_NAMES[inst.opcode], *terms)


def _spellings(wanted: Formula) -> Iterator[tuple[str, tuple[Term, ...]]]:
    """The shortest first."""
    name, terms = wanted
    if name == "XOR_B32" and terms[0] == WORD:
        name, terms = "NOT_B32", terms[1:]
    yield f"V_{name}_e32", terms
    if name in COMMUTATIVE or name == "SUB_U32":
        yield f"V_{name.replace('SUB', 'SUBREV')}_e32", terms[::-1]
    yield f"V_{name}_e64", terms


def encode(at: Site, result: Reg, wanted: Formula, holders: Mapping[int, Reg]) -> Draft | None:
    """A constant that the encoding has no room for comes from its holder."""
    for opcode, terms in _spellings(wanted):
        choices = ((term, holders[term]) if isinstance(term, int) and term in holders else (term,) for term in terms)
        for sources in product(*choices):
            if draft := at.draft(opcode, result, **dict(zip(_SOURCES, sources, strict=False))):
                return draft
    return None


def absorb(at: Site, identity: Identity) -> Edit | None:
    """Merges the site's instruction into all its readers, or into none."""
    inst, result = at.inst, at.result
    inner_holders: dict[int, Reg] = {}
    inner = decode(at, inst, inner_holders)
    readers = None if inner is None else result_readers(at)
    if inner is None or not readers or len(readers) > _MOST_READERS:
        return None
    drafts = []
    for reader in readers:
        holders: dict[int, Reg] = {}
        outer = decode(at, reader, holders, result)
        merged = identity(outer, inner) if outer and outer.terms.count(INNER) == 1 else None
        if merged is None:
            return None
        writes = at.between(inst, reader)[1]
        if writes & (at.cells.exec | at.cells_of(result)):
            return None
        if any(writes & at.cells_of(term) for term in inner.terms):
            if len(readers) > 1 or not may_write_early(at, reader):
                return None
            return take_over(at, reader, encode(at, reader.reg(0), merged, inner_holders))
        holders |= {value: held for value, held in inner_holders.items() if not writes & at.cells_of(held)}
        draft = encode(at, reader.reg(0), merged, holders)
        if draft is None:
            return _absorb_with_move(at, reader, merged, holders) if len(readers) == 1 else None
        drafts.append(draft)
    if sum(draft.size for draft in drafts) > sum(map(at.size, (inst, *readers))) + _BYTES_FOR_AN_INSTRUCTION:
        return None
    at.forget_debug_values(inst)
    for reader, draft in zip(readers, drafts, strict=True):
        at.put(draft, reader)
    return at.erase(inst)


def result_readers(at: Site) -> list[Instruction] | None:
    """Of the site's result. A virtual register's index tells what the live-ins do not."""
    result, inst = at.result, at.inst
    if result.is_physical:
        return at.readers(inst)
    registers = at.function.registers
    if result.sub or registers.definition(result.name) is not inst:
        return None
    uses = registers.uses(result.name)
    found = [other for other in at.below() if other in uses]
    return found if len(found) == len(uses) else None


def may_write_early(at: Site, reader: Instruction) -> bool:
    """Whether the only reader of the site's result could do its work at the site."""
    reads, writes = at.between(at.inst, reader)
    others, result = at.effects(reader).reads & ~at.cells_of(at.result), reader.reg(0)
    return result.is_physical and not (writes & others or (reads | writes) & at.cells_of(result))


def take_over(at: Site, reader: Instruction, draft: Draft | None) -> Edit | None:
    """The draft, at the site, replaces both its instruction and the reader."""
    if draft is None:
        return None
    read = at.effects(reader).reads
    at.forget_debug_values(at.inst)
    reader.erase()
    edit = at.put(draft)
    at.sweep(read, at.inst)
    return edit


def _absorb_with_move(at: Site, reader: Instruction, merged: Formula, holders: Mapping[int, Reg]) -> Edit | None:
    """Before GFX10 an instruction of three sources has no literal. A scalar move is cheaper than a vector operation."""
    inst = at.inst
    spare = at.free("sgpr", 1, inst, reader)
    if spare is None:
        return None
    for value in (term for term in merged.terms if isinstance(term, int)):
        move = at.draft("S_MOV_B32", spare, value)
        draft = encode(at, reader.reg(0), merged, {**holders, value: Reg(spare)})
        if move and draft and move.size + draft.size <= at.size() + at.size(reader) + _BYTES_FOR_AN_INSTRUCTION:
            at.forget_debug_values(inst)
            at.insert(move, reader)
            at.put(draft, reader)
            return at.erase(inst)
    return None
