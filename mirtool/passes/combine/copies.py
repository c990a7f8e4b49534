"""Copy propagation."""

from __future__ import annotations

from .registry import rule
from .site import Site


@rule("COPY", folds=True)
def copy(at: Site, source: str) -> str | None:
    """A copy within one type and bank is its source."""
    return source if at.is_interchangeable(at.results[0], source) else None
