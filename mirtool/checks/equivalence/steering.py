"""Leads runs to the code that random inputs do not reach. There are four ways; the first two give real inputs.

Replay: where one side of a comparison is an input, a loaded value or a call's result, that source gets the other side.

An approach: the inputs whose runs came nearest to a goal in the control-flow graph are varied.

A detour: if both functions have the same branches, the original is sent along a path to a goal whatever its conditions
say, and the new function, whose conditions must say the same, follows. Agreement there is more than equivalence needs,
so it counts as evidence, even for code that no input reaches; a mismatch shows nothing. A detour does not try the
condition that it overrides, so a changed one must still be seen to go both ways.

A planted value: for that purpose, a virtual register that both functions have is set to what it is compared with.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple, cast

from mirtool.ir import NO_REGISTER, Block, Function, Imm, Instruction, Reg
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones, signed

from .inputs import InputSource, Trial
from .model import ModelledRun
from .recording import Source

_RECENT_SOURCES = 16
_ATTEMPTS = 3  # for each comparison, in each of the ways
_FREE_VISITS = 3  # of a block, before a detour leaves its loop
_NEAREST_KEPT = 32
_FAR = 1 << 30
_NEAR = 8  # instructions, along the flow of a value


class Compared(NamedTuple):
    inst: Instruction
    operands: list[Reg | Imm | None]
    numbers: list[int]
    bits: int
    sources: Sequence[Source]  # the latest

    @property
    def distance(self) -> int:
        return signed((self.numbers[0] - self.numbers[1]) & ones(self.bits), self.bits)


def compares(inst: Instruction) -> bool:
    info = inst.info
    return info.is_compare or inst.opcode == "G_ICMP" or (info.is_branch and not info.is_generic and bool(inst.uses))


def compared(run: ModelledRun, inst: Instruction) -> Compared | None:
    """The two sides of a comparison that has just run. A lone register is held against zero."""
    operands = inst.explicit_operands[inst.info.def_count :]
    sides: list[Reg | Imm | None] = [each for each in operands if isinstance(each, Reg | Imm)]
    loaded = run.last_loaded if inst.info.may_load else None
    if loaded is not None and sides:  # an address ends in a segment, which is seldom there
        sides = [None, sides[0] if sides[-1] == Reg(NO_REGISTER) else sides[-1]]
    elif not run.wave_size:
        sides = [sides[0], Imm(0)] if len(set(sides)) == 1 else sides[:2]
    registers = [side for side in sides if isinstance(side, Reg)]
    is_readable = not any(reg.undef or reg.name == NO_REGISTER for reg in registers)
    if len(sides) != 2 or not is_readable or not (registers or loaded is not None):
        return None
    with suppress(UnsupportedError):
        bits = min(map(run.width, registers)) if loaded is None else loaded.bits
        numbers = [cast(Concrete, run.read(side, bits) if side is not None else loaded).lanes[0] for side in sides]
        return Compared(inst, sides, numbers, bits, run.sources[-_RECENT_SOURCES:])
    return None


class Replay:
    """Proposes trials that bring each comparison to its boundary, until it has been seen on both sides of it."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._was_equal: defaultdict[Instruction, set[bool]] = defaultdict(set)
        self._attempts: Counter[Instruction] = Counter()

    def proposals(self, trial: Trial, comparisons: Sequence[Compared]) -> Iterator[Trial]:
        for each in comparisons:
            self._was_equal[each.inst].add(not each.distance)
        for each in comparisons:
            if len(self._was_equal[each.inst]) < 2 and self._attempts[each.inst] < _ATTEMPTS:
                self._attempts[each.inst] += 1
                yield from self._replayed(trial, each)

    def _replayed(self, trial: Trial, seen: Compared) -> Iterator[Trial]:
        for own, other in (seen.numbers, seen.numbers[::-1]):
            for source in reversed(seen.sources):
                if not (source.value ^ own) & ones(min(source.bits, seen.bits)):
                    steps = (0, self._random.choice([1, -1])) if own != other else (1, -1)
                    yield from (_with_source(trial, source, signed(other, seen.bits) + step) for step in steps)
                    return


