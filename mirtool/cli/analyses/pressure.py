"""`mirtool analyze pressure`."""

from collections.abc import Callable, Iterator

from mirtool.analysis.occupancy import Occupancy, occupancy, with_callees
from mirtool.analysis.pressure import PartLiveness, peak_pressure
from mirtool.cli.flow import instruction_text
from mirtool.ir import Function

from . import Record, Row

COLUMNS = ("file", ">peak", "block", ">line", "instruction, and what is live there")
WITHOUT_TABLES = "each class counts as a file, and each register as one"


def measure(function: Function, lds: int = 0) -> Record:
    files = function.analysis(PartLiveness).files
    peaks: dict[str, Record] = {
        peak.file: {
            "peak": peak.registers,
            "block": f"bb.{peak.block.number}",
            "line": (peak.inst or peak.block).line,
            "instruction": instruction_text(peak.inst) if peak.inst else None,
            "live": files.spell(peak.live),
        }
        for peak in peak_pressure(function)
    }
    found = occupancy(function, lds, {file: peak["peak"] for file, peak in peaks.items()})
    return {"files": peaks, "occupancy": _record(found)} if found else {"files": peaks}


def revise(record: Record, read: Callable[[str], Function | None], lds: int = 0) -> Record:
    """Counts the registers of a kernel's callees."""
    alone = record.get("occupancy")
    kernel = read(record["name"]) if alone and alone["has_calls"] and not alone["estimated"] else None
    found = with_callees(kernel, lds, read) if kernel else None
    return {**record, "occupancy": _record(found)} if found else record


def _record(found: Occupancy) -> Record:
    return {**vars(found), "limited_by": found.limited_by, "spills": [spill._asdict() for spill in found.spills]}


def rows(record: Record) -> Iterator[Row]:
    for file, peak in record["files"].items():
        yield file, peak["peak"], peak["block"], peak["line"], peak["instruction"] or "(start of the block)"
        yield "", "", "", "", " ".join(peak["live"])
    if found := record.get("occupancy"):
        for position, line in enumerate(_sentences(found)):
            yield *(("", "") if position else ("waves", found["waves"])), "", "", line


def _sentences(found: Record) -> Iterator[str]:
    limit = f", limited by {' and '.join(found['limited_by'])}" if found["limited_by"] else ""
    yield f"of {found['max_waves']} per SIMD{limit}{' (estimated before allocation)' * found['estimated']}"
    yield f"uses {_amounts({**found['registers'], 'lds': found['lds']}) or 'nothing'}"
    if found["has_calls"]:
        yield "its callees may need more, and leave fewer waves"
    if found["next_wave"]:
        yield f"for the next wave, free {_amounts(found['next_wave'])}"
    if spare := _amounts(found["spare"]):
        yield f"to spare: {spare}"
    for spill in found["spills"]:
        yield "warning: must spill in this order: needs {needed} {file}, may use {available}".format_map(spill)


def _amounts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {'bytes of LDS' if name == 'lds' else name}" for name, count in counts.items() if count)
