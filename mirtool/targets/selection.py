"""Decides which machine a function is for: from the flags, then the embedded module, then the first RUN line."""

from __future__ import annotations

import re
from typing import NamedTuple

from mirtool.ir import IrFunction
from mirtool.machine import Machine, select_machine
from mirtool.syntax import Module

_RUN_LINE = r"RUN:((?:[^\n]*\\[ \t\r]*+\n)*[^\n]*)"
_TARGET_FLAG = r"""(?<!\S)--?(mtriple|march|mcpu|mattr)[= ]\s*+['"]?([^\s'"]+)"""
_RUN_LINE_REACH = 100_000
# llc takes these names for other CPUs before it looks one up, so the tables do not list them.
_CPU_ALIASES = {
    alias: cpu
    for cpu, aliases in {
        "apple-a7": "cyclone apple-a8 apple-a9",
        "apple-a12": "apple-s4 apple-s5",
        "apple-a13": "apple-s6 apple-s7 apple-s8",
        "apple-a14": "apple-m1",
        "apple-a15": "apple-m2",
        "apple-a16": "apple-m3 apple-s9 apple-s10",
        "apple-m4": "apple-a18",
        "apple-m5": "apple-a19 apple-latest",
        "neoverse-n2": "cobalt-100",
    }.items()
    for alias in aliases.split()
}


class TargetFlags(NamedTuple):
    triple: str = ""
    cpu: str = ""
    features: str = ""


class TargetChooser:
    def __init__(self, module: Module, flags: TargetFlags) -> None:
        self._flags = flags
        self._run_line = _run_line_flags(module)
        self._triple = flags.triple or module.embedded.triple or self._run_line.triple
        if self._run_line.triple[:3] not in ("", self._triple[:3]):
            self._run_line = TargetFlags()  # its CPU belongs to another architecture

    def machine(self, function: IrFunction) -> Machine:
        cpu = self._flags.cpu or function.attributes.get("target-cpu") or self._run_line.cpu
        run_line_applies = not self._flags.features and self._run_line.cpu in ("", cpu)
        # A later feature overrides an earlier one.
        features = (
            self._run_line.features if run_line_applies else "",
            function.attributes.get("target-features", ""),
            self._flags.features,
        )
        triple = self._triple or ("amdgcn" if cpu.startswith("gfx") else "")
        return select_machine(triple, _CPU_ALIASES.get(cpu, cpu), ",".join(filter(None, features)))


def _run_line_flags(module: Module) -> TargetFlags:
    for piece in module.pieces:
        text = piece if isinstance(piece, str) else piece.text
        # llc writes few comments, and one character is found many times faster than a word.
        start = text.find("RUN:", 0, _RUN_LINE_REACH) if "#" in text or ";" in text else -1
        if start >= 0 and (found := re.match(_RUN_LINE, text[start:_RUN_LINE_REACH])):
            pairs = re.findall(_TARGET_FLAG, found[1].partition("|")[0])
            given = dict(pairs)
            triple = given.get("mtriple") or given.get("march", "").replace("-", "_")
            return TargetFlags(triple, given.get("mcpu", ""), ",".join(value for key, value in pairs if key == "mattr"))
    return TargetFlags()
