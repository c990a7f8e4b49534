"""Integer instructions and selections whose inputs decide the result, and masks that clear only zeros.

Each becomes a move or a copy, so its carry and its condition code must be unread, and no modifier may be set.
"""

import re
from collections.abc import Callable
from functools import cache, reduce
from operator import add, and_, or_, xor
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import encoding_of, is_scalar
from mirtool.transform.rewrite import Replacement, rule

from .folder import (
    WORD,
    Folder,
    become_constant,
    become_operand,
    has_one_result,
    is_plain,
    is_same_value,
    only_computes,
)

# Moves are constants already, and a float's result depends on the mode at run time.
INTEGER_OPERATION = r"[SV]_(?!MOV|CMP|ACCVGPR|CVT|READ|WRITE|PK_)\w+_[BIU](16|24|32|64)(_pseudo)?(_e32|_e64)?"
# The commonest operations on constants are folded here: loading the semantics takes a tenth of a large file's time.
SIMPLE_OPERATION = r"[SV]_(AND|OR|XOR|ADD)3?_[BU]32(_e32|_e64)?"
SIMPLE_OPERATORS: dict[str, Callable[[int, int], int]] = {"AND": and_, "OR": or_, "XOR": xor, "ADD": add}
CONDITIONS = frozenset({"$scc", "$vcc"})
SELECTIONS = ("V_CNDMASK_B32_e32", "V_CNDMASK_B32_e64", "V_CNDMASK_B64_PSEUDO", "V_CNDMASK_B16_t16_e64")
LEFT, RIGHT = 0, 1
IDEMPOTENT = ("AND", "OR", "MIN", "MAX")
CANCELLING = ("XOR", "SUB", "SUBREV", "ANDN2")
BYTE_MASK, HALF_MASK, WORD_MASK = 0xFF, 0xFFFF, 0xFFFFFFFF
LAST_TO_CLEAR_EVERY_HIGH_HALF, LAST_TO_CLEAR_HIGH_HALVES = 8, 9
HALF_RESULT = (
    r"V_(?!CMP|PK_|SAT_|SAD_|SWAP_|MOV_|INTERP_|CNDMASK_|CVT_PK|CVT_NORM_|\w+_MIX)"
    r"[A-Z_]+_[BFIU]16(_[FIU](16|32))?(_e32|_e64)?"
)
MULTIPLY_ADD = r"V_(MAC|MAD|FMA|DIV_FIXUP)"
UNSIGNED_LOAD = (
    r"(?:(?:GLOBAL|FLAT|SCRATCH|BUFFER|S|S_BUFFER)_LOAD|DS_READ)_U(?P<size>BYTE|SHORT|8|16)(?!.*_(?:D16|LDS|TFE|t16)).*"
)
FOLLOWED = r"[SV]_(?P<operation>AND_B|LSHR_B|LSHRREV_B|BFE_U|CNDMASK_B)32(_e32|_e64)?"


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


def _opcodes(*operations: str) -> re.Pattern[str]:
    return re.compile(rf"[SV]_({'|'.join(operations)})(_CO)?_[BIU](24|32|64)(_pseudo)?(_e32|_e64)?")


@rule(re.compile(INTEGER_OPERATION))
def constant_result(at: Folder) -> Replacement:
    """An operation on constants is a constant."""
    inst = at.inst
    info = inst.info
    inputs = {}
    for operand in inst.operands[info.def_count : len(info.operands)]:
        if type(operand) is Reg:
            constant = operand.name in at.known and at.constant_in(Reg(operand.name), inst)
            if not constant or operand.undef:
                return None
            inputs[operand.name] = constant.value
        elif type(operand) is not Imm:
            return None
    if not info.def_count or "src0" not in info.index or info.has_side_effects or info.is_convergent:
        return None
    if not CONDITIONS.isdisjoint(info.implicit_uses) or not has_one_result(at, inst):
        return None
    if (simple := re.fullmatch(SIMPLE_OPERATION, info.name)) and only_computes(at, inst):
        numbers = [at.number(inst.operands[source], inst, WORD) for source in encoding_of(at.machine, info).sources]
        if len(known := [number for number in numbers if number is not None]) == len(numbers):
            return become_constant(at, reduce(SIMPLE_OPERATORS[simple[1]], known))
    from mirtool.semantics.folding import evaluate  # slow to import, and many files need none of it

    value = (evaluate(inst, inputs.get) or {}).get(inst.reg(0).name)
    return become_constant(at, value) if value is not None else None


@rule(_opcodes(*(name for name, laws in LAWS.items() if laws.absorbing)))
def absorbing_operand(at: Folder) -> Replacement:
    """x & 0, x | -1, x * 0 and 0 << x are constants."""
    shape = _shape(at.inst.info)
    for side, constant, result in shape.laws.absorbing:
        if _holds(at, at.inst, shape, side, constant):
            return become_constant(at, result) if only_computes(at, at.inst) else None
    return None


@rule(_opcodes(*(name for name, laws in LAWS.items() if laws.neutral)))
def neutral_operand(at: Folder) -> Replacement:
    """x & -1, x | 0, x + 0, x * 1 and x << 0 are x."""
    shape = _shape(at.inst.info)
    for side, constant in shape.laws.neutral:
        if _holds(at, at.inst, shape, side, constant):
            return become_operand(at, at.inst.operands[shape.sources[1 - side]]) if only_computes(at, at.inst) else None
    return None


