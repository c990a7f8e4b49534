"""Loads, stores and atomics, by address space, size and alignment."""

from __future__ import annotations

from mirtool.ir import Pointer, Scalar, Type, Vector
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import S16, S32, S64, Action, Policy, Query, Step, custom, legal, lower, only
from mirtool.transform.powers_of_two import next_power_of_two
from mirtool.transform.rewrite import Replacement

from .shapes import V2S16, V4S16, words

FLAT, GLOBAL, REGION, LOCAL, CONSTANT, PRIVATE, CONSTANT_32 = map(Pointer, range(7))

_INTEGER_ATOMICS = ("XCHG", "ADD", "SUB", "AND", "OR", "XOR", "MIN", "MAX", "UMIN", "UMAX", "UINC_WRAP", "UDEC_WRAP")
# The forms of a floating-point atomic, each with the feature that brings it
_FLOAT_ADDITIONS: dict[tuple[Type, Pointer], str] = {
    (S32, LOCAL): "gfx8-insts",
    (S32, REGION): "gfx8-insts",
    (S32, GLOBAL): "atomic-fadd-no-rtn-insts",
    (S32, FLAT): "flat-atomic-fadd-f32-inst",
    (S64, LOCAL): "gfx90a-insts",
    (S64, GLOBAL): "flat-buffer-global-fadd-f64-inst",
    (S64, FLAT): "flat-buffer-global-fadd-f64-inst",
    (V2S16, LOCAL): "atomic-ds-pk-add-16-insts",
    (V2S16, GLOBAL): "atomic-buffer-global-pk-add-f16-insts",
    (V2S16, FLAT): "atomic-flat-pk-add-16-insts",
}
_FLOAT_EXTREMES: dict[tuple[Type, Pointer], str] = {
    (S32, GLOBAL): "atomic-fmin-fmax-global-f32",
    (S64, GLOBAL): "atomic-fmin-fmax-global-f64",
    (S32, FLAT): "atomic-fmin-fmax-flat-f32",
    (S64, FLAT): "atomic-fmin-fmax-flat-f64",
}


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_LOAD", "G_SEXTLOAD", "G_ZEXTLOAD", "G_STORE")(_decide_access)

    def forms(*spaces: Pointer) -> list[tuple[Type, Pointer]]:
        return [(type, space) for type in (S32, S64) for space in spaces]

    def present(table: dict[tuple[Type, Pointer], str]) -> list[tuple[Type, Pointer]]:
        return [form for form, feature in table.items() if machine.has(feature)]

    shared, remote = forms(LOCAL, REGION), forms(GLOBAL, *[FLAT] * machine.has("flat-address-space"))
    policy.on(*(f"G_ATOMICRMW_{name}" for name in _INTEGER_ATOMICS))(legal(*shared, *remote))
    policy.on("G_ATOMICRMW_FADD")(legal(*present(_FLOAT_ADDITIONS)))
    policy.on("G_ATOMICRMW_FMIN", "G_ATOMICRMW_FMAX")(legal(*forms(LOCAL), *present(_FLOAT_EXTREMES)))
    policy.on("G_ATOMIC_CMPXCHG")(legal(*shared), only(custom(_exchange_pair), *remote))
    policy.on("G_ATOMIC_CMPXCHG_WITH_SUCCESS")(lower)
    policy.on("G_MEMCPY", "G_MEMCPY_INLINE", "G_MEMMOVE", "G_MEMSET")(lower)


def _exchange_pair(at: Site, pointer: str, expected: str, new: str) -> Replacement:
    assert isinstance(at.type, Scalar)
    pair = at.merge([new, expected], Vector(2, at.type))
    return at.emit("G_AMDGPU_ATOMIC_CMPXCHG", pointer, pair, type=at.type, memory=at.inst.memory)


def _load_through_whole_address(at: Site, pointer: str) -> Replacement:
    return at.emit(at.opcode, at.emit("G_ADDRSPACE_CAST", pointer, type=CONSTANT), type=at.type, memory=at.inst.memory)


