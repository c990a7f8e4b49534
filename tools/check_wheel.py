"""Checks that a wheel holds every source file and table of this checkout, and its NOTICE: check_wheel.py WHEEL"""

import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parent.parent
TABLES = "mirtool/machine/tables/"
TABLES_LIMIT = 5_000_000  # bytes, unpacked


def wanted_files() -> list[str]:
    directories = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    return [
        f"{package}/{path.relative_to(ROOT / directory).as_posix()}"
        for package, directory in directories.items()
        for path in sorted((ROOT / directory).rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    ]


def main(wheel: str) -> None:
    with ZipFile(wheel) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if missing := [name for name in wanted_files() if name not in sizes]:
        sys.exit(f"the wheel lacks {', '.join(missing)}")
    if not any(name.endswith(".dist-info/licenses/NOTICE") for name in sizes):
        sys.exit("the wheel lacks NOTICE")
    tables = sum(size for name, size in sizes.items() if name.startswith(TABLES))
    if tables >= TABLES_LIMIT:
        sys.exit(f"the tables take {tables:,} bytes; the limit is {TABLES_LIMIT:,}")
    print(f"{len(sizes)} files; the tables take {tables:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
