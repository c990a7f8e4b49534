"""Parses one instruction of a body. Each public method of `_Builder` is named after a rule.

The text may have holes where names and numbers were cut out, so the result is a template: see `body_reader`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, v_args

from mirtool.errors import MirError
from mirtool.grammars import load_parser

from .bodies import VOID, Call, InlineAssembly, Instruction, MetadataOperand
from .module import CONVENTION, EmbeddedModule, convention_name
from .nodes import (
    ArrayType,
    Attributes,
    Constant,
    FunctionType,
    IntegerType,
    Metadata,
    PointerType,
    Reference,
    SimpleType,
    StructType,
    Type,
    VectorType,
)
from .parser import EntityBuilder, typed_constant
from .spelling import FLOAT_BITS, unquoted

HOLE = "\0"

_SLOTS = ("LOCAL", "GLOBAL", "LOCAL_HOLE", "GLOBAL_HOLE", "INTEGER_HOLE")
_BIT = IntegerType(1)
_FAST_MATH = frozenset({"fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"})
_FLAGS = _FAST_MATH | {"nuw", "nsw", "exact", "disjoint", "nneg", "samesign", "inbounds", "nusw"}
_FLAGS |= {"volatile", "atomic", "weak", "inalloca", "swifterror"}
_PREDICATES = {
    "icmp": "eq|ne|[us][gl][te]",
    "fcmp": "false|true|ord|uno|[ou](?:eq|ne|[gl][te])",
    "atomicrmw": r"xchg|f?add|f?sub|n?and|x?or|[uf]?(max|min)|f(max|min)imum\w*|u(inc|dec)_wrap|usub_(cond|sat)",
}
_OPERAND_COUNTS = {"fneg": 1, "freeze": 1, "extractvalue": 1, "extractelement": 2, "insertvalue": 2, "atomicrmw": 2}


class Slot(NamedTuple):
    """A value, a label or a metadata node that each line names for itself."""

    sigil: str  # "" for an integer
    key: int | str  # the index of a hole, or a name that was not cut out
    type: Type = VOID


@dataclass(slots=True)
class Template:
    """An `Instruction` whose operands, labels and attachments may be `Slot`s, also within a `MetadataOperand`."""

    instruction: Instruction
    result: Slot | None
    holes: int  # how many its slots take
    type_columns: list[int] = field(default_factory=list)  # where named types stand, from 0


def parse_statement(text: str, module: EmbeddedModule) -> Template:
    """Raises Lark's `UnexpectedInput`, or a `MirError` without a place."""
    parser, builder = _parser()
    builder.module, builder.holes, builder.type_columns = module, 0, []
    try:
        template: Any = parser.parse(text)
    except ValueError as error:
        raise MirError(f"'{str(error)[:60]}' is no constant of the type before it") from None
    assert isinstance(template, Template)
    return template


@cache
def _parser() -> tuple[Lark, _Builder]:
    builder = _Builder()
    return load_parser("llvm_ir.lark", ".statement", start="statement", transformer=builder), builder


def _with_words(inst: Instruction, words: tuple[str, ...]) -> Instruction:
    """Of the words after an opcode, the last may be a predicate. The others are flags."""
    if inst.opcode in _PREDICATES:
        if not words or not re.fullmatch(_PREDICATES[inst.opcode], words[-1]):
            raise MirError(f"'{inst.opcode}' needs a known predicate or operation before its type")
        inst.predicate, words = words[-1], words[:-1]
    if unknown := next((word for word in words if word not in _FLAGS), None):
        raise MirError(f"'{unknown}' is neither a type nor a flag of '{inst.opcode}'")
    inst.flags = frozenset(words)
    return inst


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise MirError(problem)


