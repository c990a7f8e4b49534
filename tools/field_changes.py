"""Changes one field of MIR text. It works on the text alone, so it shares no blind spot with mirtool's reader.

A name is replaced by another of its kind from the same file, which keeps most mutants readable.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from random import Random

Change = Callable[[str, Random], str | None]

_INSTRUCTION = r"(?m)^    +(?!successors:|liveins:)[^\s}].*\n"
_CONDITIONS = ["eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle"]
_FLAGS = ["nsw", "nuw", "exact", "disjoint", "nneg", "samesign", "nnan", "nsz", "frame-setup", "frame-destroy"]
_ACCESS_FLAGS = ["volatile ", "invariant ", "dereferenceable invariant ", "non-temporal "]
_NUMBER = r"(?<![\w.%$#!-])-?\d+(?![\w.])"


def _span(text: str, part: str) -> tuple[int, int]:
    header, body = text.index("\nname:"), text.index("\nbody:")
    return {"module": (0, header), "header": (header, body), "body": (body + 20, text.rindex("\n..."))}[part]


def _replace(part: str, pattern: str, new: Callable[[str, list[str], Random], str], text: str, random: Random):
    """`new` gets one match, and all that are spelt differently."""
    found = list(re.compile(pattern).finditer(text, *_span(text, part)))
    if not found:
        return None
    old = random.choice(found)
    others = sorted({each[0] for each in found} - {old[0]}) or [old[0]]
    return text[: old.start()] + new(old[0], others, random) + text[old.end() :]


def _other(old: str, others: list[str], random: Random) -> str:
    return random.choice(others)


def _similar(old: str, others: list[str], random: Random) -> str:
    return random.choice([each for each in others if each[:2] == old[:2]] or others)


def _nearby(old: str, others: list[str], random: Random) -> str:
    value = int(old)
    return str(random.choice([value + 1, value - 1, value ^ 1 << random.randrange(7), value * 2, value // 2, 0]))


def _one_of(*words: str) -> Callable[[str, list[str], Random], str]:
    return lambda old, others, random: random.choice(words).replace("*", old)


def _swap_lines(text: str, random: Random) -> str | None:
    lines = list(re.compile(_INSTRUCTION).finditer(text, *_span(text, "body")))
    index = random.randrange(len(lines) - 1)
    first, second = lines[index : index + 2]
    between = text[first.end() : second.start()]
    return text[: first.start()] + second[0] + between + first[0] + text[second.end() :]


def _swap_operands(old: str, others: list[str], random: Random) -> str:
    return ", ".join(reversed(old.split(", ")))


_REGISTER = r"(?:%\d+|\$\w+)"
_REGISTER_FLAGS = r"\b(?:killed|dead|undef|renamable|internal|early-clobber) "
CHANGES: dict[str, Change] = {
    "immediate": partial(_replace, "body", _NUMBER, _nearby),
    "virtual register": partial(_replace, "body", r"%\d+\b(?!:)", _other),
    "physical register": partial(_replace, "body", r"\$\w+", _similar),
    "subregister": partial(_replace, "body", r"(?<=[\dg]\.)i?sub\w+", _other),
    "class": partial(_replace, "body", r"(?<=\d:)[a-z]\w+", _other),
    "operand order": partial(_replace, "body", f"{_REGISTER}, {_REGISTER}", _swap_operands),
    "opcode": partial(_replace, "body", r"(?<= )[A-Z]\w+", _similar),
    "flag": partial(_replace, "body", r"(?<== )(?=[A-Z])", _one_of(*(f"{flag} " for flag in _FLAGS))),
    "flag on a use": partial(_replace, "body", r"(?<=[,A-Z] )(?=%\d|\$)", _one_of("killed ", "undef ")),
    "flag on a result": partial(_replace, "body", r"(?<=    |def )(?=%\d|\$|renam)", _one_of("dead ", "undef ")),
    "lost flag": partial(_replace, "body", _REGISTER_FLAGS, _one_of("")),
    "implicit operand": partial(_replace, "body", r", implicit[\w -]* \$\w+", _one_of("")),
    "condition": partial(_replace, "body", r"(?<=intpred\()\w+", _one_of(*_CONDITIONS)),
    "block": partial(_replace, "body", r"%bb\.\d+(?![\d(])", _other),
    "successor": partial(_replace, "body", r"%bb\.\d+(?=\(0x)", _other),
    "live-in": partial(_replace, "body", r"(?<=liveins: )\$[\w:]+,?", _one_of("")),
    "access flag": partial(_replace, "body", r"(?<=:: \()(?:volatile )?", _one_of("", *_ACCESS_FLAGS)),
    "access": partial(_replace, "body", r"(?m) :: \(.*$", _other),
    "symbol": partial(_replace, "body", r"@\w+|%(?:fixed-stack|stack|const)\.\d+", _similar),
    "target flags": partial(_replace, "body", r"target-flags\(.*?\) ", _other),
    "deleted line": partial(_replace, "body", _INSTRUCTION, _one_of("")),
    "repeated line": partial(_replace, "body", _INSTRUCTION, _one_of("**")),
    "swapped lines": _swap_lines,
    "header number": partial(_replace, "header", r"(?<!id: )" + _NUMBER, _nearby),
    "header switch": partial(_replace, "header", r"\b(?:true|false)\b", _other),
    "header register": partial(_replace, "header", r"\$\w+", _similar),
    "header class": partial(_replace, "header", r"(?<=class: )\w+", _other),
    "module number": partial(_replace, "module", r"(?:(?<=i32 )|(?<=align ))" + _NUMBER, _nearby),
    "module word": partial(_replace, "module", r"\b(?:signext|zeroext|dso_local|noundef|nounwind) ", _one_of("")),
}
