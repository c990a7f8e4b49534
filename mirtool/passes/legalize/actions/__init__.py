"""The target-independent expansions. Each module registers its own."""

from importlib import import_module

_MODULES: tuple[str, ...] = (
    "widen_values",
    "widen_integers",
    "resize_shifts",
    "resize_floats",
    "narrow_values",
    "narrow_integers",
    "resize_pieces",
    "memory",
    "elementwise",
    "lower_arithmetic",
    "lower_bits",
    "lower_conversions",
    "lower_floats",
    "lower_memory",
    "vector_builds",
    "vector_elements",
    "bit_ranges",
    "library",
)
for _module in _MODULES:
    import_module(f"{__name__}.{_module}")
