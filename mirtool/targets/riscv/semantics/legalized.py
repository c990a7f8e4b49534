"""What RISC-V's legalized code means: calls of the routines that stand for generic opcodes, and its own opcodes.

Any other call is left to the state, and so is each call in selected code, where its clobbers matter too.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from mirtool.ir import ExternalSymbol, Instruction, Property, without_target_flags
from mirtool.semantics.generic import float_bits, floating, integers, memory
from mirtool.semantics.generic.operands import Context, Operation, context_of, elementwise, require
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .floating import classify, to_integer
from .operands import SEMANTICS

_QUAD = 128  # this format is not modelled, so its routines are unknown functions
_BITS = {"si": 32, "di": 64, "ti": 128, "hf": 16, "sf": 32, "df": 64, "tf": 128, "f": 32, "": 64, "l": 128}
_INTEGER_OPCODES = {"mul": "G_MUL", "div": "G_SDIV", "udiv": "G_UDIV", "mod": "G_SREM", "umod": "G_UREM"}
_CONVERSIONS = {
    "extend": "G_FPEXT",
    "trunc": "G_FPTRUNC",
    "fix": "G_FPTOSI",
    "fixuns": "G_FPTOUI",
    "float": "G_SITOFP",
    "floatun": "G_UITOFP",
}
_UNARY = "sqrt sin cos tan asin acos atan sinh cosh tanh exp exp2 exp10 log log2 log10 ceil floor rint nearbyint"
# Each letter of a signature is a value: `f` a float, `i` an int and `l` a long. The result comes last.
_LIBM = {
    **{name: (f"G_F{name.upper()}", "ff") for name in _UNARY.split()},
    **{name: (f"G_INTRINSIC_{name.upper()}", "ff") for name in ("trunc", "round", "roundeven")},
    **{name: (f"G_INTRINSIC_{name.upper()}", "fl") for name in ("lrint", "llrint")},
    **{name: (f"G_{name.upper()}", "fl") for name in ("lround", "llround")},
    **{name: (f"G_F{name.upper()}", "fff") for name in ("pow", "atan2")},
    **{f"f{name}": (f"G_F{name.upper()}NUM", "fff") for name in ("min", "max")},
    **{f"f{name}_num": (f"G_F{name.upper()}NUM", "fff") for name in ("minimum", "maximum")},
    "fmod": ("G_FREM", "fff"),
    "fma": ("G_FMA", "ffff"),
    "ldexp": ("G_FLDEXP", "fif"),
    "frexp": ("G_FFREXP", "ffi"),
    "modf": ("G_FMODF", "fff"),
}
_STORE_SECOND_RESULT = ("G_FFREXP", "G_FMODF")


class _Routine(NamedTuple):
    opcode: str
    widths: Sequence[int]  # of the arguments, then of the results


def _routine(name: str) -> _Routine | None:
    if found := re.fullmatch(r"__(mul|u?div|u?mod)([sdt]i)3", name):
        return _Routine(_INTEGER_OPCODES[found[1]], [_BITS[found[2]]] * 3)
    if found := re.fullmatch(r"__(add|sub|mul|div)([sdt]f)3", name):
        return _Routine(f"G_F{found[1].upper()}", [_BITS[found[2]]] * 3)
    if found := re.fullmatch(r"__powi([sdt]f)2", name):
        return _Routine("G_FPOWI", [_BITS[found[1]], 32, _BITS[found[1]]])
    if found := re.fullmatch(rf"__({'|'.join(_CONVERSIONS)})([sdt][if]|hf)([sdt][if]|hf)2?", name):
        return _Routine(_CONVERSIONS[found[1]], [_BITS[found[2]], _BITS[found[3]]])
    if found := re.fullmatch(rf"({'|'.join(_LIBM)})([fl]?)", name):
        opcode, signature = _LIBM[found[1]]
        return _Routine(opcode, [{"f": _BITS[found[2]], "i": 32, "l": 64}[letter] for letter in signature])
    return None


def _arguments(state: State, inst: Instruction, widths: Sequence[int]) -> list[Value]:
    """The call lists its registers in the order of the arguments."""
    passed = [state.read(use, state.width(use)) for use in inst.uses if use.implicit]
    require(len(passed) == sum(1 + (bits > 64) for bits in widths))
    return [passed.pop(0).concat(passed.pop(0)) if bits > 64 else passed.pop(0).resize(bits) for bits in widths]


def _give(state: State, inst: Instruction, result: Value, is_float: bool) -> None:
    targets = [written for written in inst.defs if written.name != "$x1"]
    parts = result.split(64) if result.bits > 64 else [result]
    require(len(targets) == len(parts))
    for target, part in zip(targets, parts, strict=True):
        spare = state.width(target) - part.bits
        require(spare >= 0)
        is_padded = is_float and spare > 0
        state.write(target, part.concat(state.arbitrary(spare)) if is_padded else part.extend(part.bits + spare, True))


def _compare(state: State, inst: Instruction, relation: str, bits: int) -> None:
    left, right = _arguments(state, inst, [bits, bits])
    if bits == _QUAD:
        _give(state, inst, state.unknown(f"__{relation}tf2", 32, [left, right]), is_float=False)
        return
    unordered = float_bits.compare("uno", left, right)
    order = float_bits.compare("ogt", left, right).zext(32) - float_bits.compare("olt", left, right).zext(32)
    result = unordered.select(-1 if relation in ("gt", "ge") else 1, order)
    _give(state, inst, unordered.zext(32) if relation == "unord" else result, is_float=False)


def _length(state: State, inst: Instruction) -> int | None:
    """Of a block move, if it is a constant that the generic opcode's meaning takes too."""
    setter = inst.prev
    while setter is not None and setter.opcode == "COPY":
        if setter.reg(0).name == "$x12":
            with suppress(UnsupportedError):
                return memory.block_length(state, setter.operands[1])
            break
        setter = setter.prev
    return None


