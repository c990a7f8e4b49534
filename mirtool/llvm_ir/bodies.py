"""What the reader makes of a function's body. Nodes are shared between instructions: do not change them."""

from __future__ import annotations

from dataclasses import dataclass, field

from .nodes import Attributes, Constant, FunctionType, Node, Signature, SimpleType, Type

VOID = SimpleType("void")
METADATA = SimpleType("metadata")


@dataclass(slots=True, unsafe_hash=True)
class Local:
    """A parameter or an instruction's result. The name is unquoted, and a number where the IR gives none."""

    type: Type
    name: str


@dataclass(frozen=True)
class InlineAssembly:
    text: str
    constraints: str
    flags: frozenset[str]  # `sideeffect` and the like


@dataclass(frozen=True)
class MetadataOperand:
    """An argument of type `metadata`: a `Reference` to a node, a node, a string, or a value."""

    content: Node | str | Local
    type: Type = METADATA


# The address of a global is a `Constant` whose value is a `Reference`.
Value = Local | Constant


@dataclass(slots=True)
class Call:
    """What a call has besides its arguments, which are the instruction's operands."""

    callee: Value | InlineAssembly
    type: FunctionType  # of a variadic callee, only the fixed parameters
    argument_attributes: tuple[Attributes, ...]  # one for each argument; hints such as `noundef` may be left out
    result_attributes: Attributes
    attributes: Attributes  # with those of its groups; the callee's own are in its signature
    convention: str = ""  # "" for C
    tail: str = ""  # or "tail", "musttail", "notail"
    bundles: tuple[str, ...] = ()  # the tags of its operand bundles
    name: str = ""  # of the global that it calls, or "" if it calls anything else


@dataclass(slots=True, eq=False)
class Instruction:
    """Operands and labels are in the order of the text. Where that needs saying:

    ret             none, or the value
    br              no operand and one label, or the condition and two labels
    switch          the value, then each case; the default's label, then each case's
    indirectbr      the address; the labels
    phi             one operand for each label
    alloca          none, or the count; `source` is what it allocates
    getelementptr   the base, then the indices; `source` is what it steps through
    store           the value, the address
    cmpxchg         the address, the expected value, the new one
    atomicrmw       the address, the value; `predicate` is the operation
    extractvalue    the aggregate, and for `insertvalue` the member; `indices`
    shufflevector   two vectors, the mask
    va_arg          the list

    A debug record is an instruction whose opcode is `#dbg_value`, `#dbg_declare`, `#dbg_assign` or `#dbg_label`, with
    `MetadataOperand`s. Those of exceptions (`invoke`, `landingpad`...) and `callbr` have only opcode, name and line.
    """

    opcode: str
    name: str = ""  # of its result; "" if it has none
    type: Type = VOID  # of its result; a named type stays a `Reference`
    operands: tuple[Value | MetadataOperand, ...] = ()
    labels: tuple[str, ...] = ()
    line: int = 0  # in the user's file
    metadata: dict[str, Node] = field(default_factory=dict)  # attachments, by "!dbg", "!tbaa" and so on
    flags: frozenset[str] = frozenset()  # `nsw`, `inbounds`, `fast`, `volatile`, `atomic`, `weak` and so on
    predicate: str = ""
    source: Type | None = None
    indices: tuple[int, ...] = ()
    alignment: int = 0  # 0 if none is given
    orderings: tuple[str, ...] = ()  # `cmpxchg` has a second one, for failure
    scope: str = ""  # of `syncscope`
    call: Call | None = None


@dataclass(slots=True, eq=False)
class Block:
    name: str  # unquoted, and a number where the IR gives none
    instructions: list[Instruction]  # the last one is a terminator
    line: int


@dataclass(eq=False)
class Body:
    """Every value and label that it uses is defined once, and a value is used with the type that it has."""

    name: str
    signature: Signature
    parameters: tuple[Local, ...]
    blocks: list[Block]  # the entry is first
    line: int
