"""The `domain-fix` pass."""

from dataclasses import dataclass

from mirtool.ir import Function, Property
from mirtool.targets.x86.domains import DOMAIN_NAMES, apply_form, forms
from mirtool.transform.base import Log, Pass

from .flow import choose_domains


@dataclass(frozen=True)
class DomainFix(Pass):
    """Choose among the integer, single and double forms of x86 vector instructions, so that fewer values cross."""

    name = "domain-fix"
    targets = ("x86",)
    needs = (Property.NO_VIRTUAL_REGISTERS,)

    def run(self, function: Function, log: Log) -> None:
        choices = {inst: found for inst in function.instructions() if (found := forms(inst))}
        if not choices:
            return
        for inst, domain in choose_domains(function, choices).items():
            if apply_form(inst, choices[inst][domain]):
                log.count(f"to-{DOMAIN_NAMES[domain]}")
