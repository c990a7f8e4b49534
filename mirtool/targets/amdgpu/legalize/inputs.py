"""The intrinsics that give what a function was started with, from the registers that `argumentInfo` names."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Builder, Operand, Pointer, Reg, Type
from mirtool.ir.block import LiveIn
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.targets.amdgpu.semantics.generic_lanes import PRELOADED
from mirtool.transform.policy import S32, Policy
from mirtool.transform.powers_of_two import trailing_zeros

from .arithmetic import for_intrinsic

CONSTANT_POINTER = Pointer(4)

_WORD = 0xFFFF_FFFF
_ARCHITECTED = {"x": ("$ttmp9", _WORD), "y": ("$ttmp7", 0xFFFF), "z": ("$ttmp7", 0xFFFF_0000)}
_SYSTEMS = ("amdhsa", "amdpal", "mesa3d")
_BYTES_BEFORE_ARGUMENTS = 36  # without one of those systems, the grid's sizes come first


def add_rules(policy: Policy, machine: Machine) -> None:
    on_intrinsic = policy.on("G_INTRINSIC")
    if machine.has("architected-sgprs"):
        for axis, place in _ARCHITECTED.items():
            on_intrinsic(for_intrinsic(f"workgroup.id.{axis}", partial(_architected_id, *place)))
    on_intrinsic(
        for_intrinsic("implicitarg.ptr", _implicit_arguments),
        for_intrinsic("wavefrontsize", lambda at, name: at.machine.wave_size),
        *(for_intrinsic(name, partial(_input, key)) for name, key in PRELOADED.items()),
    )


def preloaded(at: Site, key: str, type: Type) -> str | None:
    """None unless this entry of `argumentInfo` names a register of the type's size."""
    described = at.function.info.get("argumentInfo")
    entry = described.get(key) if isinstance(described, dict) else None
    if not isinstance(entry, dict):
        return None
    register, mask = str(entry.get("reg")), str(entry.get("mask", _WORD))
    if at.machine.registers.size(register) != at.function.bits(type) or not mask.isdecimal():
        return None
    if not 0 < int(mask) <= _WORD or (type != S32 and int(mask) != _WORD):
        return None
    return _field(at, _on_entry(at, register, type), int(mask))


def header_number(at: Site, key: str) -> int:
    text = str(at.function.info.get(key, 0))
    if not text.isdecimal():
        raise at.inst.error(f"'{key}' in machineFunctionInfo must be a number")
    return int(text)


def _on_entry(at: Site, register: str, type: Type) -> str:
    """A copy at the very start, where nothing has overwritten the register yet."""
    entry, header = at.function.blocks[0], at.function.header
    if all(live.register != register for live in entry.liveins):
        entry.set_liveins([*entry.liveins, LiveIn(register)])
    if all(live.get("reg") != register for live in header.entries("liveins")):
        header.append_entries("liveins", [f"{{ reg: '{register}' }}"])
    copy = at.new(type)
    Builder(entry, entry.first).emit("COPY", Reg(copy, is_def=True), Reg(register))
    return copy


def _field(at: Site, word: str, mask: int) -> str:
    shift = trailing_zeros(mask)
    if shift:
        word = at.emit("G_LSHR", word, shift)
    return word if mask >> 31 else at.emit("G_AND", word, mask >> shift)


def _input(key: str, at: Site, name: Operand) -> str | int | None:
    """An input that the list leaves out is undefined, or an index along an axis that has only one place."""
    described = at.function.info.get("argumentInfo")
    if isinstance(described, dict) and key not in described:
        return 0
    return preloaded(at, key, at.type)


def _architected_id(register: str, mask: int, at: Site, name: Operand) -> str | None:
    if at.machine.has("clusters"):  # the registers may number the clusters instead
        return None
    return _field(at, _on_entry(at, register, S32), mask)


def _implicit_arguments(at: Site, name: Operand) -> str | int | None:
    """A kernel's follow its own arguments; any other function is given the address."""
    if str(at.function.info.get("isEntryFunction")).lower() != "true":
        return _input("implicitArgPtr", at, name)
    arguments = preloaded(at, "kernargSegmentPtr", CONSTANT_POINTER)
    if arguments is None:
        return None
    triple, size = at.machine.triple, header_number(at, "explicitKernArgSize")
    start = 0 if any(system in triple for system in _SYSTEMS) else _BYTES_BEFORE_ARGUMENTS
    return at.offset_pointer(arguments, start + size + -size % (8 if "amdhsa" in triple else 4))
