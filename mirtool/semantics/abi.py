"""How functions call each other: where arguments and results travel, what a function keeps, and how it returns.

`Abi` is the part `abi` of a target. It says what holds for all of the target's functions, and gives a `Convention` for
each calling convention that it knows. The defaults know nothing, which is always safe.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Function, Imm, Instruction, Reg, StackRef
from mirtool.target import target_of

RETURNS, ENDS_WAVE, ENTERS_EPILOG = "returns", "ends the wave", "enters its epilog"
C_CONVENTIONS = ("", "fastcc")  # they pass values alike

_USUAL_SAVES = (*C_CONVENTIONS, "ccc", "spir_func")
_OTHER_SAVES = ("interrupt", "no_callee_saved_registers", "no_caller_saved_registers", "naked")


class Convention(NamedTuple):
    """Where one calling convention puts arguments and results. Registers are whole ones, in the order of their use."""

    word: int  # the bits of an integer register
    arguments: tuple[str, ...]
    results: tuple[str, ...]
    argument_extension: int  # the least width that `zeroext` and `signext` extend to
    result_extension: int
    stack_alignment: int  # in bytes, at a call
    float_arguments: tuple[str, ...] | None = None  # empty if floats are passed as integers; None if that is unknown
    float_results: tuple[str, ...] = ()
    float_bits: int = 128  # the most that a float register holds
    has_vectors: bool = False  # whether float registers also take vectors of 64 and 128 bits
    splits: bool = False  # whether a value of two words is known to take two registers
    aligns_pairs: bool = False  # whether the first of those has an even position
    shares_positions: bool = False  # whether a float also uses up an integer register
    result_pointer: str = ""  # a register of its own for `sret`
    passes_all_pointers: bool = False  # whether those of other address spaces than 0 go as integers too
    # What call lowering must know besides. Only `Abi.full_convention` states it.
    preserved: str = ""  # the register mask of a call
    native_floats: tuple[str, ...] = ()  # the IR types that the CPU has registers for; other halves go as boxed floats
    has_other_vectors: bool = False  # whether vectors have registers that are not described here
    max_results: int = 16  # a result of more parts is written through a pointer
    floats_overflow: bool = False  # whether a float that finds no register of its own takes an integer one
    packs_floats: bool = False  # whether one on the stack takes its own size, not a word
    aligns_splits: bool = True  # whether a value of several words keeps its alignment on the stack
    max_words: int | None = None  # an integer of more goes by reference
    keeps_arrays_whole: bool = False  # whether an array of one type goes all in registers, or all on the stack
    stacks_byval: bool = False  # whether the copy lies among the stack arguments; otherwise its address is passed
    extends_booleans: bool = False  # whether an `i1` is zero-extended with no attribute
    signs_ints: bool = False  # whether even C's `unsigned` is sign-extended
    # Whether unnamed arguments form one array of words, so that `va_list` is a pointer. Otherwise they go like named
    # ones, and it holds the next stack address, the ends of two save areas, and a negative offset into each.
    has_flat_varargs: bool = False


class CallForm(NamedTuple):
    """One instruction that calls."""

    opcode: str
    callee_class: str = ""  # of the register, in an indirect call
    callee_flags: tuple[str, ...] = ()  # of the symbol, in a direct one
    numbers: tuple[int, ...] = ()  # that follow the callee


class Abi:
    link: str | None = None  # holds the return address
    pushed_bytes = 0  # by a call, for the return address
    lasting: tuple[str, ...] = ()  # registers whose changes outlive the function
    reserved_scratch: tuple[str, ...] = ()  # reserved registers that a callee may overwrite all the same
    usual_mask: str | None = None  # what a C function preserves
    entry_mask: str | None = None  # that of a function with no caller, which owes nothing
    lane_registers: tuple[str, ...] = ()  # how the names start of those whose inactive lanes a callee keeps
    # Patterns of opcodes:
    plain_returns = r".*"
    jumping_returns = r"$^"  # their last fixed operand is where they go
    popping_calls = r"TCRETURN.*"  # tail calls whose last number is how far they move the stack pointer
    conditional_calls: tuple[str, ...] = ()  # tail calls with a condition after that number
    other_exits: ClassVar[Mapping[str, str]] = {}  # opcodes that go back to no caller, with their `way_out`
    return_opcode = ""  # that call lowering writes

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        """The convention of that name, as `function` or a call in it uses it."""
        return None

    def full_convention(self, function: Function, name: str) -> Convention:
        """With all that call lowering needs, and llc's choice where the module makes none. Raises if it is unknown."""
        raise MirError("calls cannot be lowered for this target")

    def register_view(self, register: str, bits: int) -> str:
        """The part of one of a convention's registers that holds a value so wide."""
        return register

    def call_form(self, function: Function, is_direct: bool, returns_twice: bool) -> CallForm:
        raise MirError("calls cannot be lowered for this target")

    def tail_call_form(self, function: Function, is_direct: bool) -> CallForm | None:
        return None

    def record_save_area(self, function: Function, size: int) -> None:
        """Tell frame lowering how many bytes of saved registers lie just below the stack arguments."""

    def preserved_mask(self, function: Function) -> str | None:
        return self.usual_mask if has_usual_saves(function) else None

    def stack_pointer(self, function: Function) -> str | None:
        return function.machine.registers.stack_pointer

    def red_zone(self, function: Function) -> int:
        """The bytes below the stack pointer that no signal handler touches."""
        return 0

    def whole_wave_registers(self, function: Function) -> list[str]:
        """Those whose inactive lanes the function may change, because its prologue will save them."""
        return []


