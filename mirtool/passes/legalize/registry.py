"""How each step is carried out, by opcode. The modules of `actions` register here as they are imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from mirtool.transform.policy import Action, Expansion
from mirtool.transform.rewrite import Replacement

Registered = TypeVar("Registered", bound=Callable[..., Replacement])

EXPANSIONS: dict[tuple[Action, str], Expansion] = {}


def expands(action: Action, *opcodes: str) -> Callable[[Registered], Registered]:
    """Registers `expansion(at, *sources)`. It builds new instructions, legal or not, and returns the new results.

    It returns None for a form that it cannot handle, and `KEEP` once the instruction itself is legal as it stands.
    """

    def register(expansion: Registered) -> Registered:
        EXPANSIONS.update({(action, opcode): expansion for opcode in opcodes})
        return expansion

    return register
