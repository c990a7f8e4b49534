"""What the hardware observes: the order of accesses, the floating-point mode, and the ways of newer GPUs."""

import pytest
from support import function_text, interpret, parse_function

from mirtool.execution.interpreter import NoSemanticsError
from mirtool.targets.amdgpu.semantics.mode_register import mode_of, writes_mode

POINTER = {"$exec": 1, "$vgpr0_vgpr1": 0x1000, "$vgpr2": 5, "$vgpr3": 6}
GENERIC_INPUTS = ["%p:_(p1) = COPY $vgpr0_vgpr1", "%a:_(s32) = COPY $vgpr2", "%b:_(s32) = COPY $vgpr3"]
MULTIPLY = "$vgpr0 = V_MUL_F32_e32 $vgpr0, $vgpr1, implicit $mode, implicit $exec"
DENORMAL_TIMES_ONE = {"$vgpr0": 1, "$vgpr1": 0x3F80_0000}
DENORMAL_FIELD = 1 | 4 << 6 | 1 << 11  # hwreg(MODE, 4, 2)


def effects(*lines):
    run = interpret(function_text([*GENERIC_INPUTS, *lines]), POINTER, cpu="gfx90a")
    return [(str(effect), [value.lane(0) for value in effect.values]) for effect in run.effects]


@pytest.mark.parametrize(
    ("generic", "selected", "access"),
    [
        ("%v:_(s32) = G_LOAD %p", "$vgpr4 = GLOBAL_LOAD_DWORD $vgpr0_vgpr1, 0, 0", "load acquire"),
        ("G_STORE %a, %p", "GLOBAL_STORE_DWORD $vgpr0_vgpr1, $vgpr2, 0, 0", 'store syncscope("agent") release'),
        ("G_STORE %a, %p", "GLOBAL_STORE_DWORD $vgpr0_vgpr1, $vgpr2, 0, 0", "volatile store"),
        ("%v:_(s32) = G_ATOMICRMW_MIN %p, %a", "GLOBAL_ATOMIC_SMIN $vgpr0_vgpr1, $vgpr2, 0, 0", "load store acq_rel"),
        (
            "%v:_(s32) = G_ATOMIC_CMPXCHG %p, %b, %a",
            "GLOBAL_ATOMIC_CMPSWAP $vgpr0_vgpr1, $vgpr2_vgpr3, 0, 0",
            "load store seq_cst monotonic",
        ),
    ],
)
def test_selection_keeps_the_effects(generic, selected, access):
    suffix = f" :: ({access} (s32), addrspace 1)"
    assert effects(generic + suffix) == effects(selected + suffix) != []


def test_a_selected_fence_is_the_generic_one_and_cache_operations_are_no_effects():
    assert effects("ATOMIC_FENCE 4, 1", "BUFFER_WBINVL1_VOL") == effects("G_FENCE 4, 1") != effects("G_FENCE 5, 1")


@pytest.mark.parametrize(
    ("lines", "product"),
    [
        ([], 1),
        (["S_DENORM_MODE 12"], 0),
        (["S_DENORM_MODE 3"], 1),
        (["S_DENORM_MODE 12", "S_DENORM_MODE 15"], 1),
        ([f"S_SETREG_IMM32_B32 0, {DENORMAL_FIELD}"], 0),
        ([f"$sgpr0 = S_GETREG_B32 {DENORMAL_FIELD}", "S_DENORM_MODE 0", f"S_SETREG_B32 $sgpr0, {DENORMAL_FIELD}"], 1),
    ],
)
def test_an_operation_runs_in_the_mode_of_its_moment(lines, product):
    run = interpret(function_text([*lines, MULTIPLY]), DENORMAL_TIMES_ONE, cpu="gfx1030")
    assert run.read("$vgpr0").lane(0) == product


def test_a_restored_mode_is_that_of_a_function_that_never_writes_it():
    texts = [function_text(lines) for lines in ([MULTIPLY], ["S_DENORM_MODE 15"], ["S_DENORM_MODE 12"])]
    untouched, restored, changed = (mode_of(interpret(text, cpu="gfx1030")).lane(0) for text in texts)
    assert untouched == restored != changed
    assert [writes_mode(parse_function(text, cpu="gfx1030")) for text in texts] == [False, True, True]


def test_directed_rounding_is_not_guessed():
    with pytest.raises(NoSemanticsError):
        interpret(function_text(["S_ROUND_MODE 1", MULTIPLY]), cpu="gfx1030")


@pytest.mark.parametrize(("size", "stored"), [(64, True), (4, False)])
def test_the_buffer_descriptor_of_gfx1250(size, stored):
    store = "BUFFER_STORE_DWORD_VBUFFER_OFFSET_exact $vgpr0, $sgpr0_sgpr1_sgpr2_sgpr3, $sgpr_null, 4, 0, 0"
    run = interpret(function_text([store]), {"$sgpr0_sgpr1_sgpr2_sgpr3": size << 57 | 0x1000}, cpu="gfx1250")
    assert any(place[2] == 0x1004 for place in run.memory.written) == stored


@pytest.mark.parametrize(("cpu", "high"), [("gfx942", 0x4000_0000), ("gfx1250", 0x3F80_0000)])
def test_a_packed_scalar_source(cpu, high):
    add = "$vgpr0_vgpr1 = V_PK_ADD_F32 8, $vgpr0_vgpr1, 8, $sgpr0_sgpr1, 0, 0, 0, 0, 0"
    run = interpret(function_text([add]), {"$vgpr0_vgpr1": 0, "$sgpr0_sgpr1": 0x4000_0000_3F80_0000}, cpu=cpu)
    assert run.read("$vgpr1").lane(0) == high
