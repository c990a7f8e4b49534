"""`select`: replaces generic instructions with the target's own. The target's part `select` is a `Selection`.

1. Patterns. Readers come before definitions, so a pattern still sees generic code in its sources and can fold it in.
   What loses its last reader is erased before its turn. Registers keep their banks and types all along.
2. Each register takes the class of its bank, and loses its type.
3. The target's refinements rewrite selected code, where every bit of a register has a definite value.
4. Its expansions replace the pseudo-instructions that need blocks of their own.
5. Constants and addresses are made again beside their readers, unless sharing one is shorter even with a spill.
6. Its last expansions make what may not be copied, and the classes narrow to what each operand takes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from mirtool.analysis.control_flow import BlockOrder
from mirtool.errors import MirError
from mirtool.ir import (
    NO_BANK,
    Block,
    Builder,
    Function,
    Imm,
    Instruction,
    Operand,
    Property,
    Reg,
    StackRef,
    Type,
    TypedInt,
)
from mirtool.ir.phi_inputs import replace_uses
from mirtool.machine import Machine, Opcode
from mirtool.target import target_named, target_of, targets_with
from mirtool.transform.base import Log, Pass
from mirtool.transform.dead_code import erase_unneeded, is_removable
from mirtool.transform.rewrite import IN_PLACE, Replacement, Rules, Site, rule
from mirtool.transform.soundness import early_reader, require_fitting_types
from mirtool.transform.values import results

ADDRESS_MODELS = ("auto", "medlow", "medany", "pic")


class SelectSite(Site):
    """A pattern answers with a new register that has a class, or with any old one, whatever its type."""

    def __init__(self, function: Function, log: Log | None = None, addresses: str = "auto") -> None:
        super().__init__(function, log)
        self.addresses = addresses
        self._classes: dict[tuple[str, Type], str | None] = {}

    def class_for(self, register: str) -> str | None:
        """The widest class for a register's bank and type; None if the CPU has none."""
        kind = self.registers.classes[register], self.registers.types[register]
        if kind not in self._classes:
            self._classes[kind] = self.widest_class(self.bank_of(register), kind[1])
        return self._classes[kind]

    def widest_class(self, bank: str | None, type: Type) -> str | None:
        raise NotImplementedError

    def is_invariant(self, inst: Instruction) -> bool:
        """Whether a selected instruction may be a step in making a constant or an address."""
        raise NotImplementedError

    def most_copies(self, inst: Instruction) -> float:
        """In how many places an invariant instruction may be repeated before one shared result is shorter."""
        raise NotImplementedError

    def bank_of(self, register: str) -> str | None:
        """Also of a register that has a class, and of a physical one."""
        return _bank(self.machine, self.registers.classes.get(register, register))

    def refusal(self, reason: str) -> MirError:
        return self.inst.error(f"cannot select {self.opcode}: {reason}")

    def replace(self, inst: Instruction, values: Sequence[str]) -> None:
        registers = self.registers
        self.builder = Builder(inst.block, self.after_phis(inst), inst)
        inst.erase()
        for old, new in zip(results(inst), values, strict=True):
            if old == new:
                continue
            if "$" in (old[0], new[0]) or self.bank_of(old) != self.bank_of(new):
                self.emit_into("COPY", [old], new)
            elif registers.definition(new) in self.emitted:
                self._rename(new, old)
            elif registers.register_class(old) and registers.classes[old] != registers.classes[new]:
                self.emit_into("COPY", [old], new)  # some reader has asked for that class
            else:
                replace_uses(self.function, old, new)


@cache
def _bank(machine: Machine, name: str) -> str | None:
    table = machine.registers
    kind = table.minimal_class(name) if name[0] == "$" else name
    return next((bank for bank, classes in table.banks.items() if kind == bank or kind in classes), None)


@dataclass(frozen=True)
class Selection:
    site: Callable[[Function, Log, str], SelectSite]
    patterns: Rules  # for generic instructions
    refinements: Rules  # for selected ones, which are right without them; each erases what it leaves unread
    expansions: Rules  # these may add blocks
    last_expansions: Rules

    @cached_property
    def all_patterns(self) -> Rules:
        return Rules(self.patterns, COMMON)

    @property
    def names(self) -> tuple[str, ...]:
        return Rules(self.all_patterns, self.refinements, self.expansions, self.last_expansions).names


