"""Proves that one function refines another, or finds inputs on which it does not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from time import process_time

from mirtool.checks.duties import Duties, left_defined
from mirtool.execution import layout
from mirtool.execution.interpreter import Inputs
from mirtool.ir import Function
from mirtool.semantics.state import UnsupportedError

from .execution import Access, Execution, Observation, Setting
from .lockstep import MismatchError, prove_in_lockstep, suits
from .paths import forward_order
from .regions import prove_by_regions
from .terms import ACROSS_LANES, LimitError, Symbolic, Term, Terms, Wave, all_cases, reachable, satisfy, symbolic, worse

_INSTRUCTION_LIMIT = 4000


@dataclass(frozen=True, slots=True)
class Proof:
    proved: bool
    counterexample: Inputs | None = None  # a candidate: only a run on it shows that the functions differ
    reason: str = ""  # why nothing was proved


# The question of a proof: is there an input on which the second function does what the first may not?


def prove(before: Function, after: Function, seconds: float) -> Proof:
    """Whether `after` does only what `before` may do, on every input."""
    return Prover(before, after, seconds).finish()


class Prover:
    """The methods that cost less than runs come first, and the rest when asked. They share the `seconds` of CPU."""

    def __init__(self, before: Function, after: Function, seconds: float) -> None:
        self._before, self._after, self._seconds, self._spent = before, after, seconds, 0.0
        self._suits = suits(before) and suits(after) and before.machine.arch == after.machine.arch
        self._failure: Exception | None = None  # of the latest method

    @cached_property
    def is_proved_quickly(self) -> bool:
        return self._suits and (self._try(prove_by_regions) or self._try(partial(prove_in_lockstep, merges=False)))

    def finish(self) -> Proof:
        if self.is_proved_quickly:
            return Proof(True)
        if isinstance(self._failure, MismatchError) and self._try(partial(prove_in_lockstep, merges=True)):
            return Proof(True)
        whole = _prove_whole(self._before, self._after, process_time() + self._seconds - self._spent, self._seconds)
        if whole.proved or whole.counterexample is not None or self._failure is None:
            return whole
        failure = self._failure
        return Proof(False, failure.candidate() if isinstance(failure, MismatchError) else None, str(failure))

    def _try(self, method: Callable[[Function, Function, float, float], None]) -> bool:
        start = process_time()
        try:
            method(self._before, self._after, start + self._seconds - self._spent, self._seconds)
        except (UnsupportedError, LimitError) as failure:
            self._failure = failure
            return False
        finally:
            self._spent += process_time() - start
        return True


def _prove_whole(before: Function, after: Function, deadline: float, seconds: float) -> Proof:
    """All paths at once, so the two sides may branch as they like, but may not loop or call."""
    try:
        for function in (before, after):
            forward_order(function)
            if sum(not inst.is_debug for inst in function.instructions()) > _INSTRUCTION_LIMIT:
                raise LimitError("the function is too large to prove")
        if (before.machine.arch, before.machine.wave_size) != (after.machine.arch, after.machine.wave_size):
            raise UnsupportedError("the functions are for different machines")
        terms = Terms(deadline)
        wave = Wave(terms, before.machine.wave_size)
        alignments = [slot.alignment for side in (before, after) for slot in side.frame.objects if not slot.ref.fixed]
        setting = Setting(terms, wave, min(alignments, default=1), Duties(before, after), left_defined(before))
        first, second = Execution(before, setting), Execution(after, setting, is_rewritten=True)
        first.run()
        second.run()
        if not (first.has_results or first.events or first.address_bits):
            raise UnsupportedError("it has no result, store or effect to compare")
        violation = reduce(terms.either, _violations(first, second), terms.false)
        if violation is terms.false:
            return Proof(True)
        return _Search(first, second, violation, seconds).conclude()
    except (UnsupportedError, LimitError) as reason:
        return Proof(False, reason=str(reason))


def _violations(first: Execution, second: Execution) -> Iterator[Term]:
    terms = first.terms
    if second.undefined is not first.undefined:
        yield second.undefined
    if [name for name, _ in first.events] != [name for name, _ in second.events]:
        raise UnsupportedError("the functions do not have the same stores and effects in the same order")
    for (_, expected), (_, found) in zip(first.events, second.events, strict=True):
        yield _mismatch(terms, expected, found)
    for key, expected in first.results.items():
        yield _mismatch(terms, expected, second.results[key]) if key in second.results else expected.guard
    yield second.unkept
    yield from (_strays(first, access) for access in dict.fromkeys(second.accesses) if access not in first.accesses)
    if first.wave_size:
        yield worse(*(side.get(side.exec_name, side.wave_size) for side in (first, second)))
    for space, bits in sorted((first.address_bits | second.address_bits).items()):
        yield _memory_differs(first, second, space, bits)


def _strays(first: Execution, access: Access) -> Term:
    """Whether a load touches a byte that the original does not, or a store one that it does not write then."""
    terms = first.terms
    if not (access.is_store or access.may_fault):
        return terms.false  # if it reads another value for standing elsewhere, the results show that
    twins = [
        other
        for other in first.accesses
        if (other.space, other.address.bits) == (access.space, access.address.bits)
        and (not access.is_store or (other.is_store and other.period == access.period))
    ]
    base, offset = access.address.base_and_offset()
    near = [other for other in twins if other.address.base_and_offset()[0] is base]
    missed = terms.false
    for byte in range(access.size):
        covering = [
            other.guard for other in near if 0 <= offset + byte - other.address.base_and_offset()[1] < other.size
        ]
        if not covering:
            place = Symbolic(terms, access.address) + byte
            inside = (symbolic((place - Symbolic(terms, other.address)).ult(other.size)).term for other in twins)
            covering = [terms.both(other.guard, within) for other, within in zip(twins, inside, strict=True)]
        missed = terms.either(missed, terms.invert(reduce(terms.either, covering, terms.false)))
    return terms.both(access.guard, missed)


def _mismatch(terms: Terms, expected: Observation, found: Observation) -> Term:
    wrong = reduce(terms.either, map(worse, expected.values, found.values), terms.false)
    return terms.either(terms.differ(expected.guard, found.guard), terms.both(expected.guard, wrong))


def _memory_differs(first: Execution, second: Execution, space: int, bits: int) -> Term:
    """At an address that the solver chooses, outside the own stack."""
    terms, frame = first.terms, first.frame(bits)
    address = terms.unknown(("anywhere", space), bits)
    differs = worse(*(side.memory(space).load(address, 1, frame) for side in (first, second)))
    if not (first.function.frame.objects or second.function.frame.objects) or layout.STACK.stop >> bits:
        return differs
    depth = Symbolic(terms, terms.apply("sub", address, frame)) - layout.STACK.start
    return terms.both(differs, terms.invert(symbolic(depth.ult(len(layout.STACK))).term))


class _Search:
    """Tries the cheap questions first. Each "no" is a proof; only the last "yes" is a counterexample."""

    def __init__(self, first: Execution, second: Execution, violation: Term, seconds: float) -> None:
        from .solver import Solver, Sweep  # z3 is slow to load, and identical terms do not need it

        self._first = first
        self._second = second
        self._terms = terms = first.terms
        self._solver = Solver(terms, seconds)
        self._registers = first.inputs | second.inputs
        self._premise = terms.invert(first.undefined)
        if first.wave_size:
            some_lane_runs = terms.is_set(first.on_entry(first.exec_name, first.wave_size))
            self._premise = terms.both(self._premise, some_lane_runs)
        in_second = reachable(term for term in reachable([violation]) if term.number in second.new_terms)
        in_both = {term for term in in_second if term.number in first.new_terms}
        self._goal = self._with_premises(Sweep(terms, first.wave, self._solver).simplify(violation, in_both))
        self._parts = reachable([self._goal])

    def _with_premises(self, claim: Term) -> Term:
        claim = self._terms.both(self._premise, claim)
        shares = (self._first.wave.own_share(term) for term in reachable([claim]) if term.op in ACROSS_LANES)
        return reduce(self._terms.both, shares, claim)

    def conclude(self) -> Proof:
        solver, goal = self._solver, self._goal
        opaque = {term.op for term in self._parts} & {"mul", "udiv", "urem"}
        if opaque and solver.satisfy(goal, opaque=opaque) is None:
            return Proof(True)
        wanted = [self._first.on_entry(name, bits) for name, bits in self._registers.items()]
        cases = all_cases(goal) if opaque else None
        numbers = solver.satisfy(goal, wanted) if cases is None else satisfy(goal, wanted, cases)
        if numbers is not None and not self._first.wave_size and set(self._first.choices) & set(self._parts):
            numbers = self._whatever_first_chooses(wanted, numbers)
        if numbers is None:
            return Proof(True)
        return Proof(False, self._inputs(numbers), "the solver could not rule out a difference")

    def _whatever_first_chooses(self, wanted: list[Term], fallback: list[int]) -> list[int] | None:
        """So far the first function copied the second's arbitrary values. Now it may choose any."""
        first, second = self._first, self._second
        free = Execution(first.function, first.setting, chooser="first")
        free.run()
        violation = reduce(self._terms.either, _violations(free, second), self._terms.false)
        goal = self._terms.both(self._terms.invert(free.undefined), violation)
        try:
            return self._solver.satisfy(goal, wanted, for_all=dict.fromkeys(free.choices))
        except LimitError:
            return fallback

    def _inputs(self, numbers: list[int]) -> Inputs:
        """Every lane gets the numbers of the lane that the solver chose."""
        return {name: [number] for name, number in zip(self._registers, numbers, strict=True)}
