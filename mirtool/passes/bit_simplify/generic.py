"""`bit-simplify` on generic MIR, where equal bits are not enough: one of two such values may be poison."""

from __future__ import annotations

from mirtool.ir import Function, Instruction, Property, Reg, Scalar, TypedInt
from mirtool.semantics.value import signed
from mirtool.transform.poison import Poison

from .site import Site
from .target import Target

_SPREADS_POISON = frozenset(
    {"COPY", "G_AND", "G_OR", "G_XOR", "G_ADD", "G_SUB", "G_MUL", "G_SHL", "G_LSHR", "G_ASHR", "G_ROTL", "G_ROTR"}
    | {"G_TRUNC", "G_ZEXT", "G_SEXT", "G_ANYEXT", "G_SEXT_INREG", "G_BSWAP", "G_BITREVERSE"}
)
_SEARCH_LIMIT = 24


def _spreads_poison(at: Site, inst: Instruction) -> bool:
    if inst.opcode == "G_TRUNC" and (whole := inst.reg(1).name) in at.registers.types:
        poison = Poison(at.function)
        return not poison.may_be_in_part_of(whole, poison.width_of(whole))
    return inst.opcode in _SPREADS_POISON


def _is_input(at: Site, name: str) -> bool:
    """Whether the result is computed from the register, and so is poison whenever that is."""
    if at.inst.is_phi:
        # On a GPU even a PHI of one value has a job: it carries each lane's value out of a loop.
        return at.machine.arch != "amdgpu" and {source.name for source in at.sources} - {at.result} == {name}
    steps = [at.inst]
    for inst in steps:
        if _spreads_poison(at, inst) and len(steps) < _SEARCH_LIMIT:
            if any(source.name == name for source in inst.uses):
                return True
            steps += filter(None, (at.registers.definition(source.name) for source in inst.uses))
    return False


def _may_reuse(at: Site, held: Reg) -> bool:
    types, classes = at.registers.types, at.registers.classes
    if held.sub or at.result not in types or at.inst.opcode.startswith("G_ASSERT"):
        return False
    same_kind = types[at.result] == types.get(held.name) and classes[at.result] == classes[held.name]
    return same_kind and _is_input(at, held.name)


class _ConstantKinds:
    """The types and banks of the constants that a function came with, which are therefore legal."""

    cfg_only = True  # rewriting makes none of them illegal

    def __init__(self, function: Function) -> None:
        registers = function.registers
        names = (inst.reg(0).name for inst in function.instructions() if inst.opcode == "G_CONSTANT")
        self.kinds = {(registers.types.get(name), registers.classes[name]) for name in names}


def _materialize(at: Site, value: int) -> bool:
    type, bank = at.registers.types.get(at.result), at.registers.classes[at.result]
    if not isinstance(type, Scalar) or not (at.inst.info.is_generic or at.inst.opcode == "COPY"):
        return False
    if at.inst.opcode in ("G_CONSTANT", "G_FCONSTANT", "G_CONSTANT_FOLD_BARRIER") or type.bits != len(at.bits):
        return False
    if at.registers.register_class(at.result) is not None:
        return False
    if at.function.has(Property.LEGALIZED) and (type, bank) not in at.function.analysis(_ConstantKinds).kinds:
        return False
    return at.replace("G_CONSTANT", TypedInt(type.bits, signed(value, type.bits)))


def _jump_for(branch: Instruction) -> str | None:
    """A GPU's branches keep the shape that its control-flow intrinsics need."""
    is_plain = branch.opcode in ("G_BR", "G_BRCOND") and branch.block.function.machine.arch != "amdgpu"
    return "G_BR" if is_plain else None


TARGET = Target(may_reuse=_may_reuse, materialize=_materialize, jump_for=_jump_for)
