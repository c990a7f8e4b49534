"""Calls of `llvm.*` functions, and debug records. Most are one generic instruction, found in a table."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import TYPE_CHECKING

from mirtool.ir import Imm, Intrinsic, MemoryOperand, Operand, Reg, Scalar, TypedInt, Vector, element_of
from mirtool.ir.operands import NO_REGISTER, MetadataNode, MetadataRef, StackRef
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Instruction, Local, MetadataOperand
from mirtool.semantics.value import ones, signed
from mirtool.target import target_of

if TYPE_CHECKING:
    from .context import Context

    Handler = Callable[[Context, Instruction, str], object]


def _alike(names: str, prefix: str = "G_") -> dict[str, str]:
    return {name: prefix + name.upper().replace(".", "") for name in names.split()}


# The arguments are the instruction's sources, and the result's leaves are its results.
_DIRECT = {
    **_alike("bswap bitreverse ctpop fshl fshr smin smax umin umax scmp ucmp ptrmask"),
    **_alike("sadd.sat uadd.sat ssub.sat usub.sat sshl.sat ushl.sat"),
    **_alike("fabs fma lround llround stacksave stackrestore readcyclecounter readsteadycounter"),
    **_alike("sqrt ceil floor rint nearbyint copysign canonicalize minnum maxnum minimum maximum", "G_F"),
    **_alike("minimumnum maximumnum pow powi exp exp2 exp10 log log2 log10 ldexp frexp modf", "G_F"),
    **_alike("sin cos tan asin acos atan atan2 sinh cosh tanh sincos", "G_F"),
    **_alike("trunc round roundeven lrint llrint", "G_INTRINSIC_"),
    **{f"{s}{name}.with.overflow": f"G_{s}{name}O".upper() for s in "su" for name in ("add", "sub", "mul")},
    "fptosi.sat": "G_FPTOSI_SAT",
    "fptoui.sat": "G_FPTOUI_SAT",
    "get.rounding": "G_GET_ROUNDING",
    "set.rounding": "G_SET_ROUNDING",
}
# Hints. Lifetimes are among them: llc cannot colour a stack object that MIR does not tie to a named alloca, and only
# that pass removes the markers.
_IGNORED = """
    lifetime.start lifetime.end invariant.end assume donothing sideeffect var.annotation va_end
    experimental.noalias.scope.decl fake.use pseudoprobe
"""
_FIRST_ARGUMENT = """
    expect expect.with.probability annotation ptr.annotation launder.invariant.group strip.invariant.group ssa.copy
    arithmetic.fence
