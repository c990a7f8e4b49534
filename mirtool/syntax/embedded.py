"""The embedded LLVM IR module. It stays text; only what decides the target and its modes is looked up."""

from __future__ import annotations

import re
from functools import cached_property

from mirtool.ir import IrFunction, IrSymbol

# The text is searched from each line's start, which keeps comments out and a long line from being searched twice.
# Patterns are strings, so that only those that a file needs are compiled.
_LINE = r"\n[ \t]*+"
_NAME = r'@("[^"\n]*+"|[\w.$-]++)'
_TRIPLE = _LINE + r'target triple\s*+=\s*+"([^"\n]*+)"'
_DEFINITION = _LINE + rf"define ([^@\n]*+){_NAME}\s*+\(([^\n]*)"
_GROUP = _LINE + r"attributes #(\d++)\s*+=\s*+\{([^\n]*)"
_ATTRIBUTE = r'"([^"]*+)"(?:\s*+=\s*+"([^"]*+)")?|(\w++)(?:\(([^()]*+)\))?'
_INLINE_ATTRIBUTE = r'"([^"]*+)"\s*+=\s*+"([^"]*+)"'
_CONVENTION = r"\b(amdgpu_\w+|spir_\w+|\w+cc|cc ?\d+)\b"
_MAX_SIGNATURE = 20_000


class EmbeddedModule:
    def __init__(self, text: str = "") -> None:
        self.text = text
        self._symbols = _Symbols(text)

    @cached_property
    def triple(self) -> str:
        found = re.search(_TRIPLE, self._lines)
        return found[1] if found else ""

    def function(self, name: str) -> IrFunction:
        found = self._definitions.get(name)
        if found is None:
            return IrFunction(abi=self._abi, symbol=self._symbols.find, data_layout=self._layout)
        before, _, after = found.groups()
        if "{" not in after:  # the signature goes on over several lines
            after += self._lines[found.end() : found.end() + _MAX_SIGNATURE].partition("{")[0]
        convention = re.search(_CONVENTION, before)
        groups = re.search(r"#\d++(?:\s*+#\d++)*+", after)
        attributes = dict(re.findall(_INLINE_ATTRIBUTE, after)) if '"' in after else {}
        for number in dict.fromkeys(groups[0].split("#")) if groups else ():
            attributes.update(self._groups.get(number.strip(), {}))
        called = convention[1] if convention else ""
        return IrFunction(called, attributes, self._stack_alignment, self._abi, self._symbols.find, self._layout)

    @cached_property
    def _layout(self) -> str:
        found = re.search(_TRIPLE.replace("triple", "datalayout"), self._lines)
        return found[1] if found else ""

    @cached_property
    def _lines(self) -> str:
        return "\n" + self.text

    @cached_property
    def _abi(self) -> str:
        return self._module_flag("target-abi", r'!"(\w*+)"')

    @cached_property
    def _stack_alignment(self) -> int:
        return int(self._module_flag("override-stack-alignment", r"i32 (\d{1,9})") or 0)

    def _module_flag(self, name: str, value: str) -> str:
        if name not in self.text:
            return ""
        found = re.search(rf'{_LINE}!\d++ = !\{{i32 \d++, !"{name}",\s*+{value}', self._lines)
        return found[1] if found else ""

    @cached_property
    def _definitions(self) -> dict[str, re.Match[str]]:
        return {unquoted(found[2]): found for found in re.finditer(_DEFINITION, self._lines)}

    @cached_property
    def _groups(self) -> dict[str, dict[str, str]]:
        return {
            number: {key or word: value or argument for key, value, word, argument in re.findall(_ATTRIBUTE, listed)}
            for number, listed in re.findall(_GROUP, self._lines)
        }


class _Symbols:
    """Few passes ask, so nothing is read or compiled until one does."""

    _DECLARATION = rf"(?m)^[ \t]*+((?:define|declare) [^@\n]*+)?{_NAME}([^\n]*)"
    _RANGE = r"(?m)^[ \t]*+!(\d++) = !\{i\d++ (\d{1,20}), i\d++ (\d{1,20})\}"

    def __init__(self, text: str) -> None:
        self._text = text

    def find(self, name: str) -> IrSymbol:
        return self._by_name.get(unquoted(name), IrSymbol())

    @cached_property
    def _by_name(self) -> dict[str, IrSymbol]:
        ranges = re.findall(self._RANGE, self._text)
        addresses = {label: int(start) for label, start, end in ranges if int(end) == int(start) + 1}
        symbols = {}
        for before, name, after in re.findall(self._DECLARATION, self._text):
            words = set((before or re.split(r"\b(?:global|constant|alias|ifunc)\b", after)[0]).split())
            is_hidden = bool(words & {"hidden", "protected"}) and "extern_weak" not in words
            is_local = is_hidden or bool(words & {"private", "internal", "dso_local"})
            absolute = re.search(r"!absolute_symbol !(\d+)", after.rpartition('"')[2])
            symbols[unquoted(name)] = IrSymbol(is_local, addresses.get(absolute[1]) if absolute else None)
        return symbols


def unquoted(name: str) -> str:
    """A name of the module as a function's `name:` has it."""
    if not name.startswith('"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    raw = re.sub(rb"\\(\\|[0-9a-fA-F]{2})", _escaped_byte, escaped)
    return raw.decode(errors="surrogateescape")


def _escaped_byte(escape: re.Match[bytes]) -> bytes:
    return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())
