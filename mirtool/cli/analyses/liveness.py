"""`mirtool analyze liveness`."""

from collections.abc import Iterator

from mirtool.analysis.pressure import Packed, PartLiveness
from mirtool.ir import Function

from . import Record, Row

COLUMNS = ("block", "live", "registers")
WITHOUT_TABLES = "sub-registers and overlapping physical registers are not told apart"

_LONG_LIST = 100


def measure(function: Function, abridged: bool = False) -> Record:
    """If `abridged`, a long list is told by how it differs from the one before: whole lists would be quadratic."""
    liveness = function.analysis(PartLiveness)
    above = Packed({})

    def spell(live: Packed) -> list[str]:
        return liveness.files.spell(live.unpack())

    def listed(live: Packed) -> list[str]:
        nonlocal above
        added, gone, above = live - above, above - live, live
        if not abridged or live.size() <= max(_LONG_LIST, 2 * (added.size() + gone.size())):
            return spell(live)
        return ["as above", *(f"-{name}" for name in spell(gone)), *(f"+{name}" for name in spell(added))]

    blocks = [
        {
            "block": f"bb.{block.number}",
            "live_in": listed(liveness.live.at_start(block)),
            "live_out": listed(liveness.live.at_end(block)),
        }
        for block in function.blocks
    ]
    return {"blocks": blocks}


def rows(record: Record) -> Iterator[Row]:
    for block in record["blocks"]:
        yield block["block"], "in", " ".join(block["live_in"]) or "-"
        yield "", "out", " ".join(block["live_out"]) or "-"
