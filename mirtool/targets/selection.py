"""Decides which machine a function is for: from the flags, then the embedded module, then the first RUN line."""

from __future__ import annotations

import re
from typing import NamedTuple

from mirtool.ir import IrFunction
from mirtool.machine import Machine, select_machine
from mirtool.syntax import Module

_RUN_LINE = re.compile(r"RUN:((?:[^\n]*\\[ \t\r]*\n)*[^\n]*)")
_TARGET_FLAG = re.compile(r"""(?<!\S)--?(mtriple|march|mcpu|mattr)[= ]\s*['"]?([^\s'"]+)""")
_RUN_LINE_REACH = 100_000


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
        return select_machine(triple, cpu, ",".join(filter(None, features)))


def _run_line_flags(module: Module) -> TargetFlags:
    for piece in module.pieces:
        text = piece if isinstance(piece, str) else piece.text
        if found := _RUN_LINE.search(text, 0, _RUN_LINE_REACH):
            pairs = _TARGET_FLAG.findall(found[1].partition("|")[0])
            given = dict(pairs)
            triple = given.get("mtriple") or given.get("march", "").replace("-", "_")
            return TargetFlags(triple, given.get("mcpu", ""), ",".join(value for key, value in pairs if key == "mattr"))
    return TargetFlags()
