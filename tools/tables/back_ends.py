"""Reads each target's `tables.toml`: how to probe it, and what its own instruction flags (LLVM's TSFlags) mean.

No installed header gives the layout of those flags. Each trait therefore names a witness, an opcode that must have
it, and the generator stops if a new LLVM has moved the bits.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mirtool.target import TARGET_NAMES

PACKAGE = Path(__file__).resolve().parents[2] / "mirtool"


class Trait(NamedTuple):
    name: str
    shift: int
    witness: str
    value: int = 1
    width: int = 1

    def holds(self, flags: int) -> bool:
        return flags >> self.shift & (1 << self.width) - 1 == self.value


@dataclass(frozen=True)
class BackEnd:
    arch: str
    component: str  # LLVM's name for it
    triple_names: Sequence[str]  # what it is called in a triple
    triple: str  # for the probes
    triple_versions: Sequence[str] = ()  # each may follow a name in a triple, and selects features
    cpu: str = ""  # describes the registers
    mode_features: Sequence[str] = ()  # features that switch the hardware mode; the first one present wins
    traits: Sequence[Trait] = ()
    # Spill code is probed under every choice of one feature from each group. With none, no registers are allocated.
    spill_features: Sequence[Sequence[str]] = ()
    register_features: Sequence[str] = ()  # besides those named `reserve-...`, they add or take away registers
    platforms: Sequence[str] = ()  # one system for each family of `mirtool.machine.triples.platform`

    @property
    def spellings(self) -> list[str]:
        return [name + version for name in self.triple_names for version in ("", *self.triple_versions)]


def _read(arch: str) -> BackEnd:
    settings = tomllib.loads((PACKAGE / "targets" / arch / "tables.toml").read_text())
    traits = [Trait(name, **place) for name, place in settings.pop("traits", {}).items()]
    return BackEnd(arch, traits=traits, **settings)


BACK_ENDS = {arch: _read(arch) for arch in TARGET_NAMES}
AMDGPU, X86 = BACK_ENDS["amdgpu"], BACK_ENDS["x86"]  # these have probes of their own
