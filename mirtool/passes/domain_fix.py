"""`domain-fix`: chooses an execution domain for each instruction that has a form in several.

Instructions that hand values to each other are joined in a group for as long as some domain fits them all. An
instruction with a fixed domain settles the groups that it reads from, and what stays open gets the preferred domain.
Every form computes the same, so no choice can be wrong.

One sweep in reverse post-order reaches the fixed point. A loop's header has a value for every place, and what comes
round the back edge is merged into that value's group, which every instruction that it reached shares.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.domains import DomainRules
from mirtool.ir import Block, Function, Instruction, Property
from mirtool.target import target_of, targets_with
from mirtool.transform.base import Log, Pass


@dataclass(frozen=True)
class DomainFix(Pass):
    """Choose the execution domain of vector instructions and moves, so that fewer values cross."""

    name = "domain-fix"
    llc_places = ("after x86-execution-domain-fix", "after arm-execution-domain-fix")
    targets = targets_with(lambda target: target.has("domains"))
    needs = (Property.NO_VIRTUAL_REGISTERS,)

    def run(self, function: Function, log: Log) -> None:
        rules = target_of(function.machine).domains
        assert rules is not None
        choices = {inst: found for inst in function.instructions() if (found := rules.choices(inst))}
        if not choices:
            return
        for inst, domain in _choose_domains(function, choices, rules).items():
            if rules.move_to(inst, domain):
                log.count(f"to-{rules.names[domain]}")


def _first_domain(domains: int) -> int:
    return domains & -domains


class _Group:
    """A node of a union-find forest. The root holds the domains that fit all members: it is open while several do."""

    __slots__ = ("_domains", "_parent")

    def __init__(self, domains: int) -> None:
        self._domains = domains
        self._parent = self

    def _root(self) -> _Group:
        node = self
        while node._parent is not node:
            node._parent = node._parent._parent
            node = node._parent
        return node

    @property
    def domains(self) -> int:
        return self._root()._domains

    @property
    def is_open(self) -> bool:
        return self.domains != _first_domain(self.domains)

    def narrow(self, domains: int) -> bool:
        """Keep only these domains, unless none would be left."""
        root = self._root()
        common = root._domains & domains
        root._domains = common or root._domains
        return bool(common)

    def merge(self, other: _Group) -> bool:
        """Share a domain from now on, if one fits both."""
        if not self.narrow(other.domains):
            return False
        other._root()._parent = self._root()
        return True


class _Value:
    """What a register holds: the result of an instruction of `group`."""

    __slots__ = ("_crossed", "group")

    def __init__(self, group: _Group) -> None:
        self.group = group
        self._crossed = 0  # the other domains that have read it, and so need not wait for it again

    @property
    def available(self) -> int:
        return self.group.domains | self._crossed

    def read_in(self, domain: int) -> None:
        """Collapse the group: to the reader's domain if that fits, and else the value has to cross."""
        if not self.group.narrow(domain):
            self.group.narrow(_first_domain(self.group.domains))
            self._crossed |= domain


State = dict[int, _Value]  # by place; one that is missing has no domain


def _choose_domains(
    function: Function, choices: Mapping[Instruction, Collection[int]], rules: DomainRules
) -> dict[Instruction, int]:
    """One of its `choices` for each instruction that can be reached."""
    order = function.analysis(BlockOrder)
    layout = {block: position for position, block in enumerate(function.blocks)}
    groups: dict[Instruction, _Group] = {}
    headers: dict[Block, State] = {}
    exits: dict[Block, State] = {}
    for block in order.blocks:
        state: State = {}
        predecessors = sorted(filter(order.is_reachable, block.predecessors), key=layout.__getitem__)
        for predecessor in filter(exits.__contains__, predecessors):
            _join(state, exits[predecessor])
        if not all(predecessor in exits for predecessor in predecessors):
            state = {place: state.get(place) or _Value(_Group(sum(rules.names))) for place in rules.all_places}
            headers[block] = dict(state)
        for inst in block:
            if inst in choices:
                groups[inst] = _visit_flexible(inst, sum(choices[inst]), state, rules)
            elif not inst.is_debug:
                _visit_fixed(inst, state, rules)
        exits[block] = state
        for header in filter(headers.__contains__, block.successors):
            _join(headers[header], state)
    return {inst: _first_domain(group.domains) for inst, group in groups.items()}


def _join(entry: State, arriving: State) -> None:
    for place, value in sorted(arriving.items()):
        known = entry.setdefault(place, value)
        if not known.group.is_open:
            value.group.narrow(_first_domain(known.available))
        elif value.group.is_open:
            known.group.merge(value.group)
        else:
            known.read_in(_first_domain(value.available))


def _sources(inst: Instruction, rules: DomainRules) -> list[int]:
    """An `undef` source counts: the hardware still waits for the register."""
    return rules.places(reg for reg in inst.uses if not reg.implicit)


def _read_in(domain: int, inst: Instruction, state: State, rules: DomainRules) -> None:
    for place in _sources(inst, rules):
        state.setdefault(place, _Value(_Group(domain))).read_in(domain)


def _visit_fixed(inst: Instruction, state: State, rules: DomainRules) -> None:
    if inst.info.is_call and rules.guesses_across_calls:
        return
    domain = rules.domain_of(inst)
    if domain:
        _read_in(domain, inst, state, rules)
    for place in rules.written(inst):
        if domain:
            state[place] = _Value(_Group(domain))
        else:
            state.pop(place, None)


def _visit_flexible(inst: Instruction, domains: int, state: State, rules: DomainRules) -> _Group:
    """Sources whose domain is settled choose first. The open ones then join the instruction, if they still can."""
    group = _Group(domains)
    places = _sources(inst, rules)
    sources = [state[place] for place in places if place in state]
    for value in sources:
        if not value.group.is_open:
            group.narrow(value.available)
    for value in sources:
        if value.group.is_open:
            group.merge(value.group)
    if group.is_open:
        for place in places:
            state.setdefault(place, _Value(group))
    else:
        _read_in(group.domains, inst, state, rules)
    for place in rules.written(inst):
        state[place] = _Value(group)
    return group
