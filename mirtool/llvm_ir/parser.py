"""Parses the text of one entity or constant. Each public method of `EntityBuilder` is named after a rule."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from mirtool.grammars import load_parser

from . import nodes
from .module import CONVENTION, convention_name
from .nodes import Attributes, Constant, Expression, Metadata, Node, Parameter, Reference, Type
from .spelling import float_pattern, string_bytes, unquoted

_WORD = r'(;[^\n]*)|([@%](?:"[^"]*"|[\w.$-]+)|[!#]\d+)|("[^"]*"|[\w.$-]+|\S)'
_BYTE = nodes.IntegerType(8)
# Of the words before a function's result type, these are about the function. The others are about the result.
_LINKAGE = frozenset(
    re.findall(
        r"\w+",
        """private internal available_externally linkonce linkonce_odr weak weak_odr common appending extern_weak
        external dso_local dso_preemptable default hidden protected dllimport dllexport""",
    )
)


@lru_cache(maxsize=4096)
def parse_text(text: str, start: str) -> Node:
    """The result is shared: do not change it."""
    try:
        parsed: Any = _parser().parse(text, start)
    except (UnexpectedInput, ValueError):
        return unknown(text)
    assert isinstance(parsed, Node)
    return parsed


def unknown(text: str) -> nodes.Unknown:
    words = re.findall(_WORD, text)
    return nodes.Unknown(tuple(_reference(name) if name else word for comment, name, word in words if not comment))


@cache
def _parser() -> Lark:
    return load_parser("llvm_ir.lark", start=["entity", "constant"], transformer=EntityBuilder())


def _reference(spelt: str) -> Reference:
    return Reference(spelt[0], unquoted(spelt[1:]))


def typed_constant(type: Type, value: Any) -> Constant:
    """Gives a value its type, and the one form that all its spellings share."""
    if isinstance(value, Token):
        value = _literal(type, str(value))
    elif isinstance(value, Expression) and value.opcode == "splat" and isinstance(type, nodes.VectorType):
        if not type.is_scalable and type.count <= 1 << 16:
            value = value.operands * type.count
    elif isinstance(value, Expression) and value.opcode == "bitcast" and value.operands[0].type == type:
        return value.operands[0]  # between typed pointers
    if isinstance(value, tuple):
        values = [element.value for element in value]
        if all(each == values[0] for each in values) and values[:1] in ([], [0], ["undef"], ["poison"]):
            value = values[0] if values else 0
        elif type == nodes.ArrayType(len(values), _BYTE) and all(map(_is_byte, value)):
            value = bytes(values)
    return Constant(type, value)


def _is_byte(element: Constant) -> bool:
    return element.type == _BYTE and isinstance(element.value, int)


def _literal(type: Type, text: str) -> int | str | bytes | Reference:
    if text[0] == "@":
        return _reference(text)
    if text[0] == "c":
        content = string_bytes(text[1:])
        return content if any(content) else 0
    if text in ("undef", "poison"):
        return text
    if text in ("true", "false", "null", "none", "zeroinitializer"):
        return int(text == "true")
    if isinstance(type, nodes.IntegerType):
        number = int(text.removeprefix("u"), 16 if text[0] == "u" else 10)
        return number % (1 << type.bits)
    pattern = float_pattern(type.name, text) if isinstance(type, nodes.SimpleType) else None
    if pattern is None:
        raise ValueError(text)
    return pattern


def _without_implied(attributes: Attributes) -> Attributes:
    implied = {"external", "dso_preemptable", "default"}
    if {"private", "internal", "hidden", "protected"} & attributes.keys() and "extern_weak" not in attributes:
        implied.add("dso_local")
    return {
        key: value for key, value in attributes.items() if key not in implied and (key, value) != ("addrspace", "0")
    }


@v_args(inline=True)
class EntityBuilder(Transformer[Token, Any]):
    def variable(
        self, _: Token, before: Attributes, kind: Token, type: Type, value: Any, after: Attributes
    ) -> nodes.Variable:
        initializer = None if value is None else typed_constant(type, value)
        return nodes.Variable(type, initializer, kind == "constant", _without_implied(before | after))

    def alias(
        self, _: Token, before: Attributes, kind: Token, type: Type, value: Any, after: Attributes
    ) -> nodes.Alias:
        target = value if isinstance(value, Constant) else typed_constant(nodes.PointerType(), value)
        return nodes.Alias(type, target, kind == "ifunc", _without_implied(before | after))

    def signature(
        self, kind: Token, before: Attributes, type: Type, _: Token, listed: tuple[Any, ...], after: Attributes
    ) -> nodes.Signature:
        convention, result, own = "", {}, dict(after)
        for key, value in before.items():
            if re.fullmatch(CONVENTION, word := f"{key}{value}"):
                convention = convention_name(word)
            elif key in _LINKAGE or key[0] == "!":
                own[key] = value
            else:
                result[key] = value
        parameters = tuple(each for each in listed if isinstance(each, Parameter))
        is_variadic = len(parameters) < len(listed)
        return nodes.Signature(
            Parameter(type, result), parameters, is_variadic, convention, _without_implied(own), kind == "define"
        )

    def parameter(self, type: Type, attributes: Attributes, name: Token | None) -> Parameter:
        return Parameter(type, attributes, unquoted(name[1:]) if name else "")

    def parameters(self, *items: Any) -> tuple[Any, ...]:
        return items

    types = constants = parameters

    def type_definition(self, _: Token, type: Type) -> Type:
        return type

    def opaque(self) -> Type:
        return nodes.SimpleType("opaque")

    def group(self, _: Token, attributes: Attributes) -> nodes.Group:
        return nodes.Group(attributes)

    # Attributes

    def attributes(self, *pairs: tuple[str, Any]) -> Attributes:
        found: dict[str, Any] = {}
        for key, value in pairs:  # a kind of metadata may be attached several times
            found[key] = (*found.get(key, ()), value) if key[:1] == "!" and isinstance(value, Node) else value
        return found

    properties = attributes

    def word_attribute(self, word: Token, argument: str = "") -> tuple[str, str]:
        return str(word), " ".join(argument.replace(",", ", ").replace(":", ": ").split())

    def naming_attribute(self, word: Token, name: Token) -> tuple[str, str]:
        return str(word), unquoted(name)

    def node_attribute(self, word: Token, node: Node) -> tuple[str, Node]:
        return str(word), node

    def quoted_or_group(self, key: Token, value: str = "") -> tuple[str, str | Node]:
        return (str(key), _reference(key)) if key[0] == "#" else (unquoted(key), unquoted(value))

    # Types

    def integer_type(self, name: Token) -> Type:
        return nodes.IntegerType(int(name[1:]))

    def simple_type(self, name: Token) -> Type:
        return nodes.SimpleType(str(name))

    def named_type(self, name: Token) -> Reference:
        return _reference(name)

    metadata_reference = named_type

    def address_space(self, _: Token, number: Token) -> int:
        return int(number)

    def pointer_type(self, space: int | None) -> Type:
        return nodes.PointerType(space or 0)

    def typed_pointer_type(self, _: Type, space: int | None) -> Type:
        return nodes.PointerType(space or 0)

    def function_type(self, result: Type, listed: tuple[Any, ...]) -> Type:
        types = tuple(each.type for each in listed if isinstance(each, Parameter))
        return nodes.FunctionType(result, types, len(types) < len(listed))

    def array_type(self, count: Token, element: Type) -> Type:
        return nodes.ArrayType(int(count), element)

    def vector_type(self, scale: Token | None, count: Token, element: Type) -> Type:
        return nodes.VectorType(int(count), element, scale is not None)

    def struct_type(self, members: tuple[Type, ...]) -> Type:
        return nodes.StructType(members)

    def packed_struct_type(self, members: tuple[Type, ...]) -> Type:
        return nodes.StructType(members, is_packed=True)

    def target_type(self, argument: Token) -> Type:
        return nodes.SimpleType(f"target({argument})")

    # Constants

    def constant(self, type: Type, value: Any) -> Constant:
        return typed_constant(type, value)

    def literal(self, value: Any) -> Any:
        return value

    aggregate = literal

    def splat(self, element: Constant) -> Expression:
        return Expression("splat", (element,))

    def block_address(self, function: Token, block: Token) -> Expression:
        return Expression(
            "blockaddress", (typed_constant(nodes.PointerType(), function),), frozenset([unquoted(block[1:])])
        )

    def wrapped_global(self, word: Token, name: Token) -> Expression:
        return Expression(str(word), (typed_constant(nodes.PointerType(), name),))

    def flags(self, *words: Token) -> frozenset[str]:
        return frozenset(str(word) for word in words if word.type == "WORD")

    def expression(self, opcode: Token, flags: frozenset[str], *rest: Any) -> Expression:
        """The last of `rest` is a cast's type, which the constant repeats."""
        source = None if isinstance(rest[0], Constant) else rest[0]
        operands = rest[source is not None : -1]
        if not operands or not all(isinstance(each, Constant) for each in operands):
            raise ValueError(opcode)
        return Expression(str(opcode), operands, flags, source)

    # Metadata

    def metadata_definition(self, _: Token, distinct: Token | None, node: Metadata) -> Metadata:
        return replace(node, is_distinct=True) if distinct else node

    def tuple_node(self, *elements: Any) -> Metadata:
        return Metadata("", ("",) * len(elements), elements)

    field_list = tuple_node

    def special_node(self, kind: Token, *fields: tuple[str, Any]) -> Metadata:
        return Metadata(kind[1:], tuple(key for key, _ in fields), tuple(value for _, value in fields))

    def field(self, key: Token | None, value: Any) -> tuple[str, Any]:
        return key[:-1] if key else "", value

    def plain_field(self, *words: Token) -> str:
        return " | ".join(map(unquoted, words))

    def metadata_string(self, text: Token) -> str:
        return unquoted(text)

    def null(self) -> None:
        return None