@dataclass(frozen=True)
class Select(Pass):
    """Select the target's instructions for generic MIR that has register banks."""

    name = "select"
    llc_places = ("before instruction-select",)
    targets = targets_with(lambda target: target.has("select"))
    needs = (Property.SSA,)

    addresses: str = "auto"

    def __post_init__(self) -> None:
        if self.addresses not in ADDRESS_MODELS:
            raise MirError(f"select<addresses> must be one of {', '.join(ADDRESS_MODELS)}, not '{self.addresses}'")

    @classmethod
    def rule_names(cls) -> tuple[str, ...]:
        parts = (target_named(name).select for name in cls.targets)
        return (*dict.fromkeys(name for part in parts if part for name in part.names), "localize")

    def run(self, function: Function, log: Log) -> None:
        if function.has(Property.SELECTED) or not _is_generic(function):
            return
        _require_ready(function)
        selection = target_of(function.machine).select
        assert selection is not None
        at = selection.site(function, log, self.addresses)
        for inst in function.instructions():
            if inst.opcode == "DBG_VALUE":
                _detach_debug_value(function, inst)
            elif inst.opcode in ("LIFETIME_START", "LIFETIME_END"):
                _drop_if_nameless(function, inst)
        _match_patterns(at, selection.all_patterns.without(self.disabled))
        _assign_classes(at)
        erase_unneeded(function)
        _apply_everywhere(at, selection.refinements.without(self.disabled))
        _apply_everywhere(at, selection.expansions)
        if "localize" not in self.disabled:
            _Localizer(at).run()
        _apply_everywhere(at, selection.last_expansions)
        _constrain_operands(function)
        function.registers.release_debug_uses()
        _record_calls(function)
        function.set(Property.SELECTED, True)


def _is_generic(function: Function) -> bool:
    """SelectionDAG's output has none of the properties."""
    has_generic_code = any(inst.opcode.startswith("G_") for inst in function.instructions())
    return has_generic_code or bool(function.registers.types) or function.has(Property.LEGALIZED)


def _require_ready(function: Function) -> None:
    if function.has(Property.FAILED_SELECTION):
        raise function.error(f"cannot select '{function.name}': an earlier pass gave up on it (failedISel)")
    for needed, provider in ((Property.LEGALIZED, "legalize"), (Property.BANKS_SELECTED, "regbank-select")):
        if not function.has(needed):
            raise function.error(f"cannot select '{function.name}': run {provider} first")
    require_fitting_types(function)
    if reader := early_reader(function):
        raise reader.error(f"{reader.opcode} reads a register before it is written")


def _detach_debug_value(function: Function, inst: Instruction) -> None:
    """A debugger needs no register for a constant or a stack address, and most of them end up in none."""
    if isinstance(value := inst.operands[0], Reg):
        maker = function.registers.definition(value.name)
        if maker is not None and maker.opcode in ("G_CONSTANT", "G_FRAME_INDEX"):
            known = maker.operands[1]
            inst.set_operand(0, Imm(known.value) if isinstance(known, TypedInt) else known)


def _drop_if_nameless(function: Function, lifetime: Instruction) -> None:
    """llc crashes if it merges a stack object that has no name, and addresses made late let it merge more."""
    if isinstance(slot := lifetime.operands[0], StackRef):
        found = function.frame.lookup(slot)
        if found is not None and not found.ref.name:
            lifetime.erase()


# The patterns that every target shares


@rule("G_PHI")
def phi(at: SelectSite) -> Replacement:
    at.inst.rewrite("PHI", flags=())
    return IN_PLACE


@rule("G_IMPLICIT_DEF")
def undefined(at: SelectSite) -> Replacement:
    return at.become("IMPLICIT_DEF")


@rule("COPY")
def needless_copy(at: SelectSite) -> Replacement:
    """One between two generic registers of one bank and size."""
    if not at.is_plain(at.inst):
        return None
    result, source = at.inst.reg(0).name, at.inst.reg(1).name
    return source if at.class_for(result) == at.class_for(source) else None


