"""`mirtool analyze allocation`."""

from collections.abc import Iterator

from mirtool.ir import Function
from mirtool.passes.regalloc import Place, RegallocFast, allocate
from mirtool.pipeline.runner import prepare
from mirtool.transform.base import Log

from . import Record, Row

COLUMNS = ("virtual", "class", "registers", "kept in")
WITHOUT_TABLES = ""


def measure(function: Function) -> Record:
    given = set(function.registers.names())
    prepare(RegallocFast(), function)
    classes = {name: function.registers.classes.get(name) for name in function.registers.names()}
    places = allocate(function, Log()) if function.blocks else {}
    names = sorted(classes, key=lambda name: (len(name), name))
    return {"registers": {name: _entry(classes[name], places.get(name, Place()), name not in given) for name in names}}


def _entry(class_name: str | None, place: Place, is_added: bool) -> Record:
    return {
        "class": class_name,
        "registers": list(place.registers),
        "slot": None if place.slot is None else str(place.slot),
        "rematerialized": place.rematerialized,
        "added": is_added,
    }


def rows(record: Record) -> Iterator[Row]:
    for name, entry in record["registers"].items():
        home = entry["slot"] or ("(rematerialized)" if entry["rematerialized"] else "")
        yield name + "*" * entry["added"], entry["class"], " ".join(entry["registers"]), home
