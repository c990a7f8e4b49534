"""Where x86 instructions find their sources and leave their results: registers, memory and the flags.

A memory reference is five operands: base, scale, index, displacement and segment. Functions take its first position.
"""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import NO_REGISTER, Imm, Instruction, Operand, Reg, TargetFlagged
from mirtool.semantics.concrete import Scalar
from mirtool.semantics.generic.memory import announced_load, announced_store
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

MEMORY_OPERANDS = 5
EFLAGS = "$eflags"
FLAG_BITS = {"cf": 0, "pf": 2, "af": 4, "zf": 6, "sf": 7, "of": 11}

_WHOLE_OF = {f"$e{name}": f"$r{name}" for name in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp")} | {
    f"$r{number}d": f"$r{number}" for number in range(8, 32)
}
_WHOLE_OF_NARROW = {
    **{f"${letter}{part}": f"$r{letter}x" for letter in "abcd" for part in "lx"},
    **{f"${name}{part}": f"$r{name}" for name in ("si", "di", "bp", "sp") for part in ("l", "")},
    **{f"$r{number}{part}": f"$r{number}" for number in range(8, 32) for part in "bw"},
}
_PLAIN_SOURCES = Reg, Imm, str
_GOT_FLAGS = {("x86-gotpcrel",), ("x86-gotpcrel-norelax",)}
_DIRECT_FLAGS = {("x86-plt",), ("x86-abs8",)}


def symbol_address(state: State, symbol: Operand) -> Value:
    """64 bits: a symbol's address, or that of its entry in the global offset table."""
    if not isinstance(symbol, TargetFlagged):
        return state.address_of(symbol, 64)
    if symbol.flags in _GOT_FLAGS:
        return state.slot_of(symbol.operand, 64)
    if symbol.flags in _DIRECT_FLAGS:
        return state.address_of(symbol.operand, 64)
    raise UnsupportedError(f"the relocation {', '.join(symbol.flags)} is not modelled")


def read(state: State, operand: Operand | str, bits: int) -> Value:
    """A register, an immediate or a symbol's address."""
    if isinstance(operand, _PLAIN_SOURCES):
        return state.read(operand, bits)
    return symbol_address(state, operand).trunc(bits)


def is_low_half(reg: Reg) -> bool:
    """Whether it names the low 32 bits of a general register of 64."""
    return reg.sub == "sub_32bit" or reg.name in _WHOLE_OF


def whole_of(low_half: Reg) -> str:
    return _WHOLE_OF.get(low_half.name, low_half.name)


def write(state: State, target: Operand | str, value: Value) -> None:
    """Writing the low 32 bits of a general register clears the rest."""
    if value.bits == 32:
        reg = Reg(target) if type(target) is str else target
        if type(reg) is Reg and is_low_half(reg):
            state.put(whole_of(reg), value.concat(state.constant(0, 32)))
            return
    state.write(target, value)


def write_clearing(state: State, target: Reg, value: Value) -> None:
    """APX's new destinations lose their upper bits at any width."""
    if target.name in _WHOLE_OF_NARROW or target.sub in ("sub_8bit", "sub_16bit"):
        state.put(_WHOLE_OF_NARROW.get(target.name, target.name), value.zext(64).trunc(_whole_bits(state, target)))
    else:
        write(state, target, value)


def _whole_bits(state: State, reg: Reg) -> int:
    return state.width(reg.name) if reg.is_virtual else 64


def effective_address(state: State, inst: Instruction, at: int, bits: int = 64) -> Value:
    """Base + scale * index + displacement, without the segment."""
    base, _, index, displacement = inst.operands[at : at + 4]
    total = None
    if not isinstance(base, Reg):
        total = read(state, base, bits)
    elif base.name in ("$rip", "$eip"):
        if isinstance(displacement, Imm):
            raise UnsupportedError("it uses the program counter")
    elif base.name != NO_REGISTER:
        total = _address_register(state, base, bits)
    if isinstance(index, Reg) and index.name not in (NO_REGISTER, "$riz", "$eiz"):
        scaled, scale = _address_register(state, index, bits), immediate(inst, at + 1)
        if scale != 1:
            scaled = scaled.shl(scale.bit_length() - 1)
        total = scaled if total is None else total + scaled
    if total is None:
        return read(state, displacement, bits)
    return (
        total if isinstance(displacement, Imm) and not displacement.value else total + read(state, displacement, bits)
    )


