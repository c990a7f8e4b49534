"""Restores SSA form after one value has got several definitions.

Only the blocks between the definitions and the readers are looked at. Give that region a root with an edge to each
definition. A block needs a PHI exactly if nothing but the root dominates it, for then two definitions reach it along
paths that meet nowhere else. Every other block sees the value of its outermost dominator. That also holds in
irreducible loops, so no PHI is made and found redundant later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from mirtool.analysis.control_flow import DepthFirst, immediate_dominators
from mirtool.ir import Block, Builder, Function, Instruction, Operand, Property, Reg
from mirtool.ir.operands import NO_REGISTER

_Point = tuple[Block, bool]  # a block's start or, with True, its end


def update_ssa(function: Function, name: str, definitions: Mapping[Block, str]) -> int:
    """Make each reader of `name` read the definition that reaches it. Returns the number of new PHIs.

    `definitions` gives the register that holds the value at the end of a block; its class must lie within that of
    `name`. If `name` is still defined, its block must be among them, and the readers that follow it there stay.
    Any other reader sees the value that enters its block. A path with no definition gives an `IMPLICIT_DEF`.
    """
    return _Update(function, name, definitions).run()


class _Update:
    def __init__(self, function: Function, name: str, definitions: Mapping[Block, str]) -> None:
        self._function = function
        self._registers = function.registers
        self._name = name
        self._definitions = definitions
        self._is_generic = name in self._registers.types and not function.has(Property.SELECTED)
        self._origins: dict[_Point, _Point] = {}  # the definition, join or undefined start whose value a point sees
        self._values: dict[_Point, str] = {(block, True): value for block, value in definitions.items()}

    def run(self) -> int:
        settled = self._after_own_definition()
        readers = [inst for inst in self._registers.uses(self._name) if inst not in settled]
        watchers = [inst for inst in self._registers.debug_uses(self._name) if inst not in settled]
        reads = {inst: dict(self._reads(inst)) for inst in readers}
        region = self._region(point for points in reads.values() for point in points.values())
        self._origins, undefined = _find_origins(region, list(self._values))
        for block, _ in undefined:
            self._values[block, False] = self._undefined_value(block)
        joins = [point[0] for point in region if self._origins[point] == point and point not in self._values]
        added = self._add_phis(joins)
        for inst, points in reads.items():
            self._rewrite(inst, {position: self._value(point) for position, point in points.items()})
        for inst in watchers:
            self._rewrite(inst, {position: self._value_if_known(point) for position, point in self._reads(inst)})
        return added

    def _after_own_definition(self) -> set[Instruction]:
        definition = self._registers.definition(self._name)
        found = set()
        inst = definition.next if definition else None
        while inst is not None:
            if not inst.is_phi:
                found.add(inst)
            inst = inst.next
        return found

    def _reads(self, inst: Instruction) -> Iterator[tuple[int, _Point]]:
        """Each operand that reads the value, with the place where it does so."""
        sources = inst.targets if inst.is_phi else []
        for position, operand in enumerate(inst.operands):
            if isinstance(operand, Reg) and operand.name == self._name and not (operand.is_def or operand.undef):
                yield position, self._end_of(sources[position // 2]) if sources else (inst.block, False)

    def _end_of(self, block: Block) -> _Point:
        """A block with no definition ends with the value that it starts with."""
        return block, block in self._definitions

    def _region(self, wanted: Iterable[_Point]) -> dict[_Point, list[_Point]]:
        """The block starts that the value passes on its way to `wanted`, each with the points that lead to it."""
        region: dict[_Point, list[_Point]] = {}
        pending = list(wanted)
        while pending:
            block, is_end = point = pending.pop()
            if not is_end and point not in region:
                is_entry = block is self._function.blocks[0]
                region[point] = [] if is_entry else [self._end_of(source) for source in block.predecessors]
                pending += region[point]
        return region

    def _value(self, point: _Point) -> str:
        return self._values[self._origins[point]]

    def _value_if_known(self, point: _Point) -> str:
        """For a debug use, which must not cause a PHI."""
        seen = set()
        while point not in self._origins:
            block = point[0]
            if point in seen or len(block.predecessors) != 1:
                return NO_REGISTER
            seen.add(point)
            point = self._end_of(block.predecessors[0])
        return self._value(point)

    def _undefined_value(self, block: Block) -> str:
        value = self._registers.new_like(self._name)
        top = next((inst for inst in block if not (inst.is_phi or inst.opcode == "EH_LABEL")), None)
        Builder(block, top).emit("G_IMPLICIT_DEF" if self._is_generic else "IMPLICIT_DEF", value)
        return value

    def _add_phis(self, joins: list[Block]) -> int:
        for block in joins:
            for phi in block.phis:
                if (block, False) not in self._values:
                    self._values.update(self._matching_phis(phi))
        missing = [block for block in joins if (block, False) not in self._values]
        for block in missing:
            self._values[block, False] = self._registers.new_like(self._name)
        for block in missing:
            pairs = [(Reg(self._value(self._end_of(source))), source.ref) for source in block.predecessors]
            operands = [operand for pair in pairs for operand in pair]
            opcode = "G_PHI" if self._is_generic else "PHI"
            Builder(block, block.first).emit(opcode, self._values[block, False], *operands)
        if missing and self._function.header.flag(Property.NO_PHIS.value):
            self._function.set(Property.NO_PHIS, False)
        return len(missing)

    def _matching_phis(self, first: Instruction) -> dict[_Point, str]:
        """`first` and the PHIs that feed it, if together they merge just what new ones would; otherwise nothing."""
        classes = self._registers.classes
        assumed = {(first.block, False): first.reg(0).name}
        pending = [first]
        while pending:
            phi = pending.pop()
            if classes[phi.reg(0).name] != classes[self._name]:
                return {}
            for value, source in phi.incoming:
                origin = self._origins.get(self._end_of(source))
                if origin is None or value.sub or value.undef:
                    return {}
                expected = self._values.get(origin) or assumed.get(origin)
                if expected is None:
                    feeder = self._registers.definition(value.name)
                    if feeder is None or not feeder.is_phi or feeder.block is not origin[0]:
                        return {}
                    assumed[origin] = value.name
                    pending.append(feeder)
                elif expected != value.name:
                    return {}
        return assumed

    def _rewrite(self, inst: Instruction, values: Mapping[int, str]) -> None:
        operands: list[Operand] = list(inst.operands)
        for position, value in values.items():
            old = inst.reg(position)
            operands[position] = old._replace(name=value, sub=None if value == NO_REGISTER else old.sub, kill=False)
        if tuple(operands) != inst.operands:
            inst.rewrite(operands=operands)


def _find_origins(
    region: Mapping[_Point, list[_Point]], definitions: list[_Point]
) -> tuple[dict[_Point, _Point], list[_Point]]:
    """Each point's outermost dominator, and the starts at which the value has to be made up."""
    followers: dict[_Point, list[_Point]] = defaultdict(list)
    for point, sources in region.items():
        for source in sources:
            followers[source].append(point)
    # The rest of the region comes last, for a cycle that nothing enters.
    seeds = [*definitions, *(point for point, sources in region.items() if not sources), *reversed(list(region))]
    walk = DepthFirst(seeds, followers.__getitem__)
    dominators = immediate_dominators(walk, region.__getitem__)
    origins: dict[_Point, _Point] = {}
    for point in walk.preorder:
        origins[point] = origins[dominators[point]] if point in dominators else point
    return origins, [point for point in region if point not in walk.parent]
