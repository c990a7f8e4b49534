"""Translates the POSIX extended regular expressions of CHECK lines into Python's.

The two look alike but are not: here `\\d` is the letter d, a backslash in brackets is itself, `[^x]` never matches a
line end, and `(?:`, `*?` and `(a|)` are errors.
"""

from __future__ import annotations

import re

from mirtool.errors import MirError

_TOKEN = re.compile(
    r"(?P<boundary>\[\[:[<>]:\]\])"
    r"|\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:\w*:\]|[^\]])*+)\]"
    r"|(?P<repeat>[*+?]|\{(?P<least>\d+)(?:,(?P<most>\d*))?\})"
    r"|(?P<broken>\[|\{\d|\\[1-9]|\\\Z)"
    r"|\\?(?P<character>.)",
    re.S | re.ASCII,
)
_MEMBER = re.compile(r"\[:(?P<name>\w*):\]|(?P<broken>\[[:.=])|(?P<low>.)(?:-(?P<high>.))?", re.S)
_BOUNDARIES = {"[[:<:]]": r"\b(?=\w)", "[[:>:]]": r"\b(?<=\w)"}
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_MOST_REPEATS = 255


def translate(regex: str) -> str:
    """The result has no capturing group, and is meant for the flags MULTILINE and ASCII."""
    try:
        return f"(?:{_translated(regex)})"
    except MirError as error:
        raise MirError(f"'{regex}' is not a POSIX regular expression: {error.message}") from None


def _translated(regex: str) -> str:
    parts = []
    depth, previous, can_repeat = 0, "|", False
    for token in _TOKEN.finditer(regex):
        text = token[0]
        if token["broken"]:
            raise MirError(f"cannot read it from '{regex[token.start() :]}' on")
        if token["repeat"]:
            _check_repeat(token, can_repeat)
        if (previous, text) in (("|", "|"), ("(", "|"), ("|", ")")):
            raise MirError("an alternative is empty")
        depth += (text == "(") - (text == ")")
        if depth < 0:
            raise MirError("a parenthesis is not opened")
        parts.append(_spelt(token))
        previous, can_repeat = text, not token["repeat"] and text not in ("(", "|", "^")
    if depth or previous == "|":
        raise MirError("a parenthesis is not closed" if depth else "an alternative is empty")
    return "".join(parts)


def _check_repeat(token: re.Match[str], can_repeat: bool) -> None:
    if not can_repeat:
        raise MirError(f"'{token[0]}' has nothing to repeat")
    least = float(token["least"] or 0)
    if not least <= float(token["most"] or least) <= _MOST_REPEATS:
        raise MirError(f"the bounds of '{token[0]}' must rise, to at most {_MOST_REPEATS}")


def _spelt(token: re.Match[str]) -> str:
    text = token[0]
    if token["boundary"]:
        return f"(?:{_BOUNDARIES[text]})"
    if token["members"] is not None:
        return ("[^\\n" if token["negated"] else "[") + _members(token["members"]) + "]"
    if token["repeat"] or text in (".", "^", "|", ")"):
        return text
    return {"(": "(?:", "$": "(?:$)"}.get(text) or re.escape(token["character"])


def _members(text: str) -> str:
    parts = []
    for member in _MEMBER.finditer(text):
        name, low, high = member["name"], member["low"], member["high"] or member["low"]
        is_stray_dash = low == "-" and member.start() not in (0, len(text) - 1)
        if name in _CLASSES:
            parts.append(_CLASSES[name])
        elif low is None or is_stray_dash or high < low:
            raise MirError(f"'{member[0]}' cannot stand in brackets")
        else:
            parts.append(f"{re.escape(low)}-{re.escape(high)}")
    return "".join(parts)
