import pytest
from support import body, function_text, optimize, parse_function

from mirtool.ir import Builder, Reg
from mirtool.transform.dead_code import erase_if_dead

ADDRESS = "%0:vreg_64_align2 = COPY $vgpr0_vgpr1"
LOAD = "%1:vgpr_32 = GLOBAL_LOAD_DWORD %0, 0, 0, implicit $exec"


def dce(*lines):
    return body(optimize(function_text(lines), "dce", cpu="gfx90a"))


@pytest.mark.parametrize(
    "lines",
    [
        ["%0:sreg_32 = S_MOV_B32 1", "%1:sreg_32 = S_ADD_I32 %0, 1, implicit-def dead $scc"],
        ["%0:sreg_32 = S_ADD_I32 1, 2, implicit-def $scc", "%1:sreg_32 = S_CSELECT_B32 1, 0, implicit $scc"],
        [ADDRESS, f"{LOAD} :: (load (s32), addrspace 1)"],
        ["%0:vgpr_32 = nofpexcept V_ADD_F32_e32 0, $vgpr0, implicit $mode, implicit $exec"],
        ["$vgpr1 = V_MOV_B32_e32 0, implicit $exec", "$vgpr2 = COPY $vgpr1"],
    ],
)
def test_unneeded_code_goes(lines):
    assert dce(*lines, "S_ENDPGM 0") == ["S_ENDPGM 0"]


@pytest.mark.parametrize(
    "lines",
    [
        [ADDRESS, f"{LOAD} :: (volatile load (s32), addrspace 1)"],
        [ADDRESS, f"{LOAD} :: (load acquire (s32), addrspace 1)"],
        [ADDRESS, LOAD],
        ["%0:vgpr_32 = V_ADD_F32_e32 0, $vgpr0, implicit $mode, implicit $exec"],
        ["dead $exec = S_MOV_B64 0"],
        ["$sgpr32 = S_MOV_B32 0"],
        ["%0:sreg_32 = FUTURE_OPCODE 1"],
        ["%0:sreg_32 = S_MOV_B32 1, pre-instr-symbol <mcsymbol here>"],
        ["%0:sreg_32 = S_ADD_I32 1, 2, implicit-def $scc", "S_NOP 0, implicit $scc"],
        ["$sgpr4_sgpr5 = S_MOV_B64 0", "$sgpr4 = S_MOV_B32 1", "S_NOP 0, implicit $sgpr4_sgpr5"],
        ["undef %0.sub0:sreg_64 = S_MOV_B32 0", "%0.sub1:sreg_64 = S_MOV_B32 1", "S_NOP 0, implicit %0"],
        ["$vgpr0 = COPY $vgpr1", "$exec = S_MOV_B64 1", "$vgpr0 = COPY $vgpr2", "S_NOP 0, implicit $vgpr0"],
    ],
)
def test_needed_code_stays(lines):
    assert dce(*lines, "S_ENDPGM 0") == [*lines, "S_ENDPGM 0"]


@pytest.mark.parametrize(("liveins", "stays"), [("liveins: $scc", True), ("", False)])
def test_a_successor_keeps_what_it_lists(liveins, stays):
    compare = "S_CMP_EQ_U32 0, 1, implicit-def $scc"
    assert (compare in dce("bb.0:", compare, "bb.1:", liveins, "S_ENDPGM 0")) == stays


def test_a_counter_that_only_feeds_itself_goes():
    assert dce(
        "bb.0:",
        "%0:sreg_32 = S_MOV_B32 0",
        "bb.1:",
        "%1:sreg_32 = PHI %0, %bb.0, %2, %bb.1",
        "%2:sreg_32 = S_ADD_I32 %1, 1, implicit-def dead $scc",
        "S_BRANCH %bb.1",
    ) == ["S_BRANCH %bb.1"]


def test_a_debug_use_keeps_nothing_alive():
    assert dce("%0:sreg_32 = S_MOV_B32 0", "DBG_VALUE %0, $noreg") == ["DBG_VALUE $noreg, $noreg"]


def test_erasing_follows_a_long_chain_up_to_a_value_that_is_still_read():
    function = parse_function(function_text("bb.0:"), cpu="gfx90a")
    at = Builder(function.block(0))
    value = function.registers.new("sreg_32")
    first = at.emit("S_MOV_B32", value, 0)
    reader = at.emit("S_NOP", 0, Reg(value, implicit=True))
    for _ in range(3000):
        previous, value = value, function.registers.new("sreg_32")
        last = at.emit("S_ADD_I32", value, previous, previous, dead=["$scc"])
    assert erase_if_dead(last.prev) == 0
    assert erase_if_dead(last) == 3000
    assert list(function.instructions()) == [first, reader]


@pytest.mark.parametrize("passes", ["dce", "tail-dup"])
@pytest.mark.parametrize(("wait", "stays"), [("S_WAITCNT 0", True), ("S_NOP 1", True), ("S_WAITCNT_soft 0", False)])
def test_wait_states_stay_once_hazards_may_have_been_counted(passes, wait, stays):
    text = function_text(
        f"""
        bb.0:
          {wait}
          dead $vgpr1 = V_MOV_B32_e32 0, implicit $exec
          S_BRANCH %bb.2
        bb.1:
          S_ENDPGM 0
        bb.2:
          $vgpr0 = V_MOV_B32_e32 1, implicit $exec
          S_ENDPGM 0, implicit $vgpr0
    """,
        header="tracksRegLiveness: true\nisSSA: false",
    )
    assert (optimize(text, passes, cpu="gfx90a") == text) == stays