def _with_source(trial: Trial, source: Source, number: int) -> Trial:
    number &= ones(source.bits)
    if source.address is None:
        return trial._replace(answers={**trial.answers, source.moment: number})
    content = enumerate(number.to_bytes(source.bits // 8, "little"), source.address)
    return trial._replace(memory={**trial.memory, **{(source.moment, at): byte for at, byte in content}})


class Approach:
    """Every other trial is a fresh one, and the rest vary those that came nearest to the goals."""

    def __init__(self, goals: list[Block], source: InputSource, random: Random) -> None:
        self._distances, self._source, self._random = _distances(goals), source, random
        self._nearest: deque[Trial] = deque(maxlen=_NEAREST_KEPT)
        self._least = _FAR
        self._visited: set[Block] = set()  # by the current trial
        self._count = 0

    def next_trial(self) -> Trial:
        self._count += 1
        self._visited = set()
        if self._nearest and self._count % 2:
            return self._source.flipped(self._random.choice(self._nearest))
        return self._source.plain() if self._count % 8 else self._source.fresh()

    def watch(self, run: ModelledRun, inst: Instruction) -> None:
        self._visited.add(inst.block)

    def accept(self, trial: Trial) -> bool:
        """Counts a run that ended well. Whether it reached a goal."""
        distance = min((self._distances.get(block, _FAR) for block in self._visited), default=_FAR)
        if distance < self._least:
            self._least = distance
            self._nearest.clear()
        if distance == self._least:
            self._nearest.append(trial)
        return not distance


def has_same_branches(before: Function, after: Function) -> bool:
    shapes = [
        {block.number: {each.number for each in block.successors} for block in side.blocks} for side in (before, after)
    ]
    return not before.machine.wave_size and shapes[0] == shapes[1]


class Route:
    """Chooses the ways of one detour: to the goal, on as the conditions say, and out of loops."""

    def __init__(self, function: Function, goal: int, seed: int) -> None:
        self._random = Random(seed)
        self._to_goal: dict[Block, int] | None = _distances([function.block(goal)])
        self._to_exit = function.analysis(_distances_to_exit)
        self._goal = function.block(goal)
        self._visits: Counter[Block] = Counter()

    def __call__(self, block: Block, natural: Block) -> Block:
        self._visits[block] += 1
        if block is self._goal:
            self._to_goal = None
        ways = [each for each in block.successors if not each.is_landing_pad]
        if len(ways) < 2:
            return natural
        distances = self._to_exit if self._to_goal is None else self._to_goal
        if self._visits[block] > _FREE_VISITS:
            return min([natural, *ways], key=lambda way: distances.get(way, _FAR))
        # What the goal computes may count only on some of the ways on.
        wanted = self._random.choice(ways) if self._to_goal is None and not self._random.getrandbits(2) else natural
        return wanted if wanted in distances else min([natural, *ways], key=lambda way: distances.get(way, _FAR))


def _distances_to_exit(function: Function) -> dict[Block, int]:
    return _distances([block for block in function.blocks if not block.successors])


def _distances(goals: list[Block]) -> dict[Block, int]:
    distances, queue = dict.fromkeys(goals, 0), list(goals)
    for block in queue:
        for earlier in block.predecessors:
            if earlier not in distances:
                distances[earlier] = distances[block] + 1
                queue.append(earlier)
    return distances


class Decisions:
    """Knows which changed conditions a detour has overridden, and which ways they have gone by themselves."""

    def __init__(self, changed: Iterable[Instruction]) -> None:
        self._changed = {inst.block.number for inst in changed if _decides(inst)}
        self._ways: defaultdict[int, set[int]] = defaultdict(set)
        self._overridden: set[int] = set()

    def accept(self, run: ModelledRun) -> None:
        for block, natural, taken in run.path:
            self._ways[block].add(natural)
            if natural != taken:
                self._overridden.add(block)

    def one_sided(self) -> list[int]:
        return sorted(block for block in self._overridden & self._changed if len(self._ways[block]) < 2)


def _decides(inst: Instruction) -> bool:
    """Whether it is a branch, or in its block a part of a branch's condition. A reload only passes a value on."""
    return inst in inst.block.function.analysis(_conditions)


def _conditions(function: Function) -> set[Instruction]:
    found, overlap = set(), function.machine.registers.overlap
    for block in function.blocks:
        needed: set[str] = set()
        for inst in reversed(list(block)):
            met = {name for name in needed for reg in inst.defs if name == reg.name or overlap(name, reg.name)}
            is_reload = inst.info.may_load and not inst.info.is_compare and len(inst.defs) == 1
            needed -= met
            if inst.info.is_branch or (met and not (is_reload or inst.info.is_call)):
                found.add(inst)
                needed |= {reg.name for reg in inst.uses if reg.name not in (function.machine.registers.stack_pointer,)}
    return found


def planted(trial: Trial, seen: Compared, after: Function, random: Random) -> Trial | None:
    """The trial with one side of the comparison at the other's value, or next to it."""
    sides = zip(seen.operands, seen.numbers[::-1], strict=True)
    choices = [(reg, number) for reg, number in sides if isinstance(reg, Reg) and reg.is_virtual]
    if not choices:
        return None
    (reg, number), registers = random.choice(choices[:1] * 3 + choices), seen.inst.block.function.registers
    number += random.choice([0, 0, 1, -1, ~number, random.getrandbits(seen.bits)])
    for _ in range(3):  # selection folds an extension or a mask into the comparison
        maker = registers.definition(reg.name)
        sources = [each for each in maker.uses if each.is_virtual] if maker else []
        if not sources or (after.registers.definition(reg.name) and random.getrandbits(2)):
            break
        reg = sources[0]
    return trial._replace(planted={reg.name: number}) if after.registers.definition(reg.name) else None


def later_readers(inst: Instruction) -> list[Instruction]:
    """The nearest instructions that a virtual result flows to. A constant is often made far from where it counts."""
    found = [inst]
    for each in found:
        if len(found) <= _NEAR:
            readers = inst.block.function.analysis(_readers)
            found += [reader for reg in each.defs for reader in readers.get(reg.name, ()) if reader not in found]
    return found[1 : _NEAR + 1]


def _readers(function: Function) -> dict[str, list[Instruction]]:
    found: dict[str, list[Instruction]] = {}
    for inst in function.instructions():
        for name in dict.fromkeys(reg.name for reg in inst.uses if reg.is_virtual and not inst.is_debug):
            found.setdefault(name, []).append(inst)
    return found


def deciding_comparison(inst: Instruction, seen: Mapping[Instruction, Compared]) -> Compared | None:
    """The nearest one that has run and whose result or flags the instruction reads. It may lie in another block."""
    found, registers = [inst], inst.block.function.registers
    for each in found:
        if each in seen:
            return seen[each]
        earlier = list(each.block)[: list(each.block).index(each)]
        flags = {reg.name for reg in each.uses if reg.implicit}
        makers = [other for other in earlier if any(reg.name in flags for reg in other.defs)][-1:]
        makers += filter(None, (registers.definition(reg.name) for reg in each.uses if reg.is_virtual))
        found += [maker for maker in makers if maker not in found][: max(_NEAR - len(found), 0)]
    return None
