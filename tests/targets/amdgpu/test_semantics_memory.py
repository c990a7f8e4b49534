import subprocess

import pytest
from support import function_text, interpret, needs_llc

from mirtool.execution.interpreter import NoSemanticsError

HEADER = "stack:\n  - { id: 0, size: 16, alignment: 4 }"
DESCRIPTOR = "$sgpr4_sgpr5_sgpr6_sgpr7"
BASE = 0x1000
WORDS = [0x8182_8384, 0x0102_0304]
INPUTS = {
    "$exec": 0b11,
    "$vgpr0": WORDS,
    "$vgpr1": 0x5555_6666,
    "$vgpr2_vgpr3": [BASE, BASE + 4],
    "$vgpr4": [0, 4],
    "$sgpr0_sgpr1": BASE,
    DESCRIPTOR: 12 << 64 | BASE,  # of twelve bytes
}
STORE = "GLOBAL_STORE_DWORD $vgpr2_vgpr3, $vgpr0, 8, 0"


def run(*lines, cpu="gfx900"):
    return interpret(function_text(lines, header=HEADER), INPUTS, cpu=cpu)


def two_lanes(*lines, result="$vgpr1", cpu="gfx900"):
    return run(*lines, cpu=cpu).read(result).numbers(2)[:2]


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ("FLAT_LOAD_DWORD $vgpr2_vgpr3, 8, 0", WORDS),
        ("GLOBAL_LOAD_DWORD_SADDR $sgpr0_sgpr1, $vgpr4, 8, 0", WORDS),
        ("GLOBAL_LOAD_UBYTE $vgpr2_vgpr3, 9, 0", [0x83, 3]),
        ("GLOBAL_LOAD_SSHORT $vgpr2_vgpr3, 10, 0", [0xFFFF_8182, 0x0102]),
        ("GLOBAL_LOAD_SBYTE_D16 $vgpr2_vgpr3, 8, 0, $vgpr1", [0x5555_FF84, 0x5555_0004]),
        ("GLOBAL_LOAD_SHORT_D16_HI $vgpr2_vgpr3, 8, 0, $vgpr1", [0x8384_6666, 0x0304_6666]),
        (f"BUFFER_LOAD_DWORD_OFFEN $vgpr4, {DESCRIPTOR}, 0, 8, 0, 0", [WORDS[0], 0]),
    ],
)
def test_a_load_sees_a_global_store(load, expected):
    assert two_lanes(STORE, f"$vgpr1 = {load}") == expected


@pytest.mark.parametrize(("cpu", "offset"), [("gfx700", 3), ("gfx900", 12)])
def test_a_scalar_load_ignores_exec(cpu, offset):
    lines = ["FLAT_STORE_DWORD $vgpr2_vgpr3, $vgpr0, 8, 0", "$exec = S_MOV_B64 0"]
    load = f"$sgpr2 = S_LOAD_DWORD_IMM $sgpr0_sgpr1, {offset}, 0"
    assert two_lanes(*lines, load, result="$sgpr2", cpu=cpu)[0] == WORDS[1]


@pytest.mark.parametrize(
    ("store", "written"),
    [
        (STORE, range(8, 16)),
        ("GLOBAL_STORE_BYTE_D16_HI $vgpr2_vgpr3, $vgpr0, -1, 0", [-1, 3]),
        (f"BUFFER_STORE_DWORD_OFFEN $vgpr0, $vgpr4, {DESCRIPTOR}, 0, 8, 0, 0", range(8, 12)),
    ],
)
def test_a_store_writes_only_its_own_bytes(store, written):
    assert [address - BASE for _, _, address in run(store).memory.written] == list(written)


@pytest.mark.parametrize(
    "store",
    [
        "SCRATCH_STORE_DWORD_SADDR $vgpr0, %stack.0, 4, 0",
        f"BUFFER_STORE_DWORD_OFFEN $vgpr0, %stack.0, {DESCRIPTOR}, 0, 4, 0, 0",
        "SI_SPILL_V32_SAVE $vgpr0, %stack.0, $sgpr32, 4",
    ],
)
def test_each_lane_has_its_own_stack(store):
    assert two_lanes(store, "$vgpr1 = SI_SPILL_V32_RESTORE %stack.0, $sgpr32, 4") == WORDS


def test_a_scalar_spill_ignores_exec():
    lines = ["$exec = S_MOV_B64 0", "SI_SPILL_S64_SAVE $sgpr0_sgpr1, %stack.0", "$vcc = SI_SPILL_S64_RESTORE %stack.0"]
    assert run(*lines).read("$vcc").numbers() == [BASE]


