import os
import pickle

import pytest

from mirtool.machine import generic_machine, select_machine
from mirtool.machine.store import TABLE_DIRECTORY

HSA = "amdgcn-amd-amdhsa"


@pytest.mark.parametrize(
    ("triple", "arch", "opcode", "pointer_bits"),
    [
        (HSA, "amdgpu", "V_MOV_B32_e32", 64),
        ("x86_64-unknown-linux-gnu", "x86", "ADD32rr", 64),
        ("hexagon", "hexagon", "A2_add", 32),
        ("arm64-apple-ios", "aarch64", "ADDWrr", 64),
        ("riscv64", "riscv", "ADDI", 64),
    ],
)
def test_a_triple_selects_its_tables(triple, arch, opcode, pointer_bits):
    machine = select_machine(triple)
    assert (machine.arch, machine.has_tables, machine.pointer_bits(0)) == (arch, True, pointer_bits)
    assert machine.opcode(opcode).def_count == 1
    assert machine.opcode("NO_SUCH_OPCODE") is None
    assert not machine.supports("NO_SUCH_OPCODE")
    assert generic_machine().opcode(opcode) is None


@pytest.mark.parametrize("triple", ["", "mips64", "r600--", "i386--", "riscv32", "x86_64-linux-gnux32", "\t\n"])
def test_other_triples_know_only_the_shared_opcodes(triple):
    machine = select_machine(triple, "some-cpu", "+some,,-")
    assert (machine.arch, machine.has_tables) == ("generic", False)
    assert machine.opcode("G_ADD").is_generic
    assert machine.opcode("PHI").is_variadic
    assert not machine.registers.has("$eax")
    assert machine.registers.register_class("gr32") is None


def test_machines_are_shared_even_through_pickling():
    machine = select_machine(HSA, "gfx90a")
    assert select_machine(HSA, cpu="gfx90a", features="") is machine
    assert pickle.loads(pickle.dumps(machine)) is machine


@pytest.mark.parametrize(
    ("cpu", "features", "generation", "wave_size", "condition_class"),
    [
        ("", "", 7, 64, "sreg_64"),
        ("tahiti", "", 6, 64, "sreg_64"),
        ("fiji", "", 8, 64, "sreg_64"),
        ("gfx90a", "", 9, 64, "sreg_64"),
        ("gfx1030", "", 10, 32, "sreg_32"),
        ("gfx1030", "+wavefrontsize64", 10, 64, "sreg_64"),
        ("gfx1100", "-wavefrontsize32,+wavefrontsize64", 11, 64, "sreg_64"),
        ("gfx1201", "+wavefrontsize32,-wavefrontsize64", 12, 32, "sreg_32"),
    ],
)
def test_generation_and_wave_size(cpu, features, generation, wave_size, condition_class):
    machine = select_machine(HSA, cpu, features)
    assert (machine.generation, machine.wave_size) == (generation, wave_size)
    assert machine.has("wavefrontsize32") != machine.has("wavefrontsize64")
    assert machine.opcode("V_CMP_EQ_U32_e64").operands[0].register_class == condition_class


def test_features_follow_their_implications_in_order():
    assert select_machine("x86_64", "", "+avx2").has("sse4.2")
    without_avx = select_machine("x86_64", "haswell", "-avx")
    assert without_avx.has("sse4.2")
    assert not without_avx.has("avx2")
    assert select_machine("x86_64", "haswell", "-avx,+avx512f").has("avx2")
    assert select_machine("hexagon", "hexagonv68", "+hvx").has("hvxv68")
    assert not select_machine("hexagon", "hexagonv66", "+hvx").has("hvxv68")


def test_an_unknown_gpu_has_only_what_every_gpu_has():
    machine = select_machine(HSA, "gfx9999")
    assert machine.unknown_cpu
    assert "gfx90a" in machine.known_cpus
    assert machine.supports("V_MOV_B32_e32")
    assert not machine.supports("V_MAC_F32_e32")
    assert not machine.supports("V_FMAC_F32_e32")


def test_the_tables_stay_small():
    assert sum(entry.stat().st_size for entry in os.scandir(TABLE_DIRECTORY)) < 4_000_000
