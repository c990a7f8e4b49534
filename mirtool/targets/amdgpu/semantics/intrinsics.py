"""Finds the meaning of an `llvm.amdgcn` intrinsic by its name."""

from __future__ import annotations

from collections.abc import Callable

from mirtool import ir
from mirtool.ir import Instruction
from mirtool.semantics.registry import INTRINSIC_OPCODES, Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.targets.amdgpu.wave import intrinsic_name

from .table import SEMANTICS

_INTRINSICS: dict[str, tuple[Meaning, int, int]] = {}


def intrinsic(*names: str, results: int = 1, arguments: int) -> Callable[[Meaning], Meaning]:
    """The meaning finds the results first among the operands, then the name, then the arguments."""

    def register(meaning: Meaning) -> Meaning:
        _INTRINSICS.update(dict.fromkeys(names, (meaning, results, arguments)))
        return meaning

    return register


@SEMANTICS.opcode(*INTRINSIC_OPCODES)
def _run(state: State, inst: Instruction) -> None:
    found = _INTRINSICS.get(intrinsic_name(inst) or "")
    if found is None:
        raise UnsupportedError("mirtool does not know what it computes")
    meaning, results, arguments = found
    operands = inst.explicit_operands
    if len(operands) != results + 1 + arguments or not isinstance(operands[results], ir.Intrinsic):
        raise UnsupportedError("its operands are not those that LLVM gives it")
    meaning(state, inst)
