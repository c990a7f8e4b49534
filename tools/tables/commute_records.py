"""The records of x86 instructions whose tied source can change places with another."""

import re

from back_ends import X86
from dumper import Dumper
from records import Pool, Records

# LLVM exchanges the sources of a double shift, but that changes the flags, and the result of a shift by zero.
INEXACT = re.compile(r"SH[LR]D\d")


def add_commutes(records: Records, dumper: Dumper) -> None:
    """Each choice is the other source's position, the new opcode, and the immediate's position and table, if any.

    A table gives the new immediate for each old one, or None where there is no exchange.
    """
    tables = Pool(records, "commuted-immediates")
    choices: dict[str, list[object]] = {}
    for found in dumper.probe("commutes", X86.triple):
        opcodes = {outcome[0] for outcome in found["outcomes"] if outcome}
        if len(opcodes) != 1 or INEXACT.match(found["name"]):
            continue
        immediate = None
        if found["immediate"] >= 0:
            immediate = [found["immediate"], tables.add([outcome and outcome[1] for outcome in found["outcomes"]])]
        choices.setdefault(found["name"], []).append([found["other"], opcodes.pop(), immediate])
    records.update({f"commutes/{name}": each for name, each in choices.items()})
