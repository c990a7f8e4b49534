"""Makes the parser of a file in `grammar/`."""

import os
from contextlib import suppress
from pkgutil import get_data
from typing import Any

from lark import Lark


def load_parser(name: str, part: str = "", **options: Any) -> Lark:
    """Lark caches its tables as a pickle, so they stay out of the shared temporary folder.

    Parsers of one grammar with other starts each name their `part`, and so have a cache of their own.
    """
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mirtool")
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    grammar = get_data("mirtool_grammar", name)  # `importlib.resources` and `pathlib` are slow to import
    assert grammar is not None
    cache = os.access(folder, os.W_OK) and os.path.join(folder, f"{name}{part}.cache")
    return Lark(grammar.decode(), parser="lalr", cache=cache, **options)
