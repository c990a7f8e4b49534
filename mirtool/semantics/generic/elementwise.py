"""Operations that treat each element alike. They are written for scalars, and need no instruction to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mirtool import ir
from mirtool.ir import Instruction, Operand
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from . import operands
from .operands import require

Argument = Value | int | str
"""A register's element, an immediate, or the name of a predicate."""


def _refuse(*_: object) -> Value:
    raise UnsupportedError("its result is not always defined")


@dataclass(slots=True)
class Context:
    """What a scalar operation may know beside its arguments."""

    widths: Sequence[int]  # of each result
    flags: Sequence[str] = ()
    true: int | None = 1  # see `operands.true_value`
    undefined_if: Callable[[Value, str], object] = _refuse
    arbitrary: Callable[[int], Value] = _refuse

    @property
    def bits(self) -> int:
        return self.widths[0]

    def promise(self, flag: str, result: Value, broken: Callable[[], Value]) -> Value:
        """The result, which is poison if the instruction has the flag and its promise is broken."""
        return result.poison_if(broken()) if flag in self.flags else result

    def boolean(self, condition: Value) -> Value:
        """One bit as the last result, which may be wider."""
        bits = self.widths[-1]
        return condition if bits == 1 else condition.extend(bits, self._known_true() < 0)

    def condition(self, boolean: Value) -> Value:
        """The truth of a boolean. A wide one that is neither the target's true nor zero is poison."""
        if boolean.bits == 1:
            return boolean
        return boolean.bit(0).poison_if(boolean.ne(0) & boolean.ne(self._known_true()))

    def _known_true(self) -> int:
        if self.true is None:
            raise UnsupportedError("this target's wide booleans are not known")
        return self.true


Operation = Callable[..., Value | tuple[Value, ...]]
"""Takes a `Context` and the arguments, and gives the results."""


def context_of(state: State, inst: Instruction, widths: Sequence[int], in_vector: bool = False) -> Context:
    true = operands.true_value(state.machine.arch, in_vector)
    return Context(widths, inst.flags, true, partial(operands.undefined_if, state), state.arbitrary)


def meaning(operation: Operation) -> Meaning:
    return lambda state, inst: apply(state, inst, operation)


def apply(state: State, inst: Instruction, operation: Operation) -> None:
    _require_matching_types(state, inst)
    targets = inst.operands[: inst.info.def_count]
    sources = inst.operands[inst.info.def_count : len(inst.info.operands)]
    shapes = [operands.shape(state, target) for target in targets]
    count = shapes[0][0]
    # A select's booleans are its condition; elsewhere they have the shape of the result.
    in_vector = (operands.shape(state, sources[0])[0] if inst.opcode == "G_SELECT" else count) > 1
    context = context_of(state, inst, [bits for _, bits in shapes], in_vector)
    columns = [_arguments(state, source, count) for source in sources]
    rows = [operation(context, *arguments) for arguments in zip(*columns, strict=True)]
    results = zip(*(row if isinstance(row, tuple) else (row,) for row in rows), strict=True)
    for target, elements in zip(targets, results, strict=True):
        operands.write_elements(state, target, elements)


def _arguments(state: State, source: Operand, count: int) -> Sequence[Argument]:
    """One for each element. A scalar serves them all."""
    if isinstance(source, ir.Imm):
        return [source.value] * count
    if isinstance(source, ir.Predicate):
        return [source.name] * count
    elements = operands.read_elements(state, source)
    require(len(elements) in (1, count))
    return elements * (count // len(elements))


def _require_matching_types(state: State, inst: Instruction) -> None:
    shapes: dict[int, tuple[int, int]] = {}
    for spec, operand in zip(inst.info.operands, inst.operands, strict=False):
        if spec.type_index is None:
            require(isinstance(operand, ir.Imm | ir.Predicate))
        else:
            shape = operands.shape(state, operand)
            require(shapes.setdefault(spec.type_index, shape) == shape, "its operands' types differ")
