"""Decides which machine a function is for, as llc does.

The file's first RUN line supplies the flags that are not given. Then `-mtriple` beats the module's triple, a
function's `target-cpu` beats `-mcpu`, and `-mattr` applies on top of its `target-features`.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from mirtool.ir import IrFunction
from mirtool.machine import Machine, select_machine
from mirtool.machine.triples import GENERIC, back_end
from mirtool.syntax import Module
from mirtool.target import target_named

_RUN_LINE = r"RUN:((?:[^\n]*\\[ \t\r]*+\n)*[^\n]*)"
_TARGET_FLAG = r"""(?<!\S)--?(mtriple|march|mcpu|mattr)[= ]\s*+['"]?([^\s'"]+)"""
_RUN_LINE_REACH = 100_000


class TargetFlags(NamedTuple):
    triple: str = ""
    cpu: str = ""
    features: str = ""


class TargetChooser:
    def __init__(self, module: Module, flags: TargetFlags) -> None:
        run_line = _run_line_flags(module)
        self._triple = flags.triple or run_line.triple or module.embedded.triple
        if run_line.triple and _architecture(run_line.triple) != _architecture(self._triple):
            run_line = TargetFlags()  # its CPU belongs to another architecture
        if flags.cpu and run_line.cpu not in ("", flags.cpu):
            run_line = TargetFlags()  # its features belong to another CPU
        self._cpu = flags.cpu or run_line.cpu
        self._features = flags.features or run_line.features

    def machine(self, function: IrFunction) -> Machine:
        cpu = function.attributes.get("target-cpu", self._cpu)
        features = (_as_flag(function.attributes.get("target-features", "")), self._features)
        triple = self._triple or ("amdgcn" if cpu.startswith("gfx") else "")
        return select_machine(triple, _listed_cpu(triple, cpu), ",".join(filter(None, features)))


@cache
def _listed_cpu(triple: str, cpu: str) -> str:
    return target_named(back_end(triple)).cpu_aliases.get(cpu, cpu)


def _architecture(triple: str) -> str:
    name = back_end(triple)
    return triple[:3] if name == GENERIC else name


@cache
def _as_flag(attribute: str) -> str:
    """llc tidies only -mattr. In an attribute, it knows no feature with capitals, and no sign is a minus."""
    items = (item for item in attribute.split(",") if item.islower())
    return ",".join(item if item[0] in "+-" else f"-{item}" for item in items)


def _run_line_flags(module: Module) -> TargetFlags:
    for piece in module.pieces:
        text = piece if isinstance(piece, str) else piece.text
        # llc writes few comments, and one character is found many times faster than a word.
        start = text.find("RUN:", 0, _RUN_LINE_REACH) if "#" in text or ";" in text else -1
        if start >= 0 and (found := re.match(_RUN_LINE, text[start:_RUN_LINE_REACH])):
            pairs = re.findall(_TARGET_FLAG, found[1].partition("|")[0])
            given = dict(pairs)
            triple = given.get("mtriple", "")
            if "march" in given:
                triple = with_architecture(triple or module.embedded.triple, given["march"].replace("-", "_"))
            return TargetFlags(triple, given.get("mcpu", ""), ",".join(value for key, value in pairs if key == "mattr"))
    return TargetFlags()


def with_architecture(triple: str, march: str) -> str:
    """llc's -march replaces a triple's first part. That of clang takes a CPU, which changes nothing here."""
    if triple and back_end(march) in (GENERIC, back_end(triple)):
        return triple
    return "-".join([march, *triple.split("-")[1:]])
