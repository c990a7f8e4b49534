"""Which instructions of a block must keep their order.

One pass from the top remembers, for each lane of a virtual register and each unit of a physical one, who wrote it last
and who has read it since, and for memory the accesses since the last fence. Edges that follow from others are mostly
left out, and only a window of accesses is compared in pairs, so the work grows with the block's length.

Any order of the nodes that keeps every edge computes the same, once its `undef`, `killed` and `dead` flags are right.
`DependenceRules` is the type of a target's part `dependences`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from mirtool.ir import Block, Function, Instruction, Operand, Reg, RegisterMask
from mirtool.machine import Machine
from mirtool.target import target_of

from .aliasing import Access, Aliasing, Span
from .instructions import instruction_rules

Node = list[Instruction]  # one instruction, or a bundle
Part = Hashable  # a unit of a physical register, or a virtual register with one of its lanes

WINDOW = 512  # accesses; the one after so many acts as a fence
_POSITIONS = ("EH_LABEL", "GC_LABEL", "ANNOTATION_LABEL", "CFI_INSTRUCTION", "SEH_", "INLINEASM", "ADJCALLSTACK")
_FLOAT_STATE = "the floating-point state"


class Reach(IntEnum):
    """What an instruction keeps in order, besides the users of its registers. Each includes those before it."""

    NOTHING = 0
    ACCESSES = 1  # those that may touch the same bytes
    MEMORY = 2  # every access and every effect
    STATE = 3  # also floating-point arithmetic, whose mode it may change or whose flags it may read
    EVERYTHING = 4


class Dependence(NamedTuple):
    earlier: int  # positions among the nodes
    later: int
    kind: str  # "data", "anti" or "output" for a register; "memory"; "order" for the rest
    subject: str  # the register, or in words what the two share


class DependenceRules:
    """The defaults suit a CPU of which nothing is known."""

    constant_spaces: tuple[int, ...] = ()  # address spaces that nothing writes
    opaque_spaces: tuple[int, ...] = ()  # those in which a memory operand's pointer is not the access's address
    has_timing_check = False  # whether the part `checks` judges the waits and no-ops of reordered code

    def reach(self, inst: Instruction) -> Reach | None:
        """None leaves it to the tables."""
        return None

    def spans(self, inst: Instruction) -> tuple[Sequence[Operand], list[Span]] | None:
        """The operands that make up an access's base, and the bytes that it touches from there."""
        return None

    def are_apart(self, space: int, other: int) -> bool:
        """Whether two address spaces share no byte."""
        return False


@cache
def dependence_rules(machine: Machine) -> DependenceRules:
    return target_of(machine).dependences or DependenceRules()


def nodes_of(block: Block) -> list[Node]:
    """What moves as one. Debug instructions are left out."""
    nodes: list[Node] = []
    for inst in block:
        if inst.is_debug:
            continue
        if inst.bundled and nodes:
            nodes[-1].append(inst)
        else:
            nodes.append([inst])
    return nodes


def is_timed(function: Function) -> bool:
    """Whether the code has its waits and no-ops, which count instructions. Use it through `Function.analysis`."""
    return instruction_rules(function.machine).counts_on_distances(function)


def dependences(
    nodes: Sequence[Node], matters: Callable[[int, int], bool] | None = None, checks_timing: bool = False
) -> Iterator[Dependence]:
    """The edges between a block's nodes, by their later end. With `matters`, only those between the pairs it accepts.

    Nothing moves in code that has its waits and no-ops, unless the caller `checks_timing` itself. Even then the
    accesses keep their order, because a wait counts them.
    """
    if not nodes:
        return
    block = nodes[0][0].block
    timed = block.function.analysis(is_timed)
    matters = matters or (lambda earlier, later: True)
    registers, memory = _Registers(block, nodes), _Memory(block.function, matters)
    wall, wall_name = -1, ""
    for at, node in enumerate(nodes):
        reach = max(map(reach_of, node))
        name = node[0].opcode
        if timed and not checks_timing:
            reach, name = Reach.EVERYTHING, "code that has its waits and no-ops"
        elif timed and reach < Reach.MEMORY and any(inst.info.may_load or inst.info.may_store for inst in node):
            reach, name = Reach.MEMORY, "accesses that waits count"
        edges = memory.step(at, node, reach, name, registers.value_of)
        edges = registers.step(at, node, reach) + edges
        if wall >= 0:
            edges.append(Dependence(wall, at, "order", wall_name))
        if reach is Reach.EVERYTHING:
            edges += (Dependence(earlier, at, "order", name) for earlier in range(wall + 1, at))
            wall, wall_name = at, name
        yield from (edge for edge in dict.fromkeys(edges) if matters(edge.earlier, at))


