"""Rewrites mirtool/machine/tables from LLVM 22's libraries. Needs clang-22, lld-22 and llvm-22-dev."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import amdgpu
from allocation_records import add_allocation
from back_ends import AMDGPU, BACK_ENDS, PACKAGE, X86, BackEnd
from commute_records import add_commutes
from cpu_records import Survey, add_cpus
from dumper import Dumper
from opcode_records import add_opcodes, annotate_traits
from records import Records, runs
from register_records import add_registers
from x86_domains import add_domains

from mirtool.machine.store import pack

TABLES = PACKAGE / "machine" / "tables"


def back_end_records(dumper: Dumper, back_end: BackEnd) -> Records:
    records: Records = {}
    survey = add_cpus(records, dumper, back_end)
    registers = dumper.probe("registers", back_end.triple, back_end.cpu)
    sizes = {mode: dumper.probe("sizes", back_end.triple, *subtarget) for mode, subtarget in survey.modes.items()}
    opcodes = read_opcodes(dumper, back_end, survey, registers)
    annotate_traits(opcodes, back_end.traits)
    reserved = sorted(survey.reserved or ())
    files, kinds = {}, {}
    if back_end is AMDGPU:
        amdgpu.annotate_opcodes(dumper, opcodes, survey.cpus)
        amdgpu.add_feature_losses(records, dumper, opcodes, survey.cpus)
        files = amdgpu.class_files({found["name"]: found for found in registers["classes"]})
        kinds = amdgpu.operand_kinds(opcodes)
        reserved = [
            each for each in reserved if not amdgpu.GENERAL_REGISTER.match(registers["registers"][each]["name"])
        ]
    records["reserved"] = runs(reserved)
    add_registers(records, registers, sizes, files)
    add_opcodes(records, opcodes, kinds)
    if back_end is X86:
        add_commutes(records, dumper)
        add_domains(records, dumper, opcodes)
    add_allocation(records, dumper, back_end, registers)
    return records


def read_opcodes(dumper: Dumper, back_end: BackEnd, survey: Survey, registers: Any) -> dict[str, Any]:
    """The facts of each opcode, with names in place of the numbers of registers and classes."""
    opcodes = dumper.probe("opcodes", back_end.triple, back_end.cpu)
    for facts in opcodes:
        facts["classes"] = {}
        for key in ("uses", "defs"):
            facts[key] = [registers["registers"][number]["name"] for number in facts[key]]
    class_names = {number: found["name"] for number, found in enumerate(registers["classes"])}
    for mode, subtarget in survey.modes.items():
        for facts, numbers in zip(opcodes, dumper.probe("operand-classes", back_end.triple, *subtarget), strict=True):
            facts["classes"][mode] = [class_names.get(number) for number in numbers]
    return {facts["name"]: facts for facts in opcodes}


def generic_records(dumper: Dumper) -> Records:
    """The opcodes that all back ends share, with nothing that is particular to the one that was asked."""
    mode = "0"
    cpu = {"features": [], "mode": mode, "modes": {}, "support_bits": 0}
    records: Records = {"cpu/": cpu, "unknown-cpu": cpu, "pointer-bits": {"0": 64}}
    opcodes = {
        facts["name"]: {**facts, "classes": {mode: [None] * len(facts["operands"])}}
        for facts in dumper.probe("opcodes", X86.triple)
        if facts["is_shared"]
    }
    add_opcodes(records, opcodes, {})
    return records


def write_table(arch: str, records: Records) -> None:
    data = pack(records)
    (TABLES / f"{arch}.table").write_bytes(data)
    print(f"{arch}: {len(records)} records, {len(data)} bytes", flush=True)


def write_triple_names() -> None:
    names = {name: back_end.arch for back_end in BACK_ENDS.values() for name in back_end.spellings}
    (TABLES / "triples.json").write_text(json.dumps(names) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(BACK_ENDS), help="skip the other back ends")
    parser.add_argument("--cache", type=Path, help="keep the dumper and its answers in this directory")
    arguments = parser.parse_args()
    write_triple_names()
    with tempfile.TemporaryDirectory() as scratch:
        dumper = Dumper(arguments.cache or Path(scratch))
        write_table("generic", generic_records(dumper))
        for back_end in BACK_ENDS.values():
            if arguments.only in (None, back_end.arch):
                write_table(back_end.arch, back_end_records(dumper, back_end))


if __name__ == "__main__":
    main()
