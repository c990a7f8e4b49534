"""Reads what `llc -print-changed` prints, and turns it into MIR.

A dump has a function's whole code in nearly MIR's syntax, and its properties, live-ins and jump tables. It has too
little of the frame, the constant pool and the target's own state. Those come from a header that llc wrote as MIR, at a
point where they were the same. So do the spellings of register masks and of inline assembly's flags.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

DUMP_FLAGS = ("-print-regmask-num-regs=-1", "-print-slotindexes=false")

_DUMP = r"# Machine code for function [^\n]*\n(?s:.*?)\n# End machine code for function [^\n]*\n"
_BANNER = re.compile(
    rf"^\*\*\* IR Dump After (?P<title>.*?)(?: \((?P<name>[\w-]+)\))? on (?P<function>.*?)"
    rf"(?: (?:omitted because no change|filtered out) \*\*\*$| \*\*\*\n(?P<dump>{_DUMP}))",
    re.M,
)
_PROPERTIES = {
    "legalized": "Legalized",
    "regBankSelected": "RegBankSelected",
    "selected": "Selected",
    "failedISel": "FailedISel",
    "tracksRegLiveness": "TracksLiveness",
    "noPhis": "NoPHIs",
    "isSSA": "IsSSA",
    "noVRegs": "NoVRegs",
}
_BY_POSITION = ("callSites", "debugValueSubstitutions", "calledGlobals")  # they point at instructions by number
_NOT_LENT = {*_PROPERTIES, *_BY_POSITION, "registers", "liveins", "jumpTable", "tracksDebugUserValues"}
_STRING = r'"[^"\n]*"'
_DEBUG_LINE = re.compile(r"^ *(?:[a-z-]+ )*DBG_(?:VALUE|VALUE_LIST|INSTR_REF|PHI|LABEL)\b.*\n", re.M)
# Metadata that a machine pass made is printed as an address.
_NOISE = re.compile(
    rf"({_STRING})| *;.*|,? debug-(?:location (?:!\d+|<0x\w+>|!DILocation\([^)]*\))|instr-number \d+)"
    r"|, ![\w.]+ <0x\w+>"
)
_CLASS = re.compile(rf"{_STRING}|%(\d+)((?:\.\w+)?):(\w+)")
_MASK = re.compile(r"(?<= )<regmask (\d+)>(?=,|$| ::)", re.M)
_MIR_MASK = re.compile(r"(?<=, )(?:CustomRegMask\([^)]*\)|(?:\w+_)?(?:csr|noregs)\w*|amdgpu_all\w+)(?=,|$| ::)", re.M)
_ASSEMBLY = re.compile(rf"INLINEASM(?:_BR)? (&(?:{_STRING}|[^\s,]*))(.*)")
_ASSEMBLY_FLAG = re.compile(r"^(?: \[\w+\])+|, \$\d+:\[[^]]*\]")
_MIR_ASSEMBLY_FLAG = re.compile(r", \d+ /\*.*?\*/")
_ENTRY = re.compile(r"^(\w+):.*\n(?: .*\n)*", re.M)


class Masks:
    """Numbers the register masks. Each lists all that a call keeps, which on a GPU is most of llc's log."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def shortened(self, line: bytes) -> bytes:
        head, found, rest = line.partition(b" <regmask")
        if not found or head.count(b'"') % 2:
            return line
        registers, _, tail = rest.partition(b">")
        number = self._numbers.setdefault(registers, len(self._numbers))
        return b"%b <regmask %d>%b" % (head, number, self.shortened(tail))

    def spelt(self, number: str) -> str:
        return f"CustomRegMask({','.join(list(self._numbers)[int(number)].decode().split())})"


@dataclass(frozen=True)
class Dump:
    text: str

    @cached_property
    def preamble(self) -> str:
        return self.text.partition("\nbb.")[0]

    @cached_property
    def properties(self) -> list[str]:
        return self.text[: self.text.index("\n")].rpartition(": ")[2].split(", ")

    @cached_property
    def code(self) -> str:
        """Without comments and debug information."""
        code = self.text[len(self.preamble) + 1 : self.text.rindex("\n# End machine code")]
        return _NOISE.sub(r"\1", _DEBUG_LINE.sub("", re.sub(r"(?m)^; predecessors.*\n", "", code)))

    @property
    def substance(self) -> tuple[str, str]:
        """A pass that only notes a property, or moves debug information, has changed nothing to check."""
        return self.preamble.partition("\n")[2], self.code

    @property
    def has_code(self) -> bool:
        return "\nbb." in self.text and "FailedISel" not in self.properties

    @property
    def borrowed(self) -> list[str]:
        """What it shows of the parts that it needs a header for."""
        own = ("# ", "Function Live Ins", "%jump-table.")
        return [line for line in self.preamble.split("\n") if line and not line.startswith(own)]

    def is_of(self, mir: str) -> bool:
        """Whether a function that llc wrote as MIR has the same blocks, opcodes and registers."""
        return _skeleton(self.code) == _skeleton(_DEBUG_LINE.sub("", _split(mir)[1]))


class PassRun(NamedTuple):
    """One pass on one function."""

    name: str  # its title, if it has no name for the command line
    instance: int  # from zero, as in `-stop-after=machine-cp,1`
    position: int  # among all the passes that ran on the function
    function: str
    dump: Dump | None  # if it changed the function

    @property
    def label(self) -> str:
        return f"{self.name},{self.instance}" if self.instance else self.name


def pass_runs(log: str, skipped: Counter[str]) -> Iterator[PassRun]:
    instances: Counter[tuple[str, str]] = Counter()
    positions: Counter[str] = Counter()
    for found in _BANNER.finditer(log):
        name, function = found["name"] or found["title"], found["function"]
        dump = Dump(found["dump"]) if found["dump"] else None
        yield PassRun(name, skipped[name] + instances[function, name], positions[function], function, dump)
        instances[function, name] += 1
        positions[function] += 1