def reach_of(inst: Instruction) -> Reach:
    machine, info = inst.block.function.machine, inst.info
    if info.is_terminator or info.is_call or inst.is_phi or inst.opcode.startswith(_POSITIONS):
        return Reach.EVERYTHING
    if (special := dependence_rules(machine).reach(inst)) is not None:
        return special
    rules = instruction_rules(machine)
    if info.is_opaque or rules.may_change_lanes(inst) or (info.is_generic and info.has_side_effects):
        return Reach.EVERYTHING
    moves_stack = False
    for operand in inst.operands:
        if type(operand) is RegisterMask:
            return Reach.EVERYTHING
        if type(operand) is Reg and operand.is_physical:
            if operand.name in ("$pc", rules.program_counter):
                return Reach.EVERYTHING
            moves_stack |= operand.is_def and machine.registers.overlap(operand.name, _stack_pointer(machine))
    if info.has_side_effects:
        return Reach.STATE
    if moves_stack or inst.opcode.startswith("LIFETIME_"):  # memory comes to be, or goes
        return Reach.MEMORY
    if info.may_load or info.may_store:
        is_plain = inst.memory and not any(access.is_ordered for access in inst.memory)
        return Reach.ACCESSES if is_plain else Reach.MEMORY
    return Reach.MEMORY if inst.memory and inst.opcode != "BUNDLE" else Reach.NOTHING


@cache
def _stack_pointer(machine: Machine) -> str:
    return machine.registers.stack_pointer or ""


# Registers


@cache
def _units(machine: Machine, name: str) -> tuple[Part, ...]:
    table = machine.registers
    return () if name == "$noreg" or table.is_constant(name) else tuple(table.units(name)) or (name,)


@cache
def _bits(mask: int) -> tuple[int, ...]:
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def _mentions(node: Node) -> list[Reg]:
    """With the implicit operands that the tables give and the text leaves out."""
    found = []
    for inst in node:
        own = [operand for operand in inst.operands if type(operand) is Reg]
        found += own
        for is_def, names in ((False, inst.info.implicit_uses), (True, inst.info.implicit_defs)):
            for name in names:
                if not any(reg.is_def == is_def and reg.name in (name, f"{name}_lo") for reg in own):
                    found.append(Reg(name, is_def=is_def))
    return found


class _History:
    """Of one part of a register."""

    __slots__ = ("dead_writers", "readers", "writer")

    def __init__(self, writer: int = -1) -> None:
        self.writer = writer
        self.readers: list[int] = []
        self.dead_writers: list[int] = []  # since `writer`; their order among themselves is free


