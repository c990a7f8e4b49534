"""Replaces an instruction by another with the same results."""

from __future__ import annotations

from collections import Counter

from mirtool.errors import suggestion
from mirtool.ir import Instruction, OperandLike, Reg, complete_operands, describe


def replace(inst: Instruction, opcode: str, *inputs: OperandLike) -> None:
    """Make `inst` compute its results with another opcode and inputs. Its place, comments and debug location stay.

    Flags such as `nuw` are dropped, since they were promises about the old operation. Raises `MirError`, with nothing
    changed, if the operands do not fit or the implicit definitions differ in a way that other code could see.
    """
    machine = inst.block.function.machine
    if inst.info.is_opaque or inst.in_bundle:
        raise inst.error(f"cannot replace {inst.opcode}, which is {'bundled' if inst.in_bundle else 'opaque'}")
    info = machine.opcode(opcode)
    if info is None:
        raise inst.error(f"the target has no opcode {opcode}{suggestion(opcode, machine.opcode_names())}")
    results = [result for result in inst.defs if not result.implicit]
    if len(results) != info.def_count:
        raise inst.error(f"{opcode} has {info.def_count} results, but {inst.opcode} has {len(results)}")
    results = [
        result._replace(early_clobber=spec.early_clobber) for result, spec in zip(results, info.operands, strict=False)
    ]
    dead = _dead_implicit_defs(inst, opcode, info.implicit_defs)
    operands = complete_operands(machine, opcode, [*results, *inputs, *_added_implicit_operands(inst)], dead)
    if describe(machine, opcode, operands).is_opaque:
        names = {position: name for name, position in info.index.items()}
        wanted = ", ".join(names.get(at, info.operands[at].kind) for at in range(info.def_count, len(info.operands)))
        raise inst.error(f"these operands do not fit {opcode}, whose inputs are: {wanted or 'none'}")
    same_access = (info.may_load, info.may_store) == (inst.info.may_load, inst.info.may_store)
    inst.rewrite(opcode, operands, flags=(), memory=inst.memory if same_access else ())


def _dead_implicit_defs(inst: Instruction, opcode: str, written: tuple[str, ...]) -> set[str]:
    old = {result.name: result for result in inst.defs if result.implicit}
    for name in written:
        if name not in old:
            raise inst.error(f"{opcode} would overwrite {name}, which {inst.opcode} leaves alone")
    for name in inst.info.implicit_defs:
        if name not in written and name in old and not old[name].dead:
            raise inst.error(f"{opcode} does not write {name}, which is not marked dead here")
    return {name for name, result in old.items() if result.dead}


def _added_implicit_operands(inst: Instruction) -> list[Reg]:
    """Those that the old opcode does not account for. They carry liveness, so they stay."""
    own = Counter([(name, True) for name in inst.info.implicit_defs])
    own.update((name, False) for name in inst.info.implicit_uses)
    added = []
    for operand in inst.operands:
        if isinstance(operand, Reg) and operand.implicit:
            own[operand.name, operand.is_def] -= 1
            if own[operand.name, operand.is_def] < 0:
                added.append(operand)
    return added
