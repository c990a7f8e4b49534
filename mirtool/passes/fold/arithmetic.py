"""Integer instructions whose constant inputs decide the result."""

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.targets.amdgpu.encoding import encoding_of

from .immediates import become_move
from .registry import rule
from .state import Folder, is_plain
from .values import Constant

BITS = 32
ALL_ONES = (1 << BITS) - 1
# Moves are constants already, and a float's result depends on the mode at run time.
INTEGER_OPERATION = r"[SV]_(?!MOV|CMP|ACCVGPR|CVT|READ|WRITE)\w+_[BIU](32|24)(_e32|_e64)?"
NEUTRAL = {"AND": ALL_ONES, "OR": 0, "XOR": 0}
ABSORBING = {"AND": 0, "OR": ALL_ONES}


@rule(INTEGER_OPERATION)
def constant_result(folder: Folder, inst: Instruction) -> bool:
    """An operation on constants is a constant."""
    if inst.info.def_count != 1:
        return False
    inputs = {}
    for operand in inst.operands[1 : len(inst.info.operands)]:
        if type(operand) is Reg:
            constant = folder.constant(Reg(operand.name), inst)
            if constant is None or operand.undef:
                return False
            inputs[operand.name] = constant.value
    from mirtool.semantics.folding import evaluate  # slow to import, and many files need none of it

    results = evaluate(inst, inputs.get)
    if results is None or folder.bits(inst.reg(0)) != BITS or not _has_one_result(inst):
        return False
    return become_move(folder, inst, Constant(results[inst.reg(0).name], BITS))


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
    return not is_clamped and _has_one_result(inst)


def _has_one_result(inst: Instruction) -> bool:
    return is_plain(inst) and all(extra.dead for extra in inst.defs[1:])
