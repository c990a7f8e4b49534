"""What an instruction computes for one lane: a formula for each word that it writes, taken from its semantics.

A formula is a term over numbered inputs. Formulas are shared by the whole process, so an instruction's meaning runs
once for all the instructions of its shape, and two encodings of one operation get the very same term.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from math import inf
from typing import NamedTuple

from mirtool import ir
from mirtool.checks.proof.terms import VARYING, Symbolic, Term, Terms, reachable, symbolic
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, Operand
from mirtool.machine import Machine
from mirtool.semantics import floats
from mirtool.semantics.float_spellings import SPELLINGS, arithmetic
from mirtool.semantics.physical import cells_of
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

WORD = 32
UNDEFINED_CELL = "undefined"  # nothing writes it
_BITWISE = ("and", "or", "xor")


class NoProofError(Exception):
    """That shows no difference."""


class _Formulas(Terms):
    def check_limits(self) -> None:
        """They grow with the code that was read, not with a search."""

    def unknown(self, name: Hashable, bits: int, operands: Sequence[Term] = (), depends: int = 0) -> Term:
        if name in SPELLINGS:
            return symbolic(SPELLINGS[name](Symbolic(self, *operands))).term
        result = super().unknown(name, bits, operands, depends)
        if name in floats.commuting_functions():
            result = symbolic(arithmetic(name, *(Symbolic(self, each) for each in (result, *operands)))).term
        return result

    def extract(self, term: Term, low: int, bits: int) -> Term:
        """Logic on a pair of registers is logic on each, and the low word of a sum or a product needs no high one."""
        if bits == WORD < term.bits and (term.op in _BITWISE or (low == 0 and term.op in ("add", "sub", "mul"))):
            return self.apply(term.op, *(self.extract(operand, low, bits) for operand in term.operands))
        if term.op in ("add", "mul") and bits == WORD and low + bits < term.bits:
            return self.extract(
                self.apply(term.op, *(self.resize(each, low + bits) for each in term.operands)), low, bits
            )
        return super().extract(term, low, bits)

    def select(self, condition: Term, if_set: Term, if_clear: Term) -> Term:
        """A minimum or a maximum has one form for both orders of its operands."""
        if condition.op in ("ult", "slt") and {if_set, if_clear} == set(condition.operands):
            first, second = condition.operands
            if first.number > second.number:
                return super().select(self.apply(condition.op, second, first), if_clear, if_set)
        return super().select(condition, if_set, if_clear)


FORMULAS = _Formulas(inf)
_ACTIVE = FORMULAS.unknown("active", 1, depends=VARYING)
_LANE = FORMULAS.unknown("lane", WORD, depends=VARYING)
_POSITIONS: dict[Term, int] = {}


@cache
def placeholder(position: int, bits: int) -> Term:
    term = FORMULAS.unknown(("input", position), bits)
    _POSITIONS[term] = position
    return term


@cache
def inputs_of(formula: Term) -> tuple[Term, ...]:
    return tuple(sorted((term for term in reachable([formula]) if term in _POSITIONS), key=_POSITIONS.__getitem__))


def substitute(formula: Term, given: Mapping[Term, Term]) -> Term:
    made = dict(given)
    for term in reachable([formula]):
        if term not in made:
            made[term] = FORMULAS.remake(term, tuple(made[operand] for operand in term.operands))
    return made[formula]


@cache
def is_logic(formula: Term) -> bool:
    """Whether each bit of a word depends on the same bit of the inputs alone, and all in the same way."""
    if formula.op in _BITWISE:
        return all(map(is_logic, formula.operands))
    return formula.bits == WORD and (formula in _POSITIONS or formula.equals(0) or formula.equals(-1))


def _without_inversion(term: Term) -> tuple[Term, bool]:
    is_inverted = term.op == "xor" and term.operands[1] is FORMULAS.true
    return term.operands[0] if is_inverted else term, is_inverted


class Kind(Enum):
    MOVE = auto()
    DATA = auto()
    LOGIC = auto()  # bitwise, so it may be of masks
    ANY = auto()  # whether such logic leaves a bit set; its `parts` are the words
    OWN_BIT = auto()  # a move that keeps no more of a mask
    BALLOT = auto()  # a word of a mask; the formula is the active lane's bit


Source = str | tuple[str, ...]  # a cell, or the cells of a mask whose own bit the lane reads


class Result(NamedTuple):
    cell: str
    sources: tuple[Source, ...]  # one for each of `inputs_of(formula)`
    kind: Kind
    formula: Term
    is_masked: bool = False  # whether only an active lane writes it
    parts: tuple[Term, ...] = ()
    half: int = 0  # of the wave, for a ballot or an own bit
    is_inverted: bool = False  # of a ballot, or of a branch's condition


class Summary(NamedTuple):
    results: tuple[Result, ...]
    target: Block | None = None
    condition: Result | None = None


@cache
def _physical_cells(machine: Machine, name: str) -> tuple[str, ...]:
    size, position, found = machine.registers.size(name), 0, []
    for cell in cells_of(machine, name, size) if size else ():
        if position % WORD == 0:
            found.append(f"{cell.owner}:{cell.low}")
        position += cell.bits
    return tuple(found) or (name,)


class Summarizer(State):
    """Runs a meaning on placeholders. What looks at memory or at other lanes is unsupported, as in any `State`."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.vector_cells: set[str] = set()
        self._halves = check_rules(function).half_registers
        self._boolean_class = check_rules(function).boolean_class
        self._cells: dict[str, tuple[str, ...]] = {}
        self._reset()

    def _reset(self) -> None:
        self._sources: dict[Term, Source] = {}
        self._held: dict[str, Term] = {}
        self._written: dict[str, bool] = {}  # with whether only active lanes write
        self._merged = ""
        self._branch: tuple[Block, Term] | None = None

    def _whole(self, name: str) -> tuple[str, int | None]:
        """For half a physical register, the whole one and its place there."""
        low = self._halves.get(name[name.rfind("_") :]) if name[0] == "$" else None
        return (name, None) if low is None else (name[: name.rfind("_")], low)

    def is_half(self, name: str) -> bool:
        return self._whole(name)[1] is not None

    def is_per_lane(self, name: str) -> bool:
        """Selection leaves scalar tuples of vector registers, which llc then makes vectors."""
        if name not in self._per_lane and not super().is_per_lane(name) and name[0] == "%":
            maker = self.function.registers.definition(name)
            if maker and maker.opcode == "REG_SEQUENCE":
                self._per_lane[name] = any(self.is_per_lane(reg.name) for reg in maker.uses)
        return self._per_lane[name]

    def is_boolean(self, name: str) -> bool:
        """Whether it has one bit for each lane. Its cells are those of a mask."""
        return self.function.registers.classes.get(name) == self._boolean_class

    def cells(self, name: str, bits: int = 0) -> tuple[str, ...]:
        """The words of a register. `bits` is for those that the semantics keep for themselves."""
        found = self._cells.get(name)
        if found is None:
            if name == ir.NO_REGISTER:
                return ()
            is_own = name[0] == "%" and name not in self.function.registers.classes
            if name[0] == "$":
                found = _physical_cells(self.machine, self._whole(name)[0])
            else:
                bits = bits if is_own else self.wave_size if self.is_boolean(name) else self.width(name, -1)
                if bits <= 1:
                    raise NoProofError(f"{name} is not made of words")
                found = tuple(f"{name}:{low}" for low in range(0, bits, WORD))
            if not is_own and (self.is_per_lane(name) or self.is_boolean(name)):
                self.vector_cells.update(found)
            self._cells[name] = found
        return found

    def summary(self, run: Callable[[], None], inst: Instruction | None = None) -> Summary | None:
        self._reset()
        try:
            run()
            if inst:
                self._clobber(inst)
            results = [self._result(cell, self._held[cell], is_masked) for cell, is_masked in self._written.items()]
            kept = tuple(each for each in results if each.kind is not Kind.MOVE or each.sources != (each.cell,))
            if self._branch is None or self._branch[1] is FORMULAS.false:
                return Summary(kept)
            target, taken = self._branch
            return Summary(kept, target, None if taken is FORMULAS.true else self._condition(taken))
        except UnsupportedError:
            return None

    def _clobber(self, inst: Instruction) -> None:
        """What the tables say that it writes, and its meaning does not."""
        for name in inst.info.implicit_defs:
            if name not in check_rules(self.function).mask_registers and self.cells(name)[0] not in self._written:
                old = self.get(name, self.width(name, 2 * WORD))
                self.put(name, old.unknown(("clobbered by", inst.opcode), old.bits, ()))

    def _condition(self, taken: Term) -> Result:
        term, is_inverted = _without_inversion(taken)
        if term.op == "eq" and term.operands[1].equals(0):
            term, is_inverted = FORMULAS.invert(term), not is_inverted
        return self._result("", term, False)._replace(is_inverted=is_inverted)

    def _result(self, cell: str, term: Term, is_masked: bool) -> Result:
        whole, low = (term.operands[0], term.detail) if term.op == "extract" else (term, 0)
        is_ballot = whole.op == "ballot" and term.bits == WORD and low % WORD == 0 and cell not in self.vector_cells
        is_inverted = False
        if is_ballot:
            if substitute(whole.operands[0], {_ACTIVE: FORMULAS.false}) is not FORMULAS.false:
                raise UnsupportedError("it sets the bits of inactive lanes")
            term, is_inverted = _without_inversion(substitute(whole.operands[0], {_ACTIVE: FORMULAS.true}))
        if term.depends and any(each is _ACTIVE or each.op == "ballot" for each in reachable([term])):
            raise UnsupportedError("it depends on other lanes")
        sources = tuple(map(self._sources.__getitem__, inputs_of(term)))
        if is_ballot:
            return Result(cell, sources, Kind.BALLOT, term, half=low // WORD, is_inverted=is_inverted)
        reads_bit = any(isinstance(each, tuple) for each in sources)
        if cell not in self.vector_cells and (term.depends or reads_bit or self.vector_cells.intersection(sources)):
            raise UnsupportedError("a scalar depends on the lane")
        if term in _POSITIONS and not reads_bit:
            return Result(cell, sources, Kind.MOVE, term, is_masked)
        test, is_set = _without_inversion(term)
        if is_set and test.op == "eq" and test.operands[1].equals(0) and test.operands[0].bits == self.wave_size:
            words = tuple(FORMULAS.extract(test.operands[0], at, WORD) for at in range(0, self.wave_size, WORD))
            if all(map(is_logic, words)) and cell not in self.vector_cells:
                return Result(cell, sources, Kind.ANY, term, parts=words)
        kind = Kind.LOGIC if is_logic(term) and cell not in self.vector_cells else Kind.DATA
        return Result(cell, sources, kind, term, is_masked)

    def _input(self, source: Source, bits: int) -> Term:
        term = placeholder(len(self._sources), bits)
        self._sources[term] = source
        return term

    def _word(self, cell: str, bits: int) -> Term:
        if cell not in self._held:
            self._held[cell] = self._input(cell, bits)
        return self._held[cell]

    # The domain

    def constant(self, value: int, bits: int) -> Symbolic:
        return Symbolic(FORMULAS, FORMULAS.constant(value, bits))

    def arbitrary(self, bits: int) -> Symbolic:
        words = (self._input(UNDEFINED_CELL, min(WORD, bits - low)) for low in range(0, bits, WORD))
        return Symbolic(FORMULAS, FORMULAS.concat(words))

    def _widths(self, name: str, bits: int) -> list[tuple[str, int]]:
        cells = self.cells(name, bits)
        if len(cells) == 1 and (bits <= WORD or not self.machine.registers.size(name)):
            return [(cells[0], bits)]
        if len(cells) * WORD != bits:
            raise UnsupportedError(f"{name} is used with another width")
        return [(cell, WORD) for cell in cells]

    def get(self, name: str, bits: int) -> Symbolic:
        name, low = self._whole(name)
        if low is not None:
            return self.get(name, WORD).extract(low, bits)
        if name[0] == "$" and any(self.machine.registers.overlap(name, zero) for zero in self.semantics.zero_registers):
            return self.constant(0, bits)
        return Symbolic(FORMULAS, FORMULAS.concat(self._word(*each) for each in self._widths(name, bits)))

    def put(self, name: str, value: Value) -> None:
        is_masked, self._merged = self._merged == name, ""
        name, low = self._whole(name)
        if low is not None:
            value = self.get(name, WORD).insert(low, value)
        if symbolic(value).poison:
            raise UnsupportedError("it makes poison")
        if name[0] == "%" or not self.machine.registers.is_constant(name):
            for at, (cell, bits) in enumerate(self._widths(name, value.bits)):
                self._held[cell] = FORMULAS.extract(symbolic(value).term, at * WORD, bits)
                self._written[cell] = is_masked

    def active(self) -> Value:
        return Symbolic(FORMULAS, _ACTIVE)

    def merge_active(self, name: str, value: Value) -> Value:
        self._merged = name
        return value

    def lane_id(self) -> Value:
        return Symbolic(FORMULAS, _LANE)

    def lane_bit(self, mask: Value) -> Value:
        term = symbolic(mask).term
        if term.equals(0) or term.equals(-1):
            return mask.bit(0)
        words = [FORMULAS.extract(term, low, WORD) for low in range(0, term.bits, WORD)] if term.bits >= WORD else []
        cells = tuple(cell for word in words if isinstance(cell := self._sources.get(word), str))
        if len(cells) * WORD != self.wave_size or term.bits != self.wave_size or self.vector_cells.intersection(cells):
            return super().lane_bit(mask)
        return Symbolic(FORMULAS, self._input(cells, 1))

    def ballot(self, condition: Value) -> Value:
        return Symbolic(FORMULAS, FORMULAS.make("ballot", self.wave_size, (symbolic(condition).term,), depends=VARYING))

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        info = self._executing.info if self._executing else None
        if info is None or info.is_call or info.may_load or info.has_side_effects:
            raise UnsupportedError("its result may change with time")
        lane = _LANE if any(self.is_per_lane(reg.name) for reg in self._defs()) else FORMULAS.false
        return Symbolic(FORMULAS, lane).unknown(name, bits, inputs)

    def _defs(self) -> list[ir.Reg]:
        return self._executing.defs if self._executing else []

    def address_of(self, symbol: Operand, bits: int) -> Value:
        if not isinstance(ir.without_target_flags(symbol), ir.Global | ir.ExternalSymbol | ir.StackRef):
            raise NoProofError("it takes the address of code or of a table")
        offset = 0
        if isinstance(symbol, ir.Global):
            offset, symbol = symbol.offset, replace(symbol, offset=0)
        name: Hashable = "symbol", str(symbol)
        return Symbolic(FORMULAS, FORMULAS.unknown(name, bits)) + offset

    def branch(self, target: Block, condition: Value | None = None) -> None:
        if self._branch:
            raise UnsupportedError("it branches twice")
        self._branch = target, FORMULAS.true if condition is None else symbolic(condition).term
