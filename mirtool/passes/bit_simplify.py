"""`bit-simplify`: rewrites that follow from knowing where each bit of each register comes from.

The tracker gives each bit as 0, 1, or some register's bit. One walk down the dominator tree replaces an instruction
whose bits are constant, or are held by an earlier register, or can be had more cheaply by a target's rule. No value
changes in that walk, so the tracker's facts stay true. Dropping work on unread bits does change values, and comes last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from mirtool.analysis.bits import BitQueries, BitTracker, Ref
from mirtool.analysis.control_flow import Dominators
from mirtool.ir import NO_REGISTER, Block, Function, Instruction, Property, Reg, Scalar, TypedInt
from mirtool.ir.phi_inputs import replace_uses, written_by
from mirtool.semantics.value import ones, signed
from mirtool.target import TARGET_NAMES, target_named, target_of
from mirtool.transform import selected
from mirtool.transform.base import ALL_TABLES, Log, Pass
from mirtool.transform.branches import JumpFor, generic_jump_for
from mirtool.transform.dead_code import erase_if_dead, is_removable
from mirtool.transform.known_branches import fold_known_branches
from mirtool.transform.poison import Poison
from mirtool.transform.rewrite import IN_PLACE, NO_RULES, Edit, Rules, Site, rule

_POISON_FLAGS = frozenset({"nuw", "nsw", "nusw", "inbounds", "exact", "disjoint", "nneg", "samesign"})
_MOST_AFFECTED = 64
_SPREADS_POISON = frozenset(
    {"COPY", "G_AND", "G_OR", "G_XOR", "G_ADD", "G_SUB", "G_MUL", "G_SHL", "G_LSHR", "G_ASHR", "G_ROTL", "G_ROTR"}
    | {"G_TRUNC", "G_ZEXT", "G_SEXT", "G_ANYEXT", "G_SEXT_INREG", "G_BSWAP", "G_BITREVERSE"}
)
_SEARCH_LIMIT = 24

Memo = TypeVar("Memo")

Bits = tuple[int | Ref, ...]
"""Lowest first."""


class Field(NamedTuple):
    register: Reg
    offset: int


def constant_of(bits: Bits) -> int | None:
    """The unsigned value, if every bit is known."""
    value = 0
    for bit in reversed(bits):
        if not isinstance(bit, int):
            return None
        value = value << 1 | bit
    return value if bits else None


def without_leading(bits: Bits, filler: int | Ref = 0) -> Bits:
    """What is left when the highest bits that equal `filler` are cut off."""
    end = len(bits)
    while end and bits[end - 1] == filler:
        end -= 1
    return bits[:end]


def sole_result(inst: Instruction) -> str:
    """The virtual register that the instruction computes, if it does nothing else; otherwise ""."""
    written = [operand.name for operand in inst.defs if operand.is_virtual]
    return written[0] if len(written) == 1 and is_removable(inst) else ""


def forward(inst: Instruction, result: str, held: Reg) -> Edit:
    """Erase `inst`; the readers of its result read `held`."""
    inst.erase()
    replace_uses(inst.block.function, result, held.name, held.sub)
    return IN_PLACE


@dataclass(frozen=True)
class BitSimplifying:
    """A target's part `bit_simplify`, for its selected instructions. No rule may change a register's value."""

    # Whether the readers of `at.result` may read this dominating register, or part of one, which has the bits that
    # they need. It answers for classes, lanes and poison.
    may_reuse: Callable[[BitSite, Reg], bool]
    # Makes `at.inst` a move of the constant, unless it is one or that is no better.
    materialize: Callable[[BitSite, int], Edit | None]
    jump_for: JumpFor
    # The sub-register indices under which a register's parts are offered for reuse.
    parts: Callable[[Function, str], tuple[str, ...]] = lambda function, name: ()
    rules: Rules = NO_RULES  # for an instruction that only computes `at.result`
    effect_rules: Rules = NO_RULES  # for every other one, such as a store; `at.result` is ""


class BitSite(Site):
    """Adds the bits of the registers, and which of those an instruction may read. It goes down the dominator tree."""

    result: str
    cell: Bits  # of the result

    def __init__(self, function: Function, log: Log, tracker: BitTracker, part: BitSimplifying) -> None:
        super().__init__(function, log)
        self.part = part
        self._memos: dict[object, Any] = {}
        self._tracker = tracker
        self._dominators = function.analysis(Dominators)
        self._cells: dict[str, Bits] = dict.fromkeys(self.registers.undefined(), ())
        self._passed: set[str] = set()
        self._holders: dict[Bits, list[Reg]] = {}

    def move_to(self, inst: Instruction) -> None:
        super().move_to(inst)
        self.result = sole_result(inst)
        self.cell = self.bits_of(Reg(self.result)) if self.result else ()

    def memo(self, make: Callable[[Function], Memo]) -> Memo:
        """`make(function)`, computed once for the whole walk."""
        if make not in self._memos:
            self._memos[make] = make(self.function)
        return cast(Memo, self._memos[make])

    def bits_of(self, operand: object) -> Bits:
        """Empty for anything but a virtual register, or a part of one, that has a value."""
        if not isinstance(operand, Reg) or not operand.is_virtual or operand.undef:
            return ()
        if operand.name not in self._cells:
            self._cells[operand.name] = tuple(self._tracker.cell(operand.name))
        bits = self._cells[operand.name]
        if operand.sub is None:
            return bits
        part = self.machine.registers.sub_index(operand.sub)
        return bits[part.offset : part.offset + part.size] if part and part.offset >= 0 else ()

    @property
    def sources(self) -> list[Reg]:
        """The virtual registers that the instruction reads."""
        return [operand.as_use() for operand in self.inst.uses if operand.is_virtual and not operand.undef]

    def new_holding(self, register_class: str, bits: Bits) -> str:
        """A register that the caller is about to give these bits."""
        name = self.registers.new(register_class)
        self._cells[name] = bits
        return name

    def offer(self, name: str, parts: tuple[str, ...] = ()) -> None:
        """Make a register available to the code that its definition dominates."""
        self._passed.add(name)
        for part in (*parts, None):
            if bits := self.bits_of(Reg(name, part)):
                self._holders.setdefault(bits, []).append(Reg(name, part))

    def is_available(self, name: str) -> bool:
        """Whether the register is written on every path to the instruction."""
        made = self.registers.definition(name)
        if made is None or name not in self._passed:
            return False
        if self.inst.is_phi and made.block is self.inst.block:
            return made.is_phi
        return self._dominators.dominates(made.block, self.inst.block)

    def can_edit_readers(self, name: str) -> bool:
        return not any(reader.info.is_opaque or reader.in_bundle for reader in self.registers.uses(name))

    def holders(self, bits: Bits) -> list[Reg]:
        """A few available registers, or parts, with exactly these bits: the oldest and the newest."""
        found = self._holders.get(bits, [])
        while found and not self.is_available(found[-1].name):
            found.pop()  # the walk has left its subtree for good
        ends = found if len(found) <= 4 else found[:2] + found[-2:]
        return [held for held in ends if self.is_available(held.name)]

    def fields(self, bits: Bits) -> Iterator[Field]:
        """Where available registers have these bits in a row: first where the bits were made."""
        first = next(((index, bit) for index, bit in enumerate(bits) if isinstance(bit, Ref)), None)
        if first is None:
            return
        index, bit = first
        for register in dict.fromkeys([Reg(bit.register), *self.sources]):
            held = self.bits_of(register)
            if bit in held and self.is_available(register.name):
                offset = held.index(bit) - index
                if offset >= 0 and held[offset : offset + len(bits)] == bits:
                    yield Field(register, offset)


@dataclass(frozen=True)
class BitSimplify(Pass):
    """Simplify code by tracking where each bit comes from."""

    name = "bit-simplify"
    targets = ALL_TABLES
    needs = (Property.SSA,)

    @classmethod
    def rule_names(cls) -> tuple[str, ...]:
        parts = filter(None, (target_named(name).bit_simplify for name in TARGET_NAMES))
        own = Rules(*(rules for part in parts for rules in (part.rules, part.effect_rules)))
        return (*_COMMON_RULES.names, "unread-bits", "known-branch", *own.names)

    def run(self, function: Function, log: Log) -> None:
        is_generic = any(inst.info.is_generic for inst in function.instructions())
        part = _GENERIC if is_generic else target_of(function.machine).bit_simplify or _SELECTED
        tracker = BitTracker(function)
        if "known-branch" not in self.disabled:
            fold_known_branches(function, tracker, part.jump_for, log)
        blocks = [block for block in function.analysis(Dominators).preorder if tracker.is_executable(block)]
        at = BitSite(function, log, tracker, part)
        _apply_rules(at, blocks, self.disabled)
        _erase_dead(reversed(list(function.instructions())), log)
        if "unread-bits" not in self.disabled:
            _drop_unread(at, blocks)
        function.registers.release_debug_uses()


def _apply_rules(at: BitSite, blocks: list[Block], disabled: frozenset[str]) -> None:
    value_rules = Rules(_COMMON_RULES, at.part.rules).without(disabled)
    effect_rules = at.part.effect_rules.without(disabled)
    for inst in [inst for block in blocks for inst in block if not inst.is_debug]:
        if not inst.placed:
            continue
        at.move_to(inst)
        if at.cell and at.registers.uses(at.result):
            at.apply(value_rules[inst.info])
        elif not (at.result or inst.info.is_opaque or inst.in_bundle):
            at.apply(effect_rules[inst.info])
        for written in at.inst.defs if at.inst.placed else ():
            if written.is_virtual:
                at.offer(written.name, at.part.parts(at.function, written.name))


@rule()
def reuse(at: BitSite) -> Edit | None:
    """A register that already has these bits serves instead."""
    sources = [source for source in at.sources if at.bits_of(source) == at.cell and at.is_available(source.name)]
    for held in [*at.holders(at.cell), *sources]:
        if at.part.may_reuse(at, held) and at.can_edit_readers(at.result):
            return forward(at.inst, at.result, held)
    return None


@rule()
def constant(at: BitSite) -> Edit | None:
    """A result whose bits are all known is a constant."""
    value = constant_of(at.cell)
    return None if value is None else at.part.materialize(at, value)


_COMMON_RULES = Rules(reuse, constant)


def _erase_dead(candidates: Iterable[Instruction], log: Log) -> None:
    if erased := sum(map(erase_if_dead, candidates)):
        log.count("dead-instruction", erased)


def _drop_unread(at: BitSite, blocks: list[Block]) -> None:
    unread = _UnreadBits(at)
    for block in reversed(blocks):
        for inst in reversed(block):
            at.move_to(inst)
            inputs = [at.registers.definition(source.name) for source in at.sources]
            if unread.bypass():
                at.log.count("unread-bits")
                _erase_dead(filter(None, inputs), at.log)


class _UnreadBits:
    """Drops work on bits that nobody reads, from readers to their inputs."""

    def __init__(self, at: BitSite) -> None:
        self._at = at
        self._queries = BitQueries(at.function, _POISON_FLAGS)
        self._changed: set[str] = set()  # the tracker's facts about these no longer hold

    def bypass(self) -> bool:
        """Replace the site's result by an input that differs from it only in bits that nobody reads."""
        at = self._at
        if not at.cell or at.inst.is_phi or at.result in self._changed or not self._is_partly_read(at.result):
            return False
        demanded = self._queries.demanded(at.result)
        needed = [(index, bit) for index, bit in enumerate(at.cell) if demanded >> index & 1]
        origins = [Reg(bit.register) for _, bit in needed if isinstance(bit, Ref)][:1]
        for whole in dict.fromkeys([*origins, *at.sources]):
            if whole.name == at.result or whole.name in self._changed or not at.is_available(whole.name):
                continue
            parts = () if whole.sub else at.part.parts(at.function, whole.name)
            for held in [whole, *(Reg(whole.name, part) for part in parts)]:
                bits = at.bits_of(held)
                agrees = len(bits) == len(at.cell) and all(bits[index] == bit for index, bit in needed)
                if agrees and at.part.may_reuse(at, held) and at.can_edit_readers(at.result):
                    return self._forward(held)
        return False

    def _is_partly_read(self, name: str) -> bool:
        everything = ones(len(self._at.bits_of(Reg(name))))
        return self._queries.demanded(name) & everything != everything

    def _forward(self, held: Reg) -> bool:
        at = self._at
        affected = self._affected(at.result)
        for name in affected:
            self._changed.add(name)
            self._hide_from_debugger(name)
            for reader in list(at.registers.uses(name)):
                if not _POISON_FLAGS.isdisjoint(reader.flags):  # a promise that was made for the old bits
                    reader.rewrite(flags=[flag for flag in reader.flags if flag not in _POISON_FLAGS])
        if affected:
            forward(at.inst, at.result, held)
        return bool(affected)

    def _affected(self, start: str) -> list[str]:
        """The registers that new unread bits in `start` may get to; none if they are too many to follow."""
        found = [start]
        for name in found:
            for reader in self._at.registers.uses(name):
                results = (written.name for written in written_by(reader) if written.is_virtual)
                found += [result for result in results if result not in found and self._is_partly_read(result)]
                if len(found) > _MOST_AFFECTED:
                    return []
        return found

    def _hide_from_debugger(self, name: str) -> None:
        for inst in list(self._at.registers.debug_uses(name)):
            for position, operand in enumerate(inst.operands):
                if isinstance(operand, Reg) and operand.name == name:
                    inst.set_operand(position, Reg(NO_REGISTER))