class _Registers:
    def __init__(self, block: Block, nodes: Sequence[Node]) -> None:
        self._machine = block.function.machine
        self._mentions = [_mentions(node) for node in nodes]
        self._histories: dict[Part, _History] = {}
        self._lanes = self._lane_groups()
        self._dead = self._dead_writes(block)

    def _lane_groups(self) -> dict[str, dict[str | None, tuple[Part, ...]]]:
        """The parts of the virtual registers, by sub-register. Lanes that no mention tells apart are one part."""
        indices: dict[str, set[str]] = {}
        for mentions in self._mentions:
            for reg in mentions:
                if reg.sub and reg.is_virtual:
                    indices.setdefault(reg.name, set()).add(reg.sub)
        groups = {}
        for name, subs in indices.items():
            masks = {sub: found.lane_mask for sub in subs if (found := self._machine.registers.sub_index(sub))}
            if len(masks) == len(subs) and all(masks.values()):
                owners: dict[int, list[str]] = {}
                for sub, mask in masks.items():
                    for bit in _bits(mask):
                        owners.setdefault(bit, []).append(sub)
                parts = [(name, owner) for owner in dict.fromkeys(map(tuple, owners.values()))]
                by_index: dict[str | None, tuple[Part, ...]] = {None: (name, *parts)}
                groups[name] = by_index | {sub: tuple(part for part in parts if sub in part[1]) for sub in subs}
        return groups

    def _parts(self, reg: Reg) -> tuple[Part, ...]:
        if reg.name[0] == "$":
            return _units(self._machine, reg.name)
        lanes = self._lanes.get(reg.name)
        return lanes[reg.sub] if lanes else (reg.name,)

    def _dead_writes(self, block: Block) -> set[tuple[int, Part]]:
        """The writes of physical registers that say that they are dead, and that nothing is seen to read."""
        live = {unit for after in block.successors for name, _ in after.liveins for unit in _units(self._machine, name)}
        dead: set[tuple[int, Part]] = set()
        for at in reversed(range(len(self._mentions))):
            physical = [reg for reg in self._mentions[at] if reg.name[0] == "$"]
            if written := [(reg, part) for reg in physical if reg.is_def for part in self._parts(reg)]:
                live.update(part for reg, part in written if not reg.dead)
                dead.update((at, part) for _, part in written if part not in live)
                live.difference_update(part for _, part in written)
            for reg in physical:
                if not (reg.is_def or reg.undef):
                    live.update(self._parts(reg))
        return dead

    def value_of(self, operand: Operand) -> Hashable:
        """Equal for two operands only if they hold the same value where each was asked for."""
        if type(operand) is not Reg:
            return operand
        if operand.undef or operand.internal:
            return object()
        histories = map(self._histories.get, self._parts(operand))
        return operand.name, operand.sub, tuple(history.writer if history else -1 for history in histories)

    def step(self, at: int, node: Node, reach: Reach) -> list[Dependence]:
        edges: list[Dependence] = []
        for reg in self._mentions[at]:
            if not (reg.is_def or reg.undef):
                self._read(at, self._parts(reg), reg, edges)
        if any(inst.info.may_raise_fp_exception or inst.opcode.startswith("G_F") for inst in node):
            self._read(at, (_FLOAT_STATE,), None, edges)
        for reg in self._mentions[at]:
            if reg.is_def:
                self._write(at, self._parts(reg), reg, edges)
        if reach is Reach.STATE:
            self._write(at, (_FLOAT_STATE,), None, edges)
        return [edge for edge in edges if 0 <= edge.earlier < at]

    def _read(self, at: int, parts: tuple[Part, ...], reg: Reg | None, edges: list[Dependence]) -> None:
        for part in parts:
            history = self._histories.get(part) or self._histories.setdefault(part, _History())
            history.readers.append(at)
            if history.writer >= 0:
                edges.append(Dependence(history.writer, at, "data", _spelt(reg)))

    def _write(self, at: int, parts: tuple[Part, ...], reg: Reg | None, edges: list[Dependence]) -> None:
        name = _spelt(reg)
        for part in parts:
            history = self._histories.get(part) or self._histories.setdefault(part, _History())
            edges += (Dependence(reader, at, "anti", name) for reader in history.readers)
            edges.append(Dependence(history.writer, at, "output", name))
            if (at, part) in self._dead and len(history.dead_writers) * len(history.readers) < WINDOW:
                history.dead_writers.append(at)
            else:
                edges += (Dependence(writer, at, "output", name) for writer in history.dead_writers)
                self._histories[part] = _History(at)


def _spelt(reg: Reg | None) -> str:
    if reg is None:
        return _FLOAT_STATE
    return f"{reg.name}.{reg.sub}" if reg.sub else reg.name


# Memory


class _Memory:
    def __init__(self, function: Function, matters: Callable[[int, int], bool]) -> None:
        self._rules = rules = dependence_rules(function.machine)
        self._aliasing = Aliasing(function, rules)
        self._matters = matters
        self._fence, self._fence_name = -1, ""
        self._followers: list[int] = []  # of the fence; the next one waits for them
        self._loads: list[tuple[int, Access]] = []
        self._stores: list[tuple[int, Access]] = []

    def step(
        self, at: int, node: Node, reach: Reach, name: str, value_of: Callable[[Operand], Hashable]
    ) -> list[Dependence]:
        """Before the node's registers are written."""
        accesses = [inst for inst in node if inst.info.may_load or inst.info.may_store]
        if reach is Reach.NOTHING or (reach is Reach.ACCESSES and all(map(self._aliasing.is_free, accesses))):
            accesses = []
            if not any(inst.info.may_raise_fp_exception and "nofpexcept" not in inst.flags for inst in node):
                return []
        if reach is Reach.ACCESSES and self._stores and len(self._loads) + len(self._stores) >= WINDOW:
            reach, name = Reach.MEMORY, f"a run of more than {WINDOW} accesses"
        edges = [Dependence(self._fence, at, "order", self._fence_name)] if self._fence >= 0 else []
        if reach >= Reach.MEMORY:
            edges += (Dependence(earlier, at, "order", name) for earlier in self._followers)
            self._fence, self._fence_name, self._followers, self._loads, self._stores = at, name, [], [], []
            return edges
        self._followers.append(at)
        for inst in accesses:
            address = self._rules.spans(inst) if len(node) == 1 else None
            access = Access(inst, tuple(map(value_of, address[0])), address[1]) if address else Access(inst)
            stores = inst.info.may_store
            for earlier, other in self._stores + self._loads if stores else self._stores:
                if earlier < at and self._matters(earlier, at) and self._aliasing.may_conflict(other, access):
                    edges.append(Dependence(earlier, at, "memory", "memory"))
            (self._stores if stores else self._loads).append((at, access))
        return edges
