"""Arm's VFP and NEON domains, and the NEON form of each VFP move.

A place is a D register: an S register is one of its two lanes, and a Q register or a tuple covers several.

NEON cannot name an S register, so its forms take the whole D register. They read it as `undef` and name the lanes that
matter as implicit operands. A lane that holds a value then stays alive, and one that holds none is not read.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from mirtool.analysis.domains import DomainRules
from mirtool.analysis.registers import preserved_by
from mirtool.ir import Builder, Imm, Instruction, Operand, Property, Reg, RegisterMask
from mirtool.machine import select_machine

from .predicates import ALWAYS, is_conditional

VFP, NEON = 1, 2

_SINGLES = {f"$s{number}": number for number in range(32)}
_SINGLE_MOVES = {"VMOVS": (0, 1), "VMOVRS": (1,), "VMOVSR": (0,)}  # each with the positions of its S registers
_CONDITION = 2  # its position in each VFP move


class _Lane(NamedTuple):
    double: str
    position: int
    neighbour: str  # the S register in the other lane


class _Form(NamedTuple):
    opcode: str
    operands: list[Operand]  # up to the condition
    implicit: list[Reg]


def _lane(single: Reg) -> _Lane:
    number = _SINGLES[single.name]
    return _Lane(f"$d{number // 2}", number % 2, f"$s{number ^ 1}")


def _covered() -> dict[str, tuple[int, ...]]:
    table = select_machine("arm").registers
    doubles = {f"$d{number}": number for number in range(32)}
    covered: dict[str, tuple[int, ...]] = {name: (number,) for name, number in doubles.items()}
    covered |= {name: (number // 2,) for name, number in _SINGLES.items()}
    for found in map(table.register_class, ("dpair", "dpairspc", "dtriple", "dtriplespc", "dquad", "qqqqpr")):
        assert found is not None
        for name in found.members:
            covered[name] = tuple(doubles[part] for part in table.sub_registers(name).values() if part in doubles)
    return covered


def _has_neon_form(inst: Instruction) -> bool:
    """NEON instructions cannot be conditional. Moves of single floats gain only on CPUs that say so."""
    if inst.opcode != "VMOVD" and inst.opcode not in _SINGLE_MOVES:
        return False
    machine = inst.block.function.machine
    if not machine.has("neon") or inst.info.is_opaque or inst.in_bundle or is_conditional(inst):
        return False
    if any(use.name == "$itstate" for use in inst.uses):  # an IT instruction has counted it
        return False
    if inst.opcode == "VMOVD":
        return True
    is_numbered = "debug-instr-number" in dict(inst.attributes)  # its debug values would get the whole D register
    return (
        machine.has("neon-fpmovs")
        and all(inst.reg(position).name in _SINGLES for position in _SINGLE_MOVES[inst.opcode])
        and inst.reg(0).name != inst.reg(1).name
        and (inst.opcode == "VMOVRS" or not is_numbered)
    )


def _holds_value(register: str, before: Instruction) -> bool:
    """Whether the register has been written, and not killed or clobbered since."""
    function = before.block.function
    if not function.has(Property.TRACKS_LIVENESS):
        return True
    overlap = function.machine.registers.overlap
    for inst in _earlier(before):
        if written := [reg for reg in inst.defs if overlap(reg.name, register)]:
            return not all(reg.dead for reg in written)
        if any(use.kill and overlap(use.name, register) for use in inst.uses):
            return False
        masks = (preserved_by(function.machine, each) for each in inst.operands if isinstance(each, RegisterMask))
        if any(preserved is not None and register not in preserved for preserved in masks):
            return False
    return any(overlap(livein.register, register) for livein in before.block.liveins)


def _earlier(start: Instruction) -> Iterator[Instruction]:
    inst = start.prev
    while inst is not None:
        if not inst.is_debug:
            yield inst
        inst = inst.prev


def _implicit(source: Reg) -> Reg:
    return Reg(source.name, implicit=True, kill=source.kill, undef=source.undef)


def _neon_forms(inst: Instruction) -> list[_Form]:
    result, source = inst.reg(0), inst.reg(1)
    if inst.opcode == "VMOVD":
        return [_Form("VORRd", [result, source._replace(kill=False), source], [])]
    if inst.opcode == "VMOVRS":
        lane = _lane(source)
        return [_Form("VGETLNi32", [result, Reg(lane.double, undef=True), Imm(lane.position)], [_implicit(source)])]
    to = _lane(result)
    written, old = Reg(to.double, is_def=True), Reg(to.double, undef=True)
    if source.name == to.neighbour:
        return [_Form("VDUPLN32d", [written, old, Imm(1 - to.position)], [_implicit(source)])]
    kept = [Reg(to.neighbour, implicit=True)] if _holds_value(to.neighbour, inst) else []
    if inst.opcode == "VMOVSR":
        return [_Form("VSETLNi32", [written, old, source, Imm(to.position)], kept)]
    return _copy_lane(to, source, kept)


def _copy_lane(to: _Lane, source: Reg, kept: list[Reg]) -> list[_Form]:
    """`VEXT a, b, 1` is (a[1], b[0]). One takes the source's lane, and the other, with a = b, swaps the two lanes."""
    lane = _lane(source)
    written, old, new = Reg(to.double, is_def=True), Reg(to.double, undef=True), Reg(to.double)

    def swap(own: Reg, implicit: list[Reg]) -> _Form:
        return _Form("VEXTd32", [written, own, own, Imm(1)], implicit)

    def take(own: Reg, implicit: list[Reg]) -> _Form:
        other = Reg(lane.double, undef=True)
        pair = (other, own) if lane.position else (own, other)
        return _Form("VEXTd32", [written, *pair, Imm(1)], implicit)

    if lane.position != to.position:
        return [swap(old, kept), take(new, [_implicit(source)])]
    # No kill: the move's own implicit operands go to the second instruction, and may cover the source.
    return [take(old, [*kept, _implicit(source._replace(kill=False))]), swap(new, [])]


class _Rules(DomainRules):
    def domain_of(self, inst: Instruction) -> int:
        traits = () if inst.info.is_opaque else inst.info.traits
        if "NEON" in traits or ("NEONOnA8" in traits and inst.block.function.machine.has("a8")):
            return NEON
        return VFP if "VFP" in traits else 0

    def choices(self, inst: Instruction) -> Collection[int]:
        return (VFP, NEON) if _has_neon_form(inst) else ()

    def move_to(self, inst: Instruction, domain: int) -> bool:
        if domain == VFP:
            return False
        *first, last = _neon_forms(inst)
        for form in first:
            Builder(inst.block, before=inst, origin=inst).emit(form.opcode, *form.operands, *ALWAYS, *form.implicit)
        rest = inst.operands[len(inst.info.operands) :]
        shift = len(last.operands) - _CONDITION
        inst.operand_comments = tuple((at + shift, text) for at, text in inst.operand_comments if at == _CONDITION)
        inst.rewrite(last.opcode, [*last.operands, *ALWAYS, *last.implicit, *rest])
        return True


DOMAINS = _Rules(names={VFP: "vfp", NEON: "neon"}, covered=_covered(), guesses_across_calls=True)
