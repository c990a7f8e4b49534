"""What the embedded IR promises about the pointers and the alias metadata of two memory operands.

A pointer is followed back through `getelementptr` to a root, a constant and a sum of scaled indices. Pointers from
two distinct objects are apart. For those from one root, the indices that they share cancel, and the others are
bounded by the bits that they can have set. A value that a loop computes never cancels: a machine pass may have put two
of its iterations into one block.
"""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Function, Global, MemoryOperand, MetadataRef
from mirtool.ir.memory import IrValue
from mirtool.llvm_ir import bodies, unquoted
from mirtool.llvm_ir.nodes import Constant, IntegerType, Metadata, Node, Reference, Variable

_DEPTH = 12  # definitions that are followed from one value
_TYPE_DEPTH = 64
_LEAST_ADDRESS_BITS = 31  # distances below this cannot wrap in any address space
_BYTE_SIZES = (8, 16, 32, 64)


class _Pointer(NamedTuple):
    root: str  # with its sigil
    offset: int
    indices: tuple[tuple[bodies.Local, int], ...] = ()  # each with its scale


class IrPointers:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._module = function.ir.module
        self._ones: dict[str, int] = {}

    # Pointers

    def are_apart(self, one: MemoryOperand, other: MemoryOperand, size: int | None, other_size: int | None) -> bool:
        first, second = self._pointer(one), self._pointer(other)
        if first is None or second is None:
            return False
        if first.root != second.root:
            kinds = {self._kind(first.root), self._kind(second.root)}
            return "" not in kinds and kinds != {"parameter"} and kinds != {"parameter", "global"}
        if size is None or other_size is None or first.root[1:] in self._in_loops:
            return False
        scales: Counter[tuple[bodies.Local, int]] = Counter()
        for sign, pointer in ((-1, first), (1, second)):
            for index, scale in pointer.indices:
                scales[index, sign if index.name in self._in_loops else 0] += sign * scale
        least = most = second.offset - first.offset
        for (index, _), scale in scales.items():
            if scale:
                largest = self._possible_ones(index)
                if largest >> (_width(index) - 1):  # it may be negative
                    return False
                least, most = least + min(scale * largest, 0), most + max(scale * largest, 0)
        return (least >= size or most <= -other_size) and not max(-least, most) >> _LEAST_ADDRESS_BITS

    def _pointer(self, access: MemoryOperand) -> _Pointer | None:
        source = access.source
        if isinstance(source, Global):
            return _Pointer(f"@{unquoted(source.name)}", source.offset + access.offset)
        if not isinstance(source, IrValue) or not source.label.startswith("%ir.") or self._body is None:
            return None
        found = _Pointer("%" + unquoted(source.label.removeprefix("%ir.")), access.offset)
        for _ in range(_DEPTH):
            inst = self._definitions.get(found.root[1:]) if found.root[0] == "%" else None
            if inst is None or inst.opcode != "getelementptr" or (root := _name_of(inst.operands[0])) is None:
                break
            step = self._step(inst)
            if step is None:
                break
            found = _Pointer(root, found.offset + step.offset, found.indices + step.indices)
        return found

    def _step(self, inst: bodies.Instruction) -> _Pointer | None:
        """What a `getelementptr` adds, if it steps through an array of integers."""
        if len(inst.operands) != 2 or not isinstance(inst.source, IntegerType) or inst.source.bits not in _BYTE_SIZES:
            return None
        index, scale = inst.operands[1], inst.source.bits // 8
        if not isinstance(index.type, IntegerType):
            return None
        if isinstance(index, bodies.Local):
            return _Pointer("", 0, ((index, scale),))
        if (number := _number(index)) is None:
            return None
        sign = 1 << (index.type.bits - 1)
        return _Pointer("", (((number & (2 * sign - 1)) ^ sign) - sign) * scale)

    def _kind(self, root: str) -> str:
        """That of an object that no other root points into, or "parameter", or "" for any other pointer."""
        name = root[1:]
        if root[0] == "@":
            # Declarations may be two names of one object, as those of dynamic LDS are.
            words = self._module.leading_words(name)
            is_variable = isinstance(self._module.entity("@", name), Variable)
            is_own = is_variable and " alias " not in (self._module.source("@", name) or "").partition("\n")[0]
            return "global" if is_own and not words & {"external", "extern_weak", "weak", "linkonce"} else ""
        if name in self._definitions:
            return "local" if self._definitions[name].opcode == "alloca" else ""
        assert self._body is not None
        for value, parameter in zip(self._body.parameters, self._body.signature.parameters, strict=False):
            if value.name == name:
                return "local" if "noalias" in parameter.attributes else "parameter"
        return ""

    def _possible_ones(self, value: bodies.Value | bodies.MetadataOperand, depth: int = 0) -> int:
        """The bits of an integer that can be set."""
        every = (1 << _width(value)) - 1
        if not isinstance(value, bodies.Local):
            number = _number(value)
            return every if number is None else number & every
        if value.name not in self._ones:
            inst = self._definitions.get(value.name)
            is_followed = inst is not None and depth < _DEPTH and isinstance(value.type, IntegerType)
            self._ones[value.name] = self._computed_ones(inst, depth + 1) & every if inst and is_followed else every
        return self._ones[value.name]

    def _computed_ones(self, inst: bodies.Instruction, depth: int) -> int:
        opcode = inst.opcode
        if opcode not in ("and", "or", "xor", "add", "mul", "select", "shl", "lshr", "zext", "trunc"):
            return -1
        ones = [self._possible_ones(operand, depth) for operand in inst.operands]
        if opcode in ("zext", "trunc"):
            return ones[0]
        if opcode in ("shl", "lshr"):
            count = _number(inst.operands[1])
            if count is None or not 0 <= count < _width(inst.operands[0]):
                return -1
            return ones[0] << count if opcode == "shl" else ones[0] >> count
        if opcode == "mul":
            return (1 << (ones[0] * ones[1]).bit_length()) - 1
        if opcode == "add" and ones[0] & ones[1]:
            return (1 << sum(ones).bit_length()) - 1
        return ones[0] & ones[1] if opcode == "and" else ones[-2] | ones[-1]

    @cached_property
    def _body(self) -> bodies.Body | None:
        try:
            return self._module.body(self._function.name)
        except MirError:
            return None  # IR that cannot be read promises nothing

    @cached_property
    def _definitions(self) -> dict[str, bodies.Instruction]:
        blocks = self._body.blocks if self._body else []
        return {inst.name: inst for block in blocks for inst in block.instructions if inst.name}

    @cached_property
    def _in_loops(self) -> set[str]:
        """Every block of a cycle lies, in the text, between the two ends of one of its edges that lead back."""
        blocks = self._body.blocks if self._body else []
        places = {block.name: place for place, block in enumerate(blocks)}
        found: set[str] = set()
        top = len(blocks)
        for place in reversed(range(len(blocks))):
            last = blocks[place].instructions[-1]
            if last.opcode not in ("br", "switch", "indirectbr", "ret", "unreachable"):
                top = 0  # its labels are not read
            top = min([top, *(places[label] for label in last.labels if places[label] <= place)])
            if top <= place:
                found.update(inst.name for inst in blocks[place].instructions)
        return found

    # Metadata

    def metadata_separates(self, one: MemoryOperand, other: MemoryOperand) -> bool:
        first, second = (
            {kind: self._elements(node) for kind, node in access.metadata if kind in ("alias.scope", "noalias", "tbaa")}
            for access in (one, other)
        )
        return (
            self._excludes(first.get("noalias", ()), second.get("alias.scope", ()))
            or self._excludes(second.get("noalias", ()), first.get("alias.scope", ()))
            or self._types_differ(first.get("tbaa", ()), second.get("tbaa", ()))
        )

    def _elements(self, node: object) -> tuple[object, ...]:
        if isinstance(node, MetadataRef):
            node = Reference("!", node.label.removeprefix("!"))
        found = self._module.resolved(node) if isinstance(node, Node) else None
        return found.elements if isinstance(found, Metadata) else ()

    def _excludes(self, excluded: tuple[object, ...], scopes: tuple[object, ...]) -> bool:
        """Whether, in some domain, all of the scopes are excluded."""
        domains: dict[object, list[object]] = {}
        for scope in scopes:
            elements = self._elements(scope)
            if len(elements) < 2:
                return False
            domains.setdefault(elements[1], []).append(scope)
        return any(all(scope in excluded for scope in members) for members in domains.values())

    def _types_differ(self, tag: tuple[object, ...], other: tuple[object, ...]) -> bool:
        """Whether two access tags are of one tree, and neither lies on the other's path to its root."""
        first, second = self._path(tag), self._path(other)
        return bool(first and second) and first[-1] == second[-1] and first[0] not in second and second[0] not in first

    def _path(self, tag: tuple[object, ...]) -> list[tuple[object, int]]:
        """Types with offsets: from the base type through its fields to a scalar, and up. Empty for other formats."""
        if len(tag) < 3 or (offset := _number(tag[2])) is None:
            return []
        path = [(tag[0], offset)]
        for _ in range(_TYPE_DEPTH):
            name, *rest = self._elements(path[-1][0]) or (None,)
            if not isinstance(name, str):
                break
            if not rest:
                return path
            starts = [_number(start) for start in rest[1::2]] or [0]
            fields = [(start, at) for at, start in enumerate(starts) if start is not None and start <= offset]
            if not fields:
                break
            start, at = max(fields)
            offset -= start
            path.append((rest[2 * at], offset))
        return []


def _name_of(value: bodies.Value | bodies.MetadataOperand) -> str | None:
    if isinstance(value, bodies.Local):
        return f"%{value.name}"
    return f"@{value.value.name}" if isinstance(value, Constant) and isinstance(value.value, Reference) else None


def _number(value: object) -> int | None:
    return value.value if isinstance(value, Constant) and isinstance(value.value, int) else None


def _width(value: bodies.Value | bodies.MetadataOperand) -> int:
    return value.type.bits if isinstance(value.type, IntegerType) else 64
