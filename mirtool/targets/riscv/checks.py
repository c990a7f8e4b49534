"""What the fields of RISC-V's header are if they are left out."""

from typing import ClassVar

from mirtool.checks.rules import CheckRules


class RiscvChecks(CheckRules):
    blank_info: ClassVar = {"varArgsFrameIndex": "0", "varArgsSaveSize": "0"}


CHECKS = RiscvChecks()
