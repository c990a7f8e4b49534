"""A reader of the LLVM IR module that a MIR file embeds. `nodes` has what it gives, and `layout` the sizes of types."""

from .module import EmbeddedModule, parse
from .spelling import unquoted

__all__ = ["EmbeddedModule", "parse", "unquoted"]