def _address_register(state: State, reg: Reg, bits: int) -> Value:
    value = state.read(reg)
    if value.bits < bits:
        raise UnsupportedError("addresses of fewer than 64 bits are not modelled")
    return value.trunc(bits)


def address(state: State, inst: Instruction, at: int) -> Value:
    segment = inst.operands[at + 4]
    if not isinstance(segment, Reg) or segment.name != NO_REGISTER:
        raise UnsupportedError(f"memory relative to the segment {segment} is not modelled")
    return effective_address(state, inst, at)


def load_from(state: State, inst: Instruction, place: Value, bits: int) -> Value:
    return announced_load(state, inst, place, bits // 8, 0, None)


def store_to(state: State, inst: Instruction, place: Value, value: Value) -> None:
    announced_store(state, inst, place, value, 0, None)


def load(state: State, inst: Instruction, at: int, bits: int) -> Value:
    return load_from(state, inst, address(state, inst, at), bits)


def store(state: State, inst: Instruction, at: int, value: Value) -> None:
    store_to(state, inst, address(state, inst, at), value)


def source(state: State, inst: Instruction, at: int, form: str, bits: int) -> Value:
    """`form` is the operand's letter in the opcode's name: `m` for memory, `r` or `i` otherwise."""
    return load(state, inst, at, bits) if form == "m" else read(state, inst.operands[at], bits)


# The flags


def needs_flags(state: State, inst: Instruction) -> bool:
    """Whether the instruction defines flags that anything may read.

    Dead flags become undefined here, so that nothing reads the old ones across the instruction.
    """
    for operand in reversed(inst.operands):
        if type(operand) is Reg and operand.name == EFLAGS and operand.is_def:
            if operand.dead:
                state.put(EFLAGS, state.arbitrary(32))
            return not operand.dead
    return EFLAGS in inst.info.implicit_defs


def read_flags(state: State) -> Value:
    return state.get(EFLAGS, 32)


def flag(state: State, name: str) -> Value:
    return read_flags(state).bit(FLAG_BITS[name])


def pack_flags(state: State, **flags: Value | int) -> Value:
    """The register with these of `cf`, `pf`, `af`, `zf`, `sf` and `of`. Those that are not named are undefined."""
    cf, pf, af, zf, sf, of = [
        state.arbitrary(1) if each is None else state.constant(each, 1) if isinstance(each, int) else each
        for each in map(flags.get, FLAG_BITS)
    ]
    # A run packs flags for most branches, and plain numbers need none of the values in between.
    packed = 0
    for each, position in zip((cf, pf, af, zf, sf, of), FLAG_BITS.values(), strict=True):
        if type(each) is not Scalar:
            break
        packed |= each.number << position
    else:
        return Scalar(32, packed)
    return cf.zext(2).concat(pf.zext(2)).concat(af.zext(2)).concat(zf).concat(sf.zext(4)).concat(of.zext(21))


def write_flags(state: State, **flags: Value | int) -> None:
    """As `pack_flags`. Ask `needs_flags` before computing them."""
    state.put(EFLAGS, pack_flags(state, **flags))


_EVEN_CONDITIONS: tuple[Callable[[Value], Value], ...] = (
    lambda flags: flags.bit(11),  # O
    lambda flags: flags.bit(0),  # B
    lambda flags: flags.bit(6),  # E
    lambda flags: flags.bit(0) | flags.bit(6),  # BE
    lambda flags: flags.bit(7),  # S
    lambda flags: flags.bit(2),  # P
    lambda flags: flags.bit(7) ^ flags.bit(11),  # L
    lambda flags: (flags.bit(7) ^ flags.bit(11)) | flags.bit(6),  # LE
)


def condition(state: State, inst: Instruction, at: int) -> Value:
    """One bit: whether the condition code at this position holds. An odd code is the opposite of the one before."""
    code = immediate(inst, at)
    if not 0 <= code < 16:
        raise UnsupportedError(f"{code} is no condition code")
    is_undefined = EFLAGS in [each.name for each in inst.operands[at + 1 :] if type(each) is Reg and each.undef]
    holds = _EVEN_CONDITIONS[code >> 1](state.arbitrary(32) if is_undefined else read_flags(state))
    return ~holds if code & 1 else holds
