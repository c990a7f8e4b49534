"""`mirtool analyze stats`."""

from collections import Counter
from collections.abc import Iterator
from math import floor

from mirtool.analysis.control_flow import Loops
from mirtool.ir import Function
from mirtool.semantics.registry import meaning_of

from . import Record, Row

_SHOWN = ("blocks", "loops", "instructions", "phis", "copies", "loads", "stores", "calls", "virtual_registers")
COLUMNS = [f">{key.replace('_', ' ')}" for key in _SHOWN] + [">with semantics", "without semantics"]
WITHOUT_TABLES = "the back end's own loads, stores and calls are not counted"


def measure(function: Function) -> Record:
    code = [inst for inst in function.instructions() if not inst.is_debug and inst.opcode != "BUNDLE"]
    # Barriers and control-flow pseudos claim to load and store only so that nothing moves across them.
    accesses = [
        inst.info for inst in code if not inst.info.is_opaque and (inst.memory or not inst.info.has_side_effects)
    ]
    opcodes = Counter(inst.opcode for inst in code)
    arch = function.machine.arch
    unknown = Counter(inst.opcode for inst in code if not inst.is_phi and meaning_of(inst.info, arch) is None)
    registers = function.registers
    return {
        "blocks": len(function.blocks),
        "loops": len(function.analysis(Loops).loops),
        "instructions": len(code),
        "phis": sum(inst.is_phi for inst in code),
        "copies": opcodes["COPY"],
        "loads": sum(info.may_load for info in accesses),
        "stores": sum(info.may_store for info in accesses),
        "calls": sum(inst.info.is_call for inst in code),
        "virtual_registers": sum(bool(registers.defs(name) or registers.uses(name)) for name in registers.names()),
        "opcodes": dict(opcodes.most_common()),
        "with_semantics": 1 - unknown.total() / max(len(code), 1),
        "without_semantics": dict(unknown.most_common()),
    }


def rows(record: Record) -> Iterator[Row]:
    share = f"{floor(1000 * record['with_semantics']) / 10:g}%"  # 100% only if nothing is missing
    yield [*(record[key] for key in _SHOWN), share, " ".join(record["without_semantics"])]
