"""Users' rewrites: matching a tree of instructions, replacing one, and a pass that is a list of the engine's rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import ClassVar, TypeAlias

from mirtool.analysis.control_flow import BlockOrder
from mirtool.errors import suggestion
from mirtool.ir import (
    Function,
    Imm,
    Instruction,
    Operand,
    OperandLike,
    Property,
    Reg,
    TypedInt,
    complete_operands,
    describe,
)
from mirtool.transform.base import Log, Pass
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.emitter import NewResults
from mirtool.transform.rewrite import IN_PLACE, Edit, Rule, Rules, Site

Pattern: TypeAlias = "str | int | tuple[Pattern, ...]"
"""A name to capture the operand under, `"_"` for any operand, an immediate, or `(opcode, *inputs)`."""


class Match:
    """`found["x"]` is the operand captured as `x`, without its kill flag. `instructions` starts with the root."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._captured: dict[str, Operand] = {}

    def __getitem__(self, name: str) -> Operand:
        return self._captured[name]

    def __repr__(self) -> str:
        return f"<Match {', '.join(f'{name}={operand}' for name, operand in self._captured.items())}>"


def match(inst: Instruction, opcode: str, *inputs: Pattern) -> Match | None:
    """Match `inst` and, for nested patterns, the instructions that compute its inputs.

    The inputs are the explicit operands after the definitions. Opaque and bundled instructions never match.
    """
    found = Match()
    return found if _instruction_matches(inst, (opcode, *inputs), found) else None


def _instruction_matches(inst: Instruction, pattern: tuple[Pattern, ...], found: Match) -> bool:
    if inst.opcode != pattern[0] or inst.info.is_opaque or inst.in_bundle:
        return False
    inputs = [operand for operand in inst.explicit_operands if not (isinstance(operand, Reg) and operand.is_def)]
    if len(inputs) != len(pattern) - 1:
        if inst.info.is_variadic:
            return False
        raise ValueError(f"{inst.opcode} has {len(inputs)} inputs, but the pattern gives {len(pattern) - 1}")
    found.instructions.append(inst)
    return all(_operand_matches(inst, *pair, found) for pair in zip(inputs, pattern[1:], strict=True))


def _operand_matches(reader: Instruction, operand: Operand, pattern: Pattern, found: Match) -> bool:
    if isinstance(pattern, int):
        return isinstance(operand, Imm | TypedInt) and operand.value == pattern
    if isinstance(pattern, str):
        value = operand.as_use() if isinstance(operand, Reg) else operand
        return pattern == "_" or found._captured.setdefault(pattern, value) == value
    if not (isinstance(pattern, tuple) and pattern):
        raise TypeError(f"a pattern is a name, an integer or a tuple (opcode, *inputs), not {pattern!r}")
    source = _source(reader, operand)
    return source is not None and _instruction_matches(source, pattern, found)


def _source(reader: Instruction, operand: Operand) -> Instruction | None:
    """The instruction whose first result `operand` is, if its inputs still hold their values at `reader`.

    Another block may run with other lanes, or in another trip of a loop, so the search stays in this one.
    """
    if not isinstance(operand, Reg) or operand.sub or not operand.reads or reader.is_phi:
        return None
    registers = reader.block.function.registers
    source = registers.definition(operand.name)
    if source is None or source.block is not reader.block or source.is_phi:
        return None
    result = source.defs[0]
    if result.name != operand.name or result.sub:
        return None
    read = (use for use in source.uses if not use.implicit and (use.is_virtual or use.is_physical))
    return source if all(use.is_virtual and len(registers.defs(use.name)) <= 1 for use in read) else None


