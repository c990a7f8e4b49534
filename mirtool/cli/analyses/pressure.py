"""`mirtool analyze pressure`."""

from collections.abc import Iterator

from mirtool.analysis.pressure import PartLiveness, peak_pressure
from mirtool.cli.flow import instruction_text
from mirtool.ir import Function

from . import Record, Row

COLUMNS = ("file", ">peak", "block", ">line", "instruction, and what is live there")
WITHOUT_TABLES = "each class counts as a file, and each register as one"


def measure(function: Function) -> Record:
    files = function.analysis(PartLiveness).files
    peaks = {
        peak.file: {
            "peak": peak.registers,
            "block": f"bb.{peak.block.number}",
            "line": (peak.inst or peak.block).line,
            "instruction": instruction_text(peak.inst) if peak.inst else None,
            "live": files.spell(peak.live),
        }
        for peak in peak_pressure(function)
    }
    return {"files": peaks}


def rows(record: Record) -> Iterator[Row]:
    for file, peak in record["files"].items():
        yield file, peak["peak"], peak["block"], peak["line"], peak["instruction"] or "(start of the block)"
        yield "", "", "", "", " ".join(peak["live"])
