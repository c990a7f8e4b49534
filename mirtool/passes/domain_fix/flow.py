"""Follows vector values through a function, and chooses a domain for each instruction that has several forms.

One sweep in reverse post-order reaches the fixed point. A loop's header has a value for every register, and
what comes round the back edge is merged into that value's group, which every instruction that it reached shares.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Block, Function, Instruction
from mirtool.targets.x86.domains import DOMAINS, VECTOR_REGISTERS, domain_of, vector_registers, vector_writes

from .values import Group, Value, first_domain

State = dict[int, Value]  # by register number; a register that is missing has no domain

_REGISTERS = sorted(set(VECTOR_REGISTERS.values()))


def choose_domains(function: Function, choices: Mapping[Instruction, Collection[int]]) -> dict[Instruction, int]:
    """One of its `choices` for each instruction that can be reached."""
    order = function.analysis(BlockOrder)
    layout = {block: position for position, block in enumerate(function.blocks)}
    groups: dict[Instruction, Group] = {}
    headers: dict[Block, State] = {}
    exits: dict[Block, State] = {}
    for block in order.blocks:
        state: State = {}
        predecessors = sorted(filter(order.is_reachable, block.predecessors), key=layout.__getitem__)
        for predecessor in filter(exits.__contains__, predecessors):
            _join(state, exits[predecessor])
        if not all(predecessor in exits for predecessor in predecessors):
            state = {register: state.get(register) or Value(Group(sum(DOMAINS))) for register in _REGISTERS}
            headers[block] = dict(state)
        for inst in block:
            if inst in choices:
                groups[inst] = _visit_flexible(inst, sum(choices[inst]), state)
            elif not inst.is_debug:
                _visit_fixed(inst, state)
        exits[block] = state
        for header in filter(headers.__contains__, block.successors):
            _join(headers[header], state)
    return {inst: first_domain(group.domains) for inst, group in groups.items()}


def _join(entry: State, arriving: State) -> None:
    for register, value in sorted(arriving.items()):
        known = entry.setdefault(register, value)
        if not known.group.is_open:
            value.group.narrow(first_domain(known.available))
        elif value.group.is_open:
            known.group.merge(value.group)
        else:
            known.read_in(first_domain(value.available))


def _sources(inst: Instruction) -> list[int]:
    """An `undef` source counts: the hardware still waits for the register."""
    return vector_registers(reg for reg in inst.uses if not reg.implicit)


def _read_in(domain: int, inst: Instruction, state: State) -> None:
    for register in _sources(inst):
        state.setdefault(register, Value(Group(domain))).read_in(domain)


def _visit_fixed(inst: Instruction, state: State) -> None:
    domain = domain_of(inst)
    if domain:
        _read_in(domain, inst, state)
    for register in vector_writes(inst):
        if domain:
            state[register] = Value(Group(domain))
        else:
            state.pop(register, None)


def _visit_flexible(inst: Instruction, domains: int, state: State) -> Group:
    """Sources whose domain is settled choose first. The open ones then join the instruction, if they still can."""
    group = Group(domains)
    registers = _sources(inst)
    sources = [state[register] for register in registers if register in state]
    for value in sources:
        if not value.group.is_open:
            group.narrow(value.available)
    for value in sources:
        if value.group.is_open:
            group.merge(value.group)
    if group.is_open:
        for register in registers:
            state.setdefault(register, Value(group))
    else:
        _read_in(group.domains, inst, state)
    for register in vector_writes(inst):
        state[register] = Value(group)
    return group