def abi_of(function: Function) -> Abi:
    return target_of(function.machine).abi or Abi()


def numbered(pattern: str, start: int, count: int) -> tuple[str, ...]:
    return tuple(pattern.format(number) for number in range(start, start + count))


def has_usual_saves(function: Function) -> bool:
    return function.ir.calling_convention in _USUAL_SAVES


def uses_soft_float(function: Function) -> bool:
    return function.machine.has("soft-float") or function.ir.attributes.get("use-soft-float") == "true"


def preserved_mask(function: Function) -> str | None:
    """The register mask of the function's own calling convention, if that is known."""
    if any(attribute in function.ir.attributes for attribute in _OTHER_SAVES):
        return None
    return abi_of(function).preserved_mask(function)


def saves_own_registers(function: Function) -> bool | None:
    """Whether the prologue and the epilogue are there. If not, llc will add them. None if the text does not tell."""
    if function.registers.names():
        return False
    info = function.frame.info
    stated = str(info.get("isCalleeSavedInfoValid", "")).lower()
    has_frame = str(info.get("stackSize", 0)) != "0"
    if stated == "false":
        return False
    if not function.machine.wave_size:
        return True if stated == "true" or has_frame else None
    # A GPU function saves its scalar registers, and says so, long before it gets its frame.
    for inst in function.instructions():
        names_slot = not inst.is_debug and any(isinstance(operand, StackRef) for operand in inst.operands)
        if names_slot or inst.opcode.startswith("ADJCALLSTACK"):
            return False
    return True if has_frame else None


def passed_registers(call: Instruction) -> list[Reg]:
    """A conditional call also reads its flags, and reads and writes what lives on if it is skipped."""
    if call.opcode not in abi_of(call.block.function).conditional_calls:
        return [reg for reg in call.uses if reg.implicit]
    named = [reg for reg in call.operands if isinstance(reg, Reg) and reg.implicit]
    return [
        reg
        for reg, following in zip(named, [*named[1:], None], strict=False)
        if not (reg.is_def or reg.name in call.info.implicit_uses)
        and not (following and following.is_def and following.name == reg.name)
    ]


def way_out(inst: Instruction) -> str:
    """What a return does, in words that are equal for returns that do the same."""
    abi = abi_of(inst.block.function)
    if inst.opcode in abi.other_exits:
        return abi.other_exits[inst.opcode]
    fixed = inst.operands[: len(inst.info.operands)]
    if inst.info.is_call:
        fixed = fixed[:-1] if inst.opcode in abi.conditional_calls else fixed
        is_plain, fixed = True, fixed[-1:] * bool(re.fullmatch(abi.popping_calls, inst.opcode))
    else:
        is_plain = inst.info.is_return and bool(re.fullmatch(abi.plain_returns, inst.opcode))
    numbers = [operand.value for operand in fixed if isinstance(operand, Imm) and operand.value]
    if is_plain:
        return RETURNS + "".join(f" and pops {number} bytes" for number in numbers)
    return " ".join(["leaves by", inst.opcode, *map(str, numbers)])


def jump_register(inst: Instruction) -> Reg | None:
    """The operand that holds the return address, if the return has one."""
    if re.fullmatch(abi_of(inst.block.function).jumping_returns, inst.opcode) and not inst.info.is_opaque:
        return inst.reg(len(inst.info.operands) - 1)
    return None


def result_registers(inst: Instruction) -> list[Reg]:
    """What a return hands back: the registers that it reads, other than to do its own job."""
    rest = inst.operands[0 if inst.info.is_opaque else len(inst.info.operands) :]
    reads = (reg for reg in rest if type(reg) is Reg and not (reg.is_def or reg.undef))
    return [reg for reg in reads if (reg.is_virtual or reg.is_physical) and reg.name not in inst.info.implicit_uses]