def _decide_access(query: Query) -> Step | None:
    type, space = query.types
    if space == CONSTANT_32 and query.opcode != "G_STORE":
        return Step(Action.CUSTOM, expansion=_load_through_whole_address)
    if len(query.accesses) != 1 or space not in (FLAT, GLOBAL, REGION, LOCAL, CONSTANT, PRIVATE):
        return None
    bits, stored = query.bits(), query.accesses[0].bits
    if isinstance(type, Vector) and (type.scalable or stored != bits):
        return Step(Action.LOWER)
    if _is_moved_whole(query):
        return Step(Action.LEGAL)
    if isinstance(type, Vector):
        return _divide_vector(query, type)
    if bits < 32:
        return Step(Action.WIDEN, 0, S32)
    if bits == 32:
        return Step(Action.LOWER)
    if bits > 64 and bits == stored and bits % 32 == 0:
        return Step(Action.BITCAST, 0, words(bits))
    return Step(Action.NARROW, 0, S32)


def _is_moved_whole(query: Query) -> bool:
    type, bits, stored = query.types[0], query.bits(), query.accesses[0].bits
    if isinstance(type, Vector):
        fits = type.element in (S32, S64) or type in (V2S16, V4S16)
    elif type == S16:
        fits = stored == 16 and query.machine.has("real-true16")
    else:
        fits = bits == 32 or bits == stored == 64
    return fits and _has_instruction(query, stored)


def _divide_vector(query: Query, type: Vector) -> Step:
    bits = query.bits()
    if type.element == S32:
        count = next(
            (count for count in (16, 8, 4, 3, 2) if count < type.count and _has_instruction(query, 32 * count)), 1
        )
        return Step(Action.SPLIT, 0, words(32 * count))
    if bits < 32 or bits % 32 == 0:
        return Step(Action.BITCAST, 0, words(bits))
    count = (bits - bits % 32) // query.width()
    return Step(Action.SPLIT, 0, Vector(count, type.element) if count > 1 else type.element)


def _has_instruction(query: Query, bits: int) -> bool:
    """Whether one instruction moves so many bits, in the query's address space and at its alignment."""
    if bits not in (8, 16, 32, 64, 96, 128, 256, 512) or (bits == 96 and not query.machine.has("ci-insts")):
        return False
    return bits <= _widest(query) and query.accesses[0].alignment >= _least_alignment(query, bits)


def _widest(query: Query) -> int:
    machine, space = query.machine, query.types[1]
    if space == PRIVATE:
        return 128 if machine.has("architected-flat-scratch") or machine.has("enable-flat-scratch") else 32
    if space == REGION:
        return 64 if machine.generation >= 9 else 32
    if space == LOCAL:
        return 128 if machine.has("ci-insts") and machine.has("enable-ds128") else 64
    if space == FLAT:  # it may point into private memory
        return 128 if machine.generation >= 9 or query.accesses[0].is_atomic else 32
    return 128 if query.opcode == "G_STORE" else 512  # a scalar load; bank selection cuts up any other


def _least_alignment(query: Query, bits: int) -> int:
    machine, space = query.machine, query.types[1]
    natural = next_power_of_two(bits // 8)
    if query.accesses[0].is_atomic:
        return natural

    def is_free(kind: str) -> bool:
        return machine.has("unaligned-access-mode") and machine.has(f"unaligned-{kind}-access")

    if space not in (LOCAL, REGION):
        return 1 if is_free("scratch" if space in (PRIVATE, FLAT) else "buffer") else min(natural, 4)
    if bits > 32 and (machine.generation == 6 or (machine.has("lds-misaligned-bug") and not machine.has("cumode"))):
        return natural
    if is_free("ds"):
        return 1
    return natural // 2 if bits in (64, 128) else natural  # as two halves in one instruction
