"""`mirtool analyze domains`."""

from collections.abc import Iterator

from mirtool.analysis.domains import Crossing, DomainRules, find_crossings
from mirtool.cli.flow import instruction_text
from mirtool.ir import Function, Reg
from mirtool.target import target_of, targets_with

from . import Record, Row

COLUMNS = (">crossings", "block", ">line", "register", "from", "to", "instruction")
WITHOUT_TABLES = "no instruction has a domain"


def measure(function: Function) -> Record:
    rules = target_of(function.machine).domains
    if rules is None:
        known = ", ".join(targets_with(lambda target: target.domains))
        raise function.error(f"execution domains are known only for {known}, and '{function.name}' is no such code")
    for inst in function.instructions():
        if rules.domain_of(inst) and any(isinstance(each, Reg) and each.is_virtual for each in inst.operands):
            raise inst.error("domains are followed through physical registers; allocate registers first")
    crossings = [_describe(crossing, rules) for crossing in find_crossings(function, rules)]
    return {"count": len(crossings), "crossings": crossings}


def _describe(crossing: Crossing, rules: DomainRules) -> Record:
    reader, register, writer = crossing
    return {
        "block": f"bb.{reader.block.number}",
        "line": reader.line,
        "register": register,
        "from": rules.names[rules.domain_of(writer)],
        "from_line": writer.line,
        "to": rules.names[rules.domain_of(reader)],
        "instruction": instruction_text(reader),
    }


def rows(record: Record) -> Iterator[Row]:
    yield [record["count"]]
    for each in record["crossings"]:
        source = f"{each['from']} (line {each['from_line']})"
        yield "", each["block"], each["line"], each["register"], source, each["to"], each["instruction"]
