"""The artifact combiner. An artifact only moves bits between types, and most meet another that undoes them."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.transform.opcodes import EXTENSIONS, JOINS
from mirtool.transform.rewrite import Replacement

from . import casts, pieces

COMBINES: dict[str, Callable[..., Replacement]] = {
    **dict.fromkeys(EXTENSIONS, casts.extension),
    **dict.fromkeys(JOINS, pieces.join),
    "G_TRUNC": casts.truncation,
    "G_BITCAST": casts.bitcast,
    "G_EXTRACT": casts.extract,
    "G_UNMERGE_VALUES": pieces.unmerge,
}
