"""Calls to library routines: their C types are worked out, and the target's convention does the rest."""

from __future__ import annotations

from mirtool.ir import Block, ExternalSymbol, Function, Instruction, Pointer, without_target_flags
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.layout import DataLayout
from mirtool.semantics.abi import abi_of
from mirtool.transform.calls import CallLowering, CallSite, Passed
from mirtool.transform.rewrite import Replacement

from .site import Call, Kind, StepSite

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double", 128: "fp128"}


def emit_call(at: StepSite, call: Call) -> Replacement:
    """The result's register, or `()`."""
    lowering = CallLowering(at, DataLayout(at.function.ir.data_layout, at.function.ir.module))

    def passed(register: str, kind: Kind, is_result: bool = False) -> Passed:
        type, width = at.type_of(register), at.width_of(register)
        if isinstance(type, Pointer):
            return Passed(nodes.PointerType(type.address_space), [register])
        if kind is Kind.FLOAT:
            return Passed(nodes.SimpleType(_FLOAT_NAMES[width]), [register])
        if width == 32 and lowering.convention().signs_ints:
            return Passed(nodes.IntegerType(width), [register], {"signext": ""})
        extension = {} if is_result else {"signext" if kind is Kind.SIGNED else "zeroext": ""}
        return Passed(nodes.IntegerType(width), [register], extension)

    result = passed(at.new(call.result.type), call.result.kind, is_result=True) if call.result else None
    lowering.call(CallSite(ExternalSymbol(call.name), [passed(*argument) for argument in call.arguments], result))
    return result.registers[0] if result else ()


def record_calls(function: Function) -> None:
    """Once for the whole function, because editing the header takes time in proportion to its length."""
    if any(map(_calls_library, function.blocks)):
        function.frame.set_info("adjustsStack", "true")
        function.frame.set_info("hasCalls", "true")


def require_free_registers(function: Function) -> None:
    """A library call destroys the argument registers, so none may hold a value across it.

    The IR translator's output never has one, since it copies them right beside its calls and returns.
    """
    table = function.machine.registers
    for block in function.blocks:
        if not _calls_library(block):
            continue
        following = [successor for successor in block.successors if not successor.is_landing_pad]
        live = {entry.register for successor in following for entry in successor.liveins}
        for inst in reversed(block):
            for written in inst.defs:
                if written.is_physical:
                    live = {name for name in live if not table.overlap(name, written.name)}
            if _is_library_call(inst):
                preserved = abi_of(function).full_convention(function, "").preserved
                lost = [name for name in live if not (table.is_reserved(name) or table.mask_preserves(preserved, name))]
                if lost:
                    raise inst.error(f"cannot call a library routine here: it would destroy {min(lost)}")
            live.update(use.name for use in inst.uses if use.is_physical and use.reads)


def _calls_library(block: Block) -> bool:
    return any(_is_library_call(inst) for inst in block if inst.info.is_call)


def _is_library_call(inst: Instruction) -> bool:
    return (
        inst.info.is_call
        and not inst.info.is_return
        and any(isinstance(without_target_flags(callee), ExternalSymbol) for callee in inst.operands[:1])
    )
