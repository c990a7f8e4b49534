"""Compares what two functions name in their embedded modules, by content and transitively.

Globals correspond by name. Types and metadata nodes correspond by what they hold, whatever their names and numbers:
two nodes are taken to be alike while their parts are compared, which settles cycles. A distinct node, such as an
alias scope, means nothing but its identity, so those must also correspond one to one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from mirtool.checks.rules import check_rules
from mirtool.ir import Function
from mirtool.llvm_ir.nodes import Alias, Metadata, Node, Parameter, Reference, Signature, SimpleType, Variable

from .promises import memory_access, metadata_node

# The first three choose the machine, which is compared as a whole.
_HARMLESS = frozenset({"target-cpu", "target-features", "tune-cpu", "!dbg", "!prof"})
_MEMORY_WORDS = frozenset(
    {"readnone", "readonly", "writeonly", "argmemonly", "inaccessiblememonly", "inaccessiblemem_or_argmemonly"}
)
_HARMLESS_FLAGS = ("Dwarf Version", "Debug Info Version", "CodeView", "debug-info-assignment-tracking")
# What llc makes up for each function of a file that has no module.
_DUMMY = Signature(Parameter(SimpleType("void"), {}), (), False, "", {}, True)


class EntityComparison:
    def __init__(self, before: Function, after: Function) -> None:
        self._sides = before, after
        self._alike: set[tuple[Reference, Reference]] = set()
        self._partners: dict[tuple[int, Reference], Reference] = {}

    def global_difference(self, name: str) -> str | None:
        reference = Reference("@", name)
        culprit = self._mismatch(reference, reference)
        return None if culprit is None else self._describe(culprit)

    def is_alike(self, old: object, new: object) -> bool:
        return self._mismatch(old, new) is None

    def flag_difference(self) -> str | None:
        old, new = map(_module_flags, self._sides)
        differing = (key for key in old | new if not self.is_alike(old.get(key), new.get(key)))
        return next((f"the module flag '{key}' differs" for key in differing), None)

    def _mismatch(self, old: object, new: object) -> str | None:
        """The global in which a difference lies, or "" for one outside all globals. Only a match is remembered."""
        alike: set[tuple[Reference, Reference]] = set()
        partners = dict(self._partners)
        work: list[tuple[Any, Any, str]] = [(old, new, "")]
        while work:
            old, new, owner = work.pop()
            if isinstance(old, Reference) and isinstance(new, Reference):
                if old.sigil != new.sigil or (old.sigil == "@" and old != new):
                    return owner
                if (old, new) in alike or (old, new) in self._alike:
                    continue
                alike.add((old, new))
                contents = _content(self._sides[0], old), _content(self._sides[1], new)
                is_distinct = isinstance(contents[0], Metadata) and contents[0].is_distinct
                if is_distinct and (partners.setdefault((0, old), new), partners.setdefault((1, new), old)) != (
                    new,
                    old,
                ):
                    return owner
                work.append((*contents, old.name if old.sigil == "@" else owner))
            elif (parts := _paired_parts(old, new)) is None:
                return owner
            else:
                work += [(*pair, owner) for pair in parts]
        self._alike |= alike
        self._partners = partners
        return None

    def _describe(self, name: str) -> str:
        old, new = (_content(side, Reference("@", name)) for side in self._sides)
        if old is None or new is None:
            return f"only one of the embedded modules has @{name}"
        if isinstance(old, Variable | Signature | Alias) and isinstance(new, type(old)):
            for key in sorted(old.attributes.keys() | new.attributes.keys()):
                if not isinstance(old.attributes.get(key), Node | tuple) and (
                    old.attributes.get(key) != new.attributes.get(key)
                ):
                    return f"the attribute '{key}' of @{name} differs"
        if isinstance(old, Variable) and isinstance(new, Variable) and old.initializer != new.initializer:
            return f"the initializer of @{name} differs"
        if isinstance(old, Signature) and isinstance(new, Signature):
            return f"the {'signature' if old.convention == new.convention else 'calling convention'} of @{name} differs"
        return f"the definition of @{name} differs"


def _paired_parts(old: Any, new: Any) -> list[tuple[Any, Any]] | None:
    """None if the two differ in more than their parts."""
    if type(old) is not type(new):
        return None
    if isinstance(old, Node):
        declared: Any = old
        return [(getattr(old, each.name), getattr(new, each.name)) for each in fields(declared) if each.compare]
    if isinstance(old, tuple):
        return list(zip(old, new, strict=True)) if len(old) == len(new) else None
    if isinstance(old, dict):
        return [(old[key], new[key]) for key in old] if old.keys() == new.keys() else None
    return [] if old == new else None


def _content(function: Function, reference: Reference) -> Node | None:
    """An entity without what is harmless, and with older spellings brought up to date as llc does."""
    module = function.ir.module
    if reference.sigil == "!":
        node = metadata_node(function, reference.name)
        return replace(node, is_distinct=True) if isinstance(node, Metadata) and reference in node.elements else node
    if reference.sigil == "@" and module.is_empty:
        found: Node | None = _DUMMY
    else:
        found = module.entity(reference.sigil, reference.name)
    if isinstance(found, Signature):
        attributes = {
            key: value for key, value in _current(function, found.attributes).items() if key not in _MEMORY_WORDS
        }
        attributes["memory"] = str(sorted(memory_access(found.attributes).items()))
        parameters = tuple(replace(each, attributes=_current(function, each.attributes)) for each in found.parameters)
        return replace(found, attributes=attributes, parameters=parameters)
    return replace(found, attributes=_current(function, found.attributes)) if isinstance(found, Variable) else found


def _current(function: Function, attributes: Mapping[str, Any]) -> dict[str, Any]:
    harmless = _HARMLESS.union(check_rules(function).hints)
    kept = {key: value for key, value in attributes.items() if key not in harmless}
    if kept.pop("nocapture", None) is not None:
        kept["captures"] = "none"
    return kept


def _module_flags(function: Function) -> dict[str, object]:
    module = function.ir.module
    listed = module.entity("!", "llvm.module.flags")
    if not isinstance(listed, Metadata):
        return {"llvm.module.flags": listed} if listed else {}
    flags: dict[str, object] = {}
    for position, element in enumerate(listed.elements):
        flag = module.resolved(element) if isinstance(element, Node) else None
        if isinstance(flag, Metadata) and len(flag.elements) == 3:
            flags[str(flag.elements[1])] = flag.elements[2]  # the first says only how modules are linked
        else:
            flags[str(position)] = flag
    return {key: value for key, value in flags.items() if key not in _HARMLESS_FLAGS}
