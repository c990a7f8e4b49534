"""What the instructions that compute an index say about it."""

from __future__ import annotations

from mirtool.ir import Function, Imm, Instruction, Operand, Reg

_COPIES_FOLLOWED = 8
_OPERATIONS_FOLLOWED = 4
_ALL_ONES = 0xFFFFFFFF


def is_undefined(function: Function, reg: Reg) -> bool:
    """Each read of such a register may give another value, so a loop that compares two of them might never end."""
    origin = _origin(function, reg)
    if origin is None:
        return reg.undef
    return origin.opcode == "IMPLICIT_DEF" or (origin.opcode == "COPY" and origin.reg(1).undef)


def is_never_negative(function: Function, reg: Reg) -> bool:
    return _possible_ones(function, reg, _OPERATIONS_FOLLOWED) >> 31 == 0


def _origin(function: Function, reg: Reg) -> Instruction | None:
    """The only instruction that computes `reg`, seen through whole copies."""
    definition = None
    for _ in range(_COPIES_FOLLOWED):
        definition = function.registers.definition(reg.name)
        if definition is None or definition.info.is_opaque or reg.sub or definition.defs[0].as_use() != reg.as_use():
            return None
        if definition.opcode != "COPY" or definition.reg(1).undef:
            break
        reg = definition.reg(1)
    return definition


def _constant(function: Function, operand: Operand) -> int | None:
    origin = _origin(function, operand) if isinstance(operand, Reg) else None
    if origin is not None and origin.opcode in ("S_MOV_B32", "V_MOV_B32_e32"):
        operand = origin.operands[1]
    return operand.value & _ALL_ONES if isinstance(operand, Imm) else None


def _possible_ones(function: Function, operand: Operand, depth: int) -> int:
    """The bits that may be set."""
    constant = _constant(function, operand)
    if constant is not None:
        return constant
    origin = _origin(function, operand) if isinstance(operand, Reg) and depth else None
    if origin is None or "src0" not in origin.info.index or "src1" not in origin.info.index:
        return _ALL_ONES
    left, right = (origin.operands[origin.info.index[name]] for name in ("src0", "src1"))

    def ones(source: Operand) -> int:
        return _possible_ones(function, source, depth - 1)

    operation = origin.opcode[2:].removesuffix("_e32").removesuffix("_e64")
    if operation in ("LSHLREV_B32", "LSHRREV_B32"):
        operation, left, right = operation.replace("REV", ""), right, left
    if operation == "AND_B32":
        return ones(left) & ones(right)
    if operation in ("OR_B32", "XOR_B32"):
        return ones(left) | ones(right)
    if operation in ("ADD_I32", "ADD_U32", "ADD_CO_U32"):
        return (1 << (ones(left) + ones(right)).bit_length()) - 1 & _ALL_ONES
    if operation in ("LSHL_B32", "LSHR_B32") and (amount := _constant(function, right)) is not None:
        return ones(left) << amount % 32 & _ALL_ONES if operation == "LSHL_B32" else ones(left) >> amount % 32
    return _ALL_ONES
