"""`cse`: an instruction that repeats one that dominates it gives way to that one."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from mirtool.analysis.control_flow import Dominators
from mirtool.ir import Function, Instruction, Property
from mirtool.ir.phi_inputs import replace_uses
from mirtool.transform.base import Log, Pass

from .expressions import Expressions, is_expression, results
from .machine_state import MachineState
from .reach import Reach


@dataclass(frozen=True)
class Cse(Pass):
    """Compute each value once: reuse the result of an equal instruction."""

    name = "cse"
    needs = (Property.SSA,)
    rules = ("commuted", "invariant-load")

    def run(self, function: Function, log: Log) -> None:
        _Walk(function, log, self.disabled).run()


class _Walk:
    def __init__(self, function: Function, log: Log, disabled: frozenset[str]) -> None:
        self._function = function
        self._log = log
        self._disabled = disabled
        self._dominators = function.analysis(Dominators)
        self._expressions = Expressions(function)
        self._state = MachineState(function)
        self._reach = Reach(function)
        self._seen: dict[Hashable, list[Instruction]] = defaultdict(list)  # each dominates the next
        self._calls_before: dict[Instruction, int] = {}

    def run(self) -> None:
        for block in self._dominators.preorder:
            self._state.enter(block)
            calls = 0
            for inst in block:
                if is_expression(inst) and not (inst.info.may_load and "invariant-load" in self._disabled):
                    self._calls_before[inst] = calls
                    self._visit(inst)
                if inst.placed:
                    self._state.step(inst)
                    calls += inst.info.is_call

    def _visit(self, inst: Instruction) -> None:
        context = (self._state.read_by(inst), self._reach.confinement(inst))
        key = (self._expressions.key(inst), context)
        rule = "invariant-load" if inst.info.may_load else "repeated"
        earlier = self._available(key, inst)
        if earlier is None and "commuted" not in self._disabled and (other := self._expressions.commuted_key(inst)):
            rule, earlier = "commuted", self._available((other, context), inst)
        if earlier is not None:
            if self._pays(earlier, inst) and self._merge(earlier, inst):
                self._log.count(rule)
                return
            self._expressions.note_equal(earlier, inst)
        self._seen[key].append(inst)

    def _available(self, key: Hashable, inst: Instruction) -> Instruction | None:
        # The walk is in preorder, so a block that does not dominate this one dominates none of those to come.
        candidates = self._seen.get(key)
        while candidates and not self._dominators.dominates(candidates[-1].block, inst.block):
            candidates.pop()
        return candidates[-1] if candidates and self._reach.reaches(candidates[-1], inst) else None

    def _pays(self, earlier: Instruction, later: Instruction) -> bool:
        """What costs no more than a move is not worth a register across blocks or calls."""
        info = later.info
        if not (info.is_cheap_as_move or info.is_move_immediate or later.opcode in ("COPY", "REG_SEQUENCE")):
            return True
        return earlier.block is later.block and self._calls_before[earlier] == self._calls_before[later]

    def _merge(self, earlier: Instruction, later: Instruction) -> bool:
        registers, table = self._function.registers, self._function.machine.registers
        pairs = list(zip(results(earlier), results(later), strict=True))
        narrowed = {}
        for kept, gone in pairs:
            have, wanted = registers.classes[kept], registers.classes[gone]
            if have != wanted and not table.is_subclass(have, wanted):
                if not table.is_subclass(wanted, have):
                    return False
                narrowed[kept] = wanted
        for kept, wanted in narrowed.items():
            registers.set_class(kept, wanted)
        # A flag is a promise, which the readers of the later result may not have been given.
        shared = tuple(flag for flag in earlier.flags if flag in later.flags)
        if shared != earlier.flags:
            earlier.rewrite(flags=shared)
        later.erase()
        for kept, gone in pairs:
            replace_uses(self._function, gone, kept)
        return True
