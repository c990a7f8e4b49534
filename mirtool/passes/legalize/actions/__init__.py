"""The target-independent expansions. Each module registers its own."""

from importlib import import_module

_MODULES: tuple[str, ...] = (
    "memory",
    "elementwise",
)
for _module in _MODULES:
    import_module(f"{__name__}.{_module}")
