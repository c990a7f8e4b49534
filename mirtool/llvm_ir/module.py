"""The embedded module, cut into its top-level entities by line. An entity is parsed when it is asked for.

Every run needs the target, and each function's convention and attributes. Loading the parser would take longer than a
small file's whole job, so those few are read off the cut text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from mirtool.errors import MirError

from .spelling import unquoted

if TYPE_CHECKING:
    from .bodies import Body
    from .body_reader import BodyReader
    from .nodes import Attributes, Node, Signature

# The text is searched from each line's start, which keeps comments out and a long line from being searched twice.
# Patterns are strings, so that only those that a file needs are compiled.
_LINE = r"\n[ \t]*+"
_NAME = r'("[^"\n]*+"|[\w.$-]++)'
_FUNCTION = rf"(?:define|declare)\s(?:[^@;]{{1,2000}}+|;[^\n]*+){{0,20}}+@{_NAME}"
_STARTS = {
    "@": rf"{_LINE}(?:{_FUNCTION}|@{_NAME}\s*+=)",
    "%": rf"{_LINE}%{_NAME}\s*+=\s*+type\b",
    "#": rf"{_LINE}attributes\s*+#(\d++)",
    "!": rf"{_LINE}!{_NAME}\s*+=",
    "$": rf"{_LINE}\${_NAME}\s*+=\s*+comdat\b",
}
_END = (
    rf"{_LINE}(?:(?:define|declare|attributes|source_filename|module|uselistorder(?:_bb)?)(?![\w.$:-])|target\s++[td]"
    rf"|[@!$^]{_NAME}\s*+=|%{_NAME}\s*+=\s*+type\b)"
    r"|\n(?:#|name:[ \t]++[^\s;])"  # YAML, where no `...` ends the module
)
_PARAMETERS = r'\s*+\((?:[^()";]++|"[^"]*+"|;[^\n]*+|\((?:[^()]++|\([^()]*+\))*+\))*+\)'
_UP_TO_BODY = r'((?:[^{";!]++|"[^"]*+"|;[^\n]*+)*+)'
_DEFINITION = rf"{_LINE}define\s([^@]{{0,2000}}+)@{_NAME}{_PARAMETERS}{_UP_TO_BODY}"
_HEADING = rf'[^@]*+@{_NAME}{_PARAMETERS}(?:[^{{";!]++|"[^"]*+"|;[^\n]*+|!\{{[^{{}}]*+\}}|!)*+'
_ATTRIBUTE = r';[^\n]*+|"([^"]*+)"(?:\s*+=\s*+"([^"]*+)")?|(#\d++|[a-z_]\w*+)(?:\(([^()]*+)\)|=(\d++))?'
_AFTER_ATTRIBUTES = ("section", "partition", "comdat", "gc", "prefix", "prologue", "personality")
_NO_ATTRIBUTES = ("", "unnamed_addr", "local_unnamed_addr", "addrspace", "align")
CONVENTION = r"(?:amdgpu|spir|ptx|aarch64|riscv)_\w+(?:\(?\d+\)?)?|\w+cc|cc ?\d+"
_NUMBERED_CONVENTIONS = {
    "ccc": "",
    "cc0": "",
    "cc8": "fastcc",
    "cc9": "coldcc",
    "cc10": "ghccc",
    "cc91": "amdgpu_kernel",
}


def convention_name(spelt: str) -> str:
    return _NUMBERED_CONVENTIONS.get(spelt := spelt.replace(" ", ""), spelt)


def parse(text: str, start: str = "entity") -> Node:
    """One entity, or with `start` "constant" a type and a value. The first call loads the parser."""
    from .parser import parse_text

    return parse_text(text, start)


class EmbeddedModule:
    """Names are given unquoted and without their sigil. Text that the grammar does not cover gives an `Unknown`."""

    def __init__(self, text: str = "", line: int = 1, as_written: str = "") -> None:
        """`text` starts at `line` of the user's file. If it was edited, line for line, `as_written` is the file's."""
        self.text = text
        self.line = line
        self._as_written = as_written
        self._starts: dict[str, dict[str, int]] = {}
        self._entities: dict[tuple[str, str], Node | None] = {}
        self._attributes: dict[str, dict[str, str]] = {}

    def __reduce__(self) -> tuple[object, tuple[str, int, str]]:
        """Only the text travels, and all the functions that reach a process share what it has parsed."""
        return _shared_module, (self.text, self.line, self._as_written)

    @cached_property
    def is_empty(self) -> bool:
        return not self.text.strip()

    @cached_property
    def triple(self) -> str:
        return self._target("triple")

    @cached_property
    def data_layout(self) -> str:
        return self._target("datalayout")

    @cached_property
    def assembly(self) -> list[str]:
        """The lines of `module asm`."""
        return re.findall(rf'{_LINE}module\s++asm\s*+"([^"]*+)"', self._lines)

    @cached_property
    def abi(self) -> str:
        return self._flag("target-abi", r'!"([\w-]*+)"')

    @cached_property
    def stack_alignment(self) -> int:
        return int(self._flag("override-stack-alignment", r"i32 (\d{1,9})") or 0)

    def numeric_flag(self, name: str) -> int:
        """A module flag, or 0."""
        return int(self._flag(name, r"i32 (\d{1,9})") or 0)

    def convention_and_attributes(self, name: str) -> tuple[str, Mapping[str, str]]:
        """Those of a function that the module defines. The attributes are shared: do not change them."""
        before, after = self._definitions.get(name, ("", ""))
        return _convention(before), self._read_attributes(after)

    def is_referred_to(self, name: str) -> bool:
        """Whether the text may name a global beside its definition. A name that needs quotes is taken to be."""
        return self._global_mentions[name] > 1 or re.fullmatch(r"[A-Za-z_.$][\w.$]*", name, re.ASCII) is None

    @cached_property
    def _global_mentions(self) -> Counter[str]:
        return Counter(re.findall(r'@"?([\w.$]+)', self.text))

    def names(self, sigil: str) -> list[str]:
        return list(self._index(sigil))

    def source(self, sigil: str, name: str) -> str | None:
        """An entity's text, with the comments that follow it. A function's has its body."""
        start = self._index(sigil).get(name)
        if start is None:
            return None
        end = re.compile(_END).search(self._lines, start + 1)
        return self._lines[start : end.start() if end else None].strip()

    def entity(self, sigil: str, name: str) -> Node | None:
        """A global (`@`), a named type (`%`), an attribute group (`#`), a metadata node (`!`) or a comdat (`$`).

        A global's attributes include those of its groups.
        """
        if (sigil, name) not in self._entities:
            text = self.source(sigil, name)
            self._entities[sigil, name] = None if text is None else self._parse(text)
        return self._entities[sigil, name]

    def signature(self, name: str) -> Signature | None:
        from .nodes import Signature

        found = self.entity("@", name)
        return found if isinstance(found, Signature) else None

    def body(self, name: str) -> Body | None:
        """That of a function that the module defines, read anew. What cannot be read raises a located `MirError`."""
        try:
            return self._body_reader.read(name)
        except MirError:
            if self._as_written:  # for the names and columns that the user knows
                EmbeddedModule(self._as_written, self.line).body(name)
            raise

    def definition(self, name: str) -> tuple[str, str] | None:
        """A defined function's `source`, cut before the brace that opens its body."""
        text = self.source("@", name) or ""
        if not text.startswith("define"):
            return None
        heading = re.match(_HEADING, text)
        return (heading[0], text[heading.end() :]) if heading else (text, "")

    def line_of(self, sigil: str, name: str) -> int:
        """The line of the user's file on which an entity starts."""
        return self._line_numbers[self._index(sigil)[name]]

    def with_groups(self, attributes: Attributes) -> Attributes:
        """With the attributes of each group in the place of its number."""
        from .nodes import Group, Reference

        found = {}
        for key, value in attributes.items():
            group = self.resolved(value) if isinstance(value, Reference) and value.sigil == "#" else Group({key: value})
            if group is not None:  # as in LLVM, a group that is not defined is empty
                found.update(group.attributes if isinstance(group, Group) else {key: value})
        return found

    def has_code(self, name: str) -> bool:
        """Whether a global is a function that the object file defines."""
        return self.definition(name) is not None and "available_externally" not in self.leading_words(name)

    def is_local(self, name: str) -> bool:
        """Whether a global is bound within the linked object."""
        words = self.leading_words(name)
        is_hidden = bool(words & {"hidden", "protected"}) and "extern_weak" not in words
        return is_hidden or bool(words & {"private", "internal", "dso_local"})

    def absolute_address(self, name: str) -> int | None:
        """A global's address, if `!absolute_symbol` leaves only one."""
        if "!absolute_symbol" not in (self.source("@", name) or ""):
            return None
        attached = getattr(self.entity("@", name), "attributes", {}).get("!absolute_symbol")
        bounds = self.numbers(attached[0]) if attached else ()
        return bounds[0] if len(bounds) == 2 and bounds[1] == bounds[0] + 1 else None

    def resolved(self, node: Node) -> Node | None:
        """What a reference names; any other node as it is."""
        from .nodes import Reference

        return self.entity(node.sigil, node.name) if isinstance(node, Reference) else node

    def numbers(self, node: Node) -> tuple[int, ...]:
        """The elements of a metadata tuple, unsigned, if all are numbers."""
        values = tuple(getattr(each, "value", None) for each in getattr(self.resolved(node), "elements", ()))
        numbers = tuple(value for value in values if isinstance(value, int))
        return numbers if numbers == values else ()

    def _parse(self, text: str) -> Node:
        from dataclasses import replace

        from .nodes import Signature, Variable
        from .parser import unknown

        heading = re.match(_HEADING, text) if text.startswith("define") else None
        # A signature does not hold its own name, and without it many have one text, which is parsed once.
        parsed = parse(re.sub(rf"@{_NAME}", "@f", heading[0], count=1) if heading else text)
        if heading and not isinstance(parsed, Signature):
            return unknown(text)  # the brace may not have been the body's
        if not isinstance(parsed, Signature | Variable):
            return parsed
        return replace(parsed, attributes=self.with_groups(parsed.attributes))

    @cached_property
    def _body_reader(self) -> BodyReader:
        from .body_reader import BodyReader

        return BodyReader(self)

    @cached_property
    def _line_numbers(self) -> dict[int, int]:
        """By the position of the line break before the line."""
        return {found.start(): line for line, found in enumerate(re.finditer("\n", self._lines), self.line)}

    @cached_property
    def _lines(self) -> str:
        return "\n" + self.text

    def _index(self, sigil: str) -> dict[str, int]:
        if sigil not in self._starts:
            starts = re.finditer(_STARTS[sigil], self._lines)
            self._starts[sigil] = {unquoted(found[found.lastindex or 0]): found.start() for found in starts}
        return self._starts[sigil]

    def _target(self, key: str) -> str:
        for found in re.finditer(rf'{_LINE}target\s++(\w++)\s*+=\s*+"([^"\n]*+)"', self._lines):
            if found[1] == key:
                return found[2]
        return ""

    def _flag(self, name: str, value: str) -> str:
        if name not in self.text:
            return ""
        found = re.search(rf'{_LINE}!\d++\s*+=\s*+!\{{\s*+i32 \d++,\s*+!"{name}",\s*+{value}', self._lines)
        return found[1] if found else ""

    def leading_words(self, name: str) -> set[str]:
        text = self.source("@", name) or ""
        leading = re.match(rf"(?:@{_NAME}\s*+=)?([^@]*?)(?:@|\b(?:global|constant|alias|ifunc)\b)", text)
        return set(leading[2].split()) if leading else set()

    @cached_property
    def _definitions(self) -> dict[str, tuple[str, str]]:
        return {unquoted(name): (before, after) for before, name, after in re.findall(_DEFINITION, self._lines)}

    @cached_property
    def _groups(self) -> dict[str, str]:
        return dict(re.findall(rf'{_LINE}attributes\s*+(#\d++)\s*+=\s*+\{{((?:[^}}"]++|"[^"]*+")*+)', self._lines))

    def _read_attributes(self, text: str) -> dict[str, str]:
        if text not in self._attributes:
            found = self._attributes[text] = {}
            for key, value, word, argument, number in re.findall(_ATTRIBUTE, text):
                if word in _AFTER_ATTRIBUTES:
                    break
                if word.startswith("#"):
                    found.update(self._read_attributes(self._groups.get(word, "")))
                elif key or word not in _NO_ATTRIBUTES:
                    found[key or word] = value or argument or number
            if "denormal_fpenv" in found:
                found.update(_denormal_attributes(found["denormal_fpenv"]))
        return self._attributes[text]


@lru_cache(maxsize=4)
def _shared_module(text: str, line: int, as_written: str) -> EmbeddedModule:
    return EmbeddedModule(text, line, as_written)


@lru_cache(maxsize=256)
def _convention(before_name: str) -> str:
    found = re.search(rf"(?<!\S)(?:{CONVENTION})(?!\S)", before_name)
    return convention_name(found[0]) if found else ""


def _denormal_attributes(modes: str) -> dict[str, str]:
    """The attributes that said the same before LLVM 23."""
    older = {}
    for part in "".join(modes.split()).split(","):
        type, _, mode = part.rpartition(":")
        mode = mode.replace("preservesign", "preserve-sign").replace("positivezero", "positive-zero")
        older["denormal-fp-math" + "-f32" * bool(type)] = mode.replace("|", ",")
    return older
