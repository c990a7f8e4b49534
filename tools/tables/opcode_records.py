"""The records of opcodes. Most opcodes differ only by name, so their parts are pooled."""

from typing import Any

from back_ends import Trait
from records import Pool, Records

# From MCOI::OperandType in llvm/MC/MCInstrDesc.h.
COMMON_KINDS = {1: "immediate", 2: "register", 3: "memory", 4: "pcrel", 12: "immediate"}
GENERIC_TYPES = range(6, 12)


def annotate_traits(opcodes: dict[str, Any], traits: tuple[Trait, ...]) -> None:
    unproven = [trait.name for trait in traits if not trait.holds(opcodes[trait.witness]["target_flags"])]
    if unproven:
        raise SystemExit(f"the witnesses lack their traits: {', '.join(unproven)}")
    for facts in opcodes.values():
        facts["traits"] = [trait.name for trait in traits if trait.holds(facts["target_flags"])]


def add_opcodes(records: Records, opcodes: dict[str, Any], target_kinds: dict[int, str]) -> None:
    behaviours = Pool(records, "behaviour")
    operand_lists = Pool(records, "operands")
    specs = Pool(records, "operand")
    cpu_sets: dict[int, int] = {}
    kinds = COMMON_KINDS | target_kinds
    for name, facts in opcodes.items():
        behaviour = [facts[key] for key in ("def_count", "size", "uses", "defs", "flags")] + [facts.get("traits", [])]
        operands = [specs.add(_spec(facts, position, kinds)) for position in range(len(facts["operands"]))]
        records[f"opcode/{name}"] = [
            behaviours.add(behaviour),
            operand_lists.add({"specs": operands, "index": facts.get("index", {})}),
            cpu_sets.setdefault(facts["cpus"], len(cpu_sets)) if "cpus" in facts else None,
            facts.get("related", {}),
        ]
    records["cpu-sets"] = list(cpu_sets)


def _spec(facts: dict[str, Any], position: int, kinds: dict[int, str]) -> list[object]:
    """The fields of an OperandSpec, with a class for each hardware mode."""
    operand_type, tied_to, early_clobber, is_predicate, is_optional_def = facts["operands"][position]
    classes = {mode: names[position] for mode, names in facts["classes"].items()}
    type_index = GENERIC_TYPES.index(operand_type) if operand_type in GENERIC_TYPES else None
    kind = kinds.get(operand_type, "unknown") if type_index is None else "register"
    return [classes, kind, type_index, tied_to if tied_to >= 0 else None, early_clobber, is_predicate, is_optional_def]