def replace(inst: Instruction, opcode: str, *inputs: OperandLike) -> None:
    """Make `inst` compute its results with another opcode and inputs. Its place, comments and debug location stay.

    Flags such as `nuw` are dropped, since they were promises about the old operation. Raises `MirError`, with nothing
    changed, if the operands do not fit or the implicit definitions differ in a way that other code could see.
    """
    machine = inst.block.function.machine
    if inst.info.is_opaque or inst.in_bundle:
        raise inst.error(f"cannot replace {inst.opcode}, which is {'bundled' if inst.in_bundle else 'opaque'}")
    info = machine.opcode(opcode)
    if info is None:
        raise inst.error(f"the target has no opcode {opcode}{suggestion(opcode, machine.opcode_names())}")
    results = [result for result in inst.defs if not result.implicit]
    if len(results) != info.def_count:
        raise inst.error(f"{opcode} has {info.def_count} results, but {inst.opcode} has {len(results)}")
    results = [
        result._replace(early_clobber=spec.early_clobber) for result, spec in zip(results, info.operands, strict=False)
    ]
    dead = _dead_implicit_defs(inst, opcode, info.implicit_defs)
    operands = complete_operands(machine, opcode, [*results, *inputs, *_added_implicit_operands(inst)], dead)
    if describe(machine, opcode, operands).is_opaque:
        names = {position: name for name, position in info.index.items()}
        wanted = ", ".join(names.get(at, info.operands[at].kind) for at in range(info.def_count, len(info.operands)))
        raise inst.error(f"these operands do not fit {opcode}, whose inputs are: {wanted or 'none'}")
    same_access = (info.may_load, info.may_store) == (inst.info.may_load, inst.info.may_store)
    inst.rewrite(opcode, operands, flags=(), memory=inst.memory if same_access else ())


def _dead_implicit_defs(inst: Instruction, opcode: str, written: tuple[str, ...]) -> set[str]:
    old = {result.name: result for result in inst.defs if result.implicit}
    for name in written:
        if name not in old:
            raise inst.error(f"{opcode} would overwrite {name}, which {inst.opcode} leaves alone")
    for name in inst.info.implicit_defs:
        if name not in written and name in old and not old[name].dead:
            raise inst.error(f"{opcode} does not write {name}, which is not marked dead here")
    return {name for name, result in old.items() if result.dead}


def _added_implicit_operands(inst: Instruction) -> list[Reg]:
    """Those that the old opcode does not account for. They carry liveness, so they stay."""
    own = Counter([(name, True) for name in inst.info.implicit_defs])
    own.update((name, False) for name in inst.info.implicit_uses)
    added = []
    for operand in inst.operands:
        if isinstance(operand, Reg) and operand.implicit:
            own[operand.name, operand.is_def] -= 1
            if own[operand.name, operand.is_def] < 0:
                added.append(operand)
    return added


class RulePass(Pass):
    """A pass that tries its `rewrites`, in order, once on each reachable instruction, definitions first."""

    needs = (Property.SSA,)
    rewrites: ClassVar[Sequence[Rule]] = ()

    def __init_subclass__(cls) -> None:
        cls.rules = Rules(cls.rewrites).names

    def run(self, function: Function, log: Log) -> None:
        at, rules = _CheckedSite(function, log), Rules(self.rewrites).without(self.disabled)
        for inst in [inst for block in function.analysis(BlockOrder).blocks for inst in block]:
            if inst.placed and rules[inst.info] and not (inst.info.is_opaque or inst.in_bundle or inst.is_debug):
                inputs = [source for use in inst.uses for source in function.registers.defs(use.name)]
                at.move_to(inst)
                if at.apply(rules[inst.info]):
                    for source in inputs:
                        erase_if_dead(source)


class _CheckedSite(Site):
    """Makes the slips that would change a program's meaning into errors, as `replace` does."""

    def definition(self, register: str, *opcodes: str) -> Instruction | None:
        """Another block may run with other lanes."""
        inst = super().definition(register, *opcodes)
        if inst is None or not self.machine.wave_size or inst.opcode in ("G_CONSTANT", "G_FCONSTANT"):
            return inst
        return inst if inst.block is self.inst.block else None

    def registers_for(self, found: NewResults, inst: Instruction) -> list[str]:
        if isinstance(found, bool):  # it would count as the constant 0 or 1
            raise TypeError(f"a rule returns the new results or None, not {found}")
        return super().registers_for(found, inst)

    def accepts(self, values: Sequence[str]) -> bool:
        written = tuple(name for inst in self.emitted for name in inst.info.implicit_defs)
        _dead_implicit_defs(self.inst, "the replacement", written)
        return True

    def become(self, opcode: str, *sources: OperandLike, dead: Collection[str] = ()) -> Edit:
        replace(self.inst, opcode, *sources)
        return IN_PLACE
