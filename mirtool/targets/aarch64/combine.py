"""What is cheap on AArch64."""

from mirtool.machine import Machine
from mirtool.transform.combiner import Combining, Costs, has_short_integers
from mirtool.transform.policy import S32, S64


def _costs(machine: Machine) -> Costs:
    return Costs(
        allows_misaligned=not machine.has("strict-align"),
        swaps_bytes=True,
        multiplies_high=lambda type, is_signed: has_short_integers(type) or type == S64,
        rotates=(S32, S64),
        funnel_shifts=(S32, S64),
        pairs_stores=True,
        vector_bytes=16 if machine.has("neon") else 0,
    )


COMBINE = Combining(_costs)