def test_local_pairs_count_their_offsets_in_elements():
    write = "DS_WRITE2ST64_B32_gfx9 $vgpr4, $vgpr0, $vgpr1, 1, 0, 0"
    read = "$vgpr6_vgpr7 = DS_READ2_B32_gfx9 $vgpr4, 0, 64, 0"
    assert two_lanes(write, read, result="$vgpr6_vgpr7") == [word << 32 | 0x5555_6666 for word in WORDS]


def test_local_memory_is_apart_from_global_memory():
    lines = [STORE, "DS_WRITE_B32_gfx9 $vgpr2, $vgpr1, 8, 0", "$vgpr1 = GLOBAL_LOAD_DWORD $vgpr2_vgpr3, 8, 0"]
    assert two_lanes(*lines) == WORDS


@pytest.mark.parametrize(
    ("opcode", "second", "last"),
    [("ADD_RTN_U32", 0x8182_8384, 0x8284_8688), ("MAX_RTN_I32", 0, WORDS[1]), ("INC_RTN_U32", 1, 2)],
)
def test_lanes_take_turns_at_an_atomic(opcode, second, last):
    lines = ["DS_WRITE_B32_gfx9 $vgpr3, $vgpr3, 0, 0", f"$vgpr1 = DS_{opcode}_gfx9 $vgpr3, $vgpr0, 0, 0"]
    assert two_lanes(*lines) == [0, second]
    assert two_lanes(*lines, "$vgpr1 = DS_READ_B32_gfx9 $vgpr3, 0, 0") == [last, last]


def test_a_compare_and_swap_has_the_expected_value_in_its_high_half():
    swap = ["$vgpr6 = COPY $vgpr1", "$vgpr7 = COPY $sgpr2", "GLOBAL_ATOMIC_CMPSWAP $vgpr2_vgpr3, $vgpr6_vgpr7, 8, 0"]
    lines = [STORE, f"$sgpr2 = S_MOV_B32 {WORDS[1]}", *swap, "$vgpr1 = GLOBAL_LOAD_DWORD $vgpr2_vgpr3, 8, 0"]
    assert two_lanes(*lines) == [WORDS[0], 0x5555_6666]


@pytest.mark.parametrize(("access", "count"), [("store", 0), ("volatile store", 1), ("store release", 1)])
def test_an_ordered_access_is_an_effect(access, count):
    assert len(run(f"{STORE} :: ({access} (s32), addrspace 1)").effects) == count


@pytest.mark.parametrize(
    "code", ["DS_WRITE_B32 $vgpr4, $vgpr0, 0, 1", f"$vgpr1 = BUFFER_LOAD_DWORD_IDXEN $vgpr4, {DESCRIPTOR}, 0, 0, 0, 0"]
)
def test_other_forms_are_refused(code):
    with pytest.raises(NoSemanticsError):
        run(code)


# Stores x and x + 1, overwrites one byte, and reads back a signed half that an input chooses.
THROUGH_MEMORY = """
define i32 @f(i32 %x, i32 %i, i32 %offset) {
  %slot = alloca [4 x i32], addrspace(5)
  %given = inttoptr i32 %offset to POINTER
  %next = add i32 %x, 1
  %second = getelementptr i8, POINTER BASE, i32 4
  %last = getelementptr i8, POINTER BASE, i32 7
  %chosen = getelementptr i16, POINTER BASE, i32 %i
  store volatile i32 %x, POINTER BASE
  store volatile i32 %next, POINTER %second
  store volatile i8 128, POINTER %last
  %half = load volatile i16, POINTER %chosen
  %result = sext i16 %half to i32
  ret i32 %result
}
"""


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx600", "gfx900", "gfx1200"])
@pytest.mark.parametrize("space", [1, 3, 5])
@pytest.mark.parametrize("stop", ["si-fold-operands", "gcn-create-vopd"])
def test_llcs_code_for_each_space(cpu, space, stop):
    source = THROUGH_MEMORY.replace("POINTER", f"ptr addrspace({space})")
    source = source.replace("BASE", "%slot" if space == 5 else "%given")
    command = ["llc-22", "-mtriple=amdgcn--amdpal", f"-mcpu={cpu}", f"-stop-before={stop}"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    inputs = {"$vgpr0": 0x0102_0304, "$vgpr1": [0, 1, 2, 3], "$vgpr2": [0, 8, 16, 24], "$exec": 15, "$sgpr32": 0x4000}
    assert interpret(text, inputs, cpu=cpu).results["$vgpr0"].numbers()[:4] == [0x0304, 0x0102, 0x0305, 0xFFFF_8002]
