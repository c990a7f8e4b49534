"""Waits, no-ops, cache policies and fences: each rule with a change that it must refuse and one that it must allow."""

import pytest
from support import function_text, parse_function

from mirtool.targets.amdgpu.order import legalized_fences, objection

KERNEL = "tracksRegLiveness: true\nmachineFunctionInfo:\n  isEntryFunction: true"
END = "S_ENDPGM 0"
STORE = "GLOBAL_STORE_DWORD $vgpr0_vgpr1, $vgpr9, 0, 0, implicit $exec :: (store (s32), addrspace 1)"
LDS_WRITE = "DS_WRITE_B32_gfx9 $vgpr0, $vgpr1, 0, 0, implicit $exec :: (store (s32), addrspace 3)"
LDS_READ = "$vgpr5 = DS_READ_B32_gfx9 $vgpr0, 0, 0, implicit $exec :: (load (s32), addrspace 3)"
SCALAR_LOAD = "$sgpr4 = S_LOAD_DWORD_IMM $sgpr0_sgpr1, 0, 0 :: (invariant load (s32), addrspace 4)"
FILLER = "$sgpr20 = S_MOV_B32 0"
FIRST_LANE = "$sgpr4 = V_READFIRSTLANE_B32 $vgpr0, implicit $exec"
READ_LANE = "$sgpr5 = V_READLANE_B32 $vgpr1, $sgpr4"
MATRIX = "$agpr0_agpr1_agpr2_agpr3 = V_MFMA_F32_16X16X4F32_e64 $vgpr0, $vgpr1, 0, 0, 0, 0, implicit $exec"
READ_MATRIX = "$vgpr2 = V_ACCVGPR_READ_B32_e64 $agpr0, implicit $exec"
INVALIDATE = "BUFFER_WBINVL1_VOL implicit $exec"


def load(register, policy=0, kind=""):
    return f"$vgpr{register} = GLOBAL_LOAD_DWORD $vgpr0_vgpr1, {4 * register}, {policy} :: (load {kind} (s32), addrspace 1)"


def use(register):
    return f"$vgpr{register + 20} = V_MOV_B32_e32 $vgpr{register}, implicit $exec"


def wait(vm=15, lgkm=15, suffix=""):
    return f"S_WAITCNT{suffix} {vm | (3 << 14) * (vm == 15) | 7 << 4 | lgkm << 8}"


def into_lds(offset):
    return f"BUFFER_LOAD_DWORD_LDS_OFFEN $vgpr0, $sgpr0_sgpr1_sgpr2_sgpr3, 0, {offset}, 0, 0, 1, implicit $m0"


def parse(lines, cpu, header=KERNEL):
    return parse_function(function_text([*lines, END], header=header), cpu=cpu)


def verdict(before, after, cpu="gfx90a", **options):
    found = objection(parse(before, cpu, **options), parse(after, cpu, **options))
    return "fine" if found is None else "wrong" if found.is_certain else "doubtful"


