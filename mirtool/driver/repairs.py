"""Edits of the text that llc printed, that let llc read back what it had."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from mirtool.llvm_ir.spelling import unquoted

_OBJECT = re.compile(r"  - \{ id: (\d+),.*\n(?:      .*\n)*")
_DEFINITION = re.compile(r"""^(  define [^@\n]*@("[^"]*"|[\w.$-]+)\(.*\n(?:(?!  \}\n).*\n)*+  \}\n)""", re.M)
_VARIABLES = re.compile(
    r"debug-info-variable: '(!\d+![!\d]+)',\s+debug-info-expression: '([^']*)',\s+debug-info-location: '([^']*)'"
)


def _objects(text: str, key: str) -> re.Match[str] | None:
    return re.search(rf"\n{key}:\n((?:  .*\n)+)", text)


def in_reading_order(text: str) -> str:
    """llc prints fixed objects from the last made to the first, and makes them in the order in which it reads them."""
    found = _objects(text, "fixedStack")
    if not found:
        return text
    objects = sorted(_OBJECT.finditer(found[1]), key=lambda entry: -int(entry[1]))
    return "".join([text[: found.start(1)], *(entry[0] for entry in objects), text[found.end(1) :]])


def in_compiling_order(head: str, names: Sequence[str]) -> str:
    """llc may compile and print callees first, so that callers know their registers. It resumes in the IR's order."""
    places = {name: place for place, name in enumerate(names)}
    pieces = _DEFINITION.split(head)
    definitions = list(zip(pieces[2::3], pieces[1::3], strict=True))
    if any(name.isdecimal() for name, _ in definitions):
        return head  # numbers must rise through the module
    pieces[1::3] = [text for _, text in sorted(definitions, key=lambda item: places.get(unquoted(item[0]), -1))]
    del pieces[2::3]
    return "".join(pieces)


def without_definitions(head: str, names: Collection[str]) -> str:
    return _DEFINITION.sub(lambda found: "" if unquoted(found[2]) in names else found[0], head) if names else head


def alloca_names(source: str) -> list[str]:
    return [name.strip('"') for name in re.findall(r'(?m)^\s*%("[^"]*"|\S+) = alloca ', source)]


def has_allocas_in_order(text: str, source: str) -> bool:
    """GlobalISel makes an object when it meets its alloca or a use, so other objects may come in between."""
    if not re.search(r"\n(?:legalized|failedISel): +true|\n  - \{ id: \d+, class: _", text):
        return True
    leading = re.match(r"[^\n]*\n(?:  \S+:.*\n)?((?: +%\S+ = alloca .*\n)*)", source)
    return leading is not None and alloca_names(leading[1]) == alloca_names(source)


def with_alloca_names(text: str, allocas: Sequence[str], renaming: Mapping[str, str]) -> str | None:
    """llc numbers its first stack objects as the allocas come. None if there is none."""
    found = _objects(text, "stack")
    if not found:
        return None

    def named(entry: re.Match[str]) -> str:
        alloca = allocas[int(entry[1])] if int(entry[1]) < len(allocas) else ""
        return entry[0].replace("name: ''", f"name: {renaming[alloca]}", 1) if alloca in renaming else entry[0]

    def renumbered(value: re.Match[str]) -> str:
        return value[1] + renaming.get(value[2], value[2]) if value[1] else value[0]

    text = text[: found.start(1)] + _OBJECT.sub(named, found[1]) + text[found.end(1) :]
    return re.sub(r'"[^"\n]*"|(%ir\.|%ir-block\.)(\d+)(?![\w.$-])', renumbered, text)


def with_split_variables(text: str, lacks_frame: bool) -> str:
    """llc joins the fields of variables that share a stack object, `'!20!22'`, and reads only one for each.

    Once the frame is laid out, each further variable gets an object of its own at the same offset. Until then that
    would take room, so it gets a `DBG_VALUE` in each block that uses the object.
    """
    if "debug-info-variable: '!" not in text:
        return text
    for key, prefix in (("stack", "%stack"), ("fixedStack", "%fixed-stack")):
        found = _objects(text, key)
        if not found or not _VARIABLES.search(found[1]):
            continue
        entries = list(_OBJECT.finditer(found[1]))
        unused = max(int(entry[1]) for entry in entries) + 1
        added: list[str] = []
        kept, rest = [], text[found.end(1) :]
        for entry in entries:
            joined = _VARIABLES.search(entry[0])
            if not joined:
                kept.append(entry[0])
                continue
            first, *others = zip(*(re.findall(r"![^!]+", field) for field in joined.groups()), strict=True)
            kept.append(entry[0].replace(joined[0], _fields(*first)))
            for variable, expression, location in others:
                if lacks_frame:
                    slot = f"{prefix}.{entry[1]}"
                    value = f"    DBG_VALUE {slot}, 0, {variable}, {expression}, debug-location {location}\n"
                    rest = _before_first_uses(rest, slot, value)
                else:
                    twin = entry[0].replace(joined[0], _fields(variable, expression, location))
                    added.append(twin.replace(f"id: {entry[1]},", f"id: {unused + len(added)},", 1))
        text = "".join([text[: found.start(1)], *kept, *added, rest])
    return text


def _fields(variable: str, expression: str, location: str) -> str:
    return (
        f"debug-info-variable: '{variable}', debug-info-expression: '{expression}', debug-info-location: '{location}'"
    )


def _before_first_uses(text: str, slot: str, line: str) -> str:
    use = re.compile(rf"(?m)^(?=    [^ \n].*{re.escape(slot)}\b)")
    head, *blocks = re.split(r"(?m)^(?=  bb\.\d)", text)
    return "".join([head, *(use.sub(lambda _: line, block, count=1) for block in blocks)])
