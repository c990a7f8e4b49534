"""What is known of a callee without running it: the bits that it receives, and the library's routines."""

from __future__ import annotations

import re
from functools import cached_property

from mirtool import ir
from mirtool.ir import Function, Reg
from mirtool.llvm_ir import unquoted
from mirtool.llvm_ir.nodes import IntegerType, PointerType
from mirtool.semantics.abi import abi_of

from . import promises

BLOCK_ROUTINES = ("memcpy", "memmove", "memset")

_PURE_ROUTINE = re.compile(
    r"__(u?div|u?mod|add|sub|mul|neg|ash[lr]|lshr|eq|ne|[lg][te]|unord|popcount|clz|ctz|powi)[sdt][if][23]"
    r"|__(extend|trunc|fix(uns)?|float(un)?)([hbsdt][if]){2}2?"
    r"|(fmin|fmax|fma|floor|ceil|trunc|round|roundeven|rint|nearbyint|copysign)f?"
)


class Callee:
    """`name` is None for one that has only an address."""

    def __init__(self, caller: Function, name: str | None) -> None:
        self._caller, self.name = caller, name
        self.spelling = str(ir.Global(name if re.fullmatch(r"[\w.$-]+", name) else f'"{name}"')) if name else ""
        self._signature = caller.ir.module.signature(name) if name else None
        self.convention = abi_of(caller).convention(caller, "", False)
        self.effects = promises.callee_effects(caller, name) if name else promises.Effects()
        self.result = promises.result_promise(caller, name) if name else None
        self._parameters = promises.argument_promises(caller, name) if name else []

    @cached_property
    def is_library(self) -> bool:
        """Whether llc makes calls of it by itself, and so knows what it computes."""
        return self.name in self._caller.analysis(_external_symbols)

    @cached_property
    def is_pure(self) -> bool:
        """Other conventions pass wide values through memory."""
        passes_values = self.convention and self.convention.word == 64 and not self.convention.shares_positions
        is_strict = "strictfp" in self._caller.ir.attributes
        return bool(self.is_library and passes_values and not is_strict and _PURE_ROUTINE.fullmatch(self.name or ""))

    @cached_property
    def moves_block(self) -> bool:
        is_own = self._signature is not None and (self._signature.is_definition or not self.is_library)
        return self.name in BLOCK_ROUTINES and not is_own

    @cached_property
    def has_only_registers(self) -> bool:
        """Whether it is certain to take no argument on the stack."""
        signature = self._signature
        if signature is None or signature.is_variadic:
            return False
        is_plain = all(isinstance(each.type, IntegerType | PointerType) for each in signature.parameters)
        return is_plain and len(self._parameters) == len(signature.parameters)

    def received(self, reg: Reg) -> tuple[str, int] | None:
        """The whole register, and how many of its bits the signature gives a meaning."""
        overlap = self._caller.machine.registers.overlap
        for promise in self._parameters if reg.is_physical else ():
            if len(promise.registers) == 1 and overlap(reg.name, promise.registers[0]):
                return promise.registers[0], promise.meaningful_bits
        return None


def callee_named(caller: Function, name: str | None) -> Callee:
    known = caller.analysis(_callees)
    if name not in known:
        known[name] = Callee(caller, name)
    return known[name]


def _callees(function: Function) -> dict[str | None, Callee]:
    return {}


def _external_symbols(function: Function) -> set[str]:
    operands = (ir.without_target_flags(each) for inst in function.instructions() for each in inst.operands)
    return {unquoted(each.name) for each in operands if isinstance(each, ir.ExternalSymbol)}
