"""Every kind of operand. They are immutable and shared, and `str` gives MIR's spelling.

Names of globals, symbols and IR values are kept as written, with their quotes and escapes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

NO_REGISTER = "$noreg"


class Reg(NamedTuple):
    """One mention of a register. The name, `%5` or `$exec`, is the register's identity everywhere.

    A tuple, because a large file makes a hundred thousand of them.
    """

    name: str
    sub: str | None = None
    is_def: bool = False
    implicit: bool = False
    kill: bool = False
    dead: bool = False
    undef: bool = False
    early_clobber: bool = False
    internal: bool = False
    debug: bool = False
    renamable: bool = False
    tied_def: int | None = None  # only ties that the opcode does not imply are written

    @property
    def is_virtual(self) -> bool:
        return self.name[0] == "%"

    @property
    def is_physical(self) -> bool:
        return self.name[0] == "$" and self.name != NO_REGISTER

    @property
    def reads(self) -> bool:
        """Whether the old value matters. Writing a sub-register keeps, and so reads, the rest."""
        return not (self.undef or self.internal) and (not self.is_def or self.sub is not None)

    @property
    def role(self) -> tuple[bool, bool]:
        """All that decides whether it fits a place in an opcode."""
        return self.is_def, self.implicit

    def as_use(self) -> Reg:
        """The same value, to be read somewhere else: without the flags that belong to this place."""
        return Reg(self.name, self.sub, undef=self.undef and not self.is_def)

    def renamed(self, name: str) -> Reg:
        """The same mention of another register."""
        return tuple.__new__(Reg, (name,) + self[1:])  # noqa: RUF005 - a third of the time of `_replace`

    def spell(self, annotation: str = "", leading: bool = False) -> str:
        """`annotation` is the class and type; a `leading` definition stands before the `=`."""
        before, sub, tie = spelling_around(self[1:], leading)
        return f"{before}{self.name}{sub}{annotation}{tie}"

    def __str__(self) -> str:
        return self.spell()


@cache
def use_of(name: str) -> Reg:
    """`Reg(name)`. Names recur, and finding one is five times as fast as making it."""
    return Reg(name)


@cache
def definition_of(name: str, early_clobber: bool = False) -> Reg:
    return Reg(name, None, True, early_clobber=early_clobber)


@cache
def spelling_around(fields_after_name: tuple[Any, ...], leading: bool) -> tuple[str, str, str]:
    """What stands before a register's name, after it, and after its class and type."""
    reg = Reg("", *fields_after_name)
    role = "def " if reg.is_def and not leading else ""
    if reg.implicit:
        role = "implicit-def " if reg.is_def else "implicit "
    words = (
        role
        + "internal " * reg.internal
        + "dead " * reg.dead
        + "killed " * reg.kill
        + "undef " * reg.undef
        + "early-clobber " * reg.early_clobber
        + "renamable " * reg.renamable
        + "debug-use " * reg.debug
    )
    return words, f".{reg.sub}" if reg.sub else "", "" if reg.tied_def is None else f"(tied-def {reg.tied_def})"


def spell_offset(offset: int) -> str:
    if not offset:
        return ""
    return f" + {offset}" if offset > 0 else f" - {-offset}"


def _dotted(name: str) -> str:
    return f".{name}" if name else ""


@dataclass(frozen=True, slots=True)  # public, so its fields show before there is an instance
class Imm:
    value: int

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, slots=True)  # public too
class TypedInt:
    """`i32 5`, as in G_CONSTANT."""

    bits: int
    value: int

    def __str__(self) -> str:
        if self.bits == 1 and self.value in (-1, 0, 1):
            return "i1 true" if self.value else "i1 false"
        return f"i{self.bits} {self.value}"


class ByFields:
    """Compares, hashes and shows a dataclass as its own methods would. Generating those for each slows every start."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def changed(self, **fields: Any) -> Self:
        """`dataclasses.replace`, in a fifth of its time."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **fields)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


@dataclass(frozen=True, eq=False, repr=False)
class _Named(ByFields):
    """An operand that is only a name."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class _Symbol(ByFields):
    """An address, in bytes from a name."""

    name: str
    offset: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class TypedFloat(ByFields):
    """`float 1.0` or `half 0xH3C00`. The literal stays text, so that no digit is rounded away."""

    type: str
    literal: str

    def __str__(self) -> str:
        return f"{self.type} {self.literal}"


class Mnemonic(_Named):
    """An immediate in a target's own spelling, such as `.id0_VALU_DEP_1`."""

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class BlockRef:
    number: int

    def __str__(self) -> str:
        return f"%bb.{self.number}"


@dataclass(frozen=True, eq=False, repr=False)
class StackRef(ByFields):
    """`%stack.0.name` or `%fixed-stack.0`."""

    index: int
    name: str = ""
    fixed: bool = False

    def __str__(self) -> str:
        return f"%{'fixed-' * self.fixed}stack.{self.index}{_dotted(self.name)}"


@dataclass(frozen=True, eq=False, repr=False)
class ConstantRef(ByFields):
    """An entry of the constant pool."""

    index: int
    offset: int = 0

    def __str__(self) -> str:
        return f"%const.{self.index}{spell_offset(self.offset)}"


