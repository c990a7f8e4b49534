"""The state of one function's translation: which registers hold each value, and where code goes.

Blocks are translated in an order in which a definition comes before its uses, so a value is simply bound to registers
that exist, and a cast that changes nothing costs no copy. Every machine block remembers the IR block that it came from.
That is all that PHIs need, however many blocks a switch has become.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from mirtool import ir
from mirtool.errors import MirError
from mirtool.ir import Block, Builder, Function, MemoryOperand, Operand, Scalar, TypedInt, definition_of, use_of
from mirtool.ir.block import CERTAIN
from mirtool.ir.operands import MetadataRef, StackRef
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.bodies import Body, Instruction, Local, MetadataOperand, Value
from mirtool.llvm_ir.layout import DataLayout
from mirtool.llvm_ir.spelling import FLOAT_BITS
from mirtool.transform.calls import CallLowering
from mirtool.transform.emitter import Emitter

from .constants import build_constant
from .memory import memory_operand
from .names import LocalNames
from .odds import Odds

MAX_LEAVES = 65_536
_COSTLY = ("G_FCONSTANT", "G_GLOBAL_VALUE")
_IMMEDIATES = range(-2048, 2048)  # what an addition takes on every target
_ASSERTIONS = {"G_SEXT": "G_ASSERT_SEXT", "G_ZEXT": "G_ASSERT_ZEXT"}

_FLAGS = {
    **{flag: (flag,) for flag in ("nuw", "nsw", "exact", "nneg", "disjoint", "samesign")},
    **{flag: (flag,) for flag in ("nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc")},
    "fast": ("nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"),
}
_FLAG_ORDER = (*_FLAGS["fast"], "nuw", "nsw", "exact", "nneg", "disjoint", "samesign")


@cache
def _spelt_flags(words: frozenset[str]) -> tuple[str, ...]:
    present = {flag for word in words for flag in _FLAGS.get(word, ())}
    return tuple(flag for flag in _FLAG_ORDER if flag in present)


class Leaf(NamedTuple):
    """A scalar or a vector within a value. Each has a register."""

    type: ir.Type
    source: nodes.Type
    offset: int  # in bytes, where the value is in memory


class _LocatedBuilder(Builder):
    """Gives all that it builds the place of the IR instruction that is being translated."""

    def __init__(self, context: Context, block: Block, before: ir.Instruction | None) -> None:
        super().__init__(block, before)
        self._origin = context.position


class Context(Emitter):
    """`emit` and its kin add to the end of `block`. A `MirError` with no line is given that of the instruction."""

    odds: Odds

    def __init__(self, function: Function, body: Body, layout: DataLayout) -> None:
        super().__init__(function)
        self.body = body
        self.module = function.ir.module
        self.layout = layout
        self.index_type = Scalar(function.machine.pointer_bits(0))
        self.position = ir.Instruction("COPY", (), ir.describe(function.machine, "COPY", ()))  # a line and a location
        self.prologue_end: ir.Instruction | None = None  # the last instruction that receives the parameters
        self.blocks: dict[str, Block] = {}  # where each reachable IR block starts
        self.labels: dict[Block, str] = {}  # the IR block that each machine block is a part of
        self.stack_objects: dict[str, StackRef] = {}  # of static allocas; only a named one is tied to its alloca
        self.jump_tables: list[Sequence[Block]] = []  # the new ones
        self.first_table = (function.header.raw("jumpTable") or "").count("- id:")
        self.described: set[StackRef] = set()  # those that a debug variable is tied to
        self.definitions = {inst.name: inst for block in body.blocks for inst in block.instructions if inst.name}
        self.ir_blocks = {block.name: block for block in body.blocks}
        self.calls = CallLowering(self, layout)
        self.names = LocalNames(body)
        self._offsets: dict[nodes.StructType, list[int]] = {}
        self._bound: dict[str, Sequence[str]] = {}
        self._leaves: dict[nodes.Type, tuple[Leaf, ...]] = {}
        self._constants: dict[object, str] = {}
        self._numbers: dict[tuple[int, ir.Type, Block], str] = {}
        self._bypassed: dict[ir.Instruction, None] = {}  # by an extension, which may have been their only reader

    # Places

    def enter(self, block: Block, before: ir.Instruction | None = None) -> None:
        """Go on in another block."""
        self.block = block
        self.start(_LocatedBuilder(self, block, before))

    def locate(self, inst: Instruction) -> None:
        self.position.line = inst.line
        location = inst.metadata.get("!dbg")
        self.position.attributes = ()
        if isinstance(location, nodes.Reference):
            self.position.attributes = (("debug-location", MetadataRef(f"!{location.name}")),)

    def error(self, message: str) -> MirError:
        return MirError(message, self.position.line)

    def unsupported(self, construct: str) -> MirError:
        return self.error(f"translate does not support {construct}")

    def new_block(self, after: Block | None = None) -> Block:
        """One more block for the current IR block, laid out after `after` or the current one. It is not entered."""
        block = self.function.new_block(after or self.block)
        self.labels[block] = self.labels[self.block]
        return block

    def link(self, edges: Iterable[tuple[Block, int]]) -> None:
        """Give the current block its successors, each with a weight. One that is named twice gets the sum."""
        weights: dict[Block, int] = {}
        for target, weight in edges:
            weights[target] = weights.get(target, 0) + weight
        total = sum(weights.values())
        shares = [(weight * CERTAIN + total // 2) // total if total else None for weight in weights.values()]
        self.block.set_successors(weights, shares)

    def jump(self, target: Block) -> None:
        """End the block. Jumps to the next block are removed at the end, when the layout is known."""
        self.emit_into("G_BR", (), target.ref)
        self.link([(target, 1)])

    def branch(self, condition: str, if_set: Block, if_clear: Block, weights: Sequence[int] = (1, 1)) -> None:
        if if_set is not if_clear:
            self.emit_into("G_BRCOND", (), condition, if_set.ref)
        self.emit_into("G_BR", (), if_clear.ref)
        self.link([(if_set, weights[0]), (if_clear, weights[1])])

    def weights(self, inst: Instruction) -> Sequence[int]:
        """One for each of a terminator's labels: from `!prof`, or else estimated."""
        return self.odds.weights(self.labels[self.block], inst)

    # Types

    def leaves(self, type: nodes.Type) -> tuple[Leaf, ...]:
        found = self._leaves.get(type)
        if found is None:
            found = self._leaves[type] = self._split(self.layout.resolved(type))
        return found

    def type_for(self, type: nodes.Type) -> ir.Type:
        """Of a scalar or a vector. A vector of one element is that element."""
        leaves = self.leaves(type)
        if len(leaves) != 1:
            raise self.error("expected a scalar or a vector")
        return leaves[0].type

    def size_of(self, type: nodes.Type) -> int:
        """In bytes, with its padding."""
        if isinstance(type, nodes.VectorType) and type.is_scalable:
            raise self.unsupported("scalable vectors")
        return self.layout.size(type)

    def offsets(self, struct: nodes.StructType) -> list[int]:
        if struct not in self._offsets:
            self._offsets[struct] = self.layout.offsets(struct)
        return self._offsets[struct]

    def _split(self, type: nodes.Type) -> tuple[Leaf, ...]:
        match type:
            case nodes.IntegerType(bits):
                return (Leaf(Scalar(bits), type, 0),)
            case nodes.PointerType(space):
                return (Leaf(ir.Pointer(space), type, 0),)
            case nodes.SimpleType("void"):
                return ()
            case nodes.SimpleType(name):
                # A register's type would not tell these from the IEEE format of the same width.
                if name not in FLOAT_BITS or name in ("bfloat", "ppc_fp128", "x86_fp80"):
                    raise self.unsupported(f"the type {name}")
                return (Leaf(Scalar(FLOAT_BITS[name]), type, 0),)
            case nodes.VectorType(count, element, is_scalable):
                if is_scalable:
                    raise self.unsupported("scalable vectors")
                self._limit(count)
                scalar = ir.element_of(self.type_for(element))
                return (Leaf(ir.Vector(count, scalar) if count > 1 else scalar, type, 0),)
            case nodes.ArrayType(count, element):
                self._limit(count * max(1, len(self.leaves(element))))
                step = self.layout.size(element)
                return self._side_by_side((element, index * step) for index in range(count))
            case nodes.StructType(members):
                if any(isinstance(member, nodes.VectorType) and member.is_scalable for member in members):
                    raise self.unsupported("scalable vectors")
                offsets = self.layout.offsets(type)
                self._limit(sum(len(self.leaves(member)) for member in members))
                return self._side_by_side(zip(members, offsets, strict=False))
        raise self.unsupported("a value of this type")

    def _side_by_side(self, members: Iterable[tuple[nodes.Type, int]]) -> tuple[Leaf, ...]:
        return tuple(leaf._replace(offset=at + leaf.offset) for member, at in members for leaf in self.leaves(member))

    def _limit(self, count: int) -> None:
        if count > MAX_LEAVES:
            raise self.unsupported(f"a value of more than {MAX_LEAVES:,} elements")

    # Values

    def values(self, value: Value | MetadataOperand) -> Sequence[str]:
        """A register for each leaf. This may emit code, so ask before the block's first branch."""
        if type(value) is Local:
            if value.name in self.stack_objects:
                return [self.shared("G_FRAME_INDEX", self.type_for(value.type), self.stack_objects[value.name])]
            if value.name not in self._bound:
                raise self.error(f"%{value.name} is used where its definition does not dominate")
            return self._bound[value.name]
        if not isinstance(value, nodes.Constant):
            raise self.error("expected a value, not metadata")
        return build_constant(self, value)

    def value(self, value: Value | MetadataOperand) -> str:
        """The register of a scalar or a vector."""
        registers = self.values(value)
        if len(registers) != 1:
            raise self.error("expected a scalar or a vector")
        return registers[0]

    def bind(self, name: str, registers: Sequence[str]) -> None:
        """Say which registers hold a parameter or an instruction's result."""
        self._bound[name] = registers

    def is_bound(self, name: str) -> bool:
        return name in self._bound

    def define(
        self,
        inst: Instruction,
        opcode: str,
        *sources: str | Operand,
        flags: Iterable[str] | None = None,
        memory: Iterable[MemoryOperand] = (),
    ) -> Sequence[str]:
        """Emit one instruction that gives all of `inst`'s result, by default with its flags, and bind that."""
        written = [self.new(leaf.type) for leaf in self.leaves(inst.type)]
        self.emit_into(opcode, written, *sources, flags=self.flags(inst) if flags is None else flags, memory=memory)
        self._bound[inst.name] = written
        return written

    def flags(self, inst: Instruction) -> tuple[str, ...]:
        """Its wrap and fast-math flags, as MIR spells them."""
        return _spelt_flags(inst.flags)

    def shared(self, opcode: str, type: ir.Type, *sources: str | Operand, is_unique: bool = False) -> str:
        """A constant or an address, made once in each block.

        A unique or costly one is made once in all, and moves to the entry if a second block uses it.
        """
        is_unique = is_unique or opcode in _COSTLY
        key = opcode, type, sources, None if is_unique else self.block
        register = self._constants.get(key)
        if register is None:
            register = self._constants[key] = self.new(type)
            # What several lines share belongs to none of them, or a debugger would jump about.
            self.emit_into(opcode, [register], *sources).attributes = ()
        elif is_unique:
            [inst], entry = self.registers.defs(register), self.function.blocks[0]
            if inst.block is not self.block and inst.block is not entry:
                inst.block.remove(inst)
                entry.insert(inst, self.prologue_end.next if self.prologue_end else entry.first)
        return register

    def make_constant(self, value: int, type: ir.Type) -> str:
        key = value, type, self.block
        if key not in self._numbers:
            self._numbers[key] = super().make_constant(value, type)
        return self._numbers[key]

    def address_constant(self, value: int, type: ir.Type) -> str:
        """An offset or a shift amount. A small one ends up within its readers, so a long life costs no register."""
        if isinstance(type, Scalar) and type.bits >= 32 and value in _IMMEDIATES:
            return self.shared("G_CONSTANT", type, TypedInt(type.bits, value), is_unique=True)
        return self.make_constant(value, type)

    def scalar_constant(self, value: TypedInt, type: ir.Type) -> str:
        return self.shared("G_CONSTANT", type, value)

    def splat(self, register: str, type: ir.Type) -> str:
        """The register in every element, if `type` is a vector and the register is none."""
        if not isinstance(type, ir.Vector) or isinstance(self.type_of(register), ir.Vector):
            return register
        return self.shared("G_BUILD_VECTOR", type, *[register] * type.count)

    def resize(self, register: str, bits: int, extension: str = "G_ANYEXT") -> str:
        return self.already_extended(register, bits, extension) or super().resize(register, bits, extension)

    def already_extended(self, register: str, bits: int, extension: str) -> str | None:
        """A wider constant, or the register in which a parameter or a call's result arrived with that extension."""
        inst = self.registers.definition(register)
        if inst is None or extension not in _ASSERTIONS or inst.opcode not in ("G_CONSTANT", "G_TRUNC"):
            return None
        narrow, source = self.type_of(register), inst.operands[1]
        if not isinstance(narrow, Scalar) or narrow.bits >= bits:
            return None
        if isinstance(source, TypedInt):
            value = source.value if extension == "G_SEXT" else source.value % (1 << narrow.bits)
            wide = self.make_constant(value, Scalar(bits))
        else:
            wide = inst.reg(1).name
            promise = self.match(wide, _ASSERTIONS[extension])
            if not promise or promise[1].value > narrow.bits or self.type_of(wide) != Scalar(bits):
                return None
        self._bypassed[inst] = None
        return wide

    def erase_bypassed(self) -> None:
        """Last of all."""
        for inst in self._bypassed:
            name = inst.reg(0).name
            if not (self.registers.uses(name) or self.registers.debug_uses(name)):
                inst.erase()

    def emit_into(
        self,
        opcode: str,
        written: Sequence[str],
        *sources: str | Operand,
        flags: Iterable[str] = (),
        memory: Iterable[MemoryOperand] = (),
        dead: Collection[str] = (),
    ) -> ir.Instruction:
        operands = map(definition_of, written)
        read = [use_of(source) if isinstance(source, str) else source for source in sources]
        return self.builder.emit(opcode, *operands, *read, flags=flags, memory=memory, dead=dead)

    # Memory

    def access(
        self,
        pointer: Value | MetadataOperand,
        type: ir.Type | None,
        alignment: int,
        *,
        loads: bool = False,
        stores: bool = False,
        offset: int = 0,
        flags: Sequence[str] = (),
    ) -> MemoryOperand:
        """A memory operand. `alignment` is that of `pointer`, which the access is `offset` bytes after."""
        return memory_operand(self, pointer, type, alignment, loads, stores, offset, tuple(flags))