# Generic MIR, where equal bits are not enough: one of two such values may be poison.


def _spreads_poison(at: BitSite, inst: Instruction) -> bool:
    if inst.opcode == "G_TRUNC" and (whole := inst.reg(1).name) in at.registers.types:
        poison = Poison(at.function)
        return not poison.may_be_in_part_of(whole, poison.width_of(whole))
    return inst.opcode in _SPREADS_POISON


def _is_input(at: BitSite, name: str) -> bool:
    """Whether the result is computed from the register, and so is poison whenever that is."""
    if at.inst.is_phi:
        # On a GPU even a PHI of one value has a job: it carries each lane's value out of a loop.
        return not at.machine.wave_size and {source.name for source in at.sources} - {at.result} == {name}
    steps = [at.inst]
    for inst in steps:
        if _spreads_poison(at, inst) and len(steps) < _SEARCH_LIMIT:
            if any(source.name == name for source in inst.uses):
                return True
            steps += filter(None, (at.registers.definition(source.name) for source in inst.uses))
    return False


def _may_reuse(at: BitSite, held: Reg) -> bool:
    if held.sub or at.result not in at.registers.types or at.inst.opcode.startswith("G_ASSERT"):
        return False
    return at.is_interchangeable(at.result, held.name) and _is_input(at, held.name)


