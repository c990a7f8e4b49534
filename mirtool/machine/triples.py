"""What a target triple says: the back end, the GPU, the byte order and the platform.

llc puts a triple's parts in order before it reads them, so a part counts wherever it stands.
"""

import json
import os
import re

from mirtool.machine.store import TABLE_DIRECTORY

GENERIC = "generic"

with open(os.path.join(TABLE_DIRECTORY, "triples.json"), "rb") as _file:
    ARCH_OF_TRIPLE: dict[str, str] = json.load(_file)
_NARROW_POINTERS = ("x32", "ilp32")  # environments of 64-bit CPUs whose operand classes differ from the tables'
_GPU = r"amdgpu(\d+)(?:\.(\w+))?"
_BIG_ENDIAN = (
    r"(?:aarch64|bpf)_be|riscv(?:32|64)be|bpfeb|(?:arm|thumb|xscale)(?:eb.*|.*eb)"
    r"|(?:mips|ppc|powerpc|sparc)(?!.*(?:el|le)$).*|ppu|s390x|systemz|m68k|lanai|tce"
)
# Each system may be followed by a version.
_PLATFORMS = {
    "darwin": ("darwin", "macos", "ios", "tvos", "watchos", "bridgeos", "driverkit", "xros", "visionos"),
    "windows": ("windows", "win32", "mingw", "cygwin", "msys", "uefi"),
    "android": ("android",),
    "fuchsia": ("fuchsia",),
    "ohos": ("ohos", "liteos"),
}


def back_end(triple: str) -> str:
    """The name of the tables that describe the triple."""
    parts = triple.split("-")
    if any(part.endswith(_NARROW_POINTERS) for part in parts):
        return GENERIC
    if named_gpu(triple):
        return "amdgpu"
    return next((ARCH_OF_TRIPLE[part] for part in parts if part in ARCH_OF_TRIPLE), GENERIC)


def is_newer_spelling(triple: str) -> bool:
    """Whether only an LLVM after 22 writes the triple."""
    return triple.startswith("amdgpu")


def named_gpu(triple: str) -> str:
    """`amdgpu9.0a` is gfx90a. With less than two places after the point it is a family: `amdgpu10.3`, `amdgpu11`."""
    found = re.fullmatch(_GPU, triple.partition("-")[0]) if is_newer_spelling(triple) else None
    if found is None:
        return ""
    major, minor = found.groups("")
    return f"gfx{major}{minor}" if len(minor) > 1 else "-".join(filter(None, (f"gfx{major}", minor, "generic")))


def is_big_endian(triple: str) -> bool:
    return back_end(triple) == GENERIC and any(re.fullmatch(_BIG_ENDIAN, part) for part in triple.split("-"))


def platform(triple: str) -> str:
    """The family of systems, if it is one that keeps registers for itself; otherwise ""."""
    parts = triple.split("-")
    return next((name for name, systems in _PLATFORMS.items() if any(part.startswith(systems) for part in parts)), "")