def _counted(opcode: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    count = _OPERAND_COUNTS.get(opcode, 3)
    _require(len(operands) == count, f"'{opcode}' takes {count} operand{'s' * (count > 1)}")
    return operands


def _element(type: Type) -> Type:
    return type.element if isinstance(type, VectorType) else type


def _lanes(type: Type) -> int:
    return type.count if isinstance(type, VectorType) else 0


def _like(shape: Type, element: Type) -> Type:
    return replace(shape, element=element) if isinstance(shape, VectorType) else element


def _kind(type: Type) -> tuple[str, int]:
    """Integer, float or pointer by its initial, and the bits, of a scalar or of a vector's elements."""
    match _element(type):
        case IntegerType(bits):
            return "i", bits
        case SimpleType(name) if name in FLOAT_BITS:
            return "f", FLOAT_BITS[name]
        case PointerType():
            return "p", 0
    return "", 0


# The kinds of a cast's source and result, and what their bits must satisfy.
_CASTS: dict[str, tuple[str, Callable[[int, int], bool] | None]] = {
    "trunc": ("ii", int.__gt__),
    "zext": ("ii", int.__lt__),
    "sext": ("ii", int.__lt__),
    "fptrunc": ("ff", int.__gt__),
    "fpext": ("ff", int.__lt__),
    "fptoui": ("fi", None),
    "fptosi": ("fi", None),
    "uitofp": ("if", None),
    "sitofp": ("if", None),
    "ptrtoint": ("pi", None),
    "ptrtoaddr": ("pi", None),
    "inttoptr": ("ip", None),
    "addrspacecast": ("pp", None),
}


def _is_valid_cast(opcode: str, source: Type, result: Type) -> bool:
    (old, old_bits), (new, new_bits) = _kind(source), _kind(result)
    if opcode == "bitcast":
        return bool(old and new) and old_bits * (_lanes(source) or 1) == new_bits * (_lanes(result) or 1)
    kinds, fits = _CASTS[opcode]
    return old + new == kinds and _lanes(source) == _lanes(result) and (fits is None or fits(old_bits, new_bits))


def _address(value: Any) -> Any:
    _require(isinstance(value.type, PointerType), "an address must be a pointer")
    return value


@v_args(inline=True)
class _Builder(EntityBuilder):
    module: EmbeddedModule
    holes: int
    type_columns: list[int]

    def _slot(self, token: str, type: Type = VOID) -> Slot:
        sigil, is_hole, index = token.partition(HOLE)
        if not is_hole or len(sigil) > 1:
            return Slot(token[0], unquoted(token[1:]), type)
        self.holes += 1
        return Slot(sigil, int(index), type)

    def _metadata(self, content: Any) -> Any:
        if not isinstance(content, Token):
            return content
        return self._slot(content) if HOLE in content else Reference("!", content[1:])

    def named_type(self, name: Token) -> Reference:
        self.type_columns.append(name.start_pos or 0)
        return Reference("%", unquoted(name[1:]))

    def statement(self, name: Token | None, inst: Instruction, attachments: dict[str, Any]) -> Template:
        _require(name is None or inst.type != VOID, f"this '{inst.opcode}' has no result to name")
        inst.metadata = attachments
        result = self._slot(name) if name else None
        return Template(inst, result, self.holes, self.type_columns)

    def attachments(self, *pairs: tuple[str, Any]) -> dict[str, Any]:
        return dict(pairs)

    def attachment(self, kind: Token, node: Any) -> tuple[str, Any]:
        return str(kind), self._metadata(node)

    # Operands

    def typed(self, type: Type, value: Any) -> Slot | Constant:
        if isinstance(value, Token) and value.type in _SLOTS:
            _require(value[0] != HOLE or isinstance(type, IntegerType), "a number needs an integer type")
            return self._slot(value, type)
        return typed_constant(type, value)

    def nested(self, type: Type, value: Any) -> Constant:
        is_slot = isinstance(value, Token) and value.type in _SLOTS and value.type != "GLOBAL"
        _require(not is_slot, "a constant can hold only constants")
        return typed_constant(type, value)

    def label(self, name: Token) -> Slot:
        return self._slot(name)

    def words(self, *words: Token) -> tuple[str, ...]:
        return tuple(map(str, words))

    def ordering(self, scope: Token | None, *orderings: Token) -> dict[str, Any]:
        return {"scope": unquoted(scope or ""), "orderings": tuple(map(str, orderings))}

    def alignment(self, _: Token, number: Token) -> int:
        _require(int(number) > 0 and int(number).bit_count() == 1, "an alignment must be a power of two")
        return int(number)

    def metadata_operand(self, content: Any) -> MetadataOperand:
        return MetadataOperand(self._metadata(content))

    def value_list(self, *values: Any) -> Metadata:
        """Only constants are kept, as a node cannot hold a local value."""
        kept = tuple(value if isinstance(value, Constant) else None for value in values)
        return Metadata("DIArgList", ("",) * len(kept), kept)

    # Terminators

    def ret(self, type: Type, value: Any) -> Instruction:
        _require((value is None) == (type == VOID), "'ret' takes `void`, or a type and a value")
        return Instruction("ret", operands=() if value is None else (self.typed(type, value),))  # type: ignore[arg-type]

    def branch(self, *parts: Any) -> Instruction:
        _require(len(parts) == 1 or parts[0].type == _BIT, "a branch's condition must be an i1")
        return Instruction("br", operands=parts[:-2], labels=parts[-2:])

    def switch(self, *parts: Any) -> Instruction:
        type = parts[0].type
        _require(isinstance(type, IntegerType), "'switch' takes an integer")
        for case in parts[2::2]:
            is_number = not case.sigil if isinstance(case, Slot) else isinstance(case.value, int)
            _require(is_number and case.type == type, "a case must be a number of the value's type")
        return Instruction("switch", operands=parts[::2], labels=parts[1::2])

    def indirect_branch(self, address: Any, *labels: Any) -> Instruction:
        return Instruction("indirectbr", operands=(_address(address),), labels=labels)

    def unreachable(self) -> Instruction:
        return Instruction("unreachable")

    def exceptional(self, text: Token) -> Instruction:
        return Instruction(re.split(r"\W", text, maxsplit=1)[0], type=SimpleType("token"))

    # Computations

    def computation(self, opcode: Token, words: tuple[str, ...], *operands: Any) -> Instruction:
        types = [operand.type for operand in _counted(opcode, operands)]
        type, fits = types[0], True
        match opcode:
            case "select":
                type, fits = types[1], types[1] == types[2] and types[0] in (_BIT, _like(types[1], _BIT))
            case "extractelement":
                type, fits = _element(type), bool(_lanes(type)) and isinstance(types[1], IntegerType)
            case "insertelement":
                fits = bool(_lanes(type)) and types[1] == _element(type) and isinstance(types[2], IntegerType)
            case "shufflevector":
                type, fits = _like(types[2], _element(type)), all(map(_lanes, types)) and types[1] == type
            case "fneg":
                fits = _kind(type)[0] == "f"
        _require(fits, f"the types of these operands do not fit '{opcode}'")
        return _with_words(Instruction(str(opcode), type=type, operands=operands), words)

    def binary(self, opcode: Token, words: tuple[str, ...], type: Type, *values: Any) -> Instruction:
        kinds = ("f",) if opcode[0] == "f" else ("i", "p") if opcode == "icmp" else ("i",)
        _require(_kind(type)[0] in kinds, f"the type of these operands does not fit '{opcode}'")
        operands: Any = tuple(self.typed(type, value) for value in values)
        result = _like(type, _BIT) if opcode in _PREDICATES else type
        return _with_words(Instruction(str(opcode), type=result, operands=operands), words)

    def cast(self, opcode: Token, words: tuple[str, ...], value: Any, type: Type) -> Instruction:
        _require(_is_valid_cast(opcode, value.type, type), f"'{opcode}' cannot cast between these types")
        return _with_words(Instruction(str(opcode), type=type, operands=(value,)), words)

    def phi(self, words: tuple[str, ...], type: Type, *parts: Any) -> Instruction:
        operands: Any = tuple(self.typed(type, value) for value in parts[::2])
        labels: Any = tuple(map(self._slot, parts[1::2]))
        return _with_words(Instruction("phi", type=type, operands=operands, labels=labels), words)

    def member(self, opcode: Token, *parts: Any) -> Instruction:
        operands = _counted(opcode, tuple(part for part in parts if not isinstance(part, Token)))
        indices = tuple(map(int, parts[len(operands) :]))
        type = operands[0].type
        for index in indices:
            match self.module.resolved(type):
                case StructType(members) if 0 <= index < len(members):
                    type = members[index]
                case ArrayType(count, element) if 0 <= index < count:
                    type = element
                case _:
                    raise MirError(f"this aggregate has no member {index}")
        if opcode == "insertvalue":
            _require(operands[1].type == type, "the inserted value must have the member's type")
            type = operands[0].type
        return Instruction(str(opcode), type=type, operands=operands, indices=indices)

    # Memory

    def alloca(self, words: tuple[str, ...], type: Type, count: Any, alignment: int | None, space: Any) -> Instruction:
        operands = () if count is None else (count,)
        pointer = PointerType(space or 0)
        return _with_words(Instruction("alloca", "", pointer, operands, source=type, alignment=alignment or 0), words)

    def _access(self, inst: Instruction, words: tuple[str, ...], order: dict[str, Any], alignment: Any) -> Instruction:
        count = {"cmpxchg": 2, "atomicrmw": 1, "fence": 1}.get(inst.opcode, int("atomic" in words))
        _require(len(order["orderings"]) == count, f"this '{inst.opcode}' takes {count} of the memory orderings")
        return _with_words(replace(inst, alignment=alignment or 0, **order), words)

    def load(self, words: tuple[str, ...], type: Type, address: Any, *rest: Any) -> Instruction:
        return self._access(Instruction("load", type=type, operands=(_address(address),)), words, *rest)

    def store(self, words: tuple[str, ...], value: Any, address: Any, *rest: Any) -> Instruction:
        return self._access(Instruction("store", operands=(value, _address(address))), words, *rest)

    def fence(self, order: dict[str, Any]) -> Instruction:
        return self._access(Instruction("fence"), (), order, 0)

    def atomic(self, opcode: Token, words: tuple[str, ...], address: Any, *rest: Any) -> Instruction:
        operands = _counted(opcode, (_address(address), *rest[:-2]))
        type = operands[1].type
        _require(operands[-1].type == type, "the expected and the new value must have one type")
        result = StructType((type, _BIT)) if opcode == "cmpxchg" else type
        return self._access(Instruction(str(opcode), type=result, operands=operands), words, *rest[-2:])

    def element_address(self, words: tuple[str, ...], source: Type, *operands: Any) -> Instruction:
        kinds = [_kind(operand.type)[0] for operand in operands]
        _require(kinds == ["p", *"i" * (len(kinds) - 1)], "'getelementptr' takes a pointer, and then integers")
        widest = max((operand.type for operand in operands), key=_lanes)
        type = _like(widest, _element(operands[0].type))
        return _with_words(Instruction("getelementptr", type=type, operands=operands, source=source), words)

    def va_arg(self, address: Any, type: Type) -> Instruction:
        return Instruction("va_arg", type=type, operands=(_address(address),))

    # Calls

    def call(
        self,
        tail: Token | None,
        before: Attributes,
        type: Type,
        callee: Any,
        arguments: tuple[tuple[Any, Attributes], ...],
        after: Attributes,
        bundles: tuple[str, ...],
    ) -> Instruction:
        operands = tuple(value for value, _ in arguments)
        types = tuple(value.type for value in operands)
        if not isinstance(type, FunctionType):
            type = FunctionType(type, types, is_variadic=False)
        fixed = types[: len(type.parameters)] if type.is_variadic else types
        _require(fixed == type.parameters, "these arguments do not fit the type of the call")
        convention, result = "", {}
        for key, value in before.items():
            if re.fullmatch(CONVENTION, word := f"{key}{value}"):
                convention = convention_name(word)
            elif key not in _FAST_MATH and key != "addrspace":
                result[key] = value
        if not isinstance(callee, InlineAssembly):
            callee = self.typed(PointerType(int(str(before.get("addrspace", 0)))), callee)
        attributes = tuple(each for _, each in arguments)
        call = Call(
            callee, type, attributes, result, self.module.with_groups(after), convention, str(tail or ""), bundles
        )
        return Instruction("call", "", type.result, operands, flags=_FAST_MATH.intersection(before), call=call)

    def assembly(self, words: tuple[str, ...], text: Token, constraints: Token) -> InlineAssembly:
        return InlineAssembly(unquoted(text), unquoted(constraints), frozenset(words))

    def arguments(self, *items: Any) -> tuple[Any, ...]:
        return items

    bundles = nested_list = arguments

    def argument(self, type: Type, attributes: Attributes, value: Any) -> tuple[Any, Attributes]:
        return self.typed(type, value), attributes

    def metadata_argument(self, operand: MetadataOperand) -> tuple[Any, Attributes]:
        return operand, {}

    def bundle(self, tag: Token, _: Any) -> str:
        return unquoted(tag)

    def debug_record(self, kind: Token, *operands: MetadataOperand) -> Instruction:
        return Instruction(str(kind), operands=operands)
