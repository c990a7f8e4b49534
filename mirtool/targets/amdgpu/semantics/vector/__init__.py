"""The vector ALU. Tables say what each operation computes, and `forms` runs one in any of its encodings."""

from . import estimates, floating, forms, integers

__all__ = ["estimates", "floating", "forms", "integers"]
