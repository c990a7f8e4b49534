"""Builds Lua and lz4 for RISC-V, as the MIR that llc has before a job."""

import hashlib
import platform
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from toolchain import SCALAR_C, TARGETS, job_on, output

TARGET = "riscv64"


class Program(NamedTuple):
    package: str  # Debian's source package
    sources: str
    clang: str


PROGRAMS = {
    "lua": Program("lua5.4", "src/l[!u]*.c src/lua.c src/lundump.c src/lutf8lib.c", "-DLUA_USE_POSIX"),
    "lz4": Program("lz4", "lib/lz4.c lib/lz4hc.c lib/xxhash.c tests/roundTripTest.c", "-Ilib"),
}


def build(name: str, job_name: str, cache: Path, release: Path | None) -> Path:
    """The job's input, which is made on first use: from the folder `release`, or else from Debian's sources."""
    origin = hashlib.sha256(bytes(release.resolve())).hexdigest()[:8] if release else "debian"
    ir, mir = cache / f"{name}-{origin}.ll", cache / f"{name}-{origin}.{job_name}.mir"
    if not ir.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as directory:
            program, scratch = PROGRAMS[name], Path(directory)
            ir.write_text(_linked(program, release or _download(program.package, scratch), scratch))
    if not mir.exists():
        job = job_on(job_name, TARGET)
        mir.write_text(output("llc-22", *job.options.split(), job.stop, ir, "-o", "-"))
    return mir


def _linked(program: Program, release: Path, scratch: Path) -> str:
    """One optimized module, without the variadic definitions, whose state MIR text loses."""
    sources = []
    for pattern in program.sources.split():
        if not (found := [*release.resolve().glob(pattern)]):
            raise ValueError(f"{release} has no {pattern}")
        sources += found
    flags = [*TARGETS[TARGET].clang.split(), program.clang, *SCALAR_C, "-O2", "-c", "-emit-llvm"]
    parts = {source: scratch / f"{source.stem}.bc" for source in sorted(sources)}
    for source, part in parts.items():
        output("clang-22", *flags, source, "-o", part, folder=release)
    # MIR ties a stack object to its alloca by name.
    ir = output("opt-22", "-S", "-passes=instnamer", given=output("llvm-link-22", "-S", *parts.values()))
    variadic = [f"--func={name}" for name in re.findall(r"^define .*?@([\w.]+)\(.*\.\.\.\)", ir, re.M)]
    return output("llvm-extract-22", "-S", "--delete", *variadic, given=ir) if variadic else ir


def _download(package: str, scratch: Path) -> Path:
    """The package's upstream release. apt gets lists of its own, so this needs no root and changes no settings."""
    codename = platform.freedesktop_os_release().get("VERSION_CODENAME")
    known = output("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Created-By: Packages")
    mirrors = [line for line in known.splitlines() if line.endswith(f" {codename}")]
    if not mirrors:
        raise ValueError(f"apt knows no mirror for {package}: run `apt-get update`, or name a folder of sources")
    (scratch / "lists" / "partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(f"deb-src {mirrors[0]} main\n")
    apt = ["apt-get", f"-oDir::Etc::SourceList={scratch}/sources.list", "-oDir::Etc::SourceParts=-"]
    apt += [f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
    output(*apt, "update")
    output(*apt, "source", "--download-only", package, folder=scratch)
    release = scratch / package
    release.mkdir()
    output("tar", "-xf", next(scratch.glob("*.orig.tar.?z")), "--strip-components=1", "-C", release)
    return release
