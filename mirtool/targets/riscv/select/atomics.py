"""The A extension, fences, and ordered loads and stores, by the psABI's mapping of the C memory model.

Loops of `lr` and `sc` stay pseudos until registers are allocated, so that no spill lands in one. llc expands them.
"""

from __future__ import annotations

from mirtool.ir import Imm, Intrinsic
from mirtool.targets.riscv.atomics import (
    ACQUIRE,
    ACQUIRE_RELEASE,
    MASKED_INTRINSIC,
    MONOTONIC,
    RELEASE,
    SEQUENTIAL,
    ordering_of,
)
from mirtool.transform.rewrite import Replacement, Site, rule

_READS, _WRITES, _BOTH = Imm(2), Imm(1), Imm(3)
_FENCES = {ACQUIRE: (_READS, _BOTH), RELEASE: (_BOTH, _WRITES), SEQUENTIAL: (_BOTH, _BOTH)}
_SUFFIXES = {MONOTONIC: "", ACQUIRE: "_AQ", RELEASE: "_RL", ACQUIRE_RELEASE: "_AQRL", SEQUENTIAL: "_AQRL"}
_SIZES = {8: "B", 16: "H", 32: "W", 64: "D"}
_OPERATIONS = {
    "G_ATOMICRMW_XCHG": "SWAP",
    "G_ATOMICRMW_UMIN": "MINU",
    "G_ATOMICRMW_UMAX": "MAXU",
    **{f"G_ATOMICRMW_{name}": name for name in ("ADD", "AND", "OR", "XOR", "MIN", "MAX")},
}
_MASKED_LOOPS = {
    "cmpxchg": "CmpXchg",
    "xchg": "AtomicSwap",
    **{name.lower(): f"AtomicLoad{name}" for name in ("Add", "Sub", "Nand", "Min", "Max", "UMin", "UMax")},
}
_SINGLE_THREAD = 0


def _access(at: Site) -> tuple[int, int]:
    """The bits and the ordering of the instruction's one access. No bits, if there is no such access."""
    memory = at.inst.memory
    if len(memory) != 1 or memory[0].type is None:
        return 0, MONOTONIC
    return at.function.bits(memory[0].type), ordering_of(memory[0])


def _fence(at: Site, ordering: int) -> None:
    at.emit_into("FENCE", [], *_FENCES[ordering])


@rule("G_FENCE")
def fence(at: Site, ordering: Imm, scope: Imm) -> Replacement:
    if scope.value == _SINGLE_THREAD:
        at.emit_into("MEMBARRIER", [])
    elif ordering.value == ACQUIRE_RELEASE:
        at.emit_into("FENCE_TSO", [])
    elif ordering.value in _FENCES:
        _fence(at, ordering.value)
    else:
        return None
    return ()


# llc puts the fences around an access before it translates, and leaves it monotonic. `translate` does not.


@rule("G_LOAD", "G_SEXTLOAD", "G_ZEXTLOAD")
def ordered_load(at: Site, pointer: str) -> Replacement:
    bits, ordering = _access(at)
    if ordering == MONOTONIC or bits not in _SIZES:
        return None
    if ordering == SEQUENTIAL:
        _fence(at, SEQUENTIAL)
    opcode = f"L{_SIZES[bits]}" + "U" * (at.opcode == "G_ZEXTLOAD" and bits < 64)
    value = at.emit(opcode, pointer, 0, type="gpr", memory=at.inst.memory)
    _fence(at, ACQUIRE)
    return value


@rule("G_STORE")
def ordered_store(at: Site, value: str, pointer: str) -> Replacement:
    bits, ordering = _access(at)
    if ordering == MONOTONIC or bits not in _SIZES:
        return None
    _fence(at, RELEASE)
    at.emit_into(f"S{_SIZES[bits]}", [], value, pointer, Imm(0), memory=at.inst.memory)
    if ordering == SEQUENTIAL:
        _fence(at, SEQUENTIAL)
    return ()


# Updates


@rule(*_OPERATIONS)
def atomic_update(at: Site, pointer: str, value: str) -> Replacement:
    bits, ordering = _access(at)
    if bits not in _SIZES or not at.machine.has("zaamo" if bits >= 32 else "zabha"):
        return None
    opcode = f"AMO{_OPERATIONS[at.opcode]}_{_SIZES[bits]}{_SUFFIXES[ordering]}"
    return at.emit(opcode, value, pointer, type="gpr", memory=at.inst.memory)


def _loop(at: Site, opcode: str, *sources: str | Imm) -> str | None:
    """The old value. The pseudo's other results are scratch registers."""
    info = at.machine.opcode(opcode)
    if info is None or not at.machine.has("zalrsc") or info.def_count + len(sources) != len(info.operands):
        return None
    written = [at.new("gpr") for _ in range(info.def_count)]
    at.emit_into(opcode, written, *sources, memory=at.inst.memory)
    return written[0]


@rule("G_ATOMICRMW_NAND")
def atomic_nand(at: Site, pointer: str, value: str) -> Replacement:
    bits, ordering = _access(at)
    return _loop(at, f"PseudoAtomicLoadNand{bits}", pointer, value, Imm(ordering)) if bits in (32, 64) else None


@rule("G_ATOMIC_CMPXCHG")
def compare_and_exchange(at: Site, pointer: str, expected: str, new: str) -> Replacement:
    """The loop compares whole registers, and `lr.w` sign-extends. llc's legalizer leaves the high bits to chance."""
    bits, ordering = _access(at)
    if bits not in (32, 64):
        return None
    if bits == 32 and (at.width_of(expected) < 64 or at.sign_bits(expected) <= 32):
        expected = at.emit("ADDIW", expected, 0, type="gpr")
    return _loop(at, f"PseudoCmpXchg{bits}", pointer, expected, new, Imm(ordering))


@rule("G_INTRINSIC_W_SIDE_EFFECTS")
def masked_atomic(at: Site, intrinsic: Intrinsic, *sources: str | Imm) -> Replacement:
    found = MASKED_INTRINSIC.fullmatch(intrinsic.name)
    return _loop(at, f"PseudoMasked{_MASKED_LOOPS[found[1]]}32", *sources) if found else None
