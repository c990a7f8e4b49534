"""What the checkers must know of Hexagon's header and packets."""

from typing import ClassVar

from mirtool.checks.rules import CheckRules


class HexagonChecks(CheckRules):
    records = ("stackAlignBaseReg",)
    blank_info: ClassVar = {"stackAlignBaseReg": ""}
    has_modelled_bundles = True


CHECKS = HexagonChecks()
