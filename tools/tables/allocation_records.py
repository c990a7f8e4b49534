"""The records that a register allocator needs: what reserves which register units, and how each class is spilled."""

from itertools import product
from typing import Any

from back_ends import BackEnd
from dumper import Dumper
from records import Pool, Records


def add_allocation(records: Records, dumper: Dumper, back_end: BackEnd, registers: Any) -> None:
    if back_end.spill_features:
        _add_reservations(records, dumper, back_end, registers["registers"])
        _add_spills(records, dumper, back_end, registers)


def _add_reservations(records: Records, dumper: Dumper, back_end: BackEnd, registers: Any) -> None:
    def cases(triple: str = back_end.triple, features: str = "") -> dict[str, set[int]]:
        answer = dumper.probe("reserved", triple, "", features)
        return {case: _reserved_units(registers, set(numbers)) for case, numbers in answer.items()}

    by_case = cases()
    plain = by_case.pop("plain")
    features = [key.removeprefix("feature/") for key in records if key.startswith("feature/reserve-")]
    by_feature = {name: cases(features=f"+{name}")["plain"] for name in (*features, *back_end.register_features)}
    cpu = back_end.triple.partition("-")[0]
    by_platform = {name.rpartition("-")[2]: cases(f"{cpu}-{name}")["plain"] for name in back_end.platforms}
    records["reservations"] = {
        "plain": sorted(plain),
        "cases": {case: sorted(units - plain) for case, units in by_case.items()},
        "platforms": {name: sorted(units - plain) for name, units in by_platform.items()},
        "reserved_by": {name: sorted(units - plain) for name, units in by_feature.items() if units - plain},
        "freed_by": {name: sorted(plain - units) for name, units in by_feature.items() if plain - units},
    }


def _reserved_units(registers: Any, reserved: set[int]) -> set[int]:
    """The units that make a register unusable.

    LLVM also marks nameless halves of free registers, and tuples that have only one reserved member.
    """
    parts = [{number for _, number in register["parts"]} for register in registers]
    in_free_register = set().union(*(parts[number] for number in range(len(registers)) if number not in reserved))
    unusable = reserved - in_free_register
    return {unit for number in unusable if not parts[number] & unusable for unit in registers[number]["units"]}


def _add_spills(records: Records, dumper: Dumper, back_end: BackEnd, registers: Any) -> None:
    """Each class gets a list of (features, code). The last entry whose features the CPU has applies."""
    pool = Pool(records, "spill-code")
    choices: dict[str, list[tuple[list[str], int | None]]] = {}
    forms: dict[str, list[Any]] = {}
    for groups in product(*back_end.spill_features):
        features = " ".join(groups).split()
        subtarget = (back_end.triple, "", ",".join(f"+{name}" for name in features))
        present = set(dumper.probe("subtarget", *subtarget)["features"])
        reserved = set(dumper.probe("reserved", *subtarget)["plain"])
        for found, accesses in zip(registers["classes"], dumper.probe("spills", *subtarget), strict=True):
            number = None
            if accesses and all(_covers(access, set(found["order"]) - reserved, registers) for access in accesses):
                code = [[access["opcode"], access["operands"]] for access in accesses]
                number = pool.add({"code": code, "stack": accesses[0]["stack"], "scalable": accesses[0]["scalable"]})
                forms.update(code)
            earlier = choices.setdefault(found["name"], [])
            if number != next((code for needs, code in reversed(earlier) if present.issuperset(needs)), None):
                earlier.append((features, number))
    records.update({f"spill/{name}": entries for name, entries in choices.items() if entries})
    records["spill-forms"] = forms


def _covers(access: Any, members: set[int], registers: Any) -> bool:
    """LLVM goes by size alone for a class that it never spills, and then names an opcode that cannot take it."""
    if not access or not access["classes"] or not members:
        return False
    if "RV32" in access["opcode"]:  # named for RV64's register pairs too, of which it would keep half
        return False
    if "value" not in access["operands"]:
        return True
    return members <= set(registers["classes"][access["classes"][0]]["members"])
