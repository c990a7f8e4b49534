"""Calls by the RISC-V psABI: lp64, lp64f, lp64d and lp64e."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import (
    ExternalSymbol,
    Function,
    Imm,
    Instruction,
    MemoryOperand,
    Pointer,
    PseudoSource,
    Reg,
    RegisterMask,
    TargetFlagged,
    Type,
    without_target_flags,
)
from mirtool.passes.legalize.site import Call, Kind, Returned, StepSite
from mirtool.transform.policy import S32, S64, S128
from mirtool.transform.rewrite import Replacement

_STACK_POINTER = "$x2"
_FIRST_REGISTER = 10  # a0 and fa0
_FLOAT_REGISTERS = 8
_SLOT = 8
_FLOAT_VIEWS = {16: "h", 32: "f", 64: "d"}


class Abi(NamedTuple):
    float_bits: int  # of the widest float that goes in a float register
    preserved: str
    integer_registers: int = 8
    stack_alignment: int = 16


_ABIS = {
    "lp64": Abi(0, "csr_ilp32_lp64"),
    "lp64f": Abi(32, "csr_ilp32f_lp64f"),
    "lp64d": Abi(64, "csr_ilp32d_lp64d"),
    "lp64e": Abi(0, "csr_ilp32e_lp64e", 6, 8),
}


def abi_of(function: Function) -> Abi:
    """The module's, if the CPU has its registers; otherwise the best for the CPU, as llc chooses it."""
    machine = function.machine
    if machine.has("e"):
        return _ABIS["lp64e"]
    best = _ABIS["lp64d" if machine.has("d") else "lp64f" if machine.has("f") else "lp64"]
    stated = _ABIS.get(function.ir.abi, best)
    return stated if stated.float_bits <= best.float_bits else best


class _Arguments:
    """Gives each argument, in order, its place."""

    def __init__(self, at: StepSite, abi: Abi) -> None:
        self._at, self._abi = at, abi
        self._integers = self._floats = 0
        self.in_registers: dict[str, str] = {}
        self.on_stack: dict[int, str] = {}
        self.stack_size = 0

    def add(self, value: str, kind: Kind) -> None:
        at, width = self._at, self._at.width_of(value)
        if kind is Kind.FLOAT and width <= self._abi.float_bits and self._floats < _FLOAT_REGISTERS:
            if _is_boxed(at, width):
                value = at.emit("G_OR", at.emit("G_ZEXT", value, type=S32), 0xFFFF0000)
            self.in_registers[_float_register(self._floats, at.width_of(value))] = value
            self._floats += 1
        elif width > 64:
            # A pair may lie half in the last register. Wholly on the stack, it is aligned.
            if self._integers == self._abi.integer_registers:
                self.stack_size += -self.stack_size % self._abi.stack_alignment
            for word in at.unmerge(at.resize(value, 128, _extension(kind, width)), S64):
                self._add_word(word)
        else:
            self._add_word(at.resize(value, 64, _extension(kind, width)))

    def _add_word(self, word: str) -> None:
        if self._integers < self._abi.integer_registers:
            self.in_registers[f"$x{_FIRST_REGISTER + self._integers}"] = word
            self._integers += 1
        else:
            self.on_stack[self.stack_size] = word
            self.stack_size += _SLOT


def _extension(kind: Kind, width: int) -> str:
    """Even an unsigned 32-bit integer is sign-extended."""
    if kind is Kind.FLOAT:
        return "G_ANYEXT"
    return "G_SEXT" if kind is Kind.SIGNED or width == 32 else "G_ZEXT"


def _is_boxed(at: StepSite, width: int) -> bool:
    """Without half-precision moves, a half travels in the low bits of a single-precision NaN."""
    return width == 16 and not at.machine.has("zfhmin")


def _float_register(number: int, width: int) -> str:
    return f"$f{_FIRST_REGISTER + number}_{_FLOAT_VIEWS[width]}"


