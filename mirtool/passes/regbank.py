"""`regbank-select`: gives every generic register a bank. The target's part `banks` is its subclass of `Selector`.

The target first settles the banks that whole webs of values must share. Then each instruction, in order, is either
replaced by one of the target's rules, or gets a `Mapping`. An operand that is in another bank than the mapping names is
repaired with a transfer, so a register's bank never changes once it is set.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mirtool.analysis.control_flow import BlockOrder
from mirtool.errors import MirError
from mirtool.ir import NO_BANK, Block, Builder, Function, Instruction, Property, Reg
from mirtool.target import target_of, targets_with
from mirtool.transform.base import Log, Pass
from mirtool.transform.emitter import Emitter
from mirtool.transform.rewrite import Rule, Site
from mirtool.transform.values import results


@dataclass(frozen=True)
class RegbankSelect(Pass):
    """Assign register banks to legalized generic MIR."""

    name = "regbank-select"
    llc_places = ("before regbankselect",)
    targets = targets_with(lambda target: target.has("banks"))
    needs = (Property.SSA,)

    def run(self, function: Function, log: Log) -> None:
        if function.has(Property.BANKS_SELECTED) or function.has(Property.SELECTED):
            return
        if function.has(Property.FAILED_SELECTION) or not function.has(Property.LEGALIZED):
            log.note(function.header.line_of("name"), f"'{function.name}' is not legalized, so it gets no banks")
            return
        selector = target_of(function.machine).banks
        assert selector is not None
        selector(function, log).run()
        function.set(Property.BANKS_SELECTED, True)


class Mapping(NamedTuple):
    """The bank in which an instruction writes each result and reads each explicit register. None takes any."""

    results: Sequence[str | None]
    sources: Sequence[str | None]


def read_registers(inst: Instruction) -> list[str]:
    return [each.name for each in inst.operands if type(each) is Reg and not (each.is_def or each.implicit)]


def explicit_registers(inst: Instruction) -> list[str]:
    """The results, and then those that are read."""
    return [each.name for each in inst.operands if type(each) is Reg and not each.implicit]


def after_phis(inst: Instruction) -> Builder:
    """The first place for code that reads a result of `inst`."""
    following = inst.next
    while following is not None and following.is_phi:
        following = following.next
    return Builder(inst.block, following, inst)


def end_of(block: Block) -> Builder:
    return Builder(block, block.first_terminator)


class BankSite(Site):
    """A rule builds code without banks, which then gets its own."""

    def __init__(self, banks: Selector) -> None:
        super().__init__(banks.function)
        self.banks = banks

    def replace(self, inst: Instruction, values: Sequence[str]) -> None:
        """The new code writes the old registers, so that they keep their banks and their readers."""
        self.builder = Builder(inst.block, inst.next, inst)
        inst.erase()
        for old, new in zip(results(inst), values, strict=True):
            maker = self.registers.definition(new)
            if maker in self.emitted and not self.registers.uses(new) and self.banks.bank_of(new) is None:
                assert maker is not None
                maker.set_operand(results(maker).index(new), Reg(old, is_def=True))
            else:
                self.emit_into("COPY", [old], new)


class Selector:
    """A target gives `plan` and `class_bank`. It may settle banks ahead in `prepare`, as it must for PHIs."""

    untyped_opcodes: tuple[str, ...] = ("COPY",)  # these may name physical registers

    def __init__(self, function: Function, log: Log) -> None:
        self.function = function
        self.registers = function.registers
        self.log = log
        table = function.machine.registers
        self._banks = {bank for bank in table.banks if not table.register_class(bank)}

    def prepare(self) -> None:
        raise NotImplementedError

    def rules_for(self, inst: Instruction) -> Sequence[Rule]:
        """Those that replace what its unit cannot run."""
        return ()

    def plan(self, inst: Instruction) -> Mapping:
        raise NotImplementedError

    def class_bank(self, name: str) -> str | None:
        """The bank of a physical register, or of a virtual one that has a class."""
        raise NotImplementedError

    def transfer(self, at: Emitter, source: str, target: str, inst: Instruction) -> None:
        """Move a value between banks, for the sake of `inst`."""
        at.emit_into("COPY", [target], source)

    def bank_of(self, name: str) -> str | None:
        if name[0] == "$":
            return self.class_bank(name)
        bank = self.registers.classes[name]
        if bank == NO_BANK:
            return None
        return self.class_bank(name) if bank not in self._banks and self.registers.register_class(name) else bank

    def is_generic(self, inst: Instruction) -> bool:
        """Whether it has banks to choose. The target's own instructions have classes."""
        if inst.opcode in ("COPY", "PHI"):
            return not self.registers.types.keys().isdisjoint(explicit_registers(inst))
        return inst.opcode.startswith("G_")

    def refusal(self, inst: Instruction, reason: str) -> MirError:
        return inst.error(f"cannot select register banks for {inst.opcode}: {reason}")

    def emitter(self, builder: Builder) -> Emitter:
        at = Emitter(self.function)
        at.start(builder)
        return at

    def run(self) -> None:
        for inst in self.function.instructions():
            if self.is_generic(inst):
                self._check(inst)
        self.prepare()
        order = self.function.analysis(BlockOrder)
        blocks = [*order.blocks, *(block for block in self.function.blocks if not order.is_reachable(block))]
        waiting = [inst for block in blocks for inst in block if self.is_generic(inst)][::-1]
        at = BankSite(self)
        while waiting:
            inst = waiting.pop()
            if rules := self.rules_for(inst):
                at.move_to(inst)
                if at.apply(rules):
                    self.log.count("rewrite")
                    waiting += reversed(at.emitted)
                    continue
            plan = self.plan(inst)
            if not self._is_met(inst, plan):
                self._repair_sources(inst, plan.sources)
                self._repair_results(inst, plan.results)
        for name, bank in self.registers.classes.items():
            if bank == NO_BANK and (self.registers.defs(name) or self.registers.uses(name)):
                raise self.registers.error(name, f"cannot select a bank for {name}: no generic instruction defines it")

    def _check(self, inst: Instruction) -> None:
        if inst.info.is_opaque or inst.in_bundle:
            raise self.refusal(inst, "it is in a bundle, or the target's tables do not describe it")
        if inst.opcode not in self.untyped_opcodes:
            types = self.registers.types
            for each in inst.operands:
                if type(each) is Reg and each.name not in types and not each.implicit and each.name != "$noreg":
                    raise self.refusal(inst, f"{each.name} has no type")

    def _is_met(self, inst: Instruction, plan: Mapping) -> bool:
        """Whether each operand plainly has its bank already, as most do."""
        classes = self.registers.classes
        for name, bank in zip(explicit_registers(inst), (*plan.results, *plan.sources), strict=True):
            if bank is not None and (classes.get(name) != bank or bank not in self._banks):
                return False
        return True

    def _repair_sources(self, inst: Instruction, banks: Sequence[str | None]) -> None:
        places = [i for i, use in enumerate(inst.operands) if type(use) is Reg and not (use.is_def or use.implicit)]
        moved: dict[tuple[str, object], str] = {}
        operands, incoming = list(inst.operands), inst.incoming if inst.is_phi else []
        for position, bank in zip(places, banks, strict=True):
            use = inst.reg(position)
            if bank is None or not use.is_virtual or self.bank_of(use.name) == bank:
                continue
            if self.bank_of(use.name) is None:
                self.registers.set_class(use.name, bank)
                continue
            key = use.name, inst.operands[position + 1] if inst.is_phi else bank
            if key not in moved:
                builder = end_of(incoming[position // 2][1]) if inst.is_phi else Builder.before(inst)
                moved[key] = self.registers.new(bank, self.registers.types[use.name])
                self.transfer(self.emitter(builder), use.name, moved[key], inst)
                self.log.count("repair")
            operands[position] = Reg(moved[key])
        if moved:
            inst.rewrite(operands=operands)

    def _repair_results(self, inst: Instruction, banks: Sequence[str | None]) -> None:
        for position, (name, bank) in enumerate(zip(results(inst), banks, strict=True)):
            if bank is None or name[0] == "$" or self.bank_of(name) == bank:
                continue
            if self.bank_of(name) is None:
                self.registers.set_class(name, bank)
                continue
            made = self.registers.new(bank, self.registers.types[name])
            inst.set_operand(position, Reg(made, is_def=True))
            self.transfer(self.emitter(after_phis(inst)), made, name, inst)
            self.log.count("repair")
