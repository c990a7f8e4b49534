"""The vector ALU. Tables say what each operation computes, and `forms` runs one in any of its encodings."""

from . import dots, dual, estimates, floating, forms, fp8, integers

__all__ = ["dots", "dual", "estimates", "floating", "forms", "fp8", "integers"]