def printed_functions(log: str) -> dict[str, Dump]:
    """What the pass `machineinstr-printer` printed."""
    texts = re.findall(_DUMP, log)
    return {text.partition("\n")[0].rpartition(": ")[0].split(" ", 5)[5]: Dump(text) for text in texts}


def without_dumps(log: str) -> str:
    """llc's own messages."""
    return re.sub(r"(?m)\A\n+|(?<=\n)\n+", "", re.sub(rf"(?m)^# :\n|{_DUMP}", "", _BANNER.sub("", log)))


class Lender:
    """A function as llc wrote it in MIR, with the dump of the same moment. It lends later dumps what they lack."""

    def __init__(self, mir: str, dump: Dump, numbered: Masks) -> None:
        self._numbered = numbered
        header, body = _split(mir)
        self._entries = {entry[1]: entry[0] for entry in _ENTRY.finditer(header)}
        masks, names = _MASK.findall(dump.code), _MIR_MASK.findall(body)
        self._masks = dict(zip(masks, names, strict=True)) if len(masks) == len(names) else {}
        self._flags = {
            (dumped[0], flag): spelt
            for dumped, written in zip(_ASSEMBLY.findall(dump.code), _ASSEMBLY.findall(body), strict=False)
            for flag, spelt in zip(
                _ASSEMBLY_FLAG.findall(dumped[1]), _MIR_ASSEMBLY_FLAG.findall(written[1]), strict=False
            )
        }

    def agrees_with(self, other: Lender) -> bool:
        """Whether the two lend the same header."""
        keys = (self._entries.keys() | other._entries.keys()) - _NOT_LENT
        return all(self._entries.get(key) == other._entries.get(key) for key in keys)

    def mir(self, dump: Dump) -> str:
        """The text of the function's document."""
        classes: dict[int, str] = {}
        body = "".join(self._lines(dump.code, classes))
        entries = self._entries | {
            key: f"{key}: {str(word in dump.properties).lower()}\n"
            for key, word in _PROPERTIES.items()
            if key in self._entries
        }
        entries["registers"] = _list("registers", [f"id: {n}, class: {classes[n]}" for n in sorted(classes)])
        entries["liveins"] = _list("liveins", list(_live_ins(dump, classes)))
        if "jumpTable" in entries:
            entries["jumpTable"] = entries["jumpTable"].partition("  entries:")[0] + _jump_tables(dump)
        for key in _BY_POSITION:
            entries.pop(key, None)
        return f"{''.join(entries.values())}body: |\n{body}"

    def body(self, code: str) -> str:
        """The lines of a dump's code that has no virtual registers."""
        return "".join(self._lines(code, {}))

    def _lines(self, code: str, classes: dict[int, str]) -> Iterator[str]:
        def note_class(found: re.Match[str]) -> str:
            if found[1] is None:
                return found[0]
            classes[int(found[1])] = found[3]
            is_result = found.start() < found.string.find(" = ")
            return found[0] if is_result else f"%{found[1]}{found[2]}"

        lines = [line for line in code.split("\n") if line.strip()]
        for line, following in zip(lines, [*lines[1:], ""], strict=False):
            line = _CLASS.sub(note_class, line)
            if "INLINEASM" in line:
                line = _ASSEMBLY.sub(self._assembly, line)
            elif "(tied-def" in line and not re.search(r"STATEPOINT|implicit[^,]*\(tied-def", line):
                line = re.sub(r"\(tied-def \d+\)", "", line)  # the opcode implies these
            yield f"  {_MASK.sub(self._mask, line)}\n"
            if line.startswith("bb.") and not following.startswith("  successors:"):
                yield "    successors:\n"  # or a reader would guess them

    def _mask(self, found: re.Match[str]) -> str:
        return self._masks.get(found[1]) or self._numbered.spelt(found[1])

    def _assembly(self, found: re.Match[str]) -> str:
        operands = _ASSEMBLY_FLAG.sub(lambda flag: self._flags.get((found[1], flag[0]), flag[0]), found[2])
        return found.string[found.start() : found.start(2)] + operands


def _split(mir: str) -> tuple[str, str]:
    header, _, body = mir.partition("\nbody:")
    return header + "\n", body


def _skeleton(code: str) -> list[str]:
    code = re.sub(rf"{_STRING}|<regmask[^>]*>|CustomRegMask\([^)]*\)|/\*.*?\*/|\$\d+:\[[^]]*\]| :: .*", "", code)
    return re.findall(r"\bbb\.\d+|[%$](?:\d+|(?<=\$)\w+)|(?<= )[A-Z]\w+|\b(?:killed|dead|undef)\b", code)


def _list(key: str, items: list[str]) -> str:
    return f"{key}:\n" + "".join(f"  - {{ {item} }}\n" for item in items) if items else f"{key}: []\n"


def _live_ins(dump: Dump, classes: dict[int, str]) -> Iterator[str]:
    line = dump.preamble.partition("Function Live Ins: ")[2]
    for register, copy in re.findall(r"(\$\w+)(?: in %(\w+))?", line):
        is_in_code = int(copy) in classes if copy.isdigit() else bool(copy) and f"%{copy}:" in dump.code
        yield f"reg: '{register}', virtual-reg: '{f'%{copy}' if is_in_code else ''}'"


def _jump_tables(dump: Dump) -> str:
    tables = re.findall(r"(?m)^%jump-table\.(\d+):(.*)", dump.preamble)
    return "  entries:\n" + "".join(
        f"    - id: {number}\n      blocks: {blocks.split()}\n" for number, blocks in tables
    )
