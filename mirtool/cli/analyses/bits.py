"""`mirtool analyze bits`."""

from collections.abc import Iterator, Sequence

from mirtool.analysis.bits import Bit, BitTracker, Ref
from mirtool.ir import Function

from . import Record, Row

COLUMNS = ("register", "bits")
WITHOUT_TABLES = "only generic instructions and copies are followed"


def measure(function: Function) -> Record:
    tracker = function.analysis(BitTracker)
    code = (inst for inst in function.instructions() if tracker.is_executable(inst.block))
    names = dict.fromkeys(reg.name for inst in code for reg in inst.defs if reg.is_virtual)
    return {
        "registers": {name: _runs(name, tracker.cell(name)) for name in names},
        "unreachable": [f"bb.{block.number}" for block in function.blocks if not tracker.is_executable(block)],
    }


def _runs(name: str, cell: Sequence[Bit]) -> list[Record]:
    runs: list[Record] = []
    for place, bit in enumerate(cell):
        is_unknown = bit == Ref(name, place)
        if runs and _extend(runs[-1], None if is_unknown else bit):
            runs[-1]["high"] = place
        elif isinstance(bit, Ref) and not is_unknown:
            source = {"register": bit.register, "low": bit.position, "high": bit.position}
            runs.append({"low": place, "high": place, "value": source})
        else:
            runs.append({"low": place, "high": place, "value": None if is_unknown else bit})
    return runs


def _extend(run: Record, bit: Bit | None) -> bool:
    """Whether the bit continues the run. A run of references either climbs or repeats one bit."""
    source = run["value"]
    if not (isinstance(source, dict) and isinstance(bit, Ref)):
        return bool(source == bit)
    if source["register"] != bit.register:
        return False
    climbs = source["high"] - source["low"] == run["high"] - run["low"]
    if climbs and bit.position == source["high"] + 1:
        source["high"] += 1
        return True
    return bool(bit.position == source["low"] == source["high"])


def _span(run: Record) -> str:
    return f"[{run['low']}]" if run["low"] == run["high"] else f"[{run['low']}-{run['high']}]"


def _spell(run: Record) -> str:
    value = run["value"]
    if isinstance(value, dict):
        value = value["register"] + _span(value)
    return f"{_span(run)}={'?' if value is None else value}"


def rows(record: Record) -> Iterator[Row]:
    for name, runs in record["registers"].items():
        yield name, " ".join(map(_spell, runs)) or "?"
    if record["unreachable"]:
        yield "unreachable", " ".join(record["unreachable"])
