"""Vector values, and the groups of instructions that are to share a domain."""

from __future__ import annotations


def first_domain(domains: int) -> int:
    return domains & -domains


class Group:
    """A node of a union-find forest. The root holds the domains that fit all members: it is open while several do."""

    __slots__ = ("_domains", "_parent")

    def __init__(self, domains: int) -> None:
        self._domains = domains
        self._parent = self

    def _root(self) -> Group:
        node = self
        while node._parent is not node:
            node._parent = node._parent._parent
            node = node._parent
        return node

    @property
    def domains(self) -> int:
        return self._root()._domains

    @property
    def is_open(self) -> bool:
        return self.domains != first_domain(self.domains)

    def narrow(self, domains: int) -> bool:
        """Keep only these domains, unless none would be left."""
        root = self._root()
        common = root._domains & domains
        root._domains = common or root._domains
        return bool(common)

    def merge(self, other: Group) -> bool:
        """Share a domain from now on, if one fits both."""
        if not self.narrow(other.domains):
            return False
        other._root()._parent = self._root()
        return True


class Value:
    """What a register holds: the result of an instruction of `group`."""

    __slots__ = ("_crossed", "group")

    def __init__(self, group: Group) -> None:
        self.group = group
        self._crossed = 0  # the other domains that have read it, and so need not wait for it again

    @property
    def available(self) -> int:
        return self.group.domains | self._crossed

    def read_in(self, domain: int) -> None:
        """Collapse the group: to the reader's domain if that fits, and else the value has to cross."""
        if not self.group.narrow(domain):
            self.group.narrow(first_domain(self.group.domains))
            self._crossed |= domain
