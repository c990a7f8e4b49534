"""Turns the grammar's reductions into statements and operands. Each public method is named after a rule."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mirtool import ir
from mirtool.errors import MirError

if TYPE_CHECKING:
    from lark import Token

Children = list[Any]
Made = TypeVar("Made")

_REGISTER_FLAGS = {
    "implicit": {"implicit": True},
    "implicit-def": {"implicit": True, "is_def": True},
    "def": {"is_def": True},
    "killed": {"kill": True},
    "early-clobber": {"early_clobber": True},
    "debug-use": {"debug": True},
    **{flag: {flag: True} for flag in ("dead", "undef", "internal", "renamable")},
}
_BLOCK_ATTRIBUTES = (
    *("machine-block-address-taken", "ir-block-address-taken", "address-taken", "inlineasm-br-indirect-target"),
    *("landing-pad", "ehfunclet-entry", "ehscope-entry", "align", "bbsections", "bb_id", "call-frame-size"),
)
_PSEUDO_SOURCES = ("stack", "got", "jump-table", "constant-pool", "call-entry", "custom", "unknown-address")
_MEMORY_NUMBERS = {"align": "align", "basealign": "base_align", "addrspace": "address_space"}
_MAX_DIGITS = 4000  # Python refuses to convert much longer numbers
_MAX_HEX_DIGITS = 3000  # they may be printed in decimal
_MAX_NESTING = 64  # of inline metadata, which is hashed and printed by recursion
_MAX_TYPE_BITS = 1 << 24


class Label(NamedTuple):
    number: int
    name: str


class Statement:
    """`items` holds whatever may differ between two lines of one shape.

    label: the `Label`, then its attributes. successors: `BlockRef`s. liveins: `LiveIn`s.
    instruction: the operands, then the attributes' values, then the memory operands.
    """

    def __init__(self, kind: str, items: tuple[Any, ...] = (), opcode: str = "") -> None:
        self.kind = kind  # "label", "successors", "liveins", "instruction" or "bundle-end"
        self.items = items
        self.opcode = opcode
        self.flags: tuple[str, ...] = ()
        self.operand_count = 0
        self.attribute_names: tuple[str, ...] = ()
        self.probabilities: tuple[int | None, ...] = ()
        self.classes: list[tuple[int, str]] = []  # by operand position
        self.types: list[tuple[int, ir.Type]] = []
        self.opens_bundle = False
        self.comment = ""
        self.operand_comments: tuple[tuple[int, str], ...] = ()


class _Mention(NamedTuple):
    """A register, with what the line says about it."""

    reg: ir.Reg
    token: Token
    register_class: str | None
    type: ir.Type | None


class _Attribute(NamedTuple):
    name: str
    value: ir.Operand


class _CfiByte(NamedTuple):
    value: int
    token: Token


def _fail(token: Token, message: str) -> MirError:
    return MirError(message, 1, token.column or 1)


def _number(token: Token, text: str | None = None) -> int:
    text = token if text is None else text
    is_hex = text[:2] in ("0x", "0X")
    if len(text) > (_MAX_HEX_DIGITS if is_hex else _MAX_DIGITS) or (is_hex and text[2] in "HKLMR"):
        raise _fail(token, "this is not a usable integer")
    return int(text, 16 if is_hex else 10)


def _unsigned(token: Token) -> int:
    if token[0] == "-":
        raise _fail(token, "this number cannot be negative")
    return _number(token)


def _one_of(token: Token, *words: str) -> str:
    if token not in words:
        raise _fail(token, f"expected {' or '.join(map(repr, words))}, not '{token}'")
    return str(token)


def _indexed(token: Token) -> tuple[int, str]:
    """The number and the name in `%stack.0.name`."""
    _, number, *name = token.split(".", 2)
    return _number(token, number), "".join(name)


class StatementBuilder:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._depths: dict[int, int] = {}  # of each inline metadata node, by its id
        self.origins: dict[int, object] = {}  # what was made from the token that ends at each offset

    def _made_from(self, token: Token, made: Made) -> Made:
        self.origins[token.end_pos or 0] = made
        return made

    def start(self, children: Children) -> list[Statement]:
        return children

    def label(self, children: Children) -> Statement:
        label = Label(*_indexed(children[0]))
        if children[0].type == "BLOCK_LABEL":  # a number at the end of an odd name is not the block's
            self._made_from(children[0], label)
        return Statement("label", (label, *children[1:]))

    def block_attribute(self, children: Children) -> str:
        if not children[0].startswith("%") and children[0] not in _BLOCK_ATTRIBUTES:
            raise _fail(children[0], f"unknown block attribute '{children[0]}'")
        return " ".join(children) if len(children) > 1 else str(children[0])

    def ir_block(self, children: Children) -> str:
        return self._made_from(children[0], str(children[0]))

    def successors(self, children: Children) -> Statement:
        blocks, probabilities = zip(*children[1:], strict=True) if children[1:] else ((), ())
        statement = Statement("successors", blocks)
        statement.probabilities = probabilities
        return statement

    def successor(self, children: Children) -> tuple[ir.BlockRef, int | None]:
        return children[0], children[1] and _unsigned(children[1])

    def liveins(self, children: Children) -> Statement:
        return Statement("liveins", tuple(children[1:]))

    def livein(self, children: Children) -> ir.LiveIn:
        return ir.LiveIn(str(children[0]), children[1] and _unsigned(children[1]))

    def bundle_start(self, children: Children) -> Statement:
        statement: Statement = children[0]
        statement.opens_bundle = True
        return statement

    def bundle_end(self, children: Children) -> Statement:
        return Statement("bundle-end")

    def instruction(self, children: Children) -> Statement:
        definitions, flags, opcode, arguments, memory = children
        statement = Statement("instruction", opcode=str(opcode))
        statement.flags = flags
        operands: list[ir.Operand] = []
        attributes = []
        cfi_arguments = []
        for argument in [*(definitions or ()), *(arguments or ())]:
            if isinstance(argument, _Attribute):
                attributes.append(argument)
            elif attributes:
                raise _fail(opcode, f"operands must come before '{attributes[0].name}'")
            elif operands and isinstance(operands[-1], ir.Cfi):
                cfi_arguments.append(self._cfi_argument(operands[-1], argument, opcode))
            elif isinstance(argument, _CfiByte):
                raise _fail(argument.token, "an immediate must be written in decimal")
            elif isinstance(argument, _Mention):
                if argument.register_class:
                    statement.classes.append((len(operands), argument.register_class))
                if argument.type:
                    statement.types.append((len(operands), argument.type))
                operands.append(self._made_from(argument.token, argument.reg))
            else:
                operands.append(argument)
        if operands and isinstance(cfi := operands[-1], ir.Cfi):
            cfi = operands[-1] = ir.Cfi(cfi.directive, (*cfi.arguments, *cfi_arguments))
            if cfi.directive == "escape" and not all(isinstance(byte, int) and byte >= 0 for byte in cfi.arguments):
                raise _fail(opcode, "'escape' takes bytes only")
        statement.operand_count = len(operands)
        statement.attribute_names = tuple(attribute.name for attribute in attributes)
        statement.items = (*operands, *(attribute.value for attribute in attributes), *(memory or ()))
        return statement

    def _cfi_argument(self, cfi: ir.Cfi, argument: object, opcode: Token) -> int | str:
        if isinstance(argument, _Mention) and argument.reg.name[0] == "$":
            return argument.reg.name
        if isinstance(argument, ir.Imm | _CfiByte):
            return argument.value
        raise _fail(opcode, f"'{cfi.directive}' takes physical registers and integers only")

    def definitions(self, children: Children) -> list[_Mention]:
        return [mention._replace(reg=mention.reg._replace(is_def=True)) for mention in children]

    def flags(self, children: Children) -> tuple[str, ...]:
        return tuple(map(str, children))

    def arguments(self, children: Children) -> Children:
        return children

    def attribute(self, children: Children) -> _Attribute:
        return _Attribute(str(children[0]), children[1])

    def target_flagged(self, children: Children) -> ir.TargetFlagged:
        *flags, operand = children
        if isinstance(operand, ir.Cfi):
            raise _fail(flags[0], "a directive cannot have target flags")
        if isinstance(operand, _Mention | _CfiByte):
            raise _fail(operand.token, "this operand cannot have target flags")
        return ir.TargetFlagged(tuple(map(str, flags)), operand)

    def register(self, children: Children) -> _Mention:
        *flags, token, sub, register_class, type_or_tie = children
        name = ir.NO_REGISTER if token == "_" else str(token)
        if name[1:].isdecimal() and name[0] == "%":
            name = f"%{_number(token, name[1:])}"
        tie, type = (type_or_tie, None) if isinstance(type_or_tie, int) else (None, type_or_tie)
        if name[0] == "$" and (sub or register_class or type):
            raise _fail(token, "only a virtual register can have a sub-register index, a class or a type")
        fields: dict[str, Any] = {}
        for flag in flags:
            if flags.count(flag) > 1:
                raise _fail(flag, f"the flag '{flag}' is given twice")
            fields.update(_REGISTER_FLAGS[flag])
        reg = ir.Reg(name, sub and sub[1:], tied_def=tie, **fields)
        return _Mention(reg, token, register_class and str(register_class), type)

    def tie(self, children: Children) -> int:
        return _number(children[0])

    def immediate(self, children: Children) -> ir.Imm:
        return self._made_from(children[0], ir.Imm(_number(children[0])))

    def block(self, children: Children) -> ir.BlockRef:
        return self._made_from(children[0], ir.BlockRef(_indexed(children[0])[0]))

    def stack(self, children: Children) -> ir.StackRef:
        return ir.StackRef(*_indexed(children[0]), fixed=children[0].startswith("%fixed"))

    def global_value(self, children: Children) -> ir.Global:
        return ir.Global(children[0][1:], children[1] or 0)

    def external(self, children: Children) -> ir.ExternalSymbol:
        return ir.ExternalSymbol(children[0][1:], children[1] or 0)

    def mc_symbol(self, children: Children) -> ir.McSymbol:
        return ir.McSymbol(children[0].removeprefix("<mcsymbol ")[:-1], children[1] or 0)

    def nameless_symbol(self, children: Children) -> ir.McSymbol:
        return ir.McSymbol("")

    def offset(self, children: Children) -> int:
        return _number(children[1]) * (-1 if children[0] == "-" else 1)

    def typed_integer(self, children: Children) -> ir.TypedInt:
        type, literal = children
        value = _number(literal) if literal.type == "INTEGER" else int(_one_of(literal, "true", "false") == "true")
        return self._made_from(literal, ir.TypedInt(self._width(type, type[1:]), value))

    def typed_float(self, children: Children) -> ir.TypedFloat:
        return ir.TypedFloat(*map(str, children))

    def mnemonic(self, children: Children) -> ir.Mnemonic:
        return ir.Mnemonic(children[0][1:])

    def constant(self, children: Children) -> ir.ConstantRef:
        return ir.ConstantRef(_indexed(children[0])[0], children[1] or 0)

    def jump_table(self, children: Children) -> ir.JumpTableRef:
        return ir.JumpTableRef(_indexed(children[0])[0])

    def sub_register_index(self, children: Children) -> ir.SubRegisterIndex:
        return ir.SubRegisterIndex(children[0].removeprefix("%subreg."))

    def block_address(self, children: Children) -> ir.BlockAddress:
        return ir.BlockAddress(children[0][1:], children[1].removeprefix("%ir-block."), children[2] or 0)

    def target_index(self, children: Children) -> ir.TargetIndex:
        return ir.TargetIndex(str(children[0]), children[1] or 0)

    def intrinsic(self, children: Children) -> ir.Intrinsic:
        return ir.Intrinsic(children[0][1:])

    def predicate(self, children: Children) -> ir.Predicate:
        return ir.Predicate(str(children[1]), is_float=children[0] == "floatpred")

    def shuffle_mask(self, children: Children) -> ir.ShuffleMask:
        for token in children:
            if token.type != "INTEGER":
                _one_of(token, "undef")
        return ir.ShuffleMask(tuple(None if token == "undef" else _number(token) for token in children))

    def lane_mask(self, children: Children) -> ir.LaneMask:
        return ir.LaneMask(_unsigned(children[0]))

    def named_register_mask(self, children: Children) -> ir.RegisterMask:
        return ir.RegisterMask(str(children[0]))

    def custom_register_mask(self, children: Children) -> ir.RegisterMask:
        return ir.RegisterMask(None, tuple(map(str, children)))

    def live_out(self, children: Children) -> ir.LiveOut:
        return ir.LiveOut(tuple(map(str, children)))

    def debug_instruction_ref(self, children: Children) -> ir.DebugInstructionRef:
        return ir.DebugInstructionRef(*map(_number, children))

    def cfi(self, children: Children) -> ir.Cfi:
        directive, first = children
        if first is None:
            return ir.Cfi(str(directive))
        return ir.Cfi(str(directive), (str(first) if first.type == "PHYSICAL" else _number(first),))

    def cfi_byte(self, children: Children) -> _CfiByte:
        return _CfiByte(_number(children[0]), children[0])

    def _width(self, token: Token, digits: str) -> int:
        if not 0 < _number(token, digits) <= _MAX_TYPE_BITS:
            raise _fail(token, f"a type's size must lie between 1 and {_MAX_TYPE_BITS}")
        return int(digits)

    def type(self, children: Children) -> ir.Scalar | ir.Pointer:
        token = children[-1]
        spelling = re.fullmatch(r"(s|p|i|f|bf)([0-9]+)", token)
        if spelling is None:
            raise _fail(token, f"expected a type such as s32, p0 or <4 x s32>, not '{token}'")
        if spelling[1] == "p":
            return ir.Pointer(_number(token, spelling[2]))
        return ir.Scalar(0 if token == "s0" else self._width(token, spelling[2]), spelling[1])

    def vector_type(self, children: Children) -> ir.Vector:
        vscale, first_times, count, times, _ = children
        if vscale:
            _one_of(vscale, "vscale")
            _one_of(first_times, "x")
        _one_of(times, "x")
        return ir.Vector(self._width(count, count), self.type(children), scalable=bool(vscale))

    def metadata_ref(self, children: Children) -> ir.MetadataRef:
        return self._made_from(children[0], ir.MetadataRef(str(children[0])))

    def metadata_node(self, children: Children) -> ir.MetadataNode:
        name, *fields = children
        node = ir.MetadataNode(name[1:], tuple(fields))
        self._depths[id(node)] = 1 + max((self._depths.get(id(value), 0) for _, value in fields), default=0)
        if self._depths[id(node)] > _MAX_NESTING:
            raise _fail(name, f"metadata is nested more than {_MAX_NESTING} deep")
        return node

    def metadata_field(self, children: Children) -> tuple[str, object]:
        key, value = children
        if isinstance(value, str):
            value = str(value) if value[0].isalpha() or value[0] == "_" else _number(children[1])
        return str(key or ""), value

    def memory_operands(self, children: Children) -> Children:
        return children

    def memory_operand(self, children: Children) -> ir.MemoryOperand:
        access, size, pointer, *attributes = children
        source, offset = pointer or (None, 0)
        numbers: dict[str, Any] = {_MEMORY_NUMBERS[key]: value for key, value in attributes if isinstance(value, int)}
        metadata = tuple((key, value) for key, value in attributes if not isinstance(value, int))
        return ir.MemoryOperand(type=size, source=source, offset=offset, metadata=metadata, **access, **numbers)

    def access(self, children: Children) -> dict[str, Any]:
        def words(*kinds: str) -> tuple[str, ...]:
            return tuple(str(child) for child in children if getattr(child, "type", None) in kinds)

        return {
            "flags": words("MEMORY_FLAG", "STRING"),
            "loads": "load" in words("DIRECTION"),
            "stores": "store" in words("DIRECTION"),
            "sync_scope": next((child for child in children if type(child) is str), None),
            "orderings": words("ORDERING"),
        }

    def sync_scope(self, children: Children) -> str:
        return str(children[0])

    def size(self, children: Children) -> ir.Type | None:
        return children[0] if children else None

    def size_in_bytes(self, children: Children) -> ir.Scalar:
        if not 0 <= 8 * _number(children[0]) <= _MAX_TYPE_BITS:  # it is printed as a type
            raise _fail(children[0], f"a size must lie between 0 and {_MAX_TYPE_BITS // 8} bytes")
        return ir.Scalar(8 * _number(children[0]))

    def pointer(self, children: Children) -> tuple[object, int]:
        _one_of(children[0], "from", "into", "on")
        return children[1], children[2] or 0

    def ir_value(self, children: Children) -> ir.IrValue:
        return self._made_from(children[0], ir.IrValue(str(children[0])))

    def memory_global(self, children: Children) -> ir.Global:
        return ir.Global(children[0][1:])

    def pseudo_source(self, children: Children) -> ir.PseudoSource:
        kind, subject = _one_of(children[0], *_PSEUDO_SOURCES), children[1]
        if subject is None or subject.type == "STRING":
            return ir.PseudoSource(kind, subject and str(subject))
        return ir.PseudoSource(kind, (ir.Global if subject.type == "GLOBAL" else ir.ExternalSymbol)(subject[1:]))

    def memory_attribute(self, children: Children) -> tuple[str, object]:
        key, value = children
        if key.type == "NAME":
            return _one_of(key, *_MEMORY_NUMBERS), _number(value)
        return key[1:], value
