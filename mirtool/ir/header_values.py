"""Decodes the YAML of a header's keys. Most runs need none of it, so this module and PyYAML are imported late."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from mirtool.errors import MirError

MAX_NESTING = 64
MAX_VALUES = 1_000_000

# An entry of `registers:` as llc writes it. That list is most of a header, and too long for a YAML reader.
_DECLARATION = re.compile(
    r"\n(?P<dash> *+- )(?P<entry>\{ id: (?P<id>\d++), class: (?P<class>\w++)"
    r"(?:,\s++preferred-register: '(?P<hint>[%$\w]*+)')?(?:,\s++flags: \[ *+(?P<flag>\w*+) *+\])? \})[ \r]*+(?=\n|\Z)"
)
# llc writes a call site's lists with dashes even between braces, which is no YAML.
_LIST_IN_BRACES = r"(?P<key>,\s*+(?:fwdArgRegs|calleeTypeIds):)(?P<items>(?:[ \t\r]*+\n\s*+- (?:\{[^{}]*+\}|\d++))++)"
# A comment or a name may hold these. PyYAML refuses them, or takes them for line breaks.
_UNPRINTABLE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"


def plain_declarations(raw: str) -> list[re.Match[str]]:
    """The entries of `registers:`, if llc could have written the list and it has no comments. Otherwise none."""
    entries: list[re.Match[str]] = []
    position = max(raw.find("\n"), 0)
    if not raw[:position].strip():
        while (entry := _DECLARATION.match(raw, position)) and (not entries or entry["dash"] == entries[0]["dash"]):
            entries.append(entry)
            position = entry.end()
    return [] if raw[position:].strip() else entries


def decode_value(key: str, raw: str, indent: str) -> Any:
    """The data of the text after `key:`. An error's line counts from the key's."""
    if key == "registers" and (entries := plain_declarations(raw)):
        return [_declaration(*entry.group("id", "class", "hint", "flag")) for entry in entries]
    if key == "callSites":
        raw = re.sub(_LIST_IN_BRACES, _as_flow_list, raw)
    return _decode_yaml(f"{indent}{key}: {raw}")[key]


def _declaration(number: str, register_class: str, hint: str | None, flag: str | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": number, "class": register_class}
    if hint is not None:
        entry["preferred-register"] = hint
    if flag is not None:
        entry["flags"] = [flag] if flag else []
    return entry


def has_list_in_braces(text: str) -> bool:
    return re.search(_LIST_IN_BRACES, text) is not None


def _as_flow_list(found: re.Match[str]) -> str:
    items = re.sub(r"(\n[ \t]*+)- ", r",\1  ", found["items"]).replace(",", "", 1)
    return f"{found['key']} [{items} ]"


def without_leading_tabs(text: str) -> str:
    """PyYAML refuses them. Every character keeps its position."""
    return re.sub(r"(?m)^[ \t-]++", lambda start: start[0].replace("\t", " "), text) if "\t" in text else text


def _stand_ins(text: str) -> dict[int, int]:
    """For each character that PyYAML would not take as it is, a private one that the text lacks."""
    odd = set(re.findall(_UNPRINTABLE, text))
    present = set(map(ord, text)) if odd else ()
    free = (code for code in range(0xF0000, 0x110000) if code not in present)
    return dict(zip(map(ord, odd), free, strict=False))


@lru_cache(maxsize=256)
def _decode_yaml(text: str) -> Any:
    import yaml

    stand_ins = _stand_ins(text)
    strict = without_leading_tabs(text.translate(stand_ins) if stand_ins else text)
    try:
        events = yaml.parse(strict, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return _data(events, {new: old for old, new in stand_ins.items()})
    except yaml.MarkedYAMLError as error:
        raise _located(f"bad YAML: {error.problem}", error.problem_mark) from None
    except (yaml.YAMLError, UnicodeEncodeError) as error:  # the latter if the stand-ins run out
        raise MirError(f"bad YAML: {str(error).splitlines()[0]}", 1) from None


def _data(events: Iterable[Any], originals: dict[int, int]) -> Any:
    """Unlike `yaml.load`, this stops at the limits: deep nesting would overflow the C stack, and aliases multiply."""
    import yaml

    open_items: list[list[Any]] = [[]]
    count = 0
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            open_items[-1].append(event.value.translate(originals) if originals else event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_items) > MAX_NESTING:
                raise _located(f"this YAML is nested deeper than the limit of {MAX_NESTING} levels", event.start_mark)
            open_items.append([])
        elif isinstance(event, yaml.CollectionEndEvent):
            items = open_items.pop()
            is_mapping = isinstance(event, yaml.MappingEndEvent)
            if is_mapping and not all(isinstance(key, str) for key in items[::2]):
                raise _located("bad YAML: a key must be a word", event.start_mark)
            open_items[-1].append(dict(zip(items[::2], items[1::2], strict=True)) if is_mapping else items)
            continue
        elif isinstance(event, yaml.AliasEvent):
            raise _located("MIR has no YAML aliases: write the value out", event.start_mark)
        count += 1
        if count > MAX_VALUES:
            raise _located(f"this key holds more than the limit of {MAX_VALUES:,} values", event.start_mark)
    return open_items[0][0]


def _located(message: str, mark: Any) -> MirError:
    return MirError(message, mark.line + 1, mark.column + 1) if mark else MirError(message, 1)