TWO_LOADS = [load(2), load(3), wait(vm=1), use(2), wait(vm=0), use(3)]
FLAT = "$vgpr2 = FLAT_LOAD_DWORD $vgpr0_vgpr1, 0, 0 :: (load (s32))"
ASSEMBLY = 'INLINEASM &"global_load_dword $0, v[0:1], off", 1, 10, def $vgpr2'
STAGES = [into_lds(0), "ASYNCMARK", into_lds(4), "ASYNCMARK"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (TWO_LOADS, [load(3), load(2), wait(vm=1), use(3), wait(vm=0), use(2)], "fine"),
        (TWO_LOADS, [load(3), load(2), wait(vm=1), use(2), wait(vm=0), use(3)], "wrong"),
        (TWO_LOADS, [load(2), load(3), wait(vm=1), use(2), use(3)], "wrong"),
        ([load(2), use(2), FILLER], [load(2), FILLER, use(2)], "fine"),
        ([load(2), wait(vm=0, suffix="_soft"), use(2)], [load(2), use(2)], "fine"),
        ([load(22), wait(vm=0), use(2)], [load(22), use(2)], "wrong"),
        ([LDS_READ, LDS_WRITE, wait(lgkm=0), use(5)], [LDS_READ, LDS_WRITE, wait(lgkm=1), use(5)], "fine"),
        ([LDS_READ, SCALAR_LOAD, wait(lgkm=0), use(5)], [LDS_READ, SCALAR_LOAD, wait(lgkm=1), use(5)], "wrong"),
        ([FLAT, wait(vm=0, lgkm=0), use(2)], [FLAT, wait(vm=0), use(2)], "wrong"),
        ([ASSEMBLY, wait(vm=0), use(2)], [ASSEMBLY, use(2), wait(vm=0)], "doubtful"),
        ([LDS_WRITE, wait(lgkm=0, suffix="_soft"), "S_BARRIER"], [LDS_WRITE, "S_BARRIER"], "wrong"),
        ([STORE, wait(lgkm=0, suffix="_soft"), "S_BARRIER"], [STORE, "S_BARRIER"], "fine"),
        ([*STAGES, "WAIT_ASYNCMARK 1", LDS_READ], [*STAGES, "WAIT_ASYNCMARK 0", LDS_READ], "fine"),
        ([*STAGES, "WAIT_ASYNCMARK 1", LDS_READ], [*STAGES, wait(vm=1), LDS_READ], "fine"),
        ([*STAGES, "WAIT_ASYNCMARK 1", LDS_READ], [*STAGES, "WAIT_ASYNCMARK 2", LDS_READ], "doubtful"),
        ([*STAGES, "WAIT_ASYNCMARK 1", LDS_READ], [*STAGES, LDS_READ, "WAIT_ASYNCMARK 1"], "doubtful"),
    ],
)
def test_waits(before, after, expected):
    assert verdict(before, after) == expected


def test_a_wait_for_the_last_round_of_a_loop():
    def loop(*top):
        lines = (*top, "S_BARRIER", LDS_WRITE, "S_CBRANCH_SCC1 %bb.1, implicit $scc")
        return ["bb.0:", "  successors: %bb.1", "bb.1:", "  successors: %bb.1, %bb.2", *lines, "bb.2:"]

    found = objection(parse(loop(wait(lgkm=0)), "gfx90a"), after := parse(loop(), "gfx90a"))
    assert found.is_certain and found.inst is after.block(1).first and f"line {found.inst.line}" in found.reason


def test_loads_into_lds_may_change_places_in_a_loop():
    def loop(*loads):
        lines = ("WAIT_ASYNCMARK 0", *loads, "ASYNCMARK", "S_CBRANCH_SCC1 %bb.1, implicit $scc")
        return ["bb.0:", "  successors: %bb.1", "bb.1:", "  successors: %bb.1, %bb.2", *lines, "bb.2:"]

    assert verdict(loop(into_lds(0), into_lds(4)), loop(into_lds(4), into_lds(0))) == "fine"


def test_a_callee_waits_for_its_caller():
    assert verdict(["S_WAITCNT 0", use(2)], [use(2)], header="") == "doubtful"
    assert verdict(["S_WAITCNT 0", use(2)], [use(2)]) == "fine"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([FIRST_LANE, "S_NOP 3", READ_LANE], [FIRST_LANE, "S_NOP 2", READ_LANE], "wrong"),
        ([FIRST_LANE, "S_NOP 3", READ_LANE, FILLER], [FIRST_LANE, FILLER, "S_NOP 2", READ_LANE], "fine"),
        ([FIRST_LANE, FILLER, "S_NOP 2", READ_LANE], [FILLER, FIRST_LANE, "S_NOP 2", READ_LANE], "wrong"),
        ([FIRST_LANE, FILLER, READ_LANE], [FIRST_LANE, READ_LANE, FILLER], "fine"),
        ([MATRIX, "S_NOP 9", READ_MATRIX], [MATRIX, "S_NOP 8", READ_MATRIX], "doubtful"),
        ([MATRIX, "S_NOP 9", READ_MATRIX, FILLER], [MATRIX, "S_NOP 8", FILLER, READ_MATRIX], "fine"),
        ([FILLER, "S_NOP 1", use(2)], [FILLER, "S_NOP 0", use(2)], "doubtful"),
        ([load(2), FILLER, load(0), wait(vm=0)], [FILLER, load(2), load(0), wait(vm=0)], "doubtful"),
        ([FILLER, "S_NOP 1", use(2)], [FILLER, "S_NOP 0", "S_NOP 0", use(2)], "fine"),
    ],
)
def test_no_ops(before, after, expected):
    assert verdict(before, after) == expected


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (["S_WAITCNT_DEPCTR 0", READ_LANE], "fine"),
        (["S_WAITCNT_DEPCTR 65535", READ_LANE], "doubtful"),
        ([READ_LANE, "S_WAITCNT_DEPCTR 61951"], "doubtful"),
        (["S_DELAY_ALU 1", READ_LANE], "doubtful"),
    ],
)
def test_waits_for_the_alus(middle, expected):
    before = [FIRST_LANE, "S_WAITCNT_DEPCTR 61951", "S_DELAY_ALU 1", READ_LANE]
    assert verdict(before, [FIRST_LANE, *middle], cpu="gfx1201") == expected


