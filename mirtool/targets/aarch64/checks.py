"""The fields of AArch64's header that frame lowering fills in."""

from typing import ClassVar

from mirtool.checks.rules import CheckRules


class Aarch64Checks(CheckRules):
    records = ("hasRedZone", "hasStackFrame", "stackSizeSVE", "stackSizeZPR", "stackSizePPR")
    blank_info: ClassVar = {"hasRedZone": "false"}


CHECKS = Aarch64Checks()