@rule("G_INVOKE_REGION_START")
def marker(at: SelectSite) -> Replacement:
    return ()


COMMON = Rules(phi, undefined, needless_copy, marker)


def _match_patterns(at: SelectSite, rules: Rules) -> None:
    function, uses = at.function, at.registers.uses
    order = function.analysis(BlockOrder)
    blocks = [*order.blocks, *(block for block in function.blocks if not order.is_reachable(block))]
    for inst in reversed([inst for block in blocks for inst in block]):
        is_generic = inst.opcode.startswith("G_")
        if not inst.placed or not (is_generic or inst.opcode == "COPY"):
            continue
        at.move_to(inst)
        if at.results and not any(map(uses, at.results)) and is_removable(inst):
            inst.erase()
        elif not is_generic:
            at.apply(rules[inst.info] if not inst.info.is_opaque else ())
        elif not at.is_plain(inst):
            raise at.refusal("it is in a bundle, or its operands are not those that the tables describe")
        elif not all(map(at.class_for, at.results)):
            homeless = next(name for name in at.results if at.class_for(name) is None)
            raise at.refusal(f"this CPU has no register for {_described(at, homeless)}")
        elif not at.apply(rules[inst.info]):
            kinds = ", ".join(_described(at, each.name) for each in inst.operands if isinstance(each, Reg))
            raise at.refusal(f"no pattern for this CPU takes {inst.intrinsic or kinds or 'it'}")


def _described(at: SelectSite, register: str) -> str:
    bank = at.registers.classes[register]
    return f"{at.type_of(register)} {'without a bank' if bank == NO_BANK else f'in {bank}'}"


def _assign_classes(at: SelectSite) -> None:
    registers = at.registers
    registers.release_debug_uses()
    types, is_class = registers.types, cache(at.machine.registers.register_class)
    for inst in at.function.instructions():
        if inst.text and any(type(operand) is Reg and operand.name in types for operand in inst.operands):
            inst.text = None
    for name in registers.names():
        if name in types and is_class(registers.classes[name]) is None:
            found = at.class_for(name)
            if found is None:
                raise registers.error(name, f"cannot select: this CPU has no register for {_described(at, name)}")
            registers.set_class(name, found)
    registers.types.clear()


def _apply_everywhere(at: SelectSite, rules: Rules) -> None:
    """From the bottom up, so that splitting a block moves each instruction only once."""
    for inst in reversed([inst for inst in at.function.instructions() if rules[inst.info]]):
        if inst.placed and not inst.info.is_opaque and not inst.in_bundle:
            at.move_to(inst)
            at.apply(rules[inst.info])