@rule(_opcodes(*IDEMPOTENT, *CANCELLING))
def equal_operands(at: Folder) -> Replacement:
    """x & x and min(x, x) are x; x ^ x and x - x are 0."""
    left, right = _first_two_sources(at.inst)
    if not is_same_value(left, right) or not only_computes(at, at.inst):
        return None
    if _shape(at.inst.info).operation in CANCELLING:
        return become_constant(at, 0)
    return become_operand(at, left)


@rule(*SELECTIONS, "S_CSELECT_B32", "S_CSELECT_B64")
def equal_choices(at: Folder) -> Replacement:
    """A choice between x and x is x."""
    inst = at.inst
    shape = _shape(inst.info)
    left, right = inst.operands[shape.sources[LEFT]], inst.operands[shape.sources[RIGHT]]
    if is_same_value(left, right):
        return become_operand(at, left) if _only_chooses(at, inst) else None
    # Only one of two equal literals may have found room.
    value = at.number(right, inst, shape.bits)
    if value is None or value != at.number(left, inst, shape.bits):
        return None
    return become_constant(at, value) if _only_chooses(at, inst) else None


@rule(*SELECTIONS)
def constant_condition(at: Folder) -> Replacement:
    """A mask of no lanes or of all lanes makes the choice."""
    condition, lanes = at.inst.named("src2"), at.machine.wave_size
    mask = None if condition is None else at.number(condition, at.inst, lanes)
    if mask is None or mask not in (0, (1 << lanes) - 1) or not only_computes(at, at.inst):
        return None
    return become_operand(at, _first_two_sources(at.inst)[bool(mask)])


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


def _holds(at: Folder, inst: Instruction, shape: Shape, side: int, constant: int) -> bool:
    operand = inst.operands[shape.sources[side]]
    if type(operand) is Reg and operand.name not in at.known:
        return False
    if side == shape.laws.amount:
        amount = at.number(operand, inst, WORD)
        return amount is not None and amount % shape.bits == constant
    return at.number(operand, inst, shape.bits) == constant % (1 << shape.bits)


def _only_chooses(at: Folder, inst: Instruction) -> bool:
    """A 32-bit encoding has no modifiers, and in wave32 it names its condition otherwise than the tables do."""
    if inst.opcode.endswith("_e32"):
        return all(operand.is_physical and not operand.is_def for operand in _implicit(inst))
    return only_computes(at, inst)


def _implicit(inst: Instruction) -> list[Reg]:
    return [operand for operand in inst.operands if type(operand) is Reg and operand.implicit]


@rule("S_AND_B32", "V_AND_B32_e32", "V_AND_B32_e64")
def redundant_mask(at: Folder) -> Replacement:
    """x & m is x if the instruction that made x can set no bit outside m."""
    inst = at.inst
    left, right = (inst.operands[inst.info.index[name]] for name in ("src0", "src1"))
    for value, other in ((left, right), (right, left)):
        if type(value) is not Reg or value.sub or value.undef:
            continue
        mask = at.number(other, inst, WORD)
        definition = None if mask is None else at.registers.definition(value.name)
        if mask is None or definition is None or _possible_bits(at, definition, value) & ~mask:
            continue
        # A lane that the definition skipped may hold anything.
        is_written = is_scalar(at.function, value) or at.lanes.same(definition, inst)
        if (is_written or at.lanes.are_threads) and only_computes(at, inst):
            return become_operand(at, value)
    return None


@cache
def clears_high_half(machine: Machine, info: Opcode) -> bool:
    """Whether the opcode has a 16-bit result and zeroes the rest of the register.

    Up to gfx8 all do. gfx9 keeps the high half in multiply-adds and wherever there is `op_sel`, and gfx10 everywhere.
    """
    if not re.fullmatch(HALF_RESULT, info.name) or "VOP3_OPSEL" in info.traits:
        return False
    last = LAST_TO_CLEAR_EVERY_HIGH_HALF if re.match(MULTIPLY_ADD, info.name) else LAST_TO_CLEAR_HIGH_HALVES
    return machine.generation <= last and machine.supports(info.name)


def _possible_bits(at: Folder, definition: Instruction, register: Reg) -> int:
    """The bits that may be one in a register of 32."""
    info = definition.info
    if info.is_opaque or not info.def_count or definition.reg(0).name != register.name or definition.reg(0).sub:
        return WORD_MASK
    if clears_high_half(at.machine, info):
        return HALF_MASK if is_plain(definition) else WORD_MASK
    if load := re.fullmatch(UNSIGNED_LOAD, info.name):
        return BYTE_MASK if load["size"] in ("BYTE", "8") else HALF_MASK
    followed = re.fullmatch(FOLLOWED, info.name)
    if followed is None or not is_plain(definition):
        return WORD_MASK

    def source(name: str) -> int:
        """A constant, or all ones."""
        operand: Operand | None = definition.named(name)
        value = None if operand is None else at.number(operand, definition, WORD)
        return WORD_MASK if value is None else value

    def amount(name: str) -> int | None:
        value = source(name)
        return None if value == WORD_MASK else value % WORD

    match followed["operation"]:
        case "AND_B":
            return source("src0") & source("src1")
        case "LSHR_B":
            return WORD_MASK >> (amount("src1") or 0)
        case "LSHRREV_B":
            return WORD_MASK >> (amount("src0") or 0)
        case "BFE_U" if (width := amount("src2")) is not None:
            return (1 << width) - 1
        case "CNDMASK_B" if all(definition.named(f"src{side}_modifiers") in (None, Imm(0)) for side in "01"):
            return source("src0") | source("src1")
    return WORD_MASK
