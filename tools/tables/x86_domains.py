"""The records of x86 opcodes that have an equivalent in another execution domain."""

from typing import Any

from back_ends import X86
from dumper import Dumper
from records import Pool, Records

# The features at which the choice of forms changes; each implies those before it.
LEVELS = ("sse2", "avx", "avx2", "avx512f", "avx512dq")
# Asked about these on a CPU that lacks them, LLVM answers with wrong immediates.
AVX2_BLENDS = ("VPBLENDD", "VPBLENDWY")

Form = tuple[str, int | None]  # an opcode, with its immediate if that depends on the domain


def add_domains(records: Records, dumper: Dumper, opcodes: dict[str, Any]) -> None:
    answers = {level: dumper.probe("domains", X86.triple, "", f"+{level}") for level in LEVELS}
    answers["avx"] = {name: facts for name, facts in answers["avx"].items() if not name.startswith(AVX2_BLENDS)}
    rescaled = _rescaled_opcodes(answers)
    choices, operations = Pool(records, "domain-choices"), _Operations()
    levels: dict[str, dict[str, int]] = {}
    for level, answer in answers.items():
        for name, facts in sorted(answer.items()):
            keeps_immediate = name not in rescaled
            rows = [_row(row, keeps_immediate) for row in facts["forms"][: 1 if keeps_immediate else None]]
            for immediate, row in enumerate(rows):
                for form in filter(None, row):
                    operations.unite((name, None if keeps_immediate else immediate), form)
            alike = _row(facts["alike"], keeps_immediate)
            choice = {"neutral": facts["neutral"], "rows": rows, "alike": None if alike == rows[0] else alike}
            levels.setdefault(name, {})[level] = choices.add(choice)
    records.update({f"domains/{name}": found for name, found in levels.items()})
    operations.add_records(records, opcodes)


def _rescaled_opcodes(answers: dict[str, Any]) -> set[str]:
    """Those whose immediate decides the choices or changes with them, and all their other forms."""
    rescaled: set[str] = set()
    families = []
    for answer in answers.values():
        for name, facts in answer.items():
            rows = facts["forms"]
            families.append({name, *(form[0] for row in rows for form in row if form)})
            if any(row != [form and [form[0], immediate] for form in rows[0]] for immediate, row in enumerate(rows)):
                rescaled.add(name)
    while new := {name for family in families if family & rescaled for name in family} - rescaled:
        rescaled |= new
    return rescaled


def _row(row: list[Any], keeps_immediate: bool) -> list[Form | None]:
    return [form and (form[0], None if keeps_immediate else form[1]) for form in row]


class _Operations:
    """Groups the forms that compute the same, and names each group after its first member."""

    def __init__(self) -> None:
        self._groups: dict[Form, set[Form]] = {}

    def unite(self, first: Form, second: Form) -> None:
        group = self._groups.get(first, {first}) | self._groups.get(second, {second})
        self._groups.update(dict.fromkeys(group, group))

    def add_records(self, records: Records, opcodes: dict[str, Any]) -> None:
        for name in sorted({name for name, _ in self._groups}):
            immediates = [None] if (name, None) in self._groups else range(256)
            groups = [self._groups.get((name, each), {(name, each)}) for each in immediates]
            symmetric = all(_has_free_order(opcodes[each]) for each, _ in groups[0])
            records[f"domain-operation/{name}"] = {"names": [min(group) for group in groups], "symmetric": symmetric}


def _has_free_order(facts: dict[str, Any]) -> bool:
    """Only a plain pair of sources: a blend commutes by changing its immediate, and a mask comes before the pair."""
    return "is_commutable" in facts["flags"] and len(facts["operands"]) - facts["def_count"] == 2