@pytest.mark.parametrize(
    ("cpu", "was", "now", "expected"),
    [
        ("gfx90a", 0, 1, "fine"),
        ("gfx90a", 1, 0, "wrong"),
        ("gfx90a", 3, 1, "doubtful"),
        ("gfx942", 1, 16, "fine"),
        ("gfx942", 17, 16, "wrong"),
        ("gfx1201", 8, 16, "fine"),
        ("gfx1201", 24, 16, "wrong"),
        ("gfx1201", 0, 3, "doubtful"),
    ],
)
def test_cache_policies(cpu, was, now, expected):
    assert verdict([load(2, was, "monotonic")], [load(2, now, "monotonic")], cpu) == expected


def test_cache_operations_may_be_added_but_neither_removed_nor_moved():
    before = [load(2), INVALIDATE, load(3)]
    assert verdict(before, [INVALIDATE, *before, INVALIDATE]) == "fine"
    assert verdict(before, [load(2), load(3)]) == verdict(before, [load(2), load(3), INVALIDATE]) == "doubtful"


@pytest.mark.parametrize(
    ("fence", "sequence", "is_adequate"),
    [
        ("7, 1", ["BUFFER_WBL2 17", wait(0, 0), "BUFFER_INV 17"], True),
        ("7, 1", ["BUFFER_WBL2 16", wait(0, 0), "BUFFER_INV 17"], False),
        ("7, 1", ["BUFFER_WBL2 17", "BUFFER_INV 17", wait(0, 0)], False),
        ("7, 1", ["BUFFER_WBL2 17", wait(vm=0), "BUFFER_INV 17"], False),
        ("5, 2", ["BUFFER_WBL2 16", wait(0, 0)], True),
        ("4, 2", ["BUFFER_WBL2 16", wait(0, 0)], False),
        ("5, 3", [wait(lgkm=0)], True),
        ("5, 3", [], False),
        ("7, 4", [], True),
    ],
)
def test_fences(fence, sequence, is_adequate):
    before = parse([STORE, LDS_WRITE, f"ATOMIC_FENCE {fence}", load(2)], "gfx942")
    after = parse([STORE, LDS_WRITE, *sequence, load(2)], "gfx942")
    places = [place.opcode for place in legalized_fences(before, after, "").values()]
    assert places == ["GLOBAL_LOAD_DWORD"] * is_adequate


def test_the_module_numbers_the_scopes_and_narrows_a_fence():
    def is_adequate(fence, text):
        before, after = parse([STORE, LDS_WRITE, fence], "gfx942"), parse([STORE, LDS_WRITE, wait(lgkm=0)], "gfx942")
        return bool(legalized_fences(before, after, text))

    assert is_adequate("ATOMIC_FENCE 5, 2", 'fence syncscope("workgroup") release')
    assert not is_adequate("ATOMIC_FENCE 5, 2", "") and not is_adequate("ATOMIC_FENCE 5, 3", None)
    assert is_adequate("ATOMIC_FENCE 5, 1, mmra !3", '!3 = !{!"amdgpu-synchronize-as", !"local"}')
