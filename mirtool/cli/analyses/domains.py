"""`mirtool analyze domains`."""

from collections.abc import Iterator

from mirtool.analysis.crossings import Crossing, find_crossings
from mirtool.cli.flow import instruction_text
from mirtool.ir import Function, Reg
from mirtool.targets.x86.domains import DOMAIN_NAMES, VECTOR_REGISTERS, domain_of

from . import Record, Row

COLUMNS = (">crossings", "block", ">line", "register", "from", "to", "instruction")
WITHOUT_TABLES = "no instruction has a domain"


def measure(function: Function) -> Record:
    if function.machine.arch != "x86":
        raise function.error(f"only x86-64 has execution domains, and '{function.name}' is not x86-64 code")
    for inst in function.instructions():
        if domain_of(inst) and any(isinstance(each, Reg) and each.is_virtual for each in inst.operands):
            raise inst.error("domains are followed through physical registers; allocate registers first")
    crossings = [_describe(crossing) for crossing in find_crossings(function)]
    return {"count": len(crossings), "crossings": crossings}


def _describe(crossing: Crossing) -> Record:
    reader, number, writer = crossing
    return {
        "block": f"bb.{reader.block.number}",
        "line": reader.line,
        "register": next(reg.name for reg in reader.uses if VECTOR_REGISTERS.get(reg.name) == number),
        "from": DOMAIN_NAMES[domain_of(writer)],
        "from_line": writer.line,
        "to": DOMAIN_NAMES[domain_of(reader)],
        "instruction": instruction_text(reader),
    }


def rows(record: Record) -> Iterator[Row]:
    yield [record["count"]]
    for each in record["crossings"]:
        source = f"{each['from']} (line {each['from_line']})"
        yield "", each["block"], each["line"], each["register"], source, each["to"], each["instruction"]
