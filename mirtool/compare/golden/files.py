"""Which files are tests, and what their golden files are called. Users store these names, so they never change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from mirtool.errors import MirError

GOLDEN_SUFFIX = ".golden.mir"


def golden_path(test: str, number: int) -> str:
    """`number` counts, from 1, the test's RUN lines that have a golden file."""
    stem = test.removesuffix(".mir")
    if number == 1:
        return stem + GOLDEN_SUFFIX
    if os.path.exists(rival := f"{stem}.{number}.mir"):
        raise MirError(f"this RUN line's golden file would also be that of {rival}; rename one of the tests")
    return f"{stem}.{number}{GOLDEN_SUFFIX}"


def find_files(paths: Sequence[str]) -> list[str]:
    """Each file once. Golden files are left out even if named, so that `*.mir` works."""
    found: dict[str, str] = {}
    for path in paths:
        for file in _walk(path) if os.path.isdir(path) else [path]:
            if not file.endswith(GOLDEN_SUFFIX):
                found.setdefault(os.path.abspath(file), file)
    return list(found.values())


def _walk(top: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top, onerror=_refuse):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".mir"))


def _refuse(error: OSError) -> None:
    raise MirError(f"cannot read the folder {error.filename}: {error.strerror}")
