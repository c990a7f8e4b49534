"""Integer instructions and selections whose inputs decide the result."""

from functools import cache
from typing import NamedTuple

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Opcode

from .registry import rule
from .results import WORD, become_constant, become_operand, has_one_result, is_same_value, only_computes
from .state import Folder

# Moves are constants already, and a float's result depends on the mode at run time.
INTEGER_OPERATION = r"[SV]_(?!MOV|CMP|ACCVGPR|CVT|READ|WRITE|PK_)\w+_[BIU](16|24|32|64)(_pseudo)?(_e32|_e64)?"
SELECTION = "V_CNDMASK_B32_e32|V_CNDMASK_B32_e64|V_CNDMASK_B64_PSEUDO|V_CNDMASK_B16_t16_e64"
LEFT, RIGHT = 0, 1


class Laws(NamedTuple):
    """The identities of an operation on two sources. Constants are signed."""

    neutral: tuple[tuple[int, int], ...] = ()  # a side, and the constant there that gives the other side
    absorbing: tuple[tuple[int, int, int], ...] = ()  # a side, a constant there, and the result
    amount: int | None = None  # the side that counts only modulo the width


def _symmetric(neutral: int | None = None, absorbing: int | None = None) -> Laws:
    return Laws(
        () if neutral is None else ((LEFT, neutral), (RIGHT, neutral)),
        () if absorbing is None else ((LEFT, absorbing, absorbing), (RIGHT, absorbing, absorbing)),
    )


LAWS = {
    "AND": _symmetric(neutral=-1, absorbing=0),
    "OR": _symmetric(neutral=0, absorbing=-1),
    "XOR": _symmetric(neutral=0),
    "XNOR": _symmetric(neutral=-1),
    "ANDN2": Laws(((RIGHT, 0),), ((LEFT, 0, 0), (RIGHT, -1, 0))),
    "ORN2": Laws(((RIGHT, -1),), ((LEFT, -1, -1), (RIGHT, 0, -1))),
    "ADD": _symmetric(neutral=0),
    "SUB": Laws(((RIGHT, 0),)),
    "SUBREV": Laws(((LEFT, 0),)),
    "MUL": _symmetric(neutral=1, absorbing=0),
    "MUL_LO": _symmetric(neutral=1, absorbing=0),
    "MUL_HI": _symmetric(absorbing=0),
    **dict.fromkeys(("MUL_U32", "MUL_I32"), _symmetric(absorbing=0)),  # of 24-bit factors, which 1 would cut short
    **dict.fromkeys(("LSHL", "LSHR", "ASHR"), Laws(((RIGHT, 0),), ((LEFT, 0, 0),), amount=RIGHT)),
    **dict.fromkeys(("LSHLREV", "LSHRREV", "ASHRREV"), Laws(((LEFT, 0),), ((RIGHT, 0, 0),), amount=LEFT)),
}
IDEMPOTENT = ("AND", "OR", "MIN", "MAX")
CANCELLING = ("XOR", "SUB", "SUBREV", "ANDN2")


def _opcodes(*operations: str) -> str:
    return rf"[SV]_({'|'.join(operations)})(_CO)?_[BIU](24|32|64)(_pseudo)?(_e32|_e64)?"


@rule(INTEGER_OPERATION)
def constant_result(folder: Folder, inst: Instruction) -> bool:
    """An operation on constants is a constant."""
    info = inst.info
    inputs = {}
    for operand in inst.operands[info.def_count : len(info.operands)]:
        if type(operand) is Reg:
            constant = operand.name in folder.known and folder.constant(Reg(operand.name), inst)
            if not constant or operand.undef:
                return False
            inputs[operand.name] = constant.value
    if not info.def_count or "src0" not in info.index or info.has_side_effects or info.is_convergent:
        return False
    if not has_one_result(folder, inst):
        return False
    from mirtool.semantics.folding import evaluate  # slow to import, and many files need none of it

    value = (evaluate(inst, inputs.get) or {}).get(inst.reg(0).name)
    return value is not None and become_constant(folder, inst, value)


