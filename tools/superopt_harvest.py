"""Cuts AMDGPU code into short dataflow sequences, and runs them as one active lane sees them.

A sequence is an instruction with up to three of those that feed it, within a block and under one `exec`. Moves of
constants count as constants. A step is `shared` if something outside the sequence needs it too, so that it would stay.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from mirtool.ir import Block, Function, Imm, Instruction, Reg
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.instructions import may_write_exec
from mirtool.targets.amdgpu.legality import is_scalar

LONGEST = 4
MOVE = re.compile(r"[SV]_(MOV|NOT|BF?REV)_B32(_e32)?")
READS_MASKS = re.compile(r"V_(CNDMASK|ADDC|SUBB).*|S_(N?AND|N?OR|XN?OR|ANDN2|ORN2|NOT)_B(32|64)")
ACROSS_LANES = re.compile(r"_dpp|LANE|MBCNT|MFMA|WMMA|SAVEEXEC")
ENCODING = re.compile(r"_e32|_e64|_t16|_fake16")


@dataclass(eq=False)
class Node:
    """What a register holds: a result of `inst`, a constant, or else an input."""

    register: str
    bits: int
    inst: Instruction | None = None
    constant: int | None = None
    is_mask: bool = False
    order: int = 0
    sources: dict[str, "Node"] = field(default_factory=dict)
    readers: set[Instruction | None] = field(default_factory=set)  # None is a later block


class Lane(State):
    """Lane 0, which is active. Only bit 0 of a mask means something."""

    def __init__(self, function: Function, model: Value, registers: dict[str, Value]) -> None:
        super().__init__(function)
        self.model, self.registers, self.written = model, registers, {}

    def constant(self, value: int, bits: int) -> Value:
        return self.model.constant(value, bits)

    def arbitrary(self, bits: int) -> Value:
        raise UnsupportedError("its result is not defined in full")

    def get(self, name: str, bits: int) -> Value:
        if name not in self.registers:
            raise UnsupportedError(f"it reads {name}")
        return self.registers[name]

    def put(self, name: str, value: Value) -> None:
        self.written[name] = value

    def active(self) -> Value:
        return self.constant(1, 1)

    def merge_active(self, name: str, value: Value) -> Value:
        return value

    def lane_bit(self, mask: Value) -> Value:
        return mask.bit(0)

    def ballot(self, condition: Value) -> Value:
        return condition.zext(self.wave_size)


@dataclass
class Sequence:
    steps: list[Node]  # the last gives the result
    shared: list[Node]

    def __post_init__(self) -> None:
        read = dict.fromkeys(source for step in self.steps for source in step.sources.values())
        self.inputs = [node for node in read if node not in self.steps and node.constant is None]
        self.names = dict(zip(self.inputs, "abcdefghijklmnop", strict=False))
        self.names |= {step: f"t{number}" for number, step in enumerate(self.steps)}
        self.function = self.steps[-1].inst.block.function
        self.text = "; ".join(map(self._spell, self.steps))

    def _spell(self, step: Node) -> str:
        inst, words = step.inst, []
        options = {position: name for name, position in inst.info.index.items() if not re.fullmatch(r"src\d|imm", name)}
        for position, operand in enumerate(inst.operands):
            if isinstance(operand, Reg) and not operand.is_def and (source := step.sources.get(operand.name)):
                name = self.names.get(source) or spell_number(source.constant)
                words.append(f"{name}.{operand.sub}" if operand.sub else name)
            elif isinstance(operand, Imm) and position not in options:
                words.append(spell_number(operand.value))
            elif isinstance(operand, Imm) and operand.value:
                words.append(f"{options[position]}:{operand.value}")
        mark = " (shared)" if step in self.shared else ""
        return f"{self.names[step]} = {ENCODING.sub('', inst.opcode).lower()} {', '.join(words)}{mark}"

    def constants(self) -> list[int]:
        found = [source.constant for step in self.steps for source in step.sources.values()]
        for step in self.steps:
            operands = (step.inst.named(name) for name in ("src0", "src1", "src2"))
            found += [operand.value for operand in operands if isinstance(operand, Imm)]
        return sorted({value & 0xFFFFFFFF for value in found if value is not None})

    def run(self, model: Value, make_input: Callable[[str, int], Value]) -> dict[str, Value]:
        """The inputs and the steps by name, in the domain of `model`. A mask is one bit."""
        values = {node: make_input(self.names[node], node.bits) for node in self.inputs}
        for step in self.steps:
            values[step] = _run(step, model, values)
        return {self.names[node]: value.bit(0) if node.is_mask else value for node, value in values.items()}


def spell_number(value: int) -> str:
    if -(1 << 31) <= value < 1 << 32:
        value = (value + 16) % (1 << 32) - 16
    return str(value) if -16 <= value <= 64 else hex(value)


def _run(step: Node, model: Value, values: dict[Node, Value]) -> Value:
    registers = {
        name: values[source] if source.constant is None else model.constant(source.constant, source.bits)
        for name, source in step.sources.items()
    }
    lane = Lane(step.inst.block.function, model, registers)
    execute(lane, step.inst)
    if step.register not in lane.written:
        raise UnsupportedError("it does not write its result")
    return lane.written[step.register]


def _is_modelled(node: Node) -> bool:
    inst = node.inst
    if inst.in_bundle or inst.info.traits.isdisjoint(("VALU", "SALU")) or ACROSS_LANES.search(inst.opcode):
        return False
    try:
        _run(node, Concrete.of(0, 1), {source: Concrete.of(0, source.bits) for source in node.sources.values()})
    except UnsupportedError:
        return False
    return True


def _dataflow(block: Block) -> list[Node]:
    function, table = block.function, block.function.machine.registers
    widths = Lane(function, Concrete.of(0, 1), {})
    held: dict[str, Node] = {}
    writers: dict[object, Node] = {}  # by register unit
    nodes: list[Node] = []

    def units(name: str) -> frozenset[object]:
        return frozenset([name]) if name[0] == "%" else table.units(name)

    def note_reader(name: str, reader: Instruction | None) -> None:
        for unit in units(name) & writers.keys():
            writers[unit].readers.add(reader)

    for order, inst in enumerate(block):
        if inst.is_debug:
            continue
        sources = {}
        for use in inst.uses:
            note_reader(use.name, inst)
            if use.implicit and not use.name.startswith(("$vcc", "$scc")):
                continue
            source = held.get(use.name)
            if source is None or (source.is_mask and not READS_MASKS.fullmatch(inst.opcode)):
                source = held[use.name] = Node(use.name, widths.width(use.name, -1))
            sources[use.name] = source
        if "CNDMASK" in inst.opcode and sources:
            [*sources.values()][-1].is_mask |= [*sources.values()][-1].inst is None
        for result in inst.defs:
            for name in [name for name in held if not units(name).isdisjoint(units(result.name))]:
                del held[name]
            node = Node(result.name, widths.width(result.name, -1), inst, order=order, sources=sources)
            writers.update(dict.fromkeys(units(result.name), node))
            if result.sub is None and MOVE.fullmatch(inst.opcode) and isinstance(inst.operands[1], Imm):
                held[result.name] = Node(result.name, node.bits, constant=_run(node, Concrete.of(0, 1), {}).lane(0))
            elif result.sub is None and not result.dead and _is_modelled(node):
                reads_mask = any(source.is_mask for source in sources.values())
                node.is_mask = is_scalar(function, result) and ("VALU" in inst.info.traits or reads_mask)
                held[result.name] = node
                nodes.append(node)
                if result.is_virtual and any(use.block is not block for use in function.registers.uses(result.name)):
                    node.readers.add(None)
        if may_write_exec(inst) or inst.info.is_call:
            held.clear()
    for successor in block.successors:
        for livein in successor.liveins:
            note_reader(livein.register, None)
    return nodes


def _groups(root: Node) -> Iterator[frozenset[Node]]:
    groups = {frozenset([root]): None}
    for _ in range(LONGEST - 1):
        groups = dict.fromkeys(
            group | {source}
            for group in groups
            for member in sorted(group, key=lambda node: node.order)
            for source in member.sources.values()
            if source.inst is not None and all(source.inst is not other.inst for other in group)
        )
        yield from groups


def _in_order(node: Node, group: frozenset[Node], steps: list[Node]) -> list[Node]:
    """By the dataflow alone, so that the schedule does not tell sequences apart."""
    for source in node.sources.values():
        if source in group and source not in steps:
            _in_order(source, group, steps)
    steps.append(node)
    return steps


def harvest(function: Function) -> Iterator[Sequence]:
    for block in function.blocks:
        nodes = _dataflow(block)
        needed_results: dict[Instruction, int] = {}
        for node in nodes:
            needed_results[node.inst] = needed_results.get(node.inst, 0) + bool(node.readers)
        for root in nodes:
            if needed_results[root.inst] != 1 or not root.readers or root.register == "$scc":
                continue
            for group in _groups(root):
                steps, going, shared = _in_order(root, group, []), {root.inst}, []
                for step in reversed(steps[:-1]):
                    if step.readers <= going and needed_results[step.inst] == 1:
                        going.add(step.inst)
                    else:
                        shared.append(step)
                yield Sequence(steps, shared)
