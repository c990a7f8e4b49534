"""The table in which every generic opcode registers its meaning."""

from mirtool.semantics.registry import Semantics

SEMANTICS = Semantics()
