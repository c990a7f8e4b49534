"""Atomic updates of a byte or a halfword. They work on the aligned word around it, and keep its other bits.

Bitwise ones need only the right filling. The others become the masked intrinsics, which end as loops of `lr` and `sc`.
"""

from __future__ import annotations

from mirtool.ir import Imm, Intrinsic, MemoryOperand
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.value import ones
from mirtool.targets.riscv.atomics import ordering_of
from mirtool.transform.emitter import Source
from mirtool.transform.policy import S32, S64


def update_within_word(at: StepSite, pointer: str, *values: str) -> str:
    (access,) = at.inst.memory
    assert access.type is not None
    bits, name = at.function.bits(access.type), at.opcode.rpartition("_")[2].lower()
    is_signed = name in ("min", "max")
    word = at.emit("G_PTRMASK", pointer, at.make_constant(-4, S64))
    shift = at.emit("G_SHL", at.emit("G_AND", at.emit("G_PTRTOINT", pointer, type=S64), 3), 3)
    mask = at.emit("G_SLLW", ones(bits), shift)

    def placed(value: str) -> str:
        field = at.resize(at.frozen(value), bits)
        return at.emit("G_SLLW", at.resize(field, 64, "G_SEXT" if is_signed else "G_ZEXT"), shift)

    given = [placed(value) for value in values]
    if name in ("and", "or", "xor"):
        filled = at.emit("G_OR", given[0], at.emit("G_XOR", mask, -1)) if name == "and" else given[0]
        whole = MemoryOperand(True, True, S32, flags=access.flags, orderings=access.orderings)
        old = at.emit(at.opcode, word, filled, type=S64, memory=[whole])
    else:
        intrinsic = Intrinsic("llvm.riscv.masked." + (name if name == "cmpxchg" else f"atomicrmw.{name}"))
        below_top = [at.emit("G_SUB", 64 - bits, shift)] if is_signed else []
        sources: list[Source] = [intrinsic, word, *given, mask, *below_top, Imm(ordering_of(access))]
        whole = MemoryOperand(True, True, S32, flags=("volatile",))
        old = at.emit("G_INTRINSIC_W_SIDE_EFFECTS", *sources, type=S64, memory=[whole])
    return at.resize(at.emit("G_SRLW", old, shift), at.width)
