"""Moves, extensions, addresses, selections, the stack and the string instructions."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.semantics import common
from mirtool.semantics.generic.memory import repeated
from mirtool.semantics.generic.operands import definition
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .arithmetic import logic_flags
from .forms import ACCUMULATOR, VARIANT, WIDTH, apply, length, reader
from .operands import (
    MEMORY_OPERANDS,
    address,
    condition,
    effective_address,
    is_low_half,
    load_from,
    needs_flags,
    read,
    store,
    store_to,
    write,
    write_clearing,
    write_flags,
)
from .table import SEMANTICS

_LONGEST_STRING = 1 << 14  # bytes


@SEMANTICS.opcode("COPY")
def copy(state: State, inst: Instruction) -> None:
    """It becomes a move, which clears an upper half, but a copy of a register to itself becomes nothing."""
    target, source = inst.reg(0), inst.reg(1)
    if is_low_half(target) and not (target.is_physical and target.name == source.name):
        write(state, target, state.read(source, 32))
    else:
        common.copy(state, inst)


def _move(form: str, bits: int, swaps: bool = False) -> Meaning:
    to_memory = form[0] == "m"
    source = reader(form[1:], MEMORY_OPERANDS * to_memory, bits)

    def meaning(state: State, inst: Instruction) -> None:
        value = source(state, inst).reverse(8) if swaps else source(state, inst)
        if to_memory:
            store(state, inst, 0, value)
        else:
            write(state, inst.operands[0], value)

    return meaning


@SEMANTICS.family(f"MOV(BE)?{WIDTH}(rr|rm|mr|[rm]i(?:32)?){VARIANT}")
def move(swaps: str | None, width: str, form: str, variant: str) -> Meaning:
    return _move(form, int(width), bool(swaps))


@SEMANTICS.opcode("MOV32rr")
def move_low_half(state: State, inst: Instruction) -> None:
    """LLVM widens a narrow copy to this. It marks the source `undef`, and lists the part that matters as a use."""
    source = inst.reg(1)
    if source.undef and source.is_physical:
        overlap = state.machine.registers.overlap
        if any(use.is_physical and not use.undef and overlap(use.name, source.name) for use in inst.uses):
            source = source._replace(undef=False)
    write(state, inst.operands[0], state.read(source, 32))


@SEMANTICS.family("BSWAP(32|64)r")
def swap_bytes(width: str) -> Meaning:
    return _move("rr", int(width), swaps=True)


@SEMANTICS.family("MOV(32|64)ImmSExti8")
def move_small_constant(width: str) -> Meaning:
    return _move("ri8", int(width))


@SEMANTICS.opcode("MOV32ri64")
def move_unsigned_constant(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], read(state, inst.operands[1], 32).zext(64))


@SEMANTICS.family("MOV32r(0|1|_1)")
def make_constant(name: str) -> Meaning:
    """Zero is an XOR. The others add a step to it, whose flags LLVM does not promise."""
    number = int(name.replace("_", "-"))

    def meaning(state: State, inst: Instruction) -> None:
        value = state.constant(number, 32)
        write(state, inst.operands[0], value)
        if needs_flags(state, inst):
            write_flags(state, **({} if number else logic_flags(value, value, value)))

    return meaning


@SEMANTICS.family(f"MOV([SZ])X{WIDTH}r([rm]){WIDTH}(?:_NOREX)?")
def extend(kind: str, width: str, form: str, source_width: str) -> Meaning | None:
    bits, source_bits, is_signed = int(width), int(source_width), kind == "S"
    if source_bits >= bits:
        return None  # only the disassembler makes these
    source = reader(form, 0, source_bits)
    return lambda state, inst: write(state, inst.operands[0], source(state, inst).extend(bits, is_signed))


@SEMANTICS.family("LEA(?:64_)?(32|64)r")
def load_address(width: str) -> Meaning:
    bits = int(width)
    return lambda state, inst: write(state, inst.operands[0], effective_address(state, inst, 1, bits))


@SEMANTICS.family(f"XCHG{WIDTH}(rr|ar)")
def exchange(width: str, form: str) -> Meaning:
    bits = int(width)

    def meaning(state: State, inst: Instruction) -> None:
        each = inst.operands
        targets = (each[0], each[1]) if form == "rr" else (each[0], ACCUMULATOR[bits])
        sources = (each[3], each[2]) if form == "rr" else (ACCUMULATOR[bits], each[1])
        for target, value in zip(targets, [read(state, source, bits) for source in sources], strict=True):
            write(state, target, value)

    return meaning


# Conditions


@SEMANTICS.family(f"CMOV{WIDTH}(r[rm])(_ND)?")
def conditional_move(width: str, form: str, variant: str | None) -> Meaning:
    """It loads, and clears an upper half, even where the condition fails."""
    at = 1 + length(form)
    return apply(
        lambda state, inst, old, new: condition(state, inst, at).select(new, old), form, int(width), variant or ""
    )


@SEMANTICS.family(r"CMOV_(?:GR|FR|VR|VK)\d+X?")
def selection() -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        bits = state.width(inst.reg(0))
        if_clear, if_set = (state.read(operand, bits) for operand in inst.operands[1:3])
        write(state, inst.operands[0], condition(state, inst, 3).select(if_set, if_clear))

    return meaning


@SEMANTICS.family("SET(ZU)?CC([rm])(?:_EVEX)?")
def set_if(clears: str | None, form: str) -> Meaning:
    if form == "m":
        return lambda state, inst: store(state, inst, 0, condition(state, inst, MEMORY_OPERANDS).zext(8))
    put = write_clearing if clears else write
    return lambda state, inst: put(state, inst.reg(0), condition(state, inst, 1).zext(8))


# The stack


@SEMANTICS.family("PUSHP?64(?:rm)?(r|m|i8|i32)")
def push(form: str) -> Meaning:
    source = reader(form, 0, 64)

    def meaning(state: State, inst: Instruction) -> None:
        value, top = source(state, inst), state.get("$rsp", 64) - 8
        state.put("$rsp", top)
        # A prologue makes room by pushing an undefined register, and the objects there hold nothing yet.
        if not (form == "r" and inst.reg(0).undef and "frame-setup" in inst.flags):
            state.store(top, value)

    return meaning


def _pop(state: State, top: Value) -> Value:
    value = state.load(top, 8)
    state.put("$rsp", top + 8)
    return value


@SEMANTICS.opcode("POP64r", "POP64rmr", "POPP64r")
def pop(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], _pop(state, state.get("$rsp", 64)))


@SEMANTICS.opcode("LEAVE64")
def leave_frame(state: State, inst: Instruction) -> None:
    state.put("$rbp", _pop(state, state.get("$rbp", 64)))


@SEMANTICS.opcode("VASTART_SAVE_XMM_REGS")
def save_vector_arguments(state: State, inst: Instruction) -> None:
    """Its first operand counts the arguments in vector registers. With none, nothing is saved."""
    is_needed = state.read(inst.operands[0], 8).ne(0)
    start = address(state, inst, 1) + immediate(inst, 1 + MEMORY_OPERANDS)
    for index, register in enumerate(inst.explicit_operands[2 + MEMORY_OPERANDS :]):
        state.store(start + 16 * index, state.read(register, 128), 0, is_needed)


# Strings. They run upwards: the ABI keeps the direction flag clear.


def _repetitions(state: State, inst: Instruction) -> int:
    """The constant that the block puts into $rcx before the instruction."""
    wanted: Operand = Reg("$rcx")
    earlier = list(inst.block)
    del earlier[earlier.index(inst) :]
    while isinstance(wanted, Reg) and wanted.sub is None:
        maker = definition(state, wanted) if wanted.is_virtual else _last_writer(state, earlier, wanted.name)
        if maker is None or not maker.info.def_count or state.width(maker.reg(0)) < 32:
            break
        if maker.opcode == "SUBREG_TO_REG":
            wanted = maker.operands[2]
        elif maker.opcode in ("COPY", "MOV32ri", "MOV32ri64", "MOV64ri", "MOV64ri32", "MOV32ImmSExti8"):
            wanted = maker.operands[1]
        else:
            break
    if not isinstance(wanted, Imm):
        raise UnsupportedError("its count is not a constant")
    return wanted.value


def _last_writer(state: State, earlier: list[Instruction], name: str) -> Instruction | None:
    """It takes the instructions that it passes off the list."""
    while earlier and not earlier[-1].info.is_call:
        inst = earlier.pop()
        if any(reg.is_physical and state.machine.registers.overlap(reg.name, name) for reg in inst.defs):
            return inst
    return None


@SEMANTICS.family("REP_(MOVS|STOS)([BWDQ])_64")
def repeat(name: str, letter: str) -> Meaning:
    unit = 1 << "BWDQ".index(letter)

    def meaning(state: State, inst: Instruction) -> None:
        count = _repetitions(state, inst)
        size, target = count * unit, state.get("$rdi", 64)
        if not 0 < size <= _LONGEST_STRING:
            raise UnsupportedError(f"its length is not between 1 and {_LONGEST_STRING} bytes")
        if name == "STOS":
            store_to(state, inst, target, repeated(state.read(ACCUMULATOR[8 * unit]), size))
        else:
            source = state.get("$rsi", 64)
            for offset in range(0, size, unit):  # one by one, since the two may overlap
                store_to(state, inst, target + offset, load_from(state, inst, source + offset, 8 * unit))
            state.put("$rsi", source + size)
        state.put("$rdi", target + size)
        state.put("$rcx", state.constant(0, 64))

    return meaning
