"""Shrinks a file while a test command keeps succeeding."""