"""
_REDUCTIONS = {
    **_alike("add mul and or xor smin smax umin umax fadd fmul fminimum fmaximum"),
    "fmin": "G_FMINNUM",
    "fmax": "G_FMAXNUM",
}
_TYPE_SUFFIXES = re.compile(r"(?:\.(?:(?:nx)?v\d+)?(?:[pif]\d+|bf16|ppcf128|p\d+[if]\d+))+$")
_HANDLERS: dict[str, Handler] = {}


def translate_intrinsic(context: Context, call: Instruction) -> None:
    """Also takes a debug record."""
    if call.call is None:
        _debug(context, call, call.opcode.replace("#dbg_", "dbg."))
        return
    name = _base_name(call.call.name)
    if name not in _HANDLERS:
        raise context.unsupported(f"the intrinsic {call.call.name}")
    try:
        _HANDLERS[name](context, call, name)
    except (IndexError, ValueError):
        raise context.error(f"these are not the arguments of {call.call.name}") from None


@lru_cache(maxsize=1024)
def _base_name(name: str) -> str:
    return _TYPE_SUFFIXES.sub("", name.removeprefix("llvm."))


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _number(at: Context, call: Instruction, position: int) -> int:
    argument = call.operands[position]
    if not (isinstance(argument, nodes.Constant) and isinstance(argument.value, int)):
        raise at.error(f"argument {position + 1} of this intrinsic must be an integer constant")
    return argument.value


# Hints and questions


@_handles(*_IGNORED.split())
def _ignore(at: Context, call: Instruction, name: str) -> None:
    pass


@_handles(*_FIRST_ARGUMENT.split())
def _first_argument(at: Context, call: Instruction, name: str) -> None:
    registers = at.values(call.operands[0])
    # Nothing reassociates across a freeze.
    at.bind(call.name, [at.emit("G_FREEZE", *registers)] if name == "arithmetic.fence" else registers)


@_handles("invariant.start")
def _unused_token(at: Context, call: Instruction, name: str) -> None:
    at.define(call, "G_IMPLICIT_DEF")


@_handles("objectsize", "is.constant", "allow.runtime.check", "allow.ubsan.check")
def _answer(at: Context, call: Instruction, name: str) -> None:
    """What the optimizer has left open gets the cautious answer."""
    if name == "objectsize":
        answer = 0 if _number(at, call, 1) else -1
    elif name == "is.constant":
        answer = isinstance(getattr(call.operands[0], "value", None), int)
    else:
        answer = 1
    at.bind(call.name, [at.make_constant(answer, at.type_for(call.type))])


# Arithmetic


@_handles(*_DIRECT)
def _direct(at: Context, call: Instruction, name: str) -> None:
    opcode, sources = _DIRECT[name], [at.value(each) for each in call.operands]
    info = at.function.machine.opcode(opcode)
    if info is not None and len(info.operands) != len(sources) + len(at.leaves(call.type)):
        raise ValueError
    at.define(call, opcode, *sources)


@_handles("abs")
def _absolute(at: Context, call: Instruction, name: str) -> None:
    at.define(call, "G_ABS", at.value(call.operands[0]))


@_handles("ctlz", "cttz")
def _count_zeros(at: Context, call: Instruction, name: str) -> None:
    suffix = "_ZERO_UNDEF" if _number(at, call, 1) else ""
    at.define(call, f"G_{name.upper()}{suffix}", at.value(call.operands[0]))


@_handles("fmuladd")
def _multiply_add(at: Context, call: Instruction, name: str) -> None:
    """Either rounding is allowed. It is fused where that is one instruction, and never by a library call."""
    left, right, addend = map(at.value, call.operands)
    machine = at.function.machine
    feature = target_of(machine).fused_floats.get(at.width_of(left))
    if feature is not None and machine.has(feature):
        at.define(call, "G_FMA", left, right, addend)
    else:
        at.define(call, "G_FADD", at.emit("G_FMUL", left, right, flags=at.flags(call)), addend)


@_handles("is.fpclass")
def _classify(at: Context, call: Instruction, name: str) -> None:
    at.define(call, "G_IS_FPCLASS", at.value(call.operands[0]), Imm(_number(at, call, 1)), flags=())


@_handles(*(f"vector.reduce.{name}" for name in _REDUCTIONS))
def _reduce(at: Context, call: Instruction, name: str) -> None:
    """Element by element, in order: every target selects that, and a float sum must not be reassociated."""
    *start, vector = map(at.value, call.operands)
    opcode, type = _REDUCTIONS[name.rpartition(".")[2]], at.type_of(vector)
    elements = at.unmerge(vector, element_of(type)) if isinstance(type, Vector) else [vector]
    total = reduce(lambda left, right: at.emit(opcode, left, right, flags=at.flags(call)), [*start, *elements])
    at.bind(call.name, [total])


# Memory


def _block_access(at: Context, call: Instruction, position: int, type: Scalar, offset: int = 0) -> MemoryOperand:
    """Of the destination, which is argument 0, or of the source."""
    assert call.call is not None
    alignment = int(str(call.call.argument_attributes[position].get("align") or 1))
    flags = ("volatile",) if _number(at, call, 3) else ()
    pointer = call.operands[position]
    return at.access(pointer, type, alignment, loads=position == 1, stores=position == 0, offset=offset, flags=flags)


@_handles("memcpy", "memcpy.inline", "memmove", "memset")
def _block_operation(at: Context, call: Instruction, name: str) -> None:
    assert call.call is not None
    destination, source, size = map(at.value, call.operands[:3])
    size = at.resize(size, at.width_of(destination), "G_ZEXT")
    memory = [_block_access(at, call, position, Scalar(8)) for position in range(1 if name == "memset" else 2)]
    may_be_tail_call = [] if name == "memcpy.inline" else [Imm(int(call.call.tail == "tail"))]
    opcode = "G_" + name.upper().replace(".", "_")
    at.emit_into(opcode, (), destination, source, size, *may_be_tail_call, memory=memory)


@_handles("memset.inline")
def _fill_inline(at: Context, call: Instruction, name: str) -> None:
    """G_MEMSET may become a call, which this one promises not to be."""
    destination, byte = map(at.value, call.operands[:2])
    size, offset, word = _number(at, call, 2), 0, at.index_type.bits
    if size > 65_536:
        raise at.unsupported("llvm.memset.inline of more than 65,536 bytes")
    pattern = at.emit("G_MUL", at.resize(byte, word, "G_ZEXT"), ones(word) // 0xFF)
    while offset < size:
        bits = min(word, 8 << (size - offset).bit_length() - 1)
        access = _block_access(at, call, 0, Scalar(bits), offset)
        at.emit_into("G_STORE", (), at.resize(pattern, bits), at.offset_pointer(destination, offset), memory=[access])
        offset += bits // 8


@_handles("load.relative")
def _load_relative(at: Context, call: Instruction, name: str) -> None:
    table, offset = map(at.value, call.operands)
    word = at.index_type.bits
    entry = at.emit("G_PTR_ADD", table, at.resize(offset, word, "G_SEXT"))
    distance = at.emit("G_LOAD", entry, type=Scalar(32), memory=[MemoryOperand(True, False, Scalar(32))])
    at.define(call, "G_PTR_ADD", table, at.resize(distance, word, "G_SEXT"))


@_handles("prefetch")
def _prefetch(at: Context, call: Instruction, name: str) -> None:
    writes, locality, cache = (_number(at, call, position) for position in (1, 2, 3))
    access = at.access(call.operands[0], None, 1, loads=not writes, stores=bool(writes))
    at.emit_into("G_PREFETCH", (), at.value(call.operands[0]), Imm(writes), Imm(locality), Imm(cache), memory=[access])


# The frame and control


@_handles("va_start")
def _start_list(at: Context, call: Instruction, name: str) -> None:
    (address,) = map(at.value, call.operands)
    at.calls.va_start(address)


@_handles("va_copy")
def _copy_list(at: Context, call: Instruction, name: str) -> None:
    destination, source = map(at.value, call.operands)
    at.calls.va_copy(destination, source)


@_handles("frameaddress", "returnaddress")
def _frame_address(at: Context, call: Instruction, name: str) -> None:
    at.define(call, "G_INTRINSIC", Intrinsic(f"llvm.{name}"), Imm(_number(at, call, 0)))


@_handles("trap", "debugtrap", "ubsantrap")
def _trap(at: Context, call: Instruction, name: str) -> None:
    assert call.call is not None
    if "trap-func-name" in call.call.attributes:
        raise at.unsupported("a trap that calls a function (trap-func-name)")
    # Not every target has an instruction that holds the sanitizer's code.
    at.emit_into("G_DEBUGTRAP" if name == "debugtrap" else "G_TRAP", ())


# Debug information


@_handles("dbg.value", "dbg.declare", "dbg.assign", "dbg.label")
def _debug(at: Context, record: Instruction, name: str) -> None:
    """This emits no other instruction, so that `-g` does not change the code."""
    contents = [each.content if isinstance(each, MetadataOperand) else each for each in record.operands]
    location = record.metadata.get("!dbg") if record.call or not contents else contents[-1]
    if len(contents) < (1 if name == "dbg.label" else 3):
        raise at.error("this debug record has too few operands")
    if name == "dbg.label":
        opcode, described = "DBG_LABEL", [_metadata(contents[0])]
    else:
        place = _place(at, contents[0])
        is_address = name == "dbg.declare" and place != Reg(NO_REGISTER)
        opcode = "DBG_VALUE"
        described = [place, Imm(0) if is_address else Reg(NO_REGISTER), *map(_metadata, contents[1:3])]
    operands = [each for each in described if each is not None]
    # MIR can name only nodes that have a number, and expressions.
    if (where := _metadata(location)) is not None and len(operands) == len(described):
        if name == "dbg.declare" and isinstance(slot := operands[0], StackRef) and slot not in at.described:
            # This holds throughout the function, wherever the record stands.
            at.described.add(slot)
            fields = {"variable": operands[2], "expression": operands[3], "location": where}
            at.function.frame.set_fields(slot, {f"debug-info-{key}": f"'{node}'" for key, node in fields.items()})
            return
        at.position.attributes = (("debug-location", where),)
        at.emit_into(opcode, (), *operands)


def _place(at: Context, value: object) -> Operand:
    """Where a variable is. No register says that it is not available from here on."""
    match value:
        case Local(_, name) if name in at.stack_objects:
            return at.stack_objects[name]
        case Local(_, name) if at.is_bound(name) and len(registers := at.values(value)) == 1:
            return Reg(registers[0])
        case nodes.Constant(nodes.IntegerType(bits), int(number)):
            return Imm(signed(number, 64)) if bits <= 64 else TypedInt(bits, signed(number, bits))
        case nodes.Constant(nodes.PointerType(), 0):
            return Imm(0)
    return Reg(NO_REGISTER)


def _metadata(node: object) -> Operand | None:
    if isinstance(node, nodes.Reference):
        return MetadataRef(f"!{node.name}")
    if isinstance(node, nodes.Metadata) and node.kind == "DIExpression":
        words = map(str, node.elements)
        return MetadataNode(node.kind, tuple(("", int(word) if word.isdecimal() else word) for word in words))
    return None