class _ConstantKinds:
    """The types and banks of the constants that a function came with, which are therefore legal."""

    cfg_only = True  # rewriting makes none of them illegal

    def __init__(self, function: Function) -> None:
        registers = function.registers
        names = (inst.reg(0).name for inst in function.instructions() if inst.opcode == "G_CONSTANT")
        self.kinds = {(registers.types.get(name), registers.classes[name]) for name in names}


def _materialize(at: BitSite, value: int) -> Edit | None:
    type, bank = at.registers.types.get(at.result), at.registers.classes[at.result]
    if not isinstance(type, Scalar) or not (at.inst.info.is_generic or at.inst.opcode == "COPY"):
        return None
    if at.inst.opcode in ("G_CONSTANT", "G_FCONSTANT", "G_CONSTANT_FOLD_BARRIER") or type.bits != len(at.cell):
        return None
    if at.registers.register_class(at.result) is not None:
        return None
    if at.function.has(Property.LEGALIZED) and (type, bank) not in at.function.analysis(_ConstantKinds).kinds:
        return None
    return at.become("G_CONSTANT", TypedInt(type.bits, signed(value, type.bits)))


_GENERIC = BitSimplifying(may_reuse=_may_reuse, materialize=_materialize, jump_for=generic_jump_for)

# Selected code of a target that has no rules of its own.
_SELECTED = BitSimplifying(
    may_reuse=lambda at, held: selected.may_replace(at, at.result, held, constant_of(at.cell) is not None),
    materialize=selected.materialize,
    jump_for=selected.jump_for,
)
