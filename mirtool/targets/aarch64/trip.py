"""What MIR text loses of AArch64 functions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules

# Entries of two bytes reach 65,535 instructions. This leaves room for all that later passes may add.
_SURELY_COMPRESSED_LINES = 12_000
_FULL_SIZE_ENTRIES = re.compile(r"force-32bit-jump-tables|exynos|aarch64-jump-table-hardening")


def _losses(function: Stopped) -> Iterator[str]:
    if "G_VASTART" in function.text:
        yield "where its variadic arguments lie"
    if "JumpTableDest" in function.text and not _compresses_jump_tables(function):
        yield "the entry size of its jump tables"
    attributes = function.attributes
    if any(re.search(r"aarch64_(pstate|new|in|out|inout|preserves|za)_|sanitize_memtag", key) for key in attributes):
        yield "its streaming or tagging state"
    if function.has(r"stack-id: scalable|\bMSRpstatesvcr") or "<vscale x" in function.heading:
        yield "the layout of its scalable registers"


def _compresses_jump_tables(function: Stopped) -> bool:
    """That pass sets the size anew, but only of a table that it can shrink."""
    attributes = function.attributes
    return (
        "aarch64-jump-tables" in function.remaining
        and "INLINEASM" not in function.text
        and "optnone" not in attributes
        and function.text.partition("\nbody:")[2].count("\n") < _SURELY_COMPRESSED_LINES
        and not _FULL_SIZE_ENTRIES.search(" ".join([*function.flags, *attributes, *attributes.values()]))
    )


TRIP = TripRules(_losses)
