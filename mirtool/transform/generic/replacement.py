"""What a rewrite of one generic instruction returns."""

from collections.abc import Sequence

NewResults = str | int | Sequence[str | int]
"""For each result, a register or an integer constant; `()` for an instruction with no result."""

Replacement = NewResults | None
"""None: no rewrite."""
