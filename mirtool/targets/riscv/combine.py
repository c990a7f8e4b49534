"""What is cheap on RISC-V."""

from mirtool.machine import Machine
from mirtool.transform.combiner import Combining, Costs
from mirtool.transform.policy import S8, S16, S32, S64


def _costs(machine: Machine) -> Costs:
    moves_bits = machine.has("zbb") or machine.has("zbkb")
    multiplies = machine.has("m") or machine.has("zmmul")
    return Costs(
        allows_misaligned=machine.has("unaligned-scalar-mem"),
        swaps_bytes=moves_bits,
        multiplies_high=lambda type, is_signed: multiplies and type in (S8, S16, S32, S64),
        rotates=(S32, S64) if moves_bits else (),
        select_branches=True,
    )


COMBINE = Combining(_costs)
