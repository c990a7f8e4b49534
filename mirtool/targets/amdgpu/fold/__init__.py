"""The `fold` pass. `driver` walks the function, and the other modules register what it tries; see `registry`."""

from mirtool.passes.fold import Folding

from . import (
    accumulators,
    addresses,
    arithmetic,
    carries,
    copies,
    forms,
    high_bits,
    immediates,
    lane_reads,
    m0,
    modifiers,
    packed,
    sequences,
)
from .driver import fold_function
from .registry import rule_names

# Importing a family registers its rules.
FAMILIES = (
    immediates,
    copies,
    forms,
    arithmetic,
    carries,
    high_bits,
    m0,
    modifiers,
    packed,
    accumulators,
    addresses,
    lane_reads,
    sequences,
)

FOLD = Folding(rule_names(), fold_function)
