"""Memory operands: what an instruction says about its accesses, after the `::`."""

from __future__ import annotations

from dataclasses import dataclass

from .operands import ByFields, ExternalSymbol, Global, MetadataNode, MetadataRef, StackRef, spell_offset
from .types import Type


@dataclass(frozen=True, eq=False, repr=False)
class IrValue(ByFields):
    """A pointer of the embedded module: `%ir.name`, or a constant between backquotes."""

    label: str

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, repr=False)
class PseudoSource(ByFields):
    """Memory with no IR value: `stack`, `got`, `constant-pool`, `call-entry @f`, `custom "name"` and so on."""

    kind: str
    subject: Global | ExternalSymbol | str | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}" if self.subject else self.kind


@dataclass(frozen=True, eq=False, repr=False)
class MemoryOperand(ByFields):
    """One access."""

    loads: bool
    stores: bool
    type: Type | None  # None is an unknown size
    source: IrValue | PseudoSource | StackRef | Global | None = None
    offset: int = 0
    flags: tuple[str, ...] = ()  # volatile, invariant and so on; a target's own keep their quotes
    sync_scope: str | None = None
    orderings: tuple[str, ...] = ()  # on success, then on failure
    align: int | None = None
    base_align: int | None = None
    address_space: int = 0
    metadata: tuple[tuple[str, MetadataRef | MetadataNode], ...] = ()

    @property
    def is_ordered(self) -> bool:
        """Volatile or atomic: the access itself is an effect."""
        return "volatile" in self.flags or any(ordering != "unordered" for ordering in self.orderings)

    def __str__(self) -> str:
        words = [*self.flags, *["load"] * self.loads, *["store"] * self.stores]
        if self.sync_scope is not None:
            words.append(f"syncscope({self.sync_scope})")
        words += [*self.orderings, f"({self.type})" if self.type else "unknown-size"]
        if self.source:
            preposition = "into" if not self.loads else "on" if self.stores else "from"
            words.append(f"{preposition} {self.source}{spell_offset(self.offset)}")
        parts = [" ".join(words)]
        if self.align is not None:
            parts.append(f"align {self.align}")
        if self.base_align is not None:
            parts.append(f"basealign {self.base_align}")
        parts += [f"!{kind} {node}" for kind, node in self.metadata]
        if self.address_space:
            parts.append(f"addrspace {self.address_space}")
        return f"({', '.join(parts)})"
