"""How an atomic access or a fence orders memory, and for which other threads."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import MemoryOperand

_BY_NUMBER = {1: "unordered", 2: "monotonic", 4: "acquire", 5: "release", 6: "acq_rel", 7: "seq_cst"}
_GUARANTEES = {
    "unordered": "",
    "monotonic": "m",
    "acquire": "ma",
    "release": "mr",
    "acq_rel": "mar",
    "seq_cst": "mars",
}
_SYSTEM = "system"
_SCOPES = ("singlethread", "wavefront", "workgroup", "cluster", "agent", _SYSTEM)  # each holds those before it
_ONE_SPACE = "one-as"
_NUMBERED = "scope "
# Further numbers depend on the order in which a module names its scopes.
_SCOPE_BY_NUMBER = {0: "singlethread", 1: _SYSTEM}


class Order(NamedTuple):
    orderings: tuple[str, ...]  # on success, then on failure
    scope: str = _SYSTEM
    loads: bool = True
    stores: bool = True

    @classmethod
    def of_access(cls, access: MemoryOperand) -> Order | None:
        if not access.orderings:
            return None
        return cls(access.orderings, (access.sync_scope or "").strip('"') or _SYSTEM, access.loads, access.stores)

    @classmethod
    def of_fence(cls, ordering: int, scope: int) -> Order:
        return cls((_BY_NUMBER.get(ordering, "seq_cst"),), _SCOPE_BY_NUMBER.get(scope, f"{_NUMBERED}{scope}"))

    def __str__(self) -> str:
        return " ".join([*self.orderings, *[self.scope] * (self.scope != _SYSTEM)])

    @property
    def acquires(self) -> bool:
        """Later accesses stay after it."""
        return self.loads and any("a" in _GUARANTEES[ordering] for ordering in self.orderings)

    @property
    def releases(self) -> bool:
        """Earlier accesses stay before it."""
        return self.stores and "r" in _GUARANTEES[self.orderings[0]]

    def covers(self, other: Order) -> bool:
        """Whether it guarantees all that `other` does."""
        pairs = zip(self.orderings[:1] + self.orderings[-1:], other.orderings[:1] + other.orderings[-1:], strict=True)
        is_as_strong = all(set(_GUARANTEES[own]) >= set(_GUARANTEES[theirs]) for own, theirs in pairs)
        return is_as_strong and _holds(self.scope, other.scope)

    def may_cover(self, other: Order) -> bool:
        """Whether only a scope that is known by its number alone stands in the way."""
        is_numbered = self.scope.startswith(_NUMBERED) and other.scope.startswith(_NUMBERED)
        return is_numbered and self.covers(other._replace(scope=self.scope))


FULL_FENCE = Order(("seq_cst",))


def _holds(outer: str, inner: str) -> bool:
    if outer in (inner, _SYSTEM):
        return True
    if outer.endswith(_ONE_SPACE) and not inner.endswith(_ONE_SPACE):
        return False
    levels = [scope.removesuffix(_ONE_SPACE).rstrip("-") or _SYSTEM for scope in (outer, inner)]
    return all(level in _SCOPES for level in levels) and _SCOPES.index(levels[0]) >= _SCOPES.index(levels[1])
