"""The records of CPUs and features."""

import re
from dataclasses import dataclass, field

from back_ends import BackEnd
from dumper import Dumper, ProbeError
from records import Records

POINTER_LAYOUT = re.compile(r"-p(\d+):(\d+)")
NOT_64_BIT = re.compile("64-bit code requested|requires an RV64 CPU")


@dataclass
class Survey:
    """What was learnt from visiting every CPU."""

    cpus: list[str] = field(default_factory=list)
    modes: dict[str, tuple[str, str]] = field(default_factory=dict)  # hardware mode -> a CPU and features in it
    reserved: set[int] | None = None  # registers that every subtarget reserves

    def visit(self, dumper: Dumper, back_end: BackEnd, cpu: str, features: str = "") -> tuple[list[str], str]:
        facts = dumper.probe("subtarget", back_end.triple, cpu, features)
        mode = str(facts["mode"])
        self.modes.setdefault(mode, (cpu, features))
        self.reserved = set(facts["reserved"]) if self.reserved is None else self.reserved & set(facts["reserved"])
        return facts["features"], mode


def add_cpus(records: Records, dumper: Dumper, back_end: BackEnd) -> Survey:
    facts = dumper.probe("back-end", back_end.triple, back_end.cpu)
    for feature in facts["implies"]:
        records[f"feature/{feature}"] = sorted(_implied(feature, facts["implies"]))
    widths = {space: int(bits) for space, bits in POINTER_LAYOUT.findall(facts["data_layout"])}
    records["pointer-bits"] = {"0": facts["pointer_bits"], **widths}

    survey = Survey()
    for cpu in ["", *facts["cpus"]]:
        try:
            features, mode = survey.visit(dumper, back_end, cpu)
        except ProbeError as error:
            if NOT_64_BIT.search(str(error)):
                continue
            raise
        modes = {name: survey.visit(dumper, back_end, cpu, f"+{name}")[1] for name in back_end.mode_features}
        record = {"features": features, "mode": mode, "modes": modes, "support_bits": 1 << len(survey.cpus)}
        records[f"cpu/{cpu}"] = record
        survey.cpus.append(cpu)
        if not cpu:
            default = record
    # An unknown CPU has the default one's features, and only the opcodes that every CPU has.
    records["unknown-cpu"] = {**default, "support_bits": (1 << len(survey.cpus)) - 1}
    if back_end.triple_versions:
        _add_triples(records, dumper, back_end)
    return survey


def _add_triples(records: Records, dumper: Dumper, back_end: BackEnd) -> None:
    """The features that each spelling of the architecture gives when no CPU is named."""
    system = back_end.triple.partition("-")[2]
    for name in back_end.spellings:
        records[f"triple/{name}"] = dumper.probe("subtarget", f"{name}-{system}")["features"]


def _implied(feature: str, implies: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    waiting = [feature]
    while waiting:
        new = set(implies[waiting.pop()]) - found
        found |= new
        waiting += new
    return found
