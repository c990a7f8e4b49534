"""Matches output against CHECK lines, through the `filecheck` package."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout

from .run_lines import FileCheck

# The package would also skip a line for the RUN in TRUNC, or the COM in COMPARE.
_COMMENT_DIRECTIVE = re.compile(r"^[^:]*(?<![\w-])(?:COM|RUN):")
_COLOUR = re.compile(r"\x1b\[\d+m")


def directive_pattern(prefixes: Iterable[str]) -> str:
    names = "|".join(map(re.escape, prefixes))
    return rf"(?<![\w-])(?:{names})(?:-(?:NEXT|SAME|EMPTY|NOT|DAG|LABEL|COUNT-\d+))?(?:\{{LITERAL\}})?:"


def unused_prefixes(flags: FileCheck, text: str) -> list[str]:
    """Those that FileCheck would complain about."""
    unused = [prefix for prefix in flags.prefixes if not re.search(directive_pattern([prefix]), text)]
    return [] if flags.allow_unused_prefixes and len(unused) < len(flags.prefixes) else unused


def mismatch(flags: FileCheck, path: str, text: str, output: str) -> str:
    """Why the output does not satisfy the CHECK lines in the test's text, or nothing if it does."""
    from filecheck.finput import FInput
    from filecheck.matcher import Matcher
    from filecheck.options import Options
    from filecheck.parser import Parser, pattern_for_opts

    if unused := unused_prefixes(flags, text):
        return f"{path}: error: no line has the prefix '{unused[0]}:'; --update writes them\n"
    options = Options(
        path, check_prefixes=list(flags.prefixes), match_full_lines=flags.match_full_lines, variables=flags.variables
    )
    directives = Parser(options, io.StringIO(text, newline=None), pattern_for_opts(options)[0], _COMMENT_DIRECTIVE)
    messages = io.StringIO()
    with redirect_stderr(messages), redirect_stdout(io.StringIO()):
        try:
            status = Matcher(options, FInput("<output>", output.replace("\r\n", "\n")), directives).run()
        except Exception as error:  # the package has no one error for the patterns that it cannot handle
            return f"{path}: error: the filecheck package cannot run these CHECK lines: {error!r}\n"
    return (_COLOUR.sub("", messages.getvalue()) or "the CHECK lines do not match\n") if status else ""
