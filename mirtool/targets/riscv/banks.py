"""RISC-V's banks. Most opcodes dictate theirs; a value that is only moved goes where most of its neighbours are."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from mirtool.ir import NO_BANK, Instruction, Scalar, Vector
from mirtool.machine import Machine
from mirtool.passes.regbank import Mapping, Selector, explicit_registers, read_registers
from mirtool.transform.values import results

INTEGER, FLOAT, VECTOR = "gprb", "fprb", "vrb"
_FLOAT_FEATURES = {16: "zfhmin", 32: "f", 64: "d"}
_MOVES = ("COPY", "PHI", "G_PHI", "G_FREEZE", "G_IMPLICIT_DEF", "G_ASSERT_ZEXT", "G_ASSERT_SEXT", "G_ASSERT_ALIGN")
# These three list prefixes.
_TESTS = ("G_FCMP", "G_FCLASS", "G_IS_FPCLASS")
_TO_INTEGER = ("G_FCVT_W", "G_FPTOSI", "G_FPTOUI", "G_LROUND", "G_LLROUND", "G_INTRINSIC_LRINT", "G_INTRINSIC_LLRINT")
_ON_FLOATS = ("G_F", "G_STRICT_F", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUND")
_NOT_ON_FLOATS = ("G_FRAME_INDEX", "G_FENCE", "G_FSHL", "G_FSHR")
_ACCESSES = ("G_LOAD", "G_STORE")


@cache
def _bank_of(machine: Machine, class_or_register: str) -> str | None:
    table = machine.registers
    found = table.minimal_class(class_or_register) if class_or_register[0] == "$" else class_or_register
    return next((bank for bank, classes in table.banks.items() if found in classes), None)


@cache
def _known_forms(machine: Machine) -> dict[Hashable, Mapping]:
    """What an opcode has dictated before, with the same types and kind of access."""
    return {}


class Banks(Selector):
    def class_bank(self, name: str) -> str | None:
        return _bank_of(self.function.machine, self.registers.classes[name] if name[0] == "%" else name)

    def prepare(self) -> None:
        """Registers that moves connect form a web, which takes one bank."""
        neighbours: dict[str, list[str]] = {}
        votes: dict[str, list[str]] = {}
        classes, types, known = self.registers.classes, self.registers.types, _known_forms(self.function.machine)
        self._plans: dict[Instruction, Mapping] = {}
        for inst in filter(self.is_generic, self.function.instructions()):
            names = explicit_registers(inst)
            form = (inst.opcode, inst.opcode in _ACCESSES and self._is_whole_access(inst), *map(types.get, names))
            plan = None if inst.info.is_variadic else known.get(form)
            if plan is None:
                plan = known[form] = self._dictated(inst)
            self._plans[inst] = plan
            for name, bank in zip(names, plan.results, strict=False):
                if bank and classes.get(name) == NO_BANK:
                    self.registers.set_class(name, bank)
            free = []
            for name, bank in zip(names, (*plan.results, *plan.sources), strict=True):
                if bank is None:
                    free.append(name)
                elif classes.get(name) == NO_BANK:
                    votes.setdefault(name, []).append(bank)
            for name in free:
                neighbours.setdefault(name, []).extend(free[1:] if name == free[0] else free[:1])
        for name in neighbours:
            if name[0] == "%" and self.registers.classes[name] == NO_BANK:
                self._settle_web(name, neighbours, votes)

    def _settle_web(self, first: str, neighbours: dict[str, list[str]], votes: dict[str, list[str]]) -> None:
        web, seen, cast = [first], {first}, []
        for name in web:
            cast += votes.get(name, [])
            for other in neighbours[name]:
                if other not in seen:
                    seen.add(other)
                    if other[0] == "%" and self.registers.classes[other] == NO_BANK:
                        web.append(other)
                    else:
                        cast.append(self.bank_of(other) or INTEGER)
        prefers_float = FLOAT in cast and cast.count(FLOAT) >= cast.count(INTEGER)
        for name in web:
            self.registers.set_class(name, self._only_bank(name) or (FLOAT if prefers_float else INTEGER))

    def _only_bank(self, name: str) -> str | None:
        """The bank of a type that only one can hold."""
        type, machine = self.registers.types.get(name), self.function.machine
        if type is None:
            return None
        if isinstance(type, Vector):
            return VECTOR
        if not isinstance(type, Scalar) or not machine.has(_FLOAT_FEATURES.get(type.bits, "")):
            return INTEGER
        return FLOAT if type.bits > machine.pointer_bits() else None

    def _dictated(self, inst: Instruction) -> Mapping:
        """None stands for the operands that may be in either bank, if they all are in the same."""
        opcode, written, read = inst.opcode, results(inst), read_registers(inst)
        result: str | None = INTEGER
        sources: list[str | None] = [INTEGER] * len(read)
        if opcode in _MOVES:
            return Mapping([None] * len(written), [None] * len(read))
        if opcode == "G_SELECT":
            result, sources = None, [INTEGER, None, None]
        elif opcode == "G_LOAD" and self._is_whole_access(inst):
            result = None
        elif (opcode == "G_STORE" and self._is_whole_access(inst)) or opcode == "G_SPLAT_VECTOR":
            sources[0] = None
        elif opcode.startswith(_TESTS + _TO_INTEGER):
            sources = [FLOAT] * len(read)
        elif opcode in ("G_SITOFP", "G_UITOFP"):
            result = FLOAT
        elif opcode.startswith(_ON_FLOATS) and opcode not in _NOT_ON_FLOATS:
            result, sources = FLOAT, [FLOAT] * len(read)
        return Mapping(
            [self._fitting(inst, name, result) for name in written],
            [self._fitting(inst, name, bank) for name, bank in zip(read, sources, strict=True)],
        )

    def _fitting(self, inst: Instruction, name: str, bank: str | None) -> str | None:
        only = self._only_bank(name)
        if bank == FLOAT and only == INTEGER:
            raise self.refusal(inst, f"this CPU has no float register for {self.registers.types[name]}")
        return only or bank

    def _is_whole_access(self, inst: Instruction) -> bool:
        """Float loads and stores neither extend nor truncate, and are not atomic."""
        bits = self.function.bits(self.registers.types[inst.reg(0).name])
        return all(not one.orderings and one.type and self.function.bits(one.type) == bits for one in inst.memory)

    def plan(self, inst: Instruction) -> Mapping:
        written, read = dictated = self._plans[inst]
        if inst.opcode == "COPY" or None not in written:
            return dictated
        shared = self.bank_of(inst.reg(0).name)
        return Mapping(written, [bank or shared for bank in read])


BANKS = Banks
