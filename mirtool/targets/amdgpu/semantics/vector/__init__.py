"""The vector ALU. Tables say what each operation computes, and `forms` runs one in any of its encodings."""

from . import comparisons, floating, forms, integers

__all__ = ["comparisons", "floating", "forms", "integers"]
