"""The embedded LLVM IR module. It stays text; only what decides the target and its modes is looked up."""

from __future__ import annotations

import re
from functools import cached_property

from mirtool.ir import IrFunction

_TRIPLE = re.compile(r'target triple\s*=\s*"([^"]*)"')
_DEFINITION = re.compile(r'define (?P<before>[^@\n]*)@(?P<name>"[^"\n]*"|[\w.$-]+)\s*\((?P<after>[^\n]*)')
_GROUP = re.compile(r"attributes #(\d+)\s*=\s*\{([^\n]*)")
_ATTRIBUTE = re.compile(r'"([^"]*)"(?:\s*=\s*"([^"]*)")?|(\w+)(?:\(([^)]*)\))?')
_INLINE_ATTRIBUTE = re.compile(r'"([^"]*)"\s*=\s*"([^"]*)"')
_CONVENTION = re.compile(r"\b(amdgpu_\w+|spir_\w+|\w+cc|cc ?\d+)\b")
_STACK_ALIGNMENT = re.compile(r'!\d+ = !\{i32 \d+, !"override-stack-alignment",\s*i32 (\d{1,9})')
_MAX_SIGNATURE = 20_000


class EmbeddedModule:
    def __init__(self, text: str = "") -> None:
        self.text = text

    @cached_property
    def triple(self) -> str:
        return next((found[1] for found in _TRIPLE.finditer(self.text) if self._is_code(found)), "")

    def function(self, name: str) -> IrFunction:
        found = self._definitions.get(name)
        if found is None:
            return IrFunction()
        after = found["after"]
        if "{" not in after:  # the signature goes on over several lines
            after += self.text[found.end() : found.end() + _MAX_SIGNATURE].partition("{")[0]
        convention = _CONVENTION.search(found["before"])
        groups = re.search(r"(?:#\d+\s*)+", after)
        attributes = dict(_INLINE_ATTRIBUTE.findall(after))
        for number in re.findall(r"\d+", groups[0]) if groups else ():
            attributes.update(self._groups.get(number, {}))
        return IrFunction(convention[1] if convention else "", attributes, self._stack_alignment)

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


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    raw = re.sub(rb"\\([0-9a-fA-F]{2})", lambda digits: bytes.fromhex(digits[1].decode()), escaped)
    return raw.decode(errors="surrogateescape")