@dataclass(frozen=True, eq=False, repr=False)
class JumpTableRef(ByFields):
    """An entry of `jumpTable:`."""

    index: int

    def __str__(self) -> str:
        return f"%jump-table.{self.index}"


class SubRegisterIndex(_Named):
    def __str__(self) -> str:
        return f"%subreg.{self.name}"


class Global(_Symbol):
    def __str__(self) -> str:
        return f"@{self.name}{spell_offset(self.offset)}"


class ExternalSymbol(_Symbol):
    """`&memcpy`; also the text of inline assembly."""

    def __str__(self) -> str:
        return f"&{self.name}{spell_offset(self.offset)}"


class McSymbol(_Symbol):
    def __str__(self) -> str:
        return f"<mcsymbol {self.name}>{spell_offset(self.offset)}"


@dataclass(frozen=True, eq=False, repr=False)
class BlockAddress(ByFields):
    """The address of a block of the embedded module."""

    function: str
    ir_block: str
    offset: int = 0

    def __str__(self) -> str:
        return f"blockaddress(@{self.function}, %ir-block.{self.ir_block}){spell_offset(self.offset)}"


class TargetIndex(_Symbol):
    def __str__(self) -> str:
        return f"target-index({self.name}){spell_offset(self.offset)}"


class Intrinsic(_Named):
    def __str__(self) -> str:
        return f"intrinsic(@{self.name})"


@dataclass(frozen=True, eq=False, repr=False)
class Predicate(ByFields):
    """The condition of a generic comparison."""

    name: str
    is_float: bool = False

    def __str__(self) -> str:
        return f"{'float' if self.is_float else 'int'}pred({self.name})"


@dataclass(frozen=True, eq=False, repr=False)
class ShuffleMask(ByFields):
    """None is an undefined element."""

    elements: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"shufflemask({', '.join('undef' if element is None else str(element) for element in self.elements)})"


@dataclass(frozen=True, eq=False, repr=False)
class LaneMask(ByFields):
    """Parts of a register, not lanes of a wave."""

    mask: int

    def __str__(self) -> str:
        return f"lanemask(0x{self.mask:016X})"


@dataclass(frozen=True, eq=False, repr=False)
class RegisterMask(ByFields):
    """The registers that a call preserves: a target's named set such as `csr_64`, or a list."""

    name: str | None
    preserved: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name or f"CustomRegMask({','.join(self.preserved)})"


@dataclass(frozen=True, eq=False, repr=False)
class LiveOut(ByFields):
    """The registers that are live across a patch point."""

    registers: tuple[str, ...]

    def __str__(self) -> str:
        return f"liveout({', '.join(self.registers)})"


@dataclass(frozen=True, eq=False, repr=False)
class MetadataRef(ByFields):
    """`!5`, or `<0x55d0c8>` where llc found no number for the node."""

    label: str

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, repr=False)
class MetadataNode(ByFields):
    """`!DIExpression(DW_OP_deref)` or `!DILocation(line: 1, scope: !3)`. A field's key may be empty."""

    kind: str
    fields: tuple[tuple[str, int | str | MetadataRef | MetadataNode], ...]

    def __str__(self) -> str:
        fields = (f"{key}: {value}" if key else str(value) for key, value in self.fields)
        return f"!{self.kind}({', '.join(fields)})"


@dataclass(frozen=True, eq=False, repr=False)
class DebugInstructionRef(ByFields):
    """A result of the instruction with that `debug-instr-number`."""

    instruction: int
    operand: int

    def __str__(self) -> str:
        return f"dbg-instr-ref({self.instruction}, {self.operand})"


@dataclass(frozen=True, eq=False, repr=False)
class Cfi(ByFields):
    """A call-frame directive. Its registers are DWARF numbers, not uses, so they are plain names."""

    directive: str
    arguments: tuple[int | str, ...] = ()

    def __str__(self) -> str:
        spelling = "0x{:02x}" if self.directive == "escape" else "{}"
        return f"{self.directive} {', '.join(map(spelling.format, self.arguments))}".rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class TargetFlagged(ByFields):
    """`target-flags(x86-plt) @f`. A wrapper, so that no pass takes it for the bare operand by accident."""

    flags: tuple[str, ...]
    operand: Operand

    def __str__(self) -> str:
        return f"target-flags({', '.join(self.flags)}) {self.operand}"


Operand = (
    Reg
    | Imm
    | TypedInt
    | TypedFloat
    | Mnemonic
    | BlockRef
    | StackRef
    | ConstantRef
    | JumpTableRef
    | SubRegisterIndex
    | Global
    | ExternalSymbol
    | McSymbol
    | BlockAddress
    | TargetIndex
    | Intrinsic
    | Predicate
    | ShuffleMask
    | LaneMask
    | RegisterMask
    | LiveOut
    | MetadataRef
    | MetadataNode
    | DebugInstructionRef
    | Cfi
    | TargetFlagged
)


def without_target_flags(operand: Operand) -> Operand:
    return operand.operand if isinstance(operand, TargetFlagged) else operand
