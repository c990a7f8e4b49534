"""Names, strings, comments and floating-point literals, as LLVM IR and MIR spell them."""

from __future__ import annotations

import re

# The bits of the exponent and of the fraction. x86_fp80 also stores the digit before the point.
_FORMATS = {
    "half": (5, 10),
    "bfloat": (8, 7),
    "float": (8, 23),
    "double": (11, 52),
    "x86_fp80": (15, 63),
    "fp128": (15, 112),
}
FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128, "ppc_fp128": 128}
_LETTERS = {"H": "half", "R": "bfloat", "K": "x86_fp80", "L": "fp128", "M": "ppc_fp128"}
_DECIMAL = r"([0-9]{1,2000})\.([0-9]{0,2000})(?:[eE]([-+]?[0-9]{1,4}))?"
_HEXADECIMAL = r"0x([0-9a-fA-F]+)\.?([0-9a-fA-F]*)[pP]([-+]?[0-9]{1,5})"
# A string, to keep it, or a comment. A comment that stands alone takes its line along.
_COMMENT = re.compile(r'(?P<kept>"[^"]*+")|^(?:[ \t]*+;|#).*\n?|(?<![ \t])[ \t]*+;[^\r\n]*', re.M)
# A string, an IR comment, a YAML comment after the module, or spacing.
_TRIVIA = re.compile(r'("[^"]*")|;[^\n]*|^[ \t]*#(?!\d|dbg_)[^\n]*|(?<=\S)[ \t]{2,}|\t', re.M)


def without_comments(text: str) -> str:
    return _COMMENT.sub(r"\g<kept>", text)


def code_lines(text: str) -> list[str]:
    """A module's lines without comments and spacing, for comparing them. A string's line breaks become escapes."""
    code = _TRIVIA.sub(lambda found: found[1].replace("\n", r"\0A") if found[1] else " ", text.replace("\r\n", "\n"))
    return [line.strip() for line in code.split("\n")]


def unquoted(name: str) -> str:
    """A name of the module as a function's `name:` has it."""
    return string_bytes(name).decode(errors="surrogateescape") if name.startswith('"') else name


def string_bytes(quoted: str) -> bytes:
    escaped = quoted[1:-1].encode(errors="surrogateescape")
    return re.sub(rb"\\(\\|[0-9a-fA-F]{2})", _escaped_byte, escaped) if b"\\" in escaped else escaped


def _escaped_byte(escape: re.Match[bytes]) -> bytes:
    return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())


def float_pattern(type: str, literal: str) -> int | None:
    """The bits of a literal of a floating-point type; None if it is not one."""
    if type not in FLOAT_BITS:
        return None
    if raw := re.fullmatch(r"(f?)0x([HRKLM]?)([0-9a-fA-F]+)", literal):
        is_own, letter, digits = raw.groups()
        if not is_own and not letter:  # the digits are a double's, whatever the type
            return _from_double(type, int(digits, 16) % (1 << 64)) if type in _FORMATS else None
        if letter in ("L", "M"):  # the low word is written first
            digits = digits[16:] + digits[:16].zfill(16) if len(digits) >= 16 else digits + "0" * 16
        return int(digits, 16) % (1 << FLOAT_BITS[type]) if _LETTERS.get(letter, type) == type else None
    if type not in _FORMATS:
        return None
    magnitude = _magnitude(type, literal[literal.startswith(("+", "-")) :])
    return None if magnitude is None else _with_sign(type, literal.startswith("-"), magnitude)


def _magnitude(type: str, literal: str) -> int | None:
    if found := re.fullmatch(_DECIMAL, literal):
        power = int(found[3] or 0) - len(found[2])
        return _rounded(type, int(found[1] + found[2]) * 10 ** max(power, 0), 10 ** max(-power, 0))
    if found := re.fullmatch(_HEXADECIMAL, literal):
        power = int(found[3]) - 4 * len(found[2])
        return _rounded(type, int(found[1] + found[2], 16) << max(power, 0), 1 << max(-power, 0))
    quiet = 1 << _FORMATS[type][1] - 1
    if found := re.fullmatch(r"(s?)nan\(0x([0-9a-fA-F]+)\)", literal):
        payload = int(found[2], 16) % quiet
        return _infinity(type) | (payload or quiet >> 1 if found[1] else payload | quiet)
    return {"inf": _infinity(type), "qnan": _infinity(type) | quiet}.get(literal)


def _from_double(type: str, pattern: int) -> int:
    exponent, fraction = pattern >> 52 & 0x7FF, pattern % (1 << 52)
    if exponent == 0x7FF:  # a NaN keeps the top of its payload
        fraction_bits = _FORMATS[type][1]
        payload = fraction << fraction_bits >> 52
        magnitude = _infinity(type) | (payload or bool(fraction) << fraction_bits - 1)
    else:
        magnitude = _rounded(type, (fraction | bool(exponent) << 52) << max(exponent, 1), 1 << 1075)
    return _with_sign(type, bool(pattern >> 63), magnitude)


def _infinity(type: str) -> int:
    exponent_bits, fraction_bits = _FORMATS[type]
    return (1 << exponent_bits) - 1 << fraction_bits


def _rounded(type: str, numerator: int, denominator: int) -> int:
    """The exponent and fraction fields nearest to a quotient, with ties to even."""
    if not numerator:
        return 0
    exponent_bits, fraction_bits = _FORMATS[type]
    least = 2 - (1 << exponent_bits - 1)
    exponent = numerator.bit_length() - denominator.bit_length()
    exponent = max(least, exponent - (numerator << max(-exponent, 0) < denominator << max(exponent, 0)))
    divisor = denominator << max(exponent - fraction_bits, 0)
    digits, rest = divmod(numerator << max(fraction_bits - exponent, 0), divisor)
    digits += 2 * rest + digits % 2 > divisor
    return min((exponent - least << fraction_bits) + digits, _infinity(type))


def _with_sign(type: str, is_negative: bool, magnitude: int) -> int:
    if type == "x86_fp80":
        exponent, fraction = divmod(magnitude, 1 << 63)
        magnitude = exponent << 64 | bool(exponent) << 63 | fraction
    return is_negative << FLOAT_BITS[type] - 1 | magnitude
