"""LLVM IR to generic MIR.

Each reachable IR block gets a machine block, in the IR's order. They are filled in reverse post-order, so that only a
PHI can name a value that has no register yet, and PHIs are written last.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from mirtool.analysis.control_flow import DepthFirst
from mirtool.errors import MirError
from mirtool.ir import Block, Function, Operand, Property
from mirtool.llvm_ir import EmbeddedModule, bodies
from mirtool.llvm_ir.layout import DataLayout
from mirtool.transform.base import Log, Pass

from .branches import Branches
from .call_sites import enter_function, translate_call, translate_return, translate_va_arg
from .context import Context
from .intrinsics import translate_intrinsic
from .memory import ACCESSES
from .names import globals_of, is_numbered, spelt
from .odds import Odds
from .operations import OPERATIONS
from .switches import translate_switch, write_jump_tables

_VALUES = {**OPERATIONS, **ACCESSES, "va_arg": translate_va_arg}
_EXCEPTIONS = ("invoke", "landingpad", "resume", "catchswitch", "catchpad", "catchret", "cleanuppad", "cleanupret")


@dataclass(frozen=True)
class Translate(Pass):
    """Turn the LLVM IR of each function with an empty body into generic MIR."""

    name = "translate"
    llc_refusal = "llc's irtranslator would translate each function again; use `mirtool opt`"
    targets = ("aarch64", "riscv")
    writes_bodies = True

    def run(self, function: Function, log: Log) -> None:
        if function.blocks:
            return
        module = function.ir.module
        body = module.body(function.name)
        if body is None:
            raise function.error(f"'{function.name}' has an empty body, and the file has no IR that defines it")
        layout = _layout(module, function.ir.data_layout or _default_layout(function))
        context = Context(function, body, layout)
        try:
            _Translation(context).run()
        except MirError as error:
            raise error if error.line else context.error(error.message) from None
        del context.calls, context.odds  # they refer back to it, which would keep the IR until a late collection
        log.count("function")


def _default_layout(function: Function) -> str:
    """Integers are aligned to their size, up to the stack's alignment."""
    bits = function.machine.pointer_bits(0)
    return f"e-p:{bits}:{bits}-i64:64-i128:128"


@lru_cache(maxsize=1)
def _layout(module: EmbeddedModule, text: str) -> DataLayout:
    return DataLayout(text, module)


class _Translation:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._branches = Branches(context)
        self._phis: list[tuple[Block, list[bodies.Instruction]]] = []

    def run(self) -> None:
        context = self._context
        function, entry = context.function, context.body.blocks[0].name
        context.position.line = context.body.line
        if context.layout.is_big_endian:
            raise context.unsupported("big-endian targets")
        self._refuse_exceptions()
        post_order = DepthFirst([entry], lambda label: context.ir_blocks[label].instructions[-1].labels).postorder
        self._make_blocks(set(post_order))
        context.odds = Odds(context, post_order)
        context.enter(context.blocks[entry])
        enter_function(context)
        for label in reversed(post_order):
            self._translate_block(context.ir_blocks[label])
        for block, phis in self._phis:
            self._write_phis(block, phis)
        write_jump_tables(context)
        context.calls.finish()
        context.erase_bypassed()
        self._fall_through()
        function.set(Property.TRACKS_LIVENESS, True)
        for denied in (Property.NO_PHIS, Property.NO_VIRTUAL_REGISTERS):
            if function.header.flag(denied.value):
                function.set(denied, False)

    def _refuse_exceptions(self) -> None:
        for block in self._context.body.blocks:
            last = block.instructions[-1]
            if last.opcode in _EXCEPTIONS:
                raise MirError(f"translate does not support exceptions ('{last.opcode}')", last.line)
            if last.opcode == "callbr":
                raise MirError("translate does not support inline assembly ('callbr')", last.line)

    def _make_blocks(self, reachable: set[str]) -> None:
        context = self._context
        function, taken = context.function, globals_of(context.module).taken_blocks
        sources = [block for block in context.body.blocks if block.name in reachable]
        for number, source in enumerate(sources):
            name, reference = source.name, f"%ir-block.{context.names[source.name]}"
            is_plain = spelt(name) == name and not is_numbered(name)
            attributes = [] if is_plain else [reference]
            if (function.name, name) in taken:
                attributes.append(f"ir-block-address-taken {reference}")
            block = function.add_block(Block(function, number, name if is_plain else "", tuple(attributes)))
            block.line = source.line
            block.below = (function.indent + function.line_end,) if source is not sources[-1] else ()
            context.blocks[name], context.labels[block] = block, name
        function.cfg_changed()
        for source in sources:
            labels = dict.fromkeys(source.instructions[-1].labels)
            context.blocks[source.name].set_successors(context.blocks[label] for label in labels)
        if function.blocks[0].predecessors:
            raise MirError("the entry block must have no predecessor", sources[0].line)

    def _translate_block(self, source: bodies.Block) -> None:
        context, block = self._context, self._context.blocks[source.name]
        if block is not context.function.blocks[0]:
            context.enter(block)
        self._branches.plan(source)
        phis, deferred = [], self._branches.deferred
        for position, inst in enumerate(source.instructions):
            context.locate(inst)
            opcode = inst.opcode
            if opcode in _VALUES:
                if inst not in deferred:
                    context.bind(inst.name, _VALUES[opcode](context, inst))
            elif inst.call is not None:
                if inst.call.name.startswith("llvm."):
                    translate_intrinsic(context, inst)
                elif translate_call(context, source, position):
                    break
            elif opcode == "phi":
                context.bind(inst.name, [context.new(leaf.type) for leaf in context.leaves(inst.type)])
                phis.append(inst)
            elif opcode in ("br", "indirectbr"):
                self._branches.translate(inst)
            elif opcode == "switch":
                translate_switch(context, inst)
            elif opcode == "ret":
                translate_return(context, inst)
            elif opcode.startswith("#dbg_"):
                translate_intrinsic(context, inst)
            elif opcode != "unreachable":
                raise context.unsupported(f"exceptions ('{opcode}')" if opcode in _EXCEPTIONS else f"'{opcode}'")
        if phis:
            self._phis.append((block, phis))

    def _write_phis(self, block: Block, phis: list[bodies.Instruction]) -> None:
        """A constant is built at the end of the block that it comes from."""
        context, waiting = self._context, []
        ends = [(source, source.first_terminator) for source in block.predecessors]
        for phi in phis:
            context.locate(phi)
            incoming = dict(zip(phi.labels, phi.operands, strict=True))
            written = context.values(bodies.Local(phi.type, phi.name))
            inputs: list[list[str | Operand]] = [[] for _ in written]
            for source, end in ends:
                if context.labels[source] not in incoming:
                    raise context.error(f"this phi has no value for %{spelt(context.labels[source])}")
                context.enter(source, end)
                for pairs, register in zip(inputs, context.values(incoming[context.labels[source]]), strict=True):
                    pairs += register, source.ref
            waiting += [(phi, register, pairs) for register, pairs in zip(written, inputs, strict=True)]
        context.enter(block, block.first)
        for phi, register, pairs in waiting:
            context.locate(phi)
            context.emit_into("G_PHI", [register], *pairs)

    def _fall_through(self) -> None:
        """Erase the jumps to the next block, except where a combiner may want to invert the branch before one."""
        function = self._context.function
        for block in function.blocks:
            last = block.last
            if last is not None and last.opcode == "G_BR" and last.targets[0] is function.block_after(block):
                branch = block.terminators[0]
                if branch is last or self._context.definition(branch.reg(0).name, "G_ICMP", "G_FCMP"):
                    last.erase()