def _result_registers(at: StepSite, abi: Abi, result: Returned) -> dict[str, Type]:
    width = at.function.bits(result.type)
    if result.kind is Kind.FLOAT and width <= abi.float_bits:
        return {_float_register(0, 32): S32} if _is_boxed(at, width) else {_float_register(0, width): result.type}
    if isinstance(result.type, Pointer):
        return {"$x10": result.type}
    return {"$x10": S64, "$x11": S64} if width > 64 else {"$x10": S64}


def _assemble(at: StepSite, parts: list[str], result: Returned) -> str:
    width = at.function.bits(result.type)
    if len(parts) == 2:
        return at.resize(at.merge(parts, S128), width)
    value = parts[0]
    if result.kind is not Kind.FLOAT and width == 32:
        value = at.emit("G_ASSERT_SEXT", value, Imm(32))
    return at.resize(value, width)


def emit_call(at: StepSite, call: Call) -> Replacement:
    """The result's register, or `()`. None for a value of more than two words, which would go by reference."""
    types = [at.type_of(argument.register) for argument in call.arguments] + ([call.result.type] if call.result else [])
    if any(at.function.bits(type) > 128 for type in types):
        return None
    abi = abi_of(at.function)
    arguments = _Arguments(at, abi)
    for argument in call.arguments:
        arguments.add(*argument)
    returned = _result_registers(at, abi, call.result) if call.result else {}
    frame = Imm(arguments.stack_size + -arguments.stack_size % abi.stack_alignment), Imm(0)

    at.emit_into("ADJCALLSTACKDOWN", [], *frame)
    if arguments.on_stack:
        stack = at.emit("COPY", _STACK_POINTER, type=Pointer(0))
        for offset, word in arguments.on_stack.items():
            slot = MemoryOperand(False, True, at.type_of(word), PseudoSource("stack"), offset)
            at.emit_into("G_STORE", [], word, at.offset_pointer(stack, offset), memory=[slot])
    for register, value in arguments.in_registers.items():
        at.emit_into("COPY", [register], value)
    at.emit_into(
        "PseudoCALL",
        [],
        TargetFlagged(("riscv-call",), ExternalSymbol(call.name)),
        RegisterMask(abi.preserved),
        *(Reg(register, implicit=True) for register in arguments.in_registers),
        *(Reg(register, is_def=True, implicit=True) for register in returned),
    )
    at.emit_into("ADJCALLSTACKUP", [], *frame)
    parts = [at.emit("COPY", register, type=type) for register, type in returned.items()]
    return _assemble(at, parts, call.result) if call.result else ()


def record_calls(function: Function) -> None:
    """Once for the whole function, because editing the header takes time in proportion to its length."""
    if any(map(_is_library_call, function.instructions())):
        function.frame.set_info("adjustsStack", "true")
        function.frame.set_info("hasCalls", "true")


def require_free_registers(function: Function) -> None:
    """A library call destroys the argument registers, so none may hold a value across it.

    The IR translator's output never has one, since it copies them right beside its calls and returns.
    """
    table = function.machine.registers
    for block in function.blocks:
        if not any(map(_is_library_call, block)):
            continue
        following = [successor for successor in block.successors if not successor.is_landing_pad]
        live = {entry.register for successor in following for entry in successor.liveins}
        for inst in reversed(block):
            for written in inst.defs:
                if written.is_physical:
                    live = {name for name in live if not table.overlap(name, written.name)}
            if _is_library_call(inst):
                preserved = abi_of(function).preserved
                lost = [name for name in live if not (table.is_reserved(name) or table.mask_preserves(preserved, name))]
                if lost:
                    raise inst.error(f"cannot call a library routine here: it would destroy {min(lost)}")
            live.update(use.name for use in inst.uses if use.is_physical and use.reads)


def _is_library_call(inst: Instruction) -> bool:
    return inst.opcode == "PseudoCALL" and isinstance(without_target_flags(inst.operands[0]), ExternalSymbol)
