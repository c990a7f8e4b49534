"""Compares two files by structure: the names of virtual registers and blocks, comments and defaults do not count."""

from .modules import UnreadableSideError, structural_diff

__all__ = ["UnreadableSideError", "structural_diff"]
