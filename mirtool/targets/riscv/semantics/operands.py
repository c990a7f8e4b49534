"""RISC-V's operands: integer registers, immediates, the two parts of an address, and NaN-boxed floats."""

from __future__ import annotations

from functools import cache

from mirtool.ir import Function, Imm, Instruction, Operand, Reg, TargetFlagged
from mirtool.machine import Machine
from mirtool.semantics.floats import SINGLE
from mirtool.semantics.generic.operands import require
from mirtool.semantics.registry import Semantics
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, ones

SEMANTICS = Semantics(zero_registers=("$x0",), data_layout="i64:64-i128:128", true_in_scalars=1, true_in_vectors=1)

XLEN = 64
SIGNED_12 = range(-2048, 2048)

# Stands for an AUIPC's own address. It is not aligned to a page, so that absolute and relative parts do not mix.
_PROGRAM_COUNTER = 0x554


@cache
def _require_rv64(machine: Machine) -> None:
    require(machine.pointer_bits() == XLEN, "only RV64 is modelled")


def get(state: State, operand: Operand) -> Value:
    """An integer register, or the frame index that stands for one."""
    _require_rv64(state.machine)
    if type(operand) is Reg and operand.name == "$x0":
        return state.constant(0, XLEN)
    return state.read(operand, XLEN)


def put(state: State, operand: Operand, value: Value) -> None:
    """A narrower result is sign-extended."""
    _require_rv64(state.machine)
    if type(operand) is not Reg or operand.name != "$x0":
        state.write(operand, value if value.bits == XLEN else value.sext(XLEN))


def number(operand: Operand, allowed: range) -> int:
    if type(operand) is not Imm or operand.value not in allowed:
        raise UnsupportedError(f"the instruction cannot encode {operand}")
    return operand.value


def offset(state: State, operand: Operand) -> Value:
    """Twelve signed bits: a number, or the low part of an address."""
    if not isinstance(operand, TargetFlagged):
        return state.constant(number(operand, SIGNED_12), XLEN)
    if operand.flags == ("riscv-lo",):
        return _low(state.address_of(operand.operand, XLEN))
    require(operand.flags == ("riscv-pcrel-lo",), f"{operand} is not modelled")
    upper = state.function.analysis(_labelled_symbols).get(str(operand.operand))
    if upper is None:
        raise UnsupportedError(f"no AUIPC has the label {operand.operand}")
    return _low(_relative_target(state, upper) - _PROGRAM_COUNTER)


def upper(state: State, operand: Operand) -> Value:
    """What LUI gives. The high part of an address makes up for the sign of the low one."""
    if not isinstance(operand, TargetFlagged):
        return state.constant(number(operand, range(1 << 20)) << 12, 32).sext(XLEN)
    require(operand.flags == ("riscv-hi",), f"{operand} is not modelled")
    address = state.address_of(operand.operand, XLEN)
    return address - _low(address)


def relative_upper(state: State, operand: Operand) -> Value:
    """What AUIPC gives."""
    target = _relative_target(state, operand)
    return target - _low(target - _PROGRAM_COUNTER)


def _low(address: Value) -> Value:
    return address.trunc(12).sext(XLEN)


def _relative_target(state: State, operand: Operand) -> Value:
    if isinstance(operand, TargetFlagged) and operand.flags == ("riscv-pcrel-hi",):
        return state.address_of(operand.operand, XLEN)
    if isinstance(operand, TargetFlagged) and operand.flags == ("riscv-got-hi",):
        return state.slot_of(operand.operand, XLEN)
    raise UnsupportedError(f"{operand} from the program counter is not modelled")


def _labelled_symbols(function: Function) -> dict[str, Operand]:
    """The operand of each AUIPC, by the label through which the second instruction of a pair names it."""
    return {
        str(label): inst.operands[1]
        for inst in function.instructions()
        if inst.opcode == "AUIPC"
        for key, label in inst.attributes
        if key == "pre-instr-symbol"
    }


# A single lies in the low half of a double's register, under a box of ones. Without the box it counts as a NaN.


def put_float(state: State, target: Reg, value: Value) -> None:
    if value.bits == SINGLE.bits and target.name.endswith("_f") and target.is_physical:
        state.write(_whole(target), value.concat(state.constant(-1, 32)))
    else:
        state.write(target, value)


def get_float(state: State, inst: Instruction, position: int, bits: int) -> Value:
    """What was written, copied or passed as a single has its box. The bits of a double must show one."""
    source = inst.reg(position)
    if bits == SINGLE.bits and source.is_physical and not source.undef:
        known = state.function.analysis(_no_answers)
        if (inst, position) not in known:
            known[inst, position] = _holds_double(inst, source)
        if known[inst, position]:
            low, box = state.read(_whole(source), 64).split(32)
            return box.eq(ones(32)).select(low, SINGLE.nan)
    require(source.sub is None, "a part of a floating-point register is not modelled")
    return state.read(source, bits)


def _whole(single: Reg) -> str:
    return single.name.removesuffix("_f") + "_d"


def _no_answers(function: Function) -> dict[tuple[Instruction, int], bool]:
    return {}


def _holds_double(reader: Instruction, single: Reg) -> bool:
    """Whether the register was last written as a double."""
    whole, answers = _whole(single), set()
    pending, seen = [(reader.block, reader.prev)], set()
    for block, inst in pending:
        while inst is not None and not (names := {reg.name for reg in inst.defs} & {single.name, whole}):
            inst = inst.prev
        if inst is not None:
            answers.add(single.name not in names)
        elif not block.predecessors:
            answers.add(False)
        else:
            pending += [(other, next(reversed(other), None)) for other in block.predecessors if other not in seen]
            seen.update(block.predecessors)
    require(len(answers) < 2, f"{single.name} holds a single on one path and a double on another")
    return True in answers
