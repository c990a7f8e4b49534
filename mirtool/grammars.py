"""Makes the parser of a file in `grammar/`."""

import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark


def load_parser(name: str, part: str = "", **options: Any) -> Lark:
    """Lark caches its tables as a pickle, so they stay out of the shared temporary folder.

    Parsers of one grammar with other starts each name their `part`, and so have a cache of their own.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mirtool")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    grammar = files("mirtool_grammar").joinpath(name).read_text(encoding="utf-8")
    cache = os.access(folder, os.W_OK) and str(folder / f"{name}{part}.cache")
    return Lark(grammar, parser="lalr", cache=cache, **options)
