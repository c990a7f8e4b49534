"""The records of registers, sub-register indices and classes."""

from typing import Any

from records import Pool, Records, hex_bit_set, runs

from mirtool.machine.registers import NAMES_PER_RECORD


def add_registers(records: Records, facts: Any, sizes: dict[str, Any], files: dict[str, list[str]]) -> None:
    """`facts` is the answer of the `registers` probe, `sizes` that of the `sizes` probe in each hardware mode."""
    names = [register["name"] for register in facts["registers"]]
    for start in range(0, len(names), NAMES_PER_RECORD):
        records[f"register-names/{start // NAMES_PER_RECORD}"] = names[start : start + NAMES_PER_RECORD]
    _add_physical_registers(records, facts, next(iter(sizes.values()))["classes"])
    _add_indices(records, facts, sizes)
    _add_classes(records, facts, sizes, files)
    for name, preserved in facts["masks"].items():
        records[f"mask/{name}"] = runs(preserved)
    records["constant"] = runs(number for number, found in enumerate(facts["registers"]) if found["is_constant"])
    records["callee-saved"] = runs(facts["callee_saved"])
    records["stack-pointer"] = names[facts["stack_pointer"]]
    records["frame-pointer"] = names[facts["frame_pointer"]]


def _add_physical_registers(records: Records, facts: Any, class_sizes: list[list[int]]) -> None:
    classes = facts["classes"]
    holders: dict[int, list[int]] = {}
    for number, found in enumerate(classes):
        for member in found["members"]:
            holders.setdefault(member, []).append(number)
    # Tuples of one shape lie at the same distances from their parts, so they share a record.
    shapes = Pool(records, "register-parts")
    for number, register in list(enumerate(facts["registers"]))[1:]:
        minimal = widest = None
        if number in holders:
            minimal = classes[_minimal_class(classes, holders[number])]["name"]
            widest = classes[max(holders[number], key=lambda holder: class_sizes[holder][0])]["name"]
        shape = shapes.add({facts["index_names"][index]: part - number for index, part in register["parts"]})
        records[f"register/{register['name']}"] = [number, runs(sorted(register["units"])), minimal, widest, shape]


def _minimal_class(classes: list[Any], holders: list[int]) -> int:
    smallest = holders[0]
    for holder in holders:
        if holder in classes[smallest]["subclasses"]:
            smallest = holder
    return smallest


def _add_indices(records: Records, facts: Any, sizes: dict[str, Any]) -> None:
    names = records["index-names"] = facts["index_names"]
    for number, name in list(enumerate(names))[1:]:
        records[f"index/{name}"] = [number, {mode: found["indices"][number] for mode, found in sizes.items()}]
    composed: dict[str, dict[str, str]] = {}
    for outer, inner, result in facts["compositions"]:
        if result:
            composed.setdefault(f"index-compose/{names[outer]}", {})[names[inner]] = names[result]
    records.update(composed)


def _add_classes(records: Records, facts: Any, sizes: dict[str, Any], files: dict[str, list[str]]) -> None:
    indices = facts["index_names"]
    names = records["class-names"] = [found["name"] for found in facts["classes"]]
    for number, found in enumerate(facts["classes"]):
        name = found["name"]
        records[f"class/{name}"] = {
            "number": number,
            "sizes": {mode: in_mode["classes"][number] for mode, in_mode in sizes.items()},
            "allocatable": found["allocatable"],
            "allocatable_class": names[found["allocatable_class"]] if found["allocatable_class"] >= 0 else None,
            "lane_mask": found["lane_mask"],
            "files": files.get(name, []),
            "subclasses": hex_bit_set(found["subclasses"]),
            "members": runs(found["members"]),
            "order": runs(found["order"]),
        }
        records[f"class-with-part/{name}"] = _indices_by_class(found["with_part"], names)
        records[f"class-wholes/{name}"] = {indices[index]: hex_bit_set(wholes) for index, wholes in found["wholes"]}
    records["banks"] = {bank: [names[number] for number in covered] for bank, covered in facts["banks"].items()}


def _indices_by_class(answers: list[list[int]], class_names: list[str]) -> dict[str, str]:
    """Many indices give the same class, so (index, class) pairs are stored as a set of indices for each class."""
    indices: dict[str, list[int]] = {}
    for index, number in answers:
        indices.setdefault(class_names[number], []).append(index)
    return {name: hex_bit_set(numbers) for name, numbers in indices.items()}
