"""The vector ALU. Tables say what each operation computes, and `forms` runs one in any of its encodings."""

from . import floating, forms, integers

__all__ = ["floating", "forms", "integers"]