class _Localizer:
    """Takes out what makes constants and addresses, and builds each before its first reader after a call."""

    def __init__(self, at: SelectSite) -> None:
        self._at, self._registers = at, at.registers
        self._recipes: dict[str, Instruction] = {}
        self._at_hand: dict[tuple[object, ...], str] = {}

    def run(self) -> None:
        function = self._at.function
        for block in function.analysis(BlockOrder).blocks:
            for inst in filter(self._is_recipe, block):
                self._recipes[inst.reg(0).name] = inst
        if not self._recipes:
            return
        self._leave_shared()
        for inst in self._recipes.values():
            inst.erase()
        self._registers.release_debug_uses()
        inputs = self._phi_inputs(function.blocks)
        changed: dict[Instruction, list[Operand]] = {}
        readers = self._readers()
        for block in function.blocks:
            self._at_hand.clear()
            for inst in block:
                if inst in readers and not inst.is_phi:
                    place = block.first_terminator if inst.info.is_terminator else inst
                    while place is not None and place.bundled:
                        place = place.prev
                    builder = Builder(block, place, inst)
                    local = tuple([self._local(operand, builder) for operand in inst.operands])
                    if local != inst.operands:
                        inst.set_registers(local)
                if inst.info.is_call:
                    self._at_hand.clear()
            for reader, position in inputs.get(block, ()):
                self._at_hand.clear()  # each becomes a register of its own anyway
                if reader not in changed:
                    changed[reader] = list(reader.operands)
                changed[reader][position] = self._local(reader.reg(position), Builder(block, block.first_terminator))
        for reader, operands in changed.items():
            reader.rewrite(operands=operands)

    def _readers(self) -> set[Instruction]:
        return set[Instruction]().union(*map(self._registers.uses, self._recipes))

    def _is_recipe(self, inst: Instruction) -> bool:
        if not (self._at.is_invariant(inst) and is_removable(inst) and inst.reg(0).is_virtual):
            return False
        is_constant = self._at.machine.registers.is_constant
        return all(use.name in self._recipes or (use.is_physical and is_constant(use.name)) for use in inst.uses)

    def _leave_shared(self) -> None:
        """Drop the recipes that too many places need. A place is a part of a block between calls."""
        blocks, makers = self._at.function.blocks, set(self._recipes.values())
        places: dict[str, set[object]] = defaultdict(set)
        own_place: dict[Instruction, object] = {}
        readers = self._readers()
        for block in blocks:
            place: object = block
            for inst in block:
                if inst in makers:
                    own_place[inst] = place
                elif inst in readers and not inst.is_phi:
                    for use in inst.uses:
                        places[use.name].add(place)
                if inst.info.is_call:
                    place = inst
        for block, inputs in self._phi_inputs(blocks).items():
            for reader, position in inputs:
                places[reader.reg(position).name].add(block)
        for name, inst in reversed(list(self._recipes.items())):
            if len(places[name]) > self._at.most_copies(inst):
                del self._recipes[name]
                places[name] = {own_place[inst]}
            for use in inst.uses:
                places[use.name] |= places[name] if use.is_virtual else set()

    def _phi_inputs(self, blocks: Sequence[Block]) -> Mapping[Block, list[tuple[Instruction, int]]]:
        found: dict[Block, list[tuple[Instruction, int]]] = {}
        for reader in (each for block in blocks for each in block.phis):
            for number, (value, source) in enumerate(reader.incoming):
                if value.name in self._recipes:
                    found.setdefault(source, []).append((reader, 1 + 2 * number))
        return found

    def _local(self, operand: Operand, builder: Builder) -> Operand:
        if not isinstance(operand, Reg) or operand.name not in self._recipes:
            return operand
        name, recipe = operand.name, self._recipes[operand.name]
        sources = [self._local(source, builder) for source in recipe.operands[1:]]
        key = (recipe.opcode, self._registers.classes[name], *sources)
        if key not in self._at_hand:
            if self._registers.defs(name):
                name = self._registers.new_like(name)
                self._at.log.count("localize")
            builder.emit(recipe.opcode, name, *sources, memory=recipe.memory)
            self._at_hand[key] = name
        return self._registers.redirected(operand, self._at_hand[key], None)


def _constrain_operands(function: Function) -> None:
    """Where a register's class and an operand's have nothing in common, a copy goes between them."""
    registers, classes = function.registers, function.registers.classes
    for inst in function.instructions():
        for position, wanted in _operand_classes(inst.info):
            operand = inst.operands[position]
            if type(operand) is not Reg or classes.get(operand.name) == wanted or not operand.is_virtual or operand.sub:
                continue
            if not registers.constrain(operand.name, wanted):
                between = registers.new(wanted)
                inst.set_operand(position, operand._replace(name=between))
                if operand.is_def:
                    Builder.after(inst).emit("COPY", operand.name, between)
                else:
                    Builder.before(inst).emit("COPY", between, operand.name)


@cache
def _operand_classes(info: Opcode) -> list[tuple[int, str]]:
    specs = () if info.is_opaque else info.operands
    return [(position, spec.register_class) for position, spec in enumerate(specs) if spec.register_class]


def _record_calls(function: Function) -> None:
    """Frame lowering trusts these two fields."""
    present = {inst.info for inst in function.instructions()}
    if any(info.is_call and not info.is_return for info in present):
        function.frame.set_info("hasCalls", "true")
    if any(info.name.startswith("ADJCALLSTACK") for info in present):
        function.frame.set_info("adjustsStack", "true")
