"""MIR text to objects and back. This layer knows no target."""

from .body import read_function
from .envelope import Document, Module, read_module
from .printer import format_instruction, print_function

__all__ = ["Document", "Module", "format_instruction", "print_function", "read_function", "read_module"]