@rule(_opcodes(*(name for name, laws in LAWS.items() if laws.absorbing)))
def absorbing_operand(folder: Folder, inst: Instruction) -> bool:
    """x & 0, x | -1, x * 0 and 0 << x are constants."""
    shape = _shape(inst.info)
    for side, constant, result in shape.laws.absorbing:
        if _holds(folder, inst, shape, side, constant):
            return only_computes(folder, inst) and become_constant(folder, inst, result)
    return False


@rule(_opcodes(*(name for name, laws in LAWS.items() if laws.neutral)))
def neutral_operand(folder: Folder, inst: Instruction) -> bool:
    """x & -1, x | 0, x + 0, x * 1 and x << 0 are x."""
    shape = _shape(inst.info)
    for side, constant in shape.laws.neutral:
        if _holds(folder, inst, shape, side, constant):
            return only_computes(folder, inst) and become_operand(folder, inst, inst.operands[shape.sources[1 - side]])
    return False


@rule(_opcodes(*IDEMPOTENT, *CANCELLING))
def equal_operands(folder: Folder, inst: Instruction) -> bool:
    """x & x and min(x, x) are x; x ^ x and x - x are 0."""
    left, right = _first_two_sources(inst)
    if not is_same_value(left, right) or not only_computes(folder, inst):
        return False
    if _shape(inst.info).operation in CANCELLING:
        return become_constant(folder, inst, 0)
    return become_operand(folder, inst, left)


@rule(f"{SELECTION}|S_CSELECT_B32|S_CSELECT_B64")
def equal_choices(folder: Folder, inst: Instruction) -> bool:
    """A choice between x and x is x."""
    shape = _shape(inst.info)
    left, right = inst.operands[shape.sources[LEFT]], inst.operands[shape.sources[RIGHT]]
    if is_same_value(left, right):
        return _only_chooses(folder, inst) and become_operand(folder, inst, left)
    # Only one of two equal literals may have found room.
    value = folder.number(right, inst, shape.bits)
    if value is None or value != folder.number(left, inst, shape.bits):
        return False
    return _only_chooses(folder, inst) and become_constant(folder, inst, value)


@rule(SELECTION)
def constant_condition(folder: Folder, inst: Instruction) -> bool:
    """A mask of no lanes or of all lanes makes the choice."""
    condition, lanes = inst.named("src2"), folder.machine.wave_size
    mask = None if condition is None else folder.number(condition, inst, lanes)
    if mask is None or mask not in (0, (1 << lanes) - 1) or not only_computes(folder, inst):
        return False
    return become_operand(folder, inst, _first_two_sources(inst)[bool(mask)])


class Shape(NamedTuple):
    """What an opcode's name and operands say."""

    operation: str
    laws: Laws
    bits: int
    sources: tuple[int, int]


@cache
def _shape(info: Opcode) -> Shape:
    words = [word for word in info.name.split("_")[1:] if word not in ("CO", "PSEUDO") and word.isupper()]
    operation = "_".join(words[:-1])
    bits = int(words[-1][1:])
    sources = info.index["src0"], info.index["src1"]
    return Shape(operation, LAWS.get(operation, Laws()), WORD if bits == 24 else bits, sources)


def _first_two_sources(inst: Instruction) -> tuple[Operand, Operand]:
    left, right = _shape(inst.info).sources
    return inst.operands[left], inst.operands[right]


def _holds(folder: Folder, inst: Instruction, shape: Shape, side: int, constant: int) -> bool:
    operand = inst.operands[shape.sources[side]]
    if type(operand) is Reg and operand.name not in folder.known:
        return False
    if side == shape.laws.amount:
        amount = folder.number(operand, inst, WORD)
        return amount is not None and amount % shape.bits == constant
    return folder.number(operand, inst, shape.bits) == constant % (1 << shape.bits)


def _only_chooses(folder: Folder, inst: Instruction) -> bool:
    """A 32-bit encoding has no modifiers, and in wave32 it names its condition otherwise than the tables do."""
    if inst.opcode.endswith("_e32"):
        return all(operand.is_physical and not operand.is_def for operand in _implicit(inst))
    return only_computes(folder, inst)


def _implicit(inst: Instruction) -> list[Reg]:
    return [operand for operand in inst.operands if type(operand) is Reg and operand.implicit]
