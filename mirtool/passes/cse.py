"""`cse`: an instruction that repeats one that dominates it gives way to that one.

The walk goes down the dominator tree with a key for each pure instruction: its opcode and operands, the versions of
the physical registers that it reads, and the place to which its result is confined. Equal keys mean equal results.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from mirtool.analysis.control_flow import Dominators
from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import NO_REGISTER, Block, Function, Instruction, MemoryOperand, Operand, Property, Reg
from mirtool.ir.memory import PseudoSource
from mirtool.ir.operands import RegisterMask
from mirtool.ir.phi_inputs import replace_uses
from mirtool.machine import Machine, Opcode
from mirtool.target import target_of
from mirtool.transform.base import Log, Pass
from mirtool.transform.dead_code import is_removable

# An undefined value costs nothing, a token names its place, and a stack guard must not wait in a spill slot.
_NEVER_SHARED = re.compile(r"(G_)?IMPLICIT_DEF|INIT_UNDEF|CONVERGENCECTRL_.*|LOAD_STACK_GUARD")
_CONSTANT_MEMORY = frozenset({"constant-pool", "got", "jump-table"})
_SETS_FLOAT_MODE = re.compile(r"G_(RE)?SET_(FP|ROUNDING).*")


class Reach:
    """Where a result may be read, beyond what dominance says. It knows the code as it is when it is made."""

    def __init__(self, function: Function) -> None:
        self._skippable: set[Instruction] = set()  # control may leave the block before them
        for block in function.blocks:
            has_side_exit = any(successor.is_landing_pad for successor in block.successors)
            may_have_left = False
            for inst in block:
                if may_have_left:
                    self._skippable.add(inst)
                may_have_left |= inst.opcode == "INLINEASM_BR" or (has_side_exit and inst.info.is_call)

    def confinement(self, inst: Instruction) -> Hashable:
        """The place outside which the same operands may give another result, or None."""
        return inst.block if inst.info.is_convergent else None

    def reaches(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether `later` sees all of the result of `earlier`, which dominates it and has the same confinement."""
        return earlier.block is later.block or earlier not in self._skippable


@dataclass(frozen=True)
class Sharing:
    """A target's part `cse`."""

    # Patterns for the opcodes whose two sources may simply be exchanged, among those that the tables call commutable
    # and among the others. The tables also say so where the exchange needs another opcode or immediate.
    symmetric: str = ""
    unmarked: str = ""
    # The exchanged form of an opcode for which the tables name one.
    commuted: Callable[[Machine, Opcode, Sequence[Operand]], tuple[Opcode, list[Operand]] | None] = lambda *_: None
    reach: type[Reach] = Reach
    names_its_writes: bool = False  # even an instruction with side effects lists each register that it writes
    mode_intrinsic: str | None = None  # part of the name of those that may set the floating-point mode


_NO_TARGET = Sharing()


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
        sharing = target_of(function.machine).cse or _NO_TARGET
        self._expressions = Expressions(function, sharing)
        self._state = MachineState(function, sharing)
        self._reach = sharing.reach(function)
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


def is_expression(inst: Instruction) -> bool:
    """Whether the results depend on the operands alone, and nothing else comes of the instruction."""
    if _is_never_shared(inst.info) or not is_removable(inst) or not results(inst):
        return False
    if inst.info.may_load and not all(map(_is_invariant, inst.memory)):
        return False
    if inst.opcode == "COPY" and any(use.is_physical for use in inst.uses):
        return False
    return not any(use.undef for use in inst.uses)


def results(inst: Instruction) -> list[str]:
    return [written.name for written in inst.defs if written.is_virtual]


@cache
def _is_never_shared(info: Opcode) -> bool:
    return info.is_meta or info.is_not_duplicable or bool(_NEVER_SHARED.fullmatch(info.name))


def _is_invariant(access: MemoryOperand) -> bool:
    source = access.source
    return "invariant" in access.flags or (isinstance(source, PseudoSource) and source.kind in _CONSTANT_MEMORY)


