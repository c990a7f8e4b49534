"""`mirtool analyze liveness`."""

from collections.abc import Iterator

from mirtool.analysis.pressure import PartLiveness
from mirtool.ir import Function

from . import Record, Row

COLUMNS = ("block", "live", "registers")
WITHOUT_TABLES = "sub-registers and overlapping physical registers are not told apart"


def measure(function: Function) -> Record:
    liveness = function.analysis(PartLiveness)
    blocks = [
        {
            "block": f"bb.{block.number}",
            "live_in": liveness.files.spell(liveness.live.at_start(block)),
            "live_out": liveness.files.spell(liveness.live.at_end(block)),
        }
        for block in function.blocks
    ]
    return {"blocks": blocks}


def rows(record: Record) -> Iterator[Row]:
    for block in record["blocks"]:
        yield block["block"], "in", " ".join(block["live_in"]) or "-"
        yield "", "out", " ".join(block["live_out"]) or "-"