def _move_block(state: State, inst: Instruction, name: str, length: int) -> None:
    target, source, _ = _arguments(state, inst, [64, 64, 64])
    if length:
        state.store(
            target, memory.repeated(source.trunc(8), length) if name == "memset" else state.load(source, length)
        )


def _compute(state: State, inst: Instruction, name: str, routine: _Routine) -> None:
    opcode, widths = routine
    stores = opcode in _STORE_SECOND_RESULT
    context = context_of(state, inst, widths[1:] if stores else widths[-1:])
    arguments = _arguments(state, inst, [widths[0], 64] if stores else widths[:-1])
    address = arguments.pop() if stores else None
    result: Value | tuple[Value, ...]
    floats = {"G_SITOFP": widths[1:], "G_UITOFP": widths[1:], "G_FPTOSI": widths[:1], "G_FPTOUI": widths[:1]}
    if opcode in _INTEGER_OPCODES.values():
        result = integers.OPERATIONS[opcode](context, *arguments)
    elif _QUAD in floats.get(opcode, widths):
        unknowns = tuple(state.unknown(name, bits, arguments) for bits in context.widths)
        result = unknowns if stores else unknowns[0]
    else:
        result = floating.OPERATIONS[opcode](floating.Floats(state, inst, context), *arguments)
    if isinstance(result, tuple):
        assert address is not None
        state.store(address, result[1])
        result = result[0]
    _give(state, inst, result, is_float=opcode not in ("G_FPTOSI", "G_FPTOUI", *_INTEGER_OPCODES.values()))


@SEMANTICS.opcode("PseudoCALL")
def call(state: State, inst: Instruction) -> None:
    callee, function = without_target_flags(inst.operands[0]), state.function
    is_generic = function.has(Property.LEGALIZED) and not function.has(Property.SELECTED)
    name = callee.name if isinstance(callee, ExternalSymbol) and is_generic else ""
    if name in ("memcpy", "memmove", "memset") and len(inst.defs) == 1 and (length := _length(state, inst)) is not None:
        _move_block(state, inst, name, length)
    elif found := re.fullmatch(r"__(eq|ne|lt|le|gt|ge|unord)([sdt]f)2", name):
        _compare(state, inst, found[1], _BITS[found[2]])
    elif name and (routine := _routine(name)):
        _compute(state, inst, name, routine)
    else:
        state.call(state.address_of(callee, state.machine.pointer_bits()))


# The generic opcodes that only RISC-V has. Those on words read 32 bits of each source, and sign-extend the result.


def _on_words(opcode: str, at: Context, *sources: Value) -> Value:
    require(all(source.bits >= 32 for source in sources) and at.bits >= 32)
    words = [source.trunc(32) for source in sources]
    if opcode in ("G_SHL", "G_LSHR", "G_ASHR"):
        words[1] &= 31
    result = integers.OPERATIONS[opcode](Context([32], at.flags, at.true, at.undefined_if, at.arbitrary), *words)
    assert isinstance(result, Value)
    return result.extend(at.bits, True)


def _convert_to_word(is_signed: bool, at: Context, value: Value, rounding: int) -> Value:
    require(at.bits >= 32)
    return to_integer(value, 32, is_signed, rounding).extend(at.bits, True)


def _classify(at: Context, value: Value) -> Value:
    require(at.bits >= 10)
    return classify(value).zext(at.bits)


_OPERATIONS: dict[str, Operation] = {
    "G_SLLW": partial(_on_words, "G_SHL"),
    "G_SRLW": partial(_on_words, "G_LSHR"),
    "G_SRAW": partial(_on_words, "G_ASHR"),
    "G_ROLW": partial(_on_words, "G_ROTL"),
    "G_RORW": partial(_on_words, "G_ROTR"),
    "G_DIVW": partial(_on_words, "G_SDIV"),
    "G_DIVUW": partial(_on_words, "G_UDIV"),
    "G_REMUW": partial(_on_words, "G_UREM"),
    "G_CLZW": partial(_on_words, "G_CTLZ"),
    "G_CTZW": partial(_on_words, "G_CTTZ"),
    "G_FCVT_W_RV64": partial(_convert_to_word, True),
    "G_FCVT_WU_RV64": partial(_convert_to_word, False),
    "G_FCLASS": _classify,
}
for _opcode, _operation in _OPERATIONS.items():
    SEMANTICS.opcode(_opcode)(elementwise(_operation))
