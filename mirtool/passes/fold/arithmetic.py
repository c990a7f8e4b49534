"""Integer instructions whose constant inputs decide the result."""

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.targets.amdgpu.encoding import encoding_of

from .evaluation import ALL_ONES, BITS, EVALUATED, evaluate
from .immediates import become_move
from .registry import rule
from .state import Folder, is_plain
from .values import Constant

NEUTRAL = {"AND": ALL_ONES, "OR": 0, "XOR": 0}
ABSORBING = {"AND": 0, "OR": ALL_ONES}


@rule(EVALUATED)
def constant_result(folder: Folder, inst: Instruction) -> bool:
    """An operation on constants is a constant."""
    inputs = []
    for source in _sources(folder, inst):
        number = folder.number(source, inst, BITS)
        if number is None:
            return False
        inputs.append(number)
    return _only_computes(inst) and become_move(folder, inst, Constant(evaluate(inst.opcode, inputs), BITS))


@rule(r"[SV]_(AND|OR)_B32(_e32|_e64)?")
def absorbing_operand(folder: Folder, inst: Instruction) -> bool:
    """x & 0 = 0 and x | -1 = -1."""
    absorbing = ABSORBING[_operation(inst)]
    if _beside(folder, inst, absorbing) is None or not _only_computes(inst):
        return False
    return become_move(folder, inst, Constant(absorbing, BITS))


@rule(r"[SV]_(AND|OR|XOR)_B32(_e32|_e64)?")
def neutral_operand(folder: Folder, inst: Instruction) -> bool:
    """x & -1, x | 0 and x ^ 0 are x."""
    other = _beside(folder, inst, NEUTRAL[_operation(inst)])
    # Not every physical register that an instruction can read can be copied.
    if type(other) is not Reg or not other.is_virtual or not inst.reg(0).is_virtual or not _only_computes(inst):
        return False
    folder.replace(inst, "COPY", inst.operands[0], other)
    return True


def _operation(inst: Instruction) -> str:
    return inst.opcode.split("_")[1]


def _sources(folder: Folder, inst: Instruction) -> list[Operand]:
    return [inst.operands[position] for position in encoding_of(folder.machine, inst.info).sources]


def _beside(folder: Folder, inst: Instruction, value: int) -> Operand | None:
    """The other source, if one of the two is `value`."""
    left, right = _sources(folder, inst)
    if folder.number(left, inst, BITS) == value:
        return right
    return left if folder.number(right, inst, BITS) == value else None


def _only_computes(inst: Instruction) -> bool:
    """Whether the first result is all that matters: nothing clamps it, and nobody reads the condition code."""
    is_clamped = inst.named("clamp") not in (None, Imm(0))
    return not is_clamped and is_plain(inst) and all(extra.dead for extra in inst.defs[1:])
