"""Reads a test's RUN lines. They look like lit's, but are only ever taken apart, never given to a shell."""

from __future__ import annotations

import argparse
import os
import re
import shlex
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mirtool.errors import MirError

# lit takes the first keyword on a line, wherever it stands. A RUN line whose colon is missing or out of place is found
# too, so that it fails instead of vanishing.
_KEYWORD = re.compile(
    r"(?:^\ufeff?[ \t]*[#;]+[ \t]*(?:RUN[ \t]+:|(?=RUN[ \t]+mirtool))|RUN:"
    r"|(?P<other>(?:XFAIL|UNSUPPORTED|REQUIRES|ALLOW_RETRIES|DEFINE|REDEFINE):|END\.))(?P<rest>.*)",
    re.M,
)
# In these forms a keyword cannot make lit fail a test. What the others do is known only to lit's configuration.
_FEATURE = r"[!(\s]*(?:[-+=.\w]|\{\{.+?\}\})++[)\s]*"
_HARMLESS = {
    "END.": ".+",
    "REQUIRES:": rf"{_FEATURE}(?:(?:,|&&|\|\|){_FEATURE})*",
    "ALLOW_RETRIES:": r"\d+",
    "DEFINE:": r"%\{[A-Za-z_][-:\w]*\}\s*=.*",
}
_PREFIX_FLAG = re.compile(r"-check-prefix(?:es)?[=\s]\s*(\S+)")
_LLC = re.compile(r"(?:not\s+(?:--crash\s+)?)?llc(?:-\d+)?\s")
_FILECHECK = re.compile(r"FileCheck(?:-\d+)?|filecheck")
_SHELL_SYNTAX = re.compile(r"[|&;]+$|\d*[<>]")
_PREFIX = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_FORM = "write `mirtool opt %s FLAGS`, alone or followed by `| FileCheck %s`"


class RunLine(NamedTuple):
    line: int
    text: str  # with its continuations joined

    @property
    def is_for_llc(self) -> bool:
        return bool(_LLC.match(self.text))

    def may_read(self, prefix: str) -> bool:
        """Whether another tool's line gives FileCheck this prefix. A substitution may stand for any."""
        for command in re.split(r"[|&;]", re.sub(r"['\"]", "", self.text)):
            if _FILECHECK.search(command):
                named = ",".join(_PREFIX_FLAG.findall(command) or ["CHECK"])
                if prefix in named.split(",") or "%" in named:
                    return True
        return "%{" in self.text


@dataclass(frozen=True)
class FileCheck:
    prefixes: tuple[str, ...]
    variables: dict[str, str]
    match_full_lines: bool
    allow_unused_prefixes: bool


class Command(NamedTuple):
    arguments: list[str]  # those of `opt`
    filecheck: FileCheck | None


def find_run_lines(text: str) -> list[RunLine]:
    """Those before `END.`. Raises if a line of mirtool's comes with a keyword that could reverse its result."""
    found: list[RunLine] = []
    refusal = ""
    line, position = 1, 0
    for match in _KEYWORD.finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        keyword, rest = match["other"], match["rest"].strip()
        if keyword == "END." and not rest:
            break
        if keyword:
            if not (refusal or (keyword in _HARMLESS and re.fullmatch(_HARMLESS[keyword], rest))):
                problem = "cannot be read" if keyword in _HARMLESS else "is not supported"
                refusal = f"lit's {keyword} on line {line} {problem}; remove it, or use lit"
        elif found and found[-1].text.endswith("\\"):
            found[-1] = RunLine(found[-1].line, f"{found[-1].text[:-1].rstrip()} {rest}")
        else:
            found.append(RunLine(line, rest))
    if refusal and not all(run.is_for_llc for run in found):
        raise MirError(refusal)
    return found


def parse_command(text: str, path: str) -> Command:
    """`path` is the test file, which `%s` stands for."""
    words = _split(text)
    if words[:2] != ["mirtool", "opt"]:
        raise MirError(f"this RUN line does not start with `mirtool opt`; {_FORM}")
    pipe = words.index("|") if "|" in words else len(words)
    arguments, piped = words[2:pipe], words[pipe + 1 :]
    if "<" in arguments and arguments[arguments.index("<") + 1 :][:1] == ["%s"]:
        arguments.remove("<")
    for word in arguments + piped:
        if _SHELL_SYNTAX.match(word):
            raise MirError(f"'{word}' needs a shell, and RUN lines get none; {_FORM}")
    if pipe < len(words) and not (piped and _FILECHECK.fullmatch(piped[0])):
        raise MirError(f"only FileCheck can follow `|`; {_FORM}")
    return Command([_substituted(word, path) for word in arguments], _filecheck(piped[1:]) if piped else None)


def _split(text: str) -> list[str]:
    if text.endswith("\\"):
        raise MirError("this RUN line ends in a backslash, but no RUN line continues it")
    lexer = shlex.shlex(text, posix=True, punctuation_chars="|&;")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:
        raise MirError("a quotation in this RUN line is not closed") from None


def _substituted(word: str, path: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[0] in ("%S", "%p"):
            return os.path.dirname(os.path.abspath(path))
        if match[0] not in ("%s", "%%"):
            raise MirError(f"unknown substitution '{match[0]}'; there are %s, %S, %p and %%")
        return path if match[0] == "%s" else "%"

    return re.sub("%.?", value, word)


@cache
def _filecheck_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    spellings = ("--check-prefix", "--check-prefixes", "-check-prefix", "-check-prefixes")
    parser.add_argument(*spellings, dest="prefixes", action="append", default=[])
    parser.add_argument("-D", dest="variables", action="append", default=[])
    parser.add_argument("--match-full-lines", "-match-full-lines", action="store_true")
    parser.add_argument("--allow-unused-prefixes", "-allow-unused-prefixes", action="store_true")
    return parser


def _filecheck(words: list[str]) -> FileCheck:
    try:
        flags, rest = _filecheck_flags().parse_known_args(words)
    except (argparse.ArgumentError, SystemExit) as error:  # before Python 3.13, an ambiguous flag still exits
        raise MirError(f"cannot read FileCheck's flags: {error}") from None
    if unknown := [word for word in rest if word.startswith("-")]:
        raise MirError(f"FileCheck's flag '{unknown[0]}' is not supported")
    if rest != ["%s"]:
        raise MirError("FileCheck must read its CHECK lines from %s")
    prefixes = tuple(",".join(flags.prefixes or ["CHECK"]).split(","))
    for prefix in prefixes:
        if not _PREFIX.fullmatch(prefix) or prefix in ("RUN", "COM"):
            raise MirError(f"'{prefix}' cannot be a check prefix")
        if prefixes.count(prefix) > 1:
            raise MirError(f"the check prefix '{prefix}' is given twice")
    if not all(re.match(r"\$?[A-Za-z_]\w*=", definition, re.ASCII) for definition in flags.variables):
        raise MirError("FileCheck's -D takes NAME=VALUE")
    variables = dict(definition.split("=", 1) for definition in flags.variables)
    return FileCheck(prefixes, variables, flags.match_full_lines, flags.allow_unused_prefixes)
