"""A wave, as one arbitrary lane sees it. A term that varies stands for its value in that lane."""

from __future__ import annotations

from .terms import VARYING, Term, Terms, reachable

ACROSS_LANES = ("ballot", "read_lane")
"""Operations whose first operand counts in every lane. The solver knows them only through `Wave.own_share`."""

_BITWISE = ("and", "or", "xor")


class Wave:
    def __init__(self, terms: Terms, size: int) -> None:
        self._terms = terms
        self.size = size
        self.lane = terms.unknown("lane", (size - 1).bit_length(), depends=VARYING) if size else terms.false
        self._own_bits: dict[Term, Term] = {}
        self._under: dict[Term, tuple[set[Term], dict[Term, Term]]] = {}

    def ballot(self, condition: Term) -> Term:
        terms = self._terms
        if not condition.depends & VARYING:
            return terms.select(condition, terms.constant(-1, self.size), terms.constant(0, self.size))
        return terms.make("ballot", self.size, (condition,), depends=condition.depends & ~VARYING)

    def read_lane(self, value: Term, lane: Term) -> Term:
        if not value.depends & VARYING:
            return value
        operands = value, self._terms.resize(lane, self.lane.bits)
        return self._terms.make("read_lane", value.bits, operands, depends=value.depends & ~VARYING | lane.depends)

    def own_share(self, across: Term) -> Term:
        """What this lane knows about a ballot or a lane read."""
        terms, source = self._terms, across.operands[0]
        if across.op == "ballot":
            return terms.apply("eq", self._shifted_bit(across), source)
        return terms.either(terms.differ(across.operands[1], self.lane), terms.apply("eq", across, source))

    def _shifted_bit(self, mask: Term) -> Term:
        terms = self._terms
        if mask.equals(0) or mask.equals(-1):
            return terms.extract(mask, 0, 1)
        wide = terms.resize(mask, max(mask.bits, self.size))
        return terms.extract(terms.apply("lshr", wide, terms.resize(self.lane, wide.bits)), 0, 1)

    def own_bit(self, mask: Term) -> Term:
        """This lane's bit. Logic on masks becomes logic on the conditions that they were made from."""
        terms, known = self._terms, self._own_bits
        if mask.bits < self.size:
            return self._shifted_bit(mask)

        def is_logic(term: Term) -> bool:
            return term not in known and term.bits == mask.bits and (term.op in _BITWISE or term.op == "select")

        for term in reachable([mask], is_logic):
            if term in known or term.bits != mask.bits:
                continue
            if term.op == "select":
                known[term] = terms.select(term.operands[0], known[term.operands[1]], known[term.operands[2]])
            elif term.op in _BITWISE:
                known[term] = terms.apply(term.op, known[term.operands[0]], known[term.operands[1]])
            else:
                known[term] = term.operands[0] if term.op == "ballot" else self._shifted_bit(term)
        return known[mask]

    def assuming(self, guard: Term, root: Term) -> Term:
        """A term that equals `root` wherever the guard holds, without the choices between active and idle lanes."""
        if not root.depends & guard.depends & VARYING:
            return root
        if guard not in self._under:
            self._under[guard] = set(reachable([guard], lambda term: term.op == "and")), {}
        facts, simpler = self._under[guard]

        def is_decided(term: Term) -> bool:
            return term.op == "select" and term.operands[0] in facts

        def is_open(term: Term) -> bool:
            if term in simpler or term in facts or not term.depends & VARYING:
                return False
            return not is_decided(term) and term.op not in ACROSS_LANES

        for term in reachable([root], is_open):
            if is_open(term):
                simpler[term] = self._terms.remake(term, tuple(simpler[operand] for operand in term.operands))
            elif term not in simpler:
                simpler[term] = self._terms.true if term in facts else term.operands[1] if is_decided(term) else term
        return simpler[root]