class Expressions:
    """Equal keys mean equal results, given the same machine state."""

    def __init__(self, function: Function, sharing: Sharing) -> None:
        self._sharing = sharing
        self._function = function
        self._first_holder: dict[str, str] = {}

    def key(self, inst: Instruction) -> Hashable:
        return self._key(inst, inst.opcode, inst.operands)

    def commuted_key(self, inst: Instruction) -> Hashable | None:
        """The key of the same computation with its first two sources exchanged."""
        info, machine = inst.info, self._function.machine
        if "commuted" in info.related:
            other = self._sharing.commuted(machine, info, inst.operands)
            return other and self._key(inst, other[0].name, other[1])
        if not _is_symmetric(self._sharing, info):
            return None
        operands, first = list(inst.operands), info.def_count
        operands[first], operands[first + 1] = operands[first + 1], operands[first]
        return self._key(inst, inst.opcode, operands)

    def note_equal(self, earlier: Instruction, later: Instruction) -> None:
        """Both stay, but what is computed from one is equal to what is computed from the other."""
        if not (earlier.flags or later.flags):  # one may lose a flag, and then be poison less often than the other
            for first, second in zip(results(earlier), results(later), strict=True):
                self._first_holder[second] = self._first_holder.get(first, first)

    def _key(self, inst: Instruction, opcode: str, operands: Sequence[Operand]) -> Hashable:
        accesses = tuple(replace(access, source=None, offset=0) for access in inst.memory)
        return opcode, tuple(map(self._operand_key, operands)), accesses, inst.block if inst.is_phi else None

    def _operand_key(self, operand: Operand) -> Hashable:
        if type(operand) is not Reg:
            return operand
        if not operand.is_def or not operand.is_virtual:
            return self._first_holder.get(operand.name, operand.name), operand.sub, operand.is_def
        registers = self._function.registers
        found = registers.register_class(operand.name)
        kind = (found.bits, found.files) if found else registers.classes.get(operand.name, NO_REGISTER)
        return kind, registers.types.get(operand.name)


@cache
def _is_symmetric(sharing: Sharing, info: Opcode) -> bool:
    sources = len(info.operands) - info.def_count
    if not info.is_commutable or sources < 2:
        return bool(re.fullmatch(sharing.unmarked, info.name))
    if info.is_generic:
        return True
    return sources == 2 and not info.may_raise_fp_exception and bool(re.fullmatch(sharing.symmetric, info.name))


class MachineState:
    """Tells apart the values that a physical register has along each block. The active lanes are left to `Reach`."""

    def __init__(self, function: Function, sharing: Sharing) -> None:
        self._table = function.machine.registers
        self._sharing = sharing
        self._lane_registers = instruction_rules(function.machine).lane_registers
        code = list(function.instructions())
        self._has_unlisted_writes = any(map(self._may_write_anything, code))
        self._has_mode_changes = any(map(self._sets_float_mode, code))
        self._written = {unit for inst in code for unit in self._units_written(inst)}
        self._since: Block | Instruction | None = None  # the last place at which anything may have changed
        self._writers: dict[int, Instruction] = {}  # by unit, since then

    def enter(self, block: Block) -> None:
        self._since, self._writers = block, {}

    def step(self, inst: Instruction) -> None:
        if self._may_write_anything(inst):
            self._since, self._writers = inst, {}
        else:
            self._writers.update(dict.fromkeys(self._units_written(inst), inst))

    def read_by(self, inst: Instruction) -> Hashable:
        """Equal for two instructions only if the physical registers that they read hold the same values."""
        if inst.info.is_generic and self._has_mode_changes:  # a generic opcode does not name the mode
            return self._since, tuple(self._version(use.name) for use in inst.uses if use.is_physical)
        return tuple(self._version(use.name) for use in inst.uses if use.is_physical)

    def _version(self, name: str) -> Hashable:
        if name in self._lane_registers or self._table.is_constant(name):
            return None
        units = self._table.units(name)
        if not units:
            return object()
        if not self._has_unlisted_writes and self._written.isdisjoint(units):
            return None
        return self._since, tuple(map(self._writers.get, units))

    def _units_written(self, inst: Instruction) -> list[int]:
        names = [operand.name for operand in inst.operands if type(operand) is Reg and operand.is_def]
        names += inst.info.implicit_defs
        return [unit for name in names if name[0] == "$" for unit in self._table.units(name)]

    def _may_write_anything(self, inst: Instruction) -> bool:
        info = inst.info
        if info.is_opaque or info.is_call or inst.opcode.startswith("INLINEASM") or self._sets_float_mode(inst):
            return True
        if info.has_side_effects and not (self._sharing.names_its_writes or info.is_terminator):
            return True  # such as a write to a system register
        return any(isinstance(operand, RegisterMask) for operand in inst.operands)

    def _sets_float_mode(self, inst: Instruction) -> bool:
        if not (inst.info.is_generic and inst.info.has_side_effects):
            return False
        intrinsic = self._sharing.mode_intrinsic
        is_intrinsic = intrinsic is not None and any(intrinsic in str(operand) for operand in inst.operands)
        return is_intrinsic or bool(_SETS_FLOAT_MODE.fullmatch(inst.opcode))
