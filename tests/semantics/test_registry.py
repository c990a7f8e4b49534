"""How a table finds the meaning of an opcode, and that each target has its own."""

import pytest

from mirtool.machine import select_machine
from mirtool.semantics.registry import Semantics, meaning_of, semantics_of


def test_a_family_gets_the_groups_of_a_whole_name_and_may_decline():
    machine, table = select_machine("riscv64"), Semantics()
    table.family(r"(ADD|SUB)(W)?")(lambda name, word: None if name == "SUB" else (name, word))
    found = [table.find(machine.opcode(name)) for name in ("ADD", "ADDW", "ADDI", "SUB")]
    assert found == [("ADD", None), ("ADD", "W"), None, None]


def test_the_generic_opcodes_of_one_target_mean_nothing_on_another():
    shift = select_machine("riscv64").opcode("G_SLLW")
    assert meaning_of(shift, "riscv") is not None
    assert meaning_of(shift, "aarch64") is None


@pytest.mark.parametrize("triple", ["x86_64", "aarch64", "riscv64", "hexagon", "amdgcn--"])
def test_a_target_names_a_mask_register_exactly_if_it_has_lanes(triple):
    machine = select_machine(triple)
    mask = semantics_of(machine).lanes.mask_register(machine.wave_size)
    assert (machine.registers.size(mask) if mask else 0) == machine.wave_size
