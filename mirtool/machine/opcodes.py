"""Descriptions of opcodes and their operands."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, slots=True)
class OperandSpec:
    """One explicit operand of an opcode."""

    register_class: str | None = None
    kind: str = "unknown"  # see docs/targets.md
    type_index: int | None = None  # operands of a generic opcode with the same index have the same type
    tied_to: int | None = None  # set on the use; the position of its definition
    early_clobber: bool = False
    is_predicate: bool = False
    is_optional_def: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Opcode:
    """An opcode as one machine sees it. A machine has one object for each name, so identity is equality."""

    name: str
    operands: tuple[OperandSpec, ...] = ()
    def_count: int = 0
    implicit_uses: tuple[str, ...] = ()
    implicit_defs: tuple[str, ...] = ()
    size: int = 0  # in bytes, without any literal; 0 if it varies
    traits: frozenset[str] = frozenset()  # the back end's own flags
    index: Mapping[str, int] = field(default_factory=dict)  # operand name -> position
    related: Mapping[str, str] = field(default_factory=dict)  # "e32", "commuted", ... -> an opcode that the CPU has
    is_variadic: bool = False
    is_pseudo: bool = False
    is_meta: bool = False
    is_generic: bool = False
    is_terminator: bool = False
    is_branch: bool = False
    is_indirect_branch: bool = False
    is_barrier: bool = False
    is_return: bool = False
    is_call: bool = False
    is_compare: bool = False
    is_move_immediate: bool = False
    is_move_register: bool = False
    is_select: bool = False
    is_commutable: bool = False
    is_convertible_to_three_address: bool = False
    is_rematerializable: bool = False
    is_cheap_as_move: bool = False
    is_convergent: bool = False
    is_not_duplicable: bool = False
    is_predicable: bool = False
    may_load: bool = False
    may_store: bool = False
    may_raise_fp_exception: bool = False
    has_side_effects: bool = False
    variadic_operands_are_defs: bool = False
    is_opaque: bool = False

    def __repr__(self) -> str:
        return f"Opcode({self.name})"

    def as_opaque(self) -> "Opcode":
        """A copy that may do anything, for an instruction whose operands do not fit the tables."""
        return replace(
            self,
            is_opaque=True,
            may_load=True,
            may_store=True,
            has_side_effects=True,
            index={},
            related={},
            is_commutable=False,
            is_move_immediate=False,
            is_move_register=False,
            is_rematerializable=False,
            is_cheap_as_move=False,
        )


def unknown_opcode(name: str) -> Opcode:
    """Stands for an opcode that the tables lack."""
    return Opcode(name, is_variadic=True).as_opaque()
