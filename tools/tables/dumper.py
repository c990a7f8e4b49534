"""Builds the C++ dumper against LLVM's static libraries and runs its probes."""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

from back_ends import BACK_ENDS

SOURCE_DIRECTORY = Path(__file__).parent / "dumper"
COMPILER = "clang++-22"
LLVM_CONFIG = "llvm-config-22"
COMPONENTS = [back_end.component for back_end in BACK_ENDS.values()]


class ProbeError(Exception):
    """LLVM refused the subtarget, or crashed."""


class Dumper:
    """The program and its answers are kept in `directory`, under a hash of the sources and LLVM's version."""

    def __init__(self, directory: Path) -> None:
        sources = b"".join(path.read_bytes() for path in sorted(SOURCE_DIRECTORY.iterdir()))
        digest = hashlib.sha256(sources + " ".join([*COMPONENTS, *_llvm_config("--version")]).encode())
        self._directory = directory / digest.hexdigest()[:16]
        self._program = self._directory / "dumper"
        if not self._program.exists():
            self._build()

    def probe(self, name: str, triple: str, cpu: str = "", features: str = "") -> Any:
        answer = self._directory / f"{name}_{triple}_{cpu}_{features}.json"
        if not answer.exists():
            result = subprocess.run([self._program, name, triple, cpu, features], capture_output=True, text=True)
            if result.returncode != 0:
                raise ProbeError(f"{name} {triple} {cpu} {features}: status {result.returncode}\n{result.stderr}")
            answer.write_text(result.stdout)
        return json.loads(answer.read_text())

    def _build(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        # One translation unit, because reading LLVM's headers takes most of the time.
        unit = self._directory / "all.cpp"
        unit.write_text("".join(f'#include "{path}"\n' for path in sorted(SOURCE_DIRECTORY.resolve().glob("*.cpp"))))
        libraries = [*_llvm_config("--link-static", "--ldflags", "--libs", *COMPONENTS), "-lz", "-l:libzstd.so.1"]
        back_ends = "-DINITIALIZE_BACK_ENDS=" + ";".join(f"INITIALIZE({name})" for name in COMPONENTS)
        command = [COMPILER, *_llvm_config("--cxxflags"), "-DNDEBUG", back_ends, "-fuse-ld=lld", str(unit), *libraries]
        subprocess.run([*command, "-o", self._program], check=True)


def _llvm_config(*options: str) -> list[str]:
    return subprocess.run([LLVM_CONFIG, *options], capture_output=True, text=True, check=True).stdout.split()
