"""Descriptions of opcodes and their operands."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, fields
from typing import NamedTuple


class OperandSpec(NamedTuple):
    """One explicit operand of an opcode."""

    register_class: str | None = None
    kind: str = "unknown"  # see docs/targets.md
    type_index: int | None = None  # operands of a generic opcode with the same index have the same type
    tied_to: int | None = None  # set on the use; the position of its definition
    early_clobber: bool = False
    is_predicate: bool = False
    is_optional_def: bool = False


@dataclass(slots=True, init=False, repr=False, eq=False)  # only for the slots: generated methods slow every start
class Opcode:
    """An opcode as one machine sees it. A machine has one object for each name, so identity is equality.

    It is shared: never change one.
    """

    name: str
    operands: tuple[OperandSpec, ...]
    def_count: int
    implicit_uses: tuple[str, ...]
    implicit_defs: tuple[str, ...]
    size: int  # in bytes, without any literal; 0 if it varies
    traits: frozenset[str]  # the back end's own flags
    index: Mapping[str, int]  # operand name -> position
    related: Mapping[str, str]  # "e32", "commuted", ... -> an opcode that the CPU has
    is_variadic: bool
    is_pseudo: bool
    is_meta: bool
    is_generic: bool
    is_terminator: bool
    is_branch: bool
    is_indirect_branch: bool
    is_barrier: bool
    is_return: bool
    is_call: bool
    is_compare: bool
    is_move_immediate: bool
    is_move_register: bool
    is_select: bool
    is_commutable: bool
    is_convertible_to_three_address: bool
    is_rematerializable: bool
    is_cheap_as_move: bool
    is_convergent: bool
    is_not_duplicable: bool
    is_predicable: bool
    may_load: bool
    may_store: bool
    may_raise_fp_exception: bool
    has_side_effects: bool
    variadic_operands_are_defs: bool
    is_opaque: bool

    def __init__(
        self,
        name: str,
        flags: Collection[str],
        operands: tuple[OperandSpec, ...] = (),
        def_count: int = 0,
        implicit_uses: Iterable[str] = (),
        implicit_defs: Iterable[str] = (),
        size: int = 0,
        traits: Iterable[str] = (),
        index: Mapping[str, int] | None = None,
        related: Mapping[str, str] | None = None,
    ) -> None:
        """`flags` names the boolean fields that are true."""
        self.name, self.operands, self.def_count, self.size = name, operands, def_count, size
        self.implicit_uses, self.implicit_defs = tuple(implicit_uses), tuple(implicit_defs)
        self.traits, self.index, self.related = frozenset(traits), index or {}, related or {}
        for flag in _FLAGS:
            setattr(self, flag, flag in flags)

    def __repr__(self) -> str:
        return f"Opcode({self.name})"

    def as_opaque(self) -> "Opcode":
        """A copy that may do anything, for an instruction whose operands do not fit the tables."""
        twin = copy(self)
        twin.is_opaque = twin.may_load = twin.may_store = twin.has_side_effects = True
        twin.is_commutable = twin.is_move_immediate = twin.is_move_register = False
        twin.is_rematerializable = twin.is_cheap_as_move = False
        twin.index, twin.related = {}, {}
        return twin


_FLAGS = tuple(field.name for field in fields(Opcode) if field.type is bool)


def unknown_opcode(name: str) -> Opcode:
    """Stands for an opcode that the tables lack."""
    return Opcode(name, {"is_variadic"}).as_opaque()
