"""The embedded LLVM IR module. It stays text; only what decides the target and its modes is looked up."""

from __future__ import annotations

import re
from functools import cached_property

from mirtool.ir import IrFunction, IrSymbol

_TRIPLE = re.compile(r'target triple\s*=\s*"([^"]*)"')
_DEFINITION = re.compile(r'define (?P<before>[^@\n]*)@(?P<name>"[^"\n]*"|[\w.$-]+)\s*\((?P<after>[^\n]*)')
_GROUP = re.compile(r"attributes #(\d+)\s*=\s*\{([^\n]*)")
_ATTRIBUTE = re.compile(r'"([^"]*)"(?:\s*=\s*"([^"]*)")?|(\w+)(?:\(([^)]*)\))?')
_INLINE_ATTRIBUTE = re.compile(r'"([^"]*)"\s*=\s*"([^"]*)"')
_CONVENTION = re.compile(r"\b(amdgpu_\w+|spir_\w+|\w+cc|cc ?\d+)\b")
_STACK_ALIGNMENT = re.compile(r'!\d+ = !\{i32 \d+, !"override-stack-alignment",\s*i32 (\d{1,9})')
_ABI = re.compile(r'!\d+ = !\{i32 \d+, !"target-abi",\s*!"(\w*)"')
_MAX_SIGNATURE = 20_000


class EmbeddedModule:
    def __init__(self, text: str = "") -> None:
        self.text = text
        self._symbols = _Symbols(text)

    @cached_property
    def triple(self) -> str:
        return next((found[1] for found in _TRIPLE.finditer(self.text) if self._is_code(found)), "")

    def function(self, name: str) -> IrFunction:
        found = self._definitions.get(name)
        if found is None:
            return IrFunction(abi=self._abi, symbol=self._symbols.find)
        after = found["after"]
        if "{" not in after:  # the signature goes on over several lines
            after += self.text[found.end() : found.end() + _MAX_SIGNATURE].partition("{")[0]
        convention = _CONVENTION.search(found["before"])
        groups = re.search(r"(?:#\d+\s*)+", after)
        attributes = dict(_INLINE_ATTRIBUTE.findall(after))
        for number in re.findall(r"\d+", groups[0]) if groups else ():
            attributes.update(self._groups.get(number, {}))
        called = convention[1] if convention else ""
        return IrFunction(called, attributes, self._stack_alignment, self._abi, self._symbols.find)

    @cached_property
    def _abi(self) -> str:
        return next((found[1] for found in _ABI.finditer(self.text) if self._is_code(found)), "")

    @cached_property
    def _stack_alignment(self) -> int:
        return next((int(found[1]) for found in _STACK_ALIGNMENT.finditer(self.text) if self._is_code(found)), 0)

    def _is_code(self, found: re.Match[str]) -> bool:
        """Whether a match starts its line, and so is no part of a comment."""
        return not self.text[self.text.rfind("\n", 0, found.start()) + 1 : found.start()].strip()

    @cached_property
    def _definitions(self) -> dict[str, re.Match[str]]:
        return {_unquoted(found["name"]): found for found in _DEFINITION.finditer(self.text) if self._is_code(found)}

    @cached_property
    def _groups(self) -> dict[str, dict[str, str]]:
        return {
            found[1]: {key or word: value or argument for key, value, word, argument in _ATTRIBUTE.findall(found[2])}
            for found in _GROUP.finditer(self.text)
            if self._is_code(found)
        }


class _Symbols:
    """Few passes ask, so nothing is read or compiled until one does."""

    _DECLARATION = r'(?m)^[ \t]*(?P<before>(?:define|declare) [^@\n]*)?@(?P<name>"[^"\n]*"|[\w.$-]+)(?P<after>[^\n]*)'
    _RANGE = r"(?m)^[ \t]*!(\d+) = !\{i\d+ (\d{1,20}), i\d+ (\d{1,20})\}"

    def __init__(self, text: str) -> None:
        self._text = text

    def find(self, name: str) -> IrSymbol:
        return self._by_name.get(_unquoted(name), IrSymbol())

    @cached_property
    def _by_name(self) -> dict[str, IrSymbol]:
        ranges = re.findall(self._RANGE, self._text)
        addresses = {label: int(start) for label, start, end in ranges if int(end) == int(start) + 1}
        symbols = {}
        for before, name, after in re.findall(self._DECLARATION, self._text):
            words = set((before or re.split(r"\b(?:global|constant|alias|ifunc)\b", after)[0]).split())
            is_hidden = bool(words & {"hidden", "protected"}) and "extern_weak" not in words
            is_local = is_hidden or bool(words & {"private", "internal", "dso_local"})
            absolute = re.search(r'!absolute_symbol !(\d+)[^"]*$', after)
            symbols[_unquoted(name)] = IrSymbol(is_local, addresses.get(absolute[1]) if absolute else None)
        return symbols


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    raw = re.sub(rb"\\([0-9a-fA-F]{2})", lambda digits: bytes.fromhex(digits[1].decode()), escaped)
    return raw.decode(errors="surrogateescape")
