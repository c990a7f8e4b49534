"""The tables in which AMDGPU's opcodes and intrinsics register, with its address spaces and what its headers say."""

from __future__ import annotations

from collections.abc import Callable

from mirtool import ir
from mirtool.ir import Function, Instruction, Pointer, Type
from mirtool.semantics.registry import INTRINSIC_OPCODES, Meaning, Semantics
from mirtool.semantics.state import State, UnsupportedError
from mirtool.targets.amdgpu.wave import PRIVATE_SPACE, WaveLanes, intrinsic_name

_SHORT_CONSTANT_POINTER = Pointer(6)  # the function gives its high half


class _GpuSemantics(Semantics):
    def is_short_pointer(self, function: Function, type: Type) -> bool:
        if type != _SHORT_CONSTANT_POINTER:
            return False
        high = function.ir.attributes.get("amdgpu-32bit-address-high-bits", "0")
        if high != "0" or function.info.get("highBitsOf32BitAddress", "0") != "0":
            raise UnsupportedError("it has high address bits")
        return True

    def header_flushes(self, function: Function, is_single: bool, direction: str) -> bool:
        mode, formats = function.info.get("mode"), "fp32" if is_single else "fp64-fp16"
        return isinstance(mode, dict) and mode.get(f"{formats}-{direction}-denormals") == "false"


SEMANTICS: Semantics = _GpuSemantics(
    lanes=WaveLanes(),
    zero_registers=("$sgpr_null64",),
    data_layout="i64:64",
    true_in_scalars=1,
    true_in_vectors=1,
    # Flat, global and constant pointers reach the same memory. Region, local and private memory are apart.
    address_spaces={0: 0, 1: 0, 4: 0, 2: 2, 3: 3, PRIVATE_SPACE: PRIVATE_SPACE},
    address_parts={"amdgpu-abs32-lo": 0, "amdgpu-abs32-hi": 32, "amdgpu-abs64": 0},
)


# An `llvm.amdgcn` intrinsic is found by its name.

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
